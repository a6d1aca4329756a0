//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::pair::Pair;
use super::polynomials::{ATAN, COS, SIN};
use crate::code::Val;

const HALF_PI: [f64; 2] = [FRAC_PI_2, 6.123233995736766e-17];

/// Floats whose sum is π/2. All but the last fill only half of their significands.
#[rustfmt::skip]
const HALF_PI_PARTS: [[f64; 5]; 2] = [
    [1.57080078125, -4.410743713378906e-6, -4.371395334601402e-8, 2.5650592760939617e-12,
        -1.7151244994428829e-15],
    [1.5707963407039642, -1.3909067675399456e-8, 6.123233932053594e-17, 6.368317178484799e-25,
        -1.4973849048591698e-33],
];

/// The binary digits of 2/π after the point.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
    0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
];

/// An angle as a number of quarter turns, of which only the low two bits count, and a rest of
/// at most an eighth of a turn.
pub(super) struct Angle<'a> {
    quarters: Val<'a>,
    rest: Val<'a>,
}

impl<'a> Angle<'a> {
    /// An angle of `size` radians, which is not negative.
    fn radians(size: Val<'a>) -> Self {
        let code = size.code;
        let is_large = |size: Val<'a>| size.gt(size.by_width(6000.0, 6e7));
        let Self { quarters, rest } = Self::moderate(size);
        // The size goes in as state, or the work on it would move out of the branch.
        let state = code.repeat(code.any(is_large(size)), &[size, quarters, rest], |state| {
            let (size, large) = (state[0], Self::large(state[0]));
            let quarters = state[1].unless(is_large(size), large.quarters);
            let rest = state[2].unless(is_large(size), large.rest);
            (vec![size, quarters, rest], code.constant(false))
        });
        Self { quarters: state[1], rest: state[2] }
    }

    /// An angle of `πx` radians, less whole half turns.
    pub fn modulo_half_turns(x: Val<'a>) -> Self {
        let fraction = (x.abs() - x.abs().floor()).opaque().flip_sign(x);
        let (n, quarters) = fraction.nearest_multiple(2.0, 0);
        Self { quarters, rest: (n.mul_add(-0.5, fraction).opaque() * PI).opaque() }
    }

    /// Cody and Waite's reduction, for a count of quarters that fills half a significand. Every
    /// product but the last is then exact, as are the first two differences.
    fn moderate(size: Val<'a>) -> Self {
        let (n, quarters) = size.nearest_multiple(FRAC_2_PI, 0);
        let [a, b, c, d, e] = size.by_width(HALF_PI_PARTS[0], HALF_PI_PARTS[1]);
        let exact = n.mul_add(-b, n.mul_add(-a, size).opaque()).opaque();
        let [c, d, e] = [c, d, e].map(|part| (n * -part).opaque());
        Self { quarters, rest: Pair::sum(exact, c).plus(Pair { high: d, low: e }).rounded() }
    }

    /// Payne and Hanek's reduction: the significand, as an integer, times the three words of 2/π
    /// that matter at its exponent. Earlier digits give whole turns, and later ones too little.
    fn large(size: Val<'a>) -> Self {
        let (dtype, fraction) = (size.dtype(), size.fraction_bits());
        let (width, half) = (dtype.bits(), dtype.bits() / 2);
        let significand = (size.unsigned() & ((1u64 << fraction) - 1)) | (1u64 << fraction);
        // The place of the digit worth two quarters, with a word of zeros before the point.
        let first = size.exponent_bias() + fraction + 2 - width;
        let place = (size.unsigned() >> fraction).max(first) - first;
        let (index, shift) = (place >> width.ilog2(), place & (width - 1));
        let digits = |word: u32| match (word * width).checked_sub(width) {
            Some(start) => TWO_OVER_PI[start as usize / 64] << (start % 64) >> (64 - width),
            None => 0,
        };
        let last = (2 * size.exponent_bias() + 1 - first) / width;
        let word = |offset: u32| {
            let pick = |word: Val<'a>, at| word.unless(index.eq(at), digits(at + offset));
            (1..=last).fold(index.like(digits(offset)), pick)
        };
        let [high, middle, low] = [0, 1, 2].map(|offset| {
            (word(offset) << shift) | ((word(offset + 1) >> 1) >> (shift ^ (width - 1)))
        });
        let lower = significand * middle + high_product(significand, low);
        let carry = lower.lt(significand * middle).convert(lower.dtype());
        let upper = significand * high + high_product(significand, middle) + carry;
        // Below the two bits that count quarters is a signed fraction of one, exact by half words.
        let (top, bottom) = ((upper << 2) | (lower >> (width - 2)), lower << 2);
        let mask = (1u64 << half) - 1;
        let pieces = [top.signed() >> half, top & mask, bottom >> half, bottom & mask];
        let terms = (1..).zip(pieces).map(|(place, piece)| {
            let scale = 0.5f64.powi(place * half as i32);
            Pair::from((piece.signed().cast(dtype) * scale).opaque())
        });
        let fraction = terms.reduce(Pair::plus).expect("there are four");
        Self {
            quarters: (upper + (1u64 << (width - 3))) >> (width - 2),
            rest: fraction.times(Pair::constant(size, HALF_PI)).rounded(),
        }
    }

