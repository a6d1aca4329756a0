//! The maths functions and `nn`: known values, edge cases and bad input. Their accuracy is measured
//! in `accuracy.rs`.

use anyhow::{Context, Result};
use fastrand::Rng;
use ndarray::array;
use traxis::graph::Scalar;
use traxis::prelude::*;
use traxis::testing::{VmapCheck, check_close};
use traxis::{bf16, f16, nn};

use crate::support::*;

cases!(
    values_match_numpy_and_scipy,
    poles_and_saturation_are_exact,
    whole_powers_are_products,
    integer_powers_wrap,
    composed_functions_match_rust,
    remainders_match_rust_for_any_bits,
    every_16_bit_float_converts_exactly,
    activations_match_jax,
    softmax_handles_infinities,
    softmax_takes_named_axes,
    any_operand_takes_the_right_type,
    bad_operands_are_errors,
);

type Unary = fn(&Array) -> Array;

/// Checks `function` at two points in f64, if the device has it.
fn check_values(function: Unary, x: [f64; 2], expected: [f64; 2]) -> Result<()> {
    if Device::default().supports(DType::F64) {
        let actual = function(&Array::from(x.to_vec())).to_vec::<f64>()?;
        approx::assert_relative_eq!(actual[..], expected[..], epsilon = 0.0, max_relative = 1e-14);
    }
    Ok(())
}

fn values_match_numpy_and_scipy() -> Result<()> {
    let cases: &[(Unary, [f64; 2], [f64; 2])] = &[
        (Array::cbrt, [-10.0, 3e-9], [-2.1544346900318834, 0.0014422495703074081]),
        (Array::exp, [-20.5, 3.0], [1.2501528663867426e-9, 20.085536923187668]),
        (Array::expm1, [1e-9, -2.0], [1.0000000005000001e-9, -0.8646647167633873]),
        (Array::log, [1e-30, 1.01], [-69.07755278982137, 0.009950330853168092]),
        (Array::log1p, [1e-9, -0.75], [9.999999995e-10, -1.3862943611198906]),
        (Array::logistic, [-50.0, 0.3], [1.928749847963918e-22, 0.574442516811659]),
        (Array::sin, [1e22, -3.0], [-0.8522008497671888, -0.1411200080598672]),
        (Array::cos, [1e22, -3.0], [0.523214785395139, -0.9899924966004454]),
        (Array::tan, [1e22, 1.57], [-1.6287782256068988, 1255.7655915007897]),
        (Array::asin, [-0.999, 0.1], [-1.526071239626163, 0.1001674211615598]),
        (Array::acos, [-0.999, 0.999], [3.09686756642106, 0.044725087168733454]),
        (Array::atan, [-40.0, 0.3], [-1.5458015331759765, 0.2914567944778671]),
        (Array::sinh, [-30.0, 0.01], [-5343237290762.231, 0.010000166667500003]),
        (Array::cosh, [-30.0, 0.5], [5343237290762.231, 1.1276259652063807]),
        (Array::tanh, [-3.0, 0.0001], [-0.9950547536867305, 9.999999966666668e-5]),
        (Array::asinh, [-1e20, 0.0001], [-46.74484904044086, 9.999999983333334e-5]),
        (Array::acosh, [1.001, 1e20], [0.04471763360830684, 46.74484904044086]),
        (Array::atanh, [-0.999, 0.0001], [-3.8002011672501994, 0.00010000000033333334]),
        (Array::erf, [-2.5, 0.01], [-0.999593047982555, 0.011283415555849616]),
        (Array::erfc, [-0.7, 9.0], [1.6778011938374182, 4.137031746513811e-37]),
        (Array::erf_inv, [-0.999999, 0.3], [-3.458910737275499, 0.2724627147267544]),
        (Array::lgamma, [-4.5, 100.0], [-2.813084081769316, 359.1342053695754]),
        (Array::digamma, [-4.3, 0.01], [3.8529116001270105, -100.56088545786868]),
        (Array::exp2, [-3.0, 0.7], [0.125, 1.624504792712471]),
        (Array::log2, [1e-9, 3.0], [-29.897352853986263, 1.584962500721156]),
        (Array::log10, [1e-9, 3.0], [-9.0, 0.47712125471966244]),
        (|x| x.pow(-2.5), [0.3, 7.0], [20.286020648339488, 0.007713560673657699]),
        (|x| x.atan2(-2), [0.3, 7.0], [2.992702705980296, 1.849095985800008]),
        (|x| x.hypot(2), [0.3, 7.0], [2.0223748416156684, 7.280109889280518]),
        (|x| x.logaddexp(2), [0.3, 7.0], [2.167786029386266, 7.006715348489118]),
    ];
    cases.iter().try_for_each(|&(function, x, expected)| check_values(function, x, expected))
}

