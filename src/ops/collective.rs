//! Collectives: operations across the lanes of enclosing maps, which they refer to by name.
//!
//! The reductions here are the array methods of the same meaning, under JAX's names.

use traxis_primitives::DType;
use traxis_primitives::ops::Collective;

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
    /// let scores = Array::from(ndarray::array![[1, 0], [0, 7], [4, 2]]);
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
