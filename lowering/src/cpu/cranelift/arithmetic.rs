//! Selects instructions for the hardware operations of the vector code.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{self, InstBuilder, types};
use smallvec::{SmallVec, smallvec};
use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};

use super::translate::{Registers, Translator, scalar_type, vector_type};
use crate::code::{Op, Value};

impl Translator<'_> {
    pub(super) fn apply(
        &mut self,
        op: Elementwise,
        operands: &[Value],
        result: Value,
    ) -> Registers {
        let dtype = operands[operands.len() - 1].dtype;
        if result.lanes == 1 {
            let x: SmallVec<[_; 3]> = operands.iter().map(|&x| self.scalar(x)).collect();
            return smallvec![self.instruction(op, &x, dtype)];
        }
        self.vectors(op, operands, dtype).unwrap_or_else(|| {
            let lane = |lane| {
                let x: SmallVec<[_; 3]> = operands.iter().map(|&x| self.lane(x, lane)).collect();
                self.instruction(op, &x, dtype)
            };
            let lanes: Vec<_> = (0..result.lanes).map(lane).collect();
            self.pack(&lanes, result.dtype)
        })
    }

    pub(super) fn mul_add(&mut self, operands: [Value; 3]) -> Registers {
        let [x, y, z] = operands.map(|x| self.registers(x));
        let register = |index: usize| {
            if self.has_fma {
                return self.builder.ins().fma(x[index], y[index], z[index]);
            }
            let product = self.builder.ins().fmul(x[index], y[index]);
            self.builder.ins().fadd(product, z[index])
        };
        (0..x.len()).map(register).collect()
    }

    /// `op` on whole registers, unless it must go lane by lane.
    fn vectors(&mut self, op: Elementwise, operands: &[Value], dtype: DType) -> Option<Registers> {
        let mut x: SmallVec<[Registers; 3]> = operands.iter().map(|&x| self.registers(x)).collect();
        let is_wide = dtype.size() == 8;
        match op {
            Elementwise::Convert(to) => return self.convert_vectors(&x[0], dtype, to),
            Elementwise::Binary(BinaryOp::Div | BinaryOp::Rem) if dtype.is_integer() => {
                return None;
            }
            Elementwise::Binary(BinaryOp::ShiftLeft | BinaryOp::ShiftRight) => {
                // Cranelift shifts every lane by one count.
                let count = match *self.definitions[operands[1].id as usize]? {
                    Op::Constant(count) => {
                        self.builder.ins().iconst(types::I32, count.bits() as i64)
                    }
                    Op::Splat(count) => self.scalar(count),
                    _ => return None,
                };
                x[1].fill(count);
            }
            Elementwise::Select if is_wide => {
                let halves =
                    x[0].iter().flat_map(|&mask| [(mask, [0, 0, 1, 1]), (mask, [2, 2, 3, 3])]);
                x[0] = halves
                    .map(|(mask, words)| self.shuffle([mask; 2], words, types::I64X2))
                    .collect();
            }
            Elementwise::Unary(UnaryOp::Not) => {
                if let Some(Op::Apply(Elementwise::Compare(op), compared)) =
                    self.definitions[operands[0].id as usize]
                    && compared[0].dtype == DType::F32
                    && self.has_blend
                {
                    // x86 has the negated float comparisons too.
                    let pairs =
                        self.registers(compared[0]).into_iter().zip(self.registers(compared[1]));
                    let condition = float_condition(*op).complement();
                    return Some(
                        pairs.map(|(x, y)| self.builder.ins().fcmp(condition, x, y)).collect(),
                    );
                }
            }
            _ => {}
        }
        let register = |index| {
            self.instruction(op, &x.iter().map(|x| x[index]).collect::<SmallVec<[_; 3]>>(), dtype)
        };
        let results: Registers = (0..x[0].len()).map(register).collect();
        Some(match op {
            Elementwise::Compare(_) if is_wide => self.low_words(&results),
            _ => results,
        })
    }

    /// The low 32 bits of each 64-bit lane.
    fn low_words(&mut self, x: &[ir::Value]) -> Registers {
        x.chunks(2)
            .map(|pair| self.shuffle([pair[0], pair[1]], [0, 2, 4, 6], types::I32X4))
            .collect()
    }

    fn convert_vectors(&mut self, x: &[ir::Value], from: DType, to: DType) -> Option<Registers> {
        let mut results = Registers::new();
        match (from.size(), to.size()) {
            (8, 8) if from.is_integer() && to.is_integer() => results.extend_from_slice(x),
            (4, 4) => results.extend(x.iter().map(|&x| self.convert(x, from, to))),
            (8, 4) if from.is_integer() && to.is_integer() => results = self.low_words(x),
            (8, 4) if (from, to) == (DType::F64, DType::F32) => {
                for pair in x.chunks(2) {
                    let halves = [pair[0], pair[1]].map(|x| self.builder.ins().fvdemote(x));
                    results.push(self.shuffle(halves, [0, 1, 4, 5], types::F32X4));
                }
            }
            (4, 8) if from.is_float() == to.is_float() => {
                for &x in x {
                    for half in [x, self.shuffle([x; 2], [2, 3, 2, 3], vector_type(from))] {
                        results.push(match from {
                            DType::F32 => self.builder.ins().fvpromote_low(half),
                            DType::I32 => self.builder.ins().swiden_low(half),
                            _ => self.builder.ins().uwiden_low(half),
                        });
                    }
                }
            }
            _ => return None,
        }
        Some(results)
    }

    fn is_vector(&self, x: ir::Value) -> bool {
        self.builder.func.dfg.value_type(x).is_vector()
    }

    /// The type of a register like `x` that holds `dtype`.
    fn type_like(&self, x: ir::Value, dtype: DType) -> ir::Type {
        if self.is_vector(x) { vector_type(dtype) } else { scalar_type(dtype) }
    }

    /// `op` on one register of each operand.
    fn instruction(&mut self, op: Elementwise, x: &[ir::Value], dtype: DType) -> ir::Value {
        let is_vector = self.is_vector(x[0]);
        match op {
            Elementwise::Unary(op) => self.unary(op, x[0], dtype),
            Elementwise::Binary(op) if dtype.is_float() => self.float_binary(op, x[0], x[1]),
            Elementwise::Binary(op) => self.integer_binary(op, x[0], x[1], dtype.is_signed()),
            Elementwise::Compare(op) if dtype.is_float() => {
                self.builder.ins().fcmp(float_condition(op), x[0], x[1])
            }
            Elementwise::Compare(op) => {
                let signed = integer_condition(op);
                self.builder.ins().icmp(
                    if dtype.is_signed() { signed } else { signed.unsigned() },
                    x[0],
                    x[1],
                )
            }
            Elementwise::Select if is_vector && self.has_blend => {
                let ty = vector_type(dtype);
                let [mask, a, b] = [x[0], x[1], x[2]].map(|x| self.bitcast(x, ty.as_truthy()));
                let blended = self.builder.ins().blendv(mask, a, b);
                self.bitcast(blended, ty)
            }
            Elementwise::Select => self.select(x[0], x[1], x[2]),
            Elementwise::MulAdd => unreachable!("it is `Op::MulAdd`"),
            Elementwise::Convert(to) => self.convert(x[0], dtype, to),
            Elementwise::Bitcast(to) => self.bitcast(x[0], self.type_like(x[0], to)),
        }
    }

    fn select(&mut self, condition: ir::Value, x: ir::Value, y: ir::Value) -> ir::Value {
        if !self.is_vector(x) {
            return self.builder.ins().select(condition, x, y);
        }
        let mask = self.bitcast(condition, self.builder.func.dfg.value_type(x));
        self.builder.ins().bitselect(mask, x, y)
    }

    fn unary(&mut self, op: UnaryOp, x: ir::Value, dtype: DType) -> ir::Value {
        let is_byte = dtype == DType::Bool && !self.is_vector(x);
        let ins = self.builder.ins();
        match op {
            UnaryOp::Neg if dtype.is_float() => ins.fneg(x),
            UnaryOp::Neg => ins.ineg(x),
            UnaryOp::Abs if dtype.is_float() => ins.fabs(x),
            UnaryOp::Abs => ins.iabs(x),
            UnaryOp::Not if is_byte => ins.bxor_imm_u(x, 1),
            UnaryOp::Not => ins.bnot(x),
            UnaryOp::Floor => ins.floor(x),
            UnaryOp::Ceil => ins.ceil(x),
            UnaryOp::Round => ins.nearest(x),
            UnaryOp::Sqrt => ins.sqrt(x),
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        }
    }

    fn float_binary(&mut self, op: BinaryOp, x: ir::Value, y: ir::Value) -> ir::Value {
        let ins = self.builder.ins();
        // These two forms of `select` become one instruction on x86.
        let takes_first = match op {
            BinaryOp::Add => return ins.fadd(x, y),
            BinaryOp::Sub => return ins.fsub(x, y),
            BinaryOp::Mul => return ins.fmul(x, y),
            BinaryOp::Div => return ins.fdiv(x, y),
            BinaryOp::Min => ins.fcmp(FloatCC::LessThan, x, y),
            BinaryOp::Max => ins.fcmp(FloatCC::LessThan, y, x),
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        };
        self.select(takes_first, x, y)
    }

    fn integer_binary(
        &mut self,
        op: BinaryOp,
        x: ir::Value,
        y: ir::Value,
        is_signed: bool,
    ) -> ir::Value {
        let ins = self.builder.ins();
        match (op, is_signed) {
            (BinaryOp::Add, _) => ins.iadd(x, y),
            (BinaryOp::Sub, _) => ins.isub(x, y),
            (BinaryOp::Mul, _) => ins.imul(x, y),
            (BinaryOp::Div, true) => ins.sdiv(x, y),
            (BinaryOp::Div, false) => ins.udiv(x, y),
            (BinaryOp::Rem, true) => ins.srem(x, y),
            (BinaryOp::Rem, false) => ins.urem(x, y),
            (BinaryOp::Min, true) => ins.smin(x, y),
            (BinaryOp::Min, false) => ins.umin(x, y),
            (BinaryOp::Max, true) => ins.smax(x, y),
            (BinaryOp::Max, false) => ins.umax(x, y),
            (BinaryOp::And, _) => ins.band(x, y),
            (BinaryOp::Or, _) => ins.bor(x, y),
            (BinaryOp::Xor, _) => ins.bxor(x, y),
            (BinaryOp::ShiftLeft, _) => ins.ishl(x, y),
            (BinaryOp::ShiftRight, true) => ins.sshr(x, y),
            (BinaryOp::ShiftRight, false) => ins.ushr(x, y),
            _ => unreachable!("{op:?} is expanded before instructions are selected"),
        }
    }

    fn convert(&mut self, x: ir::Value, from: DType, to: DType) -> ir::Value {
        let ty = self.type_like(x, to);
        let (ins, widens) = (self.builder.ins(), to.size() > from.size());
        match (from.is_float(), to.is_float()) {
            (true, true) if widens => ins.fpromote(ty, x),
            (true, true) => ins.fdemote(ty, x),
            (true, false) if to.is_signed() => ins.fcvt_to_sint_sat(ty, x),
            (true, false) => ins.fcvt_to_uint_sat(ty, x),
            (false, true) if from.is_signed() => ins.fcvt_from_sint(ty, x),
            (false, true) => ins.fcvt_from_uint(ty, x),
            (false, false) if from.size() == to.size() => x,
            (false, false) if !widens => ins.ireduce(ty, x),
            (false, false) if from.is_signed() => ins.sextend(ty, x),
            (false, false) => ins.uextend(ty, x),
        }
    }
}

fn float_condition(op: CompareOp) -> FloatCC {
    match op {
        CompareOp::Eq => FloatCC::Equal,
        CompareOp::Ne => FloatCC::NotEqual,
        CompareOp::Lt => FloatCC::LessThan,
        CompareOp::Le => FloatCC::LessThanOrEqual,
        CompareOp::Gt => FloatCC::GreaterThan,
        CompareOp::Ge => FloatCC::GreaterThanOrEqual,
    }
}

fn integer_condition(op: CompareOp) -> IntCC {
    match op {
        CompareOp::Eq => IntCC::Equal,
        CompareOp::Ne => IntCC::NotEqual,
        CompareOp::Lt => IntCC::SignedLessThan,
        CompareOp::Le => IntCC::SignedLessThanOrEqual,
        CompareOp::Gt => IntCC::SignedGreaterThan,
        CompareOp::Ge => IntCC::SignedGreaterThanOrEqual,
    }
}
