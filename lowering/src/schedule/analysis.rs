//! What the scheduler, which walks a graph backwards, needs to know from a forward walk.

use rustc_hash::FxHashMap;
use traxis_primitives::ops::{Collective, Movement, Reduce};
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
    pub fn new(graph: &Graph, reduce: &Reduce, equation: &Equation) -> Self {
        let mut axes = reduce.positions();
        axes.sort();
        Self { shape: graph.type_of(equation.inputs[0]).shape, axes }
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
    /// By the runtime or a routine, from stored operands to dense results.
    Step,
}

impl Role {
    pub fn of(primitive: &Primitive) -> Self {
        match primitive {
            Primitive::Elementwise(_) | Primitive::Movement(_) | Primitive::Iota { .. } => {
                Role::Pointwise
            }
            Primitive::Collective(Collective::AxisIndex(_)) => Role::Pointwise,
            Primitive::Reduce(_) => Role::Reduction,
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
    /// The length of the longest chain of reductions and exchanges that it waits for.
    level: usize,
    /// Roughly the operations needed to compute one element from stored arrays.
    pub cost: usize,
    /// A hashed set of the arrays it is computed from, broadcast ones aside.
    pub sources: u64,
    /// The long reduction that yields it or an operand of its own shape.
    pub sweep: Option<Sweep>,
}

pub(super) struct Analysis<'a> {
    pub facts: VarMap<Facts>,
    /// The equations by level, so that independent reductions are neighbours.
    pub order: Vec<&'a Equation>,
    sweeps: FxHashMap<(usize, Sweep), Vec<Var>>,
}

impl<'a> Analysis<'a> {
    pub fn new(graph: &'a Graph, inputs: &[Passing]) -> Self {
        let mut facts = VarMap::new(graph, Facts::default());
        let mut sources = (0..u64::BITS).map(|bit| 1 << bit).cycle();
        let mut fresh = || sources.next().expect("the cycle never ends");
        for (&var, passing) in graph.inputs().iter().zip(inputs) {
            facts[var] = Facts { passing: passing.clone(), sources: fresh(), ..Facts::default() };
        }
        let (mut order, mut sweeps) = (Vec::new(), FxHashMap::<_, Vec<Var>>::default());
        let strided = read_by_strides(graph);
        for equation in graph.equations() {
            let operands = equation.inputs.iter().filter_map(|atom| atom.var());
            let level = operands.map(|var| facts[var].level).max().unwrap_or(0);
            // Within a level nothing waits for a reduction or a step, so those can go last.
            order.push(((level, Role::of(&equation.primitive)), equation));
            for &var in &equation.outputs {
                facts[var] = describe(graph, equation, var, &facts, level, strided[var]);
                if facts[var].sources == 0 && equation.inputs.len() != 1 {
                    facts[var].sources = fresh();
                }
                if let (Primitive::Reduce(_), Some(sweep)) =
                    (&equation.primitive, &facts[var].sweep)
                {
                    sweeps.entry((facts[var].level, sweep.clone())).or_default().push(var);
                }
            }
        }
        order.sort_by_key(|(level, _)| *level);
        Self { facts, order: order.into_iter().map(|(_, equation)| equation).collect(), sweeps }
    }

    /// The nearby long reductions that could share a pass with the one that defines `var`.
    pub fn siblings(&self, var: Var) -> impl Iterator<Item = Var> {
        const REACH: usize = 16;
        let facts = &self.facts[var];
        let group = facts.sweep.clone().and_then(|sweep| self.sweeps.get(&(facts.level, sweep)));
        let group = group.map_or(&[][..], Vec::as_slice);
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
    is_strided: bool,
) -> Facts {
    let vars = || equation.inputs.iter().filter_map(|atom| atom.var());
    let full_size = || vars().filter(|&x| graph[x].size() >= graph[var].size()).map(|x| &known[x]);
    let mut facts = Facts {
        passing: Some(Layout::dense(&graph[var].shape)),
        is_view: false,
        level,
        cost: vars().map(|x| known[x].cost).sum::<usize>().min(1 << 20),
        sources: full_size().fold(0, |sources, x| sources | x.sources),
        sweep: full_size().find_map(|x| x.sweep.clone()),
    };
    match &equation.primitive {
        Primitive::Elementwise(_) if vars().all(|x| known[x].passing.is_none()) => {
            facts = Facts::default();
        }
        Primitive::Elementwise(op) => facts.cost += cost(*op),
        Primitive::Movement(movement) => {
            if let Some(view) =
                vars().find_map(|x| view(graph, movement, x, var, known, is_strided))
            {
                (facts.passing, facts.is_view) = (Some(view), true);
            }
            if full_size().next().is_none() {
                // What is broadcast is computed once if it is costly.
                facts.cost = 0;
            }
        }
        Primitive::Iota { .. } => {}
        Primitive::Reduce(reduce) => {
            let sweep = Sweep::new(graph, reduce, equation);
            if sweep.count() <= SHORT {
                (facts.cost, facts.sweep) = ((facts.cost + 1) * sweep.count(), None);
            } else {
                (facts.cost, facts.sweep) = (0, Some(sweep));
            }
            facts.level += 1;
        }
        Primitive::Collective(Collective::AxisIndex(_)) => facts = Facts::default(),
        _ => {
            facts = Facts { passing: facts.passing, level: level + 1, ..Facts::default() };
        }
    }
    facts
}

/// Reshapes and broadcasts are stored as views. Slices and transposes are not: a view would keep
/// more work and memory alive than the result needs, or leave its reordering to every reader.
/// The exception is what [`read_by_strides`] finds, short of a slice of something yet to be computed.
fn view(
    graph: &Graph,
    movement: &Movement,
    x: Var,
    result: Var,
    known: &VarMap<Facts>,
    is_strided: bool,
) -> Option<Layout> {
    let is_view = match movement {
        Movement::Reshape { .. } | Movement::Broadcast { .. } => true,
        Movement::Slice { .. } => is_strided && known[x].cost == 0,
        _ => is_strided,
    };
    let layout = known[x].passing.as_ref().filter(|_| is_view)?;
    Some(layout.moved(&graph[x].shape, movement, &graph[result].shape)?.0)
}
