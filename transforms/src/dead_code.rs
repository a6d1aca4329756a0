//! Drops the equations that no result depends on.

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::Pmap;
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
    mark(&mut live, &select(graph.outputs(), wanted));
    for equation in graph.equations().iter().rev() {
        if equation.outputs.iter().any(|&var| live[var]) {
            mark(&mut live, &equation.inputs);
        }
    }

    let mut builder = Builder::new(Source::caller());
    let inputs = builder.inputs(graph.input_types());
    let outputs = builder.rewrite(graph, &inputs, |builder, equation, operands| {
        let used: Vec<bool> = equation.outputs.iter().map(|&var| live[var]).collect();
        match used.contains(&true) {
            true => keep(builder, equation, operands, &used),
            false => Ok(smallvec![UNREAD; used.len()]),
        }
    })?;
    Ok(builder.finish(select(&outputs, wanted)).with_captures(graph.captures()))
}

/// Copies a live equation, without its unused results where it can do without them.
fn keep(
    builder: &mut Builder,
    equation: &Equation,
    operands: &[Atom],
    used: &[bool],
) -> Result<Atoms> {
    let narrowed = match &equation.primitive {
        Primitive::Pmap(pmap) if used.contains(&false) => Pmap {
            out_axes: select(&pmap.out_axes, used),
            ..pmap.with_body(prune(&pmap.body, used)?)
        },
        other => return builder.apply(other.clone(), operands),
    };
    let mut results = builder.apply(narrowed, operands)?.into_iter();
    Ok(used.iter().map(|&used| used.then(|| results.next()).flatten().unwrap_or(UNREAD)).collect())
}

fn select<T: Clone>(items: &[T], wanted: &[bool]) -> Vec<T> {
    items.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(item, _)| item.clone()).collect()
}
