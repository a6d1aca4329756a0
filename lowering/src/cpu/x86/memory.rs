//! Loads and stores, which widen and narrow the small integer types.

use iced_x86::Code::*;
use traxis_primitives::DType::{self, *};
use traxis_primitives::ops::{BinaryOp, Elementwise};

use super::program::Operand::{self, Immediate};
use super::program::{Kind, Place};
use super::select::{Operands, Selector, per_register};
use crate::code::{Address, Memory, Op, Value};

impl Selector<'_> {
    /// The element `lane` places after `address`.
    pub(super) fn place(&mut self, address: Address, lane: usize) -> Operand {
        let (base, start) = match address.memory {
            Memory::Buffer(index) => (Some(self.buffers[index]), 0),
            Memory::Local(index) => (None, self.locals[index] as i64),
        };
        let (mut index, mut offset) = (address.index, address.offset + lane as i64);
        while let Some(Op::Apply(Elementwise::Binary(BinaryOp::Add), terms)) =
            self.definition(index)
            && let Immediate(term) = self.scalar(terms[1])
        {
            (index, offset) = (terms[0], offset.wrapping_add(term));
        }
        let size = address.dtype.size() as i64;
        let near = |offset: i64| i32::try_from(offset.checked_mul(size)?.checked_add(start)?).ok();
        let (index, displacement) = match (self.scalar(index), near(offset)) {
            (Immediate(index), _) if let Some(displacement) = near(offset.wrapping_add(index)) => {
                (None, displacement)
            }
            (index, Some(displacement)) => (Some(index), displacement),
            (index, None) => {
                (Some(self.binary(BinaryOp::Add, [index, Immediate(offset)], true)), start as i32)
            }
        };
        let index = index.map(|index| (self.program.in_register(index), size as u32));
        Operand::Memory(Place { base, index, displacement })
    }

    /// Where `op` reads a whole lane that never changes, if it does.
    pub(super) fn place_of_input(&mut self, op: &Op) -> Option<Operand> {
        let &Op::Load(address @ Address { memory: Memory::Buffer(buffer), .. }) = op else {
            return None;
        };
        (buffer < self.inputs && address.dtype.size() >= 4).then(|| self.place(address, 0))
    }

    pub(super) fn load_scalar(&mut self, place: Operand, dtype: DType) -> Operand {
        let (opcode, form) = match dtype {
            F32 => (VEX_Vmovss_xmm_m32, "xX"),
            F64 => (VEX_Vmovsd_xmm_m64, "xX"),
            I8 => (Movsx_r64_rm8, "qB"),
            U8 => (Movzx_r32_rm8, "dB"),
            I16 => (Movsx_r64_rm16, "qW"),
            U16 => (Movzx_r32_rm16, "dW"),
            I32 | U32 => return self.extend(place, dtype),
            _ => (Mov_r64_rm64, "qQ"),
        };
        self.program.compute(opcode, form, &[place])
    }

    pub(super) fn load(&mut self, address: Address, result: Value) -> Operands {
        let count = per_register(result);
        let (half, whole) = match address.dtype {
            I8 => (VEX_Vpmovsxbd_xmm_xmmm32, VEX_Vpmovsxbd_ymm_xmmm64),
            U8 => (VEX_Vpmovzxbd_xmm_xmmm32, VEX_Vpmovzxbd_ymm_xmmm64),
            I16 => (VEX_Vpmovsxwd_xmm_xmmm64, VEX_Vpmovsxwd_ymm_xmmm128),
            U16 => (VEX_Vpmovzxwd_xmm_xmmm64, VEX_Vpmovzxwd_ymm_xmmm128),
            _ => (VEX_Vmovups_xmm_xmmm128, VEX_Vmovups_ymm_ymmm256),
        };
        let register = |lane| match (self.place(address, lane), count, result.dtype.size()) {
            (place, 1, _) => self.load_scalar(place, address.dtype),
            (place, 4, 4) => self.program.compute(half, "xX", &[place]),
            (place, ..) => self.program.compute(whole, "yY", &[place]),
        };
        (0..result.lanes).step_by(count).map(register).collect()
    }

    pub(super) fn store(&mut self, address: Address, value: Value) {
        let (size, count) = (address.dtype.size(), per_register(value));
        let (opcode, form) = match (count > 1 || value.dtype.is_float(), size * count) {
            (false, 1) => (Mov_rm8_r8, "Bb"),
            (false, 2) => (Mov_rm16_r16, "Ww"),
            (false, 4) => (Mov_rm32_r32, "Dd"),
            (false, _) => (Mov_rm64_r64, "Qq"),
            (true, 4) => (VEX_Vmovss_m32_xmm, "Xx"),
            (true, 8) => (VEX_Vmovsd_m64_xmm, "Xx"),
            (true, 16) => (VEX_Vmovups_xmmm128_xmm, "Xx"),
            (true, _) if address.is_streamed => {
                self.has_streamed = true;
                (VEX_Vmovntps_m256_ymm, "Yy")
            }
            (true, _) => (VEX_Vmovups_ymmm256_ymm, "Yy"),
        };
        let [to_pairs, to_bytes] = match address.dtype.is_signed() {
            true => [VEX_Vpackssdw_xmm_xmm_xmmm128, VEX_Vpacksswb_xmm_xmm_xmmm128],
            false => [VEX_Vpackusdw_xmm_xmm_xmmm128, VEX_Vpackuswb_xmm_xmm_xmmm128],
        };
        for (index, mut x) in self.operands(value).into_iter().enumerate() {
            // Every lane is in the narrow type's range, so saturation changes none.
            if count > 1 && size < 4 {
                let upper = self.upper_half(x);
                x = self.program.compute(to_pairs, "xxx", &[x, upper]);
            }
            if count > 1 && size < 2 {
                x = self.program.compute(to_bytes, "xxx", &[x, x]);
            }
            let place = self.place(address, index * count);
            self.program.perform(Kind::Store, opcode, form, &[place, x]);
        }
    }
}
