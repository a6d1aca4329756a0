//! Arrays made from nothing but a shape.

use traxis_primitives::{DType, Primitive, Type};

use super::{Axes, apply};
use crate::Array;
use crate::trace::attempt;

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
