//! Numbers of twice a float's precision, for the few steps whose errors would be magnified.
//!
//! Nothing here needs a fused multiply-add, and each value whose rounding matters is opaque.

use crate::code::Val;

/// The unevaluated sum of a float and a much smaller one.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub high: Val<'a>,
    pub low: Val<'a>,
}

impl<'a> Pair<'a> {
    /// The constant `high + low`, in the type of `like`.
    pub fn constant(like: Val<'a>, [high, low]: [f64; 2]) -> Self {
        let rounded = like.by_width(f64::from(high as f32), high);
        Self { high: like.like(rounded), low: like.like(high - rounded + low) }
    }

    /// `x + y`, exactly unless `y` is the larger and the sum has to be rounded.
    pub fn sum(x: Val<'a>, y: Val<'a>) -> Self {
        let high = (x + y).opaque();
        Self { high, low: ((x - high).opaque() + y).opaque() }
    }

    /// `x * y`, from the products of their halves.
    pub fn product(x: Val<'a>, y: Val<'a>) -> Self {
        let halves = |v: Val<'a>| {
            let top = (v.unsigned() & (u64::MAX << v.by_width(12, 27))).bitcast(v.dtype());
            [top, (v - top).opaque()]
        };
        let ([a, b], [c, d], high) = (halves(x), halves(y), (x * y).opaque());
        let parts = [(a, c), (a, d), (b, c), (b, d)];
        Self { high, low: parts.iter().fold(-high, |sum, &(u, v)| u.mul_add(v, sum).opaque()) }
    }

    /// The sum with `other`, under the condition of [`Pair::sum`].
    pub fn plus(self, other: Self) -> Self {
        let Self { high, low } = Self::sum(self.high, other.high);
        Self { high, low: (low + (self.low + other.low)).opaque() }
    }

    pub fn times(self, other: Self) -> Self {
        let Self { high, low } = Self::product(self.high, other.high);
        let cross = self.high.mul_add(other.low, self.low * other.high);
        Self { high, low: (low + cross).opaque() }
    }

    /// The nearest float.
    pub fn rounded(self) -> Val<'a> {
        (self.high + self.low).opaque()
    }
}

impl<'a> From<Val<'a>> for Pair<'a> {
    fn from(high: Val<'a>) -> Self {
        Self { high, low: high.like(0.0) }
    }
}
