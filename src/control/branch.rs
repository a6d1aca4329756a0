//! `cond` and `switch`.

use anyhow::{Result, ensure};
use traxis_primitives::ops::Cond;
use traxis_primitives::{Builder, DType, Graph, Scalar};

use super::{call, predicate, scalar, share_constants};
use crate::array::default_dtype;
use crate::function::Returned;
use crate::ops::common_dtype;
use crate::trace::{self, Traced, attempt};
use crate::tree::{Flat, Outline};
use crate::{Array, Tree};

/// The result of `if_true` or of `if_false`, as the bool scalar `condition` says. Both are traced,
/// and must give the same types; only the chosen one has any effect.
///
/// ```
/// # use traxis::prelude::*;
/// let collatz = vmap(|n: Array| cond((&n % 2).eq(0), || n.floor_div(2), || 3 * &n + 1));
/// assert_eq!(collatz.call(Array::from([6, 7])).to_vec::<i32>()?, [3, 22]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn cond<T: Tree, R: Returned<Tree = T>, S: Returned<Tree = T>>(
    condition: impl Into<Array>,
    if_true: impl Fn() -> R,
    if_false: impl Fn() -> S,
) -> T {
    attempt(|| {
        let index =
            predicate(&condition.into(), "the condition of `cond`")?.converted(DType::I32)?;
        let branch = |number, none| {
            if number == 1 { call(|()| if_true(), none) } else { call(|()| if_false(), none) }
        };
        branches(
            index,
            &["the false branch".into(), "the true branch".into()],
            &branch,
            Outline::of_flat::<T>,
        )
        .map(Flat::into_tree)
    })
}

/// The result of `branch(index)`, for an integer scalar `index`, which is clamped to `0..count`.
/// `branch` is traced once for each number.
///
/// ```
/// # use traxis::prelude::*;
/// let apply = vmap(|op: Array, x: Array| switch(op, 3, |op| [&x + 1, &x * 10, -&x][op].clone()));
/// assert_eq!(apply.call((Array::from([1, 7]), Array::from([5, 5]))).to_vec::<i32>()?, [50, -5]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn switch<R: Returned>(
    index: impl Into<Array>,
    count: usize,
    branch: impl Fn(usize) -> R,
) -> R::Tree {
    attempt(|| {
        ensure!(count > 0, "`switch` needs at least one branch");
        let index = scalar(&index.into(), "the index of `switch`", "integer", DType::is_integer)?;
        let index = index.at_least_32_bits()?;
        let names: Vec<String> = (0..count).map(|number| format!("branch {number}")).collect();
        let branch = |number, none| call(|()| branch(number), none);
        branches(
            index.clip(0, count - 1).astype(DType::I32),
            &names,
            &branch,
            Outline::of_flat::<R::Tree>,
        )
        .map(Flat::into_tree)
    })
}

fn branches(
    index: Array,
    names: &[String],
    branch: &dyn Fn(usize, Flat) -> Result<Flat>,
    outline: fn(Flat) -> Outline,
) -> Result<Flat> {
    // Rust numbers keep their precision until the other branches have said what type they take.
    let settle = |x: &Array| if x.as_literal().is_some() { Ok(x.clone()) } else { x.narrowed() };
    let trace = |number| {
        trace::trace(&Default::default(), &[], Vec::new(), &|none| {
            branch(number, none)?.try_map(settle)
        })
    };
    let traces = (0..names.len()).map(trace).collect::<Result<Vec<Traced>>>()?;

    let (first, first_types) = (&traces[0].closure, traces[0].graph.output_types());
    let paths = outline(first.placeholders()).paths("output");
    let mut results = vec![Vec::new(); first_types.len()];
    for (traced, name) in traces.iter().zip(names) {
        let is_alike = traced.closure.structure == first.structure;
        ensure!(
            is_alike,
            "{} and {name} give trees of different structure: {paths:?} and {:?}",
            names[0],
            outline(traced.closure.placeholders()).paths("output")
        );
        for (output, (mut ty, &weak)) in
            traced.graph.output_types().into_iter().zip(&traced.closure.weak).enumerate()
        {
            ty.dtype = if weak { default_dtype(ty.dtype) } else { ty.dtype };
            results[output].push((ty, weak, name));
        }
    }
    let unify = |(results, path): (&Vec<(traxis_primitives::Type, bool, &String)>, &String)| {
        let stand_ins: Vec<Array> = results
            .iter()
            .map(|(ty, weak, _)| Array::literal(Scalar::zero(ty.dtype)).with_weak(*weak))
            .collect();
        let (dtype, weak) = common_dtype(&stand_ins).unwrap_or((results[0].0.dtype, false));
        let (leader, _, leading) =
            results.iter().find(|(ty, ..)| ty.dtype == dtype).unwrap_or(&results[0]);
        for (ty, weak, name) in results {
            let fits = ty.shape == leader.shape && (*weak || ty.dtype == leader.dtype);
            ensure!(
                fits,
                "{path} is {leader} in {leading}, but {ty} in {name}; make them agree with `astype` or `broadcast_to`"
            );
        }
        Ok((dtype, weak))
    };
    let (dtypes, weak): (Vec<DType>, Vec<bool>) =
        results.iter().zip(&paths).map(unify).collect::<Result<_>>()?;

    let (constants, graphs) = share_constants(&traces.iter().collect::<Vec<_>>())?;
    let convert = |graph: &Graph| {
        Builder::new(trace::source()).nested(graph.input_types(), |builder, inputs| {
            let results = builder.inline(graph, inputs)?.into_iter().zip(&dtypes);
            results
                .map(|(x, &dtype)| {
                    x.literal()
                        .map_or_else(|| builder.convert(x, dtype), |x| Ok(x.convert(dtype).into()))
                })
                .collect()
        })
    };
    let cond = Cond {
        lanes: Default::default(),
        branches: graphs.iter().map(convert).collect::<Result<_>>()?,
    };
    let leaves = trace::bind(cond.into(), &[vec![index], constants].concat())?;
    Ok(Flat::new(
        first.structure.clone(),
        leaves.into_iter().zip(weak).map(|(x, weak)| x.with_weak(weak)).collect(),
    ))
}
