//! Sorting and top-k, along any one axis.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::ops::{Order, Sort, SortBy, TopK};
use traxis_primitives::{Equation, Graph, Type};
use traxis_transforms::simplify;

use super::{Axes, apply};
use crate::array::Abstract;
use crate::trace::{self, attempt, attempt_like, bind};
use crate::tree::{Flat, Outline};
use crate::{Argument, Array, Tree};

impl Array {
    /// The elements in ascending order along `axis`. NaNs of either sign come last, -0 ties with
    /// +0, and ties keep their order.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([[3, 1, 2], [0, 5, 4]]);
    /// assert_eq!(x.sort(-1).to_vec::<i32>()?, [1, 2, 3, 0, 4, 5]);
    /// assert_eq!(x.sort(0).to_vec::<i32>()?, [0, 1, 2, 3, 5, 4]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn sort(&self, axis: impl Into<Axes>) -> Array {
        sort_by_key(self, (), axis).0
    }

    /// The elements in descending order along `axis`. NaNs come first, and ties keep their order.
    #[track_caller]
    pub fn sort_descending(&self, axis: impl Into<Axes>) -> Array {
        let axis = axis.into();
        self.composed(|x| Ok(x.flip(&axis).sort(&axis).flip(&axis)))
    }

    /// The i32 indices along `axis` of the elements of [`sort`](Self::sort).
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![2.0f32, f32::NAN, 1.0, 2.0]);
    /// assert_eq!(x.argsort(0).to_vec::<i32>()?, [2, 0, 3, 1]);
    /// assert_eq!(x.argsort_descending(0).to_vec::<i32>()?, [1, 0, 3, 2]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn argsort(&self, axis: impl Into<Axes>) -> Array {
        attempt(|| {
            let ty = self.ty()?;
            let axis = axis.into().single(&ty)?;
            apply(Order::Argsort(Sort::by_keys(1, axis), ty.shape[axis]), &[self.narrowed()?])
        })
    }

    /// The i32 indices along `axis` of the elements of [`sort_descending`](Self::sort_descending).
    #[track_caller]
    pub fn argsort_descending(&self, axis: impl Into<Axes>) -> Array {
        let axis = axis.into();
        self.composed(|x| {
            let axis = axis.single(&x.ty()?)?;
            Ok(x.top_k_along(x.shape()[axis], axis).1)
        })
    }

    /// The `k` greatest elements along the last axis, greatest first, and their i32 indices. They
    /// are the first `k` of [`sort_descending`](Self::sort_descending), found in linear time: NaNs
    /// of either sign are the greatest, and of ties the lower index comes first.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let (values, indices) = Array::from(vec![4, 9, 1, 9, 7]).top_k(3);
    /// assert_eq!(values.to_vec::<i32>()?, [9, 9, 7]);
    /// assert_eq!(indices.to_vec::<i32>()?, [1, 3, 4]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Array, Array) {
        self.top_k_along(k, -1)
    }

    /// [`top_k`](Self::top_k) along any axis.
    #[track_caller]
    pub fn top_k_along(&self, k: usize, axis: impl Into<Axes>) -> (Array, Array) {
        attempt(|| {
            let top = TopK { axis: axis.into().single(&self.ty()?)?, k };
            let results = bind(Order::TopK(top).into(), &[self.narrowed()?])?;
            Ok((results[0].clone().with_weak(self.weak), results[1].clone()))
        })
    }
}

/// Sorts `keys` along `axis` as [`Array::sort`] does, and moves the elements of `values` with them.
/// Both are trees of arrays of one shape. Of several keys the first is major.
///
/// ```
/// # use traxis::prelude::*;
/// let (year, month) = (Array::from(vec![2021, 2020, 2020]), Array::from(vec![1, 9, 3]));
/// let rain = Array::from(vec![5.0f32, 6.0, 7.0]);
/// let ((_, month), rain) = sort_by_key((&year, &month), &rain, 0);
/// assert_eq!(month.to_vec::<i32>()?, [3, 9, 1]);
/// assert_eq!(rain.to_vec::<f32>()?, [7.0, 6.0, 5.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn sort_by_key<K: Argument, V: Argument>(
    keys: K,
    values: V,
    axis: impl Into<Axes>,
) -> (K::Tree, V::Tree) {
    let count = Flat::of(&keys).leaves.len();
    let paths =
        || [Outline::of(&keys).paths("keys"), Outline::of(&values).paths("values")].concat();
    sorted(Flat::of(&(&keys, &values)), paths, axis.into(), true, |_| Ok(SortBy::Keys(count)))
}

