//! `vmap` and `pmap`: trace a function for one lane, and rewrite its graph for all of them.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use traxis_lowering::{Device, pmap_devices};
use traxis_primitives::{Failure, Graph};
use traxis_transforms::{Map, VaryingResult};

use super::map_axes::positions;
use super::{Function, MapAxes, Wrapper};
use crate::array::Abstract;
use crate::ops::WeakUses;
use crate::trace::{self, Body, Counts, MapScope, Traced};
use crate::tree::{Flat, Outline};
use crate::{Argument, Array};

/// Maps `function` over an axis of its arguments, as one program on whole arrays.
///
/// Each index along that axis is a *lane*. Collectives such as [`psum`](crate::psum) and
/// [`pargmax`](crate::pargmax) combine the lanes, and refer to the map by its name.
///
/// ```
/// use traxis::prelude::*;
///
/// let shares = vmap(|x: Array| &x / psum(&x, "i")).axis_name("i");
/// assert_eq!(shares.call(Array::from(vec![1.0f32, 3.0])).to_vec::<f32>()?, [0.25, 0.75]);
/// # anyhow::Ok(())
/// ```
pub fn vmap<F: Function<M>, M>(function: F) -> Vmap<F, M> {
    Vmap { function, options: Options::default(), marker: PhantomData }
}

/// Like [`vmap`], with the lanes spread in equal blocks over devices. The results are the same.
///
/// By default it runs on as many hardware GPUs as divide the lanes, else on the CPU; or on the back
/// end that `TRAXIS_DEVICE` names. Its results stay on the devices that computed them, and
/// a later `pmap` on those devices takes them with no transfer.
///
/// ```
/// use traxis::prelude::*;
///
/// let total = pmap(|x: Array| psum(x, "i")).out_axes(None).devices(Device::default().logical(2)?);
/// assert_eq!(total.call(Array::from(vec![1, 2, 3, 4])).item::<i32>()?, 10);
/// # anyhow::Ok(())
/// ```
pub fn pmap<F: Function<M>, M>(function: F) -> Pmap<F, M> {
    Pmap {
        function,
        options: Options { placement: Placement::Default, ..Options::default() },
        marker: PhantomData,
    }
}

#[derive(Clone)]
enum Placement {
    Nowhere,
    Default,
    /// With the extents of their grid.
    Devices(Vec<Device>, Vec<usize>),
}

#[derive(Clone)]
struct Options {
    name: Option<Arc<str>>,
    size: Option<usize>,
    chunk: Option<usize>,
    in_axes: MapAxes,
    out_axes: MapAxes,
    placement: Placement,
    processes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: None,
            size: None,
            chunk: None,
            in_axes: 0.into(),
            out_axes: 0.into(),
            placement: Placement::Nowhere,
            processes: 1,
        }
    }
}

macro_rules! map {
    ($Map:ident, $constructor:literal) => {
        #[doc = concat!("The result of [`", $constructor, "`].")]
        pub struct $Map<F, M> {
            function: F,
            options: Options,
            marker: PhantomData<fn(M)>,
        }

        impl<F, M> $Map<F, M> {
            /// Names the axis, for collectives to refer to. If no enclosing map has a name, this
            /// one needs none: it answers to the one name that its function uses.
            pub fn axis_name(mut self, name: impl AsRef<str>) -> Self {
                self.options.name = Some(name.as_ref().into());
                self
            }

            /// Sets the number of lanes, which is needed if no argument is mapped.
            pub fn axis_size(mut self, size: usize) -> Self {
                self.options.size = Some(size);
                self
            }

            /// Chooses the axis of each argument that is mapped over; 0 by default.
            pub fn in_axes(mut self, axes: impl Into<MapAxes>) -> Self {
                self.options.in_axes = axes.into();
                self
            }

            /// Chooses where the lanes go in each result; 0 by default. With `None` the result
            /// has no such axis, and must be the same in every lane.
            pub fn out_axes(mut self, axes: impl Into<MapAxes>) -> Self {
                self.options.out_axes = axes.into();
                self
            }
        }

        impl<F: Function<M>, M> $Map<F, M> {
            /// The graph of one lane, before batching, with the map's collectives still in it.
            #[track_caller]
            pub fn trace_body(&self, arguments: impl Argument<Tree = F::Input>) -> Result<Graph> {
                let (function, arguments) = (|x| self.function.apply(x), Flat::of(&arguments));
                trace::enter(|| {
                    Ok(self
                        .options
                        .trace_lane(&function, &arguments, Outline::of_flat::<F::Input>)?
                        .0
                        .graph)
                })
            }
        }

        impl<F: Function<M>, M> Function<Wrapper> for $Map<F, M> {
            type Input = F::Input;
            type First = F::First;
            type Output = F::Output;

            fn apply(&self, arguments: Flat) -> Result<Flat> {
                self.options.call(
                    &|x| self.function.apply(x),
                    arguments,
                    Outline::of_flat::<F::Input>,
                    Outline::of_flat::<F::Output>,
                )
            }

            fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
                self.function.failed_result(arguments, failure)
            }
        }
    };
}

