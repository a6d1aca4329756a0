//! Turns branches and loops that go lane by lane into whole-array operations under masks, for when
//! their lanes do not fit in one kernel.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, CompareOp, Cond, Extreme, Pmap, ReduceOp, Scan, While};
use traxis_primitives::{
    Atom, Builder, DType, Graph, NamedAxis, Positions, Primitive, Scalar, Type,
};

use crate::{Map, vmap};

/// Builds `graph`, which describes one lane, for operands that start with axes of `lanes`.
fn over_lanes(
    builder: &mut Builder,
    graph: &Graph,
    lanes: &[usize],
    operands: &[Atom],
) -> Result<Vec<Atom>> {
    let (mut graph, types) = (graph.clone(), builder.types_of(operands));
    let out_axes = vec![Some(0); graph.outputs().len()];
    for (axis, &size) in lanes.iter().enumerate().rev() {
        let in_axes: Vec<_> =
            types.iter().map(|ty| (ty.shape[axis] == size).then_some(0)).collect();
        let map = Map {
            axis: &NamedAxis::new("", size),
            in_axes: &in_axes,
            out_axes: &out_axes,
            source: builder.source,
        };
        graph = vmap(&graph, &map)?;
    }
    let squeezed =
        operands.iter().zip(graph.input_types()).map(|(&x, ty)| builder.reshape(x, &ty.shape));
    let squeezed = squeezed.collect::<Result<Vec<_>>>()?;
    builder.inline(&graph, &squeezed)
}

/// Builds `graph` so that, unless the scalar `active` holds, it prints nothing and its loops end at
/// once. Its results are then of no use.
fn guarded(
    builder: &mut Builder,
    graph: &Graph,
    inputs: &[Atom],
    active: Atom,
) -> Result<Vec<Atom>> {
    builder.rewrite(graph, inputs, |builder, equation, operands| {
        let can_run_on =
            |primitive: &Primitive| matches!(primitive, Primitive::While(_) | Primitive::Print(_));
        if !equation.primitive.contains(&can_run_on) {
            return builder.apply(equation.primitive.clone(), operands);
        }
        // The same graph with the flag as its first input.
        let taking = |builder: &Builder, graph: &Graph, is_condition: bool| {
            builder.nested(
                [Type::scalar(DType::Bool)].into_iter().chain(graph.input_types()),
                |builder, inputs| {
                    let results = guarded(builder, graph, &inputs[1..], inputs[0])?;
                    if is_condition {
                        Ok(vec![builder.binary(BinaryOp::And, inputs[0], results[0])?])
                    } else {
                        Ok(results)
                    }
                },
            )
        };
        let (primitive, place, lanes): (Primitive, _, _) = match &equation.primitive {
            Primitive::Print(print) => {
                let holds = builder.binary(BinaryOp::And, operands[0], active)?;
                return builder.apply(print.clone(), &[&[holds], &operands[1..]].concat());
            }
            Primitive::Cond(cond) => {
                let branches = cond
                    .branches
                    .iter()
                    .map(|branch| taking(builder, branch, false))
                    .collect::<Result<_>>()?;
                (Cond { lanes: cond.lanes.clone(), branches }.into(), 1, cond.lanes.len())
            }
            Primitive::While(repeat) => {
                let (condition, body) = (
                    taking(builder, &repeat.condition, true)?,
                    taking(builder, &repeat.body, false)?,
                );
                let constants = repeat.constants + 1;
                (
                    While { lanes: repeat.lanes.clone(), constants, condition, body, ..**repeat }
                        .into(),
                    0,
                    repeat.lanes.len(),
                )
            }
            Primitive::Scan(scan) => (
                Scan {
                    constants: scan.constants + 1,
                    ..scan.with_body(taking(builder, &scan.body, false)?)
                }
                .into(),
                0,
                0,
            ),
            Primitive::Pmap(pmap) => {
                let in_axes = [&[None], &pmap.in_axes[..]].concat();
                (
                    Pmap { in_axes, ..pmap.with_body(taking(builder, &pmap.body, false)?) }.into(),
                    0,
                    0,
                )
            }
            Primitive::Custom(custom) => {
                return Ok(guarded(builder, &custom.body, operands, active)?.into());
            }
            other => return builder.apply(other.clone(), operands),
        };
        let flag = builder.full(&vec![1; lanes], active)?;
        builder.apply(primitive, &[&operands[..place], &[flag], &operands[place..]].concat())
    })
}

