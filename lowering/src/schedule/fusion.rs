//! Decides which values get a buffer, and which kernel computes each.
//!
//! Equations are visited once, last to first. By the time a value is reached, every place that
//! needs it is known as a [`Use`]: a kernel and an index. The value is computed in those places
//! if that is cheaper than a trip through memory; otherwise one kernel stores it and they load it.
//! Work is listed in the same backward order and only ever feeds earlier entries, so no choice
//! can make a cycle.

use rustc_hash::FxHashMap;
use traxis_primitives::ops::{Assemble, Movement, Padding};
use traxis_primitives::{Atom, Equation, Graph, Primitive, Shape, Source, Var, VarMap};

use super::analysis::{Analysis, Role, Sweep};
use super::draft::{Draft, Fit};
use super::element::{Site, accumulators, element, source_index};
use crate::kernel::{Index, Indices, Kernel, Node, NodeId, SHORT, Slot, Store};
use crate::target::Limits;

/// Writing an element and reading it back costs about this many additions.
const MEMORY_COST: usize = 40;
/// A launch costs about this many additions.
const LAUNCH_COST: usize = 2000;
/// Bounds on a kernel, which keep compilation linear in the size of the graph.
const MAX_OPERATIONS: usize = 600;
const MAX_USES: usize = 32;
const MAX_DIVISIONS: usize = 32;

/// A place where an element of a value is needed.
#[derive(Clone)]
pub(super) struct Use {
    /// The position of the kernel in the list of work.
    pub kernel: usize,
    pub index: Indices,
    /// The placeholder that stands for the element.
    pub node: NodeId,
    /// How many reductions lie between here and the kernel's stores.
    pub depth: usize,
}

/// A kernel, or an equation that the runtime carries out on stored operands.
pub(super) enum Work<'a, K = Kernel> {
    Kernel(K, Source),
    Step(&'a Equation),
}

#[derive(Clone, Default)]
pub(super) struct Needs {
    uses: Vec<Use>,
    /// If the value must be stored, the earliest-running work that needs it so.
    stored_for: Option<usize>,
    /// The kernel that computes it, once known.
    home: Option<usize>,
    /// The work that takes its buffer over to update it.
    pub overwritten_by: Option<usize>,
}

pub(super) struct Fuser<'a> {
    pub graph: &'a Graph,
    analysis: &'a Analysis<'a>,
    pub slots: &'a VarMap<Slot>,
    pub limits: &'a Limits,
    pub needs: VarMap<Needs>,
    /// Last to run first.
    pub work: Vec<Work<'a, Draft>>,
    /// The kernels made for each kind of result.
    alike: FxHashMap<(Shape, Option<Sweep>), Vec<usize>>,
}

/// The work that computes the outputs of `graph`, in order. Scalars passed at launch are left out.
pub(super) fn fuse<'a>(
    graph: &'a Graph,
    analysis: &'a Analysis<'a>,
    slots: &'a VarMap<Slot>,
    limits: &'a Limits,
) -> Vec<Work<'a>> {
    let needs = VarMap::new(graph, Needs::default());
    let mut fuser =
        Fuser { graph, analysis, slots, limits, needs, work: vec![], alike: Default::default() };
    fuser.require(graph.outputs(), 0);
    analysis.order.iter().rev().for_each(|equation| fuser.visit(equation));
    graph.inputs().iter().for_each(|&input| fuser.load(input));
    let finish = |work| match work {
        Work::Kernel(draft, source) => Work::Kernel(Draft::finish(&draft), source),
        Work::Step(equation) => Work::Step(equation),
    };
    fuser.work.into_iter().rev().map(finish).collect()
}

impl<'a> Fuser<'a> {
    pub fn draft(&mut self, kernel: usize) -> &mut Draft {
        let Work::Kernel(draft, _) = &mut self.work[kernel] else {
            unreachable!("uses are in kernels")
        };
        draft
    }

    fn peek(&self, kernel: usize) -> &Draft {
        let Work::Kernel(draft, _) = &self.work[kernel] else {
            unreachable!("uses are in kernels")
        };
        draft
    }

    fn is_array(&self, var: Var) -> bool {
        self.analysis.facts[var].passing.is_some()
    }

    pub fn require(&mut self, atoms: &[Atom], work: usize) {
        atoms
            .iter()
            .filter_map(|x| x.var())
            .for_each(|var| self.needs[var].stored_for = Some(work));
    }

    /// Adds a kernel that runs before all so far, and gives the place of its stores.
    pub fn open(&mut self, draft: Draft, source: Source) -> Use {
        let at = Use {
            kernel: self.work.len(),
            index: draft.identity(&draft.shape),
            node: NodeId(0),
            depth: 0,
        };
        self.work.push(Work::Kernel(draft, source));
        at
    }

