//! Chooses how each branch and loop runs.
//!
//! A loop with independent lanes of small state is one kernel. On a device that bounds a kernel's
//! turns, it runs in slices. So does a loop that fits one workgroup of a GPU. Any other loop, and a
//! branch with one predicate, is driven by the runtime, with a plan for each nested graph.

use anyhow::Result;
use rustc_hash::FxHashSet;
use traxis_primitives::ops::{
    Assemble, BinaryOp, CompareOp, Coordinate, Scan, Scatter, Span, While,
};
use traxis_primitives::{Atom, Builder, DType, Equation, Graph, Primitive, Scalar, Source, Type};
use traxis_transforms::{hoist_invariants, mask_lanes, select_branches, simplify, while_any};

use super::analysis::Analysis;
use super::expand::expand;
use super::recurrence::{self, Stored};
use super::resident::{self, Fit};
use super::{Place, Planner, plan, prepare, schedule};
use crate::kernel::{Kernel, Slot, volume};
use crate::layout::{Layout, Passing};
use crate::plan::{Action, Operand, Plan};
use crate::target::Target;
use crate::{code, gpu};

/// The most turns in one slice, and the most operations of all its lanes. They keep a slice well
/// inside the watchdog of a small GPU.
const SLICE: usize = 1 << 14;
const SLICE_WORK: u64 = 1 << 36;
/// A GPU makes this many turns for each time that the host waits for its condition, if a turn has
/// no more operations than take about as long as that wait.
const TURNS_AHEAD: usize = 8;
const CHEAP_TURN: usize = 1 << 24;

/// What stands for a branch or loop, or `None` if it stays.
pub(super) fn rule(
    builder: &mut Builder,
    primitive: &Primitive,
    operands: &[Atom],
    place: &Place<'_>,
) -> Result<Option<Vec<Atom>>> {
    match primitive {
        Primitive::Cond(cond) if cond.lanes.is_empty() && !place.is_in_kernel => Ok(None),
        Primitive::Cond(cond) => select_branches(builder, cond, operands).map(Some),
        Primitive::While(repeat) if repeat.lanes.contains(&0) => {
            Ok(Some(operands[repeat.constants..].to_vec()))
        }
        Primitive::Scan(scan) if scan.length == 0 => {
            let outputs = primitive
                .output_types(&builder.types_of(operands))?
                .into_iter()
                .skip(scan.carries());
            let empty = outputs.map(|ty| builder.full(&ty.shape, Scalar::zero(ty.dtype)));
            operands[scan.constants..][..scan.carries()]
                .iter()
                .map(|&x| Ok(x))
                .chain(empty)
                .collect::<Result<_>>()
                .map(Some)
        }
        Primitive::Scan(scan) if scan.length == 1 => only_turn(builder, scan, operands).map(Some),
        _ if place.is_in_kernel => Ok(None),
        _ => repeat(builder, primitive, operands, place),
    }
}

/// The body of a scan of length 1, which can then fuse with what is around it.
fn only_turn(builder: &mut Builder, scan: &Scan, operands: &[Atom]) -> Result<Vec<Atom>> {
    let mut inputs = operands.to_vec();
    for (x, &axis) in inputs[scan.constants + scan.carries()..].iter_mut().zip(&scan.in_axes) {
        *x = builder.reshape(*x, &builder.type_of(*x).without_axis(axis).shape)?;
    }
    let mut results = builder.inline(&scan.body, &inputs)?;
    for (x, &axis) in results[scan.carries()..].iter_mut().zip(&scan.out_axes) {
        *x = builder.insert_axis(*x, axis, 1)?;
    }
    Ok(results)
}

/// `primitive` with its graphs in the form that a kernel needs: no branches, and no routines where
/// there is a choice.
fn for_kernel(primitive: &Primitive, place: &Place<'_>) -> Result<Primitive> {
    fn flatten(graph: &Graph, place: &Place<'_>) -> Result<Graph> {
        expand(graph, place)?.rewritten(|builder, equation, operands| {
            builder.apply(equation.primitive.map_graphs(|it| flatten(it, place))?, operands)
        })
    }
    let place = Place { is_in_kernel: true, target: place.target.clone(), ..*place };
    primitive.map_graphs(|graph| simplify(&flatten(graph, &place)?))
}

