//! Gather and scatter: reading and writing at positions that are data.
//!
//! Both relate the points of one *space* (the result of a gather, the updates of a scatter) to
//! elements of an array. Each coordinate of that element is an index read from an operand, a
//! coordinate of the point, or their sum. That one form covers batch axes, windows, dynamic slices
//! and NumPy's integer indexing, and a scatter that adds is the transpose of the gather.

use std::fmt;

use anyhow::{Result, bail, ensure};

use super::BinaryOp;
use crate::{DType, Positions, Shape, Tensor, Tuple, Type, unravel};

/// Where one coordinate of the array's element comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    /// The point's own coordinate on this axis of the space, which has the same extent.
    Along(usize),
    /// The next index operand.
    Index,
    /// The next index operand plus the point's coordinate on this axis of the space.
    Window(usize),
}

impl Coordinate {
    /// The coordinates of a slice of `rank` axes, at an index along `axis`.
    pub fn slice(rank: usize, axis: usize) -> Vec<Self> {
        let mut coordinates: Vec<Self> = (0..rank).map(Coordinate::Along).collect();
        coordinates.insert(axis, Coordinate::Index);
        coordinates
    }

    /// The axis of the space that it follows.
    pub fn along(self) -> Option<usize> {
        match self {
            Coordinate::Along(axis) | Coordinate::Window(axis) => Some(axis),
            Coordinate::Index => None,
        }
    }

    /// Whether it takes an index operand.
    pub fn is_indexed(self) -> bool {
        !matches!(self, Coordinate::Along(_))
    }

    /// The greatest index that keeps it within an axis of `extent`.
    pub fn last_start(self, extent: usize, space: &[usize]) -> usize {
        extent - self.along().map_or(1, |axis| space[axis])
    }

    /// The same, following the axis of the space that `moved` gives.
    pub fn map_axis(self, moved: impl Fn(usize) -> usize) -> Self {
        match self {
            Coordinate::Along(axis) => Coordinate::Along(moved(axis)),
            Coordinate::Index => Coordinate::Index,
            Coordinate::Window(axis) => Coordinate::Window(moved(axis)),
        }
    }
}

impl fmt::Display for Coordinate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Coordinate::Along(axis) => write!(f, "{axis}"),
            Coordinate::Index => write!(f, "index"),
            Coordinate::Window(axis) => write!(f, "index+{axis}"),
        }
    }
}

/// Reads an array, its first operand, at the indices that follow. An index that would leave the
/// array is clamped.
///
/// An index operand is i32 or i64. It is a scalar, or has the rank of the space with each extent
/// either the space's or 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    /// One for each axis of the array.
    pub coordinates: Vec<Coordinate>,
    /// The shape of the result.
    pub space: Shape,
}

/// An array, its first operand, changed by updates, its second, at the indices that follow as for
/// a [`Gather`]. Updates apply in row-major order; those whose index is out of range are dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// One for each axis of the array.
    pub coordinates: Vec<Coordinate>,
    /// How an element and its update combine; `None` to replace it.
    pub op: Option<BinaryOp>,
    /// A promise that no element is updated twice.
    pub unique: bool,
}

fn check(
    coordinates: &[Coordinate],
    array: &Type,
    space: &[usize],
    indices: &[Type],
) -> Result<()> {
    ensure!(coordinates.len() == array.rank(), "{array} needs one coordinate for each axis");
    let followed: Positions =
        coordinates.iter().filter_map(|coordinate| coordinate.along()).collect();
    crate::axis::check_positions(&followed, &Type::new(array.dtype, space))?;
    for (axis, (coordinate, &extent)) in coordinates.iter().zip(&array.shape).enumerate() {
        match *coordinate {
            Coordinate::Along(along) => {
                ensure!(space[along] == extent, "axis {axis} of {array} does not match {space:?}")
            }
            Coordinate::Index => ensure!(
                extent > 0 || space.contains(&0),
                "cannot index the empty axis {axis} of {array}"
            ),
            Coordinate::Window(along) => {
                ensure!(
                    space[along] <= extent,
                    "a window of {} does not fit axis {axis} of {array}",
                    space[along]
                );
            }
        }
    }
    let fits = |index: &Type| {
        let broadcasts = index.rank() == space.len()
            && index.shape.iter().zip(space).all(|(&n, &m)| n == m || n == 1);
        matches!(index.dtype, DType::I32 | DType::I64) && (index.rank() == 0 || broadcasts)
    };
    let count = coordinates.iter().filter(|coordinate| coordinate.is_indexed()).count();
    ensure!(
        indices.len() == count && indices.iter().all(fits),
        "the indices {} do not fit {space:?}",
        Tuple(indices)
    );
    Ok(())
}

