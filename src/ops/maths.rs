//! The maths functions. Each takes integers as floats; `docs/maths.md` gives their accuracy.

use std::convert::identity;
use std::f64::consts::{LN_10, PI};

use anyhow::{Result, ensure};
use traxis_primitives::ops::{BinaryOp, UnaryOp};
use traxis_primitives::{DType, Scalar};

use super::elementwise::{promoting, select};
use super::promote::{inexact, promote};
use super::{Axes, KeepDims};
use crate::trace::attempt;
use crate::{Array, stop_gradient};

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $op:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self) -> Array {
            self.float_function(UnaryOp::$op)
        }
    )*};
}

/// The exponent, if it is a Rust number for which multiplying is the way to the power: any integer,
/// or a whole float so small that the products keep the accuracy of `pow`.
fn whole_exponent(exponent: &Array) -> Option<i32> {
    let value = exponent.as_literal().filter(|_| exponent.weak)?;
    let whole = i32::try_from(value.to_i128()).ok()?;
    let is_small = (0..=4).contains(&whole) && f64::from(whole) == value.to_f64();
    (is_small || value.dtype().is_integer()).then_some(whole)
}

/// The `product` of `count` copies of `x`, unless that is none.
pub(super) fn by_squaring(
    x: &Array,
    count: u32,
    product: fn(&Array, &Array) -> Array,
) -> Option<Array> {
    Some((0..count.checked_ilog2()?).rev().fold(x.clone(), |power, bit| {
        let square = product(&power, &power);
        if count >> bit & 1 == 1 { product(&square, x) } else { square }
    }))
}

/// An integer to the power of an integer, with one squaring for each bit of the exponent.
fn wrapping_power(base: &Array, exponent: &Array) -> Result<Array> {
    let (mut power, mut square) = (base.ones_like(), base.clone());
    let dtype = base.ty()?.dtype;
    for bit in 0..dtype.bits() {
        power = select(((exponent >> bit as i32) & 1).ne(0), &power * &square, power);
        square = square.square();
    }
    Ok(select(exponent.lt(0) & base.abs().ne(1), 0, power))
}

impl Array {
    functions! {
        /// The cube root.
        cbrt Cbrt,
        /// The exponential.
        ///
        /// ```
        /// # use traxis::prelude::*;
        /// let x = Array::from(vec![0.0f32, f32::NEG_INFINITY]);
        /// assert_eq!(x.exp().to_vec::<f32>()?, [1.0, 0.0]);
        /// # anyhow::Ok(())
        /// ```
        exp Exp,
        /// `exp(x) - 1`, accurate near 0.
        expm1 Expm1,
        /// The natural logarithm.
        log Log,
        /// The logarithm to base 2, exact for powers of two.
        log2 Log2,
        /// `log(1 + x)`, accurate near 0.
        log1p Log1p,
        /// `1 / (1 + exp(-x))`.
        logistic Logistic,
        /// The sine of an angle in radians, however large.
        sin Sin,
        /// The cosine of an angle in radians, however large.
        cos Cos,
        /// The tangent of an angle in radians, however large.
        tan Tan,
        /// The inverse sine, from -π/2 to π/2.
        asin Asin,
        /// The inverse cosine, from 0 to π.
        acos Acos,
        /// The inverse tangent, from -π/2 to π/2.
        atan Atan,
        /// The hyperbolic sine.
        sinh Sinh,
        /// The hyperbolic cosine.
        cosh Cosh,
        /// The hyperbolic tangent.
        tanh Tanh,
        /// The inverse hyperbolic sine.
        asinh Asinh,
        /// The inverse hyperbolic cosine.
        acosh Acosh,
        /// The inverse hyperbolic tangent.
        atanh Atanh,
        /// The error function.
        erf Erf,
        /// `1 - erf(x)`, accurate for large `x`.
        erfc Erfc,
        /// The inverse of the error function.
        erf_inv ErfInv,
        /// The logarithm of the absolute value of the gamma function.
        lgamma Lgamma,
        /// The derivative of [`lgamma`](Self::lgamma).
        digamma Digamma,
    }

    /// One over each element.
    #[track_caller]
    pub fn recip(&self) -> Array {
        1 / self
    }

    /// Two to the power of each element.
    #[track_caller]
    pub fn exp2(&self) -> Array {
        attempt(|| promoting(BinaryOp::Pow, inexact, &[2.into(), self.clone()]))
    }

    /// The logarithm to base 10.
    #[track_caller]
    pub fn log10(&self) -> Array {
        self.in_full_precision(|x| Ok(x.log() / LN_10))
    }

