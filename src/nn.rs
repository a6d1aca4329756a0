//! Activation functions for neural networks. Each takes integers as floats, except [`relu`].
//!
//! ```
//! use traxis::{nn, prelude::*};
//!
//! let logits = Array::from(ndarray::array![[0.0f32, 0.0], [-5.0, 1000.0]]);
//! assert_eq!(nn::softmax(&logits, -1).to_vec::<f32>()?, [0.5, 0.5, 0.0, 1.0]);
//!
//! // The same over a named axis: each lane holds one logit.
//! let per_row = vmap(vmap(|logit: Array| nn::softmax(logit, "class")).axis_name("class"));
//! assert_eq!(per_row.call(&logits).to_vec::<f32>()?, [0.5, 0.5, 0.0, 1.0]);
//! # anyhow::Ok(())
//! ```

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use crate::{Array, Axes, KeepDims, select};

/// The greater of each element and 0. NaN stays NaN, and the derivative at 0 is 0.
#[track_caller]
pub fn relu(x: impl Into<Array>) -> Array {
    x.into().composed(|x| Ok(select(x.le(0), 0, x)))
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
