//! An array in a device's memory: shared, immutable, and seen through an offset and strides.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use anyhow::{Result, ensure};
use ndarray::{ArrayD, ArrayViewD, IxDyn, ShapeBuilder};
use traxis_primitives::ops::Movement;
use traxis_primitives::{Element, Scalar, Shape, Tensor, Type, check_room, with_element};

use super::Device;
use super::device::Backend;
use super::host::HostMemory;
use super::shards::Shards;
#[cfg(feature = "gpu")]
use crate::gpu::GpuMemory;
use crate::layout::Layout;

pub(super) enum Memory {
    Host(HostMemory),
    #[cfg(feature = "gpu")]
    Gpu(GpuMemory),
    Shards(Shards),
}

#[derive(Clone)]
pub(super) struct View {
    pub memory: Arc<Memory>,
    pub device: Device,
    pub ty: Type,
    pub layout: Layout,
    /// The position of the first element.
    pub offset: usize,
}

/// An array in a device's memory. Clones and views share that memory.
#[derive(Clone)]
pub struct Buffer(pub(super) Arc<View>);

impl Buffer {
    pub(super) fn dense(memory: Memory, ty: &Type, device: Device) -> Self {
        let layout = Layout::dense(&ty.shape);
        Self(Arc::new(View { memory: Arc::new(memory), device, ty: ty.clone(), layout, offset: 0 }))
    }

    /// A dense array whose every element the caller must write before anything reads it.
    pub(super) fn allocate(ty: &Type, device: Device) -> Result<Self> {
        device.count_allocation(ty.size() * ty.dtype.size());
        let memory = match device.backend()? {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => Memory::Gpu(gpu.allocate(ty)?),
            _ => Memory::Host(HostMemory::allocate(ty.size() * ty.dtype.size())?),
        };
        Ok(Self::dense(memory, ty, device))
    }

    /// `array` on `device`. A host device takes over its memory as it is.
    pub fn from_ndarray<T: Element>(array: ArrayD<T>, device: Device) -> Result<Self> {
        let ty = Type::new(T::DTYPE, array.shape());
        ty.check_limits()?;
        let layout = Layout::new(&ty.shape, array.strides().into(), true);
        let (elements, offset) = array.into_raw_vec_and_offset();
        let memory = Arc::new(Memory::Host(HostMemory::adopt(elements)?));
        let home = if device.is_host() { device.backend().map(|_| device)? } else { Device::cpu() };
        Self(Arc::new(View { memory, device: home, ty, layout, offset: offset.unwrap_or(0) }))
            .to(device)
    }

    /// A value of the reference interpreter, on `device`.
    pub fn from_tensor(tensor: &Tensor, device: Device) -> Result<Self> {
        with_element!(tensor.ty().dtype, T => Self::from_ndarray(tensor.view().mapv(T::from_scalar), device))
    }

    /// The elements, as a value of the reference interpreter.
    pub fn to_tensor(&self) -> Result<Tensor> {
        check_room::<Scalar>(self.ty().size())?;
        let host = self.to_host()?;
        with_element!(self.ty().dtype, T => Ok(Tensor::new(self.ty(), host.host_view::<T>()?.iter().map(|x| x.to_scalar()))))
    }

    /// The first element of a host array.
    pub(super) fn first(&self) -> Result<Scalar> {
        let (memory, offset) = (self.host_memory()?, self.0.offset);
        ensure!(self.ty().size() > 0, "{} has no elements", self.ty());
        with_element!(self.ty().dtype, T => Ok(memory.elements::<T>()[offset].to_scalar()))
    }

    /// Whether nothing else can see it, and it is a dense array on `device`, so that a kernel may
    /// write it.
    pub(super) fn is_exclusive_on(&self, device: Device) -> bool {
        // There are no weak references. The fence orders the reads of those who let go before this.
        let is_sole_owner =
            Arc::strong_count(&self.0) == 1 && Arc::strong_count(&self.0.memory) == 1;
        fence(Ordering::Acquire);
        #[cfg(feature = "gpu")]
        if matches!(&*self.0.memory, Memory::Gpu(memory) if memory.is_shared()) {
            return false;
        }
        is_sole_owner
            && self.shards().is_none()
            && self.is_dense_on(device)
            && self.is_fit_for_streaming()
    }

    /// Whether keeping it for another result is quicker than freeing it. The pools serve the rest.
    pub(super) fn is_worth_reusing(&self, device: Device) -> bool {
        matches!(&*self.0.memory, Memory::Host(memory) if memory.is_small())
            && self.is_exclusive_on(device)
    }

