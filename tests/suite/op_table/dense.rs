//! The cases for contractions, convolutions and windows.

use super::*;

pub const OPS: &[ArrayOp] = array_ops! {
    ANY [[2, 3], [3, 4]] |x| x[0].matmul(&x[1]);
    FLOATS [[2, 1, 2, 3], [3, 3, 2]] |x| x[0].matmul(&x[1]);
    FLOATS [[18, 21], [21, 19]] |x| x[0].matmul(&x[1]);
    INTEGERS [[], [2]] |x| outer(&x[0], &x[1]);
    FLOATS [[3, 2, 4], [4, 5, 2]] |x| dot_general(&x[0], &x[1], (2, 0), (1, 2));
    NUMBERS [[2], [3]] |x| pdot(&x[0], &x[1], "i");
    FLOATS [[2, 3], [3, 4]] |x| tensordot(&x[0], &x[1], ((1, "i"), ("i", 0)));
    FLOATS [[3, 3, 2], [2, 4], [4]] |x| einsum("iij,jk,k->ki", x);
    ANY [[2, 6], [3, 2, 2]] |x| x[0].conv(&x[1], Conv::new().stride(2).padding(1));
    FLOATS [[2, 4, 3, 4], [2, 2, 2, 2]] |x| x[0].conv(&x[1], Conv::new().groups(2).channels_last());
    ANY [[5, 4]] |x| x[0].max_pool(Window::new([2, 3]).padding(Padding::Same));
    ANY [[7]] |x| x[0].window_sum(Window::new([2]).dilation(3).padding(1));
    FLOATS [[5, 2]] |x| x[0].avg_pool(Window::new([3]).padding(1).channels_last().exclude_padding());
};
