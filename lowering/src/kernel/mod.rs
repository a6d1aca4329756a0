//! The kernel: what one launch computes, with no word on threads, lanes or tiles.
//!
//! A kernel is an index space, an interned graph of scalar [`Node`]s and some [`Store`]s. Loops are
//! implied by the axes that a node depends on, its *free* axes: it is evaluated wherever those are
//! bound. A [`Reduction`] binds axes of its own, so reductions nest, follow one another over a row,
//! or run side by side in one [`Pass`].

mod axis;
mod fold;
mod index;
mod normalize;
mod print;
mod rewrite;
mod specialize;
mod split;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::{SmallVec, smallvec};
use traxis_primitives::ops::{BinaryOp, Elementwise, Extreme, Monoid};
use traxis_primitives::{DType, Scalar};

pub(crate) use axis::{Axis, AxisSet, volume};
pub(crate) use index::{Index, Indices, Term};
pub(crate) use rewrite::Rewriter;

/// A reduction over this many elements or fewer is as good as a few elementwise operations.
pub(crate) const SHORT: usize = 16;

/// The points of an axis this short are done together, so that they share their loads and work.
pub(crate) const SHARING: usize = 4;

/// A value of a plan: an array, or a scalar passed to kernels as an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(pub usize);

pub(crate) type NodeIds = SmallVec<[NodeId; 3]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Constant(Scalar),
    /// A scalar given at launch.
    Argument(Slot, DType),
    /// An index as a number.
    Index(Index, DType),
    /// The element at a position in an array's memory.
    Load(Slot, Index, DType),
    Apply(Elementwise, NodeIds),
    /// A tuple, read through [`Node::Part`].
    Reduce(Box<Reduction>),
    /// Also a tuple: the final state of a loop.
    Recur(Box<Recurrence>),
    Part(NodeId, usize),
    /// One number of a loop's state at the start of a turn. It differs between points as `lanes` does.
    State {
        axis: Axis,
        part: usize,
        lanes: Index,
        dtype: DType,
    },
}

impl Node {
    pub fn operands(&self) -> NodeIds {
        match self {
            Node::Constant(_) | Node::Argument(..) | Node::State { .. } => smallvec![],
            Node::Index(index, _) | Node::Load(_, index, _) => index.operands().collect(),
            Node::Apply(_, operands) => operands.clone(),
            Node::Reduce(reduction) => reduction.elements.clone(),
            Node::Recur(x) => x
                .state
                .iter()
                .chain(&x.initial)
                .chain(&x.next)
                .chain(&x.condition)
                .copied()
                .collect(),
            Node::Part(tuple, _) => smallvec![*tuple],
        }
    }

    pub fn index(&self) -> Option<&Index> {
        match self {
            Node::Index(index, _) | Node::Load(_, index, _) | Node::State { lanes: index, .. } => {
                Some(index)
            }
            Node::Reduce(reduction) => reduction.limit.as_ref(),
            Node::Constant(_)
            | Node::Argument(..)
            | Node::Apply(..)
            | Node::Recur(_)
            | Node::Part(..) => None,
        }
    }

    /// The axes of the loops that it runs.
    pub fn binds(&self) -> &[Axis] {
        match self {
            Node::Reduce(reduction) => &reduction.axes,
            Node::Recur(recurrence) => std::slice::from_ref(&recurrence.axis),
            _ => &[],
        }
    }
}

/// A loop that carries a few numbers from turn to turn. The stores whose index depends on its axis
/// are made in each turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recurrence {
    /// Counts the turns. With a condition, its size is only a guess at their number.
    pub axis: Axis,
    /// The number of turns, or with a condition the most.
    pub turns: Option<usize>,
    /// A [`Node::State`] for each number, and its first and next values.
    pub state: Vec<NodeId>,
    pub initial: Vec<NodeId>,
    pub next: Vec<NodeId>,
    pub condition: Option<NodeId>,
}

/// How two partial results become one. Each is associative and commutative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Combiner {
    /// A scalar function with its identity.
    Monoid(BinaryOp, Scalar),
    /// Keeps the better (value, index) pair: a NaN first, and of equals the lower index.
    Best(Extreme),
    /// The user's own.
    Custom(Arc<Monoid>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    pub combiner: Combiner,
    /// The loops, outermost first.
    pub axes: Vec<Axis>,
    /// Ends the first axis early where it is less than that axis's size.
    pub limit: Option<Index>,
    /// The tuple contributed at each point.
    pub elements: NodeIds,
}

