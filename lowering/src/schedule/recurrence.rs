//! Fits a whole loop into one kernel, with its state in registers.
//!
//! That is possible when the state divides into independent lanes of a few numbers each. Nothing
//! needs to say so beforehand: the body is evaluated at one lane's index, and the attempt fails if
//! it ever asks for the state of another lane.

use rustc_hash::FxHashMap;
use traxis_primitives::ops::{CompareOp, Elementwise};
use traxis_primitives::{Atom, Equation, Graph, Primitive, Scalar, Shape, Type, Var, unravel};

use super::analysis::{Role, Sweep};
use super::element::{Site, candidates, element};
use crate::code::SERIAL_TURNS;
use crate::kernel::{
    Axis, Index, Indices, Kernel, Node, NodeId, Recurrence, Rewriter, SHORT, Slot, Store, Term,
};
use crate::layout::Passing;
use crate::target::Limits;

/// The most numbers in a lane's state, or in one of its outputs.
const MAX_STATE: usize = 48;
const MAX_NODES: usize = 6000;
/// Bounds the recursion of the evaluator, whose frames must fit a small stack.
const MAX_DEPTH: usize = 300;
/// The most steps of reductions in a turn. Larger ones are better off in kernels of their own,
/// unless there are enough lanes to fill vectors and threads.
const FEW_LANES_STEPS: usize = 256;
const MANY_LANES_STEPS: usize = 4096;
const MANY_LANES: usize = 64;
/// With few lanes, a GPU shares a longer reduction than this among a workgroup.
const ONE_THREAD_COUNT: usize = 8;
/// The steps that count for each register that an index chooses among.
const PICK_STEPS: usize = 4;
/// The turns assumed of a loop whose length is not known.
const TYPICAL_TURNS: usize = 64;

/// An operand of the loop as the kernel finds it.
#[derive(Clone)]
pub(super) enum Stored {
    Literal(Scalar),
    Slot(Slot, Type, Passing),
}

/// The parts of `while` and `scan` that matter here.
struct Loop<'a> {
    lanes: &'a [usize],
    constants: usize,
    carries: usize,
    body: &'a Graph,
    condition: Option<&'a Graph>,
    turns: Option<usize>,
    reverse: bool,
    in_axes: &'a [usize],
    out_axes: &'a [usize],
}

impl<'a> Loop<'a> {
    fn of(primitive: &'a Primitive) -> Option<Self> {
        Some(match primitive {
            Primitive::While(op) => Loop {
                lanes: &op.lanes,
                constants: op.constants,
                carries: op.body.outputs().len(),
                body: &op.body,
                condition: Some(&op.condition),
                turns: op.max_turns,
                reverse: false,
                in_axes: &[],
                out_axes: &[],
            },
            Primitive::Scan(op) => Loop {
                lanes: &[],
                constants: op.constants,
                carries: op.carries(),
                body: &op.body,
                condition: None,
                turns: Some(op.length),
                reverse: op.reverse,
                in_axes: &op.in_axes,
                out_axes: &op.out_axes,
            },
            _ => return None,
        })
    }
}

/// An array of which one lane holds each element as a node.
#[derive(Clone)]
struct Registers {
    /// The index of that lane, on the array's leading axes.
    lane: Indices,
    rest: Shape,
    nodes: Vec<NodeId>,
}

#[derive(Clone)]
enum Input {
    Stored(Stored),
    /// A value of the frame at this position.
    Outer(usize, Atom),
    /// Part of another input: this index goes in at this axis.
    Part(Box<Input>, usize, Index),
    State(Registers),
}

/// One graph under evaluation.
struct Frame<'a> {
    graph: &'a Graph,
    inputs: FxHashMap<Var, Input>,
    known: FxHashMap<(Var, Indices), NodeId>,
    /// The final state of each inner loop, by its first result and the lane.
    loops: FxHashMap<(Var, Indices), Vec<Registers>>,
    /// Whether the graph describes one lane, so that all of its values differ between lanes.
    is_lane: bool,
}

