//! Collectives. Gathering is free among the lanes of a map, so each is local work on the stacked
//! operands of a group of devices.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::Collective;
use traxis_primitives::{Atom, Builder, DType, NamedAxis, Primitive, Scalar, Tensor, Type};

use super::Site;
use super::devices::Mesh;
use super::reduce::reduce_some;
use super::shape::{ranking, slice_at};
use crate::stablehlo::text::Attribute;

/// The devices that take part in a collective with this one.
struct Group {
    axes: Vec<NamedAxis>,
    /// Their indices along `axes`, unless they are all of those in order.
    members: Option<Atom>,
    /// This device's position among them.
    place: Atom,
}

fn axis_index(builder: &mut Builder, axes: &[NamedAxis]) -> Result<Atom> {
    match axes {
        [] => Ok(Scalar::from(0).into()),
        _ => builder.single(Collective::AxisIndex(axes.to_vec()), &[]),
    }
}

fn device_count(axes: &[NamedAxis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

impl Group {
    fn along(builder: &mut Builder, axes: Vec<NamedAxis>) -> Result<Self> {
        Ok(Self { place: axis_index(builder, &axes)?, axes, members: None })
    }

    /// From lists of the devices' numbers, each of this `size`.
    fn listed(builder: &mut Builder, mesh: &Mesh, all: &[usize], size: usize) -> Result<Self> {
        let count = device_count(&mesh.axes);
        let distinct = BTreeSet::from_iter(all.iter().copied());
        ensure!(
            all.len() == count && distinct.into_iter().eq(0..count),
            "its groups must list each of {count} devices once"
        );
        // Most groups run along some axes, and then the lanes are known to agree on a result.
        let moves =
            |axis: &NamedAxis| all[..size].iter().position(|&x| mesh.coordinate(x, axis) > 0);
        let (mut axes, others): (Vec<_>, Vec<_>) =
            mesh.axes.iter().cloned().partition(|axis| moves(axis).is_some());
        axes.sort_by_key(|axis| Reverse(moves(axis)));
        let is_along = |(at, &device): (usize, &usize)| {
            mesh.index(device, &axes) == at % size
                && mesh.index(device, &others) == mesh.index(all[at - at % size], &others)
        };
        if device_count(&axes) == size && all.iter().enumerate().all(is_along) {
            return Self::along(builder, axes);
        }

        let own = axis_index(builder, &mesh.axes)?;
        let mut table = |values: &[usize], shape: &[usize], index: Atom| {
            let values = values.iter().map(|&x| Scalar::from(x as i32));
            let table = Primitive::Constant(Tensor::new(&Type::new(DType::I32, shape), values));
            let table = builder.single(table, &[])?;
            builder.index_axis(table, 0, index)
        };
        let positions = ranking(all);
        let groups: Vec<_> = positions.iter().map(|at| at / size).collect();
        let places: Vec<_> = positions.iter().map(|at| at % size).collect();
        let group = table(&groups, &[count], own)?;
        Ok(Self {
            axes: mesh.axes.clone(),
            members: Some(table(all, &[count / size, size], group)?),
            place: table(&places, &[count], own)?,
        })
    }

    /// Each member's `x`, along a new first axis.
    fn stack(&self, builder: &mut Builder, x: Atom) -> Result<Atom> {
        if self.axes.is_empty() {
            return builder.insert_axis(x, 0, 1);
        }
        let all = builder.single(Collective::AllGather(self.axes.clone()), &[x])?;
        let Some(members) = self.members else { return Ok(all) };
        let ty = builder.type_of(x).with_axis(0, builder.type_of(members).size());
        let members = builder.stretch(members, &ty.shape)?;
        builder.take_along(all, members, 0)
    }

    /// This device's block of `x`, whose `axis` has one for each of `count` members.
    fn own_block(&self, builder: &mut Builder, x: Atom, axis: usize, count: usize) -> Result<Atom> {
        let ty = builder.type_of(x);
        let extent = ty.shape.get(axis).filter(|extent| extent.is_multiple_of(count));
        let extent = extent.with_context(|| format!("{count} devices cannot share that axis"))?;
        let blocks = builder.split_axis(x, axis, &[count, extent / count])?;
        builder.index_axis(blocks, axis, self.place)
    }
}

/// The slices of `stack` along its first axis, concatenated along their own `axis`.
fn concatenated(builder: &mut Builder, stack: Atom, axis: usize) -> Result<Atom> {
    let all = builder.type_of(stack);
    let mut ty = all.without_axis(0);
    ensure!(axis < ty.rank(), "axis {axis} is out of range for {ty}");
    ty.shape[axis] *= all.shape[0];
    let stack = builder.move_axis(stack, 0, axis)?;
    builder.reshape(stack, &ty.shape)
}

impl Site<'_> {
    fn group(&mut self) -> Result<Group> {
        let mesh = &self.importer.mesh;
        let group = match self.op.attribute("replica_groups") {
            Some(Attribute::Dense(lists)) if lists.ty().size() == 0 => {
                Group::along(self.builder, mesh.axes.clone())?
            }
            Some(all @ Attribute::Dense(lists)) if let [_, size] = lists.ty().shape[..] => {
                Group::listed(self.builder, mesh, &all.sizes()?, size)?
            }
            Some(groups) if let Some(axes) = groups.field("axes") => {
                let axis = |axis: &Attribute<'_>| match axis.field("name") {
                    Some(Attribute::Word(name)) if axis.keys().count() == 1 => {
                        mesh.axis(name).cloned()
                    }
                    _ => bail!("its groups must run along whole axes of the mesh"),
                };
                Group::along(self.builder, axes.items().iter().map(axis).collect::<Result<_>>()?)?
            }
            _ => bail!("it needs `replica_groups`"),
        };
        let is_manual = group.axes.iter().all(|axis| mesh.manual.contains(axis));
        ensure!(is_manual, "its groups must run along manual axes");
        Ok(group)
    }

    /// `replica_id` or `partition_id`.
    pub(super) fn device_number(&mut self) -> Result<Atom> {
        let mesh = &self.importer.mesh;
        let is_counted = mesh.is_partitioned == (self.op.name == "stablehlo.partition_id");
        ensure!(!is_counted || mesh.manual == mesh.axes, "every axis of the mesh must be manual");
        let index = axis_index(self.builder, if is_counted { &mesh.axes } else { &[] })?;
        self.builder.convert(index, DType::U32)
    }

    pub(super) fn collective_permute(&mut self) -> Result<Atom> {
        let ([x], mesh) = (self.take()?, &self.importer.mesh);
        let (ends, count) = (self.op.sizes("source_target_pairs")?, device_count(&mesh.axes));
        ensure!(ends.iter().all(|&end| end < count), "there are only {count} devices");
        let lane = |device| mesh.index(device, &mesh.manual);
        let pairs = BTreeSet::from_iter(ends.chunks_exact(2).map(|it| (lane(it[0]), lane(it[1]))));
        if mesh.manual.is_empty() {
            let ty = self.builder.type_of(x);
            let zeros = self.builder.full(&ty.shape, Scalar::zero(ty.dtype))?;
            return Ok(if pairs.is_empty() { zeros } else { x });
        }
        let permute = Collective::Permute(mesh.manual.clone(), pairs.into_iter().collect());
        self.builder.single(permute, &[x])
    }

    /// A collective over groups, of each of its operands.
    pub(super) fn collective(&mut self) -> Result<Vec<Atom>> {
        let (group, op) = (self.group()?, self.op);
        let reduces = matches!(op.name, "stablehlo.all_reduce" | "stablehlo.reduce_scatter");
        let function = reduces.then(|| self.scalar_functions::<1>()).transpose()?;
        let builder = &mut *self.builder;
        let result = |&x: &Atom| {
            let stack = group.stack(builder, x)?;
            let count = builder.type_of(stack).shape[0];
            if let Some([function]) = &function {
                let total = reduce_some(builder, function, stack)?;
                return match op.name {
                    "stablehlo.all_reduce" => Ok(total),
                    _ => group.own_block(builder, total, op.size("scatter_dimension")?, count),
                };
            }
            match op.name {
                "stablehlo.all_gather" => concatenated(builder, stack, op.size("all_gather_dim")?),
                "stablehlo.all_to_all" => {
                    let axis = op.size("split_dimension")? + 1;
                    let blocks = group.own_block(builder, stack, axis, count)?;
                    concatenated(builder, blocks, op.size("concat_dimension")?)
                }
                _ => slice_at(builder, stack, 0, 0),
            }
        };
        self.operands.iter().map(result).collect()
    }
}
