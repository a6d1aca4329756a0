//! Partial evaluation: separates the part of a graph that depends on its *unknown* inputs from the
//! part that does not. The known values that the first part needs are its *residuals*.
//!
//! A scan stacks its residuals. A branch, a `pmap` and a checkpoint save only their operands, and
//! recompute the rest when they are transposed.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use traxis_primitives::ops::{Cond, Custom, CustomRule, Movement, Pmap, Scan, While};
use traxis_primitives::{Atom, Atoms, Builder, Graph, Primitive, Source, Var};

use super::{is_adjoint, merge, partition};
use crate::dead_code::{in_any, prune, select};

pub(super) struct Split {
    /// From the known inputs to the known results, then the residuals.
    pub known: Graph,
    /// From the residuals, then the unknown inputs, to the unknown results.
    pub unknown: Graph,
    pub are_unknown: Vec<bool>,
}

#[derive(Clone, Copy)]
enum Value {
    Known(Atom),
    Unknown(Atom),
}

struct Splitter {
    known: Builder,
    unknown: Builder,
    /// What stands for each known value in the unknown graph.
    imported: FxHashMap<Var, Atom>,
    residuals: Vec<Atom>,
    /// The known values that are computed again instead of saved.
    recomputed: FxHashSet<Var>,
    /// The known values that depend on invariant inputs alone.
    invariant: FxHashSet<Var>,
}

/// Splits `graph`. Results that `force` marks are unknown even if they need not be. What depends
/// only on the inputs that `invariant` marks is recomputed, so that a scan does not stack it.
pub(super) fn split(
    graph: &Graph,
    unknown: &[bool],
    force: &[bool],
    invariant: &[bool],
) -> Result<Split> {
    let new = || Builder::new(Source::caller());
    let mut splitter = Splitter {
        known: new(),
        unknown: new(),
        imported: Default::default(),
        residuals: Vec::new(),
        recomputed: Default::default(),
        invariant: Default::default(),
    };
    let input = |(index, ty)| match unknown[index] {
        true => Value::Unknown(splitter.unknown.input(ty)),
        false => {
            let input = splitter.known.input(ty);
            splitter.invariant.extend(input.var().filter(|_| invariant.get(index) == Some(&true)));
            Value::Known(input)
        }
    };
    let inputs: Vec<Value> = graph.input_types().into_iter().enumerate().map(input).collect();
    let results = splitter.inline(graph, &inputs)?;
    let is_unknown = |(index, x): (usize, &Value)| {
        matches!(x, Value::Unknown(_)) || force.get(index) == Some(&true)
    };
    let are_unknown: Vec<bool> = results.iter().enumerate().map(is_unknown).collect();
    let (known, unknown) = partition(&results, &are_unknown);
    let unknown = splitter.import_all(&unknown)?;
    let Splitter { residuals, known: first, unknown: second, .. } = splitter;
    let unknown = second.finish(unknown).rotate_inputs(residuals.len());
    Ok(Split {
        known: first.finish(atoms(&known).into_iter().chain(residuals)),
        unknown,
        are_unknown,
    })
}

fn atoms(values: &[Value]) -> Vec<Atom> {
    values.iter().map(|(Value::Known(atom) | Value::Unknown(atom))| *atom).collect()
}

/// The results of a split graph that are not `unknown`, from its known inputs.
fn known_part(parts: &Split, unknown: &[bool]) -> Result<Graph> {
    let wanted = partition(unknown, &parts.are_unknown).0.into_iter().map(|is_unknown| !is_unknown);
    let count = parts.known.outputs().len();
    prune(&parts.known, &Vec::from_iter(wanted.chain(std::iter::repeat(false)).take(count)))
}

/// `graph` without its effects, which have happened once already.
fn silent(graph: &Graph) -> Result<Graph> {
    graph.rewritten(|builder, equation, operands| match &equation.primitive {
        Primitive::Print(_) => Ok(Atoms::new()),
        other => builder.apply(other.map_graphs(silent)?, operands),
    })
}

/// Splits the body of a loop. A part of the state, which is at `state` among the inputs, is unknown
/// if it ever becomes so, which `unknown` is updated to say.
fn split_body(body: &Graph, unknown: &mut [bool], state: std::ops::Range<usize>) -> Result<Split> {
    loop {
        let parts = split(body, unknown, &unknown[state.clone()], &vec![true; state.start])?;
        if parts.are_unknown.starts_with(&unknown[state.clone()]) {
            return Ok(parts);
        }
        unknown[state.clone()].copy_from_slice(&parts.are_unknown[..state.len()]);
    }
}

impl Splitter {
    fn inline(&mut self, graph: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        Builder::new(Source::caller()).translate(
            graph,
            inputs,
            |x| Value::Known(x.into()),
            |_, equation, operands| {
                (self.known.source, self.unknown.source) = (equation.source, equation.source);
                self.apply(&equation.primitive, operands)
            },
        )
    }

