//! Checks operands, converts them and maps over their leading axes, so that each algorithm is
//! written for one matrix of f32 or f64.

use anyhow::{Result, ensure};

use crate::ops::{broadcast_shapes, common_dtype, inexact};
use crate::trace::fused;
use crate::tree::Flat;
use crate::{Array, Function, Tree, vmap};

/// `function` of each square matrix in `a`. Errors call it `name`.
pub(super) fn each_matrix<O: Tree>(
    name: &str,
    a: Array,
    function: impl Fn(&Array) -> O,
) -> Result<O> {
    let ty = a.ty()?;
    ensure!(
        matches!(ty.shape[..], [.., rows, columns] if rows == columns),
        "{name} takes square matrices, of shape [..., n, n], not {ty}"
    );
    in_floats(vec![a], &|x| function(&x[0]))
}

/// `function` of each square matrix in `a` and its right-hand sides in `b`, as a matrix.
pub(super) fn each_system(
    name: &str,
    a: Array,
    b: Array,
    function: impl Fn(&Array, &Array) -> Array,
) -> Result<Array> {
    let (left, right) = (a.ty()?, b.ty()?);
    let fault = || format!("{name} cannot take the matrix {left} with the right-hand side {right}");
    ensure!(
        matches!(left.shape[..], [.., rows, columns] if rows == columns),
        "{}: the matrix must be square, of shape [..., n, n]",
        fault()
    );
    let (n, batch) = (left.shape[left.rank() - 1], &left.shape[..left.rank() - 2]);
    let (others, sides) = right.shape.split_at(right.rank().saturating_sub(2));
    ensure!(
        sides.first() == Some(&n),
        "{}: that must be [{n}] or [..., {n}, k]; give a stack of vectors a last axis with \
         `expand_dims(-1)`",
        fault()
    );
    ensure!(
        broadcast_shapes([batch, others]).is_some(),
        "{}: the leading axes {batch:?} and {others:?} do not broadcast; extents must be equal or 1",
        fault()
    );
    let is_vector = right.rank() == 1;
    let b = if is_vector { b.expand_dims(-1) } else { b };
    let x = in_floats(vec![a, b], &|x| function(&x[0], &x[1]))?;
    Ok(if is_vector { x.squeeze(-1) } else { x })
}

/// [`mapped`] as one program, with results in the operands' common float type.
fn in_floats<O: Tree>(operands: Vec<Array>, function: &dyn Fn(&[Array]) -> O) -> Result<O> {
    let dtype = inexact(common_dtype(&operands)?.0);
    fused(operands, |operands: Vec<Array>| {
        let wide = operands.iter().map(|x| x.converted(dtype.accumulator()));
        let result = mapped(&wide.collect::<Result<Vec<_>>>()?, function)?;
        Ok(Flat::of(&result).try_map(|x| x.converted(dtype))?.into_tree())
    })
}

/// `function` under one map for each leading axis. An operand that is broadcast along an axis is
/// not mapped over it, so work on that operand alone is done once.
fn mapped<O: Tree>(operands: &[Array], function: &dyn Fn(&[Array]) -> O) -> Result<O> {
    let rank = operands.iter().map(Array::ndim).fold(2, usize::max);
    if rank == 2 {
        return Ok(function(operands));
    }
    let has_axis = |x: &Array| x.ndim() == rank;
    let is_single = operands.iter().all(|x| !has_axis(x) || x.shape()[0] == 1);
    let is_mapped = |x: &Array| has_axis(x) && (is_single || x.shape()[0] != 1);
    let shared = |x: &Array| if has_axis(x) { x.squeeze(0) } else { x.clone() };
    let lane = |own: Vec<Option<Array>>| {
        let all = own.into_iter().zip(operands).map(|(own, x)| own.unwrap_or_else(|| shared(x)));
        mapped(&all.collect::<Vec<_>>(), function)
    };
    vmap(lane)
        .try_call(operands.iter().map(|x| is_mapped(x).then(|| x.clone())).collect::<Vec<_>>())
}
