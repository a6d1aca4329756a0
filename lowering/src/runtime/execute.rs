//! Compiles a plan's kernels and runs its steps, on the devices of a `pmap` in lockstep.

use std::collections::hash_map;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use traxis_primitives::{Scalar, Type};

use super::device::Backend;
use super::exchange::{exchange, index_along};
#[cfg(feature = "cpu-jit")]
use super::shared_host::SharedHost;
use super::team::Team;
use super::timing::Clocks;
use super::{Buffer, Device, Value, Values, control};
#[cfg(feature = "cpu-jit")]
use crate::cpu::tape::TapedLoop;
use crate::kernel::Slot;
use crate::launch::{Arguments, Entry};
use crate::plan::{Action, Operand, Plan, Step};

pub(super) enum Routine {
    #[cfg(feature = "cpu-jit")]
    Cpu(crate::cpu::Routine),
    #[cfg(feature = "gpu")]
    Gpu(Box<crate::gpu::Pipeline>),
}

impl Routine {
    fn compile(entry: &Entry, device: Device) -> Result<Self> {
        match device.backend()? {
            #[cfg(feature = "cpu-jit")]
            Backend::Jit => Ok(Routine::Cpu(crate::cpu::Routine::compile(entry)?)),
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => {
                Ok(Routine::Gpu(crate::gpu::Pipeline::compile(gpu, entry)?.into()))
            }
            _ => {
                bail!("{device} interprets, so it cannot take part in a program for another device")
            }
        }
    }

    /// A GPU's driver takes milliseconds over each shader, so several threads share them out.
    fn compile_all(entries: &[&Entry], device: Device) -> Result<Vec<Self>> {
        let compile = |entries: &[&Entry]| {
            entries.iter().map(|entry| Self::compile(entry, device)).collect::<Result<Vec<_>>>()
        };
        if device.is_host() || entries.len() < 2 {
            return compile(entries);
        }
        let threads = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            let spawn = |share| {
                thread::Builder::new()
                    .stack_size(8 << 20)
                    .spawn_scoped(scope, move || compile(share))
            };
            let shares = entries.chunks(entries.len().div_ceil(threads));
            let mut routines = Vec::new();
            for worker in shares.map(spawn).collect::<Vec<_>>() {
                routines.extend(worker?.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            }
            Ok(routines)
        })
    }

    fn launch(&self, buffers: &[&Buffer], scalars: &[Scalar]) -> Result<()> {
        match *self {
            #[cfg(feature = "cpu-jit")]
            Routine::Cpu(ref routine) => {
                // SAFETY: an executable runs only on operands that have the layouts of its plan,
                // steps give their results the layouts planned for them, and outputs are new.
                unsafe { routine.launch(buffers, scalars) }
            }
            #[cfg(feature = "gpu")]
            Routine::Gpu(ref pipeline) => pipeline.launch(
                &buffers.iter().map(|buffer| buffer.gpu_memory()).collect::<SmallVec<[_; 8]>>(),
                scalars,
            ),
        }
    }
}

/// The code for a plan.
pub(super) struct Compiled {
    team: Arc<Team>,
    /// Present if the team is several CPU devices.
    #[cfg(feature = "cpu-jit")]
    shared_host: Option<SharedHost>,
    /// For each step, its function if it is a loop that has one.
    #[cfg(feature = "cpu-jit")]
    tapes: Vec<Option<TapedLoop>>,
    /// For each device, a routine for each of the plan's entries. Host devices share the first list.
    routines: Vec<Vec<Routine>>,
    /// For each step, the code of the plans nested in it, unless they are on its tape.
    pub nested: Vec<Vec<Compiled>>,
    /// The constants that GPUs have been sent, by the slot and the device's position.
    constants: Mutex<FxHashMap<(Slot, usize), Buffer>>,
    /// Present while it is profiled.
    pub clocks: Option<Clocks>,
}

