//! Joins a product on a GPU with the elementwise kernel that alone reads it, so that the product
//! never reaches memory.

use indexmap::IndexSet;

use super::Matmul;
use crate::gpu::operations;
use crate::kernel::{Index, Kernel, Slot, volume};
use crate::launch::{Arguments, Body, Entry};
use crate::plan::{Action, Plan, Step};
use crate::routines::Routine;
use crate::target::Target;

/// An invocation has a copy of the kernel for each of its results, so the kernel must be small.
const MAX_OPERATIONS: usize = 64;

/// What becomes of each element of a product. The launch's buffers are the two factors, then this
/// entry's others, and its scalars are this entry's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Epilogue {
    pub entry: Entry,
    /// Which of the entry's buffers is the product.
    pub product: usize,
}

/// Fuses where it can. The plan's slots are not yet released.
pub(crate) fn fuse_epilogues(plan: &mut Plan) {
    if matches!(plan.target, Target::Cpu) {
        return;
    }
    let mut uses = vec![0; plan.slots.len()];
    let operands = plan.steps.iter().flat_map(|step| &step.inputs).chain(&plan.outputs);
    operands.filter_map(|x| x.slot()).for_each(|slot| uses[slot.0] += 1);
    for first in (0..plan.steps.len()).rev() {
        if let Some((second, entry, arguments)) = fused(plan, first, &uses) {
            let body = entry.body.clone();
            plan.steps[second] = Step::launch(body, plan.entries.insert_full(entry).0, arguments);
            plan.steps.remove(first);
        }
    }
    let mut used = IndexSet::new();
    for step in &mut plan.steps {
        if let Action::Launch { entry, .. } = &mut step.action {
            *entry = used.insert_full(*entry).0;
        }
    }
    let mut entries: Vec<_> = plan.entries.drain(..).map(Some).collect();
    plan.entries.extend(used.into_iter().filter_map(|entry| entries[entry].take()));
}

/// Whether `kernel` has no loops, and reads each element of `product`, of this size, in its order.
fn is_epilogue(kernel: &Kernel, product: Slot, size: usize) -> bool {
    let in_order = |(slot, index): (Slot, &Index)| {
        slot != product || *index == Index::position(&kernel.parallel)
    };
    kernel.axes().len() == kernel.parallel.len()
        && volume(&kernel.parallel) == size
        && operations(kernel) <= MAX_OPERATIONS
        && kernel.loads().all(in_order)
}

/// If step `first` is a product with an epilogue: the epilogue's step, and the launch that replaces it.
fn fused(plan: &Plan, first: usize, uses: &[usize]) -> Option<(usize, Entry, Arguments)> {
    let Action::Launch { body: Body::Routine(Routine::Matmul(matmul)), entry, arguments: factors } =
        &plan.steps[first].action
    else {
        return None;
    };
    let product =
        Some(factors.outputs[0]).filter(|slot| uses[slot.0] == 1 && matmul.epilogue.is_none())?;
    // Holding the factors any longer would make copies of updates in place, and fill memory.
    let is_light = |step: &&Step| {
        matches!(step.action, Action::Launch { .. } | Action::View(_) | Action::Constant(_))
    };
    let mut later = plan.steps[first + 1..].iter().take(8).take_while(is_light);
    let second =
        first + 1 + later.position(|step| step.inputs.iter().any(|x| x.slot() == Some(product)))?;
    let Action::Launch { body: Body::Kernel(kernel), entry: reader, arguments } =
        &plan.steps[second].action
    else {
        return None;
    };
    let (reader, place) =
        (&plan.entries[*reader], arguments.inputs.iter().position(|&x| x == product)?);
    if !is_epilogue(kernel, product, plan.slots[product.0].0.size())
        || reader.buffers.len() >= plan.target.limits().buffers
    {
        return None;
    }

    let epilogue = Some(Epilogue { entry: reader.clone(), product: place }.into());
    let body = Body::Routine(Routine::Matmul(Matmul { epilogue, ..matmul.clone() }));
    let (mut buffers, mut inputs) = (reader.buffers.clone(), arguments.inputs.clone());
    buffers.remove(place);
    inputs.remove(place);
    let entry = Entry {
        body,
        buffers: [&plan.entries[*entry].buffers[..2], &buffers].concat(),
        inputs: reader.inputs + 1,
        scalars: reader.scalars.clone(),
    };
    let (outputs, scalars) = (arguments.outputs.clone(), arguments.scalars.clone());
    let arguments = Arguments { inputs: [&factors.inputs[..], &inputs].concat(), outputs, scalars };
    Some((second, entry, arguments))
}
