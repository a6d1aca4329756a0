//! Where an array's elements lie in its memory.

use smallvec::SmallVec;
use traxis_primitives::Shape;
use traxis_primitives::ops::Movement;

use crate::kernel::Index;

pub(crate) type Strides = SmallVec<[isize; 4]>;

/// What compiled code knows of an array's place in memory. The offset of its first element is not
/// part of this: it is passed at launch, so that a moving slice compiles nothing new.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// In elements; zero on every axis of extent 1.
    pub(crate) strides: Strides,
    /// Whether the first element may lie anywhere, and not only at the start of the memory.
    pub(crate) shifted: bool,
}

/// The strides of a dense array, from the last axis to the first.
fn dense_strides(shape: &[usize]) -> impl Iterator<Item = isize> {
    shape.iter().rev().scan(1isize, |size, &extent| {
        let stride = std::mem::replace(size, size.saturating_mul(extent as isize));
        Some(if extent == 1 { 0 } else { stride })
    })
}

impl Layout {
    /// Row-major from the start of the memory.
    pub(crate) fn dense(shape: &[usize]) -> Self {
        let mut strides = Strides::from_elem(0, shape.len());
        strides.iter_mut().rev().zip(dense_strides(shape)).for_each(|(k, dense)| *k = dense);
        Self { strides, shifted: false }
    }

    pub(crate) fn new(shape: &[usize], mut strides: Strides, shifted: bool) -> Self {
        strides.iter_mut().zip(shape).filter(|(_, n)| **n == 1).for_each(|(k, _)| *k = 0);
        Self { strides, shifted }
    }

    /// The position of the element at `index`, counted from the first.
    pub(crate) fn position(&self, index: &[Index]) -> Index {
        Index::dot(index, self.strides.iter().map(|&k| k as i64))
    }

    /// Whether the elements are in row-major order, with no gaps.
    pub(crate) fn is_contiguous(&self, shape: &[usize]) -> bool {
        self.strides.iter().rev().copied().eq(dense_strides(shape))
    }

    /// Whether some axis has closer neighbours than the last that moves.
    pub(crate) fn is_transposed(&self) -> bool {
        let steps = || self.strides.iter().map(|k| k.abs()).filter(|&k| k > 0);
        steps().next_back() != steps().min()
    }

    /// How far the elements reach below and above the first.
    pub(crate) fn reach(&self, shape: &[usize]) -> (usize, usize) {
        shape.iter().zip(&self.strides).fold((0, 0), |(below, above), (n, &k)| {
            let reach = n.saturating_sub(1) * k.unsigned_abs();
            if k < 0 { (below + reach, above) } else { (below, above + reach) }
        })
    }

    /// The layout of `movement` applied to an array of this layout and `shape`, and how far its
    /// first element moves; `None` if no strides describe the result.
    pub(crate) fn moved(
        &self,
        shape: &[usize],
        movement: &Movement,
        to: &[usize],
    ) -> Option<(Self, isize)> {
        let (mut strides, mut shift) = (self.strides.clone(), 0);
        match movement {
            Movement::Broadcast { axes, .. } => {
                strides = Strides::from_elem(0, to.len());
                axes.iter().zip(&self.strides).for_each(|(&axis, &k)| strides[axis] = k);
            }
            Movement::Reshape { .. } => strides = self.reshaped(shape, to)?,
            Movement::Transpose { permutation } => {
                strides = permutation.iter().map(|&axis| self.strides[axis]).collect();
            }
            Movement::Slice { spans } => {
                for (k, span) in strides.iter_mut().zip(spans) {
                    shift += *k * span.start as isize;
                    *k *= if span.len > 1 { span.step as isize } else { 1 };
                }
            }
            &Movement::Windows { axis, size, stride, dilation } => {
                strides.push(if size > 1 { strides[axis] * dilation as isize } else { 0 });
                strides[axis] *= if to[axis] > 1 { stride as isize } else { 1 };
            }
            Movement::Reverse { axes } => {
                for &axis in axes {
                    shift += strides[axis] * (shape[axis] as isize - 1);
                    strides[axis] *= -1;
                }
            }
        }
        let shifts = matches!(movement, Movement::Slice { .. } | Movement::Reverse { .. });
        Some((Self::new(to, strides, self.shifted || shifts), shift))
    }

    /// Deals the new axes out over the runs of old axes that step evenly through memory.
    fn reshaped(&self, from: &[usize], to: &[usize]) -> Option<Strides> {
        if from.contains(&0) {
            return Some(Self::dense(to).strides);
        }
        let (mut sizes, mut steps) = (Shape::new(), Strides::new());
        for (&n, &k) in from.iter().zip(&self.strides).filter(|(n, _)| **n != 1) {
            let joins = steps.last() == Some(&(k * n as isize));
            let outer = if joins { steps.pop().and(sizes.pop())? } else { 1 };
            sizes.push(outer * n);
            steps.push(k);
        }
        let mut strides = Strides::from_elem(0, to.len());
        let (mut left, mut step) = (1, 0);
        for (axis, &n) in to.iter().enumerate().rev().filter(|(_, n)| **n != 1) {
            if left == 1 {
                (left, step) = (sizes.pop()?, steps.pop()?);
            }
            if left % n != 0 {
                return None;
            }
            strides[axis] = step;
            (left, step) = (left / n, step * n as isize);
        }
        Some(strides)
    }
}

/// What compiled code knows of an operand: its layout, or `None` for a scalar passed at launch.
pub(crate) type Passing = Option<Layout>;
