//! Checks for your own tests: is a function, under `vmap`, what its lanes would compute one by one?
//! And are its derivatives what finite differences say?
//!
//! The oracle for `vmap` is a simulator that runs the function's graph on the reference
//! interpreter, once for each lane, and gives collectives their direct meaning. It uses no batching
//! rule.

mod compare;
mod gradients;
mod simulate;
mod vmap;
mod widen;

pub use compare::check_close;
pub use gradients::{GradCheck, check_grads};
pub use simulate::simulate;
pub use vmap::{VmapCheck, check_vmap};
