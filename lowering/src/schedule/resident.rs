//! Fits a loop whose turns are small into one workgroup of a GPU.
//!
//! The condition and the body are planned as usual, and each step of those plans then becomes a
//! task of a [`Resident`] routine. Arrays get workgroup memory, except large parts of the state,
//! which stay in their buffers and are updated there.

use rustc_hash::FxHashSet;
use traxis_primitives::ops::While;
use traxis_primitives::{DType, Graph, Primitive, Type};

use super::control::plan_loop;
use super::recurrence::Stored;
use super::{Place, Planner};
use crate::code::{self, Memory};
use crate::gpu::{Geometry, MAX_TURNS, Profile};
use crate::kernel::{Axis, Index, Indices, Kernel, Node, Nodes, Slot, Store, Term};
use crate::launch::{Binding, Entry};
use crate::layout::Layout;
use crate::plan::{Action, Operand, Plan, Step};
use crate::routines::Routine;
use crate::routines::resident::{Home, Number, Resident, Task};
use crate::runtime::Buffer;
use crate::target::Target;

/// An invocation makes about this many steps in the time of a launch.
const LAUNCH_STEPS: usize = 160;
/// Bounds on the graphs that are worth planning for this: their equations, and their work.
const MAX_EQUATIONS: usize = 400;
const MAX_WORK: usize = 1 << 21;
/// Metal passes each array in workgroup memory as an argument, and has 31.
const MAX_LOCALS: usize = 26;
/// The workgroup memory that teams may need, for each byte of their widest number.
const TEAM_BYTES: usize = 1280;

/// A loop as one launch.
pub(super) struct Fit {
    /// Its turns are the most that one launch may make.
    pub routine: Resident,
    /// The operands that it reads, by position, then these.
    inputs: Vec<usize>,
    constants: Vec<Buffer>,
    scalars: Vec<Slot>,
    /// For each part of the state, whether its buffer is updated in place.
    in_place: Vec<bool>,
}

/// Roughly the operations in `graph`, if it is arithmetic and branches on one device.
pub(super) fn work(graph: &Graph) -> Option<usize> {
    graph.equations().iter().try_fold(0usize, |total, equation| {
        let size = |operand: usize| graph.type_of(equation.inputs[operand]).size();
        let result = || graph[equation.outputs[0]].size();
        let own = match &equation.primitive {
            primitive if !primitive.named_axes().is_empty() => return None,
            Primitive::While(_) | Primitive::Scan(_) | Primitive::Pmap(_) => return None,
            Primitive::Print(_) | Primitive::Order(_) => return None,
            primitive @ (Primitive::Cond(_) | Primitive::Custom(_)) => {
                primitive.graphs().into_iter().map(work).sum::<Option<usize>>()?
            }
            Primitive::Movement(_) => 0,
            Primitive::Scatter(_) => size(1),
            Primitive::Reduce(_) | Primitive::Fold(_) => size(0),
            Primitive::Dot(dot) => {
                let depth = dot.extents(0, &graph.type_of(equation.inputs[0]).shape)[2];
                result().saturating_mul(depth)
            }
            _ => result(),
        };
        Some(total.saturating_add(own))
    })
}

/// `repeat` as one launch, if it fits and that beats a launch for each of its kernels.
pub(super) fn fit(repeat: &While, operands: &[Stored], place: &Place<'_>) -> Option<Fit> {
    let Target::Gpu(profile) = &place.target else { return None };
    let is_small = |graph: &Graph| {
        graph.equations().len() <= MAX_EQUATIONS && work(graph).is_some_and(|n| n <= MAX_WORK)
    };
    if !repeat.lanes.is_empty() || !is_small(&repeat.body) || !is_small(&repeat.condition) {
        return None;
    }
    let profile = profile.in_one_workgroup();
    let passing = |operand: &Stored| match operand {
        Stored::Slot(_, ty, passing) if ty.rank() > 0 => passing.clone(),
        _ => None,
    };
    let inner = Place { target: Target::Gpu(profile.clone()), is_in_kernel: true, ..*place };
    // What cannot be planned so is left to the usual plan, which reports any error.
    let plans = plan_loop(repeat, operands.iter().map(passing).collect(), &inner).ok()?;
    let translator = Translator { profile, ..Translator::default() };
    translator.translate(repeat, operands, &plans)
}

