//! The exact meaning of each scalar function, built from what hardware offers.
//!
//! This is the only place where edge cases are handled, for both back ends: NaN, signed zeros,
//! division by zero, long shifts, saturation, and the types narrower than a register.
//!
//! The maths functions are polynomials, written once for f32 and f64. They branch only to reduce a
//! huge angle, so they vectorise. None needs a fused multiply-add.

mod bits;
mod convert;
mod exponential;
mod float;
mod logarithm;
mod pair;
mod polynomials;
mod special;
mod trigonometric;

use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};
use traxis_primitives::{DType, Scalar};

use super::Val;

pub(crate) use convert::{register_dtype, storage_dtype};
pub(crate) use float::Ranking;

/// `op` applied to operands of type `dtype`, which registers hold as [`register_dtype`].
pub(crate) fn apply<'a>(op: Elementwise, x: &[Val<'a>], dtype: DType) -> Val<'a> {
    match op {
        Elementwise::Unary(op) => unary(op, x[0], dtype).narrow(dtype),
        Elementwise::Binary(BinaryOp::NextAfter) => bits::next_after(x[0], x[1], dtype),
        Elementwise::Binary(op) if dtype.is_float() => float::binary(op, x[0], x[1]).narrow(dtype),
        Elementwise::Binary(op) if dtype == DType::Bool => logical(op, x[0], x[1]),
        Elementwise::Binary(op) => integer(op, x[0], x[1]).narrow(dtype),
        Elementwise::Compare(op) => x[0].compare(op, x[1]),
        Elementwise::Select => x[0].select(x[1], x[2]),
        Elementwise::MulAdd => x[0].code.fused_mul_add([x[0], x[1], x[2]]).narrow(dtype),
        Elementwise::Convert(to) => x[0].convert(to),
        Elementwise::Bitcast(to) => x[0].encode(dtype).reinterpret(to),
    }
}

/// The rough cost of `op`, in additions.
pub(crate) fn cost(op: Elementwise) -> usize {
    match op {
        Elementwise::Unary(op) => match op {
            UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not => 1,
            UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => 1,
            UnaryOp::Sign | UnaryOp::RoundAway | UnaryOp::Sqrt | UnaryOp::Rsqrt => 6,
            UnaryOp::PopulationCount => 12,
            UnaryOp::Exp | UnaryOp::Expm1 | UnaryOp::LeadingZeros => 20,
            UnaryOp::Tanh | UnaryOp::Logistic | UnaryOp::Cosh | UnaryOp::Erf => 25,
            UnaryOp::Log | UnaryOp::Log2 | UnaryOp::Sin | UnaryOp::Cos => 35,
            UnaryOp::Log1p | UnaryOp::Sinh | UnaryOp::Tan | UnaryOp::Atan => 45,
            UnaryOp::Asin | UnaryOp::Acos | UnaryOp::ErfInv => 60,
            UnaryOp::Asinh | UnaryOp::Acosh | UnaryOp::Atanh | UnaryOp::Cbrt => 65,
            UnaryOp::Erfc | UnaryOp::Lgamma | UnaryOp::Digamma => 100,
        },
        Elementwise::Binary(BinaryOp::Div) => 6,
        Elementwise::Binary(BinaryOp::NextAfter) => 20,
        Elementwise::Binary(BinaryOp::Rem) => 30,
        Elementwise::Binary(BinaryOp::Atan2) => 45,
        Elementwise::Binary(BinaryOp::Pow) => 180,
        _ => 1,
    }
}

/// The most turns that the loops inside `op` make for one element of type `dtype`.
pub(crate) fn turns(op: Elementwise, dtype: DType) -> usize {
    match (op, register_dtype(dtype)) {
        (Elementwise::Binary(BinaryOp::Rem), DType::F32) => 32,
        (Elementwise::Binary(BinaryOp::Rem), DType::F64) => 256,
        (Elementwise::Unary(UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan), _) => 1,
        _ => 0,
    }
}

