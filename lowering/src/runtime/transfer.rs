//! Moves arrays between devices. wgpu has no copy from one device to another, so bytes go through
//! the host. Nothing here computes on them.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use ndarray::{ArrayViewMutD, Axis};
use traxis_primitives::ops::Elementwise;
use traxis_primitives::{Builder, DType, Element, Source, Type};

use super::buffer::{Memory, View};
use super::host::HostMemory;
use super::{Buffer, Device, Program, Value};
use crate::layout::Layout;

impl Buffer {
    fn can_share_with(&self, device: Device) -> bool {
        self.device() == device || self.device().is_host() && device.is_host()
    }

    /// The layout that [`Self::to`] gives.
    pub(super) fn layout_on(&self, device: Device) -> Layout {
        match self.can_share_with(device) {
            true => Layout { shifted: self.is_shifted_on(device), ..self.0.layout.clone() },
            false => Layout::dense(&self.ty().shape),
        }
    }

    /// Whether [`Self::layout_on`] is `layout`.
    pub(super) fn has_layout_on(&self, layout: &Layout, device: Device) -> bool {
        match self.can_share_with(device) {
            true => {
                layout.shifted == self.is_shifted_on(device)
                    && layout.strides.iter().eq(&self.0.layout.strides)
            }
            false => !layout.shifted && layout.is_contiguous(&self.ty().shape),
        }
    }

    /// The CPU takes a pointer to the first element, wherever that is.
    fn is_shifted_on(&self, device: Device) -> bool {
        self.0.layout.shifted && !device.is_host()
    }

    /// This array on `device` alone. Host devices share memory; any other move makes a dense copy.
    pub fn to(&self, device: Device) -> Result<Buffer> {
        device.backend()?;
        if self.device() == device {
            self.whole().cloned()
        } else if let Some(shards) = self.shards() {
            shards.joined()?.to(device)
        } else if self.can_share_with(device) {
            device.count_transfer(self.ty());
            Ok(self.shared(device))
        } else {
            self.dense_on(device)
        }
    }

    /// This array in host memory.
    pub fn to_host(&self) -> Result<Buffer> {
        match self.shards() {
            Some(shards) => shards.joined()?.to_host(),
            None if self.device().is_host() => Ok(self.clone()),
            None => self.download(),
        }
    }

    /// This array in host memory, in row-major order.
    pub(super) fn contiguous_on_host(&self) -> Result<Buffer> {
        let host = self.to_host()?;
        if host.is_contiguous() { Ok(host) } else { Self::join(&[host], 0, self.ty()) }
    }

    /// This contiguous host array on `device`, for a caller that does its own counting.
    pub(super) fn delivered(&self, device: Device) -> Result<Buffer> {
        if device.is_host() { Ok(self.shared(device)) } else { self.upload(device) }
    }

    fn is_contiguous(&self) -> bool {
        self.0.layout.is_contiguous(&self.ty().shape)
    }

    pub(super) fn is_dense_on(&self, device: Device) -> bool {
        self.device() == device && !self.is_shifted_on(device) && self.is_contiguous()
    }

    /// This array as a dense one that nothing else can see, so that a kernel may update it.
    pub(super) fn into_exclusive(self) -> Result<Buffer> {
        if self.is_exclusive_on(self.device()) { Ok(self) } else { self.copy_by_kernel() }
    }

    /// This array on `device`, in row-major order from the start of its memory.
    pub(super) fn dense_on(&self, device: Device) -> Result<Buffer> {
        let can_share = self.can_share_with(device);
        if self.shards().is_some() || can_share && self.is_dense_on(self.device()) {
            return self.to(device);
        }
        if can_share && !device.interprets() {
            return self.to(device)?.copy_by_kernel();
        }
        device.target()?.check_array(self.ty())?;
        if self.device() != device {
            device.count_transfer(self.ty());
        }
        self.contiguous_on_host()?.delivered(device)
    }

    fn copy_by_kernel(&self) -> Result<Buffer> {
        // Converting to the same type is simplified away, and a select on a run-time flag is not.
        let mut builder = Builder::new(Source::caller());
        let (flag, x) =
            (builder.input(Type::scalar(DType::Bool)), builder.input(self.ty().clone()));
        let zero = traxis_primitives::Scalar::zero(self.ty().dtype).into();
        let copy = builder.single(Elementwise::Select, &[flag, x, zero])?;
        let arguments =
            smallvec::smallvec![Value::Scalar(true.into()), Value::Buffer(self.clone())];
        let program = Program::new(builder.finish([copy]));
        match program.run(self.device(), arguments, || {})?.remove(0) {
            Value::Buffer(copy) => Ok(copy),
            Value::Scalar(_) => unreachable!("an array operand gives an array"),
        }
    }

