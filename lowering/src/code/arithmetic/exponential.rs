//! The exponential, and the functions that are built on it.

use std::f64::consts::LOG2_E;

use super::logarithm::{ln_2_parts, log, log_pair};
use super::pair::Pair;
use super::polynomials::EXP;
use crate::code::Val;

/// A number as `n ln(2) + rest`, with `n` whole and `|rest| ≤ ln(2) / 2`.
struct Reduced<'a> {
    /// An integer whose low bits are `n` plus twice the exponent bias.
    biased: Val<'a>,
    /// The number less `n` times the first part of `ln(2)`, which takes no rounding.
    exact: Val<'a>,
    n: Val<'a>,
}

impl<'a> Reduced<'a> {
    /// `x` is within the range that [`limited`] gives.
    fn new(x: Val<'a>) -> Self {
        let (n, biased) = x.nearest_multiple(LOG2_E, 2 * x.exponent_bias());
        Self { biased, exact: n.mul_add(-ln_2_parts(x)[0], x).opaque(), n }
    }

    fn rest(&self) -> Val<'a> {
        self.n.mul_add(-ln_2_parts(self.n)[1], self.exact).opaque()
    }

    /// `exp(rest)`.
    fn exp(&self) -> Val<'a> {
        let rest = self.rest();
        EXP.at(rest).mul_add(rest, 1.0).mul_add(rest, 1.0)
    }

    /// `2^n exp(rest) - 1`, times `2^-halvings`. `2^(n - halvings)` must be a normal float.
    fn expm1(&self, halvings: u32) -> Val<'a> {
        let (rest, one) = (self.rest(), 0.5f64.powi(halvings as i32));
        let scale = self.power(self.biased - (rest.exponent_bias() + halvings));
        let small = (rest * rest).mul_add(EXP.at(rest), rest).opaque();
        scale.mul_add(small, (scale - one).opaque())
    }

    /// `x 2^(n - halvings)`, in two steps so that it overflows and underflows where it should.
    fn scale(&self, x: Val<'a>, halvings: u32) -> Val<'a> {
        let first = self.biased >> 1;
        (x * self.power(first)).opaque() * self.power(self.biased - first - halvings)
    }

    /// The power of two whose exponent field is the low bits of `field`.
    fn power(&self, field: Val<'a>) -> Val<'a> {
        (field << self.n.fraction_bits()).bitcast(self.n.dtype())
    }
}

/// `x` limited to a range beyond which `exp(x) / 2` is 0 or infinite.
fn limited(x: Val<'_>) -> Val<'_> {
    x.at_least(x.by_width(-105.0, -747.0)).at_most(x.by_width(90.0, 711.0))
}

/// Beyond this, `exp(-x)` is lost in the rounding of 1.
const NEGLIGIBLE: f64 = 40.0;

pub(super) fn exp(x: Val<'_>) -> Val<'_> {
    let reduced = Reduced::new(limited(x));
    reduced.scale(reduced.exp(), 0)
}

/// `exp(x)` with little more error than its last rounding, so that exact powers come out exact.
pub(super) fn exp_pair(x: Pair<'_>) -> Val<'_> {
    let high = limited(x.high);
    let reduced = Reduced::new(high);
    let low = reduced.n.mul_add(-ln_2_parts(high)[1], x.low.unless(high.ne(x.high), 0.0));
    let Pair { high: rest, low: error } = Pair::sum(reduced.exact, low.opaque());
    let linear = Pair::sum(rest.like(1.0), rest);
    let tail = (rest * rest).mul_add(EXP.at(rest), error.mul_add(linear.high, linear.low));
    reduced.scale(Pair { low: tail.opaque(), ..linear }.rounded(), 0)
}

pub(super) fn expm1(x: Val<'_>) -> Val<'_> {
    // Halving keeps the scale finite right up to overflow, but would lose the least numbers.
    let half = Reduced::new(x.at_least(-NEGLIGIBLE).at_most(x.by_width(89.0, 710.0))).expm1(1);
    (half.opaque() * 2.0).unless(x.abs().lt(f64::EPSILON / 4.0), x)
}

pub(super) fn sinh(x: Val<'_>) -> Val<'_> {
    let reduced = Reduced::new(limited(x.abs()));
    let grown = reduced.expm1(0).opaque();
    let moderate = (grown + grown / (grown + 1.0)) * 0.5;
    moderate.unless(x.abs().gt(NEGLIGIBLE / 2.0), reduced.scale(reduced.exp(), 1)).copy_sign(x)
}

pub(super) fn cosh(x: Val<'_>) -> Val<'_> {
    let reduced = Reduced::new(limited(x.abs()));
    let half = reduced.scale(reduced.exp(), 1).opaque();
    half + x.like(0.25) / half
}

pub(super) fn tanh(x: Val<'_>) -> Val<'_> {
    let grown = Reduced::new((x.abs() * 2.0).at_most(NEGLIGIBLE)).expm1(0).opaque();
    // A GPU's quotient of equal numbers need not be 1.
    let size = grown / (grown + 2.0);
    if x.code.machine.ieee { size } else { size.unless((grown + 2.0).opaque().eq(grown), 1.0) }
        .copy_sign(x)
}

pub(super) fn logistic(x: Val<'_>) -> Val<'_> {
    let small = exp(-x.abs()).opaque();
    x.lt(0.0).select(small, 1.0) / (small + 1.0)
}

/// One step of Newton's method mends what the logarithm loses.
pub(super) fn cbrt(x: Val<'_>) -> Val<'_> {
    let size = x.abs();
    let guess = exp(log(size) * (1.0 / 3.0)).opaque();
    let excess = (guess - size / (guess * guess)).opaque();
    excess.mul_add(-1.0 / 3.0, guess).copy_sign(x).unless(size.eq(0.0) | !x.is_finite(), x)
}

/// The special cases are those of C's `pow`.
pub(super) fn pow<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    // Any exponent beyond this is even, and gives 0, 1 or infinity.
    let huge = 2f64.powi(x.fraction_bits() as i32 + 12);
    let (size, exponent) = (x.abs(), y.at_least(-huge).at_most(huge));
    let extreme = (size.eq(0.0) ^ exponent.gt(0.0)).select(x.like(f64::INFINITY), 0.0);
    let result = exp_pair(log_pair(size).times(exponent.into()))
        .unless(size.eq(0.0) | !x.is_finite(), extreme);
    let is_whole = exponent.floor().eq(exponent);
    let is_odd = is_whole & !((exponent * 0.5).floor() * 2.0).eq(exponent);
    let is_complex = x.lt(0.0) & x.is_finite() & !is_whole;
    result
        .unless(is_odd, result.flip_sign(x))
        .unless(is_complex | x.is_nan() | y.is_nan(), f64::NAN)
        .unless(y.magnitude().eq(0) | x.unsigned().eq(x.like(1.0).unsigned()), 1.0)
}
