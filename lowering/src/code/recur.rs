//! The user's own loops, with their state in registers.

use super::{Scope, State, Val};
use crate::kernel::{NodeId, Recurrence, Store};

impl<'a> Scope<'a> {
    /// The final state of a loop. A vector goes round until its own lanes are done.
    pub(super) fn recur(&mut self, recurrence: &'a Recurrence) -> State<'a> {
        let Recurrence { axis, turns, state, initial, next, condition } = recurrence;
        let (code, kernel) = (self.code, self.kernel);
        let stores: Vec<&Store> =
            kernel.stores.iter().filter(|store| store.index.axes().contains(*axis)).collect();
        let roots: Vec<NodeId> = stores
            .iter()
            .flat_map(|store| store.operands())
            .chain(next.iter().chain(condition).copied())
            .collect();
        self.hoist(&roots, &[*axis]);
        let widen = |this: &Self, (value, &part): (Val<'a>, &NodeId)| {
            code.splat(value, this.lanes_of(kernel.nodes.free(part)))
        };
        let initial: State<'a> =
            self.values(initial).into_iter().zip(state).map(|pair| widen(self, pair)).collect();
        let at = |turn: Val<'a>, values: &[Val<'a>]| {
            let mut scope = self.bind(*axis, turn, 1);
            state.iter().zip(values).for_each(|(&part, &value)| scope.assume(part, value));
            scope
        };
        let Some(condition) = *condition else {
            let turns = turns.expect("a loop ends somehow");
            let (done, initial) = self.run_squares((*axis, turns), &at, &stores, next, initial);
            return code.for_range(
                (code.index(done), code.index(turns), 1),
                initial,
                &|turn, values| {
                    let mut scope = at(turn, &values);
                    scope.store(&stores, scope.live);
                    scope.values(next)
                },
            );
        };

        // Lanes that an enclosing loop has stopped must not start, since they might never end.
        let holds = |turn, values: &[Val<'a>], running: Val<'a>| {
            let mut scope = at(turn, values);
            scope.live = running;
            let holds = scope.values(&[condition])[0];
            holds & if holds.lanes() > 1 { running } else { code.any(running) }
        };
        let (zero, parts) = (code.index(0), initial.len());
        let running = holds(zero, &initial, self.live);
        let mut results =
            code.repeat(code.any(running), &[&initial[..], &[running, zero]].concat(), |carried| {
                let (values, running, turn) =
                    (&carried[..parts], carried[parts], carried[parts + 1]);
                let mut scope = at(turn, values);
                scope.live = self.live & running;
                let keep = |(new, &old): (Val<'a>, &Val<'a>)| {
                    code.next_of(
                        old,
                        if running.lanes() > 1 { running.select(new, old) } else { new },
                    )
                };
                let values: State<'a> =
                    scope.values(next).into_iter().zip(values).map(keep).collect();
                let (turn, running) = (turn + 1, holds(turn + 1, &values, running));
                let again =
                    turns.map_or(code.any(running), |turns| code.any(running) & turn.lt(turns));
                ([values, vec![running, turn]].concat(), again)
            });
        results.truncate(parts);
        results
    }
}
