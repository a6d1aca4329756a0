//! A kernel while it is being drafted, from its stores back towards its loads: its loops so far,
//! and which reductions they still have room for.

use rustc_hash::FxHashSet;
use traxis_primitives::{Scalar, Shape, Var};

use super::analysis::Sweep;
use crate::kernel::{
    Axis, AxisSet, Index, Indices, Kernel, Node, NodeId, Rewriter, SHARING, SHORT, Store, volume,
};
use crate::target::Limits;

/// Arrays up to this size stay in cache and are not worth spreading over threads.
const SMALL: usize = 1 << 14;

/// Where a reduction can go in a draft.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fit {
    /// Once at each parallel point.
    Outer,
    /// The same, for a reduction whose elements are apart in memory.
    Across,
    /// Once for each point of the first so many axes; the rest become a row.
    Row(usize),
    /// Inside another loop, adding so many steps to each of its turns.
    Nested(usize),
}

impl Fit {
    pub fn outer(is_along: bool) -> Self {
        if is_along { Fit::Outer } else { Fit::Across }
    }
}

pub(super) struct Draft {
    /// The shape of the arrays it is made for.
    pub shape: Shape,
    /// Every axis, by id. The first `outputs` span `shape`, and the first `parallel` of those are
    /// parallel.
    axes: Vec<Axis>,
    outputs: usize,
    parallel: usize,
    /// For each axis, the axes that are bound wherever it is.
    contexts: Vec<AxisSet>,
    /// How its outer long reductions walk their operands, and whether that is along memory.
    sweep: Option<(Sweep, bool)>,
    nested_steps: usize,
    /// Whether it stores at computed places, and so takes no reductions and no other stores.
    is_scatter: bool,
    /// Nodes refer forwards to the placeholders of values that are yet to be scheduled.
    pub nodes: Vec<Node>,
    pub stores: Vec<Store>,
    /// The arrays that it loads, or has yet to compute or load.
    pub open: FxHashSet<Var>,
    /// Buffers set aside for partial results, should a back end split it.
    pub reserved: usize,
    /// The operations it performs at each point.
    pub operations: usize,
    /// See [`super::analysis::Facts::sources`].
    pub sources: u64,
}

impl Draft {
    pub fn new(shape: &Shape) -> Self {
        let sizes = shape.iter().filter(|&&size| size != 1);
        let axes: Vec<Axis> = sizes.zip(0..).map(|(&size, id)| Axis { id, size }).collect();
        Self {
            shape: shape.clone(),
            outputs: axes.len(),
            parallel: axes.len(),
            contexts: (0..axes.len()).map(|end| AxisSet::of(&axes[..end])).collect(),
            axes,
            sweep: None,
            nested_steps: 0,
            is_scatter: false,
            nodes: Vec::new(),
            stores: Vec::new(),
            open: FxHashSet::default(),
            reserved: 0,
            operations: 0,
            sources: 0,
        }
    }

