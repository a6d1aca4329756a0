//! Turns a `pmap`, and those nested in it on a grid, into the one graph that every device runs.
//!
//! The devices of a row all compute the outer body. A nested `pmap` has each take its own block,
//! and what it gives stays in blocks until something needs the whole. So nesting with no work
//! between the levels exchanges nothing.

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Collective, CompareOp, Movement, Pmap};
use traxis_primitives::{
    Atom, AxisLevel, Builder, Equation, Graph, NamedAxis, Primitive, Scalar, Source, Type, VarMap,
};

use crate::localize;
use crate::placement::substitute;

/// For each level of a grid, the axis of an array that is cut over it, if any.
pub type Cuts = Vec<Option<usize>>;

/// What each device of a grid computes.
#[derive(Hash)]
pub struct PerDevice {
    /// From blocks to blocks. Its collectives name axes of [`AxisLevel::Grid`].
    pub body: Graph,
    /// How each operand is cut.
    pub inputs: Vec<Cuts>,
    /// How each result is cut.
    pub outputs: Vec<Cuts>,
}

fn levels(pmap: &Pmap) -> Vec<NamedAxis> {
    let extents = [&[pmap.axis.size], &pmap.nested[..]].concat();
    let level = |(depth, &size): (usize, &usize)| NamedAxis {
        level: AxisLevel::Grid { stride: extents[depth + 1..].iter().product() },
        ..NamedAxis::new("", size)
    };
    extents.iter().enumerate().map(level).collect()
}

/// Builds what each device of `pmap` does if all hold the whole operands and want the whole results:
/// it takes its own blocks, and gathers those of the results. The collectives only move data.
pub fn on_replicas(builder: &mut Builder, pmap: &Pmap, operands: &[Atom]) -> Result<Vec<Atom>> {
    let (PerDevice { body, inputs, outputs }, levels) = (per_device(pmap)?, levels(pmap));
    let grid = Row(&levels);
    let blocks = operands.iter().zip(&inputs).map(|(&x, to)| grid.cut(builder, &grid.whole(x), to));
    let blocks = blocks.collect::<Result<Vec<_>>>()?;
    let results = builder.inline(&localize(&body)?, &blocks)?.into_iter().zip(outputs);
    results.map(|(atom, cuts)| grid.cut(builder, &Part { atom, cuts }, &grid.uncut())).collect()
}

/// What each device of `pmap` computes.
pub fn per_device(pmap: &Pmap) -> Result<PerDevice> {
    let levels = levels(pmap);
    let PerDevice { mut body, inputs, outputs } = Row(&levels[1..]).dissolve(&pmap.body, true)?;
    if pmap.axis.size > 1 {
        body = substitute(&body, &pmap.axis, &levels[..1])?;
    }
    let prefixed = |axes: &[Option<usize>], below: Vec<Cuts>| {
        axes.iter().zip(below).map(|(&axis, below)| [vec![axis], below].concat()).collect()
    };
    Ok(PerDevice {
        body,
        inputs: prefixed(&pmap.in_axes, inputs),
        outputs: prefixed(&pmap.out_axes, outputs),
    })
}

/// The part of a value that a device holds.
#[derive(Clone)]
struct Part {
    atom: Atom,
    cuts: Cuts,
}

/// The levels of a grid that are left for nested `pmap`s.
struct Row<'a>(&'a [NamedAxis]);

