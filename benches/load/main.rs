//! Checks that the library holds up under load, and prints what that took. It reads Linux's `/proc`.
//!
//! `cargo bench --bench load -- service|shapes|growth`, on the device of `TRAXIS_DEVICE`.

mod growth;
mod service;
mod usage;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use traxis::Counts;
use traxis::prelude::*;

#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    scenario: Scenario,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Scenario {
    /// Threads call shared functions, some with bad input, and every result is checked
    Service {
        #[arg(long, default_value_t = 8)]
        threads: usize,
        #[arg(long, default_value_t = 180)]
        seconds: u64,
    },
    /// Calls go round many shapes, and memory must stop growing
    Shapes {
        #[arg(long, default_value_t = 100_000)]
        calls: usize,
        #[arg(long, default_value_t = 5000)]
        shapes: usize,
    },
    /// Times each stage on long programs, against programs an eighth as long
    Growth {
        /// Kinds of program (default: all)
        kinds: Vec<String>,
        #[arg(long, default_value_t = 1_000_000)]
        equations: usize,
    },
}

fn serve(threads: usize, seconds: u64) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(seconds);
    let requests = service::run(threads, |_| Instant::now() < end)?;
    println!("{requests} requests on {threads} threads in {seconds} s; {}", usage::Memory::now()?);
    Ok(())
}

fn shapes(calls: usize, shapes: usize) -> Result<()> {
    let function = jit(|x: Array| (&x - x.min(0)).sum(0));
    let mut readings = Vec::new();
    for call in 0..calls {
        // Every other round is eager, which has caches of its own.
        let (length, round) = (1 + call % shapes, call / shapes);
        let x = Array::from_iter(0..length as i32);
        let total = if round % 2 == 0 { function.call(x) } else { x.sum(0) };
        ensure!(total.item::<i32>()? as usize == length * (length - 1) / 2, "wrong at {length}");
        if length == shapes {
            readings.push(usage::Memory::now()?);
            let compilations = Counts::process().compilations;
            println!("{:7} calls, {compilations:6} compilations; {}", call + 1, readings[round]);
        }
    }
    let (early, late) = readings.split_at(readings.len() / 2);
    for part in [|it: &usage::Memory| it.resident, |it: &usage::Memory| it.code] {
        let [early, late] = [early, late].map(|half| half.iter().map(part).max().unwrap_or(0));
        ensure!(late <= early + early / 10, "memory grew from {early} to {late} bytes");
    }
    Ok(())
}

fn main() -> Result<()> {
    match Options::parse().scenario {
        Scenario::Service { threads, seconds } => serve(threads, seconds),
        Scenario::Shapes { calls, shapes: count } => shapes(calls, count),
        Scenario::Growth { kinds, equations } => {
            let thread = std::thread::Builder::new().stack_size(2 << 20);
            thread.spawn(move || growth::run(&kinds, equations))?.join().expect("no panic")
        }
    }
}
