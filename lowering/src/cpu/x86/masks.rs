//! Comparisons and choices: by masks in vector registers, and by flags for scalar integers.

use iced_x86::Code as Opcode;
use iced_x86::Code::*;
use smallvec::smallvec;
use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};

use super::program::Kind;
use super::program::Operand::{self, Immediate};
use super::select::{Operands, Selector, size};
use crate::code::{Op, Value};

/// A bool as a comparison in vector registers left it, with lanes of `size` bytes. A choice between
/// numbers of that size takes it as it is.
#[derive(Clone)]
pub(super) struct Masks {
    size: usize,
    registers: Operands,
}

/// What the flags say after two integers are compared.
#[derive(Clone, Copy)]
pub(super) struct Condition {
    op: CompareOp,
    is_signed: bool,
}

impl Condition {
    pub fn negated(self) -> Self {
        use CompareOp::*;
        let op = match self.op {
            Eq => Ne,
            Ne => Eq,
            Lt => Ge,
            Le => Gt,
            Gt => Le,
            Ge => Lt,
        };
        Self { op, ..self }
    }

    pub fn jump(self) -> Opcode {
        self.opcodes().0
    }

    fn opcodes(self) -> (Opcode, Opcode) {
        match (self.op, self.is_signed) {
            (CompareOp::Eq, _) => (Je_rel32_64, Cmove_r64_rm64),
            (CompareOp::Ne, _) => (Jne_rel32_64, Cmovne_r64_rm64),
            (CompareOp::Lt, true) => (Jl_rel32_64, Cmovl_r64_rm64),
            (CompareOp::Le, true) => (Jle_rel32_64, Cmovle_r64_rm64),
            (CompareOp::Gt, true) => (Jg_rel32_64, Cmovg_r64_rm64),
            (CompareOp::Ge, true) => (Jge_rel32_64, Cmovge_r64_rm64),
            (CompareOp::Lt, false) => (Jb_rel32_64, Cmovb_r64_rm64),
            (CompareOp::Le, false) => (Jbe_rel32_64, Cmovbe_r64_rm64),
            (CompareOp::Gt, false) => (Ja_rel32_64, Cmova_r64_rm64),
            (CompareOp::Ge, false) => (Jae_rel32_64, Cmovae_r64_rm64),
        }
    }
}

const NONZERO: Condition = Condition { op: CompareOp::Ne, is_signed: false };