/// A value of a plan.
#[derive(Clone, PartialEq)]
enum Held {
    Number(Number),
    Array(Home, Layout),
}

impl Held {
    fn whole(memory: Memory, ty: &Type) -> Self {
        Held::Array(Home { memory, start: 0 }, Layout::dense(&ty.shape))
    }

    fn home(&self) -> Option<Home> {
        if let Held::Array(home, _) = self { Some(*home) } else { None }
    }

    fn memory(&self) -> Option<Memory> {
        self.home().map(|home| home.memory)
    }

    fn number(&self, dtype: DType) -> Number {
        match self {
            Held::Number(number) => *number,
            Held::Array(home, _) => Number::Element(*home, dtype),
        }
    }
}

#[derive(Default)]
struct Translator {
    profile: Profile,
    locals: Vec<(DType, usize)>,
    registers: usize,
    /// The buffers that hold the constants yet to be met, and end those that are only read.
    constants: std::ops::Range<usize>,
    /// Of the stage under way, and what they have read and written since the last barrier.
    tasks: Vec<Task>,
    read: FxHashSet<Memory>,
    written: FxHashSet<Memory>,
}

impl Translator {
    fn local(&mut self, ty: &Type) -> Held {
        self.locals.push((ty.dtype, ty.size()));
        Held::whole(Memory::Local(self.locals.len() - 1), ty)
    }

    fn register(&mut self) -> usize {
        self.registers += 1;
        self.registers - 1
    }

    fn barrier(&mut self) {
        self.tasks.push(Task::Barrier);
        (self.read, self.written) = Default::default();
    }

    fn end_stage(&mut self) -> Vec<Task> {
        if !(self.read.is_empty() && self.written.is_empty()) {
            self.barrier();
        }
        std::mem::take(&mut self.tasks)
    }

    fn kernel(&mut self, entry: Entry, homes: Vec<Home>, scalars: Vec<Number>) {
        let (inputs, outputs) = homes.split_at(entry.inputs);
        if homes.iter().any(|home| self.written.contains(&home.memory))
            || outputs.iter().any(|home| self.read.contains(&home.memory))
        {
            self.barrier();
        }
        self.read.extend(inputs.iter().map(|home| home.memory));
        self.written.extend(outputs.iter().map(|home| home.memory));
        self.tasks.push(Task::Kernel(entry.into(), homes, scalars));
    }

    /// Copies `from` to the dense array `to`, and gives that.
    fn copy(&mut self, ty: &Type, from: &Held, to: Held) -> Held {
        let mut axes = Vec::new();
        let index = |&size: &usize| {
            let axis = Axis { id: axes.len() as u8, size };
            axes.extend((size > 1).then_some(axis));
            Index::from(axis)
        };
        let (index, mut nodes): (Indices, _) =
            (ty.shape.iter().map(index).collect(), Nodes::default());
        let (node, scalars) = match from {
            Held::Number(number) => (Node::Argument(Slot(0), ty.dtype), vec![*number]),
            Held::Array(_, layout) => {
                (Node::Load(Slot(0), layout.position(&index), ty.dtype), vec![])
            }
        };
        let stores = vec![Store::new(Slot(1), Index::position(&axes), nodes.add(node))];
        let kernel = Kernel { parallel: axes, row: Vec::new(), is_ordered: false, nodes, stores };
        let is_shifted = matches!(from, Held::Array(_, layout) if layout.shifted);
        let binding = |slot| Binding { dtype: ty.dtype, shifted: is_shifted && slot == Slot(0) };
        let homes = from.home().into_iter().chain(to.home()).collect();
        self.kernel(Entry::new(&kernel.normalize(), binding).0, homes, scalars);
        to
    }

    fn copy_to_local(&mut self, ty: &Type, from: &Held) -> Held {
        let local = self.local(ty);
        self.copy(ty, from, local)
    }