    /// The host array of type `ty` that is `parts` one after another along `axis`.
    pub(super) fn join(parts: &[Buffer], axis: usize, ty: &Type) -> Result<Buffer> {
        fn fill<T: Element + bytemuck::Pod>(
            bytes: &mut [u8],
            parts: &[Buffer],
            axis: usize,
            ty: &Type,
        ) -> Result<()> {
            let mut whole =
                ArrayViewMutD::from_shape(&ty.shape[..], bytemuck::cast_slice_mut::<_, T>(bytes))?;
            let blocks = whole.axis_chunks_iter_mut(Axis(axis), ty.shape[axis] / parts.len());
            blocks.zip(parts).try_for_each(|(mut block, part)| {
                block.assign(&part.strided()?);
                Ok(())
            })
        }
        let parts = &parts.iter().map(Buffer::to_host).collect::<Result<Vec<_>>>()?;
        let is_leading = ty.shape[..axis].iter().all(|&extent| extent == 1);
        if is_leading && ty.size() > 0 && parts.iter().all(Buffer::is_contiguous) {
            return Self::concatenated(parts, ty);
        }
        Self::filled(ty, |bytes| match ty.dtype.size() {
            _ if bytes.is_empty() => Ok(()),
            1 => fill::<u8>(bytes, parts, axis, ty),
            2 => fill::<u16>(bytes, parts, axis, ty),
            4 => fill::<u32>(bytes, parts, axis, ty),
            _ => fill::<u64>(bytes, parts, axis, ty),
        })
    }

    /// The host array of type `ty` with the elements of each contiguous host array in turn, or with
    /// zeros if there is none. Parts that already lie in that order are not copied.
    pub(super) fn concatenated(parts: &[Buffer], ty: &Type) -> Result<Buffer> {
        let follows = |one: &Buffer, next: &Buffer| {
            Arc::ptr_eq(&one.0.memory, &next.0.memory)
                && one.0.offset + one.ty().size() == next.0.offset
        };
        if let Some(first) = parts.first().filter(|_| parts.is_sorted_by(follows)) {
            return Ok(first.section(ty, 0));
        }
        Self::filled(ty, |mut bytes| {
            Ok(parts.iter().try_for_each(|x| bytes.write_all(x.bytes()))?)
        })
    }
}

#[cfg(feature = "gpu")]
impl Buffer {
    /// A copy of this contiguous host array, with narrow elements widened to a word each.
    fn upload(&self, device: Device) -> Result<Buffer> {
        let (copy, dtype) = (Self::allocate(self.ty(), device)?, self.ty().dtype);
        let bytes = self.bytes();
        let widen = |element: &[u8]| {
            let bits = element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            (super::scalar_word(traxis_primitives::Scalar::from_bits(dtype, bits)) as u32)
                .to_le_bytes()
        };
        let words = if dtype.size() < 4 {
            bytes.chunks(dtype.size()).flat_map(widen).collect()
        } else {
            std::borrow::Cow::from(bytes)
        };
        copy.gpu_memory().0.write(&words)?;
        Ok(copy)
    }

    /// Copies the stretch of memory that the elements span, unless they are a small part of it.
    fn download(&self) -> Result<Buffer> {
        let View { ty, layout, offset, .. } = &*self.0;
        let (below, above) = layout.reach(&ty.shape);
        let (span, size) = (below + 1 + above, ty.dtype.size());
        if ty.size() == 0 {
            return Self::allocate(ty, Device::cpu());
        }
        if span > 4 * ty.size() + 4096 && self.device().supports(ty.dtype) {
            return self.copy_by_kernel()?.download();
        }
        let read =
            |bytes: &mut [u8]| self.gpu_memory().0.read((offset - below) * size.max(4), bytes);
        let memory = HostMemory::filled(span * size, |bytes| {
            if size >= 4 {
                return read(bytes);
            }
            let mut words = vec![0; span * 4];
            read(&mut words)?;
            bytes
                .chunks_mut(size)
                .zip(words.chunks(4))
                .for_each(|(to, word)| to.copy_from_slice(&word[..size]));
            Ok(())
        })?;
        let memory = Arc::new(Memory::Host(memory));
        Ok(Self(Arc::new(View {
            memory,
            device: Device::cpu(),
            offset: below,
            ..(*self.0).clone()
        })))
    }
}

#[cfg(not(feature = "gpu"))]
impl Buffer {
    fn upload(&self, _: Device) -> Result<Buffer> {
        unreachable!("every device is the host")
    }

    fn download(&self) -> Result<Buffer> {
        unreachable!("every device is the host")
    }
}
