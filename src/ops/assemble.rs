//! Joining, cutting, padding and repeating arrays.

use std::convert::identity;

use anyhow::{Context, Result, ensure};
use traxis_primitives::check_room;
use traxis_primitives::ops::{Assemble, Movement, Padding, Span};
use traxis_primitives::{DType, Shape};

use super::promote::{aligned, common_dtype};
use super::{Axes, apply, arange};
use crate::Array;
use crate::trace::{attempt, enter, fused};

fn joined(arrays: Vec<Array>, axis: &Axes, prepare: impl Fn(Array) -> Array) -> Result<Array> {
    ensure!(!arrays.is_empty(), "there are no arrays to join; give at least one");
    let (dtype, weak) = common_dtype(&arrays)?;
    fused(arrays, |arrays| {
        let parts =
            arrays.iter().map(|x| x.converted(dtype).map(&prepare)).collect::<Result<Vec<_>>>()?;
        Ok(apply(Assemble::Concatenate(axis.single(&parts[0].ty()?)?), &parts)?.with_weak(weak))
    })
}

/// The arrays one after another along `axis`, on which alone their shapes may differ.
///
/// ```
/// # use traxis::prelude::*;
/// let x = Array::from([1, 2]);
/// assert_eq!(concatenate([&x, &(&x * 10)], 0).to_vec::<i32>()?, [1, 2, 10, 20]);
/// assert_eq!(stack([&x, &(&x * 10)], 1).to_vec::<i32>()?, [1, 10, 2, 20]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn concatenate(
    arrays: impl IntoIterator<Item = impl Into<Array>>,
    axis: impl Into<Axes>,
) -> Array {
    let arrays = arrays.into_iter().map(Into::into).collect();
    attempt(|| joined(arrays, &axis.into(), identity))
}

/// Arrays of one shape, along a new axis at position `axis` of the result.
#[track_caller]
pub fn stack(arrays: impl IntoIterator<Item = impl Into<Array>>, axis: impl Into<Axes>) -> Array {
    let (arrays, axis): (Vec<Array>, Axes) =
        (arrays.into_iter().map(Into::into).collect(), axis.into());
    attempt(|| {
        for (index, x) in arrays.iter().enumerate() {
            let (first, other) = (arrays[0].ty()?, x.ty()?);
            ensure!(
                first.shape == other.shape,
                "cannot stack {first} and array {index}, {other}: their shapes must be equal"
            );
        }
        joined(arrays, &axis, |x| x.expand_dims(&axis))
    })
}

impl Array {
    /// The indices `span` of one axis.
    pub(crate) fn span(&self, axis: usize, span: Span) -> Result<Array> {
        self.moved(Movement::slice_axis(self.held()?.1, axis, span))
    }

    /// One array for each of `count` results, all failed if `parts` fails.
    #[track_caller]
    fn several(count: usize, parts: impl FnOnce() -> Result<Vec<Array>>) -> Vec<Array> {
        enter(parts).unwrap_or_else(|error| vec![attempt(|| Err(error)); count.max(1)])
    }

    /// The array cut along `axis` into `count` equal parts.
    #[track_caller]
    pub fn split(&self, count: usize, axis: impl Into<Axes>) -> Vec<Array> {
        Self::several(count.min(1 << 16), || {
            let ty = self.ty()?;
            let axis = axis.into().single(&ty)?;
            let divides =
                count > 0 && count <= ty.shape[axis].max(1) && ty.shape[axis] % count == 0;
            ensure!(
                divides,
                "cannot split axis {axis} of {ty} into {count} equal parts; use `split_at`"
            );
            check_room::<Array>(count)?;
            let length = ty.shape[axis] / count;
            (0..count).map(|part| self.span(axis, Span::new(part * length, length))).collect()
        })
    }

