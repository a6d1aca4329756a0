//! Runs the branches and loops that are neither kernels nor tapes.
//!
//! Under `pmap` each device follows its own predicate. Devices can part ways only where the nested
//! graphs have no collective, since a predicate that differs between them forbids one.

use anyhow::Result;
use smallvec::SmallVec;

use super::execute::{Compiled, Frame};
use super::{Device, Value, Values};
use crate::kernel::Slot;
use crate::plan::{Operand, Plan, Step};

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

/// `value` as the part of a loop's state that its body takes in `slot`.
fn as_planned(value: Value, (body, slot): (&Plan, Slot), device: Device) -> Result<Value> {
    if body.is_array(Operand::Slot(slot)) { dense(value, device) } else { Ok(value) }
}

impl Frame {
    /// The step's operands. The frame lets go of those it has no further use for, so that nested
    /// plans can update them in place.
    fn take_operands(&mut self, step: &Step) -> Result<Values> {
        let operands = step.inputs.iter().map(|&x| self.fetch(x).map(|()| self.get(x))).collect();
        self.release(step);
        operands
    }

    /// [`Self::take_operands`], with the state as the `body` of a loop takes it.
    #[cfg(feature = "cpu-jit")]
    pub(super) fn take_loop_operands(
        &mut self,
        step: &Step,
        constants: usize,
        body: &Plan,
    ) -> Result<Values> {
        let operands = self.take_operands(step)?.into_iter().zip(&body.inputs).enumerate();
        let planned = |(at, (value, &slot))| {
            if at < constants { Ok(value) } else { as_planned(value, (body, slot), self.device) }
        };
        operands.map(planned).collect()
    }

    pub(super) fn take_results(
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

/// Frames last from turn to turn, and keep the constants. The state waits in the body's.
pub(super) fn repeat(
    step: &Step,
    (constants, (untested, max_turns)): (usize, (usize, Option<usize>)),
    [condition, body]: &[Plan; 2],
    code: &[Compiled],
    frames: &mut [Frame],
) -> Result<()> {
    let state = &body.inputs[constants..];
    let hold = |frame: &mut Frame, values: &mut Values| {
        for (&slot, value) in state.iter().zip(values.drain(..)) {
            frame.values[slot.0] = Some(as_planned(value, (body, slot), frame.device)?);
        }
        anyhow::Ok(())
    };
    // For each device that is still going round: its frame outside, and those of the two plans.
    let (mut outer, mut tests, mut bodies) = (Vec::new(), Vec::new(), Vec::new());
    for (index, frame) in frames.iter_mut().enumerate() {
        let mut values = frame.take_operands(step)?;
        for (list, (plan, code)) in
            [&mut tests, &mut bodies].into_iter().zip([condition, body].iter().zip(code))
        {
            let mut inner = Frame { spares: Some(Vec::new()), ..code.frame(plan, frame.position) };
            let given = plan.inputs.iter().zip(&values[..constants]);
            given.for_each(|(slot, value)| inner.values[slot.0] = Some(value.clone()));
            list.push(inner);
        }
        values.drain(..constants);
        hold(&mut bodies[index], &mut values)?;
        outer.push(index);
    }
    let is_read = |slot: &Slot| {
        let inputs = condition.steps.iter().flat_map(|step| &step.inputs);
        inputs.chain(&condition.outputs).any(|x| x.slot() == Some(*slot))
    };
    let tested: Vec<_> =
        condition.inputs[constants..].iter().zip(state).filter(|x| is_read(x.0)).collect();
    let leftovers = [condition, body].map(|plan| {
        let results = plan.outputs.iter().filter_map(|x| x.slot());
        let own = results.filter(|slot| !plan.inputs.contains(slot));
        own.chain(plan.inputs[constants..].iter().copied()).collect::<Vec<_>>()
    });
    let mut next = Values::new();
    for turn in 0.. {
        let is_tested = turn >= untested;
        for (test, frame) in tests.iter_mut().zip(&bodies).filter(|_| is_tested) {
            tested.iter().for_each(|(to, from)| test.values[to.0] = frame.values[from.0].clone());
        }
        if is_tested {
            code[0].execute(condition, &mut tests)?;
        }
        if tests.len() > 1 {
            code[0].submit()?;
        }
        for place in (0..tests.len()).rev().filter(|_| is_tested) {
            let holds = number(&tests[place].get(condition.outputs[0]))? != 0;
            leftovers[0].iter().for_each(|&slot| tests[place].clear(slot));
            if !holds || max_turns == Some(turn) {
                let (_, mut frame) = (tests.remove(place), bodies.remove(place));
                let results = state.iter().filter_map(|slot| frame.values[slot.0].take());
                frames[outer.remove(place)].take_results(step, results)?;
            }
        }
        if bodies.is_empty() {
            break;
        }
        code[1].execute(body, &mut bodies)?;
        for frame in &mut bodies {
            frame.outputs(body, &mut next)?;
            leftovers[1].iter().for_each(|&slot| frame.clear(slot));
            hold(frame, &mut next)?;
        }
    }
    Ok(())
}
