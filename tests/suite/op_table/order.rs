//! The cases for sorts and top-k.

use super::*;

pub const OPS: &[ArrayOp] = array_ops! {
    ANY [[7, 4]] |x| x[0].sort(0);
    ANY [[2, 9]] |x| x[0].argsort(-1);
    ANY [[2, 6, 3]] |x| x[0].top_k_along(2, 1).0;
    FLOATS [[5, 2]] |x| x[0].sort_descending(0);
    INTEGERS [[6], [6], [6]] |x| sort_by_key((&x[0], &x[1]), &x[2], 0).1;
    INTEGERS [[3, 5], [3, 5]] |x| sort_by((&x[0], &x[1]), 1, |a, b| select(a.0.eq(&b.0), a.1.gt(&b.1), a.0.lt(&b.0))).1;
};