impl Selector<'_> {
    pub(super) fn compare(
        &mut self,
        op: CompareOp,
        [x, y]: [Operand; 2],
        is_signed: bool,
    ) -> Condition {
        let (opcode, form) =
            if super::scalars::is_short(y) { (Cmp_rm64_imm32, "Qk") } else { (Cmp_r64_rm64, "qQ") };
        self.program.perform(Kind::Test, opcode, form, &[x, y]);
        Condition { op, is_signed }
    }

    /// Sets the flags from the operands of `op`, if that is how it is computed.
    fn flags(&mut self, op: &Op) -> Option<Condition> {
        match op {
            Op::Apply(Elementwise::Compare(op), x) if !x[0].dtype.is_float() => Some(self.compare(
                *op,
                [self.scalar(x[0]), self.scalar(x[1])],
                x[0].dtype.is_signed(),
            )),
            &Op::Any(x) => {
                let registers = self.operands(x);
                let or = |x, y| self.program.compute(VEX_Vpor_ymm_ymm_ymmm256, "yyY", &[x, y]);
                let all = registers.into_iter().reduce(or)?;
                let (opcode, form) = if x.lanes == 4 {
                    (VEX_Vtestps_xmm_xmmm128, "xX")
                } else {
                    (VEX_Vtestps_ymm_ymmm256, "yY")
                };
                self.program.perform(Kind::Test, opcode, form, &[all, all]);
                Some(NONZERO)
            }
            _ => None,
        }
    }

    /// Sets the flags from a scalar bool.
    pub(super) fn test(&mut self, x: Value) -> Condition {
        let direct = self.definition(x).and_then(|op| self.flags(op));
        direct.unwrap_or_else(|| self.compare(CompareOp::Ne, [self.scalar(x), Immediate(0)], false))
    }

    /// One of two scalar integers, by the flags that `test` sets.
    pub(super) fn choose(
        &mut self,
        options: [Operand; 2],
        test: impl FnOnce(&mut Self) -> Condition,
    ) -> Operand {
        let [if_true, if_false] = options.map(|x| Operand::Register(self.program.in_register(x)));
        let (_, opcode) = test(self).opcodes();
        self.program.update(opcode, "qQ", &[if_false, if_true])
    }

    /// The scalar bool for an operation that has [`Self::flags`].
    pub(super) fn truth_of(&mut self, op: &Op) -> Operand {
        self.choose([Immediate(-1), Immediate(0)], |this| {
            this.flags(op).expect("a test of integers")
        })
    }

    /// Takes the comparisons of floats or vectors, and logic on their results.
    pub(super) fn through_masks(
        &mut self,
        op: Elementwise,
        operands: &[Value],
        result: Value,
    ) -> Option<Operands> {
        let x = operands[0];
        let compare = |this: &mut Self, op, x: &[Value], negates| Masks {
            size: size(x[0].dtype),
            registers: this.each(x, |this, y| match x[0].dtype.is_float() {
                true => this.compare_floats(op, y, x[0], negates),
                false => this.compare_vectors(op, [y[0], y[1]], x[0].dtype),
            }),
        };
        let masks = match (op, self.definition(x)) {
            (Elementwise::Compare(op), _) if x.lanes > 1 || x.dtype.is_float() => {
                compare(self, op, operands, false)
            }
            (Elementwise::Unary(UnaryOp::Not), Some(Op::Apply(Elementwise::Compare(op), x)))
                if x[0].dtype.is_float() =>
            {
                compare(self, *op, x, true)
            }
            (
                Elementwise::Unary(UnaryOp::Not)
                | Elementwise::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor),
                _,
            ) => {
                let (one, other) =
                    (self.masks.get(&x)?.clone(), self.masks.get(operands.last()?).cloned()?);
                let other = (other.size == one.size).then_some(other.registers)?;
                let both = one.registers.into_iter().zip(other);
                Masks {
                    size: one.size,
                    registers: both
                        .map(|(x, y)| self.vector_op(op, &[x, y], DType::Bool))
                        .collect(),
                }
            }
            _ => return None,
        };
        self.masks.insert(result, masks.clone());
        Some(match masks.size {
            _ if result.lanes == 1 => {
                smallvec![self.bitcast_scalar(masks.registers[0], DType::F32, DType::I32)]
            }
            8 => self.low_words(&masks.registers),
            _ => masks.registers,
        })
    }

    pub(super) fn select(&mut self, operands: &[Value]) -> Operands {
        let (condition, like) = (operands[0], operands[1]);
        if like.lanes == 1 && !like.dtype.is_float() {
            return smallvec![self.choose([self.scalar(like), self.scalar(operands[2])], |this| {
                this.test(condition)
            })];
        }
        let masks = match self.masks.get(&condition) {
            Some(masks) if masks.size == size(like.dtype) => masks.registers.clone(),
            _ if like.lanes == 1 => {
                smallvec![self.lowest_lane(self.scalar(condition), DType::Bool)]
            }
            _ if size(like.dtype) == 8 => self.widen(condition, VEX_Vpmovsxdq_ymm_xmmm128),
            _ => self.operands(condition),
        };
        let options = self.operands(like).into_iter().zip(self.operands(operands[2]));
        masks
            .into_iter()
            .zip(options)
            .map(|(mask, options)| self.blend(mask, options.into()))
            .collect()
    }

    /// The first option where `mask` is all ones, and the second where it is all zeros.
    pub(super) fn blend(&mut self, mask: Operand, [if_true, if_false]: [Operand; 2]) -> Operand {
        let zero = self.program.constant(8, &[0]);
        match (if_true == zero, if_false == zero) {
            (_, true) => self.program.compute(VEX_Vandps_ymm_ymm_ymmm256, "yyY", &[mask, if_true]),
            (true, _) => {
                self.program.compute(VEX_Vandnps_ymm_ymm_ymmm256, "yyY", &[mask, if_false])
            }
            _ => self.program.compute(
                VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
                "yyYy",
                &[if_false, if_true, mask],
            ),
        }
    }
}
