//! The forward rules of the array primitives that are not linear.

use anyhow::Result;
use traxis_primitives::ops::{
    Assemble, BinaryOp, Collective, CompareOp, Coordinate, Cumulative, Fold, Gather, Monoid,
    Movement, Order, Reduce, ReduceOp, Scan, Scatter, Span,
};
use traxis_primitives::{
    Atom, Axes, Axis, Builder, NamedAxis, Positions, Primitive, Scalar, Shape, Type,
};

use super::forward::{self, Dual, primals};
use super::{Tangent, add, zeros};

pub(super) const SUM: ReduceOp = ReduceOp::Sum;

pub(super) fn is_linear(scatter: &Scatter) -> bool {
    matches!(scatter.op, None | Some(BinaryOp::Add))
}

fn number(builder: &Builder, like: Atom, value: f64) -> Atom {
    Scalar::float(builder.type_of(like).dtype, value).into()
}

/// `x` where `mask` holds, and zero elsewhere.
pub(super) fn masked(builder: &mut Builder, mask: Atom, x: Atom) -> Result<Atom> {
    builder.select(mask, x, Scalar::zero(builder.type_of(x).dtype).into())
}

/// The result of a reduction over `axes`, stretched back to the operand's `shape`.
pub(super) fn unreduce(
    builder: &mut Builder,
    result: Atom,
    shape: &[usize],
    axes: &[usize],
) -> Result<Atom> {
    builder.broadcast(
        result,
        shape,
        &(0..shape.len()).filter(|axis| !axes.contains(axis)).collect::<Positions>(),
    )
}

/// The product rule.
pub(super) fn bilinear(
    builder: &mut Builder,
    primitive: &Primitive,
    x: &[Dual],
) -> Result<Tangent> {
    let left =
        x[0].tangent.map(|t| builder.single(primitive.clone(), &[t, x[1].primal])).transpose()?;
    let right =
        x[1].tangent.map(|t| builder.single(primitive.clone(), &[x[0].primal, t])).transpose()?;
    add(builder, left, right)
}

/// The results, with tangents, of an equivalent program that `build` writes in other primitives.
fn through(
    builder: &mut Builder,
    x: &[Dual],
    build: impl FnOnce(&mut Builder, &[Atom]) -> Result<Vec<Atom>>,
) -> Result<Vec<Dual>> {
    let graph = builder.nested(builder.types_of(&primals(x)), build)?;
    forward::inline(builder, &graph, x)
}

pub(super) fn reduction(
    builder: &mut Builder,
    reduce: &Reduce,
    x: Dual,
    y: Atom,
) -> Result<Tangent> {
    let ty = builder.type_of(x.primal);
    if reduce.op == ReduceOp::Product {
        // Dividing by each element would fail at zeros. A tree of products is right to any order.
        let monoid = Monoid::of(BinaryOp::Mul, Scalar::one(ty.dtype));
        return Ok(through(builder, &[x], |builder, x| tree(builder, &monoid, &reduce.axes, x))?
            [0]
        .tangent);
    }
    let everywhere = unreduce(builder, y, &ty.shape, &reduce.positions())?;
    let (ties, sum) = (
        builder.compare(CompareOp::Eq, x.primal, everywhere)?,
        Reduce { op: SUM, axes: reduce.axes.clone() },
    );
    let ones = builder.convert(ties, ty.dtype.accumulator())?;
    let count = builder.single(sum.clone(), &[ones])?;
    // A NaN result ties with nothing, and like any other unreached value has no derivative.
    let count = builder.binary(BinaryOp::Max, count, number(builder, count, 1.0))?;
    let (tangent, count) = (x.dense_tangent(builder)?, builder.convert(count, ty.dtype)?);
    let tangent = masked(builder, ties, tangent)?;
    let total = builder.single(sum, &[tangent])?;
    builder.binary(BinaryOp::Div, total, count).map(Some)
}

pub(super) fn fold(builder: &mut Builder, fold: &Fold, x: &[Dual]) -> Result<Vec<Dual>> {
    let all = through(builder, x, |builder, x| tree(builder, &fold.monoid, &fold.axes, x))?;
    Ok(fold.parts.iter().map(|&part| all[part]).collect())
}

