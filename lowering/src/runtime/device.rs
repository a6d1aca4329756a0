//! Devices: finding them, opening each once, and choosing the defaults.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Sub;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Result, anyhow, bail, ensure};
use traxis_primitives::ops::DeviceId;
use traxis_primitives::{DType, Source, Tuple, Type};

use super::host::HostMemory;
#[cfg(feature = "gpu")]
use crate::gpu::{self, Gpu};
use crate::target::Target;

/// The most logical devices on one adapter. Drivers refuse at a few dozen.
const MAX_LOGICAL: usize = 64;
/// The user's own wgpu devices take the adapter numbers from here on.
const FIRST_ADOPTED: usize = 100;

pub(super) enum Backend {
    Interpreter,
    #[cfg(feature = "cpu-jit")]
    Jit,
    #[cfg(feature = "gpu")]
    Gpu(Box<Gpu>),
    /// What `TRAXIS_DEVICE` asked for, with the reason that it cannot be had.
    Missing(String),
}

struct State {
    id: DeviceId,
    backend: Backend,
    allocated: AtomicUsize,
    /// The fields of its [`Traffic`], in order.
    traffic: [AtomicUsize; 3],
}

impl State {
    fn leak(id: DeviceId, backend: Backend) -> Device {
        let (allocated, traffic) = Default::default();
        Device(Box::leak(Box::new(State { id, backend, allocated, traffic })))
    }
}

/// What has reached a device from elsewhere. Subtract two readings to see what a call moved.
///
/// CPU devices count as if each had memory of its own, although they share it and copy less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The bytes that collectives brought from other devices.
    pub exchanged_bytes: usize,
    /// The pieces that those bytes came in: one from each sender in each exchange.
    pub messages: usize,
    /// The bytes of operands, blocks and constants that were not here when they were needed.
    pub transferred_bytes: usize,
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            exchanged_bytes: self.exchanged_bytes - earlier.exchanged_bytes,
            messages: self.messages - earlier.messages,
            transferred_bytes: self.transferred_bytes - earlier.transferred_bytes,
        }
    }
}

