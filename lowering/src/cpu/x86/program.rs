//! Machine instructions over virtual registers, in the form that regalloc2 reads.
//!
//! An instruction is made from an opcode and a *form*, with a letter for each operand in Intel's
//! order. `b`, `w`, `d` and `q` are general registers of 1, 2, 4 and 8 bytes, and `x` and `y` vector
//! registers of 16 and 32. A capital may be memory instead. `i`, `k` and `l` are immediates of 1, 4
//! and 8 bytes.

use iced_x86::Code as Opcode;
use indexmap::IndexSet;
use regalloc2::{self as ra, PReg, RegClass, VReg};
use smallvec::SmallVec;

/// The bytes of a vector register, and of a constant.
pub(super) const WIDTH: usize = 32;

pub(super) const RAX: PReg = PReg::new(0, RegClass::Int);
pub(super) const RDX: PReg = PReg::new(2, RegClass::Int);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place<R> {
    /// `None` stands for the frame, which starts with the locals.
    pub base: Option<R>,
    pub index: Option<(R, u32)>,
    pub displacement: i32,
}

/// `R` is a virtual register, or in an instruction the number of one of its register operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operand<R = VReg> {
    Register(R),
    Immediate(i64),
    /// An entry of [`Program::constants`]. Reading it again costs less than keeping a register.
    Constant(usize),
    Memory(Place<R>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Pure,
    /// Sets the flags for the next instruction. The allocator's moves leave them alone.
    Test,
    Store,
    /// Emits nothing, and defines the function's parameters.
    Enter,
    /// To the block's one successor.
    Jump,
    /// To the first successor by the instruction's opcode, or to the second by this one.
    Branch(Opcode),
    Return,
}

pub(super) struct Instruction {
    pub kind: Kind,
    pub opcode: Opcode,
    pub operands: SmallVec<[(u8, Operand<usize>); 4]>,
    pub registers: SmallVec<[ra::Operand; 4]>,
}

impl Instruction {
    pub fn new(kind: Kind, opcode: Opcode, registers: &[ra::Operand]) -> Self {
        Self { kind, opcode, operands: SmallVec::new(), registers: registers.into() }
    }
}

#[derive(Default)]
pub(super) struct Block {
    /// Where its instructions end.
    end: usize,
    parameters: Vec<VReg>,
    pub successors: SmallVec<[ra::Block; 2]>,
    predecessors: SmallVec<[ra::Block; 2]>,
    arguments: Vec<VReg>,
}

#[derive(Default)]
pub(super) struct Program {
    pub instructions: Vec<Instruction>,
    pub blocks: Vec<Block>,
    pub constants: IndexSet<[u8; WIDTH]>,
    /// The bytes of the locals.
    pub frame: usize,
    /// How many loops enclose the next instruction, and the definition of each register.
    pub depth: usize,
    depths: Vec<usize>,
}

fn class(letter: u8) -> RegClass {
    if b"xyXY".contains(&letter) { RegClass::Float } else { RegClass::Int }
}

impl Program {
    pub fn register(&mut self, class: RegClass) -> VReg {
        self.depths.push(self.depth);
        VReg::new(self.depths.len() - 1, class)
    }

    /// The constant whose lanes of `size` bytes repeat these.
    pub fn constant(&mut self, size: usize, lanes: &[u64]) -> Operand {
        let byte = |at: usize| lanes[at / size % lanes.len()].to_le_bytes()[at % size];
        Operand::Constant(self.constants.insert_full(std::array::from_fn(byte)).0)
    }

    /// The 32-bit number in every lane of `x`, if it is such a constant.
    pub fn uniform_word(&self, x: Operand) -> Option<i32> {
        let Operand::Constant(index) = x else { return None };
        let (words, _) = self.constants[index].as_chunks::<4>();
        words.iter().all(|word| *word == words[0]).then(|| i32::from_le_bytes(words[0]))
    }

