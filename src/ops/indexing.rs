//! Reading and updating elements at indices, as NumPy's integer indexing does.

use anyhow::{Context, Result, ensure};
use traxis_primitives::ops::{BinaryOp, Coordinate, Gather, Scatter, Span};
use traxis_primitives::{DType, Kind, Scalar, Shape};

use super::elementwise::for_dtype;
use super::parts::Choice;
use super::promote::{common_dtype, common_shape};
use super::shape::span;
use super::{Axes, Part, Parts, apply, arange_by, select};
use crate::Array;
use crate::array::index_dtype;
use crate::trace::{attempt, enter, fused};

#[derive(Clone)]
enum Mode {
    Fill(Option<Array>),
    Clip,
    Wrap,
}

/// Some elements of an array, to read or to update. Arrays never change: an update gives a new one.
///
/// A negative index counts from the end. One that is out of range is an error if it is a Rust
/// integer. Otherwise reading gives NaN (for integers the least signed or greatest unsigned value,
/// for bool true) and an update is dropped, unless [`clip`](Self::clip), [`wrap`](Self::wrap) or
/// [`fill`](Self::fill) says otherwise. Updates to one element all apply, in row-major order.
#[derive(Clone)]
#[must_use = "this only chooses elements; call `get`, `set`, `add`, ..."]
pub struct At {
    /// If the elements cannot be chosen, this carries the reason.
    array: Array,
    coordinates: Vec<Coordinate>,
    space: Shape,
    /// Each has the rank of the space, or is a scalar.
    indices: Vec<Array>,
    /// Whether it is known that no element is chosen twice.
    unique: bool,
    mode: Mode,
}

/// What an index is held against, while it is not known to be in range.
#[derive(Clone, Copy)]
struct Limits {
    extent: usize,
    /// The greatest index that is in range.
    last: i64,
}

