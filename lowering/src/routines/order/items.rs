//! Loads, compares and stores the items of a sort, in the generated code of either back end.
//!
//! No address here depends on the comparator being consistent: positions are clamped to the row,
//! and every index that a pass stores is one that was loaded or counted.

use smallvec::{SmallVec, smallvec};
use traxis_primitives::DType;

use super::{Item, SortPass};
use crate::code::{Address, Memory, Val, arithmetic, storage_dtype};
use crate::launch::Entry;

/// The word, the index, or both.
pub(super) type Parts<'a> = SmallVec<[Val<'a>; 2]>;

/// One row of a pass.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub pass: &'a SortPass,
    pub entry: &'a Entry,
    pub index: Val<'a>,
}

/// Two neighbouring sorted runs of a row. The second may be short or empty.
pub(super) struct Runs<'a> {
    pub start: Val<'a>,
    pub middle: Val<'a>,
    pub end: Val<'a>,
}

/// `x` where `condition` holds, else `y`.
pub(super) fn select<'a>(condition: Val<'a>, x: &[Val<'a>], y: &[Val<'a>]) -> Parts<'a> {
    x.iter().zip(y).map(|(&x, &y)| condition.select(x, y)).collect()
}

impl<'a> Row<'a> {
    fn address(self, buffer: usize, position: Val<'a>) -> Address {
        let (code, binding) = (position.code, self.entry.buffers[buffer]);
        let strides = self.pass.strides[buffer];
        let start = self.index * strides.row as i64 + self.entry.start(code, buffer);
        (start + position * strides.step as i64)
            .within(Memory::Buffer(buffer), storage_dtype(binding.dtype))
    }

    pub fn read(self, buffer: usize, position: Val<'a>) -> Val<'a> {
        let stored = position.code.load_input(self.address(buffer, position), 1);
        stored.decode(self.entry.buffers[buffer].dtype)
    }

    /// The item that the pass starts with at `position`, or at the nearest within the row.
    pub fn load(self, position: Val<'a>) -> Parts<'a> {
        let position = position.min(self.pass.length - 1).max(0);
        let last = match self.pass.run {
            1 if self.pass.item != Item::Word => position.cast(DType::I32),
            _ => {
                self.read(self.entry.inputs - 1 - usize::from(self.pass.digit.is_some()), position)
            }
        };
        match self.pass.item {
            Item::IndexedWord => smallvec![self.read(0, position), last],
            Item::Word | Item::Index(_) => smallvec![last],
        }
    }

    /// Stores `item` if `is_live`, and if the pass keeps that position.
    pub fn store(self, position: Val<'a>, item: &[Val<'a>], is_live: Val<'a>) {
        let (code, outputs) = (position.code, self.entry.inputs..self.entry.buffers.len());
        code.when(is_live & position.lt(self.pass.count), || {
            for (buffer, &part) in outputs.rev().zip(item.iter().rev()) {
                code.store(self.address(buffer, position), part);
            }
        });
    }

    /// Whether item `a` comes strictly before `b`.
    pub fn less(self, a: &[Val<'a>], b: &[Val<'a>]) -> Val<'a> {
        match &self.pass.item {
            Item::Word => a[0].lt(b[0]),
            Item::IndexedWord => a[0].lt(b[0]) | (a[0].eq(b[0]) & a[1].lt(b[1])),
            Item::Index(comparator) => {
                let (code, operands) = (self.index.code, comparator.inputs().len() / 2);
                let element = |index: Val<'a>| {
                    (0..operands).map(move |x| self.read(x, index.cast(code.machine.index)))
                };
                let inputs = element(a[0]).chain(element(b[0]));
                comparator.apply_to_scalars(inputs, |x| code.scalar(x), arithmetic::apply)[0]
            }
        }
    }

    /// The runs whose merge covers `position`.
    pub fn runs(self, position: Val<'a>) -> Runs<'a> {
        let SortPass { run, merged, length, .. } = *self.pass;
        let start = position & -(merged as i64);
        Runs { start, middle: (start + run).min(length), end: (start + merged).min(length) }
    }

    /// [`Runs::split`], for runs of this row.
    pub fn split(self, runs: &Runs<'a>, position: Val<'a>) -> Val<'a> {
        runs.split(position, |b, a| self.less(&self.load(b), &self.load(a)))
    }
}

impl<'a> Runs<'a> {
    /// How far into the first run their merge has got when it reaches `position`, given whether
    /// the item at one place is `less` than that at another. The first run wins ties.
    pub fn split(&self, position: Val<'a>, less: impl Fn(Val<'a>, Val<'a>) -> Val<'a>) -> Val<'a> {
        let Runs { start, middle, end } = *self;
        let (low, high) = (start.max(position - (end - middle)), position.min(middle));
        let bounds = position.code.repeat(low.lt(high), &[low, high], |bounds| {
            let guess = (bounds[0] + bounds[1]) >> 1;
            let is_too_far = less(middle + (position - guess) - 1, guess);
            let next = select(is_too_far, &[bounds[0], guess], &[guess + 1, bounds[1]]);
            (next.to_vec(), next[0].lt(next[1]))
        });
        bounds[0]
    }
}
