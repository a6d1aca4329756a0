//! Activations, normalisation, attention and a loss for neural networks. Each takes integers as
//! floats, except [`relu`].
//!
//! ```
//! use traxis::{nn, prelude::*};
//!
//! let logits = Array::from([[0.0f32, 0.0], [-5.0, 1000.0]]);
//! assert_eq!(nn::softmax(&logits, -1).to_vec::<f32>()?, [0.5, 0.5, 0.0, 1.0]);
//!
//! // The same over a named axis: each lane holds one logit.
//! let per_row = vmap(vmap(|logit: Array| nn::softmax(logit, "class")).axis_name("class"));
//! assert_eq!(per_row.call(&logits).to_vec::<f32>()?, [0.5, 0.5, 0.0, 1.0]);
//! # anyhow::Ok(())
//! ```

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use anyhow::ensure;

use crate::ops::{common_dtype, inexact};
use crate::trace::{attempt, fused};
use crate::{Array, Axes, DType, KeepDims, einsum, one_hot, select};

/// The greater of each element and 0. NaN stays NaN, and the derivative at 0 is 0.
#[track_caller]
pub fn relu(x: impl Into<Array>) -> Array {
    x.into().composed(|x| Ok(select(x.le(0), 0, x)))
}

/// `x` where it is at least 0, and `slope * x` elsewhere.
///
/// ```
/// assert_eq!(traxis::nn::leaky_relu([-4, 4], 0.25).to_vec::<f32>()?, [-1.0, 4.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn leaky_relu(x: impl Into<Array>, slope: f64) -> Array {
    x.into().in_full_precision(|x| Ok(select(x.ge(0), &x, slope * &x)))
}

/// The exponential linear unit: `x` where it is above 0, and `alpha * (exp(x) - 1)` elsewhere.
///
/// ```
/// assert_eq!(traxis::nn::elu([-100, 4], 2.0).to_vec::<f32>()?, [-2.0, 4.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn elu(x: impl Into<Array>, alpha: f64) -> Array {
    // The exponential of a large `x` would make the gradient NaN, though it is not chosen.
    x.into().in_full_precision(|x| Ok(select(x.gt(0), &x, alpha * select(x.gt(0), 0, &x).expm1())))
}

/// The Gaussian error linear unit in its tanh approximation, which is JAX's default:
/// `x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`.
#[track_caller]
pub fn gelu(x: impl Into<Array>) -> Array {
    // `(1 + tanh(u)) / 2` is the logistic of `2u`, which does not cancel for negative `u`.
    const SLOPE: f64 = SQRT_2 * FRAC_2_SQRT_PI;
    x.into().in_full_precision(|x| {
        let twice = &x * (x.square() * (0.044715 * SLOPE) + SLOPE);
        Ok(x * twice.logistic())
    })
}

/// The Gaussian error linear unit itself: `x` times the normal distribution function of `x`.
#[track_caller]
pub fn gelu_exact(x: impl Into<Array>) -> Array {
    x.into().in_full_precision(|x| Ok(0.5 * &x * (x * -FRAC_1_SQRT_2).erfc()))
}

/// `1 / (1 + exp(-x))`.
#[track_caller]
pub fn sigmoid(x: impl Into<Array>) -> Array {
    x.into().logistic()
}

/// The logarithm of [`sigmoid`], accurate where that underflows.
///
/// ```
/// assert_eq!(traxis::nn::log_sigmoid(-1000.0).item::<f32>()?, -1000.0);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn log_sigmoid(x: impl Into<Array>) -> Array {
    x.into().in_full_precision(|x| Ok(-softplus(-x)))
}

/// `x * sigmoid(x)`, also called swish.
#[track_caller]
pub fn silu(x: impl Into<Array>) -> Array {
    x.into().in_full_precision(|x| Ok(x.logistic() * x))
}

/// `log(1 + exp(x))`, without overflow on the way.
#[track_caller]
pub fn softplus(x: impl Into<Array>) -> Array {
    x.into().in_full_precision(|x| Ok(x.logaddexp(0)))
}

