//! Arrays from and to wgpu buffers, without a copy.

use anyhow::Result;
use traxis_lowering::{Buffer, Device, Value, wgpu};
use traxis_primitives::{DType, Type};

use super::Array;
use crate::trace::{attempt, enter};

impl Array {
    /// The array whose elements lie in row-major order at the start of `buffer`, committed to
    /// `device`. The buffer needs the usages `STORAGE` and `COPY_SRC`.
    ///
    /// traxis never writes to it. Each call reads what the queue has put there by then.
    ///
    /// ```
    /// use traxis::{prelude::*, wgpu, wgpu::util::DeviceExt};
    ///
    /// # let Ok(gpu) = Device::gpu() else { return Ok(()) };
    /// let buffer = gpu.wgpu().unwrap().0.create_buffer_init(&wgpu::util::BufferInitDescriptor {
    ///     label: None,
    ///     contents: [1i32, 2, 3, 4].map(i32::to_le_bytes).as_flattened(),
    ///     usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
    /// });
    /// let x = Array::from_wgpu(&buffer, [2, 2], DType::I32, &gpu);
    /// assert_eq!(x.sum(0).to_vec::<i32>()?, [4, 6]);
    /// assert_eq!(x.to_wgpu()?, buffer);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn from_wgpu(
        buffer: &wgpu::Buffer,
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Array {
        attempt(|| {
            let buffer = Buffer::from_wgpu(buffer, Type::new(dtype, shape.as_ref()), *device)?;
            Ok(Self::concrete(Value::Buffer(buffer), true))
        })
    }

    /// A buffer of this array's GPU that starts with its elements in row-major order, and may be
    /// longer. Whatever you submit afterwards sees them; there is no need to wait.
    ///
    /// It is the array's own memory, unless the array is a strided or shifted view, so write to it
    /// only if the array should change. Its usages are `STORAGE`, `COPY_SRC` and `COPY_DST`.
    #[track_caller]
    pub fn to_wgpu(&self) -> Result<wgpu::Buffer> {
        enter(|| self.narrowed()?.value()?.to_buffer(Device::default())?.to_wgpu())
    }
}
