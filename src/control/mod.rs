//! Functions that take closures and trace them into nested graphs: branches, loops and reductions.
//!
//! Rust's own `if` and `for` run once, while tracing. These run with the program, so they can
//! depend on its values, and under a map each lane can take its own path.

mod branch;
mod fold;
mod loops;
mod print;

use anyhow::{Result, ensure};
use traxis_primitives::{Builder, DType, Graph, Type};
use traxis_transforms::lift_axis_indices;

pub use branch::{cond, switch};
pub use fold::{associative_scan, reduce};
pub use loops::{fori_loop, scan, scan_for, scan_reverse, while_loop};
pub use print::debug_print;

use crate::function::Returned;
use crate::ops::apply;
use crate::trace::{self, Traced};
use crate::tree::Flat;
use crate::{Array, Tree};

/// Calls the user's closure on a flattened tree.
fn call<T: Tree, R: Returned>(function: impl FnOnce(T) -> R, input: Flat) -> Result<Flat> {
    Ok(Flat::of(&trace::leave(|| function(input.into_tree())).into_result()?))
}

/// The graphs of `traces` with one list of leading inputs, and the arrays to pass for those: all
/// that any of them captured, and the lane indices that they use.
fn share_constants(traces: &[&Traced]) -> Result<(Vec<Array>, Vec<Graph>)> {
    let mut constants = trace::Distinct::default();
    let mut lifted = Vec::new();
    for traced in traces {
        let (graph, indices) = lift_axis_indices(&traced.graph)?;
        let indices = indices.into_iter().map(|index| apply(index, &[]));
        let own = indices.chain(traced.closure.captures.iter().cloned().map(Ok));
        lifted.push((
            own.map(|x| Ok(constants.position(x?))).collect::<Result<Vec<usize>>>()?,
            graph,
        ));
    }
    let constants = constants.into_vec();
    let types = constants.iter().map(|x| Ok(x.to_abstract()?.ty)).collect::<Result<Vec<Type>>>()?;
    let widen = |(positions, graph): (Vec<usize>, Graph)| {
        let all =
            types.iter().cloned().chain(graph.input_types().into_iter().skip(positions.len()));
        Builder::new(trace::source()).nested(all, |builder, inputs| {
            let own = positions
                .iter()
                .map(|&position| inputs[position])
                .chain(inputs[types.len()..].iter().copied());
            builder.inline(&graph, &own.collect::<Vec<_>>())
        })
    };
    let graphs = lifted.into_iter().map(widen).collect::<Result<_>>()?;
    Ok((constants, graphs))
}

/// `x` as a scalar of the kind that `is_right` tests for, which an error calls `wanted`.
fn scalar(x: &Array, role: &str, wanted: &str, is_right: fn(DType) -> bool) -> Result<Array> {
    let ty = x.ty()?;
    ensure!(
        ty.rank() == 0 && is_right(ty.dtype),
        "{role} must be one {wanted}, not {ty}; reduce it with `any` or `all`, or map over it with `vmap`"
    );
    x.narrowed()
}

fn predicate(x: &Array, role: &str) -> Result<Array> {
    scalar(x, role, "bool", |dtype| dtype == DType::Bool)
}
