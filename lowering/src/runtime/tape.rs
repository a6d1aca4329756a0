//! Gives a loop that is one function of the CPU its memory, and takes its state back.

use anyhow::Result;
use traxis_primitives::Scalar;

use super::{Buffer, Device, Value, Values, scalar_word};
use crate::cpu::tape::TapedLoop;
use crate::tape::{Cell, Start};

fn word(value: &Value) -> u64 {
    match value {
        Value::Scalar(scalar) => scalar_word(*scalar),
        Value::Buffer(buffer) => buffer.host_pointer() as u64,
    }
}

impl TapedLoop {
    /// The final state, from operands that are as the loop was planned for.
    pub(super) fn run(&self, operands: Values, constants: usize, device: Device) -> Result<Values> {
        let (state, mut operands) = (constants..operands.len(), operands.into_iter());
        let first = |cell: &Cell| match (operands.next(), cell.start) {
            (Some(Value::Buffer(x)), Start::Own) => x.into_exclusive().map(Value::Buffer),
            (Some(Value::Buffer(x)), _) => x.whole().cloned().map(Value::Buffer),
            (Some(scalar), _) => Ok(scalar),
            (None, Start::Constant(at)) => Ok(Value::Buffer(self.constants[at].clone())),
            (None, _) if cell.is_array => Buffer::allocate(&cell.ty, device).map(Value::Buffer),
            (None, _) => Ok(Value::Scalar(0.into())),
        };
        let values: Vec<Value> = self.cells.iter().map(first).collect::<Result<_>>()?;
        // SAFETY: `values` keeps every block alive, and those that are written are exclusive.
        let words = unsafe { self.call(values.iter().map(word)) };
        let last = |at: usize| {
            let Cell { ty, is_array, .. } = &self.cells[at];
            if !is_array {
                return Value::Scalar(Scalar::from_bits(ty.dtype, words[at]));
            }
            let mut blocks = self.cells.iter().zip(&values).filter_map(|pair| match pair {
                (Cell { start: Start::Own, .. }, Value::Buffer(block)) => Some(block),
                _ => None,
            });
            let block = blocks.find(|block| block.host_pointer() as u64 == words[at]);
            Value::Buffer(block.expect("cells only trade blocks").section(ty, 0))
        };
        Ok(state.map(last).collect())
    }
}
