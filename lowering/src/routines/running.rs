//! Running reductions along rows, on a GPU.
//!
//! A team of invocations walks each row, a vector to each member, and scans across its members in
//! each turn. If rows are few and long they are cut into segments: one launch finds the segments'
//! totals, those are scanned, and a last launch starts each segment from what precedes it.

use std::fmt;

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Cumulative, Elementwise};
use traxis_primitives::{Atom, DType, Scalar, Type};

use super::{Algorithm, Routine};
use crate::code::{Builder, Input, Memory, Team, Val, arithmetic, storage_dtype};
use crate::gpu::{BUSY, MACHINE, Profile, Shader, WORKGROUP, Workgroup};
use crate::kernel::Slot;
use crate::launch::Entry;
use crate::schedule::Planner;
use crate::target::Target;

/// The elements that a member takes in a turn.
const LANES: usize = 4;
/// A team that reads whole lines of memory, and is one subgroup on most GPUs.
const LEAST_TEAM: usize = 32;
/// The turns of a segment, of a row that is not worth cutting, and of one that must be cut.
const SEGMENT_TURNS: usize = 4;
const FEW_TURNS: usize = 16;
const MANY_TURNS: usize = 1024;

/// One launch. Its inputs are the rows and, unless it stores totals or a row is one segment, the
/// running totals of the segments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Running {
    monoid: (BinaryOp, Scalar),
    reverse: bool,
    rows: usize,
    length: usize,
    strides: [isize; 2],
    team: usize,
    /// Of each segment.
    turns: usize,
    stores_totals: bool,
}

/// Whether `op` on an operand of type `ty` goes to this routine.
pub(crate) fn takes(op: &Cumulative, ty: &Type, target: &Target) -> bool {
    let is_last = ty.shape[op.axis + 1..].iter().all(|&extent| extent == 1);
    matches!(target, Target::Gpu(_)) && is_last && ty.shape[op.axis] > LEAST_TEAM
}

/// `op` on a matrix of the type that it accumulates in, or `None` if it is that already.
pub(crate) fn expand(
    builder: &mut traxis_primitives::Builder,
    op: Cumulative,
    x: Atom,
) -> Result<Option<Vec<Atom>>> {
    let ty = builder.type_of(x);
    let matrix =
        Type::new(ty.dtype.accumulator(), &[ty.size() / ty.shape[op.axis], ty.shape[op.axis]]);
    if ty == matrix {
        return Ok(None);
    }
    let wide = builder.convert(x, matrix.dtype)?;
    let rows = builder.reshape(wide, &matrix.shape)?;
    let running = builder.single(Cumulative { axis: 1, ..op }, &[rows])?;
    let running = builder.reshape(running, &ty.shape)?;
    Ok(Some(vec![builder.convert(running, ty.dtype)?]))
}

pub(crate) fn plan(planner: &mut Planner<'_>, op: Cumulative, x: Slot, result: Slot) -> Result<()> {
    let (ty, strides) = (planner.ty(x).clone(), &planner.layout(x).strides);
    let (rows, length, strides) = (ty.shape[0], ty.shape[1], [strides[0], strides[1]]);
    planner.place.target.check_dtype(ty.dtype)?;
    let team = (BUSY / rows).clamp(LEAST_TEAM, WORKGROUP).min(length.div_ceil(LANES));
    let (team, monoid, reverse) = (team.next_power_of_two(), op.monoid(ty.dtype), op.reverse);
    let turns = length.div_ceil(team * LANES);
    let mut pass =
        Running { monoid, reverse, rows, length, strides, team, turns, stores_totals: false };
    let mut inputs = vec![x];
    if turns > if rows * team >= BUSY / 4 { MANY_TURNS } else { FEW_TURNS } {
        pass.turns = SEGMENT_TURNS;
        let [totals, running] =
            [0; 2].map(|_| planner.temporary(Type::new(ty.dtype, &[rows, pass.segments()])));
        let first = Running { stores_totals: true, ..pass.clone() };
        planner.routine(Routine::Running(first), &inputs, &[totals])?;
        plan(planner, Cumulative { reverse: false, ..op }, totals, running)?;
        inputs.push(running);
    }
    planner.routine(Routine::Running(pass), &inputs, &[result])
}

