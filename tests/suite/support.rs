//! Inputs and assertions that the cases share.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use half::{bf16, f16};
use traxis::graph::Scalar;
use traxis::prelude::*;
use traxis::{Element, Tree};
use traxis_primitives::with_element;

pub const NAN: f32 = f32::NAN;
pub const INF: f32 = f32::INFINITY;

/// The element types that the default device can compute in.
pub fn dtypes() -> impl Iterator<Item = DType> + Clone {
    DType::ALL.into_iter().filter(|&dtype| Device::default().supports(dtype))
}

/// Whether a GPU keeps to WebGPU's default limits, within which fewer arrays fuse into a kernel.
pub fn is_minimal() -> bool {
    std::env::var_os("TRAXIS_GPU_LIMITS").is_some()
}

pub fn from_scalars(
    dtype: DType,
    shape: &[usize],
    elements: impl IntoIterator<Item = Scalar>,
) -> Array {
    with_element!(dtype, T => Array::from_shape_vec(shape, elements.into_iter().map(T::from_scalar).collect()))
}

pub fn to_scalars(x: &Array) -> Result<Vec<Scalar>> {
    x.wait()?;
    with_element!(x.dtype(), T => Ok(x.to_vec::<T>()?.into_iter().map(T::to_scalar).collect()))
}

/// The values at which a type's operations are likeliest to go wrong. Subnormals are left out,
/// since a GPU may flush them.
pub fn edge_values(dtype: DType) -> Vec<Scalar> {
    let (lowest, highest) = (Scalar::lowest(dtype), Scalar::highest(dtype));
    let mut values = vec![lowest, highest, Scalar::zero(dtype), Scalar::one(dtype)];
    if dtype.is_float() {
        let large =
            if dtype == DType::F16 { f16::MAX.to_f64() } else { bf16::from_f32(3e15).to_f64() };
        let floats = [
            f64::NAN,
            -f64::NAN,
            -0.0,
            -1.0,
            0.5,
            -0.5,
            1.5,
            2.5,
            -7.25,
            0.1,
            300.0,
            large,
            -large,
        ];
        values.extend(floats.map(|x| Scalar::float(dtype, x)));
    } else if dtype.is_integer() {
        let width = i128::from(dtype.bits());
        let integers =
            [-1, 2, -7, 7, width - 1, width, 100, lowest.to_i128() + 1, highest.to_i128() - 1];
        values.extend(integers.map(|x| Scalar::integer(dtype, x)));
    }
    values
}

/// Small whole numbers, so that ties are common and sums are exact in any order.
pub fn small(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Array {
    sprinkled(rng, dtype, shape, 0.0)
}

/// [`small`] numbers, each replaced with this chance by an extreme value, NaN or -0.
pub fn sprinkled(rng: &mut Rng, dtype: DType, shape: &[usize], chance: f64) -> Array {
    let extremes = &edge_values(dtype)[..if dtype.is_float() { 7 } else { 4 }];
    let lowest = if dtype.is_signed() || dtype.is_float() { -3 } else { 0 };
    let mut element = || match rng.f64() < chance {
        true => extremes[rng.usize(..extremes.len())],
        false => Scalar::integer(dtype, rng.i128(lowest..if dtype == DType::Bool { 2 } else { 4 })),
    };
    from_scalars(dtype, shape, (0..shape.iter().product()).map(|_| element()).collect::<Vec<_>>())
}

/// Random f64 numbers between -2 and 2, which are most unlikely to be at a kink. They are f32 on a
/// device that has no f64.
pub fn smooth(rng: &mut Rng, shape: &[usize]) -> Array {
    let dtype = if Device::default().supports(DType::F64) { DType::F64 } else { DType::F32 };
    let elements = (0..shape.iter().product()).map(|_| Scalar::float(dtype, rng.f64() * 4.0 - 2.0));
    from_scalars(dtype, shape, elements.collect::<Vec<_>>())
}

/// Checks that two arrays have one type and the same bits, but for those of NaNs.
pub fn check_same(actual: &Array, expected: &Array) -> Result<()> {
    let (xs, ys) = (to_scalars(actual)?, to_scalars(expected)?);
    ensure!(
        (actual.dtype(), actual.shape()) == (expected.dtype(), expected.shape()),
        "got {actual:?}\nnot {expected:?}"
    );
    let differs = xs.iter().zip(&ys).position(|(x, y)| x != y && !(x.is_nan() && y.is_nan()));
    differs.map_or(Ok(()), |at| {
        Err(anyhow::anyhow!("element {at} of {:?} is {:?}, not {}", actual.shape(), xs[at], ys[at]))
    })
}

/// `function` as the reference interpreter computes it, unsimplified and unfused.
pub fn on_reference<O: Tree>(function: impl Fn(&[Array]) -> O, inputs: &[Array]) -> Result<O> {
    // The first operand commits the program to the reference, even if it has no other.
    let inputs: Vec<Array> = inputs.iter().map(|x| x.to(&Device::reference())).collect();
    let anchor = Array::from(0).to(&Device::reference());
    jit(|_: Array, inputs: Vec<Array>| function(&inputs)).try_call((anchor, inputs))
}

/// Checks each result of `program`, compiled as a whole, against the reference's by `check`.
pub fn check_compiled<O: Tree + IntoIterator<Item = Array>>(
    program: impl Fn(&[Array]) -> O,
    inputs: &[Array],
    check: fn(&Array, &Array) -> Result<()>,
) -> Result<()> {
    let actual = jit(|x: Vec<Array>| program(&x)).try_call(inputs)?;
    let mut pairs = actual.into_iter().zip(on_reference(program, inputs)?).enumerate();
    pairs.try_for_each(|(at, (x, y))| check(&x, &y).with_context(|| format!("result {at}")))
}

/// Asserts that `x` has exactly these elements.
#[track_caller]
pub fn assert_elements<T: Element>(x: impl Into<Array>, expected: impl AsRef<[T]>) {
    let x = x.into();
    x.wait().unwrap();
    check_same(&x.ravel(), &Array::from(expected.as_ref())).unwrap();
}

/// Asserts that `result` is an error which has all of `parts`, and blames the line that calls this.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, parts: &[&str]) {
    let (message, caller) = (result.unwrap_err().to_string(), std::panic::Location::caller());
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
    let line = message
        .rsplit_once(&format!("{}:", caller.file()))
        .and_then(|(_, rest)| rest.split(':').next()?.parse().ok());
    // The faulty expression may be formatted over a few lines, or be defined just above.
    assert!(
        line.is_some_and(|line: u32| line.abs_diff(caller.line()) <= 4),
        "not near {caller}: {message}"
    );
}
