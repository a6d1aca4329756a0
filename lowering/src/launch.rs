//! A kernel as a function of its buffers and scalars, so that equal kernels share their code.

use indexmap::IndexSet;
use traxis_primitives::DType;

use crate::kernel::{Kernel, Node, Rewriter, Slot};
use crate::routines::Routine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Binding {
    pub dtype: DType,
    /// See [`crate::layout::Layout::shifted`].
    pub shifted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Body {
    Kernel(Kernel),
    Routine(Routine),
}

/// What a back end compiles. A kernel's slots number its buffers, and apart from them its scalars.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub body: Body,
    /// Those it reads, then those it writes.
    pub buffers: Vec<Binding>,
    pub inputs: usize,
    pub scalars: Vec<DType>,
}

/// The slots of a plan that are passed to an [`Entry`].
#[derive(Default)]
pub(crate) struct Arguments {
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub scalars: Vec<Slot>,
}

impl Entry {
    /// Its kernel, unless it is a routine.
    pub fn kernel(&self) -> Option<&Kernel> {
        if let Body::Kernel(kernel) = &self.body { Some(kernel) } else { None }
    }

    /// `kernel` as a function, and the arguments that make it that kernel again.
    pub fn new(kernel: &Kernel, binding: impl Fn(Slot) -> Binding) -> (Entry, Arguments) {
        let argument = |(_, node): (_, &Node)| match node {
            Node::Argument(slot, _) => Some(*slot),
            _ => None,
        };
        let distinct = |slots: Vec<Slot>| IndexSet::<Slot>::from_iter(slots).into_iter().collect();
        let arguments = Arguments {
            inputs: distinct(kernel.loads().map(|(slot, _)| slot).collect()),
            outputs: distinct(kernel.stores.iter().map(|store| store.slot).collect()),
            scalars: kernel.nodes.iter().filter_map(argument).collect(),
        };
        let buffers = || arguments.inputs.iter().chain(&arguments.outputs).copied();
        let mut rewriter = Rewriter::of(kernel);
        rewriter.slots.extend(buffers().zip((0..).map(Slot)));
        rewriter.slots.extend(arguments.scalars.iter().copied().zip((0..).map(Slot)));
        let entry = Entry {
            body: Body::Kernel(rewriter.rebuild(kernel)),
            buffers: buffers().map(&binding).collect(),
            inputs: arguments.inputs.len(),
            scalars: arguments.scalars.iter().map(|&slot| binding(slot).dtype).collect(),
        };
        (entry, arguments)
    }
}
