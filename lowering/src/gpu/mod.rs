//! The GPU back end: compute shaders on wgpu.
//!
//! [`geometry`] maps a kernel onto invocations, [`generate`] writes it as vector code and [`wgsl`]
//! prints that. None of these needs a device. Each element takes at least one 32-bit word of a
//! buffer, so no two invocations ever write the same word.

#[cfg(feature = "gpu")]
mod adapters;
#[cfg(feature = "gpu")]
mod device;
mod generate;
mod geometry;
mod profile;
#[cfg(feature = "gpu")]
mod queue;
mod wgsl;

#[cfg(feature = "gpu")]
pub(crate) use adapters::{adapter_count, hardware_count};
#[cfg(feature = "gpu")]
pub(crate) use device::{Gpu, GpuMemory, Pipeline};
pub(crate) use geometry::{chunks, turn_cost};
pub(crate) use profile::Profile;

pub(crate) use {
    generate::MACHINE,
    geometry::{MAX_TURNS, WORKGROUP},
};

use crate::code::Code;
use crate::launch::{Body, Entry};

/// The code of one invocation, and how many workgroups of [`WORKGROUP`] invocations run it. A grid
/// may have a few workgroups more than asked for, and those must store nothing.
pub(crate) struct Shader {
    pub code: Code,
    pub workgroups: usize,
}

impl Shader {
    pub fn new(entry: &Entry, profile: &Profile) -> Self {
        match &entry.body {
            Body::Kernel(kernel) => generate::generate(kernel, entry, profile),
            Body::Routine(routine) => routine.algorithm().on_gpu(entry, profile),
        }
    }

    pub fn wgsl(&self, entry: &Entry, profile: &Profile) -> String {
        wgsl::print(&self.code, entry, profile)
    }
}
