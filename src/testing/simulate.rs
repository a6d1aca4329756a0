//! The lane-by-lane simulator.

use anyhow::{Result, ensure};
use traxis_lowering::{Buffer, Device, Value};
use traxis_primitives::{NamedAxis, Shape, Tensor, Type, interpret_lanes};

use crate::array::Abstract;
use crate::trace::{self, Body, MapScope, Traced};
use crate::tree::Flat;
use crate::{Argument, Array, Function};

/// What `function` gives in each lane of the maps `axes`, which are listed as (name, size).
///
/// Every leaf of `arguments` starts with one axis for each map, and so does every leaf of the
/// result.
///
/// ```
/// # use traxis::{prelude::*, testing::simulate};
/// let x = Array::from([[1, 2], [3, 4]]);
/// let totals = simulate(|x: Array| psum(x, "j"), &[("i", 2), ("j", 2)], &x)?;
/// assert_eq!(totals.to_vec::<i32>()?, [3, 3, 7, 7]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn simulate<F: Function<M>, M>(
    function: F,
    axes: &[(&str, usize)],
    arguments: impl Argument<Tree = F::Input>,
) -> Result<F::Output> {
    let axes: Vec<_> = axes.iter().map(|&(name, size)| (Some(name), size)).collect();
    trace::enter(|| {
        Ok(simulate_flat(&|x| function.apply(x), &axes, &Flat::of(&arguments))?.into_tree())
    })
}

pub(super) fn simulate_flat(
    function: Body<'_>,
    axes: &[(Option<&str>, usize)],
    arguments: &Flat,
) -> Result<Flat> {
    let sizes: Shape = axes.iter().map(|(_, size)| *size).collect();
    let lanes: usize = sizes.iter().product();
    let lane = |Abstract { ty, weak }| {
        ensure!(
            ty.shape.starts_with(&sizes),
            "{ty} does not start with the axes of the maps, {sizes:?}"
        );
        Ok(Abstract { ty: Type::new(ty.dtype, &ty.shape[sizes.len()..]), weak })
    };
    let leaves = arguments.abstracts()?.into_iter().map(lane).collect::<Result<Vec<_>>>()?;
    let scopes = axes.iter().map(|&(name, size)| MapScope::new(name.map(Into::into), size, None));
    let Traced { graph, closure, maps } =
        trace::trace(&arguments.structure, &leaves, scopes.collect::<Result<_>>()?, &|x| {
            function(x)?.narrowed()
        })?;

    let read = |arrays: &[Array]| {
        arrays.iter().map(|x| x.value()?.to_tensor()).collect::<Result<Vec<Tensor>>>()
    };
    let (captures, stacks) = (read(&closure.captures)?, read(&arguments.leaves)?);
    let inputs = |lane: usize| {
        let own = stacks
            .iter()
            .zip(&leaves)
            .map(|(all, leaf)| all.reshape(&leaf.ty.with_axis(0, lanes).shape).index_axis(0, lane));
        captures.iter().cloned().chain(own).collect()
    };
    let axes: Vec<NamedAxis> = maps.iter().map(MapScope::axis).collect();
    let results = interpret_lanes(&graph, &axes, (0..lanes).map(inputs).collect())?;

    let stack = |(output, ty): (usize, Type)| {
        let ty = Type { shape: sizes.iter().chain(&ty.shape).copied().collect(), ..ty };
        let all = Tensor::new(
            &ty,
            results.iter().flat_map(|lane| lane[output].elements().iter().copied()),
        );
        Ok(Array::concrete(Value::Buffer(Buffer::from_tensor(&all, Device::default())?), false))
    };
    closure.result(graph.output_types().into_iter().enumerate().map(stack).collect::<Result<_>>()?)
}
