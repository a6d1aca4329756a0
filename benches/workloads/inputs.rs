//! Random inputs from a description such as `f32[4,2] ~i32[3]`.

use fastrand::Rng;
use traxis::prelude::*;

/// Standard normal floats, and integers below 4096. `scale` multiplies the leading extent of each
/// input that is not marked with `~`.
pub fn make(description: &str, scale: f64, device: &Device) -> Vec<Array> {
    let mut rng = Rng::with_seed(0);
    let input = |word: &str| {
        let (dtype, extents) = word.trim_end_matches(']').split_once('[').expect("a shape");
        let mut shape: Vec<usize> = extents.split(',').filter_map(|n| n.parse().ok()).collect();
        if let Some(first) = shape.first_mut().filter(|_| !word.starts_with('~')) {
            *first = ((*first as f64 * scale).round_ties_even() as usize).max(1);
        }
        let elements = 0..shape.iter().product::<usize>();
        let array = match dtype.ends_with("i32") {
            true => Array::from_shape_vec(shape, elements.map(|_| rng.i32(0..4096)).collect()),
            false => Array::from_shape_vec(shape, elements.map(|_| normal(&mut rng)).collect()),
        };
        array.to(device)
    };
    description.split_whitespace().map(input).collect()
}

fn normal(rng: &mut Rng) -> f32 {
    (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos()
}
