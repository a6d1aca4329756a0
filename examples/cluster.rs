//! Data-parallel training, and the minimum of a 3-D field with its location, over the processes of
//! an MPI job. Each process checks both against what it computes alone from all the data.
//!
//! `cargo build --features mpi --example cluster && mpirun -n 4 target/debug/examples/cluster`

use anyhow::{Result, ensure};
use traxis::prelude::*;
use traxis::{Cluster, random};

/// The devices of each process, and its lanes.
const DEVICES: usize = 2;
const LANES: usize = 4;
const STEPS: usize = 50;

/// The part of `x` that is this process's. A real job would load only that.
fn own_part(x: &Array, cluster: &Cluster) -> Array {
    let start = cluster.rank() * LANES;
    x.slice_axis(0, start..start + LANES)
}

/// One step of gradient descent on a linear model, from one lane's minibatch.
fn step(weights: Array, x: Array, y: Array) -> (Array, Array) {
    let loss = |weights: Array| (x.matmul(weights) - &y).square().mean(..);
    let (loss, slope) = value_and_grad(loss).call(&weights);
    (weights - 0.1 * pmean(slope, "batch"), pmean(loss, "batch"))
}

fn train(cluster: &Cluster, devices: &[Device]) -> Result<()> {
    let x = random::normal(random::key(0), [cluster.size() * LANES, 32, 8], DType::F32);
    let y = x.matmul(linspace(-1.0, 1.0, 8));
    let (in_axes, start) = ((None, 0, 0), zeros([8], DType::F32));
    let alone = jit(vmap(step).in_axes(in_axes).out_axes(None));
    let together = jit(pmap(step).in_axes(in_axes).out_axes(None).devices(devices).across(cluster));

    let (own_x, own_y) = shard(&(own_part(&x, cluster), own_part(&y, cluster)), devices, 0);
    let (mut weights, mut expected) = (replicate(&start, devices), start);
    let (before, mut loss) = (devices[1].traffic(), Array::from(0.0));
    for _ in 0..STEPS {
        (weights, loss) = together.try_call((&weights, &own_x, &own_y))?;
        expected = alone.try_call((&expected, &x, &y))?.0;
    }
    let moved = devices[1].traffic() - before;
    let error = (weights - expected).abs().max(..).item::<f32>()?;
    ensure!(error < 1e-5, "the weights differ from one process's by {error}");
    if cluster.rank() == 0 {
        println!("loss {:.2e} after {STEPS} steps; {moved:?}", loss.item::<f32>()?);
    }
    Ok(())
}

fn locate_minimum(cluster: &Cluster, devices: &[Device]) -> Result<()> {
    let field = random::normal(random::key(1), [cluster.size() * LANES, 64, 64], DType::F32);
    let lowest = |plane: Array| (pmin(&plane, ("z", 0, 1)), pargmin(&plane, ("z", 0, 1)));
    let search = pmap(lowest).out_axes(None).devices(devices).across(cluster);
    let (value, index) = search.try_call(own_part(&field, cluster))?;

    let found = (value.item::<f32>()?, index.item::<i32>()?);
    let expected = (field.min(..).item::<f32>()?, field.argmin(..).item::<i32>()?);
    ensure!(found == expected, "found {found:?}, but one process finds {expected:?}");
    if cluster.rank() == 0 {
        let (value, index) = found;
        println!("minimum {value} at ({}, {}, {})", index / 4096, index / 64 % 64, index % 64);
    }
    Ok(())
}

fn main() -> Result<()> {
    let cluster = Cluster::join()?;
    let devices = Device::default().logical(DEVICES)?;
    train(&cluster, &devices)?;
    locate_minimum(&cluster, &devices)
}
