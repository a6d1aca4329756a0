//! Gathers, scatters and dynamic slices.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::{BinaryOp, CompareOp, Coordinate, Gather, Scan, Scatter, Span};
use traxis_primitives::{Atom, Builder, DType, Graph, Scalar, Shape, Type};

use super::reduce::{binary_op, reduce_op};
use super::{Site, apply_at_each, check_types};
use crate::array::index_dtype;
use crate::stablehlo::clamped;

/// `index` in a type that gathers take. One that does not fit stays past the end of the axis.
fn as_index(builder: &mut Builder, mut index: Atom, extent: usize) -> Result<Atom> {
    let from = builder.type_of(index).dtype;
    ensure!(from.is_integer(), "its indices must be integers, not {from}");
    let to = if from.size() == 8 { DType::I64 } else { index_dtype(extent) };
    if from == to.unsigned() {
        index = builder.binary(BinaryOp::Min, index, Scalar::highest(to).convert(from).into())?;
    }
    builder.convert(index, to)
}

/// What a scatter whose region is `function` does, if a primitive can: `Some(None)` replaces.
pub(super) fn update_op(function: &Graph) -> Option<Option<BinaryOp>> {
    let &[_, update] = function.inputs() else { return None };
    if function.outputs() == [update.into()] {
        return Some(None);
    }
    binary_op(function).filter(|&op| reduce_op(op, function[update].dtype).is_some()).map(Some)
}

/// Applies updates to flat `arrays` one by one, each at its target, or not at all if that is -1.
pub(super) fn scatter_in_turn(
    builder: &mut Builder,
    function: &Graph,
    arrays: &[Atom],
    updates: &[Atom],
    targets: Atom,
) -> Result<Vec<Atom>> {
    let (length, count) = (builder.type_of(targets).size(), arrays.len());
    let inputs = updates.iter().chain([&targets]).map(|&x| builder.reshape(x, &[length]));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let scalars = builder.types_of(&inputs).into_iter().map(|ty| Type::scalar(ty.dtype));
    let body =
        builder.nested(builder.types_of(arrays).into_iter().chain(scalars), |builder, all| {
            let (arrays, updates, target) = (&all[..count], &all[count..2 * count], all[2 * count]);
            let old = arrays.iter().map(|&x| builder.index_axis(x, 0, target));
            let old = old.collect::<Result<Vec<_>>>()?;
            let new = apply_at_each(builder, function, &[&old, updates].concat(), &[])?;
            check_types("its region's results", &builder.types_of(&new), &builder.types_of(&old))?;
            let set = Scatter { coordinates: vec![Coordinate::Index], op: None, unique: true };
            arrays
                .iter()
                .zip(new)
                .map(|(&x, new)| builder.single(set.clone(), &[x, new, target]))
                .collect()
        })?;
    let (in_axes, out_axes) = (vec![0; count + 1], Vec::new());
    let scan = Scan { length, reverse: false, constants: 0, in_axes, out_axes, body };
    Ok(builder.apply(scan, &[arrays, &inputs].concat())?.into_vec())
}

