//! The same elements under another shape or order. Outside a trace these are views where strides
//! allow, and inside one they cost nothing: kernels read through them.

use anyhow::{Context, Result, bail, ensure};
use ndarray::SliceInfoElem;
use smallvec::SmallVec;
use traxis_primitives::ops::{Movement, Span};
use traxis_primitives::{Positions, Shape, Type};

use super::Axes;
use super::axes::position;
use crate::Array;
use crate::trace::attempt;

/// A shape for [`Array::reshape`], in which one extent may be -1 to have it worked out. Written as
/// an array, slice or `Vec` of integers, or as a tuple, which may mix `usize` with -1.
#[derive(Clone, Debug)]
pub struct Dims(SmallVec<[i128; 4]>);

macro_rules! dims {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Dims {
            fn from(extent: $integer) -> Self {
                [extent].into()
            }
        }

        impl From<&[$integer]> for Dims {
            fn from(dims: &[$integer]) -> Self {
                Self(dims.iter().map(|&n| n as i128).collect())
            }
        }

        impl<const N: usize> From<[$integer; N]> for Dims {
            fn from(dims: [$integer; N]) -> Self {
                dims[..].into()
            }
        }

        impl From<Vec<$integer>> for Dims {
            fn from(dims: Vec<$integer>) -> Self {
                dims[..].into()
            }
        }
    )*};
}

dims!(i32, isize, usize);

macro_rules! tuples {
    () => {};
    ($first:ident $($T:ident)*) => {
        /// The extents of each part in turn, so `(&shape[..2], -1)` keeps two axes.
        impl<$first: Into<Dims>, $($T: Into<Dims>),*> From<($first, $($T),*)> for Dims {
            #[allow(non_snake_case)]
            fn from(($first, $($T),*): ($first, $($T),*)) -> Self {
                Self([$first.into(), $($T.into()),*].into_iter().flat_map(|dims| dims.0).collect())
            }
        }
        tuples!($($T)*);
    };
}

tuples!(A B C D E F);

impl Dims {
    fn resolve(&self, ty: &Type) -> Result<Shape> {
        let dims = &self.0;
        let unknown = dims.iter().filter(|&&n| n < 0).count();
        ensure!(
            unknown <= 1 && dims.iter().all(|&n| n >= -1),
            "cannot reshape {ty} to {dims:?}: only one extent may be -1"
        );
        let known = dims
            .iter()
            .filter(|&&n| n >= 0)
            .fold(1usize, |size, &n| size.saturating_mul(n as usize));
        let divides = known > 0 && ty.size().is_multiple_of(known);
        ensure!(
            unknown == 0 || divides,
            "cannot reshape {ty} to {dims:?}: {known} does not divide its {} elements",
            ty.size()
        );
        Ok(dims.iter().map(|&n| if n < 0 { ty.size() / known } else { n as usize }).collect())
    }
}

/// The indices that ndarray's `start..end;step` takes from an axis of `extent`, in increasing order.
pub(super) fn span(start: isize, end: Option<isize>, step: isize, extent: usize) -> Option<Span> {
    let bound = |end| if end == extent as isize { Some(extent) } else { position(end, extent) };
    let (start, end) = (bound(start)?, end.map_or(Some(extent), bound)?);
    let (stride, reach) = (step.unsigned_abs(), end.saturating_sub(start));
    let len = reach.checked_next_multiple_of(stride)? / stride;
    let start = if step < 0 && len > 0 { end - 1 - (len - 1) * stride } else { start };
    Some(Span { start, len, step: if len > 1 { stride } else { 1 } })
}

impl Array {
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Array> {
        self.moved(Movement::Reshape { shape: shape.into() })
    }

    /// The elements, in row-major order, under another shape. One extent may be -1.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = zeros([4, 6], DType::F32);
    /// assert_eq!(x.reshape([2, -1]).shape(), [2, 12]);
    /// assert_eq!(x.reshape((x.shape()[0], -1, 2)).shape(), [4, 3, 2]);
    /// ```
    #[track_caller]
    pub fn reshape(&self, shape: impl Into<Dims>) -> Array {
        attempt(|| self.reshaped(&shape.into().resolve(&self.ty()?)?))
    }

    /// The elements in row-major order, along one axis.
    #[track_caller]
    pub fn ravel(&self) -> Array {
        self.reshape([-1])
    }

