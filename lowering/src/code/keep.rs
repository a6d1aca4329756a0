//! Keeps a row's costly values in scratch memory, where several loops over the row need them.

use super::{Cells, Scope, Val, cost, register_dtype};
use crate::kernel::{AxisSet, Kernel, Node, NodeId, Pass};

/// The least cost that is worth a store and a load.
const COSTLY: usize = 20;
/// The most scratch memory, which should stay in the second-level cache.
const BYTES: usize = 1 << 17;

#[derive(Clone, Copy)]
pub(super) struct Kept {
    pub node: NodeId,
    cells: Cells,
    /// Whether a pass has been over the whole row.
    pub is_filled: bool,
}

/// For each node, whether the loop that needs `roots` computes it. Other loops give it reductions.
pub(super) fn reached(kernel: &Kernel, roots: &[NodeId]) -> Vec<bool> {
    let mut reached = vec![false; kernel.nodes.len()];
    roots.iter().for_each(|root| reached[root.0] = true);
    for (id, node) in kernel.nodes.iter().rev() {
        if reached[id.0] && matches!(node, Node::Apply(..)) {
            node.operands().iter().for_each(|x| reached[x.0] = true);
        }
    }
    reached
}

impl<'a> Scope<'a> {
    fn covers_row(&self, pass: &Pass) -> bool {
        pass.axes == self.kernel.row && pass.limit.is_none()
    }

    /// What each loop over the row computes, in order.
    pub(super) fn row_loops(&self) -> Vec<Vec<NodeId>> {
        let passes = self.kernel.passes().into_iter().rev().filter(|pass| self.covers_row(pass));
        passes.map(|pass| self.elements(&pass)).chain([self.results()]).collect()
    }

    /// Chooses what to keep. It is for one thread to a row, with its lanes along the row.
    pub fn keep_costly_values(&mut self) {
        let (kernel, nodes) = (self.kernel, &self.kernel.nodes);
        let [row] = kernel.row[..] else { return };
        if self.lanes_for(row) == 1 || kernel.is_serial() {
            return;
        }
        let loops: Vec<_> = self.row_loops().iter().map(|roots| reached(kernel, roots)).collect();
        let pays = |&(id, node): &(NodeId, &Node)| {
            matches!(node, Node::Apply(op, _) if cost(*op) >= COSTLY)
                && nodes.free(id) - AxisSet::of(&kernel.parallel) == AxisSet::of(&[row])
                && loops.iter().filter(|reached| reached[id.0]).count() > 1
        };
        let keep = |(node, _)| {
            let cells = Cells::new(self.code, register_dtype(nodes.dtype(node)), row.size);
            Kept { node, cells, is_filled: false }
        };
        self.kept =
            nodes.iter().rev().filter(pays).take(BYTES / (8 * row.size)).map(keep).collect();
    }

    pub(super) fn kept(&self, node: NodeId) -> Option<Kept> {
        self.kept.iter().copied().find(|kept| kept.node == node)
    }

    fn place_in_row(&self) -> Val<'a> {
        self.position(&self.kernel.row[0].into(), 0)
    }

    pub(super) fn recall(&self, kept: Kept) -> Val<'a> {
        kept.cells.read(self.place_in_row(), self.lanes_of(AxisSet::of(&self.kernel.row)))
    }

    pub(super) fn remember(&self, kept: Kept, value: Val<'a>) {
        let lanes = self.lanes_of(AxisSet::of(&self.kernel.row));
        kept.cells.write(self.place_in_row(), self.code.splat(value, lanes));
    }

    /// Notes what `pass`, which has just run, left in scratch memory.
    pub(super) fn note_filled(&mut self, pass: &Pass) {
        if !self.kept.is_empty() && self.covers_row(pass) {
            let reached = reached(self.kernel, &self.elements(pass));
            self.kept.iter_mut().for_each(|kept| kept.is_filled |= reached[kept.node.0]);
        }
    }
}
