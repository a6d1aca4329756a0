//! The one primitive with an effect: printing values as the program runs.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::control::{lane_types, lanes_parameter};
use crate::interpreter::{Lanes, PerLane};
use crate::{DType, Shape, Tensor, Type, format_array, unravel};

/// Writes one line to standard output for each lane in which its first operand is true. Like a
/// branch, it has lanes as leading axes of its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Print {
    /// The extents of the lanes.
    pub lanes: Shape,
    /// The text around the other operands: one piece more than there are of them.
    pub pieces: Arc<[String]>,
}

impl Print {
    pub(crate) fn parameters(&self) -> String {
        format!("text={:?} {}", self.pieces.join("{}"), lanes_parameter(&self.lanes))
            .trim_end()
            .into()
    }

    pub(crate) fn check(&self, operands: &[Type]) -> Result<()> {
        let types = lane_types(&self.lanes, operands)?;
        ensure!(types.first() == Some(&Type::scalar(DType::Bool)), "print needs a condition");
        let (places, values) = (self.pieces.len() - 1, types.len() - 1);
        ensure!(
            places == values,
            "the text has {places} `{{}}` for {values} arrays; give one for each"
        );
        Ok(())
    }

    /// Prints the lines for these operands.
    pub fn write(&self, operands: &[Tensor]) -> Result<()> {
        let mut text = String::new();
        for lane in 0..self.lanes.iter().product() {
            let values: Vec<Tensor> =
                operands.iter().map(|x| x.lane(&unravel(lane, &self.lanes))).collect();
            if values[0].at(&[]).bits() != 0 {
                let shown = values[1..]
                    .iter()
                    .map(|x| format_array(x.view(), |x| x, None, 0))
                    .chain(["\n".into()]);
                text.extend(
                    self.pieces.iter().cloned().zip(shown).map(|(piece, value)| piece + &value),
                );
            }
        }
        Ok(std::io::stdout().lock().write_all(text.as_bytes())?)
    }

    pub(crate) fn evaluate(&self, lanes: &Lanes, operands: &PerLane) -> Result<PerLane> {
        operands.iter().try_for_each(|operands| self.write(operands))?;
        Ok(vec![Vec::new(); lanes.count()])
    }
}
