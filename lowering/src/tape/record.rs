//! Gives each value of a loop's plans a cell, and writes their steps as instructions.

use rustc_hash::FxHashMap;
use traxis_primitives::Type;

use super::{Cell, Instruction, Start, Tape, Word};
use crate::kernel::{Axis, Index, Indices, Kernel, Node, Nodes, Slot, Store};
use crate::launch::{Binding, Entry};
use crate::layout::{Layout, Passing};
use crate::plan::{Action, Operand, Plan, Step};
use crate::runtime::Buffer;

/// The most steps, and nodes of kernels, that are written out.
const MAX_SIZE: usize = 1 << 13;
/// The most bytes that are copied where the runtime would share them.
const MAX_COPY: usize = 1 << 14;

/// A value of a plan, and where it is.
#[derive(Clone, PartialEq)]
pub(crate) struct Held {
    pub word: Word,
    ty: Type,
    passing: Passing,
}

impl Held {
    fn is_array(&self) -> bool {
        self.passing.is_some()
    }

    fn is_contiguous(&self) -> bool {
        self.passing.as_ref().is_none_or(|layout| layout.is_contiguous(&self.ty.shape))
    }
}

/// Each method gives `None` if the loop is not fit for a tape.
#[derive(Default)]
pub(crate) struct Recorder {
    /// Its instructions are those of the plan under way.
    pub tape: Tape,
    pub constants: Vec<Buffer>,
    /// Whether cells can swap their blocks. If not, a new state is copied over the old.
    trades_blocks: bool,
    /// The cells that the plans around this one still need.
    protected: Vec<usize>,
    size: usize,
}

impl Recorder {
    pub fn new(trades_blocks: bool) -> Self {
        Self { trades_blocks, ..Self::default() }
    }

    /// A new cell. Empty arrays have no address of their own to be told apart by.
    pub fn cell(&mut self, ty: &Type, passing: Passing, start: Start) -> Option<Held> {
        let word = Word { cell: self.tape.cells.len(), offset: 0 };
        self.tape.cells.push(Cell { ty: ty.clone(), is_array: passing.is_some(), start });
        (ty.size() > 0).then(|| Held { word, ty: ty.clone(), passing })
    }

    /// A new cell to write a number or a dense array in.
    fn own(&mut self, ty: &Type, is_array: bool) -> Option<Held> {
        self.cell(ty, is_array.then(|| Layout::dense(&ty.shape)), Start::Own)
    }

    fn push(&mut self, instruction: Instruction) {
        self.tape.instructions.push(instruction);
    }

    fn assign(&mut self, to: &Held, from: &Held) {
        self.push(match (to.is_array(), from.is_array()) {
            (false, _) => {
                Instruction::Scalar { to: to.word.cell, op: None, operands: vec![from.word] }
            }
            (true, true) => Instruction::Kernel(copying(from).into(), vec![from.word, to.word]),
            (true, false) => Instruction::Kernel(copying(from).into(), vec![to.word, from.word]),
        });
    }

    /// `value` in a new cell, as an array if `is_array`.
    pub fn copy(&mut self, value: &Held, is_array: bool) -> Option<Held> {
        self.own(&value.ty, is_array).inspect(|to| self.assign(to, value))
    }

    /// Whether `value` is all of a cell of this kind, which may change.
    fn can_take(&self, value: &Held, is_array: bool) -> bool {
        let Word { cell, offset } = value.word;
        let Cell { ty, start, .. } = &self.tape.cells[cell];
        (*start, offset, ty.size(), value.is_array()) == (Start::Own, 0, value.ty.size(), is_array)
            && value.is_contiguous()
            && !self.protected.contains(&cell)
    }

    /// A cell of its own, and of the given kind, for each value: the one it is in, or else a copy.
    fn take_all<'v>(
        &mut self,
        values: impl Iterator<Item = (&'v Held, bool)>,
    ) -> Option<Vec<Held>> {
        let mut taken: Vec<Held> = Vec::new();
        for (value, is_array) in values {
            let is_taken = taken.iter().any(|other| other.word == value.word);
            let passing = is_array.then(|| Layout::dense(&value.ty.shape));
            taken.push(match self.can_take(value, is_array) && !is_taken {
                true => Held { passing, ..value.clone() },
                false if value.ty.size() * value.ty.dtype.size() > MAX_COPY => return None,
                false => self.copy(value, is_array)?,
            });
        }
        Some(taken)
    }

