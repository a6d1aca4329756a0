//! Compiles a plan's kernels and runs its steps, on the devices of a `pmap` in lockstep.

use anyhow::{Result, bail};
use smallvec::{SmallVec, smallvec};
use traxis_primitives::Scalar;
use traxis_primitives::ops::{Movement, Pmap};

use super::device::Backend;
use super::{Buffer, Device, Value, Values, control};
use crate::kernel::Slot;
use crate::launch::{Arguments, Entry};
use crate::plan::{Action, Operand, Plan, Step};

enum Routine {
    #[cfg(feature = "cpu-jit")]
    Cpu(crate::cpu::Routine),
    #[cfg(feature = "gpu")]
    Gpu(crate::gpu::Pipeline),
}

impl Routine {
    fn compile(entry: &Entry, device: Device) -> Result<Self> {
        match device.backend()? {
            #[cfg(feature = "cpu-jit")]
            Backend::Jit => Ok(Routine::Cpu(crate::cpu::Routine::compile(entry)?)),
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => Ok(Routine::Gpu(gpu.compile(entry)?)),
            _ => {
                bail!("{device} interprets, so it cannot take part in a program for another device")
            }
        }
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
                &buffers.iter().map(|buffer| buffer.gpu_memory()).collect::<Vec<_>>(),
                scalars,
            ),
        }
    }
}

/// The code for a plan.
pub(super) struct Compiled {
    devices: Vec<Device>,
    /// For each device, a routine for each of the plan's entries. Host devices share the first list.
    routines: Vec<Vec<Routine>>,
    /// For each step, the code of the plans nested in it.
    nested: Vec<Vec<Compiled>>,
}

/// The value of each slot on one device.
pub(super) struct Frame {
    pub device: Device,
    /// Among the devices of a `pmap`.
    pub position: usize,
    pub values: SmallVec<[Option<Value>; 8]>,
}

impl Frame {
    pub fn get(&self, operand: Operand) -> Value {
        match operand {
            Operand::Slot(slot) => self.values[slot.0].clone().expect("slots are set before use"),
            Operand::Literal(scalar) => Value::Scalar(scalar),
        }
    }

    fn scalar(&self, operand: Operand) -> Scalar {
        let Value::Scalar(scalar) = self.get(operand) else { unreachable!("planned as a scalar") };
        scalar
    }

    /// The operand as an array, wherever it is.
    fn buffer(&self, operand: Operand) -> Result<Buffer> {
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
        step.release.iter().for_each(|slot| self.values[slot.0] = None);
    }

    fn set(&mut self, slot: Slot, buffer: Buffer) {
        self.values[slot.0] = Some(Value::Buffer(buffer));
    }

    fn launch(&mut self, plan: &Plan, routine: &Routine, arguments: &Arguments) -> Result<()> {
        arguments.inputs.iter().try_for_each(|&slot| self.fetch(Operand::Slot(slot)))?;
        for &slot in &arguments.outputs {
            if self.values[slot.0].is_none() {
                self.set(slot, Buffer::allocate(&plan.slots[slot.0].0, self.device)?);
            }
        }
        let buffer = |slot: &Slot| match &self.values[slot.0] {
            Some(Value::Buffer(buffer)) => buffer,
            _ => unreachable!("planned as an array"),
        };
        let buffers: SmallVec<[_; 8]> =
            arguments.inputs.iter().chain(&arguments.outputs).map(buffer).collect();
        let scalars: SmallVec<[_; 4]> =
            arguments.scalars.iter().map(|&slot| self.scalar(Operand::Slot(slot))).collect();
        routine.launch(&buffers, &scalars)
    }
}

fn view(buffer: &Buffer, movement: &Movement) -> Result<Buffer> {
    Ok(buffer.view(movement)?.expect("planned as a view"))
}

impl Compiled {
    pub fn new(plan: &Plan, devices: Vec<Device>) -> Result<Self> {
        let distinct = if devices[0].is_host() { 1 } else { devices.len() };
        let routines =
            |&device| plan.entries.iter().map(|entry| Routine::compile(entry, device)).collect();
        let nested = |step: &Step| {
            let devices = match &step.action {
                Action::Pmap { pmap, .. } => {
                    pmap.devices.iter().map(|&id| Device::open(id)).collect::<Result<_>>()?
                }
                _ => devices.clone(),
            };
            step.action.plans().iter().map(|plan| Self::new(plan, devices.clone())).collect()
        };
        Ok(Self {
            routines: devices[..distinct].iter().map(routines).collect::<Result<_>>()?,
            nested: plan.steps.iter().map(nested).collect::<Result<_>>()?,
            devices,
        })
    }

