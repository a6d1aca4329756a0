//! Sorts rows of words on the CPU: short ones side by side through a network, long ones by radix.

use std::marker::PhantomData;
use std::ops::Range;

use traxis_primitives::DType;

use super::radix::{self, CHUNK, Packed};
use super::{Item, NETWORK, SortPass};
use crate::cpu::{Routine, share};

/// The rows that go through a network together.
const LANES: usize = 16;
/// The least items worth a task.
const TASK: usize = 1 << 12;
/// With fewer rows than this for each thread, threads share each long row.
const ROWS_EACH: usize = 2;
/// Selecting beats sorting when at most one item in this many is kept.
const SELECTIVE: usize = 16;

pub(super) fn routine(pass: &SortPass, word: DType) -> Routine {
    match (&pass.item, word) {
        (Item::Word, DType::U32) => typed::<u32, u32>(pass.clone()),
        (Item::Word, _) => typed::<u64, u64>(pass.clone()),
        (_, DType::U32) => typed::<u32, u64>(pass.clone()),
        _ => typed::<u64, u128>(pass.clone()),
    }
}

fn typed<W: Packed, T: Packed>(pass: SortPass) -> Routine {
    let is_short = pass.length <= NETWORK && pass.rows >= LANES / 2;
    let network = is_short.then(|| network(pass.length));
    Routine::Native(Box::new(move |buffers| {
        let matrix = Matrix::<W, T> {
            pass: &pass,
            words: buffers[0],
            result: buffers[1],
            item: PhantomData,
        };
        let SortPass { rows, length, .. } = pass;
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

/// The buffers of a launch, which holds words `W` as items `T`. Wider items end in an index.
struct Matrix<'a, W, T> {
    pass: &'a SortPass,
    words: *const u8,
    result: *mut u8,
    item: PhantomData<(W, T)>,
}

// SAFETY: the words are only read, and threads store to different places of the result.
unsafe impl<W, T> Sync for Matrix<'_, W, T> {}

impl<W: Packed, T: Packed> Matrix<'_, W, T> {
    const INDEX_BITS: u32 = if size_of::<T>() > size_of::<W>() { 32 } else { 0 };

    /// The items at `positions` of `row`.
    #[inline(always)]
    fn load(&self, row: usize, positions: Range<usize>) -> impl Iterator<Item = T> {
        assert!(row < self.pass.rows && positions.end <= self.pass.length);
        let (words, strides) = (self.words.cast::<W>(), self.pass.strides[0]);
        positions.map(move |position| {
            let offset = row as isize * strides.row + position as isize * strides.step;
            // SAFETY: the operand has these strides, and the element is within its shape.
            let word: u128 = unsafe { words.offset(offset).read() }.into();
            let index = if Self::INDEX_BITS > 0 { position as u128 } else { 0 };
            T::wrap(word << Self::INDEX_BITS | index)
        })
    }

    /// Stores the result for `items`, which start at `first` of `row`, as far as the row goes.
    #[inline(always)]
    fn store(&self, row: usize, first: usize, items: impl Iterator<Item = T>) {
        assert!(row < self.pass.rows);
        let (result, strides) = (self.result, self.pass.strides[1]);
        for (position, item) in (first..self.pass.count).zip(items) {
            let offset = row as isize * strides.row + position as isize * strides.step;
            // SAFETY: the result holds words or i32 indices with these strides, the element is
            // within its shape, and no other task has it.
            unsafe {
                match Self::INDEX_BITS {
                    0 => result.cast::<T>().offset(offset).write(item),
                    _ => result.cast::<u32>().offset(offset).write(item.into() as u32),
                }
            }
        }
    }

    fn selects(&self) -> bool {
        self.pass.count * SELECTIVE <= self.pass.length
    }

    fn rows(&self, rows: Range<usize>) {
        let SortPass { length, count, .. } = *self.pass;
        let (mut items, mut spare) = (Vec::new(), Vec::new());
        for row in rows {
            if self.selects() {
                radix::select(self.load(row, 0..length), count, &mut items);
            } else {
                items.clear();
                items.extend(self.load(row, 0..length));
                spare.resize(length, T::MAX);
                radix::sort(&mut items, &mut spare, Self::INDEX_BITS);
            }
            self.store(row, 0, items.iter().copied());
        }
    }

    /// Sorts one row on all threads.
    fn long_row(&self, row: usize) {
        if self.selects() {
            return self.rows(row..row + 1);
        }
        let [mut items, mut spare] = [(); 2].map(|()| vec![T::wrap(0); self.pass.length]);
        radix::each(items.chunks_mut(CHUNK).zip((0..).step_by(CHUNK)), |(chunk, first)| {
            let loaded = self.load(row, *first..*first + chunk.len());
            chunk.iter_mut().zip(loaded).for_each(|(place, item)| *place = item);
        });
        radix::sort_shared(&mut items, &mut spare, Self::INDEX_BITS);
        radix::each(items.chunks(CHUNK).zip((0..).step_by(CHUNK)), |(chunk, first)| {
            self.store(row, *first, chunk.iter().copied());
        });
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

    #[inline(always)]
    fn short_rows(&self, rows: Range<usize>, network: &[(usize, usize)]) {
        let mut tile = vec![[T::MAX; LANES]; self.pass.length];
        for first in rows.clone().step_by(LANES) {
            let block = (first..rows.end).zip(0..LANES);
            for (row, lane) in block.clone() {
                let items = self.load(row, 0..tile.len());
                tile.iter_mut().zip(items).for_each(|(lanes, item)| lanes[lane] = item);
            }
            for &(low, high) in network {
                let (a, b) = (tile[low], tile[high]);
                tile[low] = std::array::from_fn(|lane| a[lane].min(b[lane]));
                tile[high] = std::array::from_fn(|lane| a[lane].max(b[lane]));
            }
            block.for_each(|(row, lane)| self.store(row, 0, tile.iter().map(|lanes| lanes[lane])));
        }
    }
}
