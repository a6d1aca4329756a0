//! What the benchmark's workloads cost a GPU at `--scale 8`, as their plans tell it: the launches,
//! and the bytes read and written beside those of the inputs and the results. Nothing is run.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use traxis::graph::ops::Movement;
use traxis::graph::{Scalar, Type};
use traxis::prelude::*;
use traxis_lowering::{Buffer, Program, Value};

#[allow(dead_code)] // The benchmark uses the rest.
#[path = "../../benches/workloads/programs.rs"]
mod programs;

cases!(workloads_stay_within_their_budgets);

/// Partial results of up to this many bytes stay in cache, and are let pass.
const SLACK: f64 = (2 << 20) as f64;

/// The most launches, and the most bytes read and written as multiples of the least. The body of
/// a loop counts once.
const BUDGETS: [(&str, usize, f64, f64); 32] = [
    ("pargmax", 2, 1.0, 1.0),
    ("vmap_of_pargmin", 1, 1.0, 1.0),
    ("pargmax_two_axes", 2, 1.0, 1.0),
    ("nearest_point", 1, 1.0, 1.0),
    // The mean, the variance and the result each take a pass.
    ("batch_norm", 5, 3.0, 1.0),
    ("max_middle_axis", 1, 1.0, 1.0),
    ("argmax_long_rows", 1, 1.0, 1.0),
    ("argmax_short_rows", 1, 1.0, 1.0),
    ("minloc_max_sum", 2, 1.0, 1.0),
    ("cumsum_rows", 1, 1.0, 1.0),
    // Making words, sorting tiles, and three merges of words and indices.
    ("stable_argsort", 5, 8.0, 8.0),
    ("sort_columns", 2, 2.0, 2.0),
    ("top_k", 7, 1.2, 26.0),
    ("segment_sum", 25, 1.6, 200.0),
    ("gelu", 1, 1.0, 1.0),
    ("softmax", 1, 1.0, 1.0),
    ("layer_norm", 1, 1.0, 1.0),
    ("adam", 1, 1.0, 1.0),
    // Each of the five loads counts, although four find their elements in cache.
    ("stencil", 1, 5.0, 1.0),
    ("gravity", 1, 1.0, 1.0),
    ("matmul", 1, 1.0, 1.0),
    ("small_matmuls", 1, 1.0, 1.0),
    // The scores are stored, and then their softmax.
    ("attention", 3, 6.4, 17.0),
    ("mlp_gradient", 8, 5.5, 14.0),
    ("per_example_gradients", 8, 8.0, 20.0),
    ("scalar_scan", 7, 1.0, 2.0),
    ("vmap_of_scan", 2, 1.0, 1.0),
    // The state has three parts, and the condition reads them between slices.
    ("vmap_of_while", 5, 4.0, 5.0),
    ("rnn", 3, 1.0, 2.0),
    ("monte_carlo", 2, 1.0, 1.0),
    ("tiny_pargmax", 1, 1.0, 1.0),
    ("tiny_mlp_gradient", 5, 1.0, 1.0),
];

/// An input at scale 8 that takes no memory. A GPU would be sent it as a dense array.
fn input(description: &str) -> Result<(Array, Value)> {
    let (dtype, extents) = description.trim_end_matches(']').split_once('[').context("a shape")?;
    let mut shape: Vec<usize> = extents.split(',').filter_map(|n| n.parse().ok()).collect();
    shape.iter_mut().take(1).filter(|_| !dtype.starts_with('~')).for_each(|n| *n *= 8);
    let dtype = if dtype.ends_with("i32") { DType::I32 } else { DType::F32 };
    let spread = Movement::Broadcast { shape: shape[..].into(), axes: Default::default() };
    let buffer = Buffer::from_tensor(&Scalar::zero(dtype).into(), Device::cpu())?.view(&spread)?;
    let array = zeros([], dtype).to(&Device::cpu()).broadcast_to(shape);
    Ok((array, Value::Buffer(buffer.context("a view")?)))
}

fn workloads_stay_within_their_budgets() -> Result<()> {
    // The budgets are for an adapter's own limits.
    if !Device::default().is_gpu() || crate::support::is_minimal() {
        return Ok(());
    }
    let mut excess = String::new();
    for workload in programs::WORKLOADS {
        let budget = BUDGETS.iter().find(|budget| budget.0 == workload.name);
        let &(name, launches, reads, writes) = budget.context(workload.name)?;
        let (arrays, values): (Vec<_>, Vec<_>) =
            workload.inputs.split_whitespace().map(input).collect::<Result<_>>()?;
        let graph = jit(|x: Vec<Array>| (workload.program)(&x)).trace(&arrays)?;
        let bytes =
            |types: Vec<Type>| types.iter().map(|ty| ty.size() * ty.dtype.size()).sum::<usize>();
        let (inputs, results) = (bytes(graph.input_types()), bytes(graph.output_types()));
        let plan = Program::new(graph).plan(Device::default(), &values)?;
        let times = |bytes: usize, least: usize| (bytes as f64 - SLACK) / least as f64;
        let cost = (
            plan.kernel_count(),
            times(plan.bytes_read(), inputs),
            times(plan.bytes_written(), results),
        );
        if cost.0 > launches || cost.1 > reads || cost.2 > writes {
            writeln!(excess, "{name} costs {cost:?}")?;
        }
    }
    ensure!(excess.is_empty(), "{excess}");
    Ok(())
}
