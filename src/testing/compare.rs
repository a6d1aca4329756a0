//! Compares trees of arrays up to rounding.

use anyhow::{Result, bail, ensure};
use traxis_primitives::{DType, Scalar, unravel};

use crate::trace::enter;
use crate::tree::{Flat, Outline};
use crate::{Argument, Array};

/// Checks that two trees are equal but for rounding, and says where they are not.
///
/// Structures and types must match, as must integers, infinities and NaNs. A float may be off by
/// 64 units in the last place of the largest finite element expected in its array, or of 1 if that
/// is larger; by 4 units in the 16-bit types.
#[track_caller]
pub fn check_close<T: crate::Tree>(
    actual: impl Argument<Tree = T>,
    expected: impl Argument<Tree = T>,
) -> Result<()> {
    enter(|| compare_trees(&Flat::of(&actual), &Flat::of(&expected), &Outline::of(&expected), None))
}

pub(super) fn compare_trees(
    actual: &Flat,
    expected: &Flat,
    outline: &Outline,
    tolerance: Option<f64>,
) -> Result<()> {
    ensure!(actual.structure == expected.structure, "the results differ in structure");
    let mut leaves = actual.leaves.iter().zip(&expected.leaves).zip(outline.paths("output"));
    leaves.try_for_each(|((actual, expected), path)| compare(actual, expected, &path, tolerance))
}

fn default_tolerance(dtype: DType) -> f64 {
    let one = Scalar::one(dtype);
    let unit = Scalar::from_bits(dtype, one.bits() + 1).to_f64() - 1.0;
    unit * if dtype.size() == 2 { 4.0 } else { 64.0 }
}

fn compare(actual: &Array, expected: &Array, path: &str, tolerance: Option<f64>) -> Result<()> {
    let (ty, wanted) = (actual.ty()?, expected.ty()?);
    ensure!(ty == wanted, "{path} is {ty}, but should be {wanted}");
    let read = |x: &Array| x.narrowed()?.value()?.to_tensor();
    let (xs, ys) = (read(actual)?, read(expected)?);
    let sizes = ys.elements().iter().map(|y| y.to_f64().abs()).filter(|size| size.is_finite());
    let allowed =
        sizes.fold(1.0, f64::max) * tolerance.unwrap_or_else(|| default_tolerance(ty.dtype));
    let agree = |x: &Scalar, y: &Scalar| {
        x == y
            || ty.dtype.is_float()
                && (x.is_nan() && y.is_nan() || (x.to_f64() - y.to_f64()).abs() <= allowed)
    };
    let Some(flat) = xs.elements().iter().zip(ys.elements()).position(|(x, y)| !agree(x, y)) else {
        return Ok(());
    };
    let (place, x, y) = (unravel(flat, &ty.shape), xs.elements()[flat], ys.elements()[flat]);
    bail!(
        "{path} at {place:?} is {x}, but should be {y}\nactual:\n{actual:?}\nexpected:\n{expected:?}"
    )
}
