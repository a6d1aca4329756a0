//! Random numbers: JAX's values, the distributions' moments, maps over keys, and bad input.

use anyhow::{Context, Result, ensure};
use ndarray::array;
use traxis::prelude::*;
use traxis::random::{self, Replacement, key};
use traxis::testing::check_close;
use traxis::{Counts, bf16, f16};

use crate::support::*;

cases!(
    keys_are_those_of_jax,
    bits_and_integers_are_those_of_jax,
    floats_are_those_of_jax,
    wide_types_are_those_of_jax,
    rejection_samples_are_those_of_jax,
    selections_are_those_of_jax,
    rejection_samplers_have_the_right_moments,
    maps_over_keys_match_a_loop,
    nested_maps_match_one_map,
    empty_shapes_give_empty_samples,
    new_seeds_and_bounds_compile_nothing,
    narrow_samples_need_no_wide_types,
    bad_input_is_an_error,
);

const F32: DType = DType::F32;
const I32: DType = DType::I32;

fn check_floats<const N: usize>(actual: Array, expected: [f32; N]) -> Result<()> {
    check_close(actual.ravel().astype(F32), Array::from(expected.to_vec()))
}

fn keys_are_those_of_jax() -> Result<()> {
    let halves = [1832780943u32, 270669613, 64467757, 2916123636];
    assert_elements(random::split(key(42), 2), halves);
    let [_, second] = random::split_n(key(42));
    assert_elements(second, &halves[2..]);
    assert_elements(random::fold_in(key(42), 7), [2547012911u32, 1371500959]);
    assert_elements(key(-1), [0, u32::MAX]);
    assert_elements(jit(|seed: Array| key(seed)).call(-1), [0, u32::MAX]);
    assert_elements(key((1u64 << 32) + 5), [0u32, 5]);
    assert_elements(
        vmap(|seed: Array| key(seed)).call(Array::from(vec![3, -1])),
        [0, 3, 0, u32::MAX],
    );
    Ok(())
}

fn bits_and_integers_are_those_of_jax() -> Result<()> {
    let k = &key(42);
    assert_elements(random::bits(k, [3], DType::U32), [2098992034u32, 2919706841, 2646866425]);
    assert_elements(random::bits(k, [], DType::U32), [2098992034u32]);
    assert_elements(random::bits(k, [2], DType::U16), [5026u16, 12505]);
    assert_elements(random::bits(k, [2, 2], DType::U8), [162u8, 217, 249, 215]);
    assert_elements(random::randint(k, 0, 100, [4], I32), [44, 14, 71, 69]);
    assert_elements(random::randint(k, -5, 1000003, [3], I32), [269271, 838293, 364882]);
    assert_elements(random::randint(k, i32::MIN, i32::MAX, [2], I32), [977810628, 1236381714]);
    assert_elements(random::randint(k, 0, 256, [3], DType::U8), [196u8, 18, 183]);
    assert_elements(random::randint(k, -1000, 1000, [3], DType::I8), [68i8, -110, 55]);
    assert_elements(
        random::randint(k, 7, 4_000_000_000u32, [2], DType::U32),
        [3125294283u32, 3383865369],
    );
    let (low, high) = (Array::from(vec![0, 10]), Array::from(vec![5, 3]));
    assert_elements(random::randint(k, low, high, [2, 2], I32), [4, 10, 1, 10]);
    let [_, second] = random::split_n(k);
    check_same(
        &random::randint(k, 0, 1u64 << 32, [9], DType::U32),
        &random::bits(second, [9], DType::U32),
    )?;
    assert_elements(random::bernoulli(k, 0.6, [6]), [true, false, false, true, true, true]);
    let logits = Array::from(array![[0.0f32, 1.0, 2.0], [3.0, 0.0, 2.5]]);
    assert_elements(random::categorical(k, &logits, -1, [4, 2]), [2, 0, 2, 0, 1, 0, 1, 2]);
    assert_elements(random::categorical(k, &logits, 0, [3]), [1, 0, 1]);
    Ok(())
}

