//! Walks the vector code: its statements, its loops, and which family takes each operation.

use iced_x86::Code::*;
use regalloc2::{self as ra, PReg, RegClass, VReg};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use traxis_primitives::DType;
use traxis_primitives::ops::Elementwise;

use super::masks::Masks;
use super::program::{Instruction, Kind, Operand, Place, Program, RDX, WIDTH};
use crate::code::{Carried, Code, Input, Loop, Op, Statement, Value};
use crate::cpu::function::Buffers;

/// What holds one value, lowest lanes first.
pub(super) type Operands = SmallVec<[Operand; 2]>;

pub(super) struct Selector<'a> {
    pub program: Program,
    /// How many of the buffers are inputs.
    pub inputs: usize,
    /// The start of each buffer, and the offset of each local in the frame.
    pub buffers: Vec<VReg>,
    pub locals: Vec<usize>,
    parameters: [VReg; 3],
    operands: Vec<Operands>,
    definitions: Vec<Option<&'a Op>>,
    /// For some bools, a second form.
    pub masks: FxHashMap<Value, Masks>,
    /// For scalar integers that are the bits of a float, those bits in a vector register.
    pub float_bits: FxHashMap<Value, Operand>,
    /// The shuffles that the open block has made, which several lanes or columns share.
    pub shuffles: FxHashMap<(iced_x86::Code, SmallVec<[Operand; 3]>), Operand>,
    pub has_streamed: bool,
}

/// The bytes of one lane.
pub(super) fn size(dtype: DType) -> usize {
    dtype.size().max(4)
}

/// The lanes of `value` that one register holds.
pub(super) fn per_register(value: Value) -> usize {
    value.lanes.min(WIDTH / size(value.dtype))
}

pub(super) fn select(code: &Code, buffers: Buffers) -> Program {
    let mut program = Program::default();
    program.open(Vec::new());
    let parameters = [(); 3].map(|()| program.register(RegClass::Int));
    let (rdi, rsi) = (PReg::new(7, RegClass::Int), PReg::new(6, RegClass::Int));
    let given = [0, 1, 2].map(|at| ra::Operand::reg_fixed_def(parameters[at], [rdi, rsi, RDX][at]));
    program.instructions.push(Instruction::new(Kind::Enter, Nopd, &given));
    let local = |&(dtype, length): &(DType, usize)| {
        let end = (program.frame + dtype.size() * length).next_multiple_of(WIDTH);
        std::mem::replace(&mut program.frame, end)
    };
    let mut selector = Selector {
        locals: code.locals.iter().map(local).collect(),
        program,
        inputs: buffers.inputs,
        buffers: Vec::new(),
        parameters,
        operands: vec![smallvec![]; code.values],
        definitions: vec![None; code.values],
        masks: FxHashMap::default(),
        float_bits: FxHashMap::default(),
        shuffles: FxHashMap::default(),
        has_streamed: false,
    };
    for buffer in 0..buffers.count {
        let start = selector.load_scalar(selector.word(buffer), DType::U64);
        selector.buffers.push(selector.program.in_register(start));
    }
    selector.statements(&code.body);
    if selector.has_streamed {
        // Nothing else orders such stores before the word that a task is done.
        selector.program.perform(Kind::Store, Sfence, "", &[]);
    }
    selector.program.close(Kind::Return, Retnq, &[]);
    selector.program.prune();
    selector.program
}

impl<'a> Selector<'a> {
    pub fn operands(&self, value: Value) -> Operands {
        self.operands[value.id as usize].clone()
    }

    pub fn scalar(&self, value: Value) -> Operand {
        self.operands[value.id as usize][0]
    }

