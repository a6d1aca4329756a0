//! Calls of functions that have a rule of the user's own, which is traced only when a transform
//! asks for it.

use anyhow::Result;
use traxis_primitives::ops::{Custom, CustomRule};
use traxis_primitives::{Graph, Source, Type};

use crate::array::Abstract;
use crate::trace::{self, Body, MapScope};
use crate::tree::{Flat, Structure};

/// The signature of one call: all that it takes to trace its rule later.
pub(crate) struct Call {
    pub input: Structure,
    pub arguments: Vec<Abstract>,
    pub output: Structure,
    pub results: Vec<Type>,
    source: Source,
}

impl Call {
    /// The graph of `rule` for such a tree inside `maps`, whichever traces are open now.
    pub fn trace(
        &self,
        structure: &Structure,
        leaves: &[Abstract],
        maps: Vec<MapScope>,
        rule: Body<'_>,
    ) -> Result<Graph> {
        let trace = || trace::trace(structure, leaves, maps, rule)?.closed();
        trace::at(self.source, || trace::untraced(trace))
    }
}

/// `function` of `arguments`, recorded as one equation with the rule that `rule` makes for it.
pub(crate) fn with_rule(
    function: Body<'_>,
    arguments: Flat,
    rule: impl FnOnce(Call) -> CustomRule,
) -> Result<Flat> {
    // No transform can come to a call that is not being traced.
    if !trace::is_tracing() {
        return function(arguments);
    }
    let arguments = arguments.narrowed()?;
    let traced = trace::trace_like(&arguments, &|x| function(x)?.narrowed())?;
    let body = traced.closed()?;
    let rule = rule(Call {
        arguments: arguments.abstracts()?.into_vec(),
        input: arguments.structure,
        output: traced.closure.structure.clone(),
        results: body.output_types(),
        source: trace::source(),
    });
    traced.closure.result(trace::bind(Custom { body, rule }.into(), &arguments.leaves)?)
}
