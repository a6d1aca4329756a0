//! Calls with no `jit`, at several sizes. `benches/peers/eager.py` times the same in the peers.

use anyhow::Result;
use traxis::prelude::*;

use crate::{Options, inputs};

type Operation = fn(&Array) -> Array;

const OPERATIONS: &[(&str, Operation)] = &[
    ("add", |x| x + x),
    ("exp", Array::exp),
    ("sum", |x| x.sum(0)),
    ("argmax", |x| x.argmax(0)),
    ("vmap_of_pargmax", |x| vmap(|x| pargmax(x, "i")).axis_name("i").out_axes(None).call(x)),
];

pub fn run(options: &Options, device: &Device) -> Result<()> {
    for size in [10, 1_000, 100_000, 10_000_000] {
        let x = inputs::make(&format!("~f32[{size}]"), 1.0, device).remove(0);
        for (name, operation) in OPERATIONS {
            options.time(&format!("{name}_{size}"), || operation(&x).wait())?;
        }
    }
    Ok(())
}