fn floats_are_those_of_jax() -> Result<()> {
    let k = &key(42);
    assert_elements(random::uniform(k, [3], F32), [0.48870957f32, 0.6797972, 0.6162715]);
    assert_elements(
        random::uniform(k, [2], DType::F16),
        [0.076171875, 0.19042969].map(f16::from_f32),
    );
    assert_elements(random::uniform(k, [2], DType::BF16), [0.6328125, 0.84375].map(bf16::from_f32));
    let scaled = [0.75258017f32, 1.555148, 1.2883402, 1.0562675, 0.59270734, 1.1606365];
    assert_elements(random::uniform_between(k, -1.3, 2.9, [6], F32), scaled);
    let fused = random::uniform(k, [5000], F32)
        .to_vec::<f32>()?
        .into_iter()
        .map(|u| u.mul_add(2.9 + 1.3, -1.3));
    assert_elements(random::uniform_between(k, -1.3, 2.9, [5000], F32), fused.collect::<Vec<_>>());
    check_floats(random::normal(k, [3], F32), [-0.028304616, 0.46713176, 0.29570293])?;
    check_close(
        random::normal(k, [2], DType::F16),
        Array::from([-1.43, -0.8755].map(f16::from_f32).to_vec()),
    )?;
    check_close(
        random::normal(k, [2], DType::BF16),
        Array::from([0.344, 1.016].map(bf16::from_f32).to_vec()),
    )?;
    check_floats(
        random::truncated_normal(k, -1, 2, [3], F32),
        [0.14770006, 0.56844485, 0.42102548],
    )?;
    check_floats(random::exponential(k, [3], F32), [0.6708175, 1.1388006, 0.95782])?;
    check_floats(random::gumbel(k, [3], F32), [0.3340934, 0.95201945, 0.72553056])
}

fn wide_types_are_those_of_jax() -> Result<()> {
    if !Device::default().supports(DType::F64) {
        return Ok(());
    }
    let k = &key(42);
    assert_elements(key(Array::scalar((3u64 << 32) + 5)), [3u32, 5]);
    assert_elements(random::bits(k, [2], DType::U64), [7871734211187709741u64, 276886910877598708]);
    assert_elements(
        random::uniform(k, [2], DType::F64),
        [0.4267275666499091, 0.015010069515314584],
    );
    assert_elements(
        random::randint(k, -5, 10i64.pow(15), [2], DType::I64),
        [679464050633427i64, 242604979425688],
    );
    check_close(
        random::normal(k, [2], DType::F64),
        Array::from(vec![-0.18471174528191164, -2.1698245603977546]),
    )
}

fn rejection_samples_are_those_of_jax() -> Result<()> {
    let (k, a) = (&key(42), Array::from(vec![0.3f32, 1.0, 7.5]));
    let gammas = [0.43624744, 0.33158413, 10.490148, 0.0043245945, 0.24747817, 6.217161];
    check_floats(random::gamma(k, &a, [2, 3], F32), gammas)?;
    for dtype in [DType::F16, DType::BF16] {
        let x = random::gamma(k, 2, [500], dtype);
        assert!(x.dtype() == dtype && (x.mean(0) - 2).abs().lt(0.25).item::<bool>()?);
    }
    check_floats(random::beta(k, &a, 0.5, [3], F32), [0.7314693, 0.9954699, 0.97481245])?;
    let rates = Array::from(vec![0.0f32, 0.5, 4.0, 12.0, 300.0]);
    assert_elements(random::poisson(k, rates, [2, 5]), [0, 1, 2, 9, 275, 0, 0, 3, 11, 299]);
    let odd = Array::from(vec![-1.0, NAN, INF, 0.0]);
    assert_elements(random::poisson(k, &odd, [4]), [-1, -1, -1, 0]);
    assert_elements(random::gamma(k, &odd, [4], F32), [NAN, NAN, INF, 0.0]);
    Ok(())
}

