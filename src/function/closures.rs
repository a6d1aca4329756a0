//! Makes closures and `fn`s [`Function`]s, with one implementation for each way to take parameters.

use std::marker::PhantomData;

use anyhow::Result;

use super::Function;
use crate::Tree;
use crate::trace::leave;
use crate::tree::Flat;

/// What a closure may return: a tree, or a `Result` of one.
#[diagnostic::on_unimplemented(
    message = "a transformed function cannot return `{Self}`",
    note = "return an `Array`, a tree of arrays, or a `Result` of one"
)]
pub trait Returned {
    /// The tree that the call gives.
    type Tree: Tree;

    #[doc(hidden)]
    fn into_result(self) -> Result<Self::Tree>;
}

impl<T: Tree> Returned for T {
    type Tree = T;

    fn into_result(self) -> Result<T> {
        Ok(self)
    }
}

impl<T: Tree, E: Into<anyhow::Error>> Returned for Result<T, E> {
    type Tree = T;

    fn into_result(self) -> Result<T> {
        self.map_err(Into::into)
    }
}

/// Marks a parameter of type `T`.
pub struct Own<T>(PhantomData<T>);

/// Marks a parameter of type `&T`.
pub struct Ref<T>(PhantomData<T>);

macro_rules! passed {
    (Own $x:tt) => {
        $x
    };
    (Ref $x:tt) => {
        &$x
    };
}

macro_rules! closure {
    ($first:ty; $($how:ident $T:ident $x:ident)*) => {
        #[allow(unused_parens)]
        #[diagnostic::do_not_recommend]
        impl<Closure, R: Returned, $($T: Tree),*> Function<($($how<$T>,)*)> for Closure
        where
            Closure: Fn($(passed!($how $T)),*) -> R,
        {
            type Input = ($($T),*);
            type First = $first;
            type Output = R::Tree;

            fn apply(&self, arguments: Flat) -> Result<Flat> {
                let ($($x),*) = arguments.into_tree::<Self::Input>();
                Ok(Flat::of(&leave(|| self($(passed!($how $x)),*)).into_result()?))
            }
        }
    };
}

/// Every mix of owned and borrowed parameters.
macro_rules! mixes {
    ([$($done:tt)*]) => { closure!(A; $($done)*); };
    ([$($done:tt)*] $T:ident $x:ident $($rest:tt)*) => {
        mixes!([$($done)* Own $T $x] $($rest)*);
        mixes!([$($done)* Ref $T $x] $($rest)*);
    };
}

/// All owned, or all borrowed.
macro_rules! alike {
    ($($T:ident $x:ident)*) => {
        closure!(A; $(Own $T $x)*);
        closure!(A; $(Ref $T $x)*);
    };
}

closure!((););
mixes!([] A a);
mixes!([] A a B b);
mixes!([] A a B b C c);
mixes!([] A a B b C c D d);
alike!(A a B b C c D d E e);
alike!(A a B b C c D d E e F f);
alike!(A a B b C c D d E e F f G g);
alike!(A a B b C c D d E e F f G g H h);
