//! Reductions by the user's own function, and running reductions.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::BinaryOp;
use super::reduce::{kept, reduced_rows};
use crate::interpreter::{Lanes, PerLane};
use crate::{
    Axes, Axis, Graph, NamedAxis, Positions, Primitive, Scalar, Tensor, Tuple, Type, Types, VarMap,
    check_axes,
};

/// An associative function on tuples of scalars, with its identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Monoid {
    /// Takes one tuple and then the other. It has elementwise equations only.
    pub combine: Graph,
    /// The tuple that changes no other.
    pub identity: Vec<Scalar>,
}

impl Monoid {
    /// That of one scalar function.
    pub fn of(op: BinaryOp, identity: Scalar) -> Self {
        let scalars = vec![Type::scalar(identity.dtype()); 2];
        let combine = crate::Builder::new(crate::Source::caller())
            .nested(scalars, |builder, x| Ok(vec![builder.binary(op, x[0], x[1])?]));
        Self {
            combine: combine.expect("the function takes its identity's type"),
            identity: vec![identity],
        }
    }
}

impl Graph {
    /// Runs a graph of elementwise equations on scalars of any representation.
    pub fn apply_to_scalars<T: Clone>(
        &self,
        inputs: impl IntoIterator<Item = T>,
        literal: impl Fn(Scalar) -> T,
        apply: impl Fn(super::Elementwise, &[T], crate::DType) -> T,
    ) -> Vec<T> {
        let mut values = VarMap::new(self, None);
        values.define(&self.inputs, inputs);
        for equation in &self.equations {
            let Primitive::Elementwise(op) = equation.primitive else {
                unreachable!("checked by the type rule")
            };
            let dtype = self.type_of(equation.inputs[equation.inputs.len() - 1]).dtype;
            let result = apply(op, &values.read::<Vec<T>>(&equation.inputs, &literal), dtype);
            values.define(&equation.outputs, [result]);
        }
        values.read(&self.outputs, &literal)
    }
}

/// Reduces several arrays of one shape together, over named and positional axes. The function
/// must also be commutative, since elements meet in any order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    /// How two tuples become one.
    pub monoid: Arc<Monoid>,
    /// The axes that are reduced.
    pub axes: Axes,
    /// Which parts of the final tuple are results.
    pub parts: Positions,
}

