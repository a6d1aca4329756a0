//! `jit`: trace once for each signature, then run the compiled program.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, UnitWeighter};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use traxis_lowering::Program;
use traxis_primitives::Failure;

use super::{Function, Wrapper, record};
use crate::array::{Abstract, Array, Repr};
use crate::ops::WeakUses;
use crate::trace::{self, Arrays, Body, Closure, MapScope, Traced};
use crate::tree::{Flat, Structure};

/// How many signatures a jitted function remembers.
const SIGNATURES: usize = 512;

/// Compiles `function` as one program, with its operations fused.
///
/// The closure runs once for each *signature*: the structure, shapes and element types of the
/// arguments, and their static values. Arrays that it captures are remembered from that run.
///
/// An argument that is passed by value, and has no clone or view elsewhere, is *donated*: its memory
/// is freed as soon as the program is done with it, and an update such as `at(..).set` changes it in
/// place.
///
/// ```
/// use traxis::prelude::*;
///
/// let spread = jit(|x: Array| x.max(..) - x.min(..));
/// assert_eq!(spread.call(Array::from(vec![3, 9, 4])).item::<i32>()?, 6);
/// # anyhow::Ok(())
/// ```
pub fn jit<F: Function<M>, M>(function: F) -> Jit<F, M> {
    Jit { function, traces: Traces::new(), marker: PhantomData }
}

/// The result of [`jit`]. It holds the cache of traces, so keep it for as long as you call it.
pub struct Jit<F, M> {
    function: F,
    traces: Traces,
    marker: PhantomData<fn(M)>,
}

impl<F: Function<M>, M> Function<Wrapper> for Jit<F, M> {
    type Input = F::Input;
    type First = F::First;
    type Output = F::Output;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        self.traces.call(&|x| self.function.apply(x), arguments)
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        self.function.failed_result(arguments, failure)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature {
    structure: Structure,
    leaves: SmallVec<[Abstract; 4]>,
    maps: Vec<MapScope>,
}

impl Signature {
    fn describes(&self, arguments: &Flat) -> bool {
        let fits = |(x, leaf): (&Array, &Abstract)| {
            x.weak == leaf.weak
                && x.held().is_ok_and(|(dtype, shape)| {
                    dtype == leaf.ty.dtype && shape.iter().eq(&leaf.ty.shape)
                })
        };
        self.structure == arguments.structure
            && self.leaves.len() == arguments.leaves.len()
            && arguments.leaves.iter().zip(&self.leaves).all(fits)
    }
}

struct Entry {
    program: Program,
    closure: Closure,
    weak_uses: WeakUses,
}

impl Entry {
    fn call(&self, arguments: Arrays) -> Result<Flat> {
        self.weak_uses.check(&arguments)?;
        self.closure.result(trace::call_program(&self.program, self.closure.operands(arguments))?)
    }
}

struct Traces {
    all: Cache<Signature, Arc<Entry>, UnitWeighter, FxBuildHasher>,
    /// Most functions only ever have one signature outside a trace, and this finds it with no lock.
    first: OnceLock<(Signature, Arc<Entry>)>,
}

impl Traces {
    fn new() -> Self {
        let mut options = OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(SIGNATURES).weight_capacity(SIGNATURES as u64);
        let options = options.build().expect("both capacities are set");
        let all =
            Cache::with_options(options, UnitWeighter, FxBuildHasher, DefaultLifecycle::default());
        Self { all, first: OnceLock::new() }
    }

    fn call(&self, function: Body<'_>, arguments: Flat) -> Result<Flat> {
        let is_traced = trace::is_tracing();
        if let Some((_, entry)) =
            self.first.get().filter(|x| !is_traced && x.0.describes(&arguments))
        {
            return entry.call(arguments.leaves);
        }
        let (structure, leaves) = (arguments.structure.clone(), arguments.abstracts()?);
        let signature = Signature { structure, leaves, maps: trace::maps_in_scope() };
        let entry = match self.all.get(&signature) {
            Some(entry) => {
                // An unnamed map takes its name from these, as if the function had run again.
                entry.closure.names.iter().try_for_each(|name| trace::resolve(name).map(drop))?;
                entry
            }
            None => {
                let Traced { graph, closure, .. } = record(function, &arguments)?;
                let weak_uses = WeakUses::new(&graph, &arguments.leaves);
                let entry = Arc::new(Entry { program: Program::new(graph), closure, weak_uses });
                if !entry.closure.captures.iter().any(|x| matches!(x.repr, Repr::Traced(_))) {
                    if !is_traced {
                        self.first.get_or_init(|| (signature.clone(), entry.clone()));
                    }
                    self.all.insert(signature, entry.clone());
                }
                entry
            }
        };
        entry.call(arguments.leaves)
    }
}
