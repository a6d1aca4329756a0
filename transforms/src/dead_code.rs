//! Drops the equations that no result depends on, the unused results of nested graphs, and the
//! state and operands that a loop can do without.

use anyhow::Result;
use smallvec::smallvec;
use traxis_primitives::ops::{Cond, Fold, Pmap, Scan, While};
use traxis_primitives::{
    Atom, Atoms, Builder, DType, Equation, Graph, Primitive, Scalar, Source, VarMap,
};

/// Stands for a value that nothing reads.
const UNREAD: Atom = Atom::Literal(Scalar::zero(DType::Bool));

/// `graph` with all its inputs, only the outputs marked in `wanted`, and no dead equations.
pub(crate) fn prune(graph: &Graph, wanted: &[bool]) -> Result<Graph> {
    let mut live = VarMap::new(graph, false);
    let mark = |live: &mut VarMap<bool>, atoms: &[Atom]| {
        atoms.iter().filter_map(|atom| atom.var()).for_each(|var| live[var] = true);
    };
    mark(&mut live, &select(graph.outputs(), wanted));
    let mut all_needs = Vec::new();
    for equation in graph.equations().iter().rev() {
        let results: Vec<bool> = equation.outputs.iter().map(|&var| live[var]).collect();
        let is_live = results.contains(&true) || equation.primitive.has_effects();
        let needs = is_live.then(|| Needs::of(equation, results));
        needs.iter().for_each(|needs| mark(&mut live, &select(&equation.inputs, &needs.operands)));
        all_needs.push(needs);
    }

    let pruned =
        Builder::new(Source::caller()).nested(graph.input_types(), |builder, inputs| {
            let outputs = builder.rewrite(graph, inputs, |builder, equation, operands| {
                match all_needs.pop().flatten() {
                    Some(needs) => keep(builder, equation, operands, &needs),
                    None => Ok(smallvec![UNREAD; equation.outputs.len()]),
                }
            })?;
            Ok(select(&outputs, wanted))
        })?;
    Ok(pruned.with_captures(graph.captures()))
}

/// The operands of a live equation that it reads, and the results that it must give.
struct Needs {
    operands: Vec<bool>,
    results: Vec<bool>,
}

impl Needs {
    /// A loop needs the state that its used results and its condition depend on, over any turns.
    fn of(equation: &Equation, mut results: Vec<bool>) -> Self {
        let mut operands = vec![true; equation.inputs.len()];
        let (constants, carries, body) = match &equation.primitive {
            Primitive::Scan(scan) => (scan.constants, scan.carries(), &scan.body),
            Primitive::While(repeat) => (repeat.constants, results.len(), &repeat.body),
            _ => return Self { operands, results },
        };
        if equation.primitive.has_effects() {
            results[..carries].fill(true);
            return Self { operands, results };
        }
        operands.fill(false);
        if let Primitive::While(repeat) = &equation.primitive {
            operands = reads(&repeat.condition, repeat.condition.outputs().to_vec(), |_| None);
        }
        let state = constants..constants + carries;
        operands[state.clone()].iter_mut().zip(&results).for_each(|(x, used)| *x |= used);
        let roots = [
            select(body.inputs(), &operands).into_iter().map(Atom::from).collect(),
            select(body.outputs(), &results),
        ];
        let next = |input| state.contains(&input).then(|| body.outputs()[input - constants]);
        operands = reads(body, roots.concat(), next);
        results[..carries].copy_from_slice(&operands[state]);
        Self { operands, results }
    }
}

/// The inputs of `graph` that `roots` depend on, where an input also depends on what `next` gives.
fn reads(graph: &Graph, mut roots: Vec<Atom>, next: impl Fn(usize) -> Option<Atom>) -> Vec<bool> {
    let (mut is_read, mut places) = (VarMap::new(graph, false), VarMap::new(graph, None));
    places.define(graph.inputs(), 0..);
    while let Some(x) = roots.pop() {
        let Some(var) = x.var().filter(|&var| !is_read[var]) else { continue };
        is_read[var] = true;
        roots.extend(places[var].and_then(&next));
        if let Some(equation) = graph.definition(x) {
            equation.outputs.iter().for_each(|&sibling| is_read[sibling] = true);
            roots.extend(&equation.inputs);
        }
    }
    graph.inputs().iter().map(|&var| is_read[var]).collect()
}

/// `graph` with only these inputs and outputs.
fn narrow(builder: &Builder, graph: &Graph, inputs: &[bool], outputs: &[bool]) -> Result<Graph> {
    let pruned = prune(graph, outputs)?;
    builder.nested(select(&graph.input_types(), inputs), |builder, kept| {
        builder.inline(&pruned, &spread(kept.iter().copied(), inputs))
    })
}

/// `kept` in the places that are marked.
fn spread(kept: impl IntoIterator<Item = Atom>, marks: &[bool]) -> Atoms {
    let mut kept = kept.into_iter();
    marks.iter().map(|&is_kept| is_kept.then(|| kept.next()).flatten().unwrap_or(UNREAD)).collect()
}

/// Copies a live equation, without its unused results where it can do without them.
fn keep(
    builder: &mut Builder,
    equation: &Equation,
    operands: &[Atom],
    Needs { operands: read, results: used }: &Needs,
) -> Result<Atoms> {
    let count = |marks: &[bool]| marks.iter().filter(|&&is| is).count();
    let narrowed: Primitive = match &equation.primitive {
        other if !used.contains(&false) && !read.contains(&false) => other.clone(),
        Primitive::Pmap(pmap) => Pmap {
            out_axes: select(&pmap.out_axes, used),
            ..pmap.with_body(prune(&pmap.body, used)?)
        }
        .into(),
        Primitive::Fold(fold) => {
            Fold { parts: select(&fold.parts, used).into(), ..fold.clone() }.into()
        }
        Primitive::Cond(cond) => {
            let branches = cond.branches.iter().map(|branch| prune(branch, used));
            Cond { lanes: cond.lanes.clone(), branches: branches.collect::<Result<_>>()? }.into()
        }
        Primitive::Scan(scan) => Scan {
            constants: count(&read[..scan.constants]),
            in_axes: select(&scan.in_axes, &read[scan.constants + scan.carries()..]),
            out_axes: select(&scan.out_axes, &used[scan.carries()..]),
            body: narrow(builder, &scan.body, read, used)?,
            ..**scan
        }
        .into(),
        Primitive::While(repeat) => While {
            lanes: repeat.lanes.clone(),
            constants: count(&read[..repeat.constants]),
            max_turns: repeat.max_turns,
            condition: narrow(builder, &repeat.condition, read, &[true])?,
            body: narrow(builder, &repeat.body, read, used)?,
        }
        .into(),
        other => return builder.apply(other.clone(), operands),
    };
    Ok(spread(builder.apply(narrowed, &select(operands, read))?, used))
}

pub(crate) fn select<T: Clone>(items: &[T], wanted: &[bool]) -> Vec<T> {
    items.iter().zip(wanted).filter(|(_, wanted)| **wanted).map(|(item, _)| item.clone()).collect()
}

/// Marks each place that is marked in any of these lists, which have one length.
pub(crate) fn in_any<'a>(lists: impl Iterator<Item = &'a Vec<bool>>) -> Vec<bool> {
    let either = |x: Vec<bool>, y: Vec<bool>| x.iter().zip(y).map(|(x, y)| x | y).collect();
    lists.cloned().reduce(either).unwrap_or_default()
}
