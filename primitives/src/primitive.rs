//! The closed set of operations, and the dispatch to each family's rules.

use std::sync::Arc;

use anyhow::{Result, ensure};
use smallvec::{SmallVec, smallvec};

use crate::ops::*;
use crate::{DType, Graph, NamedAxis, Tensor, Tuple, Type, format_array};

/// A short list of types.
pub type Types = SmallVec<[Type; 2]>;

/// An operation and its parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// One scalar function applied at every index.
    Elementwise(Elementwise),
    /// The same elements at other indices.
    Movement(Movement),
    /// Each element's index along one axis.
    Iota {
        /// The type of the result.
        ty: Type,
        /// The axis that is counted.
        axis: usize,
    },
    /// A reduction over named and positional axes.
    Reduce(Reduce),
    /// A contraction over named and positional axes.
    Dot(Dot),
    /// A sort or top-k along one axis.
    Order(Order),
    /// An operation on named axes alone.
    Collective(Collective),
    /// An array written into the graph.
    Constant(Tensor),
    /// Concatenation or padding.
    Assemble(Assemble),
    /// Reads at computed indices.
    Gather(Gather),
    /// Writes at computed indices.
    Scatter(Scatter),
    /// A reduction by the user's function.
    Fold(Fold),
    /// A running reduction.
    Cumulative(Cumulative),
    /// One of several graphs.
    Cond(Arc<Cond>),
    /// A loop that runs while a condition holds.
    While(Arc<While>),
    /// A loop of fixed length over slices.
    Scan(Arc<Scan>),
    /// Text on standard output.
    Print(Print),
    /// A function with a rule of the user's own.
    Custom(Arc<Custom>),
    /// A graph run on each of several devices.
    Pmap(Arc<Pmap>),
}

