//! What StableHLO calls our types and scalar functions, for import and export alike.

use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, CompareOp, UnaryOp};

/// Marks a module whose replicas all take the same arguments and return the same results.
pub(super) const REPLICATED: &str = "traxis.replicated";

pub(super) fn element(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "i1",
        DType::U8 => "ui8",
        DType::U16 => "ui16",
        DType::U32 => "ui32",
        DType::U64 => "ui64",
        _ => dtype.name(),
    }
}

/// A name that starts with `traxis` is that of a composite.
pub(super) fn unary(op: UnaryOp) -> &'static str {
    match op {
        UnaryOp::Neg => "stablehlo.negate",
        UnaryOp::Abs => "stablehlo.abs",
        UnaryOp::Sign => "stablehlo.sign",
        UnaryOp::Not => "stablehlo.not",
        UnaryOp::PopulationCount => "stablehlo.popcnt",
        UnaryOp::LeadingZeros => "stablehlo.count_leading_zeros",
        UnaryOp::Floor => "stablehlo.floor",
        UnaryOp::Ceil => "stablehlo.ceil",
        UnaryOp::Round => "stablehlo.round_nearest_even",
        UnaryOp::RoundAway => "stablehlo.round_nearest_afz",
        UnaryOp::Sqrt => "stablehlo.sqrt",
        UnaryOp::Rsqrt => "stablehlo.rsqrt",
        UnaryOp::Cbrt => "stablehlo.cbrt",
        UnaryOp::Exp => "stablehlo.exponential",
        UnaryOp::Expm1 => "stablehlo.exponential_minus_one",
        UnaryOp::Log => "stablehlo.log",
        UnaryOp::Log2 => "traxis.log2",
        UnaryOp::Log1p => "stablehlo.log_plus_one",
        UnaryOp::Logistic => "stablehlo.logistic",
        UnaryOp::Sin => "stablehlo.sine",
        UnaryOp::Cos => "stablehlo.cosine",
        UnaryOp::Tan => "stablehlo.tan",
        UnaryOp::Asin => "chlo.asin",
        UnaryOp::Acos => "chlo.acos",
        UnaryOp::Atan => "chlo.atan",
        UnaryOp::Sinh => "chlo.sinh",
        UnaryOp::Cosh => "chlo.cosh",
        UnaryOp::Tanh => "stablehlo.tanh",
        UnaryOp::Asinh => "chlo.asinh",
        UnaryOp::Acosh => "chlo.acosh",
        UnaryOp::Atanh => "chlo.atanh",
        UnaryOp::Erf => "chlo.erf",
        UnaryOp::Erfc => "chlo.erfc",
        UnaryOp::ErfInv => "chlo.erf_inv",
        UnaryOp::Lgamma => "chlo.lgamma",
        UnaryOp::Digamma => "chlo.digamma",
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType) -> &'static str {
    match op {
        BinaryOp::Add => "stablehlo.add",
        BinaryOp::Sub => "stablehlo.subtract",
        BinaryOp::Mul => "stablehlo.multiply",
        BinaryOp::Div => "stablehlo.divide",
        BinaryOp::Rem => "stablehlo.remainder",
        BinaryOp::Min => "stablehlo.minimum",
        BinaryOp::Max => "stablehlo.maximum",
        BinaryOp::And => "stablehlo.and",
        BinaryOp::Or => "stablehlo.or",
        BinaryOp::Xor => "stablehlo.xor",
        BinaryOp::ShiftLeft => "stablehlo.shift_left",
        BinaryOp::ShiftRight if dtype.is_signed() => "stablehlo.shift_right_arithmetic",
        BinaryOp::ShiftRight => "stablehlo.shift_right_logical",
        BinaryOp::Pow => "stablehlo.power",
        BinaryOp::Atan2 => "stablehlo.atan2",
        BinaryOp::NextAfter => "chlo.next_after",
    }
}

pub(super) fn direction(op: CompareOp) -> String {
    op.name().to_ascii_uppercase()
}
