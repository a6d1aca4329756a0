//! The batching rules of elementwise and movement primitives.

use anyhow::Result;
use traxis_primitives::ops::{Elementwise, Movement, Span};
use traxis_primitives::{Atom, Positions, Shape};

use super::{Batched, Batcher, shifted};

impl Batcher<'_> {
    /// Lines every operand up with the first full-sized one that has a batch axis.
    pub(super) fn elementwise(&mut self, op: Elementwise, operands: &[Batched]) -> Result<Batched> {
        let types = operands.iter().map(|&x| self.lane_type(x));
        let widest = types.max_by_key(|ty| ty.rank()).expect("at least one operand");
        let is_full = |x: &&Batched| self.lane_type(**x).rank() == widest.rank();
        let batch_axis = operands.iter().filter(is_full).find_map(|x| x.axis).unwrap_or(0);
        let shape = widest.with_axis(batch_axis, self.axis.size).shape;
        let align = |&x: &Batched| match (self.lane_type(x).rank(), x.axis) {
            (0, None) => Ok(x.value),
            (0, Some(_)) => self.builder.broadcast(x.value, &shape, &[batch_axis]),
            _ => self.place(x, batch_axis),
        };
        let aligned = operands.iter().map(align).collect::<Result<Vec<Atom>>>()?;
        Ok(Batched::along(batch_axis, self.builder.single(op, &aligned)?))
    }

    pub(super) fn movement(&mut self, movement: &Movement, mut x: Batched) -> Result<Batched> {
        let (size, from) = (self.axis.size, x.axis.expect("movements name no axis"));
        let shift = |axes: &Positions, batch_axis| -> Positions {
            axes.iter().map(|&axis| shifted(axis, batch_axis)).collect()
        };
        let widen = |shape: &Shape, position| inserted(shape, position, size);
        let (movement, to) = match movement {
            Movement::Broadcast { shape, axes } => {
                // Straight after the axis it follows in the operand, which keeps `axes` in order.
                let to = from.checked_sub(1).map_or(0, |previous| axes[previous] + 1);
                let axes = inserted(&shift(axes, to), from, to);
                (Movement::Broadcast { shape: widen(shape, to), axes }, to)
            }
            Movement::Reshape { shape } => {
                // The batch axis can stay where both shapes have a boundary between axes.
                let before = |shape: &[usize], end: usize| shape[..end].iter().product::<usize>();
                let outer = before(&self.lane_type(x).shape, from);
                let boundary = (0..=shape.len()).find(|&end| before(shape, end) == outer);
                if boundary.is_none() {
                    x.value = self.place(x, 0)?;
                }
                let to = boundary.unwrap_or(0);
                (Movement::Reshape { shape: widen(shape, to) }, to)
            }
            Movement::Transpose { permutation } => {
                let permutation = inserted(&shift(permutation, from), from, from);
                (Movement::Transpose { permutation }, from)
            }
            Movement::Slice { spans } => {
                let mut spans = spans.clone();
                spans.insert(from, Span::new(0, size));
                (Movement::Slice { spans }, from)
            }
            Movement::Reverse { axes } => (Movement::Reverse { axes: shift(axes, from) }, from),
            &Movement::Windows { axis, size, stride, dilation } => {
                (Movement::Windows { axis: shifted(axis, from), size, stride, dilation }, from)
            }
        };
        Ok(Batched::along(to, self.builder.movement(movement, x.value)?))
    }
}

fn inserted(list: &[usize], position: usize, item: usize) -> Positions {
    let mut list = Positions::from_slice(list);
    list.insert(position, item);
    list
}