/// Somewhere that arrays live and programs run: the CPU, a GPU, or the reference interpreter.
///
/// A device is opened once and stays open, so handles are free to copy and compare.
#[derive(Clone, Copy)]
pub struct Device(&'static State);

const fn first(backend: &'static str) -> DeviceId {
    DeviceId { backend, adapter: 0, logical: 0 }
}

/// The lock also keeps drivers from opening devices on several threads, which some cannot do.
static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// The value of `TRAXIS_DEVICE`, read once.
static CHOICE: LazyLock<Option<String>> = LazyLock::new(|| {
    let value = std::env::var_os("TRAXIS_DEVICE")?.to_string_lossy().trim().to_lowercase();
    (!value.is_empty()).then_some(value)
});

impl Device {
    /// The host's processors, through the JIT. Without the `cpu-jit` feature it interprets.
    pub fn cpu() -> Device {
        Self::open(first("cpu")).expect("the CPU is always there")
    }

    /// The reference interpreter: slow, plain, and the definition of every result.
    pub fn reference() -> Device {
        Self::open(first("reference")).expect("the interpreter is always there")
    }

    /// The best wgpu adapter: a hardware GPU if there is one, else a software one.
    #[track_caller]
    pub fn gpu() -> Result<Device> {
        let source = Source::caller();
        Ok(Self::open(first("gpu")).map_err(|error| source.blame(error))?)
    }

    /// One device for each wgpu adapter, hardware first; none if there is no adapter.
    pub fn gpus() -> Result<Vec<Device>> {
        gpus(adapter_counts().0)
    }

    /// `count` separate devices on this one's adapter, of which the first is the adapter's own.
    /// GPU devices share no memory, so one card can run and test a program meant for several.
    #[track_caller]
    pub fn logical(&self, count: usize) -> Result<Vec<Device>> {
        let open = || {
            self.backend()?;
            ensure!(
                (1..=MAX_LOGICAL).contains(&count),
                "ask for 1 to {MAX_LOGICAL} logical devices, not {count}"
            );
            (0..count).map(|logical| Self::open(DeviceId { logical, ..self.id() })).collect()
        };
        let source = Source::caller();
        Ok(open().map_err(|error: anyhow::Error| source.blame(error))?)
    }

    /// The name by which graphs and plans refer to this device.
    pub fn id(&self) -> DeviceId {
        self.0.id
    }

    /// Whether this is a wgpu device, in hardware or not.
    pub fn is_gpu(&self) -> bool {
        self.id().backend == "gpu"
    }

    /// Whether kernels on this device can compute in `dtype`.
    pub fn supports(&self, dtype: DType) -> bool {
        match self.target() {
            Ok(Target::Gpu(profile)) => profile.supports(dtype),
            target => target.is_ok(),
        }
    }

    /// The most bytes that one array may take, if anything but memory limits it.
    pub fn max_array_bytes(&self) -> Option<usize> {
        if let Ok(Target::Gpu(profile)) = self.target() { Some(profile.bytes()) } else { None }
    }

    /// The bytes of all the arrays that programs and transfers have made here so far, freed or not.
    /// The difference between two readings shows copies and temporaries.
    pub fn allocated_bytes(&self) -> usize {
        self.0.allocated.load(Ordering::Relaxed)
    }

    pub(super) fn count_allocation(&self, bytes: usize) {
        self.0.allocated.fetch_add(bytes, Ordering::Relaxed);
    }

    /// What has reached this device so far, for all threads.
    pub fn traffic(&self) -> Traffic {
        let [exchanged_bytes, messages, transferred_bytes] =
            self.0.traffic.each_ref().map(|count| count.load(Ordering::Relaxed));
        Traffic { exchanged_bytes, messages, transferred_bytes }
    }

    pub(super) fn count_exchange(&self, messages: usize, piece: &Type) {
        let [bytes, count, _] = &self.0.traffic;
        bytes.fetch_add(messages * piece.size() * piece.dtype.size(), Ordering::Relaxed);
        count.fetch_add(messages, Ordering::Relaxed);
    }

    pub(super) fn count_transfer(&self, ty: &Type) {
        let [.., bytes] = &self.0.traffic;
        bytes.fetch_add(ty.size() * ty.dtype.size(), Ordering::Relaxed);
    }

    /// Checks that `devices` can work together as a grid of these extents.
    #[doc(hidden)]
    pub fn check_grid(devices: &[Device], grid: &[usize]) -> Result<()> {
        ensure!(!devices.is_empty(), "0 devices are listed; give at least one");
        let places = grid.iter().try_fold(1usize, |places, &extent| places.checked_mul(extent));
        ensure!(
            !grid.is_empty() && places == Some(devices.len()),
            "{} devices do not fill a grid of {}; give one or more extents with that product",
            devices.len(),
            Tuple(grid)
        );
        for (index, device) in devices.iter().enumerate() {
            device.backend()?;
            ensure!(
                !devices[..index].contains(device),
                "{device} is listed twice; `device.logical(n)` makes n distinct ones"
            );
            ensure!(
                device.id().backend == devices[0].id().backend,
                "devices that work together must have one back end, not {} and {device}",
                devices[0]
            );
        }
        Ok(())
    }

    /// Loses this GPU for the rest of the process, as a driver's reset would, to test how a program
    /// takes that. Other logical devices on its adapter go on working.
    pub fn simulate_loss(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        if let Backend::Gpu(gpu) = self.backend()? {
            gpu.destroy();
            return Ok(());
        }
        anyhow::bail!("only a GPU can be lost, and {self} is not one")
    }

    /// Gives back the freed buffers that the device keeps for reuse.
    pub fn trim(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        if let Backend::Gpu(gpu) = self.backend()? {
            return gpu.trim();
        }
        HostMemory::trim();
        Ok(())
    }

    pub(crate) fn open(id: DeviceId) -> Result<Device> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(device) = open.iter().find(|device| device.id() == id) {
            return Ok(*device);
        }
        let backend = match id.backend {
            #[cfg(feature = "cpu-jit")]
            "cpu" => Backend::Jit,
            "gpu" if id.adapter >= FIRST_ADOPTED => {
                bail!("traxis cannot open more devices like your own; give each to `from_wgpu`")
            }
            #[cfg(feature = "gpu")]
            "gpu" => Backend::Gpu(Box::new(Gpu::open(id.adapter)?)),
            #[cfg(not(feature = "gpu"))]
            "gpu" => bail!("traxis was built without its `gpu` feature"),
            _ => Backend::Interpreter,
        };
        open.push(State::leak(id, backend));
        Ok(open[open.len() - 1])
    }

    /// The device on `device`, which is made if there is none.
    #[cfg(feature = "gpu")]
    pub(super) fn adopt(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = open.iter().find(|known| known.wgpu() == Some((device, queue))) {
            return Ok(*known);
        }
        let adopted = open.iter().filter(|known| known.id().adapter >= FIRST_ADOPTED).count();
        let id = DeviceId { adapter: FIRST_ADOPTED + adopted, ..first("gpu") };
        open.push(State::leak(
            id,
            Backend::Gpu(Box::new(Gpu::on((device.clone(), queue.clone()))?)),
        ));
        Ok(open[open.len() - 1])
    }

    pub(super) fn backend(&self) -> Result<&'static Backend> {
        match &self.0.backend {
            Backend::Missing(reason) => bail!("{reason}"),
            backend => Ok(backend),
        }
    }

    /// Whether its arrays are in host memory.
    pub(crate) fn is_host(&self) -> bool {
        !self.is_gpu()
    }

    pub(super) fn interprets(&self) -> bool {
        matches!(self.0.backend, Backend::Interpreter)
    }

    pub(crate) fn target(&self) -> Result<Target> {
        Ok(match self.backend()? {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => Target::Gpu(gpu.profile.clone()),
            _ => Target::Cpu,
        })
    }

    /// The limits within which one plan runs on all of `devices`, which have one back end.
    pub(crate) fn common_target(devices: &[Device]) -> Result<Target> {
        devices[1..].iter().try_fold(devices[0].target()?, |common, device| {
            Ok(match (common, device.target()?) {
                (Target::Gpu(one), Target::Gpu(other)) => Target::Gpu(one.shared_with(&other)),
                (common, _) => common,
            })
        })
    }

    /// Starts the work queued so far if it is worth a submission, or if asked to waits for all of it.
    pub(super) fn submit(&self, wait: bool) -> Result<()> {
        match self.backend()? {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) if wait => gpu.wait(),
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => gpu.start(),
            _ => Ok(()),
        }
    }
}

