//! The closed set of operations, and the dispatch to each family's rules.

use std::sync::Arc;

use anyhow::{Result, ensure};
use smallvec::{SmallVec, smallvec};

use crate::ops::{Collective, Dot, Elementwise, Movement, Order, Pmap, Reduce};
use crate::{DType, Graph, NamedAxis, Tuple, Type};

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
            Primitive::Pmap(op) => op.parameters(),
        }
    }

    /// The graphs nested in this primitive.
    pub fn graphs(&self) -> Vec<&Graph> {
        match self {
            Primitive::Order(op) => op.comparator().into_iter().collect(),
            Primitive::Pmap(pmap) => vec![&pmap.body],
            _ => Vec::new(),
        }
    }

    /// This primitive with each nested graph replaced by one of the same signature.
    pub fn map_graphs(&self, mut rewrite: impl FnMut(&Graph) -> Result<Graph>) -> Result<Self> {
        Ok(match self {
            Primitive::Order(op) => op.clone().map_comparator(rewrite)?.into(),
            Primitive::Pmap(pmap) => pmap.with_body(rewrite(&pmap.body)?).into(),
            _ => self.clone(),
        })
    }

    /// The axes of enclosing maps that this primitive itself refers to.
    pub fn named_axes(&self) -> SmallVec<[&NamedAxis; 2]> {
        match self {
            Primitive::Reduce(op) => op.axes.iter().filter_map(|axis| axis.named()).collect(),
            Primitive::Dot(op) => op.names.iter().collect(),
            Primitive::Collective(op) => op.axes().iter().collect(),
            _ => SmallVec::new(),
        }
    }

    /// Whether this primitive, or one nested in it, refers to `axis`.
    pub fn uses_axis(&self, axis: &NamedAxis) -> bool {
        let names = |primitive: &Primitive| primitive.named_axes().contains(&axis);
        let nested = |graph: &Graph| graph.find(&|equation| names(&equation.primitive)).is_some();
        names(self) || self.graphs().into_iter().any(nested)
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
