//! A map that runs a few lanes at a time, to bound its memory.

use anyhow::{Result, bail, ensure};
use traxis_primitives::ops::{Assemble, Collective, Scan, Span};
use traxis_primitives::{
    Atom, Builder, DType, Equation, Graph, NamedAxis, Primitive, Source, Type,
};

use crate::{Map, vmap};

/// `graph` with each `axis_index` replaced by an extra leading input, and those primitives.
///
/// An index is not a communication, so it may be used where a collective may not: in a branch that
/// only some lanes take, or in a chunk.
pub fn lift_axis_indices(graph: &Graph) -> Result<(Graph, Vec<Primitive>)> {
    let is_index = |primitive: &&Primitive| {
        matches!(primitive, Primitive::Collective(Collective::AxisIndex(_)))
    };
    let mut lifted: Vec<Primitive> = Vec::new();
    for primitive in graph.equations().iter().map(|equation| &equation.primitive).filter(is_index) {
        lifted.extend((!lifted.contains(primitive)).then(|| primitive.clone()));
    }
    let types = lifted.iter().map(|_| Type::scalar(DType::I32)).chain(graph.input_types());
    let graph = Builder::new(Source::caller()).nested(types, |builder, inputs| {
        builder.rewrite(graph, &inputs[lifted.len()..], |builder, equation, operands| match lifted
            .iter()
            .position(|primitive| *primitive == equation.primitive)
        {
            Some(input) => Ok(inputs[input..=input].into()),
            None => builder.apply(equation.primitive.clone(), operands),
        })
    })?;
    Ok((graph, lifted))
}

/// Like [`vmap`], as a loop over chunks of `chunk` lanes and one call for those left over.
pub fn vmap_in_chunks(body: &Graph, map: &Map<'_>, chunk: usize) -> Result<Graph> {
    ensure!(chunk > 0, "a chunk needs at least one lane");
    let (whole, size) = (vmap(body, map)?, map.axis.size);
    let (lane, indices) = lift_axis_indices(body)?;
    if let Some(collective) =
        lane.find(&|equation: &Equation| equation.primitive.named_axes().contains(&map.axis))
    {
        let (name, axis) = (collective.primitive.name(), map.axis);
        bail!(collective.source.blame(anyhow::anyhow!(
            "{name} over {axis} needs all lanes at once; remove `chunk`, or reduce the map's result"
        )));
    }
    if chunk >= size {
        return Ok(whole);
    }
    let graph = Builder::new(map.source).nested(whole.input_types(), |builder, inputs| {
        let all_indices = builder.nested([], |builder, _| {
            indices.iter().map(|index| builder.single(index.clone(), &[])).collect()
        })?;
        let first = vec![Some(0); indices.len()];
        let all_indices = vmap(&all_indices, &Map { in_axes: &[], out_axes: &first, ..*map })?;
        let operands = [&builder.inline(&all_indices, &[])?, inputs].concat();
        let chunks = Chunks {
            lane: &lane,
            map: Map { in_axes: &[&first, map.in_axes].concat(), ..*map },
            operands: &operands,
        };
        let (mut results, rest) = (chunks.run(builder, 0, size / chunk, chunk)?, size % chunk);
        if rest > 0 {
            let last = chunks.run(builder, size - rest, 1, rest)?;
            for ((result, last), axis) in results.iter_mut().zip(last).zip(map.out_axes) {
                *result = axis.map_or(Ok(last), |axis| {
                    builder.single(Assemble::Concatenate(axis), &[*result, last])
                })?;
            }
        }
        Ok(results)
    })?;
    Ok(graph.with_captures(body.captures()))
}

struct Chunks<'a> {
    lane: &'a Graph,
    map: Map<'a>,
    operands: &'a [Atom],
}

impl Chunks<'_> {
    /// The results for `count` chunks of `size` lanes, starting from lane `start`.
    fn run(
        &self,
        builder: &mut Builder,
        start: usize,
        count: usize,
        size: usize,
    ) -> Result<Vec<Atom>> {
        let Map { in_axes, out_axes, .. } = self.map;
        let batched = vmap(self.lane, &Map { axis: &NamedAxis::new("", size), ..self.map })?;
        // A scan takes the operands that it slices last.
        let mut order: Vec<usize> = (0..in_axes.len()).collect();
        order.sort_by_key(|&input| in_axes[input].is_some());
        let types = batched.input_types();
        let body = builder.nested(
            order.iter().map(|&input| types[input].clone()),
            |builder, inputs| {
                let mut arguments = inputs.to_vec();
                order.iter().zip(inputs).for_each(|(&input, &x)| arguments[input] = x);
                builder.inline(&batched, &arguments)
            },
        )?;
        let operand = |&input: &usize| {
            let Some(axis) = in_axes[input] else { return Ok(self.operands[input]) };
            let part =
                builder.slice_axis(self.operands[input], axis, Span::new(start, count * size))?;
            builder.split_axis(part, axis, &[count, size])
        };
        let operands = order.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let sliced: Vec<usize> = order.iter().filter_map(|&input| in_axes[input]).collect();
        let stacked = out_axes.iter().map(|axis| axis.unwrap_or(0)).collect();
        let scan = Scan {
            length: count,
            reverse: false,
            constants: order.len() - sliced.len(),
            in_axes: sliced,
            out_axes: stacked,
            body,
        };
        let stacks = builder.apply(scan, &operands)?;
        let result = |((stack, axis), mut ty): ((Atom, &Option<usize>), Type)| {
            let stack = if axis.is_some() {
                stack
            } else {
                builder.slice_axis(stack, 0, Span::new(0, 1))?
            };
            axis.iter().for_each(|&axis| ty.shape[axis] *= count);
            builder.reshape(stack, &ty.shape)
        };
        stacks.into_iter().zip(out_axes).zip(batched.output_types()).map(result).collect()
    }
}
