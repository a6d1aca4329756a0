//! A loop of small kernels as one piece of code, with its memory planned once for all turns.
//!
//! Every value lives in a *cell*, which holds a number or a block of memory. [`record`] flattens the
//! loop's plans into instructions on cells, and [`mod@write`] turns those into vector code. The CPU
//! runs that as one function, and a GPU in one workgroup.

mod record;
mod write;

use traxis_primitives::ops::Elementwise;
use traxis_primitives::{Scalar, Type};

pub(crate) use record::{Held, Recorder};
pub(crate) use write::Launcher;

use crate::launch::Entry;

/// What a cell holds at the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Start {
    /// An operand of the loop, which stays as it is.
    Borrowed,
    Literal(Scalar),
    /// One of [`Recorder::constants`].
    Constant(usize),
    /// A part of the state, or a temporary.
    Own,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cell {
    pub ty: Type,
    pub is_array: bool,
    pub start: Start,
}

/// The number in a cell, or the array that starts so many elements into its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Word {
    pub cell: usize,
    offset: isize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instruction {
    /// Sets a cell to a function of the numbers in others, or with none to the one number.
    Scalar {
        to: usize,
        op: Option<Elementwise>,
        operands: Vec<Word>,
    },
    /// Runs a generated kernel on its buffers, followed by its scalars.
    Kernel(Box<Entry>, Vec<Word>),
    Swap([usize; 2]),
    Branch {
        index: Word,
        branches: Vec<Vec<Instruction>>,
    },
    Loop {
        test: Vec<Instruction>,
        holds: Word,
        turn: Vec<Instruction>,
        most: Option<usize>,
    },
}

impl Instruction {
    /// The instructions inside this one, at any depth.
    pub fn nested(&self) -> Vec<&Instruction> {
        match self {
            Instruction::Branch { branches, .. } => flattened(branches.iter().flatten()),
            Instruction::Loop { test, turn, .. } => flattened(test.iter().chain(turn)),
            _ => Vec::new(),
        }
    }
}

fn flattened<'a>(list: impl IntoIterator<Item = &'a Instruction>) -> Vec<&'a Instruction> {
    list.into_iter().flat_map(|x| [x].into_iter().chain(x.nested())).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tape {
    pub cells: Vec<Cell>,
    pub instructions: Vec<Instruction>,
}

impl Tape {
    /// The entry of every kernel, at any depth.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        flattened(&self.instructions).into_iter().filter_map(|instruction| match instruction {
            Instruction::Kernel(entry, _) => Some(&**entry),
            _ => None,
        })
    }
}
