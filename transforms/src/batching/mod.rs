//! Batching: turns a graph for one lane into a graph for all lanes of a map.
//!
//! Each value of the new graph either has one extra axis, its *batch axis*, or is the same in
//! every lane. A rule takes such operands and builds such results, and never loops over lanes.
//! Rules run when an operand has a batch axis or the primitive names the map's axis or prints.

mod collective;
mod control;
mod custom;
mod dot;
mod indexing;
mod order;
mod reduce;
mod shape;

use std::fmt;

use anyhow::Result;
use traxis_primitives::ops::Pmap;
use traxis_primitives::{Atom, Builder, Graph, NamedAxis, Primitive, Source, Type};

/// A map over one axis of a graph's inputs and outputs.
pub struct Map<'a> {
    /// The map's axis. Collectives that name it are resolved; any other names stay.
    pub axis: &'a NamedAxis,
    /// For each input, where its batch axis lies, or `None` if all lanes share it.
    pub in_axes: &'a [Option<usize>],
    /// For each output, where its batch axis goes, or `None` if all lanes must agree on it.
    pub out_axes: &'a [Option<usize>],
    /// Where the user called the map.
    pub source: Source,
}

/// The error of an output that differs between lanes but was given no batch axis.
#[derive(Debug)]
pub struct VaryingResult {
    /// The position of that output.
    pub output: usize,
}

impl fmt::Display for VaryingResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "result {} differs between lanes", self.output)
    }
}

impl std::error::Error for VaryingResult {}

/// The graph that runs `body` in every lane of `map`.
pub fn vmap(body: &Graph, map: &Map<'_>) -> Result<Graph> {
    let outer = Batcher { builder: &mut Builder::new(map.source), axis: map.axis };
    let (graph, ()) = outer.nested(body, map.in_axes, |batcher, results| {
        let place = |(output, (result, axis)): (usize, (Batched, &Option<usize>))| match *axis {
            Some(axis) => batcher.place(result, axis),
            None if result.axis.is_none() => Ok(result.value),
            None => Err(VaryingResult { output }.into()),
        };
        Ok((
            results.into_iter().zip(map.out_axes).enumerate().map(place).collect::<Result<_>>()?,
            (),
        ))
    })?;
    Ok(graph.with_captures(body.captures()))
}

/// A value of all lanes at once.
#[derive(Clone, Copy)]
struct Batched {
    value: Atom,
    /// The batch axis, or `None` if every lane has the same value.
    axis: Option<usize>,
}

impl Batched {
    fn shared(value: impl Into<Atom>) -> Self {
        Self { value: value.into(), axis: None }
    }

    fn along(axis: usize, value: Atom) -> Self {
        Self { value, axis: Some(axis) }
    }
}

/// Where a lane's axis `position` lies once a batch axis stands at `batch_axis`.
fn shifted(position: usize, batch_axis: usize) -> usize {
    position + usize::from(position >= batch_axis)
}

/// What every rule works with: the graph being built and the map's axis.
struct Batcher<'a> {
    builder: &'a mut Builder,
    axis: &'a NamedAxis,
}

