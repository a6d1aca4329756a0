//! Recovers primitives from the longer spellings that StableHLO has for them, so that an imported
//! program is scheduled and differentiated as a traced one is.

mod idioms;
mod lanes;
mod loops;
mod spellings;
mod transposes;

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{Extreme, Fold, Order, ReduceOp, Sort, SortBy};
use traxis_primitives::{Atom, Atoms, Axis, Builder, Graph, Primitive, Source, VarMap};

pub use spellings::{arg_monoid, canonical_float, key_comparator, total_order};

use crate::order::counts_along;
use crate::simplify;

/// `graph` simplified, with its arg-reductions, sorts by keys, scans and batched loops recovered.
pub fn recover(graph: &Graph) -> Result<Graph> {
    let passes = [rewrite, idioms::rewrite, transposes::absorb];
    passes.into_iter().try_fold(simplify(graph)?, |graph, pass| simplify(&pass(&graph)?))
}

fn rewrite(graph: &Graph) -> Result<Graph> {
    graph.rewritten(|builder, equation, operands| {
        let recovered = match &equation.primitive {
            Primitive::While(repeat) if repeat.lanes.is_empty() && repeat.max_turns.is_none() => {
                Some(loops::recover(builder, repeat, operands)?)
            }
            Primitive::Fold(fold) => arg_reduction(builder, fold, operands)?,
            Primitive::Order(Order::Sort(sort)) => sort_by_keys(builder, sort, operands)?,
            _ => None,
        };
        recovered
            .map_or_else(|| builder.apply(equation.primitive.map_graphs(rewrite)?, operands), Ok)
    })
}

/// Whether two graphs are the same but for order and repetition.
fn is_same(one: &Graph, other: &Graph) -> Result<bool> {
    if one.input_types() != other.input_types() {
        return Ok(false);
    }
    let both = Builder::new(Source::caller()).nested(one.input_types(), |builder, inputs| {
        Ok([builder.inline(one, inputs)?, builder.inline(other, inputs)?].concat())
    })?;
    let both = simplify(&both)?;
    let (first, second) = both.outputs().split_at(one.outputs().len());
    Ok(first == second)
}

/// A fold of values with their indices, as an extreme and its index.
fn arg_reduction(builder: &mut Builder, fold: &Fold, operands: &[Atom]) -> Result<Option<Atoms>> {
    let (&[x, indices], &[Axis::Position(axis)]) = (operands, &fold.axes[..]) else {
        return Ok(None);
    };
    let (ty, index) = (builder.type_of(x), builder.type_of(indices).dtype);
    if ty.shape[axis] == 0 || !counts_along(builder.graph(), indices, axis) {
        return Ok(None);
    }
    for extreme in [Extreme::Min, Extreme::Max] {
        let known = arg_monoid(extreme, ty.dtype, index)?;
        if known.identity == fold.monoid.identity && is_same(&known.combine, &fold.monoid.combine)?
        {
            let ops = [ReduceOp::Value(extreme), ReduceOp::Index(extreme, index)];
            let parts = fold.parts.iter().map(|&part| builder.reduce(ops[part], x, &[axis]));
            return parts.collect::<Result<_>>().map(Some);
        }
    }
    Ok(None)
}

/// A sort whose comparator is the order of its leading operands. With an iota, it is an argsort.
fn sort_by_keys(builder: &mut Builder, sort: &Sort, operands: &[Atom]) -> Result<Option<Atoms>> {
    let SortBy::Comparator(comparator) = &sort.by else { return Ok(None) };
    let dtypes: Vec<_> = operands.iter().map(|&x| builder.type_of(x).dtype).collect();
    let keys = used_inputs(comparator)[..dtypes.len()].iter().take_while(|&&used| used).count();
    if keys == 0 || !is_same(comparator, &key_comparator(&dtypes, keys)?)? {
        return Ok(None);
    }
    let sort = Sort { by: SortBy::Keys(keys), ..*sort };
    match *operands {
        [x, iota] if keys == 1 && counts_along(builder.graph(), iota, sort.axis) => {
            let (axis, length) = (sort.axis, builder.type_of(x).shape[sort.axis]);
            let indices = builder.single(Order::Argsort(sort, length), &[x])?;
            let values = builder.take_along(x, indices, axis)?;
            Ok(Some(smallvec![values, builder.convert(indices, dtypes[1])?]))
        }
        _ => builder.apply(Order::Sort(sort), operands).map(Some),
    }
}

/// How often each variable is an operand or a result.
fn uses(graph: &Graph) -> VarMap<usize> {
    let mut uses = VarMap::new(graph, 0);
    let atoms = graph.equations().iter().flat_map(|it| &it.inputs).chain(graph.outputs());
    atoms.filter_map(|atom| atom.var()).for_each(|var| uses[var] += 1);
    uses
}

fn used_inputs(graph: &Graph) -> Vec<bool> {
    let uses = uses(graph);
    graph.inputs().iter().map(|&var| uses[var] > 0).collect()
}
