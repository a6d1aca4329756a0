//! Allocates registers, lays out the frame and the blocks, and encodes the instructions.

use anyhow::Result;
use iced_x86::Code::*;
use iced_x86::{
    Code as Opcode, Encoder, Instruction as Encodable, MemoryOperand, OpKind, Register,
};
use regalloc2::{self as ra, Allocation, Edit, InstOrEdit, PReg, PRegSet, RegClass};

use super::program::{Instruction, Kind, Operand, Program, WIDTH};

/// The registers that the System V convention makes a function restore.
const SAVED: [Register; 6] =
    [Register::RBP, Register::RBX, Register::R12, Register::R13, Register::R14, Register::R15];
const PAGE: usize = 4096;

/// Every register but RSP, and RBP, which holds the caller's RSP.
fn machine() -> ra::MachineEnv {
    let general = (0..16)
        .filter(|number| ![4, 5].contains(number))
        .map(|number| PReg::new(number, RegClass::Int));
    let vector = (0..16).map(|number| PReg::new(number, RegClass::Float));
    ra::MachineEnv {
        preferred_regs_by_class: [general.collect(), vector.collect(), PRegSet::empty()],
        non_preferred_regs_by_class: [PRegSet::empty(); 3],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}

/// The register that a form's letter makes of `register`.
fn named(letter: u8, register: PReg) -> Register {
    let number = register.hw_enc() as u32;
    match letter.to_ascii_lowercase() {
        // AH to BH come between the first four byte registers and the rest.
        b'b' => Register::AL + if number < 4 { number } else { number + 4 },
        b'w' => Register::AX + number,
        b'd' => Register::EAX + number,
        b'q' => Register::RAX + number,
        b'x' => Register::XMM0 + number,
        _ => Register::YMM0 + number,
    }
}

struct Emitter {
    encoder: Encoder,
    /// The bytes written so far.
    length: usize,
    /// Where the spill slots start in the frame.
    spills: usize,
    /// The end of each jump, and its block.
    jumps: Vec<(usize, usize)>,
}

/// The constants and then the code, and where the code starts.
pub(super) fn emit(program: &Program) -> Result<(Vec<u8>, usize)> {
    let options =
        ra::RegallocOptions { validate_ssa: cfg!(debug_assertions), ..Default::default() };
    let allocated = ra::run(program, &machine(), &options)?;
    let steps = |block: usize| allocated.block_insts_and_edits(program, ra::Block::new(block));
    let successor = |block: usize, which: usize| program.blocks[block].successors[which].index();
    // An edge that needed no moves is a block that only jumps.
    let is_empty = |block: usize| matches!(steps(block).next(), Some(InstOrEdit::Inst(only)) if program.instructions[only.index()].kind == Kind::Jump);
    let target = |block: usize, which: usize| {
        let mut target = successor(block, which);
        while is_empty(target) {
            target = successor(target, 0);
        }
        target
    };

    let constants: Vec<u8> = program.constants.iter().flatten().copied().collect();
    let start = constants.len();
    let mut emitter = Emitter {
        encoder: Encoder::new(64),
        length: start,
        spills: program.frame,
        jumps: Vec::new(),
    };
    emitter.encoder.set_buffer(constants);
    emitter.prologue(program.frame + 8 * allocated.num_spillslots)?;
    let mut starts = vec![0; program.blocks.len()];
    let mut blocks = (0..program.blocks.len()).filter(|&block| !is_empty(block)).peekable();
    while let Some(block) = blocks.next() {
        starts[block] = emitter.length;
        let falls_to = |which| blocks.clone().peek() == Some(&target(block, which));
        for step in steps(block) {
            let (instruction, registers) = match step {
                InstOrEdit::Inst(at) => {
                    (&program.instructions[at.index()], allocated.inst_allocs(at))
                }
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    emitter.copy(from, to)?;
                    continue;
                }
            };
            match instruction.kind {
                Kind::Enter => {}
                Kind::Jump if falls_to(0) => {}
                Kind::Jump => emitter.jump(Jmp_rel32_64, target(block, 0))?,
                Kind::Branch(negated) if falls_to(0) => emitter.jump(negated, target(block, 1))?,
                Kind::Branch(_) => {
                    emitter.jump(instruction.opcode, target(block, 0))?;
                    if !falls_to(1) {
                        emitter.jump(Jmp_rel32_64, target(block, 1))?;
                    }
                }
                Kind::Return => emitter.epilogue()?,
                Kind::Pure | Kind::Test | Kind::Store => {
                    emitter.instruction(instruction, registers)?
                }
            }
        }
    }
    let mut bytes = emitter.encoder.take_buffer();
    for (end, block) in emitter.jumps {
        let distance = i32::try_from(starts[block] as i64 - end as i64)?;
        bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
    }
    Ok((bytes, start))
}

