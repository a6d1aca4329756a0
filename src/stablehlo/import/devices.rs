//! Programs for several devices. Each device becomes a lane of a map, so one device runs them.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::Span;
use traxis_primitives::{
    Atom, Builder, Graph, NamedAxis, Positions, Shape, Source, Type, row_major_strides,
};
use traxis_transforms::{Map, vmap};

use super::shape::{ranking, slice_at, transpose};
use super::{Importer, Scope, Site};
use crate::stablehlo::names::REPLICATED;
use crate::stablehlo::text::{Attribute, Operation};

/// The most devices that a program may be written for.
const MAX_DEVICES: usize = 1 << 16;

/// The devices that a region runs on.
#[derive(Clone, Default)]
pub(super) struct Mesh {
    /// A device's number is its row-major index along these.
    pub axes: Vec<NamedAxis>,
    /// The axes whose devices each run the region for themselves, in the same order.
    pub manual: Vec<NamedAxis>,
    /// Whether the devices are partitions, and not replicas.
    pub is_partitioned: bool,
}

impl Mesh {
    fn new(axes: Vec<NamedAxis>, is_partitioned: bool) -> Result<Self> {
        let count = axes.iter().fold(1usize, |count, axis| count.saturating_mul(axis.size));
        ensure!((1..=MAX_DEVICES).contains(&count), "it must be for 1 to {MAX_DEVICES} devices");
        Ok(Self { manual: axes.clone(), axes, is_partitioned })
    }

    pub fn of_replicas(module: &Operation<'_>) -> Result<Self> {
        let replicas = NamedAxis::new("replica", module.size_or("mhlo.num_replicas", 1)?);
        Self::new([replicas].into_iter().filter(|axis| axis.size != 1).collect(), false)
    }

    pub fn axis(&self, name: &str) -> Result<&NamedAxis> {
        let axis = self.axes.iter().find(|axis| *axis.name == *name);
        axis.with_context(|| format!("its mesh has no axis {name:?}"))
    }

    /// The position along `axis` of the device with this number.
    pub fn coordinate(&self, device: usize, axis: &NamedAxis) -> usize {
        let sizes: Shape = self.axes.iter().map(|axis| axis.size).collect();
        let at = self.axes.iter().position(|it| it == axis).expect("an axis of this mesh");
        device / row_major_strides(&sizes)[at] % axis.size
    }

    /// The row-major index along `axes` of the device with this number.
    pub fn index(&self, device: usize, axes: &[NamedAxis]) -> usize {
        axes.iter().fold(0, |index, axis| index * axis.size + self.coordinate(device, axis))
    }

    /// `@main` for all replicas. They share their arguments and results if the module says so, and
    /// otherwise have them stacked along a new first axis.
    pub fn join_replicas(&self, module: &Operation<'_>, main: Graph, at: Source) -> Result<Graph> {
        let [axis] = &self.axes[..] else { return Ok(main) };
        let is_shared = module.attribute(REPLICATED).is_some();
        let all = mapped(&main, axis, &vec![!is_shared; main.inputs().len()], at)?;
        if !is_shared {
            return Ok(all);
        }
        Builder::new(at).nested(all.input_types(), |builder, inputs| {
            let stacks = builder.inline(&all, inputs)?;
            stacks.into_iter().map(|x| slice_at(builder, x, 0, 0)).collect()
        })
    }
}

/// `graph` in each lane of `axis`, which is the first axis of its results and of the chosen inputs.
fn mapped(graph: &Graph, axis: &NamedAxis, are_mapped: &[bool], source: Source) -> Result<Graph> {
    let in_axes: Vec<_> = are_mapped.iter().map(|is_mapped| is_mapped.then_some(0)).collect();
    let out_axes = vec![Some(0); graph.outputs().len()];
    vmap(graph, &Map { axis, in_axes: &in_axes, out_axes: &out_axes, source })
}

/// How an array is cut into blocks along some axes of a mesh.
struct Cut {
    whole: Shape,
    /// `whole` with each axis split among its devices, after an axis of 1 for each that cuts none.
    split: Shape,
    /// Where each axis of the mesh lies in `split`, and then each axis of a block.
    order: Positions,
    /// Whether each axis of the mesh cuts the array.
    cuts: Vec<bool>,
}

impl Cut {
    /// From a sharding such as `<@mesh, [{"a", "b"}, {}]>`.
    fn new(sharding: &Attribute<'_>, block: &Type, axes: &[NamedAxis]) -> Result<Self> {
        let lists = sharding.field("axes").map(Attribute::items).unwrap_or_default();
        ensure!(lists.len() == block.rank(), "a sharding does not fit the block {block}");
        let place = |name: &str| axes.iter().position(|axis| *axis.name == *name);
        let own = |list: &Attribute<'_>| list.keys().filter_map(place).collect();
        let lists: Vec<Positions> = lists.iter().map(own).collect();
        let cuts: Vec<bool> =
            (0..axes.len()).map(|at| lists.iter().any(|list| list.contains(&at))).collect();
        let mut roles: Positions = (0..axes.len()).filter(|&at| !cuts[at]).collect();
        let (mut split, mut whole) = (Shape::from_elem(1, roles.len()), Shape::new());
        for (axis, (list, &extent)) in lists.iter().zip(&block.shape).enumerate() {
            let extents: Shape = list.iter().map(|&at| axes[at].size).chain([extent]).collect();
            whole.push(extents.iter().fold(1, |all, &n| n.saturating_mul(all)));
            split.extend(extents);
            roles.extend(list.iter().copied().chain([axes.len() + axis]));
        }
        ensure!(roles.len() == axes.len() + block.rank(), "a sharding names an axis twice");
        Ok(Self { whole, split, order: ranking(&roles), cuts })
    }

