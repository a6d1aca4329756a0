//! Samplers that draw until they accept. Each is written for one element and mapped, so that an
//! element loops only for as long as it needs. They consume keys in the order that JAX does.

use anyhow::Result;
use traxis_primitives::DType;

use super::continuous::sample_floats;
use super::key::counters;
use super::quantile::gamma_slope;
use super::{Key, sample};
use crate::{Array, Function, custom_jvp, nn, select, vmap, while_loop};

type Words = [Array; 2];

/// `element` of the index and parameter of each element of an array of this shape.
fn each(
    shape: &[usize],
    parameter: &Array,
    element: impl Fn(Array, Array) -> Array,
) -> Result<Array> {
    let flat = (counters(shape)?.ravel(), parameter.stretched(shape)?.ravel());
    vmap(element).try_call(flat)?.reshaped(shape)
}

impl Key {
    /// The hash from which a sampler makes a result with no axes.
    fn single(&self) -> Self {
        let [hash] = self.split();
        hash
    }
}

/// A gamma variate for a concentration of at least 1, by the method of Marsaglia and Tsang (2000).
fn marsaglia_tsang(key: Key, concentration: &Array) -> Array {
    let (dtype, d) = (concentration.dtype(), concentration - 1.0 / 3.0);
    let (c, number) = ((1.0 / 3.0) / d.sqrt(), |value: i32| d.full_like(value));
    let positive = |key: Key| {
        let draw = |(key, _, _): (Words, Array, Array)| {
            let [key, for_normal] = Key(key).split();
            let x = for_normal.single().normal(dtype);
            (key.0, x.clone(), 1 + x * &c)
        };
        while_loop(|(_, _, v): (Words, Array, Array)| v.le(0), draw, (key.0, number(0), number(-1)))
    };
    let propose = |(key, _, _): (Words, Array, Array)| {
        let [key, for_normal, for_test] = Key(key).split();
        let ((_, x, v), u) = (positive(for_normal), for_test.single().uniform(dtype));
        let (square, cube) = (x.square(), v.powi(3));
        let misses_squeeze = u.ge(1 - 0.0331 * square.square());
        let misses = u.log().ge(0.5 * square + &d * (1 - &cube + cube.log()));
        (key.0, cube, misses_squeeze & misses)
    };
    let initial = (key.0, number(1), d.is_finite());
    while_loop(|(_, _, again): (Words, Array, Array)| again, propose, initial).1 * &d
}

/// [`marsaglia_tsang`], differentiated as the quantile that the variate is. Following the sampler's
/// own steps would be biased, since what it rejects depends on the concentration too.
fn reparameterised(key: Words, concentration: Array) -> Array {
    let rule = |(key, a): (Words, Array), (_, da): (Words, Array)| {
        let x = reparameterised(key, a.clone());
        let wide = if a.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let slope = gamma_slope(&a.astype(wide), &x.astype(wide)).astype(a.dtype());
        (x, slope * da)
    };
    custom_jvp(|key: Words, a: Array| marsaglia_tsang(Key(key), &a), rule)
        .call((key, concentration))
}

/// `finish` of each element's variate, key and power. A concentration below 1 is raised by 1, and
/// the variate must then be scaled by a uniform number to that power, which is otherwise 0.
fn gammas(
    key: &Key,
    concentration: &Array,
    shape: &[usize],
    finish: impl Fn(Array, Key, Array) -> Array,
) -> Result<Array> {
    each(shape, concentration, |index, a| {
        let ([key, for_scale], is_low) = (key.hashed(&index).split(), a.lt(1));
        let variate = reparameterised(key.0, select(&is_low, &a + 1, &a));
        let result = finish(variate, for_scale.single(), select(is_low, a.recip(), 0));
        select(a.ge(0), result, f64::NAN)
    })
}

/// The logarithms of gamma variates, which do not underflow for small concentrations.
fn log_gammas(key: &Key, concentration: &Array, shape: &[usize]) -> Result<Array> {
    gammas(key, concentration, shape, |x, hash, power| {
        x.log() - hash.exponential(x.dtype()) * power
    })
}

