//! Arithmetic on scalar integers. It is all done in 64 bits, and a 32-bit result is extended again.

use iced_x86::Code::*;
use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};

use super::floats::newer_first;
use super::program::Operand::{self, Immediate};
use super::program::Place;
use super::select::Selector;

/// Whether `x` is a number that an instruction can hold.
pub(super) fn is_short(x: Operand) -> bool {
    matches!(x, Immediate(number) if i32::try_from(number).is_ok())
}

impl Selector<'_> {
    /// The value of type `dtype` that the low bits of `x` hold.
    pub(super) fn extend(&mut self, x: Operand, dtype: DType) -> Operand {
        match dtype {
            DType::I32 | DType::Bool => self.program.compute(Movsxd_r64_rm32, "qD", &[x]),
            DType::U32 => self.program.compute(Mov_r32_rm32, "dD", &[x]),
            _ => x,
        }
    }

    pub(super) fn scalar_op(&mut self, op: Elementwise, x: &[Operand], dtype: DType) -> Operand {
        use BinaryOp::*;
        let wide = match op {
            Elementwise::Binary(op @ (And | Or | Xor | Min | Max | ShiftRight)) => {
                return self.binary(op, [x[0], x[1]], dtype.is_signed());
            }
            Elementwise::Binary(op) => self.binary(op, [x[0], x[1]], dtype.is_signed()),
            Elementwise::Unary(UnaryOp::Not) => self.program.update(Not_rm64, "q", x),
            Elementwise::Unary(UnaryOp::Neg) => self.program.update(Neg_rm64, "q", x),
            Elementwise::Unary(UnaryOp::Abs) => self.with_sign_of(x[0], x[0]),
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        };
        self.extend(wide, dtype)
    }

    pub(super) fn binary(
        &mut self,
        op: BinaryOp,
        [x, y]: [Operand; 2],
        is_signed: bool,
    ) -> Operand {
        use BinaryOp::*;
        let [x, y] =
            if matches!(op, Add | Mul | And | Or | Xor) { newer_first(x, y) } else { [x, y] };
        let (with_register, with_number) = match (op, y) {
            (Add, _) => {
                let base = Some(self.program.in_register(x));
                let place = match y {
                    Immediate(number) if is_short(y) => {
                        Place { base, index: None, displacement: number as i32 }
                    }
                    _ => Place {
                        base,
                        index: Some((self.program.in_register(y), 1)),
                        displacement: 0,
                    },
                };
                return self.program.compute(Lea_r64_m, "qQ", &[Operand::Memory(place)]);
            }
            (Mul, Immediate(number)) if number.count_ones() == 1 => {
                return self.binary(
                    ShiftLeft,
                    [x, Immediate(number.trailing_zeros().into())],
                    false,
                );
            }
            (Mul, _) if is_short(y) => {
                return self.program.compute(Imul_r64_rm64_imm32, "qQk", &[x, y]);
            }
            (Mul, _) => return self.program.update(Imul_r64_rm64, "qQ", &[x, y]),
            (Div | Rem, _) => return self.divide(op, [x, y], is_signed),
            (Min | Max, _) => {
                let order = if op == Min { CompareOp::Lt } else { CompareOp::Gt };
                return self.choose([x, y], |this| this.compare(order, [x, y], is_signed));
            }
            (ShiftLeft | ShiftRight, _) => {
                let (by_register, by_number) = match (op, is_signed) {
                    (ShiftLeft, _) => (VEX_Shlx_r64_rm64_r64, Shl_rm64_imm8),
                    (_, true) => (VEX_Sarx_r64_rm64_r64, Sar_rm64_imm8),
                    (_, false) => (VEX_Shrx_r64_rm64_r64, Shr_rm64_imm8),
                };
                return match y {
                    Immediate(count) => {
                        self.program.update(by_number, "qi", &[x, Immediate(count & 63)])
                    }
                    _ => self.program.compute(by_register, "qQq", &[x, y]),
                };
            }
            (Sub, _) => (Sub_r64_rm64, Sub_rm64_imm32),
            (And, _) => (And_r64_rm64, And_rm64_imm32),
            (Or, _) => (Or_r64_rm64, Or_rm64_imm32),
            (Xor, _) => (Xor_r64_rm64, Xor_rm64_imm32),
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        };
        let (opcode, form) = if is_short(y) { (with_number, "qk") } else { (with_register, "qQ") };
        self.program.update(opcode, form, &[x, y])
    }

    /// `x`, negated if `sign` is negative.
    fn with_sign_of(&mut self, x: Operand, sign: Operand) -> Operand {
        if let (Immediate(x), Immediate(sign)) = (x, sign) {
            return Immediate(if sign < 0 { x.wrapping_neg() } else { x });
        }
        let negated = self.program.update(Neg_rm64, "q", &[x]);
        self.choose([negated, x], |this| this.compare(CompareOp::Lt, [sign, Immediate(0)], true))
    }

    fn divide(&mut self, op: BinaryOp, [x, y]: [Operand; 2], is_signed: bool) -> Operand {
        use BinaryOp::*;
        if is_signed {
            let magnitudes = [x, y].map(|x| self.with_sign_of(x, x));
            let sign = if op == Div { self.binary(Xor, [x, y], true) } else { x };
            let result = self.divide(op, magnitudes, false);
            return self.with_sign_of(result, sign);
        }
        let Immediate(divisor @ 1..) = y else {
            return self.program.widely(Div_rm64, x, y)[usize::from(op == Rem)];
        };
        let bits = (divisor as u64).next_power_of_two().ilog2();
        let mut apply = |op, x, y| self.binary(op, [x, y], false);
        match (op, divisor.count_ones()) {
            (Div, 1) => apply(ShiftRight, x, Immediate(bits.into())),
            (_, 1) => apply(And, x, Immediate(divisor - 1)),
            _ => {
                // Granlund and Montgomery (1994): a product with the reciprocal, which has 65 bits.
                let reciprocal = (((1u128 << bits) - divisor as u128) << 64) / divisor as u128 + 1;
                let [_, high] = self.program.widely(Mul_rm64, Immediate(reciprocal as i64), x);
                let rest = self.binary(Sub, [x, high], false);
                let steps = [
                    (ShiftRight, Immediate(1)),
                    (Add, high),
                    (ShiftRight, Immediate((bits - 1).into())),
                ];
                let quotient =
                    steps.into_iter().fold(rest, |x, (op, y)| self.binary(op, [x, y], false));
                let multiple = self.binary(Mul, [quotient, y], false);
                if op == Div { quotient } else { self.binary(Sub, [x, multiple], false) }
            }
        }
    }
}
