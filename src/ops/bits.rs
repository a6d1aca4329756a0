//! Functions of how numbers are represented.

use std::convert::identity;

use anyhow::{Result, ensure};
use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, UnaryOp};

use super::elementwise::{promoting, select};
use super::promote::{inexact, promote};
use crate::Array;
use crate::trace::attempt;

/// `x` and `y` in their common type, at the width that users see.
fn at_common_width(x: Array, y: Array, adjust: fn(DType) -> DType) -> Result<[Array; 2]> {
    let operands = promote(&[x, y], adjust)?;
    Ok([operands[0].narrowed()?, operands[1].narrowed()?])
}

impl Array {
    /// The number of bits that are set in each integer.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![0i8, 6, -1]);
    /// assert_eq!(x.count_ones().to_vec::<i8>()?, [0, 2, 8]);
    /// assert_eq!(x.leading_zeros().to_vec::<i8>()?, [8, 5, 0]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn count_ones(&self) -> Array {
        attempt(|| super::apply(UnaryOp::PopulationCount, &[self.narrowed()?]))
    }

    /// The number of zeros before the highest bit that is set in each integer.
    #[track_caller]
    pub fn leading_zeros(&self) -> Array {
        attempt(|| super::apply(UnaryOp::LeadingZeros, &[self.narrowed()?]))
    }

    /// `>>` with zeros shifted in, even for signed types.
    #[track_caller]
    pub fn shift_right_logical(&self, count: impl Into<Array>) -> Array {
        self.composed_with(count, |x, count| {
            let types = (x.ty()?, count.ty()?);
            let [x, count] = at_common_width(x, count, identity)?;
            let dtype = x.dtype();
            ensure!(
                dtype.is_integer(),
                "shift_right_logical takes integers, not ({}, {}); convert with `astype`",
                types.0,
                types.1
            );
            Ok((x.bitcast(dtype.unsigned()) >> count.bitcast(dtype.unsigned())).bitcast(dtype))
        })
    }

    /// Whether the sign bit of each element is set, as it is for -0.
    #[track_caller]
    pub fn signbit(&self) -> Array {
        self.composed(|x| {
            let dtype = x.ty()?.dtype;
            Ok(if dtype.is_float() { x.bitcast(dtype.signed()) } else { x }.lt(0))
        })
    }

    /// The size of each element with the sign of `sign`, as a float.
    #[track_caller]
    pub fn copysign(&self, sign: impl Into<Array>) -> Array {
        self.composed_with(sign, |x, sign| {
            let operands = promote(&[x, sign], inexact)?;
            let size = operands[0].abs();
            Ok(select(operands[1].signbit(), -&size, size))
        })
    }

    /// The float next to each element, in the direction of `toward`.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::from(1.0).nextafter(2.0).item::<f32>()?, 1.0 + f32::EPSILON);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn nextafter(&self, toward: impl Into<Array>) -> Array {
        attempt(|| {
            let operands = at_common_width(self.clone(), toward.into(), inexact)?;
            promoting(BinaryOp::NextAfter, identity, &operands.map(|x| x.with_weak(false)))
        })
    }
}
