//! Writes a kernel out for particular points of an axis: for each point of a short one, or for the
//! interior and the edges of one along which arrays are joined or padded.

use traxis_primitives::ops::{CompareOp, Elementwise};

use super::{Axis, Index, Kernel, Node, Rewriter};

/// Edges that are narrower than this are not told apart.
const NARROW: usize = 8;
/// Each piece is compiled, so there are at most this many.
const PIECES: usize = 8;

impl Kernel {
    /// This kernel doing `points` of `axis` at a time, each with a copy of its stores. The copies
    /// share what does not depend on the axis, and their reductions share passes.
    pub fn unroll(&self, axis: Axis, points: usize) -> Kernel {
        if points < axis.size {
            let inner = Axis { id: self.unused_id(), size: points };
            return self.divide(axis, inner).unroll(inner, points);
        }
        let mut rewriter = Rewriter::of(self);
        let varies = |id| self.nodes.free(id).contains(axis);
        // Reductions may bind the axis too. They are copied first, as they are.
        self.nodes.iter().filter(|(id, _)| !varies(*id)).for_each(|(id, _)| _ = rewriter.copy(id));
        let mut stores = Vec::new();
        for point in 0..axis.size {
            rewriter.copies.retain(|&id, _| !varies(id));
            rewriter.axes.insert(axis, (Index::constant(point as i64), vec![]));
            let own = self.stores.iter().filter(|x| point == 0 || x.index.axes().contains(axis));
            stores.extend(own.map(|store| rewriter.store(store)));
        }
        let others = |axes: &[Axis]| axes.iter().copied().filter(|&x| x != axis).collect();
        let (parallel, row) = (others(&self.parallel), others(&self.row));
        Kernel { parallel, row, is_ordered: false, nodes: rewriter.new, stores }.pruned()
    }

    /// The kernel as pieces of its last axis, each with its start, if that turns clamped loads into
    /// plain ones. A piece has that one parallel axis, and the others are free in it.
    pub fn pieces(&self) -> Option<Vec<(usize, Kernel)>> {
        let &axis = self.parallel.last().filter(|_| self.row.is_empty() && self.is_repeatable())?;
        let is_clamped = self.loads().any(|(_, index)| index.stride(axis).is_none());
        let mut cuts = self.cuts(axis);
        cuts.extend([0, axis.size]);
        cuts.sort();
        cuts.dedup();
        let borders_interior = |at: usize| {
            let is_wide = |pair: Option<&[usize]>| pair.is_none_or(|x| x[1] - x[0] >= NARROW);
            at == 0 || is_wide(cuts.get(at - 1..at + 1)) || is_wide(cuts.get(at..at + 2))
        };
        let cuts: Vec<_> =
            (0..cuts.len()).filter(|&at| borders_interior(at)).map(|at| cuts[at]).collect();
        let piece = |ends: &[usize]| {
            let (part, mut rewriter) =
                (Axis { size: ends[1] - ends[0], ..axis }, Rewriter::of(self));
            let position = Index::from(part) + Index::constant(ends[0] as i64);
            rewriter.axes.insert(axis, (position, vec![part]));
            (ends[0], rewriter.finish(&[axis], &[], &self.stores))
        };
        (is_clamped && !self.is_serial() && (3..=PIECES + 1).contains(&cuts.len()))
            .then(|| cuts.windows(2).map(piece).collect())
    }

    /// The points of `axis` at which a test of an index starts or stops being in doubt.
    fn cuts(&self, axis: Axis) -> Vec<usize> {
        let of = |(_, node): (_, &Node)| {
            let Node::Apply(Elementwise::Compare(CompareOp::Ge | CompareOp::Lt), x) = node else {
                return None;
            };
            let (Node::Index(index, _), (bound, _)) = (&self.nodes[x[0]], self.nodes.range(x[1])?)
            else {
                return None;
            };
            let stride = index.stride(axis).filter(|&stride| stride != 0)?;
            let (low, high) = (index.clone() + Index::from(axis) * -stride).range();
            let crossing = |rest: i64| match stride > 0 {
                true => (bound - rest + stride - 1).div_euclid(stride),
                false => (rest - bound).div_euclid(-stride) + 1,
            };
            Some([low, high].map(|rest| crossing(rest).clamp(0, axis.size as i64) as usize))
        };
        self.nodes.iter().filter_map(of).flatten().collect()
    }
}
