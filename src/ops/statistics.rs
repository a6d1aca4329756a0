//! Reductions composed from the basic ones, and running reductions.

use anyhow::Result;
use traxis_primitives::ops::{Cumulative, Extreme, ReduceOp};
use traxis_primitives::{DType, Scalar};

use super::promote::{common_dtype, common_shape, inexact};
use super::reduce::summed_dtype;
use super::{Axes, KeepDims, apply, select};
use crate::Array;
use crate::trace::{attempt, fused};

macro_rules! running {
    ($($(#[$doc:meta])* $name:ident $op:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, axis: impl Into<Axes>) -> Array {
            attempt(|| self.running($op, &axis.into()))
        }
    )*};
}

impl Array {
    /// `function` of this array as floats, in the type that sums accumulate in.
    #[track_caller]
    fn statistic(&self, function: impl Fn(Array) -> Result<Array>) -> Array {
        self.composed(|x| {
            let dtype = inexact(x.ty()?.dtype);
            function(x.converted(dtype.accumulator())?)?.converted(dtype)
        })
    }

    /// The mean over `axes`, as a float.
    #[track_caller]
    pub fn mean(&self, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.statistic(|x| Ok(x.sum(&axes) / x.count(&axes)?))
    }

    /// The variance over `axes`: the squared deviations from the mean, summed, over their number
    /// less `ddof`. That is 0 for a population and 1 for a sample.
    #[track_caller]
    pub fn var(&self, axes: impl Into<Axes>, ddof: usize) -> Array {
        let axes = axes.into();
        self.statistic(|x| {
            Ok((&x - x.mean(KeepDims(&axes))).square().sum(&axes)
                / x.count(&axes)?.saturating_sub(ddof))
        })
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, axes: impl Into<Axes>, ddof: usize) -> Array {
        let axes = axes.into();
        self.statistic(|x| Ok(x.var(&axes, ddof).sqrt()))
    }

