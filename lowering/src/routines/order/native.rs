//! Sorts rows of words on the CPU: short ones side by side through a network, long ones by radix.

use std::marker::PhantomData;
use std::ops::Range;

use traxis_primitives::{DType, Scalar};

use super::radix::{self, CHUNK, Packed};
use super::{Item, NETWORK, SortPass, Strides};
use crate::cpu::{Routine, share};

/// The rows that go through a network together.
const LANES: usize = 32;
/// The least items worth a task.
const TASK: usize = 1 << 12;
/// With fewer rows than this for each thread, threads share each long row.
const ROWS_EACH: usize = 2;
/// Selecting beats sorting when at most one item in this many is kept.
const SELECTIVE: usize = 16;

impl SortPass {
    fn selects(&self) -> bool {
        self.count * SELECTIVE <= self.length
    }
}

pub(super) fn routine(pass: &SortPass, word: DType) -> Routine {
    let (pass, sign) = (pass.clone(), Scalar::lowest(word).bits());
    match (&pass.item, word.unsigned()) {
        (Item::Word, DType::U32) => typed::<u32, u32>(pass, sign as u32),
        (Item::Word, _) => typed::<u64, u64>(pass, sign),
        (_, DType::U32) => typed::<u32, u64>(pass, sign as u32),
        _ => typed::<u64, u128>(pass, sign),
    }
}

fn typed<W: Packed, T: Packed>(pass: SortPass, sign: W) -> Routine {
    // Vectors have no lanes of 128 bits.
    let longest = if pass.selects() { NETWORK / 2 } else { NETWORK };
    let is_short = pass.length <= longest && pass.rows >= LANES / 2 && size_of::<T>() <= 8;
    let network = is_short.then(|| network(pass.length));
    Routine::Native(Box::new(move |buffers| {
        let matrix = Matrix::<W, T> {
            pass: &pass,
            words: buffers[0],
            result: buffers[1],
            sign,
            item: PhantomData,
        };
        let SortPass { rows, length, .. } = pass;
        // Each thread has two rows of items to itself.
        traxis_primitives::check_room::<T>(2 * length * rows.min(rayon::current_num_threads()))?;
        if network.is_none()
            && length > 2 * CHUNK
            && rows < ROWS_EACH * rayon::current_num_threads()
        {
            (0..rows).for_each(|row| matrix.long_row(row));
            return Ok(());
        }
        let batch = (TASK / length).max(1).next_multiple_of(if is_short { LANES } else { 1 });
        share(rows.div_ceil(batch), &|tasks| {
            let rows = tasks.start * batch..rows.min(tasks.end * batch);
            match &network {
                Some(network) => matrix.short_rows_widest(rows, network),
                None => matrix.rows(rows),
            }
        });
        Ok(())
    }))
}

/// The exchanges of Batcher's odd-even merge sort. Those that reach past `length` are left out, as
/// if the greatest items lay there.
fn network(length: usize) -> Vec<(usize, usize)> {
    let mut exchanges = Vec::new();
    for level in 0..length.next_power_of_two().ilog2() {
        let run = 1 << level;
        for distance in (0..=level).rev().map(|round| 1 << round) {
            let leads = |low: &usize| (low & distance == 0) == (distance == run);
            let pairs = (0..length - distance).filter(leads).map(|low| (low, low + distance));
            exchanges.extend(pairs.filter(|(low, high)| low / (2 * run) == high / (2 * run)));
        }
    }
    exchanges
}

/// `len` elements of a matrix: the next of one row, or the same of the next rows.
#[derive(Clone, Copy)]
struct Line {
    row: usize,
    position: usize,
    len: usize,
    /// Whether it crosses rows, which must then be neighbours in memory.
    is_across: bool,
}

impl Line {
    fn along(row: usize, position: usize, len: usize) -> Self {
        Self { row, position, len, is_across: false }
    }

    /// Where its elements lie in a matrix of `rows` by `length`, which must hold them all.
    #[inline(always)]
    fn offsets(self, strides: Strides, rows: usize, length: usize) -> impl Iterator<Item = isize> {
        let (height, width, step) =
            if self.is_across { (self.len, 1, 1) } else { (1, self.len, strides.step) };
        assert!(self.row + height <= rows && self.position + width <= length);
        assert!(!self.is_across || strides.row == 1);
        let start = self.row as isize * strides.row + self.position as isize * strides.step;
        (0..self.len).map(move |index| start + index as isize * step)
    }
}

/// Aligned so that no vector straddles two cache lines.
#[repr(align(64))]
struct Tile<T>([[T; LANES]; NETWORK]);

/// The buffers of a launch, which holds words `W` as items `T`. Wider items end in an index.
struct Matrix<'a, W, T> {
    pass: &'a SortPass,
    words: *const u8,
    result: *mut u8,
    /// The sign bit, if words have one. With it flipped they order as unsigned ones.
    sign: W,
    item: PhantomData<T>,
}

// SAFETY: the words are only read, and threads store to different places of the result.
unsafe impl<W: Sync, T> Sync for Matrix<'_, W, T> {}

