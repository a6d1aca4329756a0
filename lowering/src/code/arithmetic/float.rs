//! Float arithmetic that keeps IEEE results on machines that do not promise them.

use traxis_primitives::ops::{BinaryOp, Elementwise};
use traxis_primitives::{DType, Scalar};

use super::{exponential, trigonometric};
use crate::code::{Input, Op, Val};

pub(super) fn binary<'a>(op: BinaryOp, x: Val<'a>, y: Val<'a>) -> Val<'a> {
    match op {
        BinaryOp::Min | BinaryOp::Max if x.code.machine.ieee => ieee_extreme(op, x, y),
        BinaryOp::Min | BinaryOp::Max => bitwise_extreme(op, x, y),
        BinaryOp::Rem => remainder(x, y),
        BinaryOp::Pow => exponential::pow(x.opaque(), y.opaque()).opaque(),
        BinaryOp::Atan2 => trigonometric::atan2(x.opaque(), y.opaque()),
        BinaryOp::Div
            if x.code.machine.ieee
                && let Some(factor) = exact_reciprocal(y) =>
        {
            x * factor
        }
        _ if x.code.machine.ieee => x.code.apply(op, &[x, y]),
        _ => {
            // Shader compilers turn `x - x` into 0, and `(a + b) - a` into `b`.
            let cancels = x.value == y.value && matches!(op, BinaryOp::Sub | BinaryOp::Div);
            let shield = |x: Val<'a>| if associates(op, x) { x.opaque() } else { x };
            x.code.apply(op, &[shield(x), if cancels { y.opaque() } else { shield(y) }])
        }
    }
}

/// The reciprocal of a constant power of two, by which a product is the quotient exactly.
fn exact_reciprocal(x: Val<'_>) -> Option<f64> {
    let number = x.as_constant()?.to_f64();
    (number.to_bits() << 12 == 0 && (1e-30..1e30).contains(&number.abs())).then(|| number.recip())
}

/// Whether a compiler could regroup `op` with the operation that computes its operand `x`.
fn associates(op: BinaryOp, x: Val<'_>) -> bool {
    let is_sum = |op| matches!(op, BinaryOp::Add | BinaryOp::Sub);
    match x.code.definition(x) {
        Some(Op::Apply(Elementwise::Binary(inner), _)) => is_sum(op) == is_sum(inner),
        _ => false,
    }
}

/// Hardware gives its second operand when the two are equal or unordered, so taking both orders
/// sees both zeros, and any NaN.
fn ieee_extreme<'a>(op: BinaryOp, x: Val<'a>, y: Val<'a>) -> Val<'a> {
    let (one, other) = (x.code.apply(op, &[x, y]), x.code.apply(op, &[y, x]));
    let (one, other) = (one.signed(), other.signed());
    // The two differ only for a NaN, which `|` keeps, or for zeros, where `|` gives -0.
    let either = one | other;
    let sign = x.code.constant(Scalar::lowest(one.dtype()));
    let bits = if op == BinaryOp::Min { either } else { either ^ ((one ^ other) & sign) };
    bits.bitcast(x.dtype())
}

/// Floats order as signed integers do, except that two negative ones order backwards.
fn bitwise_extreme<'a>(op: BinaryOp, x: Val<'a>, y: Val<'a>) -> Val<'a> {
    let (a, b) = (x.signed(), y.signed());
    let (best, worst) =
        if op == BinaryOp::Min { (a.min(b), a.max(b)) } else { (a.max(b), a.min(b)) };
    let bits = best.unless((a & b).lt(0), worst);
    bits.unless(x.is_nan() | y.is_nan(), x.like(f64::NAN).signed()).bitcast(x.dtype())
}

/// Maps floats one to one onto signed integers, whose `min` or `max` is then that of the floats.
///
/// In order, the NaNs of each sign would lie beyond one of the infinities. Moving all by their number
/// wraps those at the losing end round to the winning one.
#[derive(Clone, Copy)]
pub(crate) struct Ranking(pub BinaryOp, pub DType);

