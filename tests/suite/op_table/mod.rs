//! One table of operations drives every check of a single op: its results on each device and type
//! against the reference, and its batching rule against the simulator.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fastrand::Rng;
use traxis::graph::ops::{BinaryOp, CompareOp, UnaryOp};
use traxis::graph::{Graph, Primitive};
use traxis::prelude::*;
use traxis::testing::{GradCheck, VmapCheck, check_close, check_grads};

use crate::support::*;
use export::exports_import_with_the_same_results;

cases!(
    scalar_functions_match_the_reference,
    array_functions_match_the_reference,
    batching_rules_match_the_simulator,
    scalar_derivatives_match_differences,
    array_derivatives_match_differences,
    exports_import_with_the_same_results,
    every_primitive_has_a_case
);

type Types = fn(DType) -> bool;

const ANY: Types = |_| true;
/// For compositions, whose primitives other cases take through every type.
const USUAL: Types = |dtype| matches!(dtype, DType::F32 | DType::I32);
const NUMBERS: Types = |dtype| dtype != DType::Bool;
const FLOATS: Types = DType::is_float;
const INTEGERS: Types = DType::is_integer;
const BITS: Types = |dtype| !dtype.is_float();

/// A function of two numbers, which may ignore the second.
pub struct ScalarOp {
    name: &'static str,
    types: Types,
    /// Whether a device may round it differently.
    rounds: bool,
    function: fn(&Array, &Array) -> Array,
}

macro_rules! scalar_ops {
    ($($types:ident $rounds:literal |$x:tt, $y:tt| $body:expr;)*) => {
        &[$(ScalarOp { name: stringify!($body), types: $types, rounds: $rounds, function: |$x, $y| $body }),*]
    };
}

/// A function of arrays with these shapes, inside a map called "i".
pub struct ArrayOp {
    name: &'static str,
    types: Types,
    shapes: &'static [&'static [usize]],
    function: fn(&[Array]) -> Array,
}

macro_rules! array_ops {
    ($($types:ident [$($shape:expr),*] |$x:tt| $body:expr;)*) => {
        &[$(ArrayOp { name: stringify!($body), types: $types, shapes: &[$(&$shape),*], function: |$x| $body }),*]
    };
}

mod control;
mod core;
mod dense;
mod export;
mod indexing;
mod order;
mod scalar;

fn array_ops() -> impl Iterator<Item = &'static ArrayOp> {
    [core::OPS, control::OPS, indexing::OPS, dense::OPS, order::OPS].into_iter().flatten()
}

/// Every pair of the type's edge values, in an array with whole vectors and a tail.
fn pairs(dtype: DType) -> [Array; 2] {
    let values = edge_values(dtype);
    let (n, length) = (values.len(), values.len() * values.len() + 18);
    [1, n].map(|period| from_scalars(dtype, &[length], (0..length).map(|i| values[i / period % n])))
}

fn scalar_functions_match_the_reference() -> Result<()> {
    for dtype in dtypes() {
        let ops: Vec<_> = scalar::OPS.iter().filter(|op| (op.types)(dtype)).collect();
        let all = |x: &[Array]| {
            let results = ops.iter().map(|op| (op.function)(&x[0], &x[1]));
            results.chain(dtypes().map(|to| x[0].astype(to))).collect::<Vec<_>>()
        };
        // Lengths that wgpu takes by vector and by element.
        let odd = pairs(dtype);
        for inputs in [
            odd.clone(),
            odd.map(|x| x.slice_axis(0, ..x.size() & !3) + x.slice_axis(0, 0..1).zeros_like()),
        ] {
            let (actual, expected) =
                (jit(|x: Vec<Array>| all(&x)).try_call(&inputs[..])?, on_reference(all, &inputs)?);
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                let checked = match ops.get(index) {
                    Some(op) if op.rounds => check_within_ulps(actual, expected, 4),
                    _ => check_same(actual, expected),
                };
                checked.with_context(|| {
                    format!("{} on {dtype}", ops.get(index).map_or("astype", |op| op.name))
                })?;
            }
        }
    }
    Ok(())
}

fn check_within_ulps(actual: &Array, expected: &Array, ulps: u64) -> Result<()> {
    for (x, y) in to_scalars(actual)?.into_iter().zip(to_scalars(expected)?) {
        let allowed = if y.to_f64().is_normal() { ulps } else { 0 };
        anyhow::ensure!(
            x.is_nan() && y.is_nan() || x.bits().abs_diff(y.bits()) <= allowed,
            "{x}, not {y}"
        );
    }
    Ok(())
}

const LANES: usize = 3;

fn examples(op: &ArrayOp, dtype: DType, rng: &mut Rng) -> Vec<Array> {
    op.shapes
        .iter()
        .map(|shape| sprinkled(rng, dtype, &[&[LANES], *shape].concat(), 0.02))
        .collect()
}

fn mapped(op: &ArrayOp, x: &[Array]) -> Array {
    vmap(|x: Vec<Array>| (op.function)(&x)).axis_name("i").call(x)
}

fn array_functions_match_the_reference() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for op in array_ops() {
        for dtype in dtypes().filter(|&dtype| (op.types)(dtype)) {
            let inputs = examples(op, dtype, &mut rng);
            let expected = on_reference(|x| mapped(op, x), &inputs)?;
            check_close(mapped(op, &inputs), expected)
                .with_context(|| format!("{} on {dtype}", op.name))?;
        }
    }
    Ok(())
}