/// Interned nodes, each after its operands.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nodes {
    nodes: IndexSet<Node, FxBuildHasher>,
    facts: Vec<(DType, AxisSet)>,
    /// Whether a node was replaced by a simpler one, which may have left others unused.
    has_folded: bool,
}

impl Nodes {
    pub fn add(&mut self, node: Node) -> NodeId {
        if let Node::Apply(op, x) = &node
            && let Some(simpler) = self.folded(*op, x)
        {
            self.has_folded = true;
            return simpler;
        }
        let operands = node.operands();
        let mut free: AxisSet = operands.iter().map(|&operand| self.free(operand)).collect();
        let dtype = match &node {
            Node::Constant(scalar) => scalar.dtype(),
            Node::Argument(_, dtype) | Node::Index(_, dtype) | Node::Load(.., dtype) => *dtype,
            Node::Apply(Elementwise::Convert(to), x) if *to == self.dtype(x[0]) => return x[0],
            Node::Apply(op, x) => op.output_dtype(self.dtype(x[x.len() - 1])),
            Node::Reduce(_) | Node::Recur(_) => self.dtype(operands[0]),
            Node::State { axis, dtype, .. } => {
                free |= AxisSet::of(&[*axis]);
                *dtype
            }
            Node::Part(tuple, part) => self.dtype(self[*tuple].operands()[*part]),
        };
        let free =
            (free - AxisSet::of(node.binds())) | node.index().map(Index::axes).unwrap_or_default();
        let (id, is_new) = self.nodes.insert_full(node);
        if is_new {
            self.facts.push((dtype, free));
        }
        NodeId(id)
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn dtype(&self, id: NodeId) -> DType {
        self.facts[id.0].0
    }

    /// The axes that the node's value depends on.
    pub fn free(&self, id: NodeId) -> AxisSet {
        self.facts[id.0].1
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(id, node)| (NodeId(id), node))
    }

    /// The reduction at `id`, which must be one.
    pub fn reduction(&self, id: NodeId) -> &Reduction {
        let Node::Reduce(reduction) = &self[id] else { unreachable!("passes hold reductions") };
        reduction
    }
}

impl std::ops::Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl PartialEq for Nodes {
    fn eq(&self, other: &Self) -> bool {
        self.nodes.as_slice() == other.nodes.as_slice()
    }
}

impl Eq for Nodes {}

impl Hash for Nodes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nodes.as_slice().hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub slot: Slot,
    pub index: Index,
    pub value: NodeId,
    /// The store is made only where this holds.
    pub guard: Option<NodeId>,
    /// Combines the value with the one in memory, instead of replacing it.
    pub op: Option<BinaryOp>,
}

impl Store {
    pub fn new(slot: Slot, index: Index, value: NodeId) -> Self {
        Self { slot, index, value, guard: None, op: None }
    }

    /// Whether it always replaces what is in memory.
    pub fn is_plain(&self) -> bool {
        self.guard.is_none() && self.op.is_none()
    }

    pub fn operands(&self) -> impl Iterator<Item = NodeId> {
        [self.value].into_iter().chain(self.guard).chain(self.index.operands())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// The points of these axes are independent of one another.
    pub parallel: Vec<Axis>,
    /// At each such point, the stores that depend on these axes run over all of them.
    pub row: Vec<Axis>,
    /// Whether stores along the row may meet, so that all of them run at each of its points in turn.
    pub is_ordered: bool,
    /// Only nodes that a store needs.
    pub nodes: Nodes,
    pub stores: Vec<Store>,
}

/// Reductions that share one loop: none needs another, and all have the same axes.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub reductions: Vec<NodeId>,
    pub axes: Vec<Axis>,
    pub limit: Option<Index>,
    pub free: AxisSet,
    /// How many passes wait for this one, one after another.
    depth: usize,
}

impl Pass {
    /// Whether its length depends on the point of `axis`.
    pub fn is_ended_by(&self, axis: Axis) -> bool {
        self.limit.as_ref().is_some_and(|limit| limit.axes().contains(axis))
    }

    /// The axis of its innermost loop.
    pub fn last_axis(&self) -> Axis {
        self.axes[self.axes.len() - 1]
    }
}

