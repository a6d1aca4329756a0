//! Branches and loops, whose bodies are nested graphs.
//!
//! When a map's lanes disagree on a predicate, the equation gains *lanes*: leading axes on every
//! operand and result, with extent 1 on an operand that they share. Its graphs still describe one
//! lane, and each lane takes its own branch or number of turns. So lanes are plainly independent,
//! and one that is not running does nothing at all.

use anyhow::{Result, bail, ensure};

use crate::interpreter::{Lanes, PerLane};
use crate::{DType, Graph, Shape, Tensor, Tuple, Type, Types};

/// Runs the branch that its first operand, an i32 in range, chooses, on the other operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cond {
    /// The extents of the lanes, which are the shape of the first operand.
    pub lanes: Shape,
    /// All of one signature.
    pub branches: Vec<Graph>,
}

/// Replaces a state by `body` of it while `condition` holds. Both take all the operands: the
/// constants, then the state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct While {
    /// The extents of the lanes, which the state has in full.
    pub lanes: Shape,
    /// How many leading operands are constants.
    pub constants: usize,
    /// Stops the loop after this many turns, if it has not stopped already.
    pub max_turns: Option<usize>,
    /// Gives one bool.
    pub condition: Graph,
    /// Gives the next state.
    pub body: Graph,
}

/// A loop of fixed length that takes one slice of its inputs and gives one of its outputs in each
/// turn. The operands are constants, state and inputs; the results are state and outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// The number of turns.
    pub length: usize,
    /// Whether it starts from the last slice.
    pub reverse: bool,
    /// How many leading operands are constants.
    pub constants: usize,
    /// The axis along which each input is sliced.
    pub in_axes: Vec<usize>,
    /// The axis along which each output is stacked.
    pub out_axes: Vec<usize>,
    /// One turn.
    pub body: Graph,
}

pub(crate) fn lanes_parameter(lanes: &[usize]) -> String {
    if lanes.is_empty() { String::new() } else { format!("lanes={}", Tuple(lanes)) }
}

/// The types that one lane sees.
pub(super) fn lane_types(lanes: &[usize], operands: &[Type]) -> Result<Vec<Type>> {
    let strip = |x: &Type| {
        let fits = x.rank() >= lanes.len()
            && x.shape.iter().zip(lanes).all(|(&n, &lanes)| n == lanes || n == 1);
        ensure!(fits, "{x} does not start with the lanes {lanes:?}");
        Ok(Type::new(x.dtype, &x.shape[lanes.len()..]))
    };
    operands.iter().map(strip).collect()
}

fn with_lanes(lanes: &[usize], types: Vec<Type>) -> Types {
    types
        .into_iter()
        .map(|ty| Type { shape: lanes.iter().chain(&ty.shape).copied().collect(), ..ty })
        .collect()
}

fn check_signature(graph: &Graph, inputs: &[Type], outputs: &[Type]) -> Result<()> {
    let (takes, gives) = (graph.input_types(), graph.output_types());
    ensure!(takes == inputs, "a nested graph takes {}, not {}", Tuple(&takes), Tuple(inputs));
    ensure!(gives == outputs, "a nested graph gives {}, not {}", Tuple(&gives), Tuple(outputs));
    Ok(())
}

impl Cond {
    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let ([index, rest @ ..], [first, ..]) = (operands, &self.branches[..]) else {
            bail!("cond needs an index and a branch")
        };
        ensure!(*index == Type::new(DType::I32, &self.lanes), "cond cannot choose by {index}");
        let (inputs, outputs) = (lane_types(&self.lanes, rest)?, first.output_types());
        self.branches.iter().try_for_each(|branch| check_signature(branch, &inputs, &outputs))?;
        Ok(with_lanes(&self.lanes, outputs))
    }

    pub(crate) fn evaluate(
        &self,
        outer: &Lanes,
        operands: &PerLane,
        types: &[Type],
    ) -> Result<PerLane> {
        outer.divided(&self.lanes, operands, types, |lanes, operands| {
            let mut results = vec![Vec::new(); lanes.count()];
            for (number, branch) in self.branches.iter().enumerate() {
                let chosen: Vec<usize> = (0..lanes.count())
                    .filter(|&lane| operands[lane][0].at(&[]).to_i128() == number as i128)
                    .collect();
                let outputs = lanes.subset(&chosen).run(
                    branch,
                    chosen.iter().map(|&lane| operands[lane][1..].to_vec()).collect(),
                )?;
                chosen.into_iter().zip(outputs).for_each(|(lane, outputs)| results[lane] = outputs);
            }
            Ok(results)
        })
    }
}

