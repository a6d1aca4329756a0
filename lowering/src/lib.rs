//! Turns graphs into running code: the scheduler, the CPU and wgpu back ends, and the runtime.
//!
//! ```text
//! Graph -schedule-> Plan of Kernels -code-> vector code -cpu-> machine code
//!                                                       -gpu-> WGSL
//! ```
//!
//! A [`Program`] is the way in. This crate knows nothing of tracing, and has no thread-local state.

// Plans for either back end can be printed without it, which leaves parts of the runtime unused.
#![cfg_attr(not(all(feature = "cpu-jit", feature = "gpu")), allow(dead_code, unused))]

mod code;
mod cpu;
mod gpu;
mod kernel;
mod launch;
mod layout;
mod plan;
mod routines;
mod runtime;
mod schedule;
mod tape;
mod target;

pub use plan::Plan;
#[cfg(feature = "mpi")]
pub use runtime::Cluster;
pub use runtime::{
    Buffer, Device, Guard, KernelTime, Profile, Program, Sharding, Traffic, Value, Values,
    pmap_devices,
};
#[cfg(feature = "gpu")]
pub use wgpu;
