//! Applies a primitive or a graph to arrays: recorded if a trace is open, and otherwise run.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::ops::Sub;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{Equivalent, UnitWeighter};
use rustc_hash::FxBuildHasher;
use smallvec::{SmallVec, smallvec};
use traxis_lowering::{Device, Program, Value, Values};
use traxis_primitives::{Builder, DType, Graph, Primitive, Scalar, Type, Types};

use super::{Arrays, check_usable, is_tracing, source, stage, trace_like};
use crate::Tree;
use crate::array::{Array, Repr};
use crate::ops::WeakUses;
use crate::tree::Flat;

/// How often functions have been traced and programs compiled. Subtract two readings to see what
/// the code between them cost.
///
/// ```
/// # use traxis::{Counts, prelude::*};
/// let (double, x) = (jit(|x: Array| x * 2), Array::from(vec![1, 2]));
/// double.call(&x);
/// let before = Counts::thread();
/// double.call(&x);
/// assert_eq!(Counts::thread() - before, Counts { traces: 0, compilations: 0 });
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The times a transform has run a user's function to record it.
    pub traces: usize,
    /// The programs compiled for a device.
    pub compilations: usize,
}

static TRACES: AtomicUsize = AtomicUsize::new(0);
static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN: Cell<Counts> = const { Cell::new(Counts { traces: 0, compilations: 0 }) };
}

impl Counts {
    /// The counts of all threads.
    pub fn process() -> Self {
        Self {
            traces: TRACES.load(Ordering::Relaxed),
            compilations: COMPILATIONS.load(Ordering::Relaxed),
        }
    }

    /// The counts of this thread alone.
    pub fn thread() -> Self {
        OWN.get()
    }

    pub(crate) fn add(traces: usize, compilations: usize) {
        TRACES.fetch_add(traces, Ordering::Relaxed);
        COMPILATIONS.fetch_add(compilations, Ordering::Relaxed);
        let own = OWN.get();
        OWN.set(Self {
            traces: own.traces + traces,
            compilations: own.compilations + compilations,
        });
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            traces: self.traces - earlier.traces,
            compilations: self.compilations - earlier.compilations,
        }
    }
}

/// The results of one primitive, whose operands have exactly the types it takes.
pub(crate) fn bind(primitive: Primitive, operands: &[Array]) -> Result<Arrays> {
    let deepest = check_usable(operands)?;
    let types = || operands.iter().map(|x| Ok(x.to_abstract()?.ty)).collect::<Result<Types>>();
    if let Primitive::Elementwise(op) = primitive {
        if operands.iter().all(|x| x.as_literal().is_some()) {
            let scalars: SmallVec<[Scalar; 3]> =
                operands.iter().filter_map(Array::as_literal).collect();
            primitive.output_types(&types()?)?;
            return Ok(smallvec![Array::literal(op.apply(&scalars))]);
        }
        if operands.iter().all(|x| x.is_wide() || x.as_literal().is_some()) {
            // Weak scalars are worked on where they came in, so that their 64 bits stay on the
            // host and never enter the body of a loop.
            return stage(deepest, operands, |builder, atoms| builder.apply(primitive, atoms));
        }
    }
    if is_tracing() {
        return stage(None, operands, |builder, atoms| builder.apply(primitive, atoms));
    }
    if let Primitive::Movement(movement) = &primitive
        && let Repr::Concrete { value: Value::Buffer(x), committed } = &operands[0].repr
        && let Some(view) = x.view(movement)?
    {
        return Ok(smallvec![Array::concrete(Value::Buffer(view), *committed)]);
    }
    let call = Call { primitive: &primitive, operands };
    let program = PROGRAMS.get(&call).map_or_else(|| call.program(), Ok)?;
    let (values, device, committed) = site(&program, operands)?;
    run(&program, values, device, committed)
}

type Programs = Cache<Operation, Arc<Program>, UnitWeighter, FxBuildHasher>;

/// The programs of single primitives.
static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| {
    Cache::with(2048, 2048, UnitWeighter, FxBuildHasher, DefaultLifecycle::default())
});

#[derive(Clone, PartialEq, Eq)]
struct Operation(Primitive, Types);

