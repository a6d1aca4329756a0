//! The batching rule of `dot` and `pdot`.

use anyhow::Result;
use traxis_primitives::ops::Dot;

use super::{Batched, Batcher};

impl Batcher<'_> {
    /// The operands stay where they are. Two batch axes become a batch pair, or a contracting pair
    /// if the map is summed over. One alone is a free axis.
    pub(super) fn dot(&mut self, dot: &Dot, operands: &[Batched]) -> Result<Batched> {
        let (mut dot, mut operands) = (dot.clone(), [operands[0], operands[1]]);
        let is_summed = dot.names.contains(self.axis);
        dot.names.retain(|name| name != self.axis);
        for (side, x) in operands.iter_mut().enumerate() {
            if is_summed && x.axis.is_none() {
                // This is a view. Summing the other operand first would change where NaN arises.
                *x = Batched::along(0, self.place(*x, 0)?);
            }
            if let Some(axis) = x.axis {
                dot = dot.with_axis(side, axis);
            }
        }
        let free =
            [0, 1].map(|side| dot.free(side, self.builder.type_of(operands[side].value).rank()));
        let among = |side: usize, axis| {
            dot.batch[0].len() + free[side].partition_point(|&other| other < axis)
        };
        let axis = match operands.map(|x| x.axis) {
            [Some(left), Some(right)] => {
                let pairs = if is_summed { &mut dot.contracting } else { &mut dot.batch };
                pairs[0].insert(0, left);
                pairs[1].insert(0, right);
                (!is_summed).then_some(0)
            }
            [Some(left), None] => Some(among(0, left)),
            [None, right] => right.map(|right| free[0].len() + among(1, right)),
        };
        Ok(Batched { value: self.builder.single(dot, &super::values(&operands))?, axis })
    }
}
