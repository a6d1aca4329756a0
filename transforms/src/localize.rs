//! Rewrites each reduction across devices as a local reduction, an exchange of its partial results,
//! and a reduction that combines them.
//!
//! Afterwards only `axis_index` and the collectives that move data name a grid's axes. Each element
//! is combined from the same partial results in the same order, so all devices get the same bits.

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{
    Assemble, BinaryOp, Collective, CompareOp, Dot, Extreme, Fold, Padding, Reduce, ReduceOp, Span,
};
use traxis_primitives::{
    Atom, Atoms, Axis, AxisLevel, Builder, DType, Graph, NamedAxis, Primitive, Scalar,
};

/// From this many elements, each device combines only its share of a result. That takes two
/// exchanges, and moves bytes in proportion to the result alone.
const LARGE: usize = 4096;

/// The graph of one device, with its collectives reduced to exchanges.
pub fn localize(body: &Graph) -> Result<Graph> {
    body.rewritten(|builder, equation, operands| {
        let names = equation.primitive.named_axes().into_iter();
        let axes: Vec<NamedAxis> =
            names.filter(|axis| matches!(axis.level, AxisLevel::Grid { .. })).cloned().collect();
        let (is_across, mut across) = (!axes.is_empty(), Across { builder, axes });
        match &equation.primitive {
            Primitive::Reduce(reduce) if is_across => across.reduce(reduce, operands[0]),
            Primitive::Dot(dot) if is_across => across.dot(dot, operands),
            Primitive::Fold(fold) if is_across => across.fold(fold, operands),
            other => across.builder.apply(other.map_graphs(localize)?, operands),
        }
    })
}

struct Across<'a> {
    builder: &'a mut Builder,
    axes: Vec<NamedAxis>,
}

