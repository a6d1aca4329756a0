//! Machine code for vector code, from the widest instruction selector that the CPU has.

use std::ops::Range;

use anyhow::Result;

use super::cranelift;
#[cfg(target_arch = "x86_64")]
use super::{is_wide, x86};
use crate::code::Code;

/// How many buffers a function takes, and how many of the first are only read.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub count: usize,
    pub inputs: usize,
}

pub(crate) enum Function {
    Portable(Box<cranelift::Function>),
    #[cfg(target_arch = "x86_64")]
    Wide(x86::Function),
}

impl Function {
    pub fn compile(code: &Code, buffers: Buffers) -> Result<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_wide() {
            return x86::Function::compile(code, buffers).map(Self::Wide);
        }
        Ok(Self::Portable(cranelift::Function::compile(code, buffers)?.into()))
    }

    /// # Safety
    /// `words` must hold what the code expects, and its addresses must be valid for what it does.
    pub unsafe fn call(&self, words: &[u64], tasks: Range<usize>) {
        // SAFETY: the caller's promise, and wide code is compiled only for a CPU that runs it.
        unsafe {
            match self {
                Self::Portable(function) => function.call(words, tasks),
                #[cfg(target_arch = "x86_64")]
                Self::Wide(function) => function.call(words, tasks),
            }
        }
    }
}
