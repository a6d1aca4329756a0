//! The array language: NumPy-style functions and methods, composed from the primitives.

mod assemble;
mod axes;
mod bits;
mod collective;
mod contract;
mod create;
mod einsum;
mod elementwise;
mod indexing;
mod maths;
mod matrix;
mod operators;
mod order;
mod parts;
mod promote;
mod quantile;
mod reduce;
mod sampled;
mod search;
mod shape;
mod statistics;
mod window;

use anyhow::Result;
use traxis_primitives::Primitive;

pub use assemble::{concatenate, stack};
pub(crate) use axes::position;
pub use axes::{Axes, KeepDims};
pub use collective::*;
pub use contract::{cross, dot_general, kron, outer, pdot, tensordot};
pub use create::*;
pub use einsum::einsum;
pub use elementwise::{maximum, minimum, select};
pub use indexing::At;
pub use matrix::eye;
pub use order::{sort_by, sort_by_key, sort_unstable_by};
pub use parts::{Part, Parts};
pub(crate) use promote::{
    WeakUses, broadcast_shapes, common_dtype, common_shape, inexact, promoted,
};
pub use reduce::unravel_index;
pub use sampled::{interp, polyval};
pub use search::*;
pub use shape::Dims;
pub use window::{Conv, Padding, PerAxis, Window};

use crate::Array;

/// The result of a primitive that has one, for operands of exactly the types it takes.
pub(crate) fn apply(primitive: impl Into<Primitive>, operands: &[Array]) -> Result<Array> {
    Ok(crate::trace::bind(primitive.into(), operands)?.swap_remove(0))
}
