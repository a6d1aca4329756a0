//! Tracing: running a closure on stand-ins for arrays, to record what it does as a graph.
//!
//! Each thread has a stack of open traces. While it is not empty, every operation is recorded in
//! the innermost. Whatever that trace did not make itself, it *captures* as an extra input.

mod failure;
mod names;
mod run;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use traxis_lowering::Value;
use traxis_primitives::{Atom, Atoms, Builder, Failure, Graph, Primitive, Source, Type, Var};

pub(crate) use failure::{
    at, attempt, attempt_like, catch, enter, failed, leave, note, raise, source,
};
pub(crate) use names::{MapScope, maps_in_scope, named_maps, resolve};
pub use run::Counts;
pub(crate) use run::{bind, call_graph, call_program, fused, site};

use crate::array::{Abstract, Array, Repr};
use crate::tree::{Flat, Structure};

/// How many traces may be open at once, each of which has its part of the stack.
const MAX_DEPTH: usize = 64;

pub(crate) type Arrays = SmallVec<[Array; 4]>;

/// A function on flattened trees.
pub(crate) type Body<'a> = &'a dyn Fn(Flat) -> Result<Flat>;

/// A variable of an open trace.
pub(crate) struct Tracer {
    trace: u64,
    var: Var,
    pub ty: Type,
    /// The call that opened the trace.
    origin: Source,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Buffer(usize),
    Tracer(u64, Var),
}

impl Identity {
    fn of(x: &Array) -> Option<Self> {
        match &x.repr {
            Repr::Concrete { value: Value::Buffer(buffer), .. } => {
                Some(Identity::Buffer(buffer.identity()))
            }
            Repr::Traced(tracer) => Some(Identity::Tracer(tracer.trace, tracer.var)),
            Repr::Concrete { .. } | Repr::Failed(_) => None,
        }
    }
}

/// A list in which no array stands twice.
#[derive(Default)]
pub(crate) struct Distinct(IndexMap<Option<Identity>, Array, FxBuildHasher>);

impl Distinct {
    /// The position of `x`, a buffer or a tracer, which is added if it is new.
    pub fn position(&mut self, x: Array) -> usize {
        self.0.insert_full(Identity::of(&x), x).0
    }

    pub fn into_vec(self) -> Vec<Array> {
        self.0.into_values().collect()
    }
}

struct Frame {
    id: u64,
    builder: Builder,
    origin: Source,
    captures: Distinct,
    /// The input that stands for each capture.
    captured: Vec<Atom>,
    /// The first thing to go wrong, which fails the trace even if its value goes unused.
    failure: Option<Failure>,
    /// The maps that this trace is the body of, outermost first.
    maps: Vec<MapScope>,
    /// The names of enclosing maps that it has looked up.
    names: Vec<Arc<str>>,
}

