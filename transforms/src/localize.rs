//! Rewrites each reduction across devices as a local reduction, an exchange of its small partial
//! results, and a reduction that combines them.
//!
//! Afterwards the only primitives that name the device axis are `axis_index` and `all_gather`.
//! Every device combines the same partial results in the same order, so all get the same bits.

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{
    BinaryOp, Collective, CompareOp, Dot, Extreme, Fold, Reduce, ReduceOp,
};
use traxis_primitives::{
    Atom, Atoms, Axis, Builder, DType, Graph, NamedAxis, Primitive, Scalar, Source,
};

/// The body of a `pmap` over the devices `axis`, with its collectives reduced to exchanges.
pub fn localize(body: &Graph, axis: &NamedAxis) -> Result<Graph> {
    let mut builder = Builder::new(Source::caller());
    let inputs = builder.inputs(body.input_types());
    let outputs = builder.rewrite(body, &inputs, |builder, equation, operands| match &equation
        .primitive
    {
        Primitive::Reduce(reduce) if equation.primitive.uses_axis(axis) => {
            Ok(smallvec![Across { builder, axis }.reduce(reduce, operands[0])?])
        }
        Primitive::Dot(dot) if equation.primitive.uses_axis(axis) => {
            Ok(smallvec![Across { builder, axis }.dot(dot, operands)?])
        }
        Primitive::Fold(fold) if equation.primitive.uses_axis(axis) => {
            Across { builder, axis }.fold(fold, operands)
        }
        other => builder.apply(other.map_graphs(|nested| localize(nested, axis))?, operands),
    })?;
    Ok(builder.finish(outputs))
}

struct Across<'a> {
    builder: &'a mut Builder,
    axis: &'a NamedAxis,
}

impl Across<'_> {
    fn gather(&mut self, x: Atom) -> Result<Atom> {
        self.builder.single(Collective::AllGather(vec![self.axis.clone()]), &[x])
    }

    fn reduce(&mut self, reduce: &Reduce, x: Atom) -> Result<Atom> {
        if let ReduceOp::Index(extreme, dtype) = reduce.op {
            return self.index(reduce, extreme, dtype, x);
        }
        let dtype = self.builder.type_of(x).dtype;
        let wide = self.builder.convert(x, dtype.accumulator())?;
        let partial = self.builder.reduce(reduce.op, wide, &reduce.positions())?;
        self.combine(reduce.op, partial, dtype)
    }

    fn dot(&mut self, dot: &Dot, operands: &[Atom]) -> Result<Atom> {
        let dtype = self.builder.type_of(operands[0]).dtype;
        let [x, y] = [0, 1].map(|side| self.builder.convert(operands[side], dtype.accumulator()));
        let partial = self.builder.single(Dot { names: Vec::new(), ..dot.clone() }, &[x?, y?])?;
        self.combine(ReduceOp::Sum, partial, dtype)
    }

    /// `op` over the partial results of all devices, as `dtype`.
    fn combine(&mut self, op: ReduceOp, partial: Atom, dtype: DType) -> Result<Atom> {
        let partials = self.gather(partial)?;
        let total = self.builder.reduce(op, partials, &[0])?;
        self.builder.convert(total, dtype)
    }

    fn fold(&mut self, fold: &Fold, operands: &[Atom]) -> Result<Atoms> {
        let axes = fold.axes.iter().filter(|axis| axis.named().is_none()).cloned().collect();
        let partials = self
            .builder
            .apply(Fold { axes, parts: (0..operands.len()).collect(), ..fold.clone() }, operands)?;
        let partials =
            partials.into_iter().map(|partial| self.gather(partial)).collect::<Result<Atoms>>()?;
        self.builder.apply(Fold { axes: smallvec![Axis::Position(0)], ..fold.clone() }, &partials)
    }

    /// Each device offers its best value and that value's global index, found in one pass. The
    /// lowest index among the best offers wins.
    fn index(&mut self, reduce: &Reduce, extreme: Extreme, dtype: DType, x: Atom) -> Result<Atom> {
        let wide = if dtype.size() < 4 { DType::I32 } else { dtype };
        let value = self.builder.reduce(ReduceOp::Value(extreme), x, &reduce.positions())?;
        let local = self.builder.reduce(ReduceOp::Index(extreme, wide), x, &reduce.positions())?;
        let shape = self.builder.type_of(x).shape;
        let minor = reduce.axes.iter().rev().map_while(|axis| axis.position()).map(|p| shape[p]);
        let global = self.global_index(local, minor.product())?;
        let (values, indices) = (self.gather(value)?, self.gather(global)?);

        let builder = &mut *self.builder;
        let best = builder.reduce(ReduceOp::Value(extreme), values, &[0])?;
        let best = builder.insert_axis(best, 0, self.axis.size)?;
        let ties = builder.compare(CompareOp::Eq, values, best)?;
        let is_nan = builder.compare(CompareOp::Ne, values, values)?;
        let wins = builder.binary(BinaryOp::Or, ties, is_nan)?;
        let candidates = builder.select(wins, indices, Scalar::highest(wide).into())?;
        let winner = builder.reduce(ReduceOp::Value(Extreme::Min), candidates, &[0])?;
        builder.convert(winner, dtype)
    }

    /// Inserts the device's digit into a flat index, above the `minor` elements that follow the
    /// device axis in the list.
    fn global_index(&mut self, local: Atom, minor: usize) -> Result<Atom> {
        let builder = &mut *self.builder;
        let device = builder.single(Collective::AxisIndex(vec![self.axis.clone()]), &[])?;
        let device = builder.convert(device, builder.type_of(local).dtype)?;
        let high = builder.with_constant(BinaryOp::Div, local, minor)?;
        let skipped = builder.with_constant(BinaryOp::Mul, high, self.axis.size - 1)?;
        let blocks = builder.binary(BinaryOp::Add, skipped, device)?;
        let offset = builder.with_constant(BinaryOp::Mul, blocks, minor)?;
        builder.binary(BinaryOp::Add, local, offset)
    }
}