struct Evaluator<'a> {
    nodes: Vec<Node>,
    frames: Vec<Frame<'a>>,
    /// The frame that [`Site`] works in.
    current: usize,
    /// The position of a lane among all of the kernel's.
    lanes: Index,
    axes: usize,
    depth: usize,
    /// How often the current place runs in a turn, and the steps that are still to spare.
    repeats: usize,
    steps: usize,
    /// The most elements of one reduction.
    longest: usize,
    may_nest: bool,
    has_failed: bool,
}

/// The kernel that runs the loop `primitive`, if there is one.
pub(super) fn kernel(
    primitive: &Primitive,
    operands: &[Stored],
    results: &[Slot],
    limits: &Limits,
) -> Option<Kernel> {
    let repeat =
        Loop::of(primitive).filter(|repeat| repeat.turns != Some(0) && !primitive.has_effects())?;
    let state =
        repeat.body.output_types().into_iter().take(repeat.carries).max_by_key(Type::size)?;
    // Where the state has no lanes of its own, any of its leading axes might be independent.
    let most = if repeat.lanes.is_empty() { state.rank() } else { 0 };
    let arrays = operands.iter().filter(|x| matches!(x, Stored::Slot(.., Some(_)))).count();
    let mut options = (0..=most).rev().filter(|_| arrays + results.len() <= limits.buffers);
    options.find_map(|rank| attempt(&repeat, &state.shape[..rank], operands, results, limits))
}

fn attempt(
    repeat: &Loop<'_>,
    inner: &[usize],
    operands: &[Stored],
    results: &[Slot],
    limits: &Limits,
) -> Option<Kernel> {
    let shape = [repeat.lanes, inner].concat();
    let axes: Vec<Axis> = shape.iter().zip(0..).map(|(&size, id)| Axis { id, size }).collect();
    let is_few = shape.iter().product::<usize>() < MANY_LANES;
    let steps = if is_few { FEW_LANES_STEPS } else { MANY_LANES_STEPS };
    let mut evaluator = Evaluator {
        nodes: Vec::new(),
        frames: Vec::new(),
        current: 0,
        lanes: Index::position(&axes),
        axes: axes.len(),
        depth: 0,
        repeats: 1,
        steps: steps.min(limits.nested),
        longest: if is_few && !limits.walks_rows { ONE_THREAD_COUNT } else { usize::MAX },
        may_nest: limits.turns.is_none(),
        has_failed: shape.contains(&0),
    };
    let lane: Indices = axes.iter().map(|&axis| axis.into()).collect();
    let inputs: Vec<Input> = operands.iter().cloned().map(Input::Stored).collect();
    let (finals, body, turn) = evaluator.repeat(repeat, &inputs, &lane, inner, false)?;

    let mut stores = Vec::new();
    let is_first_lane =
        (&mut evaluator as &mut dyn Site).compare(CompareOp::Eq, &Index::position(&axes), 0);
    for (output, (ty, &slot)) in repeat.body.output_types().iter().zip(results).enumerate() {
        let stacked = output.checked_sub(repeat.carries).map(|output| repeat.out_axes[output]);
        let values = match stacked {
            None => finals[output].clone(),
            Some(_) => evaluator.registers(ty, &lane, inner, |this, index| {
                this.in_frame(body, repeat.body.outputs()[output], index)
            })?,
        };
        for (flat, &value) in values.nodes.iter().enumerate() {
            let (mut index, mut shape) = (
                [values.lane.clone(), constants(flat, &values.rest)].concat(),
                [repeat.lanes, &ty.shape].concat(),
            );
            if let Some(axis) = stacked {
                index.insert(axis, turn.clone());
                shape.insert(axis, repeat.turns?);
            }
            let guard = (values.lane.len() < lane.len()).then_some(is_first_lane);
            stores.push(Store { guard, ..Store::new(slot, Index::ravel(&index, &shape), value) });
        }
    }
    let parallel: Vec<Axis> = axes.into_iter().filter(|axis| axis.size > 1).collect();
    (!evaluator.has_failed)
        .then(|| Rewriter::new(&evaluator.nodes).finish(&parallel, &[], &stores).normalize())
}

