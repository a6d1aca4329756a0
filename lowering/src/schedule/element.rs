//! One element of a primitive's result, in terms of elements of its operands.

use smallvec::smallvec;
use traxis_primitives::ops::{
    Assemble, BinaryOp, CompareOp, Coordinate, Elementwise, Gather, Movement, Padding, ReduceOp,
    Scatter,
};
use traxis_primitives::{Atom, DType, Equation, Graph, Primitive, Scalar, Shape, Type, unravel};

use super::analysis::Sweep;
use crate::kernel::{Combiner, Index, Indices, Node, NodeId, NodeIds, Reduction};

/// A place in a kernel where an element is being written out.
pub(super) trait Site {
    fn graph(&self) -> &Graph;

    fn add(&mut self, node: Node) -> NodeId;

    /// The node for the element of `x` at `index`.
    fn request(&mut self, x: Atom, index: Indices) -> NodeId;

    /// Opens the loops of a reduction with `parts` accumulators, and gives an index for each of
    /// its axes. Later requests are made inside them.
    fn enter(&mut self, sweep: &Sweep, index: &[Index], parts: usize) -> Indices;
}

/// The node for the result of `equation` at `index`.
pub(super) fn element(site: &mut dyn Site, equation: &Equation, index: &[Index]) -> Node {
    let inputs = &equation.inputs[..];
    let dtype = site.graph()[equation.outputs[0]].dtype;
    let value = match &equation.primitive {
        Primitive::Elementwise(op) => {
            return Node::Apply(*op, inputs.iter().map(|&x| site.broadcast(x, index)).collect());
        }
        Primitive::Movement(movement) => {
            site.request(inputs[0], source_index(movement, index, &site.ty(inputs[0]).shape))
        }
        Primitive::Iota { ty, axis } => site.counter(&index[*axis], ty.shape[*axis]),
        Primitive::Reduce(_) | Primitive::Fold(_) => site.reduction(equation, index),
        Primitive::Assemble(Assemble::Concatenate(axis)) => {
            site.concatenation(*axis, inputs, index)
        }
        Primitive::Assemble(Assemble::Pad(padding)) => site.padded(padding, inputs, index),
        Primitive::Gather(Gather { coordinates, space }) => {
            let (source, _) =
                site.locate(coordinates, &site.ty(inputs[0]).shape, space, &inputs[1..], index);
            site.request(inputs[0], source)
        }
        Primitive::Scatter(scatter) => site.updated(scatter, inputs, index),
        _ => unreachable!("every other primitive is a step, or has been expanded"),
    };
    // A conversion to the same type disappears when the kernel is finished.
    Node::Apply(Elementwise::Convert(dtype), smallvec![value])
}

/// How many updates of a scatter, whose updates have shape `space`, could reach one element.
pub(super) fn candidates(scatter: &Scatter, space: &[usize]) -> Shape {
    (0..space.len())
        .map(
            |axis| {
                if scatter.coordinates.contains(&Coordinate::Along(axis)) { 1 } else { space[axis] }
            },
        )
        .collect()
}

