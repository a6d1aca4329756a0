//! Loops whose state is too large for registers, and whose parts trade places from turn to turn.

use anyhow::{Context, Result};
use fastrand::Rng;
use traxis::prelude::*;

use crate::support::*;

cases!(parts_of_a_state_may_be_shared_swapped_and_updated);

/// The next state: random parts of the old one, of a constant, and of functions of them.
fn turn(seed: u64, counter: &Array, constant: &Array, state: Vec<Array>) -> Vec<Array> {
    let (rng, parts) = (&mut Rng::with_seed(seed), state.len());
    let mut values = [state, vec![constant.clone()]].concat();
    for _ in 0..rng.usize(1..5) {
        let [x, y] = [(); 2].map(|()| values[rng.usize(..values.len())].clone());
        values.push(match rng.u8(..6) {
            0 => x.at(counter).set(y.sum(0) % 7),
            1 => x.at((counter, 3)).add(1),
            2 => x.t(),
            3 => concatenate([&x, &y], 0).slice_axis(0, 4..12),
            4 => x.matmul(y) % 5,
            _ => (x.roll(1, 1) - y.max(..)) % 9,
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
            let step = |counter, state| turn(seed, &counter, &x[2], state);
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
