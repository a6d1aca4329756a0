//! What the scheduler, which walks a graph backwards, needs to know from a forward walk.

use rustc_hash::FxHashMap;
use traxis_primitives::ops::{Collective, Fold, Movement, Reduce};
use traxis_primitives::{Equation, Graph, Positions, Primitive, Shape, Var, VarMap};

use crate::code::cost;
use crate::kernel::SHORT;
use crate::layout::{Layout, Passing};

/// The way a reduction walks its operand. Only reductions that agree on it share a loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sweep {
    pub shape: Shape,
    /// In increasing order.
    pub axes: Positions,
}

impl Sweep {
    /// That of `equation`, if it is a reduction.
    pub fn of(graph: &Graph, equation: &Equation) -> Option<Self> {
        let (Primitive::Reduce(Reduce { axes, .. }) | Primitive::Fold(Fold { axes, .. })) =
            &equation.primitive
        else {
            return None;
        };
        let mut axes: Positions = axes.iter().filter_map(|axis| axis.position()).collect();
        axes.sort();
        Some(Self { shape: graph.type_of(equation.inputs[0]).shape, axes })
    }

    /// The number of elements that each result combines.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|&axis| self.shape[axis]).product()
    }

    /// Whether those elements are neighbours in row-major order.
    pub fn is_trailing(&self) -> bool {
        let first = self.axes.iter().find(|&&axis| self.shape[axis] > 1);
        first.is_none_or(|&first| self.shape[first..].iter().product::<usize>() == self.count())
    }
}

/// How a primitive that survives expansion is carried out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// Each element is computed on its own, in whichever kernel needs it.
    Pointwise,
    /// The same, by a loop.
    Reduction,
    /// By kernels that each write part of the result.
    Blocks,
    /// By the runtime or a routine, from stored operands to dense results.
    Step,
}

