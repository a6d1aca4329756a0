//! Chooses which of a kernel's loops run in vectors, and how wide, by a model of their cost.

use super::is_wide;
use super::shape::{GRAIN, TASKS};
use crate::code::{Lanes, cost};
use crate::kernel::{Axis, AxisSet, Index, Kernel, Node, Pass, volume};

/// The registers that the state of a pass may take. The rest hold what it takes in.
const STATE_REGISTERS: usize = 10;

#[derive(Default)]
pub(super) struct Vectors {
    pub lanes: Lanes,
    /// Passes inside those loops that run along their own axis, for all of the lanes side by side.
    pub inner: Lanes,
}

/// The 32-bit lanes of one register.
pub(super) fn register_lanes() -> usize {
    if is_wide() { 8 } else { 4 }
}

/// The bytes of one lane of the state of `pass`.
pub(super) fn state_bytes(kernel: &Kernel, pass: &Pass) -> usize {
    let elements = pass.reductions.iter().flat_map(|&id| &kernel.nodes.reduction(id).elements);
    elements.map(|&id| kernel.nodes.dtype(id).size().max(4)).sum()
}

/// The operations of the whole kernel, on single elements.
pub(super) fn work(kernel: &Kernel) -> usize {
    Chooser::new(kernel).time(&Vectors::default()) as usize
}

/// The cheapest of: lanes across one parallel axis, along the outer loops, or along the innermost.
pub(super) fn choose(kernel: &Kernel) -> Vectors {
    let chooser = Chooser::new(kernel);
    let (outer, nested) = kernel.outer_and_nested_passes();
    let last_axes = |passes: &[Pass]| passes.iter().map(Pass::last_axis).collect::<Vec<_>>();
    let along_outer = [last_axes(&outer), Vec::from_iter(kernel.row.last().copied())].concat();
    // The lanes of a vector go round a loop together.
    let ends_a_pass = |axis: Axis| chooser.passes.iter().any(|pass| pass.is_ended_by(axis));
    let across = kernel.parallel.iter().rev().filter(|x| !ends_a_pass(**x)).map(|&axis| vec![axis]);
    // A loop's speed is set by the latency of a turn, which lanes across its points always hide.
    let along = [along_outer, last_axes(&nested)].into_iter().filter(|_| !chooser.has_loop);
    let options = across
        .chain(along)
        .flat_map(|axes| [Some(chooser.plain(&axes)), chooser.side_by_side(&axes)])
        .flatten()
        .filter(|vectors| !vectors.lanes.is_empty())
        .chain((!chooser.has_loop).then(Vectors::default));
    let priced = options.map(|vectors| (chooser.shared_time(&vectors), vectors));
    priced.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, vectors)| vectors).unwrap_or_default()
}

struct Chooser<'a> {
    kernel: &'a Kernel,
    axes: Vec<Axis>,
    passes: Vec<Pass>,
    has_loop: bool,
}

impl<'a> Chooser<'a> {
    fn new(kernel: &'a Kernel) -> Self {
        let has_loop = kernel.recurrences().next().is_some();
        Self { kernel, axes: kernel.axes(), passes: kernel.passes(), has_loop }
    }

