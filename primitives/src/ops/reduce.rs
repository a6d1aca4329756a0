//! Reductions over any mix of named and positional axes.

use anyhow::{Result, ensure};

use super::{BinaryOp, CompareOp};
use crate::axis::check_axes;
use crate::interpreter::{Lanes, PerLane};
use crate::{Axes, Axis, DType, NamedAxis, Positions, Scalar, Shape, Tensor, Tuple, Type};

/// Which end of the order a reduction looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extreme {
    /// The least element.
    Min,
    /// The greatest element.
    Max,
}

impl Extreme {
    /// The function that keeps the better of two numbers.
    pub fn binary_op(self) -> BinaryOp {
        match self {
            Extreme::Min => BinaryOp::Min,
            Extreme::Max => BinaryOp::Max,
        }
    }

    /// The comparison that holds when its first operand is strictly better.
    pub fn beats(self) -> CompareOp {
        match self {
            Extreme::Min => CompareOp::Lt,
            Extreme::Max => CompareOp::Gt,
        }
    }

    /// The value that beats no other.
    pub fn worst(self, dtype: DType) -> Scalar {
        match self {
            Extreme::Min => Scalar::highest(dtype),
            Extreme::Max => Scalar::lowest(dtype),
        }
    }
}

/// What a reduction computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// The sum, accumulated in [`DType::accumulator`].
    Sum,
    /// The product, accumulated in [`DType::accumulator`].
    Product,
    /// The least or greatest element. NaN propagates.
    Value(Extreme),
    /// The index, in the given integer type, of the least or greatest element: the lowest among
    /// ties, or that of the first NaN.
    Index(Extreme, DType),
}

impl ReduceOp {
    /// The function that combines two partial results, and its identity; not for an index.
    pub fn monoid(self, dtype: DType) -> Option<(BinaryOp, Scalar)> {
        match self {
            ReduceOp::Sum => Some((BinaryOp::Add, Scalar::zero(dtype))),
            ReduceOp::Product => Some((BinaryOp::Mul, Scalar::one(dtype))),
            ReduceOp::Value(extreme) => Some((extreme.binary_op(), extreme.worst(dtype))),
            ReduceOp::Index(..) => None,
        }
    }

    /// The definition, for elements of type `dtype` in order of their index.
    fn apply(self, dtype: DType, elements: &[Scalar]) -> Scalar {
        if let ReduceOp::Index(extreme, index_dtype) = self {
            let better = |best: usize, next: usize| {
                if extreme.beats().holds(elements[next], elements[best]) { next } else { best }
            };
            let first_nan = elements.iter().position(|x| x.is_nan());
            let index = first_nan.unwrap_or_else(|| (0..elements.len()).fold(0, better));
            return Scalar::integer(index_dtype, index as i128);
        }
        let (op, identity) = self.monoid(dtype.accumulator()).expect("not an index");
        op.apply(identity, pairwise(op, identity, elements)).convert(dtype)
    }
}

fn pairwise(op: BinaryOp, identity: Scalar, elements: &[Scalar]) -> Scalar {
    match elements {
        [] => identity,
        [only] => only.convert(identity.dtype()),
        _ => {
            let (left, right) = elements.split_at(elements.len() / 2);
            op.apply(pairwise(op, identity, left), pairwise(op, identity, right))
        }
    }
}

/// One reduction over an ordered list of axes. It is a collective while the list holds a name.
///
/// An index over several axes is row-major in the order of the list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// What is computed.
    pub op: ReduceOp,
    /// The axes that are reduced.
    pub axes: Axes,
}

impl Reduce {
    /// The positional axes of the list, in its order.
    pub fn positions(&self) -> Positions {
        self.axes.iter().filter_map(Axis::position).collect()
    }

