//! What the CPU launches: generated machine code, or a function of ours or of a library.

use anyhow::Result;
use smallvec::SmallVec;
use traxis_primitives::Scalar;

use super::function::{Buffers, Function};
use super::generate::generate;
use super::shape::Shape;
use super::threads::share;
use crate::code::Code;
use crate::launch::{Body, Entry};
use crate::runtime::{Buffer, scalar_word};

/// Takes the address of the first element of each buffer, and relies on [`Routine::launch`]'s terms.
type Native = dyn Fn(&[*mut u8]) -> Result<()> + Send + Sync;

pub(crate) enum Routine {
    Generated { function: Function, tasks: usize },
    Native(Box<Native>),
}

impl Routine {
    pub fn compile(entry: &Entry) -> Result<Self> {
        match &entry.body {
            Body::Kernel(kernel) => {
                let shape = Shape::new(kernel);
                Self::generated(&generate(entry, &shape), entry, shape.tasks)
            }
            Body::Routine(routine) => routine.algorithm().on_cpu(entry),
        }
    }

    /// The routine that shares `tasks` among threads, each running `code` on a range of them.
    pub fn generated(code: &Code, entry: &Entry, tasks: usize) -> Result<Self> {
        let buffers = Buffers { count: entry.buffers.len(), inputs: entry.inputs };
        Ok(Routine::Generated { function: Function::compile(code, buffers)?, tasks })
    }

    /// Runs it on host buffers.
    ///
    /// # Safety
    /// The buffers must have the types and layouts it was scheduled for, and nothing else may use
    /// the outputs meanwhile. Those must be [fit for streaming](Buffer::is_fit_for_streaming).
    pub unsafe fn launch(&self, buffers: &[&Buffer], scalars: &[Scalar]) -> Result<()> {
        let pointers = buffers.iter().map(|buffer| buffer.host_pointer());
        match self {
            Routine::Generated { function, tasks } => {
                let mut words = SmallVec::<[u64; 16]>::new();
                pointers.for_each(|start| words.push(start as u64));
                scalars.iter().for_each(|&scalar| words.push(scalar_word(scalar)));
                // SAFETY: the code stays within buffers of those layouts, and tasks write different
                // parts of them, or the same values.
                share(*tasks, &|tasks| unsafe { function.call(&words, tasks) });
                Ok(())
            }
            Routine::Native(function) => function(&pointers.collect::<SmallVec<[_; 8]>>()),
        }
    }
}
