//! Rust's operators on arrays. The right side is anything that converts to an array. The left may
//! also be an `f64` or an `i32`; with more types there, `(0.5 * &x).sqrt()` could not be inferred.

use std::iter::{Product, Sum};
use std::ops;

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, UnaryOp};

use super::elementwise::{arithmetic, floored_remainder, promoting};
use super::promote::{broadcasting, inexact};
use crate::Array;
use crate::trace::attempt;

fn operate(op: BinaryOp, x: Array, y: Array) -> Result<Array> {
    match op {
        BinaryOp::Div => promoting(op, inexact, &[x, y]),
        BinaryOp::Rem => floored_remainder(x, y),
        _ => arithmetic(op, x, y),
    }
}

macro_rules! binary {
    ($trait:ident $method:ident $op:ident: $left:ty, $right:ty $(, $generic:ident)?) => {
        impl$(<$generic: Into<Array>>)? ops::$trait<$right> for $left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: $right) -> Array {
                attempt(|| operate(BinaryOp::$op, self.into(), other.into()))
            }
        }
    };
}

macro_rules! operators {
    ($($trait:ident $method:ident $assign:ident $assign_method:ident $op:ident [$($scalar:ty),*],)*) => {$(
        binary!($trait $method $op: Array, T, T);
        binary!($trait $method $op: &Array, T, T);
        $(
            binary!($trait $method $op: $scalar, Array);
            binary!($trait $method $op: $scalar, &Array);
        )*

        impl<T: Into<Array>> ops::$assign<T> for Array {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$trait::$method(&*self, other);
            }
        }
    )*};
}

operators! {
    Add add AddAssign add_assign Add [f64, i32],
    Sub sub SubAssign sub_assign Sub [f64, i32],
    Mul mul MulAssign mul_assign Mul [f64, i32],
    Div div DivAssign div_assign Div [f64, i32],
    Rem rem RemAssign rem_assign Rem [f64, i32],
    BitAnd bitand BitAndAssign bitand_assign And [i32],
    BitOr bitor BitOrAssign bitor_assign Or [i32],
    BitXor bitxor BitXorAssign bitxor_assign Xor [i32],
    Shl shl ShlAssign shl_assign ShiftLeft [i32],
    Shr shr ShrAssign shr_assign ShiftRight [i32],
}

macro_rules! unary {
    ($($trait:ident $method:ident $operand:ty,)*) => {$(
        impl ops::$trait for $operand {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                attempt(|| broadcasting(UnaryOp::$trait, &[self.into()]))
            }
        }
    )*};
}

unary! {
    Neg neg Array,
    Neg neg &Array,
    Not not Array,
    Not not &Array,
}

macro_rules! folds {
    ($($trait:ident $method:ident $op:ident $empty:literal $item:ty,)*) => {$(
        impl<'a> $trait<$item> for Array {
            #[track_caller]
            fn $method<I: Iterator<Item = $item>>(mut items: I) -> Array {
                let mut total = items.next().map_or(Array::from($empty), Into::into);
                for item in items {
                    total = attempt(|| arithmetic(BinaryOp::$op, total, item.into()));
                }
                total
            }
        }
    )*};
}

folds! {
    Sum sum Add 0 Array,
    Sum sum Add 0 &'a Array,
    Product product Mul 1 Array,
    Product product Mul 1 &'a Array,
}
