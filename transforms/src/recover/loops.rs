//! Recovers the constants of a `while`, and the scan that it spells if it counts to a fixed limit.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, CompareOp, Coordinate, Elementwise, Scan, While};
use traxis_primitives::{
    Atom, Atoms, Builder, Equation, Graph, MAX_ELEMENTS, Primitive, Scalar, Var, VarMap,
};

use super::{lanes, rewrite, used_inputs, uses};
use crate::simplify;

/// `graph` with only these inputs and results, in this order. Any other input is its `operand` if
/// that is a literal, and must otherwise be unused.
fn rearranged(
    builder: &Builder,
    graph: &Graph,
    operands: &[Atom],
    inputs: &[usize],
    outputs: &[usize],
) -> Result<Graph> {
    let types = graph.input_types();
    simplify(&builder.nested(inputs.iter().map(|&at| types[at].clone()), |builder, given| {
        let mut all = Vec::new();
        for (operand, ty) in operands.iter().zip(&types) {
            let literal = operand.literal().filter(|x| x.dtype() == ty.dtype);
            all.push(builder.full(&ty.shape, literal.unwrap_or(Scalar::zero(ty.dtype)))?);
        }
        inputs.iter().zip(given).for_each(|(&at, &x)| all[at] = x);
        Ok(pick(&builder.inline(graph, &all)?, outputs))
    })?)
}

fn pick<T: Copy>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&at| items[at]).collect()
}

/// Builds what `repeat`, which has no lanes and no bound, computes.
pub(super) fn recover(builder: &mut Builder, repeat: &While, operands: &[Atom]) -> Result<Atoms> {
    let While { constants, body, .. } = repeat;
    let changes = |&at: &usize| {
        at >= *constants && body.outputs()[at - constants] != body.inputs()[at].into()
    };
    let (state, mut fixed): (Vec<_>, Vec<_>) = (0..operands.len()).partition(changes);
    fixed.retain(|&at| operands[at].var().is_some());
    let inputs = [&fixed[..], &state].concat();
    let outputs: Vec<_> = state.iter().map(|at| at - constants).collect();
    let narrow = While {
        constants: fixed.len(),
        condition: rewrite(&rearranged(builder, &repeat.condition, operands, &inputs, &[0])?)?,
        body: simplify(&rewrite(&rearranged(builder, body, operands, &inputs, &outputs)?)?)?,
        ..repeat.clone()
    };
    let given = pick(operands, &inputs);
    let finals = if let Some(count) = Count::of(&narrow, &given) {
        count.scan(builder, &narrow, &given)?
    } else if let Some(batched) = lanes::recover(builder, &narrow, &given)? {
        batched
    } else {
        builder.apply(narrow, &given)?
    };
    let mut results = Atoms::from_slice(&operands[*constants..]);
    outputs.into_iter().zip(finals).for_each(|(at, x)| results[at] = x);
    Ok(results)
}

/// The values in the first turn and the last of an integer that changes by the same amount in each.
type Trend = [i128; 2];

/// How a loop counts its turns.
struct Count {
    /// The position of the counter among the operands.
    counter: usize,
    limit: Scalar,
    length: usize,
    trends: VarMap<Option<Trend>>,
}

/// An equation that reads or writes, in each turn, that turn's slice of an operand of the loop.
struct Slice {
    result: Var,
    operand: usize,
    axis: usize,
}

fn trend_of(trends: &VarMap<Option<Trend>>, x: Atom) -> Option<Trend> {
    match x {
        Atom::Var(var) => trends[var],
        Atom::Literal(x) => (!x.dtype().is_float()).then(|| [x.to_i128(); 2]),
    }
}

/// The trend of an equation's result, from those of its operands.
fn follow(graph: &Graph, equation: &Equation, trends: &VarMap<Option<Trend>>) -> Option<Trend> {
    let Primitive::Elementwise(op) = equation.primitive else { return None };
    let x: Vec<Trend> =
        equation.inputs.iter().map(|&x| trend_of(trends, x)).collect::<Option<_>>()?;
    // Two trends that are in one order at both ends are in that order throughout.
    let less = |x: Trend, y: Trend| (x[0] < y[0], x[1] < y[1]);
    let at_most = |x: Trend, y: Trend| less(y, x) == (false, false);
    let trend = match op {
        Elementwise::Compare(CompareOp::Lt) => {
            let (first, last) = less(x[0], x[1]);
            return (first == last).then_some([first.into(); 2]);
        }
        Elementwise::Select => x[if x[0][0] != 0 { 1 } else { 2 }],
        Elementwise::Convert(_) => x[0],
        Elementwise::Binary(BinaryOp::Add) => [0, 1].map(|end| x[0][end] + x[1][end]),
        Elementwise::Binary(BinaryOp::Sub) => [0, 1].map(|end| x[0][end] - x[1][end]),
        Elementwise::Binary(BinaryOp::Min) if at_most(x[0], x[1]) => x[0],
        Elementwise::Binary(BinaryOp::Max) if at_most(x[1], x[0]) => x[0],
        _ => return None,
    };
    trend.iter().all(|&end| graph[equation.outputs[0]].dtype.holds(end)).then_some(trend)
}

/// The axis along which `coordinates` take one slice at an index, keeping the other axes whole.
fn sliced_axis(coordinates: &[Coordinate], space: &[usize]) -> Option<usize> {
    let axis = coordinates.iter().position(|it| it.is_indexed())?;
    let mut window: Vec<_> = (0..space.len()).map(Coordinate::Along).collect();
    if space.get(axis) == Some(&1) {
        window[axis] = Coordinate::Window(axis);
    }
    let is_slice = axis <= space.len() && coordinates == Coordinate::slice(space.len(), axis);
    (is_slice || coordinates == window).then_some(axis)
}