    /// What stands for `x` in the unknown graph.
    fn import(&mut self, x: Value) -> Result<Atom> {
        let Value::Known(Atom::Var(root)) = x else { return Ok(atoms(&[x])[0]) };
        let mut stack = vec![root];
        while let Some(&var) = stack.last() {
            let equation = self
                .recomputed
                .get(&var)
                .and_then(|&var| self.known.graph().definition(var.into()));
            let mut operands =
                equation.iter().flat_map(|equation| &equation.inputs).filter_map(|x| x.var());
            if self.imported.contains_key(&var) {
                stack.pop();
            } else if let Some(operand) =
                operands.find(|operand| !self.imported.contains_key(operand))
            {
                stack.push(operand);
            } else if let Some(equation) = equation {
                let operands: Atoms = equation
                    .inputs
                    .iter()
                    .map(|&x| x.var().map_or(x, |var| self.imported[&var]))
                    .collect();
                self.imported.extend(
                    equation
                        .outputs
                        .iter()
                        .copied()
                        .zip(self.unknown.apply(equation.primitive.clone(), &operands)?),
                );
            } else {
                self.imported.insert(var, self.unknown.input(self.known.type_of(var.into())));
                self.residuals.push(var.into());
            }
        }
        Ok(self.imported[&root])
    }

    fn import_all(&mut self, values: &[Value]) -> Result<Vec<Atom>> {
        values.iter().map(|&x| self.import(x)).collect()
    }

    fn known(&mut self, primitive: impl Into<Primitive>, operands: &[Value]) -> Result<Vec<Value>> {
        let (primitive, operands) = (primitive.into(), atoms(operands));
        let vars = || operands.iter().filter_map(|x| x.var());
        let is_invariant = !self.invariant.is_empty()
            && !primitive.has_effects()
            && vars().all(|var| self.invariant.contains(&var));
        let is_free = matches!(
            primitive,
            Primitive::Iota { .. }
                | Primitive::Movement(
                    Movement::Broadcast { .. }
                        | Movement::Windows { .. }
                        | Movement::Reshape { .. }
                        | Movement::Transpose { .. }
                )
        );
        let results = self.known.apply(primitive, &operands)?;
        for var in results.iter().filter_map(|x| x.var()) {
            self.invariant.extend(is_invariant.then_some(var));
            self.recomputed.extend((is_invariant || is_free).then_some(var));
        }
        Ok(results.into_iter().map(Value::Known).collect())
    }

    fn unknown(
        &mut self,
        primitive: impl Into<Primitive>,
        operands: &[Value],
    ) -> Result<Vec<Value>> {
        let operands = self.import_all(operands)?;
        Ok(self.unknown.apply(primitive, &operands)?.into_iter().map(Value::Unknown).collect())
    }

    fn apply(&mut self, primitive: &Primitive, operands: &[Value]) -> Result<Vec<Value>> {
        let mut unknown: Vec<bool> =
            operands.iter().map(|x| matches!(x, Value::Unknown(_))).collect();
        // An adjoint cannot run, so it is never known.
        if !unknown.contains(&true) && !is_adjoint(primitive) {
            return self.known(primitive.clone(), operands);
        }
        let rest = |graph: &Graph, results: &[bool]| prune(&silent(graph)?, results);
        // The primitive for the known results and operands, and that for the unknown results.
        let (first, second, results): (Primitive, Primitive, _) = match primitive {
            Primitive::Scan(scan) => return self.scan(scan, operands, unknown),
            Primitive::Cond(cond) if !unknown[0] => {
                // Each branch is split once, or nested ones would take exponential time.
                let parts = cond.branches.iter().map(|it| split(it, &unknown[1..], &[], &[]));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                let results = in_any(parts.iter().map(|it| &it.are_unknown));
                let with = |branches: Result<Vec<Graph>>| {
                    branches.map(|branches| Cond { lanes: cond.lanes.clone(), branches }.into())
                };
                (
                    with(parts.iter().map(|it| known_part(it, &results)).collect())?,
                    with(cond.branches.iter().map(|it| rest(it, &results)).collect())?,
                    results,
                )
            }
            Primitive::Pmap(pmap) => {
                let parts = split(&pmap.body, &unknown, &[], &[])?;
                let (known_axes, unknown_axes) = partition(&pmap.out_axes, &parts.are_unknown);
                let first = Pmap {
                    in_axes: partition(&pmap.in_axes, &unknown).0,
                    out_axes: known_axes,
                    ..pmap.with_body(known_part(&parts, &parts.are_unknown)?)
                };
                (
                    first.into(),
                    Pmap {
                        out_axes: unknown_axes,
                        ..pmap.with_body(rest(&pmap.body, &parts.are_unknown)?)
                    }
                    .into(),
                    parts.are_unknown,
                )
            }
            Primitive::While(repeat) => {
                let parts =
                    split_body(&repeat.body, &mut unknown, repeat.constants..operands.len())?;
                let condition = split(&repeat.condition, &unknown, &[], &[])?;
                let whole = self.unknown(primitive.map_graphs(silent)?, operands)?;
                if condition.are_unknown[0] {
                    return Ok(whole);
                }
                let constants =
                    unknown[..repeat.constants].iter().filter(|is_unknown| !**is_unknown).count();
                let first = While {
                    lanes: repeat.lanes.clone(),
                    constants,
                    condition: known_part(&condition, &[false])?,
                    body: known_part(&parts, &parts.are_unknown)?,
                    ..**repeat
                };
                let known = self.known(first, &partition(operands, &unknown).0)?;
                return Ok(merge(&parts.are_unknown, known, select(&whole, &parts.are_unknown)));
            }
            Primitive::Custom(custom) => match custom.rule {
                CustomRule::Checkpoint | CustomRule::Recompute => {
                    let parts = split(&custom.body, &unknown, &[], &[])?;
                    let first = Custom {
                        body: known_part(&parts, &parts.are_unknown)?,
                        rule: custom.rule.clone(),
                    };
                    (
                        first.into(),
                        Custom {
                            body: rest(&custom.body, &parts.are_unknown)?,
                            rule: CustomRule::Recompute,
                        }
                        .into(),
                        parts.are_unknown,
                    )
                }
                CustomRule::Adjoint(_) => return self.unknown(primitive.clone(), operands),
                _ => return self.inline(&custom.body, operands),
            },
            _ => return self.unknown(primitive.clone(), operands),
        };
        let known = self.known(first, &partition(operands, &unknown).0)?;
        Ok(merge(&results, known, self.unknown(second, operands)?))
    }

