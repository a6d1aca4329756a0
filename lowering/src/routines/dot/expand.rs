//! Chooses the form of a contraction, from its shapes and the target alone.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Dot, Movement, ReduceOp, Span};
use traxis_primitives::{Atom, Builder, DType, Positions, Shape};

use super::{Extents, tiling};
use crate::cpu::rows_together;
use crate::kernel::SHARING;
use crate::target::Target;

/// The most terms that one routine adds for one result, which bounds rounding error and loops.
const MAX_DEPTH: usize = 1 << 16;

/// An operand of this many elements is larger than a second-level cache.
const LARGE: usize = 1 << 18;

/// What stands for `dot`, or `None` if it is fit for a routine.
pub(crate) fn expand(
    builder: &mut Builder,
    dot: &Dot,
    operands: &[Atom],
    target: &Target,
) -> Result<Option<Vec<Atom>>> {
    let operands = [operands[0], operands[1]];
    let [left, right] = operands.map(|x| builder.type_of(x));
    let ([batch, rows, depth], [_, columns, _]) =
        (dot.extents(0, &left.shape), dot.extents(1, &right.shape));
    let (extents, dtype) = (Extents { batch, rows, columns, depth }, left.dtype);
    let result = if dtype.accumulator() != dtype {
        let [x, y] = operands.map(|x| builder.convert(x, dtype.accumulator()));
        let wide = builder.single(dot.clone(), &[x?, y?])?;
        builder.convert(wide, dtype)?
    } else if fuses(extents, dtype, target) {
        sum_of_products(builder, dot, operands)?
    } else {
        match chunks(extents, dtype, target) {
            1 => return Ok(None),
            chunks => in_chunks(builder, dot, operands, chunks)?,
        }
    };
    Ok(Some(vec![result]))
}

/// Whether a generated kernel does as well as a routine. Tiling pays only if each element that is
/// loaded takes part in several products, and each result in several sums.
fn fuses(Extents { batch, rows, columns, depth }: Extents, dtype: DType, target: &Target) -> bool {
    let (narrow, area) = (rows.min(columns), rows * columns);
    let products = area.saturating_mul(depth);
    batch == 0
        || match target {
            Target::Cpu => {
                !dtype.is_float()
                    || narrow <= SHARING
                    // Packing a large operand for so few rows costs more than reading it again.
                    || narrow <= 4 * SHARING && rows_together(narrow).is_some() && products / narrow >= LARGE
                    || depth <= 1
                    || narrow * depth <= 32
                    || products <= 1024
            }
            Target::Gpu(profile) if profile.is_one_workgroup => true,
            Target::Gpu(_) => narrow <= 4 || depth <= 8 || area <= 64 || products <= 4096,
        }
}

/// Into how many parts to cut the sum: to bound its length, or because the results alone are too
/// few to keep the device busy.
fn chunks(extents: Extents, dtype: DType, target: &Target) -> usize {
    let Extents { batch, rows, columns, depth } = extents;
    let to_fill = match target {
        Target::Cpu => {
            let tasks = batch * rows.div_ceil(64) * columns.div_ceil(64);
            // A power of two is the likeliest to leave no remainder.
            1 << (16 / tasks).min(depth / 4096).max(1).ilog2()
        }
        Target::Gpu(_) => tiling::chunks(extents, dtype),
    };
    to_fill.max(depth.div_ceil(MAX_DEPTH))
}

/// Both operands stretched over the result's axes and the contracted ones, multiplied and summed.
fn sum_of_products(builder: &mut Builder, dot: &Dot, operands: [Atom; 2]) -> Result<Atom> {
    let shapes = operands.map(|x| builder.type_of(x).shape);
    let groups = [0, 1].map(|side| dot.groups(side, shapes[side].len()));
    let mut shape = Shape::new();
    let mut place = |side: usize, group: usize| {
        let start = shape.len();
        shape.extend(groups[side][group].iter().map(|&axis| shapes[side][axis]));
        start..shape.len()
    };
    let (batch, free, depth) = (place(0, 0), [place(0, 1), place(1, 1)], place(0, 2));
    let [x, y] = [0, 1].map(|side| {
        let permutation = groups[side].iter().flatten().copied().collect();
        let ordered = builder.movement(Movement::Transpose { permutation }, operands[side])?;
        let axes: Positions =
            batch.clone().chain(free[side].clone()).chain(depth.clone()).collect();
        builder.broadcast(ordered, &shape, &axes)
    });
    let products = builder.binary(BinaryOp::Mul, x?, y?)?;
    builder.reduce(ReduceOp::Sum, products, &depth.collect::<Positions>())
}

/// Cuts the longest contracted axis into a batch of about `chunks` and a remainder, and adds up
/// their products.
fn in_chunks(builder: &mut Builder, dot: &Dot, operands: [Atom; 2], chunks: usize) -> Result<Atom> {
    let shapes = operands.map(|x| builder.type_of(x).shape);
    let extent_of = |pair: &usize| shapes[0][dot.contracting[0][*pair]];
    let pair = (0..dot.contracting[0].len()).max_by_key(extent_of).expect("the sum is long");
    let (extent, axes) = (extent_of(&pair), [0, 1].map(|side| dot.contracting[side][pair]));
    let length = extent.div_ceil(chunks).min(extent / 2);
    let (chunks, rest) = (extent / length, extent % length);
    let part = |builder: &mut Builder, side: usize, span| {
        builder.movement(Movement::slice_axis(&shapes[side], axes[side], span), operands[side])
    };

    let mut batched = dot.clone().with_axis(0, axes[0]).with_axis(1, axes[1]);
    let [x, y] = [0, 1].map(|side| {
        batched.batch[side].insert(0, axes[side]);
        let mut shape = shapes[side].clone();
        shape[axes[side]] = length;
        shape.insert(axes[side], chunks);
        let whole = part(builder, side, Span::new(0, extent - rest))?;
        builder.reshape(whole, &shape)
    });
    let partials = builder.single(batched, &[x?, y?])?;
    let total = builder.reduce(ReduceOp::Sum, partials, &[0])?;
    if rest == 0 {
        return Ok(total);
    }
    let [x, y] = [0, 1].map(|side| part(builder, side, Span::new(extent - rest, rest)));
    let last = builder.single(dot.clone(), &[x?, y?])?;
    builder.binary(BinaryOp::Add, total, last)
}
