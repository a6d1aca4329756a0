//! Reading and updating elements at indices, as NumPy's integer indexing does.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::{BinaryOp, Coordinate, Gather, Scatter};
use traxis_primitives::{DType, Kind, Scalar, Shape, Type};

use super::axes::bound;
use super::elementwise::for_dtype;
use super::promote::{common_dtype, common_shape};
use super::{Axes, apply, select};
use crate::Array;
use crate::trace::{attempt, fused};

/// What [`Array::at`] takes for one axis: an integer, an array of them, or a range.
#[derive(Clone)]
pub struct Part(Choice);

#[derive(Clone)]
enum Choice {
    Index(Array),
    Range(isize, Option<isize>),
}

/// One [`Part`] for each leading axis: one alone, a tuple of them, or a `Vec<Part>`.
#[derive(Clone)]
pub struct Parts(Vec<Part>);

macro_rules! parts {
    ($($ty:ty, $x:pat => $choice:expr;)*) => {$(
        impl From<$ty> for Part {
            fn from($x: $ty) -> Self {
                Self($choice)
            }
        }

        impl From<$ty> for Parts {
            fn from(part: $ty) -> Self {
                Self(vec![part.into()])
            }
        }
    )*};
}

macro_rules! integer_parts {
    ($($integer:ty),*) => {$(
        parts! {
            $integer, index => Choice::Index(index.into());
            Range<$integer>, range => Choice::Range(range.start as isize, Some(range.end as isize));
            RangeFrom<$integer>, range => Choice::Range(range.start as isize, None);
            RangeTo<$integer>, range => Choice::Range(0, Some(range.end as isize));
        }
    )*};
}

integer_parts!(i32, isize, usize);

parts! {
    Array, index => Choice::Index(index);
    &Array, index => Choice::Index(index.clone());
    RangeFull, _ => Choice::Range(0, None);
}

impl From<Vec<Part>> for Parts {
    fn from(parts: Vec<Part>) -> Self {
        Self(parts)
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($T:ident)*) => {
        impl<$first: Into<Part>, $($T: Into<Part>),*> From<($first, $($T),*)> for Parts {
            #[allow(non_snake_case)]
            fn from(($first, $($T),*): ($first, $($T),*)) -> Self {
                Self(vec![$first.into(), $($T.into()),*])
            }
        }
        tuples!($($T)*);
    };
}

tuples!(A B C D E F);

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
    mode: Mode,
}

impl Array {
    #[track_caller]
    fn choose(
        &self,
        choice: impl FnOnce(Type) -> Result<(Vec<Coordinate>, Shape, Vec<Array>)>,
    ) -> At {
        let mut chosen = Default::default();
        let array = attempt(|| {
            chosen = choice(self.ty()?)?;
            self.narrowed()
        });
        let (coordinates, space, indices) = chosen;
        At { array, coordinates, space, indices, mode: Mode::Fill(None) }
    }