fn selections_are_those_of_jax() -> Result<()> {
    let (k, weights) = (&key(42), Array::from(vec![0.1f32, 0.5, 0.0, 0.15, 0.25]));
    assert_elements(random::permutation(k, 8, 0), [7, 4, 2, 5, 3, 6, 0, 1]);
    assert_elements(random::permutation(k, 2000, 0).slice_axis(0, ..4), [1474, 815, 539, 874]);
    assert_elements(random::permutation(k, arange(8).reshape([2, 4]), 1), [2, 3, 0, 1, 6, 7, 4, 5]);
    assert_elements(random::choice(k, 5, [6], Replacement::With, None), [4, 4, 1, 4, 4, 4]);
    assert_elements(
        random::choice(k, arange(5) * 10, [3], Replacement::Without, None),
        [40, 20, 30],
    );
    assert_elements(
        random::choice(key(1), 5, [8], Replacement::With, Some(&weights)),
        [1, 1, 1, 1, 1, 1, 0, 1],
    );
    assert_elements(random::choice(k, 5, [3], Replacement::Without, Some(&weights)), [1, 4, 3]);
    Ok(())
}

fn rejection_samplers_have_the_right_moments() -> Result<()> {
    let count = if Device::default() == Device::reference() { 200 } else { 40_000 };
    let error = (count as f32).sqrt().recip();
    let (k, shape) = (&key(7), [count, 2]);
    let pair = |a: f32, b: f32| Array::from(vec![a, b]);
    let cases = [
        (random::gamma(k, pair(0.5, 9.0), shape, F32), [(0.5, 0.5), (9.0, 9.0)]),
        (
            random::beta(k, pair(2.0, 0.01), pair(6.0, 0.01), shape, F32),
            [(0.25, 1.0 / 48.0), (0.5, 0.245)],
        ),
        (random::poisson(k, pair(3.0, 80.0), shape), [(3.0, 3.0), (80.0, 80.0)]),
    ];
    for (samples, moments) in cases {
        let means = samples.mean(0);
        let variances = (samples - &means).square().mean(0).to_vec::<f32>()?;
        for ((m, v), (mean, variance)) in means.to_vec::<f32>()?.iter().zip(variances).zip(moments)
        {
            ensure!((m - mean).abs() < 4.0 * error * f32::sqrt(variance), "mean {m}, not {mean}");
            ensure!((v / variance - 1.0).abs() < 12.0 * error, "variance {v}, not {variance}");
        }
    }
    Ok(())
}

/// One use of each kind of sampler, with a parameter `a` between 1 and 20.
fn samples(k: &Array, a: &Array, shape: [usize; 2]) -> Vec<Array> {
    vec![
        random::split(random::fold_in(k, a.astype(I32)), shape[0]),
        random::uniform_between(k, 0, a, shape, F32),
        random::truncated_normal(k, -1, a, shape, F32),
        random::randint(k, 0, a.astype(I32), shape, I32),
        random::categorical(k, arange(4) / a, 0, shape),
        random::gamma(k, a, shape, F32),
        random::poisson(k, a, shape),
        random::permutation(k, shape[0], 0),
        random::choice(k, 6, shape, Replacement::With, Some(&(arange(6) + a))),
        random::choice(k, 6, shape, Replacement::Without, None),
    ]
}

fn maps_over_keys_match_a_loop() -> Result<()> {
    let (keys, a) = (random::split(key(3), 4), Array::from(vec![1.5f32, 4.0, 11.0, 19.0]));
    let draw = |k: Array, a: Array| samples(&k, &a, [2, 3]);
    let lane = |lane: usize| {
        on_reference(
            |x| samples(&x[0], &x[1], [2, 3]),
            &[keys.slice_axis(0, lane), a.slice_axis(0, lane)],
        )
    };
    let lanes = (0..4).map(lane).collect::<Result<Vec<_>>>()?;
    let stacked = |index: usize| stack(lanes.iter().map(|lane| &lane[index]), 0);
    let expected: Vec<Array> = (0..lanes[0].len()).map(stacked).collect();
    check_close(vmap(draw).try_call((&keys, &a))?, &expected).context("vmap")?;
    let devices = Device::default().logical(2)?;
    check_close(pmap(draw).devices(&devices).try_call((&keys, &a))?, &expected).context("pmap")?;
    // Folding in the lane's index is splitting.
    let own = vmap(|_: Array| random::fold_in(key(3), axis_index("i"))).call(&a);
    check_same(&own, &keys)
}

