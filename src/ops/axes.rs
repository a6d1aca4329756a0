//! Lists of axes as users write them.

use std::ops::RangeFull;

use anyhow::{Context, Result};
use smallvec::{SmallVec, smallvec};
use traxis_primitives::{Axis, NamedAxis, Positions, Type};

use crate::Array;
use crate::trace::resolve;

#[derive(Clone, Debug)]
enum Item {
    Position(isize),
    Name(String),
    AllPositions,
}

/// An ordered list of axes, positional or named. Functions take `impl Into<Axes>`:
///
/// | Written | Means |
/// |---|---|
/// | `0`, `-1` | An axis of the array; negative ones count from the last. |
/// | `"i"` | The axis of the enclosing map with that name. |
/// | `..` | Every axis of the array. |
/// | `[0, 2]`, `["i", "j"]`, `("i", 0)` | Several. For an index over them, the first is major. |
/// | `KeepDims(1)` | The same, leaving each reduced axis of the array in place with extent 1. |
#[derive(Clone, Debug, Default)]
pub struct Axes {
    items: SmallVec<[Item; 2]>,
    pub(super) keep: bool,
}

/// Makes a reduction keep its axes with extent 1, so that the result broadcasts against the input.
///
/// ```
/// # use traxis::prelude::*;
/// let x = Array::from([[1, 2], [3, 5]]);
/// assert_eq!((&x - x.min(KeepDims(1))).to_vec::<i32>()?, [0, 1, 0, 2]);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct KeepDims<A>(pub A);

/// `axis` counted from the first of `rank`, if it is in range.
pub(crate) fn position(axis: isize, rank: usize) -> Option<usize> {
    let position = if axis < 0 { rank.checked_add_signed(axis)? } else { axis as usize };
    (position < rank).then_some(position)
}

impl Axes {
    /// The axes, for an operand of type `ty` inside the maps now in scope.
    pub(crate) fn resolve(&self, ty: &Type) -> Result<traxis_primitives::Axes> {
        let mut axes = traxis_primitives::Axes::new();
        for item in &self.items {
            match item {
                Item::Position(axis) => {
                    let out_of_range = || {
                        format!(
                            "axis {axis} is out of range for {ty}, which has {} axes",
                            ty.rank()
                        )
                    };
                    axes.push(Axis::Position(
                        position(*axis, ty.rank()).with_context(out_of_range)?,
                    ));
                }
                Item::Name(name) => axes.push(Axis::Named(resolve(name)?)),
                Item::AllPositions => axes.extend((0..ty.rank()).map(Axis::Position)),
            }
        }
        traxis_primitives::check_axes(&axes, ty)?;
        Ok(axes)
    }

    /// The result of reducing `positions` of `shape`, with those axes put back if they are kept.
    pub(crate) fn restore(
        &self,
        result: Array,
        shape: &[usize],
        positions: &[usize],
    ) -> Result<Array> {
        let kept = |axis| if positions.contains(&axis) { 1 } else { shape[axis] };
        if self.keep {
            result.reshaped(&(0..shape.len()).map(kept).collect::<Positions>())
        } else {
            Ok(result)
        }
    }

    /// The axes, which must all be positional.
    pub(super) fn positions(&self, ty: &Type) -> Result<Positions> {
        let position = |axis: &Axis| {
            axis.position()
                .with_context(|| format!("expected an axis of {ty}, not the name {axis}"))
        };
        self.resolve(ty)?.iter().map(position).collect()
    }

    /// The axis, which must be one and positional.
    pub(crate) fn single(&self, ty: &Type) -> Result<usize> {
        match self.positions(ty)?[..] {
            [axis] => Ok(axis),
            ref axes => anyhow::bail!("expected one axis of {ty}, not {axes:?}"),
        }
    }

    /// The axes, which must all be names.
    pub(super) fn names(&self) -> Result<Vec<NamedAxis>> {
        let is_name = |item: &Item| matches!(item, Item::Name(_));
        anyhow::ensure!(
            self.items.iter().all(is_name),
            "expected the names of maps, such as \"i\", not positions"
        );
        let axes = self.resolve(&Type::scalar(crate::DType::Bool))?;
        Ok(axes.iter().filter_map(Axis::named).cloned().collect())
    }
}

macro_rules! items {
    ($($ty:ty, $x:pat => $item:expr;)*) => {$(
        impl From<$ty> for Axes {
            fn from($x: $ty) -> Self {
                Self { items: smallvec![$item], keep: false }
            }
        }
    )*};
}

items! {
    i32, axis => Item::Position(axis as isize);
    isize, axis => Item::Position(axis);
    usize, axis => Item::Position(axis.try_into().unwrap_or(isize::MAX));
    &str, name => Item::Name(name.into());
    &String, name => Item::Name(name.clone());
    String, name => Item::Name(name);
    RangeFull, _ => Item::AllPositions;
}

impl From<&Axes> for Axes {
    fn from(axes: &Axes) -> Self {
        axes.clone()
    }
}

impl<A: Into<Axes>> From<KeepDims<A>> for Axes {
    fn from(KeepDims(axes): KeepDims<A>) -> Self {
        Self { keep: true, ..axes.into() }
    }
}

impl<A: Into<Axes>> FromIterator<A> for Axes {
    fn from_iter<I: IntoIterator<Item = A>>(lists: I) -> Self {
        lists.into_iter().map(Into::into).fold(Self::default(), |mut all, axes: Axes| {
            all.items.extend(axes.items);
            Self { keep: all.keep || axes.keep, ..all }
        })
    }
}

impl<A: Into<Axes>, const N: usize> From<[A; N]> for Axes {
    fn from(axes: [A; N]) -> Self {
        axes.into_iter().collect()
    }
}

impl<A: Into<Axes>> From<Vec<A>> for Axes {
    fn from(axes: Vec<A>) -> Self {
        axes.into_iter().collect()
    }
}

impl<A: Into<Axes> + Clone> From<&[A]> for Axes {
    fn from(axes: &[A]) -> Self {
        axes.iter().cloned().collect()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($T:ident)*) => {
        impl<$first: Into<Axes>, $($T: Into<Axes>),*> From<($first, $($T),*)> for Axes {
            #[allow(non_snake_case)]
            fn from(($first, $($T),*): ($first, $($T),*)) -> Self {
                Self::from_iter::<[Axes; _]>([$first.into(), $($T.into()),*])
            }
        }
        tuples!($($T)*);
    };
}

tuples!(A B C D E F);