fn constants(flat: usize, shape: &[usize]) -> Indices {
    unravel(flat, shape).iter().map(|&at| Index::constant(at as i64)).collect()
}

impl<'a> Evaluator<'a> {
    fn fail(&mut self) -> NodeId {
        self.has_failed = true;
        self.add(Node::Constant(false.into()))
    }

    fn spend(&mut self, steps: usize) {
        self.has_failed |= steps > self.steps;
        self.steps = self.steps.saturating_sub(steps);
    }

    fn axis(&mut self, size: usize) -> Axis {
        self.has_failed |= self.axes >= Axis::LIMIT / 2;
        self.axes += usize::from(!self.has_failed);
        Axis { id: self.axes as u8, size }
    }

    fn frame(&mut self, graph: &'a Graph, inputs: &[Input], is_lane: bool) -> usize {
        let inputs = graph.inputs().iter().copied().zip(inputs.iter().cloned()).collect();
        self.frames.push(Frame {
            graph,
            inputs,
            known: Default::default(),
            loops: Default::default(),
            is_lane,
        });
        self.frames.len() - 1
    }

    /// One lane's elements of an array of the loop's body, each made by `node` from its index
    /// there. `lane` ends with an index for each of the `inner` axes, which the array may lack.
    fn registers(
        &mut self,
        ty: &Type,
        lane: &[Index],
        inner: &[usize],
        mut node: impl FnMut(&mut Self, Indices) -> NodeId,
    ) -> Option<Registers> {
        let (outer, followed) =
            (lane.len() - inner.len(), if ty.shape.starts_with(inner) { inner.len() } else { 0 });
        let (lane, rest) = (lane[..outer + followed].to_vec(), Shape::from(&ty.shape[followed..]));
        let count =
            Some(rest.iter().product::<usize>()).filter(|count| (1..=MAX_STATE).contains(count))?;
        let nodes = (0..count)
            .map(|flat| node(self, [&lane[outer..], &constants(flat, &rest)].concat()))
            .collect();
        Some(Registers { lane, rest, nodes })
    }

