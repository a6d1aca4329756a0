//! Orders the work of all threads on one device, and turns wgpu's errors into ours.
//!
//! Dispatches gather until something needs their results, and go out in one compute pass.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};

use anyhow::{Result, anyhow, bail};
use wgpu::BufferUsages as Usage;

/// The dispatches in one submission, and the submissions that may be unfinished.
const BATCH: usize = 64;
const IN_FLIGHT: usize = 16;
/// The most bytes that pass through one staging buffer. Failing to make one loses the device.
const STAGING: usize = 1 << 25;
const GRID: usize = 65_535;

pub(super) struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub buffers: Vec<wgpu::Buffer>,
    pub parameters: Vec<u32>,
    pub workgroups: usize,
}

#[derive(Default)]
struct Pending {
    dispatches: Vec<Dispatch>,
    submitted: VecDeque<wgpu::SubmissionIndex>,
    /// Holds the parameters of each batch in turn.
    uniforms: Option<wgpu::Buffer>,
}

pub(super) struct Queue {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    pending: Mutex<Pending>,
    /// Set when submitted work fails. No result of the device can be trusted after that.
    fault: Arc<OnceLock<String>>,
}

impl Queue {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            drop(on_error.set(error.to_string()))
        }));
        device.set_device_lost_callback(move |_, reason| {
            drop(on_loss.set(format!("it was lost: {reason}")))
        });
        Self { device, queue, pending: Mutex::default(), fault }
    }

    fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(anyhow!("the GPU has failed: {fault}")))
    }

    /// Creates something on the device. An error here harms no other work.
    pub fn create<T>(&self, create: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        let filters = [
            wgpu::ErrorFilter::Validation,
            wgpu::ErrorFilter::OutOfMemory,
            wgpu::ErrorFilter::Internal,
        ];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let created = create(&self.device);
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match errors.first() {
            Some(error) => bail!("the GPU refused: {error}"),
            None => self.check().map(|()| created),
        }
    }

    pub fn buffer(&self, bytes: usize, usage: Usage) -> Result<wgpu::Buffer> {
        let request = wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        };
        self.create(|device| device.create_buffer(&request))
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn dispatch(&self, dispatch: Dispatch) -> Result<()> {
        let mut pending = self.lock();
        pending.dispatches.push(dispatch);
        if pending.dispatches.len() < BATCH { Ok(()) } else { self.submit(&mut pending, |_| {}) }
    }

    /// Starts the dispatches gathered so far.
    pub fn flush(&self) -> Result<()> {
        let mut pending = self.lock();
        if pending.dispatches.is_empty() { self.check() } else { self.submit(&mut pending, |_| {}) }
    }

    /// Submits the gathered dispatches, followed by whatever `then` records.
    fn submit(
        &self,
        pending: &mut Pending,
        then: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<()> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        if !pending.dispatches.is_empty() {
            self.record(pending, &mut encoder)?;
        }
        then(&mut encoder);
        pending.submitted.extend(self.queue.submit([encoder.finish()]));
        if pending.submitted.len() > IN_FLIGHT {
            self.poll(pending.submitted.pop_front())?;
        }
        self.check()
    }

    fn record(&self, pending: &mut Pending, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        // Uniform bindings start on multiples of 256 bytes.
        let longest = pending.dispatches.iter().map(|dispatch| dispatch.parameters.len()).max();
        let stride = longest.unwrap_or(0).next_multiple_of(64);
        let uniforms =
            match pending.uniforms.take().filter(|old| old.size() as usize >= 4 * stride * BATCH) {
                Some(uniforms) => uniforms,
                None => self.buffer(
                    4 * stride * pending.dispatches.len().max(BATCH),
                    Usage::UNIFORM | Usage::COPY_DST,
                )?,
            };
        let mut words = Vec::new();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for dispatch in pending.dispatches.drain(..) {
            let (offset, size) = (
                4 * words.len() as u64,
                wgpu::BufferSize::new(4 * dispatch.parameters.len() as u64),
            );
            words.extend(
                dispatch.parameters.iter().copied().chain(std::iter::repeat(0)).take(stride),
            );
            let parameters = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: &uniforms,
                offset,
                size,
            });
            let resources = [parameters]
                .into_iter()
                .chain(dispatch.buffers.iter().map(wgpu::Buffer::as_entire_binding));
            let entries: Vec<_> = (0..)
                .zip(resources)
                .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
                .collect();
            let group = wgpu::BindGroupDescriptor {
                label: None,
                layout: &dispatch.layout,
                entries: &entries,
            };
            pass.set_pipeline(&dispatch.pipeline);
            pass.set_bind_group(0, &self.device.create_bind_group(&group), &[]);
            let rows = dispatch.workgroups.div_ceil(GRID);
            pass.dispatch_workgroups(dispatch.workgroups.div_ceil(rows) as u32, rows as u32, 1);
        }
        self.queue.write_buffer(&uniforms, 0, bytemuck::cast_slice(&words));
        pending.uniforms = Some(uniforms);
        Ok(())
    }

    /// Waits for one submission, or for all.
    fn poll(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let wait = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        // wgpu panics if the device fails during the wait.
        let waited = catch_unwind(AssertUnwindSafe(wait))
            .map_err(|_| anyhow!("the GPU failed while working"));
        self.check()?;
        waited??;
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        self.flush()?;
        self.poll(None)
    }

    pub fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        // A write jumps ahead of dispatches not yet submitted, which may use a recycled buffer.
        self.flush()?;
        for (index, piece) in bytes.chunks(STAGING).enumerate() {
            if index > 0 {
                self.poll(None)?;
            }
            let mut pending = self.lock();
            self.queue.write_buffer(buffer, (index * STAGING) as u64, piece);
            self.submit(&mut pending, |_| {})?;
        }
        Ok(())
    }

    /// Fills `bytes` from `buffer`, starting at `offset`.
    pub fn read(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let staging = self.buffer(bytes.len().min(STAGING), Usage::MAP_READ | Usage::COPY_DST)?;
        for (index, piece) in bytes.chunks_mut(STAGING).enumerate() {
            let (start, size) = ((offset + index * STAGING) as u64, piece.len() as u64);
            self.submit(&mut self.lock(), |encoder| {
                encoder.copy_buffer_to_buffer(buffer, start, &staging, 0, size)
            })?;
            let (sender, mapped) = mpsc::channel();
            staging.map_async(wgpu::MapMode::Read, ..size, move |result| drop(sender.send(result)));
            self.poll(None)?;
            // Another thread's poll may be the one that delivers the callback.
            mapped.recv()??;
            piece.copy_from_slice(&staging.get_mapped_range(..size)?);
            staging.unmap();
        }
        Ok(())
    }
}
