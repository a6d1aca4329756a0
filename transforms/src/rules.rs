//! Drops the user's rules from a graph that no transform will see again.

use std::borrow::Cow;

use anyhow::Result;
use traxis_primitives::ops::CustomRule;
use traxis_primitives::{Graph, Primitive};

/// `graph` with each call that holds a closure replaced by its body. Closures compare by identity,
/// so two traces of one function are equal only without them.
pub fn without_rules(graph: &Graph) -> Result<Cow<'_, Graph>> {
    fn body(primitive: &Primitive) -> Option<&Graph> {
        let Primitive::Custom(custom) = primitive else { return None };
        matches!(custom.rule, CustomRule::Jvp(_) | CustomRule::Vmap(_)).then_some(&custom.body)
    }
    if graph.find(&|equation| body(&equation.primitive).is_some()).is_none() {
        return Ok(Cow::Borrowed(graph));
    }
    let plain = graph.rewritten(|builder, equation, operands| {
        let primitive = equation.primitive.map_graphs(|it| Ok(without_rules(it)?.into_owned()))?;
        match body(&primitive) {
            Some(body) => Ok(builder.inline(body, operands)?.into()),
            None => builder.apply(primitive, operands),
        }
    });
    plain.map(Cow::Owned)
}
