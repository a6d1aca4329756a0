//! Reductions and running reductions by the user's own function.

use anyhow::{Context, Result, ensure};
use traxis_primitives::ops::{Fold, Monoid, Span};
use traxis_primitives::{Axis, Type};
use traxis_transforms::simplify;

use super::call;
use crate::array::Abstract;
use crate::function::Returned;
use crate::ops::{common_shape, concatenate, stack};
use crate::trace::{self, Body, attempt_like, fused};
use crate::tree::{Flat, Outline};
use crate::{Argument, Array, Axes, Tree};

/// Reduces a tree of arrays together, over positional and named `axes`.
///
/// `combine` takes two trees of scalars and gives one, by elementwise functions. It must be
/// associative and commutative, since elements meet in any order, and `identity`, a tree of Rust
/// numbers, must change nothing. The reduction runs in parallel, fused like the built-in ones.
///
/// ```
/// # use traxis::prelude::*;
/// let (cost, id) = (Array::from([4.0f32, 1.0, 1.0]), Array::from([70, 90, 80]));
/// let (least, id) = reduce((cost, id), (f32::INFINITY, i32::MAX), .., |(a, i), (b, j)| {
///     let first = a.lt(&b) | (a.eq(&b) & i.lt(&j));
///     (select(&first, a, b), select(&first, i, j))
/// });
/// assert_eq!((least.item::<f32>()?, id.item::<i32>()?), (1.0, 80));
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn reduce<T: Tree, R: Returned<Tree = T>>(
    operands: impl Argument<Tree = T>,
    identity: impl Argument<Tree = T>,
    axes: impl Into<Axes>,
    combine: impl Fn(T, T) -> R,
) -> T {
    let (paths, operands) = (Outline::of(&identity).paths("identity"), Flat::of(&operands));
    attempt_like(&operands.structure.clone(), || {
        let monoid =
            monoid(&operands, &Flat::of(&identity), &paths, &|x| call(|(a, b)| combine(a, b), x))?;
        fold(operands, monoid, &axes.into()).map(Flat::into_tree)
    })
}

fn monoid(operands: &Flat, identity: &Flat, paths: &[String], combine: Body<'_>) -> Result<Monoid> {
    ensure!(
        operands.structure == identity.structure,
        "the identity must have the structure of the operands, not {paths:?}"
    );
    let known = |((x, identity), path): ((&Array, &Array), &String)| {
        let identity = identity.converted(x.ty()?.dtype)?;
        identity
            .as_literal()
            .with_context(|| format!("{path} must be a Rust number, known while tracing"))
    };
    let identity = operands
        .leaves
        .iter()
        .zip(&identity.leaves)
        .zip(paths)
        .map(known)
        .collect::<Result<Vec<_>>>()?;
    let scalars: Vec<Abstract> =
        identity.iter().map(|x| Abstract { ty: Type::scalar(x.dtype()), weak: false }).collect();
    let fitted = |input| {
        let mut result = combine(input)?;
        ensure!(
            result.structure == operands.structure,
            "the combiner changes the structure of the tree"
        );
        for (x, identity) in result.leaves.iter_mut().zip(&identity).filter(|(x, _)| x.weak) {
            *x = x.converted(identity.dtype())?;
        }
        Ok(result)
    };
    let both = operands.structure.followed_by(&operands.structure);
    let traced = trace::trace(&both, &[&scalars[..], &scalars].concat(), Vec::new(), &fitted)?;
    ensure!(
        traced.closure.captures.is_empty(),
        "a combiner cannot capture arrays; apply them to the operands first"
    );
    Ok(Monoid { combine: simplify(&traced.graph)?, identity })
}

fn fold(operands: Flat, monoid: Monoid, axes: &Axes) -> Result<Flat> {
    let shape = common_shape(&operands.leaves)?;
    let operands = operands.try_map(|x| x.narrowed()?.stretched(&shape))?;
    let first = operands.leaves.first().context("`reduce` needs at least one array")?;
    let fold = Fold {
        axes: axes.resolve(&first.ty()?)?,
        parts: (0..operands.leaves.len()).collect(),
        monoid: monoid.into(),
    };
    let positions: Vec<usize> = fold.axes.iter().filter_map(Axis::position).collect();
    let results = Flat::new(operands.structure, trace::bind(fold.into(), &operands.leaves)?);
    results.try_map(|x| axes.restore(x.clone(), &shape, &positions))
}

