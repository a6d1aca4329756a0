//! Compiles shaders and launches them.

use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use quick_cache::sync::Cache;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use traxis_primitives::Scalar;

use super::queue::{Dispatch, Parameters};
use super::wgsl::parameter_words;
use super::{Gpu, GpuMemory, Shader};
use crate::launch::Entry;
use crate::runtime::scalar_word;

/// The folder that gets a copy of each shader.
static SHADERS: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os("TRAXIS_GPU_SHADERS").map(PathBuf::from));

/// A compiled kernel.
pub(crate) struct Pipeline {
    gpu: &'static Gpu,
    entry: Entry,
    /// For buffers of one page each.
    whole: Variant,
    /// For others, by their numbers of pages. Each is compiled when it is first launched.
    paged: LazyLock<Cache<Vec<usize>, Arc<Variant>>>,
}

struct Variant {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    /// The bindings that are only read.
    inputs: usize,
    workgroups: usize,
    is_brief: bool,
    has_run: AtomicBool,
}

impl Variant {
    fn compile(gpu: &Gpu, entry: &Entry, pages: &[usize]) -> Result<Self> {
        let [inputs, bindings] = [&pages[..entry.inputs], pages].map(|x| x.iter().sum::<usize>());
        let Gpu { profile, queue, .. } = gpu;
        ensure!(
            bindings <= profile.bindings,
            "this operation's arrays need {bindings} bindings of {} bytes, over this GPU's limit \
             of {}; split them, or use `Device::cpu()`",
            profile.page(),
            profile.bindings
        );
        let shader = Shader::new(entry, profile);
        let text = shader.wgsl(entry, profile, pages);
        if let Some(folder) = &*SHADERS {
            let path = folder.join(format!("{:016x}.wgsl", FxBuildHasher.hash_one(&text)));
            std::fs::create_dir_all(folder)
                .and_then(|()| std::fs::write(&path, &text))
                .with_context(|| format!("TRAXIS_GPU_SHADERS: cannot write {}", path.display()))?;
        }
        let (layout, mut diagnostics) = (queue.layout(inputs, bindings)?, Vec::new());
        let pipeline = queue.create(|device| {
            let source = wgpu::ShaderSource::Wgsl(text.into());
            let module = wgpu::ShaderModuleDescriptor { label: None, source };
            // SAFETY: the generator keeps every access in bounds, gives every loop a bound that it
            // reaches, and guards every integer division.
            let module = unsafe {
                device.create_shader_module_trusted(module, wgpu::ShaderRuntimeChecks::unchecked())
            };
            diagnostics = pollster::block_on(module.get_compilation_info()).messages;
            let layouts = wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            };
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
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
            })
        });
        let pipeline = pipeline.map_err(|error| {
            diagnostics
                .first()
                .map_or(error, |first| anyhow!("a generated shader is invalid: {}", first.message))
        })?;
        let (workgroups, is_brief) = (shader.workgroups, shader.is_brief());
        Ok(Self { pipeline, layout, inputs, workgroups, is_brief, has_run: false.into() })
    }
}

impl Pipeline {
    pub fn compile(gpu: &'static Gpu, entry: &Entry) -> Result<Self> {
        let whole = Variant::compile(gpu, entry, &vec![1; entry.buffers.len()])?;
        Ok(Self { gpu, entry: entry.clone(), whole, paged: LazyLock::new(|| Cache::new(16)) })
    }

    /// Queues the kernel on these buffers, each with the position of its first element.
    pub fn launch(&self, buffers: &[(&GpuMemory, usize)], scalars: &[Scalar]) -> Result<()> {
        let blocks = buffers.iter().flat_map(|(memory, _)| &memory.pages);
        let bound: SmallVec<_> = blocks.map(|block| block.buffer.clone()).collect();
        let paged;
        let variant = if bound.len() == buffers.len() {
            &self.whole
        } else {
            let pages: Vec<usize> = buffers.iter().map(|(memory, _)| memory.pages.len()).collect();
            let compile = || Variant::compile(self.gpu, &self.entry, &pages).map(Arc::new);
            paged = self.paged.get_or_insert_with(&pages, compile)?;
            &*paged
        };
        let offsets = buffers.iter().map(|(_, offset)| *offset as u32);
        let halves = scalars
            .iter()
            .map(|&x| scalar_word(x))
            .flat_map(|word| [word as u32, (word >> 32) as u32]);
        let mut parameters: Parameters = [0].into_iter().chain(offsets).chain(halves).collect();
        parameters.resize(parameter_words(buffers.len(), scalars.len()), 0);
        let queue = &self.gpu.queue;
        let group = queue.group(&variant.layout, (variant.inputs, 4 * parameters.len(), bound))?;
        let (pipeline, workgroups) = (variant.pipeline.clone(), variant.workgroups);
        // The user's own commands on a shared buffer must come after this.
        let is_urgent = !variant.is_brief || buffers.iter().any(|(memory, _)| memory.is_shared());
        queue.dispatch(Dispatch { pipeline, group, workgroups, is_urgent }, &parameters)?;
        // Mesa's software driver compiles in the first dispatch, and crashes if the process exits
        // meanwhile: LLVM's exit handlers are newer than any of ours, and so run first.
        if queue.is_software && !variant.has_run.swap(true, Relaxed) {
            queue.wait()
        } else {
            Ok(())
        }
    }
}
