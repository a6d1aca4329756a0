//! Launches a kernel on several CPU devices, which share the host's memory and threads.
//!
//! Work on replicated operands is done once. Partial results are laid side by side, so that
//! gathering them copies nothing. Kernels that take long enough run at the same time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::execute::{Frame, Routine};
use super::{Buffer, Value};
use crate::cpu::share;
use crate::kernel::Slot;
use crate::launch::Arguments;
use crate::plan::{Action, Operand, Plan};

/// A kernel that takes less is not worth waking a thread for.
const SLOW: Duration = Duration::from_micros(40);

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

    /// Whether the launch gives all `frames` the same results, which no other step then changes.
    fn is_replicated(&self, arguments: &Arguments, frames: &[Frame]) -> bool {
        let is_same = |slot: &Slot, frame: &Frame| {
            match (&frames[0].values[slot.0], &frame.values[slot.0]) {
                (Some(Value::Scalar(x)), Some(Value::Scalar(y))) => x.bits() == y.bits(),
                // A slot has one layout on every device.
                (Some(Value::Buffer(x)), Some(Value::Buffer(y))) => {
                    x.host_pointer() == y.host_pointer()
                }
                _ => false,
            }
        };
        let mut operands = arguments.inputs.iter().chain(&arguments.scalars);
        arguments.outputs.iter().all(|slot| self.writers[slot.0] == 1)
            && operands.all(|slot| frames[1..].iter().all(|frame| is_same(slot, frame)))
    }

    /// Does the plan's step number `step`, which launches `routine`.
    pub fn launch(
        &self,
        (plan, step): (&Plan, usize),
        (routine, arguments): (&Routine, &Arguments),
        frames: &mut [Frame],
    ) -> Result<()> {
        if self.is_replicated(arguments, frames) {
            let (first, others) = frames.split_first_mut().expect("there are several");
            first.prepare(plan, arguments)?;
            first.launch(routine, arguments)?;
            for &slot in &arguments.outputs {
                let result = first.buffer(Operand::Slot(slot))?;
                others.iter_mut().for_each(|frame| frame.set(slot, result.shared(frame.device)));
            }
            return Ok(());
        }
        for &slot in &arguments.outputs {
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
