//! Shuffling, and drawing from a population.

use anyhow::{Result, bail, ensure};
use traxis_primitives::{DType, Type};

use super::{Key, randint};
use crate::ops::inexact;
use crate::trace::{attempt, fused};
use crate::{Array, Axes, Side, arange, searchsorted, sort_by_key};

/// Whether [`choice`] may draw a member more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// Each draw is from the whole population.
    With,
    /// Each member is drawn at most once.
    Without,
}

/// How many members a population has along `axis`, and the members with that axis unless they are
/// the integers below that count.
fn population(x: Array, axis: Axes) -> Result<(usize, Option<(Array, usize)>)> {
    let ty = x.ty()?;
    if ty.rank() > 0 {
        let axis = axis.single(&ty)?;
        return Ok((ty.shape[axis], Some((x, axis))));
    }
    let count = x.as_literal().filter(|_| ty.dtype.is_integer()).map(|count| count.to_i128());
    let Some(count @ 0..=0x7fff_ffff) = count else {
        bail!(
            "a population is an array with an axis, or a count from 0 to {} that is known while tracing, not {}",
            i32::MAX,
            x.as_literal().map_or(ty.to_string(), |value| value.to_string())
        );
    };
    axis.single(&Type::new(DType::I32, &[count as usize][..]))?;
    Ok((count as usize, None))
}

fn members(indices: Array, members: Option<(Array, usize)>) -> Array {
    members.map_or(indices.clone(), |(x, axis)| x.take(indices, axis))
}

/// Sorts by random words, enough times that a tie in all of them is unlikely.
fn shuffled(mut key: Key, count: usize) -> Result<Array> {
    let rounds = (3.0 * (count.max(1) as f64).ln() / f64::from(u32::MAX).ln()).ceil() as usize;
    let mut order = arange(count);
    for _ in 0..rounds {
        let for_round;
        [key, for_round] = key.split();
        order = sort_by_key(for_round.spread(&[count])?.bits(DType::U32), order, 0).1;
    }
    Ok(order)
}

/// `x` with its slices along `axis` in a random order. A Rust integer stands for the i32 values
/// below it.
///
/// ```
/// # use traxis::random;
/// let order = random::permutation(random::key(42), 8, 0);
/// assert_eq!(order.to_vec::<i32>()?, [7, 4, 2, 5, 3, 6, 0, 1]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn permutation(key: impl Into<Array>, x: impl Into<Array>, axis: impl Into<Axes>) -> Array {
    attempt(|| {
        let (count, x) = population(x.into(), axis.into())?;
        Ok(members(fused(key.into(), |key| shuffled(Key::of(&key)?, count))?, x))
    })
}

/// Draws from the first axis of `x`, whose place `shape` takes. A Rust integer stands for the i32
/// values below it. The chance of each member is in proportion to its weight, if there are weights.
///
/// ```
/// # use traxis::{prelude::*, random::{self, Replacement}};
/// let (sizes, weights) = (Array::from(vec![8, 16, 32]), Array::from(vec![0.0f32, 2.0, 0.0]));
/// let draws = random::choice(random::key(0), sizes, [2], Replacement::With, Some(&weights));
/// assert_eq!(draws.to_vec::<i32>()?, [16, 16]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn choice(
    key: impl Into<Array>,
    x: impl Into<Array>,
    shape: impl AsRef<[usize]>,
    replacement: Replacement,
    weights: Option<&Array>,
) -> Array {
    attempt(|| {
        let (shape, (count, x)) = (shape.as_ref(), population(x.into(), 0.into())?);
        let result = Type::new(DType::I32, shape);
        result.check_limits()?;
        let draws = result.size();
        ensure!(count > 0 || draws == 0, "cannot draw {shape:?} from a population of 0");
        ensure!(
            replacement == Replacement::With || draws <= count,
            "cannot draw {draws} from a population of {count} without replacement; use `Replacement::With`"
        );
        if let Some(ty) = weights.map(Array::ty).transpose()? {
            ensure!(
                ty.shape[..] == [count],
                "a population of {count} needs weights of shape [{count}], not {ty}"
            );
        }
        let weights = weights.filter(|_| draws > 0).cloned();
        let indices = fused((key.into(), weights), |(whole, weights)| {
            let key = Key::of(&whole)?;
            let weights = weights.map(|x| x.astype(inexact(x.dtype())));
            match (replacement, weights) {
                (Replacement::With, None) => Ok(randint(whole, 0, count, shape, DType::I32)),
                (Replacement::Without, None) => {
                    shuffled(key, count)?.slice_axis(0, ..draws).reshaped(shape)
                }
                (Replacement::With, Some(weights)) => {
                    let (totals, unit) =
                        (weights.cumsum(0), key.spread(shape)?.uniform(weights.dtype()));
                    Ok(searchsorted(&totals, totals.slice_axis(0, -1) * (1 - unit), Side::Left))
                }
                (Replacement::Without, Some(weights)) => {
                    let scores = key.spread(&[count])?.gumbel(weights.dtype()) + weights.log();
                    scores.top_k(draws).1.reshaped(shape)
                }
            }
        })?;
        Ok(members(indices, x))
    })
}