impl Kernel {
    pub fn passes(&self) -> Vec<Pass> {
        let mut depths = vec![0; self.nodes.len()];
        let mut passes: Vec<Pass> = Vec::new();
        for (id, node) in self.nodes.iter().rev() {
            let mut depth = depths[id.0];
            if let Node::Reduce(reduction) = node {
                let (axes, limit, free) = (&reduction.axes, &reduction.limit, self.nodes.free(id));
                let key = (axes, limit, free, depth);
                match passes.iter_mut().find(|p| (&p.axes, &p.limit, p.free, p.depth) == key) {
                    Some(pass) => pass.reductions.insert(0, id),
                    None => {
                        let (axes, limit) = (axes.clone(), limit.clone());
                        passes.push(Pass { reductions: vec![id], axes, limit, free, depth });
                    }
                }
                depth += 1;
            }
            node.operands().iter().for_each(|x| depths[x.0] = depths[x.0].max(depth));
        }
        passes
    }

    /// The passes that run once at each parallel point, and those that run inside another loop.
    pub fn outer_and_nested_passes(&self) -> (Vec<Pass>, Vec<Pass>) {
        let parallel = AxisSet::of(&self.parallel);
        self.passes().into_iter().partition(|pass| pass.free.is_subset(parallel))
    }

    /// The longest pass of a kernel that streams through its input, with no row to come back to.
    pub fn streamed_pass(&self) -> Option<Pass> {
        let mut long = self.outer_and_nested_passes().0;
        long.retain(|pass| volume(&pass.axes) > SHORT);
        let streams = self.row.is_empty()
            && !self.is_serial()
            && long.iter().all(|pass| pass.depth == long[0].depth);
        long.into_iter().filter(|_| streams).max_by_key(|pass| volume(&pass.axes))
    }

    pub fn recurrences(&self) -> impl Iterator<Item = &Recurrence> {
        self.nodes.iter().filter_map(|(_, node)| {
            if let Node::Recur(recurrence) = node { Some(&**recurrence) } else { None }
        })
    }

    /// Whether the work at a parallel point has an order, so that one thread must do all of it.
    pub fn is_serial(&self) -> bool {
        self.is_ordered || self.recurrences().next().is_some()
    }

    /// Whether doing a point twice does no harm.
    pub fn is_repeatable(&self) -> bool {
        !self.is_ordered && self.stores.iter().all(|store| store.op.is_none())
    }

    /// Every axis, once.
    pub fn axes(&self) -> Vec<Axis> {
        let counters = self.recurrences().map(|recurrence| recurrence.axis);
        let mut axes: Vec<Axis> =
            self.loops().into_iter().flatten().copied().chain(counters).collect();
        axes.sort();
        axes.dedup();
        axes
    }

    /// Each list of axes that is looped over together.
    fn loops(&self) -> Vec<&[Axis]> {
        let reduced = self.nodes.iter().filter_map(|(_, node)| match node {
            Node::Reduce(reduction) => Some(&reduction.axes[..]),
            _ => None,
        });
        [&self.parallel[..], &self.row[..]].into_iter().chain(reduced).collect()
    }

    /// The slot and position of each load.
    pub fn loads(&self) -> impl Iterator<Item = (Slot, &Index)> {
        self.nodes.iter().filter_map(|(_, node)| match node {
            Node::Load(slot, index, _) => Some((*slot, index)),
            _ => None,
        })
    }

    /// The position of the load that covers the most points among those that move with `axes`.
    pub fn heaviest_load(&self, axes: &[Axis]) -> Option<&Index> {
        let (all, axes) = (self.axes(), AxisSet::of(axes));
        let moving = self.loads().map(|(_, index)| index).filter(|x| !(x.axes() & axes).is_empty());
        moving.max_by_key(|index| volume(&index.axes().select(&all)))
    }

    /// Whether the order in which `pass` combines its elements affects its rounding.
    pub fn rounds(&self, pass: &Pass) -> bool {
        pass.reductions.iter().any(|&id| match self.nodes.reduction(id).combiner {
            Combiner::Monoid(op, identity) => op == BinaryOp::Add && identity.dtype().is_float(),
            Combiner::Best(_) => false,
            Combiner::Custom(ref monoid) => monoid.identity.iter().any(|x| x.dtype().is_float()),
        })
    }
}
