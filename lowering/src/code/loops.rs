//! The loops inside a kernel: passes and rows, run serially, in vectors or by a team of threads.

use super::{Scope, State, Val};
use crate::kernel::{Axis, AxisSet, Kernel, NodeId, Pass, Store, volume};

/// A float sum adds at most this many terms before it starts a fresh accumulator.
const BLOCK: usize = 256;

/// A loop of a pass is unrolled up to this many turns and nodes in all, or in a serial kernel up to
/// `SERIAL_TURNS` whatever its size.
const UNROLLED: (usize, usize) = (32, 512);
const SERIAL_TURNS: usize = 8;

/// For each axis that is vectorised, its number of lanes. Of nested loops only the outermost is.
pub(crate) type Lanes = Vec<(Axis, usize)>;

/// The threads that work on one parallel point.
pub(crate) trait Team<'a> {
    fn size(&self) -> usize;

    /// This thread's number in the team.
    fn member(&self) -> Val<'a>;

    /// Gives every member the merge of all members' states, in a fixed order.
    fn merge(
        &self,
        state: State<'a>,
        merge: &dyn Fn(&[Val<'a>], &[Val<'a>]) -> State<'a>,
    ) -> State<'a>;
}

/// What a loop does at each point.
pub(crate) type Body<'f, 'a> = &'f dyn Fn(&mut Scope<'a>, State<'a>) -> State<'a>;

impl<'a> Scope<'a> {
    /// The lanes that a loop over `axis` opened here has.
    pub fn lanes_for(&self, axis: Axis) -> usize {
        let chosen = self.lanes.iter().find(|(other, _)| *other == axis);
        chosen.filter(|_| !self.is_vectorised()).map_or(1, |(_, lanes)| *lanes)
    }

    /// Runs `body` over `start..end` of `axis`: in vectors where chosen, then one by one.
    pub fn sweep(
        &self,
        axis: Axis,
        (start, end): (Val<'a>, Val<'a>),
        body: &dyn Fn(&mut Scope<'a>),
    ) {
        let lanes = self.lanes_for(axis);
        let run = |start, end, lanes| {
            self.code.for_range((start, end, lanes), vec![], &|position, state| {
                body(&mut self.bind(axis, position, lanes));
                state
            })
        };
        // Ranges start on a multiple of the lanes, so only the end of the axis can leave a tail.
        let split = if axis.size.is_multiple_of(lanes) { end } else { end & -(lanes as i64) };
        run(start, split, lanes);
        if !axis.size.is_multiple_of(lanes) {
            run(split, end, 1);
        }
    }

    /// Runs `body` at each point of `axes`, having first computed what it can of `roots`.
    pub fn sweep_all(&mut self, axes: &[Axis], roots: &[NodeId], body: &dyn Fn(&mut Scope<'a>)) {
        let Some((&axis, inner)) = axes.split_first() else { return body(self) };
        self.hoist(roots, axes);
        let range = (self.code.index(0), self.code.index(axis.size));
        self.sweep(axis, range, &|scope| scope.sweep_all(inner, roots, body));
    }

    /// The values that the kernel's stores need.
    pub fn results(&self) -> Vec<NodeId> {
        self.kernel.stores.iter().flat_map(Store::operands).collect()
    }

    /// Does all the work of one parallel point.
    pub fn finish_point(&mut self) {
        let row = &self.kernel.row;
        let kernel = self.kernel;
        let is_in_row = |store: &&Store| {
            kernel.is_ordered || !(store.index.axes() & AxisSet::of(row)).is_empty()
        };
        let is_outside_loops =
            |store: &&Store| !kernel.recurrences().any(|x| store.index.axes().contains(x.axis));
        let (in_row, once): (Vec<_>, Vec<_>) =
            kernel.stores.iter().filter(is_outside_loops).partition(is_in_row);
        let results = self.results();
        self.hoist(&results, row);
        if !once.is_empty() {
            self.store(&once, self.team.map_or(self.live, |team| self.live & team.member().eq(0)));
        }
        let store_row = |scope: &mut Scope<'a>| scope.store(&in_row, scope.live);
        match self.team {
            _ if row.is_empty() => {}
            None => self.sweep_all(row, &results, &store_row),
            Some(team) => {
                let range =
                    (team.member(), self.steps(row, self.code.index(row[0].size)), team.size());
                self.code.for_range(range, vec![], &|step, state| {
                    store_row(&mut self.member_at(row, step));
                    state
                });
            }
        }
    }

    /// How far the first axis of `pass` runs.
    pub fn extent(&self, pass: &Pass) -> Val<'a> {
        let size = self.code.index(pass.axes[0].size);
        pass.limit.as_ref().map_or(size, |limit| self.position(limit, 0).min(size))
    }

    /// The final state of `pass`.
    pub(super) fn run(&mut self, pass: &Pass) -> State<'a> {
        self.hoist(&self.elements(pass), &pass.axes);
        let step: Body<'_, 'a> = &|scope, state| scope.accumulate(pass, &state);
        let lanes = self.lanes_for(pass.axes[pass.axes.len() - 1]);
        let scalars = self.identity(pass, self.lanes_of(pass.free));
        let Some(team) = self.team else {
            if lanes == 1 {
                return self.fold(pass, 0, scalars, step);
            }
            let both = self.fold(pass, 0, [self.identity(pass, lanes), scalars].concat(), step);
            let (vectors, tail) = both.split_at(both.len() / 2);
            let merged = self.merge_lanes(pass, vectors.to_vec());
            return if has_tail(pass, lanes) { self.merge(pass, &merged, tail) } else { merged };
        };
        let range = (team.member(), self.steps(&pass.axes, self.extent(pass)), team.size());
        let turns = volume(&pass.axes).div_ceil(lanes * team.size());
        let initial = if lanes > 1 { self.identity(pass, lanes) } else { scalars };
        let own = self.blocked(pass, range, (turns, 1), initial, &|position, state| {
            step(&mut self.member_at(&pass.axes, position), state)
        });
        let own = if lanes > 1 { self.merge_lanes(pass, own) } else { own };
        team.merge(own, &|one, other| self.merge(pass, one, other))
    }