    /// The kernel of a scatter. Its axes after the first `parallel` run in order.
    pub fn for_updates(shape: &Shape, parallel: usize) -> Self {
        Self { parallel, is_scatter: true, ..Self::new(shape) }
    }

    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
    }

    /// A node whose definition comes later.
    pub fn placeholder(&mut self) -> NodeId {
        self.add(Node::Constant(Scalar::from(false)))
    }

    /// The index that visits each element of `shape` once as the kernel runs.
    pub fn identity(&self, shape: &[usize]) -> Indices {
        let mut axes = self.axes[..self.outputs].iter();
        let next = |&size: &usize| if size == 1 { None } else { axes.next().copied() };
        shape.iter().map(next).map(|axis| axis.map(Index::from).unwrap_or_default()).collect()
    }

    /// Whether the kernel visits each element of `shape` just once at `index`, given `fit`.
    pub fn covers(&self, shape: &[usize], index: &Indices, fit: Fit) -> bool {
        let parallel = if let Fit::Row(parallel) = fit { parallel } else { self.parallel };
        let sizes = || shape.iter().copied().filter(|&size| size != 1);
        let spans = |end: usize| sizes().eq(self.axes[..end].iter().map(|axis| axis.size));
        !self.is_scatter
            && (spans(self.outputs) || spans(parallel))
            && *index == self.identity(shape)
    }

    /// The axes that are bound wherever a value at `index` is computed.
    pub fn scope(&self, index: &[Index]) -> AxisSet {
        let free: AxisSet = index.iter().map(Index::axes).collect();
        let around =
            free.select(&self.axes).into_iter().map(|axis| self.contexts[axis.id as usize]);
        around.collect::<AxisSet>() | free
    }

    /// How many times a value at `index` is computed. The points of a very short last axis are
    /// done together, and share what does not depend on it.
    pub fn evaluations(&self, index: &[Index]) -> usize {
        let is_shared = |axis: &Axis| {
            self.outputs > 1
                && usize::from(axis.id) + 1 == self.outputs
                && axis.size <= SHARING
                && !self.is_scatter
                && index.iter().all(|x| !x.axes().contains(*axis))
        };
        let mut axes = self.scope(index).select(&self.axes);
        axes.retain(|axis| !is_shared(axis));
        volume(&axes)
    }

    /// Whether the kernel can tell the interior of an axis of `extent` from its edges by `index`:
    /// it follows at most one parallel axis, and otherwise moves only within a narrow window.
    pub fn has_interior(&self, index: &Index, extent: usize) -> bool {
        let followed = index.axes().select(&self.axes[..self.parallel]);
        let (low, high) = index.range();
        let sweep = |axis: &Axis| Some(index.stride(*axis)?.abs() * (axis.size as i64 - 1));
        let window = followed.iter().map(sweep).sum::<Option<i64>>().map(|x| high - low - x);
        !self.is_scatter && followed.len() <= 1 && window.is_some_and(|x| 4 * x <= extent as i64)
    }

    /// Whether `index` follows only parallel axes, or few points of the others.
    pub fn is_parallel(&self, index: &[Index]) -> bool {
        let axes: AxisSet = index.iter().map(Index::axes).collect();
        volume(&axes.select(&self.axes[self.parallel..])) <= SHORT
    }

    /// Where a reduction can go, if its result is needed at `index` by `depth` others in turn.
    /// `is_along` says whether the elements that it combines are neighbours in memory.
    pub fn fit(
        &self,
        (sweep, is_along): (&Sweep, bool),
        index: &[Index],
        depth: usize,
        limits: &Limits,
    ) -> Option<Fit> {
        if self.is_scatter || self.axes.len() + sweep.axes.len() > Axis::LIMIT / 2 {
            return None;
        }
        let (scope, count) = (self.scope(index), sweep.count());
        let rows = self.evaluations(index);
        let is_small = |sweep: &Sweep| sweep.shape.iter().product::<usize>() <= SMALL;
        let has_rows = |(sweep, is_along): (&Sweep, bool)| {
            sweep.count() <= limits.row && (is_small(sweep) || is_along && rows >= limits.rows)
        };
        let is_row = has_rows((sweep, is_along));
        let parallel = AxisSet::of(&self.axes[..self.parallel]);
        if !scope.is_subset(parallel) {
            // The outermost enclosing loop is a back end's to divide; the rest run serially.
            let enclosing = (scope - parallel).select(&self.axes);
            let is_inner = |axis: &&Axis| self.is_nested(**axis, parallel);
            let steps = enclosing.iter().filter(is_inner).fold(count, |n, axis| n * axis.size);
            // A row is never divided, so it takes enough of them to keep the device busy.
            let is_shared = self.parallel == self.outputs
                || volume(&self.axes[..self.parallel]) >= limits.rows
                || is_small(sweep);
            let fits = self.nested_steps + steps <= limits.nested
                && (count <= SHORT || is_row && is_shared);
            return fits.then_some(Fit::Nested(steps));
        }
        if scope != parallel {
            let end = scope.select(&self.axes).len();
            let row = volume(&self.axes[end..self.outputs]);
            let is_plain = self.parallel == self.outputs && self.axes.len() == self.outputs;
            let is_shared = rows >= limits.rows || rows * row <= SMALL;
            let fits = is_plain && is_shared && row <= limits.row && is_row;
            return fits.then_some(Fit::Row(end));
        }
        let streams = depth == 0 && self.parallel == self.outputs;
        let shares_pass = streams && self.sweep.as_ref().is_none_or(|first| first.0 == *sweep);
        let follows =
            is_row && self.sweep.as_ref().is_none_or(|first| has_rows((&first.0, first.1)));
        (count <= SHORT || shares_pass || follows).then_some(Fit::outer(is_along))
    }

    /// Whether the loop over `axis` lies inside another loop that is not parallel.
    fn is_nested(&self, axis: Axis, parallel: AxisSet) -> bool {
        usize::from(axis.id) >= self.outputs && !self.contexts[axis.id as usize].is_subset(parallel)
    }

    /// Makes room for a reduction whose result is needed at `index`, and returns an index for
    /// each axis that it reduces. Loops at the same place share axes, and so nodes.
    pub fn admit(&mut self, sweep: &Sweep, index: &[Index], fit: Fit) -> Indices {
        match fit {
            Fit::Row(parallel) => self.parallel = parallel,
            Fit::Nested(steps) => self.nested_steps += steps,
            _ if sweep.count() <= SHORT => {}
            Fit::Outer | Fit::Across => {
                _ = self.sweep.get_or_insert((sweep.clone(), fit == Fit::Outer))
            }
        }
        let parallel = AxisSet::of(&self.axes[..self.parallel]);
        let (scope, mut taken) = (self.scope(index) | parallel, AxisSet::default());
        let mut axis_of = |size: usize| {
            let is_free = |axis: &&Axis| {
                // The axes of a row lie one inside the next; those of a reduction have no order.
                let before =
                    if usize::from(axis.id) < self.outputs { taken } else { AxisSet::default() };
                let is_here = self.contexts[axis.id as usize] == scope | before;
                axis.size == size && is_here && !(scope | taken).contains(**axis)
            };
            let axis = self.axes.iter().find(is_free).copied().unwrap_or_else(|| {
                self.axes.push(Axis { id: self.axes.len() as u8, size });
                self.contexts.push(scope);
                self.axes[self.axes.len() - 1]
            });
            taken |= AxisSet::of(&[axis]);
            Index::from(axis)
        };
        let sizes = sweep.axes.iter().map(|&axis| sweep.shape[axis]);
        sizes.map(|size| if size == 1 { Index::default() } else { axis_of(size) }).collect()
    }

    pub fn finish(&self) -> Kernel {
        let (parallel, row) = self.axes[..self.outputs].split_at(self.parallel);
        let kernel = Rewriter::new(&self.nodes).finish(parallel, row, &self.stores);
        Kernel { is_ordered: self.is_scatter && !row.is_empty(), ..kernel }.normalize()
    }
}
