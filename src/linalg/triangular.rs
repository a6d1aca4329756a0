//! Triangular systems. Every kind is turned into a lower one and solved by forward substitution.

use super::blocks::{Blocks, LOOPED, UNROLLED, element, with_rows};
use crate::{Array, Function, arange, concatenate, custom_jvp, s, scan, select, stack, zeros};

/// Which part of a matrix [`solve_triangular`](super::solve_triangular) uses, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Triangle {
    is_lower: bool,
    is_transposed: bool,
    is_unit: bool,
}

impl Triangle {
    /// The elements on and below the diagonal.
    pub fn lower() -> Self {
        Self { is_lower: true, is_transposed: false, is_unit: false }
    }

    /// The elements on and above the diagonal.
    pub fn upper() -> Self {
        Self { is_lower: false, ..Self::lower() }
    }

    /// The transpose of this triangle.
    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// This triangle with ones on its diagonal, whatever the matrix has there.
    pub fn unit_diagonal(self) -> Self {
        Self { is_unit: true, ..self }
    }

    /// The solution for one matrix and a matrix of right-hand sides.
    pub(super) fn solve(self, a: &Array, b: &Array) -> Array {
        let a = if self.is_transposed { a.t() } else { a.clone() };
        if self.is_lower != self.is_transposed {
            solve_lower(&a, b, self.is_unit)
        } else {
            solve_lower(&a.flip(..), &b.flip(0), self.is_unit).flip(0)
        }
    }
}

fn solve_lower(a: &Array, b: &Array, is_unit: bool) -> Array {
    let rule = move |(a, b): (Array, Array), (da, db): (Array, Array)| {
        let x = solve_lower(&a, &b, is_unit);
        let rest = db - da.tril(-i32::from(is_unit)).matmul(&x);
        (x, solve_lower(&a, &rest, is_unit))
    };
    custom_jvp(|a: Array, b: Array| substitute(&a, &b, is_unit), rule).call((a, b))
}

/// Every step is linear in `b`, so that reverse mode can transpose it.
fn substitute(a: &Array, b: &Array, is_unit: bool) -> Array {
    match a.shape()[0] {
        0 => b.clone(),
        n if n <= UNROLLED => {
            let mut x: Vec<Array> = Vec::new();
            for (i, row) in b.unstack(0).into_iter().enumerate() {
                let rest = (0..i).fold(row, |rest, j| rest - element(a, i, j) * &x[j]);
                x.push(if is_unit { rest } else { rest / element(a, i, i) });
            }
            stack(x, 0)
        }
        n if n <= LOOPED => {
            let blocks = Blocks::of(n);
            let turn = |x: Array, (start, a, b): (Array, Array, Array)| {
                let solved = select(arange(blocks.rows()).lt(&start), &a, 0);
                let own =
                    substitute(&blocks.columns(&a, &start), &(b - solved.matmul(&x)), is_unit);
                (with_rows(&x, &start, own), ())
            };
            let x = zeros([blocks.rows(), b.shape()[1]], b.dtype());
            let (x, ()) = scan(turn, x, (blocks.starts(), blocks.split_square(a), blocks.split(b)));
            x.slice(s![..n, ..])
        }
        n => {
            let half = n / 2;
            let top = substitute(&a.slice(s![..half, ..half]), &b.slice(s![..half, ..]), is_unit);
            let rest = b.slice(s![half.., ..]) - a.slice(s![half.., ..half]).matmul(&top);
            concatenate([top, substitute(&a.slice(s![half.., half..]), &rest, is_unit)], 0)
        }
    }
}