    /// This array stretched to `shape` by NumPy's rules.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Array {
        attempt(|| self.stretched(shape.as_ref()))
    }

    /// The array whose axis `i` is axis `axes[i]` of this one.
    #[track_caller]
    pub fn transpose(&self, axes: impl Into<Axes>) -> Array {
        attempt(|| {
            self.moved(Movement::Transpose { permutation: axes.into().positions(&self.ty()?)? })
        })
    }

    /// The array with its axes in reverse order: the transpose of a matrix.
    #[track_caller]
    pub fn t(&self) -> Array {
        attempt(|| {
            self.moved(Movement::Transpose { permutation: (0..self.ty()?.rank()).rev().collect() })
        })
    }

    /// The array with two axes exchanged.
    #[track_caller]
    pub fn swap_axes(&self, one: impl Into<Axes>, other: impl Into<Axes>) -> Array {
        attempt(|| {
            let ty = self.ty()?;
            let mut permutation: Positions = (0..ty.rank()).collect();
            permutation.swap(one.into().single(&ty)?, other.into().single(&ty)?);
            self.moved(Movement::Transpose { permutation })
        })
    }

    /// The array with axis `from` moved to position `to`, and the others in their order.
    #[track_caller]
    pub fn move_axis(&self, from: impl Into<Axes>, to: impl Into<Axes>) -> Array {
        attempt(|| {
            let ty = self.ty()?;
            self.moved(Movement::move_axis(
                ty.rank(),
                from.into().single(&ty)?,
                to.into().single(&ty)?,
            ))
        })
    }

    /// The array with a new axis of extent 1, at position `axis` of the result.
    #[track_caller]
    pub fn expand_dims(&self, axis: impl Into<Axes>) -> Array {
        attempt(|| {
            let ty = self.ty()?;
            let axis = axis
                .into()
                .single(&ty.with_axis(0, 1))
                .with_context(|| format!("cannot add an axis to {ty}"))?;
            self.reshaped(&ty.with_axis(axis, 1).shape)
        })
    }

    /// The array without `axes`, which must have extent 1.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Into<Axes>) -> Array {
        attempt(|| {
            let ty = self.ty()?;
            let axes = axes.into().positions(&ty)?;
            ensure!(
                axes.iter().all(|&axis| ty.shape[axis] == 1),
                "cannot squeeze axes {axes:?} of {ty}: each must have extent 1"
            );
            let kept = (0..ty.rank()).filter(|axis| !axes.contains(axis));
            self.reshaped(&kept.map(|axis| ty.shape[axis]).collect::<Shape>())
        })
    }

    /// The array with its elements in reverse order along `axes`.
    #[track_caller]
    pub fn flip(&self, axes: impl Into<Axes>) -> Array {
        attempt(|| self.moved(Movement::Reverse { axes: axes.into().positions(&self.ty()?)? }))
    }

    /// A part of the array, chosen as with ndarray's [`s!`](crate::s). Axes that are not
    /// mentioned are kept whole. An index or bound outside its axis is an error.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = iota([12], 0, DType::I32).reshape([3, 4]);
    /// assert_eq!(x.slice(s![1.., ..;2]).to_vec::<i32>()?, [4, 6, 8, 10]);
    /// assert_eq!(x.slice(s![-1, ..;-1]).to_vec::<i32>()?, [11, 10, 9, 8]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn slice(&self, parts: impl AsRef<[SliceInfoElem]>) -> Array {
        attempt(|| {
            let ty = self.ty()?;
            let (mut spans, mut reversed, mut shape) =
                (SmallVec::new(), Positions::new(), Shape::new());
            for &part in parts.as_ref() {
                let axis = spans.len();
                let chosen = match (part, ty.shape.get(axis)) {
                    (SliceInfoElem::NewAxis, _) => {
                        shape.push(1);
                        continue;
                    }
                    (_, None) => bail!("the slice names more axes than {ty} has"),
                    (SliceInfoElem::Index(index), Some(&n)) => {
                        position(index, n).map(|index| Span::new(index, 1))
                    }
                    (SliceInfoElem::Slice { start, end, step }, Some(&n)) => {
                        reversed.extend((step < 0).then_some(axis));
                        span(start, end, step, n).inspect(|span| shape.push(span.len))
                    }
                };
                spans.push(
                    chosen.with_context(|| {
                        format!("{part} is out of range for axis {axis} of {ty}")
                    })?,
                );
            }
            shape.extend_from_slice(&ty.shape[spans.len()..]);
            spans.extend(ty.shape[spans.len()..].iter().map(|&n| Span::new(0, n)));
            self.moved(Movement::Slice { spans })?
                .moved(Movement::Reverse { axes: reversed })?
                .reshaped(&shape)
        })
    }

    /// [`slice`](Self::slice) along one axis: a range keeps the axis, and an index drops it.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = zeros([2, 3, 4], DType::F32);
    /// assert_eq!(x.slice_axis(-1, 1..3).shape(), [2, 3, 2]);
    /// assert_eq!(x.slice_axis(1, 0).shape(), [2, 4]);
    /// ```
    #[track_caller]
    pub fn slice_axis(&self, axis: impl Into<Axes>, part: impl Into<SliceInfoElem>) -> Array {
        attempt(|| {
            let mut parts = vec![SliceInfoElem::from(..); axis.into().single(&self.ty()?)?];
            parts.push(part.into());
            Ok(self.slice(parts))
        })
    }
}