map!(Vmap, "vmap");
map!(Pmap, "pmap");

impl<F, M> Vmap<F, M> {
    /// Runs `lanes` lanes at a time, so that temporaries take memory for that many only. The
    /// function may use `axis_index`, but no other collective over this map.
    pub fn chunk(mut self, lanes: usize) -> Self {
        self.options.chunk = Some(lanes);
        self
    }
}

impl<F, M> Pmap<F, M> {
    /// Chooses the devices. Their number must divide the lanes, and they must have one back end.
    pub fn devices(self, devices: impl AsRef<[Device]>) -> Self {
        self.grid(&devices, [devices.as_ref().len()])
    }

    /// Lays the devices out as a row-major grid. This map takes its first level, and each `pmap`
    /// nested in it, with no devices of its own, takes the next.
    ///
    /// ```
    /// use traxis::prelude::*;
    ///
    /// let columns = pmap(|x: Array| pargmax(x, ("i", "j"))).axis_name("j").out_axes(None);
    /// let rows = pmap(columns).axis_name("i").out_axes(None);
    /// let winner = rows.grid(Device::default().logical(6)?, [2, 3]);
    /// assert_eq!(winner.call(Array::from([3, 1, 4, 1, 9, 5]).reshape([2, 3])).item::<i32>()?, 4);
    /// # anyhow::Ok(())
    /// ```
    pub fn grid(mut self, devices: impl AsRef<[Device]>, extents: impl AsRef<[usize]>) -> Self {
        let (devices, extents) = (devices.as_ref().into(), extents.as_ref().into());
        self.options.placement = Placement::Devices(devices, extents);
        self
    }

    /// Makes the axis span every process of `cluster`, in order of rank. Each process passes its
    /// own lanes, as many as the others do, and gets their results. An argument that is not mapped
    /// must be the same in all of them.
    #[cfg(feature = "mpi")]
    pub fn across(mut self, cluster: &crate::Cluster) -> Self {
        self.options.processes = cluster.size();
        self
    }
}

/// The outline of a flattened tree whose type only the function knows.
type Outliner = fn(Flat) -> Outline;

