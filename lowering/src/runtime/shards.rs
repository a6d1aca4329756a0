//! Arrays that lie in dense blocks on several devices.
//!
//! A `pmap` that wants those blocks takes them as they are. Anything else sees a dense array on the
//! first device, which is put together when it is first needed.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use traxis_primitives::ops::{Movement, Span};
use traxis_primitives::{Tuple, Type, unravel};

use super::buffer::Memory;
use super::{Buffer, Device};

/// How an array is spread over a grid of devices. A list of devices is a grid of one level.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharding {
    /// The devices, in row-major order of the grid.
    pub devices: Vec<Device>,
    /// The extent of each level of the grid.
    pub grid: Vec<usize>,
    /// For each level, the axis of the array that is cut over it into equal blocks, or `None` if
    /// the devices along it hold copies.
    pub axes: Vec<Option<usize>>,
}

impl Sharding {
    /// Whether every device holds the whole array.
    pub fn is_replicated(&self) -> bool {
        self.axes.iter().zip(&self.grid).all(|(axis, &extent)| axis.is_none() || extent == 1)
    }

    /// The indices of an array of this shape that the device at `position` holds.
    fn region(&self, shape: &[usize], position: usize) -> Vec<Span> {
        let mut spans: Vec<Span> = shape.iter().map(|&len| Span::new(0, len)).collect();
        let levels = self.axes.iter().zip(&self.grid).zip(unravel(position, &self.grid));
        for ((axis, extent), coordinate) in levels {
            let Some(span) = axis.map(|axis| &mut spans[axis]) else { continue };
            span.len /= extent;
            span.start += coordinate * span.len;
        }
        spans
    }

    /// The slice that takes the first device's block from an array of this shape.
    pub(crate) fn first_block(&self, shape: &[usize]) -> Movement {
        slice(self.region(shape, 0))
    }

    fn check(&self, ty: &Type) -> Result<()> {
        Device::check_grid(&self.devices, &self.grid)?;
        let mut shape = ty.shape.clone();
        for (axis, extent) in self.axes.iter().zip(&self.grid) {
            let Some(axis) = *axis else { continue };
            ensure!(
                shape[axis].is_multiple_of(*extent),
                "a grid of {} devices does not divide axis {axis} of {ty}; use one that does, or pad",
                Tuple(&self.grid)
            );
            shape[axis] /= extent;
        }
        Ok(())
    }
}

fn slice(spans: Vec<Span>) -> Movement {
    Movement::Slice { spans: spans.into_iter().collect() }
}

pub(super) struct Shards {
    sharding: Arc<Sharding>,
    blocks: Vec<Buffer>,
    whole: OnceLock<Buffer>,
}

impl Shards {
    /// The array as one dense buffer: the first block if that is all of it, or else on the host.
    pub fn joined(&self) -> Result<Buffer> {
        self.sharding.devices.iter().try_for_each(|device| device.submit(false))?;
        self.join(0, &self.blocks)
    }

    /// Joins the blocks of one part of the grid, from `level` down.
    fn join(&self, level: usize, blocks: &[Buffer]) -> Result<Buffer> {
        if let [only] = blocks {
            return Ok(only.clone());
        }
        let extent = self.sharding.grid[level];
        let mut parts = blocks.chunks(blocks.len() / extent).map(|row| self.join(level + 1, row));
        let Some(axis) = self.sharding.axes[level].filter(|_| extent > 1) else {
            return parts.next().expect("a level has a device");
        };
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let mut ty = parts[0].ty().clone();
        ty.shape[axis] *= extent;
        Buffer::join(&parts, axis, &ty)
    }

    /// The elements `wanted` of an array of this shape, if `device` holds them all.
    fn held(&self, device: Device, shape: &[usize], wanted: &[Span]) -> Option<Result<Buffer>> {
        let position = self.sharding.devices.iter().position(|&other| other == device)?;
        let within = |(wanted, held): (&Span, Span)| {
            let start = wanted.start.checked_sub(held.start)?;
            (wanted.end() <= held.end()).then(|| Span::new(start, wanted.len))
        };
        let spans = wanted.iter().zip(self.sharding.region(shape, position)).map(within);
        Some(self.blocks[position].sliced(spans.collect::<Option<_>>()?))
    }
}

impl Buffer {
    /// The array of type `ty` whose dense `blocks` lie on the devices of `sharding`.
    pub(super) fn of_blocks(ty: &Type, sharding: Arc<Sharding>, mut blocks: Vec<Buffer>) -> Self {
        if blocks.len() == 1 {
            return blocks.remove(0);
        }
        let device = sharding.devices[0];
        Self::dense(Memory::Shards(Shards { sharding, blocks, whole: OnceLock::new() }), ty, device)
    }

    pub(super) fn shards(&self) -> Option<&Shards> {
        if let Memory::Shards(shards) = &*self.0.memory { Some(shards) } else { None }
    }

    /// How it is spread, unless it is on one device.
    pub fn sharding(&self) -> Option<&Sharding> {
        self.shards().map(|shards| &*shards.sharding)
    }

    /// What each of its devices holds.
    pub fn blocks(&self) -> &[Buffer] {
        self.shards().map_or(std::slice::from_ref(self), |shards| &shards.blocks)
    }

    /// This array spread as `sharding` says, whose axes must be among its own.
    pub fn shard(&self, sharding: Sharding) -> Result<Buffer> {
        sharding.check(self.ty())?;
        let block = |(position, &device)| self.block(&sharding, position)?.dense_on(device);
        let blocks = sharding.devices.iter().enumerate().map(block).collect::<Result<_>>()?;
        Ok(Self::of_blocks(self.ty(), Arc::new(sharding), blocks))
    }

    /// This array in the memory of its first device alone.
    pub(super) fn whole(&self) -> Result<&Buffer> {
        let Some(shards) = self.shards() else { return Ok(self) };
        if shards.sharding.is_replicated() {
            return Ok(&shards.blocks[0]);
        }
        if let Some(whole) = shards.whole.get() {
            return Ok(whole);
        }
        let whole = shards.joined()?.delivered(self.device())?;
        self.device().count_transfer(self.ty());
        Ok(shards.whole.get_or_init(|| whole))
    }

    /// A view of what the device at `position` needs: on that device, if it is there already.
    pub(super) fn block(&self, sharding: &Sharding, position: usize) -> Result<Buffer> {
        let (shards, shape) = (self.shards(), &self.ty().shape);
        if let Some(shards) = shards.filter(|shards| *shards.sharding == *sharding) {
            return Ok(shards.blocks[position].clone());
        }
        let wanted = sharding.region(shape, position);
        let held = shards.and_then(|x| x.held(sharding.devices[position], shape, &wanted));
        held.unwrap_or_else(|| self.whole()?.sliced(wanted))
    }

    fn sliced(&self, spans: Vec<Span>) -> Result<Buffer> {
        let slice = slice(spans);
        if slice.is_identity(&self.ty().shape) {
            return Ok(self.clone());
        }
        Ok(self.view(&slice)?.expect("strides describe any slice"))
    }
}
