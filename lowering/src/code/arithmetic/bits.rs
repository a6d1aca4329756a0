//! Functions of a number's representation. Each takes the type that the register stands for.

use traxis_primitives::DType;

use crate::code::Val;

/// The bits of an integer, without those that extend a narrow one.
fn own_bits(x: Val<'_>, dtype: DType) -> Val<'_> {
    x.unsigned().narrow(dtype.unsigned())
}

/// Sums the bits in pairs, fours and bytes; a product then sums the bytes.
pub(super) fn population_count(x: Val<'_>, dtype: DType) -> Val<'_> {
    let repeated = |byte: u8| u64::from_ne_bytes([byte; 8]);
    let bits = own_bits(x, dtype);
    let pairs = bits - ((bits >> 1) & repeated(0x55));
    let fours = (pairs & repeated(0x33)) + ((pairs >> 2) & repeated(0x33));
    let bytes = (fours + (fours >> 4)) & repeated(0x0f);
    ((bytes * repeated(1)) >> (x.dtype().bits() - 8)).bitcast(x.dtype())
}

/// Spreads the highest bit that is set over all below it, and counts the rest.
pub(super) fn leading_zeros(x: Val<'_>, dtype: DType) -> Val<'_> {
    let spread = (0..dtype.bits().ilog2()).fold(own_bits(x, dtype), |x, n| x | (x >> (1 << n)));
    population_count(!spread, dtype).bitcast(x.dtype())
}

/// Neighbouring floats of one sign have neighbouring representations.
pub(super) fn next_after<'a>(x: Val<'a>, y: Val<'a>, dtype: DType) -> Val<'a> {
    let sign = 1u64 << (dtype.bits() - 1);
    let [from, to] = [x, y].map(|v| v.encode(dtype).unsigned());
    let [start, end] = [from, to].map(|bits| bits & (sign - 1));
    let shrinks = start.gt(end) | ((from ^ to) & sign).ne(0);
    let next = shrinks.select(from - 1, from + 1).unless(start.eq(0), (to & sign) | 1);
    let bits = next.unless(from.eq(to) | (start | end).eq(0), to);
    bits.reinterpret(dtype).unless(x.is_nan() | y.is_nan(), f64::NAN)
}
