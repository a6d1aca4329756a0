//! A loop of small kernels on the CPU, with its memory planned once for all turns.
//!
//! Every value is a word in a *cell*: a number, or the address of a block of memory. A turn is then a
//! list of calls, and ends by swapping the cells of the new state with those of the old.

use anyhow::Result;
use traxis_primitives::ops::Elementwise;
use traxis_primitives::{DType, Scalar, Type};

use super::execute::{Compiled, Routine};
use super::{Buffer, Device, Value, Values, scalar_word};
use crate::kernel::Slot;
use crate::plan::{Action, Operand, Plan};

/// With more bytes of temporaries, a turn takes far longer than managing them.
const MAX_BYTES: usize = 1 << 20;

/// The word in a cell, plus an offset in bytes if it is an address.
#[derive(Clone, Copy, PartialEq)]
struct Word {
    cell: usize,
    offset: isize,
}

impl Word {
    fn of(cell: usize) -> Self {
        Self { cell, offset: 0 }
    }

    fn read(self, cells: &[u64]) -> u64 {
        cells[self.cell].wrapping_add_signed(self.offset as i64)
    }
}

enum Instruction {
    Scalar { to: usize, op: Elementwise, operands: Vec<(usize, DType)> },
    Launch { entry: usize, arguments: Vec<Word> },
    Copy { to: usize, from: Word, bytes: usize },
    Swap(usize, usize),
}

/// What a cell holds before the first turn.
enum Start {
    /// An operand of the loop or a word of the plan, which stays as it is.
    Operand,
    Constant(u64),
    /// A part of the state that changes, or a temporary: a number, or an array of this type.
    Own(Option<Type>),
}

#[derive(Default)]
pub(super) struct Tape {
    /// The operands come first.
    cells: Vec<Start>,
    /// For the condition and for the body.
    stages: [Vec<Instruction>; 2],
    /// The condition's result, and whether that is in memory.
    predicate: Option<(Word, bool)>,
}

impl Tape {
    /// The tape for a loop, if it has only kernels, views and scalars, and those are small.
    pub fn new(constants: usize, plans: &[Plan; 2]) -> Option<Self> {
        let ([condition, body], mut tape) = (plans, Self::default());
        let state = || (constants..).zip(&body.inputs[constants..]).zip(&body.outputs);
        tape.cells.extend((0..constants).map(|_| Start::Operand));
        for ((_, &slot), next) in state() {
            let is_kept = next.slot() == Some(slot);
            tape.cells.push(if is_kept { Start::Operand } else { own(body, slot)? });
        }
        let holds = tape.record(0, condition)?[0];
        tape.predicate = Some((holds, condition.is_array(condition.outputs[0])));

        let mut next = tape.record(1, body)?;
        for (part, ((cell, &slot), &output)) in state().enumerate() {
            let is_usable =
                tape.owns(next[part], body, slot) && !next[..part].contains(&next[part]);
            let is_alike = body.is_array(output) == body.is_array(Operand::Slot(slot));
            if !is_alike || !is_dense(body, output) {
                return None;
            } else if !is_usable && !matches!(tape.cells[cell], Start::Operand) {
                next[part] = tape.copy(1, next[part], body, slot)?;
            }
        }
        for (part, cell) in (constants..body.inputs.len()).enumerate() {
            let from = next[part].cell;
            tape.stages[1].extend((from != cell).then_some(Instruction::Swap(cell, from)));
            next.iter_mut().filter(|x| x.cell == cell).for_each(|x| x.cell = from);
        }
        let bytes = |start: &Start| match start {
            Start::Own(Some(ty)) => ty.size() * ty.dtype.size(),
            _ => 0,
        };
        (tape.cells[body.inputs.len()..].iter().map(bytes).sum::<usize>() <= MAX_BYTES)
            .then_some(tape)
    }

    fn cell(&mut self, start: Start) -> Word {
        self.cells.push(start);
        Word::of(self.cells.len() - 1)
    }

    /// Whether `word` is all of a cell that may change, and could stand for `slot`.
    fn owns(&self, word: Word, plan: &Plan, slot: Slot) -> bool {
        let size = |ty: &Type| ty.size() == plan.slots[slot.0].0.size();
        word.offset == 0
            && matches!(&self.cells[word.cell], Start::Own(ty) if ty.as_ref().is_none_or(size))
    }

