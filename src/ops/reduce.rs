//! Reductions. Each takes any mix of positional and named [`Axes`].

use anyhow::{Result, ensure};
use traxis_primitives::ops::{BinaryOp, Extreme, Reduce, ReduceOp};
use traxis_primitives::{DType, Kind, Type};

use super::elementwise::{arithmetic, select};
use super::{Axes, apply};
use crate::Array;
use crate::trace::{attempt, fused};

/// The type of a sum or product, for which bool and narrow integers widen to 32 bits.
pub(super) fn summed_dtype(dtype: DType) -> DType {
    match dtype.kind() {
        _ if dtype.is_float() || dtype.size() >= 4 => dtype,
        Kind::Unsigned => DType::U32,
        _ => DType::I32,
    }
}

impl Array {
    pub(super) fn reduced(&self, op: ReduceOp, axes: &Axes) -> Result<Array> {
        let ty = self.ty()?;
        let reduce = Reduce { op, axes: axes.resolve(&ty)? };
        let positions = reduce.positions();
        let is_weak = self.weak && !matches!(op, ReduceOp::Index(..));
        let result = apply(reduce, &[self.narrowed()?])?.with_weak(is_weak);
        axes.restore(result, &ty.shape, &positions)
    }

    /// How many elements a reduction over `axes` combines.
    pub(super) fn count(&self, axes: &Axes) -> Result<usize> {
        let ty = self.ty()?;
        Ok(axes.resolve(&ty)?.iter().map(|axis| axis.size(&ty.shape)).product())
    }

    #[track_caller]
    fn accumulated(&self, op: ReduceOp, axes: Axes) -> Array {
        attempt(|| match self.ty()?.dtype {
            dtype if summed_dtype(dtype) == dtype => self.reduced(op, &axes),
            dtype => fused(self.clone(), |x| x.converted(summed_dtype(dtype))?.reduced(op, &axes)),
        })
    }

    /// The sum over `axes`. Floats are summed in blocks, to the same bits on every run.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.sum(0).to_vec::<i32>()?, [4, 6]);
    /// assert_eq!(x.sum(..).item::<i32>()?, 10);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn sum(&self, axes: impl Into<Axes>) -> Array {
        self.accumulated(ReduceOp::Sum, axes.into())
    }

    /// The product over `axes`.
    #[track_caller]
    pub fn prod(&self, axes: impl Into<Axes>) -> Array {
        self.accumulated(ReduceOp::Product, axes.into())
    }

    /// The least element over `axes`, which must not be empty. NaN propagates.
    #[track_caller]
    pub fn min(&self, axes: impl Into<Axes>) -> Array {
        attempt(|| self.reduced(ReduceOp::Value(Extreme::Min), &axes.into()))
    }

    /// The greatest element over `axes`, which must not be empty. NaN propagates.
    #[track_caller]
    pub fn max(&self, axes: impl Into<Axes>) -> Array {
        attempt(|| self.reduced(ReduceOp::Value(Extreme::Max), &axes.into()))
    }

    /// The index of the least element, by the rules of [`argmax`](Self::argmax).
    #[track_caller]
    pub fn argmin(&self, axes: impl Into<Axes>) -> Array {
        self.argmin_as(axes, DType::I32)
    }

    /// The index of the greatest element over `axes`, as an i32: the lowest among ties, or that of
    /// the first NaN. Over several axes it is row-major in the order they are listed.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([[1, 7, 7], [3, 4, 0]]);
    /// assert_eq!(x.argmax(1).to_vec::<i32>()?, [1, 1]);
    /// assert_eq!(x.argmax([1, 0]).item::<i32>()?, 2);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn argmax(&self, axes: impl Into<Axes>) -> Array {
        self.argmax_as(axes, DType::I32)
    }

    /// [`argmin`](Self::argmin) in another integer type.
    #[track_caller]
    pub fn argmin_as(&self, axes: impl Into<Axes>, index_dtype: DType) -> Array {
        attempt(|| self.reduced(ReduceOp::Index(Extreme::Min, index_dtype), &axes.into()))
    }

    /// [`argmax`](Self::argmax) in another integer type.
    #[track_caller]
    pub fn argmax_as(&self, axes: impl Into<Axes>, index_dtype: DType) -> Array {
        attempt(|| self.reduced(ReduceOp::Index(Extreme::Max, index_dtype), &axes.into()))
    }
}

/// The coordinates, one array for each axis of `shape`, of row-major indices into it. Negative
/// indices count from the end, and those out of range are clipped.
///
/// ```
/// # use traxis::prelude::*;
/// let x = Array::from([[3, 1, 0], [0, 5, 9]]);
/// let place = unravel_index(x.argmax(..), x.shape());
/// assert_eq!((place[0].item::<i32>()?, place[1].item::<i32>()?), (1, 2));
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn unravel_index(index: impl Into<Array>, shape: impl AsRef<[usize]>) -> Vec<Array> {
    let shape = shape.as_ref();
    let flat: Array = attempt(|| {
        let index = index.into();
        let (ty, space) = (index.ty()?, Type::new(DType::Bool, shape));
        space.check_limits()?;
        ensure!(ty.dtype.is_integer(), "indices must be integers, not {ty}");
        ensure!(space.size() > 0, "no index lies within the empty shape {shape:?}");
        let dtype =
            [ty.dtype, DType::I32].into_iter().find(|dtype| dtype.holds(space.size() as i128));
        fused(index, |index| {
            let index = index.converted(dtype.unwrap_or(DType::I64))?;
            Ok(select(index.lt(0), &index + space.size(), index).clip(0, space.size() - 1))
        })
    });
    let coordinate = |axis: usize| {
        let stride = shape[axis + 1..].iter().fold(1usize, |stride, &n| stride.saturating_mul(n));
        let digit = |flat| {
            arithmetic(
                BinaryOp::Rem,
                arithmetic(BinaryOp::Div, flat, stride.into())?,
                shape[axis].into(),
            )
        };
        attempt(|| fused(flat.clone(), digit))
    };
    (0..shape.len()).map(coordinate).collect()
}
