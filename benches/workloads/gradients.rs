//! What gradients cost beside their functions, in time and in memory.

use anyhow::Result;
use traxis::prelude::*;

use crate::programs::{attention, mlp_loss};
use crate::{Options, inputs};

type Loss = fn(&[Array]) -> Array;

fn energy(x: Array) -> Array {
    x.square().sum(..)
}

/// A recurrence of several layers to a step, over the rows of `x[0]`.
fn recurrence(x: &[Array], recomputes: bool) -> Array {
    let layers = |h: Array, u: Array| (0..8).fold(h, |h, _| (h * &x[1] + &u).tanh());
    let step = |h, u| (if recomputes { checkpoint(layers).call((h, u)) } else { layers(h, u) }, ());
    energy(scan(step, x[1].zeros_like(), &x[0]).0)
}

const LOSSES: &[(&str, &str, Loss)] = &[
    ("matmul", "f32[1024,1024] ~f32[1024,1024]", |x| energy(x[0].matmul(&x[1]))),
    ("small_matmuls", "f32[65536,4,4] f32[65536,4,4]", |x| energy(x[0].matmul(&x[1]))),
    ("attention", "f32[8,512,64] f32[8,512,64] f32[8,512,64]", |x| {
        energy(vmap(attention).call((&x[0], &x[1], &x[2])))
    }),
    ("mlp", "f32[256,784] f32[256,10] ~f32[784,512] ~f32[512,10]", |x| {
        let (data, labels) = stop_gradient((&x[0], &x[1]));
        mlp_loss([x[2].clone(), x[3].clone()], data, labels)
    }),
    ("max_rows", "f32[4096,4096]", |x| energy(x[0].max(1))),
    ("max_columns", "f32[4096,4096]", |x| energy(x[0].max(0))),
    ("scan", "f32[2000,1024] ~f32[1024]", |x| recurrence(x, false)),
    ("scan_twice_as_long", "f32[4000,1024] ~f32[1024]", |x| recurrence(x, false)),
    ("scan_checkpointed", "f32[4000,1024] ~f32[1024]", |x| recurrence(x, true)),
];

pub fn run(options: &Options, device: &Device) -> Result<()> {
    for &(name, types, loss) in LOSSES {
        let inputs = inputs::make(types, options.scale, device);
        inputs.iter().try_for_each(Array::wait)?;
        let function = jit(|x: Vec<Array>| loss(&x));
        let gradient = jit(grad(|x: Vec<Array>| loss(&x)));
        if options.plan {
            println!("{name}\n{}\n", gradient.plan(&inputs)?);
            continue;
        }
        let differentiate = || gradient.try_call(&inputs)?.iter().try_for_each(Array::wait);
        options.time(name, || function.try_call(&inputs)?.wait())?;
        options.time_and_weigh(&format!("grad({name})"), Some(device), differentiate)?;
    }
    Ok(())
}
