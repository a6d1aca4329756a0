//! What an adapter offers, and the checks that keep programs within it.

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Type};

use super::geometry::{Geometry, MAX_TURNS};
use crate::kernel::{Kernel, volume};
use crate::target::Limits;

#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// The most storage buffers in one shader.
    pub buffers: usize,
    /// The most bytes in one binding.
    pub bytes: usize,
    /// The least size of a subgroup; 1 if there are none.
    pub subgroup: usize,
    pub has_i64: bool,
    pub has_f64: bool,
}

impl Profile {
    /// WebGPU's default limits, with every type: for printing shaders where there is no GPU.
    pub const PORTABLE: Self =
        Self { buffers: 8, bytes: usize::MAX, subgroup: 1, has_i64: true, has_f64: true };

    /// What both this adapter and `other` offer.
    pub fn shared_with(&self, other: &Self) -> Self {
        Self {
            buffers: self.buffers.min(other.buffers),
            bytes: self.bytes.min(other.bytes),
            subgroup: self.subgroup.min(other.subgroup),
            has_i64: self.has_i64 && other.has_i64,
            has_f64: self.has_f64 && other.has_f64,
        }
    }

    /// With these, the longest row and its nested steps stay under [`MAX_TURNS`].
    pub fn limits(&self) -> Limits {
        Limits {
            buffers: self.buffers,
            row: 1 << 15,
            rows: 64,
            nested: 256,
            turns: Some(MAX_TURNS),
            lanes: 1 << 15,
            chunk: 64,
            walks_rows: false,
        }
    }

    pub fn supports(&self, dtype: DType) -> bool {
        match dtype {
            DType::I64 | DType::U64 => self.has_i64,
            // NaN is told by its bits.
            DType::F64 => self.has_f64 && self.has_i64,
            _ => true,
        }
    }

    /// The bytes that an array takes on the device.
    pub fn bytes_of(ty: &Type) -> usize {
        ty.size() * ty.dtype.size().max(4)
    }

    pub fn check_array(&self, ty: &Type) -> Result<()> {
        let (bytes, limit) = (Self::bytes_of(ty), self.bytes);
        ensure!(
            bytes <= limit,
            "{ty} takes {bytes} bytes, over this GPU's limit of {limit} for one array; \
             split it, or use `Device::cpu()`"
        );
        Ok(())
    }

    pub fn check_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(
            self.supports(dtype),
            "this GPU cannot compute in {dtype}; use `Device::cpu()`, which can, or a 32-bit type"
        );
        Ok(())
    }

    pub fn check_kernel(&self, kernel: &Kernel) -> Result<()> {
        kernel.nodes.iter().try_for_each(|(id, _)| self.check_dtype(kernel.nodes.dtype(id)))?;
        let passes = kernel.passes();
        let loops = passes.iter().map(|pass| &pass.axes).chain([&kernel.parallel, &kernel.row]);
        ensure!(
            loops.into_iter().all(|axes| volume(axes) < 1 << 30)
                && Geometry::new(kernel).turns <= MAX_TURNS,
            "this operation's loops are too long for one GPU kernel; split it, or use `Device::cpu()`"
        );
        Ok(())
    }
}
