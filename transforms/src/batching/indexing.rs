//! The batching rules of primitives that place elements: concatenate, pad, gather and scatter.

use anyhow::Result;
use traxis_primitives::ops::{Assemble, Coordinate, Gather, Padding, Scatter};
use traxis_primitives::{Atom, Scalar};

use super::{Batched, Batcher, shifted};

impl Batcher<'_> {
    pub(super) fn assemble(&mut self, op: &Assemble, operands: &[Batched]) -> Result<Batched> {
        let padding = match op {
            Assemble::Concatenate(axis) => {
                let (batch_axis, parts) = self.align(operands)?;
                let whole = self
                    .builder
                    .single(Assemble::Concatenate(shifted(*axis, batch_axis)), &parts)?;
                return Ok(Batched::along(batch_axis, whole));
            }
            Assemble::Pad(padding) => padding,
        };
        let (batch_axis, x) = self.align(&operands[..1])?;
        let (mut padding, value) = (padding.clone(), operands[1]);
        padding.insert(batch_axis, Padding::default());
        let pad = Assemble::Pad(padding);
        if value.axis.is_none() {
            return Ok(Batched::along(batch_axis, self.builder.single(pad, &[x[0], value.value])?));
        }
        // Each lane pads with its own value, wherever a padded mask says.
        let ty = self.builder.type_of(x[0]);
        let inside = self.builder.full(&ty.shape, Scalar::from(true))?;
        let inside = self.builder.single(pad.clone(), &[inside, Scalar::from(false).into()])?;
        let padded = self.builder.single(pad, &[x[0], Scalar::zero(ty.dtype).into()])?;
        let values = self.builder.broadcast(
            value.value,
            &self.builder.type_of(padded).shape,
            &[batch_axis],
        )?;
        Ok(Batched::along(batch_axis, self.builder.select(inside, padded, values)?))
    }

    /// The lanes become the first axis of the space. The array stays as it is.
    pub(super) fn gather(&mut self, gather: &Gather, operands: &[Batched]) -> Result<Batched> {
        let mut space = gather.space.clone();
        space.insert(0, self.axis.size);
        let arguments =
            [vec![operands[0].value], self.indices(&operands[1..], gather.space.len())?].concat();
        let coordinates = widen(&gather.coordinates, operands[0].axis);
        Ok(Batched::along(0, self.builder.single(Gather { coordinates, space }, &arguments)?))
    }

    /// As for a gather, except that each lane needs an array of its own.
    pub(super) fn scatter(&mut self, scatter: &Scatter, operands: &[Batched]) -> Result<Batched> {
        let (batch_axis, mut arguments) = self.align(&operands[..1])?;
        arguments.push(self.place(operands[1], 0)?);
        arguments.extend(self.indices(&operands[2..], self.lane_type(operands[1]).rank())?);
        let batched =
            Scatter { coordinates: widen(&scatter.coordinates, Some(batch_axis)), ..*scatter };
        Ok(Batched::along(batch_axis, self.builder.single(batched, &arguments)?))
    }

    /// Index operands for a space that had `rank` axes. Shared ones get extent 1, not copies.
    fn indices(&mut self, indices: &[Batched], rank: usize) -> Result<Vec<Atom>> {
        let index = |&index: &Batched| match (self.lane_type(index).rank(), index.axis) {
            (0, None) => Ok(index.value),
            (0, Some(_)) => {
                self.builder.reshape(index.value, &[&[self.axis.size][..], &vec![1; rank]].concat())
            }
            _ => self.lead(index),
        };
        indices.iter().map(index).collect()
    }
}

/// The coordinates once the space starts with the lanes, which the array has at `batch_axis`.
fn widen(coordinates: &[Coordinate], batch_axis: Option<usize>) -> Vec<Coordinate> {
    let mut widened: Vec<_> =
        coordinates.iter().map(|coordinate| coordinate.map_axis(|axis| axis + 1)).collect();
    batch_axis.into_iter().for_each(|axis| widened.insert(axis, Coordinate::Along(0)));
    widened
}
