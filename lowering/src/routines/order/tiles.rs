//! One pass of a sort on a GPU. Each workgroup orders one tile in its own memory.
//!
//! The first pass sorts tiles; short rows share one. In each later pass a workgroup finds the parts
//! of two runs that merge into its tile. So a pass does linear work, and reads and writes
//! consecutive elements.
//!
//! Words are ordered by [merging](super::paths). A comparator gets a bitonic network, which only
//! exchanges items and so loses none, however inconsistent it is. Every exchange puts the lesser
//! item first, so the places past a row's end need no value that it would have to rank last.

use traxis_primitives::{DType, Scalar};

use super::items::{Parts, Row, Runs, select};
use super::{Item, SortPass};
use crate::code::{Builder, Cells, Input, Val};
use crate::gpu::{MACHINE, Profile, Shader, WORKGROUP};
use crate::launch::Entry;

/// Each invocation has one pair in the tile of a network.
const NETWORK_TILE: usize = 2 * WORKGROUP;
const MERGED_TILE: usize = 8 * WORKGROUP;
/// The most times that an invocation evaluates a comparator: the rounds that sort a tile.
pub(super) const COMPARISONS: usize = 45;

/// The number of items in a tile, a power of two.
pub(super) fn tile(item: &Item, word: DType, profile: &Profile) -> usize {
    let bytes = match item {
        Item::Word => word.size().max(4),
        Item::IndexedWord => word.size().max(4) + DType::I32.size(),
        Item::Index(_) => return NETWORK_TILE,
    };
    // A little memory is needed beside the tile.
    MERGED_TILE.min(1 << ((profile.shared - 16) / bytes).ilog2())
}

pub(super) fn shader(pass: &SortPass, entry: &Entry) -> Shader {
    let code = Builder::new(MACHINE);
    let size = pass.tile;
    let width = size.min(pass.merged);
    let (segments, thread) = (pass.count.div_ceil(width), code.input(Input::Thread, DType::U32));
    let row = Row { pass, entry, index: code.index(0) };
    let cells = |part: &Val<'_>| Cells::new(&code, part.dtype(), size);
    let cells = row.load(code.index(0)).iter().map(cells).collect();
    Tile { row, size, width, segments, thread: thread.signed(), cells }.sort();
    Shader::of(code, (pass.rows * segments).div_ceil(size / width))
}

/// A workgroup's items: one or more *segments*, each a stretch of one row.
pub(super) struct Tile<'a> {
    row: Row<'a>,
    pub size: usize,
    /// The places of a segment.
    pub width: usize,
    /// The segments of a row.
    segments: usize,
    pub thread: Val<'a>,
    /// For each part of an item.
    pub cells: Vec<Cells>,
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

    pub fn read(&self, place: Val<'a>) -> Parts<'a> {
        self.cells.iter().map(|cells| cells.read(place, 1)).collect()
    }

    pub fn write(&self, place: Val<'a>, item: &[Val<'a>]) {
        self.cells.iter().zip(item).for_each(|(cells, &part)| cells.write(place, part));
    }

    fn has_words(&self) -> bool {
        !matches!(self.row.pass.item, Item::Index(_))
    }

    /// Fills `place` with the item at `position` of its row.
    fn fill(&self, place: Val<'a>, position: Val<'a>) {
        let Place { row, is_live, .. } = self.place(place);
        let mut item = row.load(position);
        if self.has_words() {
            item[0] =
                is_live.select(item[0], place.code.constant(Scalar::highest(item[0].dtype())));
        }
        self.write(place, &item);
    }

    fn sort(&self) {
        let code = self.thread.code;
        if self.row.pass.run == 1 {
            self.load_segments();
            if self.has_words() { self.merge_sort() } else { self.network(code.index(1), true) }
        } else {
            let (start, middle) = (code.index(0), self.load_runs());
            if self.has_words() {
                code.barrier();
                self.merge(Runs { start, middle, end: code.index(self.size) });
            } else {
                self.network(code.index(self.width / 2), false);
            }
        }
        for place in self.share(self.size) {
            let Place { row, position, is_live } = self.place(place);
            row.store(position, &self.read(place), is_live);
        }
    }

    /// Neighbouring invocations take neighbouring rows, if memory runs that way.
    fn load_segments(&self) {
        let strides = self.row.pass.strides[0];
        let rows = if strides.row.abs() < strides.step.abs() { self.size / self.width } else { 1 };
        for turn in self.share(self.size).map(Val::unsigned) {
            let place = (turn % rows * self.width + turn / rows).signed();
            self.fill(place, self.place(place).position);
        }
    }

    /// Loads the tile's part of one run and then of the other, and gives the length of the first.
    /// For a network that goes backwards, which makes a bitonic sequence.
    fn load_runs(&self) -> Val<'a> {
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
            let earlier = if self.has_words() { first + place } else { end - 1 - place };
            let later = runs.middle + (start + place - end);
            self.fill(place, place.lt(end - first).select(earlier, later));
        }
        end - first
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
