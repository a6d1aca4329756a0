//! Factorisations, linear systems and determinants.
//!
//! The last two axes hold the matrices, and the leading axes broadcast. Integers become floats, and
//! 16-bit floats are computed in f32. Systems are solved by substitution, never through an inverse.
//! Derivatives of any order come from closed forms that reuse the factorisation.
//!
//! ```
//! use traxis::linalg::{Triangle, cholesky, solve_triangular};
//! use traxis::prelude::*;
//!
//! let covariance = Array::from(ndarray::array![[4.0f32, 2.0], [2.0, 10.0]]);
//! let whitened = solve_triangular(cholesky(covariance), vec![2.0f32, 7.0], Triangle::lower());
//! assert_eq!(whitened.to_vec::<f32>()?, [1.0, 2.0]);
//! # anyhow::Ok(())
//! ```

mod blocks;
mod cholesky;
mod lu;
mod operands;
mod triangular;

pub use triangular::Triangle;

use crate::Array;
use crate::trace::attempt;
use operands::{each_matrix, each_system};

/// The lower triangular `l` for which `l.matmul(l.t())` is `a`, or rather the mean of `a` and its
/// transpose. If that is not positive definite, the whole triangle is NaN.
///
/// ```
/// # use traxis::linalg::cholesky;
/// assert_eq!(cholesky(ndarray::array![[4, 2], [2, 10]]).to_vec::<f32>()?, [2.0, 0.0, 1.0, 3.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn cholesky(a: impl Into<Array>) -> Array {
    attempt(|| each_matrix("cholesky", a.into(), |a| cholesky::factor(&((a + a.t()) * 0.5))))
}

/// The `x` for which `triangle` of `a`, times `x`, is `b`. The rest of `a` is ignored.
///
/// As in [`solve`], `b` is a vector only if it has one axis.
///
/// ```
/// # use traxis::{linalg::{Triangle, solve_triangular}, prelude::*};
/// let a = Array::from(ndarray::array![[2, 9], [1, 4]]);
/// assert_eq!(solve_triangular(&a, vec![2, 9], Triangle::lower()).to_vec::<f32>()?, [1.0, 2.0]);
/// assert_eq!(solve_triangular(&a, vec![4, 8], Triangle::lower().transposed()).to_vec::<f32>()?, [1.0, 2.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn solve_triangular(a: impl Into<Array>, b: impl Into<Array>, triangle: Triangle) -> Array {
    attempt(|| each_system("solve_triangular", a.into(), b.into(), |a, b| triangle.solve(a, b)))
}

/// The `x` for which `a.matmul(x)` is `b`, by LU factorisation with partial pivoting. A singular
/// matrix gives infinities or NaN.
///
/// `b` is a vector if it has one axis, and otherwise holds matrices. For a stack of vectors, use
/// [`vmap`](crate::vmap) or `b.expand_dims(-1)`. A matrix that several systems share is factored once.
///
/// ```
/// # use traxis::linalg::solve;
/// assert_eq!(solve(ndarray::array![[0, 2], [4, 1]], vec![6, 7]).to_vec::<f32>()?, [1.0, 3.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn solve(a: impl Into<Array>, b: impl Into<Array>) -> Array {
    attempt(|| each_system("solve", a.into(), b.into(), lu::solve))
}

/// Both triangles of the LU factorisation in one matrix, and the order in which they take the rows.
pub(crate) fn lu(a: &Array) -> (Array, Array) {
    let (factors, order): (Array, Array) =
        attempt(|| each_matrix("lu", a.astype(a.dtype().accumulator()), lu::factors));
    (factors.astype(a.dtype()), order.astype(crate::DType::I32))
}

/// The inverse of `a`. A singular matrix gives infinities or NaN. To apply an inverse, [`solve`] is
/// faster and more accurate.
///
/// ```
/// # use traxis::linalg::inv;
/// assert_eq!(inv(ndarray::array![[0, 2], [4, 0]]).to_vec::<f32>()?, [0.0, 0.25, 0.5, 0.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn inv(a: impl Into<Array>) -> Array {
    attempt(|| each_matrix("inv", a.into(), lu::inverse))
}

/// The sign of the determinant and the logarithm of its magnitude, which stays in range where
/// [`det`] would not. A singular matrix gives 0 and minus infinity.
///
/// ```
/// # use traxis::linalg::slogdet;
/// let (sign, logarithm) = slogdet(ndarray::array![[0, 1], [1, 0]]);
/// assert_eq!((sign.item::<f32>()?, logarithm.item::<f32>()?), (-1.0, 0.0));
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn slogdet(a: impl Into<Array>) -> (Array, Array) {
    attempt(|| each_matrix("slogdet", a.into(), lu::log_determinant))
}

/// The determinant. At a singular matrix of more than three rows, only its first derivative is exact.
///
/// ```
/// # use traxis::linalg::det;
/// assert_eq!(det(ndarray::array![[1, 2], [3, 4]]).item::<f32>()?, -2.0);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn det(a: impl Into<Array>) -> Array {
    attempt(|| {
        each_matrix("det", a.into(), |a| {
            let at = |row, column| blocks::element(a, row, column);
            let minor = |row, i, j| at(row, i) * at(row + 1, j) - at(row, j) * at(row + 1, i);
            match a.shape()[0] {
                1 => at(0, 0),
                2 => minor(0, 0, 1),
                3 => {
                    at(0, 0) * minor(1, 1, 2)
                        + at(0, 1) * minor(1, 2, 0)
                        + at(0, 2) * minor(1, 0, 1)
                }
                _ => lu::determinant(a),
            }
        })
    })
}
