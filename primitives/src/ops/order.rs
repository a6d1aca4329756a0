//! Primitives that put each row along one axis in order: sorts and top-k.

use std::cmp::Ordering;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use smallvec::{SmallVec, smallvec};

use super::CompareOp;
use crate::primitive::only;
use crate::{Atom, Atoms, Builder, DType, Graph, Primitive, Scalar, Tensor, Tuple, Type, Types};

/// What decides which of two positions of a row comes first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SortBy {
    /// This many leading operands, ascending, the first major. NaNs of either sign come last and
    /// tie with each other, and -0 ties with +0.
    Keys(usize),
    /// An elementwise graph that takes a scalar of each operand at one position, then the same at
    /// another, and says whether the first comes strictly before the second. Unless that is a
    /// strict weak order, which of a row's elements lies where is unspecified.
    Comparator(Arc<Graph>),
}

/// An order on the rows of several operands of one shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    /// The axis that rows run along.
    pub axis: usize,
    /// Whether ties keep their order. If not, devices may differ on it.
    pub stable: bool,
    /// The order itself.
    pub by: SortBy,
}

/// The greatest elements of each row, greatest first. NaNs of either sign are the greatest of all,
/// -0 ties with +0, and of ties the lower index comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TopK {
    /// The axis that rows run along.
    pub axis: usize,
    /// How many are kept.
    pub k: usize,
}

/// A primitive that orders rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Every operand, with its rows in order.
    Sort(Sort),
    /// The i32 indices of the elements that come first in each row, this many of them.
    Argsort(Sort, usize),
    /// The elements, and their i32 indices.
    TopK(TopK),
}

impl Sort {
    /// The stable sort by the first `keys` operands.
    pub fn by_keys(keys: usize, axis: usize) -> Self {
        Self { axis, stable: true, by: SortBy::Keys(keys) }
    }

    fn check(&self, operands: &[Type]) -> Result<()> {
        let comparator = match &self.by {
            SortBy::Comparator(comparator) => comparator,
            SortBy::Keys(keys) if (1..=operands.len()).contains(keys) => return Ok(()),
            SortBy::Keys(keys) => bail!("cannot sort {} by {keys} keys", Tuple(operands)),
        };
        let scalars = operands.iter().chain(operands).map(|x| Type::scalar(x.dtype));
        let (expected, inputs) = (scalars.collect::<Vec<_>>(), comparator.input_types());
        ensure!(
            inputs == expected,
            "the comparator takes {}, not {}",
            Tuple(&inputs),
            Tuple(&expected)
        );
        let results = comparator.output_types();
        ensure!(
            results == [Type::scalar(DType::Bool)],
            "a comparator must return one bool[], not {}; end it with a comparison, like `a.lt(b)`",
            Tuple(&results)
        );
        match comparator.find(&|equation| !matches!(equation.primitive, Primitive::Elementwise(_)))
        {
            None => Ok(()),
            Some(other) => bail!(
                "a comparator may use only elementwise functions of scalars, not {}; \
                 compute that before sorting, and sort it along with the rest",
                other.primitive.name()
            ),
        }
    }

    /// Whether the operands' elements `x` come strictly before `y`.
    fn precedes(&self, x: &[Scalar], y: &[Scalar]) -> bool {
        let comparator = match &self.by {
            SortBy::Comparator(comparator) => comparator,
            SortBy::Keys(keys) => {
                let mut orders = x.iter().zip(y).take(*keys).map(|(&x, &y)| ascending(x, y));
                return orders.find(|order| order.is_ne()) == Some(Ordering::Less);
            }
        };
        let inputs = x.iter().chain(y).copied();
        comparator.apply_to_scalars(inputs, |x| x, |op, x, _| op.apply(x))[0].bits() != 0
    }
}

fn ascending(x: Scalar, y: Scalar) -> Ordering {
    let by_value = CompareOp::Gt.holds(x, y).cmp(&CompareOp::Lt.holds(x, y));
    x.is_nan().cmp(&y.is_nan()).then(by_value)
}

/// A stable sort that, unlike the standard one, accepts any relation as `precedes`.
fn merge_sort(positions: &[usize], precedes: &impl Fn(usize, usize) -> bool) -> Vec<usize> {
    if positions.len() <= 1 {
        return positions.to_vec();
    }
    let (left, right) = positions.split_at(positions.len() / 2);
    let mut right = merge_sort(right, precedes).into_iter().peekable();
    let mut merged = Vec::with_capacity(positions.len());
    for next in merge_sort(left, precedes) {
        merged.extend(std::iter::from_fn(|| right.next_if(|&other| precedes(other, next))));
        merged.push(next);
    }
    merged.extend(right);
    merged
}

impl Order {
    /// The axis that rows run along.
    pub fn axis(&self) -> usize {
        match self {
            Order::Sort(sort) | Order::Argsort(sort, _) => sort.axis,
            Order::TopK(top) => top.axis,
        }
    }

