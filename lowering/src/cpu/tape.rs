//! A [tape](crate::tape) as one function. It finds every block in a memory that starts at address
//! 0, so a turn ends by swapping the addresses of the new state with those of the old.

use anyhow::Result;
use rustc_hash::FxHashMap;
use traxis_primitives::DType;

use super::function::{Buffers, Function};
use super::generate::{Generator, MACHINE};
use super::shape::Shape;
use crate::code::{Builder, Code, Memory, StandIn, StandIns, Val, storage_dtype};
use crate::launch::Entry;
use crate::plan::Plan;
use crate::runtime::Buffer;
use crate::tape::{Cell, Launcher, Recorder, Start, Tape};

/// Bounds on the bytes of the temporaries, and on the nodes of all the kernels once unrolled.
const MAX_BYTES: usize = 1 << 20;
const MAX_NODES: usize = 1 << 12;

const ALL: Memory = Memory::Buffer(0);
const RESULTS: Memory = Memory::Buffer(1);

pub(crate) struct TapedLoop {
    /// The loop's operands come first, and its state ends in their cells.
    pub cells: Vec<Cell>,
    pub constants: Vec<Buffer>,
    function: Function,
}

impl TapedLoop {
    /// The function for a loop, if it has only generated kernels that are too small to share.
    pub fn compile(
        constants: usize,
        most: Option<usize>,
        plans: &[Plan; 2],
    ) -> Result<Option<Self>> {
        let Some((recorder, code)) = generate(constants, most, plans) else { return Ok(None) };
        let function = Function::compile(&code, Buffers { count: 2, inputs: 1 })?;
        Ok(Some(Self { cells: recorder.tape.cells, constants: recorder.constants, function }))
    }

    /// Runs the loop on a word for each cell, and gives the words that the cells of its operands
    /// end with. The word of an array is its address.
    ///
    /// # Safety
    /// Arrays must have the planned layouts, and nothing else may use those of [`Start::Own`] cells.
    pub unsafe fn call(&self, words: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut results = vec![0; self.cells.len()];
        let words: Vec<u64> = [0, results.as_mut_ptr() as u64].into_iter().chain(words).collect();
        assert_eq!(words.len(), 2 + self.cells.len());
        // SAFETY: the code reaches all arrays from address 0, and the caller promises for them.
        unsafe { self.function.call(&words, 0..1) };
        results
    }
}

fn generate(constants: usize, most: Option<usize>, plans: &[Plan; 2]) -> Option<(Recorder, Code)> {
    let (mut recorder, count) = (Recorder::new(true), plans[1].inputs.len());
    let operand = |at: usize| {
        let (ty, passing) = &plans[1].slots[plans[1].inputs[at].0];
        recorder.cell(
            ty,
            passing.clone(),
            if at < constants { Start::Borrowed } else { Start::Own },
        )
    };
    let operands = (0..count).map(operand).collect::<Option<Vec<_>>>()?;
    recorder.repeat(constants, most, plans, &operands)?;

    let tape @ Tape { cells, .. } = &recorder.tape;
    let temporaries = cells[count..].iter().filter(|cell| cell.start == Start::Own);
    let bytes = temporaries.map(|cell| cell.ty.size() * cell.ty.dtype.size());
    (bytes.fold(0, usize::saturating_add) <= MAX_BYTES).then_some(())?;
    let shape = |entry| Some((entry, Shape::new(Entry::kernel(entry)?))).filter(|x| x.1.tasks == 1);
    let shapes: FxHashMap<_, _> = tape.entries().map(shape).collect::<Option<_>>()?;
    let nodes: usize = tape.entries().map(|entry| shapes[entry].kernel.nodes.len()).sum();
    (nodes <= MAX_NODES).then_some(())?;

    let code = Builder::new(MACHINE);
    let last = tape.write(&code, &Shapes { code: &code, shapes: &shapes }, |at, cell| {
        match cell.is_array {
            true => Some(code.argument(at, DType::I64) >> cell.ty.dtype.size().ilog2()),
            false => (at < count).then(|| code.argument(at, cell.ty.dtype)),
        }
    });
    for (at, (cell, value)) in cells.iter().zip(last[..count].iter().flatten()).enumerate() {
        let (dtype, size) = (cell.ty.dtype, cell.ty.dtype.size());
        match cell.is_array {
            true => code.store(code.index(at).within(RESULTS, DType::I64), *value << size.ilog2()),
            false => code.store(
                code.index(at * 8 / size).within(RESULTS, storage_dtype(dtype)),
                value.encode(dtype),
            ),
        }
    }
    let code = code.finish();
    Some((recorder, code))
}

struct Shapes<'a> {
    code: &'a Builder,
    shapes: &'a FxHashMap<&'a Entry, Shape>,
}

impl<'a> Launcher<'a> for Shapes<'a> {
    /// Nothing changes an operand while its kernel runs, and pinning its position keeps the loads
    /// within that time.
    fn stand_in(&self, _: usize, start: Val<'a>) -> StandIn<'a> {
        StandIn { memory: ALL, start: self.code.pinned(start), changes: false }
    }

    fn launch(&self, entry: &'a Entry, given: &StandIns<'a>) {
        let (code, shape) = (self.code, &self.shapes[entry]);
        Generator { code, entry, shape, stand_ins: Some(given) }.tasks();
    }
}