    /// The blocks of `x`, after an axis for each axis of the mesh that cuts it.
    fn blocks(&self, builder: &mut Builder, x: Atom) -> Result<Atom> {
        let ty = builder.type_of(x);
        ensure!(ty.shape == self.whole, "its blocks make up {:?}, not {ty}", self.whole);
        let x = builder.reshape(x, &self.split)?;
        let x = transpose(builder, x, &self.order)?;
        let kept = (0..self.order.len()).filter(|&at| self.cuts.get(at) != Some(&false));
        builder.reshape(x, &kept.map(|at| self.split[self.order[at]]).collect::<Shape>())
    }

    /// The array whose blocks `x` holds, after an axis for every axis of the mesh.
    fn joined(&self, builder: &mut Builder, mut x: Atom) -> Result<Atom> {
        for axis in (0..self.cuts.len()).filter(|&axis| !self.cuts[axis]) {
            x = builder.slice_axis(x, axis, Span::new(0, 1))?;
        }
        let x = transpose(builder, x, &ranking(&self.order))?;
        builder.reshape(x, &self.whole)
    }
}

impl Site<'_> {
    /// The mesh of a `manual_computation`'s body, and the axes of it that this one makes manual.
    fn manual_mesh(&self, sharding: &Attribute<'_>) -> Result<(Mesh, Vec<NamedAxis>)> {
        let Some(Attribute::Word(name)) = sharding.field("mesh") else {
            bail!("its shardings must name a mesh")
        };
        let declared = self.importer.functions.mesh(name)?;
        let axis = |name: &str| match declared.field(name).map(Attribute::sizes).transpose()? {
            Some(size) if size.len() == 1 => Ok(NamedAxis::new(name, size[0])),
            _ => bail!("the axis {name:?} of its mesh has no size"),
        };
        let mut mesh = Mesh::new(declared.keys().map(axis).collect::<Result<_>>()?, true)?;
        let outer = &self.importer.mesh;
        ensure!(
            outer.axes.is_empty() || outer.is_partitioned && outer.axes == mesh.axes,
            "it must have the mesh of the region around it"
        );
        let names = self.op.attribute("manual_axes").into_iter().flat_map(Attribute::keys);
        let own = names.map(|name| mesh.axis(name).cloned()).collect::<Result<Vec<_>>>()?;
        mesh.manual.retain(|axis| own.contains(axis) || outer.manual.contains(axis));
        ensure!(mesh.manual.len() == own.len() + outer.manual.len(), "an axis is manual twice");
        Ok((mesh, own))
    }

    /// What JAX's `shard_map` and `pmap` print.
    pub(super) fn manual_computation(&mut self) -> Result<Vec<Atom>> {
        let list = |name| self.op.attribute(name).map(Attribute::items).unwrap_or_default();
        let (ins, outs) = (list("in_shardings"), list("out_shardings"));
        let Some(first) = outs.first() else { return Ok(Vec::new()) };
        let [region] = &self.op.regions[..] else { bail!("it needs one region") };
        let (mesh, axes) = self.manual_mesh(first)?;
        let inner = Importer { functions: self.importer.functions, mesh };
        let (builder, types) =
            (&mut *self.builder, region.parameters.iter().map(|it| it.1.clone()));
        let mut graph = builder
            .nested(types, |builder, x| inner.inline(builder, region, x, Scope::default()))?;

        let cuts = |shardings: &[Attribute<'_>], blocks: Vec<Type>| {
            ensure!(shardings.len() == blocks.len(), "it needs a sharding for each block");
            shardings.iter().zip(&blocks).map(|(it, block)| Cut::new(it, block, &axes)).collect()
        };
        let inputs: Vec<Cut> = cuts(ins, graph.input_types())?;
        let outputs: Vec<Cut> = cuts(outs, graph.output_types())?;
        for (at, axis) in axes.iter().enumerate().rev() {
            let are_mapped: Vec<bool> = inputs.iter().map(|cut| cut.cuts[at]).collect();
            graph = mapped(&graph, axis, &are_mapped, builder.source)?;
        }
        let blocks = inputs.iter().zip(&self.operands).map(|(cut, &x)| cut.blocks(builder, x));
        let blocks = blocks.collect::<Result<Vec<_>>>()?;
        super::check_types("its blocks", &builder.types_of(&blocks), &graph.input_types())?;
        let results = builder.inline(&graph, &blocks)?;
        outputs.iter().zip(results).map(|(cut, x)| cut.joined(builder, x)).collect()
    }
}