    /// Adds the steps of `plan`, and gives its results. With `may_update`, nothing needs the state
    /// in `inputs` once the plan has done with it.
    fn inline(&mut self, plan: &Plan, inputs: &[Held], may_update: bool) -> Option<Vec<Held>> {
        let mut held: Vec<Option<Held>> = vec![None; plan.slots.len()];
        plan.inputs.iter().zip(inputs).for_each(|(slot, x)| held[slot.0] = Some(x.clone()));
        let ty = |slot: Slot| &plan.slots[slot.0].0;
        let get = |held: &[Option<Held>], operand: Operand| match operand {
            Operand::Literal(scalar) => {
                Some((Held::Number(Number::Literal(scalar)), scalar.dtype()))
            }
            Operand::Slot(slot) => Some((held[slot.0].clone()?, ty(slot).dtype)),
        };
        for Step { action, inputs, outputs, release } in &plan.steps {
            let operands = inputs.iter().map(|&x| get(&held, x)).collect::<Option<Vec<_>>>()?;
            let numbers =
                |from: usize| operands[from..].iter().map(|(x, dtype)| x.number(*dtype)).collect();
            let result = ty(*outputs.first()?);
            held[outputs[0].0] = Some(match action {
                Action::Scalar(op) => {
                    let (register, dtype) = (self.register(), operands.last()?.1);
                    let mut dtypes = operands.iter().map(|(_, dtype)| *dtype).chain([result.dtype]);
                    dtypes.all(|dtype| self.profile.supports(dtype)).then_some(())?;
                    self.tasks.push(Task::Scalar(register, *op, numbers(0), dtype));
                    Held::Number(Number::Register(register))
                }
                Action::View(movement) => {
                    let (Held::Array(home, layout), _) = &operands[0] else { return None };
                    let from = &ty(inputs[0].slot()?).shape;
                    let (layout, shift) = layout.moved(from, movement, &result.shape)?;
                    Held::Array(Home { start: home.start + shift as i64, ..*home }, layout)
                }
                Action::Constant(_) => Held::whole(Memory::Buffer(self.constants.next()?), result),
                Action::Overwrite => {
                    let array = &operands[0].0;
                    let is_own = array.memory().is_some_and(|memory| {
                        let sharers = held.iter().flatten().filter(|x| x.memory() == Some(memory));
                        *array == Held::whole(memory, result)
                            && !matches!(memory, Memory::Buffer(n) if n < self.constants.end)
                            && sharers.count() == 1
                    });
                    let is_dead = inputs[0].slot().is_some_and(|slot| release.contains(&slot));
                    match may_update && is_own && is_dead {
                        true => array.clone(),
                        false => self.copy_to_local(result, array),
                    }
                }
                Action::Launch { entry, arguments, .. } => {
                    plan.entries[*entry].kernel()?;
                    for &slot in outputs {
                        held[slot.0].get_or_insert_with(|| self.local(ty(slot)));
                    }
                    let arrays = arguments.inputs.iter().chain(outputs);
                    let homes = arrays.map(|slot| held[slot.0].as_ref()?.home());
                    let (homes, scalars) =
                        (homes.collect::<Option<_>>()?, numbers(arguments.inputs.len()));
                    self.kernel(plan.entries[*entry].clone(), homes, scalars);
                    held[outputs[0].0].clone()?
                }
                _ => return None,
            });
            release.iter().for_each(|slot| held[slot.0] = None);
        }
        plan.outputs.iter().map(|&x| Some(get(&held, x)?.0)).collect()
    }

