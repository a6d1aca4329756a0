//! The LU factorisation with partial pivoting, and what is computed from it.

use super::Triangle;
use super::blocks::{Blocks, LOOPED, UNROLLED, element, from_elements};
use crate::{
    Array, DType, Function, arange, concatenate, custom_jvp, eye, full, ones, s, scan, select,
    stack,
};

/// The rows of a matrix, taken in `order`, as the product of a lower and an upper triangle.
struct Lu {
    /// Both triangles, less the ones on the diagonal of the lower.
    factors: Array,
    order: Array,
}

/// Both triangles in one matrix, and the order of the rows.
pub(super) fn factors(a: &Array) -> (Array, Array) {
    let Lu { factors, order } = Lu::of(a);
    (factors, order)
}

pub(super) fn solve(a: &Array, b: &Array) -> Array {
    let rule = |(a, b): (Array, Array), (da, db): (Array, Array)| {
        let lu = Lu::of(&a);
        let x = lu.solve(&b);
        let dx = lu.solve(&(db - da.matmul(&x)));
        (x, dx)
    };
    custom_jvp(|a: Array, b: Array| Lu::of(&a).solve(&b), rule).call((a, b))
}

pub(super) fn inverse(a: &Array) -> Array {
    let rule = |a: Array, da: Array| {
        let x = inverse(&a);
        let dx = -x.matmul(da).matmul(&x);
        (x, dx)
    };
    custom_jvp(|a: Array| Lu::of(&a).inverse(), rule).call(a)
}

pub(super) fn log_determinant(a: &Array) -> (Array, Array) {
    let rule = |a: Array, da: Array| {
        let lu = Lu::of(&a);
        let (sign, logarithm) = lu.log_determinant();
        let tangents = (sign.zeros_like(), (lu.inverse().t() * da).sum(..));
        ((sign, logarithm), tangents)
    };
    custom_jvp(|a: Array| Lu::of(&a).log_determinant(), rule).call(a)
}

pub(super) fn determinant(a: &Array) -> Array {
    let value = |lu: &Lu| {
        let (sign, logarithm) = lu.log_determinant();
        sign * logarithm.exp()
    };
    let rule = move |a: Array, da: Array| {
        let lu = Lu::of(&a);
        (value(&lu), (lu.adjugate().t() * da).sum(..))
    };
    custom_jvp(|a: Array| value(&Lu::of(&a)), rule).call(a)
}

impl Lu {
    fn of(a: &Array) -> Self {
        // Only derivatives of the second order and above come here, through the rules above.
        let rule = |a: Array, da: Array| {
            let lu = Self::of(&a);
            let tangents = (lu.tangent(&da), lu.order.zeros_like());
            ((lu.factors, lu.order), tangents)
        };
        let (factors, order) = custom_jvp(|a: Array| factor(&a), rule).call(a);
        Self { factors, order }
    }

    /// The change in the factors for a change `da` in the matrix.
    fn tangent(&self, da: &Array) -> Array {
        // With both triangles divided out, their own changes lie on either side of the diagonal.
        let both = Triangle::upper().transposed().solve(&self.factors, &self.eliminate(da).t()).t();
        let (below, above) = (both.tril(-1), both.triu(0));
        self.factors.tril(-1).matmul(&below) + below + above.matmul(self.factors.triu(0))
    }

    /// The inverse of the lower triangle times the reordered rows of `b`.
    fn eliminate(&self, b: &Array) -> Array {
        Triangle::lower().unit_diagonal().solve(&self.factors, &b.at(&self.order).clip().get())
    }

    fn solve(&self, b: &Array) -> Array {
        Triangle::upper().solve(&self.factors, &self.eliminate(b))
    }

    fn inverse(&self) -> Array {
        self.solve(&eye(self.order.shape()[0], self.factors.dtype()))
    }

    /// The inverse times the determinant, which exists for a singular matrix too.
    ///
    /// With its other pivots divided out, the upper triangle has ones and zeros on its diagonal. Its
    /// adjugate sums over the paths through it that visit every zero, and back substitution does
    /// that once the steps that would skip one are removed.
    fn adjugate(&self) -> Array {
        let pivots = self.factors.diagonal(0);
        let (is_zero, scales) = (pivots.eq(0).astype(DType::I32), divisor(&pivots));
        let (through, column) = (is_zero.cumsum(0), |x: &Array| x.expand_dims(1));
        let before = &through - &is_zero;
        let steps = select(column(&through).eq(&before), &self.factors / column(&scales), 0);
        let lower = self.eliminate(&eye(pivots.size(), pivots.dtype())) / column(&scales);
        let ends = select(column(&through.eq(is_zero.sum(0))), lower, 0);
        let paths = Triangle::upper().unit_diagonal().solve(&steps, &ends);
        let (sign, logarithm) = self.signed_logarithm(&scales);
        select(column(&before.eq(0)), paths, 0) * (sign * logarithm.exp())
    }

    fn log_determinant(&self) -> (Array, Array) {
        self.signed_logarithm(&self.factors.diagonal(0))
    }

