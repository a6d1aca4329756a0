//! Quantiles, which sort the elements that they reduce.

use anyhow::{Result, ensure};
use traxis_primitives::ops::Collective;
use traxis_primitives::{Axis, DType, Positions, Shape};

use super::promote::inexact;
use super::{Axes, apply, select};
use crate::Array;

impl Array {
    /// The elements that a reduction over `axes` combines, along one last axis.
    fn pooled(&self, axes: &Axes) -> Result<Array> {
        let ty = self.ty()?;
        let all = axes.resolve(&ty)?;
        let names: Vec<_> = all.iter().filter_map(Axis::named).cloned().collect();
        let lanes = match names.is_empty() {
            true => self.expand_dims(0),
            false => apply(Collective::AllGather(names), &[self.narrowed()?])?,
        };
        let (reduced, kept): (Positions, Positions) =
            (0..ty.rank()).partition(|&axis| all.contains(&Axis::Position(axis)));
        let extent = |axis| match kept.contains(&axis) {
            true => Some(ty.shape[axis]),
            false => axes.keep.then_some(1),
        };
        let shape: Shape = (0..ty.rank()).filter_map(extent).chain([self.count(axes)?]).collect();
        let order = kept.iter().chain(&reduced).map(|axis| axis + 1).chain([0]);
        lanes.transpose(order.collect::<Axes>()).reshaped(&shape)
    }

    /// The value below which the fraction `q` of the elements over `axes` lies, interpolated
    /// linearly between the nearest two. The axes of `q` come first in the result.
    ///
    /// It is NaN if any of the elements is, or if `q` is outside the range from 0 to 1.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([40, 10, 20, 30]);
    /// assert_eq!(x.quantile([0.0f32, 0.25, 1.0], 0).to_vec::<f32>()?, [10.0, 17.5, 40.0]);
    /// assert_eq!(x.median(0).item::<f32>()?, 25.0);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn quantile(&self, q: impl Into<Array>, axes: impl Into<Axes>) -> Array {
        let axes = axes.into();
        self.composed_with(q, |x, q| {
            let (ty, count) = (x.ty()?, x.count(&axes)?);
            ensure!(
                count > 0,
                "a quantile needs at least one element, but {ty} has none to reduce"
            );
            let (dtype, rank) = (inexact(ty.dtype), q.ty()?.rank());
            let sorted = x.converted(dtype.accumulator())?.pooled(&axes)?.sort(-1).move_axis(-1, 0);

            let q = if q.weak { q } else { q.converted(inexact(q.dtype()).accumulator())? };
            let place = &q * (count - 1);
            let [low, high] = [place.floor(), place.ceil()]
                .map(|index| sorted.take_clipped(index.astype(DType::I32), 0));
            // The axes of `q` go before the others. A scalar is left weak, to keep its precision.
            let others = if rank == 0 { 0 } else { sorted.ty()?.rank() - 1 };
            let [q, place] = [q, place].map(|x| (0..others).fold(x, |x, _| x.expand_dims(-1)));
            let weight = (&place - place.floor()).converted(dtype.accumulator())?;
            // Between equal neighbours the formula would round, or give NaN if they are infinite.
            let value = select(low.eq(&high), &low, (1 - &weight) * &low + &weight * high);
            let is_defined = q.ge(0) & q.le(1) & !sorted.slice_axis(0, -1).is_nan();
            select(is_defined, value, f64::NAN).converted(dtype)
        })
    }

    /// The middle element over `axes`, or the mean of the middle two. NaN propagates.
    #[track_caller]
    pub fn median(&self, axes: impl Into<Axes>) -> Array {
        self.quantile(0.5, axes)
    }
}
