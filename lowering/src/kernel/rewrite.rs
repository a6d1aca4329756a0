//! Copies the live nodes of a kernel into a new one, substituting axes and slots on the way.

use rustc_hash::FxHashMap;

use super::{
    Axis, Index, Kernel, Node, NodeId, NodeIds, Nodes, Recurrence, Reduction, Slot, Store, Term,
};

/// What becomes of an axis: its value, and the axes that take its place in loops.
type Replacement = (Index, Vec<Axis>);

pub(crate) struct Rewriter<'a> {
    /// May refer forwards, as the scheduler's drafts do.
    old: Vec<&'a Node>,
    pub new: Nodes,
    /// Where each old node went. An entry made beforehand replaces that node.
    pub copies: FxHashMap<NodeId, NodeId>,
    pub axes: FxHashMap<Axis, Replacement>,
    pub slots: FxHashMap<Slot, Slot>,
}

impl<'a> Rewriter<'a> {
    pub fn new(old: impl IntoIterator<Item = &'a Node>) -> Self {
        Self {
            old: old.into_iter().collect(),
            new: Nodes::default(),
            copies: FxHashMap::default(),
            axes: FxHashMap::default(),
            slots: FxHashMap::default(),
        }
    }

    pub fn of(kernel: &'a Kernel) -> Self {
        Self::new(kernel.nodes.iter().map(|(_, node)| node))
    }

    /// The new node for `root`, copied along with all that it needs.
    pub fn copy(&mut self, root: NodeId) -> NodeId {
        let mut stack = vec![root];
        while let Some(&id) = stack.last() {
            if self.copies.contains_key(&id) {
                stack.pop();
                continue;
            }
            let node = self.old[id.0];
            match node.operands().into_iter().find(|operand| !self.copies.contains_key(operand)) {
                Some(operand) => stack.push(operand),
                None => {
                    let node = self.translate(node);
                    self.copies.insert(id, self.new.add(node));
                }
            }
        }
        self.copies[&root]
    }

    fn translate(&self, node: &Node) -> Node {
        let copies = |ids: &NodeIds| ids.iter().map(|id| self.copies[id]).collect();
        match node {
            Node::Constant(_) => node.clone(),
            Node::Argument(slot, dtype) => Node::Argument(self.slot(*slot), *dtype),
            Node::Index(index, dtype) => Node::Index(self.index(index), *dtype),
            Node::Load(slot, index, dtype) => {
                Node::Load(self.slot(*slot), self.index(index), *dtype)
            }
            Node::Apply(op, operands) => Node::Apply(*op, copies(operands)),
            Node::Reduce(reduction) => Node::Reduce(Box::new(Reduction {
                combiner: reduction.combiner.clone(),
                axes: self.loops(&reduction.axes),
                limit: reduction.limit.as_ref().map(|limit| self.index(limit)),
                elements: copies(&reduction.elements),
            })),
            Node::Recur(x) => {
                let all = |ids: &[NodeId]| ids.iter().map(|id| self.copies[id]).collect();
                let (state, initial, next) = (all(&x.state), all(&x.initial), all(&x.next));
                Node::Recur(Box::new(Recurrence {
                    state,
                    initial,
                    next,
                    condition: x.condition.map(|id| self.copies[&id]),
                    ..**x
                }))
            }
            Node::State { axis, part, lanes, dtype } => {
                Node::State { axis: *axis, part: *part, lanes: self.index(lanes), dtype: *dtype }
            }
            Node::Part(tuple, part) => Node::Part(self.copies[tuple], *part),
        }
    }

    fn slot(&self, slot: Slot) -> Slot {
        *self.slots.get(&slot).unwrap_or(&slot)
    }

    fn index(&self, index: &Index) -> Index {
        index.substitute(&mut |term| match term {
            Term::Axis(axis) => self.axes.get(axis).map_or((*axis).into(), |new| new.0.clone()),
            Term::Value { node, max, .. } => {
                match (self.copies[node], &self.new[self.copies[node]]) {
                    (_, Node::Index(index, _)) => index.clone(),
                    (_, Node::Constant(scalar)) => Index::constant(scalar.to_i128() as i64),
                    (node, _) => Index::value(node, *max as usize, self.new.free(node)),
                }
            }
            Term::Quotient(..) | Term::Remainder(..) => unreachable!("divisions are entered"),
        })
    }

    fn loops(&self, axes: &[Axis]) -> Vec<Axis> {
        axes.iter()
            .flat_map(|axis| self.axes.get(axis).map_or(vec![*axis], |new| new.1.clone()))
            .collect()
    }

    /// The new form of an old store.
    pub fn store(&mut self, store: &Store) -> Store {
        store.operands().for_each(|operand| _ = self.copy(operand));
        let guard = store.guard.map(|guard| self.copies[&guard]);
        Store {
            slot: self.slot(store.slot),
            index: self.index(&store.index),
            value: self.copies[&store.value],
            guard: guard.filter(|&guard| self.new.truth(guard) != Some(true)),
            op: store.op,
        }
    }

    /// The kernel that makes these old stores.
    pub fn finish(mut self, parallel: &[Axis], row: &[Axis], stores: &[Store]) -> Kernel {
        let stores = stores.iter().map(|store| self.store(store)).collect();
        let (parallel, row) = (self.loops(parallel), self.loops(row));
        let kernel = Kernel { parallel, row, is_ordered: false, nodes: self.new, stores };
        if kernel.nodes.has_folded { kernel.pruned() } else { kernel }
    }

    /// The new form of `kernel`, whose nodes this rewriter was given.
    pub fn rebuild(self, kernel: &Kernel) -> Kernel {
        Kernel {
            is_ordered: kernel.is_ordered,
            ..self.finish(&kernel.parallel, &kernel.row, &kernel.stores)
        }
    }
}

impl Kernel {
    /// This kernel without the nodes that no store needs.
    pub(super) fn pruned(&self) -> Kernel {
        Rewriter::of(self).rebuild(self)
    }
}
