#![doc = include_str!("../README.md")]

mod array;
mod control;
mod diff;
pub mod files;
mod function;
mod graphviz;
pub mod linalg;
pub mod nn;
mod ops;
pub mod random;
pub mod stablehlo;
pub mod testing;
mod trace;
pub mod tree;

pub use array::Array;
pub use control::*;
pub use diff::{
    Checkpoint, CustomJvp, Grad, Jacobian, Pullback, checkpoint, custom_jvp, custom_vjp, grad,
    grad_with_aux, hessian, jacfwd, jacrev, jvp, stop_gradient, value_and_grad,
    value_and_grad_with_aux, vjp,
};
pub use function::{
    Batch, Boxed, CustomVmap, Function, Jit, MapAxes, Pmap, Vmap, custom_vmap, jit, pmap,
    replicate, shard, shard_over_grid, vmap,
};
pub use half::{bf16, f16};
pub use ndarray::{self, NewAxis, s};
pub use ops::*;
pub use trace::Counts;
pub use traxis_derive::Tree;
#[cfg(feature = "mpi")]
pub use traxis_lowering::Cluster;
pub use traxis_lowering::{Device, KernelTime, Plan, Profile, Sharding, Traffic};
pub use traxis_primitives::{DType, Element};
pub use tree::{Argument, Static, Tree};

/// Traced programs as data: what [`Function::trace`] returns, and the passes over it.
pub mod graph {
    pub use crate::graphviz::to_dot;
    pub use traxis_primitives::{
        Atom, Axis, AxisLevel, Equation, Graph, Kind, NamedAxis, Primitive, Scalar, Source, Type,
        Var, ops,
    };
    pub use traxis_transforms::{break_sort_ties, extract_sort_keys, simplify};
}

/// What most programs need: `use traxis::prelude::*;`
pub mod prelude {
    pub use crate::control::*;
    pub use crate::ops::*;
    pub use crate::{
        Array, Boxed, DType, Device, Function, MapAxes, NewAxis, Static, Tree, jit, pmap,
        replicate, s, shard, shard_over_grid, vmap,
    };
    pub use crate::{
        checkpoint, custom_jvp, custom_vjp, grad, grad_with_aux, hessian, jacfwd, jacrev, jvp,
        stop_gradient, value_and_grad, value_and_grad_with_aux, vjp,
    };
}

/// Makes tests of the examples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../docs/derivatives.md")]
    mod derivatives {}
    #[doc = include_str!("../docs/devices.md")]
    mod devices {}
    #[doc = include_str!("../docs/from-jax.md")]
    mod from_jax {}
    #[doc = include_str!("../docs/files.md")]
    mod files {}
    #[doc = include_str!("../docs/semantics.md")]
    mod semantics {}
}