impl Count {
    /// For a loop that adds one to a counter until it reaches a constant.
    fn of(repeat: &While, operands: &[Atom]) -> Option<Self> {
        let While { condition, body, .. } = repeat;
        let [test] = condition.equations() else { return None };
        let [Atom::Var(var), Atom::Literal(limit)] = test.inputs[..] else { return None };
        let counter = condition.inputs().iter().position(|&input| input == var)?;
        let next = body.outputs()[counter.checked_sub(repeat.constants)?];
        if test.primitive != CompareOp::Lt.into() || !limit.dtype().is_integer() {
            return None;
        }
        let (start, end) = (operands[counter].literal()?.to_i128(), limit.to_i128());
        let length = u64::try_from(end - start).ok().filter(|n| (1..=MAX_ELEMENTS).contains(n))?;
        let mut trends = VarMap::new(body, None);
        trends[body.inputs()[counter]] = Some([start, end - 1]);
        for equation in body.equations() {
            let trend = follow(body, equation, &trends);
            trends.define(&equation.outputs, trend);
        }
        let counts = trend_of(&trends, next) == Some([start + 1, end]);
        counts.then_some(Self { counter, limit, length: length as usize, trends })
    }

    /// The reads from constants and the writes to state whose index has the trend `wanted`.
    fn slices(&self, repeat: &While, wanted: Trend) -> (Vec<Slice>, Vec<Slice>) {
        let (body, uses) = (&repeat.body, uses(&repeat.body));
        let slice = |equation: &Equation| {
            let (axis, index, is_read) = match (&equation.primitive, &equation.inputs[..]) {
                (Primitive::Gather(op), &[_, index]) => {
                    (sliced_axis(&op.coordinates, &op.space)?, index, true)
                }
                (Primitive::Scatter(op), &[_, update, index]) if op.op.is_none() => {
                    (sliced_axis(&op.coordinates, &body.type_of(update).shape)?, index, false)
                }
                _ => return None,
            };
            let (array, result) = (equation.inputs[0].var()?, equation.outputs[0]);
            let operand = body.inputs().iter().position(|&input| input == array)?;
            let is_private = match operand.checked_sub(repeat.constants) {
                None => is_read,
                Some(at) => {
                    !is_read
                        && uses[array] == 1
                        && uses[result] == 1
                        && body.outputs()[at] == result.into()
                }
            };
            let is_in_step = body[array].shape[axis] == self.length
                && trend_of(&self.trends, index) == Some(wanted);
            (is_private && is_in_step).then_some(Slice { result, operand, axis })
        };
        body.equations().iter().filter_map(slice).partition(|it| it.operand < repeat.constants)
    }

    /// Builds the loop as a scan, and gives its final state.
    fn scan(&self, builder: &mut Builder, repeat: &While, operands: &[Atom]) -> Result<Atoms> {
        let (While { constants, body, .. }, last) = (repeat, self.length as i128 - 1);
        let forward = self.slices(repeat, [0, last]);
        let backward = self.slices(repeat, [last, 0]);
        let reverse = backward.0.len() + backward.1.len() > forward.0.len() + forward.1.len();
        let (reads, writes) = if reverse { backward } else { forward };

        // One turn, which also takes the slices that it read, and gives those that it wrote.
        let types = body.input_types();
        let slice_type = |slice: &Slice| types[slice.operand].without_axis(slice.axis);
        let all_types = types.iter().cloned().chain(reads.iter().map(slice_type));
        let turn = builder.nested(all_types, |builder, inputs| {
            builder.rewrite(body, inputs, |builder, equation, operands| {
                let is = |slice: &Slice| equation.outputs[..] == [slice.result];
                let (x, ty) = match (reads.iter().position(is), writes.iter().position(is)) {
                    (Some(at), _) => (inputs[types.len() + at], body[reads[at].result].clone()),
                    (_, Some(at)) => (operands[1], slice_type(&writes[at])),
                    _ => return builder.apply(equation.primitive.clone(), operands),
                };
                Ok([builder.reshape(x, &ty.shape)?].into_iter().collect())
            })
        })?;
        let operands =
            [operands, &reads.iter().map(|it| operands[it.operand]).collect::<Vec<_>>()].concat();

        let is_written = |at: usize| writes.iter().any(|it| it.operand == at);
        let results = |state: &[usize]| -> Vec<usize> {
            state
                .iter()
                .copied()
                .chain(writes.iter().map(|it| it.operand))
                .map(|at| at - constants)
                .collect()
        };
        let mut state: Vec<_> =
            (*constants..types.len()).filter(|&at| at != self.counter && !is_written(at)).collect();
        let everything = Vec::from_iter(0..operands.len());
        let used =
            used_inputs(&rearranged(builder, &turn, &operands, &everything, &results(&state))?);
        state.extend(used[self.counter].then_some(self.counter));
        let fixed: Vec<_> = (0..*constants).filter(|&at| used[at]).collect();
        let (inputs, outputs) =
            ([&fixed, &state, &everything[types.len()..]].concat(), results(&state));
        let scan = Scan {
            length: self.length,
            reverse,
            constants: fixed.len(),
            in_axes: reads.iter().map(|it| it.axis).collect(),
            out_axes: writes.iter().map(|it| it.axis).collect(),
            body: rearranged(builder, &turn, &operands, &inputs, &outputs)?,
        };
        let mut finals = Atoms::from_elem(self.limit.into(), body.outputs().len());
        for (at, x) in outputs.into_iter().zip(builder.apply(scan, &pick(&operands, &inputs))?) {
            finals[at] = x;
        }
        Ok(finals)
    }
}
