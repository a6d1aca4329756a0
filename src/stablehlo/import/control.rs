//! Loops and branches.

use anyhow::{Context, Result, ensure};
use traxis_primitives::ops::{BinaryOp, Cond, Elementwise, UnaryOp, While};
use traxis_primitives::{Atom, DType, Shape};

use super::Site;

impl Site<'_> {
    pub(super) fn repeat(&mut self) -> Result<Vec<Atom>> {
        let (graphs, captures) = self.graphs()?;
        let [condition, body] = graphs.try_into().ok().context("it needs two regions")?;
        let constants = captures.len();
        let repeat = While { lanes: Shape::new(), constants, max_turns: None, condition, body };
        Ok(self.builder.apply(repeat, &[captures, self.operands.clone()].concat())?.into_vec())
    }

    pub(super) fn branch(&mut self) -> Result<Vec<Atom>> {
        let ([choice], (branches, captures)) = (self.take()?, self.graphs()?);
        let (builder, is_if) = (&mut *self.builder, self.op.name == "stablehlo.if");
        ensure!(
            if is_if { branches.len() == 2 } else { !branches.is_empty() },
            "it lacks a branch"
        );
        let index = if is_if {
            ensure!(builder.type_of(choice).dtype == DType::Bool, "its condition must be i1");
            builder.unary(UnaryOp::Not, choice)?
        } else {
            // Any index out of range, negative ones included, means the last branch.
            let unsigned = builder.single(Elementwise::Bitcast(DType::U32), &[choice])?;
            builder.with_constant(BinaryOp::Min, unsigned, branches.len() - 1)?
        };
        let operands = [vec![builder.convert(index, DType::I32)?], captures].concat();
        Ok(builder.apply(Cond { lanes: Shape::new(), branches }, &operands)?.into_vec())
    }
}
