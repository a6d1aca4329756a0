//! Chooses a kernel's loops on the CPU: which axes are vectors, whether accumulators are tiled,
//! and how the work divides into tasks. No choice depends on the number of threads, so neither do
//! the bits of any result.

use crate::code::{Lanes, SQUARED_NODES, cost};
use crate::kernel::{Axis, AxisSet, Index, Kernel, Node, Pass, volume};

/// The work of one task, in operations on single elements. Less is not worth waking a thread for.
const GRAIN: usize = 1 << 16;
/// A reduction with fewer tasks than this is split, if it is large enough.
const TASKS: usize = 32;
/// A tile of accumulators takes at most half of a first-level cache.
const TILE_BYTES: usize = 1 << 14;
/// The rows that a tile takes in for each load and store of its accumulators.
pub(super) const TILE_ROWS: usize = 4;
/// The most terms of a float sum that one kernel adds for one result, in tiles and otherwise.
const TILED_TERMS: usize = 1 << 10;
const TERMS: usize = 1 << 16;

/// A pass whose input is contiguous across its results. It is read row by row into a tile of
/// accumulators, since walking down single columns would waste the caches.
pub(super) struct Tiling {
    pub pass: Pass,
    pub width: usize,
}

pub(super) struct Shape {
    /// The parallel axes, outermost first.
    pub order: Vec<Axis>,
    pub lanes: Lanes,
    /// Tiles run along the last axis of `order`.
    pub tiling: Option<Tiling>,
    /// Whether the last two axes of `order` go a square at a time, since an operand is transposed.
    pub is_squared: bool,
    /// A task is one point of the axes before `order[cut]`, and `block` points of that axis.
    pub cut: usize,
    pub block: usize,
    pub tasks: usize,
    /// The operations of the whole kernel.
    work: usize,
}

impl Shape {
    pub fn new(kernel: &Kernel) -> Self {
        let (squared, mut order) = (transposed_axis(kernel), kernel.parallel.clone());
        let last = order.last().copied();
        order.sort_by_key(|&axis| (Some(axis) == last, Some(axis) == squared));
        let lanes = squared
            .and(last)
            .map_or_else(|| choose_lanes(kernel), |last| vec![(last, register_lanes())]);
        let tiling = lanes.first().and_then(|&(axis, lanes)| tiling(kernel, axis, lanes));
        if tiling.is_some() {
            order.sort_by_key(|&axis| axis == lanes[0].0);
        }
        let work = estimate(kernel, &Lanes::new()) as usize;
        let points = GRAIN.div_ceil((work / volume(&order)).max(1));
        let points = points.max(tiling.as_ref().map_or(1, |tiling| tiling.width));
        let cut = (0..order.len() - usize::from(squared.is_some()))
            .rfind(|&axis| volume(&order[axis..]) >= points)
            .unwrap_or(0);
        let (block, tasks) = order.get(cut).map_or((1, 1), |&axis| {
            let multiple =
                lanes.iter().find(|(other, _)| *other == axis).map_or(1, |(_, lanes)| *lanes);
            // Two squares use all of a cache line.
            let multiple = if Some(axis) == squared { 16 } else { multiple };
            let block = points.div_ceil(volume(&order[cut + 1..])).next_multiple_of(multiple);
            (block, volume(&order[..cut]) * axis.size.div_ceil(block))
        });
        Self { order, lanes, tiling, is_squared: squared.is_some(), cut, block, tasks, work }
    }
}

/// Into how many chunks to cut the streamed pass: for threads to share, or for a sum's accuracy.
pub(crate) fn chunks(kernel: &Kernel) -> usize {
    let Some(pass) = kernel.streamed_pass() else { return 1 };
    let (shape, count) = (Shape::new(kernel), volume(&pass.axes));
    // Long chunks keep the partial results small beside the input.
    let for_threads = (TASKS.min(shape.work / GRAIN) / shape.tasks).min(count / 64);
    let terms = if shape.tiling.is_some() { TILED_TERMS } else { TERMS };
    let for_accuracy = if kernel.rounds(&pass) { count.div_ceil(terms) } else { 1 };
    for_threads.max(for_accuracy)
}

/// In a kernel with no loops of its own, the axis along which an operand lies in memory, if that is
/// not the last.
fn transposed_axis(kernel: &Kernel) -> Option<Axis> {
    let (&last, outer) = kernel.parallel.split_last()?;
    let is_plain = kernel.row.is_empty() && !kernel.is_serial() && kernel.passes().is_empty();
    let is_across = |axis: &Axis| {
        kernel.nodes.iter().any(|(_, node)| {
            matches!(node, Node::Load(_, index, dtype)
                if dtype.size() == 4 && index.stride(*axis) == Some(1) && index.stride(last).is_some_and(|k| k.abs() >= 16))
        })
    };
    let fits = is_plain && kernel.nodes.len() <= SQUARED_NODES && last.size >= 16;
    outer.iter().copied().filter(|axis| fits && axis.size >= 16).find(is_across)
}

fn tiling(kernel: &Kernel, axis: Axis, lanes: usize) -> Option<Tiling> {
    let pass = kernel.streamed_pass().filter(|pass| pass.free == AxisSet::of(&kernel.parallel))?;
    let is_across = kernel.heaviest_load(&pass.axes)?.stride(axis) == Some(1);
    let elements = pass.reductions.iter().flat_map(|&id| &kernel.nodes.reduction(id).elements);
    let bytes: usize = elements.map(|&id| kernel.nodes.dtype(id).size().max(4)).sum();
    let tiles = axis.size.div_ceil((TILE_BYTES / bytes).max(lanes));
    let width = axis.size.div_ceil(tiles).next_multiple_of(lanes);
    (is_across && kernel.parallel.contains(&axis) && axis.size > lanes)
        .then_some(Tiling { pass, width })
}