/// An [`Operation`] that is not put together, and hashes as it does.
struct Call<'a> {
    primitive: &'a Primitive,
    operands: &'a [Array],
}

impl Call<'_> {
    fn types(&self) -> impl Iterator<Item = (DType, &[usize])> {
        self.operands.iter().filter_map(|x| x.held().ok())
    }

    fn program(&self) -> Result<Arc<Program>> {
        let types: Types = self.types().map(|(dtype, shape)| Type::new(dtype, shape)).collect();
        let mut builder = Builder::new(source());
        let inputs = builder.inputs(types.iter().cloned());
        let outputs = builder.apply(self.primitive.clone(), &inputs)?;
        let program = Arc::new(Program::new(builder.finish(outputs)));
        PROGRAMS.insert(Operation(self.primitive.clone(), types), program.clone());
        Ok(program)
    }
}

impl Hash for Operation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
        self.1.iter().for_each(|ty| (ty.dtype, &ty.shape[..]).hash(state));
    }
}

impl Hash for Call<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.primitive.hash(state);
        self.types().for_each(|ty| ty.hash(state));
    }
}

impl Equivalent<Operation> for Call<'_> {
    fn equivalent(&self, Operation(primitive, types): &Operation) -> bool {
        self.primitive == primitive
            && self.types().eq(types.iter().map(|ty| (ty.dtype, &ty.shape[..])))
    }
}

/// The results of a graph.
pub(crate) fn call_graph(graph: Graph, operands: &[Array]) -> Result<Arrays> {
    if is_tracing() {
        return inline(&graph, operands);
    }
    call_program(&Program::new(graph), operands.into())
}

/// The results of a graph that is kept for further calls. It may use up operands that nothing else
/// holds.
pub(crate) fn call_program(program: &Program, operands: Arrays) -> Result<Arrays> {
    if is_tracing() {
        return inline(program.graph(), &operands);
    }
    let (values, device, committed) = site(program, &operands)?;
    drop(operands);
    run(program, values, device, committed)
}

fn inline(graph: &Graph, operands: &[Array]) -> Result<Arrays> {
    stage(None, operands, |builder, atoms| Ok(builder.inline(graph, atoms)?.into()))
}

/// A function of the library that takes several primitives. Run at once, it is one program.
pub(crate) fn fused<I: Tree, O: Tree>(input: I, function: impl Fn(I) -> Result<O>) -> Result<O> {
    if is_tracing() {
        return function(input);
    }
    let arguments = Flat::of(&input);
    // A function of known numbers alone gives known numbers.
    if !arguments.leaves.is_empty() && arguments.leaves.iter().all(|x| x.as_literal().is_some()) {
        return function(input);
    }
    let body = |input: Flat| Ok(Flat::of(&function(input.into_tree())?));
    let traced = trace_like(&arguments, &body)?;
    WeakUses::new(&traced.graph, &arguments.leaves).check(&arguments.leaves)?;
    let results = call_graph(traced.graph, &traced.closure.operands(arguments.leaves))?;
    Ok(traced.closure.result(results)?.into_tree())
}

/// The operands' values, where `program` runs on them, and whether that commits its results.
pub(crate) fn site(program: &Program, operands: &[Array]) -> Result<(Values, Device, bool)> {
    let (mut values, mut home) = (Values::new(), None);
    for x in operands {
        values.push(x.value()?.clone());
        if let Repr::Concrete { value: Value::Buffer(buffer), committed: true } = &x.repr {
            let (first, device) = (*home.get_or_insert(buffer.device()), buffer.device());
            ensure!(
                first == device,
                "operands are committed to different devices, {first} and {device}; move one with `.to(&device)`"
            );
        }
    }
    let chosen = program.placement()?.or(home);
    Ok((values, chosen.unwrap_or_default(), chosen.is_some()))
}

fn run(program: &Program, operands: Values, device: Device, committed: bool) -> Result<Arrays> {
    let mut results = Arrays::new();
    for value in program.run(device, operands, || Counts::add(0, 1))? {
        results.push(Array::concrete(value, committed));
    }
    Ok(results)
}
