//! Loops whose lanes are far apart in memory, and whose turns are neighbours: a transposition, or a
//! scan along rows.
//!
//! Such a loop takes several turns at a time. Each lane's elements for those turns are one vector
//! in memory, and a square of such vectors is transposed in registers.

use traxis_primitives::DType;

use super::{Scope, State, Val};
use crate::kernel::{Axis, AxisSet, Index, Kernel, Node, NodeId, Slot, Store};

/// A larger kernel gains little, and its code would be repeated for each turn.
const SQUARED_NODES: usize = 100;

type Load<'a> = (Slot, &'a Index, DType);

/// Gives the scope of a turn, with this state.
pub(super) type Turn<'f, 'a> = &'f dyn Fn(Val<'a>, &[Val<'a>]) -> Scope<'a>;

impl Kernel {
    /// Whether an access with its lanes across one axis can go in squares along another.
    fn is_square(&self, index: &Index, dtype: DType, [across, along]: [Axis; 2]) -> bool {
        dtype.size() == 4
            && self.nodes.len() <= SQUARED_NODES
            && matches!(index.stride(along), Some(1 | -1))
            && !matches!(index.stride(across), None | Some(0 | 1))
            && (index.axes() - AxisSet::of(&[along])).is_subset(AxisSet::of(&self.parallel))
            && index.operands().next().is_none()
    }

    /// In a kernel with no loops of its own, the axis along which an operand lies in memory, if
    /// that is not the last, and both are long enough for squares.
    pub fn transposed_axis(&self) -> Option<Axis> {
        let (&last, outer) = self.parallel.split_last().filter(|(last, _)| last.size >= 16)?;
        let is_plain = self.row.is_empty() && !self.is_serial() && self.passes().is_empty();
        let is_along = |&axis: &Axis| {
            self.nodes.iter().any(|(_, node)| {
                matches!(node, Node::Load(_, index, dtype) if self.is_square(index, *dtype, [last, axis])
                    && index.stride(last).is_some_and(|stride| stride.abs() >= 16))
            })
        };
        outer.iter().copied().filter(|axis| is_plain && axis.size >= 16).find(is_along)
    }
}

impl<'a> Scope<'a> {
    fn is_square(&self, index: &Index, dtype: DType, axis: Axis) -> bool {
        self.vector.is_some_and(|(across, _)| self.kernel.is_square(index, dtype, [across, axis]))
    }

    /// The scope of the turn that is first in memory among those from `start`, and the place there
    /// of each turn.
    fn square(&self, index: &Index, axis: Axis, start: Val<'a>) -> (Self, Vec<usize>) {
        let mut places: Vec<usize> = (0..self.square).collect();
        if index.stride(axis) == Some(-1) {
            places.reverse();
        }
        (self.bind(axis, start + places[0], 1), places)
    }

    /// What a load gives on each turn from `start`.
    fn load_turns(
        &self,
        (slot, index, dtype): Load<'_>,
        axis: Axis,
        start: Val<'a>,
    ) -> Vec<Val<'a>> {
        let (code, (scope, places)) = (self.code, self.square(index, axis, start));
        let row = |lane| code.load_input(scope.address(slot, index, dtype, lane), self.square);
        let rows: Vec<_> = (0..self.lanes_of(index.axes())).map(row).collect();
        places
            .into_iter()
            .map(|place| code.pack(rows.iter().map(|&row| code.lane(row, place))))
            .collect()
    }

    fn square_loads(&self, axis: Axis) -> Vec<(NodeId, Load<'a>)> {
        let load = |(id, node): (NodeId, &'a Node)| match *node {
            Node::Load(slot, ref index, dtype) if self.is_square(index, dtype, axis) => {
                Some((id, (slot, index, dtype)))
            }
            _ => None,
        };
        self.kernel.nodes.iter().filter_map(load).collect()
    }

    /// Finishes a square's worth of points of the parallel `axis`, from `start`.
    pub fn finish_square(&self, axis: Axis, start: Val<'a>) {
        let loads = self.square_loads(axis).into_iter();
        let loaded: Vec<_> =
            loads.map(|(id, load)| (id, self.load_turns(load, axis, start))).collect();
        for turn in 0..self.square {
            let mut scope = self.bind(axis, start + turn, 1);
            loaded.iter().for_each(|(id, values)| scope.assume(*id, values[turn]));
            scope.finish_point();
        }
    }

    fn store_turns(&self, store: &Store, values: &[Val<'a>], axis: Axis, start: Val<'a>) {
        let (code, (scope, places)) = (self.code, self.square(&store.index, axis, start));
        for lane in 0..self.lanes_of(store.index.axes()) {
            let row = code.pack(places.iter().map(|&turn| code.lane(values[turn], lane)));
            code.store(scope.address(store.slot, &store.index, row.dtype(), lane), row);
        }
    }

    /// Runs as many of `turns` as fill squares, if that pays. Gives their number and the state.
    pub(super) fn run_squares(
        &self,
        (axis, turns): (Axis, usize),
        at: Turn<'_, 'a>,
        stores: &[&Store],
        next: &[NodeId],
        initial: State<'a>,
    ) -> (usize, State<'a>) {
        let (code, nodes, side) = (self.code, &self.kernel.nodes, self.square);
        let is_always_live = self.live.as_constant().is_some_and(|live| live.bits() != 0);
        let fits = side > 1 && self.vector.is_some_and(|(_, lanes)| lanes % side == 0);
        let loads = self.square_loads(axis);
        let (held, direct): (Vec<&Store>, Vec<&Store>) = stores.iter().partition(|store| {
            store.is_plain() && self.is_square(&store.index, nodes.dtype(store.value), axis)
        });
        if !fits || !is_always_live || self.kernel.is_ordered || loads.len() + held.len() == 0 {
            return (0, initial);
        }
        let (end, stored) =
            (turns / side * side, held.iter().map(|store| store.value).collect::<Vec<_>>());
        let state =
            code.for_range((code.index(0), code.index(end), side), initial, &|start, mut state| {
                let loaded: Vec<_> =
                    loads.iter().map(|&(_, load)| self.load_turns(load, axis, start)).collect();
                let mut results = vec![Vec::new(); held.len()];
                for turn in 0..side {
                    let mut scope = at(start + turn, &state);
                    loads
                        .iter()
                        .zip(&loaded)
                        .for_each(|((id, _), values)| scope.assume(*id, values[turn]));
                    scope.store(&direct, scope.live);
                    results
                        .iter_mut()
                        .zip(scope.values(&stored))
                        .for_each(|(all, value)| all.push(value));
                    state = scope
                        .values(next)
                        .into_iter()
                        .zip(state)
                        .map(|(new, old)| code.next_of(old, new))
                        .collect();
                }
                held.iter()
                    .zip(results)
                    .for_each(|(store, values)| self.store_turns(store, &values, axis, start));
                state
            });
        (end, state)
    }
}
