//! Chooses a kernel's loops on the CPU: their order, whether accumulators are tiled, and how the
//! work divides into tasks. No choice depends on the number of threads, so neither do the bits of
//! any result.

use super::unroll::unrolling;
use super::vectors::{self, Vectors, register_lanes, state_bytes};
use crate::code::Stream;
use crate::kernel::{Axis, AxisSet, Index, Kernel, Pass, volume};

/// The work of one task, in operations on single elements.
pub(super) const GRAIN: usize = 1 << 15;
/// Less work than this is not worth waking a thread for.
const SHARED: usize = 1 << 17;
/// A reduction with fewer tasks than this is split, if it is large enough.
pub(super) const TASKS: usize = 32;
/// A tile of accumulators takes at most half of a first-level cache.
const TILE_BYTES: usize = 1 << 14;
/// The rows that a tile takes in for each load and store of its accumulators.
pub(super) const TILE_ROWS: usize = 4;
/// The most terms of a float sum that one kernel adds for one result, in tiles and otherwise.
const TILED_TERMS: usize = 1 << 10;
const TERMS: usize = 1 << 16;
/// A transposition goes through blocks of this side, whose lines and pages stay cached.
pub(super) const SQUARED_BLOCK: usize = 64;
/// Results of this many bytes, with as many of operands, do not stay in a last-level cache.
pub(crate) const STREAMED: usize = 14 << 20;

/// A pass whose input is contiguous across its results. It is read row by row into a tile of
/// accumulators, since walking down single columns would waste the caches.
pub(super) struct Tiling {
    pub pass: Pass,
    pub width: usize,
}

/// What runs over part of the last parallel axis, in place of the kernel.
pub(super) struct Piece {
    pub start: usize,
    pub kernel: Kernel,
    pub vectors: Vectors,
}

pub(super) struct Shape {
    pub kernel: Kernel,
    /// The parallel axes, outermost first.
    pub order: Vec<Axis>,
    pub vectors: Vectors,
    pub pieces: Vec<Piece>,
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
        let mut kernel = kernel.clone();
        while let Some((axis, points)) = unrolling(&kernel) {
            kernel = kernel.unroll(axis, points);
        }
        let piece = |(start, kernel)| Piece { start, vectors: vectors::choose(&kernel), kernel };
        let pieces: Vec<Piece> = kernel.pieces().into_iter().flatten().map(piece).collect();
        let mut order = kernel.parallel.clone();
        let (last, squared) =
            (order.last().copied(), kernel.transposed_axis().filter(|_| pieces.is_empty()));
        order.sort_by_key(|&axis| (Some(axis) == last, Some(axis) == squared));
        let vectors = match squared.and(last) {
            Some(last) => Vectors { lanes: vec![(last, register_lanes())], inner: vec![] },
            None if pieces.is_empty() => vectors::choose(&kernel),
            None => Vectors::default(),
        };
        let lanes = &vectors.lanes;
        let tiling = lanes.first().and_then(|&(axis, lanes)| tiling(&kernel, axis, lanes));
        if tiling.is_some() {
            order.sort_by_key(|&axis| axis == lanes[0].0);
        }
        let work = vectors::work(&kernel);
        let points = match work < SHARED {
            true => volume(&order),
            false => GRAIN.div_ceil((work / volume(&order)).max(1)),
        };
        let points = points.max(tiling.as_ref().map_or(1, |tiling| tiling.width));
        // A task has all the lanes of a vector.
        let is_vector = |axis: &Axis| lanes.iter().any(|x| x.0 == *axis) || Some(*axis) == squared;
        let deepest = order.iter().position(is_vector).map_or(order.len(), |axis| axis + 1);
        let cut = (0..deepest).rfind(|&axis| volume(&order[axis..]) >= points).unwrap_or(0);
        let (block, tasks) = order.get(cut).map_or((1, 1), |&axis| {
            let multiple = lanes.iter().find(|x| x.0 == axis).map_or(1, |(_, lanes)| *lanes);
            let multiple = if Some(axis) == squared { SQUARED_BLOCK } else { multiple };
            let block = points.div_ceil(volume(&order[cut + 1..])).next_multiple_of(multiple);
            (block, volume(&order[..cut]) * axis.size.div_ceil(block))
        });
        let is_squared = squared.is_some();
        Self { kernel, order, vectors, pieces, tiling, is_squared, cut, block, tasks, work }
    }

    /// How `kernel`, which is this one or a piece of it, streams its results, if it does.
    pub fn stream<'a>(&self, kernel: &'a Kernel) -> Option<Stream<'a>> {
        let axis = *kernel.row.last().or(kernel.parallel.last())?;
        let moving = || kernel.stores.iter().filter(|store| store.index.axes().contains(axis));
        let sizes = || moving().map(|store| kernel.nodes.dtype(store.value).size());
        let (index, points) = (&moving().next()?.index, volume(&self.order) * volume(&kernel.row));
        let stream = Stream { axis, index };
        // Only whole cache lines gain, so the ends of a row must be rare or be followed on from.
        let is_dense = index.range().1 - index.range().0 + 1 == points as i64;
        let written = points * sizes().sum::<usize>();
        let reach = |(_, x): (_, &Index)| ((x.range().1 - x.range().0) as usize + 1).min(points);
        let read = 4 * kernel.loads().map(reach).max().unwrap_or(0);
        let streams = written >= STREAMED
            && written + read >= 2 * STREAMED
            && (axis.size >= 512 || is_dense && stream.is_aligned(32))
            && index.stride(axis) == Some(1)
            && moving().all(|store| store.is_plain() && store.index == *index)
            && sizes().all(|size| size >= 4)
            && kernel.is_repeatable()
            && !(kernel.is_serial() || self.is_squared || self.tiling.is_some());
        streams.then_some(stream)
    }
}