    /// Runs `plan` on the devices at these positions, each with its inputs, and gives their outputs.
    pub fn run(
        &self,
        plan: &Plan,
        inputs: impl IntoIterator<Item = (usize, Values)>,
    ) -> Result<SmallVec<[Values; 1]>> {
        let frame = |(position, inputs): (usize, Values)| {
            let mut values: SmallVec<_> = smallvec![None; plan.slots.len()];
            plan.inputs.iter().zip(inputs).for_each(|(slot, value)| values[slot.0] = Some(value));
            Frame { device: self.devices[position], position, values }
        };
        let mut frames: SmallVec<[Frame; 1]> = inputs.into_iter().map(frame).collect();
        for (step, nested) in plan.steps.iter().zip(&self.nested) {
            match &step.action {
                Action::Exchange => self.exchange(plan, step, &mut frames)?,
                Action::Cond(branches) => control::cond(step, branches, nested, &mut frames)?,
                Action::While { constants, max_turns, plans } => {
                    control::repeat(step, (*constants, *max_turns), plans, nested, &mut frames)?
                }
                _ => {
                    frames.iter_mut().try_for_each(|frame| self.step(plan, step, nested, frame))?
                }
            }
            frames.iter_mut().for_each(|frame| frame.release(step));
        }
        let outputs = |frame: &mut Frame| {
            plan.outputs.iter().map(|&x| frame.fetch(x).map(|()| frame.get(x))).collect()
        };
        frames.iter_mut().map(outputs).collect()
    }

    /// Starts the work queued on every device.
    pub fn submit(&self) -> Result<()> {
        self.devices.iter().try_for_each(|device| device.submit(false))
    }

    fn exchange(&self, plan: &Plan, step: &Step, frames: &mut [Frame]) -> Result<()> {
        // Every device must be at work before the host waits for the first.
        self.submit()?;
        let (output, ty) = (step.outputs[0], &plan.slots[step.outputs[0].0].0);
        let row = Movement::Broadcast {
            shape: ty.without_axis(0).with_axis(0, 1).shape,
            axes: (1..ty.rank()).collect(),
        };
        let parts = frames.iter().map(|frame| view(&frame.buffer(step.inputs[0])?, &row));
        let all = Buffer::join(&parts.collect::<Result<Vec<_>>>()?, 0, ty)?;
        frames
            .iter_mut()
            .try_for_each(|frame| all.to(frame.device).map(|all| frame.set(output, all)))
    }

    /// Does a step that involves one device alone.
    fn step(&self, plan: &Plan, step: &Step, nested: &[Compiled], frame: &mut Frame) -> Result<()> {
        let result = match &step.action {
            Action::Launch { entry, arguments, .. } => {
                return frame.launch(
                    plan,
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
            Action::Pmap { pmap, plan: body } => {
                let results = nested[0].pmap(pmap, body, step, frame)?;
                nested[0].submit()?;
                for (index, (&slot, &axis)) in step.outputs.iter().zip(&pmap.out_axes).enumerate() {
                    let part = |outputs: &Values| outputs[index].to_buffer(frame.device);
                    let whole = match axis {
                        Some(axis) => Buffer::join(
                            &results.iter().map(part).collect::<Result<Vec<_>>>()?,
                            axis,
                            &plan.slots[slot.0].0,
                        )?,
                        None => part(&results[0])?,
                    };
                    frame.set(slot, whole.dense_on(frame.device)?);
                }
                return Ok(());
            }
            Action::Scalar(op) => Value::Scalar(op.apply(
                &step.inputs.iter().map(|&x| frame.scalar(x)).collect::<SmallVec<[_; 3]>>(),
            )),
            Action::DeviceIndex => Value::Scalar((frame.position as i32).into()),
            Action::Empty => {
                Value::Buffer(Buffer::allocate(&plan.slots[step.outputs[0].0].0, frame.device)?)
            }
            Action::Constant(buffer) => Value::Buffer(buffer.to(frame.device)?),
            Action::View(movement) => {
                frame.fetch(step.inputs[0])?;
                Value::Buffer(view(&frame.buffer(step.inputs[0])?, movement)?)
            }
            Action::Overwrite => {
                let array = frame.take_operands(step)?[0].to_buffer(frame.device)?;
                Value::Buffer(array.into_exclusive()?)
            }
            Action::Exchange | Action::Cond(_) | Action::While { .. } => {
                unreachable!("done for all devices at once")
            }
        };
        frame.values[step.outputs[0].0] = Some(result);
        Ok(())
    }

    /// Sends each device its blocks of the step's operands, and runs the body of the `pmap`.
    fn pmap(
        &self,
        pmap: &Pmap,
        body: &Plan,
        step: &Step,
        frame: &mut Frame,
    ) -> Result<SmallVec<[Values; 1]>> {
        let shares_memory = frame.device.is_host() && self.devices[0].is_host();
        if shares_memory {
            step.inputs.iter().try_for_each(|&operand| frame.fetch(operand))?;
        }
        let blocks = |(position, &device): (usize, &Device)| {
            let block = |(&operand, axis): (&Operand, &Option<usize>)| {
                let Value::Buffer(mut x) = frame.get(operand) else {
                    return Ok(frame.get(operand));
                };
                if let Some(axis) = *axis {
                    x = view(&x, &pmap.block(&x.ty().shape, axis, position))?;
                }
                if shares_memory { x.to(device) } else { x.dense_on(device) }.map(Value::Buffer)
            };
            step.inputs.iter().zip(&pmap.in_axes).map(block).collect::<Result<Values>>()
        };
        self.run(
            body,
            self.devices
                .iter()
                .enumerate()
                .map(blocks)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .enumerate(),
        )
    }
}
