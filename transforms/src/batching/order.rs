//! The batching rule of sorts and top-k.

use anyhow::Result;
use traxis_primitives::ops::Order;

use super::{Batched, Batcher, shifted};

impl Batcher<'_> {
    /// Lanes are more rows. The first mapped operand stays where it is, and the rest match it.
    pub(super) fn order(&mut self, order: &Order, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (batch_axis, placed) = self.align(operands)?;
        let batched = order.clone().along(shifted(order.axis(), batch_axis));
        let results = self.builder.apply(batched, &placed)?;
        Ok(results.into_iter().map(|value| Batched::along(batch_axis, value)).collect())
    }
}