    pub(crate) fn name(&self) -> &'static str {
        let (positional, collective) = match self.op {
            ReduceOp::Sum => ("reduce_sum", "psum"),
            ReduceOp::Product => ("reduce_prod", "pprod"),
            ReduceOp::Value(Extreme::Min) => ("reduce_min", "pmin"),
            ReduceOp::Value(Extreme::Max) => ("reduce_max", "pmax"),
            ReduceOp::Index(Extreme::Min, _) => ("argmin", "pargmin"),
            ReduceOp::Index(Extreme::Max, _) => ("argmax", "pargmax"),
        };
        if self.axes.iter().any(|axis| axis.named().is_some()) { collective } else { positional }
    }

    pub(crate) fn parameters(&self) -> String {
        match self.op {
            ReduceOp::Index(_, dtype) => format!("axes={} index_dtype={dtype}", Tuple(&self.axes)),
            _ => format!("axes={}", Tuple(&self.axes)),
        }
    }

    pub(crate) fn output_type(&self, operand: &Type) -> Result<Type> {
        check_axes(&self.axes, operand)?;
        let (name, axes) = (self.name(), Tuple(&self.axes));
        let sizes = self.axes.iter().map(|axis| axis.size(&operand.shape) as i128);
        let count = sizes.fold(1, i128::saturating_mul);
        let mut dtype = operand.dtype;
        match self.op {
            ReduceOp::Sum | ReduceOp::Product => {
                ensure!(dtype != DType::Bool, "{name} takes integers or floats, not {operand}");
            }
            ReduceOp::Value(_) | ReduceOp::Index(..) => ensure!(
                count > 0,
                "{name} of {operand} over the empty axes {axes} has no answer; \
                 give it at least one element"
            ),
        }
        if let ReduceOp::Index(_, index) = self.op {
            ensure!(index.is_integer(), "the index type of {name} must be an integer, not {index}");
            ensure!(
                index.holds(count - 1),
                "{name} over {count} elements does not fit {index}; ask for a wider index type"
            );
            dtype = index;
        }
        Ok(Type { dtype, shape: kept(&operand.shape, &self.positions()) })
    }

    pub(crate) fn evaluate(&self, lanes: &Lanes, operands: &PerLane, ty: &Type) -> Result<PerLane> {
        let names: Vec<NamedAxis> = self.axes.iter().filter_map(Axis::named).cloned().collect();
        lanes.share(&names, operands, |parts| {
            let dtype = parts[0].ty().dtype;
            let rows = reduced_rows(&self.axes, parts);
            let count = rows.elements().len() / ty.size().max(1);
            let row = |index: usize| &rows.elements()[index * count..][..count];
            Tensor::new(ty, (0..ty.size()).map(|index| self.op.apply(dtype, row(index))))
        })
    }
}

/// The items of `all` whose position is not in `dropped`.
pub(super) fn kept(all: &[usize], dropped: &[usize]) -> Shape {
    (0..all.len()).filter(|axis| !dropped.contains(axis)).map(|axis| all[axis]).collect()
}

/// One tensor holding the `parts` of all lanes, with the kept axes first and then `axes` in order.
pub(super) fn reduced_rows(axes: &[Axis], parts: &[Tensor]) -> Tensor {
    let Type { dtype, shape } = parts[0].ty();
    let mut stacked: Shape = axes.iter().filter_map(Axis::named).map(|axis| axis.size).collect();
    let names = stacked.len();
    stacked.extend_from_slice(&shape);

    let mut next_name = 0..names;
    let place = |axis: &Axis| axis.position().map(|p| p + names).or_else(|| next_name.next());
    let reduced: Positions = axes.iter().filter_map(place).collect();
    let mut order = kept(&(0..stacked.len()).collect::<Positions>(), &reduced);
    order.extend(reduced);

    let elements = parts.iter().flat_map(|part| part.elements().iter().copied());
    let all = Tensor::new(&Type { dtype, shape: stacked }, elements);
    Tensor::from_view(dtype, all.view().permuted_axes(&order[..]))
}
