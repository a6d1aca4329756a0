//! Operations on sliding windows, as views that are then reduced.

use anyhow::{Context, Result, ensure};
use traxis_primitives::ops::{BinaryOp, CompareOp, Coordinate, Cumulative, Movement, Scatter};
use traxis_primitives::{Atom, Builder, Scalar, Shape, Type};

use super::indexing::{flat_positions, scatter_in_turn, update_op};
use super::reduce::fold;
use super::running::cumulative;
use super::shape::pad;
use super::{Site, apply_at_each};
use crate::array::index_dtype;
use crate::stablehlo::text::Operation;

/// How a window slides along the last axes of an array.
pub(super) struct Window {
    sizes: Shape,
    strides: Shape,
    dilations: Shape,
    /// The padding before, after and between the array's elements.
    widths: Vec<(i64, i64, usize)>,
}

impl Window {
    pub fn new(op: &Operation<'_>, sizes: Shape) -> Result<Self> {
        let list = |names| op.per_axis(names, sizes.len(), 1);
        let spacings = list("lhs_dilate|lhs_dilation|base_dilations")?;
        ensure!(!spacings.contains(&0), "a dilation must be at least 1");
        let mut ends = op.integers("pad|padding")?;
        ensure!(
            [0, 2 * sizes.len()].contains(&ends.len()),
            "its padding needs a pair for each axis"
        );
        ends.resize(2 * sizes.len(), 0);
        Ok(Self {
            strides: list("stride|window_strides")?,
            dilations: list("rhs_dilate|rhs_dilation|window_dilations")?,
            widths: ends
                .chunks(2)
                .zip(spacings)
                .map(|(ends, n)| (ends[0], ends[1], n - 1))
                .collect(),
            sizes,
        })
    }

    /// The windows of `x`, padded with `fill`. Its axes count them, and new last axes run within one.
    pub fn slide(&self, builder: &mut Builder, x: Atom, fill: Atom) -> Result<Atom> {
        let first = builder.type_of(x).rank().saturating_sub(self.sizes.len());
        let padded = pad(builder, x, fill, &[&vec![(0, 0, 0); first][..], &self.widths].concat())?;
        (0..self.sizes.len()).try_fold(padded, |x, at| {
            let (size, stride, dilation) = (self.sizes[at], self.strides[at], self.dilations[at]);
            builder.movement(Movement::Windows { axis: first + at, size, stride, dilation }, x)
        })
    }

    /// Whether no element lies in two windows.
    fn is_disjoint(&self) -> bool {
        let reach = |at: usize| self.sizes[at].saturating_sub(1).saturating_mul(self.dilations[at]);
        (0..self.sizes.len()).all(|at| reach(at) < self.strides[at])
    }

    /// The axes within a window, for one that slides along every axis.
    fn inner_axes(&self) -> Vec<usize> {
        (self.sizes.len()..2 * self.sizes.len()).collect()
    }

    /// The axis along which each window holds just the elements up to its own, or just those from
    /// its own on, and whether it is the latter.
    fn prefixes(&self, shape: &[usize]) -> Option<(usize, bool)> {
        let mut wide =
            (0..shape.len()).filter(|&at| (self.sizes[at], self.widths[at]) != (1, (0, 0, 0)));
        let axis = wide.next().filter(|_| wide.next().is_none())?;
        let is_plain = self.strides.iter().chain(&self.dilations).all(|&n| n == 1);
        let rest = shape[axis] as i64 - 1;
        let direction =
            [(rest, 0, 0), (0, rest, 0)].iter().position(|&it| it == self.widths[axis])?;
        (is_plain && self.sizes[axis] == shape[axis]).then_some((axis, direction == 1))
    }
}

impl Site<'_> {
    fn window_over(&self, ty: &Type) -> Result<Window> {
        Window::new(self.op, self.op.per_axis("window_dimensions", ty.rank(), 1)?)
    }

    pub(super) fn reduce_window(&mut self) -> Result<Vec<Atom>> {
        let mut reducer = self.reducer()?;
        let ty = self.builder.type_of(reducer.inputs[0]);
        let window = self.window_over(&ty)?;
        if let (Some((op, true)), Some((axis, reverse))) =
            (reducer.primitive(), window.prefixes(&ty.shape))
        {
            let running = Cumulative { op, axis, reverse };
            return Ok(vec![cumulative(self.builder, running, reducer.inputs[0])?]);
        }
        for (x, &fill) in reducer.inputs.iter_mut().zip(&reducer.initial) {
            *x = window.slide(self.builder, *x, fill)?;
        }
        reducer.reduce(self.builder, &window.inner_axes())
    }

    /// Finds the flat position that each window selects, and scatters to those.
    pub(super) fn select_and_scatter(&mut self) -> Result<Atom> {
        let ([x, updates, initial], [select, update]) = (self.take()?, self.scalar_functions()?);
        let (ty, dtype) = (self.builder.type_of(x), self.result()?.dtype);
        let (window, builder) = (self.window_over(&ty)?, &mut *self.builder);
        let identity = vec![Scalar::zero(ty.dtype), Scalar::integer(index_dtype(ty.size()), -1)];
        let positions = flat_positions(builder, &ty)?;
        let values = window.slide(builder, x, identity[0].into())?;
        let positions = window.slide(builder, positions, identity[1].into())?;

        let types = identity.iter().chain(&identity).map(|x| Type::scalar(x.dtype()));
        let combine = builder.nested(types, |builder, inputs| {
            let pick = |builder: &mut Builder, first: Atom, x: &[Atom], y: &[Atom]| {
                anyhow::Ok([builder.select(first, x[0], y[0])?, builder.select(first, x[1], y[1])?])
            };
            // Putting the two in order makes the function commutative. Padding comes first.
            let (one, other) = inputs.split_at(2);
            let is_in_order = builder.compare(CompareOp::Lt, one[1], other[1])?;
            let earlier = pick(builder, is_in_order, one, other)?;
            let later = pick(builder, is_in_order, other, one)?;
            let chosen = apply_at_each(builder, &select, &[earlier[0], later[0]], &[])?;
            let chosen = *chosen.first().context("its first region returns nothing")?;
            let is_real = builder.compare(CompareOp::Ne, earlier[1], identity[1].into())?;
            let stays = builder.binary(BinaryOp::And, is_real, chosen)?;
            Ok(pick(builder, stays, &earlier, &later)?.into())
        })?;
        let targets =
            fold(builder, combine, identity, &[values, positions], &window.inner_axes())?[1];
        let (initial, updates) =
            (builder.convert(initial, dtype)?, builder.convert(updates, dtype)?);
        let base = builder.full(&[ty.size()], initial)?;
        let result = match update_op(&update) {
            Some(op) => {
                let scatter = Scatter {
                    coordinates: vec![Coordinate::Index],
                    op,
                    unique: window.is_disjoint(),
                };
                builder.single(scatter, &[base, updates, targets])?
            }
            None => scatter_in_turn(builder, &update, &[base], &[updates], targets)?[0],
        };
        builder.reshape(result, &ty.shape)
    }
}
