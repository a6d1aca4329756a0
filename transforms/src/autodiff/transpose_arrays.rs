//! The transposes of the linear array primitives.
//!
//! Inside a map every lane has a cotangent of its own, so a value that lanes share is summed over
//! them on the way back: `psum` transposes to `psum`.

use std::ops::RangeInclusive;

use anyhow::Result;
use traxis_primitives::ops::{
    Assemble, BinaryOp, Collective, CompareOp, Coordinate, Dot, Gather, Movement, Padding, Reduce,
    Scatter, Span,
};
use traxis_primitives::{
    Atom, Axis, Builder, DType, NamedAxis, Positions, Primitive, Scalar, Shape,
};

use super::arrays::{Places, SUM, clamped, masked, unreduce};
use super::transpose::Call;
use super::{Tangent, instantiate};

pub(super) fn sum_axes(builder: &mut Builder, x: Atom, axes: &[usize]) -> Result<Atom> {
    if axes.is_empty() { Ok(x) } else { builder.reduce(SUM, x, axes) }
}

pub(super) fn psum(builder: &mut Builder, x: Atom, names: &[NamedAxis]) -> Result<Atom> {
    if names.is_empty() {
        Ok(x)
    } else {
        builder.single(
            Reduce { op: SUM, axes: names.iter().cloned().map(Axis::Named).collect() },
            &[x],
        )
    }
}

/// `x` summed down to `shape`, whose axes lie at `axes` of it: the transpose of a broadcast.
pub(super) fn sum_to(
    builder: &mut Builder,
    x: Atom,
    shape: &[usize],
    axes: &[usize],
) -> Result<Atom> {
    let full = builder.type_of(x).shape;
    let is_kept = |axis: &usize| {
        axes.iter().zip(shape).any(|(kept, &extent)| kept == axis && extent == full[*axis])
    };
    let summed = sum_axes(
        builder,
        x,
        &(0..full.len()).filter(|axis| !is_kept(axis)).collect::<Positions>(),
    )?;
    builder.reshape(summed, shape)
}

/// The transpose that puts axis `i` of `x` at `order[i]`.
fn unpermute(builder: &mut Builder, x: Atom, order: &[usize]) -> Result<Atom> {
    let mut permutation: Positions = (0..order.len()).collect();
    permutation.sort_by_key(|&axis| order[axis]);
    builder.movement(Movement::Transpose { permutation }, x)
}

pub(super) fn movement(
    builder: &mut Builder,
    movement: &Movement,
    shape: &[usize],
    seed: Atom,
) -> Result<Atom> {
    match movement {
        Movement::Broadcast { axes, .. } => sum_to(builder, seed, shape, axes),
        Movement::Reshape { .. } => builder.reshape(seed, shape),
        Movement::Transpose { permutation } => unpermute(builder, seed, permutation),
        Movement::Reverse { .. } => builder.movement(movement.clone(), seed),
        Movement::Slice { spans } => {
            let padding = |(span, extent): (&Span, &usize)| Padding {
                low: span.start,
                high: extent - span.end(),
                interior: span.step - 1,
            };
            let zero = Scalar::zero(builder.type_of(seed).dtype).into();
            builder.single(
                Assemble::Pad(spans.iter().zip(shape).map(padding).collect()),
                &[seed, zero],
            )
        }
        &Movement::Windows { axis, size, stride, dilation } => {
            windows(builder, seed, shape, axis, [size, stride, dilation])
        }
    }
}

