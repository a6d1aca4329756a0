//! The memory of an array on a GPU.
//!
//! An array that fits one storage binding is one buffer. A larger one is a list of *pages*, which a
//! shader binds all of and chooses among by the high bits of each index.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use super::Gpu;
use super::queue::Queue;

/// A storage buffer. When it is dropped, so are the bind groups that would keep it alive.
pub(super) struct Block {
    pub buffer: wgpu::Buffer,
    pub queue: &'static Queue,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.queue.forget(&self.buffer);
    }
}

/// Its blocks go back to the device's pool when it is dropped.
pub(crate) struct GpuMemory {
    pub(super) pages: SmallVec<[Block; 1]>,
    gpu: &'static Gpu,
    is_shared: AtomicBool,
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        let is_reusable = !self.is_shared();
        self.pages.drain(..).for_each(|block| self.gpu.release(block, is_reusable));
    }
}

impl GpuMemory {
    pub(super) fn new(gpu: &'static Gpu, pages: SmallVec<[Block; 1]>) -> Self {
        gpu.count_use(pages.iter().map(|block| block.buffer.size() as usize).sum());
        Self { pages, gpu, is_shared: AtomicBool::new(false) }
    }

    /// Whether the user may hold its buffer, which must then never be written or reused.
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// Its buffer, for the user to keep.
    pub fn share(&self) -> Result<wgpu::Buffer> {
        ensure!(
            self.pages.len() == 1,
            "the array is over the {} bytes of one binding, and lies in several buffers; slice it",
            self.gpu.profile.binding
        );
        self.is_shared.store(true, Relaxed);
        Ok(self.pages[0].buffer.clone())
    }

    fn page(&self) -> usize {
        if self.pages.len() == 1 { usize::MAX } else { self.gpu.profile.page() }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let mut parts = self.pages.iter().zip(bytes.chunks(self.page()));
        parts.try_for_each(|(block, bytes)| self.gpu.queue.write(&block.buffer, bytes))
    }

    /// Fills `bytes` from `offset` on.
    pub fn read(&self, mut offset: usize, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (block, start) = (&self.pages[offset / self.page()], offset % self.page());
            let (part, rest) = bytes.split_at_mut(bytes.len().min(self.page() - start));
            self.gpu.queue.read(&block.buffer, start, part)?;
            (offset, bytes) = (offset + part.len(), rest);
        }
        Ok(())
    }
}