fn floats<const N: usize>(x: [f32; N]) -> Array {
    Array::from(x.to_vec())
}

fn poles_and_saturation_are_exact() -> Result<()> {
    assert_elements(floats([1000.0, -89.0, INF, -0.0]).tanh(), [1.0f32, -1.0, 1.0, -0.0]);
    assert_elements(floats([1000.0, -INF, 4.0, -0.0]).erf(), [1.0f32, -1.0, 1.0, -0.0]);
    assert_elements(floats([INF, -INF, 0.0]).erfc(), [0.0f32, 2.0, 1.0]);
    assert_elements(floats([1.0, -1.0, 1.5, -0.0]).erf_inv(), [INF, -INF, NAN, -0.0]);
    assert_elements(floats([-1000.0, 1000.0, 0.0]).logistic(), [0.0f32, 1.0, 0.5]);
    assert_elements(floats([0.0, -3.0, -INF, 1.0, 2.0]).lgamma().abs(), [INF, INF, INF, 0.0, 0.0]);
    assert_elements(floats([0.0, -0.0, -1.0, -INF, INF]).digamma(), [-INF, INF, NAN, NAN, INF]);
    let (x, y) = ([0.0, NAN, 1.0, -1.0, -0.0, -8.0, -2.0], [0.0, 0.0, NAN, INF, -3.0, 0.5, 3.0]);
    assert_elements(floats(x).pow(floats(y)), [1.0, 1.0, 1.0, 1.0, -INF, NAN, -8.0]);
    assert_elements(floats([3.0, 10.0, 7.0]).pow(floats([2.0, 6.0, 5.0])), [9.0f32, 1e6, 16807.0]);
    assert_elements(floats([-126.0, 10.0]).exp2(), [f32::MIN_POSITIVE, 1024.0]);
    assert_elements(floats([8192.0, 1.0, 0.0]).log2(), [13.0, 0.0, -INF]);
    let (x, y) = (floats([INF, -INF, INF, NAN]), floats([INF, -INF, -INF, 0.0]));
    assert_elements(x.logaddexp(y), [INF, -INF, INF, NAN]);
    Ok(())
}

fn whole_powers_are_products() -> Result<()> {
    let names = |function: Unary| -> Result<Vec<&str>> {
        let graph = jit(function).trace(floats([1.0]))?;
        Ok(graph.equations().iter().map(|equation| equation.primitive.name()).collect())
    };
    assert_eq!(names(|x| x.pow(2))?, ["mul"]);
    assert_eq!(names(|x| x.pow(3.0))?, ["mul", "mul"]);
    assert_eq!(names(|x| x.pow(-8))?, ["mul", "mul", "mul", "div"]);
    assert_eq!(names(|x| x.pow(2.5))?, ["pow"]);
    assert_elements(floats([NAN, 0.0]).pow(0), [1.0f32, 1.0]);
    assert_elements(Array::from(vec![3, -2]).pow(2.0), [9.0f32, 4.0]);
    Ok(())
}

fn integer_powers_wrap() -> Result<()> {
    let (x, y) = ([3i32, -7, 2, 0, 5], [100, 1_000_001, 32, 0, 13]);
    let expected: Vec<i32> = x.iter().zip(y).map(|(x, y)| x.wrapping_pow(y as u32)).collect();
    assert_elements(Array::from(x.to_vec()).pow(Array::from(y.to_vec())), expected);
    assert_elements(Array::from(x.to_vec()).powi(77), x.map(|x| x.wrapping_pow(77)));
    assert_elements(
        Array::from(vec![3u8, 255]).pow(Array::scalar(201u8)),
        [3u8.wrapping_pow(201), 255],
    );
    assert_elements(Array::from(vec![1, -1, 2, 0]).pow(Array::scalar(-3)), [1, -1, 0, 0]);
    Ok(())
}

