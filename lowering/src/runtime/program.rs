//! Graphs ready to run, and the bounded cache of their compiled forms.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Result, bail, ensure};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use rustc_hash::FxBuildHasher;
use traxis_primitives::ops::DeviceId;
use traxis_primitives::{Equation, Graph, Primitive, Tensor, Var, interpret};
use traxis_transforms::without_rules;

use super::execute::Compiled;
use super::team::Team;
use super::{Buffer, Device, Profile, Value, Values};
use crate::gpu;
use crate::layout::{Layout, Passing};
use crate::plan::Plan;
use crate::schedule::{Place, schedule};
use crate::target::Target;

/// The cache's capacity, in equations, where a kernel's code counts as [`KERNEL_WEIGHT`].
const CAPACITY: u64 = 1 << 19;
const KERNEL_WEIGHT: usize = 128;

static CACHE: LazyLock<Cache<Key, Arc<Executable>, Size>> =
    LazyLock::new(|| Cache::with_weighter(64, CAPACITY, Size));

#[derive(Clone)]
struct Size;

impl Weighter<Key, Arc<Executable>> for Size {
    fn weight(&self, key: &Key, executable: &Arc<Executable>) -> u64 {
        let plans = executable.code.iter().flat_map(|(plan, _)| plan.plans());
        let kernels: usize = plans.map(|plan| plan.entries.len()).sum();
        ((key.graph.equations().len() + (1 + kernels) * KERNEL_WEIGHT) as u64).min(CAPACITY / 8)
    }
}

#[derive(Clone, PartialEq, Eq)]
struct Key {
    /// Of the graph, which is compared only if this agrees.
    hash: u64,
    device: Device,
    inputs: Vec<Passing>,
    graph: Arc<Graph>,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.hash, self.device, &self.inputs).hash(state);
    }
}

/// A graph with no free axis names, which can be compiled for any device and operand layouts.
pub struct Program {
    graph: Arc<Graph>,
    /// The graph by which its code is found, and that graph's hash, once it has been run.
    plain: OnceLock<(Arc<Graph>, u64)>,
    placement: Option<DeviceId>,
    /// Most programs only ever have one executable, and this finds it without a lock.
    first: OnceLock<Arc<Executable>>,
}

/// A program compiled for one device and one layout of each operand.
struct Executable {
    key: Key,
    /// None on a device that interprets.
    code: Option<(Plan, Compiled)>,
}

impl Program {
    /// The program that computes `graph`. Programs with equal graphs share their compiled code.
    pub fn new(graph: Graph) -> Self {
        let first_device = |equation: &Equation| match &equation.primitive {
            Primitive::Pmap(pmap) => pmap.devices.first().copied(),
            _ => None,
        };
        let placement =
            graph.find(&|equation| first_device(equation).is_some()).and_then(first_device);
        Self { plain: OnceLock::new(), graph: Arc::new(graph), placement, first: OnceLock::new() }
    }

    /// What it computes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The first device of its first `pmap`, where the rest of such a program runs too.
    pub fn placement(&self) -> Result<Option<Device>> {
        self.placement.map(Device::open).transpose()
    }

    fn passing(&self, operands: &[Value], device: Device) -> Vec<Passing> {
        let passing = |(index, &input): (usize, &Var)| match operands.get(index) {
            Some(Value::Scalar(_)) => None,
            Some(Value::Buffer(buffer)) => Some(buffer.layout_on(device)),
            None => Some(Layout::dense(&self.graph[input].shape)),
        };
        self.graph.inputs().iter().enumerate().map(passing).collect()
    }

    /// The plan for these operands on `device`; any that are left out are taken to be dense. The
    /// reference has no plan, and gives the CPU's.
    pub fn plan(&self, device: Device, operands: &[Value]) -> Result<Plan> {
        schedule(
            &self.graph,
            &self.passing(operands, device),
            &Place::new(device.target()?, &[device]),
        )
    }

    /// The plan on `device` if it is a GPU, and otherwise on any GPU with WebGPU's default limits.
    pub fn gpu_plan(&self, device: Device, operands: &[Value]) -> Result<Plan> {
        let target =
            if device.is_gpu() { device.target()? } else { Target::Gpu(gpu::Profile::PORTABLE) };
        schedule(&self.graph, &self.passing(operands, device), &Place::new(target, &[device]))
    }

