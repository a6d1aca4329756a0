//! The `pmap` workloads of `benches/peers/devices.py`, on two logical devices with resident inputs.

use anyhow::{Result, ensure};
use traxis::prelude::*;

use crate::{Options, agrees, inputs};

/// From one lane's operands, of which those marked `~` are shared, to results that all lanes share.
type Lane = fn(Vec<Array>) -> Vec<Array>;

const WORKLOADS: [(&str, Lane, &str); 6] = [
    ("pmap_pargmax_small", winners, "f32[2,256]"),
    ("pmap_pargmax_large", winners, "f32[2,4194304]"),
    ("pmap_psum_small", total, "f32[2,256]"),
    ("pmap_psum_large", total, "f32[2,4194304]"),
    ("pmap_train_small", train, "f32[2,16,32] ~f32[32,32] ~f32[32,32]"),
    ("pmap_train_large", train, "f32[2,256,512] ~f32[512,512] ~f32[512,512]"),
];

fn winners(x: Vec<Array>) -> Vec<Array> {
    vec![pargmax(&x[0], "i")]
}

fn total(x: Vec<Array>) -> Vec<Array> {
    vec![psum(&x[0], "i")]
}

/// A step of gradient descent on an autoencoder of two layers.
fn train(mut weights: Vec<Array>) -> Vec<Array> {
    let x = weights.remove(0);
    let loss = |w: Vec<Array>| (x.matmul(&w[0]).tanh().matmul(&w[1]) - &x).square().mean(..);
    let slopes = grad(loss).call(&weights);
    weights.iter().zip(slopes).map(|(w, slope)| w - 0.01 * pmean(slope, "i")).collect()
}

/// Times each workload on two devices, then with `_one` by `pmap` on one, and with `_vmap` by `vmap`.
pub fn run(options: &Options, device: &Device) -> Result<()> {
    let devices = device.logical(2)?;
    for (name, lane, description) in WORKLOADS {
        let axis = |word: &str| (!word.starts_with('~')).then_some(0);
        let axes = || MapAxes::from(description.split(' ').map(axis).collect::<Vec<_>>());
        let placed = |devices| jit(pmap(lane).in_axes(axes()).out_axes(None).devices(devices));
        let (two, one) = (placed(&devices[..]), placed(&devices[..1]));
        let batched = jit(vmap(lane).in_axes(axes()).out_axes(None));

        let whole = inputs::make(description, 1.0, device);
        let spread = shard(&whole, &devices, axes());
        let wait = |results: Result<Vec<Array>>| results?.iter().try_for_each(Array::wait);
        options.time(name, || wait(two.try_call(&spread)))?;
        options.time(&format!("{name}_vmap"), || wait(batched.try_call(&whole)))?;
        options.time(&format!("{name}_one"), || wait(one.try_call(&whole)))?;
        for (actual, expected) in two.try_call(&spread)?.iter().zip(batched.try_call(&whole)?) {
            ensure!(agrees(actual, &expected)?, "{name} differs from vmap");
        }
    }
    Ok(())
}
