//! Maps a kernel onto invocations, so that neighbouring invocations read neighbouring memory.
//!
//! Each parallel point gets a *team* of invocations, which divide its outer loops among them. If
//! memory runs along those loops, a team's members are neighbours. If it runs across the points,
//! as in a reduction over a leading axis, neighbours work on neighbouring points instead.
//!
//! A load takes hundreds of cycles, so each invocation should have several in flight. It takes a
//! few turns of its loops at a time, or if it has no loop, a few points.

use rustc_hash::FxHashSet;

use super::Profile;
use crate::code::{self, Lanes};
use crate::kernel::{Axis, AxisSet, Index, Kernel, Node, Pass, SHORT, volume};

/// The invocations in a workgroup: a multiple of every subgroup size, and allowed everywhere.
pub(crate) const WORKGROUP: usize = 256;
/// Mesa's software driver silently ends every loop once an invocation has made 65,535 turns.
pub(crate) const MAX_TURNS: usize = 60_000;
/// The lanes of a vector load.
const LANES: usize = 4;
/// The invocations that keep a large GPU's memory busy.
pub(crate) const BUSY: usize = 1 << 18;
/// How many neighbours read one contiguous run of memory.
const RUN: usize = 32;
/// A turn that only loads and combines costs up to this many additions. The numbers of turns below
/// are for those, and a heavier turn counts as several.
const LIGHT_TURN: usize = 32;
/// A member with fewer turns than this would spend its time merging.
const MIN_TURNS: usize = 4;
/// A reduction with more turns than this is worth a second pass, if the GPU is not busy.
const SPLIT_TURNS: usize = 64;
/// The turns of each member of a split reduction.
const CHUNK_TURNS: usize = 16;

/// Fewer invocations than this that work alone go in workgroups of [`SMALL_WORKGROUP`], which
/// spreads them over more of the GPU's cores.
const SPARSE: usize = BUSY / 4;
const SMALL_WORKGROUP: usize = 64;
/// The elements that an invocation with no loop should load.
const IN_FLIGHT: usize = 8;
/// The most additions that the turns taken together may cost.
const UNROLLED_COST: usize = 400;

pub(crate) struct Geometry {
    /// The parallel axes, outermost first.
    pub(super) order: Vec<Axis>,
    pub lanes: Lanes,
    /// The lanes of the last parallel axis.
    pub(super) point_lanes: usize,
    /// The parallel points, counting a vector of them as one.
    pub(super) points: usize,
    /// A power of two, at most [`WORKGROUP`].
    pub(super) team: usize,
    /// Whether neighbouring invocations have different points.
    pub(super) is_across: bool,
    /// If a workgroup covers a tile of the last two parallel axes, its height.
    pub(super) tile: Option<usize>,
    /// In each workgroup.
    pub(super) invocations: usize,
    /// How many groups of points each workgroup takes.
    pub(super) repeats: usize,
    /// How many turns of a loop are taken at a time.
    pub(super) unroll: usize,
    /// The turns of the longest outer loop, for one member.
    outer_turns: usize,
    /// An upper bound on the turns of all loops, for one member and one point.
    pub turns: usize,
}

impl Geometry {
    pub fn new(kernel: &Kernel, profile: &Profile) -> Self {
        let busy = if profile.is_one_workgroup { WORKGROUP } else { BUSY };
        let mut geometry =
            if kernel.is_serial() { Self::serial(kernel) } else { Self::in_teams(kernel, busy) };
        if profile.is_one_workgroup || geometry.team > 1 {
            return geometry;
        }
        if geometry.points < SPARSE && geometry.tile.is_none() {
            geometry.invocations = SMALL_WORKGROUP;
        } else if geometry.points >= 2 * BUSY && kernel.axes().len() == kernel.parallel.len() {
            let arrays = kernel.loads().map(|(slot, _)| slot).collect::<FxHashSet<_>>().len();
            let wanted = IN_FLIGHT / (arrays.max(1) * geometry.point_lanes);
            geometry.repeats = together(kernel, wanted.min(4));
        }
        geometry
    }

