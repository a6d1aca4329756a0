//! `grad` and its relatives.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use traxis_primitives::{Failure, Scalar};

use super::{Point, Variables, like};
use crate::function::Wrapper;
use crate::trace::Body;
use crate::tree::Flat;
use crate::{Array, Function, Tree};

/// The gradient of `function`, which gives one float, with respect to its first argument: any tree
/// of floats. The gradient is a tree of the same types.
///
/// ```
/// use traxis::prelude::*;
///
/// let slope = grad(|x: Array, y: Array| (&x * x.sin() * y).sum(..));
/// assert_eq!(slope.call((Array::from([0.0f32]), 2.0)).to_vec::<f32>()?, [0.0]);
/// assert_eq!(grad(grad(|x: Array| x.pow(3))).call(2.0).item::<f32>()?, 12.0);
/// # anyhow::Ok(())
/// ```
pub fn grad<F: Function<M, Output = Array>, M>(function: F) -> Grad<F, M, Gradient> {
    Grad { function, marker: PhantomData }
}

/// Like [`grad`], giving (value, gradient) for the price of the gradient alone.
pub fn value_and_grad<F: Function<M, Output = Array>, M>(
    function: F,
) -> Grad<F, M, ValueAndGradient> {
    Grad { function, marker: PhantomData }
}

/// Like [`grad`] for a function that gives (loss, anything else). It gives (gradient, the rest).
pub fn grad_with_aux<F: Function<M, Output = (Array, A)>, M, A>(
    function: F,
) -> Grad<F, M, GradientAndAux> {
    Grad { function, marker: PhantomData }
}

/// Like [`grad_with_aux`], giving ((loss, the rest), gradient).
pub fn value_and_grad_with_aux<F: Function<M, Output = (Array, A)>, M, A>(
    function: F,
) -> Grad<F, M, ValueAndGradient> {
    Grad { function, marker: PhantomData }
}

/// The result of [`grad`] and its relatives.
pub struct Grad<F, M, Form, By = FirstArgument> {
    function: F,
    marker: PhantomData<Markers<M, Form, By>>,
}

type Markers<M, Form, By> = fn(M, Form, By);

impl<F, M, Form> Grad<F, M, Form> {
    /// Differentiates with respect to argument `N`, counted from 0, instead of the first.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(grad(|x: Array, y: Array| x * y).wrt::<1>().call((3.0, 5.0)).item::<f32>()?, 3.0);
    /// # anyhow::Ok(())
    /// ```
    pub fn wrt<const N: usize>(self) -> Grad<F, M, Form, Nth<N>> {
        Grad { function: self.function, marker: PhantomData }
    }

    /// Differentiates with respect to every argument, and gives a tuple of gradients.
    pub fn wrt_all(self) -> Grad<F, M, Form, AllArguments> {
        Grad { function: self.function, marker: PhantomData }
    }
}

/// A choice of variables among arguments `Input`, of which the first is `First`.
#[diagnostic::on_unimplemented(message = "the function has no such argument to differentiate by")]
pub trait Choice<Input, First> {
    type Tree: Tree;

    fn variables(arguments: &Flat) -> Variables;
}

pub struct FirstArgument;
pub struct AllArguments;
pub struct Nth<const N: usize>;

impl<Input, First: Tree> Choice<Input, First> for FirstArgument {
    type Tree = First;

    fn variables(arguments: &Flat) -> Variables {
        Variables::leading::<First>(arguments)
    }
}

impl<Input: Tree, First> Choice<Input, First> for AllArguments {
    type Tree = Input;

    fn variables(arguments: &Flat) -> Variables {
        Variables::leading::<Input>(arguments)
    }
}

