//! Operations that are algorithms of their own, and not loops around a scalar function.
//!
//! A family takes part at two points. Before scheduling it may *expand* an equation into others,
//! such as a small product into a fusable sum. What remains is *planned* as launches of
//! [`Routine`]s on stored operands.

pub(crate) mod dot;
pub(crate) mod order;
pub(crate) mod resident;
pub(crate) mod running;

use std::fmt::Display;

use anyhow::Result;

use crate::gpu::{Profile, Shader};
use crate::launch::Entry;

/// What a routine provides. It fixes every shape and stride. Its entry lists the buffers, and its
/// outputs are dense.
pub(crate) trait Algorithm: Display {
    #[cfg(feature = "cpu-jit")]
    fn on_cpu(&self, entry: &Entry) -> Result<crate::cpu::Routine>;

    fn on_gpu(&self, entry: &Entry, profile: &Profile) -> Shader;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Routine {
    Matmul(dot::Matmul),
    Sort(order::SortPass),
    Running(running::Running),
    Resident(Box<resident::Resident>),
}

impl Routine {
    pub fn algorithm(&self) -> &dyn Algorithm {
        match self {
            Routine::Matmul(matmul) => matmul,
            Routine::Sort(pass) => pass,
            Routine::Running(pass) => pass,
            Routine::Resident(resident) => &**resident,
        }
    }
}
