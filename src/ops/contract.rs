//! Products that sum over axes: of matrices, of tensors, and across the lanes of maps.
//!
//! Operands are promoted to one type. Integers wrap, 16-bit floats accumulate in f32, and for bool
//! the sum is *or*.

use anyhow::{Context, Result, ensure};
use smallvec::smallvec;
use traxis_primitives::ops::Dot;
use traxis_primitives::{Axis, DType, Positions, Shape, Tuple, Type};

use super::promote::{aligned, broadcast_shapes, common_dtype};
use super::{Axes, apply, stack};
use crate::Array;
use crate::trace::{attempt, fused};

/// `function` of `operands` in the type that their products are summed in, with the result in
/// their common type. Bool is counted in f32, where a count cannot wrap round to zero.
pub(super) fn widened(
    operands: Vec<Array>,
    function: impl Fn(Vec<Array>) -> Result<Array>,
) -> Result<Array> {
    let (dtype, weak) = common_dtype(&operands)?;
    let wide = if dtype == DType::Bool { DType::F32 } else { dtype.accumulator() };
    fused(operands, |operands: Vec<Array>| {
        let operands = operands.iter().map(|x| x.converted(dtype)?.converted(wide));
        Ok(function(operands.collect::<Result<_>>()?)?.converted(dtype)?.with_weak(weak))
    })
}

/// `dot` of operands of any types.
fn contracted(dot: Dot, x: &Array, y: &Array) -> Result<Array> {
    let operands = vec![x.clone(), y.clone()];
    let (dtype, weak) = common_dtype(&operands)?;
    if dtype != DType::Bool && x.held()?.0 == dtype && y.held()?.0 == dtype {
        return Ok(apply(dot, &operands)?.with_weak(weak));
    }
    widened(operands, |operands| apply(dot.clone(), &operands))
}

/// The contraction of the last axis of `x` with the last but one of `y`, or with its only one.
fn rows_by_columns(x: &Type, y: &Type) -> Dot {
    let contracting = [smallvec![x.rank() - 1], smallvec![y.rank().saturating_sub(2)]];
    Dot { contracting, ..Dot::default() }
}

impl Array {
    /// The matrix product, by NumPy's rules. The last two axes hold the matrices and the others
    /// broadcast. A vector is a row on the left and a column on the right.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.matmul(&x).to_vec::<i32>()?, [7, 10, 15, 22]);
    /// assert_eq!(x.matmul(vec![1, -1]).to_vec::<i32>()?, [-1, -1]);
    /// assert_eq!(zeros([5, 1, 3, 2], DType::F32).matmul(zeros([4, 2, 6], DType::F32)).shape(), [5, 4, 3, 6]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: impl Into<Array>) -> Array {
        attempt(|| {
            let other = other.into();
            let (x, y) = (self.ty()?, other.ty()?);
            ensure!(
                x.rank() > 0 && y.rank() > 0,
                "matmul takes vectors or matrices, not {x} and {y}; scale with `*` instead"
            );
            let dot = rows_by_columns(&x, &y);
            let (columns, rows) = (x.shape[dot.contracting[0][0]], y.shape[dot.contracting[1][0]]);
            ensure!(
                columns == rows,
                "cannot multiply {x} by {y}: the left has {columns} columns and the right has \
                 {rows} rows; transpose or reshape an operand"
            );
            if x.rank() == 1 || y.rank() <= 2 {
                return contracted(dot, self, &other);
            }
            let [(left, left_matrix), (right, right_matrix)] =
                [&x, &y].map(|ty| ty.shape.split_at(ty.rank() - 2));
            let batch = broadcast_shapes([left, right]).with_context(|| {
                format!(
                    "cannot multiply {x} by {y}: the leading axes {left:?} and {right:?} do not \
                     broadcast; extents must be equal or 1"
                )
            })?;
            let dot = Dot {
                batch: [(); 2].map(|()| (0..batch.len()).collect()),
                contracting: [smallvec![batch.len() + 1], smallvec![batch.len()]],
                names: Vec::new(),
            };
            let x = self.stretched(&[&batch, left_matrix].concat())?;
            contracted(dot, &x, &other.stretched(&[&batch, right_matrix].concat())?)
        })
    }

    /// NumPy's `dot`: sums over the last axis of this array and the last but one of `other`, or
    /// its only one. For vectors and matrices that is [`matmul`](Self::matmul), and a scalar scales.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from(vec![1, 2, 3]).dot(vec![4, 5, 6]).item::<i32>()?, 32);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn dot(&self, other: impl Into<Array>) -> Array {
        attempt(|| {
            let other = other.into();
            let (x, y) = (self.ty()?, other.ty()?);
            if x.rank() == 0 || y.rank() == 0 {
                return Ok(self * other);
            }
            contracted(rows_by_columns(&x, &y), self, &other)
        })
    }
}

/// The matrix of the products of each element of `x` with each of `y`, both taken flat.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(outer(vec![1, 2], vec![3, 4, 5]).to_vec::<i32>()?, [3, 4, 5, 6, 8, 10]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn outer(x: impl Into<Array>, y: impl Into<Array>) -> Array {
    attempt(|| Ok(x.into().reshape([-1, 1]) * y.into().ravel()))
}