    pub fn site(&mut self, at: &Use) -> At<'_, 'a> {
        At { fuser: self, kernel: at.kernel, depth: at.depth, fit: Fit::Outer }
    }

    /// The node for the element of `x` at `index`, which `depth` reductions of `kernel` wait for.
    fn request(&mut self, x: Atom, kernel: usize, index: Indices, depth: usize) -> NodeId {
        let var = match x {
            Atom::Literal(scalar) => return self.draft(kernel).add(Node::Constant(scalar)),
            Atom::Var(var) if self.is_array(var) => var,
            Atom::Var(var) => {
                let argument = Node::Argument(self.slots[var], self.graph[var].dtype);
                return self.draft(kernel).add(argument);
            }
        };
        // Looking only at recent uses keeps this linear; a missed twin is merged by interning.
        let mut recent = self.needs[var].uses.iter_mut().rev().take(MAX_USES);
        if let Some(known) = recent.find(|known| known.kernel == kernel && known.index == index) {
            known.depth = known.depth.max(depth);
            return known.node;
        }
        self.draft(kernel).open.insert(var);
        let node = self.draft(kernel).placeholder();
        self.needs[var].uses.push(Use { kernel, index, node, depth });
        node
    }

    /// Makes every remaining use of `var` read its buffer.
    fn load(&mut self, var: Var) {
        for at in std::mem::take(&mut self.needs[var].uses) {
            let layout = self.analysis.facts[var].passing.as_ref().expect("only arrays have uses");
            let load =
                Node::Load(self.slots[var], layout.position(&at.index), self.graph[var].dtype);
            self.draft(at.kernel).nodes[at.node.0] = load;
        }
    }

    fn step(&mut self, equation: &'a Equation) {
        self.require(&equation.inputs, self.work.len());
        self.work.push(Work::Step(equation));
    }

    fn visit(&mut self, equation: &'a Equation) {
        let role = Role::of(self.graph, equation);
        if let Some(fits) = self.fits_as_choice(equation).filter(|_| role == Role::Blocks) {
            return self.compute_everywhere(equation, fits);
        }
        if role >= Role::Blocks {
            equation.outputs.iter().for_each(|&output| self.load(output));
            return if role == Role::Step {
                self.step(equation)
            } else {
                self.write_blocks(equation)
            };
        }
        let var = equation.outputs[0];
        if !self.is_array(var) {
            return;
        }
        let is_view = self.analysis.facts[var].is_view;
        let fits = self.fits_everywhere(equation);
        match (fits, self.needs[var].stored_for) {
            (Some(fits), stored) if stored.is_none() || is_view => {
                if stored.is_some() {
                    self.step(equation);
                }
                self.compute_everywhere(equation, fits);
            }
            _ if is_view => {
                self.load(var);
                self.step(equation);
            }
            _ => self.store(equation),
        }
    }

    fn compute_everywhere(&mut self, equation: &Equation, fits: Vec<Fit>) {
        for (at, fit) in std::mem::take(&mut self.needs[equation.outputs[0]].uses).iter().zip(fits)
        {
            self.compute(equation, at, fit);
        }
    }

    /// How a concatenation or a pad goes into each place that uses it, as a choice among its
    /// operands, if the choice is in doubt only at the edges.
    fn fits_as_choice(&self, equation: &Equation) -> Option<Vec<Fit>> {
        let axes: Vec<usize> = match &equation.primitive {
            Primitive::Assemble(Assemble::Concatenate(axis)) if equation.inputs.len() <= 4 => {
                vec![*axis]
            }
            Primitive::Assemble(Assemble::Pad(edges)) if edges.iter().all(|x| x.interior == 0) => {
                (0..edges.len()).filter(|&axis| edges[axis] != Padding::default()).collect()
            }
            _ => return None,
        };
        let (needs, shape) =
            (&self.needs[equation.outputs[0]], &self.graph[equation.outputs[0]].shape);
        let has_interior = |at: &Use| {
            axes.iter().all(|&axis| self.peek(at.kernel).has_interior(&at.index[axis], shape[axis]))
        };
        let suits = needs.stored_for.is_none() && needs.uses.iter().all(has_interior);
        suits.then(|| self.fits_everywhere(equation))?
    }

    /// Computes the result of `equation` in the place of `at`.
    fn compute(&mut self, equation: &Equation, at: &Use, fit: Fit) {
        let var = equation.outputs[0];
        let node = element(&mut At { fit, ..self.site(at) }, equation, &at.index);
        self.needs[var].home = Some(at.kernel);
        let draft = self.draft(at.kernel);
        draft.nodes[at.node.0] = node;
        draft.open.remove(&var);
        draft.operations += usize::from(!matches!(equation.primitive, Primitive::Movement(_)));
    }