impl Running {
    fn span(&self) -> usize {
        self.turns * self.team * LANES
    }

    fn segments(&self) -> usize {
        self.length.div_ceil(self.span())
    }

    /// Where in its row each element of the vector from `first` lies, and whether it exists. One
    /// that does not is read from elsewhere, and affects only others like it.
    fn places<'a>(&self, first: Val<'a>) -> impl Iterator<Item = (Val<'a>, Val<'a>)> {
        (0..LANES).map(move |lane| {
            let (place, exists) = match self.length.is_multiple_of(LANES) {
                true => (first.min(self.length - LANES) + lane, first.lt(self.length)),
                false => ((first + lane).min(self.length - 1), (first + lane).lt(self.length)),
            };
            (if self.reverse { place.like(self.length - 1) - place } else { place }, exists)
        })
    }

    fn write(&self, code: &Builder, entry: &Entry, profile: &Profile) {
        let (workgroup, dtype, segments) =
            (Workgroup::new(code, profile), self.monoid.1.dtype(), self.segments());
        let (team, identity) = (workgroup.teams(self.team, 1), code.scalar(self.monoid.1));
        let group = code.input(Input::Group, DType::U32);
        let task = (group * (WORKGROUP / self.team) + workgroup.thread / self.team).signed();
        let (is_live, task) = (task.lt(self.rows * segments), task.min(self.rows * segments - 1));
        let (row, segment) = (task / segments, task % segments);

        let at = |buffer: usize, index: Val<'_>| {
            index.within(Memory::Buffer(buffer), storage_dtype(dtype))
        };
        let origin = row * self.strides[0] as i64 + entry.start(code, 0);
        let load = |buffer, index| code.load_input(at(buffer, index), 1).decode(dtype);
        let fetch = |first| {
            self.places(first).map(|(place, _)| load(0, origin + place * self.strides[1] as i64))
        };
        let combine = |x, y| arithmetic::apply(Elementwise::Binary(self.monoid.0), &[x, y], dtype);

        let (start, step) = (segment * self.span() + team.member() * LANES, self.team * LANES);
        let carry = match entry.inputs {
            1 => identity,
            _ => segment.gt(0).select(load(1, (task - 1).max(0)), identity),
        };
        // Each turn fetches the next one's elements before it waits for the team.
        let state = [carry].into_iter().chain(fetch(start)).collect();
        let turns = (code.index(0), code.index(self.span()), step);
        let total = code.for_range(turns, state, &|offset, mut own| {
            let (carry, next) = (own.remove(0), Vec::from_iter(fetch(start + offset + step)));
            (1..LANES).for_each(|lane| own[lane] = combine(own[lane - 1], own[lane]));
            let (before, total) =
                team.scan(&[identity], vec![own[LANES - 1]], &|x, y| vec![combine(x[0], y[0])]);
            let before = combine(carry, before[0]);
            for ((place, exists), x) in
                self.places(start + offset).zip(own).filter(|_| !self.stores_totals)
            {
                let (address, x) =
                    (at(entry.inputs, row * self.length + place), combine(before, x));
                code.when(is_live & exists, || code.store(address, x.encode(dtype)));
            }
            [vec![combine(carry, total[0])], next].concat()
        })[0];
        if self.stores_totals {
            code.when(is_live & team.member().eq(0), || {
                code.store(at(1, task), total.encode(dtype))
            });
        }
    }
}

impl Algorithm for Running {
    #[cfg(feature = "cpu-jit")]
    fn on_cpu(&self, _: &Entry) -> Result<crate::cpu::Routine> {
        unreachable!("the CPU scans in generated kernels")
    }

    fn on_gpu(&self, entry: &Entry, profile: &Profile) -> Shader {
        let code = Builder::new(MACHINE);
        self.write(&code, entry, profile);
        Shader::of(code, (self.rows * self.segments()).div_ceil(WORKGROUP / self.team))
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.stores_totals { "totals" } else { "running" };
        write!(f, "{name}[op={} segments={}]", self.monoid.0.name(), self.segments())
    }
}
