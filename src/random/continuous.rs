//! Floats that are a function of one uniform number.

use std::f64::consts::{PI, SQRT_2};

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Scalar};

use super::{Key, broadcasts, sample};
use crate::linalg::cholesky;
use crate::{Array, einsum};

/// The number of stored bits in the significand of a float type.
fn fraction_bits(dtype: DType) -> u32 {
    Scalar::highest(dtype).bits().trailing_zeros()
}

fn check_float(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), "these samples are floats, not {dtype}; ask for a type such as f32");
    Ok(())
}

/// The samplers for a key that has been hashed with a counter.
impl Key {
    /// The bits become the fraction of a float between 1 and 2.
    pub(super) fn uniform(&self, dtype: DType) -> Array {
        let source = if dtype == DType::BF16 { DType::U8 } else { dtype.unsigned() };
        let fraction = self.bits(source) >> (source.bits() - fraction_bits(dtype)) as i32;
        let one = Array::literal(Scalar::one(dtype));
        (fraction.astype(dtype.unsigned()) | one.bitcast(dtype.unsigned())).bitcast(dtype) - one
    }

    /// Strictly between 0 and 1.
    fn positive(&self, dtype: DType) -> Array {
        self.uniform(dtype) + Array::literal(Scalar::from_bits(dtype, 1 << fraction_bits(dtype)))
    }

    /// Strictly between -1 and 1.
    fn signed(&self, dtype: DType) -> Array {
        self.uniform(dtype) * 2 + Array::literal(Scalar::float(dtype, -1.0)).nextafter(0)
    }

    pub(super) fn normal(&self, dtype: DType) -> Array {
        SQRT_2 * self.signed(dtype).erf_inv()
    }

    pub(super) fn exponential(&self, dtype: DType) -> Array {
        -(-self.uniform(dtype)).log1p()
    }

    pub(super) fn gumbel(&self, dtype: DType) -> Array {
        -(-self.positive(dtype).log()).log()
    }

    fn laplace(&self, dtype: DType) -> Array {
        let unit = self.signed(dtype);
        unit.sign() * (-unit.abs()).log1p()
    }

    fn logistic(&self, dtype: DType) -> Array {
        let unit = self.positive(dtype);
        unit.log() - (-unit).log1p()
    }

    fn cauchy(&self, dtype: DType) -> Array {
        let one = Array::literal(Scalar::one(dtype));
        (PI * (self.between(&(one.nextafter(2) - &one), &one) - 0.5)).tan()
    }

    fn between(&self, low: &Array, high: &Array) -> Array {
        let (unit, span) = (self.uniform(low.dtype()), high - low);
        if low.dtype().size() == 2 { unit * span + low } else { mul_add(&unit, &span, low) }
            .maximum(low)
    }
}

/// `x * y + z` rounded as if once, which is how JAX scales a uniform number. The products of halves
/// are exact, so it makes no difference whether a device fuses them with the sums.
fn mul_add(x: &Array, y: &Array, z: &Array) -> Array {
    let halves = |v: &Array| {
        let (dtype, count) = (v.dtype(), fraction_bits(v.dtype()) as i32 / 2 + 1);
        let top = (v.bitcast(dtype.unsigned()) >> count << count).bitcast(dtype);
        [top.clone(), v - top]
    };
    let sum_and_error = |x: &Array, y: &Array| {
        let sum = x + y;
        let part = &sum - x;
        [sum.clone(), (x - (sum - &part)) + (y - part)]
    };
    let ([a, b], [c, d]) = (halves(x), halves(y));
    let [product, first] = sum_and_error(&(&a * &c), &(a * &d + &b * c));
    let [sum, second] = sum_and_error(&product, z);
    sum + (second + (first + b * d))
}

