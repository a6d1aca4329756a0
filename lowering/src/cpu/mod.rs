//! The CPU back end: a JIT that emits explicit vectors and shares tasks among threads.
//!
//! [`shape`] chooses the loops, [`generate`] writes them as vector code, and [`cranelift`] selects
//! instructions for it.

#[cfg(feature = "cpu-jit")]
mod cranelift;
#[cfg(feature = "cpu-jit")]
mod generate;
#[cfg(feature = "cpu-jit")]
mod routine;
mod shape;
#[cfg(feature = "cpu-jit")]
mod threads;

pub(crate) use shape::chunks;
#[cfg(feature = "cpu-jit")]
pub(crate) use {generate::MACHINE, routine::Routine, threads::share};

use crate::target::Limits;

/// A row of this length stays in the second-level cache between its passes.
pub(crate) const LIMITS: Limits = Limits {
    buffers: 32,
    row: 1 << 16,
    rows: 8,
    nested: 1 << 17,
    turns: None,
    lanes: 16,
    chunk: 4096,
    walks_rows: true,
};
