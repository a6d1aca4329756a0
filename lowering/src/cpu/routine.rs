//! A kernel compiled to machine code, and its launch.

use anyhow::Result;
use smallvec::SmallVec;
use traxis_primitives::Scalar;

use super::cranelift::Function;
use super::generate::generate;
use super::shape::Shape;
use super::threads::share;
use crate::launch::Entry;
use crate::runtime::{Buffer, scalar_word};

pub(crate) struct Routine {
    function: Function,
    tasks: usize,
}

impl Routine {
    pub fn compile(entry: &Entry) -> Result<Self> {
        let shape = Shape::new(&entry.kernel);
        Ok(Self {
            function: Function::compile(&generate(entry, &shape), entry)?,
            tasks: shape.tasks,
        })
    }

    /// Runs the kernel on host buffers.
    ///
    /// # Safety
    /// The buffers must have the types and layouts it was scheduled for, and nothing else may use
    /// the outputs meanwhile.
    pub unsafe fn launch(&self, buffers: &[&Buffer], scalars: &[Scalar]) {
        let pointers = buffers.iter().map(|buffer| buffer.host_pointer() as u64);
        let words: SmallVec<[u64; 8]> =
            pointers.chain(scalars.iter().map(|&x| scalar_word(x))).collect();
        // SAFETY: the kernel stays within buffers of those layouts, and tasks write disjoint parts.
        share(self.tasks, &|tasks| unsafe { self.function.call(&words, tasks) });
    }
}