impl Row<'_> {
    fn uncut(&self) -> Cuts {
        vec![None; self.0.len()]
    }

    fn whole(&self, atom: impl Into<Atom>) -> Part {
        Part { atom: atom.into(), cuts: self.uncut() }
    }

    /// The levels that `cuts` divides an array over, each with the array's axis.
    fn divisions<'a>(
        &'a self,
        cuts: &'a Cuts,
    ) -> impl DoubleEndedIterator<Item = (&'a NamedAxis, usize)> {
        let cut = self.0.iter().zip(cuts).filter_map(|(level, axis)| Some((level, (*axis)?)));
        cut.filter(|(level, _)| level.size > 1)
    }

    /// `graph` without its nested `pmap`s. Its signature changes only if it `may_cut`.
    fn dissolve(&self, graph: &Graph, may_cut: bool) -> Result<PerDevice> {
        let nested = |equation: &Equation| match &equation.primitive {
            Primitive::Pmap(pmap) if pmap.devices.is_empty() => per_device(pmap).map(Some),
            _ => Ok(None),
        };
        let nested = graph.equations().iter().map(nested).collect::<Result<Vec<_>>>()?;

        // An input is cut if all of its uses cut it alike.
        let mut wanted: VarMap<Option<Cuts>> = VarMap::new(graph, None);
        for (equation, inner) in graph.equations().iter().zip(&nested).filter(|_| may_cut) {
            for (index, atom) in equation.inputs.iter().enumerate() {
                let Some(var) = atom.var() else { continue };
                let cuts = inner.as_ref().map(|inner| inner.inputs[index].clone());
                let agreed = cuts.filter(|cuts| wanted[var].as_ref().is_none_or(|x| x == cuts));
                wanted[var] = Some(agreed.unwrap_or_else(|| self.uncut()));
            }
        }
        let mut builder = Builder::new(Source::caller());
        let input = |&var| {
            let (cuts, mut ty): (Cuts, Type) =
                (wanted[var].take().unwrap_or_else(|| self.uncut()), graph[var].clone());
            self.divisions(&cuts).for_each(|(level, axis)| ty.shape[axis] /= level.size);
            Part { atom: builder.input(ty), cuts }
        };
        let inputs: Vec<Part> = graph.inputs().iter().map(input).collect();

        let mut nested = nested.into_iter();
        let rule = |builder: &mut Builder, equation: &Equation, operands: &[Part]| {
            let Some(inner) = nested.next().flatten() else {
                return self.apply(builder, &equation.primitive, operands);
            };
            let blocks = operands.iter().zip(&inner.inputs).map(|(x, to)| self.cut(builder, x, to));
            let blocks = blocks.collect::<Result<Vec<_>>>()?;
            let results = builder.inline(&inner.body, &blocks)?.into_iter().zip(inner.outputs);
            Ok(results.map(|(atom, cuts)| Part { atom, cuts }).collect())
        };
        let results = builder.translate(graph, &inputs, |x| self.whole(x), rule)?;
        let outputs: Vec<Cuts> =
            results.iter().map(|x| if may_cut { x.cuts.clone() } else { self.uncut() }).collect();
        let atoms = results.iter().zip(&outputs).map(|(x, to)| self.cut(&mut builder, x, to));
        let atoms = atoms.collect::<Result<Vec<_>>>()?;
        let inputs = inputs.into_iter().map(|x| x.cuts).collect();
        Ok(PerDevice { body: builder.finish(atoms), inputs, outputs })
    }

    /// A primitive of the outer body, which every device of the row computes.
    fn apply(&self, builder: &mut Builder, primitive: &Primitive, x: &[Part]) -> Result<Vec<Part>> {
        if let Primitive::Movement(Movement::Transpose { permutation }) = primitive {
            let moved = |axis: &Option<usize>| permutation.iter().position(|&a| Some(a) == *axis);
            let atom = builder.single(primitive.clone(), &[x[0].atom])?;
            return Ok(vec![Part { atom, cuts: x[0].cuts.iter().map(moved).collect() }]);
        }
        let operands = x.iter().map(|x| self.cut(builder, x, &self.uncut()));
        let mut operands = operands.collect::<Result<Vec<_>>>()?;
        let primitive = match primitive {
            Primitive::Pmap(_) => primitive.clone(),
            Primitive::Print(_) => {
                for level in self.0.iter().filter(|level| level.size > 1) {
                    let own = builder.single(Collective::AxisIndex(vec![level.clone()]), &[])?;
                    let is_first = builder.compare(CompareOp::Eq, own, Scalar::from(0).into())?;
                    operands[0] = builder.binary(BinaryOp::And, operands[0], is_first)?;
                }
                primitive.clone()
            }
            _ => primitive.map_graphs(|graph| Ok(self.dissolve(graph, false)?.body))?,
        };
        Ok(builder.apply(primitive, &operands)?.into_iter().map(|x| self.whole(x)).collect())
    }

    /// This device's block of the value that `part` belongs to, when it is cut as `to` says.
    fn cut(&self, builder: &mut Builder, part: &Part, to: &Cuts) -> Result<Atom> {
        let mut x = part.atom;
        if part.cuts == *to {
            return Ok(x);
        }
        for (level, axis) in self.divisions(&part.cuts).rev() {
            let mut shape = builder.type_of(x).shape;
            shape[axis] *= level.size;
            x = builder.single(Collective::AllGather(vec![level.clone()]), &[x])?;
            x = builder.move_axis(x, 0, axis)?;
            x = builder.reshape(x, &shape)?;
        }
        for (level, axis) in self.divisions(to) {
            let extents = [level.size, builder.type_of(x).shape[axis] / level.size];
            let own = builder.single(Collective::AxisIndex(vec![level.clone()]), &[])?;
            x = builder.split_axis(x, axis, &extents)?;
            x = builder.index_axis(x, axis, own)?;
        }
        Ok(x)
    }
}