impl Ranking {
    pub fn rank(self, x: Val<'_>) -> Val<'_> {
        (mirror_negatives(x.signed()).unsigned() + self.shift(x)).signed()
    }

    pub fn float(self, rank: Val<'_>) -> Val<'_> {
        let dtype = super::register_dtype(self.1);
        mirror_negatives((rank.unsigned() - self.shift(rank.bitcast(dtype))).signed())
            .bitcast(dtype)
    }

    fn shift(self, float: Val<'_>) -> i64 {
        let nans = (1 << float.fraction_bits()) - 1;
        if self.0 == BinaryOp::Min { nans } else { -nans }
    }
}

/// Reverses the order of the negative numbers.
fn mirror_negatives(x: Val<'_>) -> Val<'_> {
    x ^ ((x >> (x.dtype().bits() - 1)) & x.code.constant(Scalar::highest(x.dtype())))
}

/// The exact remainder, by long division on the significands, eight bits to a turn.
fn remainder<'a>(x: Val<'a>, y: Val<'a>) -> Val<'a> {
    let (code, dtype) = (x.code, x.dtype());
    let fraction = x.fraction_bits();
    let hidden = x.unsigned().like(1) << fraction;
    let unpack = |v: Val<'a>| {
        let exponent = (v.magnitude() >> fraction).max(1);
        (v.magnitude() - ((exponent - 1) << fraction), exponent)
    };
    let by_lane = |lane| {
        let (x, y) = (code.lane(x, lane), code.lane(y, lane));
        let ((top, high), (bottom, low)) = (unpack(x), unpack(y));
        let (bottom, gap) = (bottom.max(1), high.max(low) - low);
        let rest = code.repeat(gap.gt(0), &[top % bottom, gap], |state| {
            let step = state[1].min(8);
            (vec![(state[0] << step) % bottom, state[1] - step], state[1].gt(step))
        })[0];
        // Converting the integer normalises it; then the exponent of `y` goes back on.
        let normal = rest.cast(dtype).unsigned();
        let lead =
            ((hidden.cast(dtype).unsigned() >> fraction) - (normal >> fraction)).min(low - 1);
        let bits =
            ((rest << lead.min(fraction)) + ((low - 1 - lead) << fraction)).unless(rest.eq(0), 0);
        let exact = bits.bitcast(dtype).copy_sign(x).unless(x.magnitude().lt(y.magnitude()), x);
        exact.unless(!x.is_finite() | y.is_nan() | y.magnitude().eq(0), f64::NAN)
    };
    code.pack((0..x.lanes().max(y.lanes())).map(by_lane))
}

impl<'a> Val<'a> {
    /// `single` if this is an f32, and `double` if it is an f64.
    pub(super) fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype() == DType::F64 { double } else { single }
    }

    pub(super) fn exponent_bias(self) -> u32 {
        self.by_width(f32::MAX_EXP, f64::MAX_EXP) as u32 - 1
    }

    /// This float, or `bound` if that is greater. On an IEEE machine NaN stays NaN.
    pub(super) fn at_least(self, bound: f64) -> Self {
        self.like(bound).max(self)
    }

    /// This float, or `bound` if that is less. On an IEEE machine NaN stays NaN.
    pub(super) fn at_most(self, bound: f64) -> Self {
        self.like(bound).min(self)
    }

    /// The whole number nearest to `self * factor`: as a float, and plus `offset` in the low bits
    /// of an integer. It is the rounding of a sum with a float whose last place is worth 1.
    pub(super) fn nearest_multiple(self, factor: f64, offset: u32) -> (Self, Self) {
        let shifter = 1.5 * 2f64.powi(self.fraction_bits() as i32) + f64::from(offset);
        let sum = self.mul_add(factor, shifter).opaque();
        ((sum - shifter).opaque(), sum.unsigned())
    }

    /// The number of stored bits in this float's significand.
    pub fn fraction_bits(self) -> u32 {
        self.by_width(f32::MANTISSA_DIGITS, f64::MANTISSA_DIGITS) - 1
    }

    /// The bits of this float without its sign, which order as its absolute value does.
    pub fn magnitude(self) -> Self {
        self.unsigned() & (u64::MAX >> (65 - self.dtype().bits()))
    }

    pub fn is_nan(self) -> Self {
        match self.code.machine.ieee {
            _ if !self.dtype().is_float() => self.code.constant(false),
            true => self.ne(self),
            false => self.magnitude().gt(self.like(f64::INFINITY).unsigned()),
        }
    }

    pub fn is_finite(self) -> Self {
        self.magnitude().signed().lt(self.like(f64::INFINITY).signed())
    }

    /// This float, negated in the lanes where the sign bit of `sign` is set.
    pub fn flip_sign(self, sign: Self) -> Self {
        (self.unsigned() ^ (sign.unsigned() & sign.like(-0.0).unsigned())).bitcast(self.dtype())
    }

    pub fn copy_sign(self, sign: Self) -> Self {
        self.magnitude().bitcast(self.dtype()).flip_sign(sign)
    }

    /// The same number, which a compiler that ignores IEEE cannot rewrite together with its uses.
    /// A GPU has more units that add than that do logic.
    pub fn opaque(self) -> Self {
        if self.code.machine.ieee {
            return self;
        }
        let zero = self.code.input(Input::OpaqueZero, DType::U32).cast(self.dtype().unsigned());
        (self.unsigned() + zero).bitcast(self.dtype())
    }
}
