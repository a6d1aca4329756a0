//! Evaluates a graph of elementwise functions in registers.

use smallvec::SmallVec;
use traxis_primitives::{Graph, Primitive, Scalar, VarMap};

use super::{Builder, Val, arithmetic, register_dtype};

/// The results of `graph`, whose equations must all be elementwise.
pub(crate) fn evaluate<'a>(code: &'a Builder, graph: &Graph, inputs: &[Val<'a>]) -> Vec<Val<'a>> {
    let literal = |scalar: Scalar| code.constant(scalar.convert(register_dtype(scalar.dtype())));
    let mut values = VarMap::new(graph, None);
    values.define(graph.inputs(), inputs.iter().copied());
    for equation in graph.equations() {
        let Primitive::Elementwise(op) = equation.primitive else { unreachable!("a type rule") };
        let operands: SmallVec<[_; 3]> = values.read(&equation.inputs, literal);
        let dtype = graph.type_of(equation.inputs[operands.len() - 1]).dtype;
        values.define(&equation.outputs, [arithmetic::apply(op, &operands, dtype)]);
    }
    values.read(graph.outputs(), literal)
}
