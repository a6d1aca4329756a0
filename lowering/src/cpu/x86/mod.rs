//! Instruction selection for x86-64 with AVX2, FMA and BMI2, at 256 bits to a register.
//!
//! [`select`] writes a [`program`] over virtual registers, regalloc2 assigns real ones, and [`emit`]
//! encodes the result with iced-x86.
//!
//! | Value | Held as |
//! |---|---|
//! | Integer | A general register, extended to 64 bits |
//! | Float | The lowest lane of a vector register |
//! | Vector | Vector registers; four 32-bit lanes take the lower half of one |
//! | Bool | An i32 that is 0 or -1 |

mod convert;
mod emit;
mod floats;
mod lanes;
mod masks;
mod memory;
mod program;
mod scalars;
mod select;
mod vectors;

use std::ops::Range;

use anyhow::Result;
use memmap2::{Mmap, MmapMut};

use crate::code::Code;
use crate::cpu::function::Buffers;

/// Takes the buffers' addresses followed by the scalars, and the first and end tasks.
type Pointer = unsafe extern "sysv64" fn(*const u64, u64, u64);

pub(crate) fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi2")
}

/// Constants followed by machine code.
pub(crate) struct Function {
    memory: Mmap,
    start: usize,
}

impl Function {
    pub fn compile(code: &Code, buffers: Buffers) -> Result<Self> {
        let (bytes, start) = emit::emit(&select::select(code, buffers))?;
        let mut memory = MmapMut::map_anon(bytes.len())?;
        memory.copy_from_slice(&bytes);
        Ok(Self { memory: memory.make_exec()?, start })
    }

    /// # Safety
    /// [`is_supported`] must hold, `words` must be what the code expects, and its addresses must be
    /// valid for what it does.
    pub unsafe fn call(&self, words: &[u64], tasks: Range<usize>) {
        // SAFETY: the code follows this signature and lives as long as `self`; the caller promises the rest.
        unsafe {
            let function =
                std::mem::transmute::<*const u8, Pointer>(self.memory[self.start..].as_ptr());
            function(words.as_ptr(), tasks.start as u64, tasks.end as u64)
        }
    }
}
