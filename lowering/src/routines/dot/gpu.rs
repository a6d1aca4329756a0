//! Matrix products on a GPU, tiled through workgroup memory and registers.
//!
//! A workgroup is a square of invocations that computes one tile of the result. Each turn, it
//! copies a slab of each operand to workgroup memory, and every invocation multiplies a few lines
//! of one by a few of the other. The next slabs are fetched meanwhile.

use traxis_primitives::{DType, Scalar};

use super::{Extents, Factor, Matmul, Walk};
use crate::code::{Builder, Cells, Input, Memory, Val, register_dtype};
use crate::gpu::{MACHINE, Shader, WORKGROUP};
use crate::launch::Entry;

/// The workgroups that keep a large GPU busy.
pub(super) const BUSY: usize = 256;
/// The invocations along each side of a workgroup.
const SIDE: usize = WORKGROUP.isqrt();
/// The lanes of a vector.
const LANES: usize = 4;
/// The workgroup memory that every device has.
const SHARED_BYTES: usize = 1 << 14;

/// The rows and the columns of a tile.
fn tile(Extents { batch, rows, columns, .. }: Extents, dtype: DType) -> [usize; 2] {
    let (small, large) = (SIDE * LANES, 2 * SIDE * LANES);
    let fills_gpu = batch * (rows / large) * (columns / large) >= BUSY / 2;
    let widest = if fills_gpu && dtype.size() <= 4 { large } else { small };
    [rows, columns].map(|extent| if extent <= 2 * SIDE { SIDE } else { widest })
}

pub(super) fn workgroups(extents: Extents, dtype: DType) -> usize {
    let [height, width] = tile(extents, dtype);
    extents.batch * extents.rows.div_ceil(height) * extents.columns.div_ceil(width)
}

pub(super) fn shader(matmul: &Matmul, entry: &Entry) -> Shader {
    let code = Builder::new(MACHINE);
    invocation(&code, matmul, entry);
    Shader { code: code.finish(), workgroups: workgroups(matmul.extents(), entry.buffers[0].dtype) }
}

fn invocation(code: &Builder, matmul: &Matmul, entry: &Entry) {
    let (extents, dtype) = (matmul.extents(), entry.buffers[0].dtype);
    let (Extents { batch, rows, columns, depth }, register) = (extents, register_dtype(dtype));
    let widths = tile(extents, dtype);
    let line_bytes = (widths[0] + widths[1] + 2 * LANES) * register.size();
    let step = if 16 * line_bytes <= SHARED_BYTES { 16 } else { 8 };

    let (group, thread) =
        (code.input(Input::Group, DType::U32), code.input(Input::Thread, DType::U32));
    let (down, across) = (rows.div_ceil(widths[0]), columns.div_ceil(widths[1]));
    let matrix = group / (down * across);
    let starts = [group / across % down * widths[0], group % across * widths[1]];
    let [left, right] = [0, 1].map(|side| {
        let factor = &matmul.factors[side];
        // Spare workgroups read the last matrix, and store nothing.
        let mut origin = factor.batch.address(matrix.min(batch - 1));
        if entry.buffers[side].shifted {
            origin = origin + code.input(Input::Offset(side), MACHINE.index);
        }
        let (width, start, member) =
            (widths[side], starts[side], [thread / SIDE, thread % SIDE][side]);
        let cells = Cells::new(code, register, step * (width + LANES));
        Slab {
            factor,
            buffer: Memory::Buffer(side),
            dtype,
            origin,
            start,
            width,
            step,
            cells,
            thread,
            member,
        }
    });

    let fetch = |first| [left.fetch(first), right.fetch(first)].concat();
    let zero = code.splat(code.constant(Scalar::zero(register)), right.lanes());
    let count = left.lines().len() * left.lanes() * right.lines().len();
    let initial = [vec![zero; count], fetch(thread.like(0))].concat();
    let state =
        code.for_range((thread.like(0), thread.like(depth), step), initial, &|first, mut sums| {
            let mut fetched = sums.split_off(count).into_iter();
            left.stage(&mut fetched);
            right.stage(&mut fetched);
            code.barrier();
            let next = fetch(first + step);
            for k in 0..step {
                let (xs, ys) = (left.read(k), right.read(k));
                let xs =
                    xs.iter().flat_map(|&x| (0..x.lanes()).map(move |lane| code.lane(x, lane)));
                for (sum, (x, y)) in
                    sums.iter_mut().zip(xs.flat_map(|x| ys.iter().map(move |&y| (x, y))))
                {
                    *sum = if dtype.is_float() { code.mul_add([x, y, *sum]) } else { x * y + *sum };
                }
            }
            code.barrier();
            [sums, next].concat()
        });

    let mut sums = state.into_iter();
    let lanes = if columns.is_multiple_of(LANES) { right.lanes() } else { 1 };
    for line in
        left.lines().into_iter().flat_map(|line| (0..left.lanes()).map(move |lane| line + lane))
    {
        let row = left.start + line;
        for (line, sum) in right.lines().into_iter().zip(&mut sums) {
            for lane in (0..sum.lanes()).step_by(lanes) {
                let column = right.start + line + lane;
                let value = if lanes == 1 { code.lane(sum, lane) } else { sum }.narrow(dtype);
                let at = ((matrix * rows + row) * columns + column).signed();
                code.when(matrix.lt(batch) & row.lt(rows) & column.lt(columns), || {
                    code.store(at.within(Memory::Buffer(2), dtype), value)
                });
            }
        }
    }
}

