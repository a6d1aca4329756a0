//! The main job from end to end: trace `pargmax` under `vmap`, read the graphs, then run it on
//! 16 million values under `vmap` and, in compute shaders, under `pmap`.
//!
//! `cargo run --release --example pargmax`

use std::time::Instant;

use anyhow::{Result, ensure};
use ndarray::{Array2, ArrayView1, Axis};
use traxis::prelude::*;

const SIZE: usize = 4096;

/// For each column, which row holds the greatest value?
fn winner(row: Array) -> Array {
    pargmax(row, "i")
}

/// The same question for one column, in plain Rust.
fn first_greatest(column: ArrayView1<'_, f32>) -> i32 {
    (0..column.len()).fold(0, |best, row| if column[row] > column[best] { row } else { best })
        as i32
}

/// Checks a function against `expected`, and prints the median time of a call.
fn measure(label: &str, call: impl Fn() -> Array, expected: &[i32]) -> Result<()> {
    let result = call();
    ensure!(result.to_vec::<i32>()? == expected, "{label} disagrees with ndarray");
    let mut times = Vec::new();
    for _ in 0..11 {
        let start = Instant::now();
        call().wait()?;
        times.push(start.elapsed());
    }
    times.sort();
    let seconds = times[times.len() / 2].as_secs_f64();
    let rate = (SIZE * SIZE * size_of::<f32>()) as f64 / seconds / 1e9;
    let device = result.device().unwrap_or_default();
    println!("{label} on {device}: matches ndarray, {:.2} ms, {rate:.1} GB/s", seconds * 1e3);
    Ok(())
}

fn main() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    let scores = Array2::from_shape_simple_fn((SIZE, SIZE), || rng.f32());
    let expected = scores.map_axis(Axis(0), first_greatest).to_vec();
    let scores = Array::from(scores);

    let batched = vmap(winner).axis_name("i").out_axes(None);
    println!("One lane, before batching:\n{}\n", batched.trace_body(&scores)?);
    println!("All lanes, after batching:\n{}\n", batched.trace(&scores)?);
    let batched = jit(batched);
    measure("vmap", || batched.call(&scores), &expected)?;

    let device = Device::gpu().unwrap_or_else(|_| {
        println!("wgpu found no usable adapter, so pmap runs on the CPU.");
        Device::cpu()
    });
    let (placed, scores) =
        (jit(pmap(winner).axis_name("i").out_axes(None).devices([device])), scores.to(&device));
    measure("pmap", || placed.call(&scores), &expected)
}