    /// The sign and logarithm of the determinant that these pivots would give.
    fn signed_logarithm(&self, pivots: &Array) -> (Array, Array) {
        let places = arange(self.order.shape()[0]);
        let is_inverted =
            places.expand_dims(1).lt(&places) & self.order.expand_dims(1).gt(&self.order);
        let is_odd = (is_inverted.astype(DType::I32).sum(..) & 1).eq(1);
        let (sign, logarithm) = (pivots.sign().prod(0), pivots.abs().log().sum(0));
        // A singular matrix has the sign +0, whatever its other pivots.
        (select(sign.eq(0), 0, select(is_odd, -&sign, &sign)), logarithm)
    }
}

fn factor(a: &Array) -> (Array, Array) {
    match a.shape()[0] {
        0 => (a.clone(), arange(0)),
        n if n <= UNROLLED => unrolled(a),
        n => {
            let (columns, order) = factor_columns(&a.t(), &ones([n], DType::Bool));
            (at_rows(&columns, &order).t(), order)
        }
    }
}

/// What to divide a column by. Below a pivot of zero there are only zeros, which are to stay.
fn divisor(pivot: &Array) -> Array {
    select(pivot.eq(0), 1, pivot)
}

/// Rows are exchanged by selects, so that every matrix of a batch runs the same instructions.
fn unrolled(a: &Array) -> (Array, Array) {
    let n = a.shape()[0];
    // Each row carries its first position along, as one more element.
    let row = |i| (0..n).map(|j| element(a, i, j)).chain([full([], i as i32)]).collect();
    let mut rows: Vec<Vec<Array>> = (0..n).map(row).collect();
    for k in 0..n {
        let (top, below) = rows[k..].split_first_mut().expect("k is in range");
        for row in below.iter_mut() {
            let is_larger = row[k].abs().gt(top[k].abs());
            for (x, y) in top.iter_mut().zip(row) {
                (*x, *y) = (select(&is_larger, &*y, &*x), select(&is_larger, &*x, &*y));
            }
        }
        let pivot = divisor(&top[k]);
        for row in below {
            row[k] = &row[k] / &pivot;
            (k + 1..n).for_each(|j| row[j] = &row[j] - &row[k] * &top[j]);
        }
    }
    let order = stack(rows.iter().map(|row| &row[n]), 0).astype(DType::I32);
    (from_elements(n, rows.iter().flat_map(|row| row[..n].to_vec())), order)
}

/// The elements of each of `columns` in these rows.
fn at_rows(columns: &Array, rows: &Array) -> Array {
    columns.at((.., rows)).clip().get()
}

/// Factors some columns of a matrix, given one after another, with pivots from the rows that are
/// `free`. Gives the columns of the factors, and the row of each pivot.
///
/// Rows stay where they are. That saves exchanging them, and keeps every column at one length.
fn factor_columns(columns: &Array, free: &Array) -> (Array, Array) {
    match columns.shape()[0] {
        width if width <= UNROLLED => {
            let (mut rest, mut free) = (columns.clone(), free.clone());
            let step = |_| {
                let (own, later) = (rest.slice(s![..1, ..]), rest.slice(s![1.., ..]));
                let row = select(&free, own.abs(), -1).argmax(1);
                free = &free & arange(free.shape()[0]).ne(&row);
                let own = select(&free, &own / divisor(&at_rows(&own, &row)), &own);
                rest = select(&free, &later - at_rows(&later, &row) * &own, &later);
                (own, row)
            };
            let (done, rows): (Vec<_>, Vec<_>) = (0..width).map(step).unzip();
            (concatenate(done, 0), concatenate(rows, 0))
        }
        width if width <= LOOPED => {
            let blocks = Blocks::of(width);
            let turn = |(columns, free): (Array, Array), start: Array| {
                let own = columns.dynamic_slice([start, 0.into()], [blocks.size, free.shape()[0]]);
                let (own, rows) = factor_columns(&own, &free);
                let free = without(&free, &rows);
                // This spoils the columns that are done, but those have been given out.
                ((updated(&columns, &own, &rows, &free), free), (own, rows))
            };
            let (_, (done, rows)) = scan(turn, (blocks.pad(columns), free), blocks.starts());
            let done = done.reshape([blocks.rows(), free.shape()[0]]);
            (done.slice(s![..width, ..]), rows.ravel().slice(s![..width]))
        }
        width => {
            let (left, rows) = factor_columns(&columns.slice(s![..width / 2, ..]), free);
            let free = without(free, &rows);
            let rest = updated(&columns.slice(s![width / 2.., ..]), &left, &rows, &free);
            let (right, later) = factor_columns(&rest, &free);
            (concatenate([left, right], 0), concatenate([rows, later], 0))
        }
    }
}

fn without(free: &Array, rows: &Array) -> Array {
    free.at(rows).clip().set(false)
}

/// `columns` once the `factored` ones, whose pivots are in `rows`, have been eliminated from them.
fn updated(columns: &Array, factored: &Array, rows: &Array, free: &Array) -> Array {
    let lower = Triangle::upper().transposed().unit_diagonal();
    let upper = lower.solve(&at_rows(factored, rows), &at_rows(columns, rows).t()).t();
    select(free, columns - upper.matmul(factored), columns).at((.., rows)).clip().set(upper)
}