impl Fold {
    pub(crate) fn name(&self) -> &'static str {
        if self.axes.iter().any(|axis| axis.named().is_some()) { "preduce" } else { "reduce" }
    }

    pub(crate) fn parameters(&self) -> String {
        let is_whole = self.parts.len() == self.monoid.identity.len();
        let parts = if is_whole { String::new() } else { format!(" parts={}", Tuple(&self.parts)) };
        format!("axes={} identity={}{parts}", Tuple(&self.axes), Tuple(&self.monoid.identity))
    }

    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let Monoid { combine, identity } = &*self.monoid;
        let scalars: Vec<Type> = identity.iter().map(|x| Type::scalar(x.dtype())).collect();
        let fits =
            |(x, scalar): (&Type, &Type)| x.dtype == scalar.dtype && x.shape == operands[0].shape;
        ensure!(
            !operands.is_empty()
                && operands.len() == scalars.len()
                && operands.iter().zip(&scalars).all(fits),
            "cannot reduce {} from {}: the arrays need one shape, and the identity's types",
            Tuple(operands),
            Tuple(&scalars)
        );
        let is_signature = combine.input_types() == [&scalars[..], &scalars].concat()
            && combine.output_types() == scalars;
        ensure!(
            is_signature,
            "the combiner must take and give {}, not {}",
            Tuple(&scalars),
            Tuple(&combine.output_types())
        );
        if let Some(other) =
            combine.find(&|equation| !matches!(equation.primitive, Primitive::Elementwise(_)))
        {
            anyhow::bail!(
                "a combiner may only use elementwise functions, not {}",
                other.primitive.name()
            );
        }
        check_axes(&self.axes, &operands[0])?;
        let shape = kept(
            &operands[0].shape,
            &self.axes.iter().filter_map(Axis::position).collect::<Positions>(),
        );
        Ok(self.parts.iter().map(|&part| Type::new(scalars[part].dtype, &shape)).collect())
    }

    /// The elements at `range` of each row, combined pairwise.
    fn combined(&self, rows: &[Tensor], range: std::ops::Range<usize>) -> Vec<Scalar> {
        let middle = range.start + range.len() / 2;
        let (one, other) = match range.len() {
            0 => return self.monoid.identity.clone(),
            1 => (
                self.monoid.identity.clone(),
                rows.iter().map(|row| row.elements()[middle]).collect(),
            ),
            _ => (self.combined(rows, range.start..middle), self.combined(rows, middle..range.end)),
        };
        self.monoid.combine.apply_to_scalars(
            one.into_iter().chain(other),
            |x| x,
            |op, x, _| op.apply(x),
        )
    }

    pub(crate) fn evaluate(
        &self,
        lanes: &Lanes,
        operands: &PerLane,
        types: &[Type],
    ) -> Result<PerLane> {
        let names: Vec<NamedAxis> = self.axes.iter().filter_map(Axis::named).cloned().collect();
        lanes.share_all(&names, |peers| {
            let rows = |operand: usize| {
                reduced_rows(
                    &self.axes,
                    &peers.iter().map(|&peer| operands[peer][operand].clone()).collect::<Vec<_>>(),
                )
            };
            let rows: Vec<Tensor> = (0..self.monoid.identity.len()).map(rows).collect();
            let results = types.first().map_or(0, Type::size);
            let count = rows[0].elements().len() / results.max(1);
            let tuples: Vec<_> = (0..results)
                .map(|row| self.combined(&rows, row * count..(row + 1) * count))
                .collect();
            self.parts
                .iter()
                .zip(types)
                .map(|(&part, ty)| Tensor::new(ty, tuples.iter().map(|tuple| tuple[part])))
                .collect()
        })
    }
}

/// The running sum, product, minimum or maximum along an axis, accumulated as reductions are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cumulative {
    /// Not [`ReduceOp::Index`](super::ReduceOp::Index).
    pub op: super::ReduceOp,
    /// The axis it runs along.
    pub axis: usize,
    /// Whether it starts from the last element.
    pub reverse: bool,
}

impl Cumulative {
    /// The function and its identity, in the type that it accumulates in.
    pub fn monoid(self, dtype: crate::DType) -> (BinaryOp, Scalar) {
        self.op.monoid(dtype.accumulator()).expect("checked by the type rule")
    }

    pub(crate) fn name(self) -> &'static str {
        match self.op.monoid(crate::DType::F32) {
            Some((BinaryOp::Add, _)) => "cumsum",
            Some((BinaryOp::Mul, _)) => "cumprod",
            Some((BinaryOp::Min, _)) => "cummin",
            _ => "cummax",
        }
    }

    pub(crate) fn parameters(self) -> String {
        format!("axis={} reverse={}", self.axis, self.reverse)
    }

    pub(crate) fn output_type(self, operand: &Type) -> Result<Type> {
        check_axes(&[Axis::Position(self.axis)], operand)?;
        let is_defined =
            self.op.monoid(operand.dtype).is_some_and(|(op, _)| op.accepts(operand.dtype));
        ensure!(is_defined, "{} is not defined on {operand}", self.name());
        Ok(operand.clone())
    }

    /// Floats run in f64, which is at least as accurate as any blocking.
    pub(crate) fn evaluate(self, operand: &Tensor) -> Tensor {
        let dtype = operand.ty().dtype;
        let (op, identity) = self.monoid(if dtype.is_float() { crate::DType::F64 } else { dtype });
        let mut result = operand.view().to_owned();
        for mut line in result.lanes_mut(ndarray::Axis(self.axis)) {
            if self.reverse {
                line.invert_axis(ndarray::Axis(0));
            }
            line.iter_mut().fold(identity, |total, element| {
                let total = op.apply(total, element.convert(total.dtype()));
                *element = total.convert(dtype);
                total
            });
        }
        Tensor::from_view(dtype, result.view())
    }
}
