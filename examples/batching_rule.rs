//! A batching rule that changes the algorithm. One threshold is best counted by a pass over the
//! data, and many by sorting the data once and searching it for each.
//!
//! `cargo run --release --example batching_rule`, or `cargo test --example batching_rule`

use std::time::Instant;

use anyhow::{Result, ensure};
use traxis::prelude::*;
use traxis::random;

/// How many elements of the vector `data` are at most `threshold`.
fn by_comparing(data: Array, threshold: Array) -> Array {
    data.le(threshold).sum(0)
}

/// The counts of all lanes, and the axis that they lie along.
fn rule(batch: &Batch, (data, thresholds): (Array, Array)) -> (Array, i32) {
    let counts = match batch.mapped[..] {
        // A sort puts NaN above every number, but no number is at most NaN.
        [false, true] => {
            select(thresholds.is_nan(), 0, searchsorted(data.sort(0), &thresholds, Side::Right))
        }
        _ => data.le(thresholds.expand_dims(-1)).sum(-1),
    };
    (counts, 0)
}

fn count_up_to(data: Array, threshold: Array) -> Array {
    custom_vmap(by_comparing, rule).call((data, threshold))
}

fn main() -> Result<()> {
    let data = random::normal(random::key(0), [200_000], DType::F32);
    let thresholds = linspace(-3, 3, 10_000);
    let time = |label: &str, count: fn(Array, Array) -> Array| {
        let counts = jit(vmap(count).in_axes((None, 0)));
        counts.call((&data, &thresholds)).wait()?;
        let start = Instant::now();
        let result = counts.call((&data, &thresholds)).to_vec::<i32>();
        println!("{label}: {:.1?}", start.elapsed());
        result
    };
    ensure!(time("without the rule", by_comparing)? == time("with the rule", count_up_to)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use traxis::testing::check_vmap;

    use super::*;

    /// One example for each of three lanes, with ties and NaNs.
    fn examples() -> (Array, Array) {
        let data = [[2.0, f32::NAN, -0.0, 2.0], [5.0, 1.0, 3.0, 0.0], [1.0; 4]];
        (data.into(), [2.0, f32::NAN, 0.0].into())
    }

    #[test]
    fn the_rule_agrees_with_each_lane_alone() -> Result<()> {
        check_vmap(count_up_to, examples())
    }

    #[test]
    fn shared_data_is_sorted() -> Result<()> {
        let graph = vmap(count_up_to).in_axes((None, 0)).trace((arange(5), arange(3)))?;
        assert!(graph.to_string().contains("sort"), "{graph}");
        Ok(())
    }

    #[test]
    fn a_rule_that_forgets_nan_is_caught() {
        let careless = |batch: &Batch, (data, thresholds): (Array, Array)| match batch.mapped[..] {
            [false, true] => (searchsorted(data.sort(0), thresholds, Side::Right), 0),
            _ => rule(batch, (data, thresholds)),
        };
        let error = check_vmap(custom_vmap(by_comparing, careless), examples()).unwrap_err();
        assert!(error.to_string().contains("is 4, but should be 0"), "{error}");
    }
}