    /// A new cell like `slot`, with a copy of a number or of a dense array.
    fn copy(&mut self, stage: usize, from: Word, plan: &Plan, slot: Slot) -> Option<Word> {
        let (to, (ty, layout)) = (self.cell(own(plan, slot)?), &plan.slots[slot.0]);
        self.stages[stage].push(match layout {
            Some(_) => Instruction::Copy { to: to.cell, from, bytes: ty.size() * ty.dtype.size() },
            None => {
                let (op, operands) = (Elementwise::Bitcast(ty.dtype), vec![(from.cell, ty.dtype)]);
                Instruction::Scalar { to: to.cell, op, operands }
            }
        });
        Some(to)
    }

    /// Adds the steps of `plan` to a stage, and gives its results.
    fn record(&mut self, stage: usize, plan: &Plan) -> Option<Vec<Word>> {
        let mut words = vec![None; plan.slots.len()];
        plan.inputs.iter().enumerate().for_each(|(cell, x)| words[x.0] = Some(Word::of(cell)));
        let get = |tape: &mut Self, words: &[Option<Word>], operand| match operand {
            Operand::Slot(slot) => Some((words[slot.0]?, plan.slots[slot.0].0.dtype)),
            Operand::Literal(x) => Some((tape.cell(Start::Constant(scalar_word(x))), x.dtype())),
        };
        for step in &plan.steps {
            let inputs: Vec<_> =
                step.inputs.iter().map(|&x| get(self, &words, x)).collect::<Option<_>>()?;
            let output = *step.outputs.first()?;
            words[output.0] = Some(match step.action {
                Action::Scalar(op) => {
                    let (to, operands) =
                        (self.cell(Start::Own(None)), inputs.iter().map(|x| (x.0.cell, x.1)));
                    self.stages[stage].push(Instruction::Scalar {
                        to: to.cell,
                        op,
                        operands: operands.collect(),
                    });
                    to
                }
                Action::Constant(ref buffer) => {
                    self.cell(Start::Constant(buffer.host_pointer() as u64))
                }
                Action::View(ref movement) => {
                    let (from, layout) = &plan.slots[step.inputs[0].slot()?.0];
                    let to = &plan.slots[output.0].0.shape;
                    let shift = layout.as_ref()?.moved(&from.shape, movement, to)?.1;
                    Word {
                        offset: inputs[0].0.offset + shift * from.dtype.size() as isize,
                        ..inputs[0].0
                    }
                }
                Action::Overwrite
                    if plan.is_array(step.inputs[0]) && is_dense(plan, step.inputs[0]) =>
                {
                    let (array, is_dead) =
                        (inputs[0].0, step.release.contains(&step.inputs[0].slot()?));
                    let is_alone =
                        words.iter().flatten().filter(|x| x.cell == array.cell).count() == 1;
                    // The body still needs what the condition has done with.
                    match stage == 1 && is_dead && is_alone && self.owns(array, plan, output) {
                        true => array,
                        false => self.copy(stage, array, plan, output)?,
                    }
                }
                Action::Launch { entry, ref arguments, .. } => {
                    for &slot in &step.outputs {
                        if words[slot.0].is_none() {
                            words[slot.0] = Some(self.cell(own(plan, slot)?));
                        }
                    }
                    let slots =
                        arguments.inputs.iter().chain(&arguments.outputs).chain(&arguments.scalars);
                    let arguments = slots.map(|slot| words[slot.0]).collect::<Option<_>>()?;
                    self.stages[stage].push(Instruction::Launch { entry, arguments });
                    words[output.0]?
                }
                _ => return None,
            });
            step.release.iter().for_each(|slot| words[slot.0] = None);
        }
        plan.outputs.iter().map(|&x| Some(get(self, &words, x)?.0)).collect()
    }

