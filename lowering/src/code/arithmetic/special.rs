//! The error function and the gamma function's relatives.

use std::f64::consts::PI;

use super::exponential::exp_pair;
use super::logarithm::{log, log_normal};
use super::pair::Pair;
use super::polynomials::{
    DIGAMMA_FAR, DIGAMMA_NEAR, ERF_FAR, ERF_INV_FAR, ERF_INV_NEAR, ERF_NEAR, ERFC, LGAMMA_FAR,
    LGAMMA_NEAR,
};
use super::trigonometric::{Angle, one_less_square};
use crate::code::Val;

fn erf_near_zero(x: Val<'_>) -> Val<'_> {
    let excess = ERF_NEAR.at(x * x);
    // For the least numbers `x * excess` is subnormal, and a GPU may flush it.
    if x.code.machine.ieee { x.mul_add(excess, x) } else { x * (excess + 1.0).opaque() }
}

pub(super) fn erf(x: Val<'_>) -> Val<'_> {
    let root = ERF_FAR.at((x.abs().at_most(x.by_width(4.0, 6.0)) - 1.0).opaque());
    let square = root * root;
    square.mul_add(-square, 1.0).copy_sign(x).unless(x.abs().lt(1.0), erf_near_zero(x))
}

pub(super) fn erfc(x: Val<'_>) -> Val<'_> {
    let size = x.abs().at_most(x.by_width(10.125, 27.375));
    let scaled = ERFC.at(((size - 3.0) / (size + 3.0)).opaque()) / size.mul_add(2.0, 1.0);
    let tail = (exp_pair(Pair::product(size, -size)).opaque() * scaled.opaque()).opaque();
    let near = x.like(1.0) - erf_near_zero(x).opaque();
    tail.unless(x.lt(0.0), x.like(2.0) - tail).unless(size.lt(0.5), near)
}

/// The change of variable is that of Giles, "Approximating the erfinv function".
pub(super) fn erf_inv(x: Val<'_>) -> Val<'_> {
    let w = -log_normal(one_less_square(x)).opaque();
    let near = ERF_INV_NEAR.at((w - 2.5).opaque());
    let far = ERF_INV_FAR.at((w.sqrt() - x.by_width(3.0, 4.0)).opaque());
    (w.lt(5.0).select(near, far) * x).with_poles_at_one(x)
}

/// Whether `x` is 0 or a negative whole number, where the gamma function has its poles.
fn is_pole(x: Val<'_>) -> Val<'_> {
    x.le(0.0) & x.floor().eq(x)
}

/// Below -1/2 it reflects; up to 3.5 it steps to the neighbourhood of 2; then Stirling takes over.
pub(super) fn lgamma(x: Val<'_>) -> Val<'_> {
    /// `ln(2π) / 2 - 1/2`.
    const STIRLING: f64 = 0.4189385332046727;
    let reflects = x.lt(-0.5);
    let y = x.unless(reflects, -x);
    let (n, _) = y.nearest_multiple(1.0, 0);
    let (t, is_far) = ((y - n).opaque(), y.ge(3.5));
    let steps = y.unless(n.eq(0.0), y.mul_add(y, y).abs()).unless(n.eq(2.0), 1.0);
    let logarithm = log(steps.unless(n.eq(3.0), y - 1.0).opaque()).opaque();
    let near = t.mul_add(LGAMMA_NEAR.at(t), logarithm.unless(n.lt(2.0), -logarithm));
    let inverse = y.like(1.0) / y;
    let series = inverse.mul_add(LGAMMA_FAR.at(inverse * inverse), STIRLING);
    let far = (y - 0.5).opaque().mul_add((logarithm - 1.0).opaque(), series);
    let direct = is_far.select(far, near);
    let sine = Angle::modulo_half_turns(y).sine(0).abs();
    let reflected = -log_normal(y * sine * (1.0 / PI)) - direct;
    let is_infinite = is_pole(x) | x.abs().eq(f64::INFINITY);
    direct.unless(reflects, reflected).unless(is_infinite, f64::INFINITY)
}

/// Below 0 it reflects; up to 2 it steps to the neighbourhood of its root; then comes a series.
pub(super) fn digamma(x: Val<'_>) -> Val<'_> {
    let reflects = x.lt(0.0);
    let y = x.unless(reflects, x.like(1.0) - x).opaque();
    let (inverse, is_small) = (y.like(1.0) / y, y.lt(1.0));
    let fraction = y.unless(!is_small, y - 1.0).opaque();
    let root = Pair::constant(x, [1.4616321449683622 - 1.0, 9.549995429965697e-17]);
    let distance = ((fraction - root.high).opaque() - root.low).opaque();
    let step = is_small.select(-inverse, 0.0);
    let near = distance.mul_add(DIGAMMA_NEAR.at((fraction - 0.5).opaque()), step);
    let series = inverse.mul_add(DIGAMMA_FAR.at(inverse * inverse), 0.5);
    let direct = y.lt(2.0).select(near, series.mul_add(-inverse, log(y)));
    let angle = Angle::modulo_half_turns(x);
    let reflected = (angle.sine(1) / angle.sine(0)).mul_add(-PI, direct);
    direct
        .unless(reflects, reflected)
        .unless(is_pole(x), f64::NAN)
        .unless(x.eq(0.0), x.like(f64::NEG_INFINITY).flip_sign(x))
}