    /// The parts of [`split`](Self::split), as many as the pattern on the left asks for.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let [_, middle, _] = arange(6).split_n(0);
    /// assert_eq!(middle.to_vec::<i32>()?, [2, 3]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn split_n<const N: usize>(&self, axis: impl Into<Axes>) -> [Array; N] {
        const { assert!(N > 0, "`split_n` gives at least one part") };
        let parts = self.split(N, axis);
        std::array::from_fn(|index| parts[index].clone())
    }

    /// The array cut along `axis` before each of `indices`, which must not decrease.
    #[track_caller]
    pub fn split_at(&self, indices: impl AsRef<[usize]>, axis: impl Into<Axes>) -> Vec<Array> {
        let indices = indices.as_ref();
        Self::several(indices.len() + 1, || {
            let ty = self.ty()?;
            let axis = axis.into().single(&ty)?;
            let bounds = [&[0], indices, &[ty.shape[axis]]].concat();
            ensure!(
                bounds.is_sorted(),
                "cannot split axis {axis} of {ty} at {indices:?}: they must be in order and in range"
            );
            bounds
                .windows(2)
                .map(|pair| self.span(axis, Span::new(pair[0], pair[1] - pair[0])))
                .collect()
        })
    }

    /// The slices along `axis`: the inverse of [`stack`].
    #[track_caller]
    pub fn unstack(&self, axis: impl Into<Axes>) -> Vec<Array> {
        Self::several(1, || {
            let ty = self.ty()?;
            let axis = axis.into().single(&ty)?;
            check_room::<Array>(ty.shape[axis])?;
            Ok((0..ty.shape[axis]).map(|index| self.slice_axis(axis, index)).collect())
        })
    }

    /// The array with zeros around it: (before, after) for each axis.
    #[track_caller]
    pub fn pad(&self, widths: &[(usize, usize)]) -> Array {
        let signed = |width: usize| isize::try_from(width).unwrap_or(isize::MAX);
        self.pad_with(
            0,
            &widths.iter().map(|&(low, high)| (signed(low), signed(high), 0)).collect::<Vec<_>>(),
        )
    }

    /// The array with `value` (before, after, between) the elements of each axis. A negative width
    /// removes elements from that end.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from([1, 2, 3]).pad_with(9, &[(1, -1, 1)]).to_vec::<i32>()?, [9, 1, 9, 2, 9]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn pad_with(&self, value: impl Into<Array>, widths: &[(isize, isize, usize)]) -> Array {
        let growth = |&(low, high, interior): &(isize, isize, usize)| Padding {
            low: low.max(0) as usize,
            high: high.max(0) as usize,
            interior,
        };
        attempt(|| {
            let ty = self.ty()?;
            fused((self.clone(), value.into()), |(x, value)| {
                let padding = Assemble::Pad(widths.iter().map(growth).collect());
                let grown = apply(padding, &[x.narrowed()?, value.converted(ty.dtype)?])?;
                let kept = |(&extent, &(low, high, _)): (&usize, &(isize, isize, usize))| {
                    let (low, high) = (low.min(0).unsigned_abs(), high.min(0).unsigned_abs());
                    Some(Span::new(low, extent.checked_sub(low)?.checked_sub(high)?))
                };
                let spans = grown.held()?.1.iter().zip(widths).map(kept).collect::<Option<_>>();
                grown.moved(Movement::Slice {
                    spans: spans.with_context(|| {
                        format!("the padding {widths:?} removes more than {ty} has")
                    })?,
                })
            })
        })
    }

    /// The array with its outermost elements repeated around it: (before, after) for each axis.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([1, 2, 3]);
    /// assert_eq!(x.pad_edge(&[(2, 1)]).to_vec::<i32>()?, [1, 1, 1, 2, 3, 3]);
    /// assert_eq!(x.pad_reflect(&[(2, 1)]).to_vec::<i32>()?, [3, 2, 1, 2, 3, 2]);
    /// assert_eq!(x.pad_wrap(&[(2, 1)]).to_vec::<i32>()?, [2, 3, 1, 2, 3, 1]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn pad_edge(&self, widths: &[(usize, usize)]) -> Array {
        self.extended(widths, |place, extent| place.clip(0, extent - 1))
    }

    /// [`pad_edge`](Self::pad_edge) with the array mirrored about its outermost elements.
    #[track_caller]
    pub fn pad_reflect(&self, widths: &[(usize, usize)]) -> Array {
        self.extended(widths, |place, extent| {
            let period = (2 * extent - 2).max(1);
            let phase = place % period;
            phase.minimum(-&phase + period)
        })
    }

    /// [`pad_edge`](Self::pad_edge) with the array repeated, as on a torus.
    #[track_caller]
    pub fn pad_wrap(&self, widths: &[(usize, usize)]) -> Array {
        self.extended(widths, |place, extent| place % extent)
    }

    /// The array with its own elements around it. `source` gives the index that stands at each
    /// place of an axis with some extent.
    #[track_caller]
    fn extended(&self, widths: &[(usize, usize)], source: fn(Array, usize) -> Array) -> Array {
        self.composed(|x| {
            let ty = x.ty()?;
            ensure!(
                widths.len() == ty.rank(),
                "{ty} needs a pair of widths for each axis, not {widths:?}"
            );
            let mut padded = widths.iter().enumerate().filter(|(_, ends)| **ends != (0, 0));
            padded.try_fold(x, |x, (axis, &(low, high))| {
                let extent = ty.shape[axis];
                ensure!(extent > 0, "axis {axis} of {ty} has no elements to pad it with");
                let places = arange(extent.saturating_add(low).saturating_add(high)) - low;
                Ok(x.take_clipped(source(places, extent), axis))
            })
        })
    }

    /// The array with each element moved `shift` places along `axis`, round from the end to the
    /// start. The shift may be traced.
    #[track_caller]
    pub fn roll(&self, shift: impl Into<Array>, axis: impl Into<Axes>) -> Array {
        attempt(|| {
            let (shift, ty) = (shift.into(), self.ty()?);
            let (axis, by) = (axis.into().single(&ty)?, shift.ty()?);
            ensure!(
                by.rank() == 0 && by.dtype.is_integer(),
                "a shift must be one integer, not {by}"
            );
            let extent = ty.shape[axis];
            match shift.as_literal() {
                _ if extent == 0 => Ok(self.clone()),
                // Two blocks are copied faster than elements are gathered, but need a known shift.
                Some(shift) if crate::trace::is_tracing() => {
                    let cut = (-shift.to_i128()).rem_euclid(extent as i128) as usize;
                    Ok(concatenate(self.split_at([cut], axis).into_iter().rev(), axis))
                }
                _ => fused((self.clone(), shift), |(x, shift)| {
                    let shift = (shift.at_least_32_bits()? % extent).astype(DType::I32);
                    Ok(x.take(arange(extent) - shift, axis))
                }),
            }
        })
    }

    /// The whole array repeated along each axis. Counts and axes are aligned from the last.
    #[track_caller]
    pub fn tile(&self, counts: impl AsRef<[usize]>) -> Array {
        attempt(|| {
            let pairs = aligned([counts.as_ref(), self.held()?.1]);
            let pairs = || pairs.iter().copied();
            let spaced = self.reshaped(&pairs().flat_map(|(_, n)| [1, n]).collect::<Shape>())?;
            let copies =
                spaced.stretched(&pairs().flat_map(|(count, n)| [count, n]).collect::<Shape>())?;
            copies.reshaped(&pairs().map(|(count, n)| count * n).collect::<Shape>())
        })
    }

    /// Each element repeated `count` times along `axis`.
    #[track_caller]
    pub fn repeat(&self, count: usize, axis: impl Into<Axes>) -> Array {
        attempt(|| {
            let mut ty = self.ty()?;
            let axis = axis.into().single(&ty)?;
            let copies =
                self.expand_dims(axis + 1).stretched(&ty.with_axis(axis + 1, count).shape)?;
            ty.shape[axis] *= count;
            copies.reshaped(&ty.shape)
        })
    }

    /// Windows of `size` elements, `dilation` apart, at every `stride`th place along `axis`. That
    /// axis then counts the windows, and a new last axis runs within each. Nothing is copied.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(arange(5).windows(0, 3, 1, 1).sum(-1).to_vec::<i32>()?, [3, 6, 9]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn windows(
        &self,
        axis: impl Into<Axes>,
        size: usize,
        stride: usize,
        dilation: usize,
    ) -> Array {
        attempt(|| {
            self.moved(Movement::Windows {
                axis: axis.into().single(&self.ty()?)?,
                size,
                stride,
                dilation,
            })
        })
    }
}
