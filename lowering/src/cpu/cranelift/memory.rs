//! Loads and stores, which widen and narrow the small integer types.

use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, types};

use super::translate::{Registers, Translator, scalar_type, vector_type};
use crate::code::{Address, Memory, Value};

const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

impl Translator<'_> {
    /// A pointer and a displacement for the element `lane` places after `address`.
    fn locate(&mut self, address: Address, lane: usize) -> (ir::Value, i32) {
        let base = match address.memory {
            Memory::Buffer(index) => self.buffers[index],
            Memory::Local(index) => self.locals[index],
        };
        let (size, index) = (address.dtype.size(), self.scalar(address.index));
        let bytes = self.builder.ins().ishl_imm_u(index, i64::from(size.ilog2()));
        let pointer = self.builder.ins().iadd(base, bytes);
        let displacement = (address.offset + lane as i64) * size as i64;
        match i32::try_from(displacement) {
            Ok(displacement) => (pointer, displacement),
            Err(_) => (self.builder.ins().iadd_imm_s(pointer, displacement), 0),
        }
    }

    pub(super) fn load(&mut self, address: Address, result: Value) -> Registers {
        let (size, is_signed) = (address.dtype.size(), address.dtype.is_signed());
        let count = (vector_type(result.dtype).lane_count() as usize).min(result.lanes);
        let register = |lane| {
            let (pointer, displacement) = self.locate(address, lane);
            let mut load = |ty| self.builder.ins().load(ty, FLAGS, pointer, displacement);
            match (count, size) {
                (1, 4..) => load(scalar_type(address.dtype)),
                (_, 4..) => load(vector_type(address.dtype)),
                (1, _) => {
                    let narrow = load(scalar_type(address.dtype));
                    let ins = self.builder.ins();
                    if is_signed {
                        ins.sextend(types::I32, narrow)
                    } else {
                        ins.uextend(types::I32, narrow)
                    }
                }
                _ => {
                    let word = if size == 1 { types::I32X4 } else { types::I64X2 };
                    let packed = load(word.lane_type());
                    let packed = self.builder.ins().scalar_to_vector(word, packed);
                    let narrow = self.bitcast(packed, vector_type(address.dtype));
                    (size..3).fold(narrow, |x, _| match is_signed {
                        true => self.builder.ins().swiden_low(x),
                        false => self.builder.ins().uwiden_low(x),
                    })
                }
            }
        };
        (0..result.lanes).step_by(count).map(register).collect()
    }

    pub(super) fn store(&mut self, address: Address, value: Value) {
        let (size, registers) = (address.dtype.size(), self.registers(value));
        let count = value.lanes / registers.len();
        for (index, mut x) in registers.into_iter().enumerate() {
            if size < 4 && count == 1 {
                x = self.builder.ins().ireduce(scalar_type(address.dtype), x);
            } else if size < 4 {
                // Every lane is in the narrow type's range, so saturation changes none.
                let narrow = (size..3).fold(x, |x, _| match address.dtype.is_signed() {
                    true => self.builder.ins().snarrow(x, x),
                    false => self.builder.ins().unarrow(x, x),
                });
                let words =
                    self.bitcast(narrow, if size == 1 { types::I32X4 } else { types::I64X2 });
                x = self.builder.ins().extractlane(words, 0);
            }
            let (pointer, displacement) = self.locate(address, index * count);
            self.builder.ins().store(FLAGS, x, pointer, displacement);
        }
    }
}