    /// The number of vectors in `axes` when the first has `extent`. A team's loops have no tail.
    fn steps(&self, axes: &[Axis], extent: Val<'a>) -> Val<'a> {
        extent * volume(&axes[1..]) / self.lanes_for(axes[axes.len() - 1])
    }

    /// The scope of a team member that takes vector `step` of `axes` on its own.
    fn member_at(&self, axes: &[Axis], step: Val<'a>) -> Self {
        let mut scope = self.bind_flat(axes, step, self.lanes_for(axes[axes.len() - 1]));
        scope.team = None;
        scope
    }

    /// Threads `state` through the loops of `pass` from axis `level` inwards. If the last axis is
    /// vectorised, the state has two halves: for whole vectors, and for what is left over.
    fn fold(&self, pass: &Pass, level: usize, state: State<'a>, step: Body<'_, 'a>) -> State<'a> {
        let (code, axis, inner) = (self.code, pass.axes[level], &pass.axes[level + 1..]);
        let (zero, end) =
            (code.index(0), if level == 0 { self.extent(pass) } else { code.index(axis.size) });
        let run = |range: (Val<'a>, Val<'a>, usize), turns, state, step: Body<'_, 'a>| {
            let each = |position, state| step(&mut self.bind(axis, position, range.2), state);
            self.blocked(pass, range, (turns, volume(inner)), state, &each)
        };
        if !inner.is_empty() {
            return run((zero, end, 1), axis.size, state, &|scope, state| {
                scope.hoist(&self.elements(pass), inner);
                scope.fold(pass, level + 1, state, step)
            });
        }
        let lanes = self.lanes_for(axis);
        if lanes == 1 {
            return run((zero, end, 1), axis.size, state, step);
        }
        let (vectors, tail) = state.split_at(state.len() / 2);
        let split = end & -(lanes as i64);
        let vectors = run((zero, split, lanes), axis.size / lanes, vectors.to_vec(), step);
        let tail = if has_tail(pass, lanes) {
            run((split, end, 1), lanes, tail.to_vec(), step)
        } else {
            tail.to_vec()
        };
        [vectors, tail].concat()
    }

    /// A loop of at most `turns` turns that each add `terms` terms. If the pass rounds, long runs
    /// are summed in blocks, so that error grows with the length of a block and their number.
    fn blocked(
        &self,
        pass: &Pass,
        (start, end, stride): (Val<'a>, Val<'a>, usize),
        (turns, terms): (usize, usize),
        state: State<'a>,
        body: &dyn Fn(Val<'a>, State<'a>) -> State<'a>,
    ) -> State<'a> {
        let (code, block) = (self.code, (BLOCK / terms).max(1));
        if let Some((start, end)) = start
            .as_index()
            .zip(end.as_index())
            .filter(|_| terms == 1 && self.kernel.unrolls(turns))
        {
            return (start..end)
                .step_by(stride)
                .fold(state, |state, at| body(code.index(at), state));
        }
        if turns <= block || !self.kernel.rounds(pass) {
            return code.for_range((start, end, stride), state, body);
        }
        let parts = self.elements(pass).len();
        let fresh: State<'a> =
            state.chunks(parts).flat_map(|half| self.identity(pass, half[0].lanes())).collect();
        code.for_range((start, end, stride * block), state, &|first, total| {
            let part = code.for_range(
                (first, end.min(first + stride * block), stride),
                fresh.clone(),
                body,
            );
            total
                .chunks(parts)
                .zip(part.chunks(parts))
                .flat_map(|(x, y)| self.merge(pass, x, y))
                .collect()
        })
    }
}

/// Whether the last axis of `pass` can end part-way through a vector.
fn has_tail(pass: &Pass, lanes: usize) -> bool {
    let limit = pass.limit.as_ref().filter(|_| pass.axes.len() == 1);
    let sizes =
        [pass.axes[pass.axes.len() - 1].size as i64, limit.map_or(0, |limit| limit.constant)];
    sizes.iter().any(|size| size % lanes as i64 != 0)
}

impl Kernel {
    /// Whether a pass's innermost loop is unrolled if it has this many turns. Its loads can then
    /// leave the loops around it, and its indices into a loop's state, in registers, are constant.
    pub fn unrolls(&self, turns: usize) -> bool {
        turns <= UNROLLED.0 && turns * self.nodes.len() <= UNROLLED.1
            || turns <= SERIAL_TURNS && self.is_serial()
    }
}

impl Pass {
    /// Whether whole vectors of `lanes` cover its last axis.
    pub fn divides_into(&self, lanes: usize) -> bool {
        !has_tail(self, lanes)
    }
}
