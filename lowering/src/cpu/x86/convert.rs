//! Conversions between number types. The hardware's take integers as signed.

use iced_x86::Code::*;
use traxis_primitives::DType::{self, F32, F64, I32, U32, U64};
use traxis_primitives::ops::{BinaryOp, CompareOp};

use super::program::Operand::{self, Immediate};
use super::select::{Operands, Selector, size};
use crate::code::Value;

impl Selector<'_> {
    pub(super) fn bitcast_scalar(&mut self, x: Operand, from: DType, to: DType) -> Operand {
        if to.is_float() {
            return self.lowest_lane(x, from);
        }
        let bits =
            if from.is_float() { self.program.compute(VEX_Vmovq_rm64_xmm, "qx", &[x]) } else { x };
        self.extend(bits, to)
    }

    pub(super) fn convert_scalar(&mut self, x: Operand, from: DType, to: DType) -> Operand {
        use BinaryOp::*;
        let scalar = |dtype| Value { id: 0, dtype, lanes: 1 };
        match (from, to) {
            (F32, F64) => self.program.compute(VEX_Vcvtss2sd_xmm_xmm_xmmm32, "xxx", &[x, x]),
            (F64, F32) => self.program.compute(VEX_Vcvtsd2ss_xmm_xmm_xmmm64, "xxx", &[x, x]),
            (F32 | F64, U64) => {
                // A number past the signed range converts to the sign bit alone, and the rest is added.
                let half =
                    self.constant(&[traxis_primitives::Scalar::float(from, 2f64.powi(63))], 1);
                let rest = self.float_op(Sub.into(), &[x, half], scalar(from));
                let [whole, rest] = [x, rest].map(|x| self.convert_scalar(x, from, DType::I64));
                let large = self.binary(Or, [whole, rest], false);
                self.choose([large, whole], |this| {
                    this.compare(CompareOp::Lt, [whole, Immediate(0)], true)
                })
            }
            (F32 | F64, _) => {
                let opcode =
                    if from == F32 { VEX_Vcvttss2si_r64_xmmm32 } else { VEX_Vcvttsd2si_r64_xmmm64 };
                let wide = self.program.compute(opcode, "qX", &[x]);
                self.extend(wide, to)
            }
            (U64, F32 | F64) => {
                // A large number is halved, keeping its last bit for the rounding, and then doubled.
                let halves = [ShiftRight, And].map(|op| self.binary(op, [x, Immediate(1)], false));
                let half = self.binary(Or, halves, false);
                let [small, half] = [x, half].map(|x| self.convert_scalar(x, DType::I64, to));
                let large = self.float_op(Add.into(), &[half, half], scalar(to));
                let is_large = self.binary(ShiftRight, [x, Immediate(63)], true);
                let is_large = self.lowest_lane(is_large, U64);
                self.blend(is_large, [large, small])
            }
            (_, F32 | F64) => {
                let (opcode, zero) = (
                    if to == F32 { VEX_Vcvtsi2ss_xmm_xmm_rm64 } else { VEX_Vcvtsi2sd_xmm_xmm_rm64 },
                    self.program.constant(8, &[0]),
                );
                self.program.compute(opcode, "xxQ", &[zero, x])
            }
            _ => self.extend(x, to),
        }
    }

    /// `None` if it must go lane by lane.
    pub(super) fn convert_vector(&mut self, x: Value, to: DType) -> Option<Operands> {
        let mut plain =
            |opcode| Some(self.each(&[x], |this, x| this.program.compute(opcode, "yY", x)));
        let narrowing = match (x.dtype, to) {
            (I32, F32) => return plain(VEX_Vcvtdq2ps_ymm_ymmm256),
            (F32, I32) => return plain(VEX_Vcvttps2dq_ymm_ymmm256),
            (U32, F32) => {
                return Some(self.each(&[x], |this, y| {
                    this.unsigned_to_floats(y[0], Value { dtype: F32, ..x })
                }));
            }
            (F32, F64) => return Some(self.widen(x, VEX_Vcvtps2pd_ymm_xmmm128)),
            (I32, F64) => return Some(self.widen(x, VEX_Vcvtdq2pd_ymm_xmmm128)),
            (F64, F32) => VEX_Vcvtpd2ps_xmm_ymmm256,
            (F64, I32) => VEX_Vcvttpd2dq_xmm_ymmm256,
            (from, _) if from.is_float() || to.is_float() => return None,
            (from, _) if size(from) == size(to) => return Some(self.operands(x)),
            (I32, _) => return Some(self.widen(x, VEX_Vpmovsxdq_ymm_xmmm128)),
            (U32, _) => return Some(self.widen(x, VEX_Vpmovzxdq_ymm_xmmm128)),
            _ => return Some(self.low_words(&self.operands(x))),
        };
        let halves = self.each(&[x], |this, x| this.program.compute(narrowing, "xY", x));
        let register = |pair: &[Operand]| match *pair {
            [low, high] => self.program.compute(
                VEX_Vinsertf128_ymm_ymm_xmmm128_imm8,
                "yyXi",
                &[low, high, Immediate(1)],
            ),
            _ => pair[0],
        };
        Some(halves.chunks(2).map(register).collect())
    }

    /// Each half of a word converts exactly, so their sum is rounded once.
    fn unsigned_to_floats(&mut self, x: Operand, like: Value) -> Operand {
        let [high, low] = [(BinaryOp::ShiftRight, 16), (BinaryOp::And, 0xffff)].map(|(op, by)| {
            let by = self.program.constant(4, &[by]);
            let half = self.vector_binary(op, [x, by], U32);
            self.program.compute(VEX_Vcvtdq2ps_ymm_ymmm256, "yY", &[half])
        });
        let scale = self.program.constant(4, &[65536f32.to_bits().into()]);
        self.mul_add(&[high, scale, low], like)
    }
}