/// `exp(x)`, scaled so that it sums to 1 over `axes`.
///
/// An element of minus infinity gets 0. As in JAX, a row that has nothing else, or that has plus
/// infinity or NaN, is all NaN.
#[track_caller]
pub fn softmax(x: impl Into<Array>, axes: impl Into<Axes>) -> Array {
    let axes = axes.into();
    x.into().in_full_precision(|x| {
        let weights = (&x - x.peak(&axes)?).exp();
        Ok(&weights * weights.sum(KeepDims(&axes)).recip())
    })
}

/// The logarithm of [`softmax`], accurate where that underflows.
#[track_caller]
pub fn log_softmax(x: impl Into<Array>, axes: impl Into<Axes>) -> Array {
    let axes = axes.into();
    x.into().in_full_precision(|x| {
        let shifted = &x - x.peak(&axes)?;
        Ok(&shifted - shifted.exp().sum(KeepDims(&axes)).log())
    })
}

/// The loss of `logits`, with classes along the last axis, against integer `labels`: minus the
/// [`log_softmax`] of each label. A label that is no class, such as -1 for padding, gives 0.
///
/// ```
/// let losses = traxis::nn::cross_entropy([[0, 500], [0, 500], [0, 500]], [0, 1, -1]);
/// assert_eq!(losses.to_vec::<f32>()?, [500.0, 0.0, 0.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn cross_entropy(logits: impl Into<Array>, labels: impl Into<Array>) -> Array {
    logits.into().composed_with(labels, |logits, labels| {
        let (ty, given) = (logits.ty()?, labels.ty()?);
        ensure!(
            given.dtype.is_integer()
                && ty.rank() > 0
                && ty.without_axis(ty.rank() - 1).shape == given.shape,
            "logits of type {ty} need an integer label for each row of their last axis, not {given}"
        );
        let is_label = one_hot(labels, ty.shape[given.rank()], DType::Bool);
        Ok(select(is_label, -log_softmax(logits, -1), 0).sum(-1))
    })
}

/// `x` less its mean over `axes`, over the square root of its variance plus `epsilon`. Over the
/// last axis that is a layer norm, and over a named one a batch norm, before their scale and shift.
///
/// ```
/// assert_eq!(traxis::nn::standardize([2, 6], -1, 0.0).round().to_vec::<f32>()?, [-1.0, 1.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn standardize(x: impl Into<Array>, axes: impl Into<Axes>, epsilon: f64) -> Array {
    let axes = Axes::from(KeepDims(axes));
    x.into().in_full_precision(|x| {
        let centred = &x - x.mean(&axes);
        Ok(&centred * (centred.square().mean(&axes) + epsilon).rsqrt())
    })
}

/// For each query, the mean of `values` weighted by the softmax of its products with `keys`, which
/// are divided by the square root of their width.
///
/// The operands are `[.., position, head, width]`, and an extent of 1 for the heads broadcasts.
/// `mask` says which keys each query sees. It broadcasts to `[.., head, query, key]`, so `true`
/// hides none. A query that sees no key gets the mean of all values.
///
/// ```
/// use traxis::{nn, prelude::*};
///
/// let (same, values) = (ones([2, 1, 4], DType::F32), Array::from([[[2.0f32]], [[4.0]]]));
/// let causal = ones([2, 2], DType::Bool).tril(0);
/// assert_eq!(nn::dot_product_attention(&same, &same, values, causal).to_vec::<f32>()?, [2.0, 3.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn dot_product_attention(
    queries: impl Into<Array>,
    keys: impl Into<Array>,
    values: impl Into<Array>,
    mask: impl Into<Array>,
) -> Array {
    attempt(|| {
        let operands = [queries.into(), keys.into(), values.into()];
        let dtype = inexact(common_dtype(&operands)?.0);
        fused((operands, mask.into()), |(operands, mask)| {
            let [queries, keys, values] = operands.map(|x| x.astype(dtype.accumulator()));
            let scores = einsum("...qhw,...khw->...hqk", [&queries, &keys]);
            let (shape, width) = (scores.ty()?.shape, queries.shape()[queries.ndim() - 1]);
            let scores =
                select(mask.stretched(&shape)?, scores * (width as f64).sqrt().recip(), f32::MIN);
            einsum("...hqk,...khw->...qhw", [softmax(scores, -1), values]).converted(dtype)
        })
    })
}