    /// Angles in radians as degrees.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from(90).to_radians().to_degrees().item::<f32>()?, 90.0);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn to_degrees(&self) -> Array {
        self.in_full_precision(|x| Ok(x * (180.0 / PI)))
    }

    /// Angles in degrees as radians.
    #[track_caller]
    pub fn to_radians(&self) -> Array {
        self.in_full_precision(|x| Ok(x * (PI / 180.0)))
    }

    /// `self * log(y)`, but 0 where this array is 0 and `y` is not NaN, as entropies need.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let p = Array::from([0.0f32, 1.0]);
    /// assert_eq!(p.xlogy(&p).sum(..).item::<f32>()?, 0.0);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn xlogy(&self, y: impl Into<Array>) -> Array {
        self.composed_with(y, |x, y| {
            let operands = promote(&[x, y], inexact)?;
            let (x, y) = (&operands[0], &operands[1]);
            Ok(x * select(x.eq(0) & (y.le(0) | y.is_inf()), 1, y).log())
        })
    }

    /// `function` of this array as floats, with 16-bit ones worked on as f32 and rounded once.
    #[track_caller]
    pub(crate) fn in_full_precision(&self, function: impl Fn(Array) -> Result<Array>) -> Array {
        self.composed(|x| {
            let x = promote(&[x], inexact)?.swap_remove(0);
            match x.held()?.0 {
                dtype if dtype.size() == 2 => function(x.converted(DType::F32)?)?.converted(dtype),
                _ => function(x),
            }
        })
    }

    /// Each element to the power of `exponent`.
    ///
    /// With a Rust integer for the exponent this is [`powi`](Self::powi), as it is for the Rust
    /// floats 0.0 to 4.0 that are whole. Integer powers wrap, and with a negative exponent in an
    /// array they truncate. For floats the special cases are those of C's `pow`.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![4, 9]);
    /// assert_eq!(x.pow(2).to_vec::<i32>()?, [16, 81]);
    /// assert_eq!(x.pow(0.5).to_vec::<f32>()?, [2.0, 3.0]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn pow(&self, exponent: impl Into<Array>) -> Array {
        let exponent = exponent.into();
        if let Some(whole) = whole_exponent(&exponent) {
            let is_float = exponent.dtype().is_float();
            return if is_float {
                self.in_full_precision(|x| Ok(x.powi(whole)))
            } else {
                self.powi(whole)
            };
        }
        self.composed_with(exponent, |x, y| {
            let operands = promote(&[x, y], counting)?;
            match operands[0].held()?.0.is_float() {
                true => promoting(BinaryOp::Pow, identity, &operands),
                false => wrapping_power(&operands[0], &operands[1]),
            }
        })
    }

    /// Each element to a whole power, by repeated squaring. Integers wrap, and take no negative
    /// exponent. For floats the error grows with the exponent, by up to a unit in the last place
    /// for each unit of it.
    #[track_caller]
    pub fn powi(&self, exponent: i32) -> Array {
        self.composed(|x| {
            let x = promote(&[x], counting)?.swap_remove(0);
            let (ty, count) = (x.ty()?, exponent.unsigned_abs());
            ensure!(
                exponent >= 0 || ty.dtype.is_float(),
                "{ty} cannot be raised to the negative power {exponent}; convert it to a float with `astype`"
            );
            let Some(power) = by_squaring(&x, count, |x, y| x * y) else {
                let one = Array::literal(Scalar::one(ty.dtype));
                return Ok(one.stretched(&ty.shape)?.with_weak(x.weak));
            };
            Ok(if exponent < 0 { power.recip() } else { power })
        })
    }

    /// The angle, from -π to π, of the point whose `y` is this array.
    #[track_caller]
    pub fn atan2(&self, x: impl Into<Array>) -> Array {
        attempt(|| promoting(BinaryOp::Atan2, inexact, &[self.clone(), x.into()]))
    }

    /// `sqrt(self² + other²)`, without overflow or underflow on the way.
    #[track_caller]
    pub fn hypot(&self, other: impl Into<Array>) -> Array {
        self.composed_with(other, |x, y| {
            let operands = promote(&[x, y], inexact)?;
            let (x, y) = (operands[0].abs(), operands[1].abs());
            let (least, most) = ordered(&x, &y);
            let ratio = least / select(most.eq(0), 1, &most);
            Ok(select(x.is_inf() | y.is_inf(), f64::INFINITY, most * (ratio.square() + 1).sqrt()))
        })
    }

    /// `log(exp(self) + exp(other))`, without overflow on the way.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Into<Array>) -> Array {
        self.composed_with(other, |x, y| {
            let operands = promote(&[x, y], inexact)?;
            let (x, y) = (&operands[0], &operands[1]);
            let (least, most) = ordered(x, y);
            let gap = least - &most;
            // The gap is also NaN between infinities of one sign, whose sum is the answer.
            Ok(select(gap.is_nan(), x + y, most + gap.exp().log1p()))
        })
    }

    /// `log(sum(exp(self)))` over `axes`, without overflow on the way. Over no elements, or
    /// elements that are all minus infinity, it is minus infinity.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![1000.0f32, f32::NEG_INFINITY]);
    /// assert_eq!(x.logsumexp(..).item::<f32>()?, 1000.0);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.in_full_precision(|x| {
            let peak = x.peak(&axes)?;
            let shift = select(peak.is_finite(), peak, 0);
            let logarithm = (x - &shift).exp().sum(&axes).log();
            Ok(shift.reshaped(&logarithm.ty()?.shape)? + logarithm)
        })
    }

    /// The maximum over `axes`, which are kept; over no elements, minus infinity.
    pub(crate) fn peak(&self, axes: &Axes) -> Result<Array> {
        Ok(match self.count(axes)? {
            0 => self.sum(KeepDims(axes)) - f64::INFINITY,
            _ => stop_gradient(self).max(KeepDims(axes)),
        })
    }
}

/// The type in which powers of `dtype` are taken.
fn counting(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I32 } else { dtype }
}

/// The lesser and the greater of each pair. Unlike `minimum` and `maximum`, it gives each operand
/// one part in a tie, so a smooth symmetric formula keeps all of its derivatives there.
fn ordered(x: &Array, y: &Array) -> (Array, Array) {
    let is_less = x.lt(y);
    (select(&is_less, x, y), select(is_less, y, x))
}
