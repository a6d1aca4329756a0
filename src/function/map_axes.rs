//! `in_axes` and `out_axes`: which axis of each leaf of a tree a map runs over.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::Type;

use crate::ops::position;
use crate::tree::Outline;

/// For each leaf of a tree, the axis that a map runs over. A choice made for a subtree holds for
/// all its leaves.
///
/// It is usually written as one of these, which nest:
///
/// | Written | Means |
/// |---|---|
/// | `1`, `-1` | That axis; negative ones count from the last. |
/// | `None` | No axis: all lanes share the value. |
/// | `(0, None)`, `[0, 1]`, `vec![..]` | One choice for each argument, element or field, in order. |
/// | `MapAxes::all(0).with("bias", None)` | Choices for fields or keys by name, and one for the rest. |
#[derive(Clone, Debug)]
pub struct MapAxes(Choice);

#[derive(Clone, Debug)]
enum Choice {
    All(Option<isize>),
    Each(Vec<MapAxes>),
    Named { name: String, axes: Box<MapAxes>, rest: Box<MapAxes> },
}

impl MapAxes {
    /// The choice `axes`, as a start for [`with`](Self::with).
    pub fn all(axes: impl Into<MapAxes>) -> Self {
        axes.into()
    }

    /// These choices, with another for the field or key called `name`.
    pub fn with(self, name: impl ToString, axes: impl Into<MapAxes>) -> Self {
        Self(Choice::Named {
            name: name.to_string(),
            axes: Box::new(axes.into()),
            rest: Box::new(self),
        })
    }

    /// The choice for each leaf of the tree at `path`.
    pub(crate) fn resolve(&self, tree: &Outline, path: &str) -> Result<Vec<Option<isize>>> {
        let count = tree.children.len();
        match &self.0 {
            Choice::All(axis) => return Ok(vec![*axis; tree.paths(path).len()]),
            // A function of one parameter may be given a list of one.
            Choice::Each(list) if list.len() == 1 && count != 1 => {
                return list[0].resolve(tree, path);
            }
            _ => self.check(tree, path)?,
        }
        let mut axes = Vec::new();
        for (index, (name, step, child)) in tree.children.iter().enumerate() {
            axes.extend(self.of_child(index, name).resolve(child, &format!("{path}{step}"))?);
        }
        Ok(axes)
    }

    fn check(&self, tree: &Outline, path: &str) -> Result<()> {
        let names: Vec<&String> = tree.children.iter().map(|(name, ..)| name).collect();
        match &self.0 {
            Choice::All(_) => Ok(()),
            _ if tree.is_leaf => {
                bail!("{path} is one array, so it takes one axis or `None`, not several")
            }
            Choice::Each(list) => {
                let (given, parts) = (list.len(), names.len());
                ensure!(
                    given == parts,
                    "{given} axes are given for the {parts} parts of {path}; give one for each"
                );
                Ok(())
            }
            Choice::Named { name, rest, .. } => {
                ensure!(
                    names.contains(&name),
                    "{path} has no part called {name:?}; it has {names:?}"
                );
                rest.check(tree, path)
            }
        }
    }

    fn of_child(&self, index: usize, child: &str) -> &MapAxes {
        match &self.0 {
            Choice::All(_) => self,
            Choice::Each(list) => &list[index],
            Choice::Named { name, axes, .. } if name == child => axes,
            Choice::Named { rest, .. } => rest.of_child(index, child),
        }
    }
}

impl From<Option<i32>> for MapAxes {
    fn from(axis: Option<i32>) -> Self {
        Self(Choice::All(axis.map(|axis| axis as isize)))
    }
}

impl From<i32> for MapAxes {
    fn from(axis: i32) -> Self {
        Some(axis).into()
    }
}

impl From<isize> for MapAxes {
    fn from(axis: isize) -> Self {
        Self(Choice::All(Some(axis)))
    }
}

impl From<usize> for MapAxes {
    fn from(axis: usize) -> Self {
        isize::try_from(axis).unwrap_or(isize::MAX).into()
    }
}

impl<T: Into<MapAxes>> From<Vec<T>> for MapAxes {
    fn from(list: Vec<T>) -> Self {
        Self(Choice::Each(list.into_iter().map(Into::into).collect()))
    }
}

impl<T: Into<MapAxes>, const N: usize> From<[T; N]> for MapAxes {
    fn from(list: [T; N]) -> Self {
        Vec::from(list).into()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($T:ident)*) => {
        impl<$first: Into<MapAxes>, $($T: Into<MapAxes>),*> From<($first, $($T),*)> for MapAxes {
            #[allow(non_snake_case)]
            fn from(($first, $($T),*): ($first, $($T),*)) -> Self {
                Self(Choice::Each(vec![$first.into(), $($T.into()),*]))
            }
        }
        tuples!($($T)*);
    };
}

tuples!(A B C D E F G H);

/// The position of each leaf's batch axis, for leaves of these types once they have that axis.
pub(super) fn positions(
    axes: &MapAxes,
    tree: &Outline,
    root: &str,
    types: &[Type],
    adds_axis: bool,
) -> Result<Vec<Option<usize>>> {
    let resolve = |((axis, ty), path): ((Option<isize>, &Type), String)| {
        let advice =
            if adds_axis { "" } else { "; use `None` for an argument that all lanes share" };
        let out_of_range =
            |axis| format!("axis {axis} is out of range for {path}, which is {ty}{advice}");
        axis.map(|axis| {
            position(axis, ty.rank() + usize::from(adds_axis)).with_context(|| out_of_range(axis))
        })
        .transpose()
    };
    axes.resolve(tree, root)?.into_iter().zip(types).zip(tree.paths(root)).map(resolve).collect()
}