fn composed_functions_match_rust() -> Result<()> {
    let values = [-2.5, -0.5, -0.0, 0.49999997, 1.5, 8388609.0, -INF, NAN];
    let x = floats(values);
    assert_elements(x.trunc(), values.map(f32::trunc));
    assert_elements(x.round_away(), values.map(f32::round));
    assert_elements(x.sign(), [-1.0, -1.0, -0.0, 1.0, 1.0, 1.0, -1.0, NAN]);
    assert_elements(x.signbit(), values.map(f32::is_sign_negative));
    assert_elements(x.is_finite(), values.map(f32::is_finite));
    assert_elements(x.is_inf(), values.map(f32::is_infinite));
    assert_elements(x.copysign(-0.0), values.map(|x| x.copysign(-0.0)));
    assert_elements(x.fmin(1), values.map(|x| x.min(1.0)));
    assert_elements(x.fmax(f64::NAN), values);
    assert_elements(x.nextafter(f64::INFINITY), values.map(f32::next_up));
    assert_elements(floats([-7.5, 7.5]).trunc_div(2), [-3.0f32, 3.0]);
    let values = [i16::MIN, -7, 0, 300];
    let x = Array::from(values.to_vec());
    assert_elements(x.count_ones(), values.map(|x| x.count_ones() as i16));
    assert_elements(x.leading_zeros(), values.map(|x| x.leading_zeros() as i16));
    assert_elements(x.shift_right_logical(3), values.map(|x| (x as u16 >> 3) as i16));
    assert_elements(x.trunc_div(-4), values.map(|x| x / -4));
    assert_elements(x.fmod(-4), values.map(|x| x % -4));
    assert_elements(x.is_finite(), [true; 4]);
    Ok(())
}

fn remainders_match_rust_for_any_bits() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for dtype in dtypes().filter(|dtype| dtype.is_float()) {
        // Shifting the bits down makes many of the operands subnormal.
        let mut any = || {
            let shift = if rng.bool() { 0 } else { rng.u32(..dtype.bits()) };
            Scalar::from_bits(dtype, Scalar::from_bits(dtype, rng.u64(..)).bits() >> shift)
        };
        let [x, y] = [(); 2].map(|()| (0..20_000).map(|_| any()).collect::<Vec<_>>());
        let rests = x.iter().zip(&y).map(|(x, y)| Scalar::float(dtype, x.to_f64() % y.to_f64()));
        let expected = from_scalars(dtype, &[x.len()], rests);
        let [x, y] = [x, y].map(|x| from_scalars(dtype, &[x.len()], x));
        check_same(&x.fmod(y), &expected).context(dtype)?;
    }
    Ok(())
}

fn every_16_bit_float_converts_exactly() -> Result<()> {
    let all = || 0..=u16::MAX;
    let halves: Vec<f32> = all().map(|bits| f16::from_bits(bits).into()).collect();
    let brains: Vec<f32> = all().map(|bits| bf16::from_bits(bits).into()).collect();
    let bits = Array::from(all().collect::<Vec<_>>());
    assert_elements(bits.bitcast(DType::F16).astype(DType::F32), &halves);
    assert_elements(bits.bitcast(DType::BF16).astype(DType::F32), &brains);
    // Each value, the tie above it, and the floats on both sides of those.
    let around = |values: &[f32]| -> Vec<f32> {
        let ties = values.windows(2).map(|pair| pair[0] + (pair[1] - pair[0]) / 2.0);
        let centres = values.iter().copied().chain(ties).chain([65520.0, f32::MAX]);
        centres.flat_map(|x| [x.next_down(), x, x.next_up()]).collect()
    };
    for (dtype, values) in [(DType::F16, around(&halves)), (DType::BF16, around(&brains))] {
        let rounded = values.iter().map(|&x| Scalar::float(dtype, x.into()));
        let expected = from_scalars(dtype, &[values.len()], rounded);
        check_same(&Array::from(values).astype(dtype), &expected).context(dtype)?;
    }
    Ok(())
}