/// Sorts a tree of arrays of one shape along `axis`, keeping ties in order. `less` gets the tree's
/// scalars at two positions, and returns whether the first comes strictly before the second.
///
/// `less` is traced once. It may use elementwise functions and Rust numbers, but no other arrays.
/// If it has the form `key(a).lt(key(b))`, or `gt`, it is as fast as [`sort_by_key`]. If it is not
/// a strict weak order, as `lt` is not among NaNs, a row of the result holds elements of that row
/// in an unspecified arrangement, perhaps with repeats.
///
/// ```
/// # use traxis::prelude::*;
/// let (x, y) = (Array::from(vec![3, -1, 0]), Array::from(vec![4, 1, -2]));
/// let radius = |(x, y): &(Array, Array)| x * x + y * y;
/// let (x, _) = sort_by((&x, &y), 0, |a, b| radius(a).lt(radius(b)));
/// assert_eq!(x.to_vec::<i32>()?, [-1, 0, 3]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn sort_by<A: Argument>(
    operands: A,
    axis: impl Into<Axes>,
    less: impl Fn(&A::Tree, &A::Tree) -> Array,
) -> A::Tree {
    sorted_by(&operands, axis.into(), true, less)
}

/// [`sort_by`] with ties in any order, which may differ between devices. On a GPU it saves half the
/// evaluations of `less`.
#[track_caller]
pub fn sort_unstable_by<A: Argument>(
    operands: A,
    axis: impl Into<Axes>,
    less: impl Fn(&A::Tree, &A::Tree) -> Array,
) -> A::Tree {
    sorted_by(&operands, axis.into(), false, less)
}

#[track_caller]
fn sorted_by<A: Argument>(
    operands: &A,
    axis: Axes,
    stable: bool,
    less: impl Fn(&A::Tree, &A::Tree) -> Array,
) -> A::Tree {
    let by = |types: &[Type]| {
        let body = |pair: Flat| {
            let (a, b) = pair.into_tree();
            Ok(Flat::of(&trace::leave(|| less(&a, &b))))
        };
        let scalar = |ty: &Type| Abstract { ty: Type::scalar(ty.dtype), weak: false };
        let scalars: Vec<_> = types.iter().chain(types).map(scalar).collect();
        let structure = Flat::of(&(operands, operands)).structure;
        let traced = trace::trace(&structure, &scalars, Vec::new(), &body)?;
        check_closed(&traced.graph)?;
        Ok(SortBy::Comparator(Arc::new(simplify(&traced.graph)?)))
    };
    sorted(Flat::of(operands), || Outline::of(operands).paths("operands"), axis, stable, by)
}

/// Refuses a comparator that depends on more than its arguments.
fn check_closed(comparator: &Graph) -> Result<()> {
    let is_collective = |equation: &Equation| !equation.primitive.named_axes().is_empty();
    if let Some(equation) = comparator.find(&is_collective) {
        let name = equation.primitive.name();
        bail!("a comparator cannot use the collective {name}; apply it before sorting");
    }
    ensure!(
        comparator.captures() == 0,
        "a comparator cannot capture arrays, but this one captures {}; \
         broadcast it to the shape of the operands, and sort it along with them",
        comparator[comparator.inputs()[0]]
    );
    Ok(())
}

/// The tree `flat`, whose leaves have `paths`, sorted in the order that `by` gives for their types.
#[track_caller]
fn sorted<T: Tree>(
    flat: Flat,
    paths: impl Fn() -> Vec<String>,
    axis: Axes,
    stable: bool,
    by: impl FnOnce(&[Type]) -> Result<SortBy>,
) -> T {
    attempt_like(&flat.structure, || {
        let types = Array::types(&flat.leaves)?;
        let first = types.first().context("sort needs at least one array, not an empty tree")?;
        if let Some(other) = types.iter().position(|ty| ty.shape != first.shape) {
            let paths = paths();
            bail!(
                "sort needs arrays of one shape, but {} is {first} and {} is {}; use `broadcast_to`",
                paths[0],
                paths[other],
                types[other]
            );
        }
        let sort = Sort { axis: axis.single(first)?, stable, by: by(&types)? };
        let results = bind(Order::Sort(sort).into(), &flat.clone().narrowed()?.leaves)?;
        let leaves = results.into_iter().zip(&flat.leaves).map(|(x, old)| x.with_weak(old.weak));
        Ok(Flat::new(flat.structure.clone(), leaves.collect()).into_tree())
    })
}