/// The element for `point`, with indices clamped, and whether none needed to be.
fn locate(
    coordinates: &[Coordinate],
    shape: &[usize],
    space: &[usize],
    indices: &[Tensor],
    point: &[usize],
) -> (Shape, bool) {
    let (mut indices, mut is_inside) = (indices.iter(), true);
    let coordinate = |(coordinate, &extent): (&Coordinate, &usize)| {
        let start = coordinate.is_indexed().then(|| indices.next()).flatten().map_or(0, |index| {
            let place: Shape =
                index.view().shape().iter().zip(point).map(|(n, at)| at % n).collect();
            let start = index.at(&place).to_i128();
            let clamped = start.clamp(0, coordinate.last_start(extent, space) as i128);
            is_inside &= clamped == start;
            clamped as usize
        });
        start + coordinate.along().map_or(0, |axis| point[axis])
    };
    (coordinates.iter().zip(shape).map(coordinate).collect(), is_inside)
}

impl Gather {
    pub(crate) fn parameters(&self) -> String {
        format!("coordinates={} shape={}", Tuple(&self.coordinates), Tuple(&self.space))
    }

    pub(crate) fn output_type(&self, operands: &[Type]) -> Result<Type> {
        let [array, indices @ ..] = operands else { bail!("gather needs an array") };
        check(&self.coordinates, array, &self.space, indices)?;
        Ok(Type::new(array.dtype, &self.space))
    }

    pub(crate) fn evaluate(&self, operands: &[Tensor], ty: &Type) -> Tensor {
        let (array, shape) = (&operands[0], operands[0].ty().shape);
        Tensor::from_fn(ty, |point| {
            array.at(&locate(&self.coordinates, &shape, &self.space, &operands[1..], &point).0)
        })
    }
}

impl Scatter {
    /// The axes of the updates along which two of them might meet, given the operands' types.
    pub fn colliding_axes(&self, operands: &[Type]) -> Positions {
        let space = &operands[1].shape;
        let axes = (0..space.len()).filter(|&axis| {
            space[axis] > 1 && !self.coordinates.contains(&Coordinate::Along(axis))
        });
        let axes: Positions = axes.collect();
        let is_one_window = |&axis: &usize| {
            let moves = |index: &Type| index.shape.get(axis).is_some_and(|&n| n > 1);
            self.coordinates.contains(&Coordinate::Window(axis)) && !operands[2..].iter().any(moves)
        };
        if self.unique || axes.iter().all(is_one_window) { Positions::new() } else { axes }
    }

    pub(crate) fn parameters(&self) -> String {
        let (op, unique) =
            (self.op.map_or("set", BinaryOp::name), if self.unique { " unique" } else { "" });
        format!("coordinates={} op={op}{unique}", Tuple(&self.coordinates))
    }

    pub(crate) fn output_type(&self, operands: &[Type]) -> Result<Type> {
        let [array, updates, indices @ ..] = operands else {
            bail!("scatter needs an array and updates")
        };
        ensure!(
            array.dtype == updates.dtype,
            "cannot update {array} with {updates}; convert with `astype`"
        );
        let is_monoid = |op| match op {
            BinaryOp::Add | BinaryOp::Mul | BinaryOp::Min | BinaryOp::Max => {
                op.accepts(array.dtype)
            }
            _ => matches!(op, BinaryOp::And | BinaryOp::Or) && array.dtype == DType::Bool,
        };
        ensure!(self.op.is_none_or(is_monoid), "this update is not defined on {array}");
        check(&self.coordinates, array, &updates.shape, indices)?;
        Ok(array.clone())
    }

    pub(crate) fn evaluate(&self, operands: &[Tensor], ty: &Type) -> Tensor {
        let (mut array, space) = (operands[0].view().to_owned(), operands[1].ty().shape);
        for (flat, &update) in operands[1].elements().iter().enumerate() {
            if let (place, true) =
                locate(&self.coordinates, &ty.shape, &space, &operands[2..], &unravel(flat, &space))
            {
                let element = &mut array[&place[..]];
                *element = self.op.map_or(update, |op| op.apply(*element, update));
            }
        }
        Tensor::from_view(ty.dtype, array.view())
    }
}
