//! Running reductions, as scans with independent lanes.
//!
//! A long axis is cut into chunks, which become more lanes: their totals are found, then the
//! running totals of those, and then each chunk's own. That is linear work, no kernel waits on
//! another's progress, and rounding error grows with a chunk and not with the axis.

use anyhow::Result;
use traxis_primitives::ops::{Assemble, Cumulative, Monoid, Padding, Scan, Span};
use traxis_primitives::{Atom, Builder};

use crate::target::Limits;

/// The longest axis that one scan takes when there are lanes enough.
const LONGEST: usize = 4096;

pub(super) fn cumulative(
    builder: &mut Builder,
    op: Cumulative,
    x: Atom,
    limits: &Limits,
) -> Result<Atom> {
    let dtype = builder.type_of(x).dtype;
    let (function, identity) = op.monoid(dtype);
    let (wide, monoid) = (builder.convert(x, identity.dtype())?, Monoid::of(function, identity));
    let running = Prefix { monoid: &monoid, axis: op.axis, reverse: op.reverse, limits }.run(
        builder,
        &[wide],
        Emit::Inclusive,
    )?;
    builder.convert(running[0], dtype)
}

/// What a scan gives for each element.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Emit {
    Inclusive,
    Exclusive,
    /// Nothing: only the total.
    Total,
}

#[derive(Clone, Copy)]
pub(super) struct Prefix<'a> {
    /// It need not be commutative.
    pub monoid: &'a Monoid,
    pub axis: usize,
    pub reverse: bool,
    pub limits: &'a Limits,
}

impl Prefix<'_> {
    pub fn run(self, builder: &mut Builder, operands: &[Atom], emit: Emit) -> Result<Vec<Atom>> {
        let ty = builder.type_of(operands[0]);
        let (axis, extent) = (self.axis, ty.shape[self.axis]);
        let longest = if ty.size() / extent.max(1) >= self.limits.lanes {
            LONGEST
        } else {
            self.limits.chunk
        };
        if extent <= longest {
            return self.scan(builder, operands, &[], emit);
        }
        // A length that divides the axis saves a padded copy.
        let length = (longest / 8..=longest / 2)
            .rfind(|&length| extent.is_multiple_of(length))
            .unwrap_or(longest / 2);
        let mut padding = vec![Padding::default(); ty.rank()];
        padding[axis].high = extent.next_multiple_of(length) - extent;
        let chunked = |(&x, &identity): (&Atom, &_)| {
            let padded =
                builder.single(Assemble::Pad(padding.clone()), &[x, Atom::Literal(identity)])?;
            builder.split_axis(padded, axis, &[extent.div_ceil(length), length])
        };
        let chunks =
            operands.iter().zip(&self.monoid.identity).map(chunked).collect::<Result<Vec<_>>>()?;
        let within = Prefix { axis: axis + 1, ..self };
        let totals = within.scan(builder, &chunks, &[], Emit::Total)?;
        let offsets = self.run(builder, &totals, Emit::Exclusive)?;
        let joined = ty.without_axis(axis).with_axis(axis, extent.next_multiple_of(length)).shape;
        let restore = |builder: &mut Builder, x: Atom| {
            let joined = builder.reshape(x, &joined)?;
            builder.slice_axis(joined, axis, Span::new(0, extent))
        };
        within
            .scan(builder, &chunks, &offsets, emit)?
            .into_iter()
            .map(|x| restore(builder, x))
            .collect()
    }

    /// One scan along the axis. What it emits is combined with `offsets`, if there are any.
    fn scan(
        self,
        builder: &mut Builder,
        operands: &[Atom],
        offsets: &[Atom],
        emit: Emit,
    ) -> Result<Vec<Atom>> {
        let (parts, whole) = (operands.len(), builder.type_of(operands[0]));
        let shape = whole.without_axis(self.axis).shape;
        let state = self
            .monoid
            .identity
            .iter()
            .map(|&identity| builder.full(&shape, identity))
            .collect::<Result<Vec<_>>>()?;
        let combine = |builder: &mut Builder, x: &[Atom], y: &[Atom]| {
            let results = builder.inline(&self.monoid.combine, &[x, y].concat())?;
            results.into_iter().map(|x| builder.stretch(x, &shape)).collect::<Result<Vec<_>>>()
        };
        let body = builder.nested(
            builder.types_of(&[offsets, &state, &state].concat()),
            |builder, inputs| {
                let (offsets, (before, slice)) =
                    (&inputs[..offsets.len()], inputs[offsets.len()..].split_at(parts));
                let after = combine(builder, before, slice)?;
                let emitted = match emit {
                    Emit::Total => return Ok(after),
                    Emit::Inclusive => after.clone(),
                    Emit::Exclusive => before.to_vec(),
                };
                Ok([
                    after,
                    if offsets.is_empty() { emitted } else { combine(builder, offsets, &emitted)? },
                ]
                .concat())
            },
        )?;
        let out_axes = vec![self.axis; body.outputs().len() - parts];
        let scan = Scan {
            length: whole.shape[self.axis],
            reverse: self.reverse,
            constants: offsets.len(),
            in_axes: vec![self.axis; parts],
            out_axes,
            body,
        };
        let results = builder.apply(scan, &[offsets, &state, operands].concat())?;
        Ok(results[results.len() - parts..].to_vec())
    }
}
