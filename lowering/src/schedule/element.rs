//! One element of a primitive's result, in terms of elements of its operands.

use smallvec::smallvec;
use traxis_primitives::ops::{Elementwise, Movement, Reduce, ReduceOp};
use traxis_primitives::{Atom, DType, Equation, Primitive, Shape};

use super::analysis::Sweep;
use super::draft::Fit;
use super::fusion::{Fuser, Use};
use crate::kernel::{Combiner, Index, Indices, Node, NodeId, Reduction, SHORT};

impl Fuser<'_> {
    /// The node for the result of `equation` at the place of `at`.
    pub(super) fn element(&mut self, equation: &Equation, at: &Use, fit: Fit) -> Node {
        match &equation.primitive {
            Primitive::Elementwise(op) => {
                let operand = |&x: &Atom| {
                    let is_scalar = self.graph.type_of(x).rank() == 0;
                    self.request(x, at, if is_scalar { Vec::new() } else { at.index.clone() }, 0)
                };
                Node::Apply(*op, equation.inputs.iter().map(operand).collect())
            }
            Primitive::Movement(movement) => {
                let x = self.graph.type_of(equation.inputs[0]);
                let index = source_index(movement, &at.index, &x.shape);
                convert(self.request(equation.inputs[0], at, index, 0), x.dtype)
            }
            Primitive::Iota { ty, axis } => {
                let counter = counter_dtype(ty.shape[*axis]);
                let index = Node::Index(at.index[*axis].clone(), counter);
                convert(self.draft(at.kernel).add(index), ty.dtype)
            }
            Primitive::Reduce(reduce) => self.reduction(reduce, equation, at, fit),
            _ => unreachable!("every other primitive is a step, or has been expanded"),
        }
    }

    fn reduction(&mut self, reduce: &Reduce, equation: &Equation, at: &Use, fit: Fit) -> Node {
        let sweep = Sweep::new(self.graph, reduce, equation);
        let reduced = self.draft(at.kernel).admit(&sweep, &at.index, fit);
        let mut index = at.index.clone();
        sweep.axes.iter().zip(&reduced).for_each(|(&axis, x)| index.insert(axis, x.clone()));
        let listed = reduce.positions().into_iter().map(|p| (index[p].clone(), sweep.shape[p]));
        let (listed, sizes): (Indices, Shape) = listed.unzip();

        let dtype = self.graph.type_of(equation.inputs[0]).dtype;
        let result_dtype = self.graph[equation.outputs[0]].dtype;
        let value = self.request(equation.inputs[0], at, index, 1);
        let draft = self.draft(at.kernel);
        let mut elements = smallvec![draft.add(convert(value, dtype.accumulator()))];
        let combiner = match (reduce.op, reduce.op.monoid(dtype.accumulator())) {
            (ReduceOp::Index(extreme, _), _) => {
                let position = Index::ravel(&listed, &sizes);
                elements.push(draft.add(Node::Index(position, counter_dtype(sweep.count()))));
                Combiner::Best(extreme)
            }
            (_, monoid) => {
                monoid.map(|(op, zero)| Combiner::Monoid(op, zero)).expect("not an index")
            }
        };
        let (axes, last) =
            (reduced.iter().filter_map(Index::as_axis).collect(), elements.len() - 1);
        if fit == Fit::Outer && sweep.count() > SHORT {
            draft.reserved += elements.len();
        }
        let tuple =
            draft.add(Node::Reduce(Box::new(Reduction { combiner, axes, limit: None, elements })));
        convert(draft.add(Node::Part(tuple, last)), result_dtype)
    }
}

/// A conversion. One to the same type disappears when the draft is finished.
fn convert(x: NodeId, dtype: DType) -> Node {
    Node::Apply(Elementwise::Convert(dtype), smallvec![x])
}

/// The narrowest native type that counts `count` things.
fn counter_dtype(count: usize) -> DType {
    if DType::I32.holds(count as i128) { DType::I32 } else { DType::I64 }
}

/// Where the element at `index` of a movement's result lies in its operand of shape `from`.
pub(super) fn source_index(movement: &Movement, index: &[Index], from: &[usize]) -> Indices {
    let mut source = vec![Index::default(); from.len()];
    match movement {
        Movement::Broadcast { axes, .. } => {
            let moving = axes.iter().enumerate().filter(|(axis, _)| from[*axis] != 1);
            moving.for_each(|(axis, &to)| source[axis] = index[to].clone());
        }
        Movement::Reshape { shape } => source = Index::ravel(index, shape).unravel(from),
        Movement::Transpose { permutation } => {
            permutation.iter().zip(index).for_each(|(&axis, x)| source[axis] = x.clone());
        }
        Movement::Slice { spans } => {
            for ((source, span), x) in source.iter_mut().zip(spans).zip(index) {
                let step = if span.len > 1 { span.step as i64 } else { 0 };
                *source = x.clone() * step + Index::constant(span.start as i64);
            }
        }
        Movement::Reverse { axes } => {
            source = index.to_vec();
            for &axis in axes {
                source[axis] = index[axis].clone() * -1 + Index::constant(from[axis] as i64 - 1);
            }
        }
    }
    source
}
