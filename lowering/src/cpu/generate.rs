//! Writes a kernel as vector code that performs a range of its tasks.

use traxis_primitives::DType;

use super::shape::{Piece, SQUARED_BLOCK, Shape, TILE_ROWS, Tiling};
use super::vectors::{Vectors, register_lanes};
use crate::code::{
    Ahead, Builder, Cells, Code, Input, Machine, Range, Scope, StandIns, State, Val,
};
use crate::kernel::{Axis, AxisSet, Kernel};
use crate::launch::Entry;

pub(crate) const MACHINE: Machine =
    Machine { index: DType::I64, ieee: true, aligned_vectors: false };

pub(super) fn generate(entry: &Entry, shape: &Shape) -> Code {
    let code = Builder::new(MACHINE);
    Generator { code: &code, entry, shape, stand_ins: None }.tasks();
    code.finish()
}

#[derive(Clone, Copy)]
pub(super) struct Generator<'a> {
    pub code: &'a Builder,
    pub entry: &'a Entry,
    pub shape: &'a Shape,
    pub stand_ins: Option<&'a StandIns<'a>>,
}

impl<'a> Generator<'a> {
    fn scope(self, kernel: &'a Kernel, vectors: &'a Vectors) -> Scope<'a> {
        let mut scope = Scope::new(self.code, kernel, self.entry, &vectors.lanes);
        scope.stand_ins = self.stand_ins;
        scope.square = register_lanes();
        scope.inner_lanes = &vectors.inner;
        scope.stream = self.shape.stream(kernel);
        scope.keep_costly_values();
        scope.ahead = match &self.shape.tiling {
            Some(Tiling { pass, .. }) => {
                Some(Ahead { roots: scope.elements(pass), by: Some((pass.last_axis(), TILE_ROWS)) })
            }
            None => scope.choose_ahead(),
        };
        scope
    }

    pub fn tasks(self) {
        let Self { code, shape, .. } = self;
        let mut scope = self.scope(&shape.kernel, &shape.vectors);
        let Some(&axis) = shape.order.get(shape.cut) else { return scope.finish_point() };
        let blocks = axis.size.div_ceil(shape.block);
        let [first, end] = match shape.tasks {
            1 => [0, 1].map(|task| code.index(task)),
            _ => [Input::FirstTask, Input::EndTask].map(|task| code.input(task, MACHINE.index)),
        };
        self.hoist(&mut scope, 0);
        code.for_each((first, end, 1), &|task| {
            let mut scope = scope.bind_flat(&shape.order[..shape.cut], task / blocks, 1);
            let start = task % blocks * shape.block;
            self.nest(&mut scope, shape.cut, (start, (start + shape.block).min(axis.size)));
        });
    }

    /// Computes what the loops from parallel axis `level` inwards do not change.
    fn hoist(self, scope: &mut Scope<'a>, level: usize) {
        if self.shape.pieces.is_empty() {
            scope.hoist(&scope.results(), &self.shape.order[level..]);
        }
    }

    /// The loops over `range` of parallel axis `level`, and over all of the later ones.
    fn nest(self, scope: &mut Scope<'a>, level: usize, mut range: Range<'a>) {
        let (code, shape, axis) = (self.code, self.shape, self.shape.order[level]);
        self.hoist(scope, level);
        match (shape.order.get(level + 1), &shape.tiling) {
            (Some(&next), _) => {
                let whole = (code.index(0), code.index(next.size));
                if shape.is_squared && level + 2 == shape.order.len() {
                    // A range starts on a multiple of the side.
                    let split = range.1 & -(scope.square as i64);
                    code.for_each((whole.0, whole.1, SQUARED_BLOCK), &|first| {
                        let across = (first, whole.1.min(first + SQUARED_BLOCK));
                        code.for_each((range.0, split, scope.square), &|start| {
                            scope.sweep(next, across, &|point| point.finish_square(axis, start));
                        });
                    });
                    range.0 = split;
                }
                scope.sweep(axis, range, &|inner| self.nest(inner, level + 1, whole));
            }
            (None, Some(tiling)) => {
                let cell = |x: &Val<'_>| Cells::new(code, x.dtype(), tiling.width);
                let cells: Vec<_> = scope.identity(&tiling.pass, 1).iter().map(cell).collect();
                code.for_each((range.0, range.1, tiling.width), &|start| {
                    let range = (start, range.1.min(start + tiling.width));
                    Tile { tiling, axis, range, cells: &cells }.run(scope);
                });
            }
            _ if shape.pieces.is_empty() => scope.sweep(axis, range, &Scope::finish_point),
            _ => shape.pieces.iter().for_each(|piece| self.piece(piece, scope, range)),
        }
    }

    /// The vectors of `piece` that start within `range`.
    fn piece(self, piece: &'a Piece, outer: &Scope<'a>, range: Range<'a>) {
        let mut scope = self.scope(&piece.kernel, &piece.vectors).within(outer);
        let axis = piece.kernel.parallel[0];
        let lanes = scope.lanes_for(axis);
        let own = |at: Val<'a>| ((at - piece.start).max(0) + (lanes - 1)) & -(lanes as i64);
        scope.hoist(&scope.results(), &[axis]);
        scope.sweep(axis, (own(range.0), own(range.1).min(axis.size)), &Scope::finish_point);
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
        self.each(scope, &|point, state| Some(point.identity(pass, state[0].lanes())));
        self.rows(scope, 0);
        self.each(scope, &|point, state| {
            point.conclude(pass, &state);
            point.finish_point();
            None
        });
    }

    /// The loops of the pass from axis `level` inwards.
    fn rows(&self, scope: &Scope<'a>, level: usize) {
        let (code, pass) = (scope.code, &self.tiling.pass);
        let axis = pass.axes[level];
        let end = if level == 0 { scope.extent(pass) } else { code.index(axis.size) };
        if level + 1 < pass.axes.len() {
            let inner = |row| self.rows(&scope.bind(axis, row, 1), level + 1);
            return code.for_each((code.index(0), end, 1), &inner);
        }
        let split = end & -(TILE_ROWS as i64);
        for (start, end, rows) in [(code.index(0), split, TILE_ROWS), (split, end, 1)] {
            code.for_each((start, end, rows), &|first| {
                self.each(scope, &|point, state| {
                    let take = |state: State<'a>, row| {
                        point.bind(axis, first + row, 1).accumulate(pass, &state)
                    };
                    Some((0..rows).fold(state, take))
                });
            });
        }
    }

    /// Gives `body` the accumulators of each vector, and keeps those that it returns.
    fn each(
        &self,
        scope: &Scope<'a>,
        body: &dyn Fn(&mut Scope<'a>, State<'a>) -> Option<State<'a>>,
    ) {
        scope.sweep_places(self.axis, self.range, &|point, place| {
            let (place, lanes) = (place - self.range.0, point.lanes_of(AxisSet::of(&[self.axis])));
            let state = body(point, self.cells.iter().map(|x| x.read(place, lanes)).collect());
            self.cells
                .iter()
                .zip(state.into_iter().flatten())
                .for_each(|(x, new)| x.write(place, new));
        });
    }
}
