//! The scalar functions: for each, its name, the types it takes and its one definition.

use std::cmp::Ordering;

use super::special;
use crate::{DType, Kind, Scalar};

/// The element types that a scalar function takes.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    Any,
    Number,
    Float,
    Integer,
    /// Integers and `bool`.
    Bits,
}

impl Domain {
    pub(super) fn contains(self, dtype: DType) -> bool {
        match self {
            Domain::Any => true,
            Domain::Number => dtype != DType::Bool,
            Domain::Float => dtype.is_float(),
            Domain::Integer => dtype.is_integer(),
            Domain::Bits => !dtype.is_float(),
        }
    }

    pub(super) fn description(self) -> &'static str {
        match self {
            Domain::Any => "any type",
            Domain::Number => "integers or floats",
            Domain::Float => "floats",
            Domain::Integer => "integers",
            Domain::Bits => "integers or bool",
        }
    }
}

macro_rules! scalar_ops {
    ($(#[$doc:meta])* $family:ident { $($(#[$about:meta])* $op:ident $name:literal $domain:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $family {
            $(#[doc = concat!("`", $name, "`.")] $(#[$about])* $op,)*
        }

        impl $family {
            /// Every function of this family.
            pub const ALL: &[Self] = &[$(Self::$op),*];

            /// The name it prints under.
            pub fn name(self) -> &'static str {
                match self { $(Self::$op => $name,)* }
            }

            /// Whether it is defined on `dtype`.
            pub fn accepts(self, dtype: DType) -> bool {
                self.domain().contains(dtype)
            }

            pub(super) fn domain(self) -> Domain {
                match self { $(Self::$op => Domain::$domain,)* }
            }
        }
    };
}

scalar_ops! {
    /// A function of one number, with a result of the same type.
    UnaryOp {
        Neg "neg" Number,
        Abs "abs" Number,
        /// -1, 0 or 1. A float zero keeps its sign, and NaN stays NaN.
        Sign "sign" Number,
        Not "not" Bits,
        PopulationCount "population_count" Integer,
        LeadingZeros "leading_zeros" Integer,
        Floor "floor" Float,
        Ceil "ceil" Float,
        /// To the nearest whole number, ties to even.
        Round "round" Float,
        /// To the nearest whole number, ties away from zero.
        RoundAway "round_away" Float,
        Sqrt "sqrt" Float,
        /// The reciprocal of the square root.
        Rsqrt "rsqrt" Float,
        Cbrt "cbrt" Float,
        Exp "exp" Float,
        Expm1 "expm1" Float,
        Log "log" Float,
        /// Exact for powers of two, which a quotient of logarithms is not.
        Log2 "log2" Float,
        Log1p "log1p" Float,
        Logistic "logistic" Float,
        Sin "sin" Float,
        Cos "cos" Float,
        Tan "tan" Float,
        Asin "asin" Float,
        Acos "acos" Float,
        Atan "atan" Float,
        Sinh "sinh" Float,
        Cosh "cosh" Float,
        Tanh "tanh" Float,
        Asinh "asinh" Float,
        Acosh "acosh" Float,
        Atanh "atanh" Float,
        Erf "erf" Float,
        Erfc "erfc" Float,
        ErfInv "erf_inv" Float,
        Lgamma "lgamma" Float,
        Digamma "digamma" Float,
    }
}

scalar_ops! {
    /// A function of two numbers of one type, with a result of that type. Integers wrap.
    BinaryOp {
        Add "add" Number,
        Sub "sub" Number,
        Mul "mul" Number,
        /// Integers truncate; `x / 0` is all ones and `MIN / -1` is `MIN`.
        Div "div" Number,
        /// Has the sign of the dividend; for integers `x % 0` is `x`.
        Rem "rem" Number,
        /// NaN propagates, and -0 is less than +0.
        Min "min" Any,
        /// NaN propagates, and -0 is less than +0.
        Max "max" Any,
        And "and" Bits,
        Or "or" Bits,
        Xor "xor" Bits,
        /// A count outside the width gives 0.
        ShiftLeft "shift_left" Integer,
        /// Arithmetic for signed types. A count outside the width gives 0 or the sign.
        ShiftRight "shift_right" Integer,
        /// With the special cases of C's `pow`.
        Pow "pow" Float,
        /// The angle of the point whose `y` is the first operand and whose `x` is the second.
        Atan2 "atan2" Float,
        /// The neighbour of the first operand on the side of the second.
        NextAfter "nextafter" Float,
    }
}

