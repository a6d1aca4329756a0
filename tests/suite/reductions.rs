//! Reductions at the sizes where back ends change strategy: vectors, tails, tiles, teams, chunks.

use anyhow::{Context, Result};
use fastrand::Rng;
use traxis::graph::Scalar;
use traxis::prelude::*;
use traxis::testing::check_close;

use crate::support::*;

cases!(
    rows_reuse_their_costly_values,
    every_layout_matches_the_reference,
    the_winner_is_found_wherever_it_lies,
    rows_and_nests_match_the_reference,
    float_sums_are_accurate_along_every_axis,
    float_sums_do_not_depend_on_the_number_of_threads,
    pinned_to_numpy,
    every_nan_wins_an_extreme,
);

const LAYOUTS: &[(&[usize], &[usize])] = &[
    (&[300_007], &[0]),
    (&[262_144], &[0]),
    (&[3, 70_001], &[1]),
    (&[1025, 260], &[1]),
    (&[20_000, 8], &[1]),
    (&[9001, 3], &[1]),
    (&[70_001, 3], &[0]),
    (&[4100, 64], &[0]),
    (&[1027, 263], &[0]),
    (&[35, 4500], &[0]),
    (&[5, 300, 132], &[1]),
    (&[40, 7, 900], &[0, 2]),
    (&[40, 7, 900], &[2, 0]),
    (&[3, 40, 50, 36], &[2, 0, 1]),
    (&[601, 403], &[1, 0]),
];

fn every_layout_matches_the_reference() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let others = dtypes().filter(|&dtype| dtype != DType::F32).cycle();
    for (&(shape, axes), other) in LAYOUTS.iter().zip(others) {
        let count: usize = axes.iter().map(|&axis| shape[axis]).product();
        for (dtype, chance) in [(DType::F32, 1.0), (other, 2.0)] {
            let x = [sprinkled(&mut rng, dtype, shape, chance / count as f64)];
            let all = |x: &[Array]| {
                [x[0].sum(axes), x[0].max(axes), x[0].argmax(axes), x[0].argmin(axes)]
            };
            check_compiled(all, &x, check_same)
                .with_context(|| format!("{dtype}{shape:?} over {axes:?}"))?;
        }
    }
    Ok(())
}

/// Small values tie so often that the first winner is always early, so this plants late ones.
fn the_winner_is_found_wherever_it_lies() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for &(shape, axes) in LAYOUTS {
        let kept: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
        let (order, count): (Vec<usize>, usize) =
            ([&kept, axes].concat(), axes.iter().map(|&a| shape[a]).product());
        let mut x = ndarray::ArrayD::<f32>::zeros(shape);
        let rows = x.len() / count;
        let place = |row: usize| {
            if row.is_multiple_of(3) { count - 1 - row % count.min(5) } else { rng.usize(..count) }
        };
        let places: Vec<usize> = (0..rows).map(place).collect();
        for (flat, element) in x.view_mut().permuted_axes(order).iter_mut().enumerate() {
            let (winner, index) = (places[flat / count], flat % count);
            *element =
                if index == winner || index > winner && index % 7 == 0 { 2.0 } else { rng.f32() };
        }
        let found: Vec<i32> = Array::from(x).argmax(axes).to_vec()?;
        assert!(found.iter().map(|&index| index as usize).eq(places), "{shape:?} over {axes:?}");
    }
    Ok(())
}

fn rows_and_nests_match_the_reference() -> Result<()> {
    let normalise = |x: &[Array]| {
        let centred = &x[0] - x[0].mean(KeepDims(-1));
        let scale = centred.square().mean(KeepDims(-1)) + 1;
        vec![centred * scale.rsqrt(), scale]
    };
    let nearest = |x: &[Array]| {
        let points = x[0].slice_axis(0, ..x[0].shape()[0].min(37));
        vec![(x[0].expand_dims(1) - points).square().sum(-1).argmin(1)]
    };
    let columns =
        |x: &[Array]| vec![&x[0] - x[0].max(KeepDims(0)), x[0].min(1).sum(0), x[0].sum(0).max(0)];
    let mut rng = Rng::with_seed(3);
    for shape in [[1, 100], [70, 3], [300, 16], [130, 67], [65, 260], [3, 40_000]] {
        let x = [small(&mut rng, DType::F32, &shape)];
        for function in [normalise, nearest, columns] {
            check_compiled(function, &x, |x, y| check_close(x, y))
                .with_context(|| format!("{shape:?}"))?;
        }
    }
    Ok(())
}

