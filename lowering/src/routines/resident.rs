//! A [tape](crate::tape) in one workgroup of a GPU, with its state in workgroup memory.
//!
//! The kernels of each turn run one after another, with barriers where the host would have put
//! launches. Scalars that the host would have computed are registers, the same in every invocation.

use std::cell::RefCell;
use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Algorithm;
use crate::code::{Builder, Memory, StandIn, StandIns, Val, register_dtype, storage_dtype};
use crate::gpu::{Geometry, MACHINE, Profile, Shader, Workgroup};
use crate::launch::Entry;
use crate::tape::{Cell, Instruction, Launcher, Tape};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resident {
    pub tape: Tape,
    /// The cell for each buffer of the launch. One that holds a number starts as its first element.
    pub buffers: Vec<usize>,
    /// The cell for each scalar of the launch.
    pub scalars: Vec<usize>,
    /// Whether invocations pass values to one another through buffers.
    pub orders_buffers: bool,
}

impl Resident {
    /// The arrays in workgroup memory, with their cells.
    pub fn locals(&self) -> impl Iterator<Item = (usize, &Cell)> {
        let cells = self.tape.cells.iter().enumerate();
        cells.filter(|(at, cell)| cell.is_array && !self.buffers.contains(at))
    }

    /// The instructions that run in each turn.
    pub fn each_turn(&self) -> impl Iterator<Item = &Instruction> {
        self.tape.instructions.iter().flat_map(Instruction::nested)
    }
}

struct Writer<'a> {
    code: &'a Builder,
    /// How many buffers are only read.
    inputs: usize,
    profile: Profile,
    workgroup: Workgroup<'a>,
    memories: FxHashMap<usize, Memory>,
    /// What has been read, and what written, since the last barrier.
    used: RefCell<[FxHashSet<Memory>; 2]>,
}

impl Writer<'_> {
    fn barrier(&self) {
        self.code.barrier();
        self.used.take();
    }
}

impl<'a> Launcher<'a> for Writer<'a> {
    fn stand_in(&self, cell: usize, start: Val<'a>) -> StandIn<'a> {
        let memory = self.memories[&cell];
        StandIn { memory, start, changes: !matches!(memory, Memory::Buffer(n) if n < self.inputs) }
    }

    fn launch(&self, entry: &'a Entry, given: &StandIns<'a>) {
        let memories: Vec<Memory> = given.buffers.iter().map(|array| array.memory).collect();
        let (inputs, outputs) = memories.split_at(entry.inputs);
        let meets = |used: usize, own: &[Memory]| {
            own.iter().any(|memory| self.used.borrow()[used].contains(memory))
        };
        if meets(0, outputs) || meets(1, &memories) {
            self.barrier();
        }
        self.used.borrow_mut().iter_mut().zip([inputs, outputs]).for_each(|(x, y)| x.extend(y));

        let (code, kernel) = (self.code, entry.kernel().expect("a tape has no routines"));
        let geometry = Geometry::new(kernel, &self.profile);
        code.for_each((code.index(0), code.index(geometry.groups()), 1), &|group| {
            geometry.run((kernel, entry), Some(given), &self.workgroup, group.unsigned())
        });
    }

    /// So every turn starts alike: a slow invocation may still be reading the condition, and no more.
    fn decide(&self, memory: Option<Memory>) {
        if self.used.borrow().iter().any(|used| !used.is_empty()) {
            self.barrier();
        }
        self.used.borrow_mut()[0].extend(memory);
    }
}

impl Algorithm for Resident {
    #[cfg(feature = "cpu-jit")]
    fn on_cpu(&self, _: &Entry) -> anyhow::Result<crate::cpu::Routine> {
        unreachable!("only a GPU has workgroups")
    }

    fn on_gpu(&self, entry: &Entry, profile: &Profile) -> Shader {
        let code = Builder::new(MACHINE);
        let locals = self.locals().map(|(at, Cell { ty, .. })| {
            (at, code.local(register_dtype(storage_dtype(ty.dtype)), ty.size()))
        });
        let buffers = self.buffers.iter().copied().zip((0..).map(Memory::Buffer));
        let writer = Writer {
            code: &code,
            inputs: entry.inputs,
            profile: profile.in_one_workgroup(),
            workgroup: Workgroup::new(&code, profile),
            memories: locals.chain(buffers).collect(),
            used: RefCell::default(),
        };
        self.tape.write(&code, &writer, |at, cell| match writer.memories.get(&at) {
            Some(Memory::Local(_)) => Some(code.index(0)),
            Some(&Memory::Buffer(n)) if cell.is_array => Some(entry.start(&code, n)),
            Some(&Memory::Buffer(n)) => {
                Some(writer.stand_in(at, entry.start(&code, n)).first(cell.ty.dtype))
            }
            None => Some(code.argument(self.scalars.iter().position(|&x| x == at)?, cell.ty.dtype)),
        });
        drop(writer);
        Shader { orders_buffers: self.orders_buffers, ..Shader::of(code, 1) }
    }
}

impl fmt::Display for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("loop_in_one_workgroup[")?;
        for instruction in &self.tape.instructions {
            if let Instruction::Loop { most: Some(turns), .. } = instruction {
                write!(f, "turns={turns} ")?;
            }
        }
        let kernels = self.each_turn().filter(|x| matches!(x, Instruction::Kernel(..)));
        write!(f, "kernels={}]", kernels.count())
    }
}