impl While {
    pub(crate) fn parameters(&self) -> String {
        let bound = self.max_turns.map(|turns| format!(" max_turns={turns}")).unwrap_or_default();
        format!("constants={}{bound} {}", self.constants, lanes_parameter(&self.lanes))
            .trim_end()
            .into()
    }

    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let inputs = lane_types(&self.lanes, operands)?;
        check_signature(&self.condition, &inputs, &[Type::scalar(DType::Bool)])?;
        check_signature(&self.body, &inputs, &inputs[self.constants..])?;
        let state = with_lanes(&self.lanes, self.body.output_types());
        ensure!(state[..] == operands[self.constants..], "every lane of while needs its own state");
        Ok(state)
    }

    pub(crate) fn evaluate(
        &self,
        outer: &Lanes,
        operands: &PerLane,
        types: &[Type],
    ) -> Result<PerLane> {
        outer.divided(&self.lanes, operands, types, |lanes, mut values| {
            let mut running: Vec<usize> = (0..lanes.count()).collect();
            for _ in 0..self.max_turns.unwrap_or(usize::MAX) {
                let run = |graph, running: &[usize]| {
                    lanes
                        .subset(running)
                        .run(graph, running.iter().map(|&lane| values[lane].clone()).collect())
                };
                let mut holds = run(&self.condition, &running)?.into_iter();
                running.retain(|_| holds.next().is_some_and(|holds| holds[0].at(&[]).bits() != 0));
                if running.is_empty() {
                    break;
                }
                for (&lane, state) in running.iter().zip(run(&self.body, &running)?) {
                    values[lane].splice(self.constants.., state);
                }
            }
            Ok(values.into_iter().map(|mut all| all.split_off(self.constants)).collect())
        })
    }
}

impl Scan {
    /// How many arrays the state has.
    pub fn carries(&self) -> usize {
        self.body.outputs().len() - self.out_axes.len()
    }

    /// The same loop with another body.
    pub fn with_body(&self, body: Graph) -> Self {
        Self { in_axes: self.in_axes.clone(), out_axes: self.out_axes.clone(), body, ..*self }
    }

    pub(crate) fn parameters(&self) -> String {
        let Self { length, reverse, constants, .. } = self;
        let (in_axes, out_axes) = (Tuple(&self.in_axes), Tuple(&self.out_axes));
        format!(
            "length={length} reverse={reverse} constants={constants} in_axes={in_axes} out_axes={out_axes}"
        )
    }

    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let stacked = |mut types: Vec<Type>, axes: &[usize]| {
            for (ty, &axis) in types.iter_mut().rev().zip(axes.iter().rev()) {
                ensure!(axis <= ty.rank(), "axis {axis} is out of range for a stack of {ty}");
                *ty = ty.with_axis(axis, self.length);
            }
            Ok(types)
        };
        let (inputs, outputs) = (
            stacked(self.body.input_types(), &self.in_axes)?,
            stacked(self.body.output_types(), &self.out_axes)?,
        );
        ensure!(inputs == operands, "scan takes {}, not {}", Tuple(&inputs), Tuple(operands));
        let state = inputs.get(self.constants..inputs.len() - self.in_axes.len());
        ensure!(
            state == Some(&outputs[..self.carries()]),
            "the body of scan changes the type of its state"
        );
        Ok(outputs.into())
    }

    pub(crate) fn evaluate(
        &self,
        lanes: &Lanes,
        operands: &PerLane,
        types: &[Type],
    ) -> Result<PerLane> {
        let (carries, inputs) = (self.carries(), self.constants + self.carries());
        let mut states: PerLane =
            operands.iter().map(|x| x[self.constants..inputs].to_vec()).collect();
        let mut slices = vec![vec![Vec::new(); self.out_axes.len()]; lanes.count()];
        for turn in 0..self.length {
            let at = if self.reverse { self.length - 1 - turn } else { turn };
            let arguments = |(all, state): (&Vec<Tensor>, Vec<Tensor>)| {
                let sliced = all[inputs..]
                    .iter()
                    .zip(&self.in_axes)
                    .map(|(x, &axis)| x.index_axis(axis, at));
                all[..self.constants].iter().cloned().chain(state).chain(sliced).collect()
            };
            states = lanes.run(&self.body, operands.iter().zip(states).map(arguments).collect())?;
            for (results, slices) in states.iter_mut().zip(&mut slices) {
                slices
                    .iter_mut()
                    .zip(results.drain(carries..))
                    .for_each(|(slices, slice)| slices.push(slice));
            }
        }
        for (results, slices) in states.iter_mut().zip(slices) {
            for ((mut slices, &axis), ty) in
                slices.into_iter().zip(&self.out_axes).zip(&types[carries..])
            {
                if self.reverse {
                    slices.reverse();
                }
                results.push(Tensor::stack(ty, axis, &slices));
            }
        }
        Ok(states)
    }
}
