//! Rewrites of sorts: comparators into keys, and stable sorts into unstable ones that never tie.

use std::sync::Arc;

use anyhow::Result;
use traxis_primitives::ops::{CompareOp, Elementwise, Movement, Order, Sort, SortBy, UnaryOp};
use traxis_primitives::{Atom, Atoms, Builder, DType, Graph, Primitive, Type, VarMap};

use crate::simplify;

type Rule<'a> = dyn Fn(&mut Builder, &Sort, &[Atom]) -> Result<Option<Atoms>> + 'a;

/// `graph`, nested graphs included, with each sort replaced by what `rule` builds, if anything.
fn rewrite_sorts(graph: &Graph, rule: &Rule<'_>) -> Result<Graph> {
    graph.rewritten(|builder, equation, operands| {
        if let Primitive::Order(Order::Sort(sort)) = &equation.primitive
            && let Some(results) = rule(builder, sort, operands)?
        {
            return Ok(results);
        }
        builder.apply(equation.primitive.map_graphs(|graph| rewrite_sorts(graph, rule))?, operands)
    })
}

/// `graph` with each sort whose comparator is `key(a) < key(b)` or `key(a) > key(b)` turned into
/// a sort by that key, which is computed once for each element. NaN keys, which such a comparator
/// leaves unordered, come last.
pub fn extract_sort_keys(graph: &Graph) -> Result<Graph> {
    rewrite_sorts(graph, &|builder, sort, operands| {
        let SortBy::Comparator(comparator) = &sort.by else { return Ok(None) };
        let Some((key, is_descending)) = key_of(comparator)? else { return Ok(None) };
        let mut key = builder.inline(&key, operands)?[0];
        if is_descending {
            let is_float = builder.type_of(key).dtype.is_float();
            key = builder.unary(if is_float { UnaryOp::Neg } else { UnaryOp::Not }, key)?;
        }
        let by_key = Order::Sort(Sort { by: SortBy::Keys(1), ..*sort });
        let added = if key == operands[0] { &[] } else { &[key][..] };
        Ok(Some(builder.apply(by_key, &[added, operands].concat())?[added.len()..].into()))
    })
}

/// The function of one element that `comparator` compares, and whether greater keys come first.
fn key_of(comparator: &Graph) -> Result<Option<(Graph, bool)>> {
    const FIRST: u8 = 1;
    const SECOND: u8 = 2;
    let comparator = &simplify(comparator)?;
    let Some(last) = comparator.equations().last() else { return Ok(None) };
    let Primitive::Elementwise(Elementwise::Compare(op @ (CompareOp::Lt | CompareOp::Gt))) =
        last.primitive
    else {
        return Ok(None);
    };
    // Which of the two elements each variable depends on.
    let (count, mut sides) = (comparator.inputs().len() / 2, VarMap::new(comparator, None));
    sides.define(comparator.inputs(), [FIRST, SECOND].iter().flat_map(|&side| vec![side; count]));
    for equation in comparator.equations() {
        let operands: Vec<u8> = sides.read(&equation.inputs, |_| 0);
        sides.define(&equation.outputs, operands.into_iter().reduce(|x, y| x | y));
    }
    let is_swapped = match sides.read::<Vec<u8>>(&last.inputs, |_| 0)[..] {
        [FIRST, SECOND] => false,
        [SECOND, FIRST] => true,
        _ => return Ok(None),
    };
    // Given one element twice, the two sides merge exactly if they are the same function.
    let mut builder = Builder::new(last.source);
    let element = builder.inputs(comparator.input_types().into_iter().take(count));
    let mut compared = Vec::new();
    builder.rewrite(comparator, &element.repeat(2), |builder, equation, operands| {
        compared = operands.to_vec();
        builder.apply(equation.primitive.clone(), operands)
    })?;
    let keys = simplify(&builder.finish(compared))?;
    let is_one_key = keys.outputs()[0] == keys.outputs()[1];
    Ok(is_one_key.then_some((keys, is_swapped != (op == CompareOp::Gt))))
}

/// `graph` with each stable sort for which `kernel_is_unstable` turned into an unstable one that
/// breaks ties on an iota, and so has the same results.
///
/// An operand serves as that iota if it runs along the sorted axis, in an integer type wide enough
/// to count it. Otherwise one is added, and dropped from the results. Unstable sorts stay as they are.
pub fn break_sort_ties(graph: &Graph, kernel_is_unstable: impl Fn(&Sort) -> bool) -> Result<Graph> {
    rewrite_sorts(graph, &|builder, sort, given| {
        if !sort.stable || !kernel_is_unstable(sort) {
            return Ok(None);
        }
        let mut operands = Atoms::from_slice(given);
        let reused = given.iter().position(|&x| counts_along(builder.graph(), x, sort.axis));
        if reused.is_none() {
            operands.push(builder.iota(DType::I32, &builder.type_of(given[0]).shape, sort.axis)?);
        }
        let iota = reused.unwrap_or(given.len());
        // The operands that rotate so that the iota follows the keys.
        let (by, moved) = match &sort.by {
            SortBy::Keys(keys) if iota < *keys => (SortBy::Keys(*keys), iota..=iota),
            SortBy::Keys(keys) => (SortBy::Keys(keys + 1), *keys..=iota),
            SortBy::Comparator(comparator) => {
                (SortBy::Comparator(without_ties(builder, comparator, &operands, iota)?), 0..=0)
            }
        };
        operands[moved.clone()].rotate_right(1);
        let unstable = Order::Sort(Sort { axis: sort.axis, stable: false, by });
        let mut results = builder.apply(unstable, &operands)?;
        results[moved].rotate_left(1);
        results.truncate(given.len());
        Ok(Some(results))
    })
}

/// Whether `x` holds each element's exact index along `axis`.
pub(crate) fn counts_along(graph: &Graph, x: Atom, axis: usize) -> bool {
    let Type { dtype, shape } = graph.type_of(x);
    let Some(definition) = graph.definition(x) else { return false };
    match &definition.primitive {
        Primitive::Iota { axis: along, .. } => {
            *along == axis && dtype.holds(shape[axis].saturating_sub(1) as i128)
        }
        // Batching gives an iota this form.
        Primitive::Movement(Movement::Broadcast { axes, .. }) => {
            let operand = definition.inputs[0];
            axes.iter().position(|&to| to == axis).is_some_and(|from| {
                graph.type_of(operand).shape[from] == shape[axis]
                    && counts_along(graph, operand, from)
            })
        }
        _ => false,
    }
}

/// The comparator of `operands` that asks operand `iota` where `comparator`, which may know only
/// the leading operands, prefers neither element.
fn without_ties(
    outer: &Builder,
    comparator: &Graph,
    operands: &[Atom],
    iota: usize,
) -> Result<Arc<Graph>> {
    let mut builder = Builder::new(outer.source);
    let scalars = || operands.iter().map(|&x| Type::scalar(outer.type_of(x).dtype));
    let (a, b) = (builder.inputs(scalars()), builder.inputs(scalars()));
    let known = comparator.inputs().len() / 2;
    let before = builder.inline(comparator, &[&a[..known], &b[..known]].concat())?[0];
    let after = builder.inline(comparator, &[&b[..known], &a[..known]].concat())?[0];
    let is_tie = builder.compare(CompareOp::Eq, before, after)?;
    let was_before = builder.compare(CompareOp::Lt, a[iota], b[iota])?;
    let result = builder.select(is_tie, was_before, before)?;
    Ok(Arc::new(simplify(&builder.finish([result]))?))
}

#[cfg(test)]
mod tests;
