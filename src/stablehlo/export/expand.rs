//! The primitives that StableHLO lacks, in terms of those that it has.

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{
    BinaryOp, CompareOp, Coordinate, Fold, Gather, Monoid, Movement, Reduce, ReduceOp, Scan,
    Scatter, While,
};
use traxis_primitives::{Atom, Axis, Builder, DType, Positions, Scalar, Shape, Type};
use traxis_transforms::arg_monoid;

use crate::array::index_dtype;

/// A reduction as a fold.
pub(super) fn reduce(builder: &mut Builder, reduce: &Reduce, x: Atom) -> Result<Vec<Atom>> {
    let (ty, axes) = (builder.type_of(x), reduce.positions());
    let ReduceOp::Index(extreme, dtype) = reduce.op else {
        let wide = builder.convert(x, ty.dtype.accumulator())?;
        let (op, identity) = reduce.op.monoid(ty.dtype.accumulator()).expect("not an index");
        let fold = Fold {
            monoid: Monoid::of(op, identity).into(),
            axes: reduce.axes.clone(),
            parts: smallvec![0],
        };
        let total = builder.single(fold, &[wide])?;
        return Ok(vec![builder.convert(total, ty.dtype)?]);
    };
    let kept: Positions = (0..ty.rank()).filter(|axis| !axes.contains(axis)).collect();
    let x = builder
        .movement(Movement::Transpose { permutation: [&kept[..], &axes].concat().into() }, x)?;
    let count = axes.iter().map(|&axis| ty.shape[axis]).product();
    let shape: Shape = kept.iter().map(|&axis| ty.shape[axis]).chain([count]).collect();
    let operands = [builder.reshape(x, &shape)?, builder.iota(dtype, &shape, kept.len())?];
    let monoid = arg_monoid(extreme, ty.dtype, dtype)?.into();
    let fold = Fold { monoid, axes: smallvec![Axis::Position(kept.len())], parts: smallvec![1] };
    Ok(vec![builder.single(fold, &operands)?])
}

/// The index along `axis` of `space`, with extent 1 on its other axes.
pub(super) fn counting(
    builder: &mut Builder,
    dtype: DType,
    space: &[usize],
    axis: usize,
) -> Result<Atom> {
    let mut shape = Shape::from_elem(1, space.len());
    shape[axis] = space[axis];
    builder.iota(dtype, &shape, axis)
}

/// `op` of two indices of a space, each a scalar or with extent 1 where it does not vary.
pub(super) fn combined(builder: &mut Builder, op: BinaryOp, x: Atom, y: Atom) -> Result<Atom> {
    let (one, other) = (builder.type_of(x).shape, builder.type_of(y).shape);
    let extent = |at: usize| *one.get(at).filter(|&&n| n != 1).or(other.get(at)).unwrap_or(&1);
    let shape: Shape = (0..one.len().max(other.len())).map(extent).collect();
    let (x, y) = (builder.stretch(x, &shape)?, builder.stretch(y, &shape)?);
    builder.binary(op, x, y)
}

/// The windows `ty` of `x` as a gather. The steps are between windows, and within one.
pub(super) fn windows(
    builder: &mut Builder,
    x: Atom,
    axis: usize,
    steps: [usize; 2],
    ty: &Type,
) -> Result<Vec<Atom>> {
    let (dtype, within) = (index_dtype(builder.type_of(x).shape[axis]), ty.rank() - 1);
    let [start, offset] = [(axis, steps[0]), (within, steps[1])].map(|(axis, step)| {
        let count = counting(builder, dtype, &ty.shape, axis)?;
        builder.with_constant(BinaryOp::Mul, count, step)
    });
    let index = combined(builder, BinaryOp::Add, start?, offset?)?;
    let mut coordinates: Vec<_> = (0..within).map(Coordinate::Along).collect();
    coordinates[axis] = Coordinate::Index;
    Ok(vec![builder.single(Gather { coordinates, space: ty.shape.clone() }, &[x, index])?])
}

/// A loop of at most `turns`, with their count as the last of its state.
pub(super) fn bounded(
    builder: &mut Builder,
    repeat: &While,
    turns: usize,
    operands: &[Atom],
) -> Result<Vec<Atom>> {
    let (dtype, last) = (index_dtype(turns), operands.len());
    let types = || repeat.body.input_types().into_iter().chain([Type::scalar(dtype)]);
    let condition = builder.nested(types(), |builder, x| {
        let holds = builder.inline(&repeat.condition, &x[..last])?[0];
        let has_turns = builder.compare(
            CompareOp::Lt,
            x[last],
            Scalar::integer(dtype, turns as i128).into(),
        )?;
        Ok(vec![builder.binary(BinaryOp::And, holds, has_turns)?])
    })?;
    let body = builder.nested(types(), |builder, x| {
        let next = builder.with_constant(BinaryOp::Add, x[last], 1)?;
        Ok([builder.inline(&repeat.body, &x[..last])?, vec![next]].concat())
    })?;
    let operands = [operands, &[builder.full(&repeat.lanes, Scalar::zero(dtype))?]].concat();
    let counted = While { max_turns: None, condition, body, ..repeat.clone() };
    Ok(builder.apply(counted, &operands)?[..last - repeat.constants].into())
}

/// A scan as a loop. Its constants are the scan's and its inputs; its state is the scan's, its
/// outputs and a counter.
pub(super) fn scan(
    builder: &mut Builder,
    scan: &Scan,
    operands: &[Atom],
    results: &[Type],
) -> Result<Vec<Atom>> {
    let (carries, dtype) = (scan.carries(), index_dtype(scan.length));
    let (constants, rest) = operands.split_at(scan.constants);
    let (state, inputs) = rest.split_at(carries);
    let outputs =
        results[carries..].iter().map(|ty| builder.full(&ty.shape, Scalar::zero(ty.dtype)));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    if scan.length == 0 {
        return Ok([state, &outputs].concat());
    }
    let all = [constants, inputs, state, &outputs, &[Scalar::zero(dtype).into()]].concat();
    let (fixed, counter) = (constants.len() + inputs.len(), all.len() - 1);
    let number = |n: usize| Atom::from(Scalar::integer(dtype, n as i128));
    let condition = builder.nested(builder.types_of(&all), |builder, x| {
        Ok(vec![builder.compare(CompareOp::Lt, x[counter], number(scan.length))?])
    })?;
    let body = builder.nested(builder.types_of(&all), |builder, x| {
        let at = match scan.reverse {
            true => builder.binary(BinaryOp::Sub, number(scan.length - 1), x[counter])?,
            false => x[counter],
        };
        let mut arguments = [&x[..scan.constants], &x[fixed..fixed + carries]].concat();
        for (&input, &axis) in x[scan.constants..].iter().zip(&scan.in_axes) {
            arguments.push(builder.index_axis(input, axis, at)?);
        }
        let mut next = builder.inline(&scan.body, &arguments)?;
        for ((slice, &stack), &axis) in
            next[carries..].iter_mut().zip(&x[fixed + carries..]).zip(&scan.out_axes)
        {
            let coordinates = Coordinate::slice(builder.type_of(*slice).rank(), axis);
            *slice = builder
                .single(Scatter { coordinates, op: None, unique: true }, &[stack, *slice, at])?;
        }
        next.push(builder.with_constant(BinaryOp::Add, x[counter], 1)?);
        Ok(next)
    })?;
    let repeat = While { lanes: Shape::new(), constants: fixed, max_turns: None, condition, body };
    Ok(builder.apply(repeat, &all)?[..results.len()].into())
}