    pub fn in_register(&mut self, x: Operand) -> VReg {
        let loaded = match x {
            Operand::Register(register) => return register,
            Operand::Immediate(number) if i32::try_from(number).is_ok() => {
                self.compute(Opcode::Mov_rm64_imm32, "qk", &[x])
            }
            Operand::Immediate(_) => self.compute(Opcode::Mov_r64_imm64, "ql", &[x]),
            _ => self.compute(Opcode::VEX_Vmovups_ymm_ymmm256, "yY", &[x]),
        };
        self.in_register(loaded)
    }

    fn instruction(
        &mut self,
        kind: Kind,
        opcode: Opcode,
        form: &[u8],
        operands: &[Operand],
    ) -> Instruction {
        debug_assert_eq!(form.len(), operands.len(), "{opcode:?}");
        let mut instruction = Instruction::new(kind, opcode, &[]);
        for (&letter, &operand) in form.iter().zip(operands) {
            let mut note = |register| {
                instruction.registers.push(register);
                instruction.registers.len() - 1
            };
            let may_be_memory = letter.is_ascii_uppercase();
            let operand = match operand {
                Operand::Immediate(number) if b"ikl".contains(&letter) => {
                    Operand::Immediate(number)
                }
                Operand::Constant(index) if may_be_memory => Operand::Constant(index),
                Operand::Memory(Place { base, index, displacement }) if may_be_memory => {
                    Operand::Memory(Place {
                        base: base.map(|base| note(ra::Operand::reg_use(base))),
                        index: index
                            .map(|(index, scale)| (note(ra::Operand::reg_use(index)), scale)),
                        displacement,
                    })
                }
                // What a loop only reads may stay on the stack.
                Operand::Register(x) if may_be_memory && self.depths[x.vreg()] < self.depth => {
                    Operand::Register(note(ra::Operand::any_use(x)))
                }
                _ => Operand::Register(note(ra::Operand::reg_use(self.in_register(operand)))),
            };
            instruction.operands.push((letter, operand));
        }
        instruction
    }

    /// An instruction that writes the first operand of `form` from the others.
    pub fn compute(&mut self, opcode: Opcode, form: &str, operands: &[Operand]) -> Operand {
        let (&letter, form) = form.as_bytes().split_first().expect("a form has a result");
        let mut instruction = self.instruction(Kind::Pure, opcode, form, operands);
        let result = self.register(class(letter));
        instruction.operands.insert(0, (letter, Operand::Register(instruction.registers.len())));
        instruction.registers.push(ra::Operand::reg_def(result));
        self.instructions.push(instruction);
        Operand::Register(result)
    }

    /// An instruction that overwrites its first operand.
    pub fn update(&mut self, opcode: Opcode, form: &str, operands: &[Operand]) -> Operand {
        let mut instruction = self.instruction(Kind::Pure, opcode, form.as_bytes(), operands);
        let result = self.register(class(form.as_bytes()[0]));
        instruction.registers.push(ra::Operand::reg_reuse_def(result, 0));
        self.instructions.push(instruction);
        Operand::Register(result)
    }

    /// An instruction with no result in a register.
    pub fn perform(&mut self, kind: Kind, opcode: Opcode, form: &str, operands: &[Operand]) {
        let instruction = self.instruction(kind, opcode, form.as_bytes(), operands);
        self.instructions.push(instruction);
    }

    /// `mul` or `div`, which take `low` in RAX and zero in RDX, and write both.
    pub fn widely(&mut self, opcode: Opcode, low: Operand, other: Operand) -> [Operand; 2] {
        let [low, high, other] = [low, Operand::Immediate(0), other].map(|x| self.in_register(x));
        let results = [(); 2].map(|()| self.register(RegClass::Int));
        let registers = [
            ra::Operand::reg_use_at_end(other),
            ra::Operand::reg_fixed_use(low, RAX),
            ra::Operand::reg_fixed_use(high, RDX),
            ra::Operand::reg_fixed_def(results[0], RAX),
            ra::Operand::reg_fixed_def(results[1], RDX),
        ];
        let mut instruction = Instruction::new(Kind::Pure, opcode, &registers);
        instruction.operands.push((b'q', Operand::Register(0)));
        self.instructions.push(instruction);
        results.map(Operand::Register)
    }

