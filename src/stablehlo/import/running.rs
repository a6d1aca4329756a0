//! Running reductions: `chlo.scan`, and windows over every prefix.

use anyhow::{Context, Result, ensure};
use traxis_primitives::ops::{BinaryOp, Cumulative, Elementwise, ReduceOp, Scan};
use traxis_primitives::{Atom, Builder, Graph, Primitive};
use traxis_transforms::simplify;

use super::Site;
use super::reduce::reduce_op;
use super::shape::slice_at;
use crate::{Array, concatenate, stack};

/// The length of the runs that XLA cuts a long running sum into.
const RUN: usize = 16;

/// The running sum or product along the first axis, with every step rounded to the type of `x`:
/// within runs, and then over the runs' totals in the same way.
fn stepwise(x: &Array, op: ReduceOp) -> Array {
    let combine = |x: &Array, y: &Array| if op == ReduceOp::Sum { x + y } else { x * y };
    let (length, rest) = (x.shape()[0], &x.shape()[1..]);
    let (run, runs) = (length.min(RUN), length.div_ceil(RUN));
    let neutral = |count| {
        x.slice_axis(0, 0).full_like(i32::from(op != ReduceOp::Sum)).expand_dims(0).repeat(count, 0)
    };
    let padded = concatenate([x.clone(), neutral(runs * run - length)], 0);
    let mut steps = padded.reshape([&[runs, run], rest].concat()).unstack(1);
    (1..run).for_each(|at| steps[at] = combine(&steps[at - 1], &steps[at]));
    let mut all = stack(&steps, 1);
    if runs > 1 {
        let totals = stepwise(&steps[run - 1], op).slice_axis(0, ..runs - 1);
        all = combine(&all, &concatenate([neutral(1), totals], 0).expand_dims(1));
    }
    all.reshape(padded.shape()).slice_axis(0, ..length)
}

/// The primitive accumulates 16-bit floats in f32, where a region rounds each partial result.
pub(super) fn cumulative(builder: &mut Builder, running: Cumulative, x: Atom) -> Result<Atom> {
    let (ty, Cumulative { op, axis, reverse }) = (builder.type_of(x), running);
    let rounds = matches!(op, ReduceOp::Sum | ReduceOp::Product) && ty.dtype.is_float();
    if !rounds || ty.dtype == ty.dtype.accumulator() || ty.size() == 0 {
        return builder.single(running, &[x]);
    }
    let directed = |x: Array| if reverse { x.flip(0) } else { x };
    let rounded = |[x]: [Array; 1]| {
        directed(stepwise(&directed(x.move_axis(axis, 0)), op)).move_axis(0, axis)
    };
    Ok(super::traced(builder, [x], rounded)?[0])
}

/// The function that `body` applies to its slice and its state, if that gives both of its results.
fn sole_op(body: &Graph) -> Option<BinaryOp> {
    let ([only], &[x, y]) = (body.equations(), body.inputs()) else { return None };
    let Primitive::Elementwise(Elementwise::Binary(op)) = only.primitive else { return None };
    let takes_both = only.inputs.contains(&x.into()) && only.inputs.contains(&y.into());
    (takes_both && body[x] == body[y] && body.outputs() == [only.outputs[0].into(); 2])
        .then_some(op)
}

impl Site<'_> {
    /// Its region takes slices and then the state, and gives slices and then the state.
    pub(super) fn scan(&mut self) -> Result<Vec<Atom>> {
        let (graphs, captures) = self.graphs()?;
        let [body] = graphs.try_into().ok().context("it needs one region")?;
        let (axis, reverse) = (self.op.size("dimension")?, self.op.flag("is_reverse")?);
        let [inputs, carries] = self.op.per_axis("operandSegmentSizes", 2, 0)?[..] else {
            unreachable!("two were asked for")
        };
        let (builder, body) = (&mut *self.builder, simplify(&body)?);
        let first = self.op.operand_types.first().filter(|_| inputs > 0);
        let length = *first.and_then(|ty| ty.shape.get(axis)).context("it has no such axis")?;
        let mut types = body.input_types();
        ensure!(
            inputs + carries == self.operands.len()
                && types.len() == captures.len() + self.operands.len()
                && body.outputs().len() >= carries,
            "its region does not fit its operands"
        );

        if let (&[x, initial], Some(binary)) = (&self.operands[..], sole_op(&body))
            && let Some(op) = reduce_op(binary, types[0].dtype).filter(|_| length > 0)
            && [builder.type_of(x).without_axis(axis), builder.type_of(initial)] == types[..]
        {
            let running = cumulative(builder, Cumulative { op, axis, reverse }, x)?;
            let initial = builder.insert_axis(initial, axis, length)?;
            let all = builder.binary(binary, running, initial)?;
            let last = if reverse { 0 } else { length - 1 };
            return Ok(vec![all, slice_at(builder, all, axis, last)?]);
        }

        // The primitive has the state first.
        let constants = captures.len();
        types[constants..].rotate_right(carries);
        let body = builder.nested(types, |builder, x| {
            let mut x = x.to_vec();
            x[constants..].rotate_left(carries);
            let mut results = builder.inline(&body, &x)?;
            results.rotate_right(carries);
            Ok(results)
        })?;
        let (in_axes, out_axes) = (vec![axis; inputs], vec![axis; body.outputs().len() - carries]);
        let operands = [&captures, &self.operands[inputs..], &self.operands[..inputs]].concat();
        let scan = Scan { length, reverse, constants, in_axes, out_axes, body };
        let mut results = builder.apply(scan, &operands)?.into_vec();
        results.rotate_left(carries);
        Ok(results)
    }
}