impl Role {
    pub fn of(graph: &Graph, equation: &Equation) -> Self {
        let size = |operand: usize| graph.type_of(equation.inputs[operand]).size();
        match &equation.primitive {
            Primitive::Elementwise(_)
            | Primitive::Movement(_)
            | Primitive::Iota { .. }
            | Primitive::Gather(_) => Role::Pointwise,
            Primitive::Collective(Collective::AxisIndex(_)) => Role::Pointwise,
            Primitive::Reduce(_) | Primitive::Fold(_) => Role::Reduction,
            // Testing which block each element is in costs less than a launch, if they are few.
            Primitive::Assemble(_)
                if equation.inputs.len() <= 4 && graph[equation.outputs[0]].size() <= 256 =>
            {
                Role::Pointwise
            }
            Primitive::Scatter(_) if size(1) <= 4 && size(0) * size(1) <= 64 => Role::Pointwise,
            Primitive::Assemble(_) | Primitive::Scatter(_) => Role::Blocks,
            _ => Role::Step,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Facts {
    /// How the value is held, if it is stored.
    pub passing: Passing,
    /// Whether storing it takes no kernel, because it is a view of its operand.
    pub is_view: bool,
    /// Whether it is in memory whatever is decided.
    is_stored: bool,
    /// The length of the longest chain of reductions and exchanges that it waits for.
    level: usize,
    /// Roughly the operations needed to compute one element from stored arrays.
    pub cost: usize,
    /// A hashed set of the arrays it is computed from, broadcast ones aside.
    pub sources: u64,
    /// The same for the concatenations and pads that it is an elementwise function of.
    pub joins: u64,
    /// Whether its last axis is not the one along which those arrays lie in memory.
    pub is_transposed: bool,
    /// The long reduction that yields it or an operand of its own shape.
    pub sweep: Option<Sweep>,
    /// Whether a reduction of any length does.
    is_reduced: bool,
}

/// What reductions that could share a pass have in common: a level and a sweep, and if they are
/// short, an operand.
type Kind = (usize, Sweep, Option<Var>);

pub(super) struct Analysis<'a> {
    pub facts: VarMap<Facts>,
    /// The equations by level, so that independent reductions are neighbours.
    pub order: Vec<&'a Equation>,
    kinds: FxHashMap<Var, Kind>,
    groups: FxHashMap<Kind, Vec<Var>>,
}

impl<'a> Analysis<'a> {
    pub fn new(graph: &'a Graph, inputs: &[Passing]) -> Self {
        let mut facts = VarMap::new(graph, Facts::default());
        let mut sources = (0..u64::BITS).map(|bit| 1 << bit).cycle();
        let mut fresh = || sources.next().expect("the cycle never ends");
        for (&var, passing) in graph.inputs().iter().zip(inputs) {
            facts[var] = Facts {
                passing: passing.clone(),
                is_stored: true,
                sources: fresh(),
                is_transposed: passing.as_ref().is_some_and(|x| x.is_transposed()),
                ..Facts::default()
            };
        }
        // A view of an array that is updated in place would force a copy of it.
        let mut is_updated = VarMap::new(graph, false);
        let mut is_output = is_updated.clone();
        let scatters =
            graph.equations().iter().filter(|x| matches!(x.primitive, Primitive::Scatter(_)));
        scatters
            .filter_map(|scatter| scatter.inputs[0].var())
            .for_each(|var| is_updated[var] = true);
        graph.outputs().iter().filter_map(|x| x.var()).for_each(|var| is_output[var] = true);

        let (mut order, mut kinds) = (Vec::new(), FxHashMap::default());
        let mut groups = FxHashMap::<_, Vec<Var>>::default();
        let strided = read_by_strides(graph);
        let (mut read_at, mut printed_at) = (VarMap::new(graph, 0), 0);
        for equation in graph.equations() {
            let (role, operands) =
                (Role::of(graph, equation), || equation.inputs.iter().filter_map(|x| x.var()));
            let mut level = operands().map(|var| facts[var].level).max().unwrap_or(0);
            // Effects keep their order, and an update comes after the earlier reads of its array.
            if equation.primitive.has_effects() {
                level = level.max(printed_at);
                printed_at = level;
            } else if let (Primitive::Scatter(_), Some(array)) =
                (&equation.primitive, equation.inputs.first().and_then(|x| x.var()))
            {
                level = level.max(read_at[array]);
            }
            operands().for_each(|var| read_at[var] = level.max(read_at[var]));
            // Within a level nothing waits for a reduction or a step, so those can go last.
            order.push(((level, role), equation));
            for &var in &equation.outputs {
                facts[var] = describe(graph, equation, var, &facts, level);
                if let (Primitive::Movement(movement), Some(x)) =
                    (&equation.primitive, operands().next())
                {
                    let is_free = facts[x].is_stored && !is_updated[x] && !is_output[var];
                    let is_reordered = strided[var] && !matches!(movement, Movement::Slice { .. });
                    if let Some(view) =
                        view(graph, movement, (x, &facts[x]), var, is_free || is_reordered)
                    {
                        facts[var] = Facts {
                            is_transposed: if is_free {
                                view.is_transposed()
                            } else {
                                facts[var].is_transposed
                            },
                            passing: Some(view),
                            is_view: true,
                            is_stored: is_free,
                            ..facts[var].clone()
                        };
                    }
                }
                if facts[var].sources == 0 && (equation.inputs.len() != 1 || role >= Role::Blocks) {
                    facts[var].sources = fresh();
                }
                if let Primitive::Assemble(_) = equation.primitive {
                    facts[var].joins = fresh();
                }
                if let Some(sweep) = Sweep::of(graph, equation) {
                    // Short ones go to their users, unless parting them would store a reduction.
                    let nested =
                        operands().find(|&x| facts[x].is_reduced && sweep.count() <= SHORT);
                    if sweep.count() > SHORT || nested.is_some() {
                        let kind = (facts[var].level, sweep, nested);
                        groups.entry(kind.clone()).or_default().push(var);
                        kinds.insert(var, kind);
                    }
                }
            }
        }
        order.sort_by_key(|(level, _)| *level);
        Self {
            facts,
            order: order.into_iter().map(|(_, equation)| equation).collect(),
            kinds,
            groups,
        }
    }

    /// The nearby reductions that could share a pass with the one that defines `var`.
    pub fn siblings(&self, var: Var) -> impl Iterator<Item = Var> {
        const REACH: usize = 16;
        let facts = &self.facts[var];
        let group = self.kinds.get(&var).map_or(&[][..], |kind| &self.groups[kind]);
        let start = group.partition_point(|&other| other < var).saturating_sub(REACH);
        let nearby = group[start..].iter().take(2 * REACH).copied();
        nearby.filter(move |&other| other != var && self.facts[other].sources & facts.sources != 0)
    }
}

/// The operands of matrix products, and what they are movements of. A product packs its operands
/// as it goes, so a reordered copy would gain nothing. The graph's own results are left out.
fn read_by_strides(graph: &Graph) -> VarMap<bool> {
    let mut strided = VarMap::new(graph, false);
    for equation in graph.equations().iter().rev() {
        let reads = match equation.primitive {
            Primitive::Dot(_) => true,
            Primitive::Movement(_) => strided[equation.outputs[0]],
            _ => false,
        };
        equation.inputs.iter().filter_map(|x| x.var()).for_each(|var| strided[var] |= reads);
    }
    graph.outputs().iter().filter_map(|x| x.var()).for_each(|var| strided[var] = false);
    strided
}

fn describe(
    graph: &Graph,
    equation: &Equation,
    var: Var,
    known: &VarMap<Facts>,
    level: usize,
) -> Facts {
    let vars = || equation.inputs.iter().filter_map(|atom| atom.var());
    let full_size = || vars().filter(|&x| graph[x].size() >= graph[var].size()).map(|x| &known[x]);
    let mut facts = Facts {
        passing: Some(Layout::dense(&graph[var].shape)),
        is_view: false,
        is_stored: false,
        level,
        cost: vars().map(|x| known[x].cost).sum::<usize>().min(1 << 20),
        sources: full_size().fold(0, |sources, x| sources | x.sources),
        joins: 0,
        is_transposed: full_size().any(|x| x.is_transposed),
        sweep: full_size().find_map(|x| x.sweep.clone()),
        is_reduced: full_size().any(|x| x.is_reduced),
    };
    match (Role::of(graph, equation), &equation.primitive) {
        (_, Primitive::Elementwise(_)) if vars().all(|x| known[x].passing.is_none()) => {
            facts = Facts::default()
        }
        (_, Primitive::Collective(Collective::AxisIndex(_))) => facts = Facts::default(),
        (_, Primitive::Elementwise(op)) => {
            facts.cost += cost(*op);
            facts.joins = full_size().fold(0, |joins, x| joins | x.joins);
        }
        (_, Primitive::Movement(Movement::Transpose { permutation })) => {
            let long =
                || permutation.iter().zip(&graph[var].shape).filter(|x| *x.1 > 1).map(|x| x.0);
            facts.is_transposed ^= long().next_back() != long().max();
        }
        // What is broadcast is computed once if it is costly.
        (_, Primitive::Movement(_) | Primitive::Iota { .. }) if full_size().next().is_none() => {
            facts.cost = 0
        }
        (_, Primitive::Movement(_)) => {}
        (Role::Pointwise, _) => facts.cost += 2 * equation.inputs.len(),
        (Role::Reduction, _) => {
            let sweep = Sweep::of(graph, equation).expect("a reduction");
            if sweep.count() <= SHORT {
                (facts.cost, facts.sweep) = ((facts.cost + 1) * sweep.count(), None);
            } else {
                (facts.cost, facts.sweep) = (0, Some(sweep));
            }
            facts.level += 1;
            (facts.is_transposed, facts.is_reduced) = (false, true);
        }
        (Role::Blocks | Role::Step, _) => {
            facts = Facts {
                passing: facts.passing,
                is_stored: true,
                level: level + 1,
                // A concatenation or a pad may yet be fused, as a choice among its operands.
                cost: if matches!(equation.primitive, Primitive::Assemble(_)) { 2 } else { 0 },
                ..Facts::default()
            };
        }
    }
    facts
}

/// The layout of `result`, if it is stored as a view of `x`. Reshapes and broadcasts always are.
/// Other movements are only if that `is_free`: a view would otherwise keep more work and memory
/// alive than the result needs, or leave its reordering to whoever reads an output.
fn view(
    graph: &Graph,
    movement: &Movement,
    (x, facts): (Var, &Facts),
    result: Var,
    is_free: bool,
) -> Option<Layout> {
    let keeps_order = matches!(movement, Movement::Reshape { .. } | Movement::Broadcast { .. });
    let layout = facts.passing.as_ref().filter(|_| keeps_order || is_free)?;
    Some(layout.moved(&graph[x].shape, movement, &graph[result].shape)?.0)
}
