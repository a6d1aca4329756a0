//! Contractions and convolutions.

use anyhow::{Context, Result, bail, ensure};
use smallvec::smallvec;
use traxis_primitives::ops::{BinaryOp, CompareOp, Cumulative, Dot, Movement, ReduceOp};
use traxis_primitives::{Atom, DType, Positions, Scalar};

use super::Site;
use super::shape::{broadcast, ranking, transpose};
use super::window::Window;
use crate::stablehlo::text::Attribute;

/// The positions in a layout such as `[b, 0, 1, f]` of its two `letters`, then of its numbers.
fn layout(layout: &Attribute<'_>, letters: [&str; 2]) -> Option<Positions> {
    let Attribute::List(items) = layout else { return None };
    let role = |item: &Attribute<'_>| match item {
        Attribute::Word(word) => letters.iter().position(|letter| letter == word),
        Attribute::Integer(number) => usize::try_from(*number).ok()?.checked_add(2),
        _ => None,
    };
    let roles = items.iter().map(role).collect::<Option<Vec<_>>>()?;
    (0..roles.len().max(2)).map(|role| roles.iter().position(|&it| it == role)).collect()
}

impl Site<'_> {
    /// The operands in the type that their products are summed in: the widest that is declared.
    fn factors(&mut self) -> Result<[Atom; 2]> {
        let types = self.op.operand_types.iter().take(2).chain([self.result()?]).map(|ty| ty.dtype);
        let widest = types.max_by_key(|dtype| (dtype.is_float(), dtype.bits()));
        let dtype = widest.filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I32);
        let [x, y] = self.take()?.map(|x| self.builder.convert(x, dtype));
        Ok([x?, y?])
    }

    /// The axes of the two operands that have a role in a `dot_general`.
    fn paired_axes(&self, role: &str) -> Result<[Positions; 2]> {
        let generic = |side| self.op.sizes(&format!("{side}_{role}_dimensions"));
        match self.op.attribute(&format!("{role}_dims")) {
            Some(Attribute::List(sides)) if let [x, y] = &sides[..] => Ok([x.sizes()?, y.sizes()?]),
            Some(_) => bail!("`{role}_dims` needs a list for each operand"),
            None => Ok([generic("lhs")?, generic("rhs")?]),
        }
    }

    pub(super) fn dot(&mut self) -> Result<Atom> {
        let [x, y] = self.factors()?;
        let last = self.builder.type_of(x).rank().saturating_sub(1);
        let contracting = match self.op.name {
            "stablehlo.dot" => [smallvec![last], smallvec![0]],
            _ => self.paired_axes("contracting")?,
        };
        let dot = Dot { batch: self.paired_axes("batching")?, contracting, names: Vec::new() };
        let product = self.builder.single(dot, &[x, y])?;
        self.builder.convert(product, self.result()?.dtype)
    }

    /// A product in which runs of the left operand's ragged axis each belong to one group. It is
    /// computed for every group, with the elements of the others as zeros.
    pub(super) fn ragged_dot(&mut self) -> Result<Atom> {
        let [x, y, sizes] = self.take()?;
        self.operands = vec![x, y];
        let ([x, y], op) = (self.factors()?, self.op);
        let (batch, contracting) =
            (self.paired_axes("batching")?, self.paired_axes("contracting")?);
        let (ragged, ty) = (op.size("lhs_ragged_dimensions")?, self.builder.type_of(x));
        let (dot, dtype) = (Dot { batch, contracting, names: Vec::new() }, self.result()?.dtype);
        let builder = &mut *self.builder;
        if dot.batch[0].contains(&ragged) {
            let product = builder.single(dot, &[x, y])?;
            return builder.convert(product, dtype);
        }

        // The sizes may differ along the batch axes, and those of the ragged one's kind before it.
        let kind = dot.groups(0, ty.rank()).into_iter().find(|axes| axes.contains(&ragged));
        let earlier =
            kind.context("it has no such axis")?.into_iter().take_while(|&it| it != ragged);
        let last =
            builder.type_of(sizes).rank().checked_sub(1).context("its sizes have no axis")?;
        let axes = dot.batch[0].iter().copied().chain(earlier).take(last).map(|axis| axis + 1);
        let axes: Positions = axes.chain([0]).collect();
        let count = builder.type_of(sizes).shape[last];
        let ends = Cumulative { op: ReduceOp::Sum, axis: last, reverse: false };
        let (ends, shape) = (builder.single(ends, &[sizes])?, ty.with_axis(0, count).shape);
        let places = builder.iota(builder.type_of(sizes).dtype, &shape, ragged + 1)?;
        let starts = builder.binary(BinaryOp::Sub, ends, sizes)?;
        let mut x = builder.insert_axis(x, 0, count)?;
        for (comparison, bounds) in [(CompareOp::Ge, starts), (CompareOp::Lt, ends)] {
            let bounds = broadcast(builder, bounds, &shape, axes.clone())?;
            let is_inside = builder.compare(comparison, places, bounds)?;
            x = builder.select(is_inside, x, Scalar::zero(ty.dtype).into())?;
        }

        let (mut dot, groups) = (dot.with_axis(0, 0), op.sizes("rhs_group_dimensions")?);
        let batch_rank = dot.batch[0].len();
        dot.contracting[0].extend(groups.iter().map(|_| 0));
        dot.contracting[1].extend(groups.clone());
        let mut product = builder.single(dot, &[x, y])?;
        if groups.is_empty() {
            product = builder.move_axis(product, batch_rank, 0)?;
        }
        builder.convert(product, dtype)
    }

    pub(super) fn convolution(&mut self) -> Result<Atom> {
        let layouts = || match self.op.attribute("dim_numbers|dimension_numbers")? {
            Attribute::List(all) if let [x, kernel, result] = &all[..] => Some([
                layout(x, ["b", "f"])?,
                layout(kernel, ["o", "i"])?,
                layout(result, ["b", "f"])?,
            ]),
            _ => None,
        };
        let layouts = layouts().filter(|all| all.iter().all(|one| one.len() == all[0].len()));
        let [input_axes, kernel_axes, result_axes] =
            layouts.context("its dimension numbers are not valid")?;
        let ([x, kernel], rank, op) = (self.factors()?, input_axes.len(), self.op);
        let (dtype, builder) = (self.result()?.dtype, &mut *self.builder);

        let x = transpose(builder, x, &input_axes)?;
        let kernel = transpose(builder, kernel, &kernel_axes)?;
        let reversed = op.per_axis("reverse|window_reversal", rank - 2, 0)?;
        let axes = (2..rank).filter(|axis| reversed[axis - 2] != 0).collect();
        let kernel = builder.movement(Movement::Reverse { axes }, kernel)?;
        let ty = builder.type_of(kernel);
        let windows = Window::new(op, ty.shape[2..].into())?;
        let windows = windows.slide(builder, x, Scalar::zero(ty.dtype).into())?;

        let counts = [op.size_or("batch_group_count", 1)?, op.size_or("feature_group_count", 1)?];
        ensure!(counts.contains(&1), "it may group its batch or its features, but not both");
        let grouped_axis = usize::from(counts[0] == 1);
        let groups = counts[grouped_axis];
        let mut grouped = |x: Atom, axis: usize| {
            let extent = builder.type_of(x).shape[axis];
            ensure!(
                groups > 0 && extent.is_multiple_of(groups),
                "{groups} groups do not divide {extent}"
            );
            builder.split_axis(x, axis, &[groups, extent / groups])
        };
        let operands = [grouped(windows, grouped_axis)?, grouped(kernel, 0)?];

        // The features, then the axes within a window, unless memory has the features last.
        let mut contracting: [Positions; 2] =
            [[2].into_iter().chain(rank + 1..2 * rank - 1).collect(), (2..=rank).collect()];
        if input_axes[1] == rank - 1 {
            contracting.iter_mut().for_each(|axes| axes.rotate_left(1));
        }
        let batch = [smallvec![grouped_axis], smallvec![0]];
        let product = builder.single(Dot { batch, contracting, names: Vec::new() }, &operands)?;

        // From [groups, batch, spatial.., outputs] to [batch, groups * outputs, spatial..].
        let order: Positions = [1, 0, rank].into_iter().chain(2..rank).collect();
        let product = transpose(builder, product, &order)?;
        let mut shape = builder.type_of(product).without_axis(1).shape;
        shape[1] = ty.shape[0];
        let product = builder.reshape(product, &shape)?;
        let product = transpose(builder, product, &ranking(&result_axes))?;
        builder.convert(product, dtype)
    }
}