    /// Moves all the values into their `targets` at once.
    fn deliver(&mut self, values: &[Held], targets: &[Held]) -> Option<()> {
        let moves = values.iter().zip(targets);
        let (traded, copied): (Vec<_>, Vec<_>) =
            moves.partition(|(_, to)| self.trades_blocks || !to.is_array());
        let mut copies = Vec::new();
        for (from, to) in copied.into_iter().filter(|(from, to)| from != to) {
            let is_overwritten = targets.iter().any(|x| x.word.cell == from.word.cell);
            let is_at_risk = is_overwritten && from.is_array();
            copies.push((if is_at_risk { self.copy(from, true)? } else { from.clone() }, to));
        }
        copies.iter().for_each(|(from, to)| self.assign(to, from));

        let sources = self.take_all(traded.iter().map(|&(from, to)| (from, to.is_array())))?;
        let mut sources: Vec<usize> = sources.iter().map(|x| x.word.cell).collect();
        for (at, (_, to)) in traded.iter().enumerate() {
            let (from, to) = (sources[at], to.word.cell);
            self.tape.instructions.extend((from != to).then_some(Instruction::Swap([to, from])));
            sources.iter_mut().filter(|cell| **cell == to).for_each(|cell| *cell = from);
        }
        Some(())
    }

    /// What `record` gives while these cells are protected too.
    fn protecting<T>(
        &mut self,
        cells: impl IntoIterator<Item = usize>,
        record: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let count = self.protected.len();
        self.protected.extend(cells);
        let result = record(self);
        self.protected.truncate(count);
        result
    }