impl dyn Site + '_ {
    fn ty(&self, x: Atom) -> Type {
        self.graph().type_of(x)
    }

    pub fn apply(&mut self, op: impl Into<Elementwise>, operands: &[NodeId]) -> NodeId {
        self.add(Node::Apply(op.into(), operands.into()))
    }

    /// `op` on `x` and a constant of its type.
    fn with(
        &mut self,
        op: impl Into<Elementwise>,
        (x, dtype): (NodeId, DType),
        constant: i64,
    ) -> NodeId {
        let constant = i128::from(constant).min(Scalar::highest(dtype).to_i128());
        let constant = self.add(Node::Constant(Scalar::integer(dtype, constant)));
        self.apply(op, &[x, constant])
    }

    pub fn all(&mut self, conditions: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        conditions.into_iter().reduce(|x, y| self.apply(BinaryOp::And, &[x, y]))
    }

    /// `index`, which lies within `extent` either way, as a number of the narrowest native type.
    fn counter(&mut self, index: &Index, extent: usize) -> NodeId {
        self.add(Node::Index(index.clone(), counter_dtype(extent)))
    }

    /// Whether `index` compares so with `constant`.
    pub fn compare(&mut self, op: CompareOp, index: &Index, constant: i64) -> NodeId {
        let (low, high) = index.range();
        let extent = high.max(-low).max(constant.abs()) as usize;
        let counter = self.counter(index, extent);
        self.with(op, (counter, counter_dtype(extent)), constant)
    }

    /// The element of `x`, which is a scalar or has extent 1 where it does not follow `index`.
    fn broadcast(&mut self, x: Atom, index: &[Index]) -> NodeId {
        let own = |(&n, at): (&usize, &Index)| if n == 1 { Index::default() } else { at.clone() };
        self.request(x, self.ty(x).shape.iter().zip(index).map(own).collect())
    }

    /// The number `x`, which depends on `index`, kept within `0..=last` and used as an index.
    fn clamped(&mut self, x: (NodeId, DType), last: usize, index: &[Index]) -> Index {
        let raised = self.with(BinaryOp::Max, x, 0);
        let clamped = self.with(BinaryOp::Min, (raised, x.1), last as i64);
        Index::value(clamped, last, index.iter().map(Index::axes).collect())
    }

    /// `index` kept within `0..extent`.
    fn within(&mut self, index: Index, extent: usize) -> Index {
        let (low, high) = index.range();
        if low >= 0 && high < extent as i64 {
            return index;
        }
        let reach = high.max(-low) as usize;
        let counter = self.counter(&index, reach);
        self.clamped((counter, counter_dtype(reach)), extent - 1, &[index])
    }

    /// The index into an array of `shape` for the point `index` of a gather's or scatter's space,
    /// and the conditions under which none of it had to be clamped.
    pub fn locate(
        &mut self,
        coordinates: &[Coordinate],
        shape: &[usize],
        space: &[usize],
        indices: &[Atom],
        index: &[Index],
    ) -> (Indices, Vec<NodeId>) {
        let (mut indices, mut conditions) = (indices.iter(), Vec::new());
        let coordinate = |(coordinate, &extent): (&Coordinate, &usize)| {
            let offset = coordinate.along().map(|axis| index[axis].clone()).unwrap_or_default();
            let Some(&start) = coordinate.is_indexed().then(|| indices.next()).flatten() else {
                return offset;
            };
            let (last, ty) = (coordinate.last_start(extent, space), self.ty(start));
            let number = (self.broadcast(start, index), ty.dtype);
            conditions.extend([
                self.with(CompareOp::Ge, number, 0),
                self.with(CompareOp::Le, number, last as i64),
            ]);
            let followed: Indices = index
                .iter()
                .zip(&ty.shape)
                .filter(|(_, n)| **n > 1)
                .map(|(x, _)| x.clone())
                .collect();
            offset
                + match start.literal() {
                    Some(start) => Index::constant(start.to_i128().clamp(0, last as i128) as i64),
                    None => self.clamped(number, last, &followed),
                }
        };
        (coordinates.iter().zip(shape).map(coordinate).collect(), conditions)
    }

    fn reduction(&mut self, equation: &Equation, index: &[Index]) -> NodeId {
        let sweep = Sweep::of(self.graph(), equation).expect("a reduction");
        let reduced = self.enter(&sweep, index, accumulators(equation));
        let mut index = index.to_vec();
        sweep.axes.iter().zip(&reduced).for_each(|(&axis, x)| index.insert(axis, x.clone()));
        let mut elements: NodeIds =
            equation.inputs.iter().map(|&x| self.request(x, index.clone())).collect();
        let (combiner, part) = match &equation.primitive {
            Primitive::Fold(fold) => (Combiner::Custom(fold.monoid.clone()), fold.parts[0]),
            Primitive::Reduce(reduce) => {
                let dtype = self.ty(equation.inputs[0]).dtype.accumulator();
                elements[0] = self.apply(Elementwise::Convert(dtype), &elements);
                if let ReduceOp::Index(extreme, _) = reduce.op {
                    let listed =
                        reduce.positions().into_iter().map(|p| (index[p].clone(), sweep.shape[p]));
                    let (listed, sizes): (Indices, Shape) = listed.unzip();
                    elements.push(self.counter(&Index::ravel(&listed, &sizes), sweep.count()));
                    (Combiner::Best(extreme), 1)
                } else {
                    let (op, identity) = reduce.op.monoid(dtype).expect("not an index");
                    (Combiner::Monoid(op, identity), 0)
                }
            }
            _ => unreachable!("it has a sweep"),
        };
        let axes = reduced.iter().filter_map(Index::as_axis).collect();
        let tuple =
            self.add(Node::Reduce(Box::new(Reduction { combiner, axes, limit: None, elements })));
        self.add(Node::Part(tuple, part))
    }

    /// Chooses among the blocks that the index can fall in.
    fn concatenation(&mut self, axis: usize, blocks: &[Atom], index: &[Index]) -> NodeId {
        let ((low, high), mut start, mut chosen) = (index[axis].range(), 0, None);
        for &block in blocks {
            let extent = self.ty(block).shape[axis];
            if start <= high && low < start + extent as i64 {
                let mut own = index.to_vec();
                own[axis] = self.within(index[axis].clone() + Index::constant(-start), extent);
                let (value, has_begun) =
                    (self.request(block, own), self.compare(CompareOp::Ge, &index[axis], start));
                chosen = Some(chosen.map_or(value, |earlier| {
                    self.apply(Elementwise::Select, &[has_begun, value, earlier])
                }));
            }
            start += extent as i64;
        }
        chosen.expect("some block holds the index")
    }

    fn padded(&mut self, padding: &[Padding], operands: &[Atom], index: &[Index]) -> NodeId {
        let (mut source, mut conditions) = (Indices::new(), Vec::new());
        for ((padding, at), extent) in padding.iter().zip(index).zip(self.ty(operands[0]).shape) {
            let step = if extent > 1 { padding.interior as i64 + 1 } else { 1 };
            let (position, gap) =
                (at.clone() + Index::constant(-(padding.low as i64))).div_rem(step);
            if *padding != Padding::default() {
                let tests = [
                    (CompareOp::Ge, &position, 0),
                    (CompareOp::Lt, &position, extent as i64),
                    (CompareOp::Eq, &gap, 0),
                ];
                conditions
                    .extend(tests.map(|(op, index, constant)| self.compare(op, index, constant)));
            }
            source.push(self.within(position, extent));
        }
        let (inside, outside) =
            (self.request(operands[0], source), self.request(operands[1], Indices::new()));
        self.all(conditions).map_or(inside, |is_inside| {
            self.apply(Elementwise::Select, &[is_inside, inside, outside])
        })
    }

    /// Applies in turn each of the few updates that could land on the element.
    fn updated(&mut self, scatter: &Scatter, operands: &[Atom], index: &[Index]) -> NodeId {
        let (shape, space) = (self.ty(operands[0]).shape, self.ty(operands[1]).shape);
        let candidates = candidates(scatter, &space);
        (0..candidates.iter().product()).fold(
            self.request(operands[0], index.to_vec()),
            |value, flat| {
                let mut point: Indices = unravel(flat, &candidates)
                    .iter()
                    .map(|&at| Index::constant(at as i64))
                    .collect();
                for (coordinate, at) in scatter.coordinates.iter().zip(index) {
                    if let Coordinate::Along(axis) = *coordinate {
                        point[axis] = at.clone();
                    }
                }
                let (target, mut conditions) =
                    self.locate(&scatter.coordinates, &shape, &space, &operands[2..], &point);
                conditions.extend(
                    target
                        .into_iter()
                        .zip(index)
                        .map(|(x, y)| self.compare(CompareOp::Eq, &(x + y.clone() * -1), 0)),
                );
                let update = self.request(operands[1], point);
                let update = scatter.op.map_or(update, |op| self.apply(op, &[value, update]));
                self.all(conditions).map_or(update, |lands| {
                    self.apply(Elementwise::Select, &[lands, update, value])
                })
            },
        )
    }
}

/// The number of values that a reduction carries.
pub(super) fn accumulators(equation: &Equation) -> usize {
    let has_index = matches!(&equation.primitive, Primitive::Reduce(reduce) if matches!(reduce.op, ReduceOp::Index(..)));
    equation.inputs.len() + usize::from(has_index)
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
        &Movement::Windows { axis, stride, dilation, .. } => {
            let step = |index: &Index, step: usize| index.clone() * step.min(from[axis]) as i64;
            source = index[..from.len()].to_vec();
            source[axis] = step(&index[axis], stride) + step(&index[from.len()], dilation);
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
