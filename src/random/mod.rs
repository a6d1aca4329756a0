//! Random numbers from explicit keys, as in JAX.
//!
//! A *key* is a plain `u32[2]` array, and a sampler is a pure function of it: the same key gives
//! the same numbers, on every device and under every map. So use each key once, and [`split`] it
//! or [`fold_in`] a counter to get more. For the same seed, bits, integers and [`uniform`] are
//! exactly JAX's, and other floats are JAX's within rounding.
//!
//! A sampler takes the key, the distribution's parameters, which broadcast to the shape, the shape,
//! and the type if there is a choice.
//!
//! ```
//! use traxis::{prelude::*, random};
//!
//! let [for_weights, for_walks] = random::split_n(random::key(42));
//! let weights = 0.02 * random::normal(for_weights, [3, 4], DType::F32);
//! assert_eq!(weights.shape(), [3, 4]);
//!
//! // One key for each lane of a map.
//! let walk = |key: Array| random::normal(key, [100], DType::F32).sum(0);
//! assert_eq!(vmap(walk).call(random::split(for_walks, 8)).shape(), [8]);
//! ```

mod continuous;
mod discrete;
mod key;
mod quantile;
mod rejection;
mod selection;

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Type};

pub use continuous::{
    cauchy, exponential, gumbel, laplace, logistic, multivariate_normal, normal, truncated_normal,
    uniform, uniform_between,
};
pub use discrete::{bernoulli, bits, categorical, randint};
pub(crate) use key::threefry;
pub use key::{fold_in, key, split, split_n};
pub use rejection::{beta, dirichlet, gamma, poisson};
pub use selection::{Replacement, choice, permutation};

use crate::Array;
use crate::ops::broadcast_shapes;
use crate::trace::{attempt, fused};
use key::Key;

fn broadcasts(from: &[usize], to: &[usize]) -> bool {
    broadcast_shapes([from, to]).is_some_and(|common| common[..] == *to)
}

/// Runs a sampler as one program, once its key is checked and its parameters fit `shape`.
#[track_caller]
fn sample<const N: usize>(
    key: impl Into<Array>,
    parameters: [Array; N],
    shape: &[usize],
    sampler: impl Fn(Key, [Array; N]) -> Result<Array>,
) -> Array {
    attempt(|| {
        Type::new(DType::U32, shape).check_limits()?;
        for parameter in &parameters {
            let ty = parameter.ty()?;
            ensure!(
                broadcasts(&ty.shape, shape),
                "a parameter of type {ty} does not broadcast to the shape {shape:?} of the samples; \
                 give the whole shape of the result"
            );
        }
        fused((key.into(), parameters), |(key, parameters)| sampler(Key::of(&key)?, parameters))
    })
}
