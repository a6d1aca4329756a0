//! Arithmetic on vectors of integers. AVX2 lacks several operations on 64-bit lanes.

use iced_x86::Code as Opcode;
use iced_x86::Code::*;
use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};

use super::floats::newer_first;
use super::program::Operand::{self, Immediate};
use super::select::{Selector, size};

pub(super) fn goes_by_lane(op: Elementwise, dtype: DType) -> bool {
    size(dtype) == 8 && matches!(op, Elementwise::Binary(BinaryOp::Div | BinaryOp::Rem))
}

impl Selector<'_> {
    fn packed(&mut self, opcode: Opcode, x: [Operand; 2]) -> Operand {
        self.program.compute(opcode, "yyY", &x)
    }

    pub(super) fn vector_op(&mut self, op: Elementwise, x: &[Operand], dtype: DType) -> Operand {
        let (zero, ones) = (self.program.constant(8, &[0]), self.program.constant(8, &[!0]));
        match op {
            Elementwise::Binary(op) => self.vector_binary(op, [x[0], x[1]], dtype),
            Elementwise::Unary(UnaryOp::Not) => {
                self.vector_binary(BinaryOp::Xor, [x[0], ones], dtype)
            }
            Elementwise::Unary(UnaryOp::Neg) => {
                self.vector_binary(BinaryOp::Sub, [zero, x[0]], dtype)
            }
            Elementwise::Unary(UnaryOp::Abs) if size(dtype) == 4 => {
                self.program.compute(VEX_Vpabsd_ymm_ymmm256, "yY", x)
            }
            Elementwise::Unary(UnaryOp::Abs) => {
                let negated = self.vector_binary(BinaryOp::Sub, [zero, x[0]], dtype);
                self.vector_binary(BinaryOp::Max, [negated, x[0]], dtype.signed())
            }
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        }
    }

    pub(super) fn vector_binary(
        &mut self,
        op: BinaryOp,
        [x, y]: [Operand; 2],
        dtype: DType,
    ) -> Operand {
        use BinaryOp::*;
        let opcode = match (op, size(dtype), dtype.is_signed()) {
            (And, ..) => VEX_Vpand_ymm_ymm_ymmm256,
            (Or, ..) => VEX_Vpor_ymm_ymm_ymmm256,
            (Xor, ..) => VEX_Vpxor_ymm_ymm_ymmm256,
            (Add, 4, _) => VEX_Vpaddd_ymm_ymm_ymmm256,
            (Add, ..) => VEX_Vpaddq_ymm_ymm_ymmm256,
            (Sub, 4, _) => VEX_Vpsubd_ymm_ymm_ymmm256,
            (Sub, ..) => VEX_Vpsubq_ymm_ymm_ymmm256,
            (Mul, 4, _) => VEX_Vpmulld_ymm_ymm_ymmm256,
            (Mul, ..) => return self.wide_product([x, y]),
            (Div, ..) => return self.quotient([x, y], dtype),
            (Rem, ..) => {
                let quotient = self.quotient([x, y], dtype);
                let multiple = self.vector_binary(Mul, [quotient, y], dtype);
                return self.vector_binary(Sub, [x, multiple], dtype);
            }
            (Min, 4, true) => VEX_Vpminsd_ymm_ymm_ymmm256,
            (Min, 4, false) => VEX_Vpminud_ymm_ymm_ymmm256,
            (Max, 4, true) => VEX_Vpmaxsd_ymm_ymm_ymmm256,
            (Max, 4, false) => VEX_Vpmaxud_ymm_ymm_ymmm256,
            (Min | Max, ..) => {
                let is_greater = self.compare_vectors(CompareOp::Gt, [x, y], dtype);
                return self.blend(is_greater, if op == Max { [x, y] } else { [y, x] });
            }
            (ShiftLeft | ShiftRight, 4, is_signed)
                if let Some(count @ 0..32) = self.program.uniform_word(y) =>
            {
                let opcode = match (op, is_signed) {
                    (ShiftLeft, _) => VEX_Vpslld_ymm_ymm_imm8,
                    (_, true) => VEX_Vpsrad_ymm_ymm_imm8,
                    (_, false) => VEX_Vpsrld_ymm_ymm_imm8,
                };
                return self.program.compute(opcode, "yyi", &[x, Immediate(count.into())]);
            }
            (ShiftLeft, 4, _) => VEX_Vpsllvd_ymm_ymm_ymmm256,
            (ShiftLeft, ..) => VEX_Vpsllvq_ymm_ymm_ymmm256,
            (ShiftRight, 4, true) => VEX_Vpsravd_ymm_ymm_ymmm256,
            (ShiftRight, 4, false) => VEX_Vpsrlvd_ymm_ymm_ymmm256,
            (ShiftRight, _, false) => VEX_Vpsrlvq_ymm_ymm_ymmm256,
            (ShiftRight, ..) => {
                // Flipping the shifted sign and subtracting it spreads it upwards.
                let sign = self.program.constant(8, &[1 << 63]);
                let [shifted, sign] = [x, sign].map(|x| self.vector_binary(op, [x, y], DType::U64));
                let flipped = self.vector_binary(Xor, [shifted, sign], dtype);
                return self.vector_binary(Sub, [flipped, sign], dtype);
            }
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        };
        self.packed(
            opcode,
            if matches!(op, Sub | ShiftLeft | ShiftRight) { [x, y] } else { newer_first(x, y) },
        )
    }

    /// A quotient of 32-bit integers is exact in f64 once it is truncated. Unsigned ones are shifted
    /// into the signed range to be converted.
    fn quotient(&mut self, operands: [Operand; 2], dtype: DType) -> Operand {
        if let Some(divisor @ 2..) =
            self.program.uniform_word(operands[1]).filter(|_| dtype.is_signed())
        {
            return self.quotient_by_constant(operands[0], divisor as u64);
        }
        let (sign, bias) = (
            self.program.constant(4, &[1 << 31]),
            self.program.constant(8, &[2f64.powi(31).to_bits()]),
        );
        let shift = |this: &mut Self, opcode, x, by| {
            if dtype.is_signed() { x } else { this.packed(opcode, [x, by]) }
        };
        let operands = operands.map(|x| shift(self, VEX_Vpxor_ymm_ymm_ymmm256, x, sign));
        let [low, high] = [operands, operands.map(|x| self.upper_half(x))].map(|halves| {
            let floats = halves.map(|x| {
                let x = self.program.compute(VEX_Vcvtdq2pd_ymm_xmmm128, "yX", &[x]);
                shift(self, VEX_Vaddpd_ymm_ymm_ymmm256, x, bias)
            });
            let exact = self.packed(VEX_Vdivpd_ymm_ymm_ymmm256, floats);
            let whole =
                self.program.compute(VEX_Vroundpd_ymm_ymmm256_imm8, "yYi", &[exact, Immediate(3)]);
            let whole = shift(self, VEX_Vsubpd_ymm_ymm_ymmm256, whole, bias);
            self.program.compute(VEX_Vcvttpd2dq_xmm_ymmm256, "xY", &[whole])
        });
        let both = self.program.compute(
            VEX_Vinsertf128_ymm_ymm_xmmm128_imm8,
            "yyXi",
            &[low, high, Immediate(1)],
        );
        shift(self, VEX_Vpxor_ymm_ymm_ymmm256, both, sign)
    }

    /// Granlund and Montgomery (1994): a product with the reciprocal. Magnitudes of signed numbers
    /// are small enough for it to have 32 bits.
    fn quotient_by_constant(&mut self, x: Operand, divisor: u64) -> Operand {
        let shift = 31 + divisor.next_power_of_two().ilog2();
        let reciprocal = self.program.constant(8, &[(1u64 << shift).div_ceil(divisor)]);
        let size = self.program.compute(VEX_Vpabsd_ymm_ymmm256, "yY", &[x]);
        let odd = self.program.compute(VEX_Vpsrlq_ymm_ymm_imm8, "yyi", &[size, Immediate(32)]);
        let [even, odd] = [(size, shift), (odd, shift - 32)].map(|(x, by)| {
            let product = self.packed(VEX_Vpmuludq_ymm_ymm_ymmm256, [x, reciprocal]);
            self.program.compute(VEX_Vpsrlq_ymm_ymm_imm8, "yyi", &[product, Immediate(by.into())])
        });
        let both = self.program.compute(
            VEX_Vpblendd_ymm_ymm_ymmm256_imm8,
            "yyYi",
            &[even, odd, Immediate(0xaa)],
        );
        self.packed(VEX_Vpsignd_ymm_ymm_ymmm256, [both, x])
    }

    /// The low 64 bits of products, from three products of 32-bit halves.
    fn wide_product(&mut self, [x, y]: [Operand; 2]) -> Operand {
        let [high_x, high_y] = [x, y]
            .map(|x| self.program.compute(VEX_Vpsrlq_ymm_ymm_imm8, "yyi", &[x, Immediate(32)]));
        let [low, one, other] = [[x, y], [high_x, y], [high_y, x]]
            .map(|x| self.packed(VEX_Vpmuludq_ymm_ymm_ymmm256, x));
        let high = self.packed(VEX_Vpaddq_ymm_ymm_ymmm256, [one, other]);
        let high = self.program.compute(VEX_Vpsllq_ymm_ymm_imm8, "yyi", &[high, Immediate(32)]);
        self.packed(VEX_Vpaddq_ymm_ymm_ymmm256, [low, high])
    }

    pub(super) fn compare_vectors(
        &mut self,
        op: CompareOp,
        [x, y]: [Operand; 2],
        dtype: DType,
    ) -> Operand {
        let (size, is_wide) = (size(dtype), size(dtype) == 8);
        let opposite = match op {
            CompareOp::Eq => {
                return self.packed(
                    if is_wide {
                        VEX_Vpcmpeqq_ymm_ymm_ymmm256
                    } else {
                        VEX_Vpcmpeqd_ymm_ymm_ymmm256
                    },
                    [x, y],
                );
            }
            CompareOp::Lt => return self.compare_vectors(CompareOp::Gt, [y, x], dtype),
            CompareOp::Gt => {
                // Flipping the signs turns the unsigned order into the signed one.
                let sign = self.program.constant(size, &[1 << (8 * size - 1)]);
                let signed = [x, y].map(|x| {
                    if dtype.is_signed() {
                        x
                    } else {
                        self.vector_binary(BinaryOp::Xor, [x, sign], dtype)
                    }
                });
                return self.packed(
                    if is_wide {
                        VEX_Vpcmpgtq_ymm_ymm_ymmm256
                    } else {
                        VEX_Vpcmpgtd_ymm_ymm_ymmm256
                    },
                    signed,
                );
            }
            CompareOp::Ne => CompareOp::Eq,
            CompareOp::Le => CompareOp::Gt,
            CompareOp::Ge => CompareOp::Lt,
        };
        let mask = self.compare_vectors(opposite, [x, y], dtype);
        self.vector_op(UnaryOp::Not.into(), &[mask], dtype)
    }
}
