//! Forward mode: carries a tangent beside each value, by one rule for each primitive.
//!
//! Every rule is linear in the tangents, and uses only primitives that can be transposed on them.

use anyhow::Result;
use traxis_primitives::{Atom, Builder, Graph, Primitive, Scalar};

use super::{Tangent, arrays, instantiate, nested, scalar};

/// A value and its tangent, which has the same type. Only floats have tangents.
#[derive(Clone, Copy)]
pub(super) struct Dual {
    pub primal: Atom,
    pub tangent: Tangent,
}

impl From<(Atom, Tangent)> for Dual {
    fn from((primal, tangent): (Atom, Tangent)) -> Self {
        Self { primal, tangent }
    }
}

impl Dual {
    pub fn constant(primal: impl Into<Atom>) -> Self {
        Self { primal: primal.into(), tangent: None }
    }

    /// The tangent, as an array even if it is zero.
    pub fn dense_tangent(self, builder: &mut Builder) -> Result<Atom> {
        instantiate(builder, self.tangent, &builder.type_of(self.primal))
    }
}

pub(super) fn primals(duals: &[Dual]) -> Vec<Atom> {
    duals.iter().map(|x| x.primal).collect()
}

/// Builds `graph` with its tangents.
pub(super) fn inline(builder: &mut Builder, graph: &Graph, inputs: &[Dual]) -> Result<Vec<Dual>> {
    builder.translate(
        graph,
        inputs,
        |x: Scalar| Dual::constant(x),
        |builder, equation, operands| {
            let is_active = operands.iter().any(|x| x.tangent.is_some())
                && equation.outputs.iter().any(|&var| graph[var].dtype.is_float());
            if !is_active {
                return Ok(builder
                    .apply(equation.primitive.clone(), &primals(operands))?
                    .into_iter()
                    .map(Dual::constant)
                    .collect());
            }
            rule(builder, &equation.primitive, operands)
                .map_err(|error| equation.source.blame(error).into())
        },
    )
}

/// The table of rules, for an equation with a tangent among its operands and a float result.
fn rule(builder: &mut Builder, primitive: &Primitive, x: &[Dual]) -> Result<Vec<Dual>> {
    let with_result =
        |builder: &mut Builder, tangent: &dyn Fn(&mut Builder, Atom) -> Result<Tangent>| {
            let primal = builder.single(primitive.clone(), &primals(x))?;
            Ok(vec![Dual { primal, tangent: tangent(builder, primal)? }])
        };
    // A primitive that is linear in its first operands is its own derivative.
    let linear = |builder: &mut Builder, count: usize| {
        with_result(builder, &|builder, _| {
            let tangents =
                x[..count].iter().map(|x| x.dense_tangent(builder)).collect::<Result<Vec<_>>>()?;
            builder.single(primitive.clone(), &[tangents, primals(&x[count..])].concat()).map(Some)
        })
    };
    match primitive {
        Primitive::Elementwise(op) => {
            with_result(builder, &|builder, y| scalar::tangent(builder, *op, x, y))
        }
        Primitive::Movement(_) | Primitive::Collective(_) | Primitive::Gather(_) => {
            linear(builder, 1)
        }
        Primitive::Assemble(_) => linear(builder, x.len()),
        Primitive::Reduce(op) if op.op == arrays::SUM => linear(builder, 1),
        Primitive::Reduce(op) => {
            with_result(builder, &|builder, y| arrays::reduction(builder, op, x[0], y))
        }
        Primitive::Cumulative(op) if op.op == arrays::SUM => linear(builder, 1),
        Primitive::Cumulative(op) => {
            with_result(builder, &|builder, _| arrays::running(builder, *op, x[0]))
        }
        Primitive::Scatter(op) if arrays::is_linear(op) => linear(builder, 2),
        Primitive::Scatter(op) => {
            with_result(builder, &|builder, y| arrays::scatter(builder, op, x, y))
        }
        Primitive::Dot(_) => {
            with_result(builder, &|builder, _| arrays::bilinear(builder, primitive, x))
        }
        Primitive::Fold(op) => arrays::fold(builder, op, x),
        Primitive::Order(op) => arrays::order(builder, op, x),
        Primitive::Cond(op) => nested::cond(builder, op, x),
        Primitive::While(op) => nested::repeat(builder, op, x),
        Primitive::Scan(op) => nested::scan(builder, op, x),
        Primitive::Pmap(op) => nested::pmap(builder, op, x),
        Primitive::Custom(op) => nested::custom(builder, op, x),
        Primitive::Iota { .. } | Primitive::Constant(_) | Primitive::Print(_) => {
            unreachable!("these have no operands, or no results")
        }
    }
}