/// Floats from the gamma distribution with this concentration and scale 1. A negative
/// concentration gives NaN.
#[track_caller]
pub fn gamma(
    key: impl Into<Array>,
    concentration: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
) -> Array {
    let shape = shape.as_ref();
    sample_floats(key, [concentration.into()], (shape, dtype), |key, [a]| {
        gammas(&key, &a, shape, |x, hash, power| x * (1 - hash.uniform(dtype)).pow(power))
    })
}

/// Floats from the beta distribution with concentrations `a` and `b`.
#[track_caller]
pub fn beta(
    key: impl Into<Array>,
    a: impl Into<Array>,
    b: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
) -> Array {
    let shape = shape.as_ref();
    sample_floats(key, [a.into(), b.into()], (shape, dtype), |key, [a, b]| {
        let [for_a, for_b] = key.split();
        Ok((log_gammas(&for_a, &a, shape)? - log_gammas(&for_b, &b, shape)?).logistic())
    })
}

/// Vectors that sum to 1, along the last axis of `shape`, from the Dirichlet distribution.
///
/// ```
/// # use traxis::{prelude::*, random};
/// let shares = random::dirichlet(random::key(0), [1, 2, 3], [3], DType::F32);
/// assert!((shares.sum(-1).item::<f32>()? - 1.0).abs() < 1e-6);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn dirichlet(
    key: impl Into<Array>,
    concentration: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
) -> Array {
    let shape = shape.as_ref();
    sample_floats(key, [concentration.into()], (shape, dtype), |key, [a]| {
        Ok(nn::softmax(log_gammas(&key, &a, shape)?, -1))
    })
}

/// Knuth's method: how many uniform numbers can be multiplied before they fall below `exp(-rate)`.
fn by_products(key: &Key, index: &Array, rate: &Array) -> Array {
    let draw = |(key, count, logarithm): (Words, Array, Array)| {
        let [key, for_factor] = Key(key).split();
        (key.0, count + 1, logarithm + for_factor.hashed(index).uniform(DType::F32).log())
    };
    let initial = (key.0.clone(), Array::from(-1), rate.zeros_like());
    while_loop(|(_, _, logarithm): (Words, Array, Array)| logarithm.gt(-rate), draw, initial).1
}

/// Hörmann's transformed rejection (1993), for a rate of at least 10. It runs only if `is_wanted`.
fn by_transformed_rejection(key: &Key, index: &Array, rate: &Array, is_wanted: &Array) -> Array {
    let b = 0.931 + 2.53 * rate.sqrt();
    let a = -0.059 + 0.02483 * &b;
    let (envelope, squeeze) = (1.1239 + 1.1328 / (&b - 3.4), 0.9277 - 3.6224 / (&b - 2));
    let propose = |(key, _, _): (Words, Array, Array)| {
        let [key, for_u, for_v] = Key(key).split();
        let [u, v] = [for_u, for_v].map(|key| key.hashed(index).uniform(DType::F32));
        let u = u - 0.5;
        let margin = 0.5 - u.abs();
        let count = ((2 * &a / &margin + &b) * u + rate + 0.43).floor();
        let height = (&v * &envelope / (&a / margin.square() + &b)).log();
        let is_under = height.le(&count * rate.log() - rate - (&count + 1).lgamma());
        let is_inside = margin.ge(0.07) & v.le(&squeeze);
        let is_outside = count.lt(0) | (margin.lt(0.013) & v.gt(&margin));
        (key.0, count, !(is_inside | (is_under & !is_outside)))
    };
    let initial = (key.0.clone(), rate.zeros_like(), is_wanted.clone());
    while_loop(|(_, _, again): (Words, Array, Array)| again, propose, initial).1.astype(DType::I32)
}

/// Counts from the Poisson distribution with mean `rate`, as i32. They are worked out in f32. A
/// rate that is negative or not finite gives -1.
#[track_caller]
pub fn poisson(key: impl Into<Array>, rate: impl Into<Array>, shape: impl AsRef<[usize]>) -> Array {
    let shape = shape.as_ref();
    sample(key, [rate.into()], shape, |key, [rate]| {
        each(shape, &rate.converted(DType::F32)?, |index, rate| {
            let is_high = rate.ge(10) & rate.is_finite();
            let low = by_products(&key, &index, &select(rate.lt(10), &rate, 0));
            let high = by_transformed_rejection(&key, &index, &rate, &is_high);
            select(rate.eq(0), 0, select(is_high, high, low))
        })
    })
}
