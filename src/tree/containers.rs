//! The trees that Rust's own containers make.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::Hash;

use indexmap::IndexMap;

use super::{Argument, Constant, Flat, Parts, Static, Tree};
use crate::Array;

impl Argument for Array {
    type Tree = Self;

    fn flatten(&self, flat: &mut Flat) {
        flat.leaf(self.clone());
    }
}

impl Tree for Array {
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
        parts.leaf()
    }
}

impl<T: Argument + ?Sized> Argument for &T {
    type Tree = T::Tree;

    fn flatten(&self, flat: &mut Flat) {
        (**self).flatten(flat);
    }
}

impl<T: Constant> Argument for Static<T> {
    type Tree = Self;

    fn flatten(&self, flat: &mut Flat) {
        flat.constant(&self.0);
    }
}

impl<T: Constant> Tree for Static<T> {
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
        parts.constant().map(Static)
    }
}

impl<T: Argument> Argument for Box<T> {
    type Tree = Box<T::Tree>;

    fn flatten(&self, flat: &mut Flat) {
        (**self).flatten(flat);
    }
}

impl<T: Tree> Tree for Box<T> {
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
        T::unflatten(parts).map(Box::new)
    }
}

impl<T: Argument> Argument for Option<T> {
    type Tree = Option<T::Tree>;

    fn flatten(&self, flat: &mut Flat) {
        flat.number(self.iter().len());
        self.iter().for_each(|tree| tree.flatten(flat));
    }
}

impl<T: Tree> Tree for Option<T> {
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
        if parts.number()? == 0 { Some(None) } else { T::unflatten(parts).map(Some) }
    }
}

fn flatten_items<T: Argument>(items: &[T], flat: &mut Flat) {
    items.iter().enumerate().for_each(|(index, item)| flat.entry(index, item));
}

impl<T: Argument, const N: usize> Argument for [T; N] {
    type Tree = [T::Tree; N];

    fn flatten(&self, flat: &mut Flat) {
        flatten_items(self, flat);
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
        (0..N).map(|_| T::unflatten(parts)).collect::<Option<Vec<T>>>()?.try_into().ok()
    }
}

impl<T: Argument> Argument for [T] {
    type Tree = Vec<T::Tree>;

    fn flatten(&self, flat: &mut Flat) {
        flat.number(self.len());
        flatten_items(self, flat);
    }
}

impl<T: Argument> Argument for Vec<T> {
    type Tree = Vec<T::Tree>;

    fn flatten(&self, flat: &mut Flat) {
        self[..].flatten(flat);
    }
}

impl<T: Tree> Tree for Vec<T> {
    fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
        (0..parts.number()?).map(|_| T::unflatten(parts)).collect()
    }
}

macro_rules! maps {
    ($($Map:ident $($Lookup:ident)*;)*) => {$(
        /// The keys and their order are part of the structure.
        impl<K: Constant + Display $(+ $Lookup)*, T: Argument> Argument for $Map<K, T> {
            type Tree = $Map<K, T::Tree>;

            fn flatten(&self, flat: &mut Flat) {
                flat.constant(&self.keys().cloned().collect::<Vec<K>>());
                self.iter().for_each(|(key, tree)| flat.entry(key, tree));
            }
        }

        impl<K: Constant + Display $(+ $Lookup)*, T: Tree> Tree for $Map<K, T> {
            fn unflatten(parts: &mut Parts<'_>) -> Option<Self> {
                let keys = parts.constant::<Vec<K>>()?.into_iter();
                keys.map(|key| Some((key, T::unflatten(parts)?))).collect()
            }
        }
    )*};
}

maps! {
    BTreeMap Ord;
    IndexMap Eq Hash;
}

macro_rules! tuples {
    ($(($($index:tt $T:ident),*))*) => {$(
        impl<$($T: Argument),*> Argument for ($($T,)*) {
            type Tree = ($($T::Tree,)*);

            fn flatten(&self, _flat: &mut Flat) {
                $(_flat.field($index, &self.$index);)*
            }
        }

        impl<$($T: Tree),*> Tree for ($($T,)*) {
            fn unflatten(_parts: &mut Parts<'_>) -> Option<Self> {
                Some(($($T::unflatten(_parts)?,)*))
            }
        }
    )*};
}

tuples! {
    ()
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}