/// The value of each slot on one device.
pub(super) struct Frame {
    pub device: Device,
    /// Among the devices of its team.
    pub position: usize,
    pub values: SmallVec<[Option<Value>; 6]>,
    /// In the frame of a loop, small arrays that have been released, for the next turn to write.
    pub spares: Option<Vec<Buffer>>,
}

/// The most arrays that a frame keeps for reuse.
const SPARES: usize = 32;

impl Frame {
    pub fn get(&self, operand: Operand) -> Value {
        match operand {
            Operand::Slot(slot) => self.values[slot.0].clone().expect("slots are set before use"),
            Operand::Literal(scalar) => Value::Scalar(scalar),
        }
    }

    fn scalar(&self, operand: Operand) -> Scalar {
        match operand {
            Operand::Literal(scalar) => scalar,
            Operand::Slot(slot) if let Some(Value::Scalar(scalar)) = self.values[slot.0] => scalar,
            Operand::Slot(_) => unreachable!("planned as a scalar"),
        }
    }

    /// The operand as an array, wherever it is.
    pub fn buffer(&self, operand: Operand) -> Result<Buffer> {
        self.get(operand).to_buffer(Device::cpu())
    }

    /// Brings an input here when it is first needed, so that `pmap` can send blocks directly.
    pub fn fetch(&mut self, operand: Operand) -> Result<()> {
        if let Operand::Slot(slot) = operand
            && let Some(Value::Buffer(buffer)) = &mut self.values[slot.0]
            && buffer.device() != self.device
        {
            *buffer = buffer.to(self.device)?;
        }
        Ok(())
    }

    pub fn release(&mut self, step: &Step) {
        step.release.iter().for_each(|&slot| self.clear(slot));
    }

    pub fn clear(&mut self, slot: Slot) {
        if let Some(Value::Buffer(buffer)) = self.values[slot.0].take()
            && let Some(spares) = self.spares.as_mut().filter(|spares| spares.len() < SPARES)
            && buffer.is_worth_reusing(self.device)
        {
            spares.push(buffer);
        }
    }

    fn allocate(&mut self, ty: &Type) -> Result<Buffer> {
        let reused = self.spares.as_mut().and_then(|spares| {
            Some(spares.swap_remove(spares.iter().rposition(|spare| spare.ty() == ty)?))
        });
        reused.map_or_else(|| Buffer::allocate(ty, self.device), Ok)
    }

    /// The results of `plan`, which has run.
    pub fn outputs(&mut self, plan: &Plan, outputs: &mut Values) -> Result<()> {
        for &output in &plan.outputs {
            self.fetch(output)?;
            outputs.push(self.get(output));
        }
        Ok(())
    }

    pub fn set(&mut self, slot: Slot, buffer: Buffer) {
        self.values[slot.0] = Some(Value::Buffer(buffer));
    }

    /// Brings a launch's inputs here, and makes its outputs.
    pub fn prepare(&mut self, plan: &Plan, arguments: &Arguments) -> Result<()> {
        arguments.inputs.iter().try_for_each(|&slot| self.fetch(Operand::Slot(slot)))?;
        for &slot in &arguments.outputs {
            if self.values[slot.0].is_none() {
                let buffer = self.allocate(&plan.slots[slot.0].0)?;
                self.set(slot, buffer);
            }
        }
        Ok(())
    }

    /// Launches `routine` on arguments that have been prepared.
    pub fn launch(&self, routine: &Routine, arguments: &Arguments) -> Result<()> {
        let (mut buffers, mut scalars) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 4]>::new());
        for slot in arguments.inputs.iter().chain(&arguments.outputs) {
            let Some(Value::Buffer(buffer)) = &self.values[slot.0] else {
                unreachable!("planned as an array")
            };
            buffers.push(buffer.whole()?);
        }
        arguments.scalars.iter().for_each(|&slot| scalars.push(self.scalar(Operand::Slot(slot))));
        routine.launch(&buffers, &scalars)
    }
}

