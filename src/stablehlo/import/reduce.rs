//! Reductions and sorts, whose regions are functions of scalars.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::{
    BinaryOp, CompareOp, Elementwise, Extreme, Fold, Monoid, Order, ReduceOp, Sort, SortBy, Span,
    TopK,
};
use traxis_primitives::{
    Atom, Axes, Axis, Builder, DType, Graph, Primitive, Scalar, Type, check_axes,
};
use traxis_transforms::{simplify, total_order};

use super::{Site, apply_at_each, check_types};

/// The operation that `function` applies to its two parameters in order, if that is all it does.
pub(super) fn binary_op(function: &Graph) -> Option<BinaryOp> {
    let ([only], &[x, y]) = (function.equations(), function.inputs()) else { return None };
    let Primitive::Elementwise(Elementwise::Binary(op)) = only.primitive else { return None };
    let commutes = reduce_op(op, function[x].dtype).is_some();
    let takes = |x, y| only.inputs[..] == [Atom::Var(x), Atom::Var(y)];
    (function.outputs() == [only.outputs[0].into()] && (takes(x, y) || commutes && takes(y, x)))
        .then_some(op)
}

/// The reduction by `op`, if there is a primitive for it.
pub(super) fn reduce_op(op: BinaryOp, dtype: DType) -> Option<ReduceOp> {
    Some(match (op, dtype) {
        (BinaryOp::Add, _) => ReduceOp::Sum,
        (BinaryOp::Mul, _) => ReduceOp::Product,
        (BinaryOp::Min, _) | (BinaryOp::And, DType::Bool) => ReduceOp::Value(Extreme::Min),
        (BinaryOp::Max, _) | (BinaryOp::Or, DType::Bool) => ReduceOp::Value(Extreme::Max),
        _ => return None,
    })
}

/// Reduces `inputs` over `axes` by a monoid of the graph `combine`.
pub(super) fn fold(
    builder: &mut Builder,
    combine: Graph,
    identity: Vec<Scalar>,
    inputs: &[Atom],
    axes: &[usize],
) -> Result<Vec<Atom>> {
    let (axes, parts) =
        (axes.iter().map(|&axis| Axis::Position(axis)).collect(), (0..inputs.len()).collect());
    Ok(builder
        .apply(Fold { monoid: Monoid { combine, identity }.into(), axes, parts }, inputs)?
        .into_vec())
}

/// Reduces the first axis of `x`, which is not empty, by a function whose identity is not given.
pub(super) fn reduce_some(builder: &mut Builder, function: &Graph, x: Atom) -> Result<Atom> {
    let [ty] = &function.output_types()[..] else { bail!("its region must give one result") };
    check_types("its region's parameters", &function.input_types(), &[ty.clone(), ty.clone()])?;
    let x = builder.convert(x, ty.dtype)?;
    match binary_op(function).and_then(|op| reduce_op(op, ty.dtype)) {
        Some(op) => builder.reduce(op, x, &[0]),
        None => Ok(fold_without_identity(builder, function, &[x], &[0])?[0]),
    }
}

/// Folds tuples that have a flag first, which is false only in the identity.
fn fold_without_identity(
    builder: &mut Builder,
    function: &Graph,
    inputs: &[Atom],
    axes: &[usize],
) -> Result<Vec<Atom>> {
    let tuple = [vec![Type::scalar(DType::Bool)], function.output_types()].concat();
    let combine = builder.nested([&tuple[..], &tuple].concat(), |builder, inputs| {
        let (one, other) = inputs.split_at(tuple.len());
        let both = builder.inline(function, &[&one[1..], &other[1..]].concat())?;
        let mut results = vec![builder.binary(BinaryOp::Or, one[0], other[0])?];
        for (part, both) in (1..).zip(both) {
            let with_one = builder.select(other[0], both, one[part])?;
            results.push(builder.select(one[0], with_one, other[part])?);
        }
        Ok(results)
    })?;
    let flags = builder.full(&builder.type_of(inputs[0]).shape, Scalar::from(true))?;
    let identity = tuple.iter().map(|ty| Scalar::zero(ty.dtype)).collect();
    let inputs = [&[flags], inputs].concat();
    Ok(fold(builder, combine, identity, &inputs, axes)?.split_off(1))
}

/// What `reduce` and `reduce_window` share, with the values in the types of the function.
pub(super) struct Reducer {
    function: Graph,
    pub inputs: Vec<Atom>,
    pub initial: Vec<Atom>,
}

impl Reducer {
    /// The primitive reduction that the function is, and whether it starts from its identity.
    pub fn primitive(&self) -> Option<(ReduceOp, bool)> {
        let dtype = self.function.output_types()[0].dtype;
        let op = reduce_op(binary_op(&self.function)?, dtype)?;
        let identity = op.monoid(dtype)?.1;
        Some((op, self.initial[0].literal().is_some_and(|x| CompareOp::Eq.holds(x, identity))))
    }

