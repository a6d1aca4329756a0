//! JAX's programming model for Rust. Write a function for one example, then [`vmap`] it over a
//! batch, [`pmap`] it over devices, [`grad`] it and [`jit`] it. It runs as machine code on the CPU,
//! or as compute shaders through wgpu.
//!
//! ```
//! use traxis::prelude::*;
//!
//! let loss = |slope: Array, x: Array, y: Array| (slope * x - y).square();
//! let per_example = jit(vmap(grad(loss)).in_axes((None, 0, 0)));
//! let gradients = per_example.call((1.0, Array::from([1.0f32, 2.0]), Array::from([3.0f32, 6.0])));
//! assert_eq!(gradients.to_vec::<f32>()?, [-4.0, -16.0]);
//! # anyhow::Ok(())
//! ```
//!
//! This is the API reference. The tutorial and the manual are in the package's `docs` folder.
//!
//! | For | See |
//! |---|---|
//! | Maths, reductions, shapes, indexing and sorting | The methods of [`Array`], and [`Axes`] |
//! | Calling and inspecting a transformed function | [`Function`] |
//! | Your own structs as arguments and results | [`Tree`](trait@Tree), [`tree`] |
//! | Collectives over named axes | [`psum`], [`pargmax`], [`all_gather`], [`ppermute`], [`all_to_all`] |
//! | Control flow | [`select`], [`cond`], [`while_loop`], [`scan`] |
//! | Derivatives | [`value_and_grad`], [`jvp`], [`vjp`], [`jacfwd`], [`hessian`], [`checkpoint`] |
//! | Rules of your own | [`custom_jvp`], [`custom_vjp`], [`custom_vmap`], [`testing`] |
//! | Devices | [`Device`], [`shard`] |
//! | Libraries | [`nn`], [`random`], [`linalg`] |
//! | Files | [`files`], [`stablehlo`] |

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
    Batch, Boxed, CustomVmap, Function, Jit, MapAxes, Pmap, Returned, Vmap, custom_vmap, jit, pmap,
    replicate, shard, shard_over_grid, vmap,
};
pub use half::{bf16, f16};
pub use indexmap::IndexMap;
pub use ndarray::{self, NewAxis, s};
pub use ops::*;
pub use trace::Counts;
pub use traxis_derive::Tree;
#[cfg(feature = "mpi")]
pub use traxis_lowering::Cluster;
#[cfg(feature = "gpu")]
pub use traxis_lowering::wgpu;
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
        Array, Batch, Boxed, DType, Device, Function, MapAxes, NewAxis, Static, Tree, custom_vmap,
        jit, pmap, replicate, s, shard, shard_over_grid, vmap,
    };
    pub use crate::{
        checkpoint, custom_jvp, custom_vjp, grad, grad_with_aux, hessian, jacfwd, jacrev, jvp,
        stop_gradient, value_and_grad, value_and_grad_with_aux, vjp,
    };
}

/// Makes tests of the examples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/adding-a-primitive.md")]
    mod adding_a_primitive {}
    #[doc = include_str!("../docs/arrays.md")]
    mod arrays {}
    #[doc = include_str!("../docs/batching.md")]
    mod batching {}
    #[doc = include_str!("../docs/derivatives.md")]
    mod derivatives {}
    #[doc = include_str!("../docs/devices.md")]
    mod devices {}
    #[doc = include_str!("../docs/files.md")]
    mod files {}
    #[doc = include_str!("../docs/from-jax.md")]
    mod from_jax {}
    #[doc = include_str!("../docs/graphs.md")]
    mod graphs {}
    #[doc = include_str!("../docs/named-axes.md")]
    mod named_axes {}
    #[doc = include_str!("../docs/semantics.md")]
    mod semantics {}
    #[doc = include_str!("../docs/transforms.md")]
    mod transforms {}
    #[doc = include_str!("../docs/tutorial.md")]
    mod tutorial {}
}
