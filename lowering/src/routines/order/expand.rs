//! Rewrites every sort and top-k into fusable work around the forms that routines take.
//!
//! Those forms have two axes. They are the sort of one array of words, the argsort of
//! one, and the argsort by a comparator. Other operands follow the indices by a gather, which
//! costs nothing if its result goes unused.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use traxis_primitives::ops::{
    BinaryOp, CompareOp, Coordinate, Elementwise, Extreme, Gather, Order, ReduceOp, Sort, SortBy,
    Span, TopK, UnaryOp,
};
use traxis_primitives::{Atom, Builder, DType, Graph, Primitive, Scalar, Type};
use traxis_transforms::{break_sort_ties, extract_sort_keys};

use super::NETWORK;
use crate::target::Target;

/// Top-k first narrows a row to its best blocks if they can be this long.
const MIN_BLOCK: usize = 16;

/// `graph` with its comparators in the form that suits `target`.
pub(crate) fn prepare<'a>(graph: &'a Graph, target: &Target) -> Result<Cow<'a, Graph>> {
    let compares = |primitive: &Primitive| matches!(primitive, Primitive::Order(order) if order.comparator().is_some());
    if graph.find(&|equation| compares(&equation.primitive)).is_none() {
        return Ok(Cow::Borrowed(graph));
    }
    // A GPU sorts by networks, which are unstable. They break ties among keys themselves.
    let is_unstable =
        |sort: &Sort| matches!((target, &sort.by), (Target::Gpu(_), SortBy::Comparator(_)));
    break_sort_ties(&extract_sort_keys(graph)?, is_unstable).map(Cow::Owned)
}

/// What stands for `order`, or `None` if a routine takes it as it is.
pub(crate) fn expand(
    builder: &mut Builder,
    order: &Order,
    operands: &[Atom],
    target: &Target,
) -> Result<Option<Vec<Atom>>> {
    let (ty, axis) = (builder.type_of(operands[0]), order.axis());
    let (length, outer) = (ty.shape[axis], ty.shape[..axis].iter().product::<usize>());
    let is_trivial = length <= 1 || ty.size() == 0;
    let is_word = operands.len() == 1 && ty.dtype == word_dtype(ty.dtype, target);
    let has_network = matches!(target, Target::Cpu) && length <= NETWORK;
    // Short columns stay in place, since the CPU sorts neighbouring ones in the lanes of a vector.
    let place = usize::from(!(has_network && outer == 1 && ty.size() > length));
    let mut rows = Rows { builder, axis, length, target };
    Ok(Some(match order {
        Order::Sort(_) if is_trivial => operands.to_vec(),
        Order::Argsort(_, count) if is_trivial || *count == 0 => {
            vec![rows.iota(operands[0], *count)?]
        }
        Order::TopK(top) => rows.top_k(operands[0], top.k)?.into(),
        Order::Sort(Sort { by: SortBy::Keys(_), .. }) if !is_word && is_whole(&ty, operands) => {
            let word = rows.word(operands[0])?;
            let sorted = rows.builder.single(order.clone(), &[word])?;
            vec![rows.builder.convert(sorted, ty.dtype)?]
        }
        Order::Sort(sort) if !is_word || order.comparator().is_some() => {
            let indices = rows.argsort(sort, operands, length)?;
            operands.iter().map(|&x| rows.take(x, indices)).collect::<Result<_>>()?
        }
        Order::Argsort(sort @ Sort { by: SortBy::Keys(_), .. }, count) if !is_word => {
            vec![rows.argsort(sort, operands, *count)?]
        }
        _ if ty.rank() == 2 && axis == place => return Ok(None),
        _ => vec![rows.in_matrix(order, operands, place)?],
    }))
}

/// Whether the operands are one array of integers or bool, whose ties cannot be told apart.
fn is_whole(ty: &Type, operands: &[Atom]) -> bool {
    operands.len() == 1 && !ty.dtype.is_float()
}

/// The type of the words that stand for keys of `dtype`. On a GPU, narrow ones have fewer digits.
fn word_dtype(dtype: DType, target: &Target) -> DType {
    let is_narrow = matches!(target, Target::Cpu) && dtype.size() < 4;
    let word = if is_narrow { DType::U32 } else { dtype.unsigned() };
    if dtype.is_signed() { word.signed() } else { word }
}

