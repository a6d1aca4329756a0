//! Translates statements, and moves values between scalars and vectors.

use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    self, BlockArg, Endianness, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Type,
    types,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::FunctionBuilder;
use smallvec::{SmallVec, smallvec};
use traxis_primitives::{DType, Scalar};

use crate::code::{Carried, Code, Input, Loop, Op, Statement, Value};
use crate::cpu::function::Buffers;
use crate::cpu::packing::{self, Packing};

/// The registers that hold one value, lowest lanes first.
pub(super) type Registers = SmallVec<[ir::Value; 4]>;

pub(super) struct Translator<'a> {
    pub builder: FunctionBuilder<'a>,
    /// Whether x86's own blend instruction is available.
    pub has_blend: bool,
    pub has_fma: bool,
    /// The start of each buffer, then of each local.
    pub buffers: Vec<ir::Value>,
    pub locals: Vec<ir::Value>,
    parameters: Vec<ir::Value>,
    registers: Vec<Registers>,
    pub definitions: Vec<Option<&'a Op>>,
}

/// The type of one number. A bool is a byte.
pub(super) fn scalar_type(dtype: DType) -> Type {
    match dtype {
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        _ => Type::int_with_byte_size(dtype.size() as u16).expect("a size of 1, 2, 4 or 8"),
    }
}

/// The type of a full register. Bools are masks of 32 bits.
pub(super) fn vector_type(dtype: DType) -> Type {
    let lane = if dtype == DType::Bool { types::I32 } else { scalar_type(dtype) };
    lane.by(16 / lane.bytes()).expect("a 128-bit vector")
}

fn register_types(value: Value) -> impl Iterator<Item = Type> {
    let ty = if value.lanes == 1 { scalar_type(value.dtype) } else { vector_type(value.dtype) };
    std::iter::repeat_n(ty, value.lanes / ty.lane_count() as usize)
}

pub(super) fn translate<'a>(
    mut builder: FunctionBuilder<'a>,
    isa: &dyn TargetIsa,
    code: &'a Code,
    buffers: Buffers,
) {
    let block = builder.create_block();
    builder.append_block_params_for_function_params(block);
    builder.switch_to_block(block);
    let parameters = builder.block_params(block).to_vec();
    let word = |index: usize| {
        builder.ins().load(types::I64, MemFlagsData::trusted(), parameters[0], 8 * index as i32)
    };
    let buffers = (0..buffers.count).map(word).collect();
    let local = |&(dtype, length): &(DType, usize)| {
        let slot =
            StackSlotData::new(StackSlotKind::ExplicitSlot, (dtype.size() * length) as u32, 4);
        let slot = builder.create_sized_stack_slot(slot);
        builder.ins().stack_addr(types::I64, slot, 0)
    };
    let locals = code.locals.iter().map(local).collect();
    let mut translator = Translator {
        builder,
        has_blend: isa.has_blendv_lowering(types::I32X4),
        has_fma: isa.has_native_fma(),
        buffers,
        locals,
        parameters,
        registers: vec![smallvec![]; code.values],
        definitions: vec![None; code.values],
    };
    translator.statements(&code.body);
    translator.builder.ins().return_(&[]);
    translator.builder.seal_all_blocks();
    translator.builder.finalize(isa.frontend_config());
}

impl<'a> Translator<'a> {
    pub fn registers(&self, value: Value) -> Registers {
        self.registers[value.id as usize].clone()
    }

    pub fn scalar(&self, value: Value) -> ir::Value {
        self.registers[value.id as usize][0]
    }