fn float_sums_are_accurate_along_every_axis() -> Result<()> {
    for (shape, axis) in
        [([1, 3_000_000], 1), ([100_000, 40], 0), ([1_000_000, 4], 0), ([64, 60_000], 1)]
    {
        let sums =
            Array::from(ndarray::Array2::from_elem(shape, 0.1f32)).sum(axis).to_vec::<f32>()?;
        let exact = f64::from(0.1f32) * shape[axis] as f64;
        assert!(
            sums.iter().all(|&sum| (f64::from(sum) / exact - 1.0).abs() < 1e-5),
            "{shape:?}: {sums:?}"
        );
    }
    Ok(())
}

fn float_sums_do_not_depend_on_the_number_of_threads() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let x = Array::from_shape_vec([1500, 700], (0..1_050_000).map(|_| rng.f32()).collect());
    let sums = |threads| -> Result<Vec<Vec<f32>>> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        pool.install(|| [x.sum(0), x.sum(1), x.sum(..)].iter().map(Array::to_vec).collect())
    };
    assert_eq!(sums(1)?, sums(5)?);
    Ok(())
}

fn pinned_to_numpy() -> Result<()> {
    let x = Array::from(ndarray::array![[3.0f32, -0.0, 0.0], [NAN, 5.0, NAN], [-INF, 5.0, -0.0]]);
    assert_elements(x.argmax(1), [0, 0, 1]);
    assert_elements(x.argmin(0), [1, 0, 1]);
    assert_elements(x.argmin(1), [1, 0, 0]);
    assert_elements(x.max(0), [NAN, 5.0, NAN]);
    assert_elements(x.min(1), [-0.0, NAN, -INF]);
    assert_elements(x.slice(s![0, 1..]).max(..), [0.0f32]);
    assert_elements(x.slice(s![0, 1..2]).sum(..), [0.0f32]);
    assert_elements(Array::from(vec![i32::MAX, 1]).sum(..), [i32::MIN]);
    assert_elements(Array::from(vec![u32::MAX, 1]).max(..), [u32::MAX]);
    assert_elements(Array::from(vec![200u8, 100]).sum(..), [300u32]);
    assert_elements(Array::from(vec![true, false, true]).sum(..), [2]);
    assert_elements(Array::from(vec![1, 2]).mean(..), [1.5f32]);
    assert_elements(zeros([2, 0], DType::F32).prod(1), [1.0f32; 2]);
    assert_elements(zeros([2, 0], DType::I32).sum(1), [0; 2]);
    let place = unravel_index(Array::from(vec![7, -1, 99]), [2, 3, 4]);
    place
        .iter()
        .zip([[0, 1, 1], [1, 2, 2], [3, 3, 3]])
        .for_each(|(x, expected)| assert_elements(x, expected));
    Ok(())
}

fn every_nan_wins_an_extreme() -> Result<()> {
    for dtype in dtypes().filter(|dtype| dtype.is_float()) {
        let (infinity, sign) = (Scalar::highest(dtype).bits(), 1 << (dtype.bits() - 1));
        let nans = [infinity + 1, sign - 1].into_iter().flat_map(|bits| [bits, bits | sign]);
        let rows = nans.flat_map(|nan| [infinity, nan, infinity | sign]);
        let x = from_scalars(dtype, &[4, 3], rows.map(|bits| Scalar::from_bits(dtype, bits)));
        assert_elements(stack([x.min(1), x.max(1)], 0).is_nan(), [true; 8]);
        let ends = x.slice(s![.., ..;2]);
        check_same(&stack([ends.max(1), ends.min(1)], 1), &ends)?;
    }
    Ok(())
}

fn rows_reuse_their_costly_values() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(7);
    let row = |x: Array, shared: Array| {
        let (first, common) = ((&x - x.max(0)).exp(), shared.cos());
        let second = (&first / first.sum(0)).tanh() + &common;
        [&second * (&second * &first).mean(0) + common.sum(0), second.max(0)]
    };
    let program = |x: &[Array]| vmap(row).in_axes((0, None)).call((&x[0], &x[1]));
    for length in [4, 37, 256, 5000] {
        let inputs = [smooth(&mut rng, &[19, length]), smooth(&mut rng, &[length])]
            .map(|x| x.astype(DType::F32));
        check_compiled(program, &inputs, |x, y| check_close(x, y))?;
    }
    Ok(())
}
