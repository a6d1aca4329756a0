//! `while_loop`, `fori_loop` and `scan`.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::DType;
use traxis_primitives::ops::{Scan, While};

use super::{call, predicate, scalar, share_constants};
use crate::array::Abstract;
use crate::function::Returned;
use crate::ops::{common_dtype, promoted};
use crate::trace::{self, Arrays, Body, Traced, attempt_like};
use crate::tree::{Flat, Outline, Parts};
use crate::{Argument, Array, Tree};

/// A loop's state, and the body that has been traced for it.
struct Looped {
    state: Flat,
    body: Traced,
}

/// Traces `body`, which takes the state followed by `slices`, and gives the state followed by
/// anything. A weak part of the state takes the type that the body gives it.
fn trace_body(
    mut initial: Flat,
    outline: fn(Flat) -> Outline,
    slices: &Flat,
    body: Body<'_>,
) -> Result<Looped> {
    let (parts, paths) = (initial.leaves.len(), outline(initial.clone()).paths("state"));
    loop {
        let state = initial.clone().narrowed()?;
        let mut leaves = state.abstracts()?;
        leaves.extend(
            slices.abstracts()?.into_iter().map(|x| Abstract { ty: x.ty.without_axis(0), ..x }),
        );
        let fitted = |input: Flat| {
            let mut result = body(input)?;
            if !result.structure.starts_with(&state.structure) {
                let changed = outline(result).paths("state");
                bail!(
                    "the body changes the structure of the loop's state, or a static value in it: from {paths:?} to {changed:?}"
                );
            }
            for (new, old) in result.leaves.iter_mut().zip(&state.leaves) {
                let (dtype, _) =
                    common_dtype(&[new.clone(), old.clone()]).unwrap_or((DType::Bool, false));
                if new.weak && dtype == old.ty()?.dtype {
                    *new = new.converted(dtype)?.with_weak(old.weak);
                }
            }
            result.narrowed()
        };
        let body = trace::trace(
            &state.structure.followed_by(&slices.structure),
            &leaves,
            Vec::new(),
            &fitted,
        )?;
        let results = body.graph.output_types().into_iter().zip(&body.closure.weak).take(parts);
        let mut has_changed = false;
        for (((new, &is_weak), old), path) in results.zip(&mut initial.leaves).zip(&paths) {
            let ty = old.ty()?;
            if old.weak
                && (ty.dtype != new.dtype || !is_weak)
                && promoted(&[(ty.dtype, true), (new.dtype, is_weak)])?.0 == new.dtype
            {
                (*old, has_changed) = (old.converted(new.dtype)?.with_weak(is_weak), true);
            }
            ensure!(
                has_changed && ty.shape == new.shape || ty == new,
                "{path} starts as {ty}, but the body gives {new}; a loop's state must keep its types and shapes, \
                 so convert or broadcast the initial value"
            );
        }
        if !has_changed {
            return Ok(Looped { state, body });
        }
    }
}

/// Replaces a state by `body` of it for as long as `condition` of it holds. The state is any tree,
/// and keeps its types and shapes. If it starts as a bare Rust number, annotate the closures.
///
/// Under a map, each lane loops for as long as it needs.
///
/// ```
/// # use traxis::prelude::*;
/// let gcd = vmap(|a: Array, b: Array| while_loop(|(_, b)| b.ne(0), |(a, b)| (b.clone(), a % b), (a, b)).0);
/// assert_eq!(gcd.call((Array::from([12, 35]), Array::from([18, 14]))).to_vec::<i32>()?, [6, 7]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn while_loop<S: Tree, C: Returned<Tree = Array>, R: Returned<Tree = S>>(
    condition: impl Fn(S) -> C,
    body: impl Fn(S) -> R,
    initial: impl Argument<Tree = S>,
) -> S {
    let initial = Flat::of(&initial);
    attempt_like(&initial.structure.clone(), || {
        repeat(&|x| call(&condition, x), &|x| call(&body, x), initial, Outline::of_flat::<S>)
            .map(Flat::into_tree)
    })
}

fn repeat(
    condition: Body<'_>,
    body: Body<'_>,
    initial: Flat,
    outline: fn(Flat) -> Outline,
) -> Result<Flat> {
    let Looped { state, body } = trace_body(initial, outline, &Flat::default(), body)?;
    let checked =
        |x| condition(x)?.try_map(|holds| predicate(holds, "the condition of `while_loop`"));
    let condition = trace::trace_like(&state, &checked)?;
    let (constants, graphs) = share_constants(&[&condition, &body])?;
    let [condition, graph] = graphs.try_into().ok().context("two graphs")?;
    let repeat = While {
        lanes: Default::default(),
        constants: constants.len(),
        max_turns: None,
        condition,
        body: graph,
    };
    body.closure.result(trace::bind(repeat.into(), &[&constants[..], &state.leaves].concat())?)
}

