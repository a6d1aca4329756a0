//! The exact meaning of each scalar function, built from what hardware offers.
//!
//! This is the only place where edge cases are handled, for both back ends: NaN, signed zeros,
//! division by zero, long shifts, saturation, and the types narrower than a register.

mod convert;
mod float;

use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};
use traxis_primitives::{DType, Scalar};

use super::Val;

pub(crate) use convert::{register_dtype, storage_dtype};

/// `op` applied to operands of type `dtype`, which registers hold as [`register_dtype`].
pub(crate) fn apply<'a>(op: Elementwise, x: &[Val<'a>], dtype: DType) -> Val<'a> {
    match op {
        Elementwise::Unary(op) => unary(op, x[0]).narrow(dtype),
        Elementwise::Binary(op) if dtype.is_float() => float::binary(op, x[0], x[1]).narrow(dtype),
        Elementwise::Binary(op) if dtype == DType::Bool => logical(op, x[0], x[1]),
        Elementwise::Binary(op) => integer(op, x[0], x[1]).narrow(dtype),
        Elementwise::Compare(op) => x[0].compare(op, x[1]),
        Elementwise::Select => x[0].select(x[1], x[2]),
        Elementwise::Convert(to) => x[0].convert(to),
        Elementwise::Bitcast(to) => x[0].encode(dtype).reinterpret(to),
    }
}

/// The rough cost of `op`, in additions.
pub(crate) fn cost(op: Elementwise) -> usize {
    match op {
        Elementwise::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt) | Elementwise::Binary(BinaryOp::Div) => {
            6
        }
        Elementwise::Binary(BinaryOp::Rem) => 30,
        _ => 1,
    }
}

/// The most turns that the loops inside `op` make for one element of type `dtype`.
pub(crate) fn turns(op: Elementwise, dtype: DType) -> usize {
    match (op, register_dtype(dtype)) {
        (Elementwise::Binary(BinaryOp::Rem), DType::F32) => 32,
        (Elementwise::Binary(BinaryOp::Rem), DType::F64) => 256,
        _ => 0,
    }
}

fn unary(op: UnaryOp, x: Val<'_>) -> Val<'_> {
    let dtype = x.dtype();
    match op {
        UnaryOp::Neg if !dtype.is_float() => x.like(0) - x,
        UnaryOp::Neg if !x.code.machine.ieee => x.flip_sign(x.like(-0.0)),
        UnaryOp::Abs if !dtype.is_float() && !dtype.is_signed() => x,
        UnaryOp::Round if !x.code.machine.ieee && dtype == DType::F64 => {
            // Mesa's own rounding of f64 sends some ties the wrong way.
            let below = x.unary(UnaryOp::Floor);
            let (rest, is_odd) = (x - below, ((below * 0.5).unary(UnaryOp::Floor) * 2.0).lt(below));
            below.unless(rest.gt(0.5) | (rest.eq(0.5) & is_odd), below + 1.0).copy_sign(x)
        }
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round if !x.code.machine.ieee => {
            x.unary(op).copy_sign(x)
        }
        UnaryOp::Rsqrt if x.code.machine.ieee || dtype == DType::F64 => {
            x.like(1.0) / x.unary(UnaryOp::Sqrt)
        }
        UnaryOp::Neg
        | UnaryOp::Abs
        | UnaryOp::Not
        | UnaryOp::Floor
        | UnaryOp::Ceil
        | UnaryOp::Round
        | UnaryOp::Sqrt
        | UnaryOp::Rsqrt => x.unary(op),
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
