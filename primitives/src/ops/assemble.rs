//! Primitives whose result is made of blocks, each copied from one operand.

use anyhow::{Result, bail, ensure};

use crate::{Shape, Tensor, Tuple, Type};

/// How many elements of padding an axis gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    /// Before the first element.
    pub low: usize,
    /// After the last.
    pub high: usize,
    /// Between each element and the next.
    pub interior: usize,
}

impl Padding {
    /// The extent of an axis of `extent` once it is padded.
    pub fn padded(self, extent: usize) -> usize {
        let between = extent.saturating_sub(1).saturating_mul(self.interior);
        [self.low, between, self.high].into_iter().fold(extent, usize::saturating_add)
    }
}

/// An array put together from others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Assemble {
    /// The operands one after another along an axis.
    Concatenate(usize),
    /// The first operand, with the second, a scalar, around and between its elements.
    Pad(Vec<Padding>),
}

impl Assemble {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Assemble::Concatenate(_) => "concatenate",
            Assemble::Pad(_) => "pad",
        }
    }

    pub(crate) fn parameters(&self) -> String {
        match self {
            Assemble::Concatenate(axis) => format!("axis={axis}"),
            Assemble::Pad(padding) => {
                let triple = |p: &Padding| Tuple(&[p.low, p.high, p.interior]).to_string();
                format!("padding={}", Tuple(&padding.iter().map(triple).collect::<Vec<_>>()))
            }
        }
    }

    pub(crate) fn output_type(&self, operands: &[Type]) -> Result<Type> {
        match (self, operands) {
            (&Assemble::Concatenate(axis), [first, ..]) => {
                ensure!(axis < first.rank(), "axis {axis} is out of range for {first}");
                let mut extent = 0usize;
                for (index, x) in operands.iter().enumerate() {
                    ensure!(
                        x.rank() == first.rank()
                            && x.without_axis(axis) == first.without_axis(axis),
                        "cannot concatenate {first} and array {index}, {x}: they may differ only along axis {axis}"
                    );
                    extent = extent.saturating_add(x.shape[axis]);
                }
                Ok(first.without_axis(axis).with_axis(axis, extent))
            }
            (Assemble::Pad(padding), [x, value]) => {
                ensure!(
                    *value == Type::scalar(x.dtype),
                    "cannot pad {x} with {value}; give one number of its type"
                );
                ensure!(
                    padding.len() == x.rank(),
                    "{x} needs padding for each of its axes, not for {}",
                    padding.len()
                );
                Ok(Type {
                    dtype: x.dtype,
                    shape: padding.iter().zip(&x.shape).map(|(p, &n)| p.padded(n)).collect(),
                })
            }
            _ => bail!("{} cannot take {}", self.name(), Tuple(operands)),
        }
    }

    pub(crate) fn evaluate(&self, operands: &[Tensor], ty: &Type) -> Tensor {
        match self {
            Assemble::Concatenate(axis) => {
                let views: Vec<_> = operands.iter().map(Tensor::view).collect();
                let whole =
                    ndarray::concatenate(ndarray::Axis(*axis), &views).expect("type checked");
                Tensor::from_view(ty.dtype, whole.view())
            }
            Assemble::Pad(padding) => {
                let shape = operands[0].ty().shape;
                Tensor::from_fn(ty, |index| {
                    let source = |((p, position), &n): ((&Padding, usize), &usize)| {
                        let (offset, step) =
                            (position.checked_sub(p.low)?, p.interior.saturating_add(1));
                        (offset % step == 0 && offset / step < n).then_some(offset / step)
                    };
                    let source: Option<Shape> =
                        padding.iter().zip(index).zip(&shape).map(source).collect();
                    source.map_or(operands[1].at(&[]), |source| operands[0].at(&source))
                })
            }
        }
    }
}