/// The running result of an associative `combine` along `axis` of a tree of arrays, in linear work
/// and logarithmic depth.
///
/// `combine` takes two trees of slices, the earlier first, and works along `axis` elementwise. It
/// need not be commutative, and may use any operation on the other axes, such as `matmul`.
///
/// ```
/// # use traxis::prelude::*;
/// // h[t] = a[t] * h[t - 1] + b[t]
/// let (a, b) = (Array::from([2, 2, 2]), Array::from([1, 1, 1]));
/// let (_, h) = associative_scan(|(a1, b1), (a2, b2)| (a1 * &a2, b1 * a2 + b2), (a, b), 0);
/// assert_eq!(h.to_vec::<i32>()?, [1, 3, 7]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn associative_scan<T: Tree, R: Returned<Tree = T>>(
    combine: impl Fn(T, T) -> R,
    elements: impl Argument<Tree = T>,
    axis: impl Into<Axes>,
) -> T {
    let (paths, elements, axis) =
        (Outline::of(&elements).paths("elements"), Flat::of(&elements), axis.into());
    attempt_like(&elements.structure.clone(), || {
        let types = Array::types(&elements.leaves)?;
        let axes = types.iter().map(|ty| axis.single(ty)).collect::<Result<Vec<usize>>>()?;
        let length = types.first().map_or(0, |ty| ty.shape[axes[0]]);
        for ((ty, &axis), path) in types.iter().zip(&axes).zip(&paths) {
            ensure!(
                ty.shape[axis] == length,
                "{} is {} but {path} is {ty}; they must be equally long",
                paths[0],
                types[0]
            );
        }
        let prefixes =
            Prefixes { combine: &|x| call(|(a, b)| combine(a, b), x), axes: &axes, paths: &paths };
        fused(elements.into_tree::<T>(), |elements| {
            prefixes.run(Flat::of(&elements), length).map(Flat::into_tree)
        })
    })
}

struct Prefixes<'a> {
    combine: Body<'a>,
    /// The axis of each leaf.
    axes: &'a [usize],
    paths: &'a [String],
}

impl Prefixes<'_> {
    fn each(
        &self,
        tree: &Flat,
        part: impl Fn(usize, &Array, usize) -> Result<Array>,
    ) -> Result<Flat> {
        let leaves = tree
            .leaves
            .iter()
            .zip(self.axes)
            .enumerate()
            .map(|(leaf, (x, &axis))| part(leaf, x, axis));
        Ok(Flat::new(tree.structure.clone(), leaves.collect::<Result<_>>()?))
    }

    fn slice(&self, tree: &Flat, start: usize, len: usize, step: usize) -> Result<Flat> {
        self.each(tree, |_, x, axis| x.span(axis, Span { start, len, step }))
    }

    fn combine(&self, earlier: Flat, later: Flat) -> Result<Flat> {
        let result = (self.combine)(earlier.followed_by(later.clone()))?;
        ensure!(
            result.structure == later.structure,
            "the function changes the structure of the tree"
        );
        for ((new, old), path) in result.leaves.iter().zip(&later.leaves).zip(self.paths) {
            ensure!(
                new.ty()? == old.ty()?,
                "the function takes {path} as {}, but gives {}",
                old.ty()?,
                new.ty()?
            );
        }
        Ok(result)
    }

    /// Scans the combined pairs, which gives every odd prefix; each even one is a step from those.
    fn run(&self, elements: Flat, length: usize) -> Result<Flat> {
        if length < 2 {
            return Ok(elements);
        }
        let (pairs, evens) = (length / 2, (length - 1) / 2);
        let odd = self.run(
            self.combine(self.slice(&elements, 0, pairs, 2)?, self.slice(&elements, 1, pairs, 2)?)?,
            pairs,
        )?;
        let even =
            self.combine(self.slice(&odd, 0, evens, 1)?, self.slice(&elements, 2, evens, 2)?)?;
        self.each(&elements, |leaf, x, axis| {
            let woven = stack(
                [odd.leaves[leaf].span(axis, Span::new(0, evens))?, even.leaves[leaf].clone()],
                axis + 1,
            );
            let woven =
                woven.reshaped(&x.ty()?.without_axis(axis).with_axis(axis, 2 * evens).shape)?;
            let last = odd.leaves[leaf].span(axis, Span::new(evens, pairs - evens))?;
            Ok(concatenate([x.span(axis, Span::new(0, 1))?, woven, last], axis))
        })
    }
}
