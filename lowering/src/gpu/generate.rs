//! Writes a kernel as the vector code of one invocation.

use traxis_primitives::DType;

use super::geometry::{Geometry, MAX_TURNS, WORKGROUP, operations};
use super::{Profile, Shader, Workgroup};
use crate::code::{Builder, Input, Machine, Scope, StandIns, Val};
use crate::kernel::{Kernel, volume};
use crate::launch::Entry;

pub(crate) const MACHINE: Machine =
    Machine { index: DType::I32, ieee: false, aligned_vectors: true };

/// The longest axis whose points one invocation takes together.
const JOINED: usize = 4;

pub(super) fn generate(kernel: &Kernel, entry: &Entry, profile: &Profile) -> Shader {
    let joined = with_points_joined(kernel, profile);
    let kernel = joined.as_ref().unwrap_or(kernel);
    let (code, geometry) = (Builder::new(MACHINE), Geometry::new(kernel, profile));
    let workgroup = Workgroup::new(&code, profile);
    let first = code.input(Input::Group, DType::U32) * geometry.repeats;
    for step in 0..geometry.repeats {
        geometry.run((kernel, entry), None, &workgroup, first + step);
    }
    let workgroups = geometry.groups().div_ceil(geometry.repeats);
    Shader { invocations: geometry.invocations, ..Shader::of(code, workgroups) }
}

/// The kernel with one invocation for all the points of a very short last axis, if they share
/// enough of their work, as the components of a force do.
fn with_points_joined(kernel: &Kernel, profile: &Profile) -> Option<Kernel> {
    let [_, .., last] = kernel.parallel[..] else { return None };
    if last.size > JOINED || !kernel.row.is_empty() || kernel.is_serial() {
        return None;
    }
    let joined = kernel.unroll(last, last.size);
    let pays = 4 * operations(&joined) <= 3 * last.size * operations(kernel);
    (pays && Geometry::new(&joined, profile).turns <= MAX_TURNS).then_some(joined)
}

impl Geometry {
    /// Does this invocation's part of one group of points. Spare invocations repeat the last point
    /// and store nothing, so that all reach every barrier.
    pub fn run(
        &self,
        (kernel, entry): (&Kernel, &Entry),
        stand_ins: Option<&StandIns<'_>>,
        workgroup: &Workgroup<'_>,
        group: Val<'_>,
    ) {
        let (thread, columns) = (workgroup.thread, self.invocations / self.team);
        let (column, spacing) = match self.is_across || self.team == 1 {
            true => (thread % columns, columns),
            false => (thread / self.team, 1),
        };
        let team = workgroup.teams(self.team, spacing);
        let scope = Scope::new(group.code, kernel, entry, &self.lanes);
        let (mut scope, live) = match self.tile {
            Some(height) => self.in_tile(&scope, height, thread, group),
            None => {
                let point = (group * columns + column).signed();
                let last = point.min(self.points - 1);
                (scope.bind_flat(&self.order, last, self.point_lanes), point.lt(self.points))
            }
        };
        (scope.live, scope.unroll, scope.stand_ins) = (live, self.unroll, stand_ins);
        scope.team = (self.team > 1).then_some(&team);
        scope.finish_point();
    }

    /// Places `thread` in a tile of the last two axes. Runs of eight neighbours go down it, so a
    /// subgroup covers whole sectors of memory that runs either way.
    fn in_tile<'a>(
        &self,
        scope: &Scope<'a>,
        height: usize,
        thread: Val<'a>,
        group: Val<'a>,
    ) -> (Scope<'a>, Val<'a>) {
        let [ref outer @ .., down, along] = self.order[..] else { unreachable!("it has two axes") };
        let (width, run, steps) =
            (WORKGROUP / height, height.min(8), along.size / self.point_lanes);
        let (rows, columns) = (down.size.div_ceil(height), steps.div_ceil(width));
        let matrix = (group / (rows * columns)).signed();
        let row = (group / columns % rows * height + thread / (run * width) * run + thread % run)
            .signed();
        let column = (group % columns * width + thread / run % width).signed();
        let scope = scope
            .bind_flat(outer, matrix.min(volume(outer) - 1), 1)
            .bind(down, row.min(down.size - 1), 1)
            .bind(along, column.min(steps - 1) * self.point_lanes, self.point_lanes);
        (scope, matrix.lt(volume(outer)) & row.lt(down.size) & column.lt(steps))
    }
}
