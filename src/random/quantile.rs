//! How a quantile of the gamma distribution moves with its concentration.

use crate::{Array, jvp, select, while_loop};

/// The derivative by `a` of the quantile that is now at `x`.
///
/// The mass on either side of `x` is `x` times the density times a ratio, which has a series below
/// the mean and a continued fraction above. Each is differentiated as it is summed.
pub(super) fn gamma_slope(a: &Array, x: &Array) -> Array {
    let is_above = x.gt(a + 1);
    // The form that is not wanted gets a point at which it ends at once.
    let ratio = |a: Array| {
        let (below, above) = (select(&is_above, 0, x), select(&is_above, x, f64::NAN));
        select(&is_above, continued_fraction(&a, &above), -series(&a, &below))
    };
    let (ratio, slope) = jvp(ratio, a, a.ones_like());
    x * ((x.log() - a.digamma()) * ratio + slope)
}

/// The relative change below which a sum in the type of `x` has settled.
fn epsilon(x: &Array) -> Array {
    x.ones_like().nextafter(2) - 1
}

/// The sum over `n` of `x^n / (a (a + 1) ... (a + n))`.
fn series(a: &Array, x: &Array) -> Array {
    let next = |[n, term, sum]: [Array; 3]| {
        let term = term * x / (a + &n);
        [n + 1, term.clone(), sum + term]
    };
    let matters = |[_, term, sum]: [Array; 3]| term.gt(sum * epsilon(a));
    let [_, _, sum] = while_loop(matters, next, [a.ones_like(), a.recip(), a.recip()]);
    sum
}

/// Legendre's fraction for the upper incomplete gamma function, by Lentz's method.
fn continued_fraction(a: &Array, x: &Array) -> Array {
    // At a whole `a` the fraction ends after `a` terms, but its derivative does not.
    let least_terms = a.minimum(50) + 60;
    let next = |[n, c, d, value, _]: [Array; 5]| {
        let (numerator, b) = (&n * (a - &n), x - a + 2 * &n + 1);
        let (c, d) = (&b + &numerator / c, (b + numerator * d).recip());
        let factor = &c * &d;
        [n + 1, c, d, value * &factor, factor]
    };
    let matters = |[n, _, _, value, factor]: [Array; 5]| {
        value.is_finite() & (n.lt(&least_terms) | (factor - 1).abs().gt(4 * epsilon(a)))
    };
    let first = (x - a + 1).recip();
    let initial = [a.ones_like(), a.full_like(1e30), first.clone(), first, a.zeros_like()];
    let [_, _, _, value, _] = while_loop(matters, next, initial);
    value
}
