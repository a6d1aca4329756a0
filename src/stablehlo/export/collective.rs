//! The exchanges of `pmap`s, between replicas. A grid with fewer devices than the module has
//! replicas is repeated among them.

use std::collections::BTreeMap;

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, Collective};
use traxis_primitives::{AxisLevel, DType, Equation, Graph, NamedAxis, Primitive, Scalar, Type};

use super::writer::{Value, Writer, joined};

/// The fewest replicas that every grid of `graph` divides.
pub(super) fn replicas(graph: &Graph) -> usize {
    let own = |equation: &Equation| match &equation.primitive {
        Primitive::Pmap(pmap) => pmap.devices.len().max(1),
        _ => 1,
    };
    let nested = graph.equations().iter().flat_map(|it| it.primitive.graphs()).map(replicas);
    graph.equations().iter().map(own).chain(nested).fold(1, |all, count| {
        (1..).map(|times| times * all).find(|n| n % count == 0).expect("their product is one")
    })
}

fn stride(axis: &NamedAxis) -> usize {
    let AxisLevel::Grid { stride } = axis.level else { unreachable!("`on_replicas` names grids") };
    stride
}

/// Rows of `width` numbers, as an attribute.
fn table(rows: &[Vec<usize>], width: usize) -> String {
    let text = joined(rows.iter().map(|row| format!("{row:?}")));
    format!("dense<[{text}]> : tensor<{}x{width}xi64>", rows.len())
}

impl Writer {
    /// The replicas that differ only along `axes`, in row-major order of those.
    fn groups(&self, axes: &[NamedAxis]) -> Vec<Vec<usize>> {
        let mut groups = BTreeMap::<usize, BTreeMap<usize, usize>>::new();
        for replica in 0..self.replicas {
            let (first, place) = axes.iter().fold((replica, 0), |(first, place), axis| {
                let coordinate = replica / stride(axis) % axis.size;
                (first - coordinate * stride(axis), place * axis.size + coordinate)
            });
            groups.entry(first).or_default().insert(place, replica);
        }
        groups.into_values().map(|group| group.into_values().collect()).collect()
    }

    fn axis_index(&mut self, axes: &[NamedAxis]) -> Result<Value> {
        let replica = self.single("replica_id", &[], "", &Type::scalar(DType::U32));
        let mut index = self.expanded(&[replica], |builder, x| {
            let (replica, mut index) = (builder.convert(x[0], DType::I32)?, Scalar::from(0).into());
            for axis in axes {
                let above = builder.with_constant(BinaryOp::Div, replica, stride(axis))?;
                let coordinate = builder.with_constant(BinaryOp::Rem, above, axis.size)?;
                index = builder.with_constant(BinaryOp::Mul, index, axis.size)?;
                index = builder.binary(BinaryOp::Add, index, coordinate)?;
            }
            Ok(vec![index])
        })?;
        Ok(index.remove(0))
    }

    pub(super) fn collective(&mut self, op: &Collective, x: &[Value], ty: &Type) -> Result<Value> {
        let (groups, count) = (self.groups(op.axes()), op.lanes());
        let listed = format!("replica_groups = {}", table(&groups, count));
        Ok(match op {
            Collective::AxisIndex(axes) => self.axis_index(axes)?,
            Collective::AllGather(_) => {
                let row = self.reshape(&x[0], &x[0].ty.with_axis(0, 1).shape);
                self.single(
                    "all_gather",
                    &[row],
                    &format!("all_gather_dim = 0 : i64, {listed}"),
                    ty,
                )
            }
            Collective::Permute(_, pairs) => {
                let within = |group: &Vec<usize>| {
                    Vec::from_iter(pairs.iter().map(|&(from, to)| vec![group[from], group[to]]))
                };
                let pairs = table(&Vec::from_iter(groups.iter().flat_map(within)), 2);
                self.single("collective_permute", x, &format!("source_target_pairs = {pairs}"), ty)
            }
            Collective::AllToAll(_) => {
                let axes = "split_dimension = 0 : i64, concat_dimension = 0 : i64";
                let attributes = format!("{axes}, split_count = {count} : i64, {listed}");
                self.single("all_to_all", x, &attributes, ty)
            }
        })
    }
}
