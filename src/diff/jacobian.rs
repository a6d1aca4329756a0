//! Whole derivatives: the linear map, applied to every basis vector at once.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use traxis_primitives::ops::CompareOp;
use traxis_primitives::{Atom, Builder, DType, Failure, Graph, NamedAxis, Scalar, Type};
use traxis_transforms::{Linearization, Map};

use super::{Point, Variables, like};
use crate::Function;
use crate::function::Wrapper;
use crate::trace::{Arrays, Body};
use crate::tree::{Flat, Nest};

/// The Jacobian of `function` with respect to its first argument, by forward mode, which suits
/// few inputs.
///
/// For arrays, its shape is that of the result followed by that of the argument. For trees, each
/// leaf of the result is replaced by a tree like the argument; see [`Nest`].
///
/// ```
/// # use traxis::prelude::*;
/// let jacobian = jacfwd(|x: Array| x.cumsum(0).square()).call(Array::from([1.0f32, 2.0]));
/// assert_eq!(jacobian.to_vec::<f32>()?, [2.0, 0.0, 6.0, 6.0]);
/// # anyhow::Ok(())
/// ```
pub fn jacfwd<F: Function<M, Output: Nest>, M>(function: F) -> Jacobian<F, M> {
    Jacobian { function, is_forward: true, marker: PhantomData }
}

/// The same as [`jacfwd`] by reverse mode, which suits few results.
pub fn jacrev<F: Function<M, Output: Nest>, M>(function: F) -> Jacobian<F, M> {
    Jacobian { function, is_forward: false, marker: PhantomData }
}

/// The second derivatives of `function` with respect to its first argument: [`jacfwd`] of [`jacrev`].
pub fn hessian<F: Function<M, Output: Nest<Nested<F::First>: Nest>>, M>(
    function: F,
) -> Jacobian<Jacobian<F, M>, Wrapper> {
    jacfwd(jacrev(function))
}

/// The result of [`jacfwd`], [`jacrev`] and [`hessian`].
pub struct Jacobian<F, M> {
    function: F,
    is_forward: bool,
    marker: PhantomData<fn(M)>,
}

impl<F: Function<M, Output: Nest>, M> Jacobian<F, M> {
    /// The tree `output` with `rows` in place of its leaves.
    fn nested(output: Flat, rows: impl IntoIterator<Item = Flat>) -> Flat {
        let mut rows = rows.into_iter();
        Flat::of(
            &output
                .into_tree::<F::Output>()
                .nest::<F::First>(&mut || rows.next().expect("a row for each leaf").into_tree()),
        )
    }
}

impl<F: Function<M, Output: Nest>, M> Function<Wrapper> for Jacobian<F, M> {
    type Input = F::Input;
    type First = F::First;
    type Output = <F::Output as Nest>::Nested<F::First>;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        let variables = Variables::leading::<F::First>(&arguments);
        let (output, rows) =
            jacobian(&|x| self.function.apply(x), arguments, variables, self.is_forward)?;
        Ok(Self::nested(output, rows))
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        let row = Flat::of(&arguments.clone().into_tree::<F::First>());
        Some(Self::nested(self.function.failed_result(arguments, failure)?, std::iter::repeat(row)))
    }
}

/// A tree like the function's result, and for each of its leaves a tree like the variables.
fn jacobian(
    function: Body<'_>,
    arguments: Flat,
    variables: Variables,
    is_forward: bool,
) -> Result<(Flat, Vec<Flat>)> {
    let point = Point::new(function, arguments, variables)?;
    let (outputs, inputs) = (
        point.graph.output_types(),
        point.variables.abstracts()?.into_iter().map(|x| x.ty).collect::<Vec<_>>(),
    );
    ensure!(
        outputs.iter().all(|ty| ty.dtype.is_float()),
        "a Jacobian needs float results, not {outputs:?}; integers have no derivative"
    );
    let derive = |builder: &mut Builder, linear: &Linearization, residuals: &[Atom]| {
        let mut blocks = vec![Vec::new(); outputs.len()];
        if is_forward {
            for column in 0..inputs.len() {
                let results =
                    on_basis(builder, linear.pushforward()?, residuals, &inputs, column, true)?;
                blocks.iter_mut().zip(results).for_each(|(row, block)| row.push(block));
            }
        } else {
            for (row, blocks) in blocks.iter_mut().enumerate() {
                let pullback = linear.pullback(
                    &(0..outputs.len()).map(|output| output == row).collect::<Vec<_>>(),
                )?;
                *blocks = on_basis(builder, &pullback, residuals, &outputs[row..=row], 0, false)?;
            }
        }
        Ok(blocks.concat())
    };
    let mut blocks = point.run(derive, |_| false)?.into_iter();
    let rows = outputs
        .iter()
        .map(|_| like(&point.variables, blocks.by_ref().take(inputs.len()).collect::<Arrays>()))
        .collect();
    Ok((point.closure.placeholders(), rows))
}

/// `linear` on each basis vector of its operand `varied`, with zeros for the others. The shape of
/// that operand comes last in each result, or first.
fn on_basis(
    builder: &mut Builder,
    linear: &Graph,
    residuals: &[Atom],
    operands: &[Type],
    varied: usize,
    comes_last: bool,
) -> Result<Vec<Atom>> {
    let (ty, size, results) = (&operands[varied], operands[varied].size(), linear.output_types());
    let (row, column) =
        (builder.iota(DType::I32, &[size, size], 0)?, builder.iota(DType::I32, &[size, size], 1)?);
    let basis = builder.compare(CompareOp::Eq, row, column)?;
    let basis = builder.convert(basis, ty.dtype)?;
    let mut inputs = residuals.to_vec();
    for (operand, other) in operands.iter().enumerate() {
        inputs.push(if operand == varied {
            builder.reshape(basis, &ty.with_axis(0, size).shape)?
        } else {
            builder.full(&other.shape, Scalar::zero(other.dtype))?
        });
    }
    let in_axes: Vec<_> =
        (0..inputs.len()).map(|input| (input == residuals.len() + varied).then_some(0)).collect();
    let out_axes: Vec<_> =
        results.iter().map(|result| Some(if comes_last { result.rank() } else { 0 })).collect();
    let map = Map {
        axis: &NamedAxis::new("", size),
        in_axes: &in_axes,
        out_axes: &out_axes,
        source: builder.source,
    };
    let stacks = builder.inline(&traxis_transforms::vmap(linear, &map)?, &inputs)?;
    stacks
        .into_iter()
        .zip(out_axes.into_iter().flatten())
        .map(|(stack, axis)| builder.split_axis(stack, axis, &ty.shape))
        .collect()
}
