//! Loads and stores: by vector where the lanes are neighbours in memory, by quads where they
//! are near, and otherwise one by one.

use traxis_primitives::DType;
use traxis_primitives::ops::Elementwise;

use super::{Address, Builder, Input, Memory, Scope, Val, arithmetic, storage_dtype};
use crate::kernel::{Index, Slot, Store};
use crate::launch::Entry;

/// The buffers and scalars of a kernel that is one part of a larger launch.
pub(crate) struct StandIns<'a> {
    pub buffers: Vec<StandIn<'a>>,
    pub scalars: Vec<Val<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct StandIn<'a> {
    pub memory: Memory,
    /// The position of the first element.
    pub start: Val<'a>,
    /// Whether other parts of the launch write it.
    pub changes: bool,
}

impl Entry {
    /// The position of a buffer's first element. Only a GPU binds memory that starts before it.
    pub fn start<'a>(&self, code: &'a Builder, buffer: usize) -> Val<'a> {
        match code.machine.aligned_vectors && self.buffers[buffer].shifted {
            true => code.input(Input::Offset(buffer), code.machine.index),
            false => code.index(0),
        }
    }
}

impl<'a> Scope<'a> {
    fn stand_in(&self, slot: Slot) -> Option<StandIn<'a>> {
        self.stand_ins.map(|given| given.buffers[slot.0])
    }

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
        let (memory, first) = match self.stand_in(slot) {
            Some(given) => (given.memory, given.start),
            None => (Memory::Buffer(slot.0), self.entry.start(self.code, slot.0)),
        };
        let (start, offset) = self.variable_and_constant(index, lane);
        Address { offset, ..(start + first).within(memory, storage_dtype(dtype)) }
    }

    pub(super) fn load(&self, slot: Slot, index: &Index, dtype: DType) -> Val<'a> {
        if let Some(value) = self.load_by_quads(slot, index, dtype) {
            return value;
        }
        let lanes = self.lanes_of(index.axes());
        let width = if self.is_vector(slot, index, lanes) { lanes } else { 1 };
        let changes = self.stand_in(slot).is_some_and(|given| given.changes);
        let load = if changes { Builder::load } else { Builder::load_input };
        let part = |lane| load(self.code, self.address(slot, index, dtype, lane), width);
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
        let is_vector = guard.lanes() == 1 && self.is_vector(store.slot, &store.index, lanes);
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
