//! The logarithm, and the inverse hyperbolic functions.
//!
//! A number is `2^k (1 + f)` with `1 + f` between `√½` and `√2`, and `log(1 + f)` is `2 atanh(s)`
//! for `s = f / (2 + f)`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::pair::Pair;
use super::polynomials::{LOG, LOG_TAIL};
use crate::code::Val;

/// Two floats whose sum is `ln(2)`. The first is short, so its product with an exponent is exact.
pub(super) fn ln_2_parts(like: Val<'_>) -> [f64; 2] {
    like.by_width(
        [0.693145751953125, 1.4286068203094173e-6],
        [0.6931471805592082, 7.371002565167799e-13],
    )
}

/// `k` and `f` for a positive normal float.
fn split_normal(x: Val<'_>) -> [Val<'_>; 2] {
    let (dtype, fraction) = (x.dtype(), x.fraction_bits());
    let least = x.like(FRAC_1_SQRT_2).unsigned();
    let bits = x.unsigned() + (x.like(1.0).unsigned() - least);
    // In the low bits of this float an integer counts in ones, which spares a conversion.
    let whole = 2f64.powi(fraction as i32);
    let k = ((bits >> fraction) | x.like(whole).unsigned()).bitcast(dtype);
    let significand = ((bits & ((1u64 << fraction) - 1)) + least).bitcast(dtype);
    [k - (whole + f64::from(x.exponent_bias())), significand - 1.0].map(Val::opaque)
}

/// `k` and `f` for any positive finite float.
fn split(x: Val<'_>) -> [Val<'_>; 2] {
    let is_subnormal = x.lt(x.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let [k, f] = split_normal(x.unless(is_subnormal, x * 2f64.powi(64)));
    [k.unless(is_subnormal, k - 64.0), f]
}

/// `log(1 + f)`.
fn log_of_significand(f: Val<'_>) -> Val<'_> {
    let s = f / (f + 2.0);
    let square = s * s;
    s.mul_add(square.mul_add(LOG.at(square), -f).opaque(), f).opaque()
}

fn log_of_parts([k, f]: [Val<'_>; 2]) -> Val<'_> {
    k.mul_add(LN_2, log_of_significand(f))
}

/// The logarithm of a positive normal float.
pub(super) fn log_normal(x: Val<'_>) -> Val<'_> {
    log_of_parts(split_normal(x))
}

/// `result` where `x` is positive and finite, and elsewhere the logarithm of `x`.
fn with_edges<'a>(result: Val<'a>, x: Val<'a>) -> Val<'a> {
    result
        .unless(!x.is_finite(), x)
        .unless(x.lt(0.0), f64::NAN)
        .unless(x.eq(0.0), f64::NEG_INFINITY)
}

pub(super) fn log(x: Val<'_>) -> Val<'_> {
    with_edges(log_of_parts(split(x)), x)
}

pub(super) fn log2(x: Val<'_>) -> Val<'_> {
    let [k, f] = split(x);
    with_edges(log_of_significand(f).mul_add(LOG2_E, k), x)
}

/// The logarithm of a positive finite float, to ten more bits than its type has.
pub(super) fn log_pair(x: Val<'_>) -> Pair<'_> {
    let [k, f] = split(x);
    let divisor = Pair::sum(f.like(2.0), f);
    let quotient = (f / divisor.high).opaque();
    let back = divisor.times(quotient.into());
    let s = Pair { high: quotient, low: ((f - back.high).opaque() - back.low) / divisor.high };
    let square = s.times(s);
    let two_thirds = Pair::constant(x, [2.0 / 3.0, 3.700743415417188e-17]);
    let factor = two_thirds.plus((square.high * LOG_TAIL.at(square.high)).opaque().into());
    let series = Pair { high: s.high * 2.0, low: s.low * 2.0 }.plus(square.times(s).times(factor));
    let [short, rest] = ln_2_parts(x).map(|part| (k * part).opaque());
    Pair::sum(short, rest).plus(series)
}

pub(super) fn log1p(x: Val<'_>) -> Val<'_> {
    let sum = (x + 1.0).opaque();
    let lost = (x - (sum - 1.0).opaque()).opaque();
    with_edges((log_normal(sum).opaque() + lost / sum).copy_sign(x), sum)
}

/// `log1p(near)`, or `log(2x)` where `x` is so large that `near` could overflow.
fn log1p_or_log_twice<'a>(near: Val<'a>, x: Val<'a>) -> Val<'a> {
    let is_large = x.gt(1e9);
    let result = log1p(near.unless(is_large, x - 1.0).opaque()).opaque();
    result.unless(is_large, result + LN_2)
}

pub(super) fn asinh(x: Val<'_>) -> Val<'_> {
    let (size, square) = (x.abs(), x * x);
    log1p_or_log_twice(size + square / ((square + 1.0).sqrt() + 1.0), size).copy_sign(x)
}

pub(super) fn acosh(x: Val<'_>) -> Val<'_> {
    let excess = (x - 1.0).opaque();
    let near = excess + excess.mul_add(excess, excess * 2.0).sqrt();
    log1p_or_log_twice(near, x).unless(x.lt(1.0), f64::NAN)
}

pub(super) fn atanh(x: Val<'_>) -> Val<'_> {
    let size = x.abs();
    (log1p((size * 2.0 / (x.like(1.0) - size)).opaque()) * 0.5).with_poles_at_one(x)
}

impl Val<'_> {
    /// An odd function of `x` that is this inside (-1, 1), infinite at the ends and NaN outside.
    pub(super) fn with_poles_at_one(self, x: Self) -> Self {
        let size = x.abs();
        self.unless(size.eq(1.0), f64::INFINITY).copy_sign(x).unless(!size.le(1.0), f64::NAN)
    }
}
