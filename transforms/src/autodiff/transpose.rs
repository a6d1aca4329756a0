//! Transposition: runs a linear graph backwards, from cotangents of its results to those of its
//! inputs. Only linear primitives need a rule.

use anyhow::{Result, bail};
use traxis_primitives::ops::{BinaryOp, Cumulative, Elementwise, Movement, UnaryOp};
use traxis_primitives::{
    Atom, Builder, Equation, Graph, Positions, Primitive, Scalar, Type, VarMap,
};

use super::arrays::SUM;
use super::split::split;
use super::{
    Tangent, add, is_adjoint, partition, transpose_arrays as arrays, transpose_nested as nested,
    zeros,
};
use crate::dead_code::select;

/// An input of a graph that is being transposed.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Known(Atom),
    /// One that the graph is linear in, with a cotangent to add its own to.
    Linear(Tangent),
}

/// The equation being transposed, as its rule sees it.
pub(super) struct Call<'a> {
    pub primitive: &'a Primitive,
    /// The value of each operand, or `None` for those that it is linear in.
    pub known: Vec<Option<Atom>>,
    pub types: Vec<Type>,
}

impl Call<'_> {
    pub fn are_linear(&self) -> Vec<bool> {
        self.known.iter().map(Option::is_none).collect()
    }

    /// The values of the operands from `start` on, which must be known.
    pub fn known_from(&self, start: usize) -> Result<Vec<Atom>> {
        self.known[start..].iter().map(|x| x.map_or_else(|| self.not_linear(), Ok)).collect()
    }

    pub fn not_linear<T>(&self) -> Result<T> {
        bail!(
            "reverse mode needs tangents to be used linearly, but a custom rule applies `{}` to one; use `custom_vjp` for such a rule",
            self.primitive.name()
        )
    }
}

/// The cotangents of the linear inputs of `graph`, in which no equation has both known results and
/// linear ones. Those with known results are computed here.
pub(super) fn backward(
    builder: &mut Builder,
    graph: &Graph,
    inputs: &[Operand],
    seeds: &[Tangent],
) -> Result<Vec<Tangent>> {
    let (source, mut known, mut cotangents) =
        (builder.source, VarMap::new(graph, None), VarMap::new(graph, None));
    for (&var, input) in graph.inputs().iter().zip(inputs) {
        match *input {
            Operand::Known(value) => known[var] = Some(value),
            Operand::Linear(cotangent) => cotangents[var] = cotangent,
        }
    }
    let value = |known: &VarMap<Option<Atom>>, x: Atom| x.var().map_or(Some(x), |var| known[var]);
    let mut linear: Vec<&Equation> = Vec::new();
    for equation in graph.equations() {
        builder.source = equation.source;
        match equation.inputs.iter().map(|&x| value(&known, x)).collect::<Option<Vec<Atom>>>() {
            // Known tangents are zeros, and so is any linear map of them.
            Some(_) if is_adjoint(&equation.primitive) => {
                let results = equation.outputs.iter().map(|&var| zeros(builder, &graph[var]));
                known.define(&equation.outputs, results.collect::<Result<Vec<_>>>()?);
            }
            Some(operands) => known
                .define(&equation.outputs, builder.apply(equation.primitive.clone(), &operands)?),
            None => linear.push(equation),
        }
    }
    let accumulate = |builder: &mut Builder,
                      cotangents: &mut VarMap<Tangent>,
                      atoms: &[Atom],
                      terms: &[Tangent]| {
        let vars = atoms
            .iter()
            .zip(terms)
            .filter_map(|(x, &term)| Some((x.var()?, term)))
            .filter(|(var, _)| known[*var].is_none());
        vars.into_iter().try_for_each(|(var, term)| {
            add(builder, cotangents[var], term).map(|sum| cotangents[var] = sum)
        })
    };
    accumulate(builder, &mut cotangents, graph.outputs(), seeds)?;
    for equation in linear.into_iter().rev() {
        let seeds: Vec<Tangent> = equation.outputs.iter().map(|&var| cotangents[var]).collect();
        if seeds.iter().all(Option::is_none) {
            continue;
        }
        builder.source = equation.source;
        let types = equation.inputs.iter().map(|&x| graph.type_of(x)).collect();
        let call = Call {
            primitive: &equation.primitive,
            known: equation.inputs.iter().map(|&x| value(&known, x)).collect(),
            types,
        };
        let array = equation.inputs[0].var().filter(|_| arrays::adds_in_place(&call));
        let so_far = array.and_then(|array| cotangents[array].take());
        let terms =
            rule(builder, &call, &seeds, so_far).map_err(|error| equation.source.blame(error))?;
        accumulate(builder, &mut cotangents, &equation.inputs, &terms)?;
    }
    builder.source = source;
    Ok(graph
        .inputs()
        .iter()
        .filter(|&&var| known[var].is_none())
        .map(|&var| cotangents[var])
        .collect())
}

