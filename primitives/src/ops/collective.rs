//! Primitives that act on named axes alone. Reductions, which mix both kinds, have their own file.

use anyhow::{Result, ensure};

use crate::axis::check_axes;
use crate::interpreter::{Lanes, PerLane};
use crate::primitive::only;
use crate::{Axes, Axis, DType, NamedAxis, Scalar, Tensor, Tuple, Type};

/// An operation across the lanes of enclosing maps. Of several axes, the first is major.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// Each lane's index along the axes, as an i32 scalar.
    AxisIndex(Vec<NamedAxis>),
    /// Every lane's operand, stacked along a new first axis.
    AllGather(Vec<NamedAxis>),
}

impl Collective {
    /// The axes it acts on.
    pub fn axes(&self) -> &[NamedAxis] {
        match self {
            Collective::AxisIndex(axes) | Collective::AllGather(axes) => axes,
        }
    }

    /// The same operation on other axes.
    pub fn with_axes(&self, axes: Vec<NamedAxis>) -> Self {
        match self {
            Collective::AxisIndex(_) => Collective::AxisIndex(axes),
            Collective::AllGather(_) => Collective::AllGather(axes),
        }
    }

    /// The number of lanes that take part.
    pub fn lanes(&self) -> usize {
        self.axes().iter().fold(1, |lanes, axis| lanes.saturating_mul(axis.size))
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Collective::AxisIndex(_) => "axis_index",
            Collective::AllGather(_) => "all_gather",
        }
    }

    pub(crate) fn parameters(&self) -> String {
        format!("axes={}", Tuple(self.axes()))
    }

    pub(crate) fn output_type(&self, operands: &[Type]) -> Result<Type> {
        let axes: Axes = self.axes().iter().cloned().map(Axis::Named).collect();
        ensure!(!axes.is_empty(), "{} needs at least one axis name", self.name());
        check_axes(&axes, &Type::scalar(DType::I32))?;
        let lanes = self.lanes();
        Ok(match self {
            Collective::AxisIndex(_) => {
                ensure!(operands.is_empty(), "axis_index takes no operands");
                ensure!(DType::I32.holds(lanes as i128 - 1), "{lanes} lanes do not fit i32");
                Type::scalar(DType::I32)
            }
            Collective::AllGather(_) => only(operands)?.with_axis(0, lanes),
        })
    }

    pub(crate) fn evaluate(&self, lanes: &Lanes, operands: &PerLane, ty: &Type) -> Result<PerLane> {
        match self {
            Collective::AxisIndex(axes) => (0..lanes.count())
                .map(|lane| Ok(vec![Scalar::from(lanes.index(lane, axes)? as i32).into()]))
                .collect(),
            Collective::AllGather(axes) => {
                lanes.share(axes, operands, |parts| Tensor::stack(ty, 0, parts))
            }
        }
    }
}
