//! The batching rules of the collectives that are not reductions.

use std::collections::BTreeMap;

use anyhow::Result;
use traxis_primitives::ops::{Assemble, BinaryOp, Collective, CompareOp};
use traxis_primitives::{
    Atom, AxisLevel, Builder, DType, NamedAxis, Primitive, Scalar, Shape, Tensor, Type,
};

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
        // Gathering is free among lanes, but not among devices.
        let is_spread = op.lanes() > 0 && op.axes().iter().any(|x| x.level != AxisLevel::Lane);
        match op {
            Collective::AllToAll(_) if is_spread => self.all_to_all(&around, operands[0]),
            Collective::Permute(_, pairs) if is_spread => self.permute(&around, pairs, operands[0]),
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

    /// Each member of the other names sends each of the rest what all of its lanes have for theirs.
    fn all_to_all(&mut self, around: &Around<'_>, x: Batched) -> Result<Batched> {
        let (size, shape) = (self.axis.size, self.lane_type(x).shape);
        let with = |leading: &[usize]| [leading, &shape[1..]].concat();
        let (before, after) = (lanes(around.before), lanes(around.after));
        let (x, builder) = (self.place(x, 0)?, &mut *self.builder);
        let x = builder.reshape(x, &with(&[size, before, size, after]))?;
        let x = builder.move_axis(x, 2, 3)?;
        let x = builder.move_axis(x, 0, 2)?;
        // The receiver's other names, the sending lane, the receiving lane.
        let x = builder.reshape(x, &with(&[before * after, size, size]))?;
        let x = builder.single(Collective::AllToAll(around.others()), &[x])?;
        let x = builder.reshape(x, &with(&[before, after, size, size]))?;
        let x = builder.move_axis(x, 2, 1)?;
        Ok(Batched::along(1, builder.reshape(x, &with(&[before * size * after, size]))?))
    }

    /// Sends only the lanes that leave their *block*, a member of the other names: one permutation
    /// of blocks for each distance that some lane goes.
    fn permute(
        &mut self,
        around: &Around<'_>,
        pairs: &[(usize, usize)],
        x: Batched,
    ) -> Result<Batched> {
        let (size, after, others) = (self.axis.size, lanes(around.after), around.others());
        let blocks = lanes(&others);
        let locate = |at: usize| (at / (size * after) * after + at % after, at / after % size);
        // For each lane of each block, its row among those that the block has or receives.
        let mut sources = vec![-1; blocks * size];
        let mut rounds = BTreeMap::<usize, Vec<Vec<(usize, usize)>>>::new();
        for ((from, lane), (to, target)) in pairs.iter().map(|x| (locate(x.0), locate(x.1))) {
            match (to + blocks - from) % blocks {
                0 => sources[to * size + target] = lane as i32,
                distance => {
                    let sends = rounds.entry(distance).or_insert_with(|| vec![Vec::new(); blocks]);
                    sends[from].push((lane, to * size + target));
                }
            }
        }
        let (x, builder) = (self.place(x, 0)?, &mut *self.builder);
        let own = builder.single(Collective::AxisIndex(others.clone()), &[])?;
        let (mut parts, mut rows) = (vec![x], size);
        for (distance, sends) in rounds {
            let width = sends.iter().map(Vec::len).max().unwrap_or(0);
            let mut picks = vec![0; blocks * width];
            for (from, sends) in sends.iter().enumerate() {
                for (row, &(lane, target)) in sends.iter().enumerate() {
                    (picks[from * width + row], sources[target]) =
                        (lane as i32, (rows + row) as i32);
                }
            }
            let picks = table_row(builder, &picks, blocks, own)?;
            let outgoing = take_rows(builder, x, picks)?;
            let senders = (0..blocks).filter(|&from| !sends[from].is_empty());
            let pairs = senders.map(|from| (from, (from + distance) % blocks)).collect();
            parts.push(builder.single(Collective::Permute(others.clone(), pairs), &[outgoing])?);
            rows += width;
        }
        let all = builder.single(Assemble::Concatenate(0), &parts)?;
        let sources = table_row(builder, &sources, blocks, own)?;
        let (sent, ty) = (take_rows(builder, all, sources)?, builder.type_of(x));
        let has_sender = builder.compare(CompareOp::Ge, sources, Scalar::from(0).into())?;
        let has_sender = builder.stretch(has_sender, &ty.shape)?;
        Ok(Batched::along(0, builder.select(has_sender, sent, Scalar::zero(ty.dtype).into())?))
    }
}

/// Row `index` of the table with this many `rows`.
fn table_row(builder: &mut Builder, table: &[i32], rows: usize, index: Atom) -> Result<Atom> {
    let ty = Type::new(DType::I32, &[rows, table.len() / rows]);
    let table = Tensor::new(&ty, table.iter().map(|&x| Scalar::from(x)));
    let table = builder.single(Primitive::Constant(table), &[])?;
    builder.index_axis(table, 0, index)
}

/// The slices of `x` along its first axis that the vector `rows` lists.
fn take_rows(builder: &mut Builder, x: Atom, rows: Atom) -> Result<Atom> {
    let mut shape = vec![1; builder.type_of(x).rank()];
    shape[0] = builder.type_of(rows).size();
    let rows = builder.reshape(rows, &shape)?;
    builder.take_along(x, rows, 0)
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
