//! Accesses whose lanes are apart in memory, but near each other or near those of other accesses.
//!
//! They move *quads*, four neighbouring elements, and the selector shuffles those into lanes. Every
//! four lanes are served alike, since that is how vector shuffles work.

use traxis_primitives::DType;

use super::{Address, Scope, Val};
use crate::kernel::{Axis, Index, Kernel, Slot, Store, Term};

const QUAD: i64 = 4;

/// The consecutive elements that a load and others like it read at one point.
pub(crate) struct Run {
    /// The unrolled axis that steps along it.
    axis: Option<Axis>,
    /// Where the load lies in it, at the first point of that axis.
    place: i64,
    length: i64,
}

impl Kernel {
    /// The run of a load whose lanes are `stride` apart, if it is worth reading in quads.
    pub fn quad_run(
        &self,
        (slot, index, dtype): (Slot, &Index, DType),
        stride: i64,
        is_unrolled: impl Fn(Axis) -> bool,
    ) -> Option<Run> {
        if dtype.size() != 4 || matches!(stride, 0 | 1) {
            return None;
        }
        let alike = self.loads().filter(|(other, x)| *other == slot && x.terms() == index.terms());
        let places: Vec<i64> = alike.map(|(_, x)| x.constant - index.constant).collect();
        let reach =
            |way: i64| (1..).take_while(|step| places.contains(&(way * step))).count() as i64;
        let axis = index.terms().iter().find_map(|(term, _)| match *term {
            Term::Axis(axis) if index.stride(axis) == Some(1) && is_unrolled(axis) => Some(axis),
            _ => None,
        });
        let place = reach(-1);
        let length = place + reach(1) + axis.map_or(1, |axis| axis.size as i64);
        (stride.abs() <= QUAD || length >= 3).then_some(Run { axis, place, length })
    }

    /// The stores that write every element between lanes `stride` apart, in order, if `store` is
    /// one of such a group.
    pub fn quad_group(&self, store: &Store, stride: i64) -> Option<Vec<&Store>> {
        let is_alike = |x: &&Store| {
            x.slot == store.slot && x.index.terms() == store.index.terms() && x.is_plain()
        };
        let mut group: Vec<&Store> = self.stores.iter().filter(is_alike).collect();
        group.sort_by_key(|x| x.index.constant);
        let is_dense = group.len() as i64 == stride
            && group.windows(2).all(|x| x[0].index.constant + 1 == x[1].index.constant);
        let fits = self.nodes.dtype(store.value).size() == 4 && store.is_plain();
        (stride > 1 && is_dense && fits && !self.is_ordered).then_some(group)
    }
}

impl<'a> Scope<'a> {
    /// The stride of the lanes at `index` and their number, on a machine that shuffles quads.
    fn quad_lanes(&self, index: &Index) -> Option<(i64, i64)> {
        let lanes = self.lanes_of(index.axes()) as i64;
        Some((self.lane_stride(index).filter(|_| self.square > 1 && lanes >= QUAD)?, lanes))
    }

    /// No quad reaches past the elements that its four lanes read.
    pub(super) fn load_by_quads(&self, slot: Slot, index: &Index, dtype: DType) -> Option<Val<'a>> {
        let (code, (stride, lanes)) = (self.code, self.quad_lanes(index)?);
        let point = |axis: Axis| self.position(&axis.into(), 0).as_index();
        let run = self.kernel.quad_run((slot, index, dtype), stride, |x| point(x).is_some())?;
        let address = self.address(slot, index, dtype, 0);
        let start = -run.place - run.axis.and_then(point).unwrap_or(0) as i64;
        let span = (QUAD - 1) * stride;
        let (first, end) = (start + span.min(0), start + run.length + span.max(0));
        let element = |lane: i64| {
            let (group, wanted) = (lane / QUAD * QUAD * stride, lane % QUAD * stride);
            let quad = (wanted - (wanted - first) % QUAD).min(end - QUAD);
            let address = Address { offset: address.offset + group + quad, ..address };
            code.lane(code.load_input(address, QUAD as usize), (wanted - quad) as usize)
        };
        Some(code.pack((0..lanes).map(element)))
    }

    /// Whether `store` belongs to a group that is written in quads. The first writes them all.
    pub(super) fn store_by_quads(&mut self, store: &Store) -> bool {
        let (code, kernel) = (self.code, self.kernel);
        let Some((stride, lanes)) = self.quad_lanes(&store.index) else { return false };
        let Some(group) = kernel.quad_group(store, stride) else { return false };
        if group[0] == store {
            let values = self.values(&group.iter().map(|x| x.value).collect::<Vec<_>>());
            let address = self.address(store.slot, &store.index, values[0].dtype(), 0);
            let element =
                |at: i64| code.lane(values[(at % stride) as usize], (at / stride) as usize);
            for first in (0..lanes * stride).step_by(QUAD as usize) {
                let quad = code.pack((first..first + QUAD).map(element));
                code.store(Address { offset: address.offset + first, ..address }, quad);
            }
        }
        true
    }
}
