//! What the scheduler asks of a back end, as data and pure functions that need no device.

use anyhow::Result;
use traxis_primitives::{DType, Type};

use crate::kernel::Kernel;
use crate::{cpu, gpu};

/// The bounds within which the scheduler fuses.
pub(crate) struct Limits {
    /// The most buffers that a kernel may use.
    pub buffers: usize,
    /// The longest row that a kernel may visit more than once.
    pub row: usize,
    /// How many such rows it takes to keep the device busy.
    pub rows: usize,
    /// The most steps that nested reductions may add to each turn of a loop.
    pub nested: usize,
    /// The most turns that the loops of one invocation may make, if there is a bound.
    pub turns: Option<usize>,
    /// How many independent loops it takes to keep the device busy.
    pub lanes: usize,
    /// With fewer, the longest axis that a running reduction takes without cutting it into chunks.
    pub chunk: usize,
    /// Whether one thread walking a whole row is efficient. If not, threads are cheap and long
    /// serial work is not.
    pub walks_rows: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Cpu,
    Gpu(gpu::Profile),
}

impl Target {
    pub fn limits(&self) -> Limits {
        match self {
            Target::Cpu => cpu::LIMITS,
            Target::Gpu(profile) => profile.limits(),
        }
    }

    /// Into how many chunks the kernel's streamed pass should be cut; 1 to leave it whole.
    pub fn chunks(&self, kernel: &Kernel) -> usize {
        match self {
            Target::Cpu => cpu::chunks(kernel),
            Target::Gpu(profile) => gpu::chunks(kernel, profile),
        }
    }

    /// Refuses an array that the device cannot hold.
    pub fn check_array(&self, ty: &Type) -> Result<()> {
        match self {
            Target::Cpu => Ok(()),
            Target::Gpu(profile) => profile.check_array(ty),
        }
    }

    /// Refuses a type that the device cannot compute in.
    pub fn check_dtype(&self, dtype: DType) -> Result<()> {
        match self {
            Target::Cpu => Ok(()),
            Target::Gpu(profile) => profile.check_dtype(dtype),
        }
    }

    /// Refuses a kernel that the device cannot run.
    pub fn check_kernel(&self, kernel: &Kernel) -> Result<()> {
        match self {
            Target::Cpu => Ok(()),
            Target::Gpu(profile) => profile.check_kernel(kernel),
        }
    }
}
