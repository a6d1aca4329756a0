//! A scatter with many updates that might meet, for devices where serial work is slow.
//!
//! It becomes a scatter in which none meet. If targets are few, each gets its [total](super::totals).
//! Otherwise the updates are sorted by target, stably, and each run of equal targets is combined by
//! a segmented scan, whose last element updates the array alone. No atomics are involved, so a float
//! sum has the same bits on every run, and of duplicate writes the last wins.

use anyhow::{Result, ensure};
use traxis_primitives::ops::{
    Assemble, BinaryOp, CompareOp, Coordinate, Monoid, Movement, Padding, Scatter, Span,
};
use traxis_primitives::{Atom, Builder, DType, Positions, Scalar, Shape, Type};

use super::prefix::{Emit, Prefix};
use super::totals::{Totals, take};
use crate::target::Limits;

/// Up to this many updates that might meet are applied one after another.
const SERIAL: usize = 128;
/// Sorting takes as long as this many masked terms for each key, and this many for its launches.
const SORT_TERMS: (usize, usize) = (256, 1 << 20);
/// A segmented scan takes as long as this many for each update.
const SCAN_TERMS: usize = 16;

/// Stands for a target that is out of range.
const NOWHERE: i32 = -1;

fn number(n: usize) -> Atom {
    Scalar::from(n as i32).into()
}

/// What stands for `scatter`, or `None` if it stays.
pub(super) fn rule(
    builder: &mut Builder,
    scatter: &Scatter,
    operands: &[Atom],
    limits: &Limits,
) -> Result<Option<Atom>> {
    let types = builder.types_of(operands);
    let (array, space, colliding) = (&types[0], &types[1].shape, scatter.colliding_axes(&types));
    let count: usize = colliding.iter().map(|&axis| space[axis]).product();
    if count <= SERIAL {
        return Ok(None);
    }
    ensure!(
        DType::I32.holds(array.size().max(count) as i128),
        "{array} is too large to update on this device"
    );

    // Every array below has the colliding axes as its first, and then those of the batch.
    let batch: Positions = (0..space.len()).filter(|axis| !colliding.contains(axis)).collect();
    let line_up = |builder: &mut Builder, x: Atom| {
        let mut shape = builder.type_of(x).shape;
        colliding.iter().for_each(|&axis| shape[axis] = space[axis]);
        let x = builder.stretch(x, &shape)?;
        let x = builder.movement(
            Movement::Transpose { permutation: [&colliding[..], &batch].concat().into() },
            x,
        )?;
        builder.reshape(
            x,
            &[count].into_iter().chain(batch.iter().map(|&axis| shape[axis])).collect::<Shape>(),
        )
    };
    let targets = flat_targets(builder, scatter, operands, &types)?;
    let (targets, updates) = (line_up(builder, targets)?, line_up(builder, operands[1])?);
    let indexed = scatter.coordinates.iter().zip(&array.shape).filter(|(x, _)| x.is_indexed());
    let places = indexed.map(|(_, extent)| extent).product();
    let (mut target, updates) = apart(builder, scatter.op, [targets, updates], places, limits)?;
    let updates = builder.convert(updates, array.dtype)?;
    let is_somewhere = builder.compare(CompareOp::Ge, target, number(0))?;

    let (mut coordinates, mut indices) = (Vec::new(), Vec::new());
    for (coordinate, &extent) in scatter.coordinates.iter().zip(&array.shape).rev() {
        if coordinate.is_indexed() {
            let index = builder.binary(BinaryOp::Rem, target, number(extent))?;
            indices.insert(0, builder.select(is_somewhere, index, Scalar::from(NOWHERE).into())?);
            target = builder.binary(BinaryOp::Div, target, number(extent))?;
        }
        let along =
            |axis| Coordinate::Along(1 + batch.iter().filter(|&&other| other < axis).count());
        coordinates.insert(
            0,
            if let Coordinate::Along(axis) = *coordinate { along(axis) } else { Coordinate::Index },
        );
    }
    let unique = Scatter { coordinates, op: scatter.op, unique: true };
    builder.single(unique, &[&[operands[0], updates], &indices[..]].concat()).map(Some)
}

