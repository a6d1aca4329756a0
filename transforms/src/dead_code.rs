//! Drops the equations that no result depends on, and the unused results of nested graphs.

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{Cond, Fold, Pmap, Scan};
use traxis_primitives::{
    Atom, Atoms, Builder, DType, Equation, Graph, Primitive, Scalar, Source, VarMap,
};

/// Stands for a value that nothing reads.
const UNREAD: Atom = Atom::Literal(Scalar::zero(DType::Bool));

/// `graph` with all its inputs, only the outputs marked in `wanted`, and no dead equations.
pub(crate) fn prune(graph: &Graph, wanted: &[bool]) -> Result<Graph> {
    let mut live = VarMap::new(graph, false);
    let mark = |live: &mut VarMap<bool>, atoms: &[Atom]| {
        atoms.iter().filter_map(|atom| atom.var()).for_each(|var| live[var] = true);
    };
    let is_live = |live: &VarMap<bool>, equation: &Equation| {
        equation.outputs.iter().any(|&var| live[var]) || equation.primitive.has_effects()
    };
    mark(&mut live, &select(graph.outputs(), wanted));
    for equation in graph.equations().iter().rev() {
        if is_live(&live, equation) {
            mark(&mut live, &equation.inputs);
        }
    }

    let pruned =
        Builder::new(Source::caller()).nested(graph.input_types(), |builder, inputs| {
            let outputs = builder.rewrite(graph, inputs, |builder, equation, operands| {
                let used: Vec<bool> = equation.outputs.iter().map(|&var| live[var]).collect();
                match is_live(&live, equation) {
                    true => keep(builder, equation, operands, used),
                    false => Ok(smallvec![UNREAD; used.len()]),
                }
            })?;
            Ok(select(&outputs, wanted))
        })?;
    Ok(pruned.with_captures(graph.captures()))
}

/// Copies a live equation, without its unused results where it can do without them.
fn keep(
    builder: &mut Builder,
    equation: &Equation,
    operands: &[Atom],
    mut used: Vec<bool>,
) -> Result<Atoms> {
    let narrowed: Primitive = match &equation.primitive {
        other if !used.contains(&false) => other.clone(),
        Primitive::Pmap(pmap) => Pmap {
            out_axes: select(&pmap.out_axes, &used),
            ..pmap.with_body(prune(&pmap.body, &used)?)
        }
        .into(),
        Primitive::Fold(fold) => {
            Fold { parts: select(&fold.parts, &used).into(), ..fold.clone() }.into()
        }
        Primitive::Cond(cond) => {
            let branches = cond.branches.iter().map(|branch| prune(branch, &used));
            Cond { lanes: cond.lanes.clone(), branches: branches.collect::<Result<_>>()? }.into()
        }
        Primitive::Scan(scan) => {
            used[..scan.carries()].fill(true);
            Scan {
                out_axes: select(&scan.out_axes, &used[scan.carries()..]),
                ..scan.with_body(prune(&scan.body, &used)?)
            }
            .into()
        }
        other => return builder.apply(other.clone(), operands),
    };
    let mut results = builder.apply(narrowed, operands)?.into_iter();
    Ok(used.iter().map(|&used| used.then(|| results.next()).flatten().unwrap_or(UNREAD)).collect())
}

pub(crate) fn select<T: Clone>(items: &[T], wanted: &[bool]) -> Vec<T> {
    items.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(item, _)| item.clone()).collect()
}

/// Marks each place that is marked in any of these lists, which have one length.
pub(crate) fn in_any<'a>(lists: impl Iterator<Item = &'a Vec<bool>>) -> Vec<bool> {
    let either = |x: Vec<bool>, y: Vec<bool>| x.iter().zip(y).map(|(x, y)| x | y).collect();
    lists.cloned().reduce(either).unwrap_or_default()
}
