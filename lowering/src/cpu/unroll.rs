//! Chooses the points that a kernel does together, each with code of its own.

use crate::kernel::{Axis, Kernel, Pass, SHARING, SHORT, volume};

/// An axis shorter than this does not fill a vector.
const VECTOR: usize = 8;
/// The most stores and nodes after unrolling.
const STORES: usize = 32;
const NODES: usize = 1500;
/// An operand with more elements than this does not stay in the first-level cache.
const CACHED: usize = 1 << 13;

/// The next axis to unroll, and how many of its points.
pub(super) fn unrolling(kernel: &Kernel) -> Option<(Axis, usize)> {
    let (axes, passes) = ([&kernel.parallel[..], &kernel.row].concat(), kernel.passes());
    let fits = |&(axis, points): &(Axis, usize)| {
        points * kernel.stores.len() <= STORES
            && points * kernel.nodes.len() <= NODES
            && axes.iter().any(|&other| other != axis && other.size >= VECTOR)
            && !passes.iter().any(|pass| pass.is_ended_by(axis))
    };
    let short = short_axis(kernel, &axes, &passes).map(|axis| (axis, axis.size));
    let options = short.into_iter().chain(axes.iter().filter_map(|&x| sharing(kernel, x, &passes)));
    options.filter(|_| !kernel.is_serial()).find(fits)
}

/// The last axis, if it is so short that vectors should run across the points before it.
fn short_axis(kernel: &Kernel, axes: &[Axis], passes: &[Pass]) -> Option<Axis> {
    // The four columns of a small product are a vector as they are.
    let is_vector = |&axis: &Axis| {
        axis.size == 4
            && passes.iter().any(|pass| volume(&pass.axes) <= SHORT && pass.free.contains(axis))
            && kernel.stores.iter().all(|store| store.index.stride(axis) == Some(1))
            && kernel.loads().all(|(_, index)| matches!(index.stride(axis), Some(0 | 1)))
    };
    axes.iter().copied().rfind(|axis| !is_vector(axis)).filter(|axis| axis.size < VECTOR)
}

/// A few points of `axis`, if all of them read the same large operand, as the rows of a product do.
fn sharing(kernel: &Kernel, axis: Axis, passes: &[Pass]) -> Option<(Axis, usize)> {
    let pass = kernel.streamed_pass().filter(|_| passes.len() == 1 && kernel.stores.len() == 1)?;
    let read = kernel.heaviest_load(&pass.axes)?.axes();
    let is_large = axis.size <= SHARING || volume(&read.select(&kernel.axes())) > CACHED;
    (is_large && !read.contains(axis)).then_some((axis, rows_together(axis.size)?))
}

/// How many of these rows to do at a time: a divisor, of which four suits the registers best.
pub(crate) fn rows_together(rows: usize) -> Option<usize> {
    [4, 3, 5, 2, 7].into_iter().find(|&together| rows.is_multiple_of(together))
}
