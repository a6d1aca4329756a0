//! Measures the error of each maths function over its whole range, and holds it to its bound.
//!
//! The exact value is taken to be the reference's in f64. `docs/maths.md` says how to print the
//! measurements.

use std::f64::consts::{FRAC_PI_2, LN_2};

use anyhow::{Result, ensure};
use fastrand::Rng;
use traxis::graph::Scalar;
use traxis::prelude::*;

use crate::support::*;

cases!(in_f16, in_bf16, in_f32, in_f64);

struct Subject {
    name: &'static str,
    function: fn(&Array, &Array) -> Array,
    /// The most error allowed on the CPU, in units in the last place.
    bound: f64,
    /// Whether a result below 1 is measured in the units of 1, as it must be near a root that
    /// comes from cancellation.
    is_absolute: bool,
    /// Places at which the method changes, or the result is delicate.
    hard: &'static [f64],
}

macro_rules! subjects {
    ($($bound:literal $is_absolute:literal $hard:expr, |$x:tt, $y:tt| $body:expr;)*) => {
        &[$(Subject {
            name: stringify!($body),
            function: |$x, $y| $body,
            bound: $bound,
            is_absolute: $is_absolute,
            hard: &$hard,
        }),*]
    };
}

/// Where `exp` overflows, becomes subnormal and underflows, in f32 and in f64.
const EXP: [f64; 8] = [LN_2 / 2.0, 88.72, 89.41, 87.33, 103.9, 709.78, 710.47, 745.1];
/// The limits of the short reduction, and floats very close to multiples of π/2.
const ANGLES: [f64; 7] = [
    FRAC_PI_2,
    6000.0,
    6e7,
    252.89820861816406,
    45.553093477052,
    7.729178919452384e28,
    5.319372648326541e255,
];

const SUBJECTS: &[Subject] = subjects! {
    4.0 false [1.0], |x, _| x.cbrt();
    4.0 false EXP, |x, _| x.exp();
    4.0 false EXP, |x, _| x.expm1();
    4.0 false [128.0, 149.0, 1024.0], |x, _| x.exp2();
    4.0 false [0.707, 1.0, 1.414], |x, _| x.log();
    4.0 false [0.293, 0.414, 1.0], |x, _| x.log1p();
    4.0 false [0.707, 1.0, 1.414], |x, _| x.log2();
    4.0 false [0.707, 1.0, 1.414], |x, _| x.log10();
    4.0 false EXP, |x, _| x.logistic();
    4.0 false ANGLES, |x, _| x.sin();
    4.0 false ANGLES, |x, _| x.cos();
    4.0 false ANGLES, |x, _| x.tan();
    4.0 false [0.707, 1.0], |x, _| x.asin();
    4.0 false [0.707, 1.0], |x, _| x.acos();
    4.0 false [1.0], |x, _| x.atan();
    4.0 false EXP, |x, _| x.sinh();
    4.0 false EXP, |x, _| x.cosh();
    4.0 false [0.173, 9.0, 20.0], |x, _| x.tanh();
    4.0 false [0.35, 1e9], |x, _| x.asinh();
    4.0 false [1.0, 1e9], |x, _| x.acosh();
    4.0 false [0.17, 1.0], |x, _| x.atanh();
    4.0 false [0.707, 1.0, 1.414], |x, y| x.pow(y);
    4.0 false [1.0], |x, y| x.atan2(y);
    4.0 false [1.0], |x, y| x.hypot(y);
    4.0 false [1.0, 4.0, 6.0], |x, _| x.erf();
    8.0 false [0.5, 10.0, 27.0], |x, _| x.erfc();
    8.0 false [0.9966, 1.0], |x, _| x.erf_inv();
    12.0 false [0.5, 1.0, 1.5, 2.0, 2.5, 3.5], |x, _| x.abs().lgamma();
    24.0 true [0.5, 2.457, 3.0, 3.5], |x, _| (-x.abs()).lgamma();
    12.0 true [1.0, 1.4616, 2.0], |x, _| x.abs().digamma();
    128.0 true [0.504, 1.0, 2.61], |x, _| (-x.abs()).digamma();
};

/// Every 16-bit float. For wider types: any bits, moderate sizes, multiples of π/2, and the
/// surroundings of the `hard` points at every distance.
fn arguments(rng: &mut Rng, dtype: DType, hard: &[f64]) -> Vec<Scalar> {
    if dtype.size() == 2 {
        return (0..1 << 16).map(|bits| Scalar::from_bits(dtype, bits)).collect();
    }
    let count =
        std::env::var("TRAXIS_TEST_SAMPLES").map_or(40_000, |n| n.parse().expect("a count"));
    let sample = |index: usize| {
        let size = match index % 5 {
            0 => return Scalar::from_bits(dtype, rng.u64(..)),
            1 => rng.f64() * 2f64.powi(rng.i32(-3..4)),
            2 => (rng.f64() * 40.0 - 28.0).exp2(),
            3 => (rng.f64() * 28.0).exp2().round() * FRAC_PI_2,
            _ => {
                let offset = (rng.f64() - 0.5) * 0.5f64.powi(rng.i32(0..dtype.bits() as i32));
                hard[rng.usize(..hard.len())] * (1.0 + offset)
            }
        };
        Scalar::float(dtype, if rng.bool() { size } else { -size })
    };
    (0..count).map(sample).collect()
}

