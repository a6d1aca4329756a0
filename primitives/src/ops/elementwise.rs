//! Primitives that apply one scalar function at every index.

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use super::scalar::Domain;
use super::{BinaryOp, CompareOp, UnaryOp};
use crate::{DType, Scalar, Tensor, Tuple, Type};

/// A scalar function applied at every index. Each operand has the result's shape or is a scalar;
/// any other broadcasting is a primitive of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    /// A function of one number.
    Unary(UnaryOp),
    /// A function of two numbers.
    Binary(BinaryOp),
    /// A comparison.
    Compare(CompareOp),
    /// The second operand where the first is true, else the third.
    Select,
    /// `x * y + z` of floats, rounded once. 16-bit floats are then narrowed from f32.
    MulAdd,
    /// The same number in another type; see [`Scalar::convert`].
    Convert(DType),
    /// The same bits as another type of equal width.
    Bitcast(DType),
}

impl Elementwise {
    /// The name it prints under.
    pub fn name(self) -> &'static str {
        match self {
            Elementwise::Unary(op) => op.name(),
            Elementwise::Binary(op) => op.name(),
            Elementwise::Compare(op) => op.name(),
            Elementwise::Select => "select",
            Elementwise::MulAdd => "mul_add",
            Elementwise::Convert(_) => "convert",
            Elementwise::Bitcast(_) => "bitcast",
        }
    }

    pub(crate) fn parameters(self) -> String {
        match self {
            Elementwise::Convert(dtype) | Elementwise::Bitcast(dtype) => format!("dtype={dtype}"),
            _ => String::new(),
        }
    }

    /// The element type of the result, given that of the last operand.
    pub fn output_dtype(self, operand: DType) -> DType {
        match self {
            Elementwise::Unary(_)
            | Elementwise::Binary(_)
            | Elementwise::Select
            | Elementwise::MulAdd => operand,
            Elementwise::Compare(_) => DType::Bool,
            Elementwise::Convert(dtype) | Elementwise::Bitcast(dtype) => dtype,
        }
    }

    pub(crate) fn output_type(self, operands: &[Type]) -> Result<Type> {
        let (name, given) = (self.name(), Tuple(operands));
        let (arity, domain) = match self {
            Elementwise::Unary(op) => (1, op.domain()),
            Elementwise::Binary(op) => (2, op.domain()),
            Elementwise::Compare(op) => (2, op.domain()),
            Elementwise::Select => (3, Domain::Any),
            Elementwise::MulAdd => (3, Domain::Float),
            Elementwise::Convert(_) | Elementwise::Bitcast(_) => (1, Domain::Any),
        };
        ensure!(operands.len() == arity, "{name} takes {arity} operands, not {given}");
        let (conditions, values) = operands.split_at(usize::from(self == Elementwise::Select));
        let dtype = values[0].dtype;
        ensure!(
            conditions.iter().all(|condition| condition.dtype == DType::Bool),
            "the condition of select is {}, not bool; compare it with something first",
            operands[0]
        );
        ensure!(values.iter().all(|x| x.dtype == dtype), "{name} needs one type, not {given}");
        ensure!(
            domain.contains(dtype),
            "{name} takes {}, not {given}; convert with `astype`",
            domain.description()
        );
        if let Elementwise::Bitcast(to) = self {
            ensure!(to.bits() == dtype.bits(), "{dtype} and {to} differ in width");
        }
        let widest = operands.iter().find(|x| x.rank() > 0).unwrap_or(&operands[0]);
        let fits = |x: &Type| x.rank() == 0 || x.shape == widest.shape;
        ensure!(operands.iter().all(fits), "{name} needs equal shapes or scalars, not {given}");
        Ok(widest.with_dtype(self.output_dtype(dtype)))
    }

    /// The scalar function itself.
    pub fn apply(self, x: &[Scalar]) -> Scalar {
        match self {
            Elementwise::Unary(op) => op.apply(x[0]),
            Elementwise::Binary(op) => op.apply(x[0], x[1]),
            Elementwise::Compare(op) => op.holds(x[0], x[1]).into(),
            Elementwise::Select => x[if x[0].bits() != 0 { 1 } else { 2 }],
            Elementwise::MulAdd => {
                let [a, b, c] = [0, 1, 2].map(|operand| x[operand].to_f64());
                match x[0].dtype() {
                    DType::F64 => a.mul_add(b, c).into(),
                    dtype => Scalar::float(dtype, (a as f32).mul_add(b as f32, c as f32).into()),
                }
            }
            Elementwise::Convert(dtype) => x[0].convert(dtype),
            Elementwise::Bitcast(dtype) => Scalar::from_bits(dtype, x[0].bits()),
        }
    }

    pub(crate) fn evaluate(self, operands: &[Tensor], ty: &Type) -> Tensor {
        let operands: Vec<&[Scalar]> = operands.iter().map(Tensor::elements).collect();
        let element = |flat: usize| {
            // A scalar operand has one element, which every index reads.
            let arguments = operands.iter().map(|x| x[flat.min(x.len() - 1)]);
            self.apply(&arguments.collect::<SmallVec<[_; 3]>>())
        };
        Tensor::new(ty, (0..ty.size()).map(element))
    }
}

impl From<UnaryOp> for Elementwise {
    fn from(op: UnaryOp) -> Self {
        Elementwise::Unary(op)
    }
}

impl From<BinaryOp> for Elementwise {
    fn from(op: BinaryOp) -> Self {
        Elementwise::Binary(op)
    }
}

impl From<CompareOp> for Elementwise {
    fn from(op: CompareOp) -> Self {
        Elementwise::Compare(op)
    }
}
