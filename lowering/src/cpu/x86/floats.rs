//! Arithmetic on floats, in scalars and in vectors.

use iced_x86::Code as Opcode;
use iced_x86::Code::*;
use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};

use super::program::Operand::{self, Immediate};
use super::select::{Selector, size};
use crate::code::Value;

/// One instruction for an f32, an f64, a vector of f32 and a vector of f64.
type Variants = [Opcode; 4];

const ADD: Variants = [
    VEX_Vaddss_xmm_xmm_xmmm32,
    VEX_Vaddsd_xmm_xmm_xmmm64,
    VEX_Vaddps_ymm_ymm_ymmm256,
    VEX_Vaddpd_ymm_ymm_ymmm256,
];
const SUB: Variants = [
    VEX_Vsubss_xmm_xmm_xmmm32,
    VEX_Vsubsd_xmm_xmm_xmmm64,
    VEX_Vsubps_ymm_ymm_ymmm256,
    VEX_Vsubpd_ymm_ymm_ymmm256,
];
const MUL: Variants = [
    VEX_Vmulss_xmm_xmm_xmmm32,
    VEX_Vmulsd_xmm_xmm_xmmm64,
    VEX_Vmulps_ymm_ymm_ymmm256,
    VEX_Vmulpd_ymm_ymm_ymmm256,
];
const DIV: Variants = [
    VEX_Vdivss_xmm_xmm_xmmm32,
    VEX_Vdivsd_xmm_xmm_xmmm64,
    VEX_Vdivps_ymm_ymm_ymmm256,
    VEX_Vdivpd_ymm_ymm_ymmm256,
];
const MIN: Variants = [
    VEX_Vminss_xmm_xmm_xmmm32,
    VEX_Vminsd_xmm_xmm_xmmm64,
    VEX_Vminps_ymm_ymm_ymmm256,
    VEX_Vminpd_ymm_ymm_ymmm256,
];
const MAX: Variants = [
    VEX_Vmaxss_xmm_xmm_xmmm32,
    VEX_Vmaxsd_xmm_xmm_xmmm64,
    VEX_Vmaxps_ymm_ymm_ymmm256,
    VEX_Vmaxpd_ymm_ymm_ymmm256,
];
const SQRT: Variants = [
    VEX_Vsqrtss_xmm_xmm_xmmm32,
    VEX_Vsqrtsd_xmm_xmm_xmmm64,
    VEX_Vsqrtps_ymm_ymmm256,
    VEX_Vsqrtpd_ymm_ymmm256,
];
const ROUND: Variants = [
    VEX_Vroundss_xmm_xmm_xmmm32_imm8,
    VEX_Vroundsd_xmm_xmm_xmmm64_imm8,
    VEX_Vroundps_ymm_ymmm256_imm8,
    VEX_Vroundpd_ymm_ymmm256_imm8,
];
const COMPARE: Variants = [
    VEX_Vcmpss_xmm_xmm_xmmm32_imm8,
    VEX_Vcmpsd_xmm_xmm_xmmm64_imm8,
    VEX_Vcmpps_ymm_ymm_ymmm256_imm8,
    VEX_Vcmppd_ymm_ymm_ymmm256_imm8,
];
/// `a = a * b + c`.
const SCALE_AND_ADD: Variants = [
    VEX_Vfmadd213ss_xmm_xmm_xmmm32,
    VEX_Vfmadd213sd_xmm_xmm_xmmm64,
    VEX_Vfmadd213ps_ymm_ymm_ymmm256,
    VEX_Vfmadd213pd_ymm_ymm_ymmm256,
];
/// `a += b * c`.
const ADD_PRODUCT: Variants = [
    VEX_Vfmadd231ss_xmm_xmm_xmmm32,
    VEX_Vfmadd231sd_xmm_xmm_xmmm64,
    VEX_Vfmadd231ps_ymm_ymm_ymmm256,
    VEX_Vfmadd231pd_ymm_ymm_ymmm256,
];

/// The variant for values such as `like`, and the one of these forms for a scalar or a vector.
fn variant(variants: Variants, like: Value, forms: [&str; 2]) -> (Opcode, &str) {
    let is_vector = usize::from(like.lanes > 1);
    (variants[2 * is_vector + usize::from(like.dtype == DType::F64)], forms[is_vector])
}

/// The operands of a commutative operation, with the older last: it is the likelier to be in memory.
pub(super) fn newer_first(x: Operand, y: Operand) -> [Operand; 2] {
    let birth = |x: Operand| if let Operand::Register(x) = x { Some(x.vreg()) } else { None };
    if birth(x) < birth(y) { [y, x] } else { [x, y] }
}

