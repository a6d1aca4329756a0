//! Loops, branches, and the collectives of a module that traxis exported.

use anyhow::{Context, Result, ensure};
use traxis_primitives::ops::{BinaryOp, Collective, Cond, Elementwise, UnaryOp, While};
use traxis_primitives::{Atom, DType, NamedAxis, Shape};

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

    fn replicas(&self) -> Result<NamedAxis> {
        let axis = self.importer.replicas.clone();
        axis.context("collectives are supported only in a module that traxis exported")
    }

    pub(super) fn replica_id(&mut self) -> Result<Atom> {
        let index = self.builder.single(Collective::AxisIndex(vec![self.replicas()?]), &[])?;
        self.builder.convert(index, DType::U32)
    }

    /// The replicas, for an operation over all of them whose attributes `axes` are 0.
    fn all_replicas(&self, axes: &[&str]) -> Result<Vec<NamedAxis>> {
        let axis = self.replicas()?;
        let is_whole = self.op.sizes("replica_groups")?.into_iter().eq(0..axis.size);
        let is_leading = axes.iter().all(|name| self.op.size(name).is_ok_and(|axis| axis == 0));
        ensure!(is_whole && is_leading, "it must join all replicas, along axis 0");
        Ok(vec![axis])
    }

    pub(super) fn all_gather(&mut self) -> Result<Atom> {
        let gather = Collective::AllGather(self.all_replicas(&["all_gather_dim"])?);
        let all = self.builder.single(gather, &self.operands)?;
        self.builder.reshape(all, &self.result()?.shape)
    }

    pub(super) fn all_to_all(&mut self) -> Result<Atom> {
        let axes = self.all_replicas(&["split_dimension", "concat_dimension"])?;
        self.builder.single(Collective::AllToAll(axes), &self.operands)
    }

    pub(super) fn collective_permute(&mut self) -> Result<Atom> {
        let table = self.op.sizes("source_target_pairs")?;
        let pairs = table.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
        self.builder.single(Collective::Permute(vec![self.replicas()?], pairs), &self.operands)
    }
}
