//! Writes a kernel as vector code that performs a range of its tasks.

use traxis_primitives::DType;

use super::shape::{Shape, TILE_ROWS, Tiling, register_lanes};
use crate::code::{Builder, Cells, Code, Input, Machine, Scope, State, Val};
use crate::kernel::{Axis, AxisSet, Kernel};
use crate::launch::Entry;

pub(crate) const MACHINE: Machine =
    Machine { index: DType::I64, ieee: true, aligned_vectors: false };

pub(super) fn generate(kernel: &Kernel, entry: &Entry, shape: &Shape) -> Code {
    let code = Builder::new(MACHINE);
    let mut scope = Scope::new(&code, kernel, entry, &shape.lanes);
    scope.square = register_lanes();
    scope.keep_costly_values();
    let results = scope.results();
    match shape.order.get(shape.cut) {
        None => scope.finish_point(),
        Some(&axis) => {
            let blocks = axis.size.div_ceil(shape.block);
            let tasks = match shape.tasks {
                1 => (code.index(0), code.index(1), 1),
                _ => (
                    code.input(Input::FirstTask, MACHINE.index),
                    code.input(Input::EndTask, MACHINE.index),
                    1,
                ),
            };
            scope.hoist(&results, &shape.order);
            code.for_range(tasks, vec![], &|task, state| {
                let mut scope = scope.bind_flat(&shape.order[..shape.cut], task / blocks, 1);
                let start = task % blocks * shape.block;
                nest(&mut scope, shape, shape.cut, (start, (start + shape.block).min(axis.size)));
                state
            });
        }
    }
    drop(scope);
    code.finish()
}

type Range<'a> = (Val<'a>, Val<'a>);

/// The loops over `range` of parallel axis `level`, and over all of the later ones.
fn nest<'a>(scope: &mut Scope<'a>, shape: &Shape, level: usize, range: Range<'a>) {
    let (code, axis) = (scope.code, shape.order[level]);
    scope.hoist(&scope.results(), &shape.order[level..]);
    match (shape.order.get(level + 1), &shape.tiling) {
        (Some(&next), _) => {
            let (whole, mut range) = ((code.index(0), code.index(next.size)), range);
            if shape.is_squared && level + 2 == shape.order.len() {
                // A range starts on a multiple of the side.
                let split = range.1 & -(scope.square as i64);
                code.for_range((range.0, split, scope.square), vec![], &|start, state| {
                    scope.sweep(next, whole, &|point| point.finish_square(axis, start));
                    state
                });
                range.0 = split;
            }
            scope.sweep(axis, range, &|inner| nest(inner, shape, level + 1, whole));
        }
        (None, None) => scope.sweep(axis, range, &Scope::finish_point),
        (None, Some(tiling)) => {
            let cell = |x: &Val<'_>| Cells::new(code, x.dtype(), tiling.width);
            let cells: Vec<_> = scope.identity(&tiling.pass, 1).iter().map(cell).collect();
            code.for_range((range.0, range.1, tiling.width), vec![], &|start, state| {
                let range = (start, range.1.min(start + tiling.width));
                Tile { tiling, axis, range, cells: &cells }.run(scope);
                state
            });
        }
    }
}

/// The accumulators for a range of one parallel axis, held in scratch memory.
struct Tile<'t, 'a> {
    tiling: &'t Tiling,
    axis: Axis,
    range: Range<'a>,
    cells: &'t [Cells],
}

impl<'a> Tile<'_, 'a> {
    fn run(&self, scope: &Scope<'a>) {
        let pass = &self.tiling.pass;
        scope.sweep(self.axis, self.range, &|point| {
            self.write(point, point.identity(pass, self.lanes(point)))
        });
        self.rows(scope, 0);
        scope.sweep(self.axis, self.range, &|point| {
            point.conclude(pass, &self.read(point));
            point.finish_point();
        });
    }

    /// The loops of the pass from axis `level` inwards.
    fn rows(&self, scope: &Scope<'a>, level: usize) {
        let (code, pass) = (scope.code, &self.tiling.pass);
        let axis = pass.axes[level];
        let end = if level == 0 { scope.extent(pass) } else { code.index(axis.size) };
        if level + 1 < pass.axes.len() {
            code.for_range((code.index(0), end, 1), vec![], &|row, state| {
                self.rows(&scope.bind(axis, row, 1), level + 1);
                state
            });
            return;
        }
        let split = end & -(TILE_ROWS as i64);
        for (start, end, rows) in [(code.index(0), split, TILE_ROWS), (split, end, 1)] {
            code.for_range((start, end, rows), vec![], &|first, state| {
                scope.sweep(self.axis, self.range, &|point| {
                    let take = |state: State<'a>, row| {
                        point.bind(axis, first + row, 1).accumulate(pass, &state)
                    };
                    self.write(point, (0..rows).fold(self.read(point), take));
                });
                state
            });
        }
    }

    fn lanes(&self, point: &Scope<'a>) -> usize {
        point.lanes_of(AxisSet::of(&[self.axis]))
    }

    fn place(&self, point: &Scope<'a>) -> Val<'a> {
        point.position(&self.axis.into(), 0) - self.range.0
    }

    fn read(&self, point: &Scope<'a>) -> State<'a> {
        self.cells.iter().map(|cells| cells.read(self.place(point), self.lanes(point))).collect()
    }

    fn write(&self, point: &Scope<'a>, state: State<'a>) {
        self.cells
            .iter()
            .zip(state)
            .for_each(|(cells, value)| cells.write(self.place(point), value));
    }
}