impl<W: Packed, T: Packed> Matrix<'_, W, T> {
    const INDEX_BITS: u32 = if size_of::<T>() > size_of::<W>() { 32 } else { 0 };

    /// The items of `line`.
    #[inline(always)]
    fn load(&self, line: Line) -> impl Iterator<Item = T> {
        let (words, sign) = (self.words.cast::<W>(), self.sign);
        let offsets = line.offsets(self.pass.strides[0], self.pass.rows, self.pass.length);
        offsets.enumerate().map(move |(step, offset)| {
            // SAFETY: the operand has those strides and extents.
            let word: u128 = (unsafe { words.offset(offset).read() } ^ sign).into();
            let position = line.position + if line.is_across { 0 } else { step };
            let index = if Self::INDEX_BITS > 0 { position as u128 } else { 0 };
            T::wrap(word << Self::INDEX_BITS | index)
        })
    }

    /// Stores the result for the items of `line`.
    #[inline(always)]
    fn store(&self, line: Line, items: impl Iterator<Item = T>) {
        let (result, sign) = (self.result, T::wrap(self.sign.into()));
        let offsets = line.offsets(self.pass.strides[1], self.pass.rows, self.pass.count);
        for (offset, item) in offsets.zip(items) {
            // SAFETY: the result holds words or i32 indices with those strides and extents, and no
            // other task has this line.
            unsafe {
                match Self::INDEX_BITS {
                    0 => result.cast::<T>().offset(offset).write(item ^ sign),
                    _ => result.cast::<u32>().offset(offset).write(item.into() as u32),
                }
            }
        }
    }

    fn rows(&self, rows: Range<usize>) {
        let SortPass { length, count, .. } = *self.pass;
        let (mut items, mut spare) = (Vec::new(), Vec::new());
        for row in rows {
            let loaded = self.load(Line::along(row, 0, length));
            if self.pass.selects() {
                radix::select(loaded, count, &mut items);
            } else {
                items.clear();
                items.extend(loaded);
                spare.resize(length, T::MAX);
                radix::sort(&mut items, &mut spare, Self::INDEX_BITS);
            }
            self.store(Line::along(row, 0, count), items.iter().copied());
        }
    }

    /// Sorts one row on all threads.
    fn long_row(&self, row: usize) {
        if self.pass.selects() {
            return self.rows(row..row + 1);
        }
        let [mut items, mut spare] = [(); 2].map(|()| vec![T::wrap(0); self.pass.length]);
        radix::each(items.chunks_mut(CHUNK).zip((0..).step_by(CHUNK)), |(chunk, first)| {
            let line = Line::along(row, *first, chunk.len());
            fill(chunk.iter_mut(), self.load(line));
        });
        radix::sort_shared(&mut items, &mut spare, Self::INDEX_BITS);
        radix::each(
            items[..self.pass.count].chunks(CHUNK).zip((0..).step_by(CHUNK)),
            |(chunk, first)| {
                self.store(Line::along(row, *first, chunk.len()), chunk.iter().copied());
            },
        );
    }

    /// [`Self::short_rows`], compiled for the widest vectors that this CPU has.
    fn short_rows_widest(&self, rows: Range<usize>, network: &[(usize, usize)]) {
        #[cfg(target_arch = "x86_64")]
        if std::arch::is_x86_feature_detected!("avx2") {
            // SAFETY: the feature was just detected.
            return unsafe { self.short_rows_avx2(rows, network) };
        }
        self.short_rows(rows, network)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn short_rows_avx2(&self, rows: Range<usize>, network: &[(usize, usize)]) {
        self.short_rows(rows, network)
    }

    /// Sorts `rows` a block at a time, each in one lane of a tile of vectors.
    #[inline(always)]
    fn short_rows(&self, rows: Range<usize>, network: &[(usize, usize)]) {
        let SortPass { length, count, .. } = *self.pass;
        let mut tile = Tile([[T::MAX; LANES]; NETWORK]);
        let tile = &mut tile.0[..length];
        let are_neighbours = self.pass.strides.iter().all(|strides| strides.row == 1);
        for first in rows.clone().step_by(LANES) {
            let block = (first..rows.end).zip(0..LANES);
            if are_neighbours && first + LANES <= rows.end {
                let line = |position| Line { row: first, position, len: LANES, is_across: true };
                for (position, lanes) in tile.iter_mut().enumerate() {
                    fill(lanes, self.load(line(position)));
                }
                exchange(tile, network);
                for (position, lanes) in tile[..count].iter().enumerate() {
                    self.store(line(position), lanes.iter().copied());
                }
            } else {
                for (row, lane) in block.clone() {
                    let places = tile.iter_mut().map(|lanes| &mut lanes[lane]);
                    fill(places, self.load(Line::along(row, 0, length)));
                }
                exchange(tile, network);
                for (row, lane) in block {
                    self.store(Line::along(row, 0, count), tile.iter().map(|lanes| lanes[lane]));
                }
            }
        }
    }
}

#[inline(always)]
fn fill<'a, T: 'a>(places: impl IntoIterator<Item = &'a mut T>, items: impl Iterator<Item = T>) {
    places.into_iter().zip(items).for_each(|(place, item)| *place = item);
}

#[inline(always)]
fn exchange<T: Packed>(tile: &mut [[T; LANES]], network: &[(usize, usize)]) {
    for &(low, high) in network {
        let (mut a, mut b) = (tile[low], tile[high]);
        for lane in 0..LANES {
            (a[lane], b[lane]) = (a[lane].min(b[lane]), a[lane].max(b[lane]));
        }
        (tile[low], tile[high]) = (a, b);
    }
}
