//! Functions whose derivatives the user decides: stopped, recomputed, or given by a rule.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, ensure};
use traxis_primitives::ops::{Custom, CustomRule, Rule};
use traxis_primitives::{Builder, Failure};

use super::matching;
use crate::function::{Call, Returned, Wrapper, with_rule};
use crate::ops::apply;
use crate::trace::{self, Body, attempt_like, leave};
use crate::tree::{Flat, Outline, Structure};
use crate::{Argument, Function, Tree};

/// The same values, with a derivative of zero.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(grad(|x: Array| stop_gradient(&x) * x).call(3.0).item::<f32>()?, 3.0);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn stop_gradient<T: Tree>(tree: impl Argument<Tree = T>) -> T {
    let tree = Flat::of(&tree);
    let stop = |x: &crate::Array| {
        // Only what is being traced can have a derivative, and a wide scalar never does.
        if !trace::is_tracing() || x.is_wide() {
            return Ok(x.clone());
        }
        let body = Builder::new(trace::source()).nested([x.ty()?], |_, x| Ok(x.to_vec()))?;
        let stop = Custom { body, rule: CustomRule::StopGradient };
        Ok(apply(stop, std::slice::from_ref(x))?.with_weak(x.weak))
    };
    attempt_like(&tree.structure.clone(), || tree.try_map(stop).map(Flat::into_tree))
}

/// `function`, except that reverse mode saves only its arguments, and computes the rest again on the
/// way back. Around the body of a `scan`, or each layer of a network, this trades time for memory.
pub fn checkpoint<F: Function<M>, M>(function: F) -> Checkpoint<F, M> {
    Checkpoint { function, marker: PhantomData }
}

/// The result of [`checkpoint`].
pub struct Checkpoint<F, M> {
    function: F,
    marker: PhantomData<fn(M)>,
}

impl<F: Function<M>, M> Function<Wrapper> for Checkpoint<F, M> {
    type Input = F::Input;
    type First = F::First;
    type Output = F::Output;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        checkpointed(&|x| self.function.apply(x), arguments)
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        self.function.failed_result(arguments, failure)
    }
}

fn checkpointed(function: Body<'_>, arguments: Flat) -> Result<Flat> {
    if !trace::is_tracing() {
        return function(arguments);
    }
    // The arguments are captured, so that weak scalars are narrowed outside.
    let traced = trace::trace_like(&Flat::default(), &|_| function(arguments.clone())?.narrowed())?;
    let call = Custom { body: traced.graph.with_captures(0), rule: CustomRule::Checkpoint };
    traced.closure.result(trace::bind(call.into(), &traced.closure.captures)?)
}

/// `function`, differentiated by `rule`, which takes the arguments and their tangents and gives the
/// result and its tangent. For reverse mode the rule must be linear in the tangents.
///
/// The rule is traced when a derivative needs it, and may call the function again. Neither closure
/// may capture a traced array: pass it as an argument.
///
/// ```
/// use traxis::prelude::*;
///
/// // Differentiating the formula itself would give infinity over infinity.
/// fn softplus(x: Array) -> Array {
///     custom_jvp(|x: Array| x.exp().log1p(), |x: Array, dx: Array| (softplus(x.clone()), dx / (1 + (-x).exp()))).call(x)
/// }
/// assert_eq!(grad(softplus).call(100.0).item::<f32>()?, 1.0);
/// # anyhow::Ok(())
/// ```
pub fn custom_jvp<
    F: Function<M, Input: 'static, Output: 'static>,
    M,
    R: Returned<Tree = (F::Output, F::Output)>,
>(
    function: F,
    rule: impl Fn(F::Input, F::Input) -> R + Send + Sync + 'static,
) -> CustomJvp<F, M> {
    let rule = move |call: &Call, both: Flat| {
        let (primals, tangents) = both.into_tree();
        let (result, tangent) = leave(|| rule(primals, tangents)).into_result()?;
        let result = checked_result(call, &result)?;
        let tangent = matching(
            Flat::of(&tangent),
            &result,
            &Outline::of(&tangent).paths("output"),
            "rule's tangent",
        )?;
        Ok(result.clone().followed_by(Flat::new(result.structure, tangent)))
    };
    CustomJvp { function, rule: Arc::new(rule), marker: PhantomData }
}