    /// The element type and shape.
    pub fn ty(&self) -> &Type {
        &self.0.ty
    }

    /// Where it lives: the first of its devices, if it has several.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// A number that no other live buffer has, except this one's clones.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// Waits until the elements are computed.
    pub fn wait(&self) -> Result<()> {
        self.blocks().iter().try_for_each(|block| block.device().submit(true))
    }

    /// `movement` applied without a copy, unless no strides describe the result.
    pub fn view(&self, movement: &Movement) -> Result<Option<Buffer>> {
        if self.shards().is_some() {
            return self.whole()?.view(movement);
        }
        let ty = movement.output_type(self.ty())?;
        ty.check_limits()?;
        let moved = self.0.layout.moved(&self.ty().shape, movement, &ty.shape);
        Ok(moved.map(|(layout, shift)| {
            let offset = if ty.size() == 0 { 0 } else { self.0.offset.wrapping_add_signed(shift) };
            Self(Arc::new(View {
                memory: self.0.memory.clone(),
                device: self.device(),
                ty,
                layout,
                offset,
            }))
        }))
    }

    /// The elements in place, if they are in host memory and of type `T`.
    pub fn host_view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let (ty, wanted) = (self.ty(), T::DTYPE);
        ensure!(
            ty.dtype == wanted,
            "cannot read {ty} as {wanted}; ask for {}, or convert with `astype`",
            ty.dtype
        );
        self.whole()?.strided()
    }

    /// Like [`Self::host_view`], for any `T` that [`HostMemory::elements`] allows.
    pub(super) fn strided<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let View { ty, layout, offset, .. } = &*self.0;
        let memory = self.host_memory()?;
        if ty.size() == 0 {
            return Ok(ArrayViewD::from_shape(&ty.shape[..], &[])?);
        }
        let strides: Shape = layout.strides.iter().map(|&k| k as usize).collect();
        let lowest = offset - layout.reach(&ty.shape).0;
        Ok(ArrayViewD::from_shape(
            IxDyn(&ty.shape).strides(IxDyn(&strides)),
            &memory.elements()[lowest..],
        )?)
    }

    fn host_memory(&self) -> Result<&HostMemory> {
        match &*self.0.memory {
            Memory::Host(memory) => Ok(memory),
            _ => {
                anyhow::bail!("the array is on {}; copy it with `to_ndarray`", self.device())
            }
        }
    }

    /// The bytes of a contiguous host array.
    pub(super) fn bytes(&self) -> &[u8] {
        let (memory, size) = (self.host_memory().expect("a host array"), self.ty().dtype.size());
        &memory.elements()[self.0.offset * size..][..self.ty().size() * size]
    }

    /// The dense array of type `ty` that starts `skip` elements into this contiguous host array.
    pub(super) fn section(&self, ty: &Type, skip: usize) -> Buffer {
        let (memory, layout) = (self.0.memory.clone(), Layout::dense(&ty.shape));
        let offset = self.0.offset + skip;
        Self(Arc::new(View { memory, device: self.device(), ty: ty.clone(), layout, offset }))
    }

    /// This host array as one of the host device `device`.
    pub(super) fn shared(&self, device: Device) -> Buffer {
        Self(Arc::new(View { device, ..(*self.0).clone() }))
    }

    /// A dense host array that starts as zeros, and whose bytes `fill` then writes.
    pub(super) fn filled(ty: &Type, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Buffer> {
        let memory = HostMemory::filled(ty.size() * ty.dtype.size(), fill)?;
        Ok(Self::dense(Memory::Host(memory), ty, Device::cpu()))
    }

    /// The address of the first element of a host array.
    pub(crate) fn host_pointer(&self) -> *mut u8 {
        let start = self.host_memory().expect("CPU kernels get host arrays").pointer();
        start.wrapping_add(self.0.offset * self.ty().dtype.size())
    }

    /// Whether a CPU kernel may write it, as far as alignment goes: a large result is written past
    /// the caches, in aligned vectors.
    pub(crate) fn is_fit_for_streaming(&self) -> bool {
        let is_small = self.ty().size() * self.ty().dtype.size() < crate::cpu::STREAMED / 32;
        is_small || !self.device().is_host() || self.host_pointer().addr().is_multiple_of(64)
    }

    /// The memory of a GPU array, and the position of its first element.
    #[cfg(feature = "gpu")]
    pub(super) fn gpu_memory(&self) -> (&GpuMemory, usize) {
        let Memory::Gpu(memory) = &*self.0.memory else {
            unreachable!("GPU kernels get GPU arrays")
        };
        (memory, self.0.offset)
    }
}