impl Array {
    /// The elements that NumPy's `x[parts]` names. Index arrays broadcast together. Their shape
    /// takes the place of their axes if those are neighbours, and otherwise comes first.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let (x, rows) = (arange(6).reshape([3, 2]), Array::from([2, 0, 2]));
    /// assert_eq!(x.at((&rows, 1)).get().to_vec::<i32>()?, [5, 1, 5]);
    /// assert_eq!(x.at(&rows).add(10).to_vec::<i32>()?, [10, 11, 2, 3, 24, 25]);
    /// assert_eq!(x.at((1.., -1)).set(0).to_vec::<i32>()?, [0, 1, 2, 0, 4, 0]);
    /// assert_eq!(x.at(s![..;2, 0]).set([7, 8]).to_vec::<i32>()?, [7, 1, 2, 3, 8, 5]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn at(&self, parts: impl Into<Parts>) -> At {
        At::attempt(|| {
            let (ty, Parts(mut parts)) = (self.ty()?, parts.into());
            let count = parts.iter().filter(|part| !matches!(part, Choice::NewAxis)).count();
            ensure!(count <= ty.rank(), "{count} indices are too many for {ty}");
            parts.resize(parts.len() + ty.rank() - count, Choice::WHOLE);
            let indexed = |(place, part): (usize, &Choice)| {
                if let Choice::Index(x) = part { Some((place, x.clone())) } else { None }
            };
            let (places, arrays): (Vec<usize>, Vec<Array>) =
                parts.iter().enumerate().filter_map(indexed).unzip();
            let (shape, are_neighbours) =
                (common_shape(&arrays)?, places.windows(2).all(|pair| pair[1] == pair[0] + 1));
            let start = places.first().copied().filter(|_| are_neighbours).unwrap_or(0);
            let rank = parts.len() - places.len() + shape.len();
            // An index whose axes lie just before the axis `end` of the space.
            let spread = |index: Array, end: usize| {
                let (own, mut spread) = (index.held()?.1, Shape::from_elem(1, rank));
                spread[end - own.len()..end].copy_from_slice(own);
                if own.is_empty() { Ok(index) } else { index.reshaped(&spread) }
            };

            let (mut coordinates, mut space, mut indices) = (Vec::new(), Shape::new(), Vec::new());
            for part in parts {
                let along = space.len() + if space.len() >= start { shape.len() } else { 0 };
                match part {
                    Choice::NewAxis => space.push(1),
                    Choice::Index(index) => {
                        indices.push(spread(index, start + shape.len())?);
                        coordinates.push(Coordinate::Index);
                    }
                    Choice::Range(from, to, step) => {
                        let (axis, extent) = (coordinates.len(), ty.shape[coordinates.len()]);
                        let span = span(from, to, step, extent).with_context(|| {
                            let to = to.map(|to| to.to_string()).unwrap_or_default();
                            format!(
                                "the range {from}..{to} is out of bounds for axis {axis} of {ty}"
                            )
                        })?;
                        space.push(span.len);
                        coordinates.push(if step != 1 && span.len > 1 {
                            indices.push(spread(stepped(span, step < 0), along + 1)?);
                            Coordinate::Index
                        } else if span.len < extent {
                            indices.push(span.start.into());
                            Coordinate::Window(along)
                        } else {
                            Coordinate::Along(along)
                        });
                    }
                }
            }
            space.insert_from_slice(start, &shape);
            Ok(At {
                unique: shape.is_empty(),
                ..At::new(self.narrowed()?, coordinates, space, indices)
            })
        })
    }

    /// For each element of `indices`, the element that it names along `axis`, at its own position
    /// on the other axes. There the two arrays broadcast.
    #[track_caller]
    pub fn along_axis(&self, indices: impl Into<Array>, axis: impl Into<Axes>) -> At {
        At::attempt(|| {
            let (ty, indices) = (self.ty()?, indices.into());
            let (axis, given) = (axis.into().single(&ty)?, indices.ty()?);
            let fits = |other: usize| {
                other == axis
                    || [ty.shape[other], given.shape[other]].contains(&1)
                    || ty.shape[other] == given.shape[other]
            };
            ensure!(
                given.rank() == ty.rank() && (0..ty.rank()).all(fits),
                "the indices {given} must match {ty} on every axis but {axis}"
            );
            let extent = |other: usize| {
                if other == axis || ty.shape[other] == 1 {
                    given.shape[other]
                } else {
                    ty.shape[other]
                }
            };
            let space: Shape = (0..ty.rank()).map(extent).collect();
            let mut shape = space.clone();
            shape[axis] = ty.shape[axis];
            let array = self.narrowed()?.stretched(&shape)?;
            let coordinate =
                |other| if other == axis { Coordinate::Index } else { Coordinate::Along(other) };
            Ok(At::new(array, (0..ty.rank()).map(coordinate).collect(), space, vec![indices]))
        })
    }

    /// The block of shape `sizes` at `starts`, one scalar for each axis, clamped so that it fits.
    #[track_caller]
    fn block(&self, starts: Vec<Array>, sizes: &[usize]) -> At {
        At::attempt(|| {
            let ty = self.ty()?;
            let fits = sizes.len() == ty.rank()
                && sizes.iter().zip(&ty.shape).all(|(size, extent)| size <= extent);
            ensure!(fits, "a block of {sizes:?} does not fit {ty}");
            let are_scalars = Array::types(&starts)?.iter().all(|start| start.rank() == 0);
            ensure!(
                starts.len() == ty.rank() && are_scalars,
                "{ty} needs one scalar start for each axis, not {starts:?}"
            );
            let is_cut = |axis: &usize| sizes[*axis] < ty.shape[*axis];
            let coordinate = |axis| {
                if is_cut(&axis) { Coordinate::Window(axis) } else { Coordinate::Along(axis) }
            };
            let coordinates = (0..ty.rank()).map(coordinate).collect();
            let indices = (0..ty.rank()).filter(is_cut).map(|axis| starts[axis].clone()).collect();
            Ok(At::new(self.narrowed()?, coordinates, sizes.into(), indices).clip())
        })
    }

    /// The slices at `indices` along `axis`. The shape of the indices takes that axis's place.
    #[track_caller]
    pub fn take(&self, indices: impl Into<Array>, axis: impl Into<Axes>) -> Array {
        attempt(|| Ok(self.slices(indices.into(), axis.into().single(&self.ty()?)?).get()))
    }

    /// [`take`](Self::take) with indices that are out of range moved to the nearest end.
    pub(super) fn take_clipped(&self, indices: Array, axis: usize) -> Array {
        self.slices(indices, axis).clip().get()
    }

    fn slices(&self, indices: Array, axis: usize) -> At {
        let mut parts = vec![Part::from(..); axis];
        parts.push(indices.into());
        self.at(parts)
    }

    /// The elements that [`along_axis`](Self::along_axis) chooses.
    #[track_caller]
    pub fn take_along_axis(&self, indices: impl Into<Array>, axis: impl Into<Axes>) -> Array {
        self.along_axis(indices, axis).get()
    }

    /// The block of shape `sizes` that begins at `starts`, which may be traced. They are clamped
    /// so that the block fits.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let window = jit(|x: Array, start: Array| x.dynamic_slice([start], [2]));
    /// assert_eq!(window.call((arange(5), 9)).to_vec::<i32>()?, [3, 4]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn dynamic_slice(
        &self,
        starts: impl IntoIterator<Item = impl Into<Array>>,
        sizes: impl AsRef<[usize]>,
    ) -> Array {
        self.block(starts.into_iter().map(Into::into).collect(), sizes.as_ref()).get()
    }

    /// The array with `update` in place of the block that begins at `starts`, clamped likewise.
    #[track_caller]
    pub fn dynamic_update_slice(
        &self,
        update: impl Into<Array>,
        starts: impl IntoIterator<Item = impl Into<Array>>,
    ) -> Array {
        let (update, starts) = (update.into(), starts.into_iter().map(Into::into).collect());
        attempt(|| Ok(self.block(starts, update.held()?.1).set(&update)))
    }
}

