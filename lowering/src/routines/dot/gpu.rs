//! Matrix products on a GPU, tiled through workgroup memory and registers.
//!
//! A workgroup is a square of invocations that computes one tile of the result. Each turn, it
//! copies a slab of each operand to workgroup memory, and every invocation multiplies a few lines
//! of one by a few of the other. The next slabs are fetched meanwhile. There is room for two of
//! each, so a turn needs only one barrier.

use traxis_primitives::{DType, Scalar};

use super::epilogue::Epilogue;
use super::{Extents, Factor, Matmul, Walk, tiling};
use crate::code::{
    Builder, Cells, Input, Lanes, Memory, Scope, StandIn, StandIns, Val, register_dtype,
};
use crate::gpu::{MACHINE, Profile, Shader, WORKGROUP};
use crate::kernel::Node;
use crate::launch::Entry;

/// The invocations along each side of a workgroup.
const SIDE: usize = WORKGROUP.isqrt();
/// The lanes of a vector.
const LANES: usize = 4;
/// The most depth of a slab.
const STEP: usize = 16;

pub(super) fn shader(matmul: &Matmul, entry: &Entry, profile: &Profile) -> Shader {
    let (code, extents) = (Builder::new(MACHINE), matmul.extents());
    let tile = tiling::tile(extents, entry.buffers[0].dtype);
    invocation(&code, matmul, entry, tile, profile);
    Shader::of(code, tiling::workgroups(extents, tile))
}

fn invocation(
    code: &Builder,
    matmul: &Matmul,
    entry: &Entry,
    widths: tiling::Tile,
    profile: &Profile,
) {
    let (extents, dtype) = (matmul.extents(), entry.buffers[0].dtype);
    let (Extents { batch, rows, columns, depth }, register) = (extents, register_dtype(dtype));
    let line_bytes = 2 * (widths[0] + widths[1] + 2 * LANES) * register.size();
    let step = STEP.min(1 << (profile.shared / line_bytes).ilog2());

    let (group, thread) =
        (code.input(Input::Group, DType::U32), code.input(Input::Thread, DType::U32));
    let (down, across) = (rows.div_ceil(widths[0]), columns.div_ceil(widths[1]));
    let matrix = group / (down * across);
    let starts = [group / across % down * widths[0], group % across * widths[1]];
    // 32 neighbours make a block of 4 by 8, which reads the fewest lines between them.
    let members = [thread / 64 * 4 + thread / 8 % 4, thread / 32 % 2 * 8 + thread % 8];
    let [left, right] = [0, 1].map(|side| {
        let factor = &matmul.factors[side];
        // Spare workgroups read the last matrix, and store nothing.
        let origin = factor.batch.address(matrix.min(batch - 1)) + entry.start(code, side);
        let (width, start, member) = (widths[side], starts[side], members[side]);
        let (buffer, cells) =
            (Memory::Buffer(side), Cells::new(code, register, 2 * step * (width + LANES)));
        Slab { factor, buffer, dtype, origin, start, width, step, cells, thread, member }
    });

    let fetch = |first| [left.fetch(first), right.fetch(first)].concat();
    let zero = code.splat(code.constant(Scalar::zero(register)), right.lanes());
    let count = left.lines().len() * left.lanes() * right.lines().len();
    let initial = [vec![zero; count], fetch(thread.like(0))].concat();
    let state =
        code.for_range((thread.like(0), thread.like(depth), step), initial, &|first, mut sums| {
            let (mut fetched, half) = (sums.split_off(count).into_iter(), first & step);
            left.stage(&mut fetched, first);
            right.stage(&mut fetched, first);
            code.barrier();
            let next = fetch(first + step);
            for k in 0..step {
                let (xs, ys) = (left.read(half + k), right.read(half + k));
                let xs =
                    xs.iter().flat_map(|&x| (0..x.lanes()).map(move |lane| code.lane(x, lane)));
                for (sum, (x, y)) in
                    sums.iter_mut().zip(xs.flat_map(|x| ys.iter().map(move |&y| (x, y))))
                {
                    *sum = if dtype.is_float() { code.mul_add([x, y, *sum]) } else { x * y + *sum };
                }
            }
            [sums, next].concat()
        });

    let mut sums = state.into_iter();
    let kernel = matmul.epilogue.as_ref().and_then(|epilogue| epilogue.entry.kernel());
    let last = kernel.and_then(|kernel| kernel.parallel.last()).map_or(columns, |axis| axis.size);
    let lanes =
        if [columns, last].iter().all(|n| n.is_multiple_of(LANES)) { right.lanes() } else { 1 };
    for line in
        left.lines().into_iter().flat_map(|line| (0..left.lanes()).map(move |lane| line + lane))
    {
        let row = left.start + line;
        for (line, sum) in right.lines().into_iter().zip(&mut sums) {
            for lane in (0..sum.lanes()).step_by(lanes) {
                let column = right.start + line + lane;
                let value = if lanes == 1 { code.lane(sum, lane) } else { sum }.narrow(dtype);
                let at = (matrix * rows + row) * columns + column;
                let is_live = matrix.lt(batch) & row.lt(rows) & column.lt(columns);
                match &matmul.epilogue {
                    Some(epilogue) => {
                        let vector = (at.min(batch * rows * columns - 1) / lanes).signed();
                        epilogue.write(entry, vector, value, is_live)
                    }
                    None => code.when(is_live, || {
                        code.store(at.signed().within(Memory::Buffer(2), dtype), value)
                    }),
                }
            }
        }
    }
}

