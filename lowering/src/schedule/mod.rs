//! The scheduler: one for both back ends, which pass their limits in as data.
//!
//! [`fusion`] decides what each kernel computes. This file puts those kernels in a [`Plan`],
//! splits the reductions that a back end wants split, and works out when buffers die.

mod analysis;
mod blocks;
mod control;
mod draft;
mod element;
mod expand;
mod fusion;
mod prefix;
mod private_scatter;
mod recurrence;
mod resident;
mod sorted_scatter;
mod totals;
mod window_update;

use anyhow::{Result, anyhow, bail};
use traxis_primitives::ops::{Collective, Pmap};
use traxis_primitives::{Atom, AxisLevel, Equation, Graph, Primitive, Type, Var, VarMap};
use traxis_transforms::{localize, per_device, simplify};

use crate::kernel::{Kernel, Slot};
use crate::launch::{Arguments, Binding, Body, Entry};
use crate::layout::{Layout, Passing};
use crate::plan::{Action, Operand, Plan, Step};
use crate::routines::{Routine, dot, order, running};
use crate::runtime::{Buffer, Device, Sharding, Spread};
use crate::target::Target;
use analysis::Analysis;
use expand::expand;
use fusion::Work;

/// Where a plan runs.
pub(crate) struct Place<'a> {
    pub target: Target,
    /// Several for the body of a `pmap`.
    pub devices: &'a [Device],
    /// Whether the graph is the body of a loop that is to be one kernel.
    is_in_kernel: bool,
}

impl<'a> Place<'a> {
    pub fn new(target: Target, devices: &'a [Device]) -> Self {
        Self { target, devices, is_in_kernel: false }
    }

    /// Whether `pmap` is just a `vmap` here: it has one device, and that is this one, or this is
    /// the body of a `pmap` on several.
    fn absorbs(&self, pmap: &Pmap) -> bool {
        let is_here = |&id| self.devices.len() > 1 || id == self.devices[0].id();
        pmap.axis.size == 1 && pmap.devices.len() <= 1 && pmap.devices.iter().all(is_here)
    }
}

/// The plan that computes `graph` from inputs passed as `inputs`.
pub(crate) fn schedule(graph: &Graph, inputs: &[Passing], place: &Place<'_>) -> Result<Plan> {
    plan(&prepare(&simplify(graph)?, place)?, inputs, place)
}

/// `graph`, which has been simplified, in the form that is planned.
fn prepare(graph: &Graph, place: &Place<'_>) -> Result<Graph> {
    let is_unbound = |equation: &&Equation| {
        equation.primitive.named_axes().iter().any(|axis| axis.level == AxisLevel::Lane)
    };
    if let Some(collective) = graph.equations().iter().find(is_unbound) {
        bail!(collective.source.blame(anyhow!(
            "no map binds the axis of this {}; name one with `.axis_name(..)`",
            collective.primitive.name()
        )));
    }
    simplify(&expand(graph, place)?)
}

fn plan(graph: &Graph, inputs: &[Passing], place: &Place<'_>) -> Result<Plan> {
    let analysis = Analysis::new(graph, inputs);
    let (mut slots, mut types) = (VarMap::new(graph, Slot(0)), Vec::new());
    let results = graph.equations().iter().flat_map(|equation| &equation.outputs);
    for &var in graph.inputs().iter().chain(results) {
        slots[var] = Slot(types.len());
        types.push((graph[var].clone(), analysis.facts[var].passing.clone()));
    }
    let plan = Plan {
        target: place.target.clone(),
        slots: types,
        inputs: graph.inputs().iter().map(|&var| slots[var]).collect(),
        steps: Vec::new(),
        outputs: operands(graph.outputs(), &slots),
        entries: Default::default(),
    };
    let mut planner = Planner { plan, slots: &slots, place };

    let is_scalar = |var: &Var| analysis.facts[*var].passing.is_none();
    let scalars =
        graph.equations().iter().filter(|equation| equation.outputs.iter().any(is_scalar));
    let limits = place.target.limits();
    for work in scalars.map(Work::Step).chain(fusion::fuse(graph, &analysis, &slots, &limits)) {
        match work {
            Work::Kernel(kernel, source) => {
                planner.launch(kernel).map_err(|error| source.blame(error))?
            }
            Work::Step(equation) => {
                planner.step(equation).map_err(|error| equation.source.blame(error))?
            }
        }
    }
    Ok(planner.finish())
}