impl Compiled {
    /// The code for `plan`. Unless it `may_tape`, each kernel of a loop is launched on its own.
    #[cfg_attr(not(feature = "cpu-jit"), allow(clippy::only_used_in_recursion))]
    pub fn new(plan: &Plan, team: Arc<Team>, may_tape: bool) -> Result<Self> {
        let devices = &team.devices;
        let distinct = if devices[0].is_host() { 1 } else { devices.len() };
        let routines = |&device| Routine::compile_all(&Vec::from_iter(&plan.entries), device);
        #[cfg(feature = "cpu-jit")]
        let tape = |step: &Step| match &step.action {
            Action::While { constants, turns, plans }
                if may_tape && devices.len() == 1 && devices[0].is_host() =>
            {
                TapedLoop::compile(*constants, turns.1, plans)
            }
            _ => Ok(None),
        };
        #[cfg(feature = "cpu-jit")]
        let tapes: Vec<_> = plan.steps.iter().map(tape).collect::<Result<_>>()?;
        let nested = |(index, step): (usize, &Step)| {
            let team = match &step.action {
                #[cfg(feature = "cpu-jit")]
                _ if tapes[index].is_some() => return Ok(Vec::new()),
                Action::Pmap { spread, .. } => &spread.team,
                _ => &team,
            };
            step.action.plans().iter().map(|plan| Self::new(plan, team.clone(), may_tape)).collect()
        };
        Ok(Self {
            routines: devices[..distinct].iter().map(routines).collect::<Result<_>>()?,
            nested: plan.steps.iter().enumerate().map(nested).collect::<Result<_>>()?,
            #[cfg(feature = "cpu-jit")]
            tapes,
            #[cfg(feature = "cpu-jit")]
            shared_host: (distinct < devices.len()).then(|| SharedHost::new(plan)),
            clocks: None,
            constants: Mutex::default(),
            team,
        })
    }

    /// An empty frame for `plan` on the device at `position`.
    pub fn frame(&self, plan: &Plan, position: usize) -> Frame {
        let values = match plan.slots.len() {
            ..=6 => SmallVec::from_buf([const { None }; 6]),
            slots => vec![None; slots].into(),
        };
        Frame { device: self.team.devices[position], position, values, spares: None }
    }

    /// Runs `plan` on the devices at these positions, each with its inputs, and gives their outputs.
    pub fn run(
        &self,
        plan: &Plan,
        inputs: impl IntoIterator<Item = (usize, Values)>,
    ) -> Result<SmallVec<[Values; 1]>> {
        let mut frames = SmallVec::<[Frame; 1]>::new();
        for (position, inputs) in inputs {
            let mut frame = self.frame(plan, position);
            plan.inputs.iter().zip(inputs).for_each(|(slot, x)| frame.values[slot.0] = Some(x));
            frames.push(frame);
        }
        self.execute(plan, &mut frames)?;
        let mut results = SmallVec::new();
        for (index, frame) in frames.iter_mut().enumerate() {
            results.push(Values::new());
            frame.outputs(plan, &mut results[index])?;
        }
        Ok(results)
    }

