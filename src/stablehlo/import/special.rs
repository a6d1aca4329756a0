//! The scalar functions of StableHLO and CHLO that are not primitives here.

use std::f64::consts::TAU;

use traxis_primitives::Scalar;

use crate::{Array, select};

/// `x` rounded to a float with these many bits, ties to even. What would be subnormal is zero.
pub(super) fn reduce_precision(x: Array, exponent: usize, mantissa: usize) -> Array {
    let (dtype, word) = (x.dtype(), x.dtype().unsigned());
    let constant = |bits: u64| Array::literal(Scalar::from_bits(word, bits));
    let infinity = Scalar::highest(dtype).bits();
    let (own_exponent, own_mantissa) =
        (infinity.count_ones() as usize, infinity.trailing_zeros() as usize);
    let mut bits = x.bitcast(word);
    if mantissa < own_mantissa {
        let dropped = (own_mantissa - mantissa) as u64;
        let is_odd = (&bits >> constant(dropped)) & constant(1);
        bits = (bits + is_odd + constant((1 << (dropped - 1)) - 1)) & constant(u64::MAX << dropped);
    }
    if exponent < own_exponent {
        let [own_bias, bias] = [own_exponent, exponent].map(|bits| (1u64 << (bits - 1)) - 1);
        let (field, sign) = (&bits & constant(infinity), &bits & constant(1 << (dtype.bits() - 1)));
        let overflows = field.gt(constant((own_bias + bias) << own_mantissa));
        let underflows = field.le(constant((own_bias - bias) << own_mantissa));
        bits = select(underflows, &sign, select(overflows, &sign | constant(infinity), bits));
    }
    select(x.is_nan(), &x, bits.bitcast(dtype))
}

/// The upper half of the full product of two integers, from the products of their halves.
pub(super) fn high_product(x: Array, y: Array) -> Array {
    let (dtype, word) = (x.dtype(), x.dtype().unsigned());
    let half = dtype.bits() as i32 / 2;
    let halves = |x: &Array| (x >> half, (x << half) >> half);
    let [(x_high, x_low), (y_high, y_low)] = [&x, &y].map(|x| halves(&x.bitcast(word)));
    let (carry, middle) = halves(&(&x_high * &y_low + ((&x_low * y_low) >> half)));
    let high = (x_high * &y_high + carry + ((middle + x_low * y_high) >> half)).bitcast(dtype);
    high - select(x.lt(0), &y, 0) - select(y.lt(0), &x, 0)
}

/// `exp(-|x|) I₁(x)`: by its power series, whose terms are all positive, up to where the
/// asymptotic series is exact to 64 bits.
pub(super) fn bessel_i1e(x: Array) -> Array {
    const THRESHOLD: f64 = 20.0;
    let (near, far) = (x.clip(-THRESHOLD, THRESHOLD), x.abs().maximum(THRESHOLD));
    let (quarter, inverse) = (near.square() / 4, far.recip());
    let series = (1..40).rev().fold(x.ones_like(), |sum, k| 1 + sum * &quarter / (k * (k + 1)));
    let asymptotic = (1..24).rev().map(f64::from).fold(x.ones_like(), |sum, k| {
        1 + sum * &inverse * (((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k))
    });
    let small = series * &near / 2 * (-near.abs()).exp();
    select(x.abs().le(THRESHOLD), small, x.sign() * asymptotic * (inverse / TAU).sqrt())
}

/// Hurwitz's zeta function: ten terms of its sum, and Euler and Maclaurin's formula for the rest.
pub(super) fn zeta(s: Array, q: Array) -> Array {
    /// The Bernoulli number `B(2n)` over `(2n)!`, from `n = 1`.
    const SERIES: [f64; 8] = [
        1.0 / 12.0,
        -1.0 / 720.0,
        1.0 / 30240.0,
        -1.0 / 1209600.0,
        1.0 / 47900160.0,
        -691.0 / 1307674368000.0,
        1.0 / 74724249600.0,
        -3617.0 / 10670622842880000.0,
    ];
    let end = &q + 10;
    let last = end.pow(-&s);
    let (mut sum, mut term) = (&last * (&end / (&s - 1) + 0.5), last * &s / &end);
    for (n, coefficient) in (1..).step_by(2).zip(SERIES) {
        sum += &term * coefficient;
        term = term * (&s + n) * (&s + (n + 1)) / end.square();
    }
    select(s.lt(1), f64::NAN, (0..10).rev().fold(sum, |sum, k| sum + (&q + k).pow(-&s)))
}

/// The derivative of order `n` of the digamma function.
pub(super) fn polygamma(n: Array, x: Array) -> Array {
    let sign = 2 * (&n % 2) - 1;
    let derivative = sign * (&n + 1).lgamma().exp() * zeta(&n + 1, x.clone());
    select(n.ne(n.floor()) | n.lt(0), f64::NAN, select(n.eq(0), x.digamma(), derivative))
}