impl Primitive {
    /// The name it prints under.
    pub fn name(&self) -> &'static str {
        match self {
            Primitive::Elementwise(op) => op.name(),
            Primitive::Movement(op) => op.name(),
            Primitive::Iota { .. } => "iota",
            Primitive::Reduce(op) => op.name(),
            Primitive::Dot(op) => op.name(),
            Primitive::Order(op) => op.name(),
            Primitive::Collective(op) => op.name(),
            Primitive::Constant(_) => "constant",
            Primitive::Assemble(op) => op.name(),
            Primitive::Gather(_) => "gather",
            Primitive::Scatter(_) => "scatter",
            Primitive::Fold(op) => op.name(),
            Primitive::Cumulative(op) => op.name(),
            Primitive::Cond(_) => "cond",
            Primitive::While(_) => "while",
            Primitive::Scan(_) => "scan",
            Primitive::Print(_) => "print",
            Primitive::Custom(op) => op.name(),
            Primitive::Pmap(_) => "pmap",
        }
    }

    /// What prints in brackets after the name, nested graphs aside.
    pub(crate) fn parameters(&self) -> String {
        match self {
            Primitive::Elementwise(op) => op.parameters(),
            Primitive::Movement(op) => op.parameters(),
            Primitive::Iota { ty, axis } => {
                format!("axis={axis} dtype={} shape={}", ty.dtype, Tuple(&ty.shape))
            }
            Primitive::Reduce(op) => op.parameters(),
            Primitive::Dot(op) => op.parameters(),
            Primitive::Order(op) => op.parameters(),
            Primitive::Collective(op) => op.parameters(),
            Primitive::Constant(x) => format_array(x.view(), |x| x, None, 0)
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" "),
            Primitive::Assemble(op) => op.parameters(),
            Primitive::Gather(op) => op.parameters(),
            Primitive::Scatter(op) => op.parameters(),
            Primitive::Fold(op) => op.parameters(),
            Primitive::Cumulative(op) => op.parameters(),
            Primitive::Cond(op) => lanes_parameter(&op.lanes),
            Primitive::While(op) => op.parameters(),
            Primitive::Scan(op) => op.parameters(),
            Primitive::Print(op) => op.parameters(),
            Primitive::Custom(_) => String::new(),
            Primitive::Pmap(op) => op.parameters(),
        }
    }

    /// The graphs nested in this primitive.
    pub fn graphs(&self) -> Vec<&Graph> {
        match self {
            Primitive::Order(op) => op.comparator().into_iter().collect(),
            Primitive::Fold(op) => vec![&op.monoid.combine],
            Primitive::Cond(op) => op.branches.iter().collect(),
            Primitive::While(op) => vec![&op.condition, &op.body],
            Primitive::Scan(op) => vec![&op.body],
            Primitive::Custom(op) => vec![&op.body],
            Primitive::Pmap(pmap) => vec![&pmap.body],
            _ => Vec::new(),
        }
    }

    /// This primitive with each nested graph replaced by one of the same signature.
    pub fn map_graphs(&self, mut rewrite: impl FnMut(&Graph) -> Result<Graph>) -> Result<Self> {
        Ok(match self {
            Primitive::Order(op) => op.clone().map_comparator(rewrite)?.into(),
            Primitive::Fold(op) => {
                let monoid = Monoid {
                    combine: rewrite(&op.monoid.combine)?,
                    identity: op.monoid.identity.clone(),
                };
                Fold { monoid: monoid.into(), ..op.clone() }.into()
            }
            Primitive::Cond(op) => Cond {
                lanes: op.lanes.clone(),
                branches: op.branches.iter().map(rewrite).collect::<Result<_>>()?,
            }
            .into(),
            Primitive::While(op) => While {
                lanes: op.lanes.clone(),
                condition: rewrite(&op.condition)?,
                body: rewrite(&op.body)?,
                ..**op
            }
            .into(),
            Primitive::Scan(op) => op.with_body(rewrite(&op.body)?).into(),
            Primitive::Custom(op) => {
                Custom { body: rewrite(&op.body)?, rule: op.rule.clone() }.into()
            }
            Primitive::Pmap(pmap) => pmap.with_body(rewrite(&pmap.body)?).into(),
            _ => self.clone(),
        })
    }

    /// The axes of enclosing maps that this primitive itself refers to.
    pub fn named_axes(&self) -> SmallVec<[&NamedAxis; 2]> {
        match self {
            Primitive::Reduce(Reduce { axes, .. }) | Primitive::Fold(Fold { axes, .. }) => {
                axes.iter().filter_map(|axis| axis.named()).collect()
            }
            Primitive::Dot(op) => op.names.iter().collect(),
            Primitive::Collective(op) => op.axes().iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// Whether this primitive, or one nested in it, passes `test`.
    pub fn contains(&self, test: &impl Fn(&Primitive) -> bool) -> bool {
        test(self)
            || self
                .graphs()
                .iter()
                .any(|graph| graph.find(&|equation| test(&equation.primitive)).is_some())
    }

    /// Whether this primitive, or one nested in it, refers to `axis`.
    pub fn uses_axis(&self, axis: &NamedAxis) -> bool {
        self.contains(&|primitive| primitive.named_axes().contains(&axis))
    }

    /// Whether it must run even if its results are unused, and as often as it is written.
    pub fn has_effects(&self) -> bool {
        matches!(self, Primitive::Print(_)) || self.graphs().iter().any(|graph| graph.has_effects)
    }

    /// The type rule: the types of the results, or why the operands do not fit.
    pub fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let types: Types = match self {
            Primitive::Elementwise(op) => smallvec![op.output_type(operands)?],
            Primitive::Movement(op) => smallvec![op.output_type(only(operands)?)?],
            Primitive::Iota { ty, axis } => {
                ensure!(operands.is_empty(), "iota takes no operands");
                ensure!(*axis < ty.rank(), "axis {axis} is out of range for {ty}");
                ensure!(ty.dtype != DType::Bool, "iota cannot count in bool");
                smallvec![ty.clone()]
            }
            Primitive::Reduce(op) => smallvec![op.output_type(only(operands)?)?],
            Primitive::Dot(op) => smallvec![op.output_type(operands)?],
            Primitive::Order(op) => op.output_types(operands)?,
            Primitive::Collective(op) => smallvec![op.output_type(operands)?],
            Primitive::Constant(tensor) => smallvec![tensor.ty()],
            Primitive::Assemble(op) => smallvec![op.output_type(operands)?],
            Primitive::Gather(op) => smallvec![op.output_type(operands)?],
            Primitive::Scatter(op) => smallvec![op.output_type(operands)?],
            Primitive::Fold(op) => op.output_types(operands)?,
            Primitive::Cumulative(op) => smallvec![op.output_type(only(operands)?)?],
            Primitive::Cond(op) => op.output_types(operands)?,
            Primitive::While(op) => op.output_types(operands)?,
            Primitive::Scan(op) => op.output_types(operands)?,
            Primitive::Print(op) => op.check(operands).map(|()| Types::new())?,
            Primitive::Custom(op) => op.output_types(operands)?,
            Primitive::Pmap(op) => op.output_types(operands)?,
        };
        types.iter().try_for_each(Type::check_limits)?;
        Ok(types)
    }
}

/// The operand of a primitive that takes one.
pub(crate) fn only(operands: &[Type]) -> Result<&Type> {
    ensure!(operands.len() == 1, "expected one operand, not {}", Tuple(operands));
    Ok(&operands[0])
}

impl<T: Into<Elementwise>> From<T> for Primitive {
    fn from(op: T) -> Self {
        Primitive::Elementwise(op.into())
    }
}

macro_rules! families {
    ($($family:ident),*) => {$(
        impl From<$family> for Primitive {
            fn from(op: $family) -> Self {
                Primitive::$family(op.into())
            }
        }
    )*};
}

families!(Movement, Reduce, Dot, Order, Collective, Pmap);
families!(Assemble, Gather, Scatter, Fold, Cumulative, Cond, While, Scan, Print, Custom);