    /// Does the steps of `plan` in frames that hold its inputs.
    pub fn execute(&self, plan: &Plan, frames: &mut [Frame]) -> Result<()> {
        for (index, step) in plan.steps.iter().enumerate() {
            let nested = &self.nested[index];
            let start = self.clocks.as_ref().map(|clocks| clocks.start(&self.team));
            match &step.action {
                Action::Exchange(op) => {
                    exchange(&self.team, (op, &plan.slots[step.outputs[0].0].0), step, frames)?
                }
                #[cfg(feature = "cpu-jit")]
                Action::Launch { entry, arguments, .. }
                    if let Some(host) = self.shared_host.as_ref().filter(|_| frames.len() > 1) =>
                {
                    host.launch((plan, index), (&self.routines[0][*entry], arguments), frames)?
                }
                #[cfg(feature = "cpu-jit")]
                Action::Overwrite if self.shared_host.is_some() && frames.len() > 1 => {
                    SharedHost::overwrite(step, frames, |frame| {
                        self.step(plan, step, nested, frame)
                    })?
                }
                Action::Cond(branches) => control::cond(step, branches, nested, frames)?,
                #[cfg(feature = "cpu-jit")]
                Action::While { constants, plans, .. } if let Some(tape) = &self.tapes[index] => {
                    let operands = frames[0].take_loop_operands(step, *constants, &plans[1])?;
                    let state = tape.run(operands, *constants, frames[0].device)?;
                    frames[0].take_results(step, state)?
                }
                Action::While { constants, turns, plans } => {
                    control::repeat(step, (*constants, *turns), plans, nested, frames)?
                }
                _ => {
                    frames.iter_mut().try_for_each(|frame| self.step(plan, step, nested, frame))?
                }
            }
            if let (Some(clocks), Some(start)) = (&self.clocks, start) {
                clocks.stop(&self.team, index, start?)?;
            }
            frames.iter_mut().for_each(|frame| frame.release(step));
        }
        Ok(())
    }

    /// Starts the work queued on every device.
    pub fn submit(&self) -> Result<()> {
        self.team.submit()
    }

    /// Does a step that involves one device alone.
    fn step(&self, plan: &Plan, step: &Step, nested: &[Compiled], frame: &mut Frame) -> Result<()> {
        let result = match &step.action {
            Action::Launch { entry, arguments, .. } => {
                frame.prepare(plan, arguments)?;
                return frame.launch(
                    &self.routines[frame.position % self.routines.len()][*entry],
                    arguments,
                );
            }
            Action::Print(print) => {
                return print.write(
                    &step
                        .inputs
                        .iter()
                        .map(|&x| frame.get(x).to_tensor())
                        .collect::<Result<Vec<_>>>()?,
                );
            }
            Action::Pmap { spread, plan: body } => {
                return spread.run((plan, step), (body, &nested[0]), frame);
            }
            Action::Scalar(op) => {
                let mut operands = [Scalar::from(false); 3];
                operands
                    .iter_mut()
                    .zip(&step.inputs)
                    .for_each(|(x, &input)| *x = frame.scalar(input));
                Value::Scalar(op.apply(&operands[..step.inputs.len()]))
            }
            Action::DeviceIndex(axes) => {
                Value::Scalar((index_along(axes, self.team.first + frame.position) as i32).into())
            }
            Action::Empty => {
                Value::Buffer(Buffer::allocate(&plan.slots[step.outputs[0].0].0, frame.device)?)
            }
            Action::Constant(buffer) if frame.device.is_host() => {
                Value::Buffer(buffer.to(frame.device)?)
            }
            Action::Constant(buffer) => {
                let mut sent = self.constants.lock().unwrap_or_else(PoisonError::into_inner);
                Value::Buffer(match sent.entry((step.outputs[0], frame.position)) {
                    hash_map::Entry::Occupied(copy) => copy.get().clone(),
                    hash_map::Entry::Vacant(place) => {
                        place.insert(buffer.to(frame.device)?).clone()
                    }
                })
            }
            Action::View(movement) => {
                frame.fetch(step.inputs[0])?;
                Value::Buffer(
                    frame.buffer(step.inputs[0])?.view(movement)?.expect("planned as a view"),
                )
            }
            Action::Overwrite => {
                frame.fetch(step.inputs[0])?;
                let array = frame.get(step.inputs[0]).into_buffer(frame.device)?;
                frame.release(step);
                Value::Buffer(array.into_exclusive()?)
            }
            Action::Exchange(_) | Action::Cond(_) | Action::While { .. } => {
                unreachable!("done for all devices at once")
            }
        };
        frame.values[step.outputs[0].0] = Some(result);
        Ok(())
    }
}
