//! The batching rule of every reduction, `pargmax` included.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Cumulative, Fold, Reduce, ReduceOp};
use traxis_primitives::{Axes, Axis};

use super::{Batched, Batcher, shifted};

impl Batcher<'_> {
    /// The map's name becomes the position of the batch axis, in the same place in the list, so an
    /// index over several axes keeps its order. Also gives the batch axis of the result.
    fn reduced_axes(&self, axes: &Axes, batch_axis: usize) -> (Axes, Option<usize>) {
        let resolve = |axis: &Axis| match axis {
            Axis::Position(position) => Axis::Position(shifted(*position, batch_axis)),
            Axis::Named(named) if named == self.axis => Axis::Position(batch_axis),
            Axis::Named(_) => axis.clone(),
        };
        let axes: Axes = axes.iter().map(resolve).collect();
        let removed_before =
            axes.iter().filter_map(Axis::position).filter(|&axis| axis < batch_axis).count();
        let is_reduced = axes.contains(&Axis::Position(batch_axis));
        (axes, (!is_reduced).then(|| batch_axis - removed_before))
    }

    /// The operand stays where it is, and only the list of axes changes.
    pub(super) fn reduce(&mut self, reduce: &Reduce, x: Batched) -> Result<Batched> {
        let Some(batch_axis) = x.axis else { return self.reduce_shared(reduce, x) };
        let (axes, axis) = self.reduced_axes(&reduce.axes, batch_axis);
        Ok(Batched {
            value: self.builder.single(Reduce { op: reduce.op, axes }, &[x.value])?,
            axis,
        })
    }

    pub(super) fn fold(&mut self, fold: &Fold, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (batch_axis, operands) = self.align(operands)?;
        let (axes, axis) = self.reduced_axes(&fold.axes, batch_axis);
        let results = self.builder.apply(Fold { axes, ..fold.clone() }, &operands)?;
        Ok(results.into_iter().map(|value| Batched { value, axis }).collect())
    }

    pub(super) fn cumulative(&mut self, op: Cumulative, x: Batched) -> Result<Batched> {
        let axis = shifted(op.axis, x.axis.expect("it names no axis"));
        Ok(Batched { value: self.builder.single(Cumulative { axis, ..op }, &[x.value])?, ..x })
    }

    /// A reduction over the map's axis of a value that all its lanes share.
    fn reduce_shared(&mut self, reduce: &Reduce, x: Batched) -> Result<Batched> {
        let dtype = self.lane_type(x).dtype;
        let has_closed_form = match reduce.op {
            ReduceOp::Sum => self.axis.size > 0 && dtype.accumulator() == dtype,
            ReduceOp::Value(_) => true,
            ReduceOp::Product | ReduceOp::Index(..) => false,
        };
        if !has_closed_form {
            let copies = self.place(x, 0)?;
            return self.reduce(reduce, Batched::along(0, copies));
        }
        let axes: Axes =
            reduce.axes.iter().filter(|axis| axis.named() != Some(self.axis)).cloned().collect();
        let mut value = x.value;
        if !axes.is_empty() {
            value = self.builder.single(Reduce { op: reduce.op, axes }, &[value])?;
        }
        if reduce.op == ReduceOp::Sum {
            value = self.builder.with_constant(BinaryOp::Mul, value, self.axis.size)?;
        }
        Ok(Batched::shared(value))
    }
}