fn repeat(
    builder: &mut Builder,
    primitive: &Primitive,
    operands: &[Atom],
    place: &Place<'_>,
) -> Result<Option<Vec<Atom>>> {
    let stored = all_dense(builder, operands);
    let results = primitive.output_types(&builder.types_of(operands))?;
    let results: Vec<Slot> = (0..results.len()).map(|result| Slot(stored.len() + result)).collect();
    let kernel = |primitive: &Primitive| {
        recurrence::kernel(primitive, &stored, &results, &place.target.limits())
    };
    let Some(kernel) = kernel(primitive) else {
        let flat = for_kernel(primitive, place)?;
        return match primitive {
            _ if kernel(&flat).is_some() => Ok(Some(builder.apply(flat, operands)?.into_vec())),
            // A kernel hoists for itself, with nothing to store.
            _ if let Some(results) =
                hoist_invariants(builder, primitive, operands, code::cost)? =>
            {
                Ok(Some(results))
            }
            Primitive::While(repeat) if !repeat.lanes.is_empty() => {
                mask_lanes(builder, repeat, operands).map(Some)
            }
            Primitive::Scan(scan) => scan_as_while(builder, scan, operands, place).map(Some),
            Primitive::While(repeat) if repeat.max_turns.is_none() => {
                let fit = resident::fit(repeat, &stored, place);
                fit.map(|fit| in_slices(builder, repeat, operands, fit.turns)).transpose()
            }
            _ => Ok(None),
        };
    };
    match (primitive, slice(&kernel, place)) {
        (Primitive::While(repeat), Some(turns)) if repeat.max_turns.is_none() => {
            in_slices(builder, repeat, operands, turns).map(Some)
        }
        (Primitive::Scan(scan), Some(turns)) if scan.length > turns => {
            scan_in_slices(builder, scan, operands, turns).map(Some)
        }
        _ => Ok(None),
    }
}

/// The operands as arrays, which is the most that they can ask of a kernel.
fn all_dense(builder: &Builder, operands: &[Atom]) -> Vec<Stored> {
    let stored = |(slot, ty): (usize, Type)| {
        Stored::Slot(Slot(slot), ty.clone(), Some(Layout::dense(&ty.shape)))
    };
    builder.types_of(operands).into_iter().enumerate().map(stored).collect()
}

/// A loop over slices of `repeat`, each of at most `turns`.
fn in_slices(
    builder: &mut Builder,
    repeat: &While,
    operands: &[Atom],
    turns: usize,
) -> Result<Vec<Atom>> {
    let bounded = While { max_turns: Some(turns), ..repeat.clone() };
    let sliced = while_any(builder, repeat, operands, |builder, inputs| {
        Ok(builder.apply(bounded, inputs)?.into_vec())
    })?;
    Ok(builder.apply(sliced, operands)?.into_vec())
}

/// Replaces the state among `operands` by `turn` of them, `count` times. The host does the counting.
fn counted(
    builder: &mut Builder,
    (operands, constants): (&[Atom], usize),
    count: usize,
    turn: impl FnOnce(&mut Builder, &[Atom]) -> Result<Vec<Atom>>,
) -> Result<Vec<Atom>> {
    if count == 1 {
        return turn(builder, operands);
    }
    let [zero, count] = [0, count as i32].map(|n| Atom::from(Scalar::from(n)));
    let (all, counter) = ([operands, &[zero]].concat(), operands.len());
    let condition = builder.nested(builder.types_of(&all), |builder, x| {
        Ok(vec![builder.compare(CompareOp::Lt, x[counter], count)?])
    })?;
    let body = builder.nested(builder.types_of(&all), |builder, x| {
        let next = builder.with_constant(BinaryOp::Add, x[counter], 1)?;
        Ok([turn(builder, &x[..counter])?, vec![next]].concat())
    })?;
    let repeat = While { lanes: Default::default(), constants, max_turns: None, condition, body };
    Ok(builder.apply(repeat, &all)?[..counter - constants].to_vec())
}