/// A reduction as rounds that each combine one half of the elements with the other.
fn tree(
    builder: &mut Builder,
    monoid: &Monoid,
    axes: &Axes,
    operands: &[Atom],
) -> Result<Vec<Atom>> {
    let names: Vec<NamedAxis> = axes.iter().filter_map(Axis::named).cloned().collect();
    let shape = builder.type_of(operands[0]).shape;
    let (reduced, kept): (Positions, Positions) =
        (0..shape.len()).partition(|&axis| axes.contains(&Axis::Position(axis)));
    let kept_shape: Shape = kept.iter().map(|&axis| shape[axis]).collect();
    let rows = |count: usize| [&[count], &kept_shape[..]].concat();
    let mut count: usize = axes.iter().map(|axis| axis.size(&shape)).product();
    if count == 0 {
        return monoid
            .identity
            .iter()
            .map(|&identity| builder.full(&kept_shape, identity))
            .collect();
    }
    let line_up = |&x: &Atom| {
        let x = builder.movement(
            Movement::Transpose { permutation: [&reduced[..], &kept].concat().into() },
            x,
        )?;
        let x = if names.is_empty() {
            x
        } else {
            builder.single(Collective::AllGather(names.clone()), &[x])?
        };
        builder.reshape(x, &rows(count))
    };
    let mut values = operands.iter().map(line_up).collect::<Result<Vec<_>>>()?;
    while count > 1 {
        let half = count / 2;
        let mut part = |start, len| {
            values
                .iter()
                .map(|&x| builder.slice_axis(x, 0, Span::new(start, len)))
                .collect::<Result<Vec<_>>>()
        };
        let (halves, odd) =
            ([part(0, half)?, part(half, half)?].concat(), part(2 * half, count % 2)?);
        let join = |builder: &mut Builder, (x, odd)| {
            let x = builder.stretch(x, &rows(half))?;
            builder.single(Assemble::Concatenate(0), &[x, odd])
        };
        values = builder
            .inline(&monoid.combine, &halves)?
            .into_iter()
            .zip(odd)
            .map(|pair| join(builder, pair))
            .collect::<Result<_>>()?;
        count -= half;
    }
    values.into_iter().map(|x| builder.reshape(x, &kept_shape)).collect()
}

/// A running product or extreme, as the scan that it is.
pub(super) fn running(builder: &mut Builder, op: Cumulative, x: Dual) -> Result<Tangent> {
    let ty = builder.type_of(x.primal);
    let ((function, identity), slice) = (op.monoid(ty.dtype), ty.without_axis(op.axis));
    let body = builder.nested([slice.clone(), slice.clone()], |builder, x| {
        Ok(vec![builder.binary(function, x[0], x[1])?; 2])
    })?;
    let scan = Scan {
        length: ty.shape[op.axis],
        reverse: op.reverse,
        constants: 0,
        in_axes: vec![op.axis],
        out_axes: vec![op.axis],
        body,
    };
    let results = through(builder, &[x], |builder, x| {
        let initial = builder.full(&slice.shape, identity.convert(ty.dtype))?;
        Ok(builder.apply(scan, &[initial, x[0]])?.into_vec())
    })?;
    Ok(results[1].tangent)
}

/// Tangents move with their elements.
pub(super) fn order(builder: &mut Builder, order: &Order, x: &[Dual]) -> Result<Vec<Dual>> {
    let results = builder.apply(order.clone(), &primals(x))?;
    let (axis, indices) = match order {
        Order::TopK(top) => (top.axis, results[1]),
        Order::Sort(sort) | Order::Argsort(sort, _) => {
            let count = builder.type_of(x[0].primal).shape[sort.axis];
            (sort.axis, builder.single(Order::Argsort(sort.clone(), count), &primals(x))?)
        }
    };
    let moved = |(index, &primal): (usize, &Atom)| {
        let Some(Dual { primal: source, tangent: Some(tangent) }) = x.get(index).copied() else {
            return Ok(Dual::constant(primal));
        };
        Ok(Dual {
            primal: builder.take_along(source, indices, axis)?,
            tangent: Some(builder.take_along(tangent, indices, axis)?),
        })
    };
    results.iter().enumerate().map(moved).collect()
}

/// The places that a scatter updates, to read from or to update with other arrays.
pub(super) struct Places<'a> {
    pub scatter: &'a Scatter,
    pub space: Shape,
    pub indices: &'a [Atom],
}

impl Places<'_> {
    /// `array` at each update's place; zero for one that is dropped.
    pub fn read(&self, builder: &mut Builder, array: Atom) -> Result<Atom> {
        let coordinates = self.scatter.coordinates.clone();
        let mut values = builder.single(
            Gather { coordinates, space: self.space.clone() },
            &[&[array], self.indices].concat(),
        )?;
        for (&index, clamped) in self.indices.iter().zip(clamped(
            builder,
            &self.scatter.coordinates,
            array,
            &self.space,
            self.indices,
        )?) {
            let is_inside = builder.compare(CompareOp::Eq, index, clamped)?;
            let is_inside = builder.stretch(is_inside, &self.space)?;
            values = masked(builder, is_inside, values)?;
        }
        Ok(values)
    }

    pub fn update(
        &self,
        builder: &mut Builder,
        op: Option<BinaryOp>,
        array: Atom,
        updates: Atom,
    ) -> Result<Atom> {
        builder.single(
            Scatter { op, ..self.scatter.clone() },
            &[&[array, updates], self.indices].concat(),
        )
    }

    pub fn may_collide(&self, builder: &Builder, array: Atom) -> bool {
        let ty = builder.type_of(array);
        let types =
            [vec![ty.clone(), Type::new(ty.dtype, &self.space)], builder.types_of(self.indices)]
                .concat();
        !self.scatter.colliding_axes(&types).is_empty()
    }
}

