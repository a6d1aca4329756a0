//! Carries out the collectives that move data between devices. Nothing here computes on it.
//!
//! Every result is a list of equal *pieces*, each all or one slice of some device's operand. They
//! pass through host memory, and between processes through MPI.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use traxis_primitives::ops::Collective;
use traxis_primitives::{AxisLevel, NamedAxis, Type};

use super::execute::Frame;
use super::team::Team;
use super::{Buffer, Device, Value};
use crate::plan::Step;

/// The distance in the grid between neighbours along `axis`.
fn stride(axis: &NamedAxis) -> usize {
    let AxisLevel::Grid { stride } = axis.level else { unreachable!("plans name only grid axes") };
    stride
}

/// The row-major index along `axes` of the device at `position` in the grid.
pub(super) fn index_along(axes: &[NamedAxis], position: usize) -> usize {
    axes.iter().fold(0, |index, axis| index * axis.size + position / stride(axis) % axis.size)
}

/// The position of the device with this `index` along `axes` that is otherwise where `position` is.
fn peer(axes: &[NamedAxis], mut position: usize, mut index: usize) -> usize {
    for axis in axes.iter().rev() {
        position -= position / stride(axis) % axis.size * stride(axis);
        position += index % axis.size * stride(axis);
        index /= axis.size;
    }
    position
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Piece {
    /// A position in the grid.
    sender: usize,
    slice: usize,
}

/// The pieces of the result of `op` on the device at `position`. With none, it is zeros.
fn pieces(op: &Collective, position: usize) -> Vec<Piece> {
    let own = index_along(op.axes(), position);
    let from = |index, slice| Piece { sender: peer(op.axes(), position, index), slice };
    match op {
        Collective::AllGather(_) => (0..op.lanes()).map(|index| from(index, 0)).collect(),
        Collective::AllToAll(_) => (0..op.lanes()).map(|index| from(index, own)).collect(),
        Collective::Permute(_, pairs) => {
            pairs.iter().filter(|(_, to)| *to == own).map(|&(index, _)| from(index, 0)).collect()
        }
        Collective::AxisIndex(_) => unreachable!("it moves nothing"),
    }
}

struct Exchange<'a> {
    team: &'a Team,
    /// Of one piece, as a vector.
    piece: Type,
    /// For each of the team's devices that takes part, its operand, contiguous on the host.
    operands: Vec<Option<Buffer>>,
}

impl Exchange<'_> {
    fn own(&self, piece: Piece) -> Result<Buffer> {
        let place = piece.sender.checked_sub(self.team.first);
        let operand = place.and_then(|place| self.operands.get(place)?.as_ref());
        let operand = operand.context("a collective runs on only some devices of its axis")?;
        Ok(operand.section(&self.piece, piece.slice * self.piece.size()))
    }

    #[cfg(not(feature = "mpi"))]
    fn remote(&self, _: &Collective) -> Result<FxHashMap<Piece, Buffer>> {
        Ok(FxHashMap::default())
    }

    /// Swaps pieces with the other processes, each piece once for all the devices of a process.
    ///
    /// No predicate around the collective varies over the processes, so the same devices take part
    /// in each, and each can work out what the others need.
    #[cfg(feature = "mpi")]
    fn remote(&self, op: &Collective) -> Result<FxHashMap<Piece, Buffer>> {
        let width = self.team.devices.len();
        let leaves = op.axes().iter().any(|axis| stride(axis) * axis.size > width);
        let Some(peers) = self.team.peers.as_ref().filter(|_| leaves) else {
            return Ok(FxHashMap::default());
        };
        let present: Vec<usize> = (0..width).filter(|&at| self.operands[at].is_some()).collect();
        let devices = |process: usize| present.iter().map(move |place| process * width + place);
        let (own, processes) = (self.team.first / width, 0..peers.processes);
        let is_gather = matches!(op, Collective::AllGather(_));
        let (sent, received): (Vec<Vec<Piece>>, Vec<Vec<Piece>>) = if is_gather {
            let all = |process| devices(process).map(|sender| Piece { sender, slice: 0 }).collect();
            (vec![all(own)], processes.map(all).collect())
        } else {
            let needs = |to| devices(to).flat_map(|at| pieces(op, at)).collect::<Vec<_>>();
            let among = |needs: &[Piece], from, to| {
                needs.iter().filter(|x| from != to && x.sender / width == from).copied().collect()
            };
            let wanted = needs(own);
            let both = |other| (among(&needs(other), own, other), among(&wanted, other, own));
            processes.map(both).unzip()
        };

        let (size, dtype) = (self.piece.size(), self.piece.dtype);
        let vector = |lists: &[Vec<Piece>]| Type::new(dtype, &[size * lists.concat().len()]);
        let bytes = |lists: &[Vec<Piece>]| -> Vec<usize> {
            lists.iter().map(|list| list.len() * size * dtype.size()).collect()
        };
        let parts = sent.iter().flatten().map(|&x| self.own(x)).collect::<Result<Vec<_>>>()?;
        let outgoing = Buffer::concatenated(&parts, &vector(&sent))?;
        let stage = peers.exchange_stage(&self.piece, (op, &present));
        let incoming = Buffer::filled(&vector(&received), |incoming| match is_gather {
            true => stage.all_gather(outgoing.bytes(), incoming),
            false => stage.all_to_all(outgoing.bytes(), &bytes(&sent), incoming, &bytes(&received)),
        })?;
        let section = |(index, piece)| (piece, incoming.section(&self.piece, index * size));
        Ok(received.into_iter().flatten().enumerate().map(section).collect())
    }
}

/// Does `op`, whose result has type `ty`, on the devices of `frames`.
pub(super) fn exchange(
    team: &Team,
    (op, ty): (&Collective, &Type),
    step: &Step,
    frames: &mut [Frame],
) -> Result<()> {
    // Every device must be at work before the host waits for the first.
    team.submit()?;
    let mut operands = vec![None; team.devices.len()];
    for frame in &*frames {
        let operand = match frame.get(step.inputs[0]) {
            // A kernel puts elements in order faster than a plain copy does.
            Value::Buffer(x) if frame.device.is_host() => x.dense_on(frame.device)?,
            value => value.to_buffer(Device::cpu())?,
        };
        operands[frame.position] = Some(operand.contiguous_on_host()?);
    }
    let count = if matches!(op, Collective::Permute(..)) { 1 } else { op.lanes() };
    let piece = Type::new(ty.dtype, &[ty.size() / count]);
    let exchange = Exchange { team, piece, operands };
    let remote = exchange.remote(op)?;

    let mut results: Vec<(Vec<Piece>, Buffer)> = Vec::new();
    for frame in frames {
        let position = team.first + frame.position;
        let pieces = pieces(op, position);
        let messages = pieces.iter().filter(|piece| piece.sender != position).count();
        frame.device.count_exchange(messages, &exchange.piece);
        let known = results.iter().position(|(other, _)| *other == pieces);
        if known.is_none() {
            let part = |x: &Piece| remote.get(x).cloned().map_or_else(|| exchange.own(*x), Ok);
            let parts = pieces.iter().map(part).collect::<Result<Vec<_>>>()?;
            results.push((pieces, Buffer::concatenated(&parts, ty)?));
        }
        let (_, result) = &results[known.unwrap_or(results.len() - 1)];
        frame.set(step.outputs[0], result.delivered(frame.device)?);
    }
    Ok(())
}