    /// Starts the next block.
    pub fn open(&mut self, parameters: Vec<VReg>) -> usize {
        self.blocks.push(Block { parameters, ..Block::default() });
        self.blocks.len() - 1
    }

    /// Ends the open block, whose successors [`Self::link`] gives.
    pub fn close(&mut self, kind: Kind, opcode: Opcode, arguments: &[Operand]) -> usize {
        let arguments = arguments.iter().map(|&x| self.in_register(x)).collect();
        self.instructions.push(Instruction::new(kind, opcode, &[]));
        let block = self.blocks.last_mut().expect("a block is open");
        (block.end, block.arguments) = (self.instructions.len(), arguments);
        self.blocks.len() - 1
    }

    pub fn link(&mut self, from: usize, to: usize) {
        self.blocks[from].successors.push(ra::Block::new(to));
        self.blocks[to].predecessors.push(ra::Block::new(from));
    }

    /// Drops the instructions whose results are unused, so selection may offer a value in two forms.
    pub fn prune(&mut self) {
        let mut is_used = vec![false; self.depths.len()];
        self.blocks
            .iter()
            .flat_map(|block| &block.arguments)
            .for_each(|x| is_used[x.vreg()] = true);
        let mut is_kept = vec![false; self.instructions.len()];
        for (at, Instruction { kind, registers, .. }) in self.instructions.iter().enumerate().rev()
        {
            is_kept[at] = match kind {
                Kind::Pure => registers
                    .iter()
                    .any(|x| x.kind() == ra::OperandKind::Def && is_used[x.vreg().vreg()]),
                Kind::Test => is_kept[at + 1],
                _ => true,
            };
            registers.iter().for_each(|x| is_used[x.vreg().vreg()] |= is_kept[at]);
        }
        let (mut start, mut kept) = (0, 0);
        for block in &mut self.blocks {
            kept += is_kept[start..block.end].iter().filter(|&&is| is).count();
            start = std::mem::replace(&mut block.end, kept);
        }
        let mut is_kept = is_kept.into_iter();
        self.instructions.retain(|_| is_kept.next() == Some(true));
    }
}

impl ra::Function for Program {
    fn num_insts(&self) -> usize {
        self.instructions.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> ra::Block {
        ra::Block::new(0)
    }

    fn block_insns(&self, block: ra::Block) -> ra::InstRange {
        let start = block.index().checked_sub(1).map_or(0, |before| self.blocks[before].end);
        ra::InstRange::new(ra::Inst::new(start), ra::Inst::new(self.blocks[block.index()].end))
    }

    fn block_succs(&self, block: ra::Block) -> &[ra::Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: ra::Block) -> &[ra::Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: ra::Block) -> &[VReg] {
        &self.blocks[block.index()].parameters
    }

    fn is_ret(&self, instruction: ra::Inst) -> bool {
        self.instructions[instruction.index()].kind == Kind::Return
    }

    fn is_branch(&self, instruction: ra::Inst) -> bool {
        matches!(self.instructions[instruction.index()].kind, Kind::Jump | Kind::Branch(_))
    }

    fn branch_blockparams(&self, block: ra::Block, _: ra::Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].arguments
    }

    fn inst_operands(&self, instruction: ra::Inst) -> &[ra::Operand] {
        &self.instructions[instruction.index()].registers
    }

    fn inst_clobbers(&self, _: ra::Inst) -> ra::PRegSet {
        ra::PRegSet::empty()
    }

    fn num_vregs(&self) -> usize {
        self.depths.len()
    }

    /// In units of 8 bytes.
    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Int { 1 } else { WIDTH / 8 }
    }
}