    /// Evaluates a loop for `lane`. Gives its final state, the frame of its body, and the position
    /// of the slices in a turn.
    fn repeat(
        &mut self,
        repeat: &Loop<'a>,
        operands: &[Input],
        lane: &[Index],
        inner: &[usize],
        is_lane: bool,
    ) -> Option<(Vec<Registers>, usize, Index)> {
        let (outer, is_lane) = (repeat.lanes.len(), is_lane || !repeat.lanes.is_empty());
        // An axis of size 1 would vanish from indices, and with it their tie to the loop.
        let axis = self.axis(
            repeat.turns.filter(|_| repeat.condition.is_none()).unwrap_or(TYPICAL_TURNS).max(2),
        );
        let turn = if repeat.reverse {
            Index::constant(repeat.turns? as i64 - 1) + Index::from(axis) * -1
        } else {
            axis.into()
        };
        let own = |x: &Input| {
            lane[..outer].iter().fold(x.clone(), |x, at| Input::Part(x.into(), 0, at.clone()))
        };
        let mut inputs: Vec<Input> = operands.iter().map(own).collect();
        let (types, carried) =
            (repeat.body.output_types(), repeat.constants..repeat.constants + repeat.carries);
        for (input, &sliced) in inputs[carried.end..].iter_mut().zip(repeat.in_axes) {
            *input = Input::Part(input.clone().into(), sliced, turn.clone());
        }

        let (mut initial, mut states) = (Vec::new(), Vec::new());
        for (input, ty) in inputs[carried].iter_mut().zip(&types) {
            let varies = is_lane || !inner.is_empty() && ty.shape.starts_with(inner);
            let state = self.registers(ty, lane, inner, |this, index| {
                initial.push(this.read(input, index));
                let lanes = if varies { this.lanes.clone() } else { Index::default() };
                this.add(Node::State { axis, part: initial.len() - 1, lanes, dtype: ty.dtype })
            })?;
            *input =
                Input::State(Registers { lane: state.lane[outer..].to_vec(), ..state.clone() });
            states.push(state);
        }
        self.has_failed |= initial.len() > MAX_STATE;
        let body = self.frame(repeat.body, &inputs, is_lane);
        let mut next = Vec::new();
        for (&output, ty) in repeat.body.outputs().iter().zip(&types).take(repeat.carries) {
            next.extend(
                self.registers(ty, lane, inner, |this, index| this.in_frame(body, output, index))?
                    .nodes,
            );
        }
        let condition = repeat.condition.map(|graph| {
            let frame = self.frame(graph, &inputs, is_lane);
            self.in_frame(frame, graph.outputs()[0], Indices::new())
        });
        let state = states.iter().flat_map(|state| state.nodes.clone()).collect();
        let tuple = self.add(Node::Recur(Box::new(Recurrence {
            axis,
            turns: repeat.turns,
            state,
            initial,
            next,
            condition,
        })));
        let results = states.iter_mut().flat_map(|state| &mut state.nodes).enumerate();
        results.for_each(|(part, node)| *node = self.add(Node::Part(tuple, part)));
        (!self.has_failed).then_some((states, body, turn))
    }

    fn in_frame(&mut self, frame: usize, x: Atom, index: Indices) -> NodeId {
        let outer = std::mem::replace(&mut self.current, frame);
        let node = self.request(x, index);
        self.current = outer;
        node
    }

    /// The element of an input. An index on an axis of extent 1, which lanes share, counts for 0.
    fn read(&mut self, input: &Input, mut index: Indices) -> NodeId {
        let node = match input {
            Input::Stored(Stored::Literal(scalar)) => Node::Constant(*scalar),
            Input::Stored(Stored::Slot(slot, ty, None)) => Node::Argument(*slot, ty.dtype),
            Input::Stored(Stored::Slot(slot, ty, Some(layout))) => {
                Node::Load(*slot, layout.position(&index), ty.dtype)
            }
            Input::Outer(frame, x) => {
                let shape = self.frames[*frame].graph.type_of(*x).shape;
                index
                    .iter_mut()
                    .zip(shape)
                    .filter(|(_, n)| *n == 1)
                    .for_each(|(at, _)| *at = Index::default());
                return self.in_frame(*frame, *x, index);
            }
            Input::Part(whole, axis, at) => {
                index.insert(*axis, at.clone());
                return self.read(whole, index);
            }
            Input::State(registers) => return self.pick(registers, &index),
        };
        self.add(node)
    }

    fn pick(&mut self, registers: &Registers, index: &[Index]) -> NodeId {
        let Some(rest) = index.strip_prefix(&registers.lane[..]) else { return self.fail() };
        let position = Index::ravel(rest, &registers.rest);
        let (low, high) = position.range();
        // In a reduction that is not unrolled, every step tests every register. The CPU does better
        // with the state in memory.
        if self.may_nest && self.repeats > SERIAL_TURNS {
            self.spend(self.repeats.saturating_mul((high - low) as usize * PICK_STEPS));
        }
        let site = self as &mut dyn Site;
        let mut reachable = (low.max(0)..=high).zip(&registers.nodes[low.max(0) as usize..]);
        let (_, &first) = reachable.next().expect("indices are in range");
        reachable.fold(first, |other, (at, &node)| {
            let is_here = site.compare(CompareOp::Eq, &position, at);
            site.apply(Elementwise::Select, &[is_here, node, other])
        })
    }