    /// The mean over `axes`, with `weights` that broadcast against this array.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from([1, 5]).average([3, 1], 0).item::<f32>()?, 2.0);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn average(&self, weights: impl Into<Array>, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.composed_with(weights, |x, weights| {
            let operands = [x, weights];
            let (dtype, shape) = (inexact(common_dtype(&operands)?.0), common_shape(&operands)?);
            let [x, weights] = operands.map(|x| x.astype(dtype.accumulator()).broadcast_to(&shape));
            ((x * &weights).sum(&axes) / weights.sum(&axes)).converted(dtype)
        })
    }

    /// The covariance of each pair of rows, with `ddof` as for [`var`](Self::var). The last two
    /// axes are the variables and their observations.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([[0, 1, 2], [4, 2, 0]]);
    /// assert_eq!(x.cov(1).to_vec::<f32>()?, [1.0, -2.0, -2.0, 4.0]);
    /// assert_eq!(x.corrcoef().round().to_vec::<f32>()?, [1.0, -1.0, -1.0, 1.0]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn cov(&self, ddof: usize) -> Array {
        self.statistic(|x| {
            let ([_, count], centred) = (x.matrix_shape()?, &x - x.mean(KeepDims(-1)));
            Ok(centred.matmul(centred.matrix_transpose()) / count.saturating_sub(ddof))
        })
    }

    /// Pearson's correlation of each pair of rows, laid out as for [`cov`](Self::cov).
    #[track_caller]
    pub fn corrcoef(&self) -> Array {
        self.statistic(|x| {
            let covariance = x.cov(0);
            let spread = covariance.diagonal(0).sqrt();
            Ok((covariance / spread.expand_dims(-1) / spread.expand_dims(-2)).clip(-1, 1))
        })
    }

    /// How many elements over `axes` are true or not zero, as i32.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from([0, 7, -1]).count_nonzero(..).item::<i32>()?, 2);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn count_nonzero(&self, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.composed(|x| Ok(x.astype(DType::Bool).sum(&axes)))
    }

    /// The Euclidean norm over `axes`; over two, the Frobenius norm.
    #[track_caller]
    pub fn norm(&self, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.statistic(|x| Ok(x.square().sum(&axes).sqrt()))
    }

    /// The least or greatest truth value over `axes`, which may be empty.
    #[track_caller]
    fn truth(&self, extreme: Extreme, axes: Axes) -> Array {
        self.composed(|x| match x.count(&axes)? {
            0 => Ok(x.sum(&axes).astype(DType::Bool).full_like(extreme == Extreme::Min)),
            _ => x.converted(DType::Bool)?.reduced(ReduceOp::Value(extreme), &axes),
        })
    }

    /// Whether any element over `axes` is true or not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Into<Axes>) -> Array {
        self.truth(Extreme::Max, axes.into())
    }

    /// Whether every element over `axes` is true or not zero.
    #[track_caller]
    pub fn all(&self, axes: impl Into<Axes>) -> Array {
        self.truth(Extreme::Min, axes.into())
    }

    /// [`min`](Self::min) and [`argmin`](Self::argmin), in one pass.
    #[track_caller]
    pub fn min_with_index(&self, axes: impl Into<Axes>) -> (Array, Array) {
        let axes = axes.into();
        attempt(|| fused(self.clone(), |x| Ok((x.min(&axes), x.argmin(&axes)))))
    }

    /// [`max`](Self::max) and [`argmax`](Self::argmax), in one pass.
    #[track_caller]
    pub fn max_with_index(&self, axes: impl Into<Axes>) -> (Array, Array) {
        let axes = axes.into();
        attempt(|| fused(self.clone(), |x| Ok((x.max(&axes), x.argmax(&axes)))))
    }

    /// `function` of this array with `filler` in place of each NaN, and of where the numbers are.
    #[track_caller]
    fn skipping_nan(
        &self,
        filler: impl Fn(DType) -> Scalar,
        function: impl Fn(Array, Array) -> Array,
    ) -> Array {
        self.composed(|x| {
            let filler = Array::literal(filler(x.ty()?.dtype));
            Ok(function(select(x.is_nan(), filler, &x), !x.is_nan()))
        })
    }

    /// The sum of the elements that are not NaN.
    #[track_caller]
    pub fn nansum(&self, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.skipping_nan(Scalar::zero, |x, _| x.sum(&axes))
    }

    /// The product of the elements that are not NaN.
    #[track_caller]
    pub fn nanprod(&self, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.skipping_nan(Scalar::one, |x, _| x.prod(&axes))
    }

    /// The mean of the elements that are not NaN; NaN if there is none.
    #[track_caller]
    pub fn nanmean(&self, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.statistic(|x| {
            Ok(x.skipping_nan(Scalar::zero, |x, is_number| x.sum(&axes) / is_number.sum(&axes)))
        })
    }

    /// The variance of the elements that are not NaN; NaN if there are no more than `ddof`.
    #[track_caller]
    pub fn nanvar(&self, axes: impl Into<Axes>, ddof: usize) -> Array {
        let axes = axes.into();
        self.statistic(|x| {
            let squares =
                select(x.is_nan(), 0, &x - x.nanmean(KeepDims(&axes))).square().sum(&axes);
            let freedom = (!x.is_nan()).sum(&axes) - ddof;
            Ok(select(freedom.gt(0), squares / freedom, f64::NAN))
        })
    }

    /// The square root of [`nanvar`](Self::nanvar).
    #[track_caller]
    pub fn nanstd(&self, axes: impl Into<Axes>, ddof: usize) -> Array {
        let axes = axes.into();
        self.statistic(|x| Ok(x.nanvar(&axes, ddof).sqrt()))
    }

    #[track_caller]
    fn nan_extreme(&self, extreme: Extreme, axes: Axes) -> Array {
        self.skipping_nan(
            |dtype| extreme.worst(dtype),
            |x, is_number| {
                let best = attempt(|| x.reduced(ReduceOp::Value(extreme), &axes));
                if x.dtype().is_float() {
                    select(is_number.any(&axes), best, f64::NAN)
                } else {
                    best
                }
            },
        )
    }

    /// The least element that is not NaN; NaN if there is none.
    #[track_caller]
    pub fn nanmin(&self, axes: impl Into<Axes>) -> Array {
        self.nan_extreme(Extreme::Min, axes.into())
    }

    /// The greatest element that is not NaN; NaN if there is none.
    #[track_caller]
    pub fn nanmax(&self, axes: impl Into<Axes>) -> Array {
        self.nan_extreme(Extreme::Max, axes.into())
    }

    #[track_caller]
    fn nan_index(&self, extreme: Extreme, axes: Axes) -> Array {
        self.skipping_nan(
            |dtype| extreme.worst(dtype),
            |x, is_number| {
                let reduced = |op| attempt::<Array>(|| x.reduced(op, &axes));
                // If every number is as bad as the filler, the first number wins, not the first NaN.
                let is_worst =
                    reduced(ReduceOp::Value(extreme)).eq(Array::literal(extreme.worst(x.dtype())));
                let first = select(is_number.any(&axes), is_number.argmax(&axes), -1);
                select(is_worst, first, reduced(ReduceOp::Index(extreme, DType::I32)))
            },
        )
    }

    /// The index of the least element that is not NaN; -1 if there is none.
    #[track_caller]
    pub fn nanargmin(&self, axes: impl Into<Axes>) -> Array {
        self.nan_index(Extreme::Min, axes.into())
    }

    /// The index of the greatest element that is not NaN; -1 if there is none.
    #[track_caller]
    pub fn nanargmax(&self, axes: impl Into<Axes>) -> Array {
        self.nan_index(Extreme::Max, axes.into())
    }

    fn running(&self, op: ReduceOp, axis: &Axes) -> Result<Array> {
        let ty = self.ty()?;
        let dtype =
            if matches!(op, ReduceOp::Value(_)) { ty.dtype } else { summed_dtype(ty.dtype) };
        apply(Cumulative { op, axis: axis.single(&ty)?, reverse: false }, &[self.converted(dtype)?])
    }

    running! {
        /// The running sum along `axis`. For one from the end, [`flip`](Self::flip) before and after.
        ///
        /// ```
        /// # use traxis::prelude::*;
        /// assert_eq!(Array::from([1, 2, 3]).cumsum(0).to_vec::<i32>()?, [1, 3, 6]);
        /// # anyhow::Ok(())
        /// ```
        cumsum ReduceOp::Sum;
        /// The running product along `axis`.
        cumprod ReduceOp::Product;
        /// The running minimum along `axis`. NaN propagates.
        cummin ReduceOp::Value(Extreme::Min);
        /// The running maximum along `axis`. NaN propagates.
        cummax ReduceOp::Value(Extreme::Max);
    }
}
