//! One suite for every device. Each case runs on the reference, the CPU by each instruction
//! selector, and wgpu. It has a process of its own with `TRAXIS_DEVICE` set, so cases are written as
//! users write programs.
//!
//! As `minimal` it runs on wgpu again, with WebGPU's default limits and no optional feature.
//!
//! With no adapter the GPU cases are ignored, unless `TRAXIS_REQUIRE_GPU=1`. With
//! `TRAXIS_TEST_GUARD` set to `before` or `after`, every host buffer has a guard page at that end.

use std::env;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Failed, Trial};
use traxis::Device;
use traxis_lowering::Guard;

type Case = (&'static str, fn() -> anyhow::Result<()>);

/// Lists a module's cases. One that is left out is dead code, which the lints refuse.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[crate::Case] = &[$((concat!(module_path!(), "::", stringify!($case)), $case)),*];
    };
}

mod accuracy;
mod arrays;
mod bad_input;
mod caches;
mod control;
mod dense;
mod derivatives;
mod einsum;
mod faults;
mod files;
mod fusion;
mod gpu_kernels;
#[cfg(feature = "gpu")]
mod gpu_sharing;
#[cfg(feature = "gpu")]
mod gpu_workloads;
mod graphs;
mod imports;
mod indexing;
mod linalg;
mod load;
mod maps;
mod maths;
mod numpy;
mod op_table;
mod order;
mod profiles;
mod random;
mod random_programs;
mod reductions;
mod shards;
mod stablehlo;
mod states;
mod support;
mod surface;
mod sweep;
mod threads;
mod traps;
mod vectors;
mod windows;

const MODULES: &[&[Case]] = &[
    accuracy::CASES,
    arrays::CASES,
    bad_input::CASES,
    caches::CASES,
    control::CASES,
    dense::CASES,
    derivatives::CASES,
    einsum::CASES,
    files::CASES,
    faults::CASES,
    fusion::CASES,
    gpu_kernels::CASES,
    #[cfg(feature = "gpu")]
    gpu_sharing::CASES,
    #[cfg(feature = "gpu")]
    gpu_workloads::CASES,
    graphs::CASES,
    imports::CASES,
    indexing::CASES,
    linalg::CASES,
    load::CASES,
    maps::CASES,
    maths::CASES,
    numpy::CASES,
    op_table::CASES,
    order::CASES,
    profiles::CASES,
    random::CASES,
    random_programs::CASES,
    reductions::CASES,
    shards::CASES,
    stablehlo::CASES,
    states::CASES,
    surface::CASES,
    sweep::CASES,
    threads::CASES,
    traps::CASES,
    vectors::CASES,
    windows::CASES,
];

/// Names the one case that a child process runs.
const CASE: &str = "TRAXIS_TEST_CASE";

/// The command that runs `case` alone.
fn child(case: &str) -> std::io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env(CASE, case);
    Ok(command)
}

fn run(case: &str, device: &str) -> Result<(), Failed> {
    let mut child = child(case)?;
    child.env("TRAXIS_DEVICE", device).env("TRAXIS_PORTABLE", "0");
    match device {
        "portable" => child.env("TRAXIS_DEVICE", "cpu").env("TRAXIS_PORTABLE", "1"),
        "minimal" => child.env("TRAXIS_DEVICE", "gpu").env("TRAXIS_GPU_LIMITS", "webgpu"),
        _ => &mut child,
    };
    let output = child.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(()) } else { Err(format!("{}\n{text}", output.status).into()) }
}

fn main() -> anyhow::Result<ExitCode> {
    let cases = || MODULES.iter().copied().flatten();
    if let Ok(wanted) = env::var(CASE) {
        let (_, case) = cases().find(|(name, _)| *name == wanted).expect("a known case");
        let side = env::var("TRAXIS_TEST_GUARD").ok();
        Guard::set(side.map(|side| if side == "before" { Guard::Before } else { Guard::After }));
        return case().map(|()| ExitCode::SUCCESS);
    }
    let runs_gpu =
        env::var("TRAXIS_REQUIRE_GPU").is_ok_and(|value| value == "1") || Device::gpu().is_ok();
    let trials =
        ["reference", "cpu", "portable", "gpu", "minimal"].into_iter().flat_map(|device| {
            cases().map(move |&(case, _)| {
                Trial::test(case.replacen("suite", device, 1), move || run(case, device))
                    .with_ignored_flag(!runs_gpu && matches!(device, "gpu" | "minimal"))
            })
        });
    Ok(libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code())
}