/// `repeat` with [`TURNS_AHEAD`] turns in each of its own. Those past its end change nothing.
fn running_ahead(repeat: &While) -> Result<While> {
    let masked = |builder: &mut Builder, x: &[Atom]| {
        let holds = builder.inline(&repeat.condition, x)?[0];
        let next = builder.inline(&repeat.body, x)?.into_iter().zip(&x[repeat.constants..]);
        next.map(|(new, &old)| builder.select(holds, new, old)).collect()
    };
    let body = Builder::new(Source::caller()).nested(repeat.body.input_types(), |builder, x| {
        counted(builder, (x, repeat.constants), TURNS_AHEAD, masked)
    })?;
    Ok(While { body, ..repeat.clone() })
}

/// How many turns of its loop the kernel may make, if the device sets a bound.
fn slice(kernel: &Kernel, place: &Place<'_>) -> Option<usize> {
    let (turns, cost) = (place.target.limits().turns?, gpu::turn_cost(kernel));
    let affordable =
        SLICE_WORK / volume(&kernel.parallel) as u64 / gpu::operations(kernel).max(1) as u64;
    Some((turns / 2 / cost).min(affordable.min(SLICE as u64) as usize).max(1))
}

/// A scan over whole slices of `turns`, each a scan itself, and one more over what is left.
fn scan_in_slices(
    builder: &mut Builder,
    scan: &Scan,
    operands: &[Atom],
    turns: usize,
) -> Result<Vec<Atom>> {
    let (inputs, slices) = (scan.constants + scan.carries(), scan.length / turns);
    let mut spans =
        vec![Span::new(0, slices * turns), Span::new(slices * turns, scan.length % turns)];
    if scan.reverse {
        spans.reverse();
    }
    let (mut leading, mut stacks) = (operands[..inputs].to_vec(), Vec::new());
    for span in spans {
        let cut = |(&x, &axis): (&Atom, &usize)| {
            let part = builder.slice_axis(x, axis, span)?;
            if span.start == 0 {
                builder.split_axis(part, axis, &[slices, turns])
            } else {
                Ok(part)
            }
        };
        let sliced =
            operands[inputs..].iter().zip(&scan.in_axes).map(cut).collect::<Result<Vec<_>>>()?;
        let mut part = Scan { length: span.len, ..scan.clone() };
        if span.start == 0 {
            let one = sliced
                .iter()
                .zip(&scan.in_axes)
                .map(|(&x, &axis)| builder.type_of(x).without_axis(axis));
            let types = builder.types_of(&leading).into_iter().chain(one);
            let body = builder.nested(types, |builder, x| {
                Ok(builder.apply(Scan { length: turns, ..scan.clone() }, x)?.into_vec())
            })?;
            part = Scan { length: slices, ..scan.with_body(body) };
        }
        let mut results = builder.apply(part, &[&leading[..], &sliced].concat())?.into_vec();
        stacks.insert(
            if span.start == 0 { 0 } else { stacks.len() },
            results.split_off(scan.carries()),
        );
        leading.splice(scan.constants.., results);
    }
    let mut results = leading.split_off(scan.constants);
    for (output, (ty, &axis)) in
        scan.body.output_types()[scan.carries()..].iter().zip(&scan.out_axes).enumerate()
    {
        let whole =
            builder.reshape(stacks[0][output], &ty.with_axis(axis, slices * turns).shape)?;
        results.push(builder.single(Assemble::Concatenate(axis), &[whole, stacks[1][output]])?);
    }
    Ok(results)
}

