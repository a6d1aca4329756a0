//! The plan: the kernels, views and exchanges that compute a graph, in order.

use std::fmt::{self, Display, Formatter};

use indexmap::IndexSet;
use traxis_primitives::ops::{Collective, Elementwise, Movement, Print};
use traxis_primitives::{NamedAxis, Primitive, Scalar, Tuple, Type};

use crate::gpu::Shader;
use crate::kernel::{Index, Kernel, Slot, volume};
use crate::launch::{Arguments, Body, Entry};
use crate::layout::Passing;
use crate::runtime::{Buffer, Spread};
use crate::target::Target;

#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Slot(Slot),
    Literal(Scalar),
}

impl Operand {
    pub fn slot(self) -> Option<Slot> {
        if let Operand::Slot(slot) = self { Some(slot) } else { None }
    }
}

pub(crate) enum Action {
    /// Computes an argument of later kernels from scalars known at launch.
    Scalar(Elementwise),
    /// The index of this device along levels of its grid.
    DeviceIndex(Vec<NamedAxis>),
    /// An array with no elements.
    Empty,
    View(Movement),
    Constant(Buffer),
    /// The operand's memory if nothing else holds it, or else a copy, for the next kernel to update.
    Overwrite,
    Print(Print),
    Cond(Vec<Plan>),
    While {
        constants: usize,
        /// The turns that are made before the condition is first tested, and the most in all.
        turns: (usize, Option<usize>),
        /// The condition and the body.
        plans: Box<[Plan; 2]>,
    },
    Launch {
        /// As printed: with the slots of the plan.
        body: Body,
        entry: usize,
        arguments: Arguments,
    },
    /// Moves data between the devices of a grid.
    Exchange(Collective),
    Pmap {
        spread: Spread,
        plan: Plan,
    },
}

impl Action {
    pub fn plans(&self) -> &[Plan] {
        match self {
            Action::Cond(branches) => branches,
            Action::While { plans, .. } => &plans[..],
            Action::Pmap { plan, .. } => std::slice::from_ref(plan),
            _ => &[],
        }
    }
}

pub(crate) struct Step {
    pub action: Action,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Slot>,
    /// The slots that no later step needs.
    pub release: Vec<Slot>,
}

impl Step {
    /// The launch of `body`, which is the plan's entry of this number.
    pub fn launch(body: Body, entry: usize, arguments: Arguments) -> Self {
        let operands = arguments.inputs.iter().chain(&arguments.scalars);
        Self {
            inputs: operands.map(|&slot| Operand::Slot(slot)).collect(),
            outputs: arguments.outputs.clone(),
            action: Action::Launch { body, entry, arguments },
            release: Vec::new(),
        }
    }
}

/// How a function runs on a device: its kernels and what lies between them. Print it to read it.
pub struct Plan {
    pub(crate) target: Target,
    pub(crate) slots: Vec<(Type, Passing)>,
    pub(crate) inputs: Vec<Slot>,
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<Operand>,
    /// The distinct kernels.
    pub(crate) entries: IndexSet<Entry>,
}

impl Plan {
    pub(crate) fn is_array(&self, operand: Operand) -> bool {
        operand.slot().is_some_and(|slot| self.slots[slot.0].1.is_some())
    }

    /// This plan, and all that are nested in it.
    pub(crate) fn plans(&self) -> Vec<&Plan> {
        let nested = self.steps.iter().flat_map(|step| step.action.plans()).flat_map(Plan::plans);
        [self].into_iter().chain(nested).collect()
    }

    /// The sum of `measure` over the kernels that one device launches.
    fn total(&self, measure: impl Fn(&Plan, &Step, &Body) -> usize) -> usize {
        let of = |plan: &Plan, step: &Step| match &step.action {
            Action::Launch { body, .. } => measure(plan, step, body),
            _ => 0,
        };
        self.plans().iter().flat_map(|plan| plan.steps.iter().map(|step| of(plan, step))).sum()
    }

    /// The bytes of `slot`, or of so many of its elements if that is less.
    fn bytes(&self, slot: Slot, elements: usize) -> usize {
        let ty = &self.slots[slot.0].0;
        ty.size().min(elements) * ty.dtype.size()
    }

