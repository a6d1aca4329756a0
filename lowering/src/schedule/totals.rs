//! The total of the updates for each target of a scatter, where targets are few beside the updates.
//!
//! Both ways are gathers and reductions, which fuse, and read the updates from memory once. Arrays
//! here have the updates or the targets along their first axis.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, CompareOp, Coordinate, Fold, Gather, Monoid, Span};
use traxis_primitives::{Atom, Axis, Builder, DType, Scalar, Shape};

/// How many totals of one level make one of the next.
const BLOCK: usize = 32;

/// The elements of `x` at `indices` along its first axis. The last axes of `indices` are the others
/// of `x`, or have extent 1.
pub(super) fn take(builder: &mut Builder, x: Atom, indices: Atom) -> Result<Atom> {
    let (from, mut space) = (builder.type_of(x).shape, builder.type_of(indices).shape);
    let leading = space.len() + 1 - from.len();
    space[leading..].copy_from_slice(&from[1..]);
    let rest = (leading..space.len()).map(Coordinate::Along);
    let coordinates = [Coordinate::Index].into_iter().chain(rest).collect();
    builder.single(Gather { coordinates, space }, &[x, indices])
}

pub(super) struct Totals {
    pub op: BinaryOp,
    pub identity: Scalar,
    pub targets: usize,
}

impl Totals {
    /// The places that [`Self::of_sorted`] looks at for each target, given `count` updates.
    pub fn looks(count: usize) -> usize {
        2 * BLOCK * (1 + count.ilog(BLOCK) as usize)
    }

    fn reduce(&self, builder: &mut Builder, x: Atom, axis: usize) -> Result<Atom> {
        let (monoid, axes) = (Monoid::of(self.op, self.identity).into(), [Axis::Position(axis)]);
        builder
            .single(Fold { monoid, axes: axes.into_iter().collect(), parts: [0][..].into() }, &[x])
    }

    /// Reduces the second axis of `x`, over the elements where `counts` holds.
    fn reduce_where(&self, builder: &mut Builder, counts: Atom, x: Atom) -> Result<Atom> {
        let counts = builder.stretch(counts, &builder.type_of(x).shape)?;
        let terms = builder.select(counts, x, self.identity.into())?;
        self.reduce(builder, terms, 1)
    }

    /// Compares every key with every target.
    pub fn by_comparing(&self, builder: &mut Builder, keys: Atom, updates: Atom) -> Result<Atom> {
        let [keys, updates] = [keys, updates].map(|x| builder.insert_axis(x, 0, self.targets));
        let (keys, updates) = (keys?, updates?);
        let targets = builder.iota(DType::I32, &builder.type_of(keys).shape, 0)?;
        let lands = builder.compare(CompareOp::Eq, keys, targets)?;
        self.reduce_where(builder, lands, updates)
    }

    /// With sorted keys, each target has a run of the updates. Its ends lie part-way through blocks,
    /// and what is between them is a run of the blocks' totals, which is summed in the same way.
    pub fn of_sorted(&self, builder: &mut Builder, keys: Atom, mut updates: Atom) -> Result<Atom> {
        let starts = self.starts(builder, keys)?;
        let [low, high] = [0, 1].map(|n| builder.slice_axis(starts, 0, Span::new(n, self.targets)));
        let (mut low, mut high, mut total) = (low?, high?, self.identity.into());
        loop {
            let ends = self.ends(builder, updates, low, high)?;
            total = builder.binary(self.op, total, ends)?;
            let blocks = builder.type_of(updates).shape[0] / BLOCK;
            if blocks == 0 {
                return Ok(total);
            }
            let whole = builder.slice_axis(updates, 0, Span::new(0, blocks * BLOCK))?;
            let cut = builder.split_axis(whole, 0, &[blocks, BLOCK])?;
            updates = self.reduce(builder, cut, 1)?;
            low = builder.with_constant(BinaryOp::Add, low, BLOCK - 1)?;
            low = builder.with_constant(BinaryOp::ShiftRight, low, BLOCK.ilog2() as usize)?;
            high = builder.with_constant(BinaryOp::ShiftRight, high, BLOCK.ilog2() as usize)?;
        }
    }

    /// How many of the keys are below each target and below their number, by bisection.
    fn starts(&self, builder: &mut Builder, keys: Atom) -> Result<Atom> {
        let mut shape: Shape = builder.type_of(keys).shape;
        let count = std::mem::replace(&mut shape[0], self.targets + 1);
        let targets = builder.iota(DType::I32, &shape, 0)?;
        (0..=count.ilog2()).rev().try_fold(
            builder.full(&shape, Scalar::from(0))?,
            |below, power| {
                // A step past the last key is cut short, and is then taken only if all are below.
                let further = builder.with_constant(BinaryOp::Add, below, 1 << power)?;
                let further = builder.with_constant(BinaryOp::Min, further, count)?;
                let place = builder.with_constant(BinaryOp::Sub, further, 1)?;
                let key = take(builder, keys, place)?;
                let is_below = builder.compare(CompareOp::Lt, key, targets)?;
                builder.select(is_below, further, below)
            },
        )
    }

    /// The total of those of `x` from `low` to `high` that are not in a whole block between them.
    fn ends(&self, builder: &mut Builder, x: Atom, low: Atom, high: Atom) -> Result<Atom> {
        let [low, high] = [low, high].map(|bound| builder.insert_axis(bound, 1, 2 * BLOCK));
        let (low, high) = (low?, high?);
        let step = builder.iota(DType::I32, &builder.type_of(low).shape, 1)?;
        let round_down = |builder: &mut Builder, x| {
            builder.binary(BinaryOp::And, x, Scalar::from(-(BLOCK as i32)).into())
        };
        let past = builder.with_constant(BinaryOp::Add, low, BLOCK - 1)?;
        let (first, last) = (round_down(builder, past)?, round_down(builder, high)?);
        // The first steps cover the block that ends at `first`, and the rest the next that is not whole.
        let last = builder.binary(BinaryOp::Max, first, last)?;
        let is_early = builder.compare(CompareOp::Lt, step, Scalar::from(BLOCK as i32).into())?;
        let edge = builder.select(is_early, first, last)?;
        let place = builder.binary(BinaryOp::Add, edge, step)?;
        let place = builder.with_constant(BinaryOp::Sub, place, BLOCK)?;
        let has_begun = builder.compare(CompareOp::Ge, place, low)?;
        let goes_on = builder.compare(CompareOp::Lt, place, high)?;
        let counts = builder.binary(BinaryOp::And, has_begun, goes_on)?;
        // The rest read one element, which is in cache.
        let place = builder.select(counts, place, low)?;
        let terms = take(builder, x, place)?;
        self.reduce_where(builder, counts, terms)
    }
}
