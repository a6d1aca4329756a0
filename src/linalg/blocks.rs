//! How a matrix is cut up. Every algorithm here has three forms, each of which calls the smaller:
//!
//! - A small matrix is unrolled while tracing. That leaves elementwise work, which fuses and is
//!   vectorised across a batch.
//! - A middling one is a loop over a few [`Blocks`]. All turns have the same shapes, so the graph
//!   and its kernels are few, at the price of some products with zeros.
//! - A large one is halved, so that its largest products waste nothing. The halves share kernels.

use crate::{Array, DType, arange, eye, s, select, stack};

/// The most rows that are unrolled.
pub(super) const UNROLLED: usize = 8;
/// The most rows that a loop takes.
pub(super) const LOOPED: usize = 256;
/// The most turns of one loop. Each makes a pass over all of the loop's matrix.
const TURNS: usize = 8;

/// Rows cut into equal blocks, the last of which may need padding.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    count: usize,
    pub size: usize,
}

impl Blocks {
    /// Blocks that can be unrolled, if few enough of them cover `rows`.
    pub fn of(rows: usize) -> Self {
        let count = rows.div_ceil(UNROLLED).min(TURNS);
        Self { count, size: rows.div_ceil(count) }
    }

    /// The number of rows, padding included.
    pub fn rows(self) -> usize {
        self.count * self.size
    }

    /// The first row of each block.
    pub fn starts(self) -> Array {
        arange(self.count) * self.size
    }

    /// `x` with rows of zeros added.
    pub fn pad(self, x: &Array) -> Array {
        x.pad(&[(0, self.rows() - x.shape()[0]), (0, 0)])
    }

    /// The blocks of the rows of `x`, along a new first axis.
    pub fn split(self, x: &Array) -> Array {
        self.pad(x).reshape([self.count, self.size, x.shape()[1]])
    }

    /// The same for a square matrix, which is continued by the identity to keep it regular.
    pub fn split_square(self, a: &Array) -> Array {
        let (n, rows) = (a.shape()[0], self.rows());
        if n == rows {
            return self.split(a);
        }
        let is_added = eye(rows, DType::Bool) & arange(rows).ge(n);
        self.split(&select(is_added, 1, a.pad(&[(0, rows - n); 2])))
    }

    /// One block's worth of the columns of `x`.
    pub fn columns(self, x: &Array, start: &Array) -> Array {
        x.dynamic_slice([&Array::from(0), start], [x.shape()[0], self.size])
    }
}

/// `x` with `rows` written over it from the row `start` on.
pub(super) fn with_rows(x: &Array, start: &Array, rows: Array) -> Array {
    x.dynamic_update_slice(rows, [start, &Array::from(0)])
}

pub(super) fn element(a: &Array, row: usize, column: usize) -> Array {
    a.slice(s![row, column])
}

/// The square matrix with `n` rows and these scalars, in row-major order.
pub(super) fn from_elements(n: usize, elements: impl IntoIterator<Item = Array>) -> Array {
    stack(elements, 0).reshape([n, n])
}
