//! The loop variables of a kernel.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

/// A loop variable, running over `0..size`. Several loops of one kernel may bind the same axis,
/// one after another; what they have in common is then the same node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Axis {
    /// Below [`Axis::LIMIT`].
    pub id: u8,
    pub size: usize,
}

impl Axis {
    /// How many axes a kernel can have.
    pub const LIMIT: usize = 128;
}

/// The number of points that `axes` span.
pub(crate) fn volume(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |volume, axis| volume.saturating_mul(axis.size))
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "i{}", self.id)
    }
}

/// A set of axes of one kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct AxisSet(u128);

impl AxisSet {
    pub fn of(axes: &[Axis]) -> Self {
        Self(axes.iter().fold(0, |set, axis| set | 1 << axis.id))
    }

    pub fn contains(self, axis: Axis) -> bool {
        self.0 >> axis.id & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn is_subset(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    /// Those of `axes` that are in the set.
    pub fn select(self, axes: &[Axis]) -> Vec<Axis> {
        axes.iter().copied().filter(|&axis| self.contains(axis)).collect()
    }
}

impl BitOr for AxisSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for AxisSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for AxisSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for AxisSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<AxisSet> for AxisSet {
    fn from_iter<I: IntoIterator<Item = AxisSet>>(sets: I) -> Self {
        sets.into_iter().fold(Self::default(), BitOr::bitor)
    }
}