/// The Kronecker product: a block for each element of `x`, which is that element times `y`. Axes
/// are aligned from the last.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(kron([1, 10], [[1, 2], [3, 4]]).to_vec::<i32>()?, [1, 2, 10, 20, 3, 4, 30, 40]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn kron(x: impl Into<Array>, y: impl Into<Array>) -> Array {
    x.into().composed_with(y, |x, y| {
        let pairs = aligned([x.held()?.1, y.held()?.1]);
        let x = x.reshaped(&pairs.iter().flat_map(|&(m, _)| [m, 1]).collect::<Shape>())?;
        let y = y.reshaped(&pairs.iter().flat_map(|&(_, n)| [1, n]).collect::<Shape>())?;
        (x * y).reshaped(&pairs.iter().map(|&(m, n)| m.saturating_mul(n)).collect::<Shape>())
    })
}

/// The cross product of vectors of three elements, along the last axis. Other axes broadcast.
///
/// ```
/// # use traxis::prelude::*;
/// assert_eq!(cross([1, 0, 0], [0, 1, 0]).to_vec::<i32>()?, [0, 0, 1]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn cross(x: impl Into<Array>, y: impl Into<Array>) -> Array {
    x.into().composed_with(y, |x, y| {
        let (left, right) = (x.ty()?, y.ty()?);
        ensure!(
            left.shape.ends_with(&[3]) && right.shape.ends_with(&[3]),
            "a cross product needs a last axis of 3 in both operands, not {left} and {right}"
        );
        let term = |i: usize, j: usize| x.slice_axis(-1, i) * y.slice_axis(-1, j);
        Ok(stack([(1, 2), (2, 0), (0, 1)].map(|(i, j)| term(i, j) - term(j, i)), -1))
    })
}

/// The sum of products over the axes `contracting.0` of `x` paired with `contracting.1` of `y`.
/// The result has the other axes of `x`, then those of `y`. Both lists may also name the same maps.
///
/// ```
/// # use traxis::prelude::*;
/// let (x, y) = (ones([2, 3, 4], DType::F32), ones([4, 5, 3], DType::F32));
/// assert_eq!(tensordot(x, y, ([1, 2], [2, 0])).to_vec::<f32>()?, [12.0; 10]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn tensordot(
    x: impl Into<Array>,
    y: impl Into<Array>,
    contracting: (impl Into<Axes>, impl Into<Axes>),
) -> Array {
    dot_general(x, y, contracting, (Axes::default(), Axes::default()))
}

/// [`tensordot`] for each index of the axes `batch.0` of `x` paired with `batch.1` of `y`, which
/// come first in the result.
///
/// ```
/// # use traxis::prelude::*;
/// let (queries, keys) = (ones([10, 8, 64], DType::F32), ones([20, 8, 64], DType::F32));
/// assert_eq!(dot_general(queries, keys, (-1, -1), (1, 1)).shape(), [8, 10, 20]);
/// ```
#[track_caller]
pub fn dot_general(
    x: impl Into<Array>,
    y: impl Into<Array>,
    contracting: (impl Into<Axes>, impl Into<Axes>),
    batch: (impl Into<Axes>, impl Into<Axes>),
) -> Array {
    attempt(|| {
        let (x, y) = (x.into(), y.into());
        let (left, right) = (x.ty()?, y.ty()?);
        let summed = [contracting.0.into().resolve(&left)?, contracting.1.into().resolve(&right)?];
        let [names, others] = summed
            .each_ref()
            .map(|axes| axes.iter().filter_map(Axis::named).cloned().collect::<Vec<_>>());
        ensure!(
            names.len() == others.len() && names.iter().all(|name| others.contains(name)),
            "the maps {} are contracted for {left}, but {} for {right}; name the same for both",
            Tuple(&names),
            Tuple(&others)
        );
        let dot = Dot {
            batch: [batch.0.into().positions(&left)?, batch.1.into().positions(&right)?],
            contracting: summed
                .map(|axes| axes.iter().filter_map(Axis::position).collect::<Positions>()),
            names,
        };
        contracted(dot, &x, &y)
    })
}

/// The sum, over the lanes of the named maps, of the outer product of `x` and `y`. Positional axes
/// may be listed too, and are contracted in both operands; [`tensordot`] takes a list for each.
///
/// Under `vmap` it is one matrix product, and no lane's own product is stored.
///
/// ```
/// # use traxis::prelude::*;
/// let samples = Array::from([[1, 2], [3, 4], [5, 6]]);
/// let gram = vmap(|x: Array| pdot(&x, &x, "i")).out_axes(None).call(&samples);
/// assert_eq!(gram.to_vec::<i32>()?, [35, 44, 44, 56]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn pdot(x: impl Into<Array>, y: impl Into<Array>, axes: impl Into<Axes>) -> Array {
    let axes = axes.into();
    tensordot(x, y, (&axes, &axes))
}