impl Batcher<'_> {
    /// Adds an input for each of `body`, with a batch axis where `axes` says.
    fn inputs(&mut self, body: &Graph, axes: &[Option<usize>]) -> Vec<Batched> {
        let input = |(ty, &axis): (Type, &Option<usize>)| {
            let ty = axis.map_or(ty.clone(), |axis| ty.with_axis(axis, self.axis.size));
            Batched { value: self.builder.input(ty), axis }
        };
        body.input_types().into_iter().zip(axes).map(input).collect()
    }

    /// Builds `graph` for all lanes.
    fn inline(&mut self, graph: &Graph, inputs: &[Batched]) -> Result<Vec<Batched>> {
        let axis = self.axis;
        self.builder.translate(graph, inputs, Batched::shared, |builder, equation, operands| {
            Batcher { builder, axis }.apply(&equation.primitive, operands)
        })
    }

    /// The table of rules.
    fn apply(&mut self, primitive: &Primitive, operands: &[Batched]) -> Result<Vec<Batched>> {
        let is_shared = operands.iter().all(|x| x.axis.is_none());
        if is_shared && !primitive.uses_axis(self.axis) && !primitive.has_effects() {
            let results = self.builder.apply(primitive.clone(), &values(operands))?;
            return Ok(results.into_iter().map(Batched::shared).collect());
        }
        Ok(match primitive {
            Primitive::Elementwise(op) => vec![self.elementwise(*op, operands)?],
            Primitive::Movement(op) => vec![self.movement(op, operands[0])?],
            Primitive::Iota { .. } | Primitive::Constant(_) => {
                unreachable!("these have no operand and name no axis")
            }
            Primitive::Reduce(op) => vec![self.reduce(op, operands[0])?],
            Primitive::Dot(op) => vec![self.dot(op, operands)?],
            Primitive::Order(op) => self.order(op, operands)?,
            Primitive::Collective(op) => vec![self.collective(op, operands)?],
            Primitive::Assemble(op) => vec![self.assemble(op, operands)?],
            Primitive::Gather(op) => vec![self.gather(op, operands)?],
            Primitive::Scatter(op) => vec![self.scatter(op, operands)?],
            Primitive::Fold(op) => self.fold(op, operands)?,
            Primitive::Cumulative(op) => vec![self.cumulative(*op, operands[0])?],
            Primitive::Cond(op) => self.cond(op, operands)?,
            Primitive::While(op) => self.repeat(op, operands)?,
            Primitive::Scan(op) => self.scan(op, operands)?,
            Primitive::Print(op) => self.print(op, operands)?,
            Primitive::Custom(op) => self.custom(op, operands)?,
            Primitive::Pmap(op) => self.pmap(op, operands)?,
        })
    }

    /// The type that one lane sees.
    fn lane_type(&self, x: Batched) -> Type {
        let ty = self.builder.type_of(x.value);
        x.axis.map_or(ty.clone(), |axis| ty.without_axis(axis))
    }

    /// The value of `x` with a batch axis at `position`.
    fn place(&mut self, x: Batched, position: usize) -> Result<Atom> {
        match x.axis {
            Some(axis) => self.builder.move_axis(x.value, axis, position),
            None => self.builder.insert_axis(x.value, position, self.axis.size),
        }
    }

    /// The value of `x` with a first axis for the lanes, of extent 1 if they share it.
    fn lead(&mut self, x: Batched) -> Result<Atom> {
        if x.axis.is_some() { self.place(x, 0) } else { self.builder.insert_axis(x.value, 0, 1) }
    }

    /// The values of `operands`, all with a batch axis where the first that has one has it.
    fn align(&mut self, operands: &[Batched]) -> Result<(usize, Vec<Atom>)> {
        let batch_axis = operands.iter().find_map(|x| x.axis).unwrap_or(0);
        Ok((
            batch_axis,
            operands.iter().map(|&x| self.place(x, batch_axis)).collect::<Result<_>>()?,
        ))
    }

    /// `graph` for all lanes as a graph of its own, whose outputs `finish` makes from its results.
    fn nested<T>(
        &self,
        graph: &Graph,
        in_axes: &[Option<usize>],
        finish: impl FnOnce(&mut Batcher<'_>, Vec<Batched>) -> Result<(Vec<Atom>, T)>,
    ) -> Result<(Graph, T)> {
        let mut builder = Builder::new(self.builder.source);
        let mut inner = Batcher { builder: &mut builder, axis: self.axis };
        let inputs = inner.inputs(graph, in_axes);
        let results = inner.inline(graph, &inputs)?;
        let (outputs, more) = finish(&mut inner, results)?;
        Ok((builder.finish(outputs), more))
    }

    /// Each device runs the batched body, on blocks that keep their batch axis whole.
    fn pmap(&mut self, pmap: &Pmap, operands: &[Batched]) -> Result<Vec<Batched>> {
        let in_axes: Vec<_> = operands.iter().map(|x| x.axis).collect();
        let (body, results) =
            self.nested(&pmap.body, &in_axes, |_, results| Ok((values(&results), results)))?;
        let shift = |cut: &[Option<usize>], values: &[Batched]| {
            let shift = |(cut, x): (&Option<usize>, &Batched)| {
                cut.map(|cut| x.axis.map_or(cut, |batch_axis| shifted(cut, batch_axis)))
            };
            cut.iter().zip(values).map(shift).collect()
        };
        let batched = Pmap {
            in_axes: shift(&pmap.in_axes, operands),
            out_axes: shift(&pmap.out_axes, &results),
            ..pmap.with_body(body)
        };
        let outputs = self.builder.apply(batched, &values(operands))?;
        Ok(outputs.into_iter().zip(results).map(|(value, x)| Batched { value, ..x }).collect())
    }
}

fn values(batched: &[Batched]) -> Vec<Atom> {
    batched.iter().map(|x| x.value).collect()
}
