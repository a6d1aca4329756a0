//! Prints a kernel, one node to a line.

use std::fmt::{self, Display, Formatter};

use traxis_primitives::Tuple;
use traxis_primitives::ops::Extreme;

use super::{Axis, Combiner, Kernel, Node, NodeId, Recurrence, Reduction, Slot};

impl Display for Slot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for NodeId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

fn ranges(axes: &[Axis]) -> String {
    let ranges: Vec<_> = axes.iter().map(|axis| format!("{axis}<{}", axis.size)).collect();
    format!("({})", ranges.join(", "))
}

impl Display for Reduction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let combiner = match &self.combiner {
            Combiner::Monoid(op, _) => op.name(),
            Combiner::Best(Extreme::Min) => "argmin",
            Combiner::Best(Extreme::Max) => "argmax",
            Combiner::Custom(_) => "custom",
        };
        write!(f, "reduce {combiner} over {}", ranges(&self.axes))?;
        self.limit.iter().try_for_each(|limit| write!(f, " until {limit}"))?;
        self.elements.iter().try_for_each(|element| write!(f, " {element}"))
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "kernel over {}", ranges(&self.parallel))?;
        if !self.row.is_empty() {
            write!(
                f,
                " with {}row {}",
                if self.is_ordered { "ordered " } else { "" },
                ranges(&self.row)
            )?;
        }
        for (id, node) in self.nodes.iter() {
            write!(f, "\n  {id}")?;
            if node.binds().is_empty() {
                write!(f, ":{}", self.nodes.dtype(id))?;
            }
            f.write_str(" = ")?;
            match node {
                Node::Constant(scalar) => write!(f, "{scalar}")?,
                Node::Argument(slot, _) => write!(f, "{slot}")?,
                Node::Index(index, _) => write!(f, "{index}")?,
                Node::Load(slot, index, _) => write!(f, "{slot}[{index}]")?,
                Node::Apply(op, operands) => {
                    f.write_str(op.name())?;
                    operands.iter().try_for_each(|operand| write!(f, " {operand}"))?;
                }
                Node::Reduce(reduction) => write!(f, "{reduction}")?,
                Node::Recur(recurrence) => write!(f, "{recurrence}")?,
                Node::State { axis, part, .. } => write!(f, "state {part} of {axis}")?,
                Node::Part(tuple, part) => write!(f, "{tuple}.{part}")?,
            }
        }
        for store in &self.stores {
            let op = store.op.map(|op| format!("{} ", op.name())).unwrap_or_default();
            write!(f, "\n  {}[{}] {op}= {}", store.slot, store.index, store.value)?;
            store.guard.iter().try_for_each(|guard| write!(f, " if {guard}"))?;
        }
        Ok(())
    }
}

impl Display for Recurrence {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "loop {}", self.axis)?;
        self.turns.iter().try_for_each(|turns| write!(f, "<{turns}"))?;
        self.condition.iter().try_for_each(|condition| write!(f, " while {condition}"))?;
        write!(f, " from {} to {}", Tuple(&self.initial), Tuple(&self.next))
    }
}
