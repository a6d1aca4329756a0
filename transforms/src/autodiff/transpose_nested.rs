//! The transposes of primitives with nested graphs: the same primitive around transposed graphs.

use anyhow::Result;
use traxis_primitives::ops::{Collective, CompareOp, Cond, Custom, CustomRule, Pmap, Scan};
use traxis_primitives::{Atom, Builder, Graph, Positions, Scalar, Type};

use super::arrays::masked;
use super::transpose::{Call, Operand, backward, split_and_backward};
use super::transpose_arrays::{psum, sum_to};
use super::{Tangent, instantiate, merge, partition};
use crate::dead_code::select;

fn presence(tangents: &[Tangent]) -> Vec<bool> {
    tangents.iter().map(Option::is_some).collect()
}

/// The values among `atoms`.
fn present(atoms: &[Option<Atom>]) -> Vec<Atom> {
    atoms.iter().flatten().copied().collect()
}

/// `values` at the places that `marks` marks.
fn spread(marks: &[bool], values: impl IntoIterator<Item = Atom>) -> Vec<Tangent> {
    merge(marks, std::iter::repeat(None), values.into_iter().map(Some))
}

/// The graph from the known inputs of `graph` and the cotangents in `seeds` to those of its linear
/// inputs.
fn transposed(
    builder: &Builder,
    graph: &Graph,
    are_linear: &[bool],
    seeds: &[Tangent],
) -> Result<Graph> {
    let ((known, linear), are_seeded) =
        (partition(&graph.input_types(), are_linear), presence(seeds));
    builder.nested(
        [&known[..], &select(&graph.output_types(), &are_seeded)].concat(),
        |builder, x| {
            let operands = merge(
                are_linear,
                x.iter().map(|&x| Operand::Known(x)),
                std::iter::repeat(Operand::Linear(None)),
            );
            let cotangents = split_and_backward(
                builder,
                graph,
                &operands,
                &spread(&are_seeded, x[known.len()..].to_vec()),
            )?;
            cotangents.into_iter().zip(&linear).map(|(x, ty)| instantiate(builder, x, ty)).collect()
        },
    )
}

pub(super) fn cond(
    builder: &mut Builder,
    cond: &Cond,
    call: &Call<'_>,
    seeds: &[Tangent],
) -> Result<Vec<Tangent>> {
    let are_linear = call.are_linear();
    if are_linear[0] {
        return call.not_linear();
    }
    let branches = cond
        .branches
        .iter()
        .map(|branch| transposed(builder, branch, &are_linear[1..], seeds))
        .collect::<Result<_>>()?;
    let results = builder.apply(
        Cond { lanes: cond.lanes.clone(), branches },
        &[present(&call.known), present(seeds)].concat(),
    )?;
    // An operand that lanes share gets the sum of their cotangents.
    let summed = |(x, ty): (Atom, Type)| {
        sum_to(builder, x, &ty.shape, &(0..ty.rank()).collect::<Positions>())
    };
    let results = results
        .into_iter()
        .zip(select(&call.types, &are_linear))
        .map(summed)
        .collect::<Result<Vec<_>>>()?;
    Ok(spread(&are_linear, results))
}

/// A result that all devices agree on is the first device's, and an operand that all are given
/// gets the sum of their cotangents. That makes this the true transpose.
pub(super) fn pmap(
    builder: &mut Builder,
    pmap: &Pmap,
    call: &Call<'_>,
    seeds: &[Tangent],
) -> Result<Vec<Tangent>> {
    let (are_linear, names) =
        (call.are_linear(), Vec::from_iter((pmap.axis.size > 1).then(|| pmap.axis.clone())));
    let (known_axes, out_axes) = partition(&pmap.in_axes, &are_linear);
    let (local, in_axes) = (
        transposed(builder, &pmap.body, &are_linear, seeds)?,
        [&known_axes[..], &select(&pmap.out_axes, &presence(seeds))].concat(),
    );
    let body = builder.nested(local.input_types(), |builder, inputs| {
        let mut inputs = inputs.to_vec();
        for (seed, _) in inputs
            .iter_mut()
            .zip(&in_axes)
            .skip(known_axes.len())
            .filter(|(_, axis)| axis.is_none() && !names.is_empty())
        {
            let device = builder.single(Collective::AxisIndex(names.clone()), &[])?;
            let is_first = builder.compare(CompareOp::Eq, device, Scalar::from(0).into())?;
            *seed = masked(builder, is_first, *seed)?;
        }
        let results = builder.inline(&local, &inputs)?.into_iter().zip(&out_axes);
        results
            .map(|(x, axis)| if axis.is_none() { psum(builder, x, &names) } else { Ok(x) })
            .collect()
    })?;
    let results = builder.apply(
        Pmap { in_axes, out_axes, ..pmap.with_body(body) },
        &[present(&call.known), present(seeds)].concat(),
    )?;
    Ok(spread(&are_linear, results))
}

