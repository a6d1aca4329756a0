//! Has a scan stack its outputs in the order that a transpose would put them in. It is followed by
//! the inverse of that transpose, and the simplifier cancels the two.

use std::sync::Arc;

use anyhow::Result;
use traxis_primitives::ops::{Movement, Scan};
use traxis_primitives::{Atom, Atoms, Builder, Graph, Primitive, VarMap};

use super::uses;

pub(super) fn absorb(graph: &Graph) -> Result<Graph> {
    // The transpose that is the only use of each variable.
    let (uses, mut wanted) = (uses(graph), VarMap::new(graph, None));
    for equation in graph.equations() {
        if let Primitive::Movement(transpose @ Movement::Transpose { .. }) = &equation.primitive
            && let Some(var) = equation.inputs[0].var().filter(|&var| uses[var] == 1)
        {
            wanted[var] = Some(transpose);
        }
    }
    graph.rewritten(|builder, equation, operands| {
        let transposes: Vec<_> = equation.outputs.iter().map(|&var| wanted[var]).collect();
        match equation.primitive.map_graphs(absorb)? {
            Primitive::Scan(scan) => {
                stacks(builder, Arc::unwrap_or_clone(scan), operands, &transposes)
            }
            other => builder.apply(other, operands),
        }
    })
}

fn stacks(
    builder: &mut Builder,
    mut scan: Scan,
    operands: &[Atom],
    then: &[Option<&Movement>],
) -> Result<Atoms> {
    let (carries, written) = (scan.carries(), scan.out_axes.clone());
    for (axis, transpose) in scan.out_axes.iter_mut().zip(&then[carries..]) {
        if let Some(Movement::Transpose { permutation }) = transpose {
            let to = permutation.iter().position(|from| from == axis).expect("a permutation");
            if *transpose == Some(&Movement::move_axis(permutation.len(), *axis, to)) {
                *axis = to;
            }
        }
    }
    let moved = scan.out_axes.clone();
    let mut results = builder.apply(scan, operands)?;
    for ((x, from), to) in results[carries..].iter_mut().zip(moved).zip(written) {
        *x = builder.move_axis(*x, from, to)?;
    }
    Ok(results)
}
