//! Element types, and the Rust types that stand for them.

use std::fmt;

use half::{bf16, f16};

use crate::Scalar;

/// What sort of number a [`DType`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// True or false.
    Bool,
    /// A two's-complement integer.
    Signed,
    /// An integer without a sign.
    Unsigned,
    /// A floating-point number.
    Float,
}

/// A Rust type that can be the element of an array.
pub trait Element:
    bytemuck::NoUninit + bytemuck::CheckedBitPattern + fmt::Debug + Send + Sync + sealed::Sealed
{
    /// The element type that this Rust type stands for.
    const DTYPE: DType;

    /// This value as a [`Scalar`] of type [`Self::DTYPE`].
    fn to_scalar(self) -> Scalar;

    /// The value of `scalar`, converted to this type.
    fn from_scalar(scalar: Scalar) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! dtypes {
    ($($variant:ident $rust:ident $kind:ident $to_bits:expr, $from_bits:expr;)*) => {
        /// The type of an array's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`")] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: [DType; 13] = [$(DType::$variant),*];

            /// The sort of number this type holds.
            pub const fn kind(self) -> Kind {
                match self { $(DType::$variant => Kind::$kind,)* }
            }

            /// The bytes that one element takes in host memory.
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => size_of::<$rust>(),)* }
            }

            /// The name of the matching Rust type.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => stringify!($rust),)* }
            }
        }

        $(
            impl sealed::Sealed for $rust {}

            impl Element for $rust {
                const DTYPE: DType = DType::$variant;

                fn to_scalar(self) -> Scalar {
                    let to_bits: fn($rust) -> u64 = $to_bits;
                    Scalar::from_bits(Self::DTYPE, to_bits(self))
                }

                fn from_scalar(scalar: Scalar) -> Self {
                    let from_bits: fn(u64) -> $rust = $from_bits;
                    from_bits(scalar.convert(Self::DTYPE).bits())
                }
            }
        )*
    };
}

dtypes! {
    Bool bool Bool u64::from, |bits| bits != 0;
    I8 i8 Signed |x| x as u64, |bits| bits as i8;
    I16 i16 Signed |x| x as u64, |bits| bits as i16;
    I32 i32 Signed |x| x as u64, |bits| bits as i32;
    I64 i64 Signed |x| x as u64, |bits| bits as i64;
    U8 u8 Unsigned u64::from, |bits| bits as u8;
    U16 u16 Unsigned u64::from, |bits| bits as u16;
    U32 u32 Unsigned u64::from, |bits| bits as u32;
    U64 u64 Unsigned |x| x, |bits| bits;
    F16 f16 Float |x| x.to_bits().into(), |bits| f16::from_bits(bits as u16);
    BF16 bf16 Float |x| x.to_bits().into(), |bits| bf16::from_bits(bits as u16);
    F32 f32 Float |x| x.to_bits().into(), |bits| f32::from_bits(bits as u32);
    F64 f64 Float f64::to_bits, f64::from_bits;
}

impl DType {
    /// The number of bits that carry the value: 1 for `bool`.
    pub const fn bits(self) -> u32 {
        match self {
            DType::Bool => 1,
            _ => self.size() as u32 * 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self.kind(), Kind::Signed)
    }

    /// The signed integer type of the same size.
    pub const fn signed(self) -> DType {
        [DType::I8, DType::I16, DType::I32, DType::I64][self.size().ilog2() as usize]
    }

    /// The unsigned integer type of the same size.
    pub const fn unsigned(self) -> DType {
        [DType::U8, DType::U16, DType::U32, DType::U64][self.size().ilog2() as usize]
    }

    /// The type in which sums and products of this type accumulate.
    pub const fn accumulator(self) -> DType {
        match self {
            DType::F16 | DType::BF16 => DType::F32,
            _ => self,
        }
    }

    /// Whether this is an integer type that can represent `value`.
    pub fn holds(self, value: i128) -> bool {
        self.is_integer() && Scalar::integer(self, value).to_i128() == value
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates an expression with `$T` naming the Rust type of a run-time [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@ $dtype, $T, $body, Bool bool, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64, F16 ::half::f16, BF16 ::half::bf16, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $rust;
                $body
            })*
        }
    };
}
