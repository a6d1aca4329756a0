//! Functions on trees, and the transforms that wrap them.

mod closures;
mod custom_vmap;
mod jit;
mod map;
mod map_axes;
mod rule;
mod shard;

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use traxis_lowering::{Device, Plan, Profile, Program, Value};
use traxis_primitives::{Failure, Graph};

pub use closures::Returned;
pub use custom_vmap::{Batch, CustomVmap, custom_vmap};
pub use jit::{Jit, jit};
pub use map::{Pmap, Vmap, pmap, vmap};
pub use map_axes::MapAxes;
pub(crate) use rule::{Call, with_rule};
pub use shard::{replicate, shard, shard_over_grid};

use crate::trace::{self, Body, Counts, Traced};
use crate::tree::Flat;
use crate::{Argument, Array, Tree};

/// A function that transforms can wrap: a closure or `fn` of up to eight trees, each by value or
/// by reference, or the result of another transform. It returns a tree, or a `Result` of one.
///
/// Several arguments are passed as one tuple. `Marker` only tells the implementations apart, and
/// is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a function that traxis can transform",
    note = "it must be `Fn`, take up to eight trees of arrays, and return a tree or a `Result` of one",
    note = "annotate the closure's parameters, as in `|x: Array, p: &Params|`",
    note = "with more than four parameters, take all by value or all by reference"
)]
pub trait Function<Marker> {
    /// The parameter, or a tuple of them if there are several.
    type Input: Tree;
    /// The first parameter.
    type First: Tree;
    /// The result.
    type Output: Tree;

    #[doc(hidden)]
    fn apply(&self, arguments: Flat) -> Result<Flat>;

    /// Calls the function. If that fails, every array of the result carries the error.
    ///
    /// # Panics
    /// If the call fails and its result has no array. [`try_call`](Self::try_call) never does.
    #[track_caller]
    fn call(&self, arguments: impl Argument<Tree = Self::Input>) -> Self::Output {
        let source = trace::source();
        let arguments = Flat::take(arguments);
        let (structure, count) = (arguments.structure.clone(), arguments.leaves.len());
        checked(|| self.apply(arguments)).unwrap_or_else(|error| {
            trace::failed(trace::note(source.blame(error)), |failure| {
                let leaves = std::iter::repeat_n(Array::failed(failure.clone()), count).collect();
                let result = self.failed_result(Flat::new(structure, leaves), failure);
                result.unwrap_or_default().structure
            })
        })
    }

    /// A result with the structure that a failed call would have had, if the function gets that far.
    #[doc(hidden)]
    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        let failed = arguments.leaves.iter().map(|_| Array::failed(failure.clone())).collect();
        trace::catch(|| self.apply(Flat::new(arguments.structure, failed))).ok()
    }

    /// Calls the function, and gives any failure as an `Err`.
    #[track_caller]
    fn try_call(&self, arguments: impl Argument<Tree = Self::Input>) -> Result<Self::Output> {
        checked(|| self.apply(Flat::take(arguments)))
    }

    /// The graph of a call with arguments of these types, with `jit` inlined and `vmap` applied.
    /// [`simplify`](crate::graph::simplify) gives the graph that is compiled.
    #[track_caller]
    fn trace(&self, arguments: impl Argument<Tree = Self::Input>) -> Result<Graph> {
        trace::enter(|| Ok(record(&|x| self.apply(x), &Flat::of(&arguments))?.graph))
    }

    /// The kernels that a jitted call with these arguments runs, on the device it would run on.
    #[track_caller]
    fn plan(&self, arguments: impl Argument<Tree = Self::Input>) -> Result<Plan> {
        trace::enter(|| lower(&|x| self.apply(x), Flat::of(&arguments), Program::plan))
    }

    /// The WGSL of each kernel of such a call. If it would not run on a GPU, the shaders are those
    /// for WebGPU's default limits.
    #[track_caller]
    fn wgsl(&self, arguments: impl Argument<Tree = Self::Input>) -> Result<Vec<String>> {
        trace::enter(|| {
            Ok(lower(&|x| self.apply(x), Flat::of(&arguments), Program::gpu_plan)?.wgsl())
        })
    }

    /// The time and bandwidth of each kernel of such a call, as the median of nine runs.
    ///
    /// The device is waited for around every kernel. On a GPU each time therefore includes one
    /// submission, which a plain call shares among its kernels.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![1.0f32; 1000]).to(&Device::cpu());
    /// let profile = jit(|x: Array| x.exp() + 1).profile(&x)?;
    /// println!("{profile}");
    /// assert_eq!((profile.kernels.len(), profile.kernels[0].bytes), (1, 8000));
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    fn profile(&self, arguments: impl Argument<Tree = Self::Input>) -> Result<Profile> {
        trace::enter(|| lower(&|x| self.apply(x), Flat::of(&arguments), Program::profile))
    }

    /// This function under a type that can be named, for fields, statics and return values.
    fn boxed(self) -> Boxed<Self::Input, Self::Output, Self::First>
    where
        Self: Sized + Send + Sync + 'static,
        Marker: 'static,
    {
        Boxed(Arc::new(Erased(self, PhantomData)), PhantomData)
    }
}

