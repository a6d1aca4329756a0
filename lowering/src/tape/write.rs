//! Writes a tape as vector code. A cell is a value of that code, and an array's is the position of
//! its first element.

use traxis_primitives::DType;

use super::{Cell, Instruction, Start, Tape, Word, flattened};
use crate::code::{Builder, Memory, StandIn, StandIns, Val, arithmetic, storage_dtype};
use crate::launch::Entry;

/// What a back end adds to a tape's code: its memory, and the loops of its kernels.
pub(crate) trait Launcher<'a> {
    /// The array of `cell` that begins at `start`.
    fn stand_in(&self, cell: usize, start: Val<'a>) -> StandIn<'a>;

    fn launch(&self, entry: &'a Entry, given: &StandIns<'a>);

    /// Comes before each decision, which is read from this memory unless it is a number.
    fn decide(&self, _: Option<Memory>) {}
}

/// The value of each cell, if it has one yet.
type Values<'a> = Vec<Option<Val<'a>>>;

impl Tape {
    /// Writes the instructions. `first` gives the values that cells other than literals start
    /// with, and the result is those that they end with.
    pub fn write<'a>(
        &'a self,
        code: &'a Builder,
        launcher: &dyn Launcher<'a>,
        first: impl Fn(usize, &Cell) -> Option<Val<'a>>,
    ) -> Values<'a> {
        let first = |(at, cell): (usize, &Cell)| match cell.start {
            Start::Literal(scalar) => Some(code.scalar(scalar)),
            _ => first(at, cell),
        };
        let mut values = self.cells.iter().enumerate().map(first).collect();
        Writer { code, cells: &self.cells, launcher }.run(&self.instructions, &mut values);
        values
    }
}

impl<'a> StandIn<'a> {
    /// Its first element, which has type `dtype`.
    pub fn first(self, dtype: DType) -> Val<'a> {
        self.start.code.load(self.start.within(self.memory, storage_dtype(dtype)), 1).decode(dtype)
    }
}

fn value<'a>(word: Word, values: &Values<'a>) -> Val<'a> {
    values[word.cell].expect("a cell is set before it is read")
}

#[derive(Clone, Copy)]
struct Writer<'w, 'a> {
    code: &'a Builder,
    cells: &'a [Cell],
    launcher: &'w dyn Launcher<'a>,
}

impl<'a> Writer<'_, 'a> {
    fn array(self, word: Word, values: &Values<'a>) -> StandIn<'a> {
        self.launcher.stand_in(word.cell, value(word, values) + word.offset as i64)
    }

    /// The number that a branch or a loop goes by, which may be the one element of an array.
    fn decision(self, word: Word, values: &Values<'a>) -> Val<'a> {
        let Cell { ty, is_array, .. } = &self.cells[word.cell];
        let array = is_array.then(|| self.array(word, values));
        self.launcher.decide(array.map(|array| array.memory));
        array.map_or_else(|| value(word, values), |array| array.first(ty.dtype))
    }

    /// If `enter` holds, runs `body` for as long as `again` says, given the count of turns. The
    /// cells that it changes go round with it.
    fn repeat(
        self,
        (enter, body): (Val<'a>, &'a [Instruction]),
        values: &mut Values<'a>,
        again: impl FnOnce(&Values<'a>, Val<'a>) -> Val<'a>,
    ) {
        let changed = |instruction: &Instruction| match *instruction {
            Instruction::Scalar { to, .. } => vec![to],
            Instruction::Swap(pair) => pair.into(),
            _ => Vec::new(),
        };
        let mut carried: Vec<usize> = flattened(body).into_iter().flat_map(changed).collect();
        carried.retain(|&cell| values[cell].is_some());
        carried.sort();
        carried.dedup();
        let state = |values: &Values<'a>, count| {
            carried.iter().filter_map(|&cell| values[cell]).chain([count]).collect::<Vec<_>>()
        };
        let set = |values: &mut Values<'a>, state: Vec<Val<'a>>| {
            carried.iter().zip(state).for_each(|(&cell, value)| values[cell] = Some(value))
        };
        let last = self.code.repeat(enter, &state(values, self.code.index(0)), |current| {
            let (mut values, count) = (values.clone(), current[carried.len()] + 1);
            set(&mut values, current);
            self.run(body, &mut values);
            (state(&values, count), again(&values, count))
        });
        set(values, last);
    }

    fn run(self, instructions: &'a [Instruction], values: &mut Values<'a>) {
        let code = self.code;
        for instruction in instructions {
            let numbers = |words: &[Word]| words.iter().map(|&x| value(x, values)).collect();
            match instruction {
                Instruction::Scalar { to, op, operands } => {
                    let x: Vec<_> = numbers(operands);
                    let dtype = self.cells[operands[operands.len() - 1].cell].ty.dtype;
                    values[*to] = Some(op.map_or(x[0], |op| arithmetic::apply(op, &x, dtype)));
                }
                Instruction::Kernel(entry, arguments) => {
                    let (arrays, scalars) = arguments.split_at(entry.buffers.len());
                    let buffers = arrays.iter().map(|&x| self.array(x, values)).collect();
                    self.launcher.launch(entry, &StandIns { buffers, scalars: numbers(scalars) });
                }
                Instruction::Swap([one, other]) => values.swap(*one, *other),
                Instruction::Branch { index, branches } => {
                    let index = self.decision(*index, values);
                    for (number, branch) in branches.iter().enumerate() {
                        self.repeat((index.eq(number), branch), values, |_, _| {
                            code.constant(false)
                        });
                    }
                }
                Instruction::Loop { test, holds, turn, most } => {
                    // A test changes only cells of its own.
                    let goes_on = |values: &Values<'a>, count: Val<'a>| {
                        let mut values = values.clone();
                        self.run(test, &mut values);
                        self.decision(*holds, &values)
                            & most.map_or(code.constant(true), |most| count.lt(most))
                    };
                    self.repeat((goes_on(values, code.index(0)), turn), values, goes_on);
                }
            }
        }
    }
}
