//! Loops whose state is too large for registers, and whose parts trade places from turn to turn.

use anyhow::{Context, Result};
use fastrand::Rng;
use traxis::prelude::*;

use crate::support::*;

cases!(parts_of_a_state_may_be_shared_swapped_and_updated, a_table_is_filled_an_element_at_a_time);

/// The longest common subsequence, in tables of each width of element.
fn a_table_is_filled_an_element_at_a_time() -> Result<()> {
    let [a, b] = [b"nematode knowledge", b"empty bottle, then"].map(|text| Array::from(&text[..]));
    for dtype in [DType::U8, DType::F16, DType::I32, DType::F64] {
        let cell = |k: Array, table: Array| {
            let (i, j) = (k.floor_div(18), &k % 18);
            let at = |down: i32, across: i32| table.at((&i + down, &j + across));
            let skip = maximum(at(0, 1).get(), at(1, 0).get());
            at(1, 1).set(select(a.at(&i).get().eq(b.at(&j).get()), at(0, 0).get() + 1, skip))
        };
        if Device::default().supports(dtype) {
            let table = fori_loop(0, 18 * 18, cell, zeros([19, 19], dtype));
            assert_elements(table.slice(s![-1, -1]).astype(DType::I32), [8]);
        }
    }
    Ok(())
}

/// The next state: random parts of the old one, of a constant, and of functions of them.
fn turn(seed: u64, depth: u8, counter: &Array, constant: &Array, state: Vec<Array>) -> Vec<Array> {
    let (rng, parts) = (&mut Rng::with_seed(seed), state.len());
    let mut values = [state, vec![constant.clone()]].concat();
    for _ in 0..rng.usize(1..5) {
        let [x, y] = [(); 2].map(|()| values[rng.usize(..values.len())].clone());
        let [one, other] = [rng.u64(..), rng.u64(..)];
        let inner = |seed, counter: &Array, state| turn(seed, depth + 1, counter, constant, state);
        let pair = || vec![x.clone(), y.clone()];
        match rng.u8(..8) {
            0 if depth < 2 => {
                values.extend(fori_loop(0, counter % 3, |at, x| inner(one, &at, x), pair()))
            }
            1 if depth < 2 => {
                let holds = if rng.bool() { counter.gt(1) } else { x.sum(..).gt(0) };
                values.extend(cond(
                    holds,
                    || inner(one, counter, pair()),
                    || inner(other, counter, pair()),
                ))
            }
            _ => {}
        }
        values.push(match rng.u8(..6) {
            0 => x.at(counter).set(y.sum(0).clip(-7, 7)),
            1 => x.at((counter, 3)).add(1),
            2 => x.t(),
            3 => concatenate([&x, &y], 0).slice_axis(0, 4..12),
            4 => x.matmul(y).clip(-3, 3),
            _ => (x.roll(1, 1) - y.max(..)).clip(-9, 9),
        });
    }
    (0..parts).map(|_| values[rng.usize(..values.len())].clone()).collect()
}

fn parts_of_a_state_may_be_shared_swapped_and_updated() -> Result<()> {
    for seed in 0..if Device::default().is_gpu() { 12 } else { 150 } {
        let rng = &mut Rng::with_seed(seed);
        let inputs = [(); 3].map(|()| small(rng, DType::F32, &[8, 8]));
        let before = inputs.iter().map(to_scalars).collect::<Result<Vec<_>>>()?;
        let program = |x: &[Array]| {
            let step = |counter, state| turn(seed, 0, &counter, &x[2], state);
            let first = vec![x[0].clone(), x[1].clone(), x[0].clone()];
            match seed % 2 {
                0 => fori_loop(0, 5, step, first),
                _ => fori_loop(0, x[0].sum(..).astype(DType::I32) % 6, step, first),
            }
        };
        let actual = jit(|x: Vec<Array>| program(&x)).try_call(&inputs[..])?;
        for (x, y) in actual.iter().zip(&on_reference(program, &inputs)?) {
            check_same(x, y).with_context(|| format!("seed {seed}"))?;
        }
        assert_eq!(inputs.iter().map(to_scalars).collect::<Result<Vec<_>>>()?, before);
    }
    Ok(())
}