/// The result of `call`, unless any of it has failed.
#[track_caller]
fn checked<T: Tree>(call: impl FnOnce() -> Result<Flat>) -> Result<T> {
    trace::enter(|| {
        let result = trace::catch(call)?;
        result.leaves.iter().try_for_each(|leaf| leaf.held().map(drop))?;
        Ok(result.into_tree())
    })
}

/// Traces a user's function for these arguments.
fn record(function: Body<'_>, arguments: &Flat) -> Result<Traced> {
    Counts::add(1, 0);
    trace::trace_like(arguments, function)
}

fn lower<T>(
    function: Body<'_>,
    arguments: Flat,
    stage: fn(&Program, Device, &[Value]) -> Result<T>,
) -> Result<T> {
    let Traced { graph, closure, .. } = record(function, &arguments)?;
    let program = Program::new(graph);
    let (values, device, _) = trace::site(&program, &closure.operands(arguments.leaves))?;
    stage(&program, device, &values)
}

/// The marker of every function that is not a closure.
pub struct Wrapper;

impl<W: Function<Wrapper>> Function<Wrapper> for &W {
    type Input = W::Input;
    type First = W::First;
    type Output = W::Output;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        (**self).apply(arguments)
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        (**self).failed_result(arguments, failure)
    }
}

/// A [`Function`] less its types.
trait Untyped: Send + Sync {
    fn apply(&self, arguments: Flat) -> Result<Flat>;
    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat>;
}

struct Erased<F, M>(F, PhantomData<fn(M)>);

impl<F: Function<M> + Send + Sync, M> Untyped for Erased<F, M> {
    fn apply(&self, arguments: Flat) -> Result<Flat> {
        self.0.apply(arguments)
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        self.0.failed_result(arguments, failure)
    }
}

/// Any [`Function`] from `I` to `O`. Clones share the function, and so its cache.
///
/// With several parameters, `I` is their tuple and `First` the first of them.
///
/// ```
/// # use traxis::prelude::*;
/// use std::sync::LazyLock;
///
/// static WINNER: LazyLock<Boxed<Array, Array>> =
///     LazyLock::new(|| jit(vmap(|x: Array| pargmax(x, "i")).out_axes(None)).boxed());
/// assert_eq!(WINNER.call(Array::from(vec![1, 9, 3])).item::<i32>()?, 1);
/// # anyhow::Ok(())
/// ```
pub struct Boxed<I, O, First = I>(Arc<dyn Untyped>, PhantomData<Signature<I, O, First>>);

type Signature<I, O, First> = fn(I, First) -> O;

impl<I, O, First> Clone for Boxed<I, O, First> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<I: Tree, O: Tree, First: Tree> Function<Wrapper> for Boxed<I, O, First> {
    type Input = I;
    type First = First;
    type Output = O;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        self.0.apply(arguments)
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        self.0.failed_result(arguments, failure)
    }
}
