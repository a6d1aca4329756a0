//! The operations that have regions: reductions, sorts, branches and loops.

use std::slice::from_ref;

use anyhow::Result;
use traxis_primitives::ops::{Cond, Cumulative, Fold, Monoid, Sort, SortBy, Span, TopK, While};
use traxis_primitives::{Axis, DType, Graph, Type};
use traxis_transforms::{canonical_float, key_comparator};

use super::writer::{Value, Writer, array, joined};

impl Writer {
    pub(super) fn region_of(&mut self, graph: &Graph) -> Result<String> {
        self.region(&graph.input_types(), |writer, x| writer.graph(graph, x))
    }

    pub(super) fn fold(&mut self, fold: &Fold, x: &[Value]) -> Result<Vec<Value>> {
        let axes: Vec<_> = fold.axes.iter().filter_map(Axis::position).collect();
        let kept = (0..x[0].ty.rank()).filter(|axis| !axes.contains(axis));
        let shape: Vec<_> = kept.map(|axis| x[0].ty.shape[axis]).collect();
        let types: Vec<_> = x.iter().map(|x| Type::new(x.ty.dtype, &shape)).collect();
        let identity = fold.monoid.identity.iter().map(|&x| self.scalar(x));
        let operands: Vec<_> = x.iter().cloned().chain(identity).collect();
        let (attributes, region) =
            (format!("dimensions = {}", array(axes)), self.region_of(&fold.monoid.combine)?);
        let all = self.operation("reduce", &operands, &attributes, &[region], &types);
        Ok(fold.parts.iter().map(|&part| all[part].clone()).collect())
    }

    /// As windows that are as long as the axis, which is the form that XLA looks for.
    pub(super) fn cumulative(&mut self, op: Cumulative, x: &Value) -> Result<Value> {
        let (function, identity) = op.monoid(x.ty.dtype);
        let operands = [self.convert(x, identity.dtype()), self.scalar(identity)];
        let rank = x.ty.rank();
        let sizes = (0..rank).map(|axis| if axis == op.axis { x.ty.shape[axis] } else { 1 });
        let ends = |size: usize| if op.reverse { [0, size - 1] } else { [size - 1, 0] };
        let padding = joined(sizes.clone().map(|size| format!("{:?}", ends(size))));
        let attributes = format!(
            "padding = dense<[{padding}]> : tensor<{rank}x2xi64>, window_dimensions = {}",
            array(sizes)
        );
        let region = self.region_of(&Monoid::of(function, identity).combine)?;
        let wide = self.operation(
            "reduce_window",
            &operands,
            &attributes,
            &[region],
            from_ref(&operands[0].ty),
        );
        Ok(self.convert(&wide[0], x.ty.dtype))
    }

    /// Sorts `x`, of which the order looks only at the first `known`.
    pub(super) fn sort(&mut self, sort: &Sort, x: &[Value], known: usize) -> Result<Vec<Value>> {
        let dtypes: Vec<_> = x.iter().map(|x| x.ty.dtype).collect();
        let comparator = match &sort.by {
            SortBy::Keys(keys) => &key_comparator(&dtypes[..known], *keys)?,
            SortBy::Comparator(comparator) => &**comparator,
        };
        let interleaved: Vec<_> =
            dtypes.iter().flat_map(|&dtype| [dtype; 2].map(Type::scalar)).collect();
        let region = self.region(&interleaved, |writer, parts| {
            let element = |side: usize| parts[side..].iter().step_by(2).take(known).cloned();
            writer.graph(comparator, &element(0).chain(element(1)).collect::<Vec<_>>())
        })?;
        let attributes = format!("dimension = {} : i64, is_stable = {}", sort.axis, sort.stable);
        let types: Vec<_> = x.iter().map(|x| x.ty.clone()).collect();
        Ok(self.operation("sort", x, &attributes, &[region], &types))
    }

    pub(super) fn argsort(&mut self, sort: &Sort, count: usize, x: &[Value]) -> Result<Vec<Value>> {
        let iota = self.iota(&x[0].ty.with_dtype(DType::I32), sort.axis);
        let sorted = self.sort(sort, &[x, &[iota]].concat(), x.len())?;
        self.expanded(&sorted[x.len()..], |builder, x| {
            Ok(vec![builder.slice_axis(x[0], sort.axis, Span::new(0, count))?])
        })
    }

    /// CHLO's top-k takes the last axis, and tells zeros and NaNs apart by their signs.
    pub(super) fn top_k(&mut self, TopK { axis, k }: TopK, x: &Value) -> Result<Vec<Value>> {
        let last = x.ty.rank() - 1;
        let keys = self.expanded(from_ref(x), |builder, operands| {
            let keys = match x.ty.dtype {
                DType::Bool => builder.convert(operands[0], DType::U8)?,
                dtype if dtype.is_float() => canonical_float(builder, operands[0])?,
                _ => operands[0],
            };
            Ok(vec![builder.move_axis(keys, axis, last)?])
        })?;
        let ty = keys[0].ty.without_axis(last).with_axis(last, k);
        let types = [ty.clone(), ty.with_dtype(DType::I32)];
        let indices =
            self.operation("chlo.top_k", &keys, &format!("k = {k} : i64"), &[], &types).remove(1);
        self.expanded(&[x.clone(), indices], |builder, x| {
            let indices = builder.move_axis(x[1], last, axis)?;
            Ok(vec![builder.take_along(x[0], indices, axis)?, indices])
        })
    }

    pub(super) fn branch(
        &mut self,
        cond: &Cond,
        x: &[Value],
        types: &[Type],
    ) -> Result<Vec<Value>> {
        let regions =
            cond.branches.iter().map(|it| self.region(&[], |writer, _| writer.graph(it, &x[1..])));
        let regions = regions.collect::<Result<Vec<_>>>()?;
        Ok(self.operation("case", &x[..1], "", &regions, types))
    }

    pub(super) fn repeat(
        &mut self,
        repeat: &While,
        x: &[Value],
        types: &[Type],
    ) -> Result<Vec<Value>> {
        let (constants, state) = x.split_at(repeat.constants);
        let [condition, body] = [&repeat.condition, &repeat.body].map(|graph| {
            self.region(types, |writer, state| writer.graph(graph, &[constants, state].concat()))
        });
        Ok(self.operation("while", state, "", &[condition?, body?], types))
    }
}
