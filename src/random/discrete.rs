//! Bits, integers, coin flips and categories.

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Kind, Scalar};

use super::{broadcasts, sample};
use crate::ops::inexact;
use crate::trace::attempt;
use crate::{Array, Axes, select};

/// Random bits, in an unsigned type.
#[track_caller]
pub fn bits(key: impl Into<Array>, shape: impl AsRef<[usize]>, dtype: DType) -> Array {
    let shape = shape.as_ref();
    sample(key, [], shape, |key, []| {
        ensure!(
            dtype.kind() == Kind::Unsigned,
            "random bits are unsigned integers, not {dtype}; ask for a type such as u32, and `bitcast` it"
        );
        Ok(key.spread(shape)?.bits(dtype))
    })
}

/// `bound` limited to the range of `dtype`, and whether it was above that range.
fn limited(bound: &Array, dtype: DType) -> Result<(Array, Array)> {
    let (own, ty) = (bound.held()?.0, bound.ty()?);
    ensure!(
        own.is_integer(),
        "the bounds of randint are integers, not {ty}; convert with `astype`"
    );
    let [lowest, highest] =
        [Scalar::lowest, Scalar::highest].map(|end| [own, dtype].map(|x| end(x).to_i128()));
    let [least, most] =
        [lowest[0].max(lowest[1]), highest[0].min(highest[1])].map(Array::weak_integer);
    Ok((bound.clip(least, &most).converted(dtype)?, bound.gt(most)))
}

/// Integers from `low` up to but not including `high`, or `low` if there are none. Bounds outside
/// the type are clipped to it, so `0, 256` gives every u8.
///
/// As in JAX, a range of more than 2^16 values (2^32 in the 64-bit types) is sampled by the
/// remainder of one word, which favours the lower values unless the range is a power of two.
///
/// ```
/// # use traxis::{prelude::*, random};
/// let x = random::randint(random::key(42), 0, 100, [4], DType::I32);
/// assert_eq!(x.to_vec::<i32>()?, [44, 14, 71, 69]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn randint(
    key: impl Into<Array>,
    low: impl Into<Array>,
    high: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
) -> Array {
    let shape = shape.as_ref();
    sample(key, [low.into(), high.into()], shape, |key, [low, high]| {
        ensure!(
            dtype.is_integer(),
            "randint gives integers, not {dtype}; ask for a type such as i32"
        );
        let word = if dtype.size() == 8 { DType::U64 } else { DType::U32 };
        let ((low, _), (high, is_beyond)) = (limited(&low, dtype)?, limited(&high, dtype)?);
        // A span of every word wraps to 0, by which a remainder changes nothing.
        let span = select(high.gt(&low), high.astype(word) - low.astype(word) + is_beyond, 1);
        let [upper, lower] =
            key.split().map(|key| key.spread(shape).map(|hash| hash.bits(word).fmod(&span)));
        let half_word = Array::weak_integer(1 << (word.bits() / 2));
        let weight = half_word.fmod(&span).square().fmod(&span);
        Ok((low.astype(word) + (upper? * weight + lower?).fmod(&span)).astype(dtype))
    })
}

/// Bools that are true with probability `p`.
#[track_caller]
pub fn bernoulli(key: impl Into<Array>, p: impl Into<Array>, shape: impl AsRef<[usize]>) -> Array {
    let shape = shape.as_ref();
    sample(key, [p.into()], shape, |key, [p]| {
        Ok(key.spread(shape)?.uniform(inexact(p.dtype())).lt(p))
    })
}

/// Indices along `axis` of `logits`, as i32, with the probabilities that its softmax gives. The
/// other axes of `logits` broadcast to `shape`.
///
/// ```
/// # use traxis::{prelude::*, random};
/// let logits = Array::from([[0.0f32, 50.0, 0.0], [50.0, 0.0, 0.0]]);
/// let draws = random::categorical(random::key(0), &logits, -1, [3, 2]);
/// assert_eq!(draws.to_vec::<i32>()?, [1, 0, 1, 0, 1, 0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn categorical(
    key: impl Into<Array>,
    logits: impl Into<Array>,
    axis: impl Into<Axes>,
    shape: impl AsRef<[usize]>,
) -> Array {
    attempt(|| {
        let (logits, mut scores) = (logits.into(), shape.as_ref().to_vec());
        let ty = logits.ty()?;
        let axis = axis.into().single(&ty)?;
        let rest = ty.without_axis(axis);
        ensure!(
            broadcasts(&rest.shape, &scores),
            "logits of type {ty} give samples of shape {:?}, which does not broadcast to {scores:?}; \
             give the whole shape of the result",
            rest.shape
        );
        let place = scores.len() - rest.rank() + axis;
        scores.insert(place, ty.shape[axis]);
        Ok(sample(key, [logits], &scores, |key, [logits]| {
            Ok((key.spread(&scores)?.gumbel(inexact(ty.dtype)) + logits).argmax(place))
        }))
    })
}