    pub fn definition(&self, value: Value) -> Option<&'a Op> {
        self.definitions[value.id as usize]
    }

    fn word(&self, index: usize) -> Operand {
        Operand::Memory(Place {
            base: Some(self.parameters[0]),
            index: None,
            displacement: 8 * index as i32,
        })
    }

    fn statements(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            match statement {
                Statement::Let(value, op) => {
                    self.operands[value.id as usize] = self.op(*value, op);
                    self.definitions[value.id as usize] = Some(op);
                }
                Statement::Store(address, value) => self.store(*address, *value),
                Statement::Prefetch(address) => {
                    let place = self.place(*address, 0);
                    self.program.perform(Kind::Store, Prefetcht0_m8, "B", &[place]);
                }
                Statement::Loop(repeat) => self.repeat(repeat),
                Statement::If(condition, body) => {
                    let [taken, skipped] = self.branch(*condition, &[], &[]);
                    self.join(&[taken], Vec::new());
                    self.statements(body);
                    let done = self.program.close(Kind::Jump, Nopd, &[]);
                    self.join(&[done, skipped], Vec::new());
                }
                Statement::Barrier | Statement::Increment(_) => {
                    unreachable!("the CPU has no workgroups")
                }
            }
        }
    }

    /// Opens the block that these jump to.
    fn join(&mut self, jumps: &[usize], parameters: Vec<VReg>) -> usize {
        self.shuffles.clear();
        let block = self.program.open(parameters);
        jumps.iter().for_each(|&jump| self.program.link(jump, block));
        block
    }

    /// Ends the block with a test. Each way has a block of its own, where the allocator can put
    /// moves, and which jumps on with these arguments.
    fn branch(
        &mut self,
        condition: Value,
        if_true: &[Operand],
        if_false: &[Operand],
    ) -> [usize; 2] {
        let condition = self.test(condition);
        let test =
            self.program.close(Kind::Branch(condition.negated().jump()), condition.jump(), &[]);
        [if_true, if_false].map(|arguments| {
            self.join(&[test], Vec::new());
            self.program.close(Kind::Jump, Nopd, arguments)
        })
    }

    /// Gives each of these a new register, and returns them all.
    fn parameters(&mut self, values: impl Iterator<Item = Value>) -> Vec<VReg> {
        let mut all = Vec::new();
        for value in values {
            let class = if value.lanes > 1 || value.dtype.is_float() {
                RegClass::Float
            } else {
                RegClass::Int
            };
            let first = all.len();
            all.extend(
                (0..value.lanes / per_register(value)).map(|_| self.program.register(class)),
            );
            self.operands[value.id as usize] =
                all[first..].iter().map(|&x| Operand::Register(x)).collect();
        }
        all
    }

    fn repeat(&mut self, repeat: &'a Loop) {
        let branch = |this: &mut Self, condition, part: fn(&Carried) -> Value| {
            let state: Vec<_> =
                repeat.carried.iter().flat_map(|x| this.operands(part(x))).collect();
            this.branch(condition, &state, &state)
        };
        let [entered, skipped] = branch(self, repeat.enter, |x| x.initial);
        self.program.depth += 1;
        let current = self.parameters(repeat.carried.iter().map(|x| x.current));
        let body = self.join(&[entered], current);
        self.statements(&repeat.body);
        let [again, done] = branch(self, repeat.again, |x| x.next);
        self.program.link(again, body);
        self.program.depth -= 1;
        let results = self.parameters(repeat.carried.iter().map(|x| x.result));
        self.join(&[done, skipped], results);
    }

    fn op(&mut self, result: Value, op: &Op) -> Operands {
        match op {
            Op::Constant(scalar) => {
                smallvec![self.constant(&[*scalar], result.lanes); result.lanes / per_register(result)]
            }
            Op::Input(Input::FirstTask) => smallvec![Operand::Register(self.parameters[1])],
            Op::Input(Input::EndTask) => smallvec![Operand::Register(self.parameters[2])],
            Op::Input(Input::Argument(index)) => {
                smallvec![self.load_scalar(self.word(self.buffers.len() + index), result.dtype)]
            }
            Op::Splat(x) => smallvec![self.broadcast(*x); result.lanes / per_register(result)],
            Op::Pack(lanes) => {
                lanes.chunks(per_register(result)).map(|lanes| self.pack(lanes)).collect()
            }
            Op::Lane(x, lane) => smallvec![self.lane(*x, *lane)],
            Op::Apply(op, operands) => self.apply(*op, operands, result),
            Op::MulAdd(operands) => self.each(operands, |this, x| this.mul_add(x, result)),
            Op::Any(_) => smallvec![self.truth_of(op)],
            Op::Load(address) => self.load(*address, result),
            Op::Input(_) | Op::Shuffle(..) => unreachable!("only GPU code has {op:?}"),
        }
    }

    /// `function` of the first register of each operand, then of the second, and so on.
    pub fn each(
        &mut self,
        operands: &[Value],
        function: impl Fn(&mut Self, &[Operand]) -> Operand,
    ) -> Operands {
        let all: SmallVec<[Operands; 3]> = operands.iter().map(|&x| self.operands(x)).collect();
        (0..all[0].len())
            .map(|at| function(self, &all.iter().map(|x| x[at]).collect::<SmallVec<[_; 3]>>()))
            .collect()
    }

    fn apply(&mut self, op: Elementwise, operands: &[Value], result: Value) -> Operands {
        let last = operands[operands.len() - 1];
        let (dtype, is_scalar) = (last.dtype, last.lanes == 1);
        if let Some(masks) = self.through_masks(op, operands, result) {
            return masks;
        }
        if is_scalar && let Some(bits) = self.bits_of_float(op, operands) {
            if result.dtype.is_float() {
                return smallvec![bits];
            }
            self.float_bits.insert(result, bits);
        }
        match op {
            Elementwise::Select => self.select(operands),
            Elementwise::MulAdd => unreachable!("it is `Op::MulAdd`"),
            Elementwise::Compare(_) => smallvec![self.truth_of(&Op::Apply(op, operands.into()))],
            Elementwise::Convert(to) if is_scalar => {
                smallvec![self.convert_scalar(self.scalar(last), dtype, to)]
            }
            Elementwise::Convert(to) => self.convert_vector(last, to).unwrap_or_else(|| {
                self.by_lane(operands, result, |this, x| this.convert_scalar(x[0], dtype, to))
            }),
            Elementwise::Bitcast(to) if is_scalar => {
                smallvec![self.bitcast_scalar(self.scalar(last), dtype, to)]
            }
            Elementwise::Bitcast(_) => self.operands(last),
            _ if dtype.is_float() => self.each(operands, |this, x| this.float_op(op, x, last)),
            _ if is_scalar => self.each(operands, |this, x| this.scalar_op(op, x, dtype)),
            _ if super::vectors::goes_by_lane(op, dtype) => {
                self.by_lane(operands, result, |this, x| this.scalar_op(op, x, dtype))
            }
            _ => self.each(operands, |this, x| this.vector_op(op, x, dtype)),
        }
    }
}