fn activations_match_jax() -> Result<()> {
    let x = floats([-3.0, -0.5, 2.0]);
    let cases = [
        (nn::relu(&x), [0.0, 0.0, 2.0]),
        (nn::gelu(&x), [-0.0036373436, -0.154286, 1.9545977]),
        (nn::sigmoid(&x), [0.047425874, 0.37754068, 0.880797]),
        (nn::silu(&x), [-0.14227763, -0.18877034, 1.761594]),
        (nn::softplus(&x), [0.04858735, 0.474077, 2.126928]),
        (nn::gelu_exact(&x), [-0.004049696, -0.15426879, 1.9544997]),
        (nn::softmax(&x, 0), [0.006188285, 0.075388744, 0.91842294]),
        (nn::log_softmax(&x, -1), [-5.0850973, -2.5850973, -0.08509726]),
    ];
    check_close(x.logsumexp(KeepDims(0)), floats([2.0850973]))?;
    cases.into_iter().try_for_each(|(actual, expected)| check_close(actual, floats(expected)))
}

fn softmax_handles_infinities() -> Result<()> {
    let x = Array::from(array![[-INF, -INF], [INF, 1.0], [-INF, 1.0], [NAN, 1.0]]);
    assert_elements(nn::softmax(&x, 1), [NAN, NAN, NAN, NAN, 0.0, 1.0, NAN, NAN]);
    assert_elements(nn::log_softmax(&x, 1), [NAN, NAN, NAN, NAN, -INF, 0.0, NAN, NAN]);
    assert_elements(x.logsumexp(1), [-INF, INF, 1.0, NAN]);
    assert_elements(nn::softplus(floats([-INF, INF, 1000.0])), [0.0, INF, 1000.0]);
    let empty = zeros([2, 0], DType::F32);
    assert_elements(empty.logsumexp(1), [-INF, -INF]);
    assert_eq!(nn::softmax(&empty, 1).shape(), [2, 0]);
    // Summed as f16, these weights would overflow.
    assert_elements(zeros([70_000], DType::F16).logsumexp(0), [f16::from_f64(70_000f64.ln())]);
    Ok(())
}

fn softmax_takes_named_axes() -> Result<()> {
    let x = small(&mut Rng::with_seed(1), DType::F32, &[4, 3, 5]);
    let named =
        |x: Array| (nn::softmax(&x, ("i", 1)), nn::log_softmax(&x, "i"), x.logsumexp(("i", 0)));
    let (softmax, logarithm, total) = vmap(named).axis_name("i").call(&x);
    check_close(softmax, nn::softmax(&x, [0, 2]))?;
    check_close(logarithm, nn::log_softmax(&x, 0))?;
    check_close(total.max(0), x.logsumexp([0, 1]))?;
    VmapCheck::new(named).axis_name("i").run(&x)
}

fn any_operand_takes_the_right_type() -> Result<()> {
    let functions: [Unary; 9] = [
        Array::exp2,
        Array::log10,
        |x| x.pow(1.5),
        |x| x.hypot(3),
        |x| x.copysign(-1),
        |x| x.logsumexp(..),
        |x| nn::gelu(x),
        |x| nn::softplus(x),
        |x| nn::softmax(x, ..),
    ];
    for function in functions {
        let expected = function(&Array::scalar(1.0f32));
        // A Rust number, as it is and traced.
        for weak in [function(&Array::from(1)), jit(function).try_call(1.0)?] {
            check_close(weak * Array::scalar(1.0f32), &expected)?;
        }
        for dtype in [DType::Bool, DType::U8, DType::I32] {
            check_close(function(&ones([], dtype)), &expected)?;
        }
        check_close(function(&ones([], DType::BF16)), expected.astype(DType::BF16))?;
        function(&ones([0, 2], DType::F32)).wait()?;
    }
    Ok(())
}

fn bad_operands_are_errors() -> Result<()> {
    let (x, n) = (floats([1.0, 2.0]), Array::from(vec![1, 2, 3]));
    assert_error(n.pow(-1).wait(), &["i32[3]", "negative power -1", "astype"]);
    assert_error(x.pow(&n).wait(), &["f32[2]", "i32[3]", "broadcast"]);
    assert_error(x.atan2(&n).wait(), &["f32[2]", "i32[3]"]);
    assert_error(x.count_ones().wait(), &["integers", "f32[2]"]);
    assert_error(x.shift_right_logical(1).wait(), &["integers", "f32[2]"]);
    assert_error(n.gt(0).sign().wait(), &["bool[3]", "astype"]);
    assert_error(nn::softmax(&x, 1).wait(), &["axis 1", "f32[2]"]);
    assert_error(x.logsumexp("i").wait(), &["\"i\""]);
    Ok(())
}
