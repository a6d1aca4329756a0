//! Decides the tests and clamps of indices whose ranges leave no doubt.

use traxis_primitives::Scalar;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise};

use super::{Node, NodeId, Nodes};

impl Nodes {
    /// The least and greatest values of an index or an integer constant.
    pub(super) fn range(&self, id: NodeId) -> Option<(i64, i64)> {
        match &self[id] {
            Node::Index(index, _) => Some(index.range()),
            Node::Constant(x) if x.dtype().is_signed() => Some([x.to_i128() as i64; 2].into()),
            _ => None,
        }
    }

    pub(super) fn truth(&self, id: NodeId) -> Option<bool> {
        let Node::Constant(x) = self[id] else { return None };
        [false, true].into_iter().find(|&truth| x == truth.into())
    }

    /// A simpler node that is always equal to `op` applied to `x`.
    pub(super) fn folded(&mut self, op: Elementwise, x: &[NodeId]) -> Option<NodeId> {
        match op {
            Elementwise::Select => self.truth(x[0]).map(|truth| x[if truth { 1 } else { 2 }]),
            Elementwise::Binary(BinaryOp::And) => (0..2).find_map(|side| {
                self.truth(x[side]).map(|truth| x[if truth { 1 - side } else { side }])
            }),
            Elementwise::Binary(op @ (BinaryOp::Min | BinaryOp::Max)) => {
                let ranges = [self.range(x[0])?, self.range(x[1])?];
                let lesser = (0..2).find(|&side| ranges[side].1 <= ranges[1 - side].0)?;
                Some(x[if op == BinaryOp::Min { lesser } else { 1 - lesser }])
            }
            Elementwise::Compare(op) => {
                let (one, other) = (self.range(x[0])?, self.range(x[1])?);
                let holds = |x: i64, y: i64| Elementwise::from(op).apply(&[x.into(), y.into()]);
                // A comparison is the same everywhere if it is at both extremes, unless they lie
                // on either side of equality.
                let ends: [Scalar; 2] = [holds(one.0, other.1), holds(one.1, other.0)];
                let crosses = one.0 < other.1 && other.0 < one.1;
                let is_doubtful = crosses && matches!(op, CompareOp::Eq | CompareOp::Ne);
                (ends[0] == ends[1] && !is_doubtful).then(|| self.add(Node::Constant(ends[0])))
            }
            _ => None,
        }
    }
}