scalar_ops! {
    /// A comparison of two numbers of one type. With a NaN, only `ne` holds.
    CompareOp {
        Eq "eq" Any,
        Ne "ne" Any,
        Lt "lt" Any,
        Le "le" Any,
        Gt "gt" Any,
        Ge "ge" Any,
    }
}

impl UnaryOp {
    /// The definition. Floats are computed in f64 and rounded once.
    pub fn apply(self, x: Scalar) -> Scalar {
        let dtype = x.dtype();
        let float = |f: fn(f64) -> f64| Scalar::float(dtype, f(x.to_f64()));
        match self {
            UnaryOp::Neg if dtype.is_float() => float(|x| -x),
            UnaryOp::Neg => Scalar::integer(dtype, -x.to_i128()),
            UnaryOp::Abs if dtype.is_float() => float(f64::abs),
            UnaryOp::Abs => Scalar::integer(dtype, x.to_i128().abs()),
            UnaryOp::Sign if dtype.is_float() => float(|x| if x == 0.0 { x } else { x.signum() }),
            UnaryOp::Sign => Scalar::integer(dtype, x.to_i128().signum()),
            UnaryOp::PopulationCount => Scalar::integer(dtype, x.bits().count_ones().into()),
            UnaryOp::LeadingZeros => {
                Scalar::integer(dtype, (x.bits().leading_zeros() + dtype.bits() - 64).into())
            }
            UnaryOp::Not => Scalar::from_bits(dtype, !x.bits()),
            UnaryOp::Floor => float(f64::floor),
            UnaryOp::Ceil => float(f64::ceil),
            UnaryOp::Round => float(f64::round_ties_even),
            UnaryOp::RoundAway => float(f64::round),
            UnaryOp::Sqrt => float(f64::sqrt),
            UnaryOp::Rsqrt => float(|x| x.sqrt().recip()),
            UnaryOp::Cbrt => float(libm::cbrt),
            UnaryOp::Exp => float(f64::exp),
            UnaryOp::Expm1 => float(f64::exp_m1),
            UnaryOp::Log => float(f64::ln),
            UnaryOp::Log2 => float(f64::log2),
            UnaryOp::Log1p => float(f64::ln_1p),
            UnaryOp::Logistic => float(|x| x.min(0.0).exp() / (1.0 + (-x.abs()).exp())),
            // Some C libraries lose digits for huge angles near a multiple of π/2.
            UnaryOp::Sin => float(libm::sin),
            UnaryOp::Cos => float(libm::cos),
            UnaryOp::Tan => float(libm::tan),
            UnaryOp::Asin => float(f64::asin),
            UnaryOp::Acos => float(f64::acos),
            UnaryOp::Atan => float(f64::atan),
            UnaryOp::Sinh => float(f64::sinh),
            UnaryOp::Cosh => float(f64::cosh),
            UnaryOp::Tanh => float(f64::tanh),
            UnaryOp::Asinh => float(libm::asinh),
            UnaryOp::Acosh => float(|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
            UnaryOp::Atanh => float(libm::atanh),
            UnaryOp::Erf => float(libm::erf),
            UnaryOp::Erfc => float(libm::erfc),
            UnaryOp::ErfInv => float(special::erf_inv),
            UnaryOp::Lgamma => float(libm::lgamma),
            UnaryOp::Digamma => float(special::digamma),
        }
    }
}

impl BinaryOp {
    /// The second operand that leaves every first one as it is, even the sign of a zero.
    pub fn neutral(self, dtype: DType) -> Option<Scalar> {
        Some(match self {
            BinaryOp::Add => Scalar::float(dtype, -0.0),
            BinaryOp::Sub | BinaryOp::Or | BinaryOp::Xor => Scalar::zero(dtype),
            BinaryOp::ShiftLeft | BinaryOp::ShiftRight => Scalar::zero(dtype),
            BinaryOp::Mul | BinaryOp::Div => Scalar::one(dtype),
            BinaryOp::Min => Scalar::highest(dtype),
            BinaryOp::Max => Scalar::lowest(dtype),
            BinaryOp::And => Scalar::from_bits(dtype, u64::MAX),
            BinaryOp::Rem | BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::NextAfter => return None,
        })
    }

