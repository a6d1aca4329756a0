//! Rewrites the roundabout ways in which JAX writes some things. None changes a result.

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{
    Assemble, BinaryOp, CompareOp, Elementwise, Extreme, Movement, Reduce, ReduceOp, Scan, Span,
};
use traxis_primitives::{Atom, Atoms, Axis, Builder, DType, Equation, Graph, Primitive, Scalar};

use crate::order::counts_along;

/// The most turns of a loop that is unrolled, and the most equations in each.
const SHORT_LOOP: (usize, usize) = (8, 128);
/// The most elements of a table that such a loop may pick from.
const SMALL_TABLE: usize = 16;
/// How many operations deep a counter is followed.
const COUNTER_DEPTH: usize = 10;

pub(super) fn rewrite(graph: &Graph) -> Result<Graph> {
    graph.rewritten(apply)
}

fn apply(builder: &mut Builder, equation: &Equation, x: &[Atom]) -> Result<Atoms> {
    let plainer = match &equation.primitive {
        Primitive::Scan(scan) if is_short(scan) => return unrolled(builder, scan, x),
        Primitive::Reduce(reduce) => reduction(builder, reduce, x[0])?,
        Primitive::Movement(Movement::Slice { spans }) => slice(builder, spans, x[0])?,
        Primitive::Elementwise(op) => elementwise(builder, *op, x)?,
        _ => None,
    };
    match plainer {
        Some(result) => Ok(smallvec![result]),
        None => builder.apply(equation.primitive.map_graphs(rewrite)?, x),
    }
}

fn definition(builder: &Builder, x: Atom) -> Option<(&Primitive, &[Atom])> {
    builder.graph().definition(x).map(|equation| (&equation.primitive, &equation.inputs[..]))
}

/// Whether `scan` is a few turns of work that would fuse, as the rounds of Threefry are.
fn is_short(Scan { length, in_axes, out_axes, body, .. }: &Scan) -> bool {
    let fuses = |equation: &Equation| match equation.primitive {
        Primitive::Elementwise(_) | Primitive::Movement(Movement::Broadcast { .. }) => true,
        Primitive::Movement(_) => body.type_of(equation.inputs[0]).size() <= SMALL_TABLE,
        _ => false,
    };
    let is_small = *length <= SHORT_LOOP.0 && body.equations().len() <= SHORT_LOOP.1;
    is_small && in_axes.is_empty() && out_axes.is_empty() && body.equations().iter().all(fuses)
}

fn unrolled(builder: &mut Builder, scan: &Scan, operands: &[Atom]) -> Result<Atoms> {
    let (constants, state) = operands.split_at(scan.constants);
    (0..scan.length).try_fold(Atoms::from_slice(state), |state, _| {
        Ok(builder.rewrite(&scan.body, &[constants, &state].concat(), apply)?.into())
    })
}

/// One element of a constant, or one block of a concatenation.
fn slice(builder: &mut Builder, spans: &[Span], x: Atom) -> Result<Option<Atom>> {
    match definition(builder, x) {
        Some((Primitive::Constant(tensor), _)) if spans.iter().all(|span| span.len == 1) => {
            let element = tensor.at(&Vec::from_iter(spans.iter().map(|span| span.start)));
            builder.full(&vec![1; spans.len()], element).map(Some)
        }
        Some((&Primitive::Assemble(Assemble::Concatenate(axis)), blocks)) => {
            let mut start = 0;
            let block = blocks.iter().find(|&&block| {
                let shape = builder.type_of(block).shape;
                let own = |at: usize| Span::new(if at == axis { start } else { 0 }, shape[at]);
                let is_it = (0..shape.len()).all(|at| spans[at] == own(at));
                start += shape[axis];
                is_it
            });
            Ok(block.copied())
        }
        _ => Ok(None),
    }
}

fn elementwise(builder: &mut Builder, op: Elementwise, operands: &[Atom]) -> Result<Option<Atom>> {
    let ty = builder.type_of(operands[operands.len() - 1]);
    match (op, operands) {
        (Elementwise::Compare(CompareOp::Ne), &[x, no]) if no == Scalar::from(false).into() => {
            Ok(Some(x))
        }
        // The counters of random numbers come in 64 bits, which some GPUs lack.
        (Elementwise::Binary(BinaryOp::ShiftRight), &[x, Atom::Literal(count)])
            if count == 32u64.into() && is_narrow(builder, x) =>
        {
            builder.full(&builder.type_of(x).shape, Scalar::from(0u64)).map(Some)
        }
        (Elementwise::Convert(DType::U32), &[x])
            if ty.dtype == DType::U64 && is_narrow(builder, x) =>
        {
            narrowed(builder, x).map(Some)
        }
        _ => Ok(None),
    }
}

