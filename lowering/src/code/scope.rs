//! Evaluates a kernel's nodes at one point of its loops, or at a vector of points.

use std::rc::Rc;

use smallvec::{SmallVec, smallvec};
use traxis_primitives::ops::BinaryOp;
use traxis_primitives::{DType, Scalar};

use super::keep::Kept;
use super::{Ahead, Builder, Lanes, StandIns, Stream, Team, Val, arithmetic};
use crate::kernel::{Axis, AxisSet, Index, Kernel, Node, NodeId, Pass, Term};
use crate::launch::Entry;

/// The axes bound at a place in the code, and the nodes already computed there. A loop works on a
/// clone, so what it computes is forgotten when it ends.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub code: &'a Builder,
    pub kernel: &'a Kernel,
    pub(super) entry: &'a Entry,
    passes: Rc<[Pass]>,
    /// The axes whose loops run a vector at a time.
    pub(super) lanes: &'a Lanes,
    /// The axes of passes that do so even inside such a loop, for each of its lanes.
    pub inner_lanes: &'a [(Axis, usize)],
    pub stream: Option<Stream<'a>>,
    /// Whether the stores of that stream are aligned here.
    pub(super) is_streaming: bool,
    /// Whether this is a turn of a counted loop, where latency is all that matters.
    pub(super) is_in_scan: bool,
    /// The threads that share this point, until a loop divides its work among them.
    pub team: Option<&'a dyn Team<'a>>,
    /// Whether this thread makes the stores it reaches.
    pub live: Val<'a>,
    /// The side of the squares of 32-bit numbers that the machine transposes quickly, or 1.
    pub square: usize,
    /// How many turns of a long loop are taken at a time.
    pub unroll: usize,
    /// Where the kernel finds its operands, if it is only a part of its launch.
    pub stand_ins: Option<&'a StandIns<'a>>,
    positions: Vec<(Axis, Val<'a>)>,
    /// The bound axis that stands for a run of consecutive points, and their number.
    pub(super) vector: Option<(Axis, usize)>,
    known: Vec<SmallVec<[Val<'a>; 1]>>,
    pub(super) kept: Vec<Kept>,
    pub ahead: Option<Ahead>,
}

impl<'a> Scope<'a> {
    pub fn new(code: &'a Builder, kernel: &'a Kernel, entry: &'a Entry, lanes: &'a Lanes) -> Self {
        Self {
            code,
            kernel,
            entry,
            passes: kernel.passes().into(),
            lanes,
            inner_lanes: &[],
            stream: None,
            is_streaming: false,
            is_in_scan: false,
            team: None,
            live: code.constant(true),
            square: 1,
            unroll: 1,
            stand_ins: None,
            positions: Vec::new(),
            vector: None,
            known: vec![smallvec![]; kernel.nodes.len()],
            kept: Vec::new(),
            ahead: None,
        }
    }

    /// This scope at the point that `outer`, which has no vector, is at.
    pub fn within(self, outer: &Self) -> Self {
        Self { positions: outer.positions.clone(), ..self }
    }

    /// The scope of one lane of this one, with no vector of its own.
    pub(super) fn lane(&self, lane: usize) -> Self {
        let mut scope = self.clone();
        let vector = scope.vector.take().map(|(axis, _)| axis);
        let moved = scope.positions.iter_mut().filter(|(axis, _)| Some(*axis) == vector);
        moved.for_each(|(_, position)| *position = *position + lane);
        let values = scope.known.iter_mut().flatten().chain([&mut scope.live]);
        values.for_each(|value| *value = self.code.lane(*value, lane));
        scope
    }

    /// This scope with `axes` as they are in `other`.
    pub(super) fn bind_like(&self, other: &Self, axes: &[Axis]) -> Self {
        let bound = other.positions.iter().filter(|(axis, _)| axes.contains(axis));
        bound.fold(self.clone(), |scope, &(axis, position)| {
            scope.bind(axis, position, other.lanes_of(AxisSet::of(&[axis])))
        })
    }

    /// This scope with `axis` at `position` and the `lanes - 1` points after it.
    pub fn bind(&self, axis: Axis, position: Val<'a>, lanes: usize) -> Self {
        let mut inner = self.clone();
        inner.positions.retain(|(other, _)| *other != axis);
        inner.positions.push((axis, position));
        if lanes > 1 || self.vector.is_some_and(|(vector, _)| vector == axis) {
            inner.vector = Some((axis, lanes));
        }
        let stale =
            self.kernel.nodes.iter().filter(|(id, _)| self.kernel.nodes.free(*id).contains(axis));
        stale.for_each(|(id, _)| inner.known[id.0].clear());
        inner
    }

    /// This scope at row-major point `flat` of `axes`, whose last goes `lanes` points at a time.
    pub fn bind_flat(&self, axes: &[Axis], flat: Val<'a>, lanes: usize) -> Self {
        let Some((&last, outer)) = axes.split_last() else { return self.clone() };
        if outer.is_empty() {
            return self.bind(last, flat * lanes, lanes);
        }
        let steps = last.size / lanes;
        self.bind_flat(outer, div(flat, steps), 1).bind(last, rem(flat, steps) * lanes, lanes)
    }

    /// The lanes of a value that depends on `axes`.
    pub fn lanes_of(&self, axes: AxisSet) -> usize {
        self.vector.filter(|(axis, _)| axes.contains(*axis)).map_or(1, |(_, lanes)| lanes)
    }

    pub(super) fn bound(&self) -> AxisSet {
        self.positions.iter().map(|(axis, _)| AxisSet::of(&[*axis])).collect()
    }

    pub(super) fn is_vectorised(&self) -> bool {
        self.vector.is_some()
    }

    /// The values of `roots`, whose free axes are all bound.
    pub fn values(&mut self, roots: &[NodeId]) -> Vec<Val<'a>> {
        self.hoist(roots, &[]);
        roots.iter().map(|root| self.known[root.0][0]).collect()
    }

    /// Computes all that `roots` need and that can be known before entering loops over `axes`.
    pub fn hoist(&mut self, roots: &[NodeId], axes: &[Axis]) {
        let nodes = &self.kernel.nodes;
        let usable = self.bound() - AxisSet::of(axes);
        // For each needed node, the axes it may rely on: loops on the way there hide theirs.
        let mut needed: Vec<Option<AxisSet>> = vec![None; nodes.len()];
        roots.iter().for_each(|root| needed[root.0] = Some(usable));
        for (id, node) in nodes.iter().rev() {
            let Some(visible) = needed[id.0] else { continue };
            let is_known = nodes.free(id).is_subset(visible) && !self.known[id.0].is_empty();
            if is_known || self.kept(id).is_some_and(|kept| kept.is_filled) {
                continue;
            }
            node.operands().iter().for_each(|x| {
                *needed[x.0].get_or_insert_default() |= visible - AxisSet::of(node.binds())
            });
        }
        for (id, node) in nodes.iter() {
            let is_ready = needed[id.0].is_some_and(|visible| nodes.free(id).is_subset(visible));
            if is_ready && self.known[id.0].is_empty() {
                self.compute(id, node);
            }
        }
    }

    fn compute(&mut self, id: NodeId, node: &'a Node) {
        let (code, nodes) = (self.code, &self.kernel.nodes);
        let kept = self.kept(id);
        if let Some(kept) = kept.filter(|kept| kept.is_filled) {
            return self.assume(id, self.recall(kept));
        }
        let value = match node {
            Node::Constant(scalar) => code.scalar(*scalar),
            Node::Argument(slot, _) if let Some(given) = self.stand_ins => given.scalars[slot.0],
            Node::Argument(slot, dtype) => code.argument(slot.0, *dtype),
            Node::Index(index, dtype) => self.counter(index, *dtype),
            Node::Load(slot, index, dtype) => self.load(*slot, index, *dtype),
            Node::Apply(op, operands) => {
                let values: SmallVec<[_; 3]> =
                    operands.iter().map(|x| self.known[x.0][0]).collect();
                let dtype = nodes.dtype(operands[operands.len() - 1]);
                self.contracted(*op, &values, dtype)
                    .unwrap_or_else(|| arithmetic::apply(*op, &values, dtype))
            }
            Node::Part(tuple, part) => self.known[tuple.0][*part],
            Node::State { .. } => unreachable!("its loop gives it a value"),
            Node::Recur(recurrence) => return self.known[id.0] = self.recur(recurrence).into(),
            Node::Reduce(_) => {
                let passes = self.passes.clone();
                let pass = passes.iter().find(|pass| pass.reductions.contains(&id));
                let pass = pass.expect("every reduction is in a pass");
                let state = self.run(pass);
                self.note_filled(pass);
                return self.conclude(pass, &state);
            }
        };
        if let Some(kept) = kept {
            self.remember(kept, value);
        }
        self.known[id.0] = smallvec![value];
    }

    /// Takes `value` as that of node `id`.
    pub fn assume(&mut self, id: NodeId, value: Val<'a>) {
        self.known[id.0] = smallvec![value];
    }

    /// Takes `state` as the result of `pass`.
    pub fn conclude(&mut self, pass: &Pass, mut state: &[Val<'a>]) {
        for &id in &pass.reductions {
            let reduction = self.kernel.nodes.reduction(id);
            let (own, rest) = state.split_at(reduction.elements.len());
            let float = self.ranking(reduction).map(|ranking| smallvec![ranking.float(own[0])]);
            (self.known[id.0], state) = (float.unwrap_or_else(|| own.into()), rest);
        }
    }

    /// The value of `index` in `lane`, as a variable and a constant. Outer axes are added first, so
    /// that partial sums leave inner loops, and neighbours share the variable.
    pub(super) fn variable_and_constant(&self, index: &Index, lane: usize) -> (Val<'a>, i64) {
        let depth =
            |term: &Term| self.positions.iter().rposition(|(axis, _)| term.axes().contains(*axis));
        let mut terms: SmallVec<[_; 4]> = index.terms().iter().collect();
        terms.sort_by_key(|(term, _)| depth(term));
        let (mut variable, mut constant) = (self.code.index(0), index.constant);
        for (term, k) in terms {
            let mut value = match term {
                Term::Axis(_) => {
                    constant += k * (lane % self.lanes_of(term.axes())) as i64;
                    self.positions[depth(term).expect("free axes are bound")].1
                }
                Term::Value { node, .. } => {
                    self.code.lane(self.known[node.0][0], lane).cast(self.code.machine.index)
                }
                Term::Quotient(x, divisor) => div(self.position(x, lane), *divisor as usize),
                Term::Remainder(x, divisor) => rem(self.position(x, lane), *divisor as usize),
            };
            if let Some([rest, step]) = value.operands_of(BinaryOp::Add)
                && let (Term::Axis(_), Some(step)) = (term, step.as_index())
            {
                (value, constant) = (rest, constant + k * step as i64);
            }
            match value.as_index() {
                Some(value) => constant += k * value as i64,
                None => variable = variable + value * *k,
            }
        }
        (variable, constant)
    }

    /// The value of `index` in `lane`.
    pub fn position(&self, index: &Index, lane: usize) -> Val<'a> {
        let (variable, constant) = self.variable_and_constant(index, lane);
        variable + constant
    }

    /// How far `index` moves from one lane to the next, if that is constant.
    pub(super) fn lane_stride(&self, index: &Index) -> Option<i64> {
        self.vector.map_or(Some(0), |(axis, _)| index.stride(axis))
    }

    fn counter(&self, index: &Index, dtype: DType) -> Val<'a> {
        let (code, lanes) = (self.code, 0..self.lanes_of(index.axes()));
        match self.lane_stride(index) {
            Some(stride) => {
                let step =
                    |lane| code.constant(Scalar::integer(dtype, lane as i128 * stride as i128));
                self.position(index, 0).cast(dtype) + code.pack(lanes.map(step))
            }
            None => code.pack(lanes.map(|lane| self.position(index, lane).cast(dtype))),
        }
    }
}

/// Indices are never negative, and unsigned division is the cheaper.
fn div(x: Val<'_>, divisor: usize) -> Val<'_> {
    (x.unsigned() / divisor).signed()
}

fn rem(x: Val<'_>, divisor: usize) -> Val<'_> {
    (x.unsigned() % divisor).signed()
}
