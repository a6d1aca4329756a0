//! A derivative times a vector, from either side.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use traxis_lowering::Program;
use traxis_primitives::Failure;

use super::{Point, Variables, like, matching};
use crate::function::Wrapper;
use crate::trace::{self, Arrays, Body, enter};
use crate::tree::{Flat, Outline};
use crate::{Argument, Function, Tree};

/// Forward mode: the value of `function` at `primals`, and its derivative there in the direction
/// `tangents`. Every argument must be a float; capture the others. Integer results get zeros.
///
/// ```
/// # use traxis::prelude::*;
/// let (value, slope) = jvp(|x: Array, y: Array| x * y, (3.0, 5.0), (1.0, 0.0));
/// assert_eq!((value.item::<f32>()?, slope.item::<f32>()?), (15.0, 5.0));
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn jvp<F: Function<M>, M>(
    function: F,
    primals: impl Argument<Tree = F::Input>,
    tangents: impl Argument<Tree = F::Input>,
) -> (F::Output, F::Output) {
    let (source, primals, tangents) = (trace::source(), Flat::of(&primals), Flat::of(&tangents));
    let variables = Variables::leading::<F::Input>(&primals);
    match enter(|| forward(&|x| function.apply(x), variables, primals.clone(), tangents)) {
        Ok(both) => both.into_tree(),
        Err(error) => trace::failed(trace::note(source.blame(error)), |failure| {
            let output = function.failed_result(primals, failure).unwrap_or_default().structure;
            output.followed_by(&output)
        }),
    }
}

fn forward(
    function: Body<'_>,
    variables: Variables,
    primals: Flat,
    tangents: Flat,
) -> Result<Flat> {
    let paths = variables.paths.clone();
    let point = Point::new(function, primals, variables)?;
    let tangents = matching(tangents, &point.variables, &paths, "tangent")?;
    let mut results = trace::call_graph(
        traxis_transforms::jvp(&point.graph, &point.active)?,
        &[point.operands, tangents].concat(),
    )?;
    let tangents = results.drain(results.len() / 2..).collect();
    Ok(point.closure.result(results)?.followed_by(point.closure.result(tangents)?))
}

/// Reverse mode: the value of `function` at `primals`, and the function that takes a cotangent of
/// that value to cotangents of the arguments. Every argument must be a float; capture the others.
///
/// ```
/// # use traxis::prelude::*;
/// let (squares, pullback) = vjp(|x: Array| x.square(), Array::from([1.0f32, 3.0]));
/// assert_eq!(pullback.call(squares.ones_like()).to_vec::<f32>()?, [2.0, 6.0]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn vjp<F: Function<M>, M>(
    function: F,
    primals: impl Argument<Tree = F::Input>,
) -> (F::Output, Pullback<F::Output, F::Input>) {
    let (source, primals) = (trace::source(), Flat::of(&primals));
    let (input, variables) = (primals.clone(), Variables::leading::<F::Input>(&primals));
    let backward = enter(|| {
        Backward::new(&|x| function.apply(x), primals, variables, Outline::of_flat::<F::Output>)
    });
    let backward = backward.map(Arc::new).map_err(|error| trace::note(source.blame(error)));
    let output = match &backward {
        Ok(backward) => backward.output.clone().into_tree(),
        Err(failure) => trace::failed(failure.clone(), |failure| {
            function.failed_result(input.clone(), failure).unwrap_or_default().structure
        }),
    };
    let input = Flat::new(input.structure, Arrays::new());
    (output, Pullback { backward, input, marker: PhantomData })
}

struct Backward {
    program: Program,
    residuals: Arrays,
    output: Flat,
    paths: Vec<String>,
    variables: Flat,
}

impl Backward {
    fn new(
        function: Body<'_>,
        primals: Flat,
        variables: Variables,
        outline: fn(Flat) -> Outline,
    ) -> Result<Self> {
        let point = Point::new(function, primals, variables)?;
        let (outputs, mut pullback) = (point.graph.outputs().len(), None);
        let seeded: Vec<bool> =
            point.graph.output_types().iter().map(|ty| ty.dtype.is_float()).collect();
        let derive = |_: &mut _, linear: &traxis_transforms::Linearization, residuals: &[_]| {
            pullback = Some(linear.pullback(&seeded)?);
            Ok(residuals.to_vec())
        };
        let mut results = point.run(derive, |_| true)?;
        let (residuals, paths) = (
            results.drain(outputs..).collect(),
            outline(point.closure.placeholders()).paths("output"),
        );
        let (program, output) =
            (Program::new(pullback.unwrap_or_default()), point.closure.result(results)?);
        Ok(Self { program, residuals, output, paths, variables: point.variables })
    }

    fn call(&self, cotangents: Flat) -> Result<Flat> {
        let mut seeds = matching(cotangents, &self.output, &self.paths, "cotangent")?;
        seeds.retain(|seed| seed.held().is_ok_and(|(dtype, _)| dtype.is_float()));
        Ok(like(
            &self.variables,
            trace::call_program(&self.program, [&self.residuals[..], &seeds].concat().into())?,
        ))
    }
}

/// The second result of [`vjp`]. It holds what the forward pass saved, and can be called many times.
pub struct Pullback<Output, Input> {
    backward: Result<Arc<Backward>, Failure>,
    /// The structure of the arguments.
    input: Flat,
    marker: PhantomData<fn(Output) -> Input>,
}

impl<Output: Tree, Input: Tree> Function<Wrapper> for Pullback<Output, Input> {
    type Input = Output;
    type First = Output;
    type Output = Input;

    fn apply(&self, cotangents: Flat) -> Result<Flat> {
        self.backward.clone()?.call(cotangents)
    }

    fn failed_result(&self, _: Flat, _: &Failure) -> Option<Flat> {
        Some(self.input.clone())
    }
}
