//! The batching rule of every reduction, `pargmax` included.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Reduce, ReduceOp};
use traxis_primitives::{Axes, Axis};

use super::{Batched, Batcher, shifted};

impl Batcher<'_> {
    /// The operand stays where it is. The map's name becomes the position of the batch axis, in
    /// the same place in the list, so an index over several axes keeps its order.
    pub(super) fn reduce(&mut self, reduce: &Reduce, x: Batched) -> Result<Batched> {
        let name = Axis::Named(self.axis.clone());
        let Some(batch_axis) = x.axis else { return self.reduce_shared(reduce, x, &name) };
        let resolve = |axis: &Axis| match axis {
            Axis::Position(position) => Axis::Position(shifted(*position, batch_axis)),
            _ if *axis == name => Axis::Position(batch_axis),
            Axis::Named(_) => axis.clone(),
        };
        let batched = Reduce { op: reduce.op, axes: reduce.axes.iter().map(resolve).collect() };
        let reduced = batched.positions();
        let removed_before = reduced.iter().filter(|&&axis| axis < batch_axis).count();
        Ok(Batched {
            value: self.builder.single(batched, &[x.value])?,
            axis: (!reduced.contains(&batch_axis)).then(|| batch_axis - removed_before),
        })
    }

    /// A reduction over the map's axis of a value that all its lanes share.
    fn reduce_shared(&mut self, reduce: &Reduce, x: Batched, name: &Axis) -> Result<Batched> {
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
        let axes: Axes = reduce.axes.iter().filter(|&axis| axis != name).cloned().collect();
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
