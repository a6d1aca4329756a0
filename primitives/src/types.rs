//! The type of an array: its element type and shape, within the limits on both.

use std::fmt;

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use crate::DType;

/// The most axes an array may have, counting those that maps add.
pub const MAX_RANK: usize = 32;

/// The most elements an array may have. Index arithmetic cannot overflow below it.
pub const MAX_ELEMENTS: u64 = 1 << 48;

/// The extent of each axis, major first.
pub type Shape = SmallVec<[usize; 4]>;

/// An element type and a shape. Prints as `f32[4,2]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Shape,
}

impl Type {
    /// The type with this element type and shape.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: Shape::from_slice(shape) }
    }

    /// The type of one number.
    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, &[])
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same shape with another element type.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, shape: self.shape.clone() }
    }

    /// This type with one more axis, of extent `size`, at `position`.
    pub fn with_axis(&self, position: usize, size: usize) -> Self {
        let mut wider = self.clone();
        wider.shape.insert(position, size);
        wider
    }

    /// This type less the axis at `position`.
    pub fn without_axis(&self, position: usize) -> Self {
        let mut narrower = self.clone();
        narrower.shape.remove(position);
        narrower
    }

    /// Refuses a type past [`MAX_RANK`] or [`MAX_ELEMENTS`].
    pub fn check_limits(&self) -> Result<()> {
        let rank = self.rank();
        ensure!(rank <= MAX_RANK, "an array with {rank} axes is past the limit of {MAX_RANK}");
        // Empty axes are passed over, so that no partial product overflows either.
        let size = self.shape.iter().try_fold(1usize, |size, &n| size.checked_mul(n.max(1)));
        ensure!(
            size.is_some_and(|size| size as u64 <= MAX_ELEMENTS),
            "{self} is past the limit of 2^48 elements"
        );
        Ok(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.dtype, extents.join(","))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How far apart, in row-major order, neighbours along each axis lie.
pub fn row_major_strides(shape: &[usize]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The coordinates of the element at row-major position `flat`.
pub fn unravel(flat: usize, shape: &[usize]) -> Shape {
    row_major_strides(shape).iter().zip(shape).map(|(stride, n)| flat / stride % n).collect()
}
