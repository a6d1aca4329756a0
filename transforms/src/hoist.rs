//! Moves the work that is the same in every turn out of a loop.
//!
//! Only what costs more to compute than to load becomes a new constant, and none is larger than
//! the loop's own operands. So broadcasts and cheap arithmetic stay inside, where they fuse.

use anyhow::Result;
use rustc_hash::FxHashMap;
use traxis_primitives::ops::{Elementwise, Scan, While};
use traxis_primitives::{Atom, Atoms, Builder, Equation, Graph, Primitive, Var, VarMap};

use crate::dead_code::select;

/// The least cost of an element, in additions, that is worth loading it for.
const COSTLY: usize = 16;
/// An array of this many elements is never too large to keep.
const SMALL: usize = 1 << 16;

/// Builds the loop `primitive` with its invariants computed before it, and with the state that
/// never changes among its constants. Gives `None`, and builds nothing, if it has neither.
pub fn hoist_invariants(
    builder: &mut Builder,
    primitive: &Primitive,
    operands: &[Atom],
    cost: fn(Elementwise) -> usize,
) -> Result<Option<Vec<Atom>>> {
    let (constants, carries, body) = match primitive {
        Primitive::Scan(scan) if scan.length > 0 => (scan.constants, scan.carries(), &scan.body),
        Primitive::While(repeat) if repeat.max_turns.is_none() => {
            (repeat.constants, operands.len() - repeat.constants, &repeat.body)
        }
        _ => return Ok(None),
    };
    let changes =
        |at: usize| at >= carries || body.outputs()[at] != body.inputs()[constants + at].into();
    let varying: Vec<bool> =
        (0..operands.len()).map(|at| at >= constants && changes(at - constants)).collect();
    let kept: Vec<bool> = (0..body.outputs().len()).map(changes).collect();
    let largest = operands.iter().map(|&x| builder.type_of(x).size()).fold(SMALL, usize::max);
    let rules = Rules { primitive, varying: &varying, largest, cost };
    let graphs = primitive.graphs();
    let (conditions, _) = graphs.split_at(graphs.len() - 1);
    let parts = conditions.iter().map(|&graph| rules.divide(graph, graph.outputs().into()));
    let parts: Vec<Part<'_>> =
        parts.chain([rules.divide(body, select(body.outputs(), &kept))]).collect();
    if !kept.contains(&false) && parts.iter().all(|part| part.hoisted.is_empty()) {
        return Ok(None);
    }

    // The new constants with their types in the graphs, and where each graph finds its own.
    let (mut given, mut types, mut places) = (Vec::new(), Vec::new(), FxHashMap::default());
    let mut sources: Vec<Vec<(Var, usize)>> = Vec::new();
    for part in &parts {
        let mut values = VarMap::new(part.graph, None);
        values.define(part.graph.inputs(), operands.iter().copied());
        copy(builder, &part.invariant, &mut values)?;
        let place = |&var: &Var| {
            let place = *places.entry(values[var]).or_insert(given.len());
            if place == given.len() {
                given.extend(values[var]);
                types.push(part.graph[var].clone());
            }
            (var, place)
        };
        sources.push(part.read.iter().chain(&part.hoisted).map(place).collect());
    }
    types.extend(select(&body.input_types(), &varying));
    let narrowed = |index: usize| {
        let Part { graph, inside, outputs, .. } = &parts[index];
        builder.nested(types.clone(), |builder, inputs| {
            let mut values = VarMap::new(graph, None);
            values.define(&select(graph.inputs(), &varying), inputs[given.len()..].to_vec());
            sources[index].iter().for_each(|&(var, place)| values[var] = Some(inputs[place]));
            copy(builder, inside, &mut values)?;
            Ok(values.read(outputs, Atom::Literal))
        })
    };
    let (body, count) = (narrowed(parts.len() - 1)?, given.len());
    let repeat: Primitive = match primitive {
        Primitive::While(repeat) => {
            let (lanes, condition) = (repeat.lanes.clone(), narrowed(0)?);
            While { lanes, constants: count, condition, body, max_turns: None }.into()
        }
        Primitive::Scan(scan) => Scan { constants: count, ..scan.with_body(body) }.into(),
        _ => unreachable!("it is a loop"),
    };
    given.extend(select(operands, &varying));
    let mut results = builder.apply(repeat, &given)?.into_iter();
    let result =
        |(at, &is_kept)| if is_kept { results.next() } else { Some(operands[constants + at]) };
    Ok(kept.iter().enumerate().map(result).collect())
}

