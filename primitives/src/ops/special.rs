//! The definitions of the special functions that `libm` lacks.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

/// The inverse of the error function, by Newton's method.
pub(super) fn erf_inv(x: f64) -> f64 {
    let size = x.abs();
    if size >= 1.0 {
        return if size == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    // This is within a few percent, and each step doubles the digits that are right.
    let w = -(-size * size).ln_1p();
    let mut y = if size < 0.5 { size / FRAC_2_SQRT_PI } else { (w - (1.0 + w).ln() / 2.0).sqrt() };
    for _ in 0..8 {
        let excess = if size < 0.5 { libm::erf(y) - size } else { (1.0 - size) - libm::erfc(y) };
        y -= excess * (y * y).exp() / FRAC_2_SQRT_PI;
    }
    y.copysign(x)
}

/// The derivative of `lgamma`, by its recurrence and its asymptotic series.
pub(super) fn digamma(x: f64) -> f64 {
    /// The Bernoulli number `B(2n)` over `2n`, from `n = 1`.
    const SERIES: [f64; 7] = [
        1.0 / 12.0,
        -1.0 / 120.0,
        1.0 / 252.0,
        -1.0 / 240.0,
        1.0 / 132.0,
        -691.0 / 32760.0,
        1.0 / 12.0,
    ];
    if x < 0.0 {
        let fraction = x - x.round();
        let cotangent = if fraction == 0.0 { f64::NAN } else { (PI * fraction).tan().recip() };
        return digamma(1.0 - x) - PI * cotangent;
    }
    let steps = (10.0 - x).ceil().max(0.0) as u32;
    let y = x + f64::from(steps);
    let series = SERIES.iter().rev().fold(0.0, |sum, term| (sum + term) / (y * y));
    let term = |step| if step == 0 { x.recip() } else { (x + f64::from(step)).recip() };
    (0..steps).rev().fold(y.ln() - 0.5 / y - series, |sum, step| sum - term(step))
}
