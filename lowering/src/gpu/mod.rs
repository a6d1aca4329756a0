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
pub(crate) use geometry::chunks;
pub(crate) use profile::Profile;

use crate::launch::Entry;

/// The WGSL of a kernel.
pub(crate) fn shader(entry: &Entry, profile: &Profile) -> String {
    let geometry = geometry::Geometry::new(&entry.kernel);
    wgsl::print(&generate::generate(entry, &geometry, profile), entry, profile)
}
