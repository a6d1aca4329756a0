//! Computes a product in the order that its only user transposes it to, as gradients often do.

use std::borrow::Cow;

use anyhow::Result;
use traxis_primitives::ops::{Dot, Movement};
use traxis_primitives::{Equation, Graph, Positions, Primitive, VarMap};

/// The permutation that puts the right operand's free axes before the left's.
fn swap(dot: &Dot, graph: &Graph, product: &Equation) -> Positions {
    let (batch, rank) = (dot.batch[0].len(), graph[product.outputs[0]].rank());
    let split = batch + dot.free(0, graph.type_of(product.inputs[0]).rank()).len();
    (0..batch).chain(split..rank).chain(batch..split).collect()
}

/// `graph` with the operands of such products swapped, and a transposition after them that undoes
/// their user's.
pub(crate) fn orient(graph: &Graph) -> Result<Cow<'_, Graph>> {
    let (mut uses, mut transposes) = (VarMap::new(graph, 0), VarMap::new(graph, None));
    for equation in graph.equations() {
        if let (Primitive::Movement(Movement::Transpose { permutation }), Some(x)) =
            (&equation.primitive, equation.inputs.first().and_then(|x| x.var()))
        {
            transposes[x] = Some(permutation);
        }
    }
    let operands = graph.equations().iter().flat_map(|equation| &equation.inputs);
    operands.chain(graph.outputs()).filter_map(|x| x.var()).for_each(|var| uses[var] += 1);
    let is_swapped = |equation: &Equation| {
        matches!(&equation.primitive, Primitive::Dot(dot) if uses[equation.outputs[0]] == 1
            && transposes[equation.outputs[0]] == Some(&swap(dot, graph, equation)))
    };
    if !graph.equations().iter().any(is_swapped) {
        return Ok(Cow::Borrowed(graph));
    }
    let oriented = graph.rewritten(|builder, equation, operands| match &equation.primitive {
        Primitive::Dot(dot) if is_swapped(equation) => {
            let (mut swapped, order) = (dot.clone(), swap(dot, graph, equation));
            swapped.batch.reverse();
            swapped.contracting.reverse();
            let product = builder.single(swapped, &[operands[1], operands[0]])?;
            let mut permutation = order.clone();
            order.iter().enumerate().for_each(|(place, &axis)| permutation[axis] = place);
            builder.apply(Movement::Transpose { permutation }, &[product])
        }
        primitive => builder.apply(primitive.clone(), operands),
    });
    oriented.map(Cow::Owned)
}
