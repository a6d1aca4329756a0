//! How the time of each stage grows with the length of a program.

use anyhow::{Context, Result, ensure};
use traxis::graph::simplify;
use traxis::prelude::*;

use crate::usage::processor_seconds;

/// A function of `f32[32]`, made of a given number of steps.
type Program = fn(Array, usize) -> Array;

/// Each kind, with the equations in one of its steps.
const KINDS: &[(&str, usize, Program)] = &[
    ("chain", 2, |x, steps| (0..steps).fold(x, |x, step| x * 0.5 + step as f64)),
    ("fan", 2, |x, steps| (0..steps).map(|step| &x * step as f64).sum()),
    ("reuse", 3, |x, steps| {
        let parts = Vec::from_iter((0..steps).map(|step| &x + step as f64));
        parts.iter().chain(parts.iter().rev()).fold(x, |x, part| x.maximum(part)) - &parts[0]
    }),
    ("reductions", 3, |x, steps| (0..steps).fold(x, |x, _| &x - x.sum(0) * 0.01)),
    ("movements", 4, |x, steps| (0..steps).fold(x, |x, _| x.reshape([4, 8]).t().ravel() * -1)),
    ("stack", 2, |x, steps| stack((0..steps).map(|step| &x + step as f64), 0).max(0)),
    ("updates", 1, |x, steps| (0..steps).fold(x, |x, step| x.at(step % 32).add(1))),
    ("products", 3, |x, steps| {
        let w = x.expand_dims(0) * x.expand_dims(1);
        (0..steps).fold(x, |x, _| (w.matmul(x) * 0.1).tanh())
    }),
    ("branches", 8, |x, steps| {
        (0..steps).fold(x, |x, _| cond(x.slice(s![0]).gt(0), || &x - 1, || &x * -0.5))
    }),
    ("loops", 4, |x, steps| {
        (0..steps).fold(x, |x, _| scan(|sum: Array, y| (&sum * 0.5 + y, sum), 0.0, x).1)
    }),
];

const STAGES: [&str; 7] = ["trace", "simplify", "vmap", "pmap", "jvp", "grad", "compile"];

/// The equations of the program, and the seconds of each stage.
fn measure(program: Program, steps: usize) -> Result<(usize, Vec<f64>)> {
    let x = linspace(-1, 1, 32);
    let batch = stack([&x, &x], 0);
    // The transforms start from this function's one trace.
    let f = jit(|x: Array| program(x, steps));
    let mut marks = vec![processor_seconds()?];
    let mut lap = || processor_seconds().map(|now| marks.push(now));
    let graph = f.trace(&x)?;
    lap()?;
    simplify(&graph).and(lap())?;
    vmap(&f).trace(&batch).and(lap())?;
    pmap(&f).devices(Device::default().logical(2)?).trace(&batch).and(lap())?;
    (|x: Array| jvp(&f, &x, &x)).trace(&x).and(lap())?;
    grad(|x: Array| f.call(x).sum(0)).trace(&x).and(lap())?;
    f.try_call(&x)?.wait().and(lap())?;
    let count = std::cell::Cell::new(0);
    graph.find(&|_| count.replace(count.get() + 1) == usize::MAX);
    Ok((count.get(), marks.windows(2).map(|pair| pair[1] - pair[0]).collect()))
}

pub fn run(kinds: &[String], equations: usize) -> Result<()> {
    let is_known = |kind: &String| KINDS.iter().any(|(name, ..)| name == kind);
    ensure!(
        kinds.iter().all(is_known),
        "the kinds are {:?}",
        Vec::from_iter(KINDS.iter().map(|it| it.0))
    );
    println!("microseconds of processor time for each equation");
    println!("{:12}{:>10}{}", "kind", "equations", STAGES.map(|it| format!("{it:>10}")).concat());
    for &(name, size, program) in KINDS {
        if !kinds.is_empty() && !kinds.iter().any(|kind| kind == name) {
            continue;
        }
        for equations in [equations / 8, equations] {
            let (count, seconds) = measure(program, equations / size).context(name)?;
            let cells = seconds.iter().map(|time| format!("{:10.1}", time * 1e6 / count as f64));
            println!("{name:12}{count:10}{}", String::from_iter(cells));
        }
    }
    Ok(())
}
