//! Loads and stores: by vector where the lanes are neighbours in memory, by quads where they
//! are near, and otherwise one by one.

use traxis_primitives::DType;
use traxis_primitives::ops::Elementwise;

use super::{Address, Input, Memory, Scope, Val, arithmetic, storage_dtype};
use crate::kernel::{Index, Slot, Store};

impl<'a> Scope<'a> {
    /// Whether `lanes` lanes at `index` can be accessed as one vector.
    fn is_vector(&self, slot: Slot, index: &Index, lanes: usize) -> bool {
        let is_aligned = || {
            let is_whole = |k: i64| k % lanes as i64 == 0;
            let mut others =
                index.terms().iter().filter(|(term, _)| self.lanes_of(term.axes()) == 1);
            !self.entry.buffers[slot.0].shifted
                && is_whole(index.constant)
                && others.all(|(_, k)| is_whole(*k))
        };
        lanes > 1
            && self.lane_stride(index) == Some(1)
            && (!self.code.machine.aligned_vectors || is_aligned())
    }

    pub(super) fn address(&self, slot: Slot, index: &Index, dtype: DType, lane: usize) -> Address {
        let machine = self.code.machine;
        let (mut start, offset) = self.variable_and_constant(index, lane);
        if machine.aligned_vectors && self.entry.buffers[slot.0].shifted {
            start = start + self.code.input(Input::Offset(slot.0), machine.index);
        }
        Address { offset, ..start.within(Memory::Buffer(slot.0), storage_dtype(dtype)) }
    }

    pub(super) fn load(&self, slot: Slot, index: &Index, dtype: DType) -> Val<'a> {
        if let Some(value) = self.load_by_quads(slot, index, dtype) {
            return value;
        }
        let lanes = self.lanes_of(index.axes());
        let width = if self.is_vector(slot, index, lanes) { lanes } else { 1 };
        let part = |lane| self.code.load_input(self.address(slot, index, dtype, lane), width);
        self.code.pack((0..lanes).step_by(width).map(part)).decode(dtype)
    }

    /// Makes `stores`, whose free axes are all bound, if `live` holds.
    pub(super) fn store(&mut self, stores: &[&Store], live: Val<'a>) {
        self.hoist(&stores.iter().flat_map(|store| store.operands()).collect::<Vec<_>>(), &[]);
        let code = self.code;
        code.when(live, || stores.iter().for_each(|store| self.store_one(store)));
    }

    fn store_one(&mut self, store: &Store) {
        if self.store_by_quads(store) {
            return;
        }
        let (code, kernel) = (self.code, self.kernel);
        let (dtype, value) = (kernel.nodes.dtype(store.value), self.values(&[store.value])[0]);
        let guard = store.guard.map_or(code.constant(true), |guard| self.values(&[guard])[0]);
        // Where stores may meet, each point's counts, even if all are the same.
        let own = [self.lanes_of(store.index.axes()), value.lanes(), guard.lanes()];
        let lanes = self
            .vector
            .filter(|_| kernel.is_ordered)
            .map_or(own.into_iter().fold(1, usize::max), |(_, lanes)| lanes);
        // A GPU buffer of vectors may write all of one to change a lane, so its stores go one way.
        let peers = kernel
            .stores
            .iter()
            .filter(|other| other.slot == store.slot && code.machine.aligned_vectors);
        let is_vector = guard.lanes() == 1
            && peers.chain([store]).all(|x| self.is_vector(x.slot, &x.index, lanes));
        let width = if is_vector { lanes } else { 1 };
        // Encoding a whole vector at once is cheaper, but a combination needs the number.
        let value = code.splat(if store.op.is_none() { value.encode(dtype) } else { value }, lanes);
        for lane in (0..lanes).step_by(width) {
            let (address, value) = (
                self.address(store.slot, &store.index, dtype, lane),
                if is_vector { value } else { code.lane(value, lane) },
            );
            let combined = |op| {
                arithmetic::apply(
                    Elementwise::Binary(op),
                    &[code.load(address, width).decode(dtype), value],
                    dtype,
                )
                .encode(dtype)
            };
            code.when(code.lane(guard, lane), || {
                let address = Address { is_streamed: self.is_streaming && is_vector, ..address };
                code.store(address, store.op.map_or(value, combined))
            });
        }
    }
}
