//! Primitives that act on named axes alone. Reductions, which mix both kinds, have their own file.

use std::collections::HashSet;
use std::sync::Arc;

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
    /// The operand of the lane that sends to this one, or zeros; the pairs are (from, to).
    Permute(Vec<NamedAxis>, Arc<[(usize, usize)]>),
    /// Along the operand's first axis, slice `j` of lane `i` becomes slice `i` of lane `j`.
    AllToAll(Vec<NamedAxis>),
}

impl Collective {
    /// The axes it acts on.
    pub fn axes(&self) -> &[NamedAxis] {
        match self {
            Collective::AxisIndex(axes)
            | Collective::AllGather(axes)
            | Collective::Permute(axes, _)
            | Collective::AllToAll(axes) => axes,
        }
    }

    /// The same operation on other axes.
    pub fn with_axes(&self, axes: Vec<NamedAxis>) -> Self {
        match self {
            Collective::AxisIndex(_) => Collective::AxisIndex(axes),
            Collective::AllGather(_) => Collective::AllGather(axes),
            Collective::Permute(_, pairs) => Collective::Permute(axes, pairs.clone()),
            Collective::AllToAll(_) => Collective::AllToAll(axes),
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
            Collective::Permute(..) => "ppermute",
            Collective::AllToAll(_) => "all_to_all",
        }
    }

    pub(crate) fn parameters(&self) -> String {
        match self {
            Collective::Permute(axes, pairs) => format!("axes={} pairs={pairs:?}", Tuple(axes)),
            _ => format!("axes={}", Tuple(self.axes())),
        }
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
            Collective::Permute(_, pairs) => {
                let (mut senders, mut receivers) = (HashSet::new(), HashSet::new());
                for &(from, to) in pairs.iter() {
                    ensure!(
                        from.max(to) < lanes,
                        "ppermute sends {from} to {to}, but there are {lanes} lanes"
                    );
                    let is_new = senders.insert(from) && receivers.insert(to);
                    ensure!(
                        is_new,
                        "ppermute sends {from} to {to}, but a lane may send once and receive once"
                    );
                }
                only(operands)?.clone()
            }
            Collective::AllToAll(_) => {
                let x = only(operands)?;
                ensure!(
                    x.shape.first() == Some(&lanes),
                    "all_to_all over {lanes} lanes needs as many slices, not {x}"
                );
                x.clone()
            }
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
            Collective::Permute(axes, pairs) => {
                each_lane(lanes, axes, |own, peers| match pairs.iter().find(|(_, to)| *to == own) {
                    Some(&(from, _)) => operands[peers[from]][0].clone(),
                    None => Tensor::from_fn(ty, |_| Scalar::zero(ty.dtype)),
                })
            }
            Collective::AllToAll(axes) => each_lane(lanes, axes, |own, peers| {
                Tensor::stack(
                    ty,
                    0,
                    &peers
                        .iter()
                        .map(|&peer| operands[peer][0].index_axis(0, own))
                        .collect::<Vec<_>>(),
                )
            }),
        }
    }
}

/// A result for each lane, from its index along `axes` and its peers there.
fn each_lane(
    lanes: &Lanes,
    axes: &[NamedAxis],
    result: impl Fn(usize, &[usize]) -> Tensor,
) -> Result<PerLane> {
    (0..lanes.count())
        .map(|lane| Ok(vec![result(lanes.index(lane, axes)?, &lanes.peers(lane, axes)?)]))
        .collect()
}
