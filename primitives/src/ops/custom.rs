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

/// Means what its body means, except to the transform that it has a rule for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Custom {
    /// The function.
    pub body: Graph,
    /// What `vmap` uses in place of batching the body.
    pub rule: Rule<BatchRule>,
}

impl Custom {
    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let inputs = self.body.input_types();
        ensure!(
            inputs == operands,
            "the function takes {}, not {}",
            Tuple(&inputs),
            Tuple(operands)
        );
        Ok(self.body.output_types().into())
    }
}
