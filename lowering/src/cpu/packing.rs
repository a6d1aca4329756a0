//! Recognises the registers that need not be put together lane by lane.

use traxis_primitives::Scalar;

use crate::code::{Op, Value};

pub(super) enum Packing {
    Constants(Vec<Scalar>),
    /// The lanes of one vector, from a multiple of their number.
    Run(Value, usize),
    /// The same lane of several vectors, each at least as long as their number.
    Column(Vec<Value>, usize),
    Other,
}

impl Packing {
    /// What these scalars, which fill one register, come from.
    pub fn of<'a>(lanes: &[Value], definition: impl Fn(Value) -> Option<&'a Op>) -> Self {
        let constant = |&x: &Value| {
            if let Some(&Op::Constant(scalar)) = definition(x) { Some(scalar) } else { None }
        };
        let source = |&x: &Value| {
            if let Some(&Op::Lane(vector, lane)) = definition(x) {
                Some((vector, lane))
            } else {
                None
            }
        };
        let Some(sources) = lanes.iter().map(source).collect::<Option<Vec<_>>>() else {
            return lanes
                .iter()
                .map(constant)
                .collect::<Option<_>>()
                .map_or(Self::Other, Self::Constants);
        };
        let (vector, first) = sources[0];
        if first % lanes.len() == 0 && (first..).zip(&sources).all(|(lane, &x)| x == (vector, lane))
        {
            Self::Run(vector, first)
        } else if sources.iter().all(|&(row, lane)| lane == first && row.lanes >= lanes.len()) {
            Self::Column(sources.into_iter().map(|(row, _)| row).collect(), first)
        } else {
            Self::Other
        }
    }
}
