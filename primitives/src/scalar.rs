//! One typed number, and the conversions between types.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, Element, Kind};

/// One number of a known [`DType`]. Equality and hashing go by bits, so NaN equals itself and the
/// two zeros differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    /// Zero above the type's width.
    bits: u64,
}

impl Scalar {
    /// The value of type `dtype` whose representation is the low bits of `bits`.
    pub const fn from_bits(dtype: DType, bits: u64) -> Self {
        Self { dtype, bits: bits & (u64::MAX >> (64 - dtype.bits())) }
    }

    /// `value` in type `dtype`: wrapped for an integer type, rounded for a float type.
    pub fn integer(dtype: DType, value: i128) -> Self {
        match dtype {
            DType::Bool => (value != 0).into(),
            DType::F64 => (value as f64).into(),
            // Going through f64 would round twice.
            DType::F16 | DType::BF16 | DType::F32 => Self::float(dtype, (value as f32).into()),
            _ => Self::from_bits(dtype, value as u64),
        }
    }

    /// `value` in type `dtype`: rounded for a float type; truncated and saturated for an integer
    /// type, where NaN gives 0.
    pub fn float(dtype: DType, value: f64) -> Self {
        match dtype {
            DType::Bool => (value != 0.0).into(),
            DType::F16 => f16::from_f32(value as f32).into(),
            DType::BF16 => bf16::from_f32(value as f32).into(),
            DType::F32 => (value as f32).into(),
            DType::F64 => value.into(),
            _ => {
                let (lowest, highest) = (Self::lowest(dtype), Self::highest(dtype));
                Self::integer(dtype, (value as i128).clamp(lowest.to_i128(), highest.to_i128()))
            }
        }
    }

    /// Zero, or false.
    pub const fn zero(dtype: DType) -> Self {
        Self { dtype, bits: 0 }
    }

    /// One, or true.
    pub fn one(dtype: DType) -> Self {
        Self::integer(dtype, 1)
    }

    /// The least value of the type: minus infinity for floats.
    pub fn lowest(dtype: DType) -> Self {
        match dtype.kind() {
            Kind::Bool | Kind::Unsigned => Self::zero(dtype),
            Kind::Signed => Self::from_bits(dtype, 1 << (dtype.bits() - 1)),
            Kind::Float => Self::float(dtype, f64::NEG_INFINITY),
        }
    }

    /// The greatest value of the type: infinity for floats.
    pub fn highest(dtype: DType) -> Self {
        match dtype.kind() {
            Kind::Float => Self::float(dtype, f64::INFINITY),
            _ => Self::from_bits(dtype, !Self::lowest(dtype).bits),
        }
    }

    /// The type of this value.
    pub const fn dtype(self) -> DType {
        self.dtype
    }

    /// The representation, zero-extended.
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// The value as an integer; a float is truncated.
    pub fn to_i128(self) -> i128 {
        let unused = 64 - self.dtype.bits();
        match self.dtype.kind() {
            Kind::Bool | Kind::Unsigned => self.bits.into(),
            Kind::Signed => ((self.bits << unused) as i64 >> unused).into(),
            Kind::Float => self.to_f64() as i128,
        }
    }

    /// The value as a float, exact unless it is a large 64-bit integer.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).into(),
            DType::BF16 => bf16::from_bits(self.bits as u16).into(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_i128() as f64,
        }
    }

    /// Whether this is a float that is not a number.
    pub fn is_nan(self) -> bool {
        self.dtype.is_float() && self.to_f64().is_nan()
    }

    /// The meaning of the `convert` primitive.
    pub fn convert(self, dtype: DType) -> Self {
        match self.dtype {
            same if same == dtype => self,
            from if from.is_float() => Self::float(dtype, self.to_f64()),
            _ => Self::integer(dtype, self.to_i128()),
        }
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Self {
        value.to_scalar()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.bits != 0),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            DType::F16 | DType::BF16 | DType::F32 => write!(f, "{:?}", self.to_f64() as f32),
            _ => write!(f, "{}", self.to_i128()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}:{}", self.dtype)
    }
}
