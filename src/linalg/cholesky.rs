//! The Cholesky factorisation. It is worked out as the upper factor, whose rows are contiguous.

use super::Triangle;
use super::blocks::{Blocks, LOOPED, UNROLLED, element, from_elements, with_rows};
use crate::{Array, DType, Function, concatenate, custom_jvp, eye, s, scan, select, zeros};

/// The lower factor of a symmetric matrix.
pub(super) fn factor(a: &Array) -> Array {
    let rule = |a: Array, da: Array| {
        let l = factor(&a);
        let divided = |x: &Array| Triangle::lower().solve(&l, x);
        // This is y + y' for the lower triangular y whose product with `l` is the tangent.
        let both = divided(&divided(&da).t());
        let y = select(eye(l.shape()[0], DType::Bool), &both * 0.5, both.tril(-1));
        let dl = l.matmul(y);
        (l, dl)
    };
    custom_jvp(|a: Array| lower(&a), rule).call(a)
}

fn lower(a: &Array) -> Array {
    let Some(last) = a.shape()[0].checked_sub(1) else { return a.clone() };
    let u = upper(a);
    // A pivot that is not positive makes every later one NaN, so the last speaks for all.
    select(element(&u, last, last).gt(0), u.t(), f64::NAN).tril(0)
}

/// The upper factor, with anything at all below its diagonal.
fn upper(a: &Array) -> Array {
    let beside = Triangle::upper().transposed();
    match a.shape()[0] {
        n if n <= UNROLLED => {
            let mut u = vec![zeros([], a.dtype()); n * n];
            for (i, j) in (0..n).flat_map(|i| (i..n).map(move |j| (i, j))) {
                let rest = (0..i).fold(element(a, i, j), |x, k| x - &u[k * n + i] * &u[k * n + j]);
                u[i * n + j] = if i == j { rest.sqrt() } else { rest / &u[i * n + i] };
            }
            from_elements(n, u)
        }
        n if n <= LOOPED => {
            let blocks = Blocks::of(n);
            let turn = |u: Array, (start, a): (Array, Array)| {
                let rest = a - blocks.columns(&u, &start).t().matmul(&u);
                let corner = upper(&blocks.columns(&rest, &start));
                let rows = beside.solve(&corner, &rest);
                let rows = rows.dynamic_update_slice(corner, [&Array::from(0), &start]);
                (with_rows(&u, &start, rows), ())
            };
            let u = zeros([blocks.rows(); 2], a.dtype());
            scan(turn, u, (blocks.starts(), blocks.split_square(a))).0.slice(s![..n, ..n])
        }
        n => {
            let half = n / 2;
            let corner = upper(&a.slice(s![..half, ..half]));
            let side = beside.solve(&corner, &a.slice(s![..half, half..]));
            let rest = upper(&(a.slice(s![half.., half..]) - side.t().matmul(&side)));
            concatenate([concatenate([corner, side], 1), rest.pad(&[(0, 0), (half, 0)])], 0)
        }
    }
}
