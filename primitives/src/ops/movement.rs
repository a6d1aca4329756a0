//! Primitives that compute nothing: each element of the result is an element of the operand.

use std::fmt;

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use crate::axis::check_positions;
use crate::{Positions, Shape, Tensor, Tuple, Type};

/// The indices `start`, `start + step`, ... along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first index.
    pub start: usize,
    /// The number of indices.
    pub len: usize,
    /// The distance between indices, at least 1.
    pub step: usize,
}

impl Span {
    /// `len` consecutive indices from `start`.
    pub fn new(start: usize, len: usize) -> Self {
        Self { start, len, step: 1 }
    }

    /// One past the last index.
    pub fn end(self) -> usize {
        let reach =
            self.len.checked_sub(1).map_or(0, |n| n.saturating_mul(self.step).saturating_add(1));
        self.start.saturating_add(reach)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.start, self.end())?;
        if self.step == 1 { Ok(()) } else { write!(f, ":{}", self.step) }
    }
}

/// A function from the indices of the result to those of the operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Movement {
    /// Adds axes, and stretches those of extent 1.
    Broadcast {
        /// The shape of the result.
        shape: Shape,
        /// Where each axis of the operand lies in the result, in increasing order.
        axes: Positions,
    },
    /// Keeps the row-major order of the elements.
    Reshape {
        /// The shape of the result.
        shape: Shape,
    },
    /// Reorders the axes.
    Transpose {
        /// For each axis of the result, the axis of the operand.
        permutation: Positions,
    },
    /// Keeps evenly spaced indices of each axis.
    Slice {
        /// One span for each axis.
        spans: SmallVec<[Span; 2]>,
    },
    /// Runs some axes backwards.
    Reverse {
        /// The axes that are reversed.
        axes: Positions,
    },
    /// Slides a window along an axis. That axis then counts the window's positions, and a new last
    /// axis runs within it.
    Windows {
        /// The axis it slides along.
        axis: usize,
        /// The elements in a window.
        size: usize,
        /// The distance between windows.
        stride: usize,
        /// The distance between a window's elements.
        dilation: usize,
    },
}

impl Movement {
    /// The transpose that moves axis `from` of `rank` to position `to`.
    pub fn move_axis(rank: usize, from: usize, to: usize) -> Self {
        let mut permutation: Positions = (0..rank).filter(|&axis| axis != from).collect();
        permutation.insert(to, from);
        Movement::Transpose { permutation }
    }

