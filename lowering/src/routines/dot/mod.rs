//! Contractions. [`expand`] turns those that gain nothing from tiling into fusable sums, and the
//! rest are batches of matrix products.
//!
//! Operands are read where they lie, through any strides. The rows of a matrix may span several
//! axes that do not merge, so the overlapping windows of a convolution are never stored.

#[cfg(feature = "cpu-jit")]
mod cpu;
mod epilogue;
mod expand;
mod gpu;
mod orient;
mod tiling;

use std::fmt;

use anyhow::Result;
use smallvec::SmallVec;
use traxis_primitives::ops::Dot;

pub(crate) use epilogue::fuse_epilogues;
pub(crate) use expand::expand;
pub(crate) use orient::orient;

use super::{Algorithm, Routine};
use crate::gpu::{Profile, Shader};
use crate::kernel::Slot;
use crate::launch::Entry;
use crate::plan::Operand;
use crate::schedule::Planner;

/// Several axes of an array, taken as one in row-major order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Walk {
    /// The extent and stride of each run of axes that steps evenly through memory, major first.
    runs: SmallVec<[(usize, isize); 2]>,
}

impl Walk {
    fn new(axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut runs = SmallVec::<[(usize, isize); 2]>::new();
        for (extent, stride) in axes.into_iter().filter(|&(extent, _)| extent != 1) {
            match runs.last_mut() {
                Some(last) if last.1 == stride * extent as isize => {
                    *last = (last.0 * extent, stride)
                }
                _ => runs.push((extent, stride)),
            }
        }
        Self { runs }
    }

    fn len(&self) -> usize {
        self.runs.iter().map(|(extent, _)| extent).product()
    }

    /// The distance between most neighbours.
    fn inner_stride(&self) -> isize {
        self.runs.last().map_or(0, |&(_, stride)| stride)
    }
}

/// An operand, as a batch of matrices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Factor {
    batch: Walk,
    free: Walk,
    depth: Walk,
}

impl Factor {
    /// Whether memory is better read along the contracted axes than along the free ones: by the
    /// closer stride, unless its runs are very short.
    fn runs_in_depth(&self) -> bool {
        let cost =
            |walk: &Walk| walk.runs.last().map(|&(extent, stride)| (extent < 8, stride.abs()));
        cost(&self.depth) < cost(&self.free)
    }
}

/// `result[b, i, j]` is the sum over `k` of `left[b, i, k] * right[b, j, k]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Matmul {
    factors: [Factor; 2],
    epilogue: Option<Box<epilogue::Epilogue>>,
}

/// The extents of a batch of matrix products.
#[derive(Clone, Copy)]
struct Extents {
    batch: usize,
    rows: usize,
    columns: usize,
    depth: usize,
}

impl Matmul {
    fn extents(&self) -> Extents {
        let [left, right] = &self.factors;
        let (batch, depth) = (left.batch.len(), left.depth.len());
        Extents { batch, rows: left.free.len(), columns: right.free.len(), depth }
    }
}

/// Plans a `dot` that [`expand`] has left.
pub(crate) fn plan(
    planner: &mut Planner<'_>,
    dot: &Dot,
    operands: &[Operand],
    outputs: &[Slot],
) -> Result<()> {
    let inputs =
        [0, 1].map(|side| operands[side].slot().expect("a product of scalars is expanded"));
    planner.place.target.check_dtype(planner.ty(inputs[0]).dtype)?;
    let factors = [0, 1].map(|side| {
        let (shape, layout) = (&planner.ty(inputs[side]).shape, planner.layout(inputs[side]));
        let [batch, free, depth] = dot
            .groups(side, shape.len())
            .map(|axes| Walk::new(axes.iter().map(|&axis| (shape[axis], layout.strides[axis]))));
        Factor { batch, free, depth }
    });
    planner.routine(Routine::Matmul(Matmul { factors, epilogue: None }), &inputs, outputs)
}

impl fmt::Display for Matmul {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Extents { batch, rows, columns, depth } = self.extents();
        write!(f, "matmul[batch={batch} rows={rows} columns={columns} depth={depth}]")?;
        self.epilogue.iter().try_for_each(|_| f.write_str(" with epilogue"))
    }
}

impl Algorithm for Matmul {
    #[cfg(feature = "cpu-jit")]
    fn on_cpu(&self, entry: &Entry) -> Result<crate::cpu::Routine> {
        Ok(cpu::routine(self, entry.buffers[0].dtype))
    }

    fn on_gpu(&self, entry: &Entry, profile: &Profile) -> Shader {
        gpu::shader(self, entry, profile)
    }
}
