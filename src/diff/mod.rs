//! Derivatives. Each traces a function and hands its graph to the transform, so they compose with
//! one another, with maps and with control flow, in any order.

mod custom;
mod grad;
mod jacobian;
mod products;

use std::ops::Range;

use anyhow::{Result, ensure};
use traxis_primitives::{Atom, Builder, Graph};
use traxis_transforms::Linearization;

pub use custom::{Checkpoint, CustomJvp, checkpoint, custom_jvp, custom_vjp, stop_gradient};
pub use grad::{Grad, grad, grad_with_aux, value_and_grad, value_and_grad_with_aux};
pub use jacobian::{Jacobian, hessian, jacfwd, jacrev};
pub use products::{Pullback, jvp, vjp};

use crate::ops::WeakUses;
use crate::trace::{self, Arrays, Body, Closure, Counts, Traced};
use crate::tree::{Flat, Outline, Structure};
use crate::{Array, Tree};

/// The leaves of a function's arguments that it is differentiated by: a subtree of them.
#[doc(hidden)]
pub struct Variables {
    leaves: Range<usize>,
    structure: Structure,
    paths: Vec<String>,
}

impl Variables {
    /// The subtree `tree`, which follows `before` leaves and which errors call `root`.
    fn of(tree: &impl Tree, before: usize, root: &str) -> Self {
        let flat = Flat::of(tree);
        Self {
            leaves: before..before + flat.leaves.len(),
            structure: flat.structure,
            paths: Outline::of(tree).paths(root),
        }
    }

    /// The tree of type `T` that `arguments` start with.
    fn leading<T: Tree>(arguments: &Flat) -> Self {
        Self::of(&arguments.clone().into_tree::<T>(), 0, "input")
    }
}

/// A function traced at a point, to be differentiated there.
struct Point {
    graph: Graph,
    closure: Closure,
    operands: Arrays,
    /// Which of the graph's inputs are variables.
    active: Vec<bool>,
    variables: Flat,
}

impl Point {
    fn new(function: Body<'_>, mut arguments: Flat, variables: Variables) -> Result<Self> {
        for (x, path) in arguments.leaves[variables.leaves.clone()].iter_mut().zip(&variables.paths)
        {
            let ty = x.ty()?;
            ensure!(
                ty.dtype.is_float(),
                "cannot differentiate with respect to {path}, which is {ty}; make it a float (`2.0`, or `astype`), \
                 or pass it as another argument or a static field"
            );
            *x = x.narrowed()?;
        }
        Counts::add(1, 0);
        let Traced { graph, closure, .. } =
            trace::trace_like(&arguments, &|x| function(x)?.narrowed())?;
        WeakUses::new(&graph, &arguments.leaves).check(&arguments.leaves)?;
        let is_variable = |input: usize| {
            input.checked_sub(graph.captures()).is_some_and(|leaf| variables.leaves.contains(&leaf))
        };
        let active = (0..graph.inputs().len()).map(is_variable).collect();
        let variables = Flat::new(variables.structure, arguments.leaves[variables.leaves].into());
        Ok(Self { operands: closure.operands(arguments.leaves), graph, closure, active, variables })
    }

    /// The function's results, followed by what `derive` builds from the residuals, as one program.
    fn run(
        &self,
        derive: impl FnOnce(&mut Builder, &Linearization, &[Atom]) -> Result<Vec<Atom>>,
        keep: impl Fn(usize) -> bool,
    ) -> Result<Arrays> {
        let linear = Linearization::new(&self.graph, &self.active)?;
        let graph =
            Builder::new(trace::source()).nested(self.graph.input_types(), |builder, inputs| {
                let mut results = builder.inline(&linear.primal, inputs)?;
                let residuals = results.split_off(self.graph.outputs().len());
                let kept = results
                    .into_iter()
                    .enumerate()
                    .filter(|(output, _)| keep(*output))
                    .map(|(_, x)| x);
                Ok(kept.chain(derive(builder, &linear, &residuals)?).collect())
            })?;
        trace::call_graph(graph, &self.operands)
    }
}

/// The tree like `model` with these leaves, each weak if its model is.
fn like(model: &Flat, leaves: impl IntoIterator<Item = Array>) -> Flat {
    Flat::new(
        model.structure.clone(),
        leaves.into_iter().zip(&model.leaves).map(|(x, model)| x.with_weak(model.weak)).collect(),
    )
}

/// `given` in the types of `model`, of which it must be a tangent or cotangent.
fn matching(given: Flat, model: &Flat, paths: &[String], role: &str) -> Result<Arrays> {
    ensure!(
        given.structure == model.structure,
        "the {role}s must have the structure of their values: {paths:?}"
    );
    let fit = |((x, model), path): ((&Array, &Array), &String)| {
        let wanted = model.ty()?;
        // Integers have no tangent, so whatever stands in its place is ignored.
        if !wanted.dtype.is_float() {
            return Ok(model.zeros_like());
        }
        let x = if x.weak { x.converted(wanted.dtype)? } else { x.clone() };
        ensure!(
            x.ty()? == wanted,
            "the {role} of {path} is {}, but its value is {wanted}; they must have one type",
            x.ty()?
        );
        Ok(x)
    };
    given.leaves.iter().zip(&model.leaves).zip(paths).map(fit).collect()
}