/// Into how many chunks to cut the streamed pass: for threads to share, or for a sum's accuracy.
pub(crate) fn chunks(kernel: &Kernel) -> usize {
    let Some(pass) = kernel.streamed_pass() else { return 1 };
    let (shape, count) = (Shape::new(kernel), volume(&pass.axes));
    // With no other points, a task runs several chunks side by side.
    let wanted = if kernel.parallel.is_empty() { 8 * TASKS } else { TASKS };
    let tasks = if shape.work < 2 * SHARED { 1 } else { wanted.min(shape.work / (2 * GRAIN)) };
    // Long chunks keep the partial results small beside the input.
    let for_threads = (tasks / shape.tasks).min(count / 64);
    let terms = if shape.tiling.is_some() { TILED_TERMS } else { TERMS };
    let for_accuracy = if kernel.rounds(&pass) { count.div_ceil(terms) } else { 1 };
    for_threads.max(for_accuracy)
}

fn tiling(kernel: &Kernel, axis: Axis, lanes: usize) -> Option<Tiling> {
    let pass = kernel.streamed_pass().filter(|pass| pass.free == AxisSet::of(&kernel.parallel))?;
    let load = kernel.heaviest_load(&pass.axes)?;
    // Registers do better where the rows of one vector stay in the first-level cache for the next.
    let reach = |axis: &Axis| load.stride(*axis).map(|k| k.unsigned_abs() as usize * axis.size);
    let is_near = pass.axes.iter().all(|axis| reach(axis).is_some_and(|x| 4 * x <= TILE_BYTES));
    let tiles = axis.size.div_ceil((TILE_BYTES / state_bytes(kernel, &pass)).max(lanes));
    let width = axis.size.div_ceil(tiles).next_multiple_of(lanes);
    let is_across = load.stride(axis) == Some(1) && kernel.parallel.contains(&axis);
    (is_across && !is_near && axis.size > lanes).then_some(Tiling { pass, width })
}
