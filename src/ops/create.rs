//! Arrays made from nothing but a shape.

use anyhow::{bail, ensure};
use traxis_primitives::ops::Movement;
use traxis_primitives::{DType, Primitive, Type};

use super::promote::{common_dtype, common_shape, inexact};
use super::{Axes, apply, select};
use crate::Array;
use crate::trace::{attempt, fused};

/// The array of this shape with `value` everywhere. It has the type of `value`.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(full([2], 0.5).to_vec::<f32>()?, [0.5, 0.5]);
/// assert_eq!(full([2], Array::scalar(7u8)).to_vec::<u8>()?, [7, 7]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn full(shape: impl AsRef<[usize]>, value: impl Into<Array>) -> Array {
    attempt(|| Ok(value.into().narrowed()?.stretched(shape.as_ref())?.with_weak(false)))
}

/// An array of zeros.
#[track_caller]
pub fn zeros(shape: impl AsRef<[usize]>, dtype: DType) -> Array {
    full(shape, Array::from(0).astype(dtype))
}

/// An array of ones.
#[track_caller]
pub fn ones(shape: impl AsRef<[usize]>, dtype: DType) -> Array {
    full(shape, Array::from(1).astype(dtype))
}

/// The array of this shape in which each element is its own index along `axis`.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(iota([2, 3], 1, DType::I32).to_vec::<i32>()?, [0, 1, 2, 0, 1, 2]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn iota(shape: impl AsRef<[usize]>, axis: impl Into<Axes>, dtype: DType) -> Array {
    attempt(|| {
        let ty = Type::new(dtype, shape.as_ref());
        apply(Primitive::Iota { axis: axis.into().single(&ty)?, ty }, &[])
    })
}

/// The i32 numbers from 0 up to but not including `count`.
#[track_caller]
pub fn arange(count: usize) -> Array {
    iota([count], 0, DType::I32)
}

/// The numbers from `start`, `step` apart, that come before `end`. All three must be known while
/// tracing, and the result has their common type.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(arange_by(1, 0.0, -0.25).to_vec::<f32>()?, [1.0, 0.75, 0.5, 0.25]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn arange_by(start: impl Into<Array>, end: impl Into<Array>, step: impl Into<Array>) -> Array {
    attempt(|| {
        let given = [start.into(), end.into(), step.into()];
        let (dtype, [Some(start), Some(end), Some(step)]) =
            (common_dtype(&given)?.0, given.each_ref().map(Array::as_literal))
        else {
            bail!("the bounds and step of `arange_by` set a shape, so they must be Rust numbers");
        };
        let span = if dtype.is_float() {
            end.to_f64() - start.to_f64()
        } else {
            (end.to_i128() - start.to_i128()) as f64
        };
        let count = (span / step.to_f64()).ceil();
        ensure!(
            count.is_finite(),
            "`arange_by` cannot get from {start} to {end} in steps of {step}"
        );
        let [start, _, step] = given;
        let steps = iota([count as usize], 0, dtype.accumulator());
        fused([start, step, steps], |[start, step, steps]| (steps * step + start).converted(dtype))
    })
}

/// `count` floats evenly spaced from `start` to `end`, both included. If those are arrays, the new
/// axis comes first.
#[track_caller]
pub fn linspace(start: impl Into<Array>, end: impl Into<Array>, count: usize) -> Array {
    attempt(|| {
        let ends = [start.into(), end.into()];
        let (dtype, rank) = (inexact(common_dtype(&ends)?.0), common_shape(&ends)?.len());
        let steps = iota([&[count][..], &vec![1; rank]].concat(), 0, dtype.accumulator());
        fused((ends, steps), |([start, end], steps)| {
            let last = count.max(2) - 1;
            let fraction = select(steps.eq(last), 1, &steps / last);
            (start * (1 - &fraction) + end * fraction).converted(dtype)
        })
    })
}

/// The coordinates of a grid: array `i` varies along axis `i`, as NumPy's with `indexing="ij"`.
///
/// ```
/// # use traxis::prelude::*;
/// let [row, column] = meshgrid([arange(2), arange(3)]);
/// assert_eq!((row * 10 + column).to_vec::<i32>()?, [0, 1, 2, 10, 11, 12]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn meshgrid<const N: usize>(vectors: [impl Into<Array>; N]) -> [Array; N] {
    attempt(|| {
        let vectors = vectors.map(Into::into);
        let types = Array::types(&vectors)?;
        ensure!(types.iter().all(|ty| ty.rank() == 1), "meshgrid takes vectors, not {types:?}");
        let spread = |axis: usize| Movement::Broadcast {
            shape: types.iter().map(Type::size).collect(),
            axes: [axis][..].into(),
        };
        Ok(std::array::from_fn(|axis| attempt(|| vectors[axis].moved(spread(axis)))))
    })
}

impl Array {
    /// An array of this one's shape and type with `value` everywhere.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Array>) -> Array {
        attempt(|| {
            let Type { dtype, shape } = self.ty()?;
            Ok(full(shape, value.into().astype(dtype)))
        })
    }

    /// Zeros of this array's shape and type.
    #[track_caller]
    pub fn zeros_like(&self) -> Array {
        self.full_like(0)
    }

    /// Ones of this array's shape and type.
    #[track_caller]
    pub fn ones_like(&self) -> Array {
        self.full_like(1)
    }
}
