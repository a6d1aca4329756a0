//! The functions that are composed from others, against the values of NumPy and JAX.

use anyhow::Result;
use traxis::prelude::*;
use traxis::testing::{GradCheck, check_close, check_vmap};
use traxis::{nn, random};

use crate::support::*;

cases!(
    shapes_come_from_nested_arrays_and_tuples,
    pads_repeat_elements_beyond_one_period,
    quantiles_match_numpy,
    quantiles_take_named_axes,
    moments_match_numpy,
    searches_have_a_fixed_size,
    sampled_functions_match_numpy,
    matrix_functions_match_numpy,
    special_values_are_handled,
    layers_match_jax,
    more_samplers_match_jax,
    derivatives_match_differences,
    bad_operands_are_errors,
);

fn table() -> Array {
    Array::from([[3.0f32, -1.0, 4.0, 1.0], [5.0, 9.0, -2.0, 6.0], [5.0, 3.0, 5.0, 8.0]])
}

#[track_caller]
fn check_floats<const N: usize>(actual: Array, expected: [f32; N]) -> Result<()> {
    check_close(actual.ravel(), Array::from(expected))
}

fn shapes_come_from_nested_arrays_and_tuples() -> Result<()> {
    check_same(&Array::from([[[0, 1, 2]], [[3, 4, 5]]]), &arange(6).reshape([2, 1, 3]))?;
    assert_eq!(Array::from([[0u8; 3]; 0]).shape(), [0, 3]);
    let x = zeros([2, 3, 8], DType::F32);
    assert_eq!(x.reshape((&x.shape()[..2], 2usize, -1)).shape(), [2, 3, 2, 4]);
    Ok(())
}

fn pads_repeat_elements_beyond_one_period() -> Result<()> {
    let x = Array::from([1, 2, 3]);
    assert_elements(x.pad_edge(&[(5, 4)]), [1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3]);
    assert_elements(x.pad_reflect(&[(5, 4)]), [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3]);
    assert_elements(x.pad_wrap(&[(5, 4)]), [2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1]);
    assert_elements(Array::from([[1, 2]]).pad_reflect(&[(1, 0), (0, 1)]), [1, 2, 1, 1, 2, 1]);
    Ok(())
}

fn quantiles_match_numpy() -> Result<()> {
    let x = table();
    let by_row = x.quantile([0.1f32, 0.75], KeepDims(1));
    assert_eq!(by_row.shape(), [2, 3, 1]);
    check_floats(by_row, [-0.4, 0.1, 3.6, 3.25, 6.75, 5.75])?;
    check_floats(x.median(0), [5.0, 3.0, 4.0, 6.0])?;
    check_floats(x.astype(DType::I32).median(..), [4.5])?;
    assert_elements(full([2], 0.1).quantile(linspace(0, 1, 20), 0), [0.1f32; 20]);
    let odd = Array::from([[1.0, INF, INF], [1.0, 2.0, NAN]]);
    assert_elements(odd.quantile([0.0f32, 0.5, 1.5], 1), [1.0, NAN, INF, NAN, NAN, NAN]);
    Ok(())
}

fn quantiles_take_named_axes() -> Result<()> {
    let medians = |row: Array| (row.median("i"), row.median(("i", 0)));
    let (by_column, overall) = vmap(medians).out_axes(None).try_call(table())?;
    check_floats(by_column, [5.0, 3.0, 4.0, 6.0])?;
    check_floats(overall, [4.5])?;
    check_vmap(|row: Array, weight: Array| row.average(weight, "i"), (table(), arange(3) + 1))
}

fn moments_match_numpy() -> Result<()> {
    let x = table();
    check_floats(x.cov(1).slice(s![1]), [-9.166667, 21.666666, -1.5])?;
    check_floats(x.corrcoef().slice(s![0]), [1.0, -0.8881371, 0.23699123])?;
    check_floats(x.average([1, 2, 3, 4], 1), [1.7, 4.1, 5.8])?;
    assert_elements((&x - 5).count_nonzero(0), [1, 3, 2, 3]);
    Ok(())
}

fn searches_have_a_fixed_size() -> Result<()> {
    let x = Array::from([2.0, NAN, 0.0, 2.0, -0.0, NAN, 4.0]);
    assert_elements(x.flat_nonzero(6), [0, 1, 3, 5, 6, 7]);
    assert_elements(zeros([0], DType::I32).flat_nonzero(2), [0, 0]);
    let (values, counts) = x.unique(5);
    assert_elements(values, [0.0, 2.0, 4.0, NAN, NAN]);
    assert_elements(counts, [2, 2, 1, 2, 0]);
    assert_elements(x.unique(1).1, [2]);
    assert_elements(histogram(&x, [1, 2, 3, 4]), [0, 2, 1]);
    Ok(())
}

fn sampled_functions_match_numpy() -> Result<()> {
    assert_elements(table().diff(0).slice(s![1]), [0.0f32, -6.0, 7.0, 2.0]);
    assert_elements(Array::from([true, true, false]).diff(0), [false, true]);
    assert_eq!(zeros([0, 2], DType::F32).diff(0).shape(), [0, 2]);
    check_floats(table().trapezoid([0, 1, 3], 0), [14.0, 16.0, 4.0, 17.5])?;
    let x = Array::from([-INF, 0.0, 0.5, 1.0, 2.0, 3.0, INF, NAN]);
    let y = interp(x, [0, 1, 1, 3], [2, 4, 8, 0]);
    assert_elements(y, [2.0, 2.0, 3.0, 8.0, 4.0, 0.0, 0.0, NAN]);
    assert_elements(polyval([2, 0, 1], [0.5f32, INF]), [1.5, INF]);
    assert_elements(polyval([7u8], 3), [7u8]);
    Ok(())
}

