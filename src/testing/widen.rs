//! Rewrites a graph to compute in f64, so that finite differences can be taken of any function.

use std::sync::Arc;

use anyhow::Result;
use traxis_primitives::ops::{Custom, CustomRule, Elementwise, Fold, Monoid, Pmap, Rule};
use traxis_primitives::{Atom, Builder, DType, Graph, Primitive};

use crate::{Device, trace};

fn wide(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

/// `graph` with f64 for every float: in its signature, its nested graphs and its derivative rules.
/// Many GPUs have no f64, so its `pmap`s take CPU devices in the place of those.
pub(super) fn widen(graph: &Graph) -> Result<Graph> {
    let types = graph.input_types().into_iter().map(|ty| ty.with_dtype(wide(ty.dtype)));
    let body = |builder: &mut Builder, inputs: &[Atom]| {
        let results = builder.rewrite(graph, inputs, |builder, equation, operands| {
            let mut operands = widened(builder, operands)?;
            if let Primitive::Elementwise(Elementwise::Bitcast(_)) = equation.primitive {
                operands[0] =
                    builder.convert(operands[0], graph.type_of(equation.inputs[0]).dtype)?;
            }
            builder.apply(primitive(&equation.primitive)?, &operands)
        })?;
        widened(builder, &results)
    };
    Ok(Builder::new(trace::source()).nested(types, body)?.with_captures(graph.captures()))
}

/// Literals, and the results of `iota`, `constant` and `bitcast`, are widened where they are used.
fn widened(builder: &mut Builder, atoms: &[Atom]) -> Result<Vec<Atom>> {
    let convert = |&x: &Atom| match x {
        Atom::Literal(x) => Ok(x.convert(wide(x.dtype())).into()),
        Atom::Var(_) => builder.convert(x, wide(builder.type_of(x).dtype)),
    };
    atoms.iter().map(convert).collect()
}

fn primitive(narrow: &Primitive) -> Result<Primitive> {
    Ok(match narrow.map_graphs(widen)? {
        Primitive::Elementwise(Elementwise::Convert(to)) => Elementwise::Convert(wide(to)).into(),
        Primitive::Fold(fold) => {
            let identity =
                fold.monoid.identity.iter().map(|x| x.convert(wide(x.dtype()))).collect();
            Fold {
                monoid: Monoid { identity, combine: fold.monoid.combine.clone() }.into(),
                ..fold
            }
            .into()
        }
        Primitive::Custom(custom) if let CustomRule::Jvp(Rule(rule)) = custom.rule.clone() => {
            let rule = CustomRule::Jvp(Rule(Arc::new(move || widen(&rule()?))));
            Custom { body: custom.body.clone(), rule }.into()
        }
        Primitive::Pmap(pmap) if pmap.devices.iter().any(|id| id.backend == "gpu") => {
            let devices = Device::cpu().logical(pmap.devices.len())?;
            Pmap { devices: devices.iter().map(Device::id).collect(), ..(*pmap).clone() }.into()
        }
        other => other,
    })
}