thread_local! {
    static STACK: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn is_tracing() -> bool {
    STACK.with_borrow(|stack| !stack.is_empty())
}

/// Runs `work` as if no trace were open.
pub(crate) fn untraced<T>(work: impl FnOnce() -> T) -> T {
    let open = STACK.take();
    let _restore = failure::OnDrop::new(|| STACK.set(open));
    work()
}

impl Tracer {
    /// The position of its trace on this thread's stack.
    pub fn depth(&self) -> Result<usize> {
        let depth =
            STACK.with_borrow(|stack| stack.iter().rposition(|frame| frame.id == self.trace));
        depth.with_context(|| {
            format!(
                "this {} leaked from the function traced at {}: that trace has ended, or is on \
                 another thread; return the array from the function instead",
                self.ty, self.origin
            )
        })
    }
}

impl Frame {
    /// The operand that stands for `x`, which has been checked to be usable here.
    fn import(&mut self, x: &Array) -> Atom {
        let ty = match &x.repr {
            Repr::Concrete { value: Value::Scalar(scalar), .. } => return (*scalar).into(),
            Repr::Concrete { value: Value::Buffer(buffer), .. } => buffer.ty(),
            Repr::Traced(tracer) if tracer.trace == self.id => return tracer.var.into(),
            Repr::Traced(tracer) => &tracer.ty,
            Repr::Failed(_) => unreachable!("checked by `check_usable`"),
        };
        let position = self.captures.position(x.clone());
        if position == self.captured.len() {
            self.captured.push(self.builder.input(ty.clone()));
        }
        self.captured[position]
    }

    fn export(&self, atom: Atom) -> Array {
        let Atom::Var(var) = atom else {
            return Array::literal(atom.literal().expect("not a variable"));
        };
        let tracer =
            Tracer { trace: self.id, var, ty: self.builder.type_of(atom), origin: self.origin };
        Array { repr: Repr::Traced(tracer.into()), weak: false }
    }
}

/// The depth of the innermost trace among `arrays`, or why one of them cannot be used.
fn check_usable(arrays: &[Array]) -> Result<Option<usize>> {
    arrays.iter().try_fold(None, |deepest, x| match &x.repr {
        Repr::Concrete { .. } => Ok(deepest),
        Repr::Traced(tracer) => Ok(deepest.max(Some(tracer.depth()?))),
        Repr::Failed(failure) => Err(failure.clone().into()),
    })
}

/// Records whatever `build` makes of `operands` in the trace at `depth`, or in the innermost.
fn stage(
    depth: Option<usize>,
    operands: &[Array],
    build: impl FnOnce(&mut Builder, &[Atom]) -> Result<Atoms>,
) -> Result<Arrays> {
    check_usable(operands)?;
    STACK.with_borrow_mut(|stack| {
        let innermost = stack.len() - 1;
        let frame = &mut stack[depth.unwrap_or(innermost)];
        let atoms: Atoms = operands.iter().map(|x| frame.import(x)).collect();
        frame.builder.source = source();
        Ok(build(&mut frame.builder, &atoms)?.into_iter().map(|atom| frame.export(atom)).collect())
    })
}

/// A function as a graph.
pub(crate) struct Traced {
    pub graph: Graph,
    pub closure: Closure,
    /// The maps given to [`trace`], with any name that they adopted.
    pub maps: Vec<MapScope>,
}

impl Traced {
    /// The graph with the arrays that it captured written into it. None may be traced.
    pub fn closed(&self) -> Result<Graph> {
        let constant = |x: &Array| match &x.repr {
            Repr::Concrete { value, .. } => value.to_tensor(),
            _ => anyhow::bail!(
                "a function with a custom rule captures the traced {}; pass it as an argument",
                x.ty()?
            ),
        };
        let types = self.graph.input_types().into_iter().skip(self.closure.captures.len());
        Builder::new(source()).nested(types, |builder, arguments| {
            let constants = self
                .closure
                .captures
                .iter()
                .map(|x| builder.single(Primitive::Constant(constant(x)?), &[]));
            let constants = constants.collect::<Result<Vec<Atom>>>()?;
            builder.inline(&self.graph, &[&constants, arguments].concat())
        })
    }
}

/// What it takes, besides a graph, to call a traced function.
pub(crate) struct Closure {
    /// The leading inputs of the graph.
    pub captures: Vec<Array>,
    pub structure: Structure,
    /// Whether each result is weak.
    pub weak: Vec<bool>,
    /// The names of enclosing maps that it relies on.
    pub names: Vec<Arc<str>>,
}

impl Closure {
    /// The graph's inputs for a call with `arguments`.
    pub fn operands(&self, arguments: Arrays) -> Arrays {
        if self.captures.is_empty() {
            arguments
        } else {
            self.captures.iter().cloned().chain(arguments).collect()
        }
    }

    /// A tree with the structure of the function's result.
    pub fn placeholders(&self) -> Flat {
        Flat::new(self.structure.clone(), self.weak.iter().map(|_| false.into()).collect())
    }

    /// The function's result, from the graph's.
    pub fn result(&self, mut leaves: Arrays) -> Result<Flat> {
        for (leaf, _) in leaves.iter_mut().zip(&self.weak).filter(|(_, weak)| **weak) {
            leaf.weak = true;
            // Weak scalars stay on the host, even where an interpreter computed them.
            if let (true, Repr::Concrete { value, .. }) = (leaf.is_wide(), &mut leaf.repr) {
                *value = Value::Scalar(value.to_scalar()?);
            }
        }
        Ok(Flat::new(self.structure.clone(), leaves))
    }
}

/// Traces `body` on a tree with the structure and types of `arguments`.
pub(crate) fn trace_like(arguments: &Flat, body: Body<'_>) -> Result<Traced> {
    trace(&arguments.structure, &arguments.abstracts()?, Vec::new(), body)
}

/// Traces `body` on a tree with this structure and these leaves, inside `maps`.
pub(crate) fn trace(
    structure: &Structure,
    leaves: &[Abstract],
    maps: Vec<MapScope>,
    body: Body<'_>,
) -> Result<Traced> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    ensure!(
        STACK.with_borrow(Vec::len) < MAX_DEPTH,
        "transforms and control flow nest past the limit of {MAX_DEPTH}; a function cannot call \
         itself on traced values, so use `while_loop`"
    );
    let mut frame = Frame {
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        builder: Builder::new(source()),
        origin: source(),
        captures: Distinct::default(),
        captured: Vec::new(),
        failure: None,
        maps,
        names: Vec::new(),
    };
    let stand_in = |leaf: &Abstract| {
        let input = frame.builder.input(leaf.ty.clone());
        frame.export(input).with_weak(leaf.weak)
    };
    let arguments = Flat::new(structure.clone(), leaves.iter().map(stand_in).collect());

    let depth = STACK.with_borrow_mut(|stack| {
        stack.push(frame);
        stack.len() - 1
    });
    let _unwinding = failure::OnDrop::new(|| STACK.with_borrow_mut(|stack| stack.truncate(depth)));
    let result =
        catch(|| body(arguments)).and_then(|result| check_usable(&result.leaves).map(|_| result));
    let mut frame = STACK.with_borrow_mut(Vec::pop).expect("pushed above");
    let result = frame.failure.take().map_or(result, |failure| Err(failure.into()))?;

    let outputs: Vec<Atom> = result.leaves.iter().map(|leaf| frame.import(leaf)).collect();
    let Frame { builder, captures, maps, names, .. } = frame;
    let captures = captures.into_vec();
    let graph = builder.finish(outputs).rotate_inputs(captures.len()).with_captures(captures.len());
    let weak = result.leaves.iter().map(|leaf| leaf.weak).collect();
    Ok(Traced {
        graph,
        closure: Closure { captures, structure: result.structure, weak, names },
        maps,
    })
}
