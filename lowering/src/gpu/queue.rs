//! Orders the work of all threads on one device, and turns wgpu's errors into ours.
//!
//! Dispatches gather until something needs their results, and go out in one compute pass. A call
//! that repeats the last one creates nothing but its command buffer: it finds its bind groups, and
//! its parameters are on the device already.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wgpu::BufferUsages as Usage;

use crate::runtime::Pool;

/// The dispatches in the first submission after a wait. It is short, since the device is idle until
/// it comes, and each one after it may be twice as long.
const FIRST_BATCH: usize = 8;
/// The most dispatches in one submission, and the submissions that may be unfinished.
const BATCH: usize = 64;
const IN_FLIGHT: usize = 16;
/// The bytes of new and staging buffers that unfinished submissions may hold, the last one aside.
const BYTES_IN_FLIGHT: usize = 1 << 29;
/// The most bytes that pass through one staging buffer. Failing to make one loses the device.
const STAGING: usize = 1 << 25;
const GRID: usize = 65_535;
const GROUPS: usize = 1 << 12;
/// The words of the buffer that holds a batch's parameters, and the multiple on which each
/// dispatch's start. The first half stays zero, for the dispatches that need no more.
const UNIFORM_WORDS: usize = 1 << 15;
const UNIFORM_STEP: usize = 64;
/// How long a wait asks the device before it sleeps. Waking takes as long as a small kernel does.
const SPIN: Duration = Duration::from_millis(2);

pub(super) type Parameters = SmallVec<[u32; 16]>;

/// What makes a bind group: how many buffers are only read, the bytes of parameters, the buffers.
pub(super) type Bound = (usize, usize, SmallVec<[wgpu::Buffer; 8]>);

pub(super) struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub group: wgpu::BindGroup,
    pub workgroups: usize,
    /// Whether it must start when its call returns.
    pub is_urgent: bool,
}

#[derive(Default)]
struct Pending {
    /// Each with the place of its parameters.
    dispatches: Vec<(Dispatch, u32)>,
    /// Their parameters, and those that the device has.
    words: Vec<u32>,
    written: Vec<u32>,
    /// The bytes of the buffers made since the last submission.
    bytes: usize,
    has_writes: bool,
    /// The submissions since the device was last waited for.
    since_wait: u32,
    /// The submissions that may be unfinished, with such bytes.
    submitted: VecDeque<(wgpu::SubmissionIndex, usize)>,
}

pub(super) struct Queue {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pending: Mutex<Pending>,
    uniforms: wgpu::Buffer,
    groups: Mutex<FxHashMap<Bound, wgpu::BindGroup>>,
    /// Buffers to read back through.
    staging: Pool<wgpu::Buffer>,
    /// The most bytes of a buffer that are bound.
    binding: u64,
    pub is_software: bool,
    /// Set when submitted work fails. No result of the device can be trusted after that.
    fault: Arc<OnceLock<String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What `work` gives, unless wgpu reports an error meanwhile.
fn scoped<T>(device: &wgpu::Device, work: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let scopes = [Validation, OutOfMemory, Internal].map(|filter| device.push_error_scope(filter));
    let result = work(device);
    let errors: Vec<_> =
        scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
    match errors.first() {
        Some(error) => bail!("the GPU refused: {error}"),
        None => Ok(result),
    }
}

fn new_buffer(device: &wgpu::Device, bytes: usize, usage: Usage) -> wgpu::Buffer {
    let size = bytes as u64;
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}

impl Queue {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let usage = Usage::UNIFORM | Usage::COPY_DST;
        Ok(Self {
            queue,
            pending: Mutex::default(),
            uniforms: scoped(&device, |device| new_buffer(device, 4 * UNIFORM_WORDS, usage))?,
            groups: Mutex::default(),
            staging: Pool::new(),
            binding: device.limits().max_storage_buffer_binding_size,
            is_software: device.adapter_info().device_type == wgpu::DeviceType::Cpu,
            fault: Arc::default(),
            device,
        })
    }

