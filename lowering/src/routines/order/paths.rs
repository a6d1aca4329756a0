//! Sorts a tile of words in workgroup memory by merging.
//!
//! Each invocation sorts a few neighbours in its registers. In each round it then searches for
//! where its share of a merge starts, and merges that share alone. Ties keep their order, so only
//! words are compared, and the places past a row's end, which hold the greatest, stay last.

use super::items::{Parts, Runs, select};
use super::tiles::Tile;
use crate::code::Val;
use crate::gpu::WORKGROUP;

impl<'a> Tile<'a> {
    /// The items of each invocation.
    fn share_length(&self) -> usize {
        self.size / WORKGROUP
    }

    fn first_place(&self) -> Val<'a> {
        self.thread * self.share_length()
    }

    fn word(&self, place: Val<'a>) -> Val<'a> {
        self.cells[0].read(place.min(self.size - 1), 1)
    }

    /// Replaces this invocation's share, once all have done with the old ones.
    fn replace_share(&self, items: &[Parts<'a>]) {
        let code = self.thread.code;
        code.barrier();
        items.iter().enumerate().for_each(|(at, item)| self.write(self.first_place() + at, item));
        code.barrier();
    }

    /// Sorts each segment.
    pub fn merge_sort(&self) {
        let (code, length) = (self.thread.code, self.share_length());
        code.barrier();
        let mut items: Vec<_> = (0..length).map(|at| self.read(self.first_place() + at)).collect();
        // Only neighbours are exchanged, which is stable.
        for round in 0..length.min(self.width) {
            for high in (1 + round % 2..length).step_by(2).filter(|high| high % self.width != 0) {
                let (a, b) = (items[high - 1].clone(), items[high].clone());
                let swaps = b[0].lt(a[0]);
                (items[high - 1], items[high]) = (select(swaps, &b, &a), select(swaps, &a, &b));
            }
        }
        self.replace_share(&items);
        code.repeat(code.constant(length < self.width), &[code.index(length)], |run| {
            let (run, start) = (run[0], self.first_place() & -(run[0] * 2));
            self.merge(Runs { start, middle: start + run, end: start + run * 2 });
            (vec![run * 2], (run * 2).lt(self.width))
        });
    }

    /// Merges the two runs that this invocation's share lies in.
    pub fn merge(&self, runs: Runs<'a>) {
        let mut i = runs.split(self.first_place(), |b, a| self.word(b).lt(self.word(a)));
        let mut j = runs.middle + (self.first_place() - i);
        let (mut a, mut b) = (self.word(i), self.word(j));
        let next = |_| {
            let takes_b = j.lt(runs.end) & (i.ge(runs.middle) | b.lt(a));
            let (place, word) = (takes_b.select(j, i), takes_b.select(b, a));
            let following = self.word(place + 1);
            (i, a) = (takes_b.select(i, place + 1), takes_b.select(a, following));
            (j, b) = (takes_b.select(place + 1, j), takes_b.select(following, b));
            [word]
                .into_iter()
                .chain(self.cells[1..].iter().map(|cells| cells.read(place, 1)))
                .collect()
        };
        self.replace_share(&(0..self.share_length()).map(next).collect::<Vec<_>>());
    }
}
