//! Has a product or a scan give its result in the order that a transpose would put it in. Each is
//! followed by the inverse of that transpose, and the simplifier cancels the two.

use std::sync::Arc;

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{Dot, Movement, Scan};
use traxis_primitives::{Atom, Atoms, Builder, Graph, Positions, Primitive, VarMap};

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
            Primitive::Dot(dot) => product(builder, dot, operands, transposes[0]),
            Primitive::Scan(scan) => {
                stacks(builder, Arc::unwrap_or_clone(scan), operands, &transposes)
            }
            other => builder.apply(other, operands),
        }
    })
}

/// Exchanging the operands exchanges their free axes in the result.
fn product(builder: &mut Builder, dot: Dot, x: &[Atom], then: Option<&Movement>) -> Result<Atoms> {
    let [left, right] = [0, 1].map(|side| dot.free(side, builder.type_of(x[side]).rank()).len());
    let batch = dot.batch[0].len();
    let rotation = |by: usize| {
        let mut permutation: Positions = (0..batch + left + right).collect();
        permutation[batch..].rotate_left(by);
        Movement::Transpose { permutation }
    };
    if then != Some(&rotation(left)) {
        return builder.apply(dot, x);
    }
    let [batch, contracting] = [dot.batch, dot.contracting].map(|[one, other]| [other, one]);
    let exchanged = builder.single(Dot { batch, contracting, ..dot }, &[x[1], x[0]])?;
    Ok(smallvec![builder.movement(rotation(right), exchanged)?])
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
