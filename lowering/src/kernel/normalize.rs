//! Reshapes a kernel's loops to fit its memory, whatever shapes the user's arrays had.
//!
//! Axes are split where that removes a division, reductions are ordered by stride, and neighbours
//! that every index walks as one are merged. Results do not change: an arg-reduction carries its
//! index as data.

use std::cmp::Reverse;

use super::{Axis, Index, Kernel, Node, Rewriter, Term};

impl Kernel {
    pub fn normalize(mut self) -> Kernel {
        while let Some(kernel) = self.split_one_axis() {
            self = kernel;
        }
        self = self.order_reductions();
        while let Some(kernel) = self.merge_two_axes() {
            self = kernel;
        }
        self
    }

    fn indices(&self) -> impl Iterator<Item = &Index> {
        let of_nodes = self.nodes.iter().filter_map(|(_, node)| node.index());
        of_nodes.chain(self.stores.iter().map(|store| &store.index)).flat_map(Index::subexpressions)
    }

    /// An axis that the kernel does not use yet.
    pub(super) fn unused_id(&self) -> u8 {
        self.axes().last().map_or(0, |axis| axis.id + 1)
    }

    fn split_one_axis(&self) -> Option<Kernel> {
        // Leaves ids for splitting reductions into chunks.
        let id = Some(self.unused_id()).filter(|&id| usize::from(id) < Axis::LIMIT - 16)?;
        let terms = self.indices().flat_map(Index::terms);
        let (axis, size) =
            terms.filter_map(|(term, _)| term.division()).find_map(|(x, divisor)| {
                x.terms().iter().find_map(|(term, k)| {
                    let (Term::Axis(axis), size) = (term, (divisor / k.abs()) as usize) else {
                        return None;
                    };
                    let is_counter = self.recurrences().any(|recurrence| recurrence.axis == *axis);
                    let divides = divisor % k == 0 && axis.size % size == 0 && !is_counter;
                    (divides && 1 < size && size < axis.size).then_some((*axis, size))
                })
            })?;
        Some(self.divide(axis, Axis { id, size }))
    }

    /// This kernel with `axis` in steps of the new axis `inner`, whose size divides its own.
    pub(super) fn divide(&self, axis: Axis, inner: Axis) -> Kernel {
        let parts = vec![Axis { size: axis.size / inner.size, ..axis }, inner];
        let mut rewriter = Rewriter::of(self);
        rewriter.axes.insert(axis, (Index::position(&parts), parts));
        rewriter.rebuild(self)
    }

    fn order_reductions(self) -> Kernel {
        let ordered = |(_, node): (_, &Node)| {
            let mut node = node.clone();
            if let Node::Reduce(reduction) = &mut node
                && let Some(load) = self.heaviest_load(&reduction.axes)
            {
                // An axis that does not move the load goes outermost.
                let stride =
                    |axis| load.stride(axis).filter(|&k| k != 0).map_or(i64::MAX, i64::abs);
                reduction.axes.sort_by_key(|&axis| Reverse(stride(axis)));
            }
            node
        };
        let nodes: Vec<Node> = self.nodes.iter().map(ordered).collect();
        Rewriter::new(&nodes).rebuild(&self)
    }

    fn merge_two_axes(&self) -> Option<Kernel> {
        let loops = self.loops();
        let always_together = |pair: &[Axis]| {
            let apart = |axes: &[Axis]| !axes.iter().any(|axis| pair.contains(axis));
            loops.iter().all(|axes| apart(axes) || axes.windows(2).any(|other| other == pair))
        };
        let walked_as_one = |pair: &[Axis]| {
            self.indices().all(|index| {
                let of = |axis| index.terms().iter().find(|(term, _)| *term == Term::Axis(axis));
                let coefficient = |axis| of(axis).map_or(0, |(_, k)| *k);
                coefficient(pair[0]) == coefficient(pair[1]) * pair[1].size as i64
            })
        };
        let mut pairs = loops.iter().flat_map(|axes| axes.windows(2));
        let pair = pairs.find(|pair| always_together(pair) && walked_as_one(pair))?;
        let merged = Axis { id: pair[0].id, size: pair[0].size * pair[1].size };
        let mut rewriter = Rewriter::of(self);
        rewriter.axes.insert(pair[0], (Index::default(), vec![]));
        rewriter.axes.insert(pair[1], (merged.into(), vec![merged]));
        Some(rewriter.rebuild(self))
    }
}