    /// The sine of this angle plus `quarters` quarter turns.
    pub fn sine(&self, quarters: u32) -> Val<'a> {
        let (rest, quarters) = (self.rest, self.quarters + quarters);
        let square = (rest * rest).opaque();
        let sine = (rest * square).mul_add(SIN.at(square), rest);
        let size = (quarters & 1).eq(0).select(sine, square.mul_add(COS.at(square), 1.0));
        size.flip_sign((quarters << (rest.dtype().bits() - 2)).bitcast(rest.dtype()))
    }
}

/// The upper word of the product of two unsigned words.
fn high_product<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    let half = x.dtype().bits() / 2;
    let halves = |v: Val<'a>| [v >> half, v & ((1u64 << half) - 1)];
    let ([a, b], [c, d]) = (halves(x), halves(y));
    let [carry, middle] = halves(a * d + ((b * d) >> half));
    a * c + carry + ((b * c + middle) >> half)
}

pub(super) fn sin(x: Val<'_>) -> Val<'_> {
    Angle::radians(x.abs()).sine(0).flip_sign(x).unless(!x.is_finite(), f64::NAN)
}

pub(super) fn cos(x: Val<'_>) -> Val<'_> {
    Angle::radians(x.abs()).sine(1).unless(!x.is_finite(), f64::NAN)
}

pub(super) fn tan(x: Val<'_>) -> Val<'_> {
    let angle = Angle::radians(x.abs());
    (angle.sine(0) / angle.sine(1)).flip_sign(x).unless(!x.is_finite(), f64::NAN)
}

pub(super) fn atan2<'a>(y: Val<'a>, x: Val<'a>) -> Val<'a> {
    let is_steep = y.abs().gt(x.abs());
    let (least, most) = (is_steep.select(x.abs(), y.abs()), is_steep.select(y.abs(), x.abs()));
    let quotient = if x.code.machine.ieee {
        least / most
    } else {
        // A GPU divides by way of the reciprocal, which must not underflow.
        let scale = most.gt(1e30).select(x.like(0.125), 1.0);
        (least * scale).opaque() / (most * scale).opaque()
    };
    let slope = quotient.unless(least.eq(most), 1.0).unless(most.eq(0.0), 0.0);
    let square = (slope * slope).opaque();
    let octant = (slope * square).mul_add(ATAN.at(square), slope).opaque();
    let is_left = x.signed().lt(0);
    let quarters = is_steep.select(x.like(1.0), is_left.select(x.like(2.0), 0.0));
    let Pair { high, low } = Pair::constant(x, HALF_PI);
    let angle = quarters.mul_add(low, octant.unless(is_steep ^ is_left, -octant)).opaque();
    quarters.mul_add(high, angle).copy_sign(y).unless(x.is_nan() | y.is_nan(), f64::NAN)
}

/// `1 - x²`, without cancellation near ±1.
pub(super) fn one_less_square(x: Val<'_>) -> Val<'_> {
    ((x.like(1.0) - x).opaque() * (x + 1.0).opaque()).opaque()
}

/// `angle` of the other side of a right triangle whose hypotenuse is 1 and which has a side `x`.
fn in_unit_triangle<'a>(x: Val<'a>, angle: impl Fn(Val<'a>) -> Val<'a>) -> Val<'a> {
    angle(one_less_square(x).sqrt().opaque()).unless(x.abs().gt(1.0), f64::NAN)
}

pub(super) fn asin(x: Val<'_>) -> Val<'_> {
    in_unit_triangle(x, |side| atan2(x, side))
}

pub(super) fn acos(x: Val<'_>) -> Val<'_> {
    in_unit_triangle(x, |side| atan2(side, x))
}
