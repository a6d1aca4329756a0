//! Functions applied to each element, with promotion and broadcasting.

use std::convert::identity;

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};
use traxis_primitives::{DType, Scalar};

use super::promote::{broadcasting, inexact, promote};
use crate::Array;
use crate::trace::{attempt, fused};

/// `op` on operands promoted to their common type, after `adjust`.
pub(super) fn promoting(
    op: impl Into<Elementwise>,
    adjust: fn(DType) -> DType,
    operands: &[Array],
) -> Result<Array> {
    broadcasting(op, &promote(operands, adjust)?)
}

/// On bool, as in NumPy, `+` is *or* and `*` is *and*.
pub(super) fn for_dtype(op: BinaryOp, dtype: DType) -> BinaryOp {
    match (op, dtype) {
        (BinaryOp::Add, DType::Bool) => BinaryOp::Or,
        (BinaryOp::Mul, DType::Bool) => BinaryOp::And,
        _ => op,
    }
}

pub(super) fn arithmetic(op: BinaryOp, x: Array, y: Array) -> Result<Array> {
    let operands = promote(&[x, y], identity)?;
    broadcasting(for_dtype(op, operands[0].held()?.0), &operands)
}

/// The truncated remainder, and whether it has the wrong sign for a floored division.
fn remainder_and_excess(x: Array, y: &Array) -> Result<(Array, Array)> {
    let remainder = arithmetic(BinaryOp::Rem, x, y.clone())?;
    let is_off = remainder.ne(0) & remainder.lt(0).ne(y.lt(0));
    Ok((remainder, is_off))
}

/// The truncated quotient that leaves this truncated remainder.
fn whole_quotient(x: Array, y: Array, remainder: Array) -> Result<Array> {
    let exact = if remainder.held()?.0.is_float() { x - remainder } else { x };
    Ok(arithmetic(BinaryOp::Div, exact, y)?.round())
}

/// The remainder with the sign of the divisor.
pub(super) fn floored_remainder(x: Array, y: Array) -> Result<Array> {
    fused((x, y), |(x, y)| {
        let (remainder, is_off) = remainder_and_excess(x, &y)?;
        Ok(select(is_off, &remainder + y, remainder))
    })
}

/// `x` where `condition` is true, and `y` elsewhere: NumPy's `where`. Both are computed.
///
/// ```
/// # use traxis::prelude::*;
/// let x = Array::from(vec![-1, 2, -3]);
/// assert_eq!(select(x.lt(0), 0, &x).to_vec::<i32>()?, [0, 2, 0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn select(condition: impl Into<Array>, x: impl Into<Array>, y: impl Into<Array>) -> Array {
    attempt(|| {
        let (condition, mut values) =
            (condition.into().narrowed()?, promote(&[x.into(), y.into()], identity)?);
        if condition.as_literal().is_none() {
            values = values.iter().map(Array::narrowed).collect::<Result<_>>()?;
        }
        values.insert(0, condition);
        broadcasting(Elementwise::Select, &values)
    })
}

/// The lesser of each pair of elements. NaN propagates, and -0 is less than +0.
#[track_caller]
pub fn minimum(x: impl Into<Array>, y: impl Into<Array>) -> Array {
    attempt(|| arithmetic(BinaryOp::Min, x.into(), y.into()))
}

/// The greater of each pair of elements. NaN propagates, and -0 is less than +0.
#[track_caller]
pub fn maximum(x: impl Into<Array>, y: impl Into<Array>) -> Array {
    attempt(|| arithmetic(BinaryOp::Max, x.into(), y.into()))
}

/// `result`, but where one of `x` and `y` is NaN, the other.
fn ignoring_nan(x: &Array, y: &Array, result: Array) -> Array {
    select(x.is_nan(), y, select(y.is_nan(), x, result))
}

macro_rules! comparisons {
    ($($name:ident $op:ident $symbol:literal,)*) => {$(
        #[doc = concat!("`self ", $symbol, " other` for each pair of elements, as an array of bool.")]
        #[track_caller]
        pub fn $name(&self, other: impl Into<Array>) -> Array {
            attempt(|| promoting(CompareOp::$op, identity, &[self.clone(), other.into()]))
        }
    )*};
}