    /// Whether the elements that `equation` combines, if it does, are neighbours in memory.
    fn is_along(&self, equation: &Equation) -> bool {
        let mut operands = equation.inputs.iter().filter_map(|x| x.var());
        Sweep::of(self.graph, equation).is_none_or(|sweep| {
            sweep.is_trailing() && !operands.any(|x| self.analysis.facts[x].is_transposed)
        })
    }

    /// How `equation` goes into the kernel of `at`, if it has room with `stores` more stores.
    fn fit(&self, equation: &Equation, at: &Use, stores: usize) -> Option<Fit> {
        let (draft, var) = (self.peek(at.kernel), equation.outputs[0]);
        let (fit, partials) = match &equation.primitive {
            // Storing a broadcast could take far more memory than the program needs.
            Primitive::Movement(movement) if stores == 0 => {
                let source = source_index(
                    movement,
                    &at.index,
                    &self.graph.type_of(equation.inputs[0]).shape,
                );
                let divisions: usize = source.iter().map(|x| x.subexpressions().len() - 1).sum();
                return (divisions <= MAX_DIVISIONS).then_some(Fit::Outer);
            }
            Primitive::Iota { .. } if stores == 0 => return Some(Fit::Outer),
            _ => match Sweep::of(self.graph, equation) {
                Some(sweep) => {
                    let is_along = self.is_along(equation);
                    (
                        draft.fit((&sweep, is_along), &at.index, at.depth, self.limits)?,
                        accumulators(equation),
                    )
                }
                None => (Fit::Outer, 0),
            },
        };
        let operands = equation.inputs.iter().filter_map(|x| x.var());
        let opened = operands.filter(|x| self.is_array(*x) && !draft.open.contains(x)).count();
        let open = draft.open.len() + opened - usize::from(draft.open.contains(&var));
        let outputs = draft.stores.chunk_by(|a, b| a.slot == b.slot).count();
        let buffers = open + outputs + stores + draft.reserved + partials;
        (buffers <= self.limits.buffers && draft.operations < MAX_OPERATIONS).then_some(fit)
    }

    /// How `equation` goes into each place that uses it, if computing it there beats storing it.
    fn fits_everywhere(&self, equation: &Equation) -> Option<Vec<Fit>> {
        let var = equation.outputs[0];
        let (uses, size) = (&self.needs[var].uses, self.graph[var].size());
        let evaluations = uses.iter().map(|at| self.peek(at.kernel).evaluations(&at.index));
        let repeats = evaluations.fold(0, usize::saturating_add).saturating_sub(size);
        let is_cheap = || {
            let recomputing = repeats.saturating_mul(self.analysis.facts[var].cost);
            uses.len() <= MAX_USES && recomputing <= MEMORY_COST * size + LAUNCH_COST
        };
        let is_worthwhile = match (&equation.primitive, Sweep::of(self.graph, equation)) {
            _ if uses.iter().any(|at| at.kernel < self.before_update(equation)) => false,
            (Primitive::Movement(_) | Primitive::Iota { .. }, _) => true,
            // A second use could change the loops that the first was fitted to.
            (_, Some(_)) if uses.len() > 1 => false,
            (_, Some(_)) if !uses.iter().all(|at| self.siblings_follow(var, at.kernel)) => false,
            (_, Some(sweep)) if sweep.count() > SHORT => repeats == 0,
            // Storing this in one kernel beats storing each of the joined arrays.
            _ if self.analysis.facts[var].joins.count_ones() > 1
                && uses.iter().any(|at| !self.peek(at.kernel).is_parallel(&at.index)) =>
            {
                false
            }
            _ => is_cheap(),
        };
        is_worthwhile.then(|| uses.iter().map(|at| self.fit(equation, at, 0)).collect())?
    }

    /// If `equation` picks a small part of an array that is then updated, the first position in the list
    /// of work that runs before the update. Reading any later would force a copy of all the array.
    fn before_update(&self, equation: &Equation) -> usize {
        let picks = matches!(
            equation.primitive,
            Primitive::Gather(_) | Primitive::Movement(Movement::Slice { .. })
        );
        let array = equation.inputs.first().and_then(|x| x.var()).filter(|_| picks);
        let larger = array
            .filter(|&array| self.graph[array].size() > 2 * self.graph[equation.outputs[0]].size());
        larger.and_then(|array| self.needs[array].overwritten_by).map_or(0, |update| update + 1)
    }

