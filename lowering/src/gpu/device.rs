//! One wgpu device: its queue, and the memory that it keeps for reuse.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use traxis_primitives::Type;
use wgpu::BufferUsages as Usage;

use super::memory::{Block, GpuMemory};
use super::queue::Queue;
use super::{Profile, adapters};
use crate::runtime::{Pool, size_class};

pub(crate) struct Gpu {
    pub profile: Profile,
    pub name: String,
    pub(super) queue: Queue,
    pool: Pool<Block>,
    /// The bytes that arrays hold, and the most that they have held.
    live: AtomicUsize,
    peak: AtomicUsize,
}

impl Gpu {
    pub fn open(adapter: usize) -> Result<Self> {
        let gpu = Self::on(adapters::open(adapter)?)?;
        gpu.queue.catch_faults();
        Ok(gpu)
    }

    /// Works on `device`, and leaves its error handlers as they are.
    pub fn on((device, queue): (wgpu::Device, wgpu::Queue)) -> Result<Self> {
        let (info, profile) = (device.adapter_info(), adapters::profile(&device)?);
        adapters::drain_at_exit(&device);
        Ok(Self {
            profile,
            name: format!("{}, {}", info.name, info.backend),
            queue: Queue::new(device, queue)?,
            pool: Pool::new(),
            live: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
        })
    }

    pub fn handles(&self) -> (&wgpu::Device, &wgpu::Queue) {
        (&self.queue.device, &self.queue.queue)
    }

    pub fn allocate(&'static self, ty: &Type) -> Result<GpuMemory> {
        self.profile.check_array(ty)?;
        let bytes = Profile::bytes_of(ty);
        let page = if bytes <= self.profile.binding { usize::MAX } else { self.profile.page() };
        let block = |start: usize| self.block((bytes - start).min(page));
        let pages = (0..bytes.max(1)).step_by(page).map(block).collect::<Result<_>>()?;
        Ok(GpuMemory::new(self, pages))
    }

    fn block(&'static self, bytes: usize) -> Result<Block> {
        let bytes = size_class(bytes).min(self.profile.binding);
        let create = || {
            let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
            let buffer = self.queue.buffer(bytes, usage)?;
            Ok(Block { buffer, queue: &self.queue })
        };
        let retry = |_: anyhow::Error| self.trim().and_then(|()| create());
        self.pool.take(bytes).map_or_else(|| create().or_else(retry), Ok)
    }

    /// The memory of an array of type `ty` that lies at the start of the user's `buffer`.
    pub fn borrow(&'static self, buffer: wgpu::Buffer, ty: &Type) -> Result<GpuMemory> {
        let (bytes, size, limit) = (Profile::bytes_of(ty), buffer.size(), self.profile.binding);
        ensure!(
            buffer.usage().contains(Usage::STORAGE | Usage::COPY_SRC),
            "the buffer needs the usages STORAGE and COPY_SRC, and has {:?}",
            buffer.usage()
        );
        ensure!(size >= bytes.max(4) as u64, "{ty} takes {bytes} bytes, and the buffer has {size}");
        ensure!(bytes <= limit, "{ty} takes {bytes} bytes, over the {limit} of one binding");
        let memory =
            GpuMemory::new(self, [Block { buffer, queue: &self.queue }].into_iter().collect());
        // Binding it shows whether it belongs to this device.
        let bound = (1, 16, [memory.share()?].into_iter().collect());
        self.queue.group(&self.queue.layout(1, 1)?, bound)?;
        Ok(memory)
    }

    pub(super) fn count_use(&self, bytes: usize) {
        self.peak.fetch_max(self.live.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    /// Takes back a block that an array held. The pool may keep as much as was ever in use at once,
    /// since a program that is called again would otherwise wait for the driver to allocate it.
    pub(super) fn release(&self, block: Block, is_reusable: bool) {
        let bytes = block.buffer.size() as usize;
        let live = self.live.fetch_sub(bytes, Relaxed) - bytes;
        if is_reusable {
            self.pool.put_within(self.peak.load(Relaxed).saturating_sub(live), bytes, block);
        }
    }

    pub fn destroy(&self) {
        self.queue.device.destroy();
    }

    /// Frees the buffers kept for reuse.
    pub fn trim(&self) -> Result<()> {
        self.pool.clear();
        self.peak.store(self.live.load(Relaxed), Relaxed);
        self.wait()
    }

    pub fn start(&self) -> Result<()> {
        self.queue.start()
    }

    pub fn flush(&self) -> Result<()> {
        self.queue.flush()
    }

    pub fn wait(&self) -> Result<()> {
        self.queue.wait()
    }
}
