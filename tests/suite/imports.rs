//! Programs as JAX prints them, against JAX's results, and the operations that it never prints.
//! `data/programs.py` writes the former.

use std::path::Path;

use anyhow::{Context, Result};
use traxis::files::load_named;
use traxis::prelude::*;
use traxis::stablehlo::Module;
use traxis::testing::check_close;

use crate::support::*;

cases!(
    factorisations_agree_with_jax,
    sharded_programs_agree_with_jax,
    other_operations_agree_with_jax,
    rounding_is_that_of_the_text,
    idioms_are_recovered,
    replicas_take_stacked_arguments,
    tuples_are_their_leaves,
    batch_norm_has_its_gradient
);

/// Runs a program of the folder `data`, and gives it with its results, each beside JAX's.
fn run(name: &str) -> Result<(Module, Vec<(Array, Array)>)> {
    let path = Path::new("tests/suite/data").join(name);
    let (module, arrays) =
        (Module::load(path.with_extension("mlir"))?, load_named(path.with_extension("npz"))?);
    let mut inputs: Vec<Array> = arrays.into_values().collect();
    let expected = inputs.split_off(module.graph().inputs().len());
    let results = module.try_call(inputs)?;
    assert_eq!(results.len(), expected.len());
    Ok((module, results.into_iter().zip(expected).collect()))
}

fn agrees(name: &str) -> Result<Module> {
    let (module, results) = run(name)?;
    for (index, (actual, expected)) in results.into_iter().enumerate() {
        check_close(actual, expected).with_context(|| format!("result {index} of {name}"))?;
    }
    Ok(module)
}

fn factorisations_agree_with_jax() -> Result<()> {
    ["linalg_cpu", "linalg_cuda", "linalg_tpu"].into_iter().try_for_each(|it| agrees(it).map(drop))
}

fn sharded_programs_agree_with_jax() -> Result<()> {
    agrees("pmap").and(agrees("shard_map")).map(drop)
}

fn other_operations_agree_with_jax() -> Result<()> {
    assert!(agrees("others")?.graph().to_string().contains("= cumsum["));
    if Device::default().supports(DType::U64) {
        agrees("bits")?;
    }
    Ok(())
}

fn rounding_is_that_of_the_text() -> Result<()> {
    // A GPU may round the product within a multiply-add.
    let exact = if Device::default().is_gpu() { 1 } else { 2 };
    run("rounding")?.1[..exact].iter().try_for_each(|(x, expected)| check_same(x, expected))
}

fn idioms_are_recovered() -> Result<()> {
    let graph = agrees("idioms")?.graph().to_string();
    for wanted in ["argmax[axes=(0,)", "argmin[axes=(0, 1)", "out_axes=(1,)"] {
        assert!(graph.contains(wanted), "no {wanted} in {graph}");
    }
    let counts = ["u64", "= scan[", "= transpose["].map(|part| graph.matches(part).count());
    assert_eq!(counts, [0, 1, 2], "{graph}");
    Ok(())
}

pub const REPLICAS: &str = r#"module attributes {mhlo.num_replicas = 4 : i32} {
  func.func @main(%x: tensor<i32>) -> (tensor<i32>, tensor<i32>, tensor<ui32>) {
    %0 = "stablehlo.all_reduce"(%x) <{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.xor %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    %1 = "stablehlo.collective_broadcast"(%x) <{replica_groups = dense<[[2, 0], [1, 3]]> : tensor<2x2xi64>}> : (tensor<i32>) -> tensor<i32>
    %2 = stablehlo.replica_id : tensor<ui32>
    return %0, %1, %2 : tensor<i32>, tensor<i32>, tensor<ui32>
  }
}"#;

fn replicas_take_stacked_arguments() -> Result<()> {
    let results = Module::parse(REPLICAS)?.try_call(vec![Array::from([1, 2, 4, 9])])?;
    assert_elements(&results[0], [14; 4]);
    assert_elements(&results[1], [4, 2, 4, 2]);
    assert_elements(&results[2], [0u32, 1, 2, 3]);
    Ok(())
}