/// A scan as a counted loop. Its inputs are read where they lie, and its outputs join the state
/// and are written in place.
fn scan_as_while(
    builder: &mut Builder,
    scan: &Scan,
    operands: &[Atom],
    place: &Place<'_>,
) -> Result<Vec<Atom>> {
    let (constants, rest) = operands.split_at(scan.constants);
    let (state, inputs) = rest.split_at(scan.carries());
    let number = |n: usize| {
        Atom::from(Scalar::integer(
            if DType::I32.holds(scan.length as i128) { DType::I32 } else { DType::I64 },
            n as i128,
        ))
    };
    let mut all = [constants, inputs, &[number(0)], state].concat();
    for (ty, &axis) in scan.body.output_types()[scan.carries()..].iter().zip(&scan.out_axes) {
        all.push(builder.full(&ty.with_axis(axis, scan.length).shape, Scalar::zero(ty.dtype))?);
    }
    let counter = constants.len() + inputs.len();
    let condition = builder.nested(builder.types_of(&all), |builder, x| {
        Ok(vec![builder.compare(CompareOp::Lt, x[counter], number(scan.length))?])
    })?;
    let body = builder.nested(builder.types_of(&all), |builder, x| {
        let (turn, (state, stacks)) = (x[counter], x[counter + 1..].split_at(state.len()));
        let at = if scan.reverse {
            builder.binary(BinaryOp::Sub, number(scan.length - 1), turn)?
        } else {
            turn
        };
        let slices = x[constants.len()..counter]
            .iter()
            .zip(&scan.in_axes)
            .map(|(&input, &axis)| builder.index_axis(input, axis, at));
        let arguments =
            [&x[..constants.len()], state, &slices.collect::<Result<Vec<_>>>()?].concat();
        let mut results = builder.inline(&scan.body, &arguments)?;
        for ((slice, &stack), &axis) in
            results[state.len()..].iter_mut().zip(stacks).zip(&scan.out_axes)
        {
            let coordinates = Coordinate::slice(builder.type_of(*slice).rank(), axis);
            *slice = builder
                .single(Scatter { coordinates, op: None, unique: true }, &[stack, *slice, at])?;
        }
        results.insert(0, builder.with_constant(BinaryOp::Add, turn, 1)?);
        Ok(results)
    })?;
    let repeat =
        While { lanes: Default::default(), constants: counter, max_turns: None, condition, body };
    let Some(fit) = resident::fit(&repeat, &all_dense(builder, &all), place) else {
        return Ok(builder.apply(repeat, &all)?[1..].to_vec());
    };
    let bounded = While { max_turns: Some(fit.turns.min(scan.length)), ..repeat };
    let slice = |builder: &mut Builder, x: &[Atom]| Ok(builder.apply(bounded, x)?.into_vec());
    let slices = scan.length.div_ceil(fit.turns);
    Ok(counted(builder, (&all, counter), slices, slice)?.split_off(1))
}

