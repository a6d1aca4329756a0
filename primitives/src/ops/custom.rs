//! A call of a function that has a rule of the user's own.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::{Graph, Tuple, Type, Types};

/// A function that a graph holds, compared by identity.
pub struct Rule<F: ?Sized>(pub Arc<F>);

impl<F: ?Sized> Clone for Rule<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> PartialEq for Rule<F> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<F: ?Sized> Eq for Rule<F> {}

impl<F: ?Sized> Hash for Rule<F> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl<F: ?Sized> fmt::Debug for Rule<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rule")
    }
}

/// From a number of lanes and which operands have them as their first axis, the graph for all
/// lanes and which of its results do.
pub type BatchRule = dyn Fn(usize, &[bool]) -> Result<(Graph, Vec<bool>)> + Send + Sync;

/// The graph from a function's operands and their tangents to its results and theirs.
pub type JvpRule = dyn Fn() -> Result<Graph> + Send + Sync;

/// How transforms treat a [`Custom`] call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CustomRule {
    /// `vmap` uses this in place of batching the body.
    Vmap(Rule<BatchRule>),
    /// Differentiation uses this in place of the body.
    Jvp(Rule<JvpRule>),
    /// The derivative is zero.
    StopGradient,
    /// Reverse mode saves only the operands.
    Checkpoint,
    /// The backward part of a checkpoint. It runs as a unit, when all its operands are ready, and
    /// shares no work with the forward part.
    Recompute,
    /// A linear map known only by its transpose, which is the body. Both take this many residuals
    /// first. It cannot be run, only transposed.
    Adjoint(usize),
}

/// Means what its body means, except to the transform that it has a rule for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Custom {
    /// The function.
    pub body: Graph,
    /// What is special about it.
    pub rule: CustomRule,
}

impl Custom {
    pub(crate) fn name(&self) -> &'static str {
        match self.rule {
            CustomRule::Vmap(_) => "custom_vmap",
            CustomRule::Jvp(_) => "custom_jvp",
            CustomRule::StopGradient => "stop_gradient",
            CustomRule::Checkpoint => "checkpoint",
            CustomRule::Recompute => "recompute",
            CustomRule::Adjoint(_) => "adjoint",
        }
    }

    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let (mut inputs, mut outputs) = (self.body.input_types(), self.body.output_types());
        if let CustomRule::Adjoint(residuals) = self.rule {
            outputs = inputs.splice(residuals.., outputs).collect();
        }
        ensure!(
            inputs == operands,
            "the function takes {}, not {}",
            Tuple(&inputs),
            Tuple(operands)
        );
        Ok(outputs.into())
    }
}