    /// The same operation along another axis.
    pub fn along(mut self, axis: usize) -> Self {
        match &mut self {
            Order::Sort(sort) | Order::Argsort(sort, _) => sort.axis = axis,
            Order::TopK(top) => top.axis = axis,
        }
        self
    }

    fn sort(&self) -> Option<&Sort> {
        match self {
            Order::Sort(sort) | Order::Argsort(sort, _) => Some(sort),
            Order::TopK(_) => None,
        }
    }

    /// Its comparator, if it has one.
    pub fn comparator(&self) -> Option<&Graph> {
        match &self.sort()?.by {
            SortBy::Comparator(comparator) => Some(comparator),
            SortBy::Keys(_) => None,
        }
    }

    pub(crate) fn map_comparator(
        mut self,
        rewrite: impl FnOnce(&Graph) -> Result<Graph>,
    ) -> Result<Self> {
        if let Order::Sort(sort) | Order::Argsort(sort, _) = &mut self
            && let SortBy::Comparator(comparator) = &mut sort.by
        {
            *comparator = Arc::new(rewrite(comparator)?);
        }
        Ok(self)
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Order::Sort(_) => "sort",
            Order::Argsort(..) => "argsort",
            Order::TopK(_) => "top_k",
        }
    }

    pub(crate) fn parameters(&self) -> String {
        let of = |Sort { axis, stable, by }: &Sort| match by {
            SortBy::Keys(keys) => format!("axis={axis} keys={keys} stable={stable}"),
            SortBy::Comparator(_) => format!("axis={axis} stable={stable}"),
        };
        match self {
            Order::Sort(sort) => of(sort),
            Order::Argsort(sort, count) => format!("count={count} {}", of(sort)),
            Order::TopK(TopK { axis, k }) => format!("axis={axis} k={k}"),
        }
    }

    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let (name, axis) = (self.name(), self.axis());
        let Some(first) = operands.first() else { bail!("{name} needs at least one array") };
        ensure!(
            operands.iter().all(|x| x.shape == first.shape),
            "{name} needs arrays of one shape, not {}; use `broadcast_to`",
            Tuple(operands)
        );
        ensure!(axis < first.rank(), "axis {axis} is out of range for {first}");
        let length = first.shape[axis];
        ensure!(
            DType::I32.holds(length as i128),
            "{name} takes rows of at most {} elements, not axis {axis} of {first}; split it",
            i32::MAX
        );
        self.sort().map_or(Ok(()), |sort| sort.check(operands))?;
        let shortened = |dtype: DType, count: usize| {
            ensure!(
                count <= length,
                "{name} cannot take {count} elements from axis {axis} of {first}; \
                 ask for at most {length}"
            );
            Ok(first.with_dtype(dtype).without_axis(axis).with_axis(axis, count))
        };
        Ok(match *self {
            Order::Sort(_) => operands.into(),
            Order::Argsort(_, count) => smallvec![shortened(DType::I32, count)?],
            Order::TopK(TopK { k, .. }) => {
                smallvec![shortened(only(operands)?.dtype, k)?, shortened(DType::I32, k)?]
            }
        })
    }

    pub(crate) fn evaluate(&self, operands: &[Tensor], types: &[Type]) -> Vec<Tensor> {
        let (axis, shape) = (self.axis(), operands[0].ty().shape);
        let (length, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let count = types[0].shape[axis];
        let mut results = vec![vec![Scalar::from(0); types[0].size()]; types.len()];
        for row in 0..types[0].size() / count.max(1) {
            let flat = |length: usize, i: usize| (row / inner * length + i) * inner + row % inner;
            let at = |i| operands.iter().map(|x| x.elements()[flat(length, i)]).collect();
            let elements: Vec<SmallVec<[Scalar; 2]>> = (0..length).map(at).collect();
            let precedes = |i: usize, j: usize| match self.sort() {
                Some(sort) => sort.precedes(&elements[i], &elements[j]),
                None => ascending(elements[i][0], elements[j][0]).is_gt(),
            };
            let order = merge_sort(&Vec::from_iter(0..length), &precedes);
            for (place, &i) in order[..count].iter().enumerate() {
                let moved = if matches!(self, Order::Argsort(..)) { &[] } else { &elements[i][..] };
                // A result after those that hold elements holds indices.
                let values = moved.iter().copied().chain([Scalar::from(i as i32)]);
                results.iter_mut().zip(values).for_each(|(all, x)| all[flat(count, place)] = x);
            }
        }
        types.iter().zip(results).map(|(ty, elements)| Tensor::new(ty, elements)).collect()
    }
}

impl Builder {
    /// `operands`, with their rows along `axis` sorted stably by the first `keys` of them.
    pub fn sort_by_keys(&mut self, operands: &[Atom], keys: usize, axis: usize) -> Result<Atoms> {
        self.apply(Order::Sort(Sort::by_keys(keys, axis)), operands)
    }
}
