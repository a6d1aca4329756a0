//! The first programs a user writes, on the device that `TRAXIS_DEVICE` names.

use anyhow::Result;
use approx::assert_abs_diff_eq;
use ndarray::array;
use traxis::prelude::*;

fn scores() -> Array {
    Array::from(array![[1.0f32, 0.0], [0.0, 1.0], [0.0, 1.0], [1.0, 0.0]])
}

#[test]
fn every_lane_learns_the_winner() -> Result<()> {
    let winners = vmap(|x| pargmax(x, "i")).call(&scores());
    assert_eq!(winners.shape(), [4, 2]);
    assert_eq!(winners.to_vec::<i32>()?, [0, 1, 0, 1, 0, 1, 0, 1]);
    Ok(())
}

#[test]
fn a_vmapped_name_becomes_one_positional_reduction() -> Result<()> {
    let winner = vmap(|x| pargmax(x, "i")).axis_name("i").out_axes(None);
    let printed = "\
{ lambda ; a:f32[4,2]. let
    b:i32[2] = argmax[axes=(0,) index_dtype=i32] a
  in (b,) }";
    assert_eq!(winner.trace(&scores())?.to_string(), printed);
    Ok(())
}

#[test]
fn pmap_runs_the_collective_across_devices() -> Result<()> {
    let winner = pmap(|x| pargmax(x, "i"))
        .axis_name("i")
        .in_axes(1)
        .out_axes(None)
        .devices(Device::default().logical(2)?);
    assert_eq!(winner.call(&scores()).to_vec::<i32>()?, [0, 1, 1, 0]);
    Ok(())
}

#[test]
fn several_axes_give_a_flat_index_in_the_order_named() -> Result<()> {
    let x = Array::from(array![[3, 1, 0], [0, 5, 9]]);
    let both = |x: Array| (pargmin(&x, ["i", "j"]), pargmin(&x, ["j", "i"]));
    let inner = vmap(both).axis_name("j").out_axes(None);
    let (ij, ji) = vmap(inner).axis_name("i").out_axes(None).call(&x);
    assert_eq!((ij.item::<i32>()?, ji.item::<i32>()?), (2, 1));

    let mixed = vmap(|row| pargmax(row, ("i", 0))).axis_name("i").out_axes(None);
    assert_eq!(mixed.call(&x).item::<i32>()?, 5);
    Ok(())
}

#[test]
fn closures_capture_arrays_and_outer_lanes() -> Result<()> {
    let points = Array::from(array![[0.0f32, 0.0], [4.0, 4.0], [9.0, 0.0]]);
    let nearest = jit(vmap(|query: Array| {
        let closest = |point: Array| pargmin((&query - point).square().sum(..), "point");
        vmap(closest).axis_name("point").out_axes(None).call(&points)
    }));
    let queries = Array::from(array![[8.0f32, 1.0], [3.0, 3.0]]);
    assert_eq!(nearest.call(&queries).to_vec::<i32>()?, [2, 1]);
    Ok(())
}

#[test]
fn collectives_see_lanes_even_without_mapped_operands() -> Result<()> {
    let f = vmap(|x: Array, scale: Array| (&x / psum(&x, "i") * psum(scale, "i"), axis_index("i")));
    let (x, scale) = (Array::from(vec![1.0f32, 3.0]), Array::from(10.0f32));
    let (shares, lanes) = f.axis_name("i").in_axes((0, None)).call((&x, &scale));
    assert_abs_diff_eq!(shares, Array::from(vec![5.0f32, 15.0]), epsilon = 1e-5);
    assert_eq!(lanes.to_vec::<i32>()?, [0, 1]);
    Ok(())
}

#[test]
fn mistakes_are_errors_that_name_the_line() {
    let (x, y) = (Array::from(vec![1.0f32; 3]), Array::from(vec![1.0f32; 4]));
    let (add, line) = (|x: Array, y: Array| x + y, line!());
    let message = format!("{:#}", jit(add).try_call((&x, &y)).unwrap_err());
    for part in ["f32[3]", "f32[4]", &format!("{}:{line}", file!())] {
        assert!(message.contains(part), "{message}");
    }

    let typo = vmap(|x| pargmax(x, "bacth")).axis_name("batch");
    let message = format!("{:#}", typo.call(&x).to_vec::<i32>().unwrap_err());
    assert!(message.contains("bacth") && message.contains("batch"), "{message}");
}

#[test]
fn lanes_loop_for_as_long_as_each_needs() -> Result<()> {
    let double_past_ten = |x: Array| while_loop(|x: Array| x.lt(10), |x: Array| x * 2, x);
    let doubled = vmap(double_past_ten).call(&Array::from(vec![1, 3, 11]));
    assert_eq!(doubled.to_vec::<i32>()?, [16, 12, 11]);
    Ok(())
}

#[derive(Clone, Tree)]
struct Model {
    weights: Array,
    bias: Array,
}

fn loss(model: Model, x: Array) -> Array {
    (model.weights.matmul(x) + model.bias).square()
}

#[test]
fn per_example_gradients_of_a_struct() -> Result<()> {
    let model = Model { weights: Array::from(vec![1.0f32, 2.0]), bias: Array::from(1.0f32) };
    let gradients = jit(vmap(grad(loss)).in_axes((None, 0))).call((&model, &scores()));
    assert_eq!(gradients.weights.to_vec::<f32>()?, [4.0, 0.0, 0.0, 6.0, 0.0, 6.0, 4.0, 0.0]);
    assert_eq!(gradients.bias.to_vec::<f32>()?, [4.0, 6.0, 6.0, 4.0]);
    Ok(())
}
