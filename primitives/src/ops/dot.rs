//! The contraction of two arrays, over any mix of named and positional axes.

use anyhow::{Result, ensure};

use crate::axis::{check_axes, check_positions};
use crate::interpreter::{Lanes, PerLane};
use crate::{Axes, Axis, DType, NamedAxis, Positions, Scalar, Shape, Tensor, Tuple, Type};

/// StableHLO's `dot_general`, which also sums over the lanes of the maps in `names`. It is a
/// collective while it holds a name.
///
/// Lists of positions come in twos, for the left operand and the right, and pair up in order. An
/// operand's other axes are *free*. The result has the batch axes, then the left operand's free
/// axes, then the right's. Products are summed in [`DType::accumulator`] or better.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dot {
    /// The axes along which the operands go in step.
    pub batch: [Positions; 2],
    /// The axes that are summed over.
    pub contracting: [Positions; 2],
    /// The maps that are summed over.
    pub names: Vec<NamedAxis>,
}

impl Dot {
    /// The free axes, in increasing order, of operand `side` (0 or 1), which has `rank` axes.
    pub fn free(&self, side: usize, rank: usize) -> Positions {
        let is_paired =
            |axis| self.batch[side].contains(&axis) || self.contracting[side].contains(&axis);
        (0..rank).filter(|&axis| !is_paired(axis)).collect()
    }

    /// The batch, free and contracting axes of operand `side`.
    pub fn groups(&self, side: usize, rank: usize) -> [Positions; 3] {
        [self.batch[side].clone(), self.free(side, rank), self.contracting[side].clone()]
    }

    /// The number of indices that each of [`Self::groups`] spans in an operand of this shape.
    pub fn extents(&self, side: usize, shape: &[usize]) -> [usize; 3] {
        self.groups(side, shape.len()).map(|axes| axes.iter().map(|&axis| shape[axis]).product())
    }

    /// The same contraction once operand `side` has a new free axis at `position`.
    pub fn with_axis(mut self, side: usize, position: usize) -> Self {
        for axis in self.batch[side].iter_mut().chain(&mut self.contracting[side]) {
            *axis += usize::from(*axis >= position);
        }
        self
    }

    pub(crate) fn name(&self) -> &'static str {
        if self.names.is_empty() { "dot" } else { "pdot" }
    }

    pub(crate) fn parameters(&self) -> String {
        let pairs = |label: &str, [left, right]: &[Positions; 2]| {
            (!left.is_empty()).then(|| format!("{label}=({}, {})", Tuple(left), Tuple(right)))
        };
        let names = (!self.names.is_empty()).then(|| format!("axes={}", Tuple(&self.names)));
        let parts = [names, pairs("batch", &self.batch), pairs("contracting", &self.contracting)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn output_type(&self, operands: &[Type]) -> Result<Type> {
        let name = self.name();
        ensure!(operands.len() == 2, "{name} takes two operands, not {}", Tuple(operands));
        let (x, y) = (&operands[0], &operands[1]);
        ensure!(
            x.dtype == y.dtype && x.dtype != DType::Bool,
            "{name} takes integers or floats of one type, not {x} and {y}"
        );
        check_axes(&self.names.iter().cloned().map(Axis::Named).collect::<Axes>(), x)?;
        for (side, operand) in operands.iter().enumerate() {
            check_positions(&[&self.batch[side][..], &self.contracting[side]].concat(), operand)?;
        }
        for (role, [left, right]) in [("batch", &self.batch), ("contracting", &self.contracting)] {
            ensure!(
                left.len() == right.len(),
                "the {role} axes {left:?} of {x} and {right:?} of {y} do not pair up; \
                 list as many of each"
            );
            for (&i, &j) in left.iter().zip(right) {
                let (m, n) = (x.shape[i], y.shape[j]);
                ensure!(
                    m == n,
                    "{role} axis {i} of {x} has extent {m}, but axis {j} of {y} has {n}; \
                     they must be equal, so transpose or reshape an operand"
                );
            }
        }
        let left = self.batch[0].iter().copied().chain(self.free(0, x.rank()));
        let right = self.free(1, y.rank()).into_iter().map(|axis| y.shape[axis]);
        let shape: Shape = left.map(|axis| x.shape[axis]).chain(right).collect();
        Ok(Type { dtype: x.dtype, shape })
    }

    pub(crate) fn evaluate(&self, lanes: &Lanes, operands: &PerLane, ty: &Type) -> Result<PerLane> {
        let sum = |peers: &[usize]| match ty.dtype.is_float() {
            true => {
                let inner = match ty.dtype {
                    DType::F64 => |x: &_, y: &_| pairwise(x, y, |sum| sum),
                    _ => |x: &_, y: &_| pairwise(x, y, |sum| (sum as f32).into()),
                };
                let sums = self.contract(peers, operands, Scalar::to_f64, inner);
                Tensor::new(ty, sums.into_iter().map(|sum| Scalar::float(ty.dtype, sum)))
            }
            // The low bits of sums and products depend only on those of their operands.
            false => {
                let sums = self.contract(peers, operands, Scalar::bits, wrapping);
                Tensor::new(ty, sums.into_iter().map(|sum| Scalar::from_bits(ty.dtype, sum)))
            }
        };
        lanes.share_all(&self.names, |peers| vec![sum(peers)])
    }

    /// The `inner` product of each left row with each right row of the same batch. A row holds
    /// what one result takes from an operand, in all of the lanes `peers`.
    fn contract<T>(
        &self,
        peers: &[usize],
        operands: &PerLane,
        number: fn(Scalar) -> T,
        inner: fn(&[T], &[T]) -> T,
    ) -> Vec<T> {
        let [(left, m), (right, n)] = [0, 1].map(|side| {
            let shape = operands[peers[0]][side].ty().shape;
            let [batch, free, depth] = self.extents(side, &shape);
            let order = self.groups(side, shape.len()).map(|axes| axes.to_vec()).concat();
            let mut rows: Vec<Vec<T>> = (0..batch * free).map(|_| Vec::new()).collect();
            for &peer in peers {
                let view = operands[peer][side].view().permuted_axes(&order[..]);
                view.iter().enumerate().for_each(|(at, &x)| rows[at / depth].push(number(x)));
            }
            (rows, free)
        });
        let products = left
            .iter()
            .enumerate()
            .flat_map(|(row, x)| right[row / m * n..][..n].iter().map(move |y| inner(x, y)));
        products.collect()
    }
}

/// Each partial sum is rounded to the accumulator's type by `round`.
fn pairwise(x: &[f64], y: &[f64], round: impl Fn(f64) -> f64 + Copy) -> f64 {
    if x.len() <= 8 {
        return x.iter().zip(y).fold(0.0, |sum, (x, y)| round(sum + x * y));
    }
    let half = x.len() / 2;
    round(pairwise(&x[..half], &y[..half], round) + pairwise(&x[half..], &y[half..], round))
}

fn wrapping(x: &[u64], y: &[u64]) -> u64 {
    x.iter().zip(y).fold(0, |sum, (x, y)| sum.wrapping_add(x.wrapping_mul(*y)))
}
