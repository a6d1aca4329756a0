//! What an adapter offers, and the checks that keep programs within it.

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Type};

use super::geometry::{Geometry, MAX_TURNS};
use crate::kernel::{Kernel, volume};
use crate::target::Limits;

/// The most points of a loop or elements of an array. Indices are i32, and step a little past these.
const MAX_INDEX: usize = 2_000_000_000;
/// The most arrays that are fused into one kernel.
const FUSED_BUFFERS: usize = 28;

#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    /// The most storage bindings in one shader.
    pub bindings: usize,
    /// The most bytes in one binding.
    pub binding: usize,
    /// The bytes of workgroup memory that a shader may use.
    pub shared: usize,
    /// The least size of a subgroup; 1 if there are none.
    pub subgroup: usize,
    pub has_i64: bool,
    pub has_f64: bool,
    /// Whether a store to one lane of a vector in memory is sure to leave the others alone. WGSL
    /// does not promise that, and SPIR-V does.
    pub stores_lanes: bool,
    /// Whether kernels are planned for a single workgroup, which runs them one after another.
    pub is_one_workgroup: bool,
}

impl Profile {
    /// WebGPU's default limits, with every type: for printing shaders where there is no GPU.
    pub const PORTABLE: Self = Self {
        bindings: 8,
        binding: usize::MAX,
        shared: 1 << 14,
        subgroup: 1,
        has_i64: true,
        has_f64: true,
        stores_lanes: false,
        is_one_workgroup: false,
    };

    /// What both this adapter and `other` offer.
    pub fn shared_with(&self, other: &Self) -> Self {
        Self {
            bindings: self.bindings.min(other.bindings),
            binding: self.binding.min(other.binding),
            shared: self.shared.min(other.shared),
            subgroup: self.subgroup.min(other.subgroup),
            has_i64: self.has_i64 && other.has_i64,
            has_f64: self.has_f64 && other.has_f64,
            stores_lanes: self.stores_lanes && other.stores_lanes,
            ..*self
        }
    }

    /// This profile, for kernels that a single workgroup runs one after another.
    pub fn in_one_workgroup(&self) -> Self {
        Self { is_one_workgroup: true, ..self.clone() }
    }

    /// The bytes of each page of an array that is too large for one binding.
    pub fn page(&self) -> usize {
        1 << self.binding.ilog2()
    }

    /// The most bytes of an array: a kernel can bind the pages of two.
    pub fn bytes(&self) -> usize {
        self.page().saturating_mul(self.bindings / 2).min(MAX_INDEX.saturating_mul(4))
    }

    /// With these, the longest row and its nested steps stay under [`MAX_TURNS`].
    pub fn limits(&self) -> Limits {
        Limits {
            buffers: self.bindings.min(FUSED_BUFFERS),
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
        let (bytes, limit) = (Self::bytes_of(ty), self.bytes());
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
            loops.into_iter().all(|axes| volume(axes) <= MAX_INDEX)
                && Geometry::new(kernel, self).turns <= MAX_TURNS,
            "this operation's loops are too long, over one GPU kernel's limit; split it, or use `Device::cpu()`"
        );
        Ok(())
    }
}
