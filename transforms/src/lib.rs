//! The transforms of traxis, each a pure function from graphs to graphs.
//!
//! - [`vmap`] gives a graph a batch axis, and turns that axis's collectives into positional ops.
//! - [`pmap`] substitutes a (device, lane) pair for an axis, and batches the lanes.
//! - [`per_device`] merges the `pmap`s on one grid into the graph that each device runs.
//! - [`localize`] rewrites collectives across devices as local work around an exchange.
//! - [`jvp`] and [`Linearization`] differentiate, forwards and in reverse.
//! - [`simplify`] folds constants, merges common subexpressions and drops dead code.
//! - [`hoist_invariants`] moves out of a loop what is the same in every turn.
//! - [`mask_lanes`] and [`select_branches`] run control flow with lanes as whole arrays.
//! - [`recover`] finds primitives in the longer spellings that StableHLO has for them.
//! - [`extract_sort_keys`] and [`break_sort_ties`] fit sorts to the kernels that run them.
//!
//! This crate knows nothing of tracing or of what a device is.

mod autodiff;
mod batching;
mod chunks;
mod dead_code;
mod grid;
mod hoist;
mod lanes;
mod localize;
mod order;
mod placement;
mod recover;
mod rules;
mod simplify;

pub use autodiff::{Linearization, jvp};
pub use batching::{Map, VaryingResult, vmap};
pub use chunks::{lift_axis_indices, vmap_in_chunks};
pub use grid::{Cuts, PerDevice, on_replicas, per_device};
pub use hoist::hoist_invariants;
pub use lanes::{mask_lanes, select_branches, while_any};
pub use localize::localize;
pub use order::{break_sort_ties, extract_sort_keys};
pub use placement::{Placement, pmap};
pub use recover::{arg_monoid, canonical_float, key_comparator, recover, total_order};
pub use rules::without_rules;
pub use simplify::simplify;
