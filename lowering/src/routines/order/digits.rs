//! A radix sort of long rows on a GPU, a byte at a time from the lowest.
//!
//! For each byte, one launch counts its values in each tile, and a running sum turns the counts
//! into places. A last launch orders each tile by that byte in workgroup memory, so that its items
//! leave in runs of neighbours. No workgroup waits for another.

use anyhow::Result;
use traxis_primitives::ops::{Cumulative, ReduceOp};
use traxis_primitives::{DType, Type};

use super::SortPass;
use super::items::Row;
use crate::code::{Builder, Cells, Input, Memory, Val};
use crate::gpu::{MACHINE, Profile, Shader, WORKGROUP, Workgroup};
use crate::kernel::Slot;
use crate::launch::Entry;
use crate::routines::{Routine, running};
use crate::schedule::Planner;

/// The items of an invocation, and of a tile.
const SHARE: usize = 8;
const TILE: usize = SHARE * WORKGROUP;
/// The values of a byte, one for each invocation.
const VALUES: usize = WORKGROUP;
/// A byte takes as long as this many passes of a merge sort, and so does the first of those.
const MERGES: u32 = 3;

/// What a launch does with the byte that starts at this bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Digit {
    Count(u32),
    /// Its last input has the running sums of the counts.
    Move(u32),
}

/// Whether this beats merging tiles of `tile` words.
pub(super) fn pays(word: DType, length: usize, tile: usize) -> bool {
    let merges = length.div_ceil(tile).next_power_of_two().ilog2();
    merges > 0 && word.size() <= 4 && MERGES + merges > MERGES * word.size() as u32
}

/// Plans the sort of `words` as `whole` describes it. Its items have `parts`.
pub(super) fn plan(
    planner: &mut Planner<'_>,
    whole: &SortPass,
    parts: &[DType],
    words: Slot,
    result: Slot,
) -> Result<()> {
    let (ty, mut inputs) = (planner.ty(words).clone(), vec![words]);
    let table = Type::new(DType::I32, &[whole.rows, VALUES * whole.length.div_ceil(TILE)]);
    for shift in (0..ty.dtype.bits()).step_by(8) {
        let [counts, ends] = [0; 2].map(|_| planner.temporary(table.clone()));
        let outputs = match shift + 8 < ty.dtype.bits() {
            true => parts.iter().map(|&dtype| planner.temporary(ty.with_dtype(dtype))).collect(),
            false => vec![result],
        };
        let launch = |planner: &mut Planner<'_>, digit, inputs: &[Slot], outputs: &[Slot]| {
            let pass = SortPass {
                digit: Some(digit),
                run: 1 + shift as usize,
                ..whole.on(planner, 1, inputs, outputs)
            };
            planner.routine(Routine::Sort(pass), inputs, outputs)
        };
        launch(planner, Digit::Count(shift), &inputs[..1], &[counts])?;
        running::plan(
            planner,
            Cumulative { op: ReduceOp::Sum, axis: 1, reverse: false },
            counts,
            ends,
        )?;
        inputs.push(ends);
        launch(planner, Digit::Move(shift), &inputs, &outputs)?;
        inputs = outputs;
    }
    Ok(())
}

pub(super) fn shader(pass: &SortPass, digit: Digit, entry: &Entry, profile: &Profile) -> Shader {
    let (code, tiles) = (Builder::new(MACHINE), pass.length.div_ceil(TILE));
    let (workgroup, group) = (Workgroup::new(&code, profile), code.input(Input::Group, DType::U32));
    let (index, tile) = ((group / tiles).signed(), (group % tiles).signed());
    let row = Row { pass, entry, index: index.min(pass.rows - 1) };
    // A spare workgroup has no items.
    let count = index.lt(pass.rows).select((tile.like(pass.length) - tile * TILE).min(TILE), 0);
    let (Digit::Count(shift) | Digit::Move(shift)) = digit;
    let this = Tile { row, tile, count, shift, thread: workgroup.thread.signed() };
    match digit {
        Digit::Count(_) => this.count(),
        Digit::Move(_) => this.send(&workgroup),
    }
    Shader::of(code, pass.rows * tiles)
}

struct Tile<'a> {
    row: Row<'a>,
    /// Its number in the row, and its items.
    tile: Val<'a>,
    count: Val<'a>,
    shift: u32,
    thread: Val<'a>,
}