/// The cheapest of: lanes across one parallel axis, along the outer loops, or along the innermost.
fn choose_lanes(kernel: &Kernel) -> Lanes {
    let (outer, nested) = kernel.outer_and_nested_passes();
    let last_axes = |passes: &[Pass]| {
        passes.iter().filter_map(|pass| pass.axes.last()).copied().collect::<Vec<_>>()
    };
    let along_outer =
        [last_axes(&outer), kernel.row.last().copied().into_iter().collect()].concat();
    let across = kernel.parallel.iter().rev().map(|&axis| vec![axis]);
    // A loop's speed is set by the latency of a turn, which lanes across its points always hide.
    let has_loop = kernel.recurrences().next().is_some();
    let candidates =
        across.chain([along_outer, last_axes(&nested)].into_iter().filter(|_| !has_loop));

    // Wider vectors hide latency, until their values no longer fit in registers. A loop's vector
    // goes on until its last lane is done, so it stays narrow.
    let weight: usize = kernel.nodes.iter().map(|(_, node)| weight(node)).sum();
    let is_light = weight <= if super::is_wide() { 600 } else { 12 };
    let has_doubles = kernel
        .nodes
        .iter()
        .any(|(id, node)| matches!(node, Node::Apply(..)) && kernel.nodes.dtype(id).size() == 8);
    let widest = register_lanes() * if is_light && !has_loop && !has_doubles { 4 } else { 2 };
    // Lanes that each walk a row of their own would evict each other from an eight-way cache.
    let walks_rows = |axis: Axis| {
        let moves = |index: &Index| kernel.recurrences().any(|x| index.axes().contains(x.axis));
        kernel
            .loads()
            .any(|(_, index)| moves(index) && index.stride(axis).is_some_and(|k| k.abs() > 1))
    };
    let with_lanes = |axis: Axis| {
        let most = axis.size.min(if walks_rows(axis) { 8 } else { widest });
        let options = [32, 16, 8, 4].into_iter().filter(|&lanes| lanes <= most);
        let time = |&lanes: &usize| share_of_time(axis, lanes) * (1.0 + 2.0 / lanes as f64);
        options.min_by(|a, b| time(a).total_cmp(&time(b))).map(|lanes| (axis, lanes))
    };
    let options = candidates.map(|axes| axes.into_iter().filter_map(with_lanes).collect::<Lanes>());
    let priced = options
        .filter(|lanes| !lanes.is_empty())
        .chain((!has_loop).then(Lanes::new))
        .map(|lanes| (estimate(kernel, &lanes), lanes));
    priced.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, lanes)| lanes).unwrap_or_default()
}

/// The 32-bit lanes of one register.
pub(super) fn register_lanes() -> usize {
    if super::is_wide() { 8 } else { 4 }
}

/// The time that vectors take over an axis, as a share of the time one by one, as its tail goes.
fn share_of_time(axis: Axis, lanes: usize) -> f64 {
    let each = 1.0 / register_lanes().min(lanes) as f64;
    each + (1.0 - each) * (axis.size % lanes) as f64 / axis.size as f64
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

/// The kernel's running time with these lanes, in scalar operations.
fn estimate(kernel: &Kernel, lanes: &Lanes) -> f64 {
    let all = kernel.axes();
    let points = |axes: AxisSet| volume(&axes.select(&all)) as f64;
    let vector = |axes: AxisSet| lanes.iter().find(|(axis, _)| axes.contains(*axis));
    let share =
        |axes: AxisSet| vector(axes).map_or(1.0, |&(axis, lanes)| share_of_time(axis, lanes));
    // What depends on a loop that is not unrolled is done again each time that loop runs.
    let passes = kernel.passes();
    let repeated = |axes: AxisSet| {
        let encloses = |pass: &&Pass| {
            !(axes & AxisSet::of(&pass.axes)).is_empty() && !kernel.unrolls(volume(&pass.axes))
        };
        passes.iter().filter(encloses).fold(axes, |axes, pass| axes | pass.free)
    };
    let access = |index: &Index| {
        let each = match vector(index.axes()).map(|(axis, _)| index.stride(*axis)) {
            None | Some(Some(1)) => share(index.axes()),
            Some(Some(stride)) => 1.25 + (stride.abs() as f64 / 64.0).min(2.0),
            Some(None) => 8.0,
        };
        let axes = repeated(index.axes());
        points(axes) * if vector(index.axes()).is_some() { each } else { share(axes) }
    };
    let compute = kernel.nodes.iter().map(|(id, node)| {
        let (free, weight) = (kernel.nodes.free(id), weight(node) as f64);
        match node {
            Node::Load(_, index, _) => access(index),
            Node::Reduce(reduction) => {
                let (own, each) =
                    (AxisSet::of(&reduction.axes), free | AxisSet::of(&reduction.axes));
                let merges =
                    if vector(free).is_none() && vector(own).is_some() { 8.0 } else { 0.0 };
                weight * (points(each) * share(each) + points(free) * merges)
            }
            _ => weight * points(free) * share(free),
        }
    });
    compute.chain(kernel.stores.iter().map(|store| access(&store.index))).sum()
}
