//! What the memory system can do with the bytes of the `pargmax` workload.

use std::hint::black_box;

use anyhow::Result;
use rayon::prelude::*;
use traxis::prelude::*;

use crate::{Options, inputs};

pub fn run(options: &Options, device: &Device) -> Result<()> {
    let x = inputs::make("f32[4096,4096]", options.scale, device).remove(0);
    if !device.is_gpu() {
        let view = x.view::<f32>()?;
        let elements = view.as_slice().expect("inputs are contiguous");
        let read = |block: &[f32]| block.iter().fold(0, |bits, x| bits | x.to_bits());
        options.time("threaded_read", || {
            black_box(black_box(elements).par_chunks(1 << 16).map(read).reduce(|| 0, |a, b| a | b));
            Ok(())
        })?;
    }
    // This reads the bytes and writes as many, so it moves twice what a reduction does.
    let negate = jit(|x: Array| -x);
    options.time("copy", || negate.call(&x).wait())
}
