//! The running state of a pass, and how it takes in an element or another state.

use traxis_primitives::ops::{BinaryOp, Elementwise, Extreme};
use traxis_primitives::{DType, Scalar};

use super::arithmetic::{self, Ranking};
use super::{Scope, Val};
use crate::kernel::{Combiner, Node, NodeId, Pass, Reduction};

/// The accumulators of every reduction of a pass, one after another.
pub(crate) type State<'a> = Vec<Val<'a>>;

impl<'a> Scope<'a> {
    fn reductions<'p>(&self, pass: &'p Pass) -> impl Iterator<Item = &'a Reduction> + use<'a, 'p> {
        let nodes = &self.kernel.nodes;
        pass.reductions.iter().map(move |&id| nodes.reduction(id))
    }

    /// The nodes whose values `pass` takes in.
    pub fn elements(&self, pass: &Pass) -> Vec<NodeId> {
        self.reductions(pass).flat_map(|reduction| reduction.elements.clone()).collect()
    }

    /// Present if the state of `reduction` is not a float but its rank, which is cheaper to compare
    /// on a machine whose own `min` and `max` lose NaN.
    pub(super) fn ranking(&self, reduction: &Reduction) -> Option<Ranking> {
        let Combiner::Monoid(op @ (BinaryOp::Min | BinaryOp::Max), worst) = reduction.combiner
        else {
            return None;
        };
        (worst.dtype().is_float() && !self.code.machine.ieee).then_some(Ranking(op, worst.dtype()))
    }

    /// The state that has seen nothing.
    pub fn identity(&self, pass: &Pass, lanes: usize) -> State<'a> {
        let identity = |reduction: &Reduction| {
            let dtype = |part: usize| self.kernel.nodes.dtype(reduction.elements[part]);
            let scalars = match reduction.combiner {
                Combiner::Monoid(_, identity) => vec![identity],
                Combiner::Custom(ref monoid) => monoid.identity.clone(),
                // If nothing beats the worst value, the answer is index 0.
                Combiner::Best(extreme) => vec![extreme.worst(dtype(0)), Scalar::zero(dtype(1))],
            };
            let (ranking, values) =
                (self.ranking(reduction), scalars.into_iter().map(|x| self.code.scalar(x)));
            values.map(move |x| ranking.map_or(x, |ranking| ranking.rank(x)))
        };
        self.reductions(pass).flat_map(identity).map(|x| self.code.splat(x, lanes)).collect()
    }

    /// `state` after the element at this scope's point, which comes after all that it has seen.
    pub fn accumulate(&mut self, pass: &Pass, state: &[Val<'a>]) -> State<'a> {
        let elements = self.elements(pass);
        self.fetch_ahead(&elements);
        let elements = self.values(&elements);
        self.combine(pass, state, &elements, true)
    }

    /// The state that has seen all that these two have.
    pub fn merge(&self, pass: &Pass, one: &[Val<'a>], other: &[Val<'a>]) -> State<'a> {
        self.combine(pass, one, other, false)
    }

    /// Merges the lanes of each of `states` in a fixed tree, and gives a lane for each.
    pub fn merge_lanes(&self, pass: &Pass, states: &[Val<'a>]) -> State<'a> {
        let (code, parts, lanes) = (self.code, self.elements(pass).len(), states[0].lanes());
        if lanes > 4 {
            let half = |state: &[Val<'a>], start: usize| {
                let of =
                    |&x: &Val<'a>| code.pack((start..start + lanes / 2).map(|at| code.lane(x, at)));
                state.iter().map(of).collect::<State<'a>>()
            };
            let halved = |state| self.merge(pass, &half(state, 0), &half(state, lanes / 2));
            return self
                .merge_lanes(pass, &states.chunks(parts).flat_map(halved).collect::<Vec<_>>());
        }
        let [a, b, c, d] = [0, 1, 2, 3].map(|lane| {
            let column =
                |part: usize| code.pack(states.chunks(parts).map(|x| code.lane(x[part], lane)));
            (0..parts).map(column).collect::<State<'a>>()
        });
        self.merge(pass, &self.merge(pass, &a, &c), &self.merge(pass, &b, &d))
    }

    fn combine(
        &self,
        pass: &Pass,
        mut old: &[Val<'a>],
        mut new: &[Val<'a>],
        is_next: bool,
    ) -> State<'a> {
        let mut state = State::new();
        for reduction in self.reductions(pass) {
            match reduction.combiner {
                // As in any matrix product, a term is not rounded before it is added.
                Combiner::Monoid(BinaryOp::Add, zero)
                    if zero.dtype().is_float()
                        && is_next
                        && let Some([x, y]) = new[0].operands_of(BinaryOp::Mul) =>
                {
                    state.push(x.mul_add(y, old[0]));
                }
                // The order of a sum is free, so nothing need stop a compiler regrouping it.
                Combiner::Monoid(op @ (BinaryOp::Add | BinaryOp::Mul), zero)
                    if zero.dtype().is_float() =>
                {
                    state.push(self.code.apply(op, &[old[0], new[0]]));
                }
                Combiner::Monoid(op, _) if let Some(ranking) = self.ranking(reduction) => {
                    let rank = if is_next { ranking.rank(new[0]) } else { new[0] };
                    state.push(self.code.apply(op, &[old[0], rank]));
                }
                Combiner::Monoid(op, identity) => {
                    let dtype = identity.dtype();
                    state.push(arithmetic::apply(
                        Elementwise::Binary(op),
                        &[old[0], new[0]],
                        dtype,
                    ));
                }
                Combiner::Custom(ref monoid) => {
                    let (parts, lanes) =
                        (monoid.identity.len(), old[0].lanes().max(new[0].lanes()));
                    let both = old[..parts].iter().chain(&new[..parts]).copied();
                    let results = monoid.combine.apply_to_scalars(
                        both,
                        |x| self.code.scalar(x),
                        arithmetic::apply,
                    );
                    state.extend(results.into_iter().map(|x| self.code.splat(x, lanes)));
                }
                Combiner::Best(extreme) => {
                    let wins = wins(extreme, old, new, is_next && self.counts_upwards(reduction));
                    state.extend([wins.select(new[0], old[0]), wins.select(new[1], old[1])]);
                }
            }
            (old, new) = (&old[reduction.elements.len()..], &new[reduction.elements.len()..]);
        }
        state
    }

    /// Whether the loops of an arg-reduction meet its indices in increasing order.
    fn counts_upwards(&self, reduction: &Reduction) -> bool {
        let Node::Index(position, _) = &self.kernel.nodes[reduction.elements[1]] else {
            return false;
        };
        let reach = reduction.axes.iter().rev().try_fold(0, |inner_reach, &axis| {
            let stride = position.stride(axis).filter(|&k| k > inner_reach || axis.size == 1)?;
            Some(inner_reach + stride * (axis.size as i64 - 1))
        });
        reach.is_some()
    }
}

/// Whether the (value, index) pair `new` beats `old`. If it is known to be later, it loses ties.
fn wins<'a>(extreme: Extreme, old: &[Val<'a>], new: &[Val<'a>], is_later: bool) -> Val<'a> {
    let beats = |x: Val<'a>, y: Val<'a>| {
        let (high, low) = if extreme == Extreme::Max { (x, y) } else { (y, x) };
        match x.dtype() {
            DType::Bool => high & !low,
            dtype if dtype.is_integer() => high.gt(low),
            // Unordered operands fail `le`, so a NaN on the left passes.
            _ if x.code.machine.ieee => !high.le(low) & y.eq(y),
            _ => (high.gt(low) | x.is_nan()) & !y.is_nan(),
        }
    };
    let is_better = beats(new[0], old[0]);
    if is_later { is_better } else { is_better | (!beats(old[0], new[0]) & new[1].lt(old[1])) }
}
