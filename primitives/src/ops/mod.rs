//! The families of primitives. Each file holds one family's parameters, type rule, printed form
//! and reference meaning.

mod assemble;
mod collective;
mod control;
mod custom;
mod dot;
mod elementwise;
mod fold;
mod indexing;
mod movement;
mod order;
mod pmap;
mod print;
mod reduce;
mod scalar;
mod special;

pub use assemble::{Assemble, Padding};
pub use collective::Collective;
pub(crate) use control::lanes_parameter;
pub use control::{Cond, Scan, While};
pub use custom::{BatchRule, Custom, CustomRule, JvpRule, Rule};
pub use dot::Dot;
pub use elementwise::Elementwise;
pub use fold::{Cumulative, Fold, Monoid};
pub use indexing::{Coordinate, Gather, Scatter};
pub use movement::{Movement, Span};
pub use order::{Order, Sort, SortBy, TopK};
pub use pmap::{DeviceId, Pmap};
pub use print::Print;
pub use reduce::{Extreme, Reduce, ReduceOp};
pub use scalar::{BinaryOp, CompareOp, UnaryOp};