fn nested_maps_match_one_map() -> Result<()> {
    let (keys, a) = (random::split(key(5), 3), Array::from(vec![0.5f32, 14.0]));
    let draw = |k: Array, a: Array| {
        (random::gamma(&k, &a, [], F32), random::poisson(&k, &a, []), random::normal(k, [], F32))
    };
    let nested = vmap(vmap(draw).in_axes((None, 0))).in_axes((0, None)).try_call((&keys, &a))?;
    let all_keys = keys.expand_dims(1).broadcast_to([3, 2, 2]).reshape([6, 2]);
    let flat = vmap(draw).try_call((all_keys, a.broadcast_to([3, 2]).ravel()))?;
    check_close((nested.0.ravel(), nested.1.ravel(), nested.2.ravel()), flat)
}

fn empty_shapes_give_empty_samples() -> Result<()> {
    for x in samples(&key(0), &Array::from(2.0), [0, 3]) {
        x.wait()?;
        assert_eq!(x.shape()[0], 0);
    }
    Ok(())
}

fn new_seeds_and_bounds_compile_nothing() -> Result<()> {
    let step = |n: i32| {
        let [a, b] = random::split_n(random::fold_in(key(n), n));
        (random::uniform_between(a, 0, n, [4], F32) + random::randint(b, -n, n, [4], I32)).wait()
    };
    step(1)?;
    let before = Counts::thread();
    step(2)?;
    assert_eq!((Counts::thread() - before).compilations, 0);
    Ok(())
}

fn narrow_samples_need_no_wide_types() -> Result<()> {
    let draw = |seed: Array, a: Array, n: Array| {
        (samples(&key(seed), &a, [2, 3]), random::randint(key(0), 0, n, [3], DType::U8))
    };
    let plan = jit(draw).plan((5, 2.5, 300))?.to_string();
    // Rust scalars come in with 64 bits, and the host works on them.
    let on_device = plan.lines().skip(1).filter(|line| !line.contains("= scalar "));
    for line in on_device {
        assert!(!["i64", "u64", "f64"].iter().any(|wide| line.contains(wide)), "{line}");
    }
    Ok(())
}

fn bad_input_is_an_error() -> Result<()> {
    let (k, three) = (&key(0), Array::from(vec![1.0f32, 2.0, 3.0]));
    assert_error(key(0.5).wait(), &["seed", "f32[]"]);
    assert_error(key(arange(2)).wait(), &["seed", "i32[2]", "vmap"]);
    assert_error(random::fold_in(k, &three).wait(), &["fold_in", "f32[3]"]);
    assert_error(random::normal(42, [2], F32).wait(), &["u32[2]", "i32[]", "random::key"]);
    assert_error(random::split_n::<2>(random::split(k, 3))[1].wait(), &["u32[3,2]", "vmap"]);
    assert_error(random::uniform(k, [2], I32).wait(), &["floats", "i32"]);
    assert_error(random::bits(k, [2], I32).wait(), &["unsigned", "i32"]);
    assert_error(random::randint(k, 0, 5, [2], F32).wait(), &["integers", "f32"]);
    assert_error(random::randint(k, 0, 2.5, [2], I32).wait(), &["bounds", "f32[]"]);
    assert_error(random::gamma(k, &three, [2], F32).wait(), &["f32[3]", "[2]"]);
    assert_error(random::bernoulli(k, &three, []).wait(), &["f32[3]", "[]"]);
    assert_error(random::categorical(k, &three, 1, []).wait(), &["axis 1", "f32[3]"]);
    assert_error(
        random::categorical(k, zeros([4, 3], F32), 1, [3]).wait(),
        &["f32[4,3]", "[4]", "[3]"],
    );
    assert_error(random::uniform(k, [usize::MAX, 2], F32).wait(), &[]);
    assert_error(random::permutation(k, -3, 0).wait(), &["population", "-3"]);
    assert_error(random::choice(k, 0, [1], Replacement::With, None).wait(), &["population of 0"]);
    assert_error(random::choice(k, 3, [4], Replacement::Without, None).wait(), &["4", "of 3"]);
    assert_error(
        random::choice(k, 4, [1], Replacement::With, Some(&three)).wait(),
        &["[4]", "f32[3]"],
    );
    Ok(())
}
