//! Gives each value of a loop's plans a cell, and writes their steps as instructions.

use traxis_primitives::Type;

use super::{Cell, Instruction, Start, Word};
use crate::cpu::shape::Shape;
use crate::kernel::Slot;
use crate::plan::{Action, Operand, Plan, Step};

/// Bounds on the bytes of the temporaries, and on the nodes of all the kernels.
const MAX_BYTES: usize = 1 << 20;
const MAX_NODES: usize = 1 << 12;
/// The most bytes that are copied where the runtime would share them.
const MAX_COPY: usize = 1 << 14;

/// A value of a plan, and whether it is a number or a dense array.
type Held = (Word, bool);

#[derive(Default)]
struct Recorder<'a> {
    cells: Vec<Cell>,
    /// Of the plan under way.
    instructions: Vec<Instruction<'a>>,
    /// The cells that the plans around it still need.
    protected: Vec<usize>,
    nodes: usize,
}

pub(super) fn record(
    constants: usize,
    most: Option<usize>,
    plans: &[Plan; 2],
) -> Option<(Vec<Cell>, Vec<Instruction<'_>>)> {
    let (mut recorder, body) = (Recorder::default(), &plans[1]);
    let operand = |(at, &slot)| {
        let start = if changes(body, constants, at) { Start::Own } else { Start::Borrowed };
        Some((recorder.cell_for(body, slot, start)?, true))
    };
    let operands: Vec<Held> = body.inputs.iter().enumerate().map(operand).collect::<Option<_>>()?;
    recorder.repeat(constants, most, plans, &operands)?;
    let temporaries =
        recorder.cells[operands.len()..].iter().filter(|x| matches!(x.start, Start::Own));
    let fits = temporaries.map(|cell| bytes(&cell.ty)).sum::<usize>() <= MAX_BYTES;
    fits.then_some((recorder.cells, recorder.instructions))
}

/// Whether a loop's operand is a part of its state that the body does not just hand on.
fn changes(body: &Plan, constants: usize, operand: usize) -> bool {
    operand >= constants && body.outputs[operand - constants].slot() != Some(body.inputs[operand])
}

fn bytes(ty: &Type) -> usize {
    ty.size() * ty.dtype.size()
}

impl<'a> Recorder<'a> {
    /// Empty arrays have no address of their own to be told apart by.
    fn cell(&mut self, ty: &Type, is_array: bool, start: Start) -> Option<Word> {
        self.cells.push(Cell { ty: ty.clone(), is_array, start });
        (ty.size() > 0).then_some(Word { cell: self.cells.len() - 1, offset: 0 })
    }

    fn cell_for(&mut self, plan: &Plan, slot: Slot, start: Start) -> Option<Word> {
        let (ty, passing) = &plan.slots[slot.0];
        self.cell(ty, passing.is_some(), start)
    }

    /// Whether `value` is all of a cell that may change, and could stand for `slot`.
    fn can_take(&self, (word, is_dense): Held, plan: &Plan, slot: Slot) -> bool {
        let (cell, (ty, passing)) = (&self.cells[word.cell], &plan.slots[slot.0]);
        matches!(cell.start, Start::Own)
            && (is_dense && word.offset == 0 && !self.protected.contains(&word.cell))
            && (cell.is_array, cell.ty.size()) == (passing.is_some(), ty.size())
    }

    /// A new cell for `slot`, with a copy of `value`.
    fn copy(&mut self, (from, is_dense): Held, plan: &Plan, slot: Slot) -> Option<Word> {
        let to = self.cell_for(plan, slot, Start::Own).filter(|_| is_dense)?;
        self.instructions.push(Instruction::Copy { to: to.cell, from });
        Some(to)
    }

    /// A cell of its own for each value, to stand for its slot: the one it is in, or else a copy.
    fn take_all(&mut self, values: &[(Held, Slot)], plan: &Plan) -> Option<Vec<Word>> {
        let mut taken: Vec<Word> = Vec::new();
        for &(value, slot) in values {
            taken.push(match self.can_take(value, plan, slot) && !taken.contains(&value.0) {
                true => value.0,
                false if bytes(&plan.slots[slot.0].0) > MAX_COPY => return None,
                false => self.copy(value, plan, slot)?,
            });
        }
        Some(taken)
    }

