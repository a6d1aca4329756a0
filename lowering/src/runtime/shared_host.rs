//! Launches a kernel on several CPU devices, which share the host's memory and threads.
//!
//! Work on replicated operands is done once, updates in place included. Partial results are laid
//! side by side, so that gathering them copies nothing. Kernels that take long enough run at the
//! same time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::execute::{Frame, Routine};
use super::{Buffer, Value};
use crate::cpu::share;
use crate::kernel::Slot;
use crate::launch::Arguments;
use crate::plan::{Action, Operand, Plan, Step};

/// A kernel that takes less is not worth waking a thread for.
const SLOW: Duration = Duration::from_micros(40);

/// Whether all `frames` hold one value in `slot`: equal scalars, or the very same memory.
fn is_shared(slot: Slot, frames: &[Frame]) -> bool {
    frames[1..].iter().all(|frame| match (&frames[0].values[slot.0], &frame.values[slot.0]) {
        (Some(Value::Scalar(x)), Some(Value::Scalar(y))) => x.bits() == y.bits(),
        // A slot has one layout on every device.
        (Some(Value::Buffer(x)), Some(Value::Buffer(y))) => x.host_pointer() == y.host_pointer(),
        _ => false,
    })
}

/// Gives the other frames the array that the first holds in `slot`.
fn share_first(slot: Slot, frames: &mut [Frame]) -> Result<()> {
    let array = frames[0].buffer(Operand::Slot(slot))?;
    frames[1..].iter_mut().for_each(|frame| frame.set(slot, array.shared(frame.device)));
    Ok(())
}

/// What is known of a plan's slots and steps.
pub(super) struct SharedHost {
    /// For each slot, the number of steps that write it.
    writers: Vec<usize>,
    is_exchanged: Vec<bool>,
    /// For each step, whether its last launch was [`SLOW`].
    is_slow: Vec<AtomicBool>,
}

impl SharedHost {
    pub fn new(plan: &Plan) -> Self {
        let mut writers = vec![0; plan.slots.len()];
        let mut is_exchanged = vec![false; plan.slots.len()];
        for step in plan.steps.iter().rev() {
            step.outputs.iter().for_each(|slot| writers[slot.0] += 1);
            let is_sent = match step.action {
                Action::Exchange(_) => true,
                Action::View(_) => is_exchanged[step.outputs[0].0],
                _ => false,
            };
            if is_sent && let Some(slot) = step.inputs[0].slot() {
                is_exchanged[slot.0] = true;
            }
        }
        let is_slow = plan.steps.iter().map(|_| AtomicBool::new(false)).collect();
        Self { writers, is_exchanged, is_slow }
    }

    /// Whether the launch gives all `frames` the same results, in memory that they can share.
    fn is_replicated(&self, arguments: &Arguments, frames: &[Frame]) -> bool {
        let mut operands = arguments.inputs.iter().chain(&arguments.scalars);
        arguments.outputs.iter().all(|&slot| self.writers[slot.0] == 1 || is_shared(slot, frames))
            && operands.all(|&slot| is_shared(slot, frames))
    }

    /// Does an [`Action::Overwrite`] of a replicated array once, by `own`. The devices share the
    /// result for as long as they all write the same to it.
    pub fn overwrite(
        step: &Step,
        frames: &mut [Frame],
        own: impl Fn(&mut Frame) -> Result<()>,
    ) -> Result<()> {
        if !step.inputs[0].slot().is_some_and(|slot| is_shared(slot, frames)) {
            return frames.iter_mut().try_for_each(own);
        }
        frames[1..].iter_mut().for_each(|frame| frame.release(step));
        own(&mut frames[0])?;
        share_first(step.outputs[0], frames)
    }

    /// Does the plan's step number `step`, which launches `routine`.
    pub fn launch(
        &self,
        (plan, step): (&Plan, usize),
        (routine, arguments): (&Routine, &Arguments),
        frames: &mut [Frame],
    ) -> Result<()> {
        if self.is_replicated(arguments, frames) {
            frames[0].prepare(plan, arguments)?;
            frames[0].launch(routine, arguments)?;
            return arguments.outputs.iter().try_for_each(|&slot| share_first(slot, frames));
        }
        for &slot in &arguments.outputs {
            if is_shared(slot, frames) {
                for frame in &mut frames[1..] {
                    frame.set(slot, frame.buffer(Operand::Slot(slot))?.into_exclusive()?);
                }
            }
            if self.is_exchanged[slot.0] && frames[0].values[slot.0].is_none() {
                let ty = &plan.slots[slot.0].0;
                let all = Buffer::allocate(&ty.with_axis(0, frames.len()), frames[0].device)?;
                for (index, frame) in frames.iter_mut().enumerate() {
                    let section = all.section(ty, index * ty.size()).shared(frame.device);
                    frame.values[slot.0] =
                        section.is_fit_for_streaming().then_some(Value::Buffer(section));
                }
            }
        }
        frames.iter_mut().try_for_each(|frame| frame.prepare(plan, arguments))?;

        let is_slow = &self.is_slow[step];
        let launch = |frame: &Frame| {
            let start = Instant::now();
            frame.launch(routine, arguments)?;
            is_slow.store(start.elapsed() > SLOW, Ordering::Relaxed);
            anyhow::Ok(())
        };
        let mut rest = &*frames;
        while let Some((frame, others)) = rest.split_first()
            && !is_slow.load(Ordering::Relaxed)
        {
            launch(frame)?;
            rest = others;
        }
        let failure = OnceLock::new();
        share(rest.len(), &|range| {
            if let Err(error) = rest[range].iter().try_for_each(launch) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
