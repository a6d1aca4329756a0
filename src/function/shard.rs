//! Spreading trees over devices ahead of a `pmap`, and seeing where an array lives.

use anyhow::{Result, anyhow, ensure};
use traxis_lowering::{Device, Sharding, Value};

use super::MapAxes;
use super::map_axes::positions;
use crate::trace::{attempt_like, enter};
use crate::tree::{Flat, Outline};
use crate::{Array, Tree};

/// `tree` with each array cut along its axis into one block for each device, or copied to all of
/// them if its axis is `None`. A `pmap` on those devices with those `in_axes` then moves nothing.
///
/// ```
/// use traxis::prelude::*;
///
/// let devices = Device::default().logical(2)?;
/// let x = shard(&Array::from([1, 2, 3, 4]), &devices, 0);
/// assert_eq!(x.shards()?[1].to_vec::<i32>()?, [3, 4]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn shard<T: Tree>(tree: &T, devices: impl AsRef<[Device]>, axes: impl Into<MapAxes>) -> T {
    shard_over_grid(tree, &devices, [devices.as_ref().len()], [axes.into()])
}

/// `tree` with a copy of each array on every device, as a `pmap` wants those that are not mapped.
#[track_caller]
pub fn replicate<T: Tree>(tree: &T, devices: impl AsRef<[Device]>) -> T {
    shard(tree, devices, None)
}

/// [`shard`] for the nested `pmap`s of [`Pmap::grid`](crate::Pmap::grid), with one choice of axes
/// for each level. Every level counts the axes of the whole array.
///
/// ```
/// use traxis::prelude::*;
///
/// let devices = Device::default().logical(6)?;
/// let x = shard_over_grid(&zeros([4, 9], DType::F32), &devices, [2, 3], [0, 1]);
/// assert_eq!(x.shards()?[5].shape(), [2, 3]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn shard_over_grid<T: Tree>(
    tree: &T,
    devices: impl AsRef<[Device]>,
    grid: impl AsRef<[usize]>,
    axes: impl IntoIterator<Item = impl Into<MapAxes>>,
) -> T {
    let (flat, devices, grid) = (Flat::of(tree), devices.as_ref(), grid.as_ref());
    attempt_like(&flat.structure, || {
        Device::check_grid(devices, grid)?;
        let (leaves, outline) = (flat.clone().narrowed()?.leaves, Outline::of(tree));
        let types = Array::types(&leaves)?;
        let levels =
            axes.into_iter().map(|x| positions(&x.into(), &outline, "tree", &types, false));
        let levels = levels.collect::<Result<Vec<_>>>()?;
        ensure!(
            levels.len() == grid.len(),
            "{} choices of axes are given for the {} levels of the grid; give one for each",
            levels.len(),
            grid.len()
        );
        let spread = |(leaf, (x, path)): (usize, (&Array, String))| {
            let axes = levels.iter().map(|level| level[leaf]).collect();
            let sharding = Sharding { devices: devices.into(), grid: grid.into(), axes };
            let buffer = x.value()?.to_buffer(Device::cpu())?.shard(sharding);
            let buffer = buffer.map_err(|error| anyhow!("{path}: {error}"))?;
            Ok(Array::concrete(Value::Buffer(buffer), true))
        };
        let leaves = leaves.iter().zip(outline.paths("tree")).enumerate().map(spread);
        Ok(Flat::new(flat.structure.clone(), leaves.collect::<Result<_>>()?).into_tree())
    })
}

impl Array {
    /// How it is spread over devices; `None` if it is on one device, is traced or has failed.
    pub fn sharding(&self) -> Option<&Sharding> {
        match self.value().ok()? {
            Value::Scalar(_) => None,
            Value::Buffer(buffer) => buffer.sharding(),
        }
    }

    /// What each of its devices holds, without a copy, and committed to that device.
    #[track_caller]
    pub fn shards(&self) -> Result<Vec<Array>> {
        enter(|| {
            let buffer = self.narrowed()?.value()?.to_buffer(Device::default())?;
            let blocks = buffer.blocks().iter().cloned();
            Ok(blocks.map(|block| Array::concrete(Value::Buffer(block), true)).collect())
        })
    }
}
