//! The cases for assembly, indexing, running reductions and the collectives that move data.

use super::*;

/// Indices from -3 to 3, made from an operand of any type.
fn index(x: &Array) -> Array {
    x.astype(DType::I32).clip(-3, 3)
}

pub const OPS: &[ArrayOp] = array_ops! {
    ANY [[2, 3], [2, 1]] |x| concatenate([&x[0], &x[1], &x[0]], 1);
    ANY [[9, 12], [5, 12]] |x| concatenate([&x[0], &x[1], &x[0], &x[0], &x[1]], 0);
    ANY [[3], [3]] |x| stack([&x[0], &x[1]], -1);
    ANY [[2, 3], []] |x| x[0].pad_with(&x[1], &[(1, 0, 0), (-1, 2, 1)]);
    ANY [[9, 13]] |x| x[0].pad(&[(2, 1), (0, 4)]);
    USUAL [[3, 5], []] |x| x[0].roll(index(&x[1]), 1) + x[0].roll(-1, 0);
    USUAL [[2, 3]] |x| x[0].tile([2, 1, 2]).repeat(2, 1);
    USUAL [[3, 4]] |x| x[0].tril(0) + x[0].triu(2) * 10 + x[0].diagonal(1).diag().pad(&[(0, 0), (0, 1)]);
    ANY [[2, 9]] |x| x[0].windows(1, 3, 2, 2);
    ANY [[3, 4], [2, 2]] |x| x[0].take(index(&x[1]), 0);
    USUAL [[3, 4], [3, 2]] |x| x[0].take_along_axis(index(&x[1]), 1);
    USUAL [[3, 2, 4], [2], [2]] |x| x[0].at((index(&x[1]), .., index(&x[2]))).wrap().get();
    USUAL [[5, 4], [], []] |x| x[0].dynamic_slice([index(&x[1]), index(&x[2])], [2, 3]);
    ANY [[9, 8], [2, 3], []] |x| x[0].dynamic_update_slice(&x[1], [index(&x[2]), 2.into()]);
    ANY [[3, 8], [5], [5, 8]] |x| x[0].at(index(&x[1])).set(&x[2]);
    ANY [[3, 8], [5], [8]] |x| x[0].at(index(&x[1])).add(&x[2]);
    ANY [[4], [], []] |x| x[0].at(index(&x[1])).mul(&x[2]);
    USUAL [[6, 3], [4], []] |x| x[0].at((1..4, index(&x[1]))).clip().min(&x[2]);
    USUAL [[6, 3], [6, 5], [6, 5]] |x| x[0].along_axis(index(&x[1]), 1).max(&x[2]);
    USUAL [[150, 2], [150]] |x| segment_sum(&x[0], index(&x[1]), 3);
    USUAL [[4, 2], [140], [140, 1]] |x| x[0].at(index(&x[1])).set(&x[2]);
    USUAL [[7], [4]] |x| searchsorted(x[0].sort(0), &x[1], Side::Right);
    ANY [[3, 5]] |x| x[0].cumsum(1);
    USUAL [[4, 3]] |x| x[0].cumprod(0);
    ANY [[150]] |x| x[0].cummax(0);
    USUAL [[2, 3, 4]] |x| x[0].cummin(1);
    USUAL [[3, 4]] |x| x[0].var((0, "i"), 1) + x[0].norm(0) + x[0].nanmean(0);
    USUAL [[3, 4]] |x| x[0].any(1) ^ x[0].all(("i", 1));
    ANY [[2, 3]] |x| all_gather(&x[0], "i", 1);
    USUAL [[2, 3]] |x| all_gather_tiled(&x[0], "i", -1);
    ANY [[2]] |x| ppermute(&x[0], "i", [(0, 2), (2, 1)]);
    ANY [[2, 3]] |x| all_to_all(&x[0], "i", 1, 0);
    USUAL [[6, 2]] |x| all_to_all_tiled(&x[0], "i", 0, 1);
    USUAL [[2, 3]] |x| psum_scatter(&x[0], "i", 1);
    USUAL [[2, 6]] |x| psum_scatter_tiled(&x[0], "i", 1);
};