fn matrix_functions_match_numpy() -> Result<()> {
    let x = arange(8).reshape([2, 2, 2]);
    assert_elements(x.trace(0), [3, 11]);
    assert_elements(x.matrix_transpose(), [0, 2, 1, 3, 4, 6, 5, 7]);
    assert_elements(x.matrix_power(0), [1, 0, 0, 1, 1, 0, 0, 1]);
    check_same(&x.matrix_power(3), &x.matmul(&x).matmul(&x))?;
    assert_elements(kron([[1], [10]], [[1, 2], [3, 4]]), [1, 2, 3, 4, 10, 20, 30, 40]);
    assert_elements(cross([[1, 2, 3], [4, 5, 6]], [4, 5, 6]), [-3, 6, -3, 0, 0, 0]);
    Ok(())
}

fn special_values_are_handled() -> Result<()> {
    let (x, y) = (Array::from([INF, 1.0, NAN, 100.0]), Array::from([INF, INF, NAN, 101.0]));
    assert_elements(x.is_close(&y, 0.01, 0.0), [true, false, false, true]);
    assert_elements((-x).nan_to_num(7), [f32::MIN, -1.0, 7.0, -100.0]);
    let entropy = Array::from([0, 0, 0, 2]).xlogy([0.0, INF, NAN, 0.0]);
    assert_elements(entropy, [0.0, 0.0, NAN, -INF]);
    check_floats(Array::from([180]).to_radians(), [std::f32::consts::PI])?;
    check_floats(Array::from([1]).to_degrees(), [57.29578])
}

fn layers_match_jax() -> Result<()> {
    let x = &table().slice(s![0]);
    check_floats(nn::standardize(x, -1, 0.1), [0.64229375, -1.4130462, 1.1561288, -0.38537627])?;
    check_floats(nn::elu(x, 0.5), [3.0, -0.31606027, 4.0, 1.0])?;
    check_floats(nn::leaky_relu(x, 0.1), [3.0, -0.1, 4.0, 1.0])?;
    check_floats(nn::log_sigmoid(x), [-0.04858735, -1.3132617, -0.01814993, -0.3132617])?;
    check_floats(nn::cross_entropy(table(), Array::from([0, 3, 4])), [1.3537538, 3.0658996, 0.0])?;
    assert_elements(grad(|x: Array| nn::elu(x, 1.0)).call(1000.0), [1.0f32]);

    let wave = |rows: usize, rate: i32| (arange(rows * 4) * rate).sin().reshape([rows, 2, 2]);
    let mask = [[true, true, false], [false; 3]];
    check_floats(
        nn::dot_product_attention(wave(2, 1), wave(3, 2), wave(3, 3), mask),
        [
            -0.1590135,
            0.292012,
            -0.5466474,
            0.6526967,
            -0.48071712,
            0.58259463,
            -0.67281145,
            0.74956197,
        ],
    )
}

fn more_samplers_match_jax() -> Result<()> {
    let (key, dtype) = (&random::key(42), DType::F32);
    check_floats(random::laplace(key, [3], dtype), [0.022839652, -0.44565356, -0.2646729])?;
    check_floats(random::logistic(key, [3], dtype), [-0.045169413, 0.7528398, 0.47375232])?;
    check_floats(random::cauchy(key, [3], dtype), [-0.03548463, 0.6337261, 0.38244057])?;
    check_floats(
        random::dirichlet(key, [0.5f32, 1.0, 3.0], [2, 3], dtype),
        [0.16127801, 0.053506434, 0.7852155, 0.016318077, 0.103495665, 0.88018626],
    )?;
    check_floats(
        random::multivariate_normal(key, [0, 5], [[2.0f32, 0.5], [0.5, 1.0]], [2, 2], dtype),
        [-0.04002877, 5.4269547, 0.41818708, 5.2481756],
    )
}

fn derivatives_match_differences() -> Result<()> {
    let x = smooth(&mut fastrand::Rng::with_seed(1), &[5]);
    let all = |x: Array| {
        let points = x.sort(0);
        (x.quantile(0.3, 0), interp(0.9 * &x, points, x.sin()), x.pad_reflect(&[(2, 1)]))
    };
    GradCheck::new(all).order(1).run(&x)
}

fn bad_operands_are_errors() -> Result<()> {
    let (x, none) = (table(), zeros([0], DType::F32));
    assert_error(x.split_n::<2>(0)[1].wait(), &["2 equal parts"]);
    assert_error(x.pad_edge(&[(1, 1)]).wait(), &["a pair of widths for each axis"]);
    assert_error(none.pad_wrap(&[(1, 1)]).wait(), &["no elements"]);
    assert_error(none.median(0).wait(), &["at least one element"]);
    assert_error(none.unique(1).0.wait(), &["at least one element"]);
    assert_error(histogram(&x, [1]).wait(), &["2 edges"]);
    assert_error(interp(0, [0, 1], [1]).wait(), &["i32[2]", "i32[1]"]);
    assert_error(x.trapezoid([0, 1], 0).wait(), &["as many points"]);
    assert_error(polyval(&none, 1).wait(), &["no coefficients"]);
    assert_error(cross(&x, &x).wait(), &["last axis of 3"]);
    assert_error(x.matrix_power(2).wait(), &["square"]);
    assert_error(nn::cross_entropy(&x, [0, 1]).wait(), &["label for each row"]);
    let vectors =
        random::multivariate_normal(random::key(0), 0, eye(3, DType::F32), [2], DType::F32);
    assert_error(vectors.wait(), &["f32[3,3]"]);
    Ok(())
}