/// The names of the dimension numbers, in the order of the lists that [`Site::addresses`] reads.
type Numbers = [&'static str; 5];

const GATHER: Numbers = [
    "offset_dims",
    "collapsed_slice_dims",
    "start_index_map",
    "operand_batching_dims",
    "start_indices_batching_dims",
];

const SCATTER: Numbers = [
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
];

/// The coordinates of a gather or scatter, and its index operands.
type Addresses = (Vec<Coordinate>, Vec<Atom>);

impl Site<'_> {
    /// Where each point of `space` lies in `array`.
    fn addresses(
        &mut self,
        names: Numbers,
        array: &Type,
        indices: Atom,
        space: &[usize],
    ) -> Result<Addresses> {
        let [window, collapsed, indexed, batched, partners] = names.map(|name| self.op.sizes(name));
        let (window, collapsed, indexed) = (window?, collapsed?, indexed?);
        let (batched, partners) = (batched?, partners?);
        let (vector, builder) = (self.op.size_or("index_vector_dim", 0)?, &mut *self.builder);
        let invalid = || format!("its dimension numbers do not fit {array} and {space:?}");

        let is_implicit = vector == builder.type_of(indices).rank();
        let indices = if is_implicit { builder.insert_axis(indices, vector, 1)? } else { indices };
        let ty = builder.type_of(indices);
        let outer: Vec<usize> = (0..space.len()).filter(|axis| !window.contains(axis)).collect();
        let fits = ty.shape.get(vector) == Some(&indexed.len())
            && outer.iter().map(|&axis| space[axis]).eq(ty.without_axis(vector).shape)
            && outer.len() + window.len() == space.len()
            && indexed.iter().all(|axis| *axis < array.rank() && !batched.contains(axis));
        ensure!(fits, invalid());
        let extent = |axis| if window.contains(&axis) { 1 } else { space[axis] };
        let shape: Shape =
            if outer.is_empty() { Shape::new() } else { (0..space.len()).map(extent).collect() };

        let (mut coordinates, mut operands, mut window) = (Vec::new(), Vec::new(), window.iter());
        for (axis, &extent) in array.shape.iter().enumerate() {
            if let Some(pair) = batched.iter().position(|&it| it == axis) {
                let partner =
                    partners.get(pair).and_then(|&it| outer.get(it - usize::from(it > vector)));
                coordinates.push(Coordinate::Along(*partner.with_context(invalid)?));
                continue;
            }
            let part = indexed.iter().position(|&it| it == axis);
            let coordinate = match collapsed.contains(&axis) {
                true => Coordinate::Index,
                false => match *window.next().with_context(invalid)? {
                    along if part.is_none() && space[along] == extent => Coordinate::Along(along),
                    along => Coordinate::Window(along),
                },
            };
            coordinates.push(coordinate);
            if let Some(part) = part {
                let index = builder.slice_axis(indices, vector, Span::new(part, 1))?;
                let index = builder.reshape(index, &shape)?;
                operands.push(as_index(builder, index, extent)?);
            } else if coordinate.is_indexed() {
                operands.push(Scalar::from(0).into());
            }
        }
        ensure!(window.next().is_none(), invalid());
        Ok((coordinates, operands))
    }

    pub(super) fn gather(&mut self) -> Result<Atom> {
        let ([x, indices], space) = (self.take()?, self.result()?.shape.clone());
        let (coordinates, indices) =
            self.addresses(GATHER, &self.builder.type_of(x), indices, &space)?;
        self.builder.single(Gather { coordinates, space }, &[vec![x], indices].concat())
    }

    pub(super) fn scatter(&mut self) -> Result<Vec<Atom>> {
        let ([function], count) = (self.scalar_functions()?, self.operands.len() / 2);
        let results = &self.op.result_types;
        ensure!(
            count > 0 && count == results.len() && self.operands.len() == 2 * count + 1,
            "it needs an array and updates for each result"
        );
        let mut values = self.operands.clone();
        let indices = values.remove(count);
        for (x, ty) in values.iter_mut().zip(results.iter().cycle()) {
            *x = self.builder.convert(*x, ty.dtype)?;
        }
        let (arrays, updates) = values.split_at(count);
        let (ty, space) = (self.builder.type_of(arrays[0]), self.builder.type_of(updates[0]).shape);
        let (coordinates, indices) = self.addresses(SCATTER, &ty, indices, &space)?;
        if ty.size() == 0 {
            return Ok(arrays.to_vec());
        }
        let (builder, unique) = (&mut *self.builder, self.op.flag("unique_indices")?);
        if let (Some(op), 1) = (update_op(&function), count) {
            let scatter = Scatter { coordinates, op, unique };
            return Ok(vec![builder.single(scatter, &[values, indices].concat())?]);
        }
        let gather = Gather { coordinates, space };
        if !unique {
            let targets = flat_targets(builder, &ty, &gather, &indices)?;
            let flat = arrays
                .iter()
                .map(|&x| builder.reshape(x, &[ty.size()]))
                .collect::<Result<Vec<_>>>()?;
            let flat = scatter_in_turn(builder, &function, &flat, updates, targets)?;
            return flat.into_iter().map(|x| builder.reshape(x, &ty.shape)).collect();
        }
        let old =
            arrays.iter().map(|&x| builder.single(gather.clone(), &[&[x], &indices[..]].concat()));
        let old = old.collect::<Result<Vec<_>>>()?;
        let new = apply_at_each(builder, &function, &[&old, updates].concat(), &gather.space)?;
        let set = Scatter { coordinates: gather.coordinates, op: None, unique };
        let write = |(&x, new)| builder.single(set.clone(), &[&[x, new], &indices[..]].concat());
        arrays.iter().zip(new).map(write).collect()
    }

    /// Where a block of the shape `block` lies, given the operands from `first` as its start.
    fn block(&mut self, first: usize, block: &[usize]) -> Result<Addresses> {
        let (Some(array), Some(starts)) =
            (self.op.operand_types.first(), self.operands.get(first..))
        else {
            bail!("it lacks an operand")
        };
        let fits =
            block.len() == array.rank() && block.iter().zip(&array.shape).all(|(n, m)| n <= m);
        ensure!(
            fits && starts.len() == block.len(),
            "a block of {block:?} at {} indices does not fit {array}",
            starts.len()
        );
        let (mut coordinates, mut indices) = (Vec::new(), Vec::new());
        for (axis, &start) in starts.iter().enumerate() {
            let (extent, slack) = (array.shape[axis], array.shape[axis] - block[axis]);
            if slack == 0 {
                coordinates.push(Coordinate::Along(axis));
                continue;
            }
            // A scatter would drop a block that is out of range, where StableHLO moves it in.
            let start = as_index(self.builder, start, extent)?;
            indices.push(clamped(self.builder, start, slack)?);
            coordinates.push(Coordinate::Window(axis));
        }
        Ok((coordinates, indices))
    }

    pub(super) fn dynamic_slice(&mut self) -> Result<Atom> {
        let space = self.op.sizes("sizes|slice_sizes")?;
        let (coordinates, indices) = self.block(1, &space)?;
        self.builder
            .single(Gather { coordinates, space }, &[&self.operands[..1], &indices].concat())
    }

    pub(super) fn dynamic_update_slice(&mut self) -> Result<Atom> {
        let update = self.op.operand_types.get(1).context("it lacks an update")?;
        let (coordinates, indices) = self.block(2, &update.shape)?;
        let scatter = Scatter { coordinates, op: None, unique: true };
        self.builder.single(scatter, &[&self.operands[..2], &indices].concat())
    }
}

/// The row-major position of each element of `array`.
pub(super) fn flat_positions(builder: &mut Builder, array: &Type) -> Result<Atom> {
    let positions = builder.iota(index_dtype(array.size()), &[array.size()], 0)?;
    builder.reshape(positions, &array.shape)
}

/// The flat position in `array` that each update goes to, or -1 if it is dropped.
fn flat_targets(
    builder: &mut Builder,
    array: &Type,
    gather: &Gather,
    indices: &[Atom],
) -> Result<Atom> {
    let (dtype, positions) = (index_dtype(array.size()), flat_positions(builder, array)?);
    let mut targets = builder.single(gather.clone(), &[&[positions], indices].concat())?;
    let indexed = gather.coordinates.iter().zip(&array.shape).filter(|(it, _)| it.is_indexed());
    for ((coordinate, &extent), &index) in indexed.zip(indices) {
        let last = coordinate.last_start(extent.max(1), &gather.space);
        let inside = clamped(builder, index, last)?;
        let is_inside = builder.compare(CompareOp::Eq, inside, index)?;
        let is_inside = builder.stretch(is_inside, &gather.space)?;
        targets = builder.select(is_inside, targets, Scalar::integer(dtype, -1).into())?;
    }
    Ok(targets)
}
