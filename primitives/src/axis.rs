//! Axes as primitives refer to them: by position, or by the name of an enclosing map.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use crate::Type;

/// What the members of a [`NamedAxis`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AxisLevel {
    /// The lanes of a map, as the user named them.
    Lane,
    /// The devices over which `pmap` spread those lanes.
    Device,
    /// One level of a grid of devices, once nested `pmap`s are merged for running.
    Grid {
        /// The distance between neighbours along it, in row-major order of the grid.
        stride: usize,
    },
}

/// The axis of an enclosing map. It carries its size, so type rules need no environment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedAxis {
    /// The user's name for the map.
    pub name: Arc<str>,
    /// The number of members.
    pub size: usize,
    /// Whether the members are lanes or devices.
    pub level: AxisLevel,
}

impl NamedAxis {
    /// The axis of a map called `name` over `size` lanes.
    pub fn new(name: impl Into<Arc<str>>, size: usize) -> Self {
        Self { name: name.into(), size, level: AxisLevel::Lane }
    }
}

impl fmt::Display for NamedAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.level {
            AxisLevel::Lane => "",
            AxisLevel::Device => "@device",
            AxisLevel::Grid { stride } => return write!(f, "devices({} by {stride})", self.size),
        };
        write!(f, "'{}'{suffix}", self.name.escape_debug())
    }
}

/// An axis of an operand, or of an enclosing map.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    /// An axis of the operand, counted from its first.
    Position(usize),
    /// The axis of an enclosing map.
    Named(NamedAxis),
}

/// An ordered list of axes, major first.
pub type Axes = SmallVec<[Axis; 2]>;

/// An ordered list of positional axes.
pub type Positions = SmallVec<[usize; 4]>;

impl Axis {
    /// The position, unless the axis is named.
    pub fn position(&self) -> Option<usize> {
        match self {
            Axis::Position(position) => Some(*position),
            Axis::Named(_) => None,
        }
    }

    /// The map's axis, unless the axis is positional.
    pub fn named(&self) -> Option<&NamedAxis> {
        match self {
            Axis::Position(_) => None,
            Axis::Named(named) => Some(named),
        }
    }

    /// The extent of this axis for an operand of the given shape.
    pub fn size(&self, shape: &[usize]) -> usize {
        match self {
            Axis::Position(position) => shape[*position],
            Axis::Named(named) => named.size,
        }
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Axis::Position(position) => position.fmt(f),
            Axis::Named(named) => named.fmt(f),
        }
    }
}

/// Checks that no axis is listed twice and that each position is an axis of `operand`.
pub fn check_axes(axes: &[Axis], operand: &Type) -> Result<()> {
    for (index, axis) in axes.iter().enumerate() {
        let in_range = axis.position().is_none_or(|position| position < operand.rank());
        ensure!(in_range, "axis {axis} is out of range for {operand}");
        ensure!(!axes[..index].contains(axis), "axis {axis} is repeated; list each axis once");
    }
    Ok(())
}

/// [`check_axes`] for a list of positions.
pub(crate) fn check_positions(positions: &[usize], operand: &Type) -> Result<()> {
    check_axes(&positions.iter().map(|&p| Axis::Position(p)).collect::<Axes>(), operand)
}
