//! Runs the branches and loops that are not kernels.
//!
//! Under `pmap` each device follows its own predicate. Devices can part ways only where the nested
//! graphs have no collective, since a predicate that differs between them forbids one.

use anyhow::Result;
use smallvec::SmallVec;

use super::execute::{Compiled, Frame};
use super::{Device, Value, Values};
use crate::plan::{Plan, Step};

/// The number that a predicate holds. On a GPU this waits for it.
fn number(value: &Value) -> Result<usize> {
    Ok(value.to_scalar()?.bits() as usize)
}

/// `value` as a dense array on `device`.
fn dense(value: Value, device: Device) -> Result<Value> {
    match value {
        Value::Buffer(ref buffer) if buffer.is_dense_on(device) => Ok(value),
        _ => value.to_buffer(device)?.dense_on(device).map(Value::Buffer),
    }
}

impl Frame {
    /// The step's operands. The frame lets go of those it has no further use for, so that nested
    /// plans can update them in place.
    pub(super) fn take_operands(&mut self, step: &Step) -> Result<Values> {
        let operands = step.inputs.iter().map(|&x| self.fetch(x).map(|()| self.get(x))).collect();
        self.release(step);
        operands
    }

    fn take_results(
        &mut self,
        step: &Step,
        results: impl IntoIterator<Item = Value>,
    ) -> Result<()> {
        for (slot, value) in
            step.outputs.iter().zip(results).filter(|(slot, _)| !step.release.contains(slot))
        {
            self.values[slot.0] = Some(dense(value, self.device)?);
        }
        Ok(())
    }
}

pub(super) fn cond(
    step: &Step,
    branches: &[Plan],
    code: &[Compiled],
    frames: &mut [Frame],
) -> Result<()> {
    let mut operands = frames
        .iter_mut()
        .map(|frame| frame.take_operands(step))
        .collect::<Result<SmallVec<[_; 1]>>>()?;
    if frames.len() > 1 {
        // Every device must be at work before the host waits for the first.
        code[0].submit()?;
    }
    let choices = operands
        .iter_mut()
        .map(|operands| number(&operands.remove(0)))
        .collect::<Result<SmallVec<[_; 1]>>>()?;
    for (branch, (plan, code)) in
        branches.iter().zip(code).enumerate().filter(|(branch, _)| choices.contains(branch))
    {
        let chosen = || (0..choices.len()).filter(|&frame| choices[frame] == branch);
        let results = code.run(
            plan,
            chosen().map(|frame| (frames[frame].position, std::mem::take(&mut operands[frame]))),
        )?;
        chosen()
            .zip(results)
            .try_for_each(|(frame, results)| frames[frame].take_results(step, results))?;
    }
    Ok(())
}

pub(super) fn repeat(
    step: &Step,
    (constants, max_turns): (usize, Option<usize>),
    [condition, body]: &[Plan; 2],
    code: &[Compiled],
    frames: &mut [Frame],
) -> Result<()> {
    let with_state = |values: &mut Values, state: Values, device| {
        let planned = |(value, &slot)| {
            if body.is_array(crate::plan::Operand::Slot(slot)) {
                dense(value, device)
            } else {
                Ok(value)
            }
        };
        state
            .into_iter()
            .zip(&body.inputs[constants..])
            .try_for_each(|pair| planned(pair).map(|value| values.push(value)))
    };
    // The operands on each device that is still going round.
    let mut running: SmallVec<[(usize, Values); 1]> = SmallVec::new();
    for (index, frame) in frames.iter_mut().enumerate() {
        let mut values = frame.take_operands(step)?;
        let state = values.drain(constants..).collect();
        with_state(&mut values, state, frame.device)?;
        running.push((index, values));
    }
    for turn in 0.. {
        let holds = code[0].run(
            condition,
            running.iter().map(|(frame, values)| (frames[*frame].position, values.clone())),
        )?;
        if holds.len() > 1 {
            code[0].submit()?;
        }
        for (place, holds) in holds.iter().enumerate().rev() {
            if number(&holds[0])? == 0 || max_turns == Some(turn) {
                let (frame, values) = running.remove(place);
                frames[frame].take_results(step, values.into_iter().skip(constants))?;
            }
        }
        if running.is_empty() {
            break;
        }
        drop(holds);
        let hand_over = |(frame, values): &mut (usize, Values)| {
            let kept = values[..constants].into();
            (frames[*frame].position, std::mem::replace(values, kept))
        };
        let states = code[1].run(body, running.iter_mut().map(hand_over))?;
        running.iter_mut().zip(states).try_for_each(|((frame, values), state)| {
            with_state(values, state, frames[*frame].device)
        })?;
    }
    Ok(())
}
