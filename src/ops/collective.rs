//! Collectives: operations across the lanes of enclosing maps, which they refer to by name.
//!
//! The reductions here are the array methods of the same meaning, under JAX's names.

use anyhow::{Result, ensure};
use traxis_primitives::ops::Collective;
use traxis_primitives::{DType, NamedAxis};

use super::{Axes, apply};
use crate::Array;
use crate::trace::{attempt, enter, raise, source};

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident $method:ident $(($extra:ident))?;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(x: impl Into<Array>, axes: impl Into<Axes> $(, $extra: DType)?) -> Array {
            x.into().$method(axes $(, $extra)?)
        }
    )*};
}

reductions! {
    /// The sum of `x` over the lanes of the named maps, which every lane receives. Positional
    /// axes may be listed too.
    psum sum;
    /// The product of `x` over the lanes of the named maps.
    pprod prod;
    /// The mean of `x` over the lanes of the named maps.
    pmean mean;
    /// The least `x` among the lanes of the named maps. NaN propagates.
    pmin min;
    /// The greatest `x` among the lanes of the named maps. NaN propagates.
    pmax max;
    /// The lane with the least `x`, by the rules of [`pargmax`].
    pargmin argmin;
    /// The lane with the greatest `x`, as an i32: the lowest among ties, or the first with a NaN.
    ///
    /// Over several axes, named or positional, the index is row-major in the order they are
    /// listed, however the maps are nested. It takes one pass over memory.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let scores = Array::from([[1, 0], [0, 7], [4, 2]]);
    /// let winners = vmap(|x| pargmax(x, "i")).out_axes(None).call(&scores);
    /// assert_eq!(winners.to_vec::<i32>()?, [2, 1]);
    /// # anyhow::Ok(())
    /// ```
    pargmax argmax;
    /// [`pargmin`] in another integer type.
    pargmin_as argmin_as(index_dtype);
    /// [`pargmax`] in another integer type.
    pargmax_as argmax_as(index_dtype);
}

/// This lane's index along the named maps, as an i32. Of several names, the first is major.
#[track_caller]
pub fn axis_index(names: impl Into<Axes>) -> Array {
    attempt(|| apply(Collective::AxisIndex(names.into().names()?), &[]))
}

/// The number of lanes of the named maps, which is known while tracing.
///
/// # Panics
/// If a name is unbound. Within `try_call` or a trace, that becomes the call's error.
#[track_caller]
pub fn axis_size(names: impl Into<Axes>) -> usize {
    let source = source();
    let names = enter(|| names.into().names()).unwrap_or_else(|error| raise(source.blame(error)));
    Collective::AxisIndex(names).lanes()
}

/// The collective `op` over `names`, of `x`.
fn across(x: &Array, names: &Axes, op: impl FnOnce(Vec<NamedAxis>) -> Collective) -> Result<Array> {
    Ok(apply(op(names.names()?), &[x.narrowed()?])?.with_weak(x.weak))
}

/// `x` with its first axis made the major part of its axis `axis + 1`.
fn merged(x: Array, axis: &Axes) -> Result<Array> {
    let all = x.ty()?;
    let mut ty = all.without_axis(0);
    let axis = axis.single(&ty)?;
    ty.shape[axis] *= all.shape[0];
    x.move_axis(0, axis).reshaped(&ty.shape)
}

/// `x` with one block of `axis` for each lane, along a new first axis.
fn blocks(x: &Array, names: &Axes, axis: &Axes) -> Result<Array> {
    let (mut ty, lanes) = (x.ty()?, Collective::AxisIndex(names.names()?).lanes());
    let axis = axis.single(&ty)?;
    ensure!(
        lanes > 0 && ty.shape[axis] % lanes == 0,
        "{lanes} lanes do not divide axis {axis} of {ty}"
    );
    ty.shape[axis] /= lanes;
    Ok(x.reshaped(&ty.with_axis(axis, lanes).shape)?.move_axis(axis, 0))
}

