//! Checks `vmap` of a function for every way that its operands can be mapped.

use std::marker::PhantomData;

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::{Shape, unravel};

use super::compare::compare_trees;
use super::simulate::simulate_flat;
use crate::trace::{Body, enter};
use crate::tree::{Flat, Outline, Structure};
use crate::{Argument, Array, Function, Static, vmap};

/// The most ways of mapping the operands that a check will try.
const MAX_CASES: usize = 4096;

/// Checks `vmap(function)` against [`simulate`](super::simulate), for every choice of which leaves
/// of the arguments are mapped, and along which axis.
///
/// Every leaf of `examples` holds one example for each lane, along its first axis. A leaf that is
/// not mapped takes its first example. The batched function runs where `examples` live. The error
/// describes the failing case with the fewest lanes and mapped leaves.
///
/// ```
/// # use traxis::{prelude::*, testing::check_vmap};
/// let centred = |x: Array, scale: Array| (&x - pmean(&x, "i")) * scale;
/// let x = Array::from([[1.0f32, 2.0], [4.0, 8.0], [0.0, 3.0]]);
/// check_vmap(centred, (&x, Array::from(vec![1.0f32, 2.0, 3.0])))?;
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn check_vmap<F: Function<M>, M>(
    function: F,
    examples: impl Argument<Tree = F::Input>,
) -> Result<()> {
    VmapCheck::new(function).run(examples)
}

/// [`check_vmap`] with options.
pub struct VmapCheck<F, M> {
    function: F,
    name: Option<String>,
    tolerance: Option<f64>,
    marker: PhantomData<fn(M)>,
}

impl<F: Function<M>, M> VmapCheck<F, M> {
    /// A check of `function`.
    pub fn new(function: F) -> Self {
        Self { function, name: None, tolerance: None, marker: PhantomData }
    }

    /// Names the map, which a function with named maps of its own needs.
    pub fn axis_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the error allowed in floats, relative to the scale that
    /// [`check_close`](super::check_close) describes.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// Runs the check on these examples.
    #[track_caller]
    pub fn run(&self, examples: impl Argument<Tree = F::Input>) -> Result<()> {
        let check = Check {
            function: &|x| self.function.apply(x),
            outline: Outline::of_flat::<F::Output>,
            name: self.name.as_deref(),
            tolerance: self.tolerance,
            examples: Flat::of(&examples),
        };
        enter(|| check.all(&Outline::of(&examples).paths("input")))
    }
}

struct Check<'a> {
    function: Body<'a>,
    outline: fn(Flat) -> Outline,
    name: Option<&'a str>,
    tolerance: Option<f64>,
    examples: Flat,
}

/// The batch axis of each leaf.
type Case = Vec<Option<i32>>;

impl Check<'_> {
    fn all(&self, paths: &[String]) -> Result<()> {
        let types = Array::types(&self.examples.leaves)?;
        let lanes = types.first().and_then(|ty| ty.shape.first().copied()).unwrap_or(0);
        ensure!(
            lanes > 0 && types.iter().all(|ty| ty.shape.first() == Some(&lanes)),
            "every leaf needs the same number of examples, at least one, along its first axis; got {types:?}"
        );
        let choices: Shape = types.iter().map(|ty| ty.rank() + 1).collect();
        let count = choices
            .iter()
            .try_fold(1usize, |count, &n| count.checked_mul(n))
            .filter(|&count| count <= MAX_CASES);
        let count = count.with_context(|| format!("there are more than {MAX_CASES} ways to map these leaves; capture some in the closure"))?;
        let case = |flat| {
            unravel(flat, &choices)
                .iter()
                .map(|&n| n.checked_sub(1).map(|axis| axis as i32))
                .collect()
        };
        let mut cases: Vec<Case> = (0..count).map(case).collect();
        cases.sort_by_key(|case| {
            (case.iter().flatten().count(), case.iter().flatten().sum::<i32>())
        });

        // A function that cannot run at all is not a failing case, and neither are fewer lanes
        // than it needs.
        self.expected(&cases[0], lanes)?;
        let first_failure = |lanes| {
            cases.iter().find_map(|case| {
                Some((case, lanes, self.one(case, lanes, &self.expected(case, lanes).ok()?).err()?))
            })
        };
        let Some(failure) = first_failure(lanes) else { return Ok(()) };
        let (case, lanes, error) = (1..lanes).find_map(first_failure).unwrap_or(failure);
        let mut report = format!("vmap differs from the simulator with {lanes} lanes");
        for ((path, axis), x) in paths.iter().zip(case).zip(self.arguments(case, lanes)) {
            let mapping =
                axis.map_or("not mapped".into(), |axis| format!("mapped over axis {axis}"));
            report += &format!("\n{path}, {mapping}:\n{x:?}");
        }
        bail!("{report}\n{error:#}")
    }

    fn arguments(&self, case: &Case, lanes: usize) -> Vec<Array> {
        let argument = |(x, axis): (&Array, &Option<i32>)| match *axis {
            Some(axis) => x.slice_axis(0, ..lanes).move_axis(0, axis),
            None => x.slice_axis(0, 0),
        };
        self.examples.leaves.iter().zip(case).map(argument).collect()
    }

    fn expected(&self, case: &Case, lanes: usize) -> Result<Flat> {
        let stacked = |(x, axis): (&Array, &Option<i32>)| {
            let all = x.slice_axis(0, ..lanes);
            if axis.is_some() { all } else { x.slice_axis(0, 0).broadcast_to(all.shape()) }
        };
        let leaves = self.examples.leaves.iter().zip(case).map(stacked).collect();
        simulate_flat(
            self.function,
            &[(self.name, lanes)],
            &Flat::new(self.examples.structure.clone(), leaves),
        )
    }

    fn one(&self, case: &Case, lanes: usize, expected: &Flat) -> Result<()> {
        let on_leaves = |leaves: Vec<Array>| -> Result<(Static<Structure>, Vec<Array>)> {
            let result =
                (self.function)(Flat::new(self.examples.structure.clone(), leaves.into()))?;
            Ok((Static(result.structure), result.leaves.into_vec()))
        };
        let mut batched = vmap(on_leaves).in_axes(case.clone()).axis_size(lanes);
        if let Some(name) = self.name {
            batched = batched.axis_name(name);
        }
        let (Static(structure), leaves) = batched.try_call(self.arguments(case, lanes))?;
        compare_trees(
            &Flat::new(structure, leaves.into()),
            expected,
            &(self.outline)(expected.clone()),
            self.tolerance,
        )
    }
}