impl Array {
    comparisons! {
        eq Eq "==",
        ne Ne "!=",
        lt Lt "<",
        le Le "<=",
        gt Gt ">",
        ge Ge ">=",
    }

    /// `function` of this array, as one program.
    #[track_caller]
    pub(crate) fn composed(&self, function: impl Fn(Array) -> Result<Array>) -> Array {
        attempt(|| fused(self.clone(), function))
    }

    /// `function` of this array and another, as one program.
    #[track_caller]
    pub(crate) fn composed_with(
        &self,
        other: impl Into<Array>,
        function: impl Fn(Array, Array) -> Result<Array>,
    ) -> Array {
        attempt(|| fused((self.clone(), other.into()), |(x, y)| function(x, y)))
    }

    /// `op` on each element, with integers taken as floats.
    #[track_caller]
    pub(super) fn float_function(&self, op: UnaryOp) -> Array {
        attempt(|| promoting(op, inexact, std::slice::from_ref(self)))
    }

    /// `op` on each element of a float array; any other is whole already.
    #[track_caller]
    fn rounded(&self, op: UnaryOp) -> Array {
        attempt(|| {
            Ok(if self.held()?.0.is_float() { self.float_function(op) } else { self.clone() })
        })
    }

    /// The elements as another type. Integers wrap; floats become integers by truncating and
    /// saturating, with NaN as 0.
    #[track_caller]
    pub fn astype(&self, dtype: DType) -> Array {
        attempt(|| self.converted(dtype))
    }

    /// The bits of each element as another type of the same width.
    #[track_caller]
    pub fn bitcast(&self, dtype: DType) -> Array {
        attempt(|| super::apply(Elementwise::Bitcast(dtype), &[self.narrowed()?]))
    }

    /// The absolute value. That of the least integer is itself.
    #[track_caller]
    pub fn abs(&self) -> Array {
        attempt(|| match self.held()?.0 {
            DType::Bool => Ok(self.clone()),
            _ => broadcasting(UnaryOp::Abs, std::slice::from_ref(self)),
        })
    }

    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Array {
        self * self
    }

    /// The square root.
    #[track_caller]
    pub fn sqrt(&self) -> Array {
        self.float_function(UnaryOp::Sqrt)
    }

    /// The reciprocal of the square root.
    #[track_caller]
    pub fn rsqrt(&self) -> Array {
        self.float_function(UnaryOp::Rsqrt)
    }

    /// The greatest whole number that is not above each element.
    #[track_caller]
    pub fn floor(&self) -> Array {
        self.rounded(UnaryOp::Floor)
    }

    /// The least whole number that is not below each element.
    #[track_caller]
    pub fn ceil(&self) -> Array {
        self.rounded(UnaryOp::Ceil)
    }

    /// The nearest whole number, with ties to even as in NumPy.
    #[track_caller]
    pub fn round(&self) -> Array {
        self.rounded(UnaryOp::Round)
    }

    /// The nearest whole number, with ties away from zero as in Rust.
    #[track_caller]
    pub fn round_away(&self) -> Array {
        self.rounded(UnaryOp::RoundAway)
    }

    /// The whole part, rounded towards zero.
    #[track_caller]
    pub fn trunc(&self) -> Array {
        self.composed(|x| Ok(select(x.lt(0), x.ceil(), x.floor())))
    }