    /// Moves all the values into their `targets` at once.
    fn deliver(&mut self, values: &[(Held, Slot)], plan: &Plan, targets: &[Word]) -> Option<()> {
        let mut sources = self.take_all(values, plan)?;
        for (at, to) in targets.iter().enumerate() {
            let from = sources[at].cell;
            self.instructions
                .extend((from != to.cell).then_some(Instruction::Swap([to.cell, from])));
            sources.iter_mut().filter(|x| x.cell == to.cell).for_each(|x| x.cell = from);
        }
        Some(())
    }

    /// The instructions that `record` adds while these cells are protected too, and its result.
    fn nested<T>(
        &mut self,
        protected: impl IntoIterator<Item = usize>,
        record: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<(Vec<Instruction<'a>>, T)> {
        let (outer, count) = (std::mem::take(&mut self.instructions), self.protected.len());
        self.protected.extend(protected);
        let result = record(self)?;
        self.protected.truncate(count);
        Some((std::mem::replace(&mut self.instructions, outer), result))
    }

    /// Adds a loop, and gives its final state.
    fn repeat(
        &mut self,
        constants: usize,
        most: Option<usize>,
        [condition, body]: &'a [Plan; 2],
        operands: &[Held],
    ) -> Option<Vec<Word>> {
        let mut inputs: Vec<Word> = operands.iter().map(|x| x.0).collect();
        let (changing, kept): (Vec<_>, Vec<_>) =
            (0..inputs.len()).partition(|&at| changes(body, constants, at));
        let is_planned = |&at: &usize| {
            at < constants
                || operands[at].1
                    && self.cells[inputs[at].cell].is_array
                        == body.is_array(Operand::Slot(body.inputs[at]))
        };
        kept.iter().all(is_planned).then_some(())?;
        let kept: Vec<usize> = kept.iter().map(|&at| inputs[at].cell).collect();
        let with_slots = |value: &dyn Fn(usize) -> Held| -> Vec<_> {
            changing.iter().map(|&at| (value(at), body.inputs[at])).collect()
        };
        let first = with_slots(&|at| operands[at]);
        let (copies, state) = self.nested(kept.clone(), |this| this.take_all(&first, body))?;
        changing.iter().zip(&state).for_each(|(&at, &word)| inputs[at] = word);
        let (test, holds) =
            self.nested(inputs.iter().map(|x| x.cell), |this| this.plan(condition, &inputs))?;
        let (turn, ()) = self.nested(kept, |this| {
            let next = this.plan(body, &inputs)?;
            this.deliver(&with_slots(&|at| next[at - constants]), body, &state)
        })?;
        self.instructions.extend(copies);
        self.instructions.push(Instruction::Loop { test, holds: holds[0].0, turn, most });
        Some(inputs.split_off(constants))
    }

    /// Adds the `step` of `plan` that runs one of `branches`, and gives its results.
    fn branch(
        &mut self,
        (plan, step): (&Plan, &Step),
        branches: &'a [Plan],
        operands: &[Held],
    ) -> Option<Vec<Word>> {
        let inputs: Vec<Word> = operands[1..].iter().map(|x| x.0).collect();
        let record = |branch| self.nested([], |this| this.plan(branch, &inputs));
        let mut branches: Vec<_> = branches.iter().map(record).collect::<Option<_>>()?;
        // A result that every branch leaves in one place stays there.
        let (mut results, mut moved, mut staying) = (Vec::new(), Vec::new(), Vec::new());
        for (at, &slot) in step.outputs.iter().enumerate() {
            let word = branches[0].1[at].0;
            if self.cells[word.cell].is_array && branches.iter().all(|x| x.1[at] == (word, true)) {
                staying.push(word.cell);
                results.push(word);
            } else {
                moved.push(at);
                results.push(self.cell_for(plan, slot, Start::Own)?);
            }
        }
        let targets: Vec<Word> = moved.iter().map(|&at| results[at]).collect();
        for (instructions, outputs) in &mut branches {
            let values: Vec<_> = moved.iter().map(|&at| (outputs[at], step.outputs[at])).collect();
            instructions.extend(
                self.nested(staying.clone(), |this| this.deliver(&values, plan, &targets))?.0,
            );
        }
        let branches = branches.into_iter().map(|(instructions, _)| instructions).collect();
        self.instructions.push(Instruction::Branch { index: operands[0].0, branches });
        Some(results)
    }

    fn get(&mut self, plan: &Plan, words: &[Option<Word>], operand: Operand) -> Option<Held> {
        match operand {
            Operand::Literal(x) => {
                Some((self.cell(&Type::scalar(x.dtype()), false, Start::Literal(x))?, true))
            }
            Operand::Slot(slot) => {
                let (ty, passing) = &plan.slots[slot.0];
                Some((words[slot.0]?, passing.as_ref().is_none_or(|x| x.is_contiguous(&ty.shape))))
            }
        }
    }

    /// Adds the steps of `plan`, and gives its results.
    fn plan(&mut self, plan: &'a Plan, inputs: &[Word]) -> Option<Vec<Held>> {
        let mut words = vec![None; plan.slots.len()];
        plan.inputs.iter().zip(inputs).for_each(|(slot, &word)| words[slot.0] = Some(word));
        for step in &plan.steps {
            let operands: Vec<Held> =
                step.inputs.iter().map(|&x| self.get(plan, &words, x)).collect::<Option<_>>()?;
            // Several kernels may each write a block of one result.
            let written: Vec<_> = step.outputs.iter().map(|slot| words[slot.0]).collect();
            step.release.iter().for_each(|slot| words[slot.0] = None);
            let needed = words.iter().flatten().map(|word| word.cell);
            let (instructions, results) =
                self.nested(needed, |this| this.step((plan, step), &operands, written))?;
            self.instructions.extend(instructions);
            for (slot, word) in step.outputs.iter().zip(results) {
                words[slot.0] = Some(word).filter(|_| !step.release.contains(slot));
            }
        }
        plan.outputs.iter().map(|&x| self.get(plan, &words, x)).collect()
    }

    fn step(
        &mut self,
        (plan, step): (&'a Plan, &'a Step),
        operands: &[Held],
        written: Vec<Option<Word>>,
    ) -> Option<Vec<Word>> {
        let (output, words) = (*step.outputs.first()?, || operands.iter().map(|x| x.0));
        Some(match &step.action {
            &Action::Scalar(op) => {
                let to = self.cell_for(plan, output, Start::Own)?;
                self.instructions.push(Instruction::Scalar {
                    to: to.cell,
                    op,
                    operands: words().collect(),
                });
                vec![to]
            }
            Action::Constant(buffer) => {
                vec![self.cell_for(plan, output, Start::Constant(buffer.clone()))?]
            }
            Action::View(movement) => {
                let ((from, layout), word) = (&plan.slots[step.inputs[0].slot()?.0], operands[0].0);
                let shift =
                    layout.as_ref()?.moved(&from.shape, movement, &plan.slots[output.0].0.shape)?.1;
                vec![Word { offset: word.offset + shift, ..word }]
            }
            Action::Overwrite if self.can_take(operands[0], plan, output) => vec![operands[0].0],
            Action::Overwrite => vec![self.copy(operands[0], plan, output)?],
            Action::Launch { entry, arguments, .. } => {
                let entry = &plan.entries[*entry];
                let shape = Box::new(Shape::new(entry.kernel()?));
                self.nodes += shape.kernel.nodes.len();
                (shape.tasks == 1 && self.nodes <= MAX_NODES).then_some(())?;
                let result = |(word, &slot): (Option<Word>, _)| {
                    word.or_else(|| self.cell_for(plan, slot, Start::Own))
                };
                let results: Vec<Word> =
                    written.into_iter().zip(&step.outputs).map(result).collect::<Option<_>>()?;
                let mut all: Vec<Word> = words().collect();
                all.splice(arguments.inputs.len()..arguments.inputs.len(), results.clone());
                self.instructions.push(Instruction::Kernel { entry, shape, arguments: all });
                results
            }
            Action::Cond(branches) => self.branch((plan, step), branches, operands)?,
            Action::While { constants, turns, plans } => {
                let state = self.repeat(*constants, turns.1, plans, operands)?;
                let in_memory = |(word, &slot): (Word, _)| match self.cells[word.cell].is_array {
                    true => Some(word),
                    false => self.copy((word, true), plan, slot),
                };
                state.into_iter().zip(&step.outputs).map(in_memory).collect::<Option<_>>()?
            }
            _ => return None,
        })
    }
}
