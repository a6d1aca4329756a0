//! The forward rules of primitives with nested graphs. Each is the same primitive on values that
//! are *packed*: every one followed by its tangent, if it has one.

use anyhow::Result;
use traxis_primitives::ops::{Cond, Custom, CustomRule, Pmap, Scan, While};
use traxis_primitives::{Atom, Builder, Graph, Primitive};

use super::forward::{self, Dual, primals};
use crate::dead_code::in_any;

fn activity(duals: &[Dual]) -> Vec<bool> {
    duals.iter().map(|x| x.tangent.is_some()).collect()
}

/// `items` with those that are active twice over.
fn doubled<T: Clone>(items: &[T], active: &[bool]) -> Vec<T> {
    items
        .iter()
        .zip(active)
        .flat_map(|(item, &is_active)| vec![item.clone(); 1 + usize::from(is_active)])
        .collect()
}

fn pack(builder: &mut Builder, duals: &[Dual], active: &[bool]) -> Result<Vec<Atom>> {
    let mut packed = Vec::new();
    for (x, &is_active) in duals.iter().zip(active) {
        packed.push(x.primal);
        packed.extend(is_active.then(|| x.dense_tangent(builder)).transpose()?);
    }
    Ok(packed)
}

fn unpack(packed: &[Atom], active: &[bool]) -> Vec<Dual> {
    let mut packed = packed.iter().copied();
    let dual = |&is_active: &bool| {
        Some(Dual { primal: packed.next()?, tangent: is_active.then(|| packed.next()).flatten() })
    };
    active.iter().filter_map(dual).collect()
}

/// `graph` on packed values, and which results are active: at least those that `force` marks.
fn packed_graph(
    builder: &Builder,
    graph: &Graph,
    active: &[bool],
    force: &[bool],
) -> Result<(Graph, Vec<bool>)> {
    let mut are_active = Vec::new();
    let graph = builder.nested(doubled(&graph.input_types(), active), |builder, inputs| {
        let results = forward::inline(builder, graph, &unpack(inputs, active))?;
        are_active = activity(&results)
            .into_iter()
            .enumerate()
            .map(|(index, is_active)| is_active || force.get(index) == Some(&true))
            .collect();
        pack(builder, &results, &are_active)
    })?;
    Ok((graph, are_active))
}

/// The packed body of a loop whose inputs at `state` are its state. A part of the state is active if
/// it ever becomes so, which `active` is updated to say.
fn packed_body(
    builder: &Builder,
    body: &Graph,
    active: &mut [bool],
    state: std::ops::Range<usize>,
) -> Result<(Graph, Vec<bool>)> {
    loop {
        let (graph, results) = packed_graph(builder, body, active, &active[state.clone()])?;
        if results.starts_with(&active[state.clone()]) {
            return Ok((graph, results));
        }
        active[state.clone()].copy_from_slice(&results[..state.len()]);
    }
}

fn apply(
    builder: &mut Builder,
    primitive: impl Into<Primitive>,
    x: &[Dual],
    active: &[bool],
    results: &[bool],
) -> Result<Vec<Dual>> {
    let operands = pack(builder, x, active)?;
    Ok(unpack(&builder.apply(primitive, &operands)?, results))
}

fn packed_count(active: &[bool]) -> usize {
    doubled(active, active).len()
}

pub(super) fn cond(builder: &mut Builder, cond: &Cond, x: &[Dual]) -> Result<Vec<Dual>> {
    // Each branch is differentiated once, or nested ones would take exponential time.
    let active = activity(x);
    let own = cond.branches.iter().map(|branch| packed_graph(builder, branch, &active[1..], &[]));
    let own = own.collect::<Result<Vec<_>>>()?;
    let results = in_any(own.iter().map(|(_, marks)| marks));
    let branches = own.iter().map(|(graph, marks)| {
        builder.nested(graph.input_types(), |builder, inputs| {
            let duals = unpack(&builder.inline(graph, inputs)?, marks);
            pack(builder, &duals, &results)
        })
    });
    let packed = Cond { lanes: cond.lanes.clone(), branches: branches.collect::<Result<_>>()? };
    apply(builder, packed, x, &active, &results)
}

pub(super) fn repeat(builder: &mut Builder, repeat: &While, x: &[Dual]) -> Result<Vec<Dual>> {
    let mut active = activity(x);
    let (body, results) =
        packed_body(builder, &repeat.body, &mut active, repeat.constants..x.len())?;
    let condition = builder.nested(body.input_types(), |builder, inputs| {
        builder.inline(&repeat.condition, &primals(&unpack(inputs, &active)))
    })?;
    let packed = While {
        lanes: repeat.lanes.clone(),
        constants: packed_count(&active[..repeat.constants]),
        condition,
        body,
        ..*repeat
    };
    apply(builder, packed, x, &active, &results)
}

pub(super) fn scan(builder: &mut Builder, scan: &Scan, x: &[Dual]) -> Result<Vec<Dual>> {
    let (mut active, inputs) = (activity(x), scan.constants + scan.carries());
    let (body, results) = packed_body(builder, &scan.body, &mut active, scan.constants..inputs)?;
    let (in_axes, out_axes) = (
        doubled(&scan.in_axes, &active[inputs..]),
        doubled(&scan.out_axes, &results[scan.carries()..]),
    );
    let packed = Scan {
        constants: packed_count(&active[..scan.constants]),
        in_axes,
        out_axes,
        body,
        ..*scan
    };
    apply(builder, packed, x, &active, &results)
}

pub(super) fn pmap(builder: &mut Builder, pmap: &Pmap, x: &[Dual]) -> Result<Vec<Dual>> {
    let active = activity(x);
    let (body, results) = packed_graph(builder, &pmap.body, &active, &[])?;
    let packed = Pmap {
        in_axes: doubled(&pmap.in_axes, &active),
        out_axes: doubled(&pmap.out_axes, &results),
        ..pmap.with_body(body)
    };
    apply(builder, packed, x, &active, &results)
}

pub(super) fn custom(builder: &mut Builder, custom: &Custom, x: &[Dual]) -> Result<Vec<Dual>> {
    match &custom.rule {
        CustomRule::Vmap(_) => forward::inline(builder, &custom.body, x),
        CustomRule::StopGradient => Ok(builder
            .apply(custom.clone(), &primals(x))?
            .into_iter()
            .map(Dual::constant)
            .collect()),
        CustomRule::Checkpoint | CustomRule::Recompute => {
            let (body, results) = packed_graph(builder, &custom.body, &activity(x), &[])?;
            apply(builder, Custom { body, rule: custom.rule.clone() }, x, &activity(x), &results)
        }
        CustomRule::Jvp(rule) => {
            let tangents =
                x.iter().map(|x| x.dense_tangent(builder)).collect::<Result<Vec<_>>>()?;
            let both = builder.inline(&rule.0()?, &[primals(x), tangents].concat())?;
            let (results, tangents) = both.split_at(both.len() / 2);
            let dual = |(&primal, &tangent): (&Atom, &Atom)| Dual {
                primal,
                tangent: builder.type_of(primal).dtype.is_float().then_some(tangent),
            };
            Ok(results.iter().zip(tangents).map(dual).collect())
        }
        CustomRule::Adjoint(_) => {
            unreachable!("transposition removes it, and forward mode refuses it")
        }
    }
}
