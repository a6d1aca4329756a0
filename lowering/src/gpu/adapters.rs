//! Finds adapters and opens devices on them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use wgpu::{Adapter, Backend, DeviceType, Features};

use super::Profile;
use super::geometry::WORKGROUP;

/// The usable adapters, best first. They are never dropped: drivers crash when instances are made
/// or destroyed on several threads.
static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
    (options.backends, options.flags) = (wgpu::Backends::PRIMARY, wgpu::InstanceFlags::empty());
    let options = options.with_env();
    let backends = options.backends;
    let mut adapters =
        pollster::block_on(wgpu::Instance::new(options).enumerate_adapters(backends));
    adapters.retain(|adapter| {
        adapter.limits().max_compute_workgroup_size_x as usize >= WORKGROUP
            && !is_swiftshader(&adapter.get_info())
    });
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => 1,
        DeviceType::Cpu => 2,
    });
    // One card can appear under several APIs.
    let api = adapters.first().map(|adapter| adapter.get_info().backend);
    adapters.retain(|adapter| Some(adapter.get_info().backend) == api);
    adapters
});

/// That software driver gives wrong values to invocations that leave a loop before their neighbours.
fn is_swiftshader(info: &wgpu::AdapterInfo) -> bool {
    info.name.starts_with("SwiftShader")
}

pub(crate) fn adapter_count() -> usize {
    ADAPTERS.len()
}

/// How many of the adapters, from the first, are not emulated on the CPU.
pub(crate) fn hardware_count() -> usize {
    ADAPTERS.iter().filter(|adapter| adapter.get_info().device_type != DeviceType::Cpu).count()
}

/// Whether `TRAXIS_GPU_LIMITS` asks for no more than every WebGPU device has.
fn is_minimal() -> Result<bool> {
    let value = std::env::var_os("TRAXIS_GPU_LIMITS").unwrap_or_default();
    ensure!(
        value.is_empty() || value == "webgpu",
        "TRAXIS_GPU_LIMITS is {value:?}; set it to \"webgpu\", or leave it unset"
    );
    Ok(!value.is_empty())
}

/// A new device on the adapter at `index`, with all of its limits and the features that we use.
pub(super) fn open(index: usize) -> Result<(wgpu::Device, wgpu::Queue)> {
    let adapter = ADAPTERS.get(index).context(
        "wgpu found no GPU adapter to use; install a Vulkan, Metal or DirectX 12 driver \
         (with no GPU, Mesa's lavapipe and not SwiftShader), or use `Device::cpu()`",
    )?;
    let mut request = wgpu::DeviceDescriptor::default();
    if !is_minimal()? {
        let wanted = Features::SUBGROUP | Features::SHADER_INT64 | Features::SHADER_F64;
        (request.required_features, request.required_limits) =
            (adapter.features() & wanted, adapter.limits());
    }
    let opened = pollster::block_on(adapter.request_device(&request));
    opened.with_context(|| format!("cannot open {}", adapter.get_info().name))
}

/// What `device` was opened with.
pub(super) fn profile(device: &wgpu::Device) -> Result<Profile> {
    let (info, limits, features) = (device.adapter_info(), device.limits(), device.features());
    ensure!(!is_swiftshader(&info), "SwiftShader runs loops wrongly; use Mesa's lavapipe instead");
    let has_subgroups = features.contains(Features::SUBGROUP);
    let bindings = limits.max_storage_buffers_per_shader_stage as usize;
    let binding = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
    let shared = limits.max_compute_workgroup_storage_size as usize;
    let invocations =
        limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    ensure!(
        invocations as usize >= WORKGROUP
            && bindings >= 4
            && binding >= 1 << 10
            && shared >= Profile::PORTABLE.shared,
        "this device's limits for compute shaders are too low; ask for `wgpu::Limits::default()`"
    );
    Ok(Profile {
        // On Metal the uniform buffer shares this limit.
        bindings: bindings.min(if info.backend == Backend::Metal { 28 } else { 256 }),
        binding: binding.min(1 << 31) as usize & !31,
        shared: shared.min(1 << 15),
        subgroup: if has_subgroups { info.subgroup_min_size as usize } else { 1 },
        has_i64: features.contains(Features::SHADER_INT64),
        has_f64: features.contains(Features::SHADER_F64),
        stores_lanes: info.backend == Backend::Vulkan && !is_minimal()?,
        ..Profile::PORTABLE
    })
}

/// Makes the process wait for `device` before it exits. A driver's own exit handlers free what its
/// threads use, so exiting with work in flight can crash.
pub(super) fn drain_at_exit(device: &wgpu::Device) {
    static OPEN: Mutex<Vec<wgpu::Device>> = Mutex::new(Vec::new());

    extern "C" fn drain() {
        for device in OPEN.lock().iter().flat_map(|open| open.iter()) {
            let wait = wgpu::PollType::Wait {
                submission_index: None,
                timeout: Some(Duration::from_secs(10)),
            };
            // A lost device has nothing in flight, and nobody is left to tell.
            let _ = catch_unwind(AssertUnwindSafe(|| device.poll(wait)));
        }
    }

    OPEN.lock().iter_mut().for_each(|open| open.push(device.clone()));
    // Handlers run newest first, so each driver that has been loaded by now goes after this one.
    // SAFETY: `drain` is a plain function that does not unwind.
    unsafe { libc::atexit(drain) };
}