impl Epilogue {
    /// Runs the kernel on `value`, which is the product's vector of this number.
    fn write(&self, launch: &Entry, vector: Val<'_>, value: Val<'_>, is_live: Val<'_>) {
        let (code, kernel) = (value.code, self.entry.kernel().expect("an epilogue is a kernel"));
        let stand_in = |own: usize| {
            let buffer = if own < self.product { own + 2 } else { own + 1 };
            StandIn {
                memory: Memory::Buffer(buffer),
                start: launch.start(code, buffer),
                changes: false,
            }
        };
        let argument = |(index, &dtype)| code.argument(index, dtype);
        let given = StandIns {
            buffers: (0..self.entry.buffers.len()).map(stand_in).collect(),
            scalars: launch.scalars.iter().enumerate().map(argument).collect(),
        };
        let lanes = Lanes::new();
        let mut scope = Scope::new(code, kernel, &self.entry, &lanes).bind_flat(
            &kernel.parallel,
            vector,
            value.lanes(),
        );
        (scope.live, scope.stand_ins) = (is_live, Some(&given));
        let is_product =
            |node: &Node| matches!(node, Node::Load(slot, ..) if slot.0 == self.product);
        kernel
            .nodes
            .iter()
            .filter(|(_, node)| is_product(node))
            .for_each(|(id, _)| scope.assume(id, value));
        scope.finish_point();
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
/// It is laid out by depth, so that neighbouring lines are read as a vector. Turns alternate between
/// the depths from 0 and those from `step`.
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

    /// How many neighbours in memory an invocation copies together: along the lines, and in depth.
    fn run(&self) -> [usize; 2] {
        let is_deep = self.factor.runs_in_depth();
        let walk = if is_deep { &self.factor.depth } else { &self.factor.free };
        let has_vectors = walk
            .runs
            .last()
            .is_some_and(|&(extent, stride)| stride == 1 && extent.is_multiple_of(LANES));
        let length = if has_vectors { LANES } else { 1 };
        if is_deep { [1, length] } else { [length, 1] }
    }

    /// The runs in a slab.
    fn runs(&self) -> usize {
        self.width * self.step / self.run().iter().product::<usize>()
    }

    /// The line and depth of each run that this invocation copies, so that its neighbours read
    /// neighbouring memory.
    fn share(&self) -> impl Iterator<Item = (Val<'a>, Val<'a>)> {
        let (thread, [wide, deep]) = (self.thread, self.run());
        let (lines, depths) = (self.width / wide, self.step / deep);
        (0..self.runs()).step_by(WORKGROUP).map(move |first| match self.factor.runs_in_depth() {
            true => (thread / depths + first / depths, thread % depths * deep),
            false => (thread % lines * wide, thread / lines + first / lines),
        })
    }

    /// This invocation's share of the slab at depth `first`.
    fn fetch(&self, first: Val<'a>) -> Vec<Val<'a>> {
        let (Factor { free, depth, .. }, [wide, deep]) = (self.factor, self.run());
        let load = |(line, k): (Val<'a>, Val<'a>)| {
            let (line, k) = ((self.start + line).min(free.len() - wide), first + k);
            let at = self.origin + free.address(line) + depth.address(k.min(depth.len() - deep));
            let element = move |lane| (at + lane).within(self.buffer, self.dtype);
            (0..wide * deep).map(move |lane| first.code.load_input(element(lane), 1))
        };
        self.share().flat_map(load).collect()
    }

    /// Takes what [`Self::fetch`] gave for depth `first` from `fetched`, and puts it in workgroup
    /// memory. Past the end of the sum it puts zeros.
    fn stage(&self, fetched: &mut impl Iterator<Item = Val<'a>>, first: Val<'a>) {
        let (code, [wide, deep], depth) = (first.code, self.run(), self.factor.depth.len());
        let has_share =
            if self.runs() < WORKGROUP { self.thread.lt(self.runs()) } else { code.constant(true) };
        for (line, k) in self.share() {
            let exists = if depth.is_multiple_of(self.step) {
                code.constant(true)
            } else {
                (first + k).lt(depth)
            };
            for (lane, value) in (0..wide * deep).zip(&mut *fetched) {
                let cell = self.cell(line + lane % wide, (first & self.step) + k + lane % deep);
                code.when(has_share, || self.cells.write(cell, exists.select(value, 0)));
            }
        }
    }

    /// The vectors at [`Self::lines`] and depth `k`.
    fn read(&self, k: Val<'a>) -> Vec<Val<'a>> {
        let read = |line: Val<'a>| self.cells.read(self.cell(line, k), self.lanes());
        self.lines().into_iter().map(read).collect()
    }
}
