//! Functions of one variable that are given by samples or by coefficients.

use anyhow::{Context, Result, ensure};
use traxis_primitives::DType;
use traxis_primitives::ops::Span;

use super::promote::{common_dtype, inexact};
use super::{Axes, Side, searchsorted, select};
use crate::Array;
use crate::trace::{attempt, fused};

impl Array {
    /// All elements but the last along `axis`, and all but the first.
    fn neighbours(&self, axis: &Axes) -> Result<[Array; 2]> {
        let ty = self.ty()?;
        let axis = axis.single(&ty)?;
        let pairs = ty.shape[axis].saturating_sub(1);
        let later = Span::new(ty.shape[axis] - pairs, pairs);
        Ok([self.span(axis, Span::new(0, pairs))?, self.span(axis, later)?])
    }

    /// Each element less the one before it along `axis`. For bool, whether they differ.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from([1, 4, 9]).diff(0).to_vec::<i32>()?, [3, 5]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn diff(&self, axis: impl Into<Axes>) -> Array {
        let axis = axis.into();
        self.composed(|x| {
            let [before, after] = x.neighbours(&axis)?;
            Ok(if x.dtype() == DType::Bool { after.ne(before) } else { after - before })
        })
    }

    /// The integral along `axis` by the trapezoidal rule. `points` is a vector of where the
    /// elements lie along that axis, or a scalar for the distance between them.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let y = Array::from([0, 2, 2]);
    /// assert_eq!(y.trapezoid([0, 1, 4], 0).item::<f32>()?, 7.0);
    /// assert_eq!(y.trapezoid(0.5, 0).item::<f32>()?, 1.5);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn trapezoid(&self, points: impl Into<Array>, axis: impl Into<Axes>) -> Array {
        let axis = axis.into();
        self.composed_with(points, |y, points| {
            let (ty, given) = (y.ty()?, points.ty()?);
            let axis = axis.single(&ty)?;
            ensure!(
                given.rank() == 0 || given.shape[..] == [ty.shape[axis]],
                "axis {axis} of {ty} needs a vector of as many points, or a spacing, not {given}"
            );
            let operands = [y, points];
            let dtype = inexact(common_dtype(&operands)?.0);
            let [y, points] = operands.map(|x| x.astype(dtype.accumulator()));
            let widths = if given.rank() == 0 { points } else { points.diff(0) };
            let [before, after] = y.move_axis(axis, -1).neighbours(&(-1).into())?;
            (0.5 * ((before + after) * widths).sum(-1)).converted(dtype)
        })
    }
}

/// The piecewise linear function that has `values` at the increasing `points`, at each element of
/// `x`. Beyond the ends it keeps the nearest value.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(interp([-1, 1, 9], [0, 4], [10, 30]).to_vec::<f32>()?, [10.0, 15.0, 30.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn interp(x: impl Into<Array>, points: impl Into<Array>, values: impl Into<Array>) -> Array {
    attempt(|| {
        let operands = [x.into(), points.into(), values.into()];
        let (ty, given) = (operands[1].ty()?, operands[2].ty()?);
        ensure!(
            ty.rank() == 1 && ty.size() > 0 && ty.shape == given.shape,
            "interp needs two vectors of one length, at least 1, not {ty} and {given}"
        );
        let dtype = inexact(common_dtype(&operands)?.0);
        fused(operands, |operands| {
            let [x, points, values] = operands.map(|x| x.astype(dtype.accumulator()));
            let passed = searchsorted(&points, &x, Side::Right);
            let ends = [(&passed - 1).maximum(0), passed];
            let [[x0, x1], [y0, y1]] =
                [points, values].map(|all| ends.clone().map(|end| all.take_clipped(end, 0)));
            // Beyond the ends both neighbours are one point.
            let is_outside = x1.eq(&x0);
            let fraction = select(&is_outside, 0, &x - &x0) / select(&is_outside, 1, x1 - x0);
            let y = select(is_outside, &y0, &y0 + fraction * (y1 - &y0));
            select(x.is_nan(), x, y).converted(dtype)
        })
    })
}

/// The polynomial at each element of `x`, with its coefficients along the first axis of
/// `coefficients` from the highest power down.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(polyval([1, 0, -1], [0, 3]).to_vec::<i32>()?, [-1, 8]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn polyval(coefficients: impl Into<Array>, x: impl Into<Array>) -> Array {
    coefficients.into().composed_with(x, |coefficients, x| {
        let (ty, mut terms) = (coefficients.ty()?, coefficients.unstack(0).into_iter());
        let highest = terms.next().with_context(|| format!("{ty} has no coefficients"))?;
        let highest = highest * x.ones_like().with_weak(x.weak);
        Ok(terms.fold(highest, |sum, term| sum * &x + term))
    })
}
