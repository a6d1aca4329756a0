//! Conversions, and how types narrower than a register are held.
//!
//! In a register a narrow integer is extended to 32 bits, and a 16-bit float is the f32 of the
//! same value. Each operation narrows its result, so fusing changes no answer.

use traxis_primitives::ops::CompareOp;
use traxis_primitives::{DType, Scalar};

use crate::code::Val;

/// The type of the register that holds `dtype`.
pub(crate) fn register_dtype(dtype: DType) -> DType {
    match dtype {
        DType::I8 | DType::I16 => DType::I32,
        DType::U8 | DType::U16 => DType::U32,
        DType::F16 | DType::BF16 => DType::F32,
        _ => dtype,
    }
}

/// The type by which memory holding `dtype` is read and written.
pub(crate) fn storage_dtype(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::F16 | DType::BF16 => dtype.unsigned(),
        _ => dtype,
    }
}

/// The difference between the exponent biases of f32 and f16, in place in an f32.
const REBIAS: u32 = (127 - 15) << 23;
/// The least normal f16, as the bits of an f32.
const F16_NORMAL: u32 = REBIAS + (1 << 23);
/// The least f32 that rounds to an infinite f16.
const F16_OVERFLOW: u32 = 65520f32.to_bits();
const F16_INFINITY: u32 = 0x7c00;
/// The least positive f16.
const F16_TINY: f64 = 1.0 / (1 << 24) as f64;

impl Val<'_> {
    /// What memory holds for this value of type `dtype`.
    pub fn encode(self, dtype: DType) -> Self {
        let drop_bits = |bits: Self, count: u32| {
            (bits + ((1u32 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count
        };
        match dtype {
            DType::Bool => self.convert(DType::U32),
            DType::BF16 => {
                drop_bits(self.unsigned(), 16).unless(self.is_nan(), (self.unsigned() >> 16) | 0x40)
            }
            DType::F16 => {
                let size = self.magnitude();
                // Adding one half leaves the sum's last place worth the least f16.
                let subnormal = (self.abs() + 0.5).unsigned() - 0.5f32.to_bits();
                let finite = drop_bits(size - REBIAS, 13).unless(size.lt(F16_NORMAL), subnormal);
                let bits = finite.unless(size.ge(F16_OVERFLOW), F16_INFINITY);
                bits.unless(self.is_nan(), F16_INFINITY | 0x200)
                    | ((self.unsigned() >> 16) & 0x8000)
            }
            _ => self,
        }
    }

    /// The value of type `dtype` for what memory holds.
    pub fn decode(self, dtype: DType) -> Self {
        match dtype {
            DType::Bool => self.ne(0),
            DType::BF16 => (self << 16).bitcast(DType::F32),
            DType::F16 => {
                let size = self & 0x7fff;
                let normal = (size << 13) + REBIAS;
                let subnormal = (size.signed().cast(DType::F32) * F16_TINY).unsigned();
                let bits = normal.unless(size.ge(F16_INFINITY), normal + REBIAS);
                (bits.unless(size.lt(0x400), subnormal) | ((self & 0x8000) << 16))
                    .bitcast(DType::F32)
            }
            _ => self,
        }
    }

    /// The value of type `dtype` with the bits that memory holds here.
    pub(super) fn reinterpret(self, dtype: DType) -> Self {
        let storage = storage_dtype(dtype);
        self.bitcast(register_dtype(storage)).narrow(storage).decode(dtype)
    }

    /// This register's value, wrapped or rounded to `dtype`.
    pub fn narrow(self, dtype: DType) -> Self {
        match dtype {
            DType::I8 | DType::I16 => (self << (32 - dtype.bits())) >> (32 - dtype.bits()),
            DType::U8 | DType::U16 => self & Scalar::highest(dtype).bits(),
            DType::F16 | DType::BF16 => self.encode(dtype).decode(dtype),
            _ => self,
        }
    }

    /// The `convert` primitive.
    pub fn convert(self, to: DType) -> Self {
        let (code, from, register) = (self.code, self.dtype(), register_dtype(to));
        match (from, to) {
            (DType::Bool, DType::Bool) => self,
            (DType::Bool, _) => self.select(code.constant(Scalar::one(register)), 0),
            (_, DType::Bool) => self.compare(CompareOp::Ne, self.like(0)),
            _ if from.is_float() && to.is_integer() => {
                let limit = |scalar: Scalar| code.constant(scalar.convert(register));
                let (lowest, highest) = (Scalar::lowest(to), Scalar::highest(to));
                // Both bounds are zero or powers of two, which every float holds exactly.
                let (below, above) =
                    (self.le(lowest.to_f64()), self.ge((highest.to_i128() + 1) as f64));
                let inside = self.unless(below | above | self.is_nan(), 0).cast(register);
                inside
                    .unless(below, limit(lowest))
                    .unless(above, limit(highest))
                    .unless(self.is_nan(), 0)
            }
            // Lavapipe miscompiles the comparison of a widened integer with a constant.
            _ if to.is_integer() && from.size() < register.size() => self.cast(register).opaque(),
            _ => self.cast(register).narrow(to),
        }
    }
}