    /// Takes over the device's handlers for errors and for its loss.
    pub fn catch_faults(&self) {
        let (on_error, on_loss) = (self.fault.clone(), self.fault.clone());
        self.device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            drop(on_error.set(error.to_string()))
        }));
        self.device.set_device_lost_callback(move |_, reason| {
            drop(on_loss.set(format!("it was lost: {reason}")))
        });
    }

    fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(anyhow!("the GPU has failed: {fault}")))
    }

    /// Creates something on the device. An error here harms no other work.
    pub fn create<T>(&self, create: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        let created = scoped(&self.device, create)?;
        self.check().map(|()| created)
    }

    /// Does work that results depend on.
    fn commit(&self, work: impl FnOnce()) -> Result<()> {
        if let Err(error) = scoped(&self.device, |_| work()) {
            self.fault.get_or_init(|| error.to_string());
        }
        self.check()
    }

    pub fn buffer(&self, bytes: usize, usage: Usage) -> Result<wgpu::Buffer> {
        let buffer = self.create(|device| new_buffer(device, bytes, usage))?;
        lock(&self.pending).bytes += bytes;
        Ok(buffer)
    }

    /// The layout of the parameters and `buffers` buffers, of which `inputs` are only read. wgpu
    /// gives equal layouts one identity, so pipelines can share bind groups.
    pub fn layout(&self, inputs: usize, buffers: usize) -> Result<wgpu::BindGroupLayout> {
        let entry = |binding: usize| {
            let storage = wgpu::BufferBindingType::Storage { read_only: binding <= inputs };
            let ty = if binding == 0 { wgpu::BufferBindingType::Uniform } else { storage };
            let has_dynamic_offset = binding == 0;
            wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
                count: None,
            }
        };
        let entries: Vec<_> = (0..=buffers).map(entry).collect();
        let layout = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
        self.create(|device| device.create_bind_group_layout(&layout))
    }

    pub fn group(&self, layout: &wgpu::BindGroupLayout, bound: Bound) -> Result<wgpu::BindGroup> {
        if let Some(group) = lock(&self.groups).get(&bound) {
            return Ok(group.clone());
        }
        let storage = bound.2.iter().map(|buffer| (buffer, buffer.size().min(self.binding) & !3));
        let entry = |(binding, (buffer, size))| {
            let part = wgpu::BufferBinding { buffer, offset: 0, size: wgpu::BufferSize::new(size) };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(part) }
        };
        let parts = [(&self.uniforms, bound.1 as u64)].into_iter().chain(storage);
        let entries: Vec<_> = (0..).zip(parts).map(entry).collect();
        let group = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
        let group = self.create(|device| device.create_bind_group(&group))?;
        let mut groups = lock(&self.groups);
        if groups.len() >= GROUPS {
            groups.clear();
        }
        groups.insert(bound, group.clone());
        Ok(group)
    }

    /// Drops the bind groups that hold `buffer`.
    pub fn forget(&self, buffer: &wgpu::Buffer) {
        lock(&self.groups).retain(|(.., buffers), _| !buffers.contains(buffer));
    }

    pub fn dispatch(&self, dispatch: Dispatch, parameters: &[u32]) -> Result<()> {
        let mut pending = lock(&self.pending);
        let mut place = 0;
        if parameters.iter().any(|&word| word != 0) {
            if pending.words.len() + parameters.len() > UNIFORM_WORDS / 2 {
                self.submit(&mut pending, |_| {})?;
            }
            let start = pending.words.len();
            place = 4 * (UNIFORM_WORDS / 2 + start) as u32;
            pending.words.extend(parameters);
            pending.words.resize(start + parameters.len().next_multiple_of(UNIFORM_STEP), 0);
        }
        pending.dispatches.push((dispatch, place));
        let batch = BATCH.min(FIRST_BATCH << pending.since_wait.min(BATCH.ilog2()));
        if pending.dispatches.len() < batch { Ok(()) } else { self.submit(&mut pending, |_| {}) }
    }

    /// Starts the work gathered so far, unless all of it can wait for more to join it.
    pub fn start(&self) -> Result<()> {
        let can_wait = lock(&self.pending).dispatches.iter().all(|(x, _)| !x.is_urgent);
        if can_wait { self.check() } else { self.flush() }
    }

    /// Starts the work gathered so far.
    pub fn flush(&self) -> Result<()> {
        let mut pending = lock(&self.pending);
        let is_idle = pending.dispatches.is_empty() && !pending.has_writes;
        if is_idle { self.check() } else { self.submit(&mut pending, |_| {}) }
    }

    /// Submits the gathered dispatches, followed by whatever `then` records.
    fn submit(
        &self,
        pending: &mut Pending,
        then: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<()> {
        self.commit(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            if !pending.dispatches.is_empty() {
                self.record(pending, &mut encoder);
            }
            then(&mut encoder);
            let bytes = std::mem::take(&mut pending.bytes);
            (pending.has_writes, pending.since_wait) =
                (false, pending.since_wait.saturating_add(1));
            pending.submitted.extend(self.queue.submit([encoder.finish()]).zip(Some(bytes)));
        })?;
        let is_full = |submitted: &VecDeque<(_, usize)>| {
            let earlier = submitted.iter().rev().skip(1).map(|(_, bytes)| bytes);
            submitted.len() > IN_FLIGHT || earlier.sum::<usize>() > BYTES_IN_FLIGHT
        };
        while is_full(&pending.submitted) {
            self.poll(pending.submitted.pop_front().map(|(index, _)| index))?;
        }
        Ok(())
    }

    fn record(&self, pending: &mut Pending, encoder: &mut wgpu::CommandEncoder) {
        if !pending.written.starts_with(&pending.words) {
            let half = 4 * UNIFORM_WORDS as u64 / 2;
            self.queue.write_buffer(&self.uniforms, half, bytemuck::cast_slice(&pending.words));
            std::mem::swap(&mut pending.written, &mut pending.words);
        }
        pending.words.clear();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (Dispatch { pipeline, group, workgroups, .. }, place) in pending.dispatches.drain(..) {
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &group, &[place]);
            let rows = workgroups.div_ceil(GRID);
            pass.dispatch_workgroups(workgroups.div_ceil(rows) as u32, rows as u32, 1);
        }
    }

    /// Waits for one submission, or for all.
    fn poll(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let wait = || {
            // A software device needs the core that would spin.
            let (start, spin) = (Instant::now(), if self.is_software { SPIN / 100 } else { SPIN });
            while submission_index.is_none() && start.elapsed() < spin {
                if self.device.poll(wgpu::PollType::Poll)?.is_queue_empty() {
                    return Ok(());
                }
            }
            self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None }).map(drop)
        };
        // wgpu panics if the device fails during the wait.
        let waited = catch_unwind(AssertUnwindSafe(wait))
            .map_err(|_| anyhow!("the GPU failed while working"));
        self.check()?;
        Ok(waited??)
    }

    pub fn wait(&self) -> Result<()> {
        self.flush()?;
        lock(&self.pending).since_wait = 0;
        self.poll(None)
    }

    /// Fills the start of `buffer`. The last piece goes out with the next submission.
    pub fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(STAGING).enumerate() {
            let mut pending = lock(&self.pending);
            // A write jumps ahead of dispatches not yet submitted, which may use a recycled buffer.
            if !pending.dispatches.is_empty() || pending.bytes >= STAGING {
                self.submit(&mut pending, |_| {})?;
            }
            self.commit(|| self.queue.write_buffer(buffer, (index * STAGING) as u64, piece))?;
            (pending.bytes, pending.has_writes) = (pending.bytes + piece.len(), true);
        }
        Ok(())
    }

    /// Fills `bytes` from `buffer`, starting at `offset`.
    pub fn read(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let capacity = bytes.len().next_power_of_two().clamp(256, STAGING);
        let create = || self.buffer(capacity, Usage::MAP_READ | Usage::COPY_DST);
        let staging = self.staging.take(capacity).map_or_else(create, Ok)?;
        for (index, piece) in bytes.chunks_mut(STAGING).enumerate() {
            let (start, size) = ((offset + index * STAGING) as u64, piece.len() as u64);
            self.submit(&mut lock(&self.pending), |encoder| {
                encoder.copy_buffer_to_buffer(buffer, start, &staging, 0, size)
            })?;
            let (sender, mapped) = mpsc::channel();
            let send = move |result| drop(sender.send(result));
            self.create(|_| staging.map_async(wgpu::MapMode::Read, ..size, send))?;
            self.wait()?;
            // Another thread's poll may be the one that delivers the callback.
            mapped.recv()??;
            piece.copy_from_slice(&staging.get_mapped_range(..size)?);
            staging.unmap();
        }
        self.staging.put(capacity, staging);
        Ok(())
    }
}
