//! Sorting and selection.
//!
//! [`expand`] leaves matrices of *words*, which are integers, or of a comparator's operands. The CPU
//! sorts words of 32 or 64 bits in one launch of Rust code, and a GPU sorts long rows of them by
//! [`digits`]. Everything else is a merge sort in generated code, with a launch for each doubling of
//! the sorted runs. Comparators move indices only, and read operands through them.

mod digits;
mod expand;
mod items;
#[cfg(feature = "cpu-jit")]
mod merge;
#[cfg(feature = "cpu-jit")]
mod native;
mod paths;
#[cfg(feature = "cpu-jit")]
mod radix;
mod tiles;

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use traxis_primitives::ops::{Order, SortBy};
use traxis_primitives::{DType, Graph, Primitive, Type};

pub(crate) use expand::{expand, prepare};

use super::{Algorithm, Routine};
use crate::code::turns;
use crate::gpu::{MAX_TURNS, Profile, Shader};
use crate::kernel::Slot;
use crate::launch::Entry;
use crate::plan::Operand;
use crate::schedule::Planner;
use crate::target::Target;

/// The longest rows that the CPU sorts by a network.
const NETWORK: usize = 256;

/// What a sort moves about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Item {
    /// A word.
    Word,
    /// A word and its index, which breaks ties.
    IndexedWord,
    /// An index, ordered by this comparator on the operands there.
    Index(Arc<Graph>),
}

/// Where a matrix holds its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Strides {
    /// From one row to the next.
    row: isize,
    /// From one element of a row to the next.
    step: isize,
}

/// One launch of a sort. Its inputs are the operands that it reads, then the parts of the items
/// that the pass before left. Its outputs are those parts, or in the last pass only the last part.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SortPass {
    item: Item,
    rows: usize,
    length: usize,
    /// How many items of each row it stores.
    count: usize,
    /// The length of the sorted runs that it starts from, which is 1 in the first pass.
    run: usize,
    /// The length of the sorted runs that it leaves.
    merged: usize,
    /// The items that a workgroup of a GPU holds.
    tile: usize,
    /// If the sort is by digits and not by merging, what this launch does. `run` then tells only
    /// whether it is of the first digit.
    digit: Option<digits::Digit>,
    /// Of each buffer.
    strides: Vec<Strides>,
}

/// Plans the launches for one of the forms that [`expand`] leaves.
pub(crate) fn plan(
    planner: &mut Planner<'_>,
    order: &Order,
    operands: &[Operand],
    result: Slot,
) -> Result<()> {
    let operands: Vec<Slot> = operands.iter().filter_map(|x| x.slot()).collect();
    let (axis, ty) = (order.axis(), planner.ty(operands[0]).clone());
    let (rows, length) = (ty.shape[1 - axis], ty.shape[axis]);
    let (item, parts) = match order {
        Order::Argsort(sort, _) => match &sort.by {
            SortBy::Comparator(comparator) => (Item::Index(comparator.clone()), vec![DType::I32]),
            SortBy::Keys(_) => (Item::IndexedWord, vec![ty.dtype, DType::I32]),
        },
        _ => (Item::Word, vec![ty.dtype]),
    };
    let compared = if order.comparator().is_some() { &operands[..] } else { &[] };
    let (tile, mut merged) = match &planner.place.target {
        Target::Cpu if compared.is_empty() => (0, length),
        Target::Cpu => (0, 2),
        Target::Gpu(profile) => {
            check_gpu(order, &ty, profile)?;
            let tile = tiles::tile(&item, ty.dtype, profile);
            (tile, tile.min(length.next_power_of_two()))
        }
    };
    let whole = SortPass {
        item,
        rows,
        length,
        count: length,
        run: 1,
        merged,
        tile,
        digit: None,
        strides: Vec::new(),
    };
    if tile > 0 && compared.is_empty() && digits::pays(ty.dtype, length, tile) {
        return digits::plan(planner, &whole, &parts, operands[0], result);
    }
    let (mut run, mut inputs) = (1, operands.clone());
    while run < length {
        let outputs = match merged < length {
            true => parts.iter().map(|&dtype| planner.temporary(ty.with_dtype(dtype))).collect(),
            false => vec![result],
        };
        let pass = SortPass { run, merged, ..whole.on(planner, axis, &inputs, &outputs) };
        planner.routine(Routine::Sort(pass), &inputs, &outputs)?;
        (run, merged, inputs) = (merged, 2 * merged, [compared, &outputs].concat());
    }
    Ok(())
}

impl SortPass {
    /// This pass on these matrices, whose rows run along `axis`.
    fn on(&self, planner: &Planner<'_>, axis: usize, inputs: &[Slot], outputs: &[Slot]) -> Self {
        let strides = |&slot: &Slot| {
            let strides = &planner.layout(slot).strides;
            Strides { row: strides[1 - axis], step: strides[axis] }
        };
        let strides = inputs.iter().chain(outputs).map(strides).collect();
        Self { count: planner.ty(outputs[0]).shape[axis], strides, ..self.clone() }
    }
}

fn check_gpu(order: &Order, ty: &Type, profile: &Profile) -> Result<()> {
    profile.check_dtype(ty.dtype)?;
    ensure!(ty.size() < 1 << 29, "{ty} is too large for one GPU sort; use `Device::cpu()`");
    let Some(comparator) = order.comparator() else { return Ok(()) };
    ensure!(
        !matches!(order, Order::Argsort(sort, _) if sort.stable),
        "a GPU has no stable argsort by a comparator; sort an iota along with the operands"
    );
    // Two more buffers hold the indices before and after a pass.
    let (read, limit) = (comparator.inputs().len() / 2, profile.limits().buffers - 2);
    ensure!(
        read <= limit,
        "this sort compares {read} arrays, counting the index that keeps it stable, over this \
         GPU's limit of {limit}; use `sort_by_key`, or `Device::cpu()`"
    );
    comparator.input_types().iter().try_for_each(|ty| profile.check_dtype(ty.dtype))?;
    let mut total = 0;
    for equation in comparator.equations() {
        let dtype = comparator[equation.outputs[0]].dtype;
        profile.check_dtype(dtype)?;
        if let Primitive::Elementwise(op) = equation.primitive {
            total += turns(op, dtype);
        }
    }
    ensure!(
        (total + 2) * tiles::COMPARISONS <= MAX_TURNS,
        "this comparator's loops are too long for a GPU; compute its keys first, or use `Device::cpu()`"
    );
    Ok(())
}

impl Algorithm for SortPass {
    #[cfg(feature = "cpu-jit")]
    fn on_cpu(&self, entry: &Entry) -> Result<crate::cpu::Routine> {
        match self.item {
            Item::Index(_) => merge::routine(self, entry),
            Item::Word | Item::IndexedWord => Ok(native::routine(self, entry.buffers[0].dtype)),
        }
    }

    fn on_gpu(&self, entry: &Entry, profile: &Profile) -> Shader {
        match self.digit {
            Some(digit) => digits::shader(self, digit, entry, profile),
            None => tiles::shader(self, entry),
        }
    }
}

impl fmt::Display for SortPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.item {
            Item::Word => "sort",
            Item::IndexedWord => "argsort",
            Item::Index(_) => "argsort_by_comparator",
        };
        match self.digit {
            Some(digits::Digit::Count(shift)) => write!(f, "count[byte={}]", shift / 8),
            Some(digits::Digit::Move(shift)) => write!(f, "{name}[byte={}]", shift / 8),
            None => write!(f, "{name}[runs={}..{}]", self.run, self.merged.min(self.length)),
        }
    }
}