/// A loop that doubles one leaf of its state until that passes another, and then a scan.
pub const TUPLES: &str = r#"func.func @main(%t: tuple<tensor<i32>, tensor<i32>>, %xs: tensor<3xi32>) -> (tuple<tuple<tensor<i32>, tensor<i32>>, tensor<3xi32>>, tensor<i32>) {
  %0 = stablehlo.while(%s = %t) : tuple<tensor<i32>, tensor<i32>>
  cond {
    %a = stablehlo.get_tuple_element %s[0] : (tuple<tensor<i32>, tensor<i32>>) -> tensor<i32>
    %b = "stablehlo.get_tuple_element"(%s) <{index = 1 : i32}> : (tuple<tensor<i32>, tensor<i32>>) -> tensor<i32>
    %c = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  } do {
    %a = stablehlo.get_tuple_element %s[0] : (tuple<tensor<i32>, tensor<i32>>) -> tensor<i32>
    %b = stablehlo.get_tuple_element %t[1] : (tuple<tensor<i32>, tensor<i32>>) -> tensor<i32>
    %c = stablehlo.add %a, %a : tensor<i32>
    %d = stablehlo.tuple %c, %b : tuple<tensor<i32>, tensor<i32>>
    stablehlo.return %d : tuple<tensor<i32>, tensor<i32>>
  }
  %1 = stablehlo.get_tuple_element %0[0] : (tuple<tensor<i32>, tensor<i32>>) -> tensor<i32>
  %2:2 = chlo.scan(%xs) inits (%1) dimension=0 attributes {is_reverse = true} {
  ^bb0(%x: tensor<i32>, %rest: tensor<i32>):
    %next = stablehlo.subtract %rest, %x : tensor<i32>
    stablehlo.return %rest, %next : tensor<i32>, tensor<i32>
  } : (tensor<3xi32>, tensor<i32>) -> (tensor<3xi32>, tensor<i32>)
  %3 = stablehlo.tuple %0, %2#0 : tuple<tuple<tensor<i32>, tensor<i32>>, tensor<3xi32>>
  return %3, %2#1 : tuple<tuple<tensor<i32>, tensor<i32>>, tensor<3xi32>>, tensor<i32>
}"#;

fn tuples_are_their_leaves() -> Result<()> {
    let results =
        Module::parse(TUPLES)?.try_call(vec![3.into(), 20.into(), Array::from([1, 2, 4])])?;
    assert_elements(concatenate(results.iter().map(Array::ravel), 0), [24, 20, 18, 20, 24, 17]);
    Ok(())
}

pub const BATCH_NORM: &str = r#"func.func @main(%x: tensor<2x3xf32>, %scale: tensor<2xf32>, %offset: tensor<2xf32>, %seed: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>) {
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) <{epsilon = 1.000000e+00 : f32, feature_index = 0 : i64}> : (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>)
  %z = "stablehlo.batch_norm_inference"(%x, %scale, %offset, %mean, %variance) <{epsilon = 1.000000e+00 : f32, feature_index = 0 : i64}> : (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x3xf32>
  %g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %seed) <{epsilon = 1.000000e+00 : f32, feature_index = 0 : i64}> : (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>)
  return %y, %z, %g#0, %g#1, %g#2 : tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>, tensor<2xf32>, tensor<2xf32>
}"#;

fn batch_norm_has_its_gradient() -> Result<()> {
    let module = Module::parse(BATCH_NORM)?;
    let rows = |elements: [f32; 6]| Array::from(elements).reshape([2, 3]);
    let (x, seed) = (rows([0.0, 0.0, 6.0, 5.0, 5.0, 5.0]), rows([1.0, -2.0, 4.0, 0.5, 3.0, 1.0]));
    let operands = vec![x, Array::from([6.0f32, 2.0]), Array::from([1.0f32, 7.0])];
    let all = |operands: &[Array]| module.call([operands, std::slice::from_ref(&seed)].concat());
    let (results, expected) = (all(&operands), rows([-3.0, -3.0, 9.0, 7.0, 7.0, 7.0]));
    check_close(results[..2].to_vec(), vec![expected; 2])?;
    let gradients = grad(|x: Vec<Array>| (&all(&x)[0] * &seed).sum(..)).try_call(operands)?;
    check_close(results[2..].to_vec(), gradients)
}