    /// The time and bandwidth of each kernel of [`Self::plan`].
    pub fn profile(&self, device: Device, operands: &[Value]) -> Result<Profile> {
        ensure!(!device.interprets(), "{device} interprets, so it has no kernels to time");
        // The first kernel to need an operand would otherwise pay for its transfer.
        let place = |value: &Value| match value {
            Value::Buffer(x) if self.placement.is_none() => x.to(device).map(Value::Buffer),
            _ => Ok(value.clone()),
        };
        let operands = operands.iter().map(place).collect::<Result<Values>>()?;
        let plan = self.plan(device, &operands)?;
        Compiled::new(&plan, Arc::new(Team::alone(vec![device])), false)?.profile(&plan, &operands)
    }

    /// Runs the program on `device`, calling `on_compile` if it has to be compiled first. A GPU may
    /// return before the results are computed. An operand that has no other owner is freed after
    /// its last use, or updated in place.
    pub fn run(&self, device: Device, operands: Values, on_compile: fn()) -> Result<Values> {
        match self
            .first
            .get()
            .filter(|first| first.key.device == device && first.accepts(&operands))
        {
            Some(first) => first.run(operands),
            None => self.executable(device, &operands, on_compile)?.run(operands),
        }
    }

    fn plain(&self) -> Result<&(Arc<Graph>, u64)> {
        if let Some(known) = self.plain.get() {
            return Ok(known);
        }
        let graph = match without_rules(&self.graph)? {
            Cow::Borrowed(_) => self.graph.clone(),
            Cow::Owned(graph) => Arc::new(graph),
        };
        Ok(self.plain.get_or_init(|| (graph.clone(), FxBuildHasher.hash_one(&graph))))
    }

    fn executable(
        &self,
        device: Device,
        operands: &[Value],
        on_compile: fn(),
    ) -> Result<Arc<Executable>> {
        let (graph, hash) = self.plain()?.clone();
        let key = Key { hash, device, inputs: self.passing(operands, device), graph };
        let cached = CACHE.get(&key);
        let executable =
            cached.map_or_else(|| self.compile(key, operands).inspect(|_| on_compile()), Ok)?;
        ensure!(executable.accepts(operands), "the operands do not have the program's types");
        self.first.get_or_init(|| executable.clone());
        Ok(executable)
    }

    fn compile(&self, key: Key, operands: &[Value]) -> Result<Arc<Executable>> {
        let device = key.device;
        let code = if device.interprets() {
            let is_elsewhere = |id: &DeviceId| id.backend != device.id().backend;
            let leaves = |primitive: &Primitive| matches!(primitive, Primitive::Pmap(pmap) if pmap.devices.iter().any(is_elsewhere));
            if self.graph.find(&|equation| leaves(&equation.primitive)).is_some() {
                bail!(
                    "{device} interprets, so it cannot share a program with a pmap on another device"
                );
            }
            None
        } else {
            let plan = self.plan(device, operands)?;
            let compiled = Compiled::new(&plan, Arc::new(Team::alone(vec![device])), true)?;
            Some((plan, compiled))
        };
        let executable = Arc::new(Executable { key: key.clone(), code });
        CACHE.insert(key, executable.clone());
        Ok(executable)
    }
}

impl Executable {
    /// Whether the operands have the types and layouts that the code was made for.
    fn accepts(&self, operands: &[Value]) -> bool {
        let Key { graph, device, inputs, .. } = &self.key;
        let fits = |((value, passing), &var): ((&Value, &Passing), &_)| match (value, passing) {
            (Value::Scalar(scalar), None) => {
                graph[var].dtype == scalar.dtype() && graph[var].rank() == 0
            }
            (Value::Buffer(x), Some(layout)) => {
                *x.ty() == graph[var] && x.has_layout_on(layout, *device)
            }
            _ => false,
        };
        operands.len() == graph.inputs().len()
            && operands.iter().zip(inputs).zip(graph.inputs()).all(fits)
    }

    /// Runs the program on operands that it accepts.
    fn run(&self, operands: Values) -> Result<Values> {
        if let Some((plan, compiled)) = &self.code {
            let results = compiled.run(plan, [(0, operands)])?.swap_remove(0);
            return compiled.submit().map(|()| results);
        }
        let inputs = operands.iter().map(Value::to_tensor).collect::<Result<Vec<Tensor>>>()?;
        let output =
            |tensor: Tensor| Buffer::from_tensor(&tensor, self.key.device).map(Value::Buffer);
        interpret(&self.key.graph, &inputs)?.into_iter().map(output).collect()
    }
}
