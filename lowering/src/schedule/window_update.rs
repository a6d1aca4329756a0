//! An update of most of an array, at a place that is known: a choice between two arrays, which fuses.
//!
//! Such updates are usually computed from the array itself, as in a step of a stencil, so updating
//! in place would start with a copy.

use anyhow::Result;
use traxis_primitives::ops::{Assemble, Coordinate, Padding, Scatter};
use traxis_primitives::{Atom, Builder, Scalar};

/// What stands for `scatter`, or `None` if it stays.
pub(super) fn rule(
    builder: &mut Builder,
    scatter: &Scatter,
    operands: &[Atom],
) -> Result<Option<Atom>> {
    let (array, updates) = (builder.type_of(operands[0]), builder.type_of(operands[1]));
    let mut starts = operands[2..].iter();
    let edges = |(axis, &coordinate): (usize, &Coordinate)| {
        let start = if coordinate.is_indexed() { starts.next()?.literal()?.to_i128() } else { 0 };
        let low = usize::try_from(start).ok().filter(|_| coordinate.along() == Some(axis))?;
        let high = (array.shape[axis] - updates.shape[axis]).checked_sub(low)?;
        Some(Padding { low, high, interior: 0 })
    };
    let padding: Option<Vec<Padding>> = scatter.coordinates.iter().enumerate().map(edges).collect();
    let is_most = updates.rank() == array.rank() && 2 * updates.size() > array.size();
    let Some(padding) = padding.filter(|_| is_most) else { return Ok(None) };

    let (pad, all) = (Assemble::Pad(padding), builder.full(&updates.shape, Scalar::from(true))?);
    let is_inside = builder.single(pad.clone(), &[all, Scalar::from(false).into()])?;
    let mut new = builder.single(pad, &[operands[1], Scalar::zero(array.dtype).into()])?;
    if let Some(op) = scatter.op {
        new = builder.binary(op, operands[0], new)?;
    }
    builder.select(is_inside, new, operands[0]).map(Some)
}
