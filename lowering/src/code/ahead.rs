//! Asks for memory before it is needed, so that waiting for it overlaps with arithmetic.
//!
//! A CPU does that by itself only for loops that do little else. A kernel with several loops over a
//! row reads memory in the first alone, so there the costliest of the others fetches the next row.

use traxis_primitives::DType;

use super::{Address, Scope, cost};
use crate::kernel::{Axis, Index, Node, NodeId, Slot, volume};

/// The bytes of a cache line.
const LINE: usize = 64;
/// How many bytes ahead to fetch, at the least.
const DISTANCE: usize = 4096;
/// How many turns ahead a loop fetches, at the least.
const TURNS: usize = 8;
/// A longer row would push the current one out of the second-level cache.
const LONGEST_ROW: usize = 1 << 14;
/// An operand with fewer elements is likely to be in a cache already.
const FEWEST: usize = 1 << 19;

/// Which loop fetches, and how far ahead.
#[derive(Clone)]
pub(crate) struct Ahead {
    /// What the loop computes.
    pub roots: Vec<NodeId>,
    /// In steps of so many points of an axis, or else along the vectors.
    pub by: Option<(Axis, usize)>,
}

impl Ahead {
    /// How many elements ahead to fetch for an access at `index`, if it is worth fetching for.
    fn distance(&self, index: &Index, dtype: DType) -> Option<i64> {
        let step =
            self.by.map_or(Some(1), |(axis, points)| Some(index.stride(axis)? * points as i64))?;
        let (low, high) = index.range();
        (step != 0 && high - low >= FEWEST as i64 && index.operands().next().is_none())
            .then(|| step * (DISTANCE / dtype.size()).div_ceil(step.unsigned_abs() as usize) as i64)
    }
}

impl Scope<'_> {
    /// Chooses the loop that fetches, for a thread that does whole points by itself.
    pub fn choose_ahead(&self) -> Option<Ahead> {
        let kernel = self.kernel;
        if let ([row], Some(&next)) = (&kernel.row[..], kernel.parallel.last())
            && !kernel.is_ordered
            && row.size <= LONGEST_ROW
        {
            let weight = |roots: &Vec<NodeId>| {
                let reached = super::keep::reached(kernel, roots);
                let of = |(id, node): (NodeId, &Node)| match node {
                    Node::Apply(op, _) if reached[id.0] => cost(*op),
                    _ => 0,
                };
                kernel.nodes.iter().map(of).sum::<usize>()
            };
            // A kept value is computed in the first loop to need it.
            let mut loops = self.row_loops().into_iter().skip(1);
            let roots = if self.kept.is_empty() { loops.max_by_key(weight) } else { loops.next() };
            return Some(Ahead { roots: roots?, by: Some((next, 1)) });
        }
        if let Some(recurrence) = kernel.recurrences().last() {
            let roots = recurrence.next.clone();
            return Some(Ahead { roots, by: Some((recurrence.axis, TURNS)) });
        }
        let roots = kernel.streamed_pass().map_or(self.results(), |pass| self.elements(&pass));
        Some(Ahead { roots, by: None })
    }

    /// Fetches what this vector will read later, if this is the chosen loop.
    pub(super) fn fetch_ahead(&self, roots: &[NodeId]) {
        let (Some(ahead), Some((across, lanes))) = (&self.ahead, self.vector) else { return };
        if ahead.roots != roots || lanes == 1 {
            return;
        }
        let (kernel, axes) = (self.kernel, self.kernel.axes());
        let loads = kernel.nodes.iter().filter_map(|(_, node)| match *node {
            Node::Load(slot, ref index, dtype) => Some((slot, index, dtype)),
            _ => None,
        });
        // Rows and turns are written in bursts, which would wait for their lines just as long.
        let stores = kernel.stores.iter().filter(|_| ahead.by.is_some() && self.stream.is_none());
        let stores = stores.map(|x| (x.slot, &x.index, kernel.nodes.dtype(x.value)));
        for (slot, index, dtype) in loads.chain(stores) {
            // Of loads that differ by a constant, the last comes to each line first.
            let is_later = |(other, x): (Slot, &Index)| {
                other == slot && x.terms() == index.terms() && x.constant > index.constant
            };
            // The axes of inner loops must lie between one lane and the next.
            let inner = (index.axes() - self.bound()).select(&axes);
            let is_dense =
                |stride: &i64| (volume(&inner) as i64..=LINE as i64 / 4).contains(stride);
            if let Some(stride) = index.stride(across).filter(is_dense)
                && let Some(distance) = ahead.distance(index, dtype)
                && !kernel.loads().any(is_later)
            {
                let zero = self.code.index(0);
                let first = inner.iter().fold(self.clone(), |scope, &x| scope.bind(x, zero, 1));
                let address = first.address(slot, index, dtype, 0);
                for element in (0..lanes as i64 * stride).step_by(LINE / dtype.size()) {
                    self.code.prefetch(Address {
                        offset: address.offset + distance + element,
                        ..address
                    });
                }
            }
        }
    }
}
