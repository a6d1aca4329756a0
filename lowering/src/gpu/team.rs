//! The invocations of a workgroup that work together, and how they pass values to one another.
//!
//! Neighbours within a subgroup use shuffles. The rest goes through workgroup memory, so every
//! invocation of the workgroup must take part.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use traxis_primitives::DType;

use super::{Profile, WORKGROUP};
use crate::code::{Builder, Cells, Input, State, Team, Val};

/// How many members' states meet in each round through workgroup memory.
const RADIX: usize = 8;

/// A shader's workgroup.
pub(crate) struct Workgroup<'a> {
    pub thread: Val<'a>,
    subgroup: usize,
    /// Workgroup memory for each width and lane count, which all values take turns with.
    cells: RefCell<FxHashMap<(DType, usize), Cells>>,
}

impl<'a> Workgroup<'a> {
    pub fn new(code: &'a Builder, profile: &Profile) -> Self {
        let thread = code.input(Input::Thread, DType::U32);
        Self { thread, subgroup: profile.subgroup, cells: RefCell::default() }
    }

    /// Teams of `size`, whose consecutive members lie `spacing` apart. Both are powers of two.
    pub fn teams(&'a self, size: usize, spacing: usize) -> Members<'a> {
        Members { workgroup: self, size, spacing, member: (self.thread / spacing % size).signed() }
    }

    /// The value of `x` in each of `threads`.
    fn collect(&self, x: Val<'a>, threads: &[Val<'a>]) -> Vec<Val<'a>> {
        let (code, lanes, bits) = (x.code, x.lanes(), to_bits(x));
        let new = || Cells::new(code, bits.dtype(), WORKGROUP * lanes);
        let cells = *self.cells.borrow_mut().entry((bits.dtype(), lanes)).or_insert_with(new);
        cells.write(self.thread.signed() * lanes, bits);
        code.barrier();
        let values =
            threads.iter().map(|&thread| from_bits(cells.read(thread * lanes, lanes), x)).collect();
        code.barrier();
        values
    }
}

fn to_bits(x: Val<'_>) -> Val<'_> {
    x.encode(x.dtype()).unsigned()
}

fn from_bits<'a>(bits: Val<'a>, like: Val<'a>) -> Val<'a> {
    if like.dtype() == DType::Bool { bits.decode(DType::Bool) } else { bits.bitcast(like.dtype()) }
}

/// Drivers differ on shuffling 64-bit values, so those go as two words.
fn shuffle(x: Val<'_>, mask: usize) -> Val<'_> {
    let bits = to_bits(x);
    let word = |shift: u32| {
        x.code.shuffle((bits >> shift).cast(DType::U32), mask).cast(bits.dtype()) << shift
    };
    from_bits(if bits.dtype() == DType::U64 { word(0) | word(32) } else { word(0) }, x)
}

/// One team, as one of its members sees it.
pub(crate) struct Members<'a> {
    workgroup: &'a Workgroup<'a>,
    size: usize,
    spacing: usize,
    member: Val<'a>,
}

type Merge<'f, 'a> = &'f dyn Fn(&[Val<'a>], &[Val<'a>]) -> State<'a>;

impl<'a> Members<'a> {
    /// The merge of the states of the members before this one, starting from `identity`, and the
    /// merge of all. Groups of `span` members agree on their total, and each round joins groups.
    pub fn scan(
        &self,
        identity: &[Val<'a>],
        mut total: State<'a>,
        merge: Merge<'_, 'a>,
    ) -> (State<'a>, State<'a>) {
        let (mut before, mut span) = (identity.to_vec(), 1);
        let preceded = |is_later: Val<'a>, earlier: &[Val<'a>], before: State<'a>| -> State<'a> {
            merge(earlier, &before)
                .into_iter()
                .zip(before)
                .map(|(x, y)| is_later.select(x, y))
                .collect()
        };
        while span < self.size && span * self.spacing < self.workgroup.subgroup {
            let other: State<'a> = total.iter().map(|&x| shuffle(x, span * self.spacing)).collect();
            before = preceded((self.member & span).ne(0), &other, before);
            (total, span) = (merge(&total, &other), 2 * span);
        }
        while span < self.size {
            let (groups, distance) = (RADIX.min(self.size / span), span * self.spacing);
            let first = self.workgroup.thread.signed() & !(((groups - 1) * distance) as i64);
            let threads: Vec<_> = (0..groups).map(|group| first + group * distance).collect();
            let values: Vec<_> =
                total.iter().map(|&x| self.workgroup.collect(x, &threads)).collect();
            let states: Vec<State<'a>> =
                (0..groups).map(|group| values.iter().map(|x| x[group]).collect()).collect();
            let own = self.member & ((groups - 1) * span);
            for (group, state) in states[..groups - 1].iter().enumerate().rev() {
                before = preceded(own.gt(group * span), state, before);
            }
            total = states.into_iter().reduce(|x, y| merge(&x, &y)).expect("two groups or more");
            span *= groups;
        }
        (before, total)
    }
}

impl<'a> Team<'a> for Members<'a> {
    fn size(&self) -> usize {
        self.size
    }

    fn member(&self) -> Val<'a> {
        self.member
    }

    /// The other half of the scan is unused, and so never printed.
    fn merge(&self, state: State<'a>, merge: Merge<'_, 'a>) -> State<'a> {
        self.scan(&state.clone(), state, merge).1
    }
}
