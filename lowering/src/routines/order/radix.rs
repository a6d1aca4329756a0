//! Sorts and selects among unsigned integers in memory.

use std::ops::{BitOr, BitXor};
use std::sync::Mutex;

use crate::cpu::share;

/// A word, or a word above its index.
pub(super) trait Packed:
    bytemuck::Pod + Ord + Send + Sync + BitOr<Output = Self> + BitXor<Output = Self> + Into<u128>
{
    const MAX: Self;

    /// The low bits of `bits`.
    fn wrap(bits: u128) -> Self;

    /// The byte that starts at bit `shift`.
    fn digit(self, shift: u32) -> usize;
}

macro_rules! packed {
    ($($integer:ty),*) => {$(
        impl Packed for $integer {
            const MAX: Self = Self::MAX;

            #[inline(always)]
            fn wrap(bits: u128) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn digit(self, shift: u32) -> usize {
                usize::from((self >> shift) as u8)
            }
        }
    )*};
}

packed!(u32, u64, u128);

const BATCH: usize = 4;
const DIGITS: usize = 256;
/// Fewer items than this sort faster by comparison.
const FEW: usize = 192;
/// The most bytes of items that stay in the second-level cache beside their copy.
const CACHED: usize = 1 << 18;
/// The items that a thread takes at a time when threads share a row.
pub(super) const CHUNK: usize = 1 << 15;

type Counts = [u32; DIGITS];

/// The bits from `low` up in which the items differ.
fn varying<T: Packed>(items: &[T], low: u32) -> u128 {
    let differing = items.iter().fold(T::wrap(0), |bits, &item| bits | (item ^ items[0]));
    differing.into() >> low << low
}

/// Takes each item through three steps, a batch at a time. Where a CPU will not let a load pass a
/// store whose address it does not know yet, item by item takes several times as long.
#[inline(always)]
fn in_batches<T: Copy, A, B>(
    items: &[T],
    first: impl Fn(T) -> A,
    mut second: impl FnMut(A) -> B,
    mut third: impl FnMut(T, B),
) {
    let (batches, rest) = items.as_chunks::<BATCH>();
    for &batch in batches {
        let results = batch.map(&first).map(&mut second);
        batch.into_iter().zip(results).for_each(|(item, result)| third(item, result));
    }
    rest.iter().for_each(|&item| third(item, second(first(item))));
}

fn count<T: Packed>(items: &[T], shift: u32) -> Counts {
    let mut counts = [0; DIGITS];
    in_batches(items, |item| item.digit(shift), |digit| counts[digit] += 1, |_, ()| {});
    counts
}

/// Copies `items` in order of one digit, keeping ties in order.
fn scatter<T: Packed>(items: &[T], to: &mut [T], shift: u32, counts: &Counts) {
    let (mut places, mut total) = (*counts, 0);
    places.iter_mut().for_each(|place| (*place, total) = (total, total + *place));
    let claim = |digit: usize| {
        places[digit] += 1;
        places[digit] - 1
    };
    in_batches(items, |item| item.digit(shift), claim, |item, place| to[place as usize] = item);
}

/// Sorts `items`, which are in order of their bits below `low`, with `spare` of the same length.
pub(super) fn sort<T: Packed>(items: &mut [T], spare: &mut [T], low: u32) {
    if items.len() < FEW {
        return items.sort_unstable();
    }
    let bits = varying(items, low);
    let Some(highest) = bits.checked_ilog2() else { return };
    let (lowest, width) = (bits.trailing_zeros(), highest + 1 - bits.trailing_zeros());
    if width > 32 || (width > 8 && size_of_val(items) > CACHED) {
        // The leading digit cuts the items into parts that are soon few, or at least cached.
        let counts = count(items, highest - 7);
        scatter(items, spare, highest - 7, &counts);
        let mut start = 0;
        for count in counts {
            let part = start..start + count as usize;
            start = part.end;
            sort(&mut spare[part.clone()], &mut items[part], low);
        }
        return items.copy_from_slice(spare);
    }
    let passes = width.div_ceil(8) as usize;
    let (mut from, mut to) = (items, spare);
    for shift in (lowest..).step_by(8).take(passes) {
        scatter(from, to, shift, &count(from, shift));
        (from, to) = (to, from);
    }
    if passes % 2 == 1 {
        to.copy_from_slice(from);
    }
}

/// Calls `work` on each of `parts`, on all threads.
pub(super) fn each<P: Send>(parts: impl Iterator<Item = P>, work: impl Fn(&mut P) + Sync) {
    let parts: Vec<Mutex<P>> = parts.map(Mutex::new).collect();
    share(parts.len(), &|tasks| {
        parts[tasks].iter().for_each(|part| work(&mut part.lock().expect("work never panics")));
    });
}

/// [`sort`] on all threads. Each chunk is ordered by the leading digit, and then each digit's
/// pieces are collected and sorted.
pub(super) fn sort_shared<T: Packed>(items: &mut [T], spare: &mut [T], low: u32) {
    let highest = varying(items, low).checked_ilog2().unwrap_or(0);
    let Some(shift) = highest.checked_sub(7).filter(|&shift| shift > low) else {
        return sort(items, spare, low);
    };
    let mut counts = vec![[0; DIGITS]; items.len().div_ceil(CHUNK)];
    each(
        items.chunks(CHUNK).zip(spare.chunks_mut(CHUNK)).zip(&mut counts),
        |((from, to), counts)| {
            **counts = count(from, shift);
            scatter(from, to, shift, counts);
        },
    );
    let (mut chunks, mut rest): (Vec<&[T]>, _) = (spare.chunks(CHUNK).collect(), &mut *items);
    let sizes: Vec<usize> =
        (0..DIGITS).map(|digit| counts.iter().map(|counts| counts[digit] as usize).sum()).collect();
    let collect = |digit: usize| {
        let pieces = chunks.iter_mut().zip(&counts);
        let pieces = pieces.filter_map(|(chunk, counts)| chunk.split_off(..counts[digit] as usize));
        Some((pieces.collect::<Vec<_>>(), rest.split_off_mut(..sizes[digit])?))
    };
    each((0..DIGITS).filter_map(collect), |(pieces, part)| {
        for piece in pieces {
            part.split_off_mut(..piece.len()).expect("counted").copy_from_slice(piece);
        }
    });
    // A part that would keep one thread busy after the rest finish is shared in its turn.
    let most = (items.len() / rayon::current_num_threads()).max(2 * CHUNK);
    let (mut items, mut spare) = (items, spare);
    let part = |&size: &usize| items.split_off_mut(..size).zip(spare.split_off_mut(..size));
    let (large, small): (Vec<_>, Vec<_>) =
        sizes.iter().filter_map(part).partition(|(items, _)| items.len() > most);
    each(small.into_iter(), |(items, spare)| sort(items, spare, low));
    large.into_iter().for_each(|(items, spare)| sort_shared(items, spare, low));
}

/// Leaves the `count` least of `items` in `least`, sorted. Only those below a threshold are kept,
/// and each time they double they are halved, which lowers it. That is linear for any input.
pub(super) fn select<T: Packed>(items: impl Iterator<Item = T>, count: usize, least: &mut Vec<T>) {
    let mut threshold = T::MAX;
    least.clear();
    for item in items {
        if item <= threshold {
            least.push(item);
            if least.len() == 2 * count {
                threshold = *least.select_nth_unstable(count - 1).1;
                least.truncate(count);
            }
        }
    }
    least.sort_unstable();
    least.truncate(count);
}