    /// The definition. Floats are computed in f64 and rounded once.
    pub fn apply(self, x: Scalar, y: Scalar) -> Scalar {
        let dtype = x.dtype();
        let integer =
            |f: fn(i128, i128) -> i128| Scalar::integer(dtype, f(x.to_i128(), y.to_i128()));
        let float = |f: fn(f64, f64) -> f64| Scalar::float(dtype, f(x.to_f64(), y.to_f64()));
        let number = |on_floats, on_integers| match dtype.kind() {
            Kind::Float => float(on_floats),
            _ => integer(on_integers),
        };
        let count = y.bits().min(dtype.bits().into());
        match self {
            BinaryOp::Add => number(|x, y| x + y, |x, y| x + y),
            BinaryOp::Sub => number(|x, y| x - y, |x, y| x - y),
            BinaryOp::Mul => number(|x, y| x * y, i128::wrapping_mul),
            BinaryOp::Div => number(|x, y| x / y, |x, y| x.checked_div(y).unwrap_or(-1)),
            BinaryOp::Rem => number(|x, y| x % y, |x, y| x.checked_rem(y).unwrap_or(x)),
            BinaryOp::Min | BinaryOp::Max if x.is_nan() || y.is_nan() => float(|_, _| f64::NAN),
            BinaryOp::Min => number(|x, y| std::cmp::min_by(x, y, f64::total_cmp), i128::min),
            BinaryOp::Max => number(|x, y| std::cmp::max_by(x, y, f64::total_cmp), i128::max),
            BinaryOp::And => integer(|x, y| x & y),
            BinaryOp::Or => integer(|x, y| x | y),
            BinaryOp::Xor => integer(|x, y| x ^ y),
            BinaryOp::ShiftLeft => Scalar::integer(dtype, x.to_i128() << count),
            BinaryOp::ShiftRight => Scalar::integer(dtype, x.to_i128() >> count),
            BinaryOp::Pow => float(f64::powf),
            BinaryOp::Atan2 => float(f64::atan2),
            BinaryOp::NextAfter => next_after(x, y),
        }
    }
}

fn next_after(x: Scalar, y: Scalar) -> Scalar {
    let (dtype, from, to) = (x.dtype(), x.to_f64(), y.to_f64());
    let bits = match from.partial_cmp(&to) {
        None => return Scalar::float(dtype, f64::NAN),
        Some(Ordering::Equal) => y.bits(),
        Some(_) if from == 0.0 => Scalar::float(dtype, 0f64.copysign(to)).bits() + 1,
        Some(order) if order.is_lt() == (from > 0.0) => x.bits() + 1,
        Some(_) => x.bits() - 1,
    };
    Scalar::from_bits(dtype, bits)
}

impl CompareOp {
    /// The definition.
    pub fn holds(self, x: Scalar, y: Scalar) -> bool {
        let order = match x.dtype().is_float() {
            true => x.to_f64().partial_cmp(&y.to_f64()),
            false => Some(x.to_i128().cmp(&y.to_i128())),
        };
        match self {
            CompareOp::Eq => order == Some(Ordering::Equal),
            CompareOp::Ne => order != Some(Ordering::Equal),
            CompareOp::Lt => order.is_some_and(Ordering::is_lt),
            CompareOp::Le => order.is_some_and(Ordering::is_le),
            CompareOp::Gt => order.is_some_and(Ordering::is_gt),
            CompareOp::Ge => order.is_some_and(Ordering::is_ge),
        }
    }
}