/// Builds operations on rows of `length` along `axis`.
struct Rows<'a> {
    builder: &'a mut Builder,
    axis: usize,
    length: usize,
    target: &'a Target,
}

impl Rows<'_> {
    /// `0..count` for each row of `x`.
    fn iota(&mut self, x: Atom, count: usize) -> Result<Atom> {
        let mut shape = self.builder.type_of(x).shape;
        shape[self.axis] = count;
        self.builder.iota(DType::I32, &shape, self.axis)
    }

    /// The elements of each row of `x` at that row's `indices`.
    fn take(&mut self, x: Atom, indices: Atom) -> Result<Atom> {
        let space = self.builder.type_of(indices).shape;
        let mut coordinates: Vec<_> = (0..space.len()).map(Coordinate::Along).collect();
        coordinates[self.axis] = Coordinate::Index;
        self.builder.single(Gather { coordinates, space }, &[x, indices])
    }

    /// Words that order and tie as the elements of `x` do.
    fn word(&mut self, x: Atom) -> Result<Atom> {
        let (dtype, builder) = (self.builder.type_of(x).dtype, &mut *self.builder);
        if !dtype.is_float() {
            return builder.convert(x, word_dtype(dtype, self.target));
        }
        let constant = |bits: u64| Atom::from(Scalar::from_bits(dtype.unsigned(), bits));
        let bits = builder.single(Elementwise::Bitcast(dtype.unsigned()), &[x])?;
        // The magnitude counts up or down from the middle, where both zeros meet.
        let sign = 1 << (dtype.bits() - 1);
        let size = builder.binary(BinaryOp::And, bits, constant(sign - 1))?;
        let above = builder.binary(BinaryOp::Add, constant(sign), size)?;
        let below = builder.binary(BinaryOp::Sub, constant(sign), size)?;
        let is_positive = builder.compare(CompareOp::Eq, size, bits)?;
        let number = builder.select(is_positive, above, below)?;
        let infinity = constant(Scalar::highest(dtype).bits());
        let is_nan = builder.compare(CompareOp::Gt, size, infinity)?;
        let ordered = builder.select(is_nan, constant(u64::MAX), number)?;
        builder.convert(ordered, word_dtype(dtype, self.target))
    }

    /// The first `count` indices in the order of `sort`, from only the operands that decide it.
    fn argsort(&mut self, sort: &Sort, operands: &[Atom], count: usize) -> Result<Atom> {
        let keys = match &sort.by {
            SortBy::Keys(keys) => &operands[..*keys],
            SortBy::Comparator(comparator) => {
                let (comparator, read) = self.without_unread(comparator, operands)?;
                let sort = Sort { by: SortBy::Comparator(Arc::new(comparator)), ..*sort };
                return self.builder.single(Order::Argsort(sort, count), &read);
            }
        };
        // One stable pass for each key, from the minor to the major.
        let minor = (keys.len() > 1).then(|| {
            self.argsort(&Sort::by_keys(keys.len() - 1, self.axis), &keys[1..], self.length)
        });
        let minor = minor.transpose()?;
        let major = minor.map_or(Ok(keys[0]), |indices| self.take(keys[0], indices))?;
        let word = self.word(major)?;
        let indices = self.least(word, count)?;
        minor.map_or(Ok(indices), |minor| self.take(minor, indices))
    }

    /// The indices of the `count` least of each row of words.
    fn least(&mut self, word: Atom, count: usize) -> Result<Atom> {
        self.builder.single(Order::Argsort(Sort::by_keys(1, self.axis), count), &[word])
    }

    /// `comparator` as a function of the operands that it reads, and those; at least one.
    fn without_unread(&self, comparator: &Graph, operands: &[Atom]) -> Result<(Graph, Vec<Atom>)> {
        let uses = comparator.equations().iter().flat_map(|equation| &equation.inputs);
        let used: Vec<_> = uses.chain(comparator.outputs()).filter_map(|x| x.var()).collect();
        let (a, b) = comparator.inputs().split_at(operands.len());
        let is_read = |&i: &usize| used.contains(&a[i]) || used.contains(&b[i]);
        let mut read: Vec<usize> = (0..operands.len()).filter(is_read).collect();
        read.extend(read.is_empty().then_some(0));

        let (mut builder, types) = (Builder::new(self.builder.source), comparator.input_types());
        let mut inputs: Vec<Atom> = types.iter().map(|ty| Scalar::zero(ty.dtype).into()).collect();
        for i in read.iter().copied().chain(read.iter().map(|i| i + operands.len())) {
            inputs[i] = builder.input(types[i].clone());
        }
        let result = builder.inline(comparator, &inputs)?;
        Ok((builder.finish(result), read.iter().map(|&i| operands[i]).collect()))
    }

    /// The one result of `order`, computed on matrices whose rows run along axis `place`.
    fn in_matrix(&mut self, order: &Order, operands: &[Atom], place: usize) -> Result<Atom> {
        let (builder, axis) = (&mut *self.builder, self.axis);
        let others = builder.type_of(operands[0]).without_axis(axis);
        let (end, mut matrix) = (place * others.rank(), [others.size(); 2]);
        matrix[place] = self.length;
        let flatten = |&x: &Atom| {
            let moved = builder.move_axis(x, axis, end)?;
            builder.reshape(moved, &matrix)
        };
        let matrices = operands.iter().map(flatten).collect::<Result<Vec<_>>>()?;
        let result = builder.single(order.clone().along(place), &matrices)?;
        let count = builder.type_of(result).shape[place];
        let result = builder.reshape(result, &others.with_axis(end, count).shape)?;
        builder.move_axis(result, end, axis)
    }

    fn top_k(&mut self, x: Atom, k: usize) -> Result<[Atom; 2]> {
        // This length leaves about as many blocks as there are elements in the best `k` of them.
        let block = (self.length / k.max(1)).isqrt().next_power_of_two();
        if block < MIN_BLOCK || k == 0 || self.builder.type_of(x).size() == 0 {
            let word = self.word(x)?;
            let descending = self.builder.unary(UnaryOp::Not, word)?;
            let indices = self.least(descending, k)?;
            return Ok([self.take(x, indices)?, indices]);
        }
        let candidates = self.candidates(x, k, block)?;
        let values = self.take(x, candidates)?;
        let best = self.builder.apply(Order::TopK(TopK { axis: self.axis, k }), &[values])?;
        Ok([best[0], self.take(candidates, best[1])?])
    }

    /// The indices, in increasing order, of the `k` blocks with the greatest maxima and of what
    /// follows the last whole block. Those maxima beat every element of the other blocks, so one
    /// reduction, fused with whatever computes `x`, rules out most of a row.
    fn candidates(&mut self, x: Atom, k: usize, block: usize) -> Result<Atom> {
        let (axis, blocks, rest) = (self.axis, self.length / block, self.length % block);
        let ty = self.builder.type_of(x);
        let whole = self.builder.slice_axis(x, axis, Span::new(0, blocks * block))?;
        let cut = self.builder.split_axis(whole, axis, &[blocks, block])?;
        let maxima = self.builder.reduce(ReduceOp::Value(Extreme::Max), cut, &[axis + 1])?;
        let best = self.builder.apply(Order::TopK(TopK { axis, k }), &[maxima])?[1];
        let best = self.builder.sort_by_keys(&[best], 1, axis)?[0];

        // What follows the last whole block takes one more slot, which is then cut to its length.
        let slots = k + usize::from(rest > 0);
        let slot = self.iota(x, slots)?;
        let clamped = self.builder.with_constant(BinaryOp::Min, slot, k - 1)?;
        let chosen = self.take(best, clamped)?;
        let builder = &mut *self.builder;
        let is_chosen = builder.compare(CompareOp::Eq, slot, clamped)?;
        let chosen = builder.select(is_chosen, chosen, Scalar::from(blocks as i32).into())?;
        let starts = builder.with_constant(BinaryOp::Mul, chosen, block)?;
        let starts = builder.insert_axis(starts, axis + 1, block)?;
        let offsets = builder.iota(DType::I32, &builder.type_of(starts).shape, axis + 1)?;
        let indices = builder.binary(BinaryOp::Add, starts, offsets)?;
        let flat = ty.without_axis(axis).with_axis(axis, slots * block).shape;
        let indices = builder.reshape(indices, &flat)?;
        builder.slice_axis(indices, axis, Span::new(0, k * block + rest))
    }
}
