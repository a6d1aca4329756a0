//! The batching rules of the collectives that are not reductions.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Collective, CompareOp};
use traxis_primitives::{Atom, Builder, DType, NamedAxis, Primitive, Scalar, Shape, Tensor, Type};

use super::{Batched, Batcher};

/// The names of a collective on either side of the map's own.
struct Around<'a> {
    before: &'a [NamedAxis],
    after: &'a [NamedAxis],
}

impl Around<'_> {
    fn others(&self) -> Vec<NamedAxis> {
        [self.before, self.after].concat()
    }
}

fn lanes(axes: &[NamedAxis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

impl Batcher<'_> {
    pub(super) fn collective(&mut self, op: &Collective, operands: &[Batched]) -> Result<Batched> {
        let Some(place) = op.axes().iter().position(|axis| axis == self.axis) else {
            // The lanes of this map ride along as the operand's last axis.
            let last = self.lane_type(operands[0]).rank();
            let x = self.place(operands[0], last)?;
            let result = self.builder.single(op.clone(), &[x])?;
            return Ok(Batched::along(self.builder.type_of(result).rank() - 1, result));
        };
        let around = Around { before: &op.axes()[..place], after: &op.axes()[place + 1..] };
        match op {
            Collective::AxisIndex(_) => Ok(Batched::along(0, self.axis_index(&around)?)),
            Collective::AllGather(_) => Ok(Batched::shared(self.all_gather(&around, operands[0])?)),
            Collective::Permute(..) | Collective::AllToAll(_) => {
                let graph = self.builder.nested([self.lane_type(operands[0])], |builder, x| {
                    Ok(vec![by_gathering(builder, op, x[0])?])
                })?;
                Ok(self.inline(&graph, operands)?[0])
            }
        }
    }

    /// `(before * size + lane) * lanes(after) + after`
    fn axis_index(&mut self, around: &Around<'_>) -> Result<Atom> {
        let (builder, size) = (&mut *self.builder, self.axis.size);
        let mut index = builder.iota(DType::I32, &[size], 0)?;
        if !around.before.is_empty() {
            let major = builder.single(Collective::AxisIndex(around.before.to_vec()), &[])?;
            let major = builder.with_constant(BinaryOp::Mul, major, size)?;
            index = builder.binary(BinaryOp::Add, major, index)?;
        }
        if !around.after.is_empty() {
            let minor = builder.single(Collective::AxisIndex(around.after.to_vec()), &[])?;
            index = builder.with_constant(BinaryOp::Mul, index, lanes(around.after))?;
            index = builder.binary(BinaryOp::Add, index, minor)?;
        }
        Ok(index)
    }

    /// Gathers over the other names, then merges the batch axis in among them.
    fn all_gather(&mut self, around: &Around<'_>, x: Batched) -> Result<Atom> {
        let (size, shape) = (self.axis.size, self.lane_type(x).shape);
        let with = |leading: &[usize]| leading.iter().chain(&shape).copied().collect::<Shape>();
        let x = self.place(x, 0)?;
        if around.others().is_empty() {
            return Ok(x);
        }
        let (before, after) = (lanes(around.before), lanes(around.after));
        let gathered = self.builder.single(Collective::AllGather(around.others()), &[x])?;
        let split = self.builder.reshape(gathered, &with(&[before, after, size]))?;
        let ordered = self.builder.move_axis(split, 2, 1)?;
        self.builder.reshape(ordered, &with(&[before * size * after]))
    }
}

/// A permutation of lanes, as each lane picking its part from all of them. Gathering all lanes of
/// a map copies nothing, so this reads each element once.
fn by_gathering(builder: &mut Builder, op: &Collective, x: Atom) -> Result<Atom> {
    let all = builder.single(Collective::AllGather(op.axes().to_vec()), &[x])?;
    let own = builder.single(Collective::AxisIndex(op.axes().to_vec()), &[])?;
    let Collective::Permute(_, pairs) = op else { return builder.index_axis(all, 1, own) };
    if op.lanes() == 0 {
        return Ok(x);
    }
    let mut senders = vec![Scalar::from(-1); op.lanes()];
    pairs.iter().for_each(|&(from, to)| senders[to] = Scalar::from(from as i32));
    let senders = Tensor::new(&Type::new(DType::I32, &[op.lanes()]), senders);
    let senders = builder.single(Primitive::Constant(senders), &[])?;
    let sender = builder.index_axis(senders, 0, own)?;
    let (sent, has_sender) = (
        builder.index_axis(all, 0, sender)?,
        builder.compare(CompareOp::Ge, sender, Scalar::from(0).into())?,
    );
    builder.select(has_sender, sent, Scalar::zero(builder.type_of(x).dtype).into())
}