/// Replaces a state by `body(i, state)` for each `i` from `start` up to but not including `end`.
///
/// The bounds may be traced. If both are Rust integers the loop is a [`scan`].
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(fori_loop(1, 6, |i, product: Array| product * i, 1).item::<i32>()?, 120);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn fori_loop<S: Tree, R: Returned<Tree = S>>(
    start: impl Into<Array>,
    end: impl Into<Array>,
    body: impl Fn(Array, S) -> R,
    initial: impl Argument<Tree = S>,
) -> S {
    attempt_like(&Flat::of(&initial).structure, || {
        let bounds = [start.into(), end.into()];
        let ((dtype, weak), role) = (common_dtype(&bounds)?, "a bound of `fori_loop`");
        bounds.iter().try_for_each(|bound| {
            if bound.is_wide() && bound.ty()?.dtype.is_integer() {
                Ok(())
            } else {
                scalar(bound, role, "integer", DType::is_integer).map(drop)
            }
        })?;
        let (start, end) =
            (bounds[0].converted(dtype)?.with_weak(weak), bounds[1].converted(dtype)?);
        let turn = |Counted { counter, state }: Counted<S>| -> Result<_> {
            Ok(Counted { counter: &counter + 1, state: body(counter, state).into_result()? })
        };
        let initial = Counted { counter: start.clone(), state: Flat::of(&initial).into_tree() };
        let last = match start.as_literal().zip(end.as_literal()) {
            Some((start, end)) => {
                let length = usize::try_from((end.to_i128() - start.to_i128()).max(0))?;
                scan_for(length, |x| turn(x).map(|x| (x, ())), initial).0
            }
            None => while_loop(|x: Counted<S>| x.counter.lt(&end), turn, initial),
        };
        Ok(last.state)
    })
}

/// A state with a counter, which errors about the state do not mention.
struct Counted<S> {
    counter: Array,
    state: S,
}

impl<S: Tree> Argument for Counted<S> {
    type Tree = Self;

    fn flatten(&self, flat: &mut Flat) {
        flat.hidden(&self.counter);
        self.state.flatten(flat);
    }
}

impl<S: Tree> Tree for Counted<S> {
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
        Some(Self { counter: parts.leaf()?, state: S::unflatten(parts)? })
    }
}

macro_rules! scans {
    ($($(#[$doc:meta])* $name:ident $reverse:literal;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<S: Tree, X: Tree, Y: Tree, R: Returned<Tree = (S, Y)>>(
            body: impl Fn(S, X) -> R,
            initial: impl Argument<Tree = S>,
            inputs: impl Argument<Tree = X>,
        ) -> (S, Y) {
            let (initial, paths) = (Flat::of(&initial), Outline::of(&inputs).paths("inputs"));
            attempt_like(&initial.structure.clone(), || {
                let inputs = Flat::of(&inputs);
                let turns = (length(&inputs, &paths)?, $reverse);
                scanned(&|x| call(|(state, x)| body(state, x), x), initial, Outline::of_flat::<S>, inputs, turns).map(Flat::into_tree)
            })
        }
    )*};
}

scans! {
    /// Runs `body(state, x)` for each slice `x` along the first axis of `inputs`. It gives the next
    /// state and an output. The result is the last state, and the outputs stacked.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let (total, before) = scan(|sum: Array, x| (&sum + x, sum), 0, Array::from([1, 2, 3]));
    /// assert_eq!((total.item::<i32>()?, before.to_vec::<i32>()?), (6, vec![0, 1, 3]));
    /// # anyhow::Ok(())
    /// ```
    scan false;
    /// [`scan`] from the last slice to the first. Each output stays at the position of its input.
    scan_reverse true;
}

/// [`scan`] for `length` turns, with no inputs.
#[track_caller]
pub fn scan_for<S: Tree, Y: Tree, R: Returned<Tree = (S, Y)>>(
    length: usize,
    body: impl Fn(S) -> R,
    initial: impl Argument<Tree = S>,
) -> (S, Y) {
    let initial = Flat::of(&initial);
    attempt_like(&initial.structure.clone(), || {
        scanned(
            &|x| call(&body, x),
            initial,
            Outline::of_flat::<S>,
            Flat::default(),
            (length, false),
        )
        .map(Flat::into_tree)
    })
}

/// The extent of the first axis, which all leaves share.
fn length(inputs: &Flat, paths: &[String]) -> Result<usize> {
    let first = inputs
        .leaves
        .first()
        .context("there are no inputs to scan over; use `scan_for` to give a length")?
        .ty()?;
    for (x, path) in inputs.leaves.iter().zip(paths) {
        let ty = x.ty()?;
        ensure!(
            ty.rank() > 0,
            "{path} is {ty}, which has no axis to scan over; capture it in the closure instead"
        );
        ensure!(
            ty.shape[0] == first.shape[0],
            "{} is {first} but {path} is {ty}; their first axes must be equal",
            paths[0]
        );
    }
    Ok(first.shape[0])
}

fn scanned(
    body: Body<'_>,
    initial: Flat,
    outline: fn(Flat) -> Outline,
    inputs: Flat,
    (length, reverse): (usize, bool),
) -> Result<Flat> {
    let Looped { state, body } = trace_body(initial, outline, &inputs, body)?;
    let (constants, mut graphs) = share_constants(&[&body])?;
    let (in_axes, out_axes) =
        (vec![0; inputs.leaves.len()], vec![0; body.closure.weak.len() - state.leaves.len()]);
    let scan = Scan {
        length,
        reverse,
        constants: constants.len(),
        in_axes,
        out_axes,
        body: graphs.remove(0),
    };
    let operands: Arrays = constants.into_iter().chain(state.leaves).chain(inputs.leaves).collect();
    body.closure.result(trace::bind(scan.into(), &operands)?)
}
