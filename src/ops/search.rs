//! Counting and searching by index.

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Type};

use super::{iota, select, zeros};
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
            Ok(zeros(sums.shape, sums.dtype).at(ids).add(data))
        })
    })
}

/// How often each number below `count` occurs in `x`, as i32. Other numbers are not counted. For
/// weights, use [`segment_sum`].
#[track_caller]
pub fn bincount(x: impl Into<Array>, count: usize) -> Array {
    attempt(|| {
        fused(x.into(), |x| Ok(segment_sum(super::ones(x.held()?.1, DType::I32), &x, count)))
    })
}

/// For each element of `x`, a new last axis of `count` elements: 1 at that index, and else 0.
#[track_caller]
pub fn one_hot(x: impl Into<Array>, count: usize, dtype: DType) -> Array {
    attempt(|| {
        fused(x.into(), |x| {
            let ty = x.ty()?;
            ensure!(ty.dtype.is_integer(), "one_hot takes integers, not {ty}");
            let wide = if ty.dtype.size() < 4 { DType::I32 } else { ty.dtype };
            Ok(x.astype(wide).expand_dims(-1).eq(iota([count], 0, wide)).astype(dtype))
        })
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
