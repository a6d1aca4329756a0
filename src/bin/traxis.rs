//! The `traxis` command: runs, shows and times StableHLO programs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde_json::json;
use traxis::graph::to_dot;
use traxis::prelude::*;
use traxis::{KernelTime, files, stablehlo::Module};
use traxis_lowering::Program;
use traxis_primitives::Failure;

/// Runs StableHLO programs on the CPU or on any GPU.
///
/// Write a program from JAX with `jax.jit(f).lower(x).as_text()`, and its inputs with `numpy.save`.
#[derive(Parser)]
#[command(version)]
struct Options {
    #[command(subcommand)]
    command: Command,
    /// Where the program runs [default: $TRAXIS_DEVICE, or cpu]
    #[arg(long, global = true)]
    device: Option<Backend>,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices, with their element types and limits
    Devices,
    /// Run a program's @main, and print or save its results
    Run {
        #[command(flatten)]
        call: Call,
        /// Write the results to DIR/output0.npy, DIR/output1.npy, ... (bf16 as f32)
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Print a program at one stage of its compilation
    Show {
        /// A file of StableHLO text
        program: PathBuf,
        /// What to print
        #[arg(long, default_value = "simplified")]
        stage: Stage,
    },
    /// Time a program's first call, which compiles it, and its median run
    Bench {
        #[command(flatten)]
        call: Call,
        /// Print {"first_call": s, "seconds": s}
        #[arg(long)]
        json: bool,
        /// Also list each kernel's time and bandwidth
        #[arg(long)]
        kernels: bool,
    },
}

#[derive(Args)]
struct Call {
    /// A file of StableHLO text
    program: PathBuf,
    /// A .npy file for each parameter of @main, in order (f32 for bf16)
    inputs: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    /// The host's processors
    Cpu,
    /// The best wgpu adapter
    Gpu,
    /// The interpreter, which is slow and defines every result
    Reference,
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    /// The graph as the text spells it
    Graph,
    /// The graph that is compiled
    Simplified,
    /// The same for Graphviz
    Dot,
    /// The kernels on the device
    Plan,
    /// The shaders
    Wgsl,
}

/// The arguments of a program on its device.
#[derive(Tree)]
struct Placed {
    inputs: Vec<Array>,
    /// What takes a program with no inputs there.
    anchor: Option<Array>,
}

impl Call {
    fn load(&self, device: Device) -> Result<(Boxed<Placed, Vec<Array>>, Placed)> {
        let module = Module::load(&self.program)?;
        let mut inputs = self.inputs.iter().map(files::load_array).collect::<Result<Vec<_>>>()?;
        for (x, ty) in inputs.iter_mut().zip(module.graph().input_types()) {
            let is_widened = (x.dtype(), ty.dtype) == (DType::F32, DType::BF16);
            *x = if is_widened { x.to(&device).astype(DType::BF16) } else { x.to(&device) };
            x.wait()?;
        }
        let anchor = inputs.is_empty().then(|| Array::from(false).to(&device));
        let function = jit(move |arguments: Placed| module.try_call(arguments.inputs));
        Ok((function.boxed(), Placed { inputs, anchor }))
    }
}

fn devices() -> Result<String> {
    let describe = |device: &Device| {
        let types = DType::ALL.into_iter().filter(|&dtype| device.supports(dtype));
        let types = types.map(DType::name).collect::<Vec<_>>().join(" ");
        let limit = device.max_array_bytes().map(|bytes| format!("{} MiB", bytes >> 20));
        let limit = limit.unwrap_or("as memory allows".into());
        format!("{device}\n  types: {types}\n  largest array: {limit}\n")
    };
    Ok([vec![Device::cpu(), Device::reference()], Device::gpus()?]
        .concat()
        .iter()
        .map(describe)
        .collect())
}

fn run(call: &Call, out: Option<PathBuf>, device: Device) -> Result<String> {
    let (function, arguments) = call.load(device)?;
    let results = function.try_call(arguments)?;
    results.iter().try_for_each(Array::wait)?;
    let Some(folder) = out else { return Ok(results.iter().map(|x| format!("{x:?}\n")).collect()) };
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    for (index, x) in results.into_iter().enumerate() {
        let x = if x.dtype() == DType::BF16 { x.astype(DType::F32) } else { x };
        files::save_array(folder.join(format!("output{index}.npy")), &x)?;
    }
    Ok(String::new())
}

fn show(module: Module, stage: Stage, device: Device) -> Result<String> {
    let program = || Program::new(module.graph().clone());
    let text = match stage {
        Stage::Graph => module.written_graph().to_string(),
        Stage::Simplified => module.graph().to_string(),
        Stage::Dot => to_dot(module.graph()),
        Stage::Plan => program().plan(device, &[])?.to_string(),
        Stage::Wgsl => program().gpu_plan(device, &[])?.wgsl().join("\n"),
    };
    Ok(text + "\n")
}

fn bench(call: &Call, json: bool, lists_kernels: bool, device: Device) -> Result<String> {
    let (function, arguments) = call.load(device)?;
    let time = || {
        let start = Instant::now();
        function.try_call(&arguments)?.iter().try_for_each(Array::wait)?;
        anyhow::Ok(start.elapsed())
    };
    let (first, start, mut samples) = (time()?, Instant::now(), Vec::new());
    while samples.len() < 5 || start.elapsed() < Duration::from_millis(500) {
        samples.push(time()?);
    }
    samples.sort();
    let (runs, median) = (samples.len(), samples[samples.len() / 2]);
    let profile = lists_kernels.then(|| function.profile(&arguments)).transpose()?;
    if !json {
        let table = profile.map(|profile| format!("\n{profile}\n")).unwrap_or_default();
        return Ok(format!(
            "first call: {first:.3?}\nmedian of {runs} runs: {median:.3?}\n{table}"
        ));
    }
    let mut report = json!({"first_call": first.as_secs_f64(), "seconds": median.as_secs_f64()});
    let kernel = |KernelTime { label, launches, time, bytes, .. }: &KernelTime| {
        let seconds = time.as_secs_f64();
        json!({"kernel": label.trim(), "launches": launches, "seconds": seconds, "bytes": bytes})
    };
    if let Some(profile) = profile {
        report["kernels"] = profile.kernels.iter().map(kernel).collect();
    }
    Ok(format!("{report}\n"))
}

fn execute(Options { command, device }: Options) -> Result<()> {
    let device = match device {
        None => Device::default(),
        Some(Backend::Cpu) => Device::cpu(),
        Some(Backend::Gpu) => Device::gpu()?,
        Some(Backend::Reference) => Device::reference(),
    };
    let text = match command {
        Command::Devices => devices(),
        Command::Run { call, out } => run(&call, out, device),
        Command::Show { program, stage } => show(Module::load(program)?, stage, device),
        Command::Bench { call, json, kernels } => bench(&call, json, kernels, device),
    };
    match io::stdout().write_all(text?.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn main() -> ExitCode {
    let Err(error) = execute(Options::parse()) else { return ExitCode::SUCCESS };
    match error.downcast_ref::<Failure>() {
        // Its line of Rust would mean nothing to someone at a shell.
        Some(failure) => eprintln!("error: {}", failure.message()),
        None => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}
