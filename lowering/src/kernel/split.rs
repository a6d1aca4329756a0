//! Splits a long reduction into two kernels: one reduces chunks in parallel, the other combines
//! their partial results. Both back ends use this, and neither needs atomics.

use traxis_primitives::Type;

use super::{
    Axis, AxisSet, Index, Kernel, Node, NodeIds, Pass, Reduction, Rewriter, Slot, Store, volume,
};

/// Chunks start on multiples of this, which keeps vector loads aligned.
const ALIGNMENT: usize = 16;

/// The axes of a pass, divided into those across chunks and those within one.
struct Chunks {
    across: Vec<Axis>,
    within: Vec<Axis>,
    /// The value of each old axis that is replaced.
    values: Vec<(Axis, Index)>,
    limit: Option<Index>,
}

impl Chunks {
    /// About `count` chunks, over axes numbered from `id`. Leading axes go across whole, and the
    /// next one is cut.
    fn new(axes: &[Axis], count: usize, id: u8) -> Self {
        let place = (1..axes.len()).take_while(|&end| volume(&axes[..end]) < count).count();
        let (whole, cut, inner) = (&axes[..place], axes[place], &axes[place + 1..]);
        let mut step = cut.size.div_ceil(count.div_ceil(volume(whole)));
        if inner.is_empty() && step > ALIGNMENT {
            step = step.next_multiple_of(ALIGNMENT).min(cut.size);
        }
        let sizes = whole.iter().map(|axis| axis.size).chain([cut.size.div_ceil(step)]);
        let across: Vec<Axis> = sizes.zip(id + 1..).map(|(size, id)| Axis { id, size }).collect();
        let (chunk, offset) = (across[place], Axis { id, size: step });
        let renamed = whole.iter().zip(&across).map(|(&old, &new)| (old, new.into()));
        let remaining = Index::constant(cut.size as i64) + Index::from(chunk) * -(step as i64);
        Self {
            values: renamed.chain([(cut, Index::position(&[chunk, offset]))]).collect(),
            across,
            within: [&[offset], inner].concat(),
            limit: (cut.size % step != 0).then_some(remaining),
        }
    }
}

impl Kernel {
    /// The two kernels that do this one's work, with its streamed `pass` cut into about `count`
    /// chunks. `new_slot` makes the temporaries between them.
    pub fn split(
        &self,
        pass: &Pass,
        count: usize,
        new_slot: &mut dyn FnMut(Type) -> Slot,
    ) -> (Kernel, Kernel) {
        let id = self.unused_id();
        let chunks = Chunks::new(&pass.axes, count, id);
        let chunk = Axis { id, size: volume(&chunks.across) };
        let points = pass.free.select(&self.parallel);
        let parallel = [&chunks.across[..], &points].concat();
        let read_at = Index::position(&[&[chunk], &points[..]].concat());

        // Other loops may bind the pass's axes too. They are copied first, as they are.
        let mut first = Rewriter::of(self);
        let is_invariant = |id| (self.nodes.free(id) & AxisSet::of(&pass.axes)).is_empty();
        for (id, _) in self.nodes.iter().filter(|(id, _)| is_invariant(*id)) {
            first.copy(id);
        }
        first.copies.retain(|&id, _| is_invariant(id));
        first.axes.extend(chunks.values.into_iter().map(|(axis, value)| (axis, (value, vec![]))));

        let (mut second, mut stores) = (Rewriter::of(self), Vec::new());
        for &id in &pass.reductions {
            let old = self.nodes.reduction(id);
            let elements = old.elements.iter().map(|&element| first.copy(element)).collect();
            let (axes, limit) = (chunks.within.clone(), chunks.limit.clone());
            let partial = Reduction { axes, limit, elements, ..old.clone() };
            let partial = first.new.add(Node::Reduce(Box::new(partial)));

            let mut elements = NodeIds::new();
            for (part, &element) in old.elements.iter().enumerate() {
                let dtype = self.nodes.dtype(element);
                let slot = new_slot(Type::new(dtype, &[chunk.size, volume(&points)]));
                let value = first.new.add(Node::Part(partial, part));
                stores.push(Store::new(slot, Index::position(&parallel), value));
                elements.push(second.new.add(Node::Load(slot, read_at.clone(), dtype)));
            }
            let total = Reduction { axes: vec![chunk], elements, ..old.clone() };
            second.copies.insert(id, second.new.add(Node::Reduce(Box::new(total))));
        }
        let live = Rewriter::new(first.new.iter().map(|(_, node)| node));
        (live.finish(&parallel, &[], &stores), second.rebuild(self))
    }
}
