//! Trees: nested tuples, collections and structs whose leaves are arrays.
//!
//! Transforms work on the flat list of a tree's leaves, and rebuild the tree around their results.
//! `#[derive(Tree)]` covers structs and enums; the rest of this module is for writing the two
//! traits by hand.

mod containers;
mod flat;
mod functions;

use std::ops::Deref;

pub use flat::{Flat, Parts};
pub(crate) use flat::{Outline, Structure};
pub use functions::{Nest, leaves, leaves_with_paths, map, zip};

/// What can be passed to a transformed function: a tree, a reference to one, or the same with
/// Rust scalars for leaves.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a transformed function",
    note = "pass arrays, numbers, or tuples, `Vec`s and `#[derive(Tree)]` structs of them",
    note = "wrap a value that should not be traced in `Static(..)`, or mark its field `#[tree(static)]`"
)]
pub trait Argument {
    /// The type in which the function receives it.
    type Tree: Tree;

    /// Lists the leaves, and whatever else [`Tree::unflatten`] will need.
    fn flatten(&self, flat: &mut Flat);
}

/// What a transformed function can take and return.
///
/// ```
/// use traxis::prelude::*;
///
/// #[derive(Tree)]
/// struct Layer {
///     weights: Array,
///     #[tree(static)]
///     negate: bool,
/// }
///
/// let apply = jit(|layer: &Layer, x: &Array| if layer.negate { -(&layer.weights * x) } else { &layer.weights * x });
/// let layer = Layer { weights: Array::from(vec![1, 2]), negate: true };
/// assert_eq!(apply.call((&layer, 10)).to_vec::<i32>()?, [-10, -20]);
/// # anyhow::Ok(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tree of arrays",
    note = "use `Array`, or tuples, `Vec`s and `#[derive(Tree)]` structs of arrays",
    note = "wrap a value that should not be traced in `Static(..)`, or mark its field `#[tree(static)]`"
)]
pub trait Tree: Argument<Tree = Self> + Sized {
    /// Takes back, in the same order, what [`Argument::flatten`] listed.
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self>;
}

/// A Rust value that can be part of a tree's structure.
pub trait Constant: Clone + PartialEq + Send + Sync + 'static {}

impl<T: Clone + PartialEq + Send + Sync + 'static> Constant for T {}

/// An argument that is not traced. The function sees the Rust value, and `jit` traces it again
/// for each different one.
///
/// ```
/// # use traxis::prelude::*;
/// let power = jit(|x: Array, n: Static<u32>| (1..*n).fold(x.clone(), |product, _| product * &x));
/// assert_eq!(power.call((Array::from(vec![2, 3]), Static(3))).to_vec::<i32>()?, [8, 27]);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Static<T>(pub T);

impl<T> Deref for Static<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