/// A second operand for `x`: any bits, a whole number, one of like size, or an exponent that takes
/// `x` anywhere in the type's range.
fn partner(rng: &mut Rng, x: Scalar) -> Scalar {
    let (dtype, spread) = (x.dtype(), 2.0 * rng.f64() - 1.0);
    let value = match rng.u8(..4) {
        0 => return Scalar::from_bits(dtype, rng.u64(..)),
        1 => (spread * 12.0).round(),
        2 => spread * 3.0 * x.to_f64(),
        _ => spread * 1.2 * least_normal(dtype).ln() / x.to_f64().abs().ln(),
    };
    Scalar::float(dtype, value)
}

fn least_normal(dtype: DType) -> f64 {
    // Infinity has every bit of the exponent set, and this has only the lowest.
    Scalar::from_bits(dtype, 1 << Scalar::highest(dtype).bits().trailing_zeros()).to_f64()
}

/// How far `actual` is from `exact`, in units in the last place of `exact` or of `floor`.
fn error(actual: Scalar, exact: f64, floor: f64) -> f64 {
    let (dtype, rounded) = (actual.dtype(), Scalar::float(actual.dtype(), exact));
    if exact.is_nan() || actual.is_nan() || exact.is_infinite() || (exact == 0.0 && floor == 0.0) {
        let agrees = actual == rounded || (actual.is_nan() && exact.is_nan());
        return if agrees { 0.0 } else { f64::INFINITY };
    }
    if rounded.to_f64().is_infinite() || actual.to_f64().is_infinite() {
        return actual.bits().abs_diff(rounded.bits()) as f64;
    }
    let size = Scalar::float(dtype, exact.abs().max(floor));
    let below = size.bits().saturating_sub(u64::from(size.to_f64() > exact.abs().max(floor)));
    let below = below.min(Scalar::highest(dtype).bits() - 2);
    let [low, high] = [below, below + 1].map(|bits| Scalar::from_bits(dtype, bits).to_f64());
    (actual.to_f64() - exact).abs() / (high - low)
}

fn measure(dtype: DType) -> Result<()> {
    let (mut rng, mut failures) = (Rng::with_seed(1), Vec::new());
    if !Device::default().supports(dtype) {
        return Ok(());
    }
    let is_gpu = ![Device::cpu(), Device::reference()].contains(&Device::default());
    let is_flushed =
        |x: f64| is_gpu && dtype != DType::F16 && x != 0.0 && x.abs() < least_normal(dtype);
    for subject in SUBJECTS {
        let xs = arguments(&mut rng, dtype, subject.hard);
        let mut ys: Vec<Scalar> = xs.iter().map(|&x| partner(&mut rng, x)).collect();
        ys.iter_mut().filter(|y| is_flushed(y.to_f64())).for_each(|y| *y = Scalar::one(dtype));
        let inputs =
            |to| [&xs, &ys].map(|x| from_scalars(to, &[x.len()], x.iter().map(|x| x.convert(to))));
        let [x, y] = inputs(dtype);
        let actual = to_scalars(&jit(subject.function).try_call((x, y))?)?;
        let exact = on_reference(|x| (subject.function)(&x[0], &x[1]), &inputs(DType::F64))?
            .to_vec::<f64>()?;
        let floor = f64::from(u8::from(subject.is_absolute));
        let errors = (0..xs.len())
            .filter(|&at| !is_flushed(xs[at].to_f64()))
            .filter(|&at| !(is_flushed(exact[at]) && actual[at].to_f64() == 0.0))
            .map(|at| (error(actual[at], exact[at], floor), at));
        let (worst, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are samples");
        let (name, x, y) = (subject.name, xs[at], ys[at]);
        let line =
            format!("{name:22}{worst:6.2} at ({x}, {y}): {} for {:e}", actual[at], exact[at]);
        println!("{line}");
        let bound = if is_gpu { subject.bound.max(16.0) } else { subject.bound };
        failures.extend((worst > bound).then_some(line));
    }
    ensure!(failures.is_empty(), "too much error in {dtype}:\n{}", failures.join("\n"));
    Ok(())
}

fn in_f16() -> Result<()> {
    measure(DType::F16)
}

fn in_bf16() -> Result<()> {
    measure(DType::BF16)
}

fn in_f32() -> Result<()> {
    measure(DType::F32)
}

fn in_f64() -> Result<()> {
    measure(DType::F64)
}
