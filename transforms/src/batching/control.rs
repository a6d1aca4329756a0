//! The batching rules of primitives with nested graphs or effects.
//!
//! If the map's lanes agree on a predicate, the nested graphs are batched. If they do not, the
//! graphs stay as they are and the equation gains an axis of lanes.

use anyhow::{Result, bail};
use traxis_primitives::ops::{Cond, Print, Scan, While};
use traxis_primitives::{Atom, Graph, Primitive, Shape};

use super::{Batched, Batcher, shifted, values};
use crate::dead_code::in_any;

/// The batch axis of each of a list of values.
type BatchAxes = Vec<Option<usize>>;

pub(super) fn at_front(are_batched: &[bool]) -> BatchAxes {
    are_batched.iter().map(|is_batched| is_batched.then_some(0)).collect()
}

impl Batcher<'_> {
    /// `graph` for all lanes, and the batch axis of each result. Results that have one get it
    /// first, and so do those that `force` marks.
    pub(super) fn graph(
        &self,
        graph: &Graph,
        in_axes: &[Option<usize>],
        force: &[bool],
    ) -> Result<(Graph, Vec<bool>)> {
        self.nested(graph, in_axes, |batcher, results| {
            let is_batched =
                |(index, x): (usize, &Batched)| x.axis.is_some() || force.get(index) == Some(&true);
            let are_batched: Vec<bool> = results.iter().enumerate().map(is_batched).collect();
            Ok((batcher.place_all(&results, &are_batched, 0)?, are_batched))
        })
    }

    /// The body of a loop for all lanes. A part of the state is batched if it ever becomes so,
    /// which `state` is updated to say. `inputs` gives the other operands' axes around it.
    fn body(
        &self,
        body: &Graph,
        state: &mut Vec<bool>,
        inputs: [&[Option<usize>]; 2],
    ) -> Result<(Graph, Vec<bool>)> {
        loop {
            let (graph, are_batched) =
                self.graph(body, &[inputs[0], &at_front(state), inputs[1]].concat(), state)?;
            if are_batched.starts_with(state) {
                return Ok((graph, are_batched));
            }
            *state = are_batched[..state.len()].to_vec();
        }
    }

    /// The values of `all`, with a batch axis at `position` on those that are marked.
    pub(super) fn place_all(
        &mut self,
        all: &[Batched],
        are_batched: &[bool],
        position: usize,
    ) -> Result<Vec<Atom>> {
        all.iter()
            .zip(are_batched)
            .map(|(&x, &is_batched)| if is_batched { self.place(x, position) } else { Ok(x.value) })
            .collect()
    }

    /// `operands` with no batch axis among an equation's `lanes`, and the axes as its graphs see them.
    fn behind(&mut self, operands: &[Batched], lanes: usize) -> Result<(Vec<Atom>, BatchAxes)> {
        let each = |&x: &Batched| match x.axis {
            Some(axis) => Ok((self.place(x, axis.max(lanes))?, Some(axis.saturating_sub(lanes)))),
            None => Ok((x.value, None)),
        };
        operands.iter().map(each).collect()
    }

    pub(super) fn results(
        &mut self,
        primitive: impl Into<Primitive>,
        operands: &[Atom],
        are_batched: &[bool],
        axis: usize,
    ) -> Result<Vec<Batched>> {
        let results = self.builder.apply(primitive, operands)?.into_iter().zip(are_batched);
        Ok(results
            .map(|(value, is_batched)| Batched { value, axis: is_batched.then_some(axis) })
            .collect())
    }

    /// Applies `primitive`, which has the map's lanes as its first. Operands marked in `own` get a
    /// value for each lane even if they have none.
    fn lane_by_lane(
        &mut self,
        primitive: Primitive,
        operands: &[Batched],
        own: impl Fn(usize) -> bool,
    ) -> Result<Vec<Batched>> {
        let names_axis = |equation: &traxis_primitives::Equation| {
            equation.primitive.named_axes().contains(&self.axis)
        };
        if let Some(collective) =
            primitive.graphs().iter().find_map(|graph| graph.find(&names_axis))
        {
            let (name, flow, axis) = (collective.primitive.name(), primitive.name(), self.axis);
            bail!(collective.source.blame(anyhow::anyhow!(
                "{name} over {axis} is inside a `{flow}` whose predicate differs between those lanes; \
                 move it outside, or make the predicate the same in all of them with `pmax`"
            )));
        }
        let lead = |(index, &x): (usize, &Batched)| {
            if own(index) { self.place(x, 0) } else { self.lead(x) }
        };
        let operands = operands.iter().enumerate().map(lead).collect::<Result<Vec<_>>>()?;
        Ok(self
            .builder
            .apply(primitive, &operands)?
            .into_iter()
            .map(|value| Batched::along(0, value))
            .collect())
    }

    fn more_lanes(&self, lanes: &Shape) -> Shape {
        [self.axis.size].iter().chain(lanes).copied().collect()
    }

    pub(super) fn cond(&mut self, cond: &Cond, operands: &[Batched]) -> Result<Vec<Batched>> {
        if operands[0].axis.is_some() {
            let wider =
                Cond { lanes: self.more_lanes(&cond.lanes), branches: cond.branches.clone() };
            return self.lane_by_lane(wider.into(), operands, |index| index == 0);
        }
        let (arguments, in_axes) = self.behind(operands, cond.lanes.len())?;
        // Each branch is batched once, or nested ones would take exponential time.
        let own = cond.branches.iter().map(|branch| self.graph(branch, &in_axes[1..], &[]));
        let own = own.collect::<Result<Vec<_>>>()?;
        let are_batched = in_any(own.iter().map(|(_, marks)| marks));
        let branches = own.iter().map(|(graph, marks)| {
            self.builder.nested(graph.input_types(), |builder, inputs| {
                let results = builder.inline(graph, inputs)?.into_iter().zip(at_front(marks));
                let results = Vec::from_iter(results.map(|(value, axis)| Batched { value, axis }));
                Batcher { builder, axis: self.axis }.place_all(&results, &are_batched, 0)
            })
        });
        let batched =
            Cond { lanes: cond.lanes.clone(), branches: branches.collect::<Result<_>>()? };
        self.results(batched, &arguments, &are_batched, cond.lanes.len())
    }

    pub(super) fn repeat(&mut self, repeat: &While, operands: &[Batched]) -> Result<Vec<Batched>> {
        let ((constants, state), lanes) = (operands.split_at(repeat.constants), repeat.lanes.len());
        let in_axes: BatchAxes =
            constants.iter().map(|x| x.axis.map(|axis| axis.saturating_sub(lanes))).collect();
        let mut are_batched = state.iter().map(|x| x.axis.is_some()).collect();
        let (body, _) = self.body(&repeat.body, &mut are_batched, [&in_axes, &[]])?;
        let (condition, varies) =
            self.graph(&repeat.condition, &[in_axes, at_front(&are_batched)].concat(), &[])?;
        if varies[0] {
            let wider = While { lanes: self.more_lanes(&repeat.lanes), ..repeat.clone() };
            return self.lane_by_lane(wider.into(), operands, |index| index >= repeat.constants);
        }
        let arguments =
            [self.behind(constants, lanes)?.0, self.place_all(state, &are_batched, lanes)?]
                .concat();
        self.results(
            While { lanes: repeat.lanes.clone(), condition, body, ..*repeat },
            &arguments,
            &are_batched,
            lanes,
        )
    }

    /// Constants and inputs stay where they are; the state and the outputs have their lanes first.
    pub(super) fn scan(&mut self, scan: &Scan, operands: &[Batched]) -> Result<Vec<Batched>> {
        let (constants, rest) = operands.split_at(scan.constants);
        let (state, inputs) = rest.split_at(scan.carries());
        let sliced = |(x, &axis): (&Batched, &usize)| match x.axis {
            Some(batch_axis) => {
                (shifted(axis, batch_axis), Some(batch_axis - usize::from(batch_axis > axis)))
            }
            None => (axis, None),
        };
        let (in_axes, slice_axes): (Vec<usize>, BatchAxes) =
            inputs.iter().zip(&scan.in_axes).map(sliced).unzip();
        let constant_axes: BatchAxes = constants.iter().map(|x| x.axis).collect();
        let mut in_state = state.iter().map(|x| x.axis.is_some()).collect();
        let (body, are_batched) =
            self.body(&scan.body, &mut in_state, [&constant_axes, &slice_axes])?;
        let stacked = scan.out_axes.iter().zip(&are_batched[state.len()..]);
        let out_axes = stacked.map(|(axis, &is_batched)| axis + usize::from(is_batched)).collect();
        let arguments =
            [values(constants), self.place_all(state, &in_state, 0)?, values(inputs)].concat();
        self.results(Scan { in_axes, out_axes, body, ..*scan }, &arguments, &are_batched, 0)
    }

    /// Every lane prints, even if all print the same.
    pub(super) fn print(&mut self, print: &Print, operands: &[Batched]) -> Result<Vec<Batched>> {
        self.lane_by_lane(
            Print { lanes: self.more_lanes(&print.lanes), ..print.clone() }.into(),
            operands,
            |_| false,
        )
    }
}
