//! A scatter of many updates into a small array, for devices that apply updates one after another.
//!
//! The updates are cut into chunks that threads can share, each with an array of its own, and those
//! are then combined in order. The chunks depend on shapes alone, and so do the bits of a sum.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Coordinate, Scatter, Span};
use traxis_primitives::{Atom, Builder};

/// The most chunks, and the fewest updates in each.
const CHUNKS: usize = 16;
const UPDATES: usize = 1 << 15;
/// A chunk has this many updates for each element of its array, which pays for filling it.
const DENSITY: usize = 16;

/// What stands for `scatter`, or `None` if it stays.
pub(super) fn rule(
    builder: &mut Builder,
    scatter: &Scatter,
    operands: &[Atom],
) -> Result<Option<Atom>> {
    let types = builder.types_of(operands);
    let (array, updates) = (&types[0], &types[1]);
    let is_serial = |axis: &usize| {
        scatter.colliding_axes(&types).contains(axis)
            && scatter.coordinates.iter().all(|coordinate| coordinate.along() != Some(*axis))
    };
    let axis = updates.shape.iter().position(|&extent| extent > 1).filter(is_serial);
    // A product of chunks could overflow where that of the updates in order does not.
    let op = scatter.op.filter(|&op| op != BinaryOp::Mul);
    let monoid = op.and_then(|op| Some((op, op.neutral(array.dtype)?)));
    let (Some(axis), Some((op, identity))) = (axis, monoid) else { return Ok(None) };
    let extent = updates.shape[axis];
    let most = (updates.size() / (DENSITY * array.size()).max(UPDATES)).min(CHUNKS).min(extent);
    if most < 2 {
        return Ok(None);
    }
    let chunks = 1 << most.ilog2();
    let (length, whole) = (extent / chunks, extent / chunks * chunks);

    let empty = builder.full(&array.with_axis(0, chunks).shape, identity)?;
    let (mut chunked, mut rest) = (vec![empty], vec![operands[0]]);
    for (&x, ty) in operands.iter().zip(&types).skip(1) {
        let (cut, left) = match ty.shape.get(axis) {
            None => (x, x),
            Some(1) => (builder.insert_axis(x, axis, 1)?, x),
            Some(_) => {
                let most = builder.slice_axis(x, axis, Span::new(0, whole))?;
                let left = builder.slice_axis(x, axis, Span::new(whole, extent - whole))?;
                (builder.split_axis(most, axis, &[chunks, length])?, left)
            }
        };
        chunked.push(cut);
        rest.push(left);
    }
    let moved = scatter.coordinates.iter().map(|x| x.map_axis(|x| x + usize::from(x > axis)));
    let coordinates = [Coordinate::Along(axis)].into_iter().chain(moved).collect();
    let partials = builder.single(Scatter { coordinates, ..*scatter }, &chunked)?;
    for chunk in 0..chunks {
        let partial = builder.slice_axis(partials, 0, Span::new(chunk, 1))?;
        let partial = builder.reshape(partial, &array.shape)?;
        rest[0] = builder.binary(op, rest[0], partial)?;
    }
    builder.single(scatter.clone(), &rest).map(Some)
}