fn unary<'a>(op: UnaryOp, x: Val<'a>, dtype: DType) -> Val<'a> {
    // On an IEEE machine each expansion carries NaN through by itself.
    let expand = |function: fn(Val<'a>) -> Val<'a>| match x.code.machine.ieee {
        true => function(x),
        false => function(x.opaque()).unless(x.is_nan(), x),
    };
    match op {
        UnaryOp::Neg if !dtype.is_float() => x.like(0) - x,
        UnaryOp::Neg if !x.code.machine.ieee => x.flip_sign(x.like(-0.0)),
        UnaryOp::Abs if !dtype.is_float() && !dtype.is_signed() => x,
        UnaryOp::Round if !x.code.machine.ieee && dtype == DType::F64 => {
            // Mesa's own rounding of f64 sends some ties the wrong way.
            let below = x.floor();
            let (rest, is_odd) = (x - below, ((below * 0.5).floor() * 2.0).lt(below));
            below.unless(rest.gt(0.5) | (rest.eq(0.5) & is_odd), below + 1.0).copy_sign(x)
        }
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round if !x.code.machine.ieee => {
            x.unary(op).copy_sign(x)
        }
        UnaryOp::Rsqrt if x.code.machine.ieee || dtype == DType::F64 => x.like(1.0) / x.sqrt(),
        UnaryOp::Neg
        | UnaryOp::Abs
        | UnaryOp::Not
        | UnaryOp::Floor
        | UnaryOp::Ceil
        | UnaryOp::Round
        | UnaryOp::Sqrt
        | UnaryOp::Rsqrt => x.unary(op),
        UnaryOp::RoundAway => expand(|x| {
            let below = x.abs().floor();
            below.unless((x.abs() - below).ge(0.5), below + 1.0).copy_sign(x)
        }),
        UnaryOp::Sign if dtype.is_float() => {
            x.like(1.0).flip_sign(x).unless(x.magnitude().eq(0) | x.is_nan(), x)
        }
        UnaryOp::Sign if dtype.is_signed() => x.min(1).max(-1),
        UnaryOp::Sign => x.min(1),
        UnaryOp::PopulationCount => bits::population_count(x, dtype),
        UnaryOp::LeadingZeros => bits::leading_zeros(x, dtype),
        UnaryOp::Atan => expand(|x| trigonometric::atan2(x, x.like(1.0))),
        UnaryOp::Cbrt => expand(exponential::cbrt),
        UnaryOp::Exp => expand(exponential::exp),
        UnaryOp::Expm1 => expand(exponential::expm1),
        UnaryOp::Logistic => expand(exponential::logistic),
        UnaryOp::Sinh => expand(exponential::sinh),
        UnaryOp::Cosh => expand(exponential::cosh),
        UnaryOp::Tanh => expand(exponential::tanh),
        UnaryOp::Log => expand(logarithm::log),
        UnaryOp::Log2 => expand(logarithm::log2),
        UnaryOp::Log1p => expand(logarithm::log1p),
        UnaryOp::Asinh => expand(logarithm::asinh),
        UnaryOp::Acosh => expand(logarithm::acosh),
        UnaryOp::Atanh => expand(logarithm::atanh),
        UnaryOp::Sin => expand(trigonometric::sin),
        UnaryOp::Cos => expand(trigonometric::cos),
        UnaryOp::Tan => expand(trigonometric::tan),
        UnaryOp::Asin => expand(trigonometric::asin),
        UnaryOp::Acos => expand(trigonometric::acos),
        UnaryOp::Erf => expand(special::erf),
        UnaryOp::Erfc => expand(special::erfc),
        UnaryOp::ErfInv => expand(special::erf_inv),
        UnaryOp::Lgamma => expand(special::lgamma),
        UnaryOp::Digamma => expand(special::digamma),
    }
}

fn logical<'a>(op: BinaryOp, x: Val<'a>, y: Val<'a>) -> Val<'a> {
    match op {
        BinaryOp::Min => x & y,
        BinaryOp::Max => x | y,
        _ => x.code.apply(op, &[x, y]),
    }
}

/// A narrow integer is held extended, so the edge cases of its register type serve for it too.
fn integer<'a>(op: BinaryOp, x: Val<'a>, y: Val<'a>) -> Val<'a> {
    let (code, dtype) = (x.code, x.dtype());
    match op {
        BinaryOp::Div | BinaryOp::Rem
            if let Some(divisor) = y.as_index().filter(|y| y.is_power_of_two()) =>
        {
            // A negative number rounds towards zero.
            let bias = if dtype.is_signed() {
                (x >> (dtype.bits() - 1)) & (divisor - 1)
            } else {
                x.like(0)
            };
            if op == BinaryOp::Div {
                (x + bias) >> divisor.ilog2()
            } else {
                ((x + bias) & (divisor - 1)) - bias
            }
        }
        BinaryOp::Div | BinaryOp::Rem => {
            let by_zero = y.eq(0);
            let overflows = match dtype.is_signed() {
                true => x.eq(code.constant(Scalar::lowest(dtype))) & y.eq(-1),
                false => code.constant(false),
            };
            let result = code.apply(op, &[x, y.unless(by_zero | overflows, 1)]);
            result.unless(by_zero, if op == BinaryOp::Div { x.like(-1) } else { x })
        }
        BinaryOp::ShiftLeft | BinaryOp::ShiftRight => {
            let last = dtype.bits() - 1;
            let shifted = code.apply(op, &[x, y.unsigned().min(last).bitcast(dtype)]);
            let keeps_sign = op == BinaryOp::ShiftRight && dtype.is_signed();
            if keeps_sign { shifted } else { shifted.unless(y.unsigned().gt(last), 0) }
        }
        _ => code.apply(op, &[x, y]),
    }
}

impl<'a> Val<'a> {
    /// A comparison that is right for NaN and for bool.
    pub fn compare(self, op: CompareOp, other: Self) -> Self {
        let (x, y) = (self, other);
        match op {
            CompareOp::Eq if x.dtype() == DType::Bool => !(x ^ y),
            CompareOp::Ne if x.dtype() == DType::Bool => x ^ y,
            CompareOp::Lt if x.dtype() == DType::Bool => !x & y,
            CompareOp::Le if x.dtype() == DType::Bool => !x | y,
            CompareOp::Gt if x.dtype() == DType::Bool => x & !y,
            CompareOp::Ge if x.dtype() == DType::Bool => x | !y,
            _ if x.code.machine.ieee || !x.dtype().is_float() => x.code.apply(op, &[x, y]),
            CompareOp::Ne => !x.compare(CompareOp::Eq, y),
            _ => x.code.apply(op, &[x, y]) & !(x.is_nan() | y.is_nan()),
        }
    }
}