/// Each element sums over the windows that cover it. That is a gather, so nothing collides.
fn windows(
    builder: &mut Builder,
    seed: Atom,
    shape: &[usize],
    axis: usize,
    [size, stride, dilation]: [usize; 3],
) -> Result<Atom> {
    let (ty, last) = (builder.type_of(seed), shape.len());
    if ty.size() == 0 {
        return builder.full(shape, Scalar::zero(ty.dtype));
    }
    // Without dilation, only every `stride`th place in a window can be a given element.
    let space = [shape, &[if dilation == 1 { size.div_ceil(stride) } else { size }]].concat();
    let grid: Shape = (0..=last)
        .map(|other| if other == axis || other == last { space[other] } else { 1 })
        .collect();
    let (element, mut within) =
        (builder.iota(DType::I32, &grid, axis)?, builder.iota(DType::I32, &grid, last)?);
    if dilation == 1 {
        let (first, step) = (
            builder.with_constant(BinaryOp::Rem, element, stride)?,
            builder.with_constant(BinaryOp::Mul, within, stride)?,
        );
        within = builder.binary(BinaryOp::Add, first, step)?;
    }
    let offset = builder.with_constant(BinaryOp::Mul, within, dilation)?;
    let start = builder.binary(BinaryOp::Sub, element, offset)?;
    let (window, gap) = (
        builder.with_constant(BinaryOp::Div, start, stride)?,
        builder.with_constant(BinaryOp::Rem, start, stride)?,
    );
    let mut covers = Scalar::from(true).into();
    for (op, x, bound) in [
        (CompareOp::Ge, start, 0),
        (CompareOp::Eq, gap, 0),
        (CompareOp::Lt, window, ty.shape[axis]),
        (CompareOp::Lt, within, size),
    ] {
        let holds = builder.compare(op, x, Scalar::from(bound as i32).into())?;
        covers = builder.binary(BinaryOp::And, covers, holds)?;
    }
    let coordinates = (0..=last)
        .map(|other| {
            if other == axis || other == last {
                Coordinate::Index
            } else {
                Coordinate::Along(other)
            }
        })
        .collect();
    let (terms, covers) = (
        builder.single(Gather { coordinates, space: space[..].into() }, &[seed, window, within])?,
        builder.stretch(covers, &space)?,
    );
    let terms = masked(builder, covers, terms)?;
    builder.reduce(SUM, terms, &[last])
}

pub(super) fn sum(
    builder: &mut Builder,
    reduce: &Reduce,
    shape: &[usize],
    seed: Atom,
) -> Result<Atom> {
    let total = psum(
        builder,
        seed,
        &reduce.axes.iter().filter_map(Axis::named).cloned().collect::<Vec<_>>(),
    )?;
    unreduce(builder, total, shape, &reduce.positions())
}

pub(super) fn collective(builder: &mut Builder, op: &Collective, seed: Atom) -> Result<Atom> {
    match op {
        Collective::AllGather(names) => {
            let (total, own) = (
                psum(builder, seed, names)?,
                builder.single(Collective::AxisIndex(names.clone()), &[])?,
            );
            builder.index_axis(total, 0, own)
        }
        Collective::Permute(names, pairs) => builder.single(
            Collective::Permute(
                names.clone(),
                pairs.iter().map(|&(from, to)| (to, from)).collect(),
            ),
            &[seed],
        ),
        Collective::AllToAll(_) => builder.single(op.clone(), &[seed]),
        Collective::AxisIndex(_) => unreachable!("it has no operand"),
    }
}

/// Whether `call` picks from its operand, and adds into that operand's cotangent so far, so that it
/// costs what it picks. Other slices are padded instead, which fuses.
pub(super) fn adds_in_place(call: &Call<'_>) -> bool {
    /// The elements of a large array, and how many of its small slices it would hold.
    const LARGE: RangeInclusive<usize> = 1 << 16..=i32::MAX as usize;
    const PARTS: usize = 32;
    let Primitive::Movement(Movement::Slice { spans }) = call.primitive else {
        return matches!(call.primitive, Primitive::Gather(_));
    };
    let (whole, part) =
        (call.types[0].size(), spans.iter().map(|span| span.len).product::<usize>());
    LARGE.contains(&whole) && part * PARTS <= whole && spans.iter().all(|span| span.step == 1)
}

pub(super) fn add_to_slice(
    builder: &mut Builder,
    spans: &[Span],
    array: Atom,
    seed: Atom,
) -> Result<Atom> {
    let coordinates = (0..spans.len()).map(Coordinate::Window).collect();
    let starts = spans.iter().map(|span| Scalar::from(span.start as i32).into());
    let operands: Vec<Atom> = [array, seed].into_iter().chain(starts).collect();
    builder.single(Scatter { coordinates, op: Some(BinaryOp::Add), unique: true }, &operands)
}

pub(super) fn gather(
    builder: &mut Builder,
    gather: &Gather,
    call: &Call<'_>,
    seed: Atom,
    so_far: Tangent,
) -> Result<Atom> {
    let array = instantiate(builder, so_far, &call.types[0])?;
    let indices =
        clamped(builder, &gather.coordinates, array, &gather.space, &call.known_from(1)?)?;
    let scatter =
        Scatter { coordinates: gather.coordinates.clone(), op: Some(BinaryOp::Add), unique: false };
    builder.single(scatter, &[vec![array, seed], indices].concat())
}

