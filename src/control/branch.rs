//! `cond` and `switch`.

use anyhow::{Result, ensure};
use traxis_primitives::ops::Cond;
use traxis_primitives::{Atom, Builder, DType, Graph, Type};

use super::{call, predicate, scalar, share_constants};
use crate::array::default_dtype;
use crate::function::Returned;
use crate::ops::promoted;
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
    let trace =
        |number| trace::trace_like(&Flat::default(), &|none| branch(number, none)?.try_map(settle));
    let traces = (0..names.len()).map(trace).collect::<Result<Vec<Traced>>>()?;

    let first = &traces[0].closure;
    let paths = outline(first.placeholders()).paths("output");
    for (Traced { closure, .. }, name) in traces.iter().zip(names) {
        ensure!(
            closure.structure == first.structure,
            "{} and {name} give trees of different structure: {paths:?} and {:?}",
            names[0],
            outline(closure.placeholders()).paths("output")
        );
    }
    let unify = |(output, path): (usize, &String)| {
        let result = |Traced { graph, closure, .. }: &Traced| {
            let (ty, weak) = (graph.type_of(graph.outputs()[output]), closure.weak[output]);
            (if weak { ty.with_dtype(default_dtype(ty.dtype)) } else { ty }, weak)
        };
        agreed_dtype(&traces.iter().map(result).collect::<Vec<_>>(), names, path)
    };
    let (dtypes, weak): (Vec<DType>, Vec<bool>) =
        paths.iter().enumerate().map(unify).collect::<Result<_>>()?;

    let (constants, graphs) = share_constants(&traces.iter().collect::<Vec<_>>())?;
    let convert = |graph: &Graph| {
        Builder::new(trace::source()).nested(graph.input_types(), |builder, inputs| {
            let results = builder.inline(graph, inputs)?.into_iter().zip(&dtypes);
            let convert = |(x, &dtype): (Atom, _)| match x {
                Atom::Literal(x) => Ok(x.convert(dtype).into()),
                Atom::Var(_) => builder.convert(x, dtype),
            };
            results.map(convert).collect()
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

/// The element type of the result at `path`, and whether it is weak, from those of each branch.
fn agreed_dtype(results: &[(Type, bool)], names: &[String], path: &str) -> Result<(DType, bool)> {
    let dtypes: Vec<_> = results.iter().map(|(ty, weak)| (ty.dtype, *weak)).collect();
    let (dtype, weak) = promoted(&dtypes).unwrap_or((dtypes[0].0, false));
    let place = dtypes.iter().position(|&(own, _)| own == dtype).unwrap_or(0);
    let (leader, leading) = (&results[place].0, &names[place]);
    for ((ty, weak), name) in results.iter().zip(names) {
        ensure!(
            ty.shape == leader.shape && (*weak || ty.dtype == leader.dtype),
            "{path} is {leader} in {leading}, but {ty} in {name}; make them agree with `astype` or \
             `broadcast_to`"
        );
    }
    Ok((dtype, weak))
}