    /// Two scans, of which the first stacks the residuals that the second takes as inputs. A
    /// residual that is a constant or an input of the loop is passed on as it is.
    fn scan(
        &mut self,
        scan: &Scan,
        operands: &[Value],
        mut unknown: Vec<bool>,
    ) -> Result<Vec<Value>> {
        let (state, inputs) = (scan.constants, scan.constants + scan.carries());
        let parts = split_body(&scan.body, &mut unknown, state..inputs)?;
        let group =
            |range: std::ops::Range<usize>| partition(&operands[range.clone()], &unknown[range]);
        let (constants, carried, sliced) =
            (group(0..state), group(state..inputs), group(inputs..operands.len()));
        let (in_axes, out_axes) = (
            partition(&scan.in_axes, &unknown[inputs..]),
            partition(&scan.out_axes, &parts.are_unknown[scan.carries()..]),
        );

        let results = carried.0.len() + out_axes.0.len();
        let residuals = &parts.known.outputs()[results..];
        let first = Scan {
            constants: constants.0.len(),
            in_axes: in_axes.0.clone(),
            out_axes: [out_axes.0, vec![0; residuals.len()]].concat(),
            ..scan.with_body(parts.known.clone())
        };
        let mut known = self.known(first, &[&constants.0[..], &carried.0, &sliced.0].concat())?;

        // Each residual's operand, and its axis unless it is a constant.
        let input = |x: Atom| parts.known.inputs().binary_search(&x.var()?).ok();
        let source = |(&residual, stack): (&Atom, Value)| match input(residual) {
            Some(input) if input < constants.0.len() => (constants.0[input], None),
            Some(input) if input >= constants.0.len() + carried.0.len() => {
                let input = input - constants.0.len() - carried.0.len();
                (sliced.0[input], Some(in_axes.0[input]))
            }
            _ => (stack, Some(0)),
        };
        let (saved, axes): (Vec<Value>, Vec<Option<usize>>) =
            residuals.iter().zip(known.split_off(results)).map(source).unzip();
        let are_sliced: Vec<bool> = axes.iter().map(Option::is_some).collect();
        let (types, (saved_constants, saved_slices)) =
            (parts.unknown.input_types(), partition(&saved, &are_sliced));
        let (constant_types, slice_types) = partition(&types[..saved.len()], &are_sliced);
        let body = self.unknown.nested(
            [&constant_types[..], &types[saved.len()..], &slice_types].concat(),
            |builder, x| {
                let (own, slices) = x[constant_types.len()..].split_at(types.len() - saved.len());
                let residuals = merge(
                    &are_sliced,
                    x[..constant_types.len()].iter().copied(),
                    slices.iter().copied(),
                );
                builder.inline(&parts.unknown, &[&residuals, own].concat())
            },
        )?;
        let second = Scan {
            constants: saved_constants.len() + constants.1.len(),
            in_axes: in_axes.1.into_iter().chain(axes.into_iter().flatten()).collect(),
            out_axes: out_axes.1,
            ..scan.with_body(body)
        };
        let unknown = self.unknown(
            second,
            &[saved_constants, constants.1, carried.1, sliced.1, saved_slices].concat(),
        )?;
        Ok(merge(&parts.are_unknown, known, unknown))
    }
}
