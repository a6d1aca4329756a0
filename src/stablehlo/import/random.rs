//! `rng_bit_generator`. StableHLO leaves its bits to the compiler, and these are XLA's on a CPU.

use anyhow::{Result, bail, ensure};
use traxis_primitives::{Atom, DType, Scalar, Type};

use super::Site;
use super::special::high_product;
use crate::random::threefry;
use crate::{Array, concatenate, iota, s, stack};

/// The low and high words of 64 bits.
fn words(x: &Array) -> [Array; 2] {
    [x.astype(DType::U32), (x >> 32).astype(DType::U32)]
}

fn joined(low: &Array, high: &Array) -> Array {
    low.astype(DType::U64) | (high.astype(DType::U64) << 32)
}

/// Philox-4x32 with 10 rounds (Salmon et al., 2011).
fn philox([mut first, mut second]: [Array; 2], mut block: [Array; 4]) -> [Array; 4] {
    let word = |value: u32| Array::literal(Scalar::from(value));
    for _ in 0..10 {
        let [a, b, c, d] = block;
        let [m, n] = [0xd251_1f53, 0xcd9e_8d57].map(word);
        let [upper_a, upper_c] =
            [(&a, &m), (&c, &n)].map(|(x, y)| high_product(x.clone(), y.clone()));
        block = [upper_c ^ b ^ &first, c * n, upper_a ^ d ^ &second, a * m];
        (first, second) = (first + word(0x9e37_79b9), second + word(0xbb67_ae85));
    }
    block
}

/// The state is a key and a counter of 128 bits, whose upper half is the key if it has none.
fn by_philox(state: &Array, ty: &Type) -> (Array, Array) {
    let (is_wide, parts) = (ty.dtype.size() == 8, state.unstack(0));
    let (key, low, high) = (&parts[0], &parts[1], parts.get(2).unwrap_or(&parts[0]));
    let advanced = |by: Array| (low + &by, high + (low + by).lt(low).astype(DType::U64));
    let count = ty.size().div_ceil(if is_wide { 2 } else { 4 });
    let (lows, highs) = advanced(iota([count], 0, DType::U64));
    let ([a, b], [c, d]) = (words(&lows), words(&highs));
    let [a, b, c, d] = philox(words(key), [a, b, c, d]);
    let bits =
        if is_wide { stack([joined(&a, &b), joined(&c, &d)], 1) } else { stack([a, b, c, d], 1) };
    let (low, high) = advanced(Array::scalar(count as u64));
    (stack(&[key.clone(), low, high][..parts.len()], 0), bits.ravel().slice(s![..ty.size()]))
}

/// Under 64 bits, a block gives two neighbours along the first even axis, or else the longest.
fn by_threefry(state: &Array, ty: &Type) -> (Array, Array) {
    let (is_wide, parts) = (ty.dtype.size() == 8, state.unstack(0));
    let mut shape = if ty.rank() == 0 { vec![1] } else { ty.shape.to_vec() };
    let longest = (0..shape.len()).rev().max_by_key(|&axis| shape[axis]).unwrap_or(0);
    let axis = shape.iter().position(|extent| extent % 2 == 0).unwrap_or(longest);
    let extent = shape[axis];
    shape[axis] = if is_wide { extent } else { extent.div_ceil(2) };
    let count: usize = shape.iter().product();
    let counters = (iota([count], 0, DType::U64) + &parts[1]).reshape(&shape[..]);
    let [low, high] = threefry(words(&parts[0]), words(&counters));
    let next = stack([parts[0].clone(), &parts[1] + Array::scalar(count as u64)], 0);
    shape[axis] *= 2;
    let bits = match is_wide {
        true => joined(&low, &high),
        false => stack([low, high], axis + 1).reshape(&shape[..]).slice_axis(axis, ..extent),
    };
    (concatenate([next, state.slice(s![2..])], 0), bits)
}

impl Site<'_> {
    pub(super) fn random_bits(&mut self) -> Result<Vec<Atom>> {
        let [state, ty] = &self.op.result_types[..] else { bail!("it needs two results") };
        let is_state = state.dtype == DType::U64 && matches!(state.shape[..], [2 | 3]);
        ensure!(
            is_state && self.op.operand_types == [state.clone()],
            "its state must be u64[2] or u64[3]"
        );
        let generate = match self.op.word("algorithm|rng_algorithm")? {
            "THREE_FRY" => by_threefry,
            _ => by_philox,
        };
        self.traced_all(|[state]| {
            let (next, bits) = generate(&state, ty);
            (next, bits.astype(ty.dtype.unsigned()).bitcast(ty.dtype).reshape(&ty.shape[..]))
        })
    }
}