    /// The instructions that `record` adds, kept apart, and its result.
    fn block<T>(
        &mut self,
        record: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<(Vec<Instruction>, T)> {
        let outer = std::mem::take(&mut self.tape.instructions);
        let result = record(self)?;
        Some((std::mem::replace(&mut self.tape.instructions, outer), result))
    }

    /// Adds a loop, and gives its final state.
    pub fn repeat(
        &mut self,
        constants: usize,
        most: Option<usize>,
        [condition, body]: &[Plan; 2],
        operands: &[Held],
    ) -> Option<Vec<Held>> {
        let (fixed, first) = operands.split_at(constants);
        self.protecting(cells(fixed), |this| {
            let kinds = body.inputs[constants..].iter().map(|&x| body.is_array(Operand::Slot(x)));
            let state = this.take_all(first.iter().zip(kinds))?;
            let (inputs, before) = ([fixed, &state].concat(), this.size);
            let (test, holds) =
                this.protecting(cells(&state), |x| x.block(|x| x.plan(condition, &inputs)))?;
            // The test is written out twice.
            this.size += this.size - before;
            let (turn, ()) = this.block(|this| {
                let next = this.plan(body, &inputs)?;
                this.deliver(&next, &state)
            })?;
            this.push(Instruction::Loop { test, holds: holds[0].word, turn, most });
            Some(state)
        })
    }

    /// Adds a choice among `branches`, and gives its results.
    fn branch(&mut self, branches: &[Plan], operands: &[Held]) -> Option<Vec<Held>> {
        let record = |branch| self.block(|this| this.plan(branch, &operands[1..]));
        let (mut branches, outputs): (Vec<_>, Vec<Vec<Held>>) =
            branches.iter().map(record).collect::<Option<_>>()?;
        // A result that every branch leaves in one place stays there.
        let mut results = outputs[0].clone();
        let (staying, moved): (Vec<usize>, Vec<usize>) = (0..results.len()).partition(|&at| {
            let x = &results[at];
            x.is_array() && x.is_contiguous() && outputs.iter().all(|other| other[at] == *x)
        });
        for &at in &moved {
            results[at] = self.own(&outputs[0][at].ty, true)?;
        }
        let pick = |all: &[Held], places: &[usize]| -> Vec<Held> {
            places.iter().map(|&at| all[at].clone()).collect()
        };
        let (staying, targets) = (pick(&results, &staying), pick(&results, &moved));
        for (branch, outputs) in branches.iter_mut().zip(&outputs) {
            let deliver = |this: &mut Self| this.deliver(&pick(outputs, &moved), &targets);
            branch.extend(self.protecting(cells(&staying), |this| this.block(deliver))?.0);
        }
        self.push(Instruction::Branch { index: operands[0].word, branches });
        Some(results)
    }

    fn get(&mut self, plan: &Plan, words: &Words, operands: &[Operand]) -> Option<Vec<Held>> {
        let get = |operand: &Operand| match *operand {
            Operand::Literal(x) => self.cell(&Type::scalar(x.dtype()), None, Start::Literal(x)),
            Operand::Slot(slot) => {
                let (ty, passing) = plan.slots[slot.0].clone();
                Some(Held { word: words[&slot], ty, passing })
            }
        };
        operands.iter().map(get).collect()
    }

    /// Adds the steps of `plan`, and gives its results.
    fn plan(&mut self, plan: &Plan, inputs: &[Held]) -> Option<Vec<Held>> {
        let mut words: Words = plan.inputs.iter().zip(inputs).map(|(&x, y)| (x, y.word)).collect();
        for step in &plan.steps {
            let operands = self.get(plan, &words, &step.inputs)?;
            // Several kernels may each write a block of one result.
            let written = step.outputs.iter().map(|slot| words.get(slot).copied()).collect();
            step.release.iter().for_each(|slot| _ = words.remove(slot));
            let results = self.protecting(words.values().map(|word| word.cell), |this| {
                this.step((plan, step), &operands, written)
            })?;
            let results = step.outputs.iter().copied().zip(results);
            words.extend(results.filter(|(slot, _)| !step.release.contains(slot)));
            self.size += 1;
            (self.size <= MAX_SIZE).then_some(())?;
        }
        self.get(plan, &words, &plan.outputs)
    }

    fn step(
        &mut self,
        (plan, step): (&Plan, &Step),
        operands: &[Held],
        written: Vec<Option<Word>>,
    ) -> Option<Vec<Word>> {
        let (ty, passing) = &plan.slots[step.outputs.first()?.0];
        let words = |values: &[Held]| values.iter().map(|x| x.word).collect::<Vec<_>>();
        Some(match &step.action {
            &Action::Scalar(op) => {
                let (to, op, operands) = (self.own(ty, false)?.word, Some(op), words(operands));
                self.push(Instruction::Scalar { to: to.cell, op, operands });
                vec![to]
            }
            Action::Constant(buffer) => {
                let start = Start::Constant(self.constants.len());
                self.constants.push(buffer.clone());
                vec![self.cell(ty, passing.clone(), start)?.word]
            }
            Action::View(movement) => {
                let Held { word, ty: from, passing } = &operands[0];
                let shift = passing.as_ref()?.moved(&from.shape, movement, &ty.shape)?.1;
                vec![Word { offset: word.offset + shift, ..*word }]
            }
            Action::Overwrite if self.can_take(&operands[0], true) => vec![operands[0].word],
            Action::Overwrite => vec![self.copy(&operands[0], true)?.word],
            Action::Launch { entry, arguments, .. } => {
                let (entry, inputs) = (&plan.entries[*entry], arguments.inputs.len());
                self.size += entry.kernel()?.nodes.len();
                let result = |(word, slot): (Option<Word>, &Slot)| {
                    word.or_else(|| Some(self.own(&plan.slots[slot.0].0, true)?.word))
                };
                let results: Vec<Word> =
                    written.into_iter().zip(&step.outputs).map(result).collect::<Option<_>>()?;
                let mut all = words(operands);
                all.splice(inputs..inputs, results.clone());
                self.push(Instruction::Kernel(entry.clone().into(), all));
                results
            }
            Action::Cond(branches) => words(&self.branch(branches, operands)?),
            Action::While { constants, turns, plans } => {
                let state = self.repeat(*constants, turns.1, plans, operands)?;
                let stored =
                    |x: Held| Some(if x.is_array() { x } else { self.copy(&x, true)? }.word);
                state.into_iter().map(stored).collect::<Option<_>>()?
            }
            _ => return None,
        })
    }
}

/// Where the live slots of a plan are.
type Words = FxHashMap<Slot, Word>;

fn cells(values: &[Held]) -> impl Iterator<Item = usize> {
    values.iter().map(|x| x.word.cell)
}

/// The kernel that stores `value` as a dense array.
fn copying(Held { ty, passing, .. }: &Held) -> Entry {
    let axes = ty.shape.iter().zip(0..).map(|(&size, id)| Axis { id, size });
    let (index, mut nodes): (Indices, _) =
        (axes.clone().map(Index::from).collect(), Nodes::default());
    let value = nodes.add(match passing {
        None => Node::Argument(Slot(0), ty.dtype),
        Some(layout) => Node::Load(Slot(0), layout.position(&index), ty.dtype),
    });
    let parallel: Vec<Axis> = axes.filter(|axis| axis.size > 1).collect();
    let stores = vec![Store::new(Slot(1), Index::position(&parallel), value)];
    let kernel = Kernel { parallel, row: Vec::new(), is_ordered: false, nodes, stores };
    let is_shifted = passing.as_ref().is_some_and(|layout| layout.shifted);
    let binding = |slot| Binding { dtype: ty.dtype, shifted: is_shifted && slot == Slot(0) };
    Entry::new(&kernel.normalize(), binding).0
}
