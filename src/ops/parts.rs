//! Indices as users write them.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use ndarray::{Dimension, SliceInfo, SliceInfoElem};

use crate::Array;

/// What [`Array::at`] takes for one axis: an integer, an array of them, or a range.
#[derive(Clone)]
pub struct Part(Choice);

#[derive(Clone)]
pub(super) enum Choice {
    Index(Array),
    /// Its start, end and step, by ndarray's rules.
    Range(isize, Option<isize>, isize),
    NewAxis,
}

impl Choice {
    pub const WHOLE: Self = Choice::Range(0, None, 1);
}

/// One [`Part`] for each leading axis: one alone, a tuple of them, or a `Vec<Part>`. An
/// [`s!`](crate::s) will also do, with its steps and new axes.
#[derive(Clone)]
pub struct Parts(pub(super) Vec<Choice>);

/// An end of a range. One that is too large stays out of range.
fn end(end: impl TryInto<isize>) -> isize {
    end.try_into().unwrap_or(isize::MAX)
}

macro_rules! parts {
    ($($ty:ty, $x:pat => $choice:expr;)*) => {$(
        impl From<$ty> for Part {
            fn from($x: $ty) -> Self {
                Self($choice)
            }
        }

        impl From<$ty> for Parts {
            fn from(part: $ty) -> Self {
                Self(vec![Part::from(part).0])
            }
        }
    )*};
}

macro_rules! integer_parts {
    ($($integer:ty),*) => {$(
        parts! {
            $integer, index => Choice::Index(index.into());
            Range<$integer>, range => Choice::Range(end(range.start), Some(end(range.end)), 1);
            RangeFrom<$integer>, range => Choice::Range(end(range.start), None, 1);
            RangeTo<$integer>, range => Choice::Range(0, Some(end(range.end)), 1);
        }
    )*};
}

integer_parts!(i32, isize, usize);

parts! {
    Array, index => Choice::Index(index);
    &Array, index => Choice::Index(index.clone());
    RangeFull, _ => Choice::WHOLE;
}

impl From<Vec<Part>> for Parts {
    fn from(parts: Vec<Part>) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl<T: AsRef<[SliceInfoElem]>, I: Dimension, O: Dimension> From<SliceInfo<T, I, O>> for Parts {
    fn from(slice: SliceInfo<T, I, O>) -> Self {
        let choice = |&part: &SliceInfoElem| match part {
            SliceInfoElem::Index(index) => Choice::Index(index.into()),
            SliceInfoElem::Slice { start, end, step } => Choice::Range(start, end, step),
            SliceInfoElem::NewAxis => Choice::NewAxis,
        };
        Self(slice.as_ref().iter().map(choice).collect())
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($T:ident)*) => {
        impl<$first: Into<Part>, $($T: Into<Part>),*> From<($first, $($T),*)> for Parts {
            #[allow(non_snake_case)]
            fn from(($first, $($T),*): ($first, $($T),*)) -> Self {
                Self(vec![$first.into().0, $($T.into().0),*])
            }
        }
        tuples!($($T)*);
    };
}

tuples!(A B C D E F);
