//! Simulates an ensemble of noisy epidemics by `vmap` of `scan`, fits their contact rate to case
//! counts by `grad` through the whole simulation, and plots the result.
//!
//! `cargo run --release --example ensemble -- [--members 2000] [--out ensemble.svg]`

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use indicatif::ProgressIterator;
use poloto::build::plot;
use traxis::prelude::*;
use traxis::random;

const DAYS: usize = 120;
const RECOVERY_RATE: f64 = 0.1;
const TRUE_RATE: f32 = 0.3;
const FIRST_GUESS: f32 = 0.2;

/// Fits the contact rate of an ensemble of epidemics.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 2000)]
    members: usize,
    #[arg(long, default_value = "ensemble.svg")]
    out: PathBuf,
}

/// The share of people who are ill on each day of one epidemic, in which contacts vary by the day.
fn epidemic(rate: Array, key: Array) -> Array {
    let day = |(susceptible, ill): (Array, Array), noise: Array| {
        let cases = -&susceptible * (-&rate * (0.5 * noise).exp() * &ill).expm1();
        ((susceptible - &cases, (1.0 - RECOVERY_RATE) * &ill + cases), ill)
    };
    scan(day, (0.999, 0.001), random::normal(key, [DAYS], DType::F32)).1
}

/// `[member, day]`. The seed fixes the noise, so this is a smooth function of the rate.
fn ensemble(rate: impl Into<Array>, members: usize, seed: u32) -> Array {
    vmap(epidemic).in_axes((None, 0)).call((rate.into(), random::split(random::key(seed), members)))
}

/// Stands in for data: the mean over 50 towns, each day counted with an error of 10%.
fn observations() -> Array {
    let errors = random::normal(random::key(1), [DAYS], DType::F32);
    ensemble(TRUE_RATE, 50, 2).mean(0) * (1 + 0.1 * errors)
}

fn fit(observed: &Array, members: usize) -> Result<f32> {
    let loss =
        |rate: Array| (ensemble(rate, members, 0).mean(0) / observed).log().square().mean(..);
    let descend = jit(|rate: Array| &rate - 0.001 * grad(loss).call(&rate));
    (0..100).progress().fold(Array::scalar(FIRST_GUESS), |rate, _| descend.call(rate)).item()
}

fn svg(observed: &Array, rate: f32, members: usize) -> Result<String> {
    let points = |shares: Array| -> Result<Vec<[f64; 2]>> {
        let days = (100 * shares).to_vec::<f32>()?.into_iter().enumerate();
        Ok(days.map(|(day, percent)| [day as f64, percent.into()]).collect())
    };
    let fitted = ensemble(rate, members, 0);
    let plots = poloto::plots!(
        plot("observed").scatter(points(observed.clone())?),
        plot("first guess").line(points(ensemble(FIRST_GUESS, members, 0).mean(0))?),
        plot("fitted mean").line(points(fitted.mean(0))?),
        plot("5% quantile").line(points(fitted.quantile(0.05, 0))?),
        plot("95% quantile").line(points(fitted.quantile(0.95, 0))?)
    );
    let labels = (format!("{members} epidemics at the rate {rate:.3}"), "day", "% ill");
    let frame = poloto::frame_build().data(plots).build_and_label(labels);
    Ok(frame.append_to(poloto::header().light_theme()).render_string()?)
}

fn main() -> Result<()> {
    let (options, observed) = (Options::parse(), observations());
    let rate = fit(&observed, options.members)?;
    std::fs::write(&options.out, svg(&observed, rate, options.members)?)?;
    println!("fitted the rate {rate:.4}, which is truly {TRUE_RATE}");
    println!("wrote {}", options.out.display());
    Ok(())
}

#[test]
fn recovers_the_rate() -> Result<()> {
    let observed = observations();
    let rate = fit(&observed, 200)?;
    assert!((rate - TRUE_RATE).abs() < 0.01, "fitted {rate}");
    assert!(svg(&observed, rate, 200)?.contains("95% quantile"));
    Ok(())
}