    /// Whether the reductions that could share a pass with `var` can all go into `kernel`.
    fn siblings_follow(&self, var: Var, kernel: usize) -> bool {
        self.analysis.siblings(var).all(|sibling| {
            let needs = &self.needs[sibling];
            let is_used_there = needs.uses.iter().any(|at| at.kernel == kernel);
            let has_place = is_used_there || self.graph[sibling].shape == self.peek(kernel).shape;
            needs.home.map_or(has_place && self.deadline(sibling) <= kernel, |home| home == kernel)
        })
    }

    /// The earliest-running work that needs `var`.
    fn deadline(&self, var: Var) -> usize {
        let needs = &self.needs[var];
        needs.uses.iter().map(|at| at.kernel).chain(needs.stored_for).max().unwrap_or(0)
    }

    /// Gives the result of `equation` a buffer, written by a kernel that runs in time.
    fn store(&mut self, equation: &'a Equation) {
        let var = equation.outputs[0];
        let (ty, facts) = (&self.graph[var], &self.analysis.facts[var]);
        if ty.size() == 0 {
            return self.work.push(Work::Step(equation));
        }
        let (at, fit) =
            self.place_among_users(equation).unwrap_or_else(|| self.place_apart(equation));
        self.needs[var].uses.retain(|other| other.kernel != at.kernel);
        self.compute(equation, &at, fit);
        self.load(var);
        let store = Store::new(self.slots[var], Index::ravel(&at.index, &ty.shape), at.node);
        let draft = self.draft(at.kernel);
        draft.sources |= facts.sources;
        draft.stores.insert(0, store);
    }

    /// The use in the first kernel to need the value, if that kernel computes all of it anyway.
    fn place_among_users(&self, equation: &Equation) -> Option<(Use, Fit)> {
        let var = equation.outputs[0];
        let kernel = self.deadline(var).max(self.before_update(equation));
        let mut here = self.needs[var].uses.iter().filter(|at| at.kernel == kernel);
        let (Some(at), None) = (here.next(), here.next()) else { return None };
        let fit = self.fit(equation, at, 1).filter(|_| self.siblings_follow(var, kernel))?;
        self.peek(kernel).covers(&self.graph[var].shape, &at.index, fit).then(|| (at.clone(), fit))
    }

    /// A place in a kernel that reads the same arrays in the same way, or else in a new kernel.
    fn place_apart(&mut self, equation: &Equation) -> (Use, Fit) {
        let var = equation.outputs[0];
        let (shape, facts) = (&self.graph[var].shape, &self.analysis.facts[var]);
        let key = (shape.clone(), facts.sweep.clone());
        let at = |fuser: &Self, kernel| Use {
            kernel,
            index: fuser.peek(kernel).identity(shape),
            node: NodeId(0),
            depth: 0,
        };
        // A kernel too late for one of its siblings would part them.
        let deadline = self
            .analysis
            .siblings(var)
            .chain([var])
            .map(|x| self.deadline(x))
            .fold(self.before_update(equation), usize::max);
        let joins = |&kernel: &usize| {
            let is_user = self.needs[var].uses.iter().any(|at| at.kernel == kernel);
            let is_related = self.peek(kernel).sources & facts.sources != 0;
            let suits = kernel >= deadline && !is_user && is_related;
            Some((kernel, self.fit(equation, &at(self, kernel), 1).filter(|_| suits)?))
        };
        let recent =
            self.alike.get(&key).and_then(|alike| alike.iter().rev().take(8).find_map(joins));
        let (kernel, fit) = recent.unwrap_or_else(|| {
            self.alike.entry(key).or_default().push(self.work.len());
            (
                self.open(Draft::new(shape), equation.source).kernel,
                Fit::outer(self.is_along(equation)),
            )
        });
        (Use { node: self.draft(kernel).placeholder(), ..at(self, kernel) }, fit)
    }
}

/// A place in one of the drafts.
pub(super) struct At<'f, 'a> {
    fuser: &'f mut Fuser<'a>,
    kernel: usize,
    depth: usize,
    fit: Fit,
}

impl Site for At<'_, '_> {
    fn graph(&self) -> &Graph {
        self.fuser.graph
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.fuser.draft(self.kernel).add(node)
    }

    fn request(&mut self, x: Atom, index: Indices) -> NodeId {
        self.fuser.request(x, self.kernel, index, self.depth)
    }

    fn enter(&mut self, sweep: &Sweep, index: &[Index], parts: usize) -> Indices {
        self.depth += 1;
        let draft = self.fuser.draft(self.kernel);
        draft.reserved += if matches!(self.fit, Fit::Outer | Fit::Across) && sweep.count() > SHORT {
            parts
        } else {
            0
        };
        draft.admit(sweep, index, self.fit)
    }
}
