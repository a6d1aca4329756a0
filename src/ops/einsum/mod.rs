//! Einstein summation, as diagonals, sums and a sequence of `dot`s.

mod order;
mod subscripts;

use anyhow::Result;
use traxis_primitives::Positions;
use traxis_primitives::ops::{Dot, Movement, ReduceOp};

use super::contract::widened;
use super::{Axes, apply};
use crate::Array;
use crate::trace::attempt;
use order::{Labels, Network};
use subscripts::{Label, Subscripts};

/// Multiplies `operands` and sums, as NumPy's subscripts say.
///
/// Each operand has a letter for each axis, or `...` for several. Axes with the same letter go in
/// step: within an operand that is a diagonal, and between operands an extent of 1 broadcasts.
/// Whatever is not listed after `->` is summed over. With no `->`, the result has the axes of
/// `...` and then the letters that occur once, capitals first and in alphabetical order.
///
/// Up to eight operands are contracted in the order with the fewest multiplications, and more in
/// an order found greedily.
///
/// ```
/// # use traxis::prelude::*;
/// let x = Array::from([[1, 2], [3, 4]]);
/// assert_eq!(einsum("ij,jk->ik", [&x, &x]).to_vec::<i32>()?, [7, 10, 15, 22]);
/// assert_eq!(einsum("ii", [&x]).item::<i32>()?, 5);
/// assert_eq!(einsum("...i,...i", [&x, &x]).to_vec::<i32>()?, [5, 25]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn einsum(subscripts: &str, operands: impl IntoIterator<Item = impl Into<Array>>) -> Array {
    attempt(|| {
        let operands: Vec<Array> = operands.into_iter().map(Into::into).collect();
        let types = Array::types(&operands)?;
        let subscripts = Subscripts::parse(subscripts, &types)?;
        widened(operands, |operands| evaluate(&subscripts, operands))
    })
}

fn set(labels: &[Label]) -> Labels {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

fn evaluate(subscripts: &Subscripts, operands: Vec<Array>) -> Result<Array> {
    let Subscripts { inputs, output, extents } = subscripts;
    let term = |(array, labels): (Array, &Vec<Label>)| {
        Term { array, labels: labels.clone() }.distinct(extents)
    };
    let terms = operands.into_iter().zip(inputs).map(term).collect::<Result<Vec<_>>>()?;
    let sets = terms.iter().map(|term| set(&term.labels));
    let (_, shared) =
        sets.fold((set(output), 0), |(seen, shared), x| (seen | x, shared | seen & x));
    let mut terms =
        terms.into_iter().map(|term| term.summed(shared)).collect::<Result<Vec<_>>>()?;

    let inputs = terms.iter().map(|term| set(&term.labels)).collect();
    for step in (Network { inputs, output: set(output), extents }).order() {
        terms.push(contract(step.pair.map(|index| &terms[index]), step.kept, output)?);
    }
    let result = terms.last().expect("there is an operand");
    result.array.moved(Movement::Transpose { permutation: result.positions(output) })
}

/// An array with a label for each axis.
struct Term {
    array: Array,
    labels: Vec<Label>,
}

impl Term {
    /// The axes that have `labels`, which must all be here.
    fn positions(&self, labels: &[Label]) -> Positions {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    /// With the diagonal of each repeated label, and without the axes that broadcast.
    fn distinct(mut self, extents: &[usize]) -> Result<Self> {
        while let Some((first, second)) = self.repeat() {
            self.array = self.array.move_axis(second, -1).move_axis(first, -1).diagonal(0);
            self.labels.remove(second);
            self.labels[first..].rotate_left(1);
        }
        let axes = self.labels.into_iter().zip(self.array.ty()?.shape);
        let (labels, shape): (Vec<_>, Vec<_>) =
            axes.filter(|&(label, extent)| extent == extents[label]).unzip();
        Ok(Self { array: self.array.reshaped(&shape)?, labels })
    }

    /// Two axes with the same label.
    fn repeat(&self) -> Option<(usize, usize)> {
        let firsts = self.positions(&self.labels).into_iter().zip(0..);
        firsts.into_iter().find(|(first, axis)| first != axis)
    }

    /// Summed over all but the labels `kept`.
    fn summed(self, kept: Labels) -> Result<Self> {
        let (labels, summed): (Vec<_>, Vec<_>) =
            self.labels.iter().partition(|&label| kept >> label & 1 == 1);
        if summed.is_empty() {
            return Ok(self);
        }
        let axes = Axes::from(&self.positions(&summed)[..]);
        Ok(Self { array: self.array.reduced(ReduceOp::Sum, &axes)?, labels })
    }
}

/// The product of two terms, summed over all but `kept`. Its axes follow `output` where `dot`
/// leaves a choice, which often saves a transpose.
fn contract(mut pair: [&Term; 2], kept: Labels, output: &[Label]) -> Result<Term> {
    let shared = set(&pair[0].labels) & set(&pair[1].labels);
    let among = |term: &Term, labels: Labels| {
        term.labels.iter().copied().filter(|label| labels >> label & 1 == 1).collect::<Vec<_>>()
    };
    let place = |label: &Label| output.iter().position(|other| other == label);
    pair.sort_by_key(|term| among(term, !shared).first().and_then(place));
    let (mut batch, summed) = (among(pair[0], shared & kept), among(pair[0], shared & !kept));
    batch.sort_by_key(place);
    let dot = Dot {
        batch: pair.map(|term| term.positions(&batch)),
        contracting: pair.map(|term| term.positions(&summed)),
        names: Vec::new(),
    };
    let labels = [batch, among(pair[0], !shared), among(pair[1], !shared)].concat();
    Ok(Term { array: apply(dot, &pair.map(|term| term.array.clone()))?, labels })
}
