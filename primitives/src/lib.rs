//! The graph that traxis traces, rewrites and compiles.
//!
//! A [`Graph`] is a list of [`Equation`]s, each applying one [`Primitive`]. Primitives come in
//! families under [`ops`], where each has its type rule, its printed form and its meaning on host
//! [`Tensor`]s. That meaning, run by [`interpret`], is the definition that back ends must match.
//!
//! This crate knows nothing of tracing, transforms or devices.

mod axis;
mod builder;
mod dtype;
mod failure;
mod format;
mod graph;
mod interpreter;
mod memory;
mod nested;
pub mod ops;
mod primitive;
mod print;
mod scalar;
mod tensor;
mod types;
mod verify;

pub use axis::{Axes, Axis, AxisLevel, NamedAxis, Positions, check_axes};
pub use builder::Builder;
pub use dtype::{DType, Element, Kind};
pub use failure::Failure;
pub use format::format_array;
pub use graph::{Atom, Atoms, Equation, Graph, Source, Var, VarMap};
pub use interpreter::{interpret, interpret_lanes};
pub use memory::check_room;
pub use nested::Nested;
pub use primitive::{Primitive, Types};
pub use print::Tuple;
pub use scalar::Scalar;
pub use tensor::Tensor;
pub use types::{MAX_ELEMENTS, MAX_RANK, Shape, Type, row_major_strides, unravel};
