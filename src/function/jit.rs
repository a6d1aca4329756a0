//! `jit`: trace once for each signature, then run the compiled program.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, UnitWeighter};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use traxis_lowering::Program;
use traxis_primitives::Failure;

use super::{Function, Wrapper, record};
use crate::array::{Abstract, Repr};
use crate::ops::WeakUses;
use crate::trace::{self, Body, Closure, MapScope, Traced};
use crate::tree::{Flat, Structure};

/// How many signatures a jitted function remembers.
const SIGNATURES: usize = 512;

/// Compiles `function` as one program, with its operations fused.
///
/// The closure runs once for each *signature*: the structure, shapes and element types of the
/// arguments, and their static values. Arrays that it captures are remembered from that run.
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

struct Entry {
    program: Program,
    closure: Closure,
    weak_uses: WeakUses,
}

struct Traces(Cache<Signature, Arc<Entry>, UnitWeighter, FxBuildHasher>);

impl Traces {
    fn new() -> Self {
        let mut options = OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(SIGNATURES).weight_capacity(SIGNATURES as u64);
        let options = options.build().expect("both capacities are set");
        Self(Cache::with_options(options, UnitWeighter, FxBuildHasher, DefaultLifecycle::default()))
    }

    fn call(&self, function: Body<'_>, arguments: Flat) -> Result<Flat> {
        let (structure, leaves) = (arguments.structure.clone(), arguments.abstracts()?);
        let signature = Signature { structure, leaves, maps: trace::maps_in_scope() };
        let entry = match self.0.get(&signature) {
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
                    self.0.insert(signature, entry.clone());
                }
                entry
            }
        };
        entry.weak_uses.check(&arguments.leaves)?;
        entry
            .closure
            .result(trace::call_program(&entry.program, &entry.closure.operands(arguments.leaves))?)
    }
}
