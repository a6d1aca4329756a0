//! Loops over independent points, a vector at a time.
//!
//! Where a point may be done twice, the last vector overlaps the one before it, so no point is left
//! over. The same freedom lets the vectors of a streamed result start where they are aligned.

use super::{Scope, Val};
use crate::kernel::{Axis, Index, NodeId};

/// A streamed vector starts on a multiple of this many elements, and if it can of the second, which
/// is a cache line.
const ALIGNMENT: (usize, usize) = (8, 16);

pub(crate) type Range<'a> = (Val<'a>, Val<'a>);

/// Results that are too large to stay in the caches, and are written past them. That saves reading
/// each line before it is written.
#[derive(Clone, Copy)]
pub(crate) struct Stream<'a> {
    pub axis: Axis,
    /// Of every store that moves with the axis, which it does one element at a time.
    pub index: &'a Index,
}

impl Stream<'_> {
    /// Whether vectors of `lanes` are all aligned as they come.
    pub fn is_aligned(self, lanes: usize) -> bool {
        let rest = self.index.clone() + Index::from(self.axis) * -1;
        let steps = rest.terms().iter().map(|(_, k)| *k).chain([rest.constant]);
        self.axis.size.is_multiple_of(lanes)
            && steps.into_iter().all(|k| k % ALIGNMENT.0 as i64 == 0)
    }
}

impl<'a> Scope<'a> {
    /// Runs `body` over a range of `axis` that starts on a multiple of its lanes.
    pub fn sweep(&self, axis: Axis, range: Range<'a>, body: &dyn Fn(&mut Scope<'a>)) {
        let lanes = self.lanes_for(axis);
        match self.stream.filter(|stream| stream.axis == axis && lanes >= ALIGNMENT.0) {
            Some(stream) => self.sweep_aligned(stream, range, body),
            None => self.sweep_places(axis, range, &|scope, _| body(scope)),
        }
    }

    /// [`Self::sweep`], where `body` also gets the place that its lanes would have if none overlapped.
    pub fn sweep_places(
        &self,
        axis: Axis,
        (start, end): Range<'a>,
        body: &dyn Fn(&mut Scope<'a>, Val<'a>),
    ) {
        let (code, lanes) = (self.code, self.lanes_for(axis));
        let each = |place, position, lanes| body(&mut self.bind(axis, position, lanes), place);
        if axis.size.is_multiple_of(lanes) {
            code.for_each((start, end, lanes), &|place| each(place, place, lanes));
        } else if self.kernel.is_repeatable() {
            let last = axis.size - lanes;
            code.for_each((start, end, lanes), &|place| each(place, place.min(last), lanes));
        } else {
            let split = end & -(lanes as i64);
            code.for_each((start, split, lanes), &|place| each(place, place, lanes));
            code.for_each((split, end, 1), &|place| each(place, place, 1));
        }
    }

    /// Streams the aligned vectors of a range, and stores its first and last in the usual way.
    fn sweep_aligned(&self, stream: Stream<'a>, range: Range<'a>, body: &dyn Fn(&mut Scope<'a>)) {
        let (code, axis, (mut start, end)) = (self.code, stream.axis, range);
        let lanes = self.lanes_for(axis);
        if !stream.is_aligned(lanes) {
            let edges = start.lt(end).select(code.index(2), 0);
            code.for_each((code.index(0), edges, 1), &|edge| {
                let position = edge.eq(0).select(start.min(axis.size - lanes), end - lanes);
                body(&mut self.bind(axis, position, lanes))
            });
            let first = self.bind(axis, start, 1).position(stream.index, 0);
            start = start + (-first & (lanes.min(ALIGNMENT.1) - 1));
        }
        code.for_each((start, end - (lanes - 1), lanes), &|position| {
            let mut scope = self.bind(axis, position, lanes);
            scope.is_streaming = true;
            body(&mut scope)
        });
    }

    /// Runs `body` at each point of `axes`, having first computed what it can of `roots`.
    pub fn sweep_all(&mut self, axes: &[Axis], roots: &[NodeId], body: &dyn Fn(&mut Scope<'a>)) {
        let Some((&axis, inner)) = axes.split_first() else { return body(self) };
        self.hoist(roots, axes);
        let range = (self.code.index(0), self.code.index(axis.size));
        self.sweep(axis, range, &|scope| scope.sweep_all(inner, roots, body));
    }
}
