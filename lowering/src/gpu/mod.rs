//! The GPU back end: compute shaders on wgpu.
//!
//! [`geometry`] maps a kernel onto invocations, [`generate`] writes it as vector code, [`accesses`]
//! rearranges that, and [`wgsl`] prints it. None of these needs a device. Each element takes at
//! least one 32-bit word of a buffer, so no two invocations ever write the same word.

mod accesses;
#[cfg(feature = "gpu")]
mod adapters;
#[cfg(feature = "gpu")]
mod device;
mod generate;
mod geometry;
#[cfg(feature = "gpu")]
mod memory;
#[cfg(feature = "gpu")]
mod pipeline;
mod profile;
#[cfg(feature = "gpu")]
mod queue;
mod sums;
mod team;
mod wgsl;

#[cfg(feature = "gpu")]
pub(crate) use adapters::{adapter_count, hardware_count};
pub(crate) use generate::MACHINE;
pub(crate) use geometry::{BUSY, Geometry, MAX_TURNS, WORKGROUP, chunks, operations, turn_cost};
pub(crate) use profile::Profile;
pub(crate) use team::Workgroup;
#[cfg(feature = "gpu")]
pub(crate) use {device::Gpu, memory::GpuMemory, pipeline::Pipeline};

use crate::code::{Builder, Code, Statement};
use crate::launch::{Body, Entry};

/// The code of one invocation, and how many workgroups run it. A grid may have a few workgroups
/// more than asked for, and those must store nothing.
pub(crate) struct Shader {
    pub code: Code,
    pub workgroups: usize,
    /// In each workgroup.
    pub invocations: usize,
    /// Whether its barriers also order the workgroup's accesses to buffers.
    pub orders_buffers: bool,
}

impl Shader {
    /// The shader that runs `code` in workgroups of [`WORKGROUP`].
    pub fn of(code: Builder, workgroups: usize) -> Self {
        Self { code: code.finish(), workgroups, invocations: WORKGROUP, orders_buffers: false }
    }

    pub fn new(entry: &Entry, profile: &Profile) -> Self {
        let mut shader = match &entry.body {
            Body::Kernel(kernel) => generate::generate(kernel, entry, profile),
            Body::Routine(routine) => routine.algorithm().on_gpu(entry, profile),
        };
        accesses::rearrange(&mut shader.code, entry.inputs);
        shader
    }

    /// Whether it runs in less time than a submission takes: it has no loop, and a GPU has room for
    /// all its invocations at once.
    pub fn is_brief(&self) -> bool {
        let is_loop = |statement: &Statement| matches!(statement, Statement::Loop(_));
        self.workgroups * self.invocations <= BUSY / 4 && !self.code.body.iter().any(is_loop)
    }

    /// The text for buffers with these numbers of pages. Any that are not listed have one.
    pub fn wgsl(&self, entry: &Entry, profile: &Profile, pages: &[usize]) -> String {
        wgsl::print(self, entry, profile, pages)
    }
}
