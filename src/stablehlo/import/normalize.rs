//! Batch normalisation.

use anyhow::{Result, ensure};
use traxis_primitives::Atom;

use super::Site;
use crate::Array;

impl Site<'_> {
    pub(super) fn batch_norm(&mut self) -> Result<Vec<Atom>> {
        let (axis, epsilon) = (self.op.size("feature_index")?, self.op.float("epsilon")?);
        let ty = self.result()?;
        ensure!(axis < ty.rank(), "axis {axis} is out of range for {ty}");
        let others: Vec<usize> = (0..ty.rank()).filter(|&other| other != axis).collect();
        let spread = |x: &Array| (axis + 1..ty.rank()).fold(x.clone(), |x, _| x.expand_dims(-1));
        let deviation = |variance: &Array| (variance + epsilon).sqrt();
        let standard = |x: &Array, mean: &Array, variance: &Array| {
            (x - spread(mean)) / spread(&deviation(variance))
        };
        match self.op.name {
            "stablehlo.batch_norm_inference" => {
                self.traced_all(|[x, scale, offset, mean, variance]| {
                    standard(&x, &mean, &variance) * spread(&scale) + spread(&offset)
                })
            }
            "stablehlo.batch_norm_training" => self.traced_all(|[x, scale, offset]| {
                let (mean, variance) = (x.mean(&others[..]), x.var(&others[..], 0));
                (standard(&x, &mean, &variance) * spread(&scale) + spread(&offset), mean, variance)
            }),
            _ => self.traced_all(|[x, scale, mean, variance, seed]| {
                let x = standard(&x, &mean, &variance);
                let average = |x: &Array| spread(&x.mean(&others[..]));
                let residual = &seed - average(&seed) - &x * average(&(&seed * &x));
                let by_input = residual * spread(&(scale / deviation(&variance)));
                (by_input, (&seed * x).sum(&others[..]), seed.sum(&others[..]))
            }),
        }
    }
}
