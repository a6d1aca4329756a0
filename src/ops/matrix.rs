//! Diagonals, triangles and powers, on an array's last two axes.

use anyhow::{Result, ensure};
use traxis_primitives::DType;

use super::maths::by_squaring;
use super::{Part, arange, iota, select};
use crate::Array;
use crate::trace::{attempt, fused};

/// How far each element of a matrix lies above the main diagonal.
fn heights(shape: [usize; 2]) -> Array {
    iota(shape, 1, DType::I32) - iota(shape, 0, DType::I32)
}

/// The identity matrix with `n` rows.
#[track_caller]
pub fn eye(n: usize, dtype: DType) -> Array {
    attempt(|| {
        fused((), |()| {
            Ok(iota([n, n], 0, DType::I32).eq(iota([n, n], 1, DType::I32)).astype(dtype))
        })
    })
}

impl Array {
    /// The extents of the last two axes.
    pub(crate) fn matrix_shape(&self) -> Result<[usize; 2]> {
        let ty = self.ty()?;
        ensure!(ty.rank() >= 2, "expected a matrix, or a stack of them, not {ty}");
        Ok([ty.shape[ty.rank() - 2], ty.shape[ty.rank() - 1]])
    }

    /// The elements on and below the diagonal `offset` places above the main one, with zeros above.
    #[track_caller]
    pub fn tril(&self, offset: i32) -> Array {
        self.composed(|x| Ok(select(heights(x.matrix_shape()?).le(offset), &x, x.zeros_like())))
    }

    /// The elements on and above the diagonal `offset` places above the main one, with zeros below.
    #[track_caller]
    pub fn triu(&self, offset: i32) -> Array {
        self.composed(|x| Ok(select(heights(x.matrix_shape()?).ge(offset), &x, x.zeros_like())))
    }

    /// The diagonal `offset` places above the main one. It takes the place of the last two axes.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = arange(6).reshape([2, 3]);
    /// assert_eq!((x.diagonal(0).to_vec::<i32>()?, x.diagonal(-1).to_vec::<i32>()?), (vec![0, 4], vec![3]));
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn diagonal(&self, offset: i32) -> Array {
        self.composed(|x| {
            let [rows, columns] = x.matrix_shape()?;
            let (row, column) = (offset.min(0).unsigned_abs() as usize, offset.max(0) as usize);
            let steps = arange(rows.saturating_sub(row).min(columns.saturating_sub(column)));
            let mut parts = vec![Part::from(..); x.ndim() - 2];
            parts.extend([row.min(rows), column.min(columns)].map(|first| (&steps + first).into()));
            Ok(x.at(parts).clip().get())
        })
    }

    /// The sum of the [`diagonal`](Self::diagonal) `offset` places above the main one.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from([[1, 2], [3, 4]]).trace(0).item::<i32>()?, 5);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn trace(&self, offset: i32) -> Array {
        self.composed(|x| Ok(x.diagonal(offset).sum(-1)))
    }

    /// Each matrix transposed: the array with its last two axes exchanged.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(zeros([5, 2, 3], DType::F32).matrix_transpose().shape(), [5, 3, 2]);
    /// ```
    #[track_caller]
    pub fn matrix_transpose(&self) -> Array {
        attempt(|| self.matrix_shape().map(|_| self.swap_axes(-2, -1)))
    }

    /// The product of `exponent` copies of each square matrix, by repeated squaring.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let fibonacci = Array::from([[1, 1], [1, 0]]).matrix_power(10);
    /// assert_eq!(fibonacci.to_vec::<i32>()?, [89, 55, 55, 34]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn matrix_power(&self, exponent: u32) -> Array {
        self.composed(|x| {
            let (ty, [rows, columns]) = (x.ty()?, x.matrix_shape()?);
            ensure!(rows == columns, "only square matrices have powers, not {ty}");
            by_squaring(&x, exponent, |x, y| x.matmul(y))
                .map_or_else(|| eye(rows, ty.dtype).stretched(&ty.shape), Ok)
        })
    }

    /// The matrices that have this array's last axis as their diagonal.
    #[track_caller]
    pub fn diag(&self) -> Array {
        self.expand_dims(-2)
            .composed(|x| Ok(select(eye(x.matrix_shape()?[1], DType::Bool), &x, x.zeros_like())))
    }
}
