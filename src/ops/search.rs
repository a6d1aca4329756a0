//! Counting and searching by index.

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Type};

use super::{arange, concatenate, full, iota, ones, select, zeros};
use crate::Array;
use crate::trace::{attempt, fused};

/// The sums of the slices of `data` that share a number in `ids`, for the numbers below `count`.
/// `ids` has the shape of the leading axes of `data`. Slices with other numbers are dropped.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(segment_sum([1, 2, 3, 4], [2, 0, 2, -1], 3).to_vec::<i32>()?, [2, 0, 4]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn segment_sum(data: impl Into<Array>, ids: impl Into<Array>, count: usize) -> Array {
    attempt(|| {
        fused((data.into(), ids.into()), |(data, ids)| {
            let (ty, given) = (data.ty()?, ids.ty()?);
            ensure!(
                ty.shape.starts_with(&given.shape),
                "the ids {given} must match the leading axes of {ty}"
            );
            let sums = Type::new(ty.dtype, &ty.shape[given.rank()..]).with_axis(0, count);
            // Negative ids would count from the end, so they are sent past it.
            let ids = if given.dtype.is_signed() {
                select(ids.lt(0), Array::scalar(i32::MAX), &ids)
            } else {
                ids
            };
            Ok(zeros(sums.shape, sums.dtype).at(ids).fill(0).add(data))
        })
    })
}

/// How often each number below `count` occurs in `x`, as i32. Other numbers are not counted. For
/// weights, use [`segment_sum`].
#[track_caller]
pub fn bincount(x: impl Into<Array>, count: usize) -> Array {
    x.into().composed(|x| Ok(segment_sum(ones(x.held()?.1, DType::I32), &x, count)))
}

/// How many elements of `x` lie between each pair of neighbours in the increasing vector `edges`,
/// as i32. A bin includes its lower edge, and the last bin its upper one too.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(histogram([0, 1, 1, 4, 9], linspace(0, 4, 3)).to_vec::<i32>()?, [3, 1]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn histogram(x: impl Into<Array>, edges: impl Into<Array>) -> Array {
    x.into().composed_with(edges, |x, edges| {
        let ty = edges.ty()?;
        ensure!(
            ty.rank() == 1 && ty.size() > 1,
            "a histogram needs a vector of 2 edges or more, not {ty}"
        );
        let bins = searchsorted(&edges, &x, Side::Right) - 1;
        Ok(bincount(select(x.eq(edges.slice_axis(0, -1)), ty.size() - 2, bins), ty.size() - 1))
    })
}

/// For each element of `x`, a new last axis of `count` elements: 1 at that index, and else 0.
#[track_caller]
pub fn one_hot(x: impl Into<Array>, count: usize, dtype: DType) -> Array {
    x.into().composed(|x| {
        let (ty, x) = (x.ty()?, x.narrowed()?.at_least_32_bits()?);
        ensure!(ty.dtype.is_integer(), "one_hot takes integers, not {ty}");
        Ok(x.expand_dims(-1).eq(iota([count], 0, x.dtype())).astype(dtype))
    })
}

/// Which of several equal elements [`searchsorted`] places a value beside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Before the first.
    Left,
    /// After the last.
    Right,
}

/// For each of `values`, the i32 index at which it would go into the vector `sorted`, which is in
/// increasing order with NaNs last.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(searchsorted([1, 3, 3, 7], [3, 9], Side::Left).to_vec::<i32>()?, [1, 4]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn searchsorted(sorted: impl Into<Array>, values: impl Into<Array>, side: Side) -> Array {
    let precedes = |x: &Array, y: &Array| x.lt(y) | (y.is_nan() & !x.is_nan());
    let search = |(sorted, values): (Array, Array)| -> Result<Array> {
        let ty = sorted.ty()?;
        ensure!(
            ty.rank() == 1 && DType::I32.holds(ty.size() as i128),
            "searchsorted needs a vector, not {ty}; use `vmap` for several"
        );
        // The answer always lies within `length` places above `low`.
        let (mut low, mut length) = (zeros(values.held()?.1, DType::I32), ty.size());
        while length > 0 {
            let step = length.div_ceil(2);
            let probe = sorted.at(&low + (step - 1)).clip().get();
            let is_above = if side == Side::Left {
                precedes(&probe, &values)
            } else {
                !precedes(&values, &probe)
            };
            (low, length) = (select(is_above, &low + step, low), length - step);
        }
        Ok(low)
    };
    attempt(|| fused((sorted.into(), values.into()), search))
}

impl Array {
    /// The row-major i32 indices of the first `count` elements that are true or not zero. If there
    /// are fewer, the rest are the array's size, which as an index is out of range.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from([0, 7, 0, 9]).flat_nonzero(3).to_vec::<i32>()?, [1, 3, 4]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn flat_nonzero(&self, count: usize) -> Array {
        self.composed(|x| {
            let found = x.astype(DType::Bool).ravel().cumsum(0);
            Ok(searchsorted(found, arange(count), Side::Right))
        })
    }

    /// The `count` least distinct elements in ascending order, and how often each occurs, as i32.
    /// If there are fewer, the last is repeated with a count of 0. All NaNs are one value.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let (values, counts) = Array::from([5, 2, 5]).unique(3);
    /// assert_eq!((values.to_vec::<i32>()?, counts.to_vec::<i32>()?), (vec![2, 5, 5], vec![1, 2, 0]));
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn unique(&self, count: usize) -> (Array, Array) {
        attempt(|| {
            let ty = self.ty()?;
            ensure!(ty.size() > 0, "`unique` needs at least one element, not {ty}");
            fused(self.clone(), |x| {
                let sorted = x.ravel().sort(0);
                let (before, after) = (sorted.slice_axis(0, ..-1), sorted.slice_axis(0, 1..));
                let is_first =
                    concatenate([full([1], true), before.ne(after) & !before.is_nan()], 0);
                let starts = is_first.flat_nonzero(count.saturating_add(1));
                Ok((sorted.take_clipped(starts.slice_axis(0, ..-1), 0), starts.diff(0)))
            })
        })
    }
}