/// The indices that a gather from `array` really uses.
pub(super) fn clamped(
    builder: &mut Builder,
    coordinates: &[Coordinate],
    array: Atom,
    space: &[usize],
    indices: &[Atom],
) -> Result<Vec<Atom>> {
    let indexed = coordinates
        .iter()
        .zip(builder.type_of(array).shape)
        .filter(|(coordinate, _)| coordinate.is_indexed());
    let clamp = |((coordinate, extent), &index): ((&Coordinate, usize), &Atom)| {
        let raised = builder.with_constant(BinaryOp::Max, index, 0)?;
        builder.with_constant(BinaryOp::Min, raised, coordinate.last_start(extent.max(1), space))
    };
    indexed.zip(indices).map(clamp).collect()
}

pub(super) fn scatter(
    builder: &mut Builder,
    scatter: &Scatter,
    x: &[Dual],
    y: Atom,
) -> Result<Tangent> {
    const ADD: Option<BinaryOp> = Some(BinaryOp::Add);
    let (array, updates, ty) = (x[0], x[1], builder.type_of(y));
    let places = Places {
        scatter,
        space: builder.type_of(updates.primal).shape,
        indices: &primals(&x[2..]),
    };
    let (d_array, d_updates) = (array.dense_tangent(builder)?, updates.dense_tangent(builder)?);
    if scatter.op == Some(BinaryOp::Mul) {
        let mut factors = places.read(builder, array.primal)?;
        if places.may_collide(builder, y) {
            let others = other_factors(builder, &places, y, updates.primal)?;
            factors = builder.binary(BinaryOp::Mul, factors, others)?;
        }
        let (scaled, terms) = (
            places.update(builder, scatter.op, d_array, updates.primal)?,
            builder.binary(BinaryOp::Mul, d_updates, factors)?,
        );
        return places.update(builder, ADD, scaled, terms).map(Some);
    }
    // The element and its updates share the derivative wherever they tie for the extreme.
    let best = places.read(builder, y)?;
    let ties = [
        builder.compare(CompareOp::Eq, array.primal, y)?,
        builder.compare(CompareOp::Eq, updates.primal, best)?,
    ];
    let ones = [builder.convert(ties[0], ty.dtype)?, builder.convert(ties[1], ty.dtype)?];
    let terms = [masked(builder, ties[0], d_array)?, masked(builder, ties[1], d_updates)?];
    let (count, total) = (
        places.update(builder, ADD, ones[0], ones[1])?,
        places.update(builder, ADD, terms[0], terms[1])?,
    );
    let count = builder.binary(BinaryOp::Max, count, number(builder, count, 1.0))?;
    builder.binary(BinaryOp::Div, total, count).map(Some)
}

/// For each update, the product of the others at its place. Zeros are counted, not divided by; a
/// single one among the others is kept as a factor, so that its own derivative is too.
fn other_factors(
    builder: &mut Builder,
    places: &Places<'_>,
    like: Atom,
    updates: Atom,
) -> Result<Atom> {
    let (ty, one) = (builder.type_of(like), number(builder, like, 1.0));
    let is_zero = builder.compare(CompareOp::Eq, updates, number(builder, like, 0.0))?;
    let others = |builder: &mut Builder, (op, inverse): (BinaryOp, BinaryOp), own: Atom| {
        let start =
            if op == BinaryOp::Mul { builder.full(&ty.shape, one)? } else { zeros(builder, &ty)? };
        let all = places.update(builder, Some(op), start, own)?;
        let all = places.read(builder, all)?;
        builder.binary(inverse, all, own)
    };
    let parts = [
        builder.select(is_zero, one, updates)?,
        builder.convert(is_zero, ty.dtype)?,
        masked(builder, is_zero, updates)?,
    ];
    let product = others(builder, (BinaryOp::Mul, BinaryOp::Div), parts[0])?;
    let (count, zero) = (
        others(builder, (BinaryOp::Add, BinaryOp::Sub), parts[1])?,
        others(builder, (BinaryOp::Add, BinaryOp::Sub), parts[2])?,
    );
    let (has_none, has_one) =
        (builder.compare(CompareOp::Lt, count, one)?, builder.compare(CompareOp::Eq, count, one)?);
    let zero = masked(builder, has_one, zero)?;
    let factor = builder.select(has_none, one, zero)?;
    builder.binary(BinaryOp::Mul, product, factor)
}
