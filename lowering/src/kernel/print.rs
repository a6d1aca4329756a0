//! Prints a kernel, one node to a line.

use std::fmt::{self, Display, Formatter};

use traxis_primitives::Primitive;
use traxis_primitives::ops::Extreme;

use super::{Axis, Combiner, Kernel, Node, NodeId, Reduction, Slot};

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
            write!(f, " with row {}", ranges(&self.row))?;
        }
        for (id, node) in self.nodes.iter() {
            write!(f, "\n  {id}")?;
            if !matches!(node, Node::Reduce(_)) {
                write!(f, ":{}", self.nodes.dtype(id))?;
            }
            f.write_str(" = ")?;
            match node {
                Node::Constant(scalar) => write!(f, "{scalar}")?,
                Node::Argument(slot, _) => write!(f, "{slot}")?,
                Node::Index(index, _) => write!(f, "{index}")?,
                Node::Load(slot, index, _) => write!(f, "{slot}[{index}]")?,
                Node::Apply(op, operands) => {
                    f.write_str(Primitive::from(*op).name())?;
                    operands.iter().try_for_each(|operand| write!(f, " {operand}"))?;
                }
                Node::Reduce(reduction) => write!(f, "{reduction}")?,
                Node::Part(tuple, part) => write!(f, "{tuple}.{part}")?,
            }
        }
        self.stores.iter().try_for_each(|s| write!(f, "\n  {}[{}] = {}", s.slot, s.index, s.value))
    }
}
