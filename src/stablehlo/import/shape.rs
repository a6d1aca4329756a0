//! Constants, and the operations that move elements to fixed places.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::{Assemble, Movement, Padding, Span};
use traxis_primitives::{Atom, Builder, DType, Positions, Primitive, Scalar};

use super::Site;
use crate::stablehlo::text::{Attribute, Dense};

/// `x` with `fill` before, after and between its elements. Negative amounts crop.
pub(super) fn pad(
    builder: &mut Builder,
    x: Atom,
    fill: Atom,
    widths: &[(i64, i64, usize)],
) -> Result<Atom> {
    let part = |amount: i64| amount.max(0) as usize;
    let padding =
        |&(low, high, interior): &_| Padding { low: part(low), high: part(high), interior };
    let x = builder.single(Assemble::Pad(widths.iter().map(padding).collect()), &[x, fill])?;
    let span = |(&(low, high, _), n): (&(i64, i64, usize), usize)| {
        Some(Span::new(part(-low), n.checked_sub(part(-low) + part(-high))?))
    };
    let spans: Option<_> = widths.iter().zip(builder.type_of(x).shape).map(span).collect();
    builder.movement(Movement::Slice { spans: spans.context("it crops more than there is")? }, x)
}

/// The slice of `x` at `index` along `axis`, without that axis.
pub(super) fn slice_at(builder: &mut Builder, x: Atom, axis: usize, index: usize) -> Result<Atom> {
    let slice = builder.slice_axis(x, axis, Span::new(index, 1))?;
    builder.reshape(slice, &builder.type_of(x).without_axis(axis).shape)
}

pub(super) fn transpose(builder: &mut Builder, x: Atom, permutation: &[usize]) -> Result<Atom> {
    builder.movement(Movement::Transpose { permutation: permutation.into() }, x)
}

/// `x` stretched to `shape`, with its axes at the positions `axes`, which are in any order.
pub(super) fn broadcast(
    builder: &mut Builder,
    x: Atom,
    shape: &[usize],
    mut axes: Positions,
) -> Result<Atom> {
    let x = transpose(builder, x, &ranking(&axes))?;
    axes.sort();
    builder.broadcast(x, shape, &axes)
}

/// The positions of `values` from the least to the greatest, which for a permutation is its inverse.
pub(super) fn ranking(values: &[usize]) -> Positions {
    let mut order: Positions = (0..values.len()).collect();
    order.sort_by_key(|&position| values[position]);
    order
}

impl Site<'_> {
    pub(super) fn constant(&mut self) -> Result<Atom> {
        match self.op.attribute("value") {
            Some(Attribute::Dense(Dense::Splat(ty, value))) => self.builder.full(&ty.shape, *value),
            Some(Attribute::Dense(Dense::Listed(tensor))) => {
                self.builder.single(Primitive::Constant(tensor.clone()), &[])
            }
            _ => bail!("it needs a dense value"),
        }
    }

    pub(super) fn iota(&mut self) -> Result<Atom> {
        let ty = self.result()?;
        self.builder.iota(ty.dtype, &ty.shape, self.op.size("dim|iota_dimension")?)
    }

    pub(super) fn broadcast(&mut self) -> Result<Atom> {
        let ([x], axes) = (self.take()?, self.op.sizes("dims|broadcast_dimensions")?);
        let shape = &self.result()?.shape;
        broadcast(self.builder, x, shape, axes)
    }

    pub(super) fn reshape(&mut self) -> Result<Atom> {
        let [x] = self.take()?;
        self.builder.reshape(x, &self.result()?.shape)
    }

    pub(super) fn transpose(&mut self) -> Result<Atom> {
        let [x] = self.take()?;
        transpose(self.builder, x, &self.op.sizes("dims|permutation")?)
    }

    pub(super) fn reverse(&mut self) -> Result<Atom> {
        let [x] = self.take()?;
        self.builder.movement(Movement::Reverse { axes: self.op.sizes("dims|dimensions")? }, x)
    }

    pub(super) fn slice(&mut self) -> Result<Atom> {
        let [x] = self.take()?;
        let list = |name, default| self.op.per_axis(name, self.builder.type_of(x).rank(), default);
        let (starts, limits) = (list("start_indices", 0)?, list("limit_indices", 0)?);
        let span = |((start, limit), step): ((usize, usize), usize)| {
            ensure!(start <= limit && step > 0, "{start}:{limit}:{step} is not a range");
            Ok(Span { start, len: (limit - start).div_ceil(step), step })
        };
        let spans = starts.into_iter().zip(limits).zip(list("strides", 1)?).map(span);
        self.builder.movement(Movement::Slice { spans: spans.collect::<Result<_>>()? }, x)
    }

    pub(super) fn concatenate(&mut self) -> Result<Atom> {
        self.builder.single(Assemble::Concatenate(self.op.size("dim|dimension")?), &self.operands)
    }

    pub(super) fn pad(&mut self) -> Result<Atom> {
        let [x, fill] = self.take()?;
        let low = self.op.integers("low|edge_padding_low")?;
        let high = self.op.integers("high|edge_padding_high")?;
        let interior = self.op.per_axis("interior|interior_padding", low.len(), 0)?;
        ensure!(low.len() == high.len(), "it needs as many high amounts as low ones");
        let widths: Vec<_> = (0..low.len()).map(|at| (low[at], high[at], interior[at])).collect();
        pad(self.builder, x, fill, &widths)
    }

    pub(super) fn dimension_size(&mut self) -> Result<Atom> {
        let ([x], axis) = (self.take()?, self.op.size("dim|dimension")?);
        let ty = self.builder.type_of(x);
        let extent = ty.shape.get(axis).with_context(|| format!("{ty} has no axis {axis}"))?;
        Ok(Scalar::integer(DType::I32, *extent as i128).into())
    }
}