    /// Wider vectors hide latency, until their values no longer fit in registers. A loop's vector
    /// goes on until its last lane is done, so it stays narrow.
    fn plain(&self, axes: &[Axis]) -> Vectors {
        let (kernel, nodes) = (self.kernel, &self.kernel.nodes);
        let weight: usize = nodes.iter().map(|(_, node)| weight(node)).sum();
        let is_light = weight <= if is_wide() { 600 } else { 12 } && kernel.stores.len() <= 8;
        let has_doubles =
            nodes.iter().any(|(id, x)| matches!(x, Node::Apply(..)) && nodes.dtype(id).size() == 8);
        let state = self.passes.iter().map(|pass| state_bytes(kernel, pass) / 4).max().unwrap_or(0);
        let registers = match state {
            _ if 2 * state > STATE_REGISTERS => 1,
            _ if 4 * state > STATE_REGISTERS || !is_light || self.has_loop || has_doubles => 2,
            // Along a pass, each register of a pair has an index of its own as well.
            _ if state > 1 && self.passes.iter().any(|pass| axes.contains(&pass.last_axis())) => 2,
            _ => 4,
        };
        // Lanes that each walk a row of their own would evict each other from an eight-way cache.
        let walks_rows = |axis: Axis| {
            let moves = |index: &Index| kernel.recurrences().any(|x| index.axes().contains(x.axis));
            let is_apart = |index: &Index| index.stride(axis).is_some_and(|k| k.abs() > 1);
            kernel.loads().any(|(_, index)| moves(index) && is_apart(index))
        };
        // Lanes that are apart take several registers each to put together.
        let is_apart = |axis: Axis| {
            kernel.loads().any(|(_, index)| {
                !matches!(index.stride(axis), Some(0 | 1))
                    && self.passes.iter().all(|pass| kernel.unrolls(volume(&pass.axes)))
            })
        };
        let most = |axis| match axis {
            _ if walks_rows(axis) => 8,
            _ if is_apart(axis) => registers.min(2) * register_lanes(),
            _ => registers * register_lanes(),
        };
        let lanes = axes.iter().filter_map(|&axis| self.widest(axis, most(axis))).collect();
        Vectors { lanes, inner: Lanes::new() }
    }

    /// For passes that lie along their own axis in memory: a register of state for each lane.
    fn side_by_side(&self, axes: &[Axis]) -> Option<Vectors> {
        let (kernel, outer) = (self.kernel, AxisSet::of(axes));
        let is_contiguous = |pass: &&Pass| {
            let (own, axis) = (AxisSet::of(&pass.axes), pass.last_axis());
            !(pass.free & outer).is_empty()
                && !outer.contains(axis)
                && !kernel.row.contains(&axis)
                && axis.size >= register_lanes()
                && self.passes.iter().all(|other| (other.free & own).is_empty())
                && kernel.heaviest_load(&pass.axes).is_some_and(|x| x.stride(axis) == Some(1))
        };
        let passes: Vec<&Pass> = self.passes.iter().filter(is_contiguous).collect();
        let state = passes.iter().map(|pass| state_bytes(kernel, pass) / 4).max()?;
        let most = if self.has_loop { 0 } else { STATE_REGISTERS / state };
        Some(Vectors {
            lanes: axes.iter().filter_map(|&axis| self.widest(axis, most)).collect(),
            inner: passes.iter().map(|pass| (pass.last_axis(), register_lanes())).collect(),
        })
    }

    fn widest(&self, axis: Axis, most: usize) -> Option<(Axis, usize)> {
        let options = [32, 16, 8, 4].into_iter().filter(|&lanes| lanes <= most.min(axis.size));
        let time = |&lanes: &usize| self.share(axis, lanes) * (1.0 + 2.0 / lanes as f64);
        options.min_by(|a, b| time(a).total_cmp(&time(b))).map(|lanes| (axis, lanes))
    }

    /// The time that vectors take over an axis, as a share of the time one by one, as its end goes.
    fn share(&self, axis: Axis, lanes: usize) -> f64 {
        let (each, rest) = (1.0 / register_lanes().min(lanes) as f64, axis.size % lanes);
        let last = match rest {
            0 => 0.0,
            _ if self.kernel.is_repeatable() => lanes as f64 * each,
            _ => rest as f64,
        };
        ((axis.size - rest) as f64 * each + last) / axis.size as f64
    }