/// Floats from a distribution whose parameters are of the same type.
#[track_caller]
pub(super) fn sample_floats<const N: usize>(
    key: impl Into<Array>,
    parameters: [Array; N],
    (shape, dtype): (&[usize], DType),
    sampler: impl Fn(Key, [Array; N]) -> Result<Array>,
) -> Array {
    sample(key, parameters, shape, |key, parameters| {
        check_float(dtype)?;
        sampler(key, parameters.map(|x| x.astype(dtype)))
    })
}

macro_rules! samplers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(key: impl Into<Array>, shape: impl AsRef<[usize]>, dtype: DType) -> Array {
            let shape = shape.as_ref();
            sample_floats(key, [], (shape, dtype), |key, []| Ok(key.spread(shape)?.$name(dtype)))
        }
    )*};
}

samplers! {
    /// Floats spread evenly from 0 up to but not including 1.
    ///
    /// ```
    /// # use traxis::{prelude::*, random};
    /// let x = random::uniform(random::key(42), [2], DType::F32);
    /// assert_eq!(x.to_vec::<f32>()?, [0.48870957, 0.67979717]);
    /// # anyhow::Ok(())
    /// ```
    uniform;
    /// Floats from the normal distribution with mean 0 and variance 1.
    normal;
    /// Floats from the exponential distribution with rate 1.
    exponential;
    /// Floats from the standard Gumbel distribution.
    gumbel;
    /// Floats from the Laplace distribution with mean 0 and scale 1.
    laplace;
    /// Floats from the logistic distribution with mean 0 and scale 1.
    logistic;
    /// Floats from the Cauchy distribution with median 0 and scale 1.
    cauchy;
}

/// Floats spread evenly from `low` to `high`, which are finite. Rounding can give `high` itself.
#[track_caller]
pub fn uniform_between(
    key: impl Into<Array>,
    low: impl Into<Array>,
    high: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
) -> Array {
    let shape = shape.as_ref();
    sample_floats(key, [low.into(), high.into()], (shape, dtype), |key, [low, high]| {
        Ok(key.spread(shape)?.between(&low, &high))
    })
}

/// Floats from the standard normal distribution, given that they are strictly between `lower` and
/// `upper`. It inverts the distribution function, so it is coarse in a far tail.
#[track_caller]
pub fn truncated_normal(
    key: impl Into<Array>,
    lower: impl Into<Array>,
    upper: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
) -> Array {
    let shape = shape.as_ref();
    sample_floats(key, [lower.into(), upper.into()], (shape, dtype), |key, [lower, upper]| {
        let [low, high] = [&lower, &upper].map(|bound| (bound / SQRT_2).erf());
        let x = SQRT_2 * key.spread(shape)?.between(&low, &high).erf_inv();
        Ok(x.clip(lower.nextafter(f64::INFINITY), upper.nextafter(f64::NEG_INFINITY)))
    })
}

/// Vectors, along the last axis of `shape`, from the normal distribution with this mean and this
/// covariance matrix. If that is not positive definite they are NaN.
///
/// ```
/// # use traxis::{prelude::*, random};
/// let covariance = [[1.0, 0.9], [0.9, 1.0]];
/// let x = random::multivariate_normal(random::key(0), [0, 5], covariance, [1000, 2], DType::F32);
/// assert!(x.t().corrcoef().min(..).item::<f32>()? > 0.85);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn multivariate_normal(
    key: impl Into<Array>,
    mean: impl Into<Array>,
    covariance: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
) -> Array {
    let (shape, covariance) = (shape.as_ref(), covariance.into());
    sample_floats(key, [mean.into()], (shape, dtype), |key, [mean]| {
        let ty = covariance.ty()?;
        let fits = shape.last().is_some_and(|&n| {
            ty.shape.ends_with(&[n, n]) && broadcasts(&ty.shape[..ty.rank() - 1], shape)
        });
        ensure!(
            fits,
            "a covariance of type {ty} does not fit vectors along the last axis of {shape:?}"
        );
        let factor = cholesky(covariance.astype(dtype));
        Ok(mean + einsum("...ij,...j->...i", [factor, key.spread(shape)?.normal(dtype)]))
    })
}
