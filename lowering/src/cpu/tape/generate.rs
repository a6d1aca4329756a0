//! Writes a tape as vector code. A cell is a value of that code, and an array's is the position of
//! its first element in a memory that starts at address 0.

use traxis_primitives::DType;

use super::{Cell, Instruction, Start, Word};
use crate::code::{
    Address, Builder, Code, Memory, StandIn, StandIns, Val, arithmetic, storage_dtype,
};
use crate::cpu::generate::{Generator, MACHINE};

const ALL: Memory = Memory::Buffer(0);
const RESULTS: Memory = Memory::Buffer(1);
/// The elements that a copy moves at a time.
const LANES: usize = 16;

/// The value of each cell, if it has one yet.
type Values<'a> = Vec<Option<Val<'a>>>;

/// The code that runs `instructions`, and reports the first `operands` cells.
pub(super) fn generate(cells: &[Cell], instructions: &[Instruction<'_>], operands: usize) -> Code {
    let code = Builder::new(MACHINE);
    let first = |(at, cell): (usize, &Cell)| match cell.start {
        _ if cell.is_array => Some(code.argument(at, DType::I64) >> cell.ty.dtype.size().ilog2()),
        Start::Literal(scalar) => Some(code.scalar(scalar)),
        _ => (at < operands).then(|| code.argument(at, cell.ty.dtype)),
    };
    let mut values: Values<'_> = cells.iter().enumerate().map(first).collect();
    Writer { code: &code, cells }.run(instructions, &mut values);
    for (at, (cell, value)) in cells.iter().zip(values[..operands].iter().flatten()).enumerate() {
        let (dtype, size) = (cell.ty.dtype, cell.ty.dtype.size());
        match cell.is_array {
            true => code.store(code.index(at).within(RESULTS, DType::I64), *value << size.ilog2()),
            false => code.store(
                code.index(at * 8 / size).within(RESULTS, storage_dtype(dtype)),
                value.encode(dtype),
            ),
        }
    }
    code.finish()
}

impl Instruction<'_> {
    /// The cells whose values it may change.
    fn changes(&self, cells: &[Cell]) -> Vec<usize> {
        let all = |lists: &mut dyn Iterator<Item = &Instruction<'_>>| {
            lists.flat_map(|x| x.changes(cells)).collect()
        };
        match self {
            Instruction::Kernel { .. } => vec![],
            Instruction::Copy { to, .. } if cells[*to].is_array => vec![],
            Instruction::Scalar { to, .. } | Instruction::Copy { to, .. } => vec![*to],
            Instruction::Swap(pair) => pair.into(),
            Instruction::Branch { branches, .. } => all(&mut branches.iter().flatten()),
            Instruction::Loop { test, turn, .. } => all(&mut test.iter().chain(turn)),
        }
    }
}

#[derive(Clone, Copy)]
struct Writer<'a> {
    code: &'a Builder,
    cells: &'a [Cell],
}

impl<'a> Writer<'a> {
    fn value(self, word: Word, values: &Values<'a>) -> Val<'a> {
        values[word.cell].expect("a cell is set before it is read")
    }

    fn address(self, word: Word, values: &Values<'a>, element: Val<'a>) -> Address {
        let dtype = storage_dtype(self.cells[word.cell].ty.dtype);
        Address {
            offset: word.offset as i64,
            ..(self.value(word, values) + element).within(ALL, dtype)
        }
    }

    /// A number, or the one element of an array.
    fn number(self, word: Word, values: &Values<'a>) -> Val<'a> {
        match &self.cells[word.cell] {
            Cell { is_array: false, .. } => self.value(word, values),
            Cell { ty, .. } => {
                self.code.load(self.address(word, values, self.code.index(0)), 1).decode(ty.dtype)
            }
        }
    }

    fn copy(self, to: usize, from: Word, values: &mut Values<'a>) {
        let (code, Cell { ty, is_array, .. }) = (self.code, &self.cells[to]);
        let target = |element| self.address(Word { cell: to, offset: 0 }, values, element);
        if !is_array {
            values[to] = values[from.cell];
        } else if !self.cells[from.cell].is_array {
            code.store(target(code.index(0)), self.value(from, values).encode(ty.dtype));
        } else {
            let split = ty.size() / LANES * LANES;
            for (start, end, lanes) in [(0, split, LANES), (split, ty.size(), 1)] {
                code.for_each((code.index(start), code.index(end), lanes), &|element| {
                    code.store(
                        target(element),
                        code.load(self.address(from, values, element), lanes),
                    )
                });
            }
        }
    }

    /// Runs `turn`, which counts from 1, for as long as it says, if `enter` holds. The cells that
    /// `instruction` changes go round with it.
    fn repeat(
        self,
        (instruction, enter): (&Instruction<'_>, Val<'a>),
        values: &mut Values<'a>,
        turn: impl FnOnce(&mut Values<'a>, Val<'a>) -> Val<'a>,
    ) {
        let mut carried = instruction.changes(self.cells);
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
            let again = turn(&mut values, count);
            (state(&values, count), again)
        });
        set(values, last);
    }

    fn run(self, instructions: &'a [Instruction<'a>], values: &mut Values<'a>) {
        let code = self.code;
        for instruction in instructions {
            match instruction {
                Instruction::Scalar { to, op, operands } => {
                    let numbers: Vec<_> = operands.iter().map(|&x| self.value(x, values)).collect();
                    let dtype = self.cells[operands[operands.len() - 1].cell].ty.dtype;
                    values[*to] = Some(arithmetic::apply(*op, &numbers, dtype));
                }
                Instruction::Kernel { entry, shape, arguments } => {
                    let (arrays, numbers) = arguments.split_at(entry.buffers.len());
                    // Nothing changes an operand while its kernel runs, and pinning its position
                    // keeps the loads within that time.
                    let stand_in = |&word: &Word| {
                        let start = code.pinned(self.value(word, values) + word.offset as i64);
                        StandIn { memory: ALL, start, changes: false }
                    };
                    let scalars = numbers.iter().map(|&x| self.value(x, values)).collect();
                    let given =
                        StandIns { buffers: arrays.iter().map(stand_in).collect(), scalars };
                    Generator { code, entry, shape, stand_ins: Some(&given) }.tasks();
                }
                Instruction::Copy { to, from } => self.copy(*to, *from, values),
                Instruction::Swap([one, other]) => values.swap(*one, *other),
                Instruction::Branch { index, branches } => {
                    let index = self.number(*index, values).convert(DType::I32);
                    for (number, branch) in branches.iter().enumerate() {
                        self.repeat((instruction, index.eq(number)), values, |values, _| {
                            self.run(branch, values);
                            code.constant(false)
                        });
                    }
                }
                Instruction::Loop { test, holds, turn, most } => {
                    let goes_on = |values: &mut Values<'a>, count: Val<'a>| {
                        self.run(test, values);
                        self.number(*holds, values)
                            & most.map_or(code.constant(true), |most| count.lt(most))
                    };
                    let enter = goes_on(values, code.index(0));
                    self.repeat((instruction, enter), values, |values, count| {
                        self.run(turn, values);
                        goes_on(values, count)
                    });
                }
            }
        }
    }
}