/// Targets among `places` that are distinct or [`NOWHERE`], and updates that do to them what all of
/// these would.
fn apart(
    builder: &mut Builder,
    op: Option<BinaryOp>,
    [targets, mut updates]: [Atom; 2],
    places: usize,
    limits: &Limits,
) -> Result<(Atom, Atom)> {
    let (keys, lined) = (builder.type_of(targets), builder.type_of(updates));
    let (count, dtype) = (keys.shape[0], lined.dtype.accumulator());
    let totals = op.map(|op| Totals { op, identity: identity(op, dtype), targets: places });
    let every = |builder: &mut Builder| {
        builder.iota(DType::I32, &keys.without_axis(0).with_axis(0, places).shape, 0)
    };
    if let Some(totals) = &totals {
        updates = builder.convert(updates, dtype)?;
        if places.saturating_mul(lined.size()) <= SORT_TERMS.0 * keys.size() + SORT_TERMS.1 {
            return Ok((every(builder)?, totals.by_comparing(builder, targets, updates)?));
        }
    }
    let positions = builder.iota(DType::I32, &keys.shape, 0)?;
    // Narrow keys have fewer digits to sort by.
    let narrowest = [DType::I8, DType::I16].into_iter().find(|dtype| dtype.holds(places as i128));
    let narrow = builder.convert(targets, narrowest.unwrap_or(DType::I32))?;
    let sorted = builder.sort_by_keys(&[narrow, positions], 1, 0)?;
    let (targets, mut updates) =
        (builder.convert(sorted[0], DType::I32)?, take(builder, updates, sorted[1])?);
    if let Some(totals) = totals.filter(|_| places * Totals::looks(count) <= SCAN_TERMS * count) {
        return Ok((every(builder)?, totals.of_sorted(builder, targets, updates)?));
    }

    // Whether each target differs from the next, or from the one before.
    let (earlier, later) = (
        builder.slice_axis(targets, 0, Span::new(0, count - 1))?,
        builder.slice_axis(targets, 0, Span::new(1, count - 1))?,
    );
    let changes = builder.compare(CompareOp::Ne, earlier, later)?;
    let edges = |builder: &mut Builder, low| {
        let mut padding = vec![Padding::default(); keys.rank()];
        padding[0] = Padding { low, high: 1 - low, interior: 0 };
        builder.single(Assemble::Pad(padding), &[changes, Scalar::from(true).into()])
    };
    if let Some(op) = op {
        let starts = edges(builder, 1)?;
        let (starts, monoid) =
            (builder.stretch(starts, &lined.shape)?, segmented(builder, op, dtype)?);
        let prefix = Prefix { monoid: &monoid, axis: 0, reverse: false, limits };
        updates = prefix.run(builder, &[starts, updates], Emit::Inclusive)?[1];
    }
    let ends = edges(builder, 0)?;
    Ok((builder.select(ends, targets, Scalar::from(NOWHERE).into())?, updates))
}

/// Each update's row-major position among the array's indexed axes. It has extent 1 on the axes
/// along which it does not vary.
fn flat_targets(
    builder: &mut Builder,
    scatter: &Scatter,
    operands: &[Atom],
    types: &[Type],
) -> Result<Atom> {
    let space = &types[1].shape;
    let varies = |axis: usize| {
        scatter.coordinates.contains(&Coordinate::Window(axis))
            || types[2..].iter().any(|x| x.shape.get(axis) > Some(&1))
    };
    let shape: Shape =
        (0..space.len()).map(|axis| if varies(axis) { space[axis] } else { 1 }).collect();
    let (mut flat, mut is_inside) = (builder.full(&shape, number(0))?, Scalar::from(true).into());
    let indexed = scatter
        .coordinates
        .iter()
        .zip(&types[0].shape)
        .filter(|(coordinate, _)| coordinate.is_indexed());
    for ((coordinate, &extent), &index) in indexed.zip(&operands[2..]) {
        let (index, dtype) = (builder.stretch(index, &shape)?, builder.type_of(index).dtype);
        for (op, bound) in
            [(CompareOp::Ge, 0), (CompareOp::Le, coordinate.last_start(extent, space))]
        {
            let holds = builder.compare(op, index, Scalar::integer(dtype, bound as i128).into())?;
            is_inside = builder.binary(BinaryOp::And, is_inside, holds)?;
        }
        let (index, major) = (
            builder.convert(index, DType::I32)?,
            builder.binary(BinaryOp::Mul, flat, number(extent))?,
        );
        flat = builder.binary(BinaryOp::Add, major, index)?;
        if let Some(axis) = coordinate.along() {
            let offset = builder.iota(DType::I32, &shape, axis)?;
            flat = builder.binary(BinaryOp::Add, flat, offset)?;
        }
    }
    builder.select(is_inside, flat, Scalar::from(NOWHERE).into())
}

fn identity(op: BinaryOp, dtype: DType) -> Scalar {
    op.neutral(dtype).expect("a scatter combines by a monoid")
}

/// `op` on (starts a segment, value) pairs: a start discards all that came before it.
fn segmented(builder: &Builder, op: BinaryOp, dtype: DType) -> Result<Monoid> {
    let combine = builder.nested(
        [DType::Bool, dtype, DType::Bool, dtype].map(Type::scalar),
        |builder, x| {
            let joined = builder.binary(op, x[1], x[3])?;
            Ok(vec![builder.binary(BinaryOp::Or, x[0], x[2])?, builder.select(x[2], x[3], joined)?])
        },
    )?;
    Ok(Monoid { combine, identity: vec![false.into(), identity(op, dtype)] })
}