    fn translate(mut self, repeat: &While, operands: &[Stored], plans: &[Plan; 2]) -> Option<Fit> {
        let (types, [condition, body]) = (repeat.body.input_types(), plans);
        types.iter().all(|ty| ty.size() > 0 && self.profile.supports(ty.dtype)).then_some(())?;
        let (state, shared) = (&types[repeat.constants..], self.profile.shared);
        let in_place: Vec<bool> =
            state.iter().map(|ty| Profile::bytes_of(ty) > shared / 4).collect();
        let constant = |step: &Step| match &step.action {
            Action::Constant(buffer) => Some(buffer.clone()),
            _ => None,
        };
        let constants: Vec<_> =
            plans.iter().flat_map(|plan| &plan.steps).filter_map(constant).collect();

        let (mut inputs, mut scalars, mut given) = (Vec::new(), Vec::new(), Vec::new());
        for (position, operand) in operands.iter().enumerate() {
            let is_updated = position.checked_sub(repeat.constants).is_some_and(|n| in_place[n]);
            given.push(match operand {
                _ if is_updated => None,
                Stored::Literal(scalar) => Some(Held::Number(Number::Literal(*scalar))),
                Stored::Slot(slot, _, None) => {
                    scalars.push(*slot);
                    Some(Held::Number(Number::Argument(scalars.len() - 1)))
                }
                Stored::Slot(_, ty, Some(layout)) => {
                    inputs.push(position);
                    let home = Home { memory: Memory::Buffer(inputs.len() - 1), start: 0 };
                    Some(match ty.rank() {
                        0 => Held::Number(Number::Element(home, ty.dtype)),
                        _ => Held::Array(home, layout.clone()),
                    })
                }
            });
        }
        self.constants = inputs.len()..inputs.len() + constants.len();
        let first_output = self.constants.end;
        (first_output + state.len() <= self.profile.limits().buffers).then_some(())?;
        let output = |part: usize| Held::whole(Memory::Buffer(first_output + part), &state[part]);

        let mut values: Vec<Held> = given[..repeat.constants].iter().flatten().cloned().collect();
        let mut carried = Vec::new();
        for (part, (ty, first)) in state.iter().zip(&given[repeat.constants..]).enumerate() {
            let is_array = body.is_array(Operand::Slot(body.inputs[repeat.constants + part]));
            values.push(match first {
                None => output(part),
                Some(first) if is_array => self.copy_to_local(ty, first),
                Some(first) => {
                    let register = self.register();
                    carried.push((part, register, first.number(ty.dtype)));
                    Held::Number(Number::Register(register))
                }
            });
        }
        let (start, homes) = (self.end_stage(), &values[repeat.constants..]);
        let holds = self.inline(condition, &values, false)?.remove(0);
        let test = self.end_stage();

        // A slow invocation may still be reading the condition.
        self.read.extend(holds.memory());
        let mut next = self.inline(body, &values, true)?;
        let moves = |part: &usize, next: &[Held]| {
            homes[*part].home().is_some() && next[*part] != homes[*part]
        };
        let moved: Vec<usize> = (0..state.len()).filter(|part| moves(part, &next)).collect();
        for &part in &moved {
            if next[part].memory().is_some_and(|x| homes.iter().any(|y| y.memory() == Some(x))) {
                next[part] = self.copy_to_local(&state[part], &next[part]);
            }
        }
        for &part in &moved {
            self.copy(&state[part], &next[part], homes[part].clone());
        }
        let turn = self.end_stage();
        for part in (0..state.len()).filter(|&part| !in_place[part]) {
            self.copy(&state[part], &homes[part], output(part));
        }

        let stages = [start, test, turn, std::mem::take(&mut self.tasks)];
        let carried = carried.into_iter();
        let routine = Resident {
            carried: carried
                .map(|(part, register, first)| {
                    (register, [first, next[part].number(state[part].dtype)])
                })
                .collect(),
            condition: holds.number(DType::Bool),
            turns: self.turns(&stages)?,
            orders_buffers: shares_buffers(&stages[1..3], first_output),
            locals: self.locals,
            stages,
        };
        Some(Fit { routine, inputs, constants, scalars, in_place })
    }

