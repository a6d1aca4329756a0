//! The families of primitives. Each file holds one family's parameters, type rule, printed form
//! and reference meaning.

mod collective;
mod dot;
mod elementwise;
mod movement;
mod order;
mod pmap;
mod reduce;
mod scalar;
mod special;

pub use collective::Collective;
pub use dot::Dot;
pub use elementwise::Elementwise;
pub use movement::{Movement, Span};
pub use order::{Order, Sort, SortBy, TopK};
pub use pmap::{DeviceId, Pmap};
pub use reduce::{Extreme, Reduce, ReduceOp};
pub use scalar::{BinaryOp, CompareOp, UnaryOp};
