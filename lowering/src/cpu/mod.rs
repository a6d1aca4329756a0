//! The CPU back end: a JIT that emits explicit vectors and shares tasks among threads.
//!
//! [`unroll`], [`vectors`] and [`shape`] choose the loops, [`generate`] writes them as vector code,
//! and [`x86`] or [`cranelift`] selects instructions for it. A [`tape`] is a whole loop of kernels.

#[cfg(feature = "cpu-jit")]
mod cranelift;
#[cfg(feature = "cpu-jit")]
mod function;
#[cfg(feature = "cpu-jit")]
mod generate;
#[cfg(feature = "cpu-jit")]
mod packing;
#[cfg(feature = "cpu-jit")]
mod routine;
mod shape;
#[cfg(feature = "cpu-jit")]
pub(crate) mod tape;
#[cfg(feature = "cpu-jit")]
mod threads;
mod unroll;
mod vectors;
#[cfg(all(feature = "cpu-jit", target_arch = "x86_64"))]
mod x86;

use std::sync::LazyLock;

pub(crate) use shape::{STREAMED, chunks};
pub(crate) use unroll::rows_together;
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

/// Whether vector registers have 256 bits and not 128. `TRAXIS_PORTABLE=1` keeps to 128.
fn is_wide() -> bool {
    static IS_WIDE: LazyLock<bool> = LazyLock::new(|| {
        #[cfg(all(feature = "cpu-jit", target_arch = "x86_64"))]
        if std::env::var_os("TRAXIS_PORTABLE").is_none_or(|value| value != "1") {
            return x86::is_supported();
        }
        false
    });
    *IS_WIDE
}