impl Selector<'_> {
    pub(super) fn float_op(&mut self, op: Elementwise, x: &[Operand], like: Value) -> Operand {
        let op = match op {
            Elementwise::Unary(op) => return self.float_function(op, x[0], like),
            Elementwise::Binary(op) => op,
            _ => unreachable!("{op:?} is not arithmetic"),
        };
        let (variants, x) = match op {
            BinaryOp::Add => (ADD, newer_first(x[0], x[1])),
            BinaryOp::Mul => (MUL, newer_first(x[0], x[1])),
            BinaryOp::Sub => (SUB, [x[0], x[1]]),
            BinaryOp::Div => (DIV, [x[0], x[1]]),
            BinaryOp::Min => (MIN, [x[0], x[1]]),
            BinaryOp::Max => (MAX, [x[0], x[1]]),
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        };
        let (opcode, form) = variant(variants, like, ["xxX", "yyY"]);
        self.program.compute(opcode, form, &x)
    }

    fn float_function(&mut self, op: UnaryOp, x: Operand, like: Value) -> Operand {
        let (size, sign) = (size(like.dtype), 1u64 << (like.dtype.bits() - 1));
        let mut bitwise = |opcode, bits| {
            let bits = self.program.constant(size, &[bits]);
            self.program.compute(opcode, "yyY", &[x, bits])
        };
        let rounding = |mode| (variant(ROUND, like, ["xxxi", "yYi"]), vec![x, x, Immediate(mode)]);
        let ((opcode, form), operands) = match op {
            UnaryOp::Neg => return bitwise(VEX_Vxorps_ymm_ymm_ymmm256, sign),
            UnaryOp::Abs => return bitwise(VEX_Vandps_ymm_ymm_ymmm256, sign - 1),
            UnaryOp::Sqrt => (variant(SQRT, like, ["xxx", "yY"]), vec![x, x]),
            UnaryOp::Round => rounding(0),
            UnaryOp::Floor => rounding(1),
            UnaryOp::Ceil => rounding(2),
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        };
        // The scalar forms have one more operand, for the other lanes.
        self.program.compute(opcode, form, &operands[usize::from(like.lanes > 1)..])
    }

    /// Logic on the bits of a scalar float, done without a trip to the general registers.
    pub(super) fn bits_of_float(&mut self, op: Elementwise, operands: &[Value]) -> Option<Operand> {
        let x = operands[0];
        match op {
            Elementwise::Bitcast(_) if x.dtype.is_float() => Some(self.scalar(x)),
            Elementwise::Bitcast(_) => self.float_bits.get(&x).copied(),
            Elementwise::Binary(op @ (BinaryOp::And | BinaryOp::Or | BinaryOp::Xor)) => {
                let bits = *self.float_bits.get(&x)?;
                let other = match self.scalar(operands[1]) {
                    Immediate(word) => self.program.constant(size(x.dtype), &[word as u64]),
                    _ => *self.float_bits.get(&operands[1])?,
                };
                Some(self.vector_binary(op, [bits, other], x.dtype))
            }
            _ => None,
        }
    }

    pub(super) fn mul_add(&mut self, x: &[Operand], like: Value) -> Operand {
        let [newer, older] = newer_first(x[0], x[1]);
        let (variants, operands) = match x[2] {
            Operand::Constant(_) => (SCALE_AND_ADD, [newer, older, x[2]]),
            _ => (ADD_PRODUCT, [x[2], newer, older]),
        };
        let (opcode, form) = variant(variants, like, ["xxX", "yyY"]);
        self.program.update(opcode, form, &operands)
    }

    pub(super) fn compare_floats(
        &mut self,
        op: CompareOp,
        x: &[Operand],
        like: Value,
        negates: bool,
    ) -> Operand {
        let predicate = match op {
            CompareOp::Eq => 0x0,
            CompareOp::Lt => 0x1,
            CompareOp::Le => 0x2,
            CompareOp::Ne => 0x4,
            CompareOp::Ge => 0xd,
            CompareOp::Gt => 0xe,
        };
        // Flipping this bit of a predicate gives its opposite, for NaN too.
        let predicate = Immediate(predicate ^ if negates { 0x4 } else { 0 });
        let (opcode, form) = variant(COMPARE, like, ["xxXi", "yyYi"]);
        self.program.compute(opcode, form, &[x[0], x[1], predicate])
    }
}