/// The indices of `span`, in increasing order or in the other.
fn stepped(span: Span, is_reversed: bool) -> Array {
    let indices = arange_by(span.start, span.end(), span.step);
    if is_reversed { indices.flip(0) } else { indices }
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident $op:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        #[allow(clippy::should_implement_trait)]
        pub fn $name(self, values: impl Into<Array>) -> Array {
            attempt(|| self.update($op, values.into()))
        }
    )*};
}

impl At {
    fn new(array: Array, coordinates: Vec<Coordinate>, space: Shape, indices: Vec<Array>) -> Self {
        Self { array, coordinates, space, indices, unique: false, mode: Mode::Fill(None) }
    }

    #[track_caller]
    fn attempt(choose: impl FnOnce() -> Result<Self>) -> Self {
        let failed = |error| Self::new(attempt(|| Err(error)), vec![], Shape::new(), vec![]);
        enter(choose).unwrap_or_else(failed)
    }

    /// Moves indices that are out of range to the nearest end.
    pub fn clip(self) -> Self {
        Self { mode: Mode::Clip, ..self }
    }

    /// Takes indices modulo the extent of their axis.
    pub fn wrap(self) -> Self {
        Self { mode: Mode::Wrap, ..self }
    }

    /// Reads `value` where an index is out of range.
    pub fn fill(self, value: impl Into<Array>) -> Self {
        Self { mode: Mode::Fill(Some(value.into())), ..self }
    }

    /// The elements.
    #[track_caller]
    pub fn get(self) -> Array {
        attempt(|| {
            let dtype = self.array.ty()?.dtype;
            let missing = match dtype.kind() {
                Kind::Float => Scalar::float(dtype, f64::NAN),
                Kind::Signed => Scalar::lowest(dtype),
                Kind::Bool | Kind::Unsigned => Scalar::highest(dtype),
            };
            let missing = if let Mode::Fill(Some(value)) = &self.mode {
                value.converted(dtype)?
            } else {
                Array::literal(missing)
            };
            let (indices, limits) = self.checked()?;
            fused((self.array.clone(), indices, missing), |(x, indices, missing)| {
                let indices = self.normalised(indices, &limits)?;
                let is_inside = |(index, limits): (&Array, &Option<Limits>)| {
                    let doubted = limits.filter(|_| matches!(self.mode, Mode::Fill(_)));
                    doubted.map(|limits| index.ge(0) & index.le(limits.last))
                };
                let inside = indices.iter().zip(&limits).filter_map(is_inside).reduce(|x, y| x & y);
                let gather =
                    Gather { coordinates: self.coordinates.clone(), space: self.space.clone() };
                let values = apply(gather, &[vec![x], indices].concat())?;
                Ok(inside.map_or(values.clone(), |inside| select(inside, values, missing)))
            })
        })
    }

