//! A function with a batching rule of the user's own.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, ensure};
use traxis_primitives::ops::{CustomRule, Rule};
use traxis_primitives::{Failure, Graph, Type};

use super::{Call, Function, MapAxes, Returned, Wrapper, map_axes, with_rule};
use crate::Array;
use crate::array::Abstract;
use crate::trace;
use crate::tree::{Flat, Outline};

/// What a batching rule is told about the map that calls it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The number of lanes.
    pub size: usize,
    /// For each leaf of the arguments, whether it has the lanes as its first axis. At least one does.
    pub mapped: Vec<bool>,
}

/// `function`, with `rule` used in its place under `vmap` and `pmap`.
///
/// The rule gets the arguments of all lanes at once, and gives their results and the axis of the
/// lanes in each, as for `out_axes`. It is traced when a map needs it. Neither closure may capture
/// a traced array: pass it as an argument. [`check_vmap`](crate::testing::check_vmap) tests a rule.
///
/// Where lanes go their own ways through a branch or loop, they call `function` itself.
///
/// ```
/// use traxis::{prelude::*, testing::check_vmap};
///
/// let total = custom_vmap(|x: Array| x.sum(..), |batch: &Batch, x: Array| (x.reshape((batch.size, -1)).sum(1), 0));
/// check_vmap(&total, arange(12).reshape([3, 2, 2]))?;
/// # anyhow::Ok(())
/// ```
pub fn custom_vmap<F: Function<M>, M, R: Returned<Tree = F::Output>, A: Into<MapAxes>>(
    function: F,
    rule: impl Fn(&Batch, F::Input) -> (R, A) + Send + Sync + 'static,
) -> CustomVmap<F, M>
where
    F::Input: 'static,
    F::Output: 'static,
{
    let rule = move |batch: &Batch, arguments: Flat| {
        let (result, axes) = trace::leave(|| rule(batch, arguments.into_tree()));
        let result = result.into_result()?;
        Ok((Flat::of(&result), Outline::of(&result), axes.into()))
    };
    CustomVmap { function, rule: Arc::new(rule), marker: PhantomData }
}

type FlatRule = dyn Fn(&Batch, Flat) -> Result<(Flat, Outline, MapAxes)> + Send + Sync;

/// The result of [`custom_vmap`].
pub struct CustomVmap<F, M> {
    function: F,
    rule: Arc<FlatRule>,
    marker: PhantomData<fn(M)>,
}

impl<F: Function<M>, M> Function<Wrapper> for CustomVmap<F, M> {
    type Input = F::Input;
    type First = F::First;
    type Output = F::Output;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        let rule = self.rule.clone();
        with_rule(&|x| self.function.apply(x), arguments, |call| {
            CustomRule::Vmap(Rule(Arc::new(move |size, mapped: &[bool]| {
                batched(&call, &Batch { size, mapped: mapped.to_vec() }, &*rule)
            })))
        })
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        self.function.failed_result(arguments, failure)
    }
}

/// The rule's graph, with the lanes first in each result that has them, and which those are.
fn batched(call: &Call, batch: &Batch, rule: &FlatRule) -> Result<(Graph, Vec<bool>)> {
    let widen = |ty: &Type, is_mapped: bool| {
        if is_mapped { ty.with_axis(0, batch.size) } else { ty.clone() }
    };
    let leaf = |(x, &is_mapped): (&Abstract, _)| Abstract { ty: widen(&x.ty, is_mapped), ..*x };
    let leaves: Vec<_> = call.arguments.iter().zip(&batch.mapped).map(leaf).collect();
    let are_mapped = Cell::new(Vec::new());
    let checked = |arguments| {
        let (result, outline, axes) = rule(batch, arguments)?;
        ensure!(
            result.structure == call.output,
            "the batching rule gives a tree of another structure than the function's"
        );
        let types = Array::types(&result.leaves)?;
        let axes = map_axes::positions(&axes, &outline, "output", &types, false)?;
        let mut result = result.narrowed()?;
        for (((x, axis), lane), path) in
            result.leaves.iter_mut().zip(&axes).zip(&call.results).zip(outline.paths("output"))
        {
            *x = axis.map_or(x.clone(), |axis| x.move_axis(axis, 0));
            let (given, wanted) = (x.ty()?, widen(lane, axis.is_some()));
            ensure!(
                given == wanted,
                "the batching rule gives {path} as {given}, lanes first, but it should be {wanted}"
            );
        }
        are_mapped.set(axes.iter().map(Option::is_some).collect());
        Ok(result)
    };
    Ok((call.trace(&call.input, &leaves, Vec::new(), &checked)?, are_mapped.take()))
}
