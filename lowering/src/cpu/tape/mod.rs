//! A loop of small kernels as one function, with its memory planned once for all turns.
//!
//! Every value lives in a *cell*, which holds a number or the address of a block of memory. A turn is
//! then a list of instructions, and ends by swapping the cells of the new state with those of the old.

mod generate;
mod record;

use anyhow::Result;
use traxis_primitives::ops::Elementwise;
use traxis_primitives::{Scalar, Type};

use super::function::{Buffers, Function};
use super::shape::Shape;
use crate::launch::Entry;
use crate::plan::Plan;
use crate::runtime::Buffer;

/// What a cell holds at the start.
pub(crate) enum Start {
    /// An operand of the loop, which stays as it is.
    Borrowed,
    Literal(Scalar),
    Constant(Buffer),
    /// A part of the state that changes, or a temporary.
    Own,
}

pub(crate) struct Cell {
    pub ty: Type,
    pub is_array: bool,
    pub start: Start,
}

/// The number in a cell, or the array that starts so many elements into its block.
#[derive(Clone, Copy, PartialEq)]
struct Word {
    cell: usize,
    offset: isize,
}

enum Instruction<'a> {
    Scalar {
        to: usize,
        op: Elementwise,
        operands: Vec<Word>,
    },
    Kernel {
        entry: &'a Entry,
        shape: Box<Shape>,
        arguments: Vec<Word>,
    },
    /// Of a number or a dense array, into a cell of that kind or into an array.
    Copy {
        to: usize,
        from: Word,
    },
    Swap([usize; 2]),
    Branch {
        index: Word,
        branches: Vec<Vec<Instruction<'a>>>,
    },
    Loop {
        test: Vec<Instruction<'a>>,
        holds: Word,
        turn: Vec<Instruction<'a>>,
        most: Option<usize>,
    },
}

pub(crate) struct Tape {
    /// The loop's operands come first, and its state ends in their cells.
    pub cells: Vec<Cell>,
    function: Function,
}

impl Tape {
    /// The function for a loop, if it has only generated kernels that are too small to share.
    pub fn compile(
        constants: usize,
        most: Option<usize>,
        plans: &[Plan; 2],
    ) -> Result<Option<Self>> {
        let Some((cells, instructions)) = record::record(constants, most, plans) else {
            return Ok(None);
        };
        let code = generate::generate(&cells, &instructions, plans[1].inputs.len());
        Ok(Some(Self {
            function: Function::compile(&code, Buffers { count: 2, inputs: 1 })?,
            cells,
        }))
    }

    /// Runs the loop on a word for each cell, and gives the words that the cells of its operands
    /// end with. The word of an array is its address.
    ///
    /// # Safety
    /// Arrays must have the planned layouts, and nothing else may use those of [`Start::Own`] cells.
    pub unsafe fn call(&self, words: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut results = vec![0; self.cells.len()];
        let words: Vec<u64> = [0, results.as_mut_ptr() as u64].into_iter().chain(words).collect();
        assert_eq!(words.len(), 2 + self.cells.len());
        // SAFETY: the code reaches all arrays from address 0, and the caller promises for them.
        unsafe { self.function.call(&words, 0..1) };
        results
    }
}