    /// The most turns in one launch, if the workgroup has the memory, and the speed to be worth it.
    fn turns(&self, stages: &[Vec<Task>; 4]) -> Option<usize> {
        let widths = kernels(stages).flat_map(|(kernel, ..)| {
            let parts = kernel.nodes.iter().filter(|(_, node)| matches!(node, Node::Part(..)));
            parts.map(|(id, _)| kernel.nodes.dtype(id).size())
        });
        let teams = if widths.max() > Some(4) { 4 + 8 } else { 4 } * TEAM_BYTES;
        let bytes =
            |&(dtype, length): &(DType, usize)| dtype.size().max(4) * length.next_multiple_of(4);
        let fits = self.locals.len() <= MAX_LOCALS
            && teams + self.locals.iter().map(bytes).sum::<usize>() <= self.profile.shared;
        let steps = |(kernel, _, _)| {
            let geometry = Geometry::new(kernel, &self.profile);
            geometry.groups().saturating_mul(1 + geometry.turns)
        };
        let scalar_steps = |task: &Task| match task {
            Task::Scalar(_, op, _, dtype) => code::turns(*op, *dtype),
            _ => 0,
        };
        let each = &stages[1..3];
        let steps = kernels(each)
            .map(steps)
            .chain(each.iter().flatten().map(scalar_steps))
            .fold(1, usize::saturating_add);
        let pays = steps <= (LAUNCH_STEPS * kernels(each).count()).min(MAX_TURNS / 8);
        (fits && pays).then_some(MAX_TURNS / 2 / steps)
    }
}

/// Each kernel, with the memory that it reads and all that it uses.
fn kernels(stages: &[Vec<Task>]) -> impl Iterator<Item = (&Kernel, &[Home], &[Home])> {
    stages.iter().flatten().filter_map(|task| match task {
        Task::Kernel(entry, homes, _) => {
            Some((entry.kernel()?, &homes[..entry.inputs], &homes[..]))
        }
        _ => None,
    })
}

/// Whether two invocations might use one element of a buffer from `first` on. A barrier for buffers
/// is slow, and the stacked results of a scan need none.
fn shares_buffers(stages: &[Vec<Task>], first: usize) -> bool {
    let changes = |home: &Home| matches!(home.memory, Memory::Buffer(buffer) if buffer >= first);
    let mut stored = FxHashSet::default();
    kernels(stages).any(|(kernel, read, homes)| {
        let mut stores = kernel.stores.iter().filter(|store| changes(&homes[store.slot.0]));
        read.iter().any(changes)
            || stores.any(|x| !stored.insert(homes[x.slot.0].memory) || !has_one_writer(&x.index))
    })
}

/// Whether the point that stores to an element is the same in every turn: the only thing that
/// changes is one number, which chooses among slices that lie apart.
fn has_one_writer(index: &Index) -> bool {
    let (mut axes, mut numbers) = (Vec::new(), Vec::new());
    for (term, k) in index.terms() {
        match term {
            Term::Axis(axis) => axes.push((k.abs(), axis.size as i64 - 1)),
            Term::Value { max, axes, .. } if axes.is_empty() => numbers.push((k.abs(), *max)),
            _ => return false,
        }
    }
    let [(step, last)] = numbers[..] else { return numbers.is_empty() };
    let (within, around): (Vec<_>, Vec<_>) = axes.into_iter().partition(|(k, _)| *k < step);
    within.iter().map(|(k, last)| k * last).sum::<i64>() < step
        && around.iter().all(|(k, _)| k % (step * (last + 1)) == 0)
}

impl Planner<'_> {
    /// Plans the launch of a loop that fits.
    pub(super) fn resident(
        &mut self,
        fit: Fit,
        operands: &[Operand],
        outputs: &[Slot],
    ) -> anyhow::Result<()> {
        let Fit { routine, inputs, constants, scalars, in_place } = fit;
        let mut inputs: Vec<Slot> = inputs.iter().filter_map(|&n| operands[n].slot()).collect();
        for constant in constants {
            inputs.push(self.temporary(constant.ty().clone()));
            self.push(Action::Constant(constant), Vec::new(), inputs[inputs.len() - 1..].into());
        }
        let state = operands[operands.len() - outputs.len()..].iter().zip(outputs);
        for ((&first, &output), _) in state.zip(in_place).filter(|(_, in_place)| *in_place) {
            self.push(Action::Overwrite, vec![first], vec![output]);
        }
        self.routine_with(Routine::Resident(routine.into()), (&inputs, &scalars), outputs)
    }
}