impl Options {
    /// The graph of one lane, and the batch axis of each argument.
    fn trace_lane(
        &self,
        function: Body<'_>,
        arguments: &Flat,
        outliner: Outliner,
    ) -> Result<(Traced, Vec<Option<usize>>)> {
        let types = Array::types(&arguments.leaves)?;
        let outline = outliner(arguments.clone());
        let in_axes =
            positions(&self.in_axes, &outline, "input", &types, false).context("in_axes")?;

        let mut sizes =
            Vec::from_iter(self.size.map(|size| (size, format!("axis_size is {size}"))));
        for ((ty, axis), path) in types.iter().zip(&in_axes).zip(outline.paths("input")) {
            sizes.extend(axis.map(|axis| {
                (ty.shape[axis], format!("axis {axis} of {path}, {ty}, has {}", ty.shape[axis]))
            }));
        }
        let (size, first) = sizes
            .first()
            .context("no argument is mapped; map one with `in_axes`, or set `axis_size`")?;
        if let Some((_, other)) = sizes.iter().find(|(other, _)| other != size) {
            anyhow::bail!(
                "mapped sizes differ: {first}, but {other}; make them equal, or give a shared argument `None` in `in_axes`"
            );
        }

        let lane = |(leaf, axis): (Abstract, &Option<usize>)| Abstract {
            ty: axis.map_or(leaf.ty.clone(), |axis| leaf.ty.without_axis(axis)),
            ..leaf
        };
        let leaves: Vec<Abstract> =
            arguments.abstracts()?.into_iter().zip(&in_axes).map(lane).collect();
        let grid = match &self.placement {
            Placement::Nowhere => None,
            Placement::Default => Some(self.inherited_grid().unwrap_or_default()),
            Placement::Devices(_, grid) => Some(grid.clone()),
        };
        let levels = grid.map(|grid| grid.into_iter().skip(1).collect());
        let scope = MapScope::new(self.name.clone(), size.saturating_mul(self.processes), levels)?;
        Counts::add(1, 0);
        Ok((
            trace::trace(&arguments.structure, &leaves, vec![scope], &|x| function(x)?.narrowed())?,
            in_axes,
        ))
    }

    /// The levels that an enclosing `pmap` leaves for one that chooses no devices.
    fn inherited_grid(&self) -> Option<Vec<usize>> {
        let levels = trace::maps_in_scope().into_iter().rev().find_map(|map| map.levels);
        levels.filter(|_| self.processes == 1)
    }

    /// Where this process's `lanes` run, unless they are only batched.
    fn place(&self, lanes: usize) -> Result<Option<traxis_transforms::Placement>> {
        let (devices, grid) = match &self.placement {
            Placement::Nowhere => return Ok(None),
            Placement::Default => match self.inherited_grid() {
                Some(grid) if grid.is_empty() => return Ok(None),
                Some(grid) => (Vec::new(), grid),
                None => pmap_devices(lanes).map(|all| (all.clone(), vec![all.len()]))?,
            },
            Placement::Devices(devices, grid) => {
                Device::check_grid(devices, grid)?;
                (devices.clone(), grid.clone())
            }
        };
        let devices = devices.iter().map(Device::id).collect();
        Ok(Some(traxis_transforms::Placement { devices, grid, processes: self.processes }))
    }

    fn call(
        &self,
        function: Body<'_>,
        arguments: Flat,
        input: Outliner,
        output: Outliner,
    ) -> Result<Flat> {
        let (Traced { graph, closure, maps }, in_axes) =
            self.trace_lane(function, &arguments, input)?;
        WeakUses::new(&graph, &arguments.leaves).check(&arguments.leaves)?;
        let in_axes = [vec![None; closure.captures.len()], in_axes].concat();
        let outline = output(closure.placeholders());
        let out_axes = positions(&self.out_axes, &outline, "output", &graph.output_types(), true)
            .context("out_axes")?;

        let axis = maps[0].axis();
        let map =
            Map { axis: &axis, in_axes: &in_axes, out_axes: &out_axes, source: trace::source() };
        let mapped = match (self.place(axis.size / self.processes)?, self.chunk) {
            (Some(placement), _) => traxis_transforms::pmap(&graph, &map, placement),
            (None, Some(chunk)) => traxis_transforms::vmap_in_chunks(&graph, &map, chunk),
            (None, None) => traxis_transforms::vmap(&graph, &map),
        };
        let mapped = mapped.map_err(|error| match error.downcast_ref() {
            Some(&VaryingResult { output }) => anyhow!(
                "{} differs between lanes, but its `out_axes` is `None`; give it an axis, or \
                 reduce it over the map with a collective such as `psum`",
                outline.paths("output")[output]
            ),
            None => error,
        })?;
        closure.result(trace::call_graph(mapped, &closure.operands(arguments.leaves))?)
    }
}
