//! The batching rules of calls that carry a rule of their own, which stay calls.

use std::sync::Arc;

use anyhow::{Result, ensure};
use traxis_primitives::Builder;
use traxis_primitives::ops::{Custom, CustomRule, JvpRule, Rule};

use super::control::at_front;
use super::{Batched, Batcher, values};
use crate::without_rules;

impl Batcher<'_> {
    pub(super) fn custom(&mut self, custom: &Custom, operands: &[Batched]) -> Result<Vec<Batched>> {
        let in_axes: Vec<_> = operands.iter().map(|x| x.axis).collect();
        let mut are_batched: Vec<bool> = in_axes.iter().map(Option::is_some).collect();
        match &custom.rule {
            CustomRule::Vmap(_) if !are_batched.contains(&true) => {
                self.inline(&custom.body, operands)
            }
            CustomRule::Vmap(rule) => {
                let (graph, results) = rule.0(self.axis.size, &are_batched)?;
                let arguments = self.place_all(operands, &are_batched, 0)?;
                let outputs =
                    self.builder.inline(&graph, &arguments)?.into_iter().zip(at_front(&results));
                Ok(outputs.map(|(value, axis)| Batched { value, axis }).collect())
            }
            CustomRule::Jvp(rule) => {
                let (mut body, mut results) = self.graph(&custom.body, &in_axes, &[])?;
                // A derivative may differ between lanes even where the value does not.
                if are_batched.contains(&true) && results.contains(&false) {
                    let varying = self.varying(rule, &in_axes).unwrap_or(vec![true; results.len()]);
                    (body, results) = self.graph(&custom.body, &in_axes, &varying)?;
                }
                let rule = CustomRule::Jvp(self.jvp_rule(
                    rule.clone(),
                    in_axes.repeat(2),
                    results.repeat(2),
                ));
                self.results(Custom { body, rule }, &values(operands), &results, 0)
            }
            &CustomRule::Adjoint(residuals) => {
                // Every lane has its own cotangents. A shared tangent is broadcast, which sums them.
                let seeds = vec![true; custom.body.inputs().len() - residuals];
                let in_axes = at_front(&[&are_batched[..residuals], &seeds].concat());
                let (body, _) =
                    self.graph(&custom.body, &in_axes, &vec![true; custom.body.outputs().len()])?;
                are_batched[residuals..].fill(true);
                let arguments = self.place_all(operands, &are_batched, 0)?;
                self.results(Custom { body, rule: custom.rule.clone() }, &arguments, &seeds, 0)
            }
            CustomRule::StopGradient | CustomRule::Checkpoint | CustomRule::Recompute => {
                let (body, results) = self
                    .nested(&custom.body, &in_axes, |_, results| Ok((values(&results), results)))?;
                let outputs = self
                    .builder
                    .apply(Custom { body, rule: custom.rule.clone() }, &values(operands))?;
                Ok(outputs
                    .into_iter()
                    .zip(results)
                    .map(|(value, x)| Batched { value, ..x })
                    .collect())
            }
        }
    }

    /// For each result, whether `rule` makes it or its tangent differ between lanes. A rule that
    /// fails is an error only once it is used.
    fn varying(&self, rule: &Rule<JvpRule>, in_axes: &[Option<usize>]) -> Option<Vec<bool>> {
        // A rule usually calls its own function, whose rule is not to be traced in its turn.
        let graph = rule.0().ok()?;
        let (_, both) = self.graph(&*without_rules(&graph).ok()?, &in_axes.repeat(2), &[]).ok()?;
        let (results, tangents) = both.split_at(both.len() / 2);
        Some(results.iter().zip(tangents).map(|(result, tangent)| result | tangent).collect())
    }

    /// The rule that batches `rule` when it is asked for.
    fn jvp_rule(
        &self,
        rule: Rule<JvpRule>,
        in_axes: Vec<Option<usize>>,
        results: Vec<bool>,
    ) -> Rule<JvpRule> {
        let (axis, source) = (self.axis.clone(), self.builder.source);
        Rule(Arc::new(move || {
            let (graph, are_batched) = Batcher { builder: &mut Builder::new(source), axis: &axis }
                .graph(&rule.0()?, &in_axes, &results)?;
            ensure!(
                are_batched == results,
                "a custom rule differs between the lanes of {axis}, though none of its arguments does"
            );
            Ok(graph)
        }))
    }
}
