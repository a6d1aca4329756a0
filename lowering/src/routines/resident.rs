//! A whole loop in one workgroup of a GPU, with its state in workgroup memory.
//!
//! The kernels of each turn run one after another, with barriers where the host would have put
//! launches. Scalars that the host would have computed are registers, the same in every invocation.

use std::fmt;

use rustc_hash::FxHashMap;
use traxis_primitives::ops::Elementwise;
use traxis_primitives::{DType, Scalar};

use super::Algorithm;
use crate::code::{
    Builder, Memory, StandIn, StandIns, Val, arithmetic, register_dtype, storage_dtype,
};
use crate::gpu::{Geometry, MACHINE, Profile, Shader, Workgroup};
use crate::launch::Entry;

/// Where an array's first element lies, counted from that of the memory's own array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Home {
    pub memory: Memory,
    pub start: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Number {
    Literal(Scalar),
    /// A scalar of the launch.
    Argument(usize),
    Register(usize),
    Element(Home, DType),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    /// Sets a register to a function of numbers, of which the last has this type.
    Scalar(usize, Elementwise, Vec<Number>, DType),
    Kernel(Box<Entry>, Vec<Home>, Vec<Number>),
    Barrier,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resident {
    /// The type and length of each array in workgroup memory.
    pub locals: Vec<(DType, usize)>,
    /// The registers that are part of the state, with their first and next values.
    pub carried: Vec<(usize, [Number; 2])>,
    /// What comes before the loop, computes its condition, makes a turn, and comes after it.
    pub stages: [Vec<Task>; 4],
    pub condition: Number,
    /// The most turns.
    pub turns: usize,
    /// Whether invocations pass values to one another through buffers.
    pub orders_buffers: bool,
}

/// The values of the registers.
type Registers<'a> = FxHashMap<usize, Val<'a>>;

struct Writer<'a> {
    code: &'a Builder,
    entry: &'a Entry,
    profile: Profile,
    workgroup: Workgroup<'a>,
}

impl<'a> Writer<'a> {
    fn stand_in(&self, Home { memory, start }: Home) -> StandIn<'a> {
        let (first, changes) = match memory {
            Memory::Buffer(n) => (self.entry.start(self.code, n), n >= self.entry.inputs),
            Memory::Local(_) => (self.code.index(0), true),
        };
        StandIn { memory, start: first + start, changes }
    }

    fn number(&self, number: Number, registers: &Registers<'a>) -> Val<'a> {
        match number {
            Number::Literal(scalar) => self.code.scalar(scalar),
            Number::Argument(index) => self.code.argument(index, self.entry.scalars[index]),
            Number::Register(register) => registers[&register],
            Number::Element(home, dtype) => {
                let address = self.stand_in(home).start.within(home.memory, storage_dtype(dtype));
                self.code.load(address, 1).decode(dtype)
            }
        }
    }

    fn run(&self, tasks: &[Task], registers: &mut Registers<'a>) {
        let code = self.code;
        for task in tasks {
            let values = |numbers: &[Number]| -> Vec<Val<'a>> {
                numbers.iter().map(|&number| self.number(number, registers)).collect()
            };
            match task {
                Task::Scalar(register, op, operands, dtype) => {
                    let value = arithmetic::apply(*op, &values(operands), *dtype);
                    registers.insert(*register, value);
                }
                Task::Kernel(entry, homes, scalars) => {
                    let kernel = entry.kernel().expect("routines cannot take part");
                    let buffers = homes.iter().map(|&home| self.stand_in(home)).collect();
                    let given = StandIns { buffers, scalars: values(scalars) };
                    let geometry = Geometry::new(kernel, &self.profile);
                    let groups = (code.index(0), code.index(geometry.groups()), 1);
                    code.for_range(groups, Vec::new(), &|group, none| {
                        geometry.run(
                            (kernel, entry),
                            Some(&given),
                            &self.workgroup,
                            group.unsigned(),
                        );
                        none
                    });
                }
                Task::Barrier => code.barrier(),
            }
        }
    }

    fn repeat(&self, resident: &Resident) {
        let Resident { carried, stages: [start, test, turn, end], .. } = resident;
        let holding = |state: &[Val<'a>]| -> Registers<'a> {
            carried.iter().map(|(register, _)| *register).zip(state.iter().copied()).collect()
        };
        let state = |which: usize, registers: &Registers<'a>| -> Vec<Val<'a>> {
            carried.iter().map(|(_, values)| self.number(values[which], registers)).collect()
        };
        let holds = |state: &[Val<'a>]| {
            let mut registers = holding(state);
            self.run(test, &mut registers);
            self.number(resident.condition, &registers)
        };
        self.run(start, &mut Registers::default());
        let first = [state(0, &Registers::default()), vec![self.code.index(0)]].concat();
        let last = self.code.repeat(holds(&first), &first, |current| {
            let (mut registers, count) = (holding(&current), current[carried.len()] + 1);
            self.run(turn, &mut registers);
            let next = state(1, &registers);
            let again = holds(&next) & count.lt(resident.turns);
            ([next, vec![count]].concat(), again)
        });
        self.run(end, &mut holding(&last));
    }
}

impl Algorithm for Resident {
    #[cfg(feature = "cpu-jit")]
    fn on_cpu(&self, _: &Entry) -> anyhow::Result<crate::cpu::Routine> {
        unreachable!("only a GPU has workgroups")
    }

    fn on_gpu(&self, entry: &Entry, profile: &Profile) -> Shader {
        let code = Builder::new(MACHINE);
        for &(dtype, length) in &self.locals {
            code.local(register_dtype(storage_dtype(dtype)), length);
        }
        let (workgroup, profile) = (Workgroup::new(&code, profile), profile.in_one_workgroup());
        Writer { code: &code, entry, profile, workgroup }.repeat(self);
        Shader { orders_buffers: self.orders_buffers, ..Shader::of(code, 1) }
    }
}

impl fmt::Display for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.stages[1..3].iter().flatten();
        let kernels = tasks.filter(|task| matches!(task, Task::Kernel(..))).count();
        write!(f, "loop_in_one_workgroup[turns={} kernels={kernels}]", self.turns)
    }
}
