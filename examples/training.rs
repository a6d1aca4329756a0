//! Trains a classifier with each example's gradient clipped, so that no example weighs too much.
//! It saves a checkpoint as it goes. Stop it and run it again, and it carries on from there.
//!
//! `cargo run --release --example training -- [--steps 3000] [--checkpoint training.safetensors]`

use std::f64::consts::TAU;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use indicatif::ProgressBar;
use traxis::prelude::*;
use traxis::{files, nn, random, tree};

const CLASSES: usize = 3;
const BATCH: usize = 128;
const MAX_NORM: f64 = 1.0;
const SAVE_EVERY: i32 = 100;

/// Trains a classifier of spirals, with clipped per-example gradients.
#[derive(Parser)]
struct Options {
    /// The step to stop at
    #[arg(long, default_value_t = 3000)]
    steps: u16,
    #[arg(long, default_value = "training.safetensors")]
    checkpoint: PathBuf,
}

#[derive(Debug, PartialEq, Tree)]
struct Layer {
    weights: Array,
    bias: Array,
}

type Network = Vec<Layer>;

/// All that a checkpoint holds. Each minibatch follows from the step, so no random state is saved.
#[derive(Debug, PartialEq, Tree)]
struct State {
    step: Array,
    network: Network,
    velocity: Network,
}

fn initial_state() -> State {
    let layer = |(index, [inputs, outputs]): (usize, [usize; 2])| Layer {
        weights: random::normal(random::key(index), [inputs, outputs], DType::F32)
            * (2.0 / inputs as f64).sqrt(),
        bias: zeros([outputs], DType::F32),
    };
    let network = [[2, 64], [64, 64], [64, CLASSES]].into_iter().enumerate().map(layer).collect();
    State { step: zeros([], DType::I32), velocity: tree::map(&network, Array::zeros_like), network }
}

/// One point on an arm of a spiral, and the number of that arm.
fn example(key: Array) -> (Array, Array) {
    let [for_label, for_radius, for_noise] = random::split_n(key);
    let label = random::randint(for_label, 0, CLASSES, [], DType::I32);
    let radius = random::uniform_between(for_radius, 0.2, 2, [], DType::F32);
    let angle = TAU * &label / CLASSES + 3 * &radius;
    let noise = 0.05 * random::normal(for_noise, [2], DType::F32);
    (radius * stack([angle.cos(), angle.sin()], 0) + noise, label)
}

fn logits(network: &Network, point: Array) -> Array {
    let dense = |layer: &Layer, x: Array| x.matmul(&layer.weights) + &layer.bias;
    network[1..].iter().fold(dense(&network[0], point), |x, layer| dense(layer, nn::relu(x)))
}

fn norm(network: &Network) -> Array {
    tree::leaves(network).iter().map(|leaf| leaf.square().sum(..)).sum::<Array>().sqrt()
}

/// One example's gradient, scaled down to `MAX_NORM` if it is longer.
fn clipped_gradient(network: &Network, (point, label): (Array, Array)) -> Network {
    let loss = |network: &Network| nn::cross_entropy(logits(network, point.clone()), &label);
    let gradient = grad(loss).call(network);
    let scale = (MAX_NORM / norm(&gradient)).minimum(1);
    tree::map(&gradient, |leaf| leaf * &scale)
}

fn step(state: State) -> State {
    let mean_gradient = |key: Array| {
        tree::map(&clipped_gradient(&state.network, example(key)), |leaf| pmean(leaf, "example"))
    };
    let keys = random::split(random::fold_in(random::key(100), &state.step), BATCH);
    let gradient = vmap(mean_gradient).out_axes(None).call(keys);
    let velocity = tree::zip([&state.velocity, &gradient], |[v, g]| 0.9 * v + g);
    let network = tree::zip([&state.network, &velocity], |[w, v]| w - 0.1 * v);
    State { step: state.step + 1, network, velocity }
}

/// Trains up to step `last`, from the checkpoint if there is one.
fn train(checkpoint: &Path, last: u16) -> Result<State> {
    let mut state = initial_state();
    if checkpoint.exists() {
        state = files::load_tree(checkpoint, &state)?;
        println!("resuming from step {}", state.step);
    }
    let (first, step) = (state.step.item::<i32>()?, jit(step));
    let bar = ProgressBar::new(last.into()).with_position(first as u64);
    for done in first + 1..=last.into() {
        state = step.try_call(state)?;
        if done % SAVE_EVERY == 0 || done == i32::from(last) {
            files::save_tree(checkpoint, &state)?;
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(state)
}

/// The share of new examples that the network gets right.
fn accuracy(network: &Network) -> Result<f32> {
    let (points, labels) = vmap(example).call(random::split(random::key(200), 2000));
    logits(network, points).argmax(-1).eq(labels).mean(..).item()
}

fn main() -> Result<()> {
    let options = Options::parse();
    let state = train(&options.checkpoint, options.steps)?;
    println!("accuracy {:.1}% at step {}", 100.0 * accuracy(&state.network)?, state.step);
    Ok(())
}

#[test]
fn a_resumed_run_learns_and_equals_an_unbroken_one() -> Result<()> {
    let path =
        |name| std::env::temp_dir().join(format!("{name}-{}.safetensors", std::process::id()));
    let (broken, unbroken) = (path("broken"), path("unbroken"));
    train(&broken, 130)?;
    assert_eq!(train(&broken, 0)?.step.item::<i32>()?, 130);
    let resumed = train(&broken, 300)?;
    assert_eq!(resumed, train(&unbroken, 300)?);
    assert!(accuracy(&resumed.network)? > 0.95);
    Ok([broken, unbroken].iter().try_for_each(std::fs::remove_file)?)
}

#[test]
fn an_outlier_is_clipped() -> Result<()> {
    let network = initial_state().network;
    let point = Array::from([1000.0f32, -1000.0]);
    let least_likely = logits(&network, point.clone()).argmin(0);
    let length = norm(&clipped_gradient(&network, (point, least_likely)));
    assert!(length.is_close(MAX_NORM, 1e-5, 0.0).item::<bool>()?);
    Ok(())
}