pub(super) fn scatter(
    builder: &mut Builder,
    scatter: &Scatter,
    call: &Call<'_>,
    seed: Atom,
) -> Result<Vec<Tangent>> {
    let places =
        Places { scatter, space: call.types[1].shape.clone(), indices: &call.known_from(2)? };
    match (scatter.op, call.known[1]) {
        (Some(BinaryOp::Add), _) => Ok(vec![Some(seed), Some(places.read(builder, seed)?)]),
        (Some(BinaryOp::Mul), Some(factors)) => {
            Ok(vec![Some(places.update(builder, scatter.op, seed, factors)?)])
        }
        (Some(_), _) => call.not_linear(),
        (None, _) => {
            let mut updates = places.read(builder, seed)?;
            if places.may_collide(builder, seed) {
                // Only the write that won gets anything back.
                let numbers = builder.iota(DType::I32, &[call.types[1].size()], 0)?;
                let (numbers, blank) = (
                    builder.reshape(numbers, &places.space)?,
                    builder.full(&call.types[0].shape, Scalar::from(-1))?,
                );
                let winners = places.update(builder, None, blank, numbers)?;
                let winners = places.read(builder, winners)?;
                let won = builder.compare(CompareOp::Eq, winners, numbers)?;
                updates = masked(builder, won, updates)?;
            }
            let zeros = instantiate(builder, None, &call.types[1])?;
            Ok(vec![Some(places.update(builder, None, seed, zeros)?), Some(updates)])
        }
    }
}

pub(super) fn assemble(
    builder: &mut Builder,
    op: &Assemble,
    call: &Call<'_>,
    seed: Atom,
) -> Result<Vec<Tangent>> {
    match op {
        Assemble::Concatenate(axis) => {
            let spans = call.types.iter().scan(0, |end, ty| {
                Some(Span::new(std::mem::replace(end, *end + ty.shape[*axis]), ty.shape[*axis]))
            });
            spans.map(|span| builder.slice_axis(seed, *axis, span).map(Some)).collect()
        }
        Assemble::Pad(padding) => {
            let span = |(padding, &len): (&Padding, &usize)| Span {
                start: padding.low,
                len,
                step: padding.interior.saturating_add(1),
            };
            let inside = builder.movement(
                Movement::Slice {
                    spans: padding.iter().zip(&call.types[0].shape).map(span).collect(),
                },
                seed,
            )?;
            let is_padding = builder.full(&call.types[0].shape, Scalar::from(false))?;
            let is_padding =
                builder.single(op.clone(), &[is_padding, Scalar::from(true).into()])?;
            let outside = masked(builder, is_padding, seed)?;
            Ok(vec![Some(inside), Some(sum_to(builder, outside, &[], &[])?)])
        }
    }
}

/// The cotangent is contracted with the known operand over that operand's free axes.
pub(super) fn dot(
    builder: &mut Builder,
    dot: &Dot,
    call: &Call<'_>,
    seed: Atom,
) -> Result<Vec<Tangent>> {
    let (own, other, known) = match call.known[..] {
        [None, Some(known)] => (0, 1, known),
        [Some(known), None] => (1, 0, known),
        _ => return call.not_linear(),
    };
    let (seed, free) = (
        psum(builder, seed, &dot.names)?,
        [0, 1].map(|side| dot.free(side, call.types[side].rank())),
    );
    let start = dot.batch[0].len() + other * free[0].len();
    let (in_seed, in_known) = (
        [(0..dot.batch[0].len()).collect(), (start..start + free[other].len()).collect()],
        [dot.batch[other].clone(), free[other].clone()],
    );
    // The known operand's contracting axes come out in increasing order.
    let mut pairs: Vec<(usize, usize)> =
        dot.contracting[other].iter().copied().zip(dot.contracting[own].iter().copied()).collect();
    pairs.sort();
    let contracted: Positions = pairs.into_iter().map(|(_, axis)| axis).collect();
    // The operands keep their sides, so that a plain matrix product needs no transpose afterwards.
    let mut sides = [(seed, in_seed, free[own].clone()), (known, in_known, contracted)];
    sides.swap(0, own);
    let [(left, [left_batch, left_sum], left_axes), (right, [right_batch, right_sum], right_axes)] =
        sides;
    let product = builder.single(
        Dot {
            batch: [left_batch, right_batch],
            contracting: [left_sum, right_sum],
            names: Vec::new(),
        },
        &[left, right],
    )?;
    let mut cotangents = vec![None; 2];
    cotangents[own] = Some(unpermute(
        builder,
        product,
        &[&dot.batch[own][..], &left_axes, &right_axes].concat(),
    )?);
    Ok(cotangents)
}
