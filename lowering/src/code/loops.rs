//! The loops inside a kernel: passes and rows, run serially, in vectors or by a team of threads.

use super::{Scope, State, Val};
use crate::kernel::{Axis, AxisSet, Kernel, NodeId, Pass, Store, volume};

/// A float sum adds at most this many terms before it starts a fresh accumulator.
const BLOCK: usize = 256;

/// A loop of a pass is unrolled up to this many turns and nodes in all, or in a serial kernel up to
/// `SERIAL_TURNS` whatever its size.
const UNROLLED: (usize, usize) = (32, 512);
pub(crate) const SERIAL_TURNS: usize = 8;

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
        let chosen = self.lanes.iter().chain(self.inner_lanes).find(|(other, _)| *other == axis);
        chosen.filter(|_| !self.is_vectorised()).map_or(1, |(_, lanes)| *lanes)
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
        if row.is_empty() {
            self.fetch_ahead(&results);
        }
        self.hoist(&results, row);
        if !once.is_empty() {
            self.store(&once, self.team.map_or(self.live, |team| self.live & team.member().eq(0)));
        }
        let store_row = |scope: &mut Scope<'a>| {
            scope.fetch_ahead(&results);
            scope.store(&in_row, scope.live)
        };
        match self.team {
            _ if row.is_empty() => {}
            None => self.sweep_all(row, &results, &store_row),
            Some(team) => {
                let range =
                    (team.member(), self.steps(row, self.code.index(row[0].size)), team.size());
                self.each_turn(range, vec![], &|step, state| {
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
        if self.is_vectorised() && self.inner_lanes.iter().any(|x| x.0 == pass.last_axis()) {
            return self.run_side_by_side(pass);
        }
        let step: Body<'_, 'a> = &|scope, state| scope.accumulate(pass, &state);
        let lanes = self.lanes_for(pass.last_axis());
        let initial = self.identity(pass, lanes.max(self.lanes_of(pass.free)));
        let whole =
            |state: State<'a>| if lanes > 1 { self.merge_lanes(pass, &state) } else { state };
        let Some(team) = self.team else { return whole(self.fold(pass, 0, initial, step)) };
        let range = (team.member(), self.steps(&pass.axes, self.extent(pass)), team.size());
        let turns = volume(&pass.axes).div_ceil(lanes * team.size());
        let own = self.blocked(pass, range, (turns, 1), initial, &|position, state| {
            step(&mut self.member_at(&pass.axes, position), state)
        });
        team.merge(whole(own), &|one, other| self.merge(pass, one, other))
    }

    /// Runs `pass` along its own axis for each lane of this scope, all in one loop. They share
    /// their common loads, and read several streams of memory at once.
    fn run_side_by_side(&self, pass: &Pass) -> State<'a> {
        let rows: Vec<Self> = (0..self.lanes_of(pass.free)).map(|lane| self.lane(lane)).collect();
        let one = self.identity(pass, rows[0].lanes_for(pass.last_axis()));
        let states = rows[0].fold(pass, 0, one.repeat(rows.len()), &|at, states| {
            let step =
                |(row, state): (&Self, _)| row.bind_like(at, &pass.axes).accumulate(pass, state);
            rows.iter().zip(states.chunks(one.len())).flat_map(step).collect()
        });
        self.merge_lanes(pass, &states)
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

    /// Threads `state` through the loops of `pass` from axis `level` inwards.
    fn fold(&self, pass: &Pass, level: usize, state: State<'a>, step: Body<'_, 'a>) -> State<'a> {
        let (code, axis, inner) = (self.code, pass.axes[level], &pass.axes[level + 1..]);
        let (zero, end) =
            (code.index(0), if level == 0 { self.extent(pass) } else { code.index(axis.size) });
        let run = |range: (Val<'a>, Val<'a>, usize), state, step: Body<'_, 'a>| {
            let each = |position, state| step(&mut self.bind(axis, position, range.2), state);
            self.blocked(pass, range, (axis.size / range.2, volume(inner)), state, &each)
        };
        if !inner.is_empty() {
            return run((zero, end, 1), state, &|scope, state| {
                scope.hoist(&self.elements(pass), inner);
                scope.fold(pass, level + 1, state, step)
            });
        }
        let lanes = self.lanes_for(axis);
        let split = if pass.divides_into(lanes) { end } else { end & -(lanes as i64) };
        let state = run((zero, split, lanes), state, step);
        if pass.divides_into(lanes) {
            return state;
        }
        // What is left over goes to the last lanes of the state alone.
        let into_last = |count: usize, mut scope: Self, old: State<'a>| {
            let is_new = code.pack((0..lanes).map(|lane| code.constant(lane + count >= lanes)));
            let new = step(&mut scope, old.clone());
            new.into_iter().zip(old).map(|(new, old)| is_new.select(new, old)).collect()
        };
        match end.as_index().filter(|&end| end >= lanes) {
            Some(end) => {
                into_last(end % lanes, self.bind(axis, code.index(end - lanes), lanes), state)
            }
            None => code.for_range((split, end, 1), state, &|position, state| {
                into_last(1, self.bind(axis, position, 1), state)
            }),
        }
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
        let parts = self.elements(pass).len();
        // A turn of wide vectors is unrolled already.
        let copies = turns * state.len() / parts * if stride >= 8 { stride / 2 } else { 1 };
        let is_unrolled = terms == 1 && self.kernel.unrolls(copies);
        if let Some((start, end)) = start.as_index().zip(end.as_index()).filter(|_| is_unrolled) {
            return (start..end)
                .step_by(stride)
                .fold(state, |state, at| body(code.index(at), state));
        }
        let run = |range, state| match terms {
            1 => self.each_turn(range, state, body),
            _ => code.for_range(range, state, body),
        };
        if turns <= block || !self.kernel.rounds(pass) {
            return run((start, end, stride), state);
        }
        let fresh = self.identity(pass, state[0].lanes()).repeat(state.len() / parts);
        code.for_range((start, end, stride * block), state, &|first, total| {
            let part = run((first, end.min(first + stride * block), stride), fresh.clone());
            total
                .chunks(parts)
                .zip(part.chunks(parts))
                .flat_map(|(x, y)| self.merge(pass, x, y))
                .collect()
        })
    }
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
        let limit = self.limit.as_ref().filter(|_| self.axes.len() == 1);
        let sizes = [self.last_axis().size as i64, limit.map_or(0, |limit| limit.constant)];
        sizes.iter().all(|size| size % lanes as i64 == 0)
    }
}