fn operands(atoms: &[Atom], slots: &VarMap<Slot>) -> Vec<Operand> {
    let operand = |atom: &Atom| match *atom {
        Atom::Var(var) => Operand::Slot(slots[var]),
        Atom::Literal(scalar) => Operand::Literal(scalar),
    };
    atoms.iter().map(operand).collect()
}

pub(crate) struct Planner<'a> {
    plan: Plan,
    slots: &'a VarMap<Slot>,
    pub place: &'a Place<'a>,
}

impl Planner<'_> {
    fn launch(&mut self, kernel: Kernel) -> Result<()> {
        let target = &self.place.target;
        let chunks = target.chunks(&kernel);
        let Some(pass) = kernel.streamed_pass().filter(|_| chunks > 1) else {
            return self.launch_whole(kernel);
        };
        let (partial, total) = kernel.split(&pass, chunks, &mut |ty| self.temporary(ty));
        self.launch_whole(partial)?;
        self.launch(total)
    }

    fn launch_whole(&mut self, kernel: Kernel) -> Result<()> {
        self.place.target.check_kernel(&kernel)?;
        let (entry, arguments) = Entry::new(&kernel, |slot| self.binding(slot));
        self.push_launch(Body::Kernel(kernel), entry, arguments)
    }

    /// Launches `routine` on these arrays. A slot may be the output of several launches.
    pub fn routine(&mut self, routine: Routine, inputs: &[Slot], outputs: &[Slot]) -> Result<()> {
        self.routine_with(routine, (inputs, &[]), outputs)
    }

    /// [`Self::routine`], for one that takes scalars too.
    fn routine_with(
        &mut self,
        routine: Routine,
        (inputs, scalars): (&[Slot], &[Slot]),
        outputs: &[Slot],
    ) -> Result<()> {
        let body = Body::Routine(routine);
        let entry = Entry {
            body: body.clone(),
            buffers: inputs.iter().chain(outputs).map(|&slot| self.binding(slot)).collect(),
            inputs: inputs.len(),
            scalars: scalars.iter().map(|&slot| self.ty(slot).dtype).collect(),
        };
        let (inputs, outputs, scalars) = (inputs.into(), outputs.into(), scalars.into());
        self.push_launch(body, entry, Arguments { inputs, outputs, scalars })
    }

    fn push(&mut self, action: Action, inputs: Vec<Operand>, outputs: Vec<Slot>) {
        self.plan.steps.push(Step { action, inputs, outputs, release: Vec::new() });
    }

    fn push_launch(&mut self, body: Body, entry: Entry, arguments: Arguments) -> Result<()> {
        arguments
            .outputs
            .iter()
            .try_for_each(|&slot| self.place.target.check_array(self.ty(slot)))?;
        let entry = self.plan.entries.insert_full(entry).0;
        self.plan.steps.push(Step::launch(body, entry, arguments));
        Ok(())
    }

    /// A new dense array.
    pub fn temporary(&mut self, ty: Type) -> Slot {
        let layout = Layout::dense(&ty.shape);
        self.plan.slots.push((ty, Some(layout)));
        Slot(self.plan.slots.len() - 1)
    }

    pub fn ty(&self, slot: Slot) -> &Type {
        &self.plan.slots[slot.0].0
    }

    /// The layout of a slot that holds an array.
    pub fn layout(&self, slot: Slot) -> &Layout {
        self.plan.slots[slot.0].1.as_ref().expect("only scalars have no layout")
    }

    fn binding(&self, slot: Slot) -> Binding {
        let (ty, passing) = &self.plan.slots[slot.0];
        Binding { dtype: ty.dtype, shifted: passing.as_ref().is_some_and(|layout| layout.shifted) }
    }

    fn step(&mut self, equation: &Equation) -> Result<()> {
        let mut inputs = operands(&equation.inputs, self.slots);
        let outputs: Vec<Slot> = equation.outputs.iter().map(|&var| self.slots[var]).collect();
        if let Some(kernel) = self.recurrence(&equation.primitive, &inputs, &outputs) {
            return self.launch_whole(kernel);
        }
        let action = match &equation.primitive {
            Primitive::Cond(cond) => self.branches(&cond.branches, &inputs)?,
            Primitive::While(repeat)
                if let Some(fit) = self.slice_in_workgroup(repeat, &inputs) =>
            {
                return self.resident(fit, &inputs, &outputs);
            }
            Primitive::While(repeat) if repeat.lanes.is_empty() => self.repeat(repeat, &inputs)?,
            // A checkpoint's backward part is a plan of its own: the only branch of a `cond`.
            Primitive::Custom(custom) => {
                inputs.insert(0, Operand::Literal(0.into()));
                self.branches(std::slice::from_ref(&custom.body), &inputs)?
            }
            Primitive::Print(print) => Action::Print(print.clone()),
            Primitive::Pmap(pmap) => self.pmap(pmap, &inputs)?,
            _ if self.plan.slots[outputs[0].0].0.size() == 0 => Action::Empty,
            Primitive::Dot(op) => return dot::plan(self, op, &inputs, &outputs),
            Primitive::Order(op) => return order::plan(self, op, &inputs, outputs[0]),
            Primitive::Cumulative(op) if let Some(x) = inputs[0].slot() => {
                return running::plan(self, *op, x, outputs[0]);
            }
            Primitive::Constant(tensor) => {
                Action::Constant(Buffer::from_tensor(tensor, Device::cpu())?)
            }
            Primitive::Scatter(_) => Action::Overwrite,
            Primitive::Elementwise(op) => Action::Scalar(*op),
            Primitive::Movement(movement) => Action::View(movement.clone()),
            Primitive::Collective(Collective::AxisIndex(axes)) => Action::DeviceIndex(axes.clone()),
            Primitive::Collective(op) => Action::Exchange(op.clone()),
            other => bail!("{} should have been expanded or fused", other.name()),
        };
        let inputs = match action {
            Action::Empty => Vec::new(),
            Action::Overwrite => inputs[..1].to_vec(),
            _ => inputs,
        };
        self.push(action, inputs, outputs);
        Ok(())
    }

    /// Blocks are dense, as those of a sharded array are. An operand that is not dense cannot be
    /// one, so host devices read it where it lies.
    fn pmap(&self, pmap: &Pmap, inputs: &[Operand]) -> Result<Action> {
        let program = per_device(pmap)?;
        let spread = Spread::new(pmap, &program)?;
        let devices = &spread.team.devices;
        let shares_memory = self.place.devices[0].is_host() && devices[0].is_host();
        let passing = |((operand, sharding), block): ((&Operand, &Sharding), Type)| {
            let (ty, layout) = &self.plan.slots[operand.slot()?.0];
            let layout = layout.as_ref()?;
            if !shares_memory || layout.is_contiguous(&ty.shape) {
                return Some(Layout::dense(&block.shape));
            }
            Some(layout.moved(&ty.shape, &sharding.first_block(&ty.shape), &block.shape)?.0)
        };
        let blocks = inputs.iter().zip(&spread.inputs).zip(program.body.input_types());
        let inputs: Vec<Passing> = blocks.map(passing).collect();
        // A plan that is only printed may be for another target than its device's.
        let target =
            if shares_memory { self.place.target.clone() } else { Device::common_target(devices)? };
        let plan = schedule(&localize(&program.body)?, &inputs, &Place::new(target, devices))?;
        Ok(Action::Pmap { spread, plan })
    }

    /// The plan, with each slot released after its last use.
    fn finish(mut self) -> Plan {
        dot::fuse_epilogues(&mut self.plan);
        let slots =
            |operands: &[Operand]| operands.iter().filter_map(|x| x.slot()).collect::<Vec<_>>();
        let mut is_live = vec![false; self.plan.slots.len()];
        slots(&self.plan.outputs).iter().for_each(|slot| is_live[slot.0] = true);
        for step in self.plan.steps.iter_mut().rev() {
            step.release = [slots(&step.inputs), step.outputs.clone()].concat();
            step.release.retain(|slot| !std::mem::replace(&mut is_live[slot.0], true));
        }
        self.plan
    }
}