    pub fn reduce(self, builder: &mut Builder, axes: &[usize]) -> Result<Vec<Atom>> {
        let ty = builder.type_of(self.inputs[0]);
        check_axes(&axes.iter().map(|&axis| Axis::Position(axis)).collect::<Axes>(), &ty)?;
        let kept = (0..ty.rank()).filter(|axis| !axes.contains(axis));
        let shape: Vec<usize> = kept.map(|axis| ty.shape[axis]).collect();
        if axes.iter().any(|&axis| ty.shape[axis] == 0) {
            return self.initial.iter().map(|&x| builder.full(&shape, x)).collect();
        }
        let literals: Option<Vec<_>> = self.initial.iter().map(|x| x.literal()).collect();
        let totals = match (self.primitive(), literals) {
            (Some((op, true)), _) => return Ok(vec![builder.reduce(op, self.inputs[0], axes)?]),
            (Some((op, false)), _) => vec![builder.reduce(op, self.inputs[0], axes)?],
            // StableHLO may use the initial values any number of times.
            (None, Some(identity)) => {
                return fold(builder, self.function, identity, &self.inputs, axes);
            }
            (None, None) => fold_without_identity(builder, &self.function, &self.inputs, axes)?,
        };
        apply_at_each(builder, &self.function, &[self.initial, totals].concat(), &shape)
    }
}

impl Site<'_> {
    pub(super) fn reducer(&mut self) -> Result<Reducer> {
        let [function] = self.scalar_functions()?;
        let tuple = function.output_types();
        check_types(
            "its region's parameters",
            &function.input_types(),
            &[&tuple[..], &tuple].concat(),
        )?;
        let count = tuple.len();
        ensure!(
            count > 0 && self.operands.len() == 2 * count,
            "it needs an input and an initial value for each result"
        );
        let operands = self.operands.iter().zip(tuple.iter().cycle());
        let operands = operands.map(|(&x, ty)| self.builder.convert(x, ty.dtype));
        let mut inputs = operands.collect::<Result<Vec<_>>>()?;
        let initial = inputs.split_off(count);
        check_types("its initial values", &self.builder.types_of(&initial), &tuple)?;
        Ok(Reducer { function, inputs, initial })
    }

    pub(super) fn reduce(&mut self) -> Result<Vec<Atom>> {
        self.reducer()?.reduce(self.builder, &self.op.sizes("dimensions")?)
    }

    pub(super) fn sort(&mut self) -> Result<Vec<Atom>> {
        let [less] = self.scalar_functions()?;
        let axis = self.op.integers("dimension")?.first().copied().unwrap_or(-1);
        self.sorted(&less, &self.operands.clone(), axis)
    }

    /// What XLA approximates on a TPU, computed exactly. The initial values follow the arrays.
    pub(super) fn approximate_top_k(&mut self) -> Result<Vec<Atom>> {
        let (op, arrays) = (self.op, self.operands[..self.operands.len() / 2].to_vec());
        let (name, axis) = (op.word("called_computations")?, op.size("reduction_dim")?);
        let types = self.builder.types_of(&arrays);
        let scalars = types.iter().flat_map(|ty| [ty.dtype; 2].map(Type::scalar));
        let precedes = self.builder.nested(scalars, |it, x| self.importer.call(it, name, x))?;
        let sorted = self.sorted(&simplify(&precedes)?, &arrays, axis as i64)?;
        let best = Span::new(0, self.result()?.shape[axis]);
        sorted.into_iter().map(|x| self.builder.slice_axis(x, axis, best)).collect()
    }

    fn sorted(&mut self, less: &Graph, operands: &[Atom], axis: i64) -> Result<Vec<Atom>> {
        let types = self.builder.types_of(operands);
        let scalars: Vec<_> = types.iter().map(|ty| Type::scalar(ty.dtype)).collect();
        // StableHLO interleaves the parts of the two elements.
        let comparator =
            self.builder.nested([&scalars[..], &scalars].concat(), |builder, inputs| {
                let (x, y) = inputs.split_at(scalars.len());
                let interleaved: Vec<_> = x.iter().zip(y).flat_map(|(&x, &y)| [x, y]).collect();
                apply_at_each(builder, less, &interleaved, &[])
            })?;
        let position = crate::ops::position(axis as isize, self.result()?.rank());
        let axis = position.with_context(|| format!("axis {axis} is out of range"))?;
        // Stable whether or not it is asked for, so that all devices agree.
        let sort = Sort { axis, stable: true, by: SortBy::Comparator(comparator.into()) };
        Ok(self.builder.apply(Order::Sort(sort), operands)?.into_vec())
    }

    /// Floats are ranked by their total order, in which zeros and NaNs have signs.
    pub(super) fn top_k(&mut self) -> Result<Vec<Atom>> {
        let ([x], ty) = (self.take()?, self.result()?);
        let top = TopK { axis: ty.rank().saturating_sub(1), k: self.op.size("k")? };
        if !ty.dtype.is_float() {
            return Ok(self.builder.apply(Order::TopK(top), &[x])?.into_vec());
        }
        let keys = total_order(self.builder, x)?;
        let indices = self.builder.apply(Order::TopK(top), &[keys])?[1];
        Ok(vec![self.builder.take_along(x, indices, top.axis)?, indices])
    }
}
