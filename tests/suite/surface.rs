//! The ways that Rust programs write functions and trees. That these compile is half the test.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use traxis::prelude::*;

use crate::support::*;

cases!(
    parameters_by_value_or_reference,
    trees_of_every_kind,
    wrappers_can_be_borrowed_and_boxed,
    operators_and_folds,
    the_readme_shows_its_graph
);

#[derive(Clone, Debug, PartialEq, Tree)]
struct Layer {
    weights: Array,
    bias: Option<Array>,
    #[tree(static)]
    gain: f64,
}

#[derive(Debug, PartialEq, Tree)]
enum Optimiser<T> {
    Plain,
    Momentum(T, #[tree(static)] String),
    Adam { moments: [T; 2] },
}

/// The names that the derive makes up must not be confused by a type from another macro.
macro_rules! holder {
    ($leaf:ident, $constant:ident) => {
        #[derive(Debug, PartialEq, Tree)]
        struct Holder($leaf, #[tree(static)] $constant);
    };
}

holder!(Array, char);

fn forward(layer: &Layer, x: &Array) -> Array {
    (&layer.weights * x + layer.bias.clone().unwrap_or(0.into())) * layer.gain
}

fn parameters_by_value_or_reference() -> Result<()> {
    let (layer, x) = (
        Layer { weights: Array::from([1.0f32, 2.0]), bias: None, gain: 2.0 },
        Array::from([3.0f32, 4.0]),
    );
    assert_elements(jit(forward).call((&layer, &x)), [6.0f32, 16.0]);
    assert_elements(vmap(forward).in_axes((0, None)).call((layer.clone(), 0.5)), [1.0f32, 2.0]);
    assert_elements(
        jit(|layer: &Layer, x: Array, n: Static<usize>| forward(layer, &x) * *n).call((
            &layer,
            x.clone(),
            Static(2),
        )),
        [12.0f32, 32.0],
    );
    let five = |a: &Array, b: &Array, c: &Array, d: &Array, e: &Array| a + b + c + d + e;
    assert_elements(jit(five).call((&x, 1, 2usize, 3.0f32, true)), [10.0f32, 11.0]);
    assert_elements(jit(|| iota([2], 0, DType::U32)).call(()), [0u32, 1]);

    let checked = jit(|x: Array| {
        ensure!(x.ndim() == 1, "want a vector");
        Ok(x.sum(0))
    });
    assert_elements(checked.call(&x), [7.0f32]);
    assert_error(checked.try_call(1.0), &["want a vector"]);
    Ok(())
}

fn trees_of_every_kind() -> Result<()> {
    let x = |n: i32| Array::from([n]);
    let tree = || {
        let optimisers = vec![
            Optimiser::Plain,
            Optimiser::Momentum(x(1), "fast".into()),
            Optimiser::Adam { moments: [x(2), x(3)] },
        ];
        let layer = Box::new(Layer { weights: x(4), bias: Some(x(5)), gain: 0.5 });
        (
            optimisers,
            IndexMap::from([("z".to_string(), x(6)), ("a".to_string(), x(7))]),
            BTreeMap::from([("z", x(8)), ("a", x(9))]),
            layer,
            (),
            Static('c'),
            Holder(x(10), 'd'),
        )
    };
    fn identity<T: Tree>(tree: T) -> T {
        tree
    }
    assert_eq!(jit(vmap(identity)).call(tree()), tree());
    assert_elements(jit(|all: Vec<Array>| all.iter().sum::<Array>()).call(&[x(1), x(2)][..]), [3]);
    Ok(())
}

fn wrappers_can_be_borrowed_and_boxed() -> Result<()> {
    struct Model {
        step: Boxed<(Array, Array), Array, Array>,
    }
    static DOUBLE: LazyLock<Boxed<Array, Array>> = LazyLock::new(|| jit(|x: Array| x * 2).boxed());

    let model = Model { step: jit(|x: &Array, y: &Array| DOUBLE.call(x) + y).boxed() };
    let x = Array::from([1, 2]);
    assert_elements(vmap(&model.step).call((&x, &x)), [3, 6]);
    assert_elements(jit(vmap(model.step.clone()).in_axes((None, 0))).call((10, &x)), [21, 22]);
    Ok(())
}

fn operators_and_folds() -> Result<()> {
    let mut x = Array::from([1.0f32, 4.0]);
    assert_elements((4.0 * &x).sqrt(), [2.0f32, 4.0]);
    assert_elements((1 - &x).abs(), [0.0f32, 3.0]);
    x += &x.clone();
    x /= x.size();
    x -= 1;
    assert_elements(&x, [0.0f32, 3.0]);
    assert_elements([&x, &x].into_iter().product::<Array>(), [0.0f32, 9.0]);
    assert_eq!(std::iter::empty::<Array>().sum::<Array>().item::<i32>()?, 0);
    Ok(())
}

fn the_readme_shows_its_graph() -> Result<()> {
    let winner = vmap(|x| pargmax(x, "i")).axis_name("i").out_axes(None);
    let graph = winner.trace(zeros([3, 2], DType::F32))?.to_string();
    assert!(include_str!("../../README.md").replace('\r', "").contains(&graph), "{graph}");
    Ok(())
}