/// `function`, differentiated in reverse mode by two closures. `forward` takes the arguments and
/// gives (result, residuals). `backward` takes the residuals and the result's cotangent, and gives
/// the arguments' cotangents; those of integers are ignored. Forward mode is then an error.
///
/// ```
/// use traxis::prelude::*;
///
/// let clip_gradient = custom_vjp(|x: Array| x, |x: Array| (x, ()), |(), dy: Array| dy.clip(-1, 1));
/// assert_eq!(grad(|x: Array| clip_gradient.call(x) * 50).call(3.0).item::<f32>()?, 1.0);
/// # anyhow::Ok(())
/// ```
pub fn custom_vjp<
    F: Function<M, Input: 'static, Output: 'static>,
    M,
    Saved: Tree + 'static,
    R: Returned<Tree = (F::Output, Saved)>,
    B: Returned<Tree = F::Input>,
>(
    function: F,
    forward: impl Fn(F::Input) -> R + Send + Sync + 'static,
    backward: impl Fn(Saved, F::Output) -> B + Send + Sync + 'static,
) -> CustomJvp<F, M> {
    // A forward rule whose tangent is an opaque linear map, known only by its transpose.
    let rule = move |call: &Call, both: Flat| {
        let (primals, tangents): (F::Input, F::Input) = both.into_tree();
        let (input, paths) = (Flat::of(&primals), Outline::of(&primals).paths("input"));
        let (result, saved) = leave(|| forward(primals)).into_result()?;
        let (result, saved) = (checked_result(call, &result)?, Flat::of(&saved).narrowed()?);
        let transpose = |both: Flat| {
            let (saved, cotangent) = both.into_tree();
            let cotangents = Flat::of(&leave(|| backward(saved, cotangent)).into_result()?);
            Ok(Flat::new(
                Structure::default(),
                matching(cotangents, &input, &paths, "rule's cotangent")?,
            ))
        };
        let both = saved.clone().followed_by(result.clone());
        let body = trace::trace_like(&both, &transpose)?.closed()?;
        let adjoint = Custom { body, rule: CustomRule::Adjoint(saved.leaves.len()) };
        let tangents = trace::bind(adjoint.into(), &saved.followed_by(Flat::of(&tangents)).leaves)?;
        Ok(result.clone().followed_by(Flat::new(result.structure, tangents)))
    };
    CustomJvp { function, rule: Arc::new(rule), marker: PhantomData }
}

/// From the arguments followed by their tangents, to the results followed by theirs.
type FlatRule = dyn Fn(&Call, Flat) -> Result<Flat> + Send + Sync;

/// The result of [`custom_jvp`] and [`custom_vjp`].
pub struct CustomJvp<F, M> {
    function: F,
    rule: Arc<FlatRule>,
    marker: PhantomData<fn(M)>,
}

impl<F: Function<M>, M> Function<Wrapper> for CustomJvp<F, M> {
    type Input = F::Input;
    type First = F::First;
    type Output = F::Output;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        with_rule(&|x| self.function.apply(x), arguments, |call| deferred(call, self.rule.clone()))
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        self.function.failed_result(arguments, failure)
    }
}

/// `rule` for one call, inside the maps that are around that call.
fn deferred(call: Call, rule: Arc<FlatRule>) -> CustomRule {
    let maps = trace::named_maps();
    CustomRule::Jvp(Rule(Arc::new(move || {
        let leaves = [&call.arguments[..], &call.arguments].concat();
        call.trace(&call.input.followed_by(&call.input), &leaves, maps.clone(), &|x| rule(&call, x))
    })))
}

/// What a rule gave as the result of `call`, which must have that result's types.
fn checked_result(call: &Call, given: &impl Tree) -> Result<Flat> {
    let (paths, given) = (Outline::of(given).paths("output"), Flat::of(given));
    ensure!(
        given.structure == call.output,
        "the rule's result differs in structure from the function's"
    );
    let mut expected = call.results.iter().zip(paths);
    given.try_map(|x| {
        let (wanted, path) = expected.next().expect("the structures agree");
        let x = if x.weak { x.converted(wanted.dtype)? } else { x.clone() };
        let ty = x.ty()?;
        ensure!(ty == *wanted, "the rule gives {path} as {ty}, but the function gives {wanted}");
        Ok(x)
    })
}