pub(super) fn custom(
    builder: &mut Builder,
    custom: &Custom,
    call: &Call<'_>,
    seeds: &[Tangent],
) -> Result<Vec<Tangent>> {
    if let CustomRule::Adjoint(residuals) = custom.rule {
        let types = custom.body.input_types();
        let seeds = seeds
            .iter()
            .zip(&types[residuals..])
            .map(|(&seed, ty)| instantiate(builder, seed, ty))
            .collect::<Result<Vec<_>>>()?;
        let cotangents =
            builder.inline(&custom.body, &[present(&call.known[..residuals]), seeds].concat())?;
        return Ok(vec![None; residuals]
            .into_iter()
            .chain(cotangents.into_iter().map(Some))
            .collect());
    }
    let body = transposed(builder, &custom.body, &call.are_linear(), seeds)?;
    let results = builder.apply(
        Custom { body, rule: custom.rule.clone() },
        &[present(&call.known), present(seeds)].concat(),
    )?;
    Ok(spread(&call.are_linear(), results))
}

/// The same turns in the opposite order. The state's cotangent is the state, together with a sum
/// for each constant; those of the outputs are inputs, and those of the inputs are outputs.
pub(super) fn scan(
    builder: &mut Builder,
    scan: &Scan,
    call: &Call<'_>,
    seeds: &[Tangent],
) -> Result<Vec<Tangent>> {
    let (carries, inputs, mut are_linear) =
        (scan.carries(), scan.constants + scan.carries(), call.are_linear());
    // Splitting left no known state here, though some may start as a known zero.
    are_linear[scan.constants..inputs].fill(true);
    let (types, are_seeded) = (scan.body.input_types(), presence(&seeds[carries..]));
    let (constant_types, state_types) = partition(&types[..inputs], &are_linear[..inputs]);
    let (known_types, linear_types) = partition(&types[inputs..], &are_linear[inputs..]);
    let (seed_types, sums) =
        (select(&scan.body.output_types()[carries..], &are_seeded), state_types.len() - carries);

    let body = builder.nested(
        [&constant_types[..], &state_types, &known_types, &seed_types].concat(),
        |builder, x| {
            let (constants, x) = x.split_at(constant_types.len());
            let (state, x) = x.split_at(state_types.len());
            let (slices, output_seeds) = x.split_at(known_types.len());
            let known = constants.iter().chain(slices).map(|&x| Operand::Known(x));
            let linear = state[..sums]
                .iter()
                .map(|&sum| Some(sum))
                .chain(std::iter::repeat(None))
                .map(Operand::Linear);
            let seeds: Vec<Tangent> = state[sums..]
                .iter()
                .map(|&x| Some(x))
                .chain(spread(&are_seeded, output_seeds.to_vec()))
                .collect();
            let cotangents =
                backward(builder, &scan.body, &merge(&are_linear, known, linear), &seeds)?;
            cotangents
                .into_iter()
                .zip(state_types.iter().chain(&linear_types))
                .map(|(x, ty)| instantiate(builder, x, ty))
                .collect()
        },
    )?;
    let initial =
        std::iter::repeat_n(None, sums).chain(seeds[..carries].iter().copied()).zip(&state_types);
    let initial =
        initial.map(|(seed, ty)| instantiate(builder, seed, ty)).collect::<Result<Vec<_>>>()?;
    let (known_axes, out_axes) = partition(&scan.in_axes, &are_linear[inputs..]);
    let in_axes = [known_axes, select(&scan.out_axes, &are_seeded)].concat();
    let reversed = Scan {
        length: scan.length,
        reverse: !scan.reverse,
        constants: constant_types.len(),
        in_axes,
        out_axes,
        body,
    };
    let operands = [
        present(&call.known[..scan.constants]),
        initial,
        present(&call.known[inputs..]),
        present(&seeds[carries..]),
    ]
    .concat();
    Ok(spread(&are_linear, builder.apply(reversed, &operands)?))
}
