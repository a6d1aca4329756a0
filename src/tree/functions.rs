//! Working on all the leaves of trees.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::Hash;

use anyhow::ensure;
use indexmap::IndexMap;

use super::{Constant, Flat, Outline, Static, Tree};
use crate::Array;
use crate::trace::{attempt_like, leave};

/// The arrays of a tree, in order.
pub fn leaves(tree: &impl Tree) -> Vec<Array> {
    Flat::of(tree).leaves.into_vec()
}

/// The arrays of a tree, each with its path, such as `layers[0].weights`.
pub fn leaves_with_paths(tree: &impl Tree) -> Vec<(String, Array)> {
    let paths = Outline::of(tree)
        .paths("")
        .into_iter()
        .map(|path| path.strip_prefix('.').map(String::from).unwrap_or(path));
    paths.zip(leaves(tree)).collect()
}

/// The tree with `function` applied to each array.
pub fn map<T: Tree>(tree: &T, function: impl FnMut(&Array) -> Array) -> T {
    let flat = Flat::of(tree);
    Flat::new(flat.structure, flat.leaves.iter().map(function).collect()).into_tree()
}

/// The tree of `function` on corresponding arrays of trees with one structure.
///
/// ```
/// use traxis::{prelude::*, tree};
///
/// let (weights, gradients) = (vec![Array::from([1.0f32])], vec![Array::from([4.0f32])]);
/// let stepped = tree::zip([&weights, &gradients], |[w, g]| w - 0.5 * g);
/// assert_eq!(stepped[0].to_vec::<f32>()?, [-1.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn zip<T: Tree, const N: usize>(
    trees: [&T; N],
    mut function: impl FnMut([&Array; N]) -> Array,
) -> T {
    const { assert!(N > 0, "`zip` needs at least one tree") };
    let flats = trees.map(Flat::of);
    attempt_like(&flats[0].structure, || {
        for (index, flat) in flats.iter().enumerate() {
            let paths = |tree: usize| Outline::of(trees[tree]).paths("");
            ensure!(
                flat.structure == flats[0].structure,
                "tree {index} differs from tree 0 in structure or in a static value: {:?} against {:?}",
                paths(index),
                paths(0)
            );
        }
        let leaves = leave(|| {
            (0..flats[0].leaves.len())
                .map(|leaf| function(flats.each_ref().map(|flat| &flat.leaves[leaf])))
                .collect()
        });
        Ok(Flat::new(flats[0].structure.clone(), leaves).into_tree())
    })
}

/// A tree whose arrays can each be replaced by another tree, as a Jacobian needs.
///
/// Containers keep their form. The fields of a `#[derive(Tree)]` type can hold only arrays, so it
/// becomes a `Vec` with one entry for each of its leaves.
pub trait Nest: Tree {
    /// This tree with a `T` for each array.
    type Nested<T: Tree>: Tree;

    /// That tree, taking each `T` from `next`.
    fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Nested<T>;
}

macro_rules! nest {
    ($([$($generics:tt)*] $ty:ty => $nested:ty, |$this:pat_param, $next:pat_param| $body:expr;)*) => {$(
        impl<$($generics)*> Nest for $ty {
            type Nested<T: Tree> = $nested;

            fn nest<T: Tree>(&self, $next: &mut dyn FnMut() -> T) -> $nested {
                let $this = self;
                $body
            }
        }
    )*};
}

nest! {
    [] Array => T, |_, next| next();
    [C: Constant] Static<C> => Static<C>, |this, _| this.clone();
    [A: Nest] Box<A> => Box<A::Nested<T>>, |this, next| Box::new((**this).nest(next));
    [A: Nest] Option<A> => Option<A::Nested<T>>, |this, next| this.as_ref().map(|x| x.nest(next));
    [A: Nest] Vec<A> => Vec<A::Nested<T>>, |this, next| this.iter().map(|x| x.nest(next)).collect();
    [A: Nest, const N: usize] [A; N] => [A::Nested<T>; N], |this, next| this.each_ref().map(|x| x.nest(next));
    [K: Constant + Ord + Display, A: Nest] BTreeMap<K, A> => BTreeMap<K, A::Nested<T>>,
        |this, next| this.iter().map(|(key, x)| (key.clone(), x.nest(next))).collect();
    [K: Constant + Eq + Hash + Display, A: Nest] IndexMap<K, A> => IndexMap<K, A::Nested<T>>,
        |this, next| this.iter().map(|(key, x)| (key.clone(), x.nest(next))).collect();
}

macro_rules! tuples {
    () => {};
    ($first:ident $($A:ident)*) => {
        #[allow(non_snake_case)]
        const _: () = {
            nest! {
                [$first: Nest, $($A: Nest),*] ($first, $($A),*) => ($first::Nested<T>, $($A::Nested<T>),*),
                    |($first, $($A),*), next| ($first.nest(next), $($A.nest(next)),*);
            }
        };
        tuples!($($A)*);
    };
}

tuples!(A B C D E F G H);
