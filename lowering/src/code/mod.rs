//! Vector code: the small typed language that both back ends generate and then translate.
//!
//! It is in SSA form with structured loops. A value is one number or a short vector of them, of a
//! type that registers hold: bool, or a 32- or 64-bit number. Operations mean what the hardware
//! does, and [`arithmetic`] builds the language's exact semantics from them.

mod access;
mod ahead;
pub(crate) mod arithmetic;
mod builder;
mod combine;
mod keep;
mod loops;
mod quads;
mod recur;
mod scope;
mod squares;
mod sweep;
mod unroll;
mod value;

use smallvec::SmallVec;
use traxis_primitives::ops::Elementwise;
use traxis_primitives::{DType, Scalar};

pub(crate) use access::{StandIn, StandIns};
pub(crate) use ahead::Ahead;
pub(crate) use arithmetic::{cost, register_dtype, storage_dtype, turns};
pub(crate) use builder::{Builder, Machine};
pub(crate) use combine::State;
pub(crate) use loops::{Lanes, SERIAL_TURNS, Team};
pub(crate) use scope::Scope;
pub(crate) use sweep::{Range, Stream};
pub(crate) use value::{Cells, Val};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub id: u32,
    pub dtype: DType,
    pub lanes: usize,
}

/// An array that code can address by element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Memory {
    /// A buffer of the launch. Inputs come first, and never change while the kernel runs.
    Buffer(usize),
    /// An entry of [`Code::locals`].
    Local(usize),
}

/// Element `index + offset` of a memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub memory: Memory,
    pub index: Value,
    pub offset: i64,
    /// The type in memory, which may be a narrower integer than the value's.
    pub dtype: DType,
    /// Whether a store here may bypass the caches. It is then aligned to a register.
    pub is_streamed: bool,
}

/// A number that the launch supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    /// A scalar argument of the kernel.
    Argument(usize),
    /// CPU: the bounds of the tasks that this call performs.
    FirstTask,
    EndTask,
    /// GPU: the workgroup, and the invocation within it.
    Group,
    Thread,
    /// GPU: the position of a buffer's first element.
    Offset(usize),
    /// GPU: zero, but unknown to the shader compiler.
    OpaqueZero,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// The same number in every lane.
    Constant(Scalar),
    Input(Input),
    Splat(Value),
    Pack(Vec<Value>),
    Lane(Value, usize),
    /// One of the functions that hardware has, on operands of one lane count. The result is
    /// unspecified for division by zero or with overflow, a shift by the width or more, a float
    /// outside the integer it is converted to, and the `min` or `max` of floats that are NaN or
    /// equal (on an IEEE machine it is then the second operand).
    Apply(Elementwise, SmallVec<[Value; 3]>),
    /// `x * y + z`, rounded once or twice as the machine prefers.
    MulAdd([Value; 3]),
    /// Whether any lane of a bool vector holds.
    Any(Value),
    /// Consecutive elements.
    Load(Address),
    /// GPU: the value in the invocation of the subgroup whose index differs by these bits.
    Shuffle(Value, usize),
}

/// Runs `body` while a condition holds, which is tested before the first turn and after each.
#[derive(Debug)]
pub(crate) struct Loop {
    pub enter: Value,
    pub carried: Vec<Carried>,
    pub body: Vec<Statement>,
    pub again: Value,
}

/// One variable of a loop's state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carried {
    pub initial: Value,
    /// Defined at the start of each turn.
    pub current: Value,
    pub next: Value,
    /// Defined after the loop.
    pub result: Value,
}

#[derive(Debug)]
pub(crate) enum Statement {
    Let(Value, Op),
    Store(Address, Value),
    /// CPU: a hint that the element, which need not exist, will be read soon.
    Prefetch(Address),
    Loop(Loop),
    If(Value, Vec<Statement>),
    /// GPU: waits for the workgroup, and makes its writes to local memory visible.
    Barrier,
    /// GPU: adds 1 to a number in local memory, as one indivisible step.
    Increment(Address),
}

/// The code of one kernel.
#[derive(Debug, Default)]
pub(crate) struct Code {
    /// The type and length of each scratch array: a thread's own on the CPU, a workgroup's on a GPU.
    pub locals: Vec<(DType, usize)>,
    pub body: Vec<Statement>,
    /// One more than the greatest id of a value.
    pub values: usize,
}