/// Every argument of every tuple: those before it, itself, and those after.
macro_rules! nth {
    ([$($before:ident)*]) => {};
    ([$($before:ident)*] $index:literal $own:ident $($next:literal $after:ident)*) => {
        nth!(@tuples $index [$($before)*] $own [] $($after)*);
        nth!([$($before)* $own] $($next $after)*);
    };
    (@tuples $index:literal $before:tt $own:ident [$($after:ident)*] $more:ident $($rest:ident)*) => {
        nth!(@tuples $index $before $own [$($after)*]);
        nth!(@tuples $index $before $own [$($after)* $more] $($rest)*);
    };
    (@tuples $index:literal [$($before:ident)*] $own:ident [$($after:ident)*]) => {
        impl<First, $($before: Tree,)* $own: Tree, $($after),*> Choice<($($before,)* $own, $($after),*), First> for Nth<$index> {
            type Tree = $own;

            fn variables(arguments: &Flat) -> Variables {
                let (before, own) = arguments.clone().into_tree::<(($($before,)*), $own)>();
                Variables::of(&own, Flat::of(&before).leaves.len(), concat!("input.", $index))
            }
        }
    };
}

nth!([] 0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H);

/// What is given back, from a function's `Output` and its `Gradient`.
pub trait Form<Output, Gradient> {
    type Tree: Tree;
    const HAS_VALUE: bool;
}

pub struct Gradient;
pub struct GradientAndAux;
pub struct ValueAndGradient;

impl<G: Tree> Form<Array, G> for Gradient {
    type Tree = G;
    const HAS_VALUE: bool = false;
}

impl<A: Tree, G: Tree> Form<(Array, A), G> for GradientAndAux {
    type Tree = (G, A);
    const HAS_VALUE: bool = false;
}

impl<O: Tree, G: Tree> Form<O, G> for ValueAndGradient {
    type Tree = (O, G);
    const HAS_VALUE: bool = true;
}

impl<F: Function<M>, M, R: Form<F::Output, By::Tree>, By: Choice<F::Input, F::First>>
    Function<Wrapper> for Grad<F, M, R, By>
{
    type Input = F::Input;
    type First = F::First;
    type Output = R::Tree;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        let variables = By::variables(&arguments);
        gradient(&|x| self.function.apply(x), arguments, variables, R::HAS_VALUE)
    }

    fn failed_result(&self, arguments: Flat, failure: &Failure) -> Option<Flat> {
        let gradient = By::variables(&arguments).structure;
        let output = self.function.failed_result(arguments, failure).unwrap_or_default().structure;
        let (first, second) = if R::HAS_VALUE { (output, gradient) } else { (gradient, output) };
        Some(Flat::new(first.followed_by(&second), Default::default()))
    }
}

/// The function's first result is the loss. With `has_value` all results come before the gradient,
/// and otherwise those but the loss come after it.
fn gradient(
    function: Body<'_>,
    arguments: Flat,
    variables: Variables,
    has_value: bool,
) -> Result<Flat> {
    let point = Point::new(function, arguments, variables)?;
    let types = point.graph.output_types();
    let loss = &types[0];
    ensure!(
        loss.dtype.is_float(),
        "a gradient needs a float loss, not {loss}; integers have no derivative"
    );
    ensure!(
        loss.rank() == 0,
        "a gradient needs a scalar loss, not {loss}; sum it, map over it with `vmap(grad(..))`, or use `jacrev`"
    );
    let seeded: Vec<bool> = (0..types.len()).map(|output| output == 0).collect();
    let mut results = point.run(
        |builder, linear, residuals| {
            builder.inline(
                &linear.pullback(&seeded)?,
                &[residuals, &[Scalar::one(loss.dtype).into()]].concat(),
            )
        },
        |output| has_value || output > 0,
    )?;
    let gradient =
        like(&point.variables, results.drain(results.len() - point.variables.leaves.len()..));
    if !has_value {
        results.insert(0, false.into());
    }
    let mut output = point.closure.result(results)?;
    let (first, second) = if has_value {
        (output, gradient)
    } else {
        output.leaves.remove(0);
        (gradient, output)
    };
    Ok(first.followed_by(second))
}
