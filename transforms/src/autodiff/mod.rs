//! Differentiation. Each primitive has one rule, for forward mode; reverse mode is derived.
//!
//! [`forward`] adds tangents to a graph, [`split`] separates what depends on them, which is linear,
//! from what does not, and [`transpose`] runs that linear part backwards. A tangent or cotangent
//! that is known to be zero is `None`, and costs nothing.

mod arrays;
mod forward;
mod nested;
mod scalar;
mod split;
mod transpose;
mod transpose_arrays;
mod transpose_nested;

use anyhow::{Result, bail};
use traxis_primitives::ops::{BinaryOp, CustomRule};
use traxis_primitives::{Atom, Builder, Graph, Primitive, Scalar, Source, Type};

use crate::dead_code::{prune, select};

/// A tangent or cotangent; `None` is zero.
type Tangent = Option<Atom>;

fn zeros(builder: &mut Builder, ty: &Type) -> Result<Atom> {
    builder.full(&ty.shape, Scalar::zero(ty.dtype))
}

fn instantiate(builder: &mut Builder, tangent: Tangent, ty: &Type) -> Result<Atom> {
    tangent.map_or_else(|| zeros(builder, ty), Ok)
}

fn add(builder: &mut Builder, x: Tangent, y: Tangent) -> Result<Tangent> {
    x.zip(y).map_or(Ok(x.or(y)), |(x, y)| builder.binary(BinaryOp::Add, x, y).map(Some))
}

/// The items of `all` that are not marked, and those that are.
fn partition<T: Clone>(all: &[T], marks: &[bool]) -> (Vec<T>, Vec<T>) {
    (select(all, &marks.iter().map(|mark| !mark).collect::<Vec<_>>()), select(all, marks))
}

/// The inverse of [`partition`].
fn merge<T>(
    marks: &[bool],
    unmarked: impl IntoIterator<Item = T>,
    marked: impl IntoIterator<Item = T>,
) -> Vec<T> {
    let (mut unmarked, mut marked) = (unmarked.into_iter(), marked.into_iter());
    marks.iter().filter_map(|&mark| if mark { marked.next() } else { unmarked.next() }).collect()
}

/// The graph that takes the inputs of `graph` and then a tangent for each that `active` marks, and
/// gives its results and then a tangent for each. Results that are not floats get zeros.
fn with_tangents(graph: &Graph, active: &[bool]) -> Result<Graph> {
    let types = graph.input_types();
    Builder::new(Source::caller()).nested(
        [&types[..], &select(&types, active)].concat(),
        |builder, inputs| {
            let (primals, tangents) = inputs.split_at(types.len());
            let tangents =
                merge(active, std::iter::repeat(None), tangents.iter().copied().map(Some));
            let duals: Vec<_> =
                primals.iter().copied().zip(tangents).map(forward::Dual::from).collect();
            let results = forward::inline(builder, graph, &duals)?;
            let tangents = results
                .iter()
                .zip(graph.output_types())
                .map(|(x, ty)| instantiate(builder, x.tangent, &ty));
            results.iter().map(|x| Ok(x.primal)).chain(tangents).collect()
        },
    )
}

fn is_adjoint(primitive: &Primitive) -> bool {
    matches!(primitive, Primitive::Custom(custom) if matches!(custom.rule, CustomRule::Adjoint(_)))
}

/// Refuses a graph that would have to run a reverse rule forwards.
fn check_forward(graph: &Graph) -> Result<()> {
    match graph.find(&|equation| is_adjoint(&equation.primitive)) {
        Some(call) => bail!(call.source.blame(anyhow::anyhow!(
            "forward mode cannot go through `custom_vjp`; use `grad`, `vjp` or `jacrev`, or give the function a `custom_jvp`"
        ))),
        None => Ok(()),
    }
}

/// Forward mode. The graph takes the inputs of `graph`, then a tangent for each that `active`
/// marks; it gives the results, then their tangents.
pub fn jvp(graph: &Graph, active: &[bool]) -> Result<Graph> {
    let both = with_tangents(graph, active)?;
    let both = prune(&both, &vec![true; both.outputs().len()])?;
    check_forward(&both).map(|()| both)
}

/// A function, and its derivative at a point as a linear map.
pub struct Linearization {
    /// From the inputs to the results, followed by the *residuals* that the derivative needs.
    pub primal: Graph,
    /// From the residuals and the tangents of the active inputs, to those of all results.
    linear: Graph,
    residuals: usize,
}

impl Linearization {
    /// That of `graph`, with respect to the inputs that `active` marks.
    pub fn new(graph: &Graph, active: &[bool]) -> Result<Self> {
        let (both, outputs) = (with_tangents(graph, active)?, graph.outputs().len());
        let marks =
            |primals: usize, all: usize| (0..all).map(|index| index >= primals).collect::<Vec<_>>();
        let parts = split::split(
            &both,
            &marks(active.len(), both.inputs().len()),
            &marks(outputs, 2 * outputs),
            &[],
        )?;
        anyhow::ensure!(
            !parts.are_unknown[..outputs].contains(&true),
            "a custom rule computes its result from the tangents; use the primals alone for that"
        );
        Ok(Self {
            residuals: parts.known.outputs().len() - outputs,
            primal: parts.known,
            linear: parts.unknown,
        })
    }

    /// The derivative: from the residuals and the active inputs' tangents, to the results' tangents.
    pub fn pushforward(&self) -> Result<&Graph> {
        check_forward(&self.linear).map(|()| &self.linear)
    }

    /// Its transpose: from the residuals and a cotangent for each result that `seeded` marks, to
    /// the cotangents of the active inputs.
    pub fn pullback(&self, seeded: &[bool]) -> Result<Graph> {
        let (inputs, outputs) = (self.linear.input_types(), self.linear.output_types());
        let types = [&inputs[..self.residuals], &select(&outputs, seeded)].concat();
        Builder::new(Source::caller()).nested(types, |builder, atoms| {
            let (residuals, seeds) = atoms.split_at(self.residuals);
            let operands = residuals.iter().map(|&x| transpose::Operand::Known(x));
            let operands: Vec<_> = operands
                .chain(inputs[self.residuals..].iter().map(|_| transpose::Operand::Linear(None)))
                .collect();
            let seeds = merge(seeded, std::iter::repeat(None), seeds.iter().copied().map(Some));
            let cotangents = transpose::backward(builder, &self.linear, &operands, &seeds)?;
            cotangents
                .into_iter()
                .zip(&inputs[self.residuals..])
                .map(|(x, ty)| instantiate(builder, x, ty))
                .collect()
        })
    }
}
