//! One wgpu device: its memory and its pipelines.

use anyhow::{Result, anyhow};
use traxis_primitives::{Scalar, Type};
use wgpu::BufferUsages as Usage;

use super::adapters::{self, Opened};
use super::queue::{Dispatch, Queue};
use super::wgsl::parameter_words;
use super::{Profile, Shader};
use crate::launch::Entry;
use crate::runtime::{Pool, scalar_word, size_class};

pub(crate) struct Gpu {
    pub profile: Profile,
    pub name: String,
    queue: Queue,
    pool: Pool<wgpu::Buffer>,
}

/// A storage buffer, which goes back to its device's pool when dropped.
pub(crate) struct GpuMemory {
    buffer: wgpu::Buffer,
    gpu: &'static Gpu,
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        self.gpu.pool.put(self.buffer.size() as usize, self.buffer.clone());
    }
}

impl GpuMemory {
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.gpu.queue.write(&self.buffer, bytes)
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.gpu.queue.read(&self.buffer, offset, bytes)
    }
}

/// A compiled kernel.
pub(crate) struct Pipeline {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    workgroups: usize,
    gpu: &'static Gpu,
}

impl Gpu {
    pub fn open(adapter: usize) -> Result<Self> {
        let Opened { device, queue, profile, name } = adapters::open(adapter)?;
        Ok(Self { profile, name, queue: Queue::new(device, queue), pool: Pool::new() })
    }

    pub fn allocate(&'static self, ty: &Type) -> Result<GpuMemory> {
        self.profile.check_array(ty)?;
        let bytes = size_class(Profile::bytes_of(ty)).min(self.profile.bytes);
        let create =
            || self.queue.buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
        let retry = |_| self.trim().and_then(|()| create());
        let buffer = self.pool.take(bytes).map_or_else(|| create().or_else(retry), Ok)?;
        Ok(GpuMemory { buffer, gpu: self })
    }

    pub fn destroy(&self) {
        self.queue.device.destroy();
    }

    /// Frees the buffers kept for reuse.
    pub fn trim(&self) -> Result<()> {
        self.pool.clear();
        self.wait()
    }

    pub fn flush(&self) -> Result<()> {
        self.queue.flush()
    }

    pub fn wait(&self) -> Result<()> {
        self.queue.wait()
    }

    pub fn compile(&'static self, entry: &Entry) -> Result<Pipeline> {
        let shader = Shader::new(entry, &self.profile);
        let source = wgpu::ShaderSource::Wgsl(shader.wgsl(entry, &self.profile).into());
        let binding = |binding: usize| {
            let storage = wgpu::BufferBindingType::Storage { read_only: binding <= entry.inputs };
            let ty = if binding == 0 { wgpu::BufferBindingType::Uniform } else { storage };
            let ty =
                wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            }
        };
        let entries: Vec<_> = (0..=entry.buffers.len()).map(binding).collect();
        let mut diagnostics = Vec::new();
        let pipeline = self.queue.create(|device| {
            let module = wgpu::ShaderModuleDescriptor { label: None, source };
            // SAFETY: the generator keeps every access in bounds, gives every loop a bound that it
            // reaches, and guards every integer division.
            let module = unsafe {
                device.create_shader_module_trusted(module, wgpu::ShaderRuntimeChecks::unchecked())
            };
            diagnostics = pollster::block_on(module.get_compilation_info()).messages;
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
            let layouts = wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&device.create_pipeline_layout(&layouts)),
                module: &module,
                entry_point: Some("main"),
                // Workgroup memory is always written before it is read.
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            Pipeline { pipeline, layout, workgroups: shader.workgroups, gpu: self }
        });
        pipeline.map_err(|error| {
            diagnostics
                .first()
                .map_or(error, |first| anyhow!("a generated shader is invalid: {}", first.message))
        })
    }
}

impl Pipeline {
    /// Queues the kernel on these buffers, each with the position of its first element.
    pub fn launch(&self, buffers: &[(&GpuMemory, usize)], scalars: &[Scalar]) -> Result<()> {
        let offsets = buffers.iter().map(|(_, offset)| *offset as u32);
        let halves = scalars
            .iter()
            .map(|&x| scalar_word(x))
            .flat_map(|word| [word as u32, (word >> 32) as u32]);
        let mut parameters: Vec<u32> = [0].into_iter().chain(offsets).chain(halves).collect();
        parameters.resize(parameter_words(buffers.len(), scalars.len()), 0);
        self.gpu.queue.dispatch(Dispatch {
            pipeline: self.pipeline.clone(),
            layout: self.layout.clone(),
            buffers: buffers.iter().map(|(memory, _)| memory.buffer.clone()).collect(),
            parameters,
            workgroups: self.workgroups,
        })
    }
}