    /// The elements that NumPy's `x[parts]` names. Index arrays broadcast together. Their shape
    /// takes the place of their axes if those are neighbours, and otherwise comes first.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let (x, rows) = (arange(6).reshape([3, 2]), Array::from([2, 0, 2]));
    /// assert_eq!(x.at((&rows, 1)).get().to_vec::<i32>()?, [5, 1, 5]);
    /// assert_eq!(x.at(&rows).add(10).to_vec::<i32>()?, [10, 11, 2, 3, 24, 25]);
    /// assert_eq!(x.at((1.., -1)).set(0).to_vec::<i32>()?, [0, 1, 2, 0, 4, 0]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn at(&self, parts: impl Into<Parts>) -> At {
        self.choose(|ty| {
            let mut parts: Vec<Choice> = parts.into().0.into_iter().map(|part| part.0).collect();
            ensure!(parts.len() <= ty.rank(), "{} indices are too many for {ty}", parts.len());
            parts.resize(ty.rank(), Choice::Range(0, None));
            let indexed = |(axis, part): (usize, &Choice)| {
                if let Choice::Index(x) = part { Some((axis, x.clone())) } else { None }
            };
            let (axes, arrays): (Vec<usize>, Vec<Array>) =
                parts.iter().enumerate().filter_map(indexed).unzip();
            let (shape, are_neighbours) =
                (common_shape(&arrays)?, axes.windows(2).all(|pair| pair[1] == pair[0] + 1));
            let start = axes.first().copied().filter(|_| are_neighbours).unwrap_or(0);
            let (rank, mut space) = (ty.rank() - axes.len() + shape.len(), Shape::new());
            let (mut coordinates, mut indices) = (Vec::new(), Vec::new());
            for (axis, (part, &extent)) in parts.into_iter().zip(&ty.shape).enumerate() {
                let along = space.len() + if space.len() >= start { shape.len() } else { 0 };
                match part {
                    Choice::Index(index) => {
                        let (own, mut spread) = (index.held()?.1, Shape::from_elem(1, rank));
                        spread[start + shape.len() - own.len()..][..own.len()].copy_from_slice(own);
                        indices.push(if own.is_empty() {
                            index.clone()
                        } else {
                            index.reshaped(&spread)?
                        });
                        coordinates.push(Coordinate::Index);
                    }
                    Choice::Range(from, to) => {
                        let bound = |end| bound(end, extent);
                        let bounds = bound(from).zip(to.map_or(Some(extent), bound));
                        let (from, to) = bounds.with_context(|| {
                            let end = to.map(|end| end.to_string()).unwrap_or_default();
                            format!(
                                "the range {from}..{end} is out of bounds for axis {axis} of {ty}"
                            )
                        })?;
                        let length = to.saturating_sub(from);
                        space.push(length);
                        if length < extent {
                            indices.push(from.min(to).into());
                            coordinates.push(Coordinate::Window(along));
                        } else {
                            coordinates.push(Coordinate::Along(along));
                        }
                    }
                }
            }
            space.insert_from_slice(start, &shape);
            Ok((coordinates, space, indices))
        })
    }

    /// For each element of `indices`, the element that it names along `axis`, at its own position
    /// on the other axes. There the two arrays broadcast.
    #[track_caller]
    pub fn along_axis(&self, indices: impl Into<Array>, axis: impl Into<Axes>) -> At {
        let indices = indices.into();
        let mut stretched = None;
        let at = self.choose(|ty| {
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
            stretched = Some(self.narrowed()?.stretched(&shape)?);
            let coordinate =
                |other| if other == axis { Coordinate::Index } else { Coordinate::Along(other) };
            Ok(((0..ty.rank()).map(coordinate).collect(), space, vec![indices]))
        });
        At { array: stretched.unwrap_or(at.array), ..at }
    }

    /// The block of shape `sizes` at `starts`, one scalar for each axis, clamped so that it fits.
    #[track_caller]
    fn block(&self, starts: Vec<Array>, sizes: &[usize]) -> At {
        let at = self.choose(|ty| {
            let fits = sizes.len() == ty.rank()
                && sizes.iter().zip(&ty.shape).all(|(size, extent)| size <= extent);
            ensure!(fits, "a block of {sizes:?} does not fit {ty}");
            let are_scalars =
                starts.iter().all(|start| start.held().is_ok_and(|(_, shape)| shape.is_empty()));
            starts.iter().try_for_each(|start| start.held().map(drop))?;
            ensure!(
                starts.len() == ty.rank() && are_scalars,
                "{ty} needs one scalar start for each axis, not {starts:?}"
            );
            let is_cut = |axis: &usize| sizes[*axis] < ty.shape[*axis];
            let coordinate = |axis| {
                if is_cut(&axis) { Coordinate::Window(axis) } else { Coordinate::Along(axis) }
            };
            Ok((
                (0..ty.rank()).map(coordinate).collect(),
                sizes.into(),
                (0..ty.rank()).filter(is_cut).map(|axis| starts[axis].clone()).collect(),
            ))
        });
        at.clip()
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
            fused((self.array.clone(), self.checked()?, missing), |(x, indices, missing)| {
                let (indices, inside) = self.normalised(&indices)?;
                let gather =
                    Gather { coordinates: self.coordinates.clone(), space: self.space.clone() };
                let values = apply(gather, &[&[x], &indices[..]].concat())?;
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
        fused((self.array.clone(), self.checked()?, values), |(x, indices, values)| {
            let values = values.converted(ty.dtype)?.stretched(&self.space)?;
            let scatter = Scatter { coordinates: self.coordinates.clone(), op, unique: false };
            if ty.size() == 0 {
                Ok(x)
            } else {
                apply(scatter, &[vec![x, values], self.normalised(&indices)?.0].concat())
            }
        })
    }

    /// For each index, its axis, that axis's extent and the greatest index that is in range.
    fn bounds(&self) -> Result<Vec<(usize, usize, i128)>> {
        let axes = self
            .coordinates
            .iter()
            .zip(self.array.held()?.1)
            .enumerate()
            .filter(|(_, (x, _))| x.is_indexed());
        let width =
            |coordinate: &Coordinate| coordinate.along().map_or(1, |axis| self.space[axis]) as i128;
        Ok(axes
            .map(|(axis, (coordinate, &extent))| (axis, extent, extent as i128 - width(coordinate)))
            .collect())
    }

    /// The indices, once all that can be known of them now is right.
    fn checked(&self) -> Result<Vec<Array>> {
        for (index, (axis, extent, last)) in self.indices.iter().zip(self.bounds()?) {
            let (given, ty) = (index.ty()?, self.array.ty()?);
            ensure!(
                given.dtype != DType::Bool,
                "cannot index by the mask {given}, since shapes are fixed; use `select`"
            );
            ensure!(
                given.dtype.is_integer(),
                "indices must be integers, not {given}; convert with `astype`"
            );
            let known = index
                .as_literal()
                .filter(|_| matches!(self.mode, Mode::Fill(None)))
                .map(Scalar::to_i128);
            if let Some(index) = known.filter(|&index| index > last || index < -(extent as i128)) {
                bail!("index {index} is out of range for axis {axis} of {ty}");
            }
        }
        Ok(self.indices.clone())
    }

    /// Indices as the primitives take them, and where all are in range if that is in doubt.
    fn normalised(&self, indices: &[Array]) -> Result<(Vec<Array>, Option<Array>)> {
        let mut inside: Option<Array> = None;
        let normalise = |(index, (_, extent, last)): (&Array, (usize, usize, i128))| {
            let given = index.ty()?.dtype;
            let dtype = if given.size() == 8 || !DType::I32.holds(extent as i128) {
                DType::I64
            } else {
                DType::I32
            };
            let (mut index, last) = (index.at_least_32_bits()?, last as i64);
            if matches!(self.mode, Mode::Wrap) && extent > 0 {
                index %= extent;
            }
            if given == dtype.unsigned() {
                index = index.minimum(Scalar::highest(dtype).bits());
            }
            let index = index.astype(dtype);
            let index =
                if given.is_signed() { select(index.lt(0), &index + extent, index) } else { index };
            if let Mode::Fill(_) = self.mode {
                let own = index.ge(0) & index.le(last);
                inside = Some(inside.take().map_or(own.clone(), |others| others & own));
            }
            Ok(if let Mode::Clip = self.mode { index.clip(0, last) } else { index })
        };
        let indices = indices.iter().zip(self.bounds()?).map(normalise).collect::<Result<_>>()?;
        Ok((indices, inside))
    }
}
