//! Checks derivatives against finite differences.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use traxis_primitives::{Builder, Graph, Type};
use traxis_transforms::{Linearization, jvp};

use super::widen::widen;
use crate::trace::{self, Body, Traced, enter};
use crate::tree::Flat;
use crate::{Argument, Array, Device, Function};

/// Checks the first and second derivatives of `function` at `arguments`, in forward and reverse
/// mode, against central differences along random directions.
///
/// The function is traced at the arguments' types and then computed in f64, with the CPU in the place
/// of any GPU. All float arguments are varied. The point must not be within a step of a kink, such as
/// a tie in `max`.
///
/// ```
/// # use traxis::{prelude::*, testing::check_grads};
/// check_grads(|x: Array, y: Array| (x.tanh() * y).cumprod(0), (Array::from([0.3, -1.2]), 2.0))?;
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn check_grads<F: Function<M>, M>(
    function: F,
    arguments: impl Argument<Tree = F::Input>,
) -> Result<()> {
    GradCheck::new(function).run(arguments)
}

/// [`check_grads`] with options.
pub struct GradCheck<F, M> {
    function: F,
    options: Options,
    marker: PhantomData<fn(M)>,
}

#[derive(Clone, Copy)]
struct Options {
    order: usize,
    forward: bool,
    reverse: bool,
    step: f64,
    tolerance: f64,
}

impl<F: Function<M>, M> GradCheck<F, M> {
    /// A check of `function`.
    pub fn new(function: F) -> Self {
        Self {
            function,
            options: Options {
                order: 2,
                forward: true,
                reverse: true,
                step: 1e-5,
                tolerance: 1e-5,
            },
            marker: PhantomData,
        }
    }

    /// Sets the highest order of derivative that is checked.
    pub fn order(mut self, order: usize) -> Self {
        self.options.order = order;
        self
    }

    /// Leaves out reverse mode, which `while_loop` does not have.
    pub fn forward_only(mut self) -> Self {
        (self.options.forward, self.options.reverse) = (true, false);
        self
    }

    /// Leaves out forward mode, which `custom_vjp` does not have.
    pub fn reverse_only(mut self) -> Self {
        (self.options.forward, self.options.reverse) = (false, true);
        self
    }

    /// Sets the step of the differences, and the error allowed relative to the derivative's size.
    /// Both are 1e-5 by default.
    pub fn accuracy(mut self, step: f64, tolerance: f64) -> Self {
        (self.options.step, self.options.tolerance) = (step, tolerance);
        self
    }

    /// Runs the check at this point.
    #[track_caller]
    pub fn run(&self, arguments: impl Argument<Tree = F::Input>) -> Result<()> {
        enter(|| self.options.start(&|x| self.function.apply(x), Flat::of(&arguments)))
    }
}

/// The values of an array, on the host.
type Numbers = Vec<f64>;

fn dot(x: &[Numbers], y: &[Numbers]) -> f64 {
    x.iter().flatten().zip(y.iter().flatten()).map(|(x, y)| x * y).sum()
}

fn read(arrays: &[Array]) -> Result<Vec<Numbers>> {
    arrays.iter().filter(|x| x.dtype().is_float()).map(Array::to_vec).collect()
}

/// Random arrays for the float types among `types`, always the same.
fn directions(types: &[Type], seed: usize, device: Device) -> Vec<Array> {
    let direction = |(index, ty): (usize, &Type)| {
        let mut state = (seed * 1000 + index) as u64;
        let mut next = || {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
            (state >> 11) as f64 / (1u64 << 52) as f64 - 1.0
        };
        next();
        Array::from_shape_vec(&ty.shape, (0..ty.size()).map(|_| next()).collect()).to(&device)
    };
    types.iter().enumerate().filter(|(_, ty)| ty.dtype.is_float()).map(direction).collect()
}