    /// The number of kernels that each device launches. Here and below, the body of a loop counts once.
    pub fn kernel_count(&self) -> usize {
        self.total(|_, _, _| 1)
    }

    /// The bytes that each device's kernels read, counting an element once for each place in a
    /// kernel that loads it.
    pub fn bytes_read(&self) -> usize {
        self.total(|plan, step, body| match body {
            Body::Kernel(kernel) => {
                kernel.loads().map(|(slot, index)| plan.bytes(slot, kernel.reach(index))).sum()
            }
            Body::Routine(_) => {
                let arrays = step.inputs.iter().filter(|x| plan.is_array(**x));
                arrays.filter_map(|x| x.slot()).map(|slot| plan.bytes(slot, usize::MAX)).sum()
            }
        })
    }

    /// The bytes that each device's kernels write, temporaries included.
    pub fn bytes_written(&self) -> usize {
        self.total(|plan, step, body| {
            let elements = |slot| match body {
                Body::Kernel(kernel) => kernel.accesses(slot),
                Body::Routine(_) => usize::MAX,
            };
            step.outputs.iter().map(|&slot| plan.bytes(slot, elements(slot))).sum()
        })
    }

    /// The WGSL of each distinct kernel; none if the plan is not for a GPU.
    pub fn wgsl(&self) -> Vec<String> {
        let shaders = |plan: &Plan| match &plan.target {
            Target::Gpu(profile) => plan
                .entries
                .iter()
                .map(|entry| Shader::new(entry, profile).wgsl(entry, profile, &[]))
                .collect(),
            Target::Cpu => Vec::new(),
        };
        self.plans().into_iter().flat_map(shaders).collect()
    }

    /// The text of `step`, less the plans nested in it.
    pub(crate) fn describe(&self, step: &Step) -> String {
        let operands: String = step.inputs.iter().map(|operand| format!(" {operand}")).collect();
        let action = match &step.action {
            Action::Scalar(op) => format!("scalar {}{operands}", Primitive::from(*op)),
            Action::DeviceIndex(axes) => format!("index among {}", Tuple(axes)),
            Action::Empty => "empty".into(),
            Action::View(movement) => {
                format!("view {}{operands}", Primitive::from(movement.clone()))
            }
            Action::Launch { body: Body::Kernel(kernel), .. } => kernel.to_string(),
            Action::Launch { body: Body::Routine(routine), .. } => {
                format!("{}{operands}", routine.algorithm())
            }
            Action::Exchange(op) => {
                format!("exchange {}{operands}", Primitive::from(op.clone()))
            }
            Action::Constant(_) => "constant".into(),
            Action::Overwrite => format!("take or copy{operands}"),
            Action::Print(_) => format!("print{operands}"),
            Action::Cond(_) => format!("cond{operands}"),
            Action::While { .. } => format!("while{operands}"),
            Action::Pmap { spread, .. } => format!("pmap on {spread}{operands}"),
        };
        let results = if step.outputs.is_empty() {
            String::new()
        } else {
            self.binders(&step.outputs) + " = "
        };
        results + &action
    }

    fn binders(&self, slots: &[Slot]) -> String {
        slots
            .iter()
            .map(|slot| format!("{slot}:{}", self.slots[slot.0].0))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Kernel {
    /// The most elements that an access at `index` reaches.
    fn reach(&self, index: &Index) -> usize {
        volume(&index.axes().select(&self.axes()))
    }

    /// The most elements of `slot` that it loads or stores.
    pub(crate) fn accesses(&self, slot: Slot) -> usize {
        let stores = self.stores.iter().map(|store| (store.slot, &store.index));
        let own = self.loads().chain(stores).filter(|(other, _)| *other == slot);
        own.map(|(_, index)| self.reach(index)).fold(0, usize::saturating_add)
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Operand::Slot(slot) => slot.fmt(f),
            Operand::Literal(scalar) => write!(f, "{scalar:?}[]"),
        }
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "inputs {}", self.binders(&self.inputs))?;
        for step in &self.steps {
            let nested: String = step
                .action
                .plans()
                .iter()
                .map(|plan| format!("\n{plan}").replace('\n', "\n  "))
                .collect();
            writeln!(f, "{}{nested}", self.describe(step))?;
        }
        write!(f, "outputs {}", Tuple(&self.outputs))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
