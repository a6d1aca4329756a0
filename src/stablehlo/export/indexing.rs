//! Gathers and scatters. An axis of the space stays a window where StableHLO allows it, and is
//! otherwise spelled out in the indices.

use anyhow::Result;
use traxis_primitives::ops::{Assemble, BinaryOp, CompareOp, Coordinate, Gather, Monoid, Scatter};
use traxis_primitives::{Atom, Builder, DType, Scalar, Shape, Type};

use super::expand::{combined, counting};
use super::writer::{Value, Writer, array, joined};
use crate::array::index_dtype;
use crate::stablehlo::clamped;

/// The operands of a gather or scatter in StableHLO's form.
struct Addressed {
    array: Value,
    /// The other axes of the space, and then one of the parts of an index.
    indices: Value,
    /// The axis of the space that is a window on each axis of the array, if any.
    windows: Vec<Option<usize>>,
    indexed: Vec<usize>,
}

impl Addressed {
    /// The dimension numbers, under these names.
    fn numbers(&self, [windows, collapsed, indexed]: [&str; 3]) -> String {
        let whole = (0..self.windows.len()).filter(|&axis| self.windows[axis].is_none());
        format!(
            "{windows} = [{}], {collapsed} = [{}], {indexed} = [{}], index_vector_dim = {}",
            joined(self.windows.iter().flatten()),
            joined(whole),
            joined(&self.indexed),
            self.indices.ty.rank() - 1
        )
    }
}

/// The index of each element of a window along `axis` of `space`. A start past `last` is clamped,
/// or if `drops` puts all of them out of range.
fn spelled_out(
    builder: &mut Builder,
    start: Atom,
    last: usize,
    drops: bool,
    space: &[usize],
    axis: usize,
) -> Result<Atom> {
    let dtype = builder.type_of(start).dtype;
    let mut inside = clamped(builder, start, last)?;
    if drops {
        let stays = builder.compare(CompareOp::Eq, inside, start)?;
        inside =
            builder.select(stays, inside, Scalar::integer(dtype, -(space[axis] as i128)).into())?;
    }
    let offsets = counting(builder, dtype, space, axis)?;
    combined(builder, BinaryOp::Add, inside, offsets)
}

impl Writer {
    fn address(
        &mut self,
        coordinates: &[Coordinate],
        array: &Value,
        indices: &[Value],
        space: &[usize],
        drops: bool,
    ) -> Result<Addressed> {
        if indices.is_empty() {
            let (row, zero) =
                (self.reshape(array, &array.ty.with_axis(0, 1).shape), self.scalar(0.into()));
            return self.address(
                &[&[Coordinate::Index], coordinates].concat(),
                &row,
                &[zero],
                space,
                drops,
            );
        }
        // Windows must be in the order of the array's axes, and no index may vary along one.
        let mut windows: Vec<Option<usize>> = Vec::new();
        for coordinate in coordinates {
            let is_free = |&axis: &usize| {
                windows.iter().all(|&earlier| earlier < Some(axis))
                    && indices.iter().all(|index| index.ty.shape.get(axis).is_none_or(|&n| n == 1))
            };
            windows.push(coordinate.along().filter(is_free));
        }
        let indexed =
            (0..windows.len()).filter(|&at| coordinates[at].is_indexed() || windows[at].is_none());
        let indexed: Vec<_> = indexed.collect();
        let is_wide = indices.iter().any(|index| index.ty.dtype == DType::I64);
        let dtype = if is_wide { DType::I64 } else { index_dtype(array.ty.size()) };
        let is_outer = |axis: &usize| !windows.contains(&Some(*axis));
        let full: Shape =
            (0..space.len()).map(|axis| if is_outer(&axis) { space[axis] } else { 1 }).collect();
        let column: Shape =
            (0..space.len()).filter(is_outer).map(|axis| space[axis]).chain([1]).collect();
        let mut stacked = self.expanded(indices, |builder, given| {
            let (mut given, mut parts) = (given.iter(), Vec::new());
            for &at in &indexed {
                let mut next = |builder: &mut Builder| {
                    builder.convert(*given.next().expect("type checked"), dtype)
                };
                let index = match coordinates[at] {
                    Coordinate::Along(axis) => counting(builder, dtype, space, axis)?,
                    window @ Coordinate::Window(axis) if windows[at].is_none() => {
                        let (start, last) =
                            (next(builder)?, window.last_start(array.ty.shape[at], space));
                        spelled_out(builder, start, last, drops, space, axis)?
                    }
                    Coordinate::Index | Coordinate::Window(_) => next(builder)?,
                };
                let index = builder.stretch(index, &full)?;
                parts.push(builder.reshape(index, &column)?);
            }
            Ok(vec![builder.single(Assemble::Concatenate(column.len() - 1), &parts)?])
        })?;
        Ok(Addressed { array: array.clone(), indices: stacked.remove(0), windows, indexed })
    }

    pub(super) fn gather(&mut self, op: &Gather, x: &[Value]) -> Result<Value> {
        let at = self.address(&op.coordinates, &x[0], &x[1..], &op.space, false)?;
        let numbers = at.numbers(["offset_dims", "collapsed_slice_dims", "start_index_map"]);
        let sizes = array(at.windows.iter().map(|window| window.map_or(1, |axis| op.space[axis])));
        let attributes =
            format!("dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = {sizes}");
        Ok(self.single(
            "gather",
            &[at.array, at.indices],
            &attributes,
            &Type::new(x[0].ty.dtype, &op.space),
        ))
    }

    pub(super) fn scatter(&mut self, op: &Scatter, x: &[Value]) -> Result<Value> {
        let at = self.address(&op.coordinates, &x[0], &x[2..], &x[1].ty.shape, true)?;
        let numbers = at.numbers([
            "update_window_dims",
            "inserted_window_dims",
            "scatter_dims_to_operand_dims",
        ]);
        let attributes = format!(
            "scatter_dimension_numbers = #stablehlo.scatter<{numbers}>, unique_indices = {}",
            op.unique
        );
        let (dtype, ty) = (x[0].ty.dtype, at.array.ty.clone());
        let region = match op.op {
            Some(op) => self.region_of(&Monoid::of(op, Scalar::zero(dtype)).combine)?,
            None => self.region(&[dtype; 2].map(Type::scalar), |_, x| Ok(x[1..].into()))?,
        };
        let results = self.operation(
            "scatter",
            &[at.array, at.indices, x[1].clone()],
            &attributes,
            &[region],
            &[ty],
        );
        Ok(self.reshape(&results[0], &x[0].ty.shape))
    }
}
