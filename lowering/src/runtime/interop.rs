//! Devices and buffers that the user's own wgpu code shares with us.

use std::sync::Arc;

use anyhow::{Result, bail};
use traxis_primitives::{Source, Type};

use super::buffer::{Memory, View};
use super::device::Backend;
use super::{Buffer, Device};
use crate::gpu::{Gpu, Profile};
use crate::layout::Layout;

impl Device {
    /// The device that runs programs on your own `device` and its `queue`, with the features and limits that you
    /// asked it for. It stays open from then on, and keeps your error handlers.
    ///
    /// The features that traxis can use are `SUBGROUP`, `SHADER_INT64` and `SHADER_F64`.
    #[track_caller]
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
        let source = Source::caller();
        Ok(Self::adopt(device, queue).map_err(|error| source.blame(error))?)
    }

    /// The wgpu device and queue behind this one, if it is a GPU.
    pub fn wgpu(&self) -> Option<(&'static wgpu::Device, &'static wgpu::Queue)> {
        self.as_gpu().ok().map(Gpu::handles)
    }

    fn as_gpu(&self) -> Result<&'static Gpu> {
        match self.backend()? {
            Backend::Gpu(gpu) => Ok(gpu),
            _ => bail!("only a GPU has wgpu buffers, and {self} is not one"),
        }
    }
}

impl Buffer {
    /// The dense array of type `ty` at the start of `buffer`, which belongs to `device`.
    pub fn from_wgpu(buffer: &wgpu::Buffer, ty: Type, device: Device) -> Result<Self> {
        ty.check_limits()?;
        let memory = Arc::new(Memory::Gpu(device.as_gpu()?.borrow(buffer.clone(), &ty)?));
        // Kernels read an array that is not shifted by whole vectors, and the last must be there.
        let vectors =
            Profile::bytes_of(&Type::new(ty.dtype, &[ty.size().max(1).next_multiple_of(4)]));
        let layout = Layout { shifted: buffer.size() < vectors as u64, ..Layout::dense(&ty.shape) };
        Ok(Self(Arc::new(View { memory, device, ty, layout, offset: 0 })))
    }

    /// A buffer that starts with the elements in row-major order, once the work submitted so far is
    /// done. It is this array's own if they lie so already.
    pub fn to_wgpu(&self) -> Result<wgpu::Buffer> {
        let (gpu, whole) = (self.device().as_gpu()?, self.whole()?);
        let is_at_start = whole.0.offset == 0 && whole.0.layout.is_contiguous(&self.ty().shape);
        let dense = if is_at_start { whole.clone() } else { whole.dense_on(self.device())? };
        let buffer = dense.gpu_memory().0.share()?;
        gpu.flush().map(|()| buffer)
    }
}
