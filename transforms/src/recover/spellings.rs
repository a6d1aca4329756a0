//! How JAX spells sorts and arg-reductions in StableHLO. Export writes these, and import finds them.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, Extreme, Monoid};
use traxis_primitives::{Atom, Builder, DType, Graph, Scalar, Source, Type};

/// The graph of a function of two tuples of scalars.
fn of_two(
    dtypes: &[DType],
    function: impl FnOnce(&mut Builder, &[Atom], &[Atom]) -> Result<Vec<Atom>>,
) -> Result<Graph> {
    let types = dtypes.iter().chain(dtypes).map(|&dtype| Type::scalar(dtype));
    Builder::new(Source::caller()).nested(types, |builder, inputs| {
        function(builder, &inputs[..dtypes.len()], &inputs[dtypes.len()..])
    })
}

/// Signed integers that compare as the floats `x` do in IEEE 754's total order.
pub fn total_order(builder: &mut Builder, x: Atom) -> Result<Atom> {
    let word = builder.type_of(x).dtype.signed();
    let bits = builder.single(Elementwise::Bitcast(word), &[x])?;
    let is_negative = builder.compare(CompareOp::Lt, bits, Scalar::zero(word).into())?;
    let flipped = builder.binary(BinaryOp::Xor, bits, Scalar::highest(word).into())?;
    builder.select(is_negative, flipped, bits)
}

/// The floats `x` with one zero and one NaN, both positive.
pub fn canonical_float(builder: &mut Builder, x: Atom) -> Result<Atom> {
    let dtype = builder.type_of(x).dtype;
    let is_zero = builder.compare(CompareOp::Eq, x, Scalar::zero(dtype).into())?;
    let number = builder.select(is_zero, Scalar::zero(dtype).into(), x)?;
    let is_nan = builder.compare(CompareOp::Ne, x, x)?;
    builder.select(is_nan, Scalar::float(dtype, f64::NAN).into(), number)
}

/// The comparator that sorts operands of these types by the first `keys` of them.
pub fn key_comparator(dtypes: &[DType], keys: usize) -> Result<Graph> {
    of_two(dtypes, |builder, one, other| {
        let mut minor = None;
        for key in (0..keys).rev() {
            let [x, y] = [one[key], other[key]].map(|x| match dtypes[key].is_float() {
                true => canonical_float(builder, x).and_then(|x| total_order(builder, x)),
                false => Ok(x),
            });
            let (x, y) = (x?, y?);
            let mut precedes = builder.compare(CompareOp::Lt, x, y)?;
            if let Some(minor) = minor {
                let ties = builder.compare(CompareOp::Eq, x, y)?;
                let by_minor = builder.binary(BinaryOp::And, ties, minor)?;
                precedes = builder.binary(BinaryOp::Or, precedes, by_minor)?;
            }
            minor = Some(precedes);
        }
        Ok(Vec::from_iter(minor))
    })
}

/// The function that keeps the better of two values, each with its index.
pub fn arg_monoid(extreme: Extreme, value: DType, index: DType) -> Result<Monoid> {
    let combine = of_two(&[value, index], |builder, one, other| {
        let beats = builder.compare(extreme.beats(), one[0], other[0])?;
        let is_nan = builder.compare(CompareOp::Ne, one[0], one[0])?;
        let is_better = builder.binary(BinaryOp::Or, beats, is_nan)?;
        let ties = builder.compare(CompareOp::Eq, one[0], other[0])?;
        let is_earlier = builder.compare(CompareOp::Lt, one[1], other[1])?;
        let wins_tie = builder.binary(BinaryOp::And, ties, is_earlier)?;
        let wins = builder.binary(BinaryOp::Or, is_better, wins_tie)?;
        Ok(vec![
            builder.select(is_better, one[0], other[0])?,
            builder.select(wins, one[1], other[1])?,
        ])
    })?;
    Ok(Monoid { combine, identity: vec![extreme.worst(value), Scalar::zero(index)] })
}