    /// The slice of `shape` that keeps `span` of `axis` and all of the other axes.
    pub fn slice_axis(shape: &[usize], axis: usize, span: Span) -> Self {
        let mut spans: SmallVec<_> = shape.iter().map(|&n| Span::new(0, n)).collect();
        spans[axis] = span;
        Movement::Slice { spans }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Movement::Broadcast { .. } => "broadcast",
            Movement::Reshape { .. } => "reshape",
            Movement::Transpose { .. } => "transpose",
            Movement::Slice { .. } => "slice",
            Movement::Reverse { .. } => "reverse",
            Movement::Windows { .. } => "windows",
        }
    }

    pub(crate) fn parameters(&self) -> String {
        match self {
            Movement::Broadcast { shape, axes } => {
                format!("axes={} shape={}", Tuple(axes), Tuple(shape))
            }
            Movement::Reshape { shape } => format!("shape={}", Tuple(shape)),
            Movement::Transpose { permutation } => format!("permutation={}", Tuple(permutation)),
            Movement::Slice { spans } => format!("spans={}", Tuple(spans)),
            Movement::Reverse { axes } => format!("axes={}", Tuple(axes)),
            Movement::Windows { axis, size, stride, dilation } => {
                format!("axis={axis} size={size} stride={stride} dilation={dilation}")
            }
        }
    }

    /// Whether it leaves an operand of this shape as it is.
    pub fn is_identity(&self, operand: &[usize]) -> bool {
        let in_place = |axes: &Positions| axes.iter().copied().eq(0..operand.len());
        match self {
            Movement::Broadcast { shape, axes } => **shape == *operand && in_place(axes),
            Movement::Reshape { shape } => **shape == *operand,
            Movement::Transpose { permutation } => in_place(permutation),
            Movement::Slice { spans } => {
                spans.iter().copied().eq(operand.iter().map(|&n| Span::new(0, n)))
            }
            Movement::Reverse { axes } => axes.is_empty(),
            Movement::Windows { .. } => false,
        }
    }

    /// The type rule.
    pub fn output_type(&self, operand: &Type) -> Result<Type> {
        let shape = match self {
            Movement::Broadcast { shape, axes } => {
                let fits = |(&axis, &n): (&usize, &usize)| {
                    shape.get(axis).is_some_and(|&target| n == target || n == 1)
                };
                ensure!(
                    axes.len() == operand.rank()
                        && axes.is_sorted_by(|a, b| a < b)
                        && axes.iter().zip(&operand.shape).all(fits),
                    "cannot broadcast {operand} to {shape:?}: each axis must match or be 1"
                );
                shape.clone()
            }
            Movement::Reshape { shape } => {
                let result = Type::new(operand.dtype, shape);
                result.check_limits()?;
                let (from, to) = (operand.size(), result.size());
                ensure!(
                    from == to,
                    "cannot reshape {operand} to {shape:?}: {from} elements, not {to}"
                );
                result.shape
            }
            Movement::Transpose { permutation } => {
                check_positions(permutation, operand)?;
                let complete = permutation.len() == operand.rank();
                ensure!(complete, "{permutation:?} does not list every axis of {operand}");
                permutation.iter().map(|&axis| operand.shape[axis]).collect()
            }
            Movement::Slice { spans } => {
                let fits = |(span, &n): (&Span, &usize)| span.step > 0 && span.end() <= n;
                ensure!(
                    spans.len() == operand.rank() && spans.iter().zip(&operand.shape).all(fits),
                    "the slice {} is out of range for {operand}",
                    Tuple(spans)
                );
                spans.iter().map(|span| span.len).collect()
            }
            Movement::Reverse { axes } => {
                check_positions(axes, operand)?;
                operand.shape.clone()
            }
            &Movement::Windows { axis, size, stride, dilation } => {
                check_positions(&[axis], operand)?;
                let are_positive = size > 0 && stride > 0 && dilation > 0;
                ensure!(
                    are_positive,
                    "a window's size, stride and dilation must be at least 1, not {size}, {stride} and {dilation}"
                );
                let mut shape = operand.shape.clone();
                let slack =
                    shape[axis].checked_sub(Span { start: 0, len: size, step: dilation }.end());
                shape[axis] = slack.map_or(0, |slack| slack / stride + 1);
                shape.push(size);
                shape
            }
        };
        Ok(Type { dtype: operand.dtype, shape })
    }

    pub(crate) fn evaluate(&self, operand: &Tensor) -> Tensor {
        let Type { dtype, shape: extents } = operand.ty();
        let mut view = operand.view();
        match self {
            Movement::Broadcast { shape, axes } => {
                let mut padded = Shape::from_elem(1, shape.len());
                axes.iter().zip(extents).for_each(|(&axis, n)| padded[axis] = n);
                let padded = operand.reshape(&padded);
                let padded = padded.view();
                return Tensor::from_view(
                    dtype,
                    padded.broadcast(&shape[..]).expect("type checked"),
                );
            }
            &Movement::Windows { axis, stride, dilation, .. } => {
                return Tensor::from_fn(
                    &self.output_type(&operand.ty()).expect("type checked"),
                    |mut index| {
                        let within = index.pop().expect("the axis of the window");
                        index[axis] = index[axis] * stride + within * dilation;
                        operand.at(&index)
                    },
                );
            }
            Movement::Reshape { shape } => return operand.reshape(shape),
            Movement::Transpose { permutation } => view = view.permuted_axes(&permutation[..]),
            Movement::Slice { spans } => view.slice_each_axis_inplace(|axis| {
                let span = spans[axis.axis.index()];
                ndarray::Slice::from(span.start..span.end()).step_by(span.step as isize)
            }),
            Movement::Reverse { axes } => {
                axes.iter().for_each(|&axis| view.invert_axis(ndarray::Axis(axis)));
            }
        }
        Tensor::from_view(dtype, view)
    }
}
