//! Writes a kernel as the vector code of one invocation.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use traxis_primitives::DType;

use super::geometry::{Geometry, WORKGROUP};
use super::{Profile, Shader};
use crate::code::{Builder, Cells, Input, Machine, Scope, State, Team, Val};
use crate::kernel::Kernel;
use crate::launch::Entry;

pub(crate) const MACHINE: Machine =
    Machine { index: DType::I32, ieee: false, aligned_vectors: true };

/// How many members' states meet in each round through workgroup memory.
const RADIX: usize = 8;

pub(super) fn generate(kernel: &Kernel, entry: &Entry, profile: &Profile) -> Shader {
    let (code, geometry) = (Builder::new(MACHINE), Geometry::new(kernel));
    invocation(&code, kernel, entry, &geometry, profile);
    Shader { code: code.finish(), workgroups: geometry.workgroups() }
}

fn invocation(
    code: &Builder,
    kernel: &Kernel,
    entry: &Entry,
    geometry: &Geometry,
    profile: &Profile,
) {
    let (size, columns) = (geometry.team, WORKGROUP / geometry.team);
    let thread = code.input(Input::Thread, DType::U32);
    let (member, column, spacing) = match geometry.is_across || size == 1 {
        true => (thread / columns % size, thread % columns, columns),
        false => (thread % size, thread / size, 1),
    };
    let cells = RefCell::default();
    let (thread, member) = (thread.signed(), member.signed());
    let team = Members { size, spacing, subgroup: profile.subgroup, thread, member, cells };

    // Spare invocations repeat the last point and store nothing, so all reach every barrier.
    let point = (code.input(Input::Group, DType::U32) * columns + column).signed();
    let scope = Scope::new(code, kernel, entry, &geometry.lanes);
    let mut scope =
        scope.bind_flat(&geometry.order, point.min(geometry.points - 1), geometry.point_lanes);
    scope.live = point.lt(geometry.points);
    scope.team = (size > 1).then_some(&team);
    scope.finish_point();
}

/// The invocations of a workgroup that share a point.
struct Members<'a> {
    size: usize,
    /// How far apart in the workgroup consecutive members are.
    spacing: usize,
    subgroup: usize,
    thread: Val<'a>,
    member: Val<'a>,
    /// Workgroup memory for each width and lane count, which all accumulators take turns with.
    cells: RefCell<FxHashMap<(DType, usize), Cells>>,
}

impl<'a> Members<'a> {
    /// The value of `x` in each of `threads`.
    fn collect(&self, x: Val<'a>, threads: &[Val<'a>]) -> Vec<Val<'a>> {
        let (code, lanes, bits) = (x.code, x.lanes(), to_bits(x));
        let new = || Cells::new(code, bits.dtype(), WORKGROUP * lanes);
        let cells = *self.cells.borrow_mut().entry((bits.dtype(), lanes)).or_insert_with(new);
        cells.write(self.thread * lanes, bits);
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

impl<'a> Team<'a> for Members<'a> {
    fn size(&self) -> usize {
        self.size
    }

    fn member(&self) -> Val<'a> {
        self.member
    }

    /// Groups of `span` members agree on their state, and each round merges neighbouring groups.
    fn merge(
        &self,
        mut state: State<'a>,
        merge: &dyn Fn(&[Val<'a>], &[Val<'a>]) -> State<'a>,
    ) -> State<'a> {
        let mut span = 1;
        while span < self.size && span * self.spacing < self.subgroup {
            let other: State<'a> = state.iter().map(|&x| shuffle(x, span * self.spacing)).collect();
            (state, span) = (merge(&state, &other), 2 * span);
        }
        while span < self.size {
            let (groups, distance) = (RADIX.min(self.size / span), span * self.spacing);
            let first = self.thread & !(((groups - 1) * distance) as i64);
            let threads: Vec<_> = (0..groups).map(|group| first + group * distance).collect();
            let values: Vec<_> = state.iter().map(|&x| self.collect(x, &threads)).collect();
            let states = (0..groups).map(|group| values.iter().map(|x| x[group]).collect());
            state = states.reduce(|x: State<'a>, y| merge(&x, &y)).expect("two groups or more");
            span *= groups;
        }
        state
    }
}