impl<'a> Tile<'a> {
    /// This invocation's places, spaced so that neighbours take neighbours.
    fn places(&self) -> impl Iterator<Item = Val<'a>> {
        (0..TILE).step_by(WORKGROUP).map(|first| self.thread + first)
    }

    fn byte(&self, place: Val<'a>) -> Val<'a> {
        let dtype = self.row.entry.buffers[0].dtype;
        let word = self.row.read(0, (self.tile * TILE + place).min(self.row.pass.length - 1));
        let lowest = if dtype.is_signed() { 1u32 << (dtype.bits() - 1) } else { 0 };
        ((word.unsigned() + lowest) >> self.shift).signed() & (VALUES - 1)
    }

    /// Where the table has this tile's count of `byte`.
    fn in_table(&self, byte: Val<'a>) -> Val<'a> {
        (self.row.index * VALUES + byte) * self.row.pass.length.div_ceil(TILE) + self.tile
    }

    fn count(&self) {
        let (code, thread) = (self.thread.code, self.thread);
        let counts = code.local(DType::I32, VALUES);
        let bytes: Vec<_> = self.places().map(|place| (place, self.byte(place))).collect();
        code.store(thread.within(counts, DType::I32), thread.like(0));
        code.barrier();
        for (place, byte) in bytes {
            code.when(place.lt(self.count), || code.increment(byte.within(counts, DType::I32)));
        }
        code.barrier();
        let (count, at) = (code.load(thread.within(counts, DType::I32), 1), self.in_table(thread));
        code.when(self.count.gt(0), || code.store(at.within(Memory::Buffer(1), DType::I32), count));
    }

    /// Orders the *tags* in `cells`, each a byte above its place, by their four bits from `shift`.
    ///
    /// Meanwhile the cells are counters: of each invocation's tags with each value of those bits,
    /// two to a cell. Their running sum, in order of value and then of invocation, ranks the tags.
    fn order_by(&self, shift: u32, cells: Cells, workgroup: &Workgroup<'_>) {
        let (code, thread) = (self.thread.code, self.thread);
        let own = || (0..SHARE).map(|at| thread * SHARE + at);
        let tags: Vec<_> = own().map(|place| cells.read(place, 1)).collect();
        let counter =
            |tag: Val<'a>| ((tag >> shift & 7) * WORKGROUP + thread, (tag >> shift & 8) * 2);
        code.barrier();
        self.places().for_each(|cell| cells.write(cell, thread.like(0)));
        let count = |&tag: &Val<'a>| {
            let (cell, half) = counter(tag);
            let counts = cells.read(cell, 1);
            cells.write(cell, counts + (thread.like(1) << half));
            counts >> half
        };
        let earlier: Vec<_> = tags.iter().map(count).collect();
        code.barrier();

        let counts: Vec<_> = own().map(|cell| cells.read(cell, 1)).collect();
        let sum = counts.iter().fold(thread.like(0), |sum, &count| sum + count);
        let team = workgroup.teams(WORKGROUP, 1);
        let (before, total) = team.scan(&[sum.like(0)], vec![sum], &|x, y| vec![x[0] + y[0]]);
        // The values of the upper halves come after all those of the lower.
        let mut running = before[0] + (total[0] << 16);
        for (cell, count) in own().zip(counts) {
            cells.write(cell, running);
            running = running + count;
        }
        code.barrier();

        let rank = |(&tag, earlier): (&Val<'a>, Val<'a>)| {
            let (cell, half) = counter(tag);
            ((cells.read(cell, 1) >> half) + earlier) & 0xffff
        };
        let ranks: Vec<_> = tags.iter().zip(earlier).map(rank).collect();
        code.barrier();
        ranks.into_iter().zip(tags).for_each(|(rank, tag)| cells.write(rank, tag));
        code.barrier();
    }

    fn send(&self, workgroup: &Workgroup<'_>) {
        let (code, bits) = (self.thread.code, TILE.ilog2());
        let (tags, shifts) =
            (Cells::new(code, DType::I32, TILE), Cells::new(code, DType::I32, VALUES));
        // The places past the row's end have the greatest byte, and so stay last.
        for place in self.places() {
            tags.write(
                place,
                place.lt(self.count).select(self.byte(place), VALUES - 1) << bits | place,
            );
        }
        code.barrier();
        [bits, bits + 4].into_iter().for_each(|shift| self.order_by(shift, tags, workgroup));

        // The last item of each run finds how far the whole run moves.
        let sorted: Vec<_> = self.places().map(|place| (place, tags.read(place, 1))).collect();
        for &(place, tag) in &sorted {
            let (byte, next) = (tag >> bits, tags.read((place + 1).min(TILE - 1), 1) >> bits);
            let table = Memory::Buffer(self.row.entry.inputs - 1);
            let end = code.load_input(self.in_table(byte).within(table, DType::I32), 1);
            let is_last = place.lt(self.count) & (byte.ne(next) | (place + 1).eq(self.count));
            code.when(is_last, || shifts.write(byte, end - place - 1));
        }
        code.barrier();
        let fetch = |&(place, tag): &(Val<'a>, Val<'a>)| {
            let item = self.row.load(self.tile * TILE + (tag & (TILE - 1)));
            (place + shifts.read(tag >> bits, 1), item, place.lt(self.count))
        };
        for (position, item, is_live) in sorted.iter().map(fetch).collect::<Vec<_>>() {
            self.row.store(position, &item, is_live);
        }
    }
}