/// Builds a branch as all of its graphs, each guarded, and a choice among their results.
pub fn select_branches(builder: &mut Builder, cond: &Cond, operands: &[Atom]) -> Result<Vec<Atom>> {
    let types = [Type::scalar(DType::I32)].into_iter().chain(cond.branches[0].input_types());
    let one_lane = builder.nested(types, |builder, inputs| {
        let mut chosen: Vec<Atom> = Vec::new();
        for (number, branch) in cond.branches.iter().enumerate() {
            let active =
                builder.compare(CompareOp::Eq, inputs[0], Scalar::from(number as i32).into())?;
            let results = guarded(builder, branch, &inputs[1..], active)?;
            chosen =
                if number == 0 { results } else { choose(builder, active, &results, &chosen)? };
        }
        Ok(chosen)
    })?;
    over_lanes(builder, &one_lane, &cond.lanes, operands)
}

fn choose(
    builder: &mut Builder,
    condition: Atom,
    these: &[Atom],
    those: &[Atom],
) -> Result<Vec<Atom>> {
    these.iter().zip(those).map(|(&this, &that)| builder.select(condition, this, that)).collect()
}

/// The loop with no lanes that runs `turn` on the whole state while any lane's condition holds.
pub fn while_any(
    builder: &Builder,
    repeat: &While,
    operands: &[Atom],
    turn: impl FnOnce(&mut Builder, &[Atom]) -> Result<Vec<Atom>>,
) -> Result<While> {
    let condition = builder.nested(builder.types_of(operands), |builder, inputs| {
        let holds = over_lanes(builder, &repeat.condition, &repeat.lanes, inputs)?[0];
        let axes: Positions = (0..repeat.lanes.len()).collect();
        Ok(vec![builder.reduce(ReduceOp::Value(Extreme::Max), holds, &axes)?])
    })?;
    let body = builder.nested(builder.types_of(operands), turn)?;
    Ok(While { lanes: Default::default(), condition, body, ..*repeat })
}

/// The loop with no lanes that does what `repeat` does. Each lane carries a flag that says whether
/// it is still running, so that its condition is evaluated once for each turn.
pub fn mask_lanes(builder: &mut Builder, repeat: &While, operands: &[Atom]) -> Result<Vec<Atom>> {
    let types = || repeat.body.input_types().into_iter().chain([Type::scalar(DType::Bool)]);
    let turn = builder.nested(types(), |builder, inputs| {
        let (&active, values) = inputs.split_last().expect("the flag is last");
        let (constants, state) = values.split_at(repeat.constants);
        let next = guarded(builder, &repeat.body, values, active)?;
        let next = choose(builder, active, &next, state)?;
        let holds = guarded(builder, &repeat.condition, &[constants, &next].concat(), active)?[0];
        Ok([next, vec![builder.binary(BinaryOp::And, active, holds)?]].concat())
    })?;
    let flagged = While {
        condition: builder.nested(types(), |_, inputs| Ok(vec![inputs[inputs.len() - 1]]))?,
        ..repeat.clone()
    };
    let operands =
        [operands, &over_lanes(builder, &repeat.condition, &repeat.lanes, operands)?].concat();
    let masked = while_any(builder, &flagged, &operands, |builder, inputs| {
        over_lanes(builder, &turn, &repeat.lanes, inputs)
    })?;
    let mut results = builder.apply(masked, &operands)?.into_vec();
    results.pop();
    Ok(results)
}