fn copy(
    builder: &mut Builder,
    equations: &[&Equation],
    values: &mut VarMap<Option<Atom>>,
) -> Result<()> {
    let source = builder.source;
    for equation in equations {
        builder.source = equation.source;
        let operands: Atoms = values.read(&equation.inputs, Atom::Literal);
        values.define(&equation.outputs, builder.apply(equation.primitive.clone(), &operands)?);
    }
    builder.source = source;
    Ok(())
}

/// A graph of a loop, divided.
struct Part<'a> {
    graph: &'a Graph,
    /// All that could run before the loop. What is not needed there is dead code.
    invariant: Vec<&'a Equation>,
    /// What runs in each turn, and what it gives.
    inside: Vec<&'a Equation>,
    outputs: Vec<Atom>,
    /// The invariant inputs that it reads, and the invariant results.
    read: Vec<Var>,
    hoisted: Vec<Var>,
}

struct Rules<'a> {
    primitive: &'a Primitive,
    /// For each operand, whether it differs between turns.
    varying: &'a [bool],
    /// The most elements of a new constant.
    largest: usize,
    cost: fn(Elementwise) -> usize,
}

impl Rules<'_> {
    /// Whether `equation` may run once before the loop, if its operands are invariant.
    fn may_leave(&self, graph: &Graph, equation: &Equation) -> bool {
        let is_tied = |primitive: &Primitive| {
            matches!(primitive, Primitive::Print(_) | Primitive::Pmap(_))
                || !primitive.named_axes().is_empty()
        };
        let Primitive::While(repeat) = self.primitive else {
            return !equation.primitive.contains(&is_tied);
        };
        // It may make no turn at all, so only bounded work is done on the chance that it does.
        let is_bounded = equation.outputs.iter().all(|&var| graph[var].size() <= self.largest)
            && (equation.primitive.graphs().is_empty()
                || matches!(equation.primitive, Primitive::Fold(_) | Primitive::Order(_)));
        is_bounded && repeat.lanes.is_empty() && !is_tied(&equation.primitive)
    }

    fn divide<'a>(&self, graph: &'a Graph, outputs: Vec<Atom>) -> Part<'a> {
        let vars = |atoms: &'a [Atom]| atoms.iter().filter_map(|x| x.var());
        // For each invariant, what an element of it costs.
        let (mut costs, mut invariant) = (VarMap::new(graph, None), Vec::new());
        let inputs = graph.inputs().iter().zip(self.varying);
        inputs.filter(|(_, varies)| !**varies).for_each(|(&var, _)| costs[var] = Some(0));
        for equation in graph.equations() {
            if vars(&equation.inputs).any(|x| costs[x].is_none())
                || !self.may_leave(graph, equation)
            {
                continue;
            }
            let own = match equation.primitive {
                Primitive::Elementwise(op) => (self.cost)(op),
                Primitive::Movement(_) | Primitive::Iota { .. } | Primitive::Constant(_) => 0,
                Primitive::Gather(_) | Primitive::Assemble(_) => 2,
                _ => COSTLY,
            };
            for &var in &equation.outputs {
                // An operand that is stretched is better stored as it is.
                let whole =
                    vars(&equation.inputs).filter(|&x| graph[x].size() >= graph[var].size());
                costs[var] = Some(whole.filter_map(|x| costs[x]).fold(own, usize::saturating_add));
            }
            invariant.push(equation);
        }

        let (mut needed, mut inside, mut hoisted) =
            (VarMap::new(graph, false), Vec::new(), Vec::new());
        outputs.iter().filter_map(|x| x.var()).for_each(|var| needed[var] = true);
        let pays = |&var: &Var| costs[var] >= Some(COSTLY) && graph[var].size() <= self.largest;
        for equation in graph.equations().iter().rev() {
            let wanted: Vec<Var> =
                equation.outputs.iter().copied().filter(|&x| needed[x]).collect();
            if wanted.iter().all(pays) && !equation.primitive.has_effects() {
                hoisted.extend(wanted);
            } else {
                vars(&equation.inputs).for_each(|var| needed[var] = true);
                inside.push(equation);
            }
        }
        inside.reverse();
        let read =
            graph.inputs().iter().copied().filter(|&var| needed[var] && costs[var].is_some());
        Part { graph, invariant, inside, outputs, read: read.collect(), hoisted }
    }
}
