//! Matrix products on the CPU: the `gemm` crate, called on one block of the result at a time.
//!
//! The blocks suit the number of threads. The bits of a result do not depend on them: `gemm` adds
//! up to [`DEPTH`] terms in order in any block that is not tiny, and no block is.

use std::ops::Range;

use traxis_primitives::DType;

use super::{Extents, Factor, Matmul, Walk};
use crate::cpu::{Routine, share};

/// The most lines along a side of a block. Larger blocks are no faster.
const MAX_SIDE: usize = 512;
/// The fewest, if there is a choice.
const MIN_SIDE: usize = 72;
/// The rows and columns that `gemm` holds in registers, or a multiple of them.
const TILE: [usize; 2] = [6, 16];
/// Packing an element of an operand takes as long as this many multiplications.
const PACKING: usize = 12;
/// The multiplications that are worth a task.
const GRAIN: usize = 1 << 17;
/// The most terms in one call.
const DEPTH: usize = 512;
/// How much of the sum is gathered at a time, so that it stays in the second-level cache.
const GATHERED_DEPTH: usize = 192;

pub(super) fn routine(matmul: &Matmul, dtype: DType) -> Routine {
    let blocks = Blocks::new(matmul.clone());
    let run = if dtype == DType::F64 { Blocks::run::<f64> } else { Blocks::run::<f32> };
    Routine::Native(Box::new(move |buffers| {
        // SAFETY: a launch passes buffers with the planned type and layouts, and a result that
        // nothing else uses. Only f32 and f64 are planned.
        unsafe { run(&blocks, buffers) };
        Ok(())
    }))
}

struct Blocks {
    matmul: Matmul,
    /// How many blocks lie down and across a matrix.
    counts: [usize; 2],
}

/// The first elements of the operands and of the result.
struct Buffers<T>([*mut T; 3]);

// SAFETY: threads only read the operands, and write different blocks of the result.
unsafe impl<T> Sync for Buffers<T> {}

impl Blocks {
    /// The cut with which the last thread finishes soonest.
    fn new(matmul: Matmul) -> Self {
        let Extents { batch, rows, columns, depth } = matmul.extents();
        let threads = rayon::current_num_threads();
        let [down, across] = [rows, columns].map(|extent| {
            let fewest = extent.div_ceil(MAX_SIDE);
            fewest..=(extent / MIN_SIDE).clamp(fewest, fewest + threads)
        });
        let time = |&[down, across]: &[usize; 2]| {
            let (height, width) = (rows.div_ceil(down), columns.div_ceil(across));
            let each = (height * width + PACKING * (height + width)) * depth + GRAIN / 2;
            (batch * down * across).div_ceil(threads).saturating_mul(each)
        };
        let cuts = down.flat_map(|down| across.clone().map(move |across| [down, across]));
        Self { counts: cuts.min_by_key(time).expect("neither range is empty"), matmul }
    }