/// `x` with `axis`, which has one slice for each lane, first.
fn slices(x: &Array, names: &Axes, axis: &Axes) -> Result<Array> {
    let (ty, lanes) = (x.ty()?, Collective::AxisIndex(names.names()?).lanes());
    let axis = axis.single(&ty)?;
    ensure!(
        ty.shape[axis] == lanes,
        "axis {axis} of {ty} needs one slice for each of {lanes} lanes; for blocks, use the `_tiled` form"
    );
    Ok(x.move_axis(axis, 0))
}

/// Every lane's `x`, stacked along a new axis at position `axis` of the result.
///
/// ```
/// # use traxis::prelude::*;
/// let all = vmap(|x| all_gather(x, "i", 0)).call(Array::from([1, 2]));
/// assert_eq!(all.to_vec::<i32>()?, [1, 2, 1, 2]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn all_gather(x: impl Into<Array>, names: impl Into<Axes>, axis: impl Into<Axes>) -> Array {
    attempt(|| Ok(across(&x.into(), &names.into(), Collective::AllGather)?.move_axis(0, axis)))
}

/// Every lane's `x`, concatenated along `axis`.
#[track_caller]
pub fn all_gather_tiled(
    x: impl Into<Array>,
    names: impl Into<Axes>,
    axis: impl Into<Axes>,
) -> Array {
    attempt(|| merged(across(&x.into(), &names.into(), Collective::AllGather)?, &axis.into()))
}

/// Sends each lane's `x` to another, by (from, to) pairs. A lane that is sent nothing gets zeros.
///
/// ```
/// # use traxis::prelude::*;
/// let shift = vmap(|x| ppermute(x, "i", [(0, 1), (1, 2)]));
/// assert_eq!(shift.call(Array::from([10, 20, 30])).to_vec::<i32>()?, [0, 10, 20]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn ppermute(
    x: impl Into<Array>,
    names: impl Into<Axes>,
    pairs: impl IntoIterator<Item = (usize, usize)>,
) -> Array {
    attempt(|| {
        across(&x.into(), &names.into(), |names| {
            Collective::Permute(names, pairs.into_iter().collect())
        })
    })
}

/// Sends slice `j` of `split_axis` to lane `j`, which stacks what it is sent along a new axis at
/// position `stack_axis` of the result.
#[track_caller]
pub fn all_to_all(
    x: impl Into<Array>,
    names: impl Into<Axes>,
    split_axis: impl Into<Axes>,
    stack_axis: impl Into<Axes>,
) -> Array {
    let names = names.into();
    attempt(|| {
        Ok(across(&slices(&x.into(), &names, &split_axis.into())?, &names, Collective::AllToAll)?
            .move_axis(0, stack_axis))
    })
}

/// Sends block `j` of `split_axis` to lane `j`, which concatenates what it is sent along `join_axis`.
#[track_caller]
pub fn all_to_all_tiled(
    x: impl Into<Array>,
    names: impl Into<Axes>,
    split_axis: impl Into<Axes>,
    join_axis: impl Into<Axes>,
) -> Array {
    let names = names.into();
    attempt(|| {
        merged(
            across(&blocks(&x.into(), &names, &split_axis.into())?, &names, Collective::AllToAll)?,
            &join_axis.into(),
        )
    })
}

/// The sum over the lanes of the part of `x`, along its first axis, that is this lane's.
fn own_sum(x: Array, names: &Axes) -> Array {
    psum(x, names).at(axis_index(names)).clip().get()
}

/// Slice `j` along `axis` of [`psum`], in lane `j`.
#[track_caller]
pub fn psum_scatter(x: impl Into<Array>, names: impl Into<Axes>, axis: impl Into<Axes>) -> Array {
    let names = names.into();
    attempt(|| Ok(own_sum(slices(&x.into(), &names, &axis.into())?, &names)))
}

/// Block `j` along `axis` of [`psum`], in lane `j`.
#[track_caller]
pub fn psum_scatter_tiled(
    x: impl Into<Array>,
    names: impl Into<Axes>,
    axis: impl Into<Axes>,
) -> Array {
    let names = names.into();
    attempt(|| Ok(own_sum(blocks(&x.into(), &names, &axis.into())?, &names)))
}