/// The type that an op's batching rule is checked in, since rules do not depend on it.
fn usual(types: Types) -> DType {
    if types(DType::F32) { DType::F32 } else { DType::I32 }
}

fn batching_rules_match_the_simulator() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for op in array_ops() {
        let check = VmapCheck::new(|x: Vec<Array>| (op.function)(&x)).axis_name("i");
        check.run(examples(op, usual(op.types), &mut rng)).context(op.name)?;
    }
    Ok(())
}

/// The gradient of a loss on `function`'s result, beside the reference's. Differences are not
/// taken on a GPU, so this is what runs the derivatives' kernels there.
fn check_gradient(function: impl Fn(Vec<Array>) -> Array, inputs: &[Array]) -> Result<()> {
    let inputs: Vec<Array> = inputs.iter().map(|x| x.astype(DType::F32)).collect();
    let gradient = |x: &[Array]| grad(|x: Vec<Array>| function(x).square().sum(..)).call(x);
    check_compiled(gradient, &inputs, |x, y| check_close(x, y))
}

fn scalar_derivatives_match_differences() -> Result<()> {
    for op in scalar::OPS.iter().filter(|op| (op.types)(DType::F64)) {
        let point = |x: f32| (Array::from([x]), Array::from([0.7 - x / 5.0]));
        let is_defined = |&x: &f32| {
            let y =
                on_reference(|x| (op.function)(&x[0], &x[1]), &<[_; 2]>::from(point(x))).unwrap();
            y.dtype().is_float() && y.is_finite().all(..).item().unwrap()
        };
        let (x, y): (Vec<_>, Vec<_>) =
            [-2.3, -0.4, 0.3, 0.8, 1.7, 6.1].into_iter().filter(is_defined).map(point).unzip();
        if !x.is_empty() {
            let function = |x: Vec<Array>| (op.function)(&x[0], &x[1]);
            let inputs = vec![concatenate(x, 0), concatenate(y, 0)];
            let checked = match Device::default().is_gpu() {
                true => check_gradient(function, &inputs),
                false => check_grads(function, &inputs),
            };
            checked.context(op.name)?;
        }
    }
    Ok(())
}

fn array_derivatives_match_differences() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for op in array_ops().filter(|op| (op.types)(DType::F32)) {
        let inputs: Vec<Array> =
            op.shapes.iter().map(|shape| smooth(&mut rng, &[&[LANES], *shape].concat())).collect();
        let function = |x: Vec<Array>| mapped(op, &x);
        let graph = jit(function).trace(&inputs)?;
        if graph.output_types()[0].dtype.is_float() {
            let loops = graph.find(&|equation| equation.primitive.name() == "while").is_some();
            if Device::default().is_gpu() && !loops {
                check_gradient(function, &inputs).context(op.name)?;
                continue;
            }
            // Each derivative is a program to compile, so one device checks those of second order.
            let order = if Device::default() == Device::reference() { 2 } else { 1 };
            let check = GradCheck::new(function).order(order).accuracy(1e-6, 1e-5);
            if loops { check.forward_only() } else { check }.run(&inputs).context(op.name)?;
        }
    }
    Ok(())
}

macro_rules! families {
    ($($family:ident $names:literal,)*) => {
        /// The names of the primitives of each family, but for the scalar functions.
        const FAMILIES: &[&str] = &[$($names),*];

        /// A new family does not compile until it is listed.
        const _: fn(Primitive) = |primitive| match primitive { $(Primitive::$family { .. } => {})* };
    };
}

families! {
    Elementwise "select convert bitcast",
    Movement "broadcast reshape transpose slice reverse windows",
    Iota "iota",
    Constant "constant",
    Reduce "reduce_sum reduce_prod reduce_min reduce_max argmin argmax psum pprod pmin pmax pargmin pargmax",
    Fold "reduce preduce",
    Cumulative "cumsum cumprod cummin cummax",
    Dot "dot pdot",
    Order "sort argsort top_k",
    Collective "axis_index all_gather ppermute all_to_all",
    Assemble "concatenate pad",
    Gather "gather",
    Scatter "scatter",
    Cond "cond",
    While "while",
    Scan "scan",
    Print "print",
    Custom "custom_vmap custom_jvp stop_gradient checkpoint",
    Pmap "pmap",
}

fn every_primitive_has_a_case() -> Result<()> {
    let seen = RefCell::new(BTreeSet::new());
    let note = |graph: Graph| {
        graph.find(&|equation| {
            seen.borrow_mut().insert(equation.primitive.name());
            false
        });
    };
    for op in scalar::OPS {
        let [x, y] = pairs(usual(op.types));
        note(jit(op.function).trace((x, y))?);
    }
    for op in array_ops() {
        let inputs = examples(op, usual(op.types), &mut Rng::with_seed(3));
        note(vmap(|x: Vec<Array>| (op.function)(&x)).axis_name("i").trace_body(inputs)?);
    }
    let unary = UnaryOp::ALL.iter().map(|op| op.name());
    let scalar = unary
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()));
    let others = FAMILIES.iter().flat_map(|names| names.split_whitespace());
    let missing: Vec<_> =
        scalar.chain(others).filter(|name| !seen.borrow().contains(name)).collect();
    assert!(missing.is_empty(), "no case uses {missing:?}");
    Ok(())
}
