//! Rewrites the equations that the scheduler has no form for, or a better one, into others.

use anyhow::Result;
use traxis_primitives::ops::{Assemble, Fold};
use traxis_primitives::{Atom, Atoms, Builder, Graph, Primitive, Source};

use super::{Place, blocks, control, prefix, private_scatter, sorted_scatter, window_update};
use crate::routines::{dot, order, running};

/// `graph` with only primitives that are fused into kernels or planned as steps. The graphs nested
/// in it are expanded when they are scheduled.
pub(super) fn expand(graph: &Graph, place: &Place<'_>) -> Result<Graph> {
    let graph = &*order::prepare(graph, &place.target)?;
    let graph = &*dot::orient(graph)?;
    let expanded = |builder: &mut Builder, inputs: &[Atom]| inline(builder, graph, inputs, place);
    Builder::new(Source::caller()).nested(graph.input_types(), expanded)
}

fn inline(
    builder: &mut Builder,
    graph: &Graph,
    inputs: &[Atom],
    place: &Place<'_>,
) -> Result<Vec<Atom>> {
    builder.rewrite(graph, inputs, |builder, equation, operands| {
        let mut scratch = Builder::new(equation.source);
        let stand_in =
            |&x: &Atom| x.literal().map_or_else(|| scratch.input(builder.type_of(x)), Atom::from);
        let stand_ins: Atoms = operands.iter().map(stand_in).collect();
        let expansion = rule(&mut scratch, &equation.primitive, &stand_ins, place);
        match expansion.map_err(|error| equation.source.blame(error))? {
            None => builder.apply(equation.primitive.clone(), operands),
            Some(results) => {
                let variables: Atoms =
                    operands.iter().copied().filter(|x| x.var().is_some()).collect();
                Ok(inline(builder, &scratch.finish(results), &variables, place)?.into())
            }
        }
    })
}

/// What stands for `primitive`, or `None` if it stays. What a rule builds is expanded in its turn.
fn rule(
    builder: &mut Builder,
    primitive: &Primitive,
    operands: &[Atom],
    place: &Place<'_>,
) -> Result<Option<Vec<Atom>>> {
    match primitive {
        Primitive::Pmap(pmap) if place.absorbs(pmap) => {
            builder.inline(&pmap.body, operands).map(Some)
        }
        Primitive::Dot(op) => dot::expand(builder, op, operands, &place.target),
        Primitive::Order(op) => order::expand(builder, op, operands, &place.target),
        Primitive::Cond(_) | Primitive::While(_) | Primitive::Scan(_) => {
            control::rule(builder, primitive, operands, place)
        }
        Primitive::Cumulative(op)
            if !place.is_in_kernel
                && running::takes(op, &builder.type_of(operands[0]), &place.target) =>
        {
            running::expand(builder, *op, operands[0])
        }
        Primitive::Cumulative(op) => {
            Ok(Some(vec![prefix::cumulative(builder, *op, operands[0], &place.target.limits())?]))
        }
        Primitive::Scatter(op) if let Some(x) = window_update::rule(builder, op, operands)? => {
            Ok(Some(vec![x]))
        }
        Primitive::Scatter(op) if place.target.limits().walks_rows => {
            Ok(private_scatter::rule(builder, op, operands)?.map(|x| vec![x]))
        }
        Primitive::Scatter(op) => {
            Ok(sorted_scatter::rule(builder, op, operands, &place.target.limits())?
                .map(|x| vec![x]))
        }
        &Primitive::Assemble(Assemble::Concatenate(axis)) => {
            Ok(blocks::in_groups(builder, axis, operands, &place.target.limits())?.map(|x| vec![x]))
        }
        Primitive::Custom(custom) if place.is_in_kernel => {
            builder.inline(&custom.body, operands).map(Some)
        }
        Primitive::Fold(fold) => parts_of_fold(builder, fold, operands),
        _ => Ok(None),
    }
}

/// One equation for each result of a fold. As siblings they share a pass, where they are one node.
fn parts_of_fold(
    builder: &mut Builder,
    fold: &Fold,
    operands: &[Atom],
) -> Result<Option<Vec<Atom>>> {
    let types = builder.types_of(operands);
    let count: usize = fold.axes.iter().map(|axis| axis.size(&types[0].shape)).product();
    let shape = Primitive::from(fold.clone()).output_types(&types)?.swap_remove(0).shape;
    let part = |&part: &usize| match count {
        0 => builder.full(&shape, fold.monoid.identity[part]),
        1 => builder.reshape(operands[part], &shape),
        _ => builder.single(Fold { parts: [part][..].into(), ..fold.clone() }, operands),
    };
    (count <= 1 || fold.parts.len() > 1).then(|| fold.parts.iter().map(part).collect()).transpose()
}