    /// The quotient rounded towards zero, as Rust divides integers. For integers, `x / 0` is all
    /// ones and `MIN / -1` is `MIN`.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![7, -7]);
    /// assert_eq!(x.trunc_div(2).to_vec::<i32>()?, [3, -3]);
    /// assert_eq!(x.fmod(2).to_vec::<i32>()?, [1, -1]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn trunc_div(&self, divisor: impl Into<Array>) -> Array {
        self.composed_with(divisor, |x, y| {
            let remainder = x.fmod(&y);
            whole_quotient(x, y, remainder)
        })
    }

    /// The remainder with the sign of the dividend: Rust's `%`, which goes with
    /// [`trunc_div`](Self::trunc_div).
    #[track_caller]
    pub fn fmod(&self, divisor: impl Into<Array>) -> Array {
        attempt(|| arithmetic(BinaryOp::Rem, self.clone(), divisor.into()))
    }

    /// The quotient rounded down: NumPy's `//`, which goes with `%`.
    #[track_caller]
    pub fn floor_div(&self, divisor: impl Into<Array>) -> Array {
        self.composed_with(divisor, |x, y| {
            let (remainder, is_off) = remainder_and_excess(x.clone(), &y)?;
            let quotient = whole_quotient(x, y, remainder)?;
            Ok(select(is_off, &quotient - 1, quotient))
        })
    }

    /// See [`minimum`].
    #[track_caller]
    pub fn minimum(&self, other: impl Into<Array>) -> Array {
        minimum(self, other)
    }

    /// See [`maximum`].
    #[track_caller]
    pub fn maximum(&self, other: impl Into<Array>) -> Array {
        maximum(self, other)
    }

    /// The lesser of each pair of elements, ignoring NaN unless both are.
    #[track_caller]
    pub fn fmin(&self, other: impl Into<Array>) -> Array {
        self.composed_with(other, |x, y| Ok(ignoring_nan(&x, &y, x.minimum(&y))))
    }

    /// The greater of each pair of elements, ignoring NaN unless both are.
    #[track_caller]
    pub fn fmax(&self, other: impl Into<Array>) -> Array {
        self.composed_with(other, |x, y| Ok(ignoring_nan(&x, &y, x.maximum(&y))))
    }

    /// Each element limited to the range from `low` to `high`. NaN stays NaN.
    #[track_caller]
    pub fn clip(&self, low: impl Into<Array>, high: impl Into<Array>) -> Array {
        attempt(|| {
            fused((self.clone(), low.into(), high.into()), |(x, low, high)| {
                Ok(x.maximum(low).minimum(high))
            })
        })
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Array {
        self.ne(self)
    }

    /// Whether each element is infinite, of either sign.
    #[track_caller]
    pub fn is_inf(&self) -> Array {
        self.composed(|x| Ok(x.abs().eq(f64::INFINITY)))
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn is_finite(&self) -> Array {
        self.composed(|x| Ok(x.abs().lt(f64::INFINITY)))
    }

    /// Whether each element is within `absolute + relative * |other|` of `other`. An infinity is
    /// close only to itself, and NaN to nothing.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([1.0f32, 1.1, f32::NAN]);
    /// assert_eq!(x.is_close(1.001, 0.01, 0.0).to_vec::<bool>()?, [true, false, false]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn is_close(&self, other: impl Into<Array>, relative: f64, absolute: f64) -> Array {
        attempt(|| {
            fused(
                (self.clone(), other.into(), relative.into(), absolute.into()),
                |(x, y, relative, absolute): (Array, Array, Array, Array)| {
                    let operands = promote(&[x, y], inexact)?;
                    let (x, y) = (&operands[0], &operands[1]);
                    let is_near = (x - y).abs().le(absolute + relative * y.abs());
                    Ok(x.eq(y) | (is_near & x.is_finite() & y.is_finite()))
                },
            )
        })
    }

    /// The array with `value` for each NaN, and the nearest finite number for each infinity.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([f32::NAN, f32::INFINITY, 2.0]);
    /// assert_eq!(x.nan_to_num(0).to_vec::<f32>()?, [0.0, f32::MAX, 2.0]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn nan_to_num(&self, value: impl Into<Array>) -> Array {
        self.composed_with(value, |x, value| {
            let dtype = x.ty()?.dtype;
            if !dtype.is_float() {
                return Ok(x);
            }
            let most = Array::literal(Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1));
            Ok(select(x.is_nan(), value.converted(dtype)?, x.clip(-&most, most)))
        })
    }

    /// -1, 0 or 1 for each element. A float zero keeps its sign, and NaN stays NaN.
    #[track_caller]
    pub fn sign(&self) -> Array {
        attempt(|| broadcasting(UnaryOp::Sign, std::slice::from_ref(self)))
    }
}