    /// One invocation for each point.
    fn serial(kernel: &Kernel) -> Self {
        let counted = kernel.recurrences().map(|recurrence| recurrence.turns.unwrap_or(MAX_TURNS));
        let outer_turns = counted.sum::<usize>() + 2 * volume(&kernel.row);
        let counters: Vec<Axis> = kernel.recurrences().map(|recurrence| recurrence.axis).collect();
        let streams = kernel.heaviest_load(&counters).is_some() && kernel.passes().is_empty();
        Self {
            order: kernel.parallel.clone(),
            lanes: Lanes::new(),
            point_lanes: 1,
            points: volume(&kernel.parallel),
            team: 1,
            is_across: true,
            tile: None,
            invocations: WORKGROUP,
            repeats: 1,
            // Nothing else hides the wait for memory, so it is best had once for a whole line.
            unroll: if streams { together(kernel, RUN) } else { 1 },
            outer_turns,
            turns: outer_turns.saturating_mul(turn_cost(kernel)),
        }
    }

    /// `busy` invocations are enough.
    fn in_teams(kernel: &Kernel, busy: usize) -> Self {
        let (outer, nested) = kernel.outer_and_nested_passes();
        let loops: Vec<&[Axis]> =
            outer.iter().map(|pass| &pass.axes[..]).chain([&kernel.row[..]]).collect();
        let longest = loops.iter().copied().max_by_key(|axes| volume(axes)).unwrap_or_default();
        let (flow, mut order) = Flow::of(kernel, longest);

        let divides = |axis: &Axis| {
            let ends_whole =
                |pass: &Pass| pass.axes.last() != Some(axis) || pass.divides_into(LANES);
            axis.size.is_multiple_of(LANES) && outer.iter().all(ends_whole)
        };
        let vectors = match flow {
            Flow::Along => loops.iter().filter_map(|axes| axes.last()).collect(),
            Flow::Across => Vec::from_iter(order.last()),
            Flow::Common | Flow::Scattered => Vec::new(),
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
        let last_steps = steps(&order[order.len().saturating_sub(1)..]);
        let to_fill = busy.div_ceil(points).next_power_of_two();
        let widest = match flow {
            Flow::Across => to_fill.min(WORKGROUP / last_steps.next_power_of_two().min(RUN)),
            Flow::Common => to_fill.min(WORKGROUP / RUN),
            Flow::Along | Flow::Scattered if busy < BUSY => to_fill.max(RUN / LANES),
            Flow::Along | Flow::Scattered => WORKGROUP,
        };
        // Heavy turns are worth dividing more finely, until the GPU is busy.
        let finest = (steps(longest) / MIN_TURNS.div_ceil(weight(kernel))).min(to_fill);
        let mut team = 1 << (steps(longest) / MIN_TURNS).max(finest).clamp(1, widest).ilog2();
        while team < WORKGROUP && turns(team) > MAX_TURNS && kernel.streamed_pass().is_none() {
            team *= 2;
        }
        let (outer_turns, turns) = (steps(longest).div_ceil(team), turns(team));
        let is_plain = longest.is_empty() && team == 1;
        // A row that is visited again stays in registers, if it is this short.
        let wanted = if !kernel.row.is_empty() && outer_turns <= 8 { 8 } else { MIN_TURNS };
        Self {
            point_lanes: lanes_of(&order),
            tile: is_plain.then(|| tile(kernel, &mut order, last_steps)).flatten(),
            order,
            lanes,
            points,
            team,
            is_across: matches!(flow, Flow::Across | Flow::Common),
            invocations: WORKGROUP,
            repeats: 1,
            unroll: if nested.is_empty() { together(kernel, wanted) } else { 1 },
            outer_turns,
            turns,
        }
    }

    /// Into how many groups the points fall, of which a workgroup works on one at a time.
    pub fn groups(&self) -> usize {
        match (self.tile, &self.order[..]) {
            (Some(height), [outer @ .., down, along]) => {
                let columns = (along.size / self.point_lanes).div_ceil(WORKGROUP / height);
                volume(outer) * down.size.div_ceil(height) * columns
            }
            _ => self.points.div_ceil(self.invocations / self.team),
        }
    }
}

/// Which way memory runs, for the heaviest load of a kernel's longest loop.
#[derive(Clone, Copy)]
enum Flow {
    /// Along that loop.
    Along,
    /// From one point to the next.
    Across,
    /// Every point reads the same, so neighbours with different points can share each load.
    Common,
    Scattered,
}

impl Flow {
    /// The flow, and the order of the parallel axes that suits it.
    fn of(kernel: &Kernel, longest: &[Axis]) -> (Self, Vec<Axis>) {
        let (mut order, load) = (kernel.parallel.clone(), kernel.heaviest_load(longest));
        let has_points = kernel.row.is_empty() && volume(&order) >= WORKGROUP;
        let is_unit = |axis: &Axis| load.is_some_and(|load| moves_by_one(load, *axis));
        // A short loop is unrolled, and its loads then merge whichever way the vectors lie.
        let fills_vectors = |last: &Axis| {
            let in_loop = |load: &&Index| !(load.axes() & AxisSet::of(longest)).is_empty();
            let mut loads = kernel.loads().map(|(_, load)| load).filter(in_loop);
            last.size.is_multiple_of(LANES) && loads.any(|load| moves_by_one(load, *last))
        };
        let is_short = has_points && volume(longest) <= SHORT;
        let flow = if longest.is_empty() || is_short && order.last().is_some_and(fills_vectors) {
            Flow::Across
        } else if has_points && load.is_none_or(|x| (x.axes() & AxisSet::of(&order)).is_empty()) {
            Flow::Common
        } else if longest.last().is_some_and(is_unit) {
            Flow::Along
        } else if order.iter().any(is_unit) {
            order.sort_by_key(is_unit);
            Flow::Across
        } else {
            Flow::Scattered
        };
        (flow, order)
    }
}

fn moves_by_one(index: &Index, axis: Axis) -> bool {
    index.stride(axis).is_some_and(|k| k.abs() == 1)
}

/// If a load is transposed, moves the axis that it runs along next to the last of `order`, which has
/// `steps`. Gives the height of the tiles that then serve both that load and the stores.
fn tile(kernel: &Kernel, order: &mut [Axis], steps: usize) -> Option<usize> {
    let (&mut last, others) = order.split_last_mut()?;
    let mut strided = kernel.loads().filter(|(_, x)| x.stride(last).is_some_and(|k| k.abs() > 1));
    let place = strided.find_map(|(_, x)| others.iter().position(|&axis| moves_by_one(x, axis)))?;
    let height = others[place].size.next_power_of_two().min(RUN);
    (steps >= WORKGROUP / height).then(|| {
        others[place..].rotate_left(1);
        height
    })
}

/// The rough cost of the kernel's nodes, in additions.
pub(crate) fn operations(kernel: &Kernel) -> usize {
    let cost = |(_, node): (_, &Node)| match node {
        Node::Apply(op, _) => code::cost(*op),
        Node::Constant(_) | Node::Argument(..) | Node::Part(..) | Node::State { .. } => 0,
        _ => 2,
    };
    kernel.nodes.iter().map(cost).sum()
}

/// As how many light turns one of the kernel's outer loops counts.
fn weight(kernel: &Kernel) -> usize {
    let nested: usize = kernel.outer_and_nested_passes().1.iter().map(|x| volume(&x.axes)).sum();
    (operations(kernel).saturating_mul(1 + nested) / LIGHT_TURN).max(1)
}

/// How many copies of the kernel's work to write out, up to `wanted`: a power of two.
fn together(kernel: &Kernel, wanted: usize) -> usize {
    1 << (UNROLLED_COST / operations(kernel).max(1)).min(wanted).max(1).ilog2()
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
pub(crate) fn chunks(kernel: &Kernel, profile: &Profile) -> usize {
    if kernel.streamed_pass().is_none() || profile.is_one_workgroup {
        return 1;
    }
    let Geometry { points, team, outer_turns, turns, .. } = Geometry::new(kernel, profile);
    let to_fill = (BUSY / (points * team)).min(outer_turns / CHUNK_TURNS.div_ceil(weight(kernel)));
    let to_shorten = if turns > MAX_TURNS { turns.div_ceil(MAX_TURNS / 4) } else { 1 };
    if outer_turns > SPLIT_TURNS.div_ceil(weight(kernel)) {
        to_fill.max(to_shorten)
    } else {
        to_shorten
    }
}