impl Planner<'_> {
    fn passing(&self, operand: Operand) -> Passing {
        self.plan.slots[operand.slot()?.0].1.clone()
    }

    fn stored(&self, inputs: &[Operand]) -> Vec<Stored> {
        let stored = |&operand: &Operand| match operand {
            Operand::Literal(scalar) => Stored::Literal(scalar),
            Operand::Slot(slot) => Stored::Slot(slot, self.ty(slot).clone(), self.passing(operand)),
        };
        inputs.iter().map(stored).collect()
    }

    /// The kernel for a loop, if it is to be one.
    pub(super) fn recurrence(
        &self,
        primitive: &Primitive,
        inputs: &[Operand],
        outputs: &[Slot],
    ) -> Option<Kernel> {
        let limits = self.place.target.limits();
        let is_unbounded =
            matches!(primitive, Primitive::While(repeat) if repeat.max_turns.is_none());
        // A slice that was cut for a workgroup may be too long for one invocation.
        let is_short = |kernel: &Kernel| match (primitive, slice(kernel, self.place)) {
            (Primitive::While(repeat), Some(turns)) => repeat.max_turns < Some(2 * turns),
            _ => true,
        };
        (!is_unbounded || limits.turns.is_none()).then(|| {
            recurrence::kernel(primitive, &self.stored(inputs), outputs, &limits).filter(is_short)
        })?
    }

    /// A slice of a loop as one launch, if it is to be one.
    pub(super) fn slice_in_workgroup(&self, repeat: &While, inputs: &[Operand]) -> Option<Fit> {
        let turns = repeat.max_turns?;
        // The slice was cut for dense operands, with half of the device's bound to spare.
        resident::fit(repeat, &self.stored(inputs), self.place)
            .filter(|fit| 2 * turns <= 3 * fit.turns)
    }

    pub(super) fn branches(&self, branches: &[Graph], inputs: &[Operand]) -> Result<Action> {
        let passing: Vec<Passing> = inputs[1..].iter().map(|&x| self.passing(x)).collect();
        Ok(Action::Cond(
            branches
                .iter()
                .map(|branch| schedule(branch, &passing, self.place))
                .collect::<Result<_>>()?,
        ))
    }

    pub(super) fn repeat(&self, repeat: &While, inputs: &[Operand]) -> Result<Action> {
        let passing: Vec<Passing> = inputs.iter().map(|&x| self.passing(x)).collect();
        let mut plans = plan_loop(repeat, passing.clone(), self.place)?;
        // Keeping the old state for a mask would make a copy of every update in place.
        let updates =
            |x: &Equation| matches!(x.primitive, Primitive::Scatter(_) | Primitive::Cond(_));
        let is_cheap = |graph: &Graph| {
            resident::work(graph).is_some_and(|n| n <= CHEAP_TURN) && graph.find(&updates).is_none()
        };
        if matches!(self.place.target, Target::Gpu(_))
            && plans[0].is_array(plans[0].outputs[0])
            && repeat.max_turns.is_none()
            && [&repeat.condition, &repeat.body].into_iter().all(is_cheap)
        {
            // The masks make arrays of the host's scalars, whose types the device may lack.
            plans = plan_loop(&running_ahead(repeat)?, passing, self.place).unwrap_or(plans);
        }
        // The constants stay for the next turn.
        for Plan { inputs, steps, .. } in &mut plans {
            let constants: FxHashSet<_> = inputs[..repeat.constants].iter().collect();
            steps.iter_mut().for_each(|step| step.release.retain(|slot| !constants.contains(slot)));
        }
        // A slice tests the condition itself.
        let is_slice =
            |x: &Equation| matches!(&x.primitive, Primitive::While(x) if x.max_turns.is_some());
        Ok(Action::While {
            constants: repeat.constants,
            turns: (usize::from(repeat.body.equations().iter().any(is_slice)), repeat.max_turns),
            plans: Box::new(plans),
        })
    }
}

/// The plans of the condition and the body. A part of the state stays a scalar of the host if it
/// starts as one and the body keeps it so, as a counter does. The rest is dense.
pub(super) fn plan_loop(
    repeat: &While,
    mut passing: Vec<Passing>,
    place: &Place<'_>,
) -> Result<[Plan; 2]> {
    let body = prepare(&simplify(&repeat.body)?, place)?;
    let dense = |ty: Type| Some(Layout::dense(&ty.shape));
    let mut are_arrays: Vec<bool> =
        passing[repeat.constants..].iter().map(Option::is_some).collect();
    loop {
        let state = body.output_types().into_iter().zip(&are_arrays);
        passing.splice(
            repeat.constants..,
            state.map(|(ty, &is_array)| dense(ty).filter(|_| is_array)),
        );
        let facts = Analysis::new(&body, &passing).facts;
        let is_array =
            |(&was, x): (&bool, &Atom)| was || x.var().is_some_and(|x| facts[x].passing.is_some());
        let next: Vec<bool> = are_arrays.iter().zip(body.outputs()).map(is_array).collect();
        if next == are_arrays {
            return Ok([
                schedule(&repeat.condition, &passing, place)?,
                plan(&body, &passing, place)?,
            ]);
        }
        are_arrays = next;
    }
}