impl Across<'_> {
    fn devices(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    fn gather(&mut self, x: Atom) -> Result<Atom> {
        self.builder.single(Collective::AllGather(self.axes.clone()), &[x])
    }

    /// Sends each device its share of the elements of `x`, and stacks the shares that arrive.
    fn scatter(&mut self, x: Atom) -> Result<Atom> {
        let (ty, devices) = (self.builder.type_of(x), self.devices());
        let share = ty.size().div_ceil(devices);
        let padding = Padding { high: share * devices - ty.size(), ..Padding::default() };
        let flat = self.builder.reshape(x, &[ty.size()])?;
        let operands = [flat, Scalar::zero(ty.dtype).into()];
        let padded = self.builder.single(Assemble::Pad(vec![padding]), &operands)?;
        let shares = self.builder.reshape(padded, &[devices, share])?;
        self.builder.single(Collective::AllToAll(self.axes.clone()), &[shares])
    }

    /// What `merge` makes of the `partials` of all devices, by reducing their first axis.
    fn combine(
        &mut self,
        partials: &[Atom],
        merge: impl FnOnce(&mut Builder, &[Atom]) -> Result<Atoms>,
    ) -> Result<Atoms> {
        let ty = self.builder.type_of(partials[0]);
        // Between two devices, sharing the work would move as many bytes in twice the messages.
        if self.devices() <= 2 || ty.size() < LARGE {
            let stacks = partials.iter().map(|&x| self.gather(x)).collect::<Result<Atoms>>()?;
            return merge(self.builder, &stacks);
        }
        let stacks = partials.iter().map(|&x| self.scatter(x)).collect::<Result<Atoms>>()?;
        let shares = merge(self.builder, &stacks)?;
        let whole = |share| {
            let all = self.gather(share)?;
            let flat = self.builder.reshape(all, &[self.builder.type_of(all).size()])?;
            let unpadded = self.builder.slice_axis(flat, 0, Span::new(0, ty.size()))?;
            self.builder.reshape(unpadded, &ty.shape)
        };
        shares.into_iter().map(whole).collect()
    }

    /// `op` over the partial results of all devices, as `dtype`.
    fn total(&mut self, op: ReduceOp, partial: Atom, dtype: DType) -> Result<Atoms> {
        self.combine(&[partial], |builder, stacks| {
            let total = builder.reduce(op, stacks[0], &[0])?;
            Ok(smallvec![builder.convert(total, dtype)?])
        })
    }

    fn reduce(&mut self, reduce: &Reduce, x: Atom) -> Result<Atoms> {
        if let ReduceOp::Index(extreme, dtype) = reduce.op {
            return self.index(reduce, extreme, dtype, x);
        }
        let (ty, positions) = (self.builder.type_of(x), reduce.positions());
        let wide = self.builder.convert(x, ty.dtype.accumulator())?;
        let mut partial = self.builder.reduce(reduce.op, wide, &positions)?;
        // The sum of one element would take a pass, to turn -0 into +0. The total does that too.
        if positions.iter().all(|&position| ty.shape[position] == 1) {
            partial = self.builder.reshape(wide, &self.builder.type_of(partial).shape)?;
        }
        self.total(reduce.op, partial, ty.dtype)
    }

    fn dot(&mut self, dot: &Dot, operands: &[Atom]) -> Result<Atoms> {
        let dtype = self.builder.type_of(operands[0]).dtype;
        let [x, y] = [0, 1].map(|side| self.builder.convert(operands[side], dtype.accumulator()));
        let partial = self.builder.single(Dot { names: Vec::new(), ..dot.clone() }, &[x?, y?])?;
        self.total(ReduceOp::Sum, partial, dtype)
    }

    fn fold(&mut self, fold: &Fold, operands: &[Atom]) -> Result<Atoms> {
        let axes = fold.axes.iter().filter(|axis| axis.named().is_none()).cloned().collect();
        let local = Fold { axes, parts: (0..operands.len()).collect(), ..fold.clone() };
        let partials = self.builder.apply(local, operands)?;
        self.combine(&partials, |builder, stacks| {
            builder.apply(Fold { axes: smallvec![Axis::Position(0)], ..fold.clone() }, stacks)
        })
    }

    /// Each device offers its best value and that value's global index, found in one pass. The
    /// lowest index among the best offers wins.
    fn index(&mut self, reduce: &Reduce, extreme: Extreme, dtype: DType, x: Atom) -> Result<Atoms> {
        let wide = if dtype.size() < 4 { DType::I32 } else { dtype };
        let (shape, positions) = (self.builder.type_of(x).shape, reduce.positions());
        let value = self.builder.reduce(ReduceOp::Value(extreme), x, &positions)?;
        if positions.iter().all(|&position| shape[position] == 1) {
            // With one element on each device, an offer's index is its place among the offers.
            return self.combine(&[value], |builder, stacks| {
                Ok(smallvec![builder.reduce(reduce.op, stacks[0], &[0])?])
            });
        }
        let mut index = self.builder.reduce(ReduceOp::Index(extreme, wide), x, &positions)?;
        let mut minor = 1;
        for axis in reduce.axes.iter().rev() {
            if let Axis::Named(devices) = axis {
                index = self.with_digit(index, devices, minor)?;
            }
            minor *= axis.size(&shape);
        }

        let devices = self.devices();
        self.combine(&[value, index], |builder, stacks| {
            let (values, indices) = (stacks[0], stacks[1]);
            let best = builder.reduce(ReduceOp::Value(extreme), values, &[0])?;
            let best = builder.insert_axis(best, 0, devices)?;
            let ties = builder.compare(CompareOp::Eq, values, best)?;
            let is_nan = builder.compare(CompareOp::Ne, values, values)?;
            let wins = builder.binary(BinaryOp::Or, ties, is_nan)?;
            let candidates = builder.select(wins, indices, Scalar::highest(wide).into())?;
            let winner = builder.reduce(ReduceOp::Value(Extreme::Min), candidates, &[0])?;
            Ok(smallvec![builder.convert(winner, dtype)?])
        })
    }

    /// Inserts the device's digit along `axis` into a flat index, above the `minor` elements that
    /// follow that axis in the list.
    fn with_digit(&mut self, index: Atom, axis: &NamedAxis, minor: usize) -> Result<Atom> {
        let builder = &mut *self.builder;
        let device = builder.single(Collective::AxisIndex(vec![axis.clone()]), &[])?;
        let device = builder.convert(device, builder.type_of(index).dtype)?;
        let high = builder.with_constant(BinaryOp::Div, index, minor)?;
        let skipped = builder.with_constant(BinaryOp::Mul, high, axis.size - 1)?;
        let blocks = builder.binary(BinaryOp::Add, skipped, device)?;
        let offset = builder.with_constant(BinaryOp::Mul, blocks, minor)?;
        builder.binary(BinaryOp::Add, index, offset)
    }
}
