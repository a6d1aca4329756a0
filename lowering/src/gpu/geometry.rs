//! Maps a kernel onto invocations, so that neighbouring invocations read neighbouring memory.
//!
//! Each parallel point gets a *team* of invocations, which divide its outer loops among them. If
//! memory runs along those loops, a team's members are neighbours. If it runs across the points,
//! as in a reduction over a leading axis, neighbours work on neighbouring points instead.

use crate::code::{self, Lanes};
use crate::kernel::{Axis, AxisSet, Kernel, Node, Pass, volume};

/// The invocations in a workgroup: a multiple of every subgroup size, and allowed everywhere.
pub(crate) const WORKGROUP: usize = 256;
/// Mesa's software driver silently ends every loop once an invocation has made 65,535 turns.
pub(crate) const MAX_TURNS: usize = 60_000;
/// The lanes of a vector load.
const LANES: usize = 4;
/// The invocations that keep a large GPU's memory busy.
const BUSY: usize = 1 << 18;
/// How many neighbours read one contiguous run of memory.
const RUN: usize = 32;
/// A member with fewer turns than this would spend its time merging.
const MIN_TURNS: usize = 4;
/// A reduction with more turns than this is worth a second pass, if the GPU is not busy.
const SPLIT_TURNS: usize = 128;
/// The turns of each member of a split reduction.
const CHUNK_TURNS: usize = 16;

pub(super) struct Geometry {
    /// The parallel axes, outermost first.
    pub order: Vec<Axis>,
    pub lanes: Lanes,
    /// The lanes of the last parallel axis.
    pub point_lanes: usize,
    /// The parallel points, counting a vector of them as one.
    pub points: usize,
    /// A power of two, at most [`WORKGROUP`].
    pub team: usize,
    /// Whether neighbouring invocations have different points.
    pub is_across: bool,
    /// The turns of the longest outer loop, for one member.
    outer_turns: usize,
    /// An upper bound on the turns of all loops, for one member.
    pub turns: usize,
}

impl Geometry {
    /// One invocation for each point.
    fn serial(kernel: &Kernel) -> Self {
        let counted = kernel.recurrences().map(|recurrence| recurrence.turns.unwrap_or(MAX_TURNS));
        let outer_turns = counted.sum::<usize>() + 2 * volume(&kernel.row);
        let (order, turns) =
            (kernel.parallel.clone(), outer_turns.saturating_mul(turn_cost(kernel)));
        Self {
            points: volume(&order),
            order,
            lanes: Lanes::new(),
            point_lanes: 1,
            team: 1,
            is_across: true,
            outer_turns,
            turns,
        }
    }

    pub fn new(kernel: &Kernel) -> Self {
        if kernel.is_serial() {
            return Self::serial(kernel);
        }
        let (outer, nested) = kernel.outer_and_nested_passes();
        let loops: Vec<&[Axis]> =
            outer.iter().map(|pass| &pass.axes[..]).chain([&kernel.row[..]]).collect();
        let longest = loops.iter().copied().max_by_key(|axes| volume(axes)).unwrap_or_default();
        let load = kernel.heaviest_load(longest);
        let is_unit =
            |axis: Axis| load.is_some_and(|load| load.stride(axis).is_some_and(|k| k.abs() == 1));
        let is_along = longest.last().is_some_and(|&axis| is_unit(axis));
        let mut order = kernel.parallel.clone();
        order.sort_by_key(|&axis| !is_along && is_unit(axis));
        let is_across =
            !is_along && order.last().is_some_and(|&axis| longest.is_empty() || is_unit(axis));

        let divides = |axis: &Axis| {
            let ends_whole =
                |pass: &Pass| pass.axes.last() != Some(axis) || pass.divides_into(LANES);
            axis.size.is_multiple_of(LANES) && outer.iter().all(ends_whole)
        };
        let vectors = match (is_along, is_across) {
            (true, _) => loops.iter().filter_map(|axes| axes.last()).collect(),
            (_, true) => Vec::from_iter(order.last()),
            _ => Vec::new(),
        };
        let lanes: Lanes =
            vectors.into_iter().copied().filter(divides).map(|axis| (axis, LANES)).collect();
        let lanes_of = |axes: &[Axis]| {
            if lanes.iter().any(|(axis, _)| axes.last() == Some(axis)) { LANES } else { 1 }
        };
        let steps = |axes: &[Axis]| volume(axes) / lanes_of(axes);

        let (points, inner) = (steps(&order), 1 + nested_turns(&nested, kernel));
        let turns = |team: usize| {
            loops.iter().map(|axes| (steps(axes).div_ceil(team) + 1) * inner).sum::<usize>()
        };
        let widest = match order.last() {
            Some(last) if is_across => {
                let columns = steps(&[*last]).next_power_of_two().min(RUN);
                (WORKGROUP / columns).min(BUSY.div_ceil(points).next_power_of_two())
            }
            _ => WORKGROUP,
        };
        let mut team = 1 << (steps(longest) / MIN_TURNS).clamp(1, widest).ilog2();
        while team < WORKGROUP && turns(team) > MAX_TURNS && kernel.streamed_pass().is_none() {
            team *= 2;
        }
        let (outer_turns, turns) = (steps(longest).div_ceil(team), turns(team));
        Self {
            point_lanes: lanes_of(&order),
            order,
            lanes,
            points,
            team,
            is_across,
            outer_turns,
            turns,
        }
    }

    pub fn workgroups(&self) -> usize {
        self.points.div_ceil(WORKGROUP / self.team)
    }
}

/// An upper bound on the turns of all loops, for each turn of a serial kernel's own.
pub(crate) fn turn_cost(kernel: &Kernel) -> usize {
    1 + nested_turns(&kernel.passes(), kernel)
}

/// An upper bound on the turns that inner loops make for each turn of an outer loop.
fn nested_turns(nested: &[Pass], kernel: &Kernel) -> usize {
    let turns = |pass: &Pass| {
        let encloses = |other: &&Pass| !(pass.free & AxisSet::of(&other.axes)).is_empty();
        let mut around: Vec<Axis> =
            nested.iter().filter(encloses).flat_map(|other| other.axes.clone()).collect();
        around.retain(|axis| !kernel.row.contains(axis));
        around.sort();
        around.dedup();
        volume(&pass.axes) * volume(&around)
    };
    let within_op = |(id, node): (_, &Node)| match node {
        Node::Apply(op, _) => LANES * code::turns(*op, kernel.nodes.dtype(id)),
        _ => 0,
    };
    let (loops, ops): (usize, usize) =
        (nested.iter().map(turns).sum(), kernel.nodes.iter().map(within_op).sum());
    (1 + loops) * (1 + ops) - 1
}

/// Into how many chunks to cut the streamed pass: to fill the GPU, or to keep loops short.
pub(crate) fn chunks(kernel: &Kernel) -> usize {
    if kernel.streamed_pass().is_none() {
        return 1;
    }
    let Geometry { points, team, outer_turns, turns, .. } = Geometry::new(kernel);
    let to_fill = (BUSY / (points * team)).min(outer_turns / CHUNK_TURNS);
    let to_shorten = if turns > MAX_TURNS { turns.div_ceil(MAX_TURNS / 4) } else { 1 };
    if outer_turns > SPLIT_TURNS { to_fill.max(to_shorten) } else { to_shorten }
}