impl Emitter {
    fn put(&mut self, instruction: Encodable) -> Result<()> {
        self.length += self.encoder.encode(&instruction, self.length as u64)?;
        Ok(())
    }

    fn prologue(&mut self, frame: usize) -> Result<()> {
        SAVED.iter().try_for_each(|&register| self.put(Encodable::with1(Push_r64, register)?))?;
        self.put(Encodable::with2(Mov_r64_rm64, Register::RBP, Register::RSP)?)?;
        self.put(Encodable::with2(And_rm64_imm8, Register::RSP, -(WIDTH as i32))?)?;
        // A page at a time, so that a large frame cannot step over the stack's guard.
        let frame = frame.next_multiple_of(WIDTH);
        (0..frame).step_by(PAGE).try_for_each(|done| {
            self.put(Encodable::with2(
                Test_rm64_r64,
                MemoryOperand::with_base(Register::RSP),
                Register::RAX,
            )?)?;
            self.put(Encodable::with2(
                Sub_rm64_imm32,
                Register::RSP,
                PAGE.min(frame - done) as i32,
            )?)
        })
    }

    fn epilogue(&mut self) -> Result<()> {
        self.put(Encodable::with(VEX_Vzeroupper))?;
        self.put(Encodable::with2(Mov_r64_rm64, Register::RSP, Register::RBP)?)?;
        SAVED
            .iter()
            .rev()
            .try_for_each(|&register| self.put(Encodable::with1(Pop_r64, register)?))?;
        self.put(Encodable::with(Retnq))
    }

    /// A jump whose distance is filled in later.
    fn jump(&mut self, opcode: Opcode, block: usize) -> Result<()> {
        self.put(Encodable::with_branch(opcode, 0)?)?;
        self.jumps.push((self.length, block));
        Ok(())
    }

    fn copy(&mut self, from: Allocation, to: Allocation) -> Result<()> {
        let class = from.as_reg().or(to.as_reg()).expect("no move is from stack to stack").class();
        let (letter, opcode) = match (class, to.is_reg()) {
            (RegClass::Int, true) => (b'q', Mov_r64_rm64),
            (RegClass::Int, false) => (b'q', Mov_rm64_r64),
            (_, true) => (b'y', VEX_Vmovaps_ymm_ymmm256),
            (_, false) => (b'y', VEX_Vmovups_ymmm256_ymm),
        };
        let mut copy = Instruction::new(Kind::Pure, opcode, &[]);
        copy.operands.extend([0, 1].map(|operand| (letter, Operand::Register(operand))));
        self.instruction(&copy, &[to, from])
    }

    fn instruction(&mut self, instruction: &Instruction, registers: &[Allocation]) -> Result<()> {
        let mut encodable = Encodable::default();
        encodable.set_code(instruction.opcode);
        let pointer = |operand: usize| {
            named(b'q', registers[operand].as_reg().expect("addresses are in registers"))
        };
        for (position, &(letter, operand)) in (0..).zip(&instruction.operands) {
            let (base, index, displacement) = match operand {
                Operand::Immediate(number) => {
                    let kind = match letter {
                        b'i' => OpKind::Immediate8,
                        b'k' => OpKind::Immediate32to64,
                        _ => OpKind::Immediate64,
                    };
                    encodable.set_op_kind(position, kind);
                    encodable.try_set_immediate_i64(position, number)?;
                    continue;
                }
                Operand::Register(operand) => match registers[operand].as_reg() {
                    Some(register) => {
                        encodable.set_op_kind(position, OpKind::Register);
                        encodable.set_op_register(position, named(letter, register));
                        continue;
                    }
                    None => {
                        (Register::RSP, None, (self.spills + 8 * registers[operand].index()) as i64)
                    }
                },
                Operand::Constant(index) => (Register::RIP, None, (index * WIDTH) as i64),
                Operand::Memory(place) => (
                    place.base.map_or(Register::RSP, pointer),
                    place.index,
                    place.displacement.into(),
                ),
            };
            encodable.set_op_kind(position, OpKind::Memory);
            encodable.set_memory_base(base);
            encodable.set_memory_displacement64(displacement as u64);
            // A size of 1 lets the encoder take the shortest that fits.
            encodable.set_memory_displ_size(if base == Register::RIP {
                8
            } else {
                (displacement != 0).into()
            });
            if let Some((index, scale)) = index {
                encodable.set_memory_index(pointer(index));
                encodable.set_memory_index_scale(scale);
            }
        }
        self.put(encodable)
    }
}