/// The number of adapters, and of those that are hardware.
fn adapter_counts() -> (usize, usize) {
    #[cfg(feature = "gpu")]
    return (gpu::adapter_count(), gpu::hardware_count());
    #[cfg(not(feature = "gpu"))]
    (0, 0)
}

fn gpus(count: usize) -> Result<Vec<Device>> {
    (0..count).map(|adapter| Device::open(DeviceId { adapter, ..first("gpu") })).collect()
}

/// The devices for a `pmap` over `lanes` that names none: as many hardware GPUs as divide the
/// lanes, unless there is none or `TRAXIS_DEVICE` chooses another back end.
pub fn pmap_devices(lanes: usize) -> Result<Vec<Device>> {
    let default = Device::default();
    default.backend()?;
    let hardware = if CHOICE.is_none() || default.is_gpu() { adapter_counts().1 } else { 0 };
    match (1..=hardware).rfind(|&count| lanes.is_multiple_of(count)) {
        Some(count) => gpus(count),
        None => Ok(vec![default]),
    }
}

impl Default for Device {
    /// The CPU, or what `TRAXIS_DEVICE` names: `cpu`, `gpu` or `reference`. If that cannot be had,
    /// every use of the device is an error that says why.
    fn default() -> Self {
        static DEFAULT: LazyLock<Device> = LazyLock::new(|| {
            let choice = CHOICE.as_deref().unwrap_or("cpu");
            choice.parse().unwrap_or_else(|error| {
                let backend =
                    Backend::Missing(format!("TRAXIS_DEVICE is {choice:?}, but {error:#}"));
                State::leak(first("missing"), backend)
            })
        });
        *DEFAULT
    }
}

/// Opens the device that `cpu`, `gpu` or `reference` names.
impl std::str::FromStr for Device {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = ["cpu", "gpu", "reference"].into_iter().find(|&backend| backend == name);
        Self::open(first(known.ok_or_else(|| anyhow!("the choices are cpu, gpu and reference"))?))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.backend {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => write!(f, "{} ({})", self.id(), gpu.name),
            _ => self.id().fmt(f),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
