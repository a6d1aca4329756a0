//! Results that are written a block at a time: concatenations, pads and scatters.
//!
//! Each block is a kernel over the block's own shape, with its producer fused in. So no kernel
//! tests which block an element is in, and a scatter costs what its updates do. A concatenation or a
//! pad comes here only if it is to be stored.

use anyhow::Result;
use traxis_primitives::ops::{Assemble, Padding, Scatter};
use traxis_primitives::{Atom, Builder, Equation, Positions, Primitive, Shape, Type};

use super::draft::Draft;
use super::element::Site;
use super::fusion::{Fuser, Use, Work};
use crate::kernel::{Index, Indices, Store};
use crate::target::Limits;

/// Below this many elements, filling all of a padded array is cheaper than a launch for each edge.
const FILL_EDGES: usize = 1 << 16;
/// A concatenation that would take more kernels than this is done in groups, if its operands are so
/// small that one more copy of them costs no more than their launches.
const KERNELS: usize = 8;
const SMALL: usize = 1 << 10;

/// The blocks that one kernel writes. That leaves half of its buffers for their producers to read.
fn batch(limits: &Limits) -> usize {
    limits.buffers / 2
}

/// A long concatenation as one of shorter ones. Those share their code, where kernels that each wrote
/// to their own place in the whole would not.
pub(super) fn in_groups(
    builder: &mut Builder,
    axis: usize,
    operands: &[Atom],
    limits: &Limits,
) -> Result<Option<Atom>> {
    let size: usize = operands.iter().map(|&x| builder.type_of(x).size()).sum();
    if operands.len() <= KERNELS * batch(limits) || size > SMALL * operands.len() {
        return Ok(None);
    }
    let join = |group| builder.single(Assemble::Concatenate(axis), group);
    let groups = operands.chunks(batch(limits)).map(join).collect::<Result<Vec<_>>>()?;
    builder.single(Assemble::Concatenate(axis), &groups).map(Some)
}

/// Part of a result: `value`, a scalar or an array of `shape`, at these starts and steps.
struct Block {
    value: Atom,
    shape: Shape,
    spacing: Vec<(usize, usize)>,
}

impl Block {
    /// The block of `shape` that starts at `start` along `axis`.
    fn slab(value: Atom, shape: Shape, axis: usize, start: usize) -> Self {
        let spacing =
            (0..shape.len()).map(|other| (if other == axis { start } else { 0 }, 1)).collect();
        Self { value, shape, spacing }
    }
}

fn pad_blocks(
    padding: &[Padding],
    [x, value]: [Atom; 2],
    inner: Shape,
    whole: &Type,
) -> Vec<Block> {
    let mut blocks = Vec::new();
    if whole.size() < FILL_EDGES || padding.iter().any(|padding| padding.interior > 0) {
        blocks.push(Block::slab(value, whole.shape.clone(), 0, 0));
    } else {
        for (axis, padding) in padding.iter().enumerate() {
            let edges = [(0, padding.low), (whole.shape[axis] - padding.high, padding.high)];
            let edge = |(start, extent)| {
                Block::slab(
                    value,
                    whole.without_axis(axis).with_axis(axis, extent).shape,
                    axis,
                    start,
                )
            };
            blocks.extend(edges.into_iter().filter(|(_, extent)| *extent > 0).map(edge));
        }
    }
    let step = |(padding, &extent): (&Padding, &usize)| {
        (padding.low, if extent > 1 { padding.interior + 1 } else { 1 })
    };
    blocks.push(Block {
        value: x,
        spacing: padding.iter().zip(&inner).map(step).collect(),
        shape: inner,
    });
    blocks
}

impl<'a> Fuser<'a> {
    pub(super) fn write_blocks(&mut self, equation: &'a Equation) {
        let (inputs, whole) = (&equation.inputs, &self.graph[equation.outputs[0]]);
        let shape_of = |x: Atom| self.graph.type_of(x).shape;
        let blocks = match &equation.primitive {
            Primitive::Scatter(scatter) => return self.scatter(scatter, equation),
            Primitive::Assemble(Assemble::Pad(padding)) => {
                pad_blocks(padding, [inputs[0], inputs[1]], shape_of(inputs[0]), whole)
            }
            Primitive::Assemble(Assemble::Concatenate(axis)) => {
                let block = |end: &mut usize, &x: &Atom| {
                    *end += shape_of(x)[*axis];
                    Some(Block::slab(x, shape_of(x), *axis, *end - shape_of(x)[*axis]))
                };
                inputs.iter().scan(0, block).collect()
            }
            _ => unreachable!("nothing else is written in blocks"),
        };
        // Neighbouring blocks of one shape share a kernel, and so their producers.
        let batches = blocks
            .chunk_by(|a, b| a.shape == b.shape)
            .flat_map(|alike| alike.chunks(batch(self.limits)));
        for batch in batches.collect::<Vec<_>>().into_iter().rev() {
            let at = self.open(Draft::new(&batch[0].shape), equation.source);
            for block in batch {
                let place = |(index, &(start, step)): (&Index, &(usize, usize))| {
                    index.clone() * step as i64 + Index::constant(start as i64)
                };
                let target: Indices = at.index.iter().zip(&block.spacing).map(place).collect();
                let index = if self.graph.type_of(block.value).rank() == 0 {
                    Indices::new()
                } else {
                    at.index.clone()
                };
                let value = self.site(&at).request(block.value, index);
                let store = Store::new(
                    self.slots[equation.outputs[0]],
                    Index::ravel(&target, &whole.shape),
                    value,
                );
                self.draft(at.kernel).stores.push(store);
            }
        }
    }

    /// The array is taken over, or else copied, and one kernel over the updates then changes it.
    /// Updates that might meet run in order, as the kernel's row.
    fn scatter(&mut self, scatter: &Scatter, equation: &'a Equation) {
        let (inputs, result) = (&equation.inputs, equation.outputs[0]);
        let types: Vec<Type> = inputs.iter().map(|&x| self.graph.type_of(x)).collect();
        let (space, colliding) = (&types[1].shape, scatter.colliding_axes(&types));
        let mut order: Positions = (0..space.len()).collect();
        if !self.limits.walks_rows {
            order.sort_by_key(|axis| colliding.contains(axis));
        }
        let parallel = order
            .iter()
            .take_while(|axis| !colliding.contains(axis))
            .filter(|&&axis| space[axis] > 1)
            .count();
        let draft = Draft::for_updates(&order.iter().map(|&axis| space[axis]).collect(), parallel);
        let opened = self.open(draft, equation.source);
        let mut index = opened.index.clone();
        order.iter().zip(&opened.index).for_each(|(&axis, x)| index[axis] = x.clone());
        let at = Use { index, ..opened };

        let site: &mut dyn Site = &mut self.site(&at);
        let (target, conditions) =
            site.locate(&scatter.coordinates, &types[0].shape, space, &inputs[2..], &at.index);
        let (guard, value) = (site.all(conditions), site.request(inputs[1], at.index.clone()));
        let store = Store {
            guard,
            op: scatter.op,
            ..Store::new(self.slots[result], Index::ravel(&target, &types[0].shape), value)
        };
        self.draft(at.kernel).stores.push(store);

        let overwrite = self.work.len();
        self.require(&inputs[..1], overwrite);
        inputs[0]
            .var()
            .into_iter()
            .for_each(|array| self.needs[array].overwritten_by = Some(overwrite));
        self.work.push(Work::Step(equation));
    }
}