impl Options {
    fn start(self, function: Body<'_>, arguments: Flat) -> Result<()> {
        ensure!(self.order > 0, "the order of a check must be at least 1");
        let arguments = arguments.narrowed()?;
        let Traced { graph, closure, .. } =
            trace::trace(&arguments.structure, &arguments.abstracts()?, Vec::new(), &|x| {
                function(x)?.narrowed()
            })?;
        let is_float = |ty: &Type| ty.dtype.is_float();
        let active: Vec<bool> = graph
            .input_types()
            .iter()
            .enumerate()
            .map(|(input, ty)| input >= graph.captures() && is_float(ty))
            .collect();
        ensure!(
            active.contains(&true) && graph.output_types().iter().any(is_float),
            "a check of derivatives needs a float argument and a float result"
        );
        let home = arguments.leaves[0].device().filter(|device| !device.is_gpu());
        let (graph, device) = (widen(&graph)?, home.unwrap_or_else(Device::cpu));
        let operands = closure.operands(arguments.leaves);
        let place = |(x, ty): (&Array, Type)| x.to(&device).converted(ty.dtype);
        let point: Vec<Array> =
            operands.iter().zip(graph.input_types()).map(place).collect::<Result<_>>()?;
        self.check(&graph, &point, &active, "f")
    }

    /// Checks the derivatives of `graph` by its active inputs, and then those of the derivatives.
    fn check(self, graph: &Graph, point: &[Array], active: &[bool], name: &str) -> Result<()> {
        let varied: Vec<Type> = graph
            .input_types()
            .into_iter()
            .zip(active)
            .filter(|(_, is)| **is)
            .map(|(ty, _)| ty)
            .collect();
        let device = point[0].device().unwrap_or_else(Device::cpu);
        let tangents = directions(&varied, self.order, device);
        let seeds = directions(&graph.output_types(), 100 + self.order, device);
        let run = |graph: &Graph, operands: &[Array]| trace::call_graph(graph.clone(), operands);
        let shifted = |step: f64| {
            let mut tangents = tangents.iter();
            let moved = |(x, &is_active): (&Array, &bool)| {
                is_active.then(|| tangents.next()).flatten().map_or(x.clone(), |t| x + t * step)
            };
            read(&run(graph, &point.iter().zip(active).map(moved).collect::<Vec<_>>())?)
        };
        let slope = |(above, below): (Numbers, Numbers)| {
            above.iter().zip(below).map(|(x, y)| (x - y) / (2.0 * self.step)).collect()
        };
        let expected: Vec<Numbers> =
            shifted(self.step)?.into_iter().zip(shifted(-self.step)?).map(slope).collect();
        let scale = expected.iter().flatten().fold(1.0, |scale: f64, x| scale.max(x.abs()));

        let mut derivatives = Vec::new();
        if self.forward {
            let (both, operands) = (jvp(graph, active)?, [point, &tangents].concat());
            let actual = read(&run(&both, &operands)?[graph.outputs().len()..])?;
            for (&x, &y) in actual.iter().flatten().zip(expected.iter().flatten()) {
                ensure!(
                    (x - y).abs() <= self.tolerance * scale,
                    "forward mode of {name} gives {x} where finite differences give {y}"
                );
            }
            derivatives.push((both, operands, format!("jvp({name})")));
        }
        if self.reverse {
            let (linear, outputs) = (Linearization::new(graph, active)?, graph.output_types());
            let pullback = linear
                .pullback(&outputs.iter().map(|ty| ty.dtype.is_float()).collect::<Vec<_>>())?;
            let operands = [point, &seeds].concat();
            let both = Builder::new(trace::source()).nested(
                operands.iter().map(Array::ty).collect::<Result<Vec<_>, _>>()?,
                |builder, x| {
                    let residuals =
                        builder.inline(&linear.primal, &x[..point.len()])?.split_off(outputs.len());
                    builder.inline(&pullback, &[&residuals, &x[point.len()..]].concat())
                },
            )?;
            let (seeds, x) =
                (read(&seeds)?, dot(&read(&run(&both, &operands)?)?, &read(&tangents)?));
            let (y, size) = (dot(&seeds, &expected), dot(&seeds, &seeds).sqrt());
            ensure!(
                (x - y).abs() <= self.tolerance * scale * size,
                "reverse mode of {name} gives {x} where finite differences give {y}"
            );
            derivatives.push((both, operands, format!("vjp({name})")));
        }
        derivatives.into_iter().filter(|_| self.order > 1).try_for_each(|(graph, point, name)| {
            let active: Vec<bool> =
                (0..point.len()).map(|input| active.get(input) != Some(&false)).collect();
            Options { order: self.order - 1, ..self }.check(&graph, &point, &active, &name)
        })
    }
}
