//! Times the workloads of `benches/peers/workloads.py`, written with the public API.
//!
//! `cargo bench --bench workloads -- [NAME or GROUP ...] [--scale K] [--device D] [--json]`

mod devices;
mod eager;
mod gradients;
mod inputs;
mod memory;
mod probes;
mod programs;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use traxis::prelude::*;

use programs::{WORKLOADS, Workload};

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    Cpu,
    Gpu,
    Reference,
}

/// Checks each workload against the reference interpreter, then times it.
#[derive(Parser)]
struct Options {
    /// Workloads or groups (default: all), or other measurements: `probes` of the device's memory,
    /// `eager` calls, `gradients`, and `pmap` on two devices.
    names: Vec<String>,
    /// Multiplies the leading extent of the inputs.
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Where to run (default: `TRAXIS_DEVICE`, or the CPU).
    #[arg(long)]
    device: Option<Backend>,
    /// The time spent on each figure.
    #[arg(long, default_value_t = 0.5)]
    seconds: f64,
    /// Prints one JSON object for each workload.
    #[arg(long)]
    json: bool,
    /// Prints each workload's plan, and times nothing.
    #[arg(long)]
    plan: bool,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn time(&self, name: &str, call: impl Fn() -> Result<()>) -> Result<()> {
        self.time_and_weigh(name, None, call)
    }

    /// The seconds of the first call, the median of those after it, and its memory on `device`.
    fn time_and_weigh(
        &self,
        name: &str,
        device: Option<&Device>,
        call: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let once = || {
            let start = Instant::now();
            call().map(|()| start.elapsed().as_secs_f64())
        };
        let (first_call, mut samples) = (once()?, Vec::new());
        let deadline = Instant::now() + Duration::from_secs_f64(self.seconds);
        while samples.len() < 5 || Instant::now() < deadline {
            samples.push(once()?);
        }
        samples.sort_by(f64::total_cmp);
        let seconds = samples[samples.len() / 2];
        let peak = device.map_or(Ok(None), |device| memory::peak(device, &call))?;
        if self.json {
            let peak = peak.map_or(String::new(), |bytes| format!(r#", "peak_bytes": {bytes}"#));
            println!(
                r#"{{"name": "{name}", "first_call": {first_call:e}, "seconds": {seconds:e}{peak}}}"#
            );
        } else {
            let peak = peak.map_or(String::new(), |bytes| format!("   peak {:4} MiB", bytes >> 20));
            println!(
                "{name:24}{:12.4} ms   first call {:9.2} ms{peak}",
                seconds * 1e3,
                first_call * 1e3
            );
        }
        Ok(())
    }
}

/// Floats agree by norm. Integers may differ in a few places, where rounding moves a tie.
fn agrees(actual: &Array, expected: &Array) -> Result<bool> {
    let read = |x: &Array| x.to(&Device::cpu()).astype(DType::F64).to_vec::<f64>();
    let (xs, ys) = (read(actual)?, read(expected)?);
    let differences = || xs.iter().zip(&ys).map(|(x, y)| x - y);
    let norm = |values: &mut dyn Iterator<Item = f64>| values.map(|x| x * x).sum::<f64>().sqrt();
    let is_close = match expected.dtype().is_float() {
        true => norm(&mut differences()) <= 1e-4 * norm(&mut ys.iter().copied()) + 1e-6,
        false => differences().filter(|&difference| difference != 0.0).count() * 1000 <= xs.len(),
    };
    Ok(is_close && (actual.dtype(), actual.shape()) == (expected.dtype(), expected.shape()))
}

fn check(workload: &Workload, scale: f64, device: &Device) -> Result<()> {
    let scale = scale.min(1.0) / workload.check_divisor;
    // The unused argument makes this another program, so the timed first call still compiles.
    let function = jit(|x: Vec<Array>, _: Array| (workload.program)(&x));
    let run = |device| function.try_call((inputs::make(workload.inputs, scale, device), 0));
    for (actual, expected) in run(device)?.iter().zip(&run(&Device::reference())?) {
        ensure!(agrees(actual, expected)?, "got {actual:?}\nnot {expected:?}");
    }
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    let device = match options.device {
        None => Device::default(),
        Some(Backend::Cpu) => Device::cpu(),
        Some(Backend::Gpu) => Device::gpu()?,
        Some(Backend::Reference) => Device::reference(),
    };
    let answers_to =
        |workload: &Workload, name: &String| name == workload.name || name == workload.group;
    for name in &options.names {
        match name.as_str() {
            "pmap" => devices::run(&options, &device)?,
            "probes" => probes::run(&options, &device)?,
            "eager" => eager::run(&options, &device)?,
            "gradients" => gradients::run(&options, &device)?,
            _ => ensure!(
                WORKLOADS.iter().any(|x| answers_to(x, name)),
                "no workload or group is called {name:?}"
            ),
        }
    }
    let is_chosen = |x: &&Workload| {
        options.names.is_empty() || options.names.iter().any(|name| answers_to(x, name))
    };
    for workload in WORKLOADS.iter().filter(is_chosen) {
        let inputs = inputs::make(workload.inputs, options.scale, &device);
        inputs.iter().try_for_each(Array::wait)?;
        let function = jit(|x: Vec<Array>| (workload.program)(&x));
        if options.plan {
            println!("{}\n{}\n", workload.name, function.plan(&inputs)?);
            continue;
        }
        check(workload, options.scale, &device)
            .with_context(|| format!("{} is wrong", workload.name))?;
        let call = || function.try_call(&inputs)?.iter().try_for_each(Array::wait);
        options.time_and_weigh(workload.name, Some(&device), call)?;
    }
    Ok(())
}