/// Whether `x` is made of iotas and numbers by sums and products, and stays within u32.
fn is_narrow(builder: &Builder, x: Atom) -> bool {
    fn greatest(builder: &Builder, x: Atom, depth: usize) -> Option<u32> {
        if let Atom::Literal(number) = x {
            return number.bits().try_into().ok();
        }
        let (primitive, operands) = definition(builder, x)?;
        let of = |operand: usize| greatest(builder, operands[operand], depth.checked_sub(1)?);
        match primitive {
            Primitive::Iota { ty, axis } => ty.shape[*axis].saturating_sub(1).try_into().ok(),
            Primitive::Movement(_) => of(0),
            Primitive::Elementwise(Elementwise::Binary(BinaryOp::Add)) => {
                of(0)?.checked_add(of(1)?)
            }
            Primitive::Elementwise(Elementwise::Binary(BinaryOp::Mul)) => {
                of(0)?.checked_mul(of(1)?)
            }
            _ => None,
        }
    }
    greatest(builder, x, COUNTER_DEPTH).is_some()
}

/// Such an `x`, computed in u32.
fn narrowed(builder: &mut Builder, x: Atom) -> Result<Atom> {
    let Some(equation) = builder.graph().definition(x).cloned() else {
        return builder.convert(x, DType::U32);
    };
    if let Primitive::Iota { ty, axis } = &equation.primitive {
        return builder.iota(DType::U32, &ty.shape, *axis);
    }
    let operands = equation.inputs.iter().map(|&x| narrowed(builder, x));
    let operands = operands.collect::<Result<Atoms>>()?;
    builder.single(equation.primitive, &operands)
}

fn reduction(builder: &mut Builder, reduce: &Reduce, x: Atom) -> Result<Option<Atom>> {
    let &[Axis::Position(axis)] = &reduce.axes[..] else { return Ok(None) };
    let ty = builder.type_of(x);
    // An index into a flattened array can then share a pass with other reductions of that array.
    if let (
        ReduceOp::Index(..),
        1,
        Some((Primitive::Movement(Movement::Reshape { .. }), &[whole])),
    ) = (reduce.op, ty.rank(), definition(builder, x))
    {
        let axes = Vec::from_iter(0..builder.type_of(whole).rank());
        return builder.reduce(reduce.op, whole, &axes).map(Some);
    }
    let is_least = reduce.op == ReduceOp::Value(Extreme::Min) && ty.dtype == DType::I32;
    let Some((extreme, values, mut best)) = marked_extremes(builder, x, axis).filter(|_| is_least)
    else {
        return Ok(None);
    };
    let index = builder.reduce(ReduceOp::Index(extreme, ty.dtype), values, &[axis])?;
    // An input can be read again at that index, which costs less than finding its extreme too.
    if builder.graph().definition(values).is_none() {
        let indices = builder.insert_axis(index, axis, 1)?;
        let row = builder.take_along(values, indices, axis)?;
        best = builder.reshape(row, &ty.without_axis(axis).shape)?;
    }
    // Nothing equals an extreme that is NaN.
    let is_lost = builder.compare(CompareOp::Ne, best, best)?;
    builder.select(is_lost, Scalar::highest(ty.dtype).into(), index).map(Some)
}

/// If `x` is the index along `axis` where some values equal their extreme, and the greatest integer
/// elsewhere, as in JAX's `pargmax`: which extreme, the values, and that extreme of them.
fn marked_extremes(builder: &Builder, x: Atom, axis: usize) -> Option<(Extreme, Atom, Atom)> {
    let ty = builder.type_of(x);
    let (Primitive::Elementwise(Elementwise::Select), &[is_best, indices, otherwise]) =
        definition(builder, x)?
    else {
        return None;
    };
    let (Primitive::Elementwise(Elementwise::Compare(CompareOp::Eq)), &[spread, values]) =
        definition(builder, is_best)?
    else {
        return None;
    };
    let (Primitive::Movement(Movement::Broadcast { axes, .. }), &[best]) =
        definition(builder, spread)?
    else {
        return None;
    };
    let (Primitive::Reduce(Reduce { op: ReduceOp::Value(extreme), axes: reduced }), source) =
        definition(builder, best)?
    else {
        return None;
    };
    let fits = source == [values]
        && reduced[..] == [Axis::Position(axis)]
        && axes.iter().copied().eq((0..ty.rank()).filter(|&other| other != axis))
        && otherwise == Scalar::highest(ty.dtype).into()
        && counts_along(builder.graph(), indices, axis);
    fits.then_some((*extreme, values, best))
}