impl Walk {
    /// Where the element at the unsigned `index` lies.
    fn address<'a>(&self, mut index: Val<'a>) -> Val<'a> {
        let mut address = index.code.index(0);
        for (run, &(extent, stride)) in self.runs.iter().enumerate().rev() {
            let digit = if run == 0 { index } else { index % extent };
            address = address + digit.signed() * stride as i64;
            index = if run == 0 { index } else { index / extent };
        }
        address
    }
}

/// The part of an operand that a workgroup holds: `width` lines from `start`, each `step` deep.
/// It is laid out by depth, so that neighbouring lines are read as a vector.
struct Slab<'a> {
    factor: &'a Factor,
    buffer: Memory,
    dtype: DType,
    /// Where the matrix lies in the buffer.
    origin: Val<'a>,
    start: Val<'a>,
    width: usize,
    step: usize,
    cells: Cells,
    thread: Val<'a>,
    /// This invocation's place along this side of the workgroup.
    member: Val<'a>,
}

impl<'a> Slab<'a> {
    fn lanes(&self) -> usize {
        (self.width / SIDE).min(LANES)
    }

    /// The first line of each vector that this invocation multiplies.
    fn lines(&self) -> Vec<Val<'a>> {
        let starts = (0..self.width).step_by(SIDE * self.lanes());
        starts.map(|start| self.member * self.lanes() + start).collect()
    }

    /// The padding spreads the depths of one line over the banks of workgroup memory.
    fn cell(&self, line: Val<'a>, k: Val<'a>) -> Val<'a> {
        (k * (self.width + LANES) + line).signed()
    }

    /// The line and depth of each element that this invocation copies, so that its neighbours
    /// read neighbouring memory.
    fn share(&self) -> impl Iterator<Item = (Val<'a>, Val<'a>)> {
        let (thread, width, step) = (self.thread, self.width, self.step);
        (0..width * step).step_by(WORKGROUP).map(move |first| match self.factor.runs_in_depth() {
            true => (thread / step + first / step, thread % step),
            false => (thread % width, thread / width + first / width),
        })
    }

    /// This invocation's share of the slab at depth `first`. Past the end of the sum it is zero.
    fn fetch(&self, first: Val<'a>) -> Vec<Val<'a>> {
        let Factor { free, depth, .. } = self.factor;
        let load = |(line, k): (Val<'a>, Val<'a>)| {
            let (line, k) = ((self.start + line).min(free.len() - 1), first + k);
            let at = self.origin + free.address(line) + depth.address(k.min(depth.len() - 1));
            let value = first.code.load_input(at.within(self.buffer, self.dtype), 1);
            if depth.len().is_multiple_of(self.step) {
                value
            } else {
                k.lt(depth.len()).select(value, 0)
            }
        };
        self.share().map(load).collect()
    }

    /// Takes what [`Self::fetch`] gave from `fetched`, and puts it in workgroup memory.
    fn stage(&self, fetched: &mut impl Iterator<Item = Val<'a>>) {
        let (code, size) = (self.thread.code, self.width * self.step);
        let has_share = if size < WORKGROUP { self.thread.lt(size) } else { code.constant(true) };
        for ((line, k), value) in self.share().zip(fetched) {
            code.when(has_share, || self.cells.write(self.cell(line, k), value));
        }
    }

    /// The vectors at [`Self::lines`] and depth `k`.
    fn read(&self, k: usize) -> Vec<Val<'a>> {
        let read = |line: Val<'a>| self.cells.read(self.cell(line, line.like(k)), self.lanes());
        self.lines().into_iter().map(read).collect()
    }
}
