//! Fits a loop whose turns are small into one workgroup of a GPU.
//!
//! The condition and the body are planned as usual, and recorded as the tape of a [`Resident`]
//! routine. Arrays get workgroup memory, except large parts of the state, which stay in their
//! buffers and are updated there.

use rustc_hash::FxHashSet;
use traxis_primitives::ops::While;
use traxis_primitives::{Graph, Primitive, Type};

use super::control::plan_loop;
use super::recurrence::Stored;
use super::{Place, Planner};
use crate::code;
use crate::gpu::{Geometry, MAX_TURNS, Profile};
use crate::kernel::{Index, Kernel, Node, Slot, Term};
use crate::layout::Layout;
use crate::plan::{Action, Operand, Plan};
use crate::routines::Routine;
use crate::routines::resident::Resident;
use crate::runtime::Buffer;
use crate::tape::{Cell, Held, Instruction, Recorder, Start, Word};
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
    /// The most turns that one launch may make.
    pub turns: usize,
    routine: Resident,
    /// The operands that it reads, by position, then these.
    inputs: Vec<usize>,
    constants: Vec<Buffer>,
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
    record(repeat, operands, &plans, &profile)
}

fn record(
    repeat: &While,
    operands: &[Stored],
    plans: &[Plan; 2],
    profile: &Profile,
) -> Option<Fit> {
    let (types, mut recorder) = (repeat.body.input_types(), Recorder::new(false));
    let is_large = |ty: &Type| Profile::bytes_of(ty) > profile.shared / 4;
    let in_place: Vec<bool> = types[repeat.constants..].iter().map(is_large).collect();
    // An operand's cell has that operand's position.
    let (mut inputs, mut scalars) = (Vec::new(), Vec::new());
    let operand = |(at, (operand, ty)): (usize, (&Stored, &Type))| match operand {
        _ if at >= repeat.constants && is_large(ty) => {
            recorder.cell(ty, Some(Layout::dense(&ty.shape)), Start::Own)
        }
        Stored::Literal(scalar) => recorder.cell(ty, None, Start::Literal(*scalar)),
        Stored::Slot(.., passing) => {
            if passing.is_some() { &mut inputs } else { &mut scalars }.push(at);
            recorder.cell(ty, passing.clone().filter(|_| ty.rank() > 0), Start::Borrowed)
        }
    };
    let given: Vec<Held> =
        operands.iter().zip(&types).enumerate().map(operand).collect::<Option<_>>()?;
    let state = recorder.repeat(repeat.constants, repeat.max_turns, plans, &given)?;
    let output = |(part, &in_place): (Held, &bool)| {
        Some(if in_place { part } else { recorder.copy(&part, true)? }.word.cell)
    };
    let outputs: Vec<usize> =
        state.into_iter().zip(&in_place).map(output).collect::<Option<_>>()?;

    let Recorder { tape, constants, .. } = recorder;
    let held =
        (0..tape.cells.len()).filter(|&at| matches!(tape.cells[at].start, Start::Constant(_)));
    let buffers = [inputs.clone(), held.collect(), outputs.clone()].concat();
    let mut routine = Resident { tape, buffers, scalars, orders_buffers: false };
    routine.orders_buffers = shares_buffers(&routine, &outputs);
    let turns = turns(&routine, profile).filter(|_| has_room(&routine, profile))?;
    Some(Fit { turns, routine, inputs, constants, in_place })
}

/// The kernels of a turn, each with the arrays that it reads and all of its arguments.
fn kernels(routine: &Resident) -> impl Iterator<Item = (&Kernel, &[Word], &[Word])> {
    routine.each_turn().filter_map(|instruction| match instruction {
        Instruction::Kernel(entry, all) => Some((entry.kernel()?, &all[..entry.inputs], &all[..])),
        _ => None,
    })
}

/// Whether a workgroup has the types, the bindings and the memory.
fn has_room(routine: &Resident, profile: &Profile) -> bool {
    let widths = kernels(routine).flat_map(|(kernel, ..)| {
        let parts = kernel.nodes.iter().filter(|(_, node)| matches!(node, Node::Part(..)));
        parts.map(|(id, _)| kernel.nodes.dtype(id).size())
    });
    let teams = if widths.max() > Some(4) { 4 + 8 } else { 4 } * TEAM_BYTES;
    let bytes =
        |(_, Cell { ty, .. }): (_, &Cell)| ty.dtype.size().max(4) * ty.size().next_multiple_of(4);
    routine.tape.cells.iter().all(|cell| profile.supports(cell.ty.dtype))
        && routine.buffers.len() <= profile.limits().buffers
        && routine.locals().count() <= MAX_LOCALS
        && teams + routine.locals().map(bytes).sum::<usize>() <= profile.shared
}

/// The most turns in one launch, if they are quick enough to be worth it.
fn turns(routine: &Resident, profile: &Profile) -> Option<usize> {
    let steps = |(kernel, _, _)| {
        let geometry = Geometry::new(kernel, profile);
        geometry.groups().saturating_mul(1 + geometry.turns)
    };
    let scalar_steps = |instruction: &Instruction| match *instruction {
        Instruction::Scalar { to, op: Some(op), .. } => {
            code::turns(op, routine.tape.cells[to].ty.dtype)
        }
        _ => 0,
    };
    let steps = kernels(routine).map(steps).chain(routine.each_turn().map(scalar_steps));
    let steps = steps.fold(1, usize::saturating_add);
    let pays = steps <= (LAUNCH_STEPS * kernels(routine).count()).min(MAX_TURNS / 8);
    pays.then_some(MAX_TURNS / 2 / steps)
}

/// Whether two invocations might use one element of the buffers in these cells. A barrier for
/// buffers is slow, and the stacked results of a scan need none.
fn shares_buffers(routine: &Resident, outputs: &[usize]) -> bool {
    let changes = |word: &Word| outputs.contains(&word.cell);
    let mut stored = FxHashSet::default();
    kernels(routine).any(|(kernel, read, all)| {
        let mut stores = kernel.stores.iter().filter(|store| changes(&all[store.slot.0]));
        read.iter().any(changes)
            || stores.any(|x| !stored.insert(all[x.slot.0].cell) || !has_one_writer(&x.index))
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
        let Fit { routine, inputs, constants, in_place, .. } = fit;
        let [mut inputs, scalars]: [Vec<Slot>; 2] = [&inputs, &routine.scalars]
            .map(|positions| positions.iter().filter_map(|&at| operands[at].slot()).collect());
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