    /// The final state, from operands that are as the `body` was planned for.
    pub fn run(
        &self,
        (body, code): (&Plan, &[Compiled]),
        operands: Values,
        max_turns: Option<usize>,
        device: Device,
    ) -> Result<Values> {
        let (mut operands, mut values) = (operands.into_iter(), Vec::new());
        for start in &self.cells {
            values.push(match (operands.next(), start) {
                (Some(Value::Buffer(x)), Start::Own(_)) => Value::Buffer(x.into_exclusive()?),
                (Some(Value::Buffer(x)), _) => Value::Buffer(x.whole()?.clone()),
                (Some(scalar), _) => scalar,
                (None, Start::Own(Some(ty))) => Value::Buffer(Buffer::allocate(ty, device)?),
                (None, Start::Constant(word)) => Value::Scalar((*word).into()),
                (None, _) => Value::Scalar(0.into()),
            });
        }
        let word = |value: &Value| match value {
            Value::Scalar(scalar) => scalar_word(*scalar),
            Value::Buffer(buffer) => buffer.host_pointer() as u64,
        };
        let (mut cells, mut words): (Vec<u64>, _) = (values.iter().map(word).collect(), Vec::new());
        let (predicate, is_in_memory) = self.predicate.expect("it has been recorded");
        for turn in 0.. {
            // SAFETY: `values` keeps every block alive, with the layout that the plans expect. Only
            // exclusive ones are written, and only by one name at a time.
            unsafe {
                play(&self.stages[0], code[0].host_routines(), &mut cells, &mut words)?;
                let holds = predicate.read(&cells);
                let holds = if is_in_memory { (holds as *const u8).read().into() } else { holds };
                if holds == 0 || max_turns == Some(turn) {
                    break;
                }
                play(&self.stages[1], code[1].host_routines(), &mut cells, &mut words)?;
            }
        }
        let result = |cell: usize| {
            let ty = &body.slots[body.inputs[cell].0].0;
            let is_held = |at: &usize| {
                matches!(self.cells[*at], Start::Own(Some(_))) && word(&values[*at]) == cells[cell]
            };
            match (&self.cells[cell], (0..cells.len()).find(is_held).map(|at| &values[at])) {
                (Start::Own(None), _) => Value::Scalar(Scalar::from_bits(ty.dtype, cells[cell])),
                (Start::Own(_), Some(Value::Buffer(block))) => Value::Buffer(block.section(ty, 0)),
                _ => values[cell].clone(),
            }
        };
        Ok((body.inputs.len() - body.outputs.len()..body.inputs.len()).map(result).collect())
    }
}

/// A cell for `slot`. Empty arrays have no address of their own to be told apart by.
fn own(plan: &Plan, slot: Slot) -> Option<Start> {
    let (ty, layout) = &plan.slots[slot.0];
    (ty.size() > 0).then(|| Start::Own(layout.as_ref().map(|_| ty.clone())))
}

fn is_dense(plan: &Plan, operand: Operand) -> bool {
    let slot = operand.slot().map(|slot| &plan.slots[slot.0]);
    slot.is_none_or(|(ty, layout)| layout.as_ref().is_none_or(|x| x.is_contiguous(&ty.shape)))
}

/// # Safety
/// The addresses in `cells` must be valid for what the instructions do with them.
unsafe fn play(
    instructions: &[Instruction],
    routines: &[Routine],
    cells: &mut [u64],
    words: &mut Vec<u64>,
) -> Result<()> {
    for instruction in instructions {
        match *instruction {
            Instruction::Scalar { to, op, ref operands } => {
                let mut scalars = [Scalar::from(false); 3];
                for (scalar, &(cell, dtype)) in scalars.iter_mut().zip(operands) {
                    *scalar = Scalar::from_bits(dtype, cells[cell]);
                }
                cells[to] = scalar_word(op.apply(&scalars[..operands.len()]));
            }
            Instruction::Launch { entry, ref arguments } => {
                words.clear();
                words.extend(arguments.iter().map(|word| word.read(cells)));
                // SAFETY: the caller's promise.
                unsafe { routines[entry].on_host().call(words)? }
            }
            // SAFETY: the caller's promise, and the copy is a block of its own.
            Instruction::Copy { to, from, bytes } => unsafe {
                std::ptr::copy_nonoverlapping(
                    from.read(cells) as *const u8,
                    cells[to] as *mut u8,
                    bytes,
                )
            },
            Instruction::Swap(one, other) => cells.swap(one, other),
        }
    }
    Ok(())
}