    /// # Safety
    /// `buffers` must hold the operands and the result, with elements of type `T`.
    unsafe fn run<T: Copy + From<f32> + 'static>(&self, buffers: &[*mut u8]) {
        let Extents { batch, rows, columns, depth } = self.matmul.extents();
        let buffers = &Buffers::<T>([0, 1, 2].map(|index| buffers[index].cast()));
        let blocks = batch * self.counts[0] * self.counts[1];
        let each = GRAIN.div_ceil(rows / self.counts[0] * (columns / self.counts[1]) * depth);
        share(blocks.div_ceil(each), &|tasks| {
            let mut scratch = [Vec::new(), Vec::new()];
            for block in tasks.start * each..blocks.min(tasks.end * each) {
                // SAFETY: the caller's terms, and each block belongs to one task.
                unsafe { self.multiply(block, buffers, &mut scratch) };
            }
        });
    }

    /// # Safety
    /// As for [`Self::run`], and nothing else may use this block of the result.
    unsafe fn multiply<T: Copy + From<f32> + 'static>(
        &self,
        block: usize,
        buffers: &Buffers<T>,
        scratch: &mut [Vec<T>; 2],
    ) {
        let (Extents { rows, columns, depth, .. }, factors) =
            (self.matmul.extents(), &self.matmul.factors);
        let matrix = block / (self.counts[0] * self.counts[1]);
        let place = [block / self.counts[1] % self.counts[0], block % self.counts[1]];
        let lines = [0, 1].map(|side| {
            let (extent, count) = ([rows, columns][side], self.counts[side]);
            let start =
                |place: usize| (extent * place / count).next_multiple_of(TILE[side]).min(extent);
            start(place[side])..start(place[side] + 1)
        });
        let result =
            buffers.0[2].wrapping_add((matrix * rows + lines[0].start) * columns + lines[1].start);
        let most = if factors.iter().all(Factor::is_matrix) { DEPTH } else { GATHERED_DEPTH };
        let step = depth.div_ceil(depth.div_ceil(most));
        for first in (0..depth).step_by(step) {
            let terms = first..depth.min(first + step);
            let [left, right] = [0, 1].map(|side| {
                let origin = buffers.0[side].wrapping_offset(factors[side].batch.offset(matrix));
                // SAFETY: `origin` is a matrix of the operand, and the ranges are within it.
                unsafe { factors[side].panel(origin, &lines[side], &terms, &mut scratch[side]) }
            });
            // SAFETY: each pointer and its strides describe a matrix of these extents. The result
            // is read only once an earlier turn has written it.
            unsafe {
                gemm::gemm(
                    lines[0].len(),
                    lines[1].len(),
                    terms.len(),
                    result,
                    1,
                    columns as isize,
                    first > 0,
                    left.start,
                    left.depth_stride,
                    left.line_stride,
                    right.start,
                    right.line_stride,
                    right.depth_stride,
                    T::from(1.0),
                    T::from(1.0),
                    false,
                    false,
                    false,
                    gemm::Parallelism::None,
                );
            }
        }
    }
}

/// Part of an operand, with one stride each way.
struct Panel<T> {
    start: *const T,
    line_stride: isize,
    depth_stride: isize,
}

impl Factor {
    /// Whether two strides describe each of its matrices.
    fn is_matrix(&self) -> bool {
        self.free.runs.len() <= 1 && self.depth.runs.len() <= 1
    }

    /// These lines and terms of the matrix at `origin`: in place, or else gathered into `scratch`.
    ///
    /// # Safety
    /// All of those elements must be readable.
    unsafe fn panel<T: Copy>(
        &self,
        origin: *const T,
        lines: &Range<usize>,
        terms: &Range<usize>,
        scratch: &mut Vec<T>,
    ) -> Panel<T> {
        let (free, depth) = (&self.free, &self.depth);
        if self.is_matrix() {
            let start =
                origin.wrapping_offset(free.offset(lines.start) + depth.offset(terms.start));
            return Panel {
                start,
                line_stride: free.inner_stride(),
                depth_stride: depth.inner_stride(),
            };
        }
        let (outer, inner, line_stride, depth_stride) = match self.runs_in_depth() {
            true => ((free, lines), (depth, terms), terms.len() as isize, 1),
            false => ((depth, terms), (free, lines), 1, lines.len() as isize),
        };
        let (pieces, stride) = (inner.0.pieces(inner.1), inner.0.inner_stride());
        scratch.clear();
        scratch.reserve(lines.len() * terms.len());
        for base in outer.1.clone().map(|index| outer.0.offset(index)) {
            for &(offset, length) in &pieces {
                // SAFETY: a piece is `length` of the wanted elements, `stride` apart.
                unsafe {
                    let first = origin.offset(base + offset);
                    match stride {
                        1 => scratch.extend_from_slice(std::slice::from_raw_parts(first, length)),
                        _ => scratch
                            .extend((0..length as isize).map(|at| *first.offset(at * stride))),
                    }
                }
            }
        }
        Panel { start: scratch.as_ptr(), line_stride, depth_stride }
    }
}

impl Walk {
    /// Where the element at `index` lies.
    fn offset(&self, mut index: usize) -> isize {
        self.runs.iter().rev().fold(0, |offset, &(extent, stride)| {
            let digit = index % extent;
            index /= extent;
            offset + digit as isize * stride
        })
    }

    /// The offset and length of each part of `range` that lies within one innermost run.
    fn pieces(&self, range: &Range<usize>) -> Vec<(isize, usize)> {
        let run = self.runs.last().map_or(1, |&(extent, _)| extent);
        let piece = |index: usize| {
            let (start, end) = (range.start.max(index * run), range.end.min((index + 1) * run));
            (self.offset(start), end - start)
        };
        (range.start / run..range.end.div_ceil(run)).map(piece).collect()
    }
}