    /// An element of the final state of a loop inside the body.
    fn inner_loop(&mut self, equation: &'a Equation, var: Var, index: &[Index]) -> Option<NodeId> {
        let (repeat, frame) =
            (Loop::of(&equation.primitive).filter(|_| self.may_nest)?, self.current);
        let output = equation
            .outputs
            .iter()
            .position(|&other| other == var)
            .filter(|&output| output < repeat.carries)?;
        let is_lane =
            |at: &&Index| at.terms().iter().any(|(term, _)| matches!(term, Term::Axis(_)));
        let rank = if repeat.lanes.is_empty() {
            index.iter().take_while(is_lane).count()
        } else {
            repeat.lanes.len()
        };
        let key = (equation.outputs[0], index[..rank].to_vec());
        if !self.frames[frame].loops.contains_key(&key) {
            let operands: Vec<Input> =
                equation.inputs.iter().map(|&x| Input::Outer(frame, x)).collect();
            let Frame { graph, is_lane, .. } = self.frames[frame];
            let finals = self
                .repeat(
                    &repeat,
                    &operands,
                    &key.1,
                    &graph[var].shape[repeat.lanes.len()..rank],
                    is_lane,
                )?
                .0;
            self.frames[frame].loops.insert(key.clone(), finals);
        }
        Some(self.pick(&self.frames[frame].loops[&key][output].clone(), index))
    }

    fn compute(&mut self, var: Var, index: &[Index]) -> Option<NodeId> {
        let frame = &self.frames[self.current];
        let Some(equation) = frame.graph.definition(var.into()) else {
            return Some(self.read(&frame.inputs[&var].clone(), index.to_vec()));
        };
        let has_form = match &equation.primitive {
            Primitive::While(_) | Primitive::Scan(_) => {
                return self.inner_loop(equation, var, index);
            }
            Primitive::Scatter(scatter) => {
                candidates(scatter, &frame.graph.type_of(equation.inputs[1]).shape)
                    .iter()
                    .product::<usize>()
                    <= SHORT
            }
            Primitive::Fold(fold) => fold.parts.len() == 1,
            _ => Role::of(frame.graph, equation) != Role::Step,
        };
        let is_whole = Sweep::of(frame.graph, equation).is_none_or(|sweep| sweep.count() > 1)
            && equation.primitive.named_axes().is_empty();
        let repeats = self.repeats;
        let node = (has_form && is_whole).then(|| element(self, equation, index))?;
        self.repeats = repeats;
        Some(self.add(node))
    }
}

impl Site for Evaluator<'_> {
    fn graph(&self) -> &Graph {
        self.frames[self.current].graph
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() - 1)
    }

    fn request(&mut self, x: Atom, index: Indices) -> NodeId {
        let var = match x {
            Atom::Literal(scalar) => return self.add(Node::Constant(scalar)),
            Atom::Var(var) => var,
        };
        let key = (var, index);
        if let Some(&node) = self.frames[self.current].known.get(&key) {
            return node;
        }
        let is_tangled = key.1.iter().any(|at| at.subexpressions().len() > SHORT);
        if self.has_failed
            || is_tangled
            || self.depth > MAX_DEPTH
            || self.nodes.len() > MAX_NODES
            || self.graph()[var].size() == 0
        {
            return self.fail();
        }
        self.depth += 1;
        let node = self.compute(var, &key.1).unwrap_or_else(|| self.fail());
        self.depth -= 1;
        self.frames[self.current].known.insert(key, node);
        node
    }

    fn enter(&mut self, sweep: &Sweep, _: &[Index], _: usize) -> Indices {
        self.repeats = self.repeats.saturating_mul(sweep.count());
        self.has_failed |= sweep.count() > self.longest;
        self.spend(self.repeats);
        sweep.axes.iter().map(|&axis| self.axis(sweep.shape[axis]).into()).collect()
    }
}
