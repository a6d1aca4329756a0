//! Recovers a batched `while` from the loop that runs while any lane's condition holds and keeps
//! the state of finished lanes by selects.

use anyhow::{Result, bail, ensure};
use traxis_primitives::ops::{Assemble, Elementwise, Extreme, Movement, Reduce, ReduceOp, While};
use traxis_primitives::{
    Atom, Atoms, Axis, Builder, Graph, Positions, Primitive, Scalar, Shape, Type, Var,
};

use crate::simplify;

/// Builds `repeat` as a loop with lanes, if its lanes are its leading axes and are independent.
pub(super) fn recover(
    builder: &mut Builder,
    repeat: &While,
    operands: &[Atom],
) -> Result<Option<Atoms>> {
    let Some(batched) = with_lanes(builder, repeat) else { return Ok(None) };
    let shared = Shape::from_elem(1, batched.lanes.len());
    let widen = |&x: &Atom| match builder.type_of(x).shape {
        shape if shape.starts_with(&batched.lanes) => Ok(x),
        shape => builder.reshape(x, &[&shared[..], &shape].concat()),
    };
    let operands = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
    builder.apply(batched, &operands).map(Some)
}

fn with_lanes(builder: &Builder, repeat: &While) -> Option<While> {
    let any = repeat.condition.equations().last()?;
    let Primitive::Reduce(Reduce { op: ReduceOp::Value(Extreme::Max), .. }) = any.primitive else {
        return None;
    };
    let lanes = repeat.condition.type_of(any.inputs[0]).shape;
    let is_batched = |ty: &Type| ty.shape.starts_with(&lanes);
    let is_result = repeat.condition.outputs() == [any.outputs[0].into()];
    if !is_result || lanes.is_empty() || !any.primitive.named_axes().is_empty() {
        return None;
    }
    repeat.body.output_types().iter().all(is_batched).then_some(())?;

    // For one lane: its condition, then its next state.
    let strip =
        |ty: Type| if is_batched(&ty) { Type::new(ty.dtype, &ty.shape[lanes.len()..]) } else { ty };
    let both =
        builder.nested(repeat.body.input_types().into_iter().map(strip), |builder, inputs| {
            let types = repeat.body.input_types();
            let inputs: Vec<_> = inputs.iter().copied().zip(types.iter().map(is_batched)).collect();
            let holds =
                one_lane(builder, &repeat.condition, &lanes, &inputs, Some(any.outputs[0].into()))?;
            let next = one_lane(builder, &repeat.body, &lanes, &inputs, None)?;
            Ok([holds, next].concat())
        });
    let both = simplify(&both.ok()?).ok()?;
    let (&holds, next) = both.outputs().split_first()?;
    let is_masked = |(&next, &old): (&Atom, &Var)| {
        both.definition(next).is_some_and(|it| {
            it.primitive == Elementwise::Select.into()
                && [it.inputs[0], it.inputs[2]] == [holds, old.into()]
        })
    };
    next.iter().zip(&both.inputs()[repeat.constants..]).all(is_masked).then_some(())?;

    // The body runs only where the condition holds, so its selects fold away.
    let part = |is_body: bool| {
        let graph = builder.nested(both.input_types(), |builder, inputs| {
            let mut results = builder.rewrite(&both, inputs, |builder, equation, operands| {
                match is_body && equation.outputs.first().is_some_and(|&var| holds == var.into()) {
                    true => Ok(Atoms::from_elem(Scalar::from(true).into(), 1)),
                    false => builder.apply(equation.primitive.clone(), operands),
                }
            })?;
            let next = results.split_off(1);
            Ok(if is_body { next } else { results })
        });
        simplify(&graph.ok()?).ok()
    };
    Some(While { lanes: lanes.clone(), condition: part(false)?, body: part(true)?, ..*repeat })
}

/// Builds what `graph` computes in one lane, or fails if its lanes may interact. Each value comes
/// with whether it had the lanes as its leading axes. The equation that defines `skipped` stands
/// for its operand.
fn one_lane(
    builder: &mut Builder,
    graph: &Graph,
    lanes: &[usize],
    inputs: &[(Atom, bool)],
    skipped: Option<Atom>,
) -> Result<Vec<Atom>> {
    let results = builder.translate(
        graph,
        inputs,
        |x| (x.into(), false),
        |builder, equation, operands| {
            let atoms: Atoms = operands.iter().map(|x| x.0).collect();
            ensure!(!equation.primitive.has_effects(), "the lanes share an effect");
            if equation.outputs.first().map(|&var| var.into()) == skipped {
                return Ok(operands.to_vec());
            }
            let (primitive, is_batched) = match &equation.primitive {
                // What is the same in every lane serves as each lane's own.
                Primitive::Movement(Movement::Broadcast { shape, axes })
                    if !operands[0].1
                        && shape.starts_with(lanes)
                        && let Some(axes) = inner(axes, lanes) =>
                {
                    (Movement::Broadcast { shape: shape[lanes.len()..].into(), axes }.into(), true)
                }
                other if !operands.iter().any(|x| x.1) => (other.clone(), false),
                other => {
                    let has_lanes =
                        |&(x, is_batched): &_| is_batched || builder.type_of(x).rank() == 0;
                    let keeps_lanes =
                        equation.outputs.iter().all(|&var| graph[var].shape.starts_with(lanes));
                    match without_lanes(other, lanes) {
                        Some(primitive) if keeps_lanes && operands.iter().all(has_lanes) => {
                            (primitive, true)
                        }
                        _ => bail!("{} may mix the lanes", other.name()),
                    }
                }
            };
            Ok(builder.apply(primitive, &atoms)?.into_iter().map(|x| (x, is_batched)).collect())
        },
    )?;
    ensure!(results.iter().all(|x| x.1), "a result has no lanes");
    Ok(results.into_iter().map(|x| x.0).collect())
}

/// `axes` as one lane numbers them, if none of them is an axis of the lanes.
fn inner(axes: &[usize], lanes: &[usize]) -> Option<Positions> {
    axes.iter().map(|axis| axis.checked_sub(lanes.len())).collect()
}

/// What `primitive` does in each lane, given that its operands and result start with the lanes.
fn without_lanes(primitive: &Primitive, lanes: &[usize]) -> Option<Primitive> {
    let count = lanes.len();
    let in_place = |axes: &[usize]| {
        axes.iter().copied().take(count).eq(0..count).then(|| inner(&axes[count..], lanes))?
    };
    Some(match primitive {
        Primitive::Elementwise(_) => primitive.clone(),
        Primitive::Movement(Movement::Broadcast { shape, axes }) => {
            Movement::Broadcast { shape: shape.get(count..)?.into(), axes: in_place(axes)? }.into()
        }
        Primitive::Movement(Movement::Reshape { shape }) => {
            Movement::Reshape { shape: shape.get(count..)?.into() }.into()
        }
        Primitive::Movement(Movement::Transpose { permutation }) => {
            Movement::Transpose { permutation: in_place(permutation)? }.into()
        }
        Primitive::Movement(Movement::Slice { spans }) => {
            Movement::Slice { spans: spans[count..].into() }.into()
        }
        Primitive::Assemble(Assemble::Concatenate(axis)) => {
            Assemble::Concatenate(axis.checked_sub(count)?).into()
        }
        Primitive::Reduce(reduce) if primitive.named_axes().is_empty() => {
            let axes = inner(&reduce.positions(), lanes)?.into_iter().map(Axis::Position).collect();
            Reduce { op: reduce.op, axes }.into()
        }
        _ => return None,
    })
}