/// [`backward`] for any graph that is linear in some of its inputs.
pub(super) fn split_and_backward(
    builder: &mut Builder,
    graph: &Graph,
    inputs: &[Operand],
    seeds: &[Tangent],
) -> Result<Vec<Tangent>> {
    let are_linear: Vec<bool> = inputs.iter().map(|x| matches!(x, Operand::Linear(_))).collect();
    let (parts, (known, linear)) =
        (split(graph, &are_linear, &[], &[])?, partition(inputs, &are_linear));
    let known: Vec<Atom> = known
        .iter()
        .filter_map(|x| if let Operand::Known(value) = x { Some(*value) } else { None })
        .collect();
    let results = builder.inline(&parts.known, &known)?;
    let residuals = results[results.len() - (parts.unknown.inputs().len() - linear.len())..]
        .iter()
        .map(|&x| Operand::Known(x));
    backward(
        builder,
        &parts.unknown,
        &residuals.chain(linear).collect::<Vec<_>>(),
        &select(seeds, &parts.are_unknown),
    )
}

/// The table of rules: a cotangent for each leading operand. Those of known operands are ignored.
/// The first includes `so_far`, which only a rule that adds in place is given.
fn rule(
    builder: &mut Builder,
    call: &Call<'_>,
    seeds: &[Tangent],
    so_far: Tangent,
) -> Result<Vec<Tangent>> {
    let seed =
        seeds.iter().find_map(|&seed| seed).expect("equations with no cotangent are skipped");
    let one = |cotangent: Result<Atom>| Ok(vec![Some(cotangent?)]);
    match call.primitive {
        Primitive::Elementwise(op) => elementwise(builder, *op, call, seed),
        Primitive::Movement(Movement::Slice { spans }) if let Some(so_far) = so_far => {
            one(arrays::add_to_slice(builder, spans, so_far, seed))
        }
        Primitive::Movement(op) => one(arrays::movement(builder, op, &call.types[0].shape, seed)),
        Primitive::Reduce(op) if op.op == SUM => {
            one(arrays::sum(builder, op, &call.types[0].shape, seed))
        }
        Primitive::Cumulative(op) if op.op == SUM => {
            one(builder.single(Cumulative { reverse: !op.reverse, ..*op }, &[seed]))
        }
        Primitive::Collective(op) => one(arrays::collective(builder, op, seed)),
        Primitive::Gather(op) => one(arrays::gather(builder, op, call, seed, so_far)),
        Primitive::Scatter(op) => arrays::scatter(builder, op, call, seed),
        Primitive::Assemble(op) => arrays::assemble(builder, op, call, seed),
        Primitive::Dot(op) => arrays::dot(builder, op, call, seed),
        Primitive::Cond(op) => nested::cond(builder, op, call, seeds),
        Primitive::Scan(op) => nested::scan(builder, op, call, seeds),
        Primitive::Pmap(op) => nested::pmap(builder, op, call, seeds),
        Primitive::Custom(op) => nested::custom(builder, op, call, seeds),
        Primitive::While(_) => bail!(
            "reverse mode cannot go through `while_loop`, or `fori_loop` with traced bounds, since the number of turns is \
             not known; use `scan` or fixed bounds, forward mode (`jvp`, `jacfwd`), or `custom_vjp`"
        ),
        Primitive::Reduce(_)
        | Primitive::Cumulative(_)
        | Primitive::Fold(_)
        | Primitive::Order(_) => call.not_linear(),
        Primitive::Iota { .. } | Primitive::Constant(_) | Primitive::Print(_) => {
            unreachable!("these have no operands, or no results")
        }
    }
}

fn elementwise(
    builder: &mut Builder,
    op: Elementwise,
    call: &Call<'_>,
    seed: Atom,
) -> Result<Vec<Tangent>> {
    let zero = Atom::from(Scalar::zero(builder.type_of(seed).dtype));
    let term = |operand: usize| {
        if call.known[operand].is_some() {
            return Ok(None);
        }
        let term = match (op, operand, &call.known[..]) {
            (Elementwise::Binary(BinaryOp::Add), ..)
            | (Elementwise::Binary(BinaryOp::Sub), 0, _) => seed,
            (Elementwise::Unary(UnaryOp::Neg) | Elementwise::Binary(BinaryOp::Sub), ..) => {
                builder.unary(UnaryOp::Neg, seed)?
            }
            (
                Elementwise::Binary(op @ (BinaryOp::Mul | BinaryOp::Div)),
                _,
                &[None, Some(other)],
            )
            | (Elementwise::Binary(op @ BinaryOp::Mul), _, &[Some(other), None]) => {
                builder.binary(op, seed, other)?
            }
            (Elementwise::Select, 1, &[Some(condition), ..]) => {
                builder.select(condition, seed, zero)?
            }
            (Elementwise::Select, 2, &[Some(condition), ..]) => {
                builder.select(condition, zero, seed)?
            }
            (Elementwise::Convert(to), ..) if to.is_float() => {
                builder.convert(seed, call.types[0].dtype)?
            }
            _ => return call.not_linear(),
        };
        // A scalar operand stood for every element.
        let axes: Positions = (call.types[operand].rank()..builder.type_of(term).rank()).collect();
        arrays::sum_axes(builder, term, &axes).map(Some)
    };
    (0..call.known.len()).map(term).collect()
}
