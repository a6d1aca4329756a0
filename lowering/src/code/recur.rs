//! The user's own loops, with their state in registers.

use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, Elementwise};

use super::{Scope, State, Val};
use crate::kernel::{NodeId, Recurrence, Store};

impl<'a> Scope<'a> {
    /// A sum in a scan as a fused multiply-add, which shortens the chain that each turn waits for.
    /// The product must be by a constant below 1, so that it cannot overflow and every infinity and
    /// NaN stays as it is. Two products are left alone, so that equal ones cancel.
    pub(super) fn contracted(
        &self,
        op: Elementwise,
        x: &[Val<'a>],
        dtype: DType,
    ) -> Option<Val<'a>> {
        let Elementwise::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)) = op else { return None };
        if !(self.is_in_scan && self.code.machine.ieee && matches!(dtype, DType::F32 | DType::F64))
        {
            return None;
        }
        let signed = |x: Val<'a>| if op == BinaryOp::Sub { -x } else { x };
        let (factors, is_first) = match [x[0], x[1]].map(|x| x.operands_of(BinaryOp::Mul)) {
            [Some(factors), None] => (factors, true),
            [None, Some(factors)] => (factors, false),
            _ => return None,
        };
        let is_small =
            |at: &usize| factors[*at].as_constant().is_some_and(|k| k.to_f64().abs() < 1.0);
        let (constant, other) = (0..2).find(is_small).map(|at| (factors[at], factors[1 - at]))?;
        Some(if is_first {
            other.mul_add(constant, signed(x[1]))
        } else {
            other.mul_add(signed(constant), x[0])
        })
    }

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
            scope.is_in_scan = condition.is_none();
            state.iter().zip(values).for_each(|(&part, &value)| scope.assume(part, value));
            scope
        };
        let Some(condition) = *condition else {
            let turns = turns.expect("a loop ends somehow");
            let (done, initial) = self.run_squares((*axis, turns), &at, &stores, next, initial);
            return self.each_turn(
                (code.index(done), code.index(turns), 1),
                initial,
                &|turn, values| {
                    let mut scope = at(turn, &values);
                    scope.fetch_ahead(next);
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
