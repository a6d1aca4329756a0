//! Whole-array equality, exact and approximate, for tests and assertions.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};
use traxis_primitives::ops::CompareOp;
use traxis_primitives::{DType, Scalar};

use super::{Array, Repr, default_dtype};
use crate::trace::attempt;

impl Array {
    /// Whether the types agree and `close` holds of every pair of elements that differ.
    #[track_caller]
    fn agrees(&self, other: &Array, close: impl Fn(Scalar, Scalar) -> bool) -> bool {
        if [self, other].iter().any(|x| matches!(x.repr, Repr::Traced(_))) {
            let advice = "compare elements with `eq`, and choose by them with `select`";
            attempt::<Array>(|| {
                anyhow::bail!("`==` needs values, but an array is being traced; {advice}")
            });
            return false;
        }
        let read = |x: &Array| Some((x.ty().ok()?, x.value().ok()?.to_tensor().ok()?));
        let (Some((x, xs)), Some((y, ys))) = (read(self), read(other)) else { return false };
        let adapts = (self.weak || other.weak) && default_dtype(x.dtype) == default_dtype(y.dtype);
        let dtype = if self.weak { y.dtype } else { x.dtype };
        let agree = |(&a, &b): (&Scalar, &Scalar)| match dtype.is_float() {
            true => {
                let (a, b) = (a.convert(dtype), b.convert(dtype));
                CompareOp::Eq.holds(a, b) || close(a, b)
            }
            false => a.to_i128() == b.to_i128() || close(a, b),
        };
        x.shape == y.shape
            && (x.dtype == y.dtype || adapts)
            && xs.elements().iter().zip(ys.elements()).all(agree)
    }
}

/// Whether the shapes, element types and all elements are equal. A weak array matches any type of
/// its kind, and a failed one equals nothing. For an array of comparisons use [`Array::eq`].
impl PartialEq for Array {
    #[track_caller]
    fn eq(&self, other: &Array) -> bool {
        self.agrees(other, |_, _| false)
    }
}

fn distance(x: Scalar, y: Scalar) -> f64 {
    if x.dtype().is_float() {
        (x.to_f64() - y.to_f64()).abs()
    } else {
        x.to_i128().abs_diff(y.to_i128()) as f64
    }
}

impl AbsDiffEq for Array {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        f32::EPSILON.into()
    }

    #[track_caller]
    fn abs_diff_eq(&self, other: &Array, epsilon: f64) -> bool {
        self.agrees(other, |x, y| distance(x, y) <= epsilon)
    }
}

impl RelativeEq for Array {
    fn default_max_relative() -> f64 {
        f32::EPSILON.into()
    }

    #[track_caller]
    fn relative_eq(&self, other: &Array, epsilon: f64, max_relative: f64) -> bool {
        self.agrees(other, |x, y| {
            let scale = x.to_f64().abs().max(y.to_f64().abs());
            scale.is_finite() && distance(x, y) <= epsilon.max(scale * max_relative)
        })
    }
}

impl UlpsEq for Array {
    fn default_max_ulps() -> u32 {
        4
    }

    /// Units in the last place are those of the arrays' own element type.
    #[track_caller]
    fn ulps_eq(&self, other: &Array, epsilon: f64, max_ulps: u32) -> bool {
        self.agrees(other, |x, y| {
            let has_ulps = x.dtype() != DType::Bool && !x.is_nan() && !y.is_nan();
            let ulps = match x.dtype().is_float() {
                true => x.bits().abs_diff(y.bits()) as f64,
                false => distance(x, y),
            };
            distance(x, y) <= epsilon || has_ulps && ulps <= max_ulps.into()
        })
    }
}