    fn statements(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            match statement {
                Statement::Let(value, op) => {
                    self.registers[value.id as usize] = self.op(*value, op);
                    self.definitions[value.id as usize] = Some(op);
                }
                Statement::Store(address, value) => self.store(*address, *value),
                // Cranelift has no such instruction.
                Statement::Prefetch(_) => {}
                Statement::Loop(repeat) => self.repeat(repeat),
                Statement::If(condition, body) => {
                    let (then, after) = (self.builder.create_block(), self.builder.create_block());
                    let condition = self.scalar(*condition);
                    self.builder.ins().brif(condition, then, &[], after, &[]);
                    self.builder.switch_to_block(then);
                    self.statements(body);
                    self.builder.ins().jump(after, &[]);
                    self.builder.switch_to_block(after);
                }
                Statement::Barrier | Statement::Increment(_) => {
                    unreachable!("the CPU has no workgroups")
                }
            }
        }
    }

    fn repeat(&mut self, repeat: &'a Loop) {
        let (body, after) = (self.builder.create_block(), self.builder.create_block());
        for carried in &repeat.carried {
            for (block, value) in [(body, carried.current), (after, carried.result)] {
                let parameters =
                    register_types(value).map(|ty| self.builder.append_block_param(block, ty));
                self.registers[value.id as usize] = parameters.collect();
            }
        }
        let branch = |this: &mut Self, condition: Value, state: fn(&Carried) -> Value| {
            let registers =
                repeat.carried.iter().flat_map(|carried| this.registers(state(carried)));
            let (state, condition): (Vec<BlockArg>, _) =
                (registers.map(Into::into).collect(), this.scalar(condition));
            this.builder.ins().brif(condition, body, &state, after, &state);
        };
        branch(self, repeat.enter, |carried| carried.initial);
        self.builder.switch_to_block(body);
        self.statements(&repeat.body);
        branch(self, repeat.again, |carried| carried.next);
        self.builder.switch_to_block(after);
    }

    fn op(&mut self, result: Value, op: &Op) -> Registers {
        match op {
            Op::Constant(scalar) => self.constants(&vec![*scalar; result.lanes]),
            Op::Input(Input::FirstTask) => smallvec![self.parameters[1]],
            Op::Input(Input::EndTask) => smallvec![self.parameters[2]],
            Op::Input(Input::Argument(index)) => {
                let (words, offset) = (self.parameters[0], 8 * (self.buffers.len() + index) as i32);
                smallvec![self.builder.ins().load(
                    scalar_type(result.dtype),
                    MemFlagsData::trusted(),
                    words,
                    offset
                )]
            }
            Op::Splat(x) => {
                let lane = self.in_lane(self.scalar(*x), x.dtype);
                let register = self.builder.ins().splat(vector_type(x.dtype), lane);
                register_types(result).map(|_| register).collect()
            }
            Op::Pack(lanes) => self.pack_values(lanes),
            Op::Lane(x, lane) => smallvec![self.lane(*x, *lane)],
            Op::Apply(op, operands) => self.apply(*op, operands, result),
            Op::MulAdd(operands) => self.mul_add(*operands),
            Op::Any(x) => {
                let all =
                    self.registers(*x).into_iter().reduce(|x, y| self.builder.ins().bor(x, y));
                smallvec![self.builder.ins().vany_true(all.expect("a register or more"))]
            }
            Op::Load(address) => self.load(*address, result),
            Op::Input(_) | Op::Shuffle(..) => unreachable!("only GPU code has {op:?}"),
        }
    }

    fn constants(&mut self, lanes: &[Scalar]) -> Registers {
        let dtype = lanes[0].dtype();
        if let [scalar] = lanes {
            let (ins, bits) = (self.builder.ins(), scalar.bits());
            return smallvec![match dtype {
                DType::F32 => ins.f32const(Ieee32::with_bits(bits as u32)),
                DType::F64 => ins.f64const(Ieee64::with_bits(bits)),
                _ => ins.iconst(scalar_type(dtype), bits as i64),
            }];
        }
        let ty = vector_type(dtype);
        let bytes = |scalar: &Scalar| {
            let bits =
                if dtype == DType::Bool { scalar.bits().wrapping_neg() } else { scalar.bits() };
            bits.to_le_bytes().into_iter().take(ty.lane_type().bytes() as usize)
        };
        let register = |lanes: &[Scalar]| {
            let handle =
                self.builder.func.dfg.constants.insert(lanes.iter().flat_map(bytes).collect());
            self.builder.ins().vconst(ty, handle)
        };
        lanes.chunks(ty.lane_count() as usize).map(register).collect()
    }

    fn in_lane(&mut self, x: ir::Value, dtype: DType) -> ir::Value {
        if dtype == DType::Bool { self.builder.ins().bmask(types::I32, x) } else { x }
    }

    pub fn lane(&mut self, x: Value, lane: usize) -> ir::Value {
        let count = vector_type(x.dtype).lane_count() as usize;
        let register = self.registers(x)[lane / count];
        let value = self.builder.ins().extractlane(register, (lane % count) as u8);
        if x.dtype != DType::Bool {
            return value;
        }
        let byte = self.builder.ins().ireduce(types::I8, value);
        self.builder.ins().band_imm_u(byte, 1)
    }

    pub fn pack(&mut self, lanes: &[ir::Value], dtype: DType) -> Registers {
        let ty = vector_type(dtype);
        let register = |lanes: &[ir::Value]| {
            let first = self.in_lane(lanes[0], dtype);
            let first = self.builder.ins().scalar_to_vector(ty, first);
            (1..).zip(&lanes[1..]).fold(first, |vector, (index, &lane): (u8, _)| {
                let lane = self.in_lane(lane, dtype);
                self.builder.ins().insertlane(vector, lane, index)
            })
        };
        lanes.chunks(ty.lane_count() as usize).map(register).collect()
    }

    fn pack_values(&mut self, lanes: &[Value]) -> Registers {
        let ty = vector_type(lanes[0].dtype);
        let count = ty.lane_count() as usize;
        let register = |lanes: &[Value]| match Packing::of(lanes, |x| {
            self.definitions[x.id as usize]
        }) {
            Packing::Constants(constants) => self.constants(&constants)[0],
            Packing::Run(source, first) => self.registers(source)[first / count],
            Packing::Shuffle(sources) => {
                let quads = [0, 1, 2, 3].map(|at| self.registers(sources[at].0)[sources[at].1 / 4]);
                let places = [0, 1, 2, 3].map(|at| sources[at].1);
                packing::gather(quads, places, |pair, words| self.shuffle(pair, words, ty))
            }
            Packing::Other => self
                .pack(&lanes.iter().map(|&x| self.scalar(x)).collect::<Vec<_>>(), lanes[0].dtype)
                [0],
        };
        lanes.chunks(count).map(register).collect()
    }

    pub fn bitcast(&mut self, x: ir::Value, ty: Type) -> ir::Value {
        if self.builder.func.dfg.value_type(x) == ty {
            return x;
        }
        self.builder.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), x)
    }

    /// The vector of type `ty` made of four of the eight 32-bit words of `x` and `y`.
    pub fn shuffle(&mut self, [x, y]: [ir::Value; 2], words: [u8; 4], ty: Type) -> ir::Value {
        let bytes = words.iter().flat_map(|word| (0..4).map(move |byte| 4 * word + byte)).collect();
        let mask = self.builder.func.dfg.immediates.push(bytes);
        let (x, y) = (self.bitcast(x, types::I8X16), self.bitcast(y, types::I8X16));
        let shuffled = self.builder.ins().shuffle(x, y, mask);
        self.bitcast(shuffled, ty)
    }
}
