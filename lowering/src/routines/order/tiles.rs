//! One pass of a sort on a GPU. Each workgroup orders one tile in its own memory.
//!
//! The first pass sorts tiles by a bitonic network; short rows share a tile. In each later pass a
//! workgroup finds the parts of two runs that merge into its tile, and needs only the network's
//! last rounds. So a pass does linear work, and reads and writes consecutive elements.
//!
//! Every exchange puts the lesser item first. The places past a row's end can therefore be left
//! out, and need no value that the comparator would have to rank last.

use traxis_primitives::DType;

use super::items::{Parts, Row, select};
use super::{Item, SortPass};
use crate::code::{Builder, Cells, Input, Val};
use crate::gpu::{MACHINE, Shader, WORKGROUP};
use crate::launch::Entry;

/// Each invocation has one pair in a tile of this length.
const MIN_TILE: usize = 2 * WORKGROUP;
/// The most bytes of a tile, within the 16 KiB of workgroup memory that every GPU has.
const TILE_BYTES: usize = 12 << 10;
/// The most times that an invocation evaluates a comparator: the rounds that sort [`MIN_TILE`].
pub(super) const COMPARISONS: usize = 45;

/// The number of items in a tile, a power of two.
pub(super) fn tile(item: &Item, word: DType, length: usize) -> usize {
    let bytes = match item {
        Item::Word => word.size(),
        Item::IndexedWord => word.size() + DType::I32.size(),
        Item::Index(_) => return MIN_TILE,
    };
    length.next_power_of_two().clamp(MIN_TILE, 1 << (TILE_BYTES / bytes).ilog2())
}

pub(super) fn shader(pass: &SortPass, entry: &Entry) -> Shader {
    let code = Builder::new(MACHINE);
    let size = tile(&pass.item, entry.buffers[0].dtype, pass.length);
    let width = size.min(pass.merged);
    let (segments, thread) = (pass.count.div_ceil(width), code.input(Input::Thread, DType::U32));
    let row = Row { pass, entry, index: code.index(0) };
    let cells = |part: &Val<'_>| Cells::new(&code, part.dtype(), size);
    let cells = row.load(code.index(0)).iter().map(cells).collect();
    Tile { row, size, width, segments, thread: thread.signed(), cells }.sort();
    Shader { code: code.finish(), workgroups: (pass.rows * segments).div_ceil(size / width) }
}

/// A workgroup's items: one or more *segments*, each a stretch of one row.
struct Tile<'a> {
    row: Row<'a>,
    size: usize,
    /// The places of a segment.
    width: usize,
    /// The segments of a row.
    segments: usize,
    thread: Val<'a>,
    /// For each part of an item.
    cells: Vec<Cells>,
}

/// What a place of a tile stands for.
struct Place<'a> {
    row: Row<'a>,
    position: Val<'a>,
    /// Whether the row exists and reaches this far.
    is_live: Val<'a>,
}

impl<'a> Tile<'a> {
    fn place(&self, place: Val<'a>) -> Place<'a> {
        let (pass, group) = (self.row.pass, place.code.input(Input::Group, DType::U32));
        let (segment, offset) = match self.size / self.width {
            1 => (group, place),
            many => (group * many + place.unsigned() / self.width, place & (self.width - 1)),
        };
        let index = (segment / self.segments).signed();
        let position = (segment % self.segments).signed() * self.width + offset;
        Place {
            row: Row { index: index.min(pass.rows - 1), ..self.row },
            position,
            is_live: index.lt(pass.rows) & position.lt(pass.length),
        }
    }

    /// This invocation's share of `0..count`.
    fn share(&self, count: usize) -> impl Iterator<Item = Val<'a>> {
        (0..count).step_by(WORKGROUP).map(|first| self.thread + first)
    }

    fn read(&self, place: Val<'a>) -> Parts<'a> {
        self.cells.iter().map(|cells| cells.read(place, 1)).collect()
    }

    fn write(&self, place: Val<'a>, item: &[Val<'a>]) {
        self.cells.iter().zip(item).for_each(|(cells, &part)| cells.write(place, part));
    }

    fn sort(&self) {
        let code = self.thread.code;
        let half = code.index(self.width / 2);
        if self.row.pass.run == 1 {
            for place in self.share(self.size) {
                let Place { row, position, .. } = self.place(place);
                self.write(place, &row.load(position));
            }
            self.network(code.index(1), true);
        } else {
            self.load_runs();
            self.network(half, false);
        }
        for place in self.share(self.size) {
            let Place { row, position, is_live } = self.place(place);
            row.store(position, &self.read(place), is_live);
        }
    }

    /// Loads the tile's part of one run backwards, then its part of the other: a bitonic sequence.
    fn load_runs(&self) {
        let code = self.thread.code;
        let Place { row, position: start, .. } = self.place(code.index(0));
        let (runs, splits) = (row.runs(start), Cells::new(code, DType::I32, 2));
        code.when(self.thread.lt(2), || {
            let position = (start + self.thread * self.size).min(runs.end);
            splits.write(self.thread, row.split(&runs, position));
        });
        code.barrier();
        let [first, end] = [0, 1].map(|bound| splits.read(code.index(bound), 1));
        for place in self.share(self.size) {
            let second = runs.middle + (start + place - end);
            self.write(place, &row.load(place.lt(end - first).select(end - 1 - place, second)));
        }
    }

    /// The rounds that merge runs of length `run` and longer until each segment is sorted. With
    /// `mirrors`, the runs all ascend, and each merge starts by pairing places from its two ends.
    fn network(&self, run: Val<'a>, mirrors: bool) {
        let code = run.code;
        code.barrier();
        code.repeat(code.constant(true), &[run, run], |state| {
            let (run, distance) = (state[0], state[1]);
            let is_mirrored = code.constant(mirrors) & distance.eq(run);
            let mask = is_mirrored.select(distance * 2 - 1, distance);
            for pair in self.share(self.size / 2) {
                let low = pair * 2 - (pair & (distance - 1));
                self.exchange(low, low ^ mask);
            }
            code.barrier();
            let next = select(distance.eq(1), &[run * 2, run * 2], &[run, distance >> 1]);
            (next.to_vec(), next[0].lt(self.width))
        });
    }

    fn exchange(&self, low: Val<'a>, high: Val<'a>) {
        let (Place { row, is_live, .. }, a, b) =
            (self.place(high), self.read(low), self.read(high));
        low.code.when(is_live & row.less(&b, &a), || {
            self.write(low, &b);
            self.write(high, &a);
        });
    }
}
