//! The cases for primitives with nested graphs.

use traxis::{Batch, custom_vmap};

use super::*;

/// The least value, with the least payload among its ties.
fn least(values: &Array, payload: &Array, axes: impl Into<Axes>) -> Array {
    let (values, payload) = (values.astype(DType::I32), payload.astype(DType::I32));
    let pick = |(a, i): (Array, Array), (b, j): (Array, Array)| {
        let first = a.lt(&b) | (a.eq(&b) & i.lt(&j));
        (select(&first, a, b), select(&first, i, j))
    };
    let (value, payload) = reduce((values, payload), (i32::MAX, i32::MAX), axes, pick);
    value * 10 + payload
}

/// A number of turns from 0 to 6.
fn turns(x: &Array) -> Array {
    x.astype(DType::I32).clip(-3, 3) + 3
}

fn scaled(x: &Array, by: &Array) -> Array {
    let table = Array::from([1, 2]);
    let own = table.clone();
    let rule = move |batch: &Batch, (x, by): (Array, Array)| {
        (x * if batch.mapped[1] { by.expand_dims(1) } else { by } * &own, 0)
    };
    custom_vmap(|x: Array, by: Array| x * by * &table, rule).call((x, by))
}

fn cube(x: Array) -> Array {
    custom_jvp(|x: Array| x.pow(3), |x: Array, dx: Array| (cube(x.clone()), 3 * x.square() * dx))
        .call(x)
}

pub const OPS: &[ArrayOp] = array_ops! {
    USUAL [[3, 20], [20]] |x| least(&x[0], &x[1], 1);
    USUAL [[3, 2], [3, 2]] |x| least(&x[0], &x[1], (0, "i"));
    BITS [[4, 5]] |x| reduce(&x[0], false, 0, |a, b| a ^ b);
    USUAL [[7, 2]] |x| associative_scan(|a, b| a + b, &x[0], 0);
    ANY [[], [3], [3]] |x| cond(x[0].astype(DType::Bool), || &x[1] + &x[2], || x[2].flip(0));
    USUAL [[], [2, 3]] |x| switch(turns(&x[0]), 4, |k| x[1].roll(k, 1) + axis_index("i"));
    USUAL [[], [3]] |x| cond(pmax(&x[0], "i").gt(2), || psum(&x[1], "i"), || x[1].clone());
    NUMBERS [[], [], []] |x| fori_loop(0, turns(&x[0]), |_, y| y * 2 + &x[2], &x[1]);
    USUAL [[], [3], [3]] |x| fori_loop(0, turns(&x[0]), |i, y| y.roll(1, 0).at(i % 3).add(x[2].sum(0)), &x[1]);
    USUAL [[], [70]] |x| fori_loop(0, turns(&x[0]), |i, y| y.roll(1, 0) + i, &x[1]);
    USUAL [[], [], [2]] |x| fori_loop(0, turns(&x[0]), |i, y| fori_loop(i, turns(&x[1]), |j, y| y + j, y), &x[2]);
    USUAL [[], [4]] |x| fori_loop(0, pmax(turns(&x[0]), "i"), |_, y| &y - pmin(&y, "i"), &x[1]);
    NUMBERS [[], [5]] |x| scan(|sum, y| (&sum + y, sum), &x[0], &x[1]).1;
    USUAL [[6], [4, 6], [6]] |x| scan_reverse(|h, y| (&h * &x[2] + y, stack([h.clone(), h], 1)), &x[0], &x[1]).1;
    USUAL [[60], [4, 60]] |x| scan(|h, y| (h.flip(0) + y, h.max(0)), &x[0], &x[1]).1;
    USUAL [[2], [3, 2]] |x| scan(|h, y| (psum(&h, "i") + y, h), &x[0], &x[1]).1;
    USUAL [[], [5]] |x| scan(|h, y| (cond(y.gt(0), || fori_loop(0, turns(&y), |_, h| h + 1, &h), || -&h), ()), &x[0], &x[1]).0;
    FLOATS [[5, 2], [5, 2]] |x| reduce((x[0].tanh(), x[1].tanh()), (1.0, 0.0), 0, |(a, b), (c, d)| (&a * &c, a * d + b * c)).1;
    FLOATS [[], [2]] |x| fori_loop(0, 3, |_, y| (y * &x[0]).sin(), &x[1]);
    USUAL [[2], [2]] |x| cube(x[0].clone()) + &x[1];
    USUAL [[2], [2]] |x| &x[0] + stop_gradient(x[1].floor());
    USUAL [[2], []] |x| checkpoint(|y: Array| psum(&y * &x[1], "i") * y).call(&x[0]);
    USUAL [[2], []] |x| scaled(&x[0], &x[1]);
    USUAL [[]] |x| cond(x[0].gt(9) & x[0].lt(9), || (debug_print("never {}", &x[0]), x[0].clone()).1, || -&x[0]);
};