    updates! {
        /// The array with `values`, broadcast, in place of the elements. Of duplicates the last wins.
        set None;
        /// The array with `values` added to the elements.
        add Some(BinaryOp::Add);
        /// The array with the elements multiplied by `values`.
        mul Some(BinaryOp::Mul);
        /// The array with each element replaced by its value in `values` where that is less.
        min Some(BinaryOp::Min);
        /// The array with each element replaced by its value in `values` where that is greater.
        max Some(BinaryOp::Max);
    }

    fn update(&self, op: Option<BinaryOp>, values: Array) -> Result<Array> {
        let (ty, given) = (self.array.ty()?, values.ty()?);
        let is_lossless = common_dtype(&[self.array.clone(), values.clone()])?.0 == ty.dtype;
        ensure!(is_lossless, "cannot update {ty} with {given}; convert one of them with `astype`");
        let op = op.map(|op| for_dtype(op, ty.dtype));
        let (indices, limits) = self.checked()?;
        fused((self.array.clone(), indices, values), |(x, indices, values)| {
            let values = values.converted(ty.dtype)?.stretched(&self.space)?;
            if ty.size() == 0 {
                return Ok(x);
            }
            let scatter =
                Scatter { coordinates: self.coordinates.clone(), op, unique: self.unique };
            apply(scatter, &[vec![x, values], self.normalised(indices, &limits)?].concat())
        })
    }

    /// The indices, and the limits of each that may be out of range. The others are already as the
    /// primitives take them.
    fn checked(&self) -> Result<(Vec<Array>, Vec<Option<Limits>>)> {
        let ty = self.array.ty()?;
        let check = |(index, axis): (&Array, usize)| {
            let (given, extent) = (index.ty()?, ty.shape[axis]);
            ensure!(
                given.dtype != DType::Bool,
                "cannot index by the mask {given}, since shapes are fixed; use `select`"
            );
            ensure!(
                given.dtype.is_integer(),
                "indices must be integers, not {given}; convert with `astype`"
            );
            let width = self.coordinates[axis].along().map_or(1, |along| self.space[along]);
            let last = extent as i64 - width as i64;
            if let Some(known) = index.as_literal().map(Scalar::to_i128) {
                let place = if known < 0 { known + extent as i128 } else { known };
                if (0..=last.into()).contains(&place) {
                    return Ok((Array::literal(Scalar::integer(index_dtype(extent), place)), None));
                }
                ensure!(
                    !matches!(self.mode, Mode::Fill(None)),
                    "index {known} is out of range for axis {axis} of {ty}"
                );
            }
            Ok((index.clone(), Some(Limits { extent, last })))
        };
        let axes = (0..ty.rank()).filter(|&axis| self.coordinates[axis].is_indexed());
        self.indices.iter().zip(axes).map(check).collect()
    }

    /// The indices as the primitives take them.
    fn normalised(&self, indices: Vec<Array>, limits: &[Option<Limits>]) -> Result<Vec<Array>> {
        let normalise = |(index, limits): (Array, &Option<Limits>)| {
            let Some(Limits { extent, last }) = *limits else { return Ok(index) };
            let (given, mut index) = (index.ty()?.dtype, index.at_least_32_bits()?);
            let dtype = if given.size() == 8 { DType::I64 } else { index_dtype(extent) };
            if matches!(self.mode, Mode::Wrap) && extent > 0 {
                index %= extent;
            }
            if given == dtype.unsigned() {
                index = index.minimum(Scalar::highest(dtype).bits());
            }
            let index = index.astype(dtype);
            let index =
                if given.is_signed() { select(index.lt(0), &index + extent, index) } else { index };
            Ok(if let Mode::Clip = self.mode { index.clip(0, last) } else { index })
        };
        indices.into_iter().zip(limits).map(normalise).collect()
    }
}