    /// [`Self::time`], and more if the lanes use up points that threads could have shared. Lanes
    /// that are neighbours in memory are worth that, since a long pass is then split.
    fn shared_time(&self, vectors: &Vectors) -> f64 {
        let (kernel, time) = (self.kernel, self.time(vectors));
        let is_apart = |&&(axis, _): &&(Axis, usize)| {
            kernel.parallel.contains(&axis)
                && kernel.loads().all(|(_, x)| x.stride(axis) != Some(1))
        };
        let Some(&(_, lanes)) = vectors.lanes.iter().find(is_apart) else { return time };
        let wanted = (time / GRAIN as f64).min(TASKS as f64 / 2.0);
        time * (wanted / volume(&kernel.parallel).div_ceil(lanes) as f64).clamp(1.0, 2.0)
    }

    /// The kernel's running time, in scalar operations.
    fn time(&self, vectors: &Vectors) -> f64 {
        let kernel = self.kernel;
        let points = |axes: AxisSet| volume(&axes.select(&self.axes)) as f64;
        let among =
            |lanes: &Lanes, axes: AxisSet| lanes.iter().copied().find(|x| axes.contains(x.0));
        let vector = |axes| among(&vectors.inner, axes).or(among(&vectors.lanes, axes));
        let share = |axes| vector(axes).map_or(1.0, |(axis, lanes)| self.share(axis, lanes));
        let is_unrolled = |pass: &Pass| kernel.unrolls(volume(&pass.axes));
        // What depends on a loop that is not unrolled is done again each time that loop runs.
        let turns = |axes: AxisSet| {
            let encloses =
                |pass: &&Pass| !(axes & AxisSet::of(&pass.axes)).is_empty() && !is_unrolled(pass);
            let all = self.passes.iter().filter(encloses).fold(axes, |axes, x| axes | x.free);
            points(all) / among(&vectors.lanes, all - axes).map_or(1.0, |(_, lanes)| lanes as f64)
        };
        let access = |index: &Index, is_in_quads: &dyn Fn(i64) -> bool| {
            let each = match vector(index.axes()).map(|(axis, _)| index.stride(axis)) {
                None | Some(Some(1)) => share(index.axes()),
                Some(Some(stride)) if is_in_quads(stride) => 4.0 * share(index.axes()),
                Some(Some(stride)) => 1.25 + (stride.abs() as f64 / 64.0).min(2.0),
                // A gather has its indices in a vector. A division is done for each lane.
                Some(None) if index.subexpressions().len() == 1 => 1.5,
                Some(None) => 8.0,
            };
            turns(index.axes()) * each
        };
        let unrolls = |axis| self.passes.iter().any(|x| x.axes == [axis] && is_unrolled(x));
        let compute = kernel.nodes.iter().map(|(id, node)| {
            let (free, weight) = (kernel.nodes.free(id), weight(node) as f64);
            match *node {
                Node::Load(slot, ref index, dtype) => access(index, &|stride| {
                    kernel.quad_run((slot, index, dtype), stride, unrolls).is_some()
                }),
                Node::Reduce(ref reduction) => {
                    let (own, each) =
                        (AxisSet::of(&reduction.axes), free | AxisSet::of(&reduction.axes));
                    let merges = match (vector(free), vector(own)) {
                        (_, None) => 0.0,
                        (Some(_), _) => 2.0,
                        (None, _) => 8.0,
                    };
                    weight * (points(each) * share(each) + points(free) * merges)
                }
                _ => weight * points(free) * share(free),
            }
        });
        let stores = kernel.stores.iter().map(|store| {
            access(&store.index, &|stride| kernel.quad_group(store, stride).is_some())
        });
        compute.chain(stores).sum()
    }
}

fn weight(node: &Node) -> usize {
    match node {
        Node::Constant(_)
        | Node::Argument(..)
        | Node::Part(..)
        | Node::Recur(_)
        | Node::State { .. } => 0,
        Node::Index(..) | Node::Load(..) => 1,
        Node::Apply(op, _) => cost(*op),
        Node::Reduce(reduction) => 2 * reduction.elements.len(),
    }
}
