//! How a window moves over an array: the options of convolutions, windowed reductions and pools.

use anyhow::{Result, bail, ensure};
use traxis_primitives::ops::{Movement, Span};
use traxis_primitives::{MAX_ELEMENTS, Scalar, Shape};

use crate::Array;

/// A number for each axis that a window slides along, written as an array, slice or `Vec`. A single
/// number stands for all of them.
#[derive(Clone, Debug)]
pub struct PerAxis(Vec<usize>);

impl From<usize> for PerAxis {
    fn from(all: usize) -> Self {
        Self(vec![all])
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis {
    fn from(each: [usize; N]) -> Self {
        Self(each.into())
    }
}

impl From<&[usize]> for PerAxis {
    fn from(each: &[usize]) -> Self {
        Self(each.into())
    }
}

impl From<Vec<usize>> for PerAxis {
    fn from(each: Vec<usize>) -> Self {
        Self(each)
    }
}

/// The values of the option `name` for each of `count` axes.
fn spread<T: Copy + std::fmt::Debug>(name: &str, values: &[T], count: usize) -> Result<Vec<T>> {
    match values {
        _ if values.len() == count => Ok(values.into()),
        [all] => Ok(vec![*all; count]),
        _ => bail!(
            "the {name} {values:?} is for {} axes, but the window slides along {count}; \
             give one value, or one for each axis",
            values.len()
        ),
    }
}

/// How far a window may reach past the ends of an array. A number pads every end by that much, and
/// an array of pairs is [`Padding::Explicit`].
#[derive(Clone, Debug)]
pub enum Padding {
    /// Not at all.
    Valid,
    /// So that an axis of extent `n` has `ceil(n / stride)` windows. An odd place goes at the end.
    Same,
    /// By so much before and after each axis; one pair stands for all. Negative amounts crop.
    Explicit(Vec<(isize, isize)>),
}

impl From<isize> for Padding {
    fn from(all: isize) -> Self {
        Padding::Explicit(vec![(all, all)])
    }
}

impl<const N: usize> From<[(isize, isize); N]> for Padding {
    fn from(each: [(isize, isize); N]) -> Self {
        Padding::Explicit(each.into())
    }
}

/// What [`Conv`] and [`Window`] have in common.
#[derive(Clone, Debug)]
pub(super) struct Sliding {
    pub stride: Option<PerAxis>,
    padding: Padding,
    dilation: PerAxis,
    input_dilation: PerAxis,
    pub channels_last: bool,
}

impl Default for Sliding {
    fn default() -> Self {
        let (dilation, input_dilation) = (1.into(), 1.into());
        Self {
            stride: None,
            padding: Padding::Valid,
            dilation,
            input_dilation,
            channels_last: false,
        }
    }
}

impl Sliding {
    /// The windows of `x` with these `sizes`, along the axes from `first`, padded with `fill`.
    /// Those axes come to count the windows, and new last axes run within one.
    pub fn windows(&self, x: &Array, first: usize, sizes: &[usize], fill: Scalar) -> Result<Array> {
        let positive = |name: &str, values: &[usize]| {
            let are_usable = values.iter().all(|&n| (1..=MAX_ELEMENTS).contains(&(n as u64)));
            ensure!(are_usable, "the {name} {values:?} must be from 1 to 2^48 along each axis");
            spread(name, values, sizes.len())
        };
        positive("window size", sizes)?;
        let strides = positive("stride", self.stride.as_ref().map_or(&[1], |stride| &stride.0))?;
        let dilations = positive("dilation", &self.dilation.0)?;
        let spacings = positive("input dilation", &self.input_dilation.0)?;

        let shape = x.ty()?.shape;
        let same = |axis: usize| {
            let reach = |len, step| Span { start: 0, len, step }.end().min(MAX_ELEMENTS as usize);
            let extent = reach(shape[first + axis], spacings[axis]);
            let last = extent.saturating_sub(1) / strides[axis] * strides[axis];
            let total =
                (last + reach(sizes[axis], dilations[axis])).saturating_sub(extent.max(1)) as isize;
            (total / 2, total - total / 2)
        };
        let ends = match &self.padding {
            Padding::Valid => vec![(0, 0); sizes.len()],
            Padding::Same => (0..sizes.len()).map(same).collect(),
            Padding::Explicit(ends) => spread("padding", ends, sizes.len())?,
        };
        let mut widths = vec![(0, 0, 0); shape.len()];
        for (axis, (low, high)) in ends.into_iter().enumerate() {
            widths[first + axis] = (low, high, spacings[axis] - 1);
        }
        (0..sizes.len()).try_fold(x.pad_with(Array::literal(fill), &widths), |x, axis| {
            let (size, stride, dilation) = (sizes[axis], strides[axis], dilations[axis]);
            x.moved(Movement::Windows { axis: first + axis, size, stride, dilation })
        })
    }
}

/// The options of [`Array::conv`]. By default the stride is 1, there is no padding or dilation,
/// and channels come first.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv {
    pub(super) sliding: Sliding,
    pub(super) groups: usize,
}

impl Default for Conv {
    fn default() -> Self {
        Self { sliding: Sliding::default(), groups: 1 }
    }
}

impl Conv {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the input's and the result's channels into this many groups, each convolved on its
    /// own. With one input channel to a group, the convolution is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// The window of a windowed reduction or a pool. It slides along the last axes of an array, or
/// with [`channels_last`](Self::channels_last) along those before the last. By default there is no
/// padding or dilation.
#[derive(Clone, Debug)]
#[must_use]
pub struct Window {
    pub(super) sliding: Sliding,
    pub(super) sizes: Shape,
    pub(super) counts_padding: bool,
}

impl Window {
    /// A window with these extents. An array of them converts to one too.
    pub fn new(sizes: impl AsRef<[usize]>) -> Self {
        Self { sliding: Sliding::default(), sizes: sizes.as_ref().into(), counts_padding: true }
    }

    /// Makes [`Array::avg_pool`] divide by the elements of the array that each window covers,
    /// instead of by its whole size.
    pub fn exclude_padding(self) -> Self {
        Self { counts_padding: false, ..self }
    }
}

impl<const N: usize> From<[usize; N]> for Window {
    fn from(sizes: [usize; N]) -> Self {
        Self::new(sizes)
    }
}

macro_rules! sliding_options {
    ($($options:ident)*) => {$(
        impl From<&$options> for $options {
            fn from(options: &$options) -> Self {
                options.clone()
            }
        }

        impl $options {
            /// The distance between neighbouring windows.
            pub fn stride(mut self, stride: impl Into<PerAxis>) -> Self {
                self.sliding.stride = Some(stride.into());
                self
            }

            /// How far windows reach past the ends of the input, once that is dilated.
            pub fn padding(mut self, padding: impl Into<Padding>) -> Self {
                self.sliding.padding = padding.into();
                self
            }

            /// The distance between the elements of a window.
            pub fn dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
                self.sliding.dilation = dilation.into();
                self
            }

            /// Spreads the input's elements this far apart, with padding between them, as a
            /// transposed convolution does.
            pub fn input_dilation(mut self, dilation: impl Into<PerAxis>) -> Self {
                self.sliding.input_dilation = dilation.into();
                self
            }

            /// Takes the last axis for the channels, with the spatial axes just before it.
            pub fn channels_last(mut self) -> Self {
                self.sliding.channels_last = true;
                self
            }
        }
    )*};
}

sliding_options!(Conv Window);
