//! The cases for broadcasting, movement and reductions.

use super::*;

pub const OPS: &[ArrayOp] = array_ops! {
    ANY [[2, 1], [5]] |x| &x[0] + &x[1];
    ANY [[], [2, 3]] |x| &x[0] * &x[1];
    ANY [[3], [], [3]] |x| select(x[0].ne(&x[1]), &x[1], &x[2]);
    ANY [[1, 3]] |x| x[0].broadcast_to([2, 4, 3]);
    ANY [[4, 6]] |x| x[0].reshape([3, 2, 4]);
    ANY [[4, 6]] |x| x[0].t().reshape([8, 3]);
    ANY [[2, 3, 4]] |x| x[0].transpose([2, 0, 1]);
    ANY [[5, 9]] |x| x[0].slice(s![1..4, 1..;3]);
    ANY [[5, 9]] |x| x[0].slice(s![-2, NewAxis, ..;-2]);
    NUMBERS [[2, 5]] |x| &x[0] + iota([2, 5], 1, x[0].dtype());
    ANY [[3, 4, 5]] |x| x[0].sum([0, 2]);
    ANY [[3, 2]] |x| x[0].prod(0);
    ANY [[3, 18]] |x| x[0].max(KeepDims(1));
    ANY [[18, 5]] |x| x[0].min(0);
    ANY [[3, 4, 5]] |x| x[0].argmax([2, 0]);
    ANY [[19]] |x| x[0].argmin_as(.., DType::U8);
    ANY [[2, 3]] |x| x[0].mean(-1);
    ANY [[2, 3]] |x| psum(&x[0], "i");
    ANY [[2, 3]] |x| pprod(&x[0], "i");
    ANY [[2, 3]] |x| pmean(&x[0], (1, "i"));
    ANY [[2, 3]] |x| pmax(&x[0], ("i", 0));
    ANY [[4]] |x| pmin(&x[0], "i");
    ANY [[2, 3]] |x| pargmax(&x[0], (1, "i", 0));
    ANY [[2, 3]] |x| pargmin(&x[0], ("i", 1));
    USUAL [[2, 3]] |x| pmap(|y: Array| psum(y, ["i", "j"]) + &x[0]).axis_name("j").devices(Device::default().logical(2).unwrap()).call(&x[0]);
    NUMBERS [[2]] |x| &x[0] + axis_index("i").astype(x[0].dtype());
};
