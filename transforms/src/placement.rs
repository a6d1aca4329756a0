//! `pmap` as `vmap` plus placement.
//!
//! An axis of N lanes on D devices is substituted by two axes: the device, and the lane within
//! it. The second is batched, and the first stays free in the body of a [`Pmap`] equation.

use std::sync::Arc;

use anyhow::{Result, ensure};
use traxis_primitives::ops::{Custom, CustomRule, DeviceId, Dot, Fold, Pmap, Reduce, Rule};
use traxis_primitives::{Axis, AxisLevel, Builder, Equation, Graph, NamedAxis, Primitive, Type};

use crate::{Map, vmap};

/// Where a `pmap` runs.
pub struct Placement {
    /// This process's devices; none if the grid is part of an enclosing `pmap`'s.
    pub devices: Vec<DeviceId>,
    /// The extents of their grid: this map's level, then those of the `pmap`s nested in it.
    pub grid: Vec<usize>,
    /// The number of processes, each with such a grid and an equal part of the lanes.
    pub processes: usize,
}

/// The graph that runs `body` in this process's lanes of `map`, in equal blocks on the devices.
pub fn pmap(body: &Graph, map: &Map<'_>, placement: Placement) -> Result<Graph> {
    let Placement { devices, grid, processes } = placement;
    let (size, count) = (map.axis.size, grid[0] * processes);
    ensure!(
        count > 0 && size % count == 0,
        "{count} devices do not divide the {size} lanes of pmap; use a count that does, or pad"
    );
    let conflicts = |equation: &Equation| match &equation.primitive {
        Primitive::Pmap(inner) if processes > 1 => !inner.devices.is_empty(),
        Primitive::Pmap(inner) => devices.len() > 1 && inner.devices.len() * inner.processes > 1,
        _ => false,
    };
    ensure!(
        body.find(&conflicts).is_none(),
        "nested pmaps cannot each choose devices; give them all to the outermost with `.grid(..)`"
    );
    // Batching the whole axis first makes its errors the same for any number of devices.
    let whole = vmap(body, map)?;
    let device = NamedAxis { size: count, level: AxisLevel::Device, ..map.axis.clone() };
    let block = if count == 1 {
        whole
    } else {
        let lane = NamedAxis { size: size / count, ..map.axis.clone() };
        let split = substitute(body, map.axis, &[device.clone(), lane.clone()])?;
        vmap(&split, &Map { axis: &lane, ..*map })?
    };
    let placed = Pmap {
        axis: device,
        devices,
        nested: grid[1..].to_vec(),
        processes,
        in_axes: map.in_axes.to_vec(),
        out_axes: map.out_axes.to_vec(),
        body: block.with_captures(0),
    };
    let mut builder = Builder::new(map.source);
    let own = |(ty, axis): (Type, &Option<usize>)| match *axis {
        Some(axis) => ty.with_axis(axis, size / processes),
        None => ty,
    };
    let inputs = builder.inputs(body.input_types().into_iter().zip(map.in_axes).map(own));
    let outputs = builder.apply(placed, &inputs)?;
    Ok(builder.finish(outputs).with_captures(body.captures()))
}

/// `graph` with `old` replaced by the axes `new`, in place in every list that names it.
pub(crate) fn substitute(graph: &Graph, old: &NamedAxis, new: &[NamedAxis]) -> Result<Graph> {
    let expand = |axis: &NamedAxis| if axis == old { new.to_vec() } else { vec![axis.clone()] };
    let expand_axis = |axis: &Axis| match axis {
        Axis::Named(named) => expand(named).into_iter().map(Axis::Named).collect(),
        Axis::Position(_) => vec![axis.clone()],
    };
    graph.rewritten(|builder, equation, operands| {
        let primitive = match &equation.primitive {
            Primitive::Reduce(Reduce { op, axes }) => {
                Reduce { op: *op, axes: axes.iter().flat_map(expand_axis).collect() }.into()
            }
            Primitive::Dot(dot) => {
                Dot { names: dot.names.iter().flat_map(expand).collect(), ..dot.clone() }.into()
            }
            Primitive::Fold(op) => {
                Fold { axes: op.axes.iter().flat_map(expand_axis).collect(), ..op.clone() }.into()
            }
            Primitive::Collective(op) => {
                op.with_axes(op.axes().iter().flat_map(expand).collect()).into()
            }
            Primitive::Custom(custom) if let CustomRule::Jvp(rule) = &custom.rule => {
                let (body, rule, old, new) =
                    (substitute(&custom.body, old, new)?, rule.clone(), old.clone(), new.to_vec());
                Custom {
                    body,
                    rule: CustomRule::Jvp(Rule(Arc::new(move || {
                        substitute(&rule.0()?, &old, &new)
                    }))),
                }
                .into()
            }
            other => other.map_graphs(|nested| substitute(nested, old, new))?,
        };
        builder.apply(primitive, operands)
    })
}
