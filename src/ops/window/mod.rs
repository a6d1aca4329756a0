//! Convolutions, windowed reductions and pools.
//!
//! Each pads its input, takes a view of the windows, and contracts or reduces that view. The
//! windows themselves are never stored.

mod options;

use anyhow::{Context, Result, ensure};
use traxis_primitives::ops::{Dot, Extreme, Movement, ReduceOp};
use traxis_primitives::{Positions, Scalar, Type};

pub use options::{Conv, Padding, PerAxis, Window};

use super::contract::widened;
use super::promote::inexact;
use super::{Axes, apply};
use crate::Array;
use crate::trace::{attempt, fused};

/// Where the axes of a convolution's operands lie.
struct Roles {
    /// The input's channels.
    channel: usize,
    /// The kernel's input and output channels.
    inputs: usize,
    outputs: usize,
    /// The number of spatial axes.
    spatial: usize,
}

impl Conv {
    fn roles(&self, x: &Type, kernel: &Type) -> Result<Roles> {
        let (is_last, groups) = (self.sliding.channels_last, self.groups);
        let layouts = match is_last {
            true => {
                "the input is [batch.., spatial.., channels] and the kernel [spatial.., inputs, outputs]"
            }
            false => {
                "the input is [batch.., channels, spatial..] and the kernel [outputs, inputs, spatial..]"
            }
        };
        let fault =
            |problem: String| format!("cannot convolve {x} with {kernel}: {problem}; {layouts}");
        ensure!(kernel.rank() >= 3, fault("the kernel needs 3 axes or more".into()));
        let spatial = kernel.rank() - 2;
        ensure!(x.rank() > spatial, fault(format!("the input needs {} axes or more", spatial + 1)));
        let roles = match is_last {
            true => Roles { channel: x.rank() - 1, inputs: spatial, outputs: spatial + 1, spatial },
            false => Roles { channel: x.rank() - 1 - spatial, inputs: 1, outputs: 0, spatial },
        };
        let (channels, inputs, outputs) =
            (x.shape[roles.channel], kernel.shape[roles.inputs], kernel.shape[roles.outputs]);
        ensure!(
            groups > 0 && outputs.is_multiple_of(groups),
            fault(format!("the kernel's {outputs} outputs do not divide into {groups} groups"))
        );
        ensure!(
            inputs.checked_mul(groups) == Some(channels),
            fault(format!(
                "the input has {channels} channels, but the kernel takes {inputs} in each of {groups} groups"
            ))
        );
        Ok(roles)
    }

    fn apply(&self, roles: &Roles, x: &Array, kernel: &Array) -> Result<Array> {
        let Roles { channel, inputs, outputs, spatial } = *roles;
        let (Type { dtype, shape }, rank) = (kernel.ty()?, x.ty()?.rank() + 1);
        let (x, kernel) = (x.grouped(channel, self.groups)?, kernel.grouped(outputs, self.groups)?);
        let (zero, within) = (Scalar::zero(dtype), rank..rank + spatial);
        let dot = |batch: [usize; 2], contracting| Dot {
            batch: batch.map(|axis| Positions::from_slice(&[axis])),
            contracting,
            names: Vec::new(),
        };
        // The operands and their contracted axes are ordered to run along memory.
        if self.sliding.channels_last {
            let windows = self.sliding.windows(&x, channel - spatial, &shape[..spatial], zero)?;
            let contracting = [within.chain([channel + 1]).collect(), (0..=inputs).collect()];
            let groups = apply(dot([channel, outputs], contracting), &[windows, kernel])?;
            groups.moved(Movement::move_axis(rank, 0, channel))?.ungrouped(channel)
        } else {
            let windows = self.sliding.windows(&x, channel + 2, &shape[2..], zero)?;
            let contracting =
                [(2..3 + spatial).collect(), [channel + 1].into_iter().chain(within).collect()];
            let groups = apply(dot([outputs, channel], contracting), &[kernel, windows])?;
            groups.ungrouped(0)?.moved(Movement::move_axis(rank - 1, 0, channel))
        }
    }
}

impl Window {
    /// The first axis of `ty` that it slides along.
    fn first_axis(&self, ty: &Type) -> Result<usize> {
        let needed = self.sizes.len() + usize::from(self.sliding.channels_last);
        ty.rank().checked_sub(needed).with_context(|| {
            format!("the window {:?} needs an array of {needed} axes or more, not {ty}", self.sizes)
        })
    }

    /// `reduce` over each window of `x`, padded with the identity of `op`.
    fn reduce(&self, x: &Array, op: ReduceOp, reduce: fn(&Array, Axes) -> Array) -> Result<Array> {
        fused(x.clone(), |x: Array| {
            let ty = x.ty()?;
            let (_, identity) = op.monoid(ty.dtype).expect("not an index");
            let windows = self.sliding.windows(&x, self.first_axis(&ty)?, &self.sizes, identity)?;
            Ok(reduce(&windows, (ty.rank()..ty.rank() + self.sizes.len()).collect()))
        })
    }

    /// With windows side by side, unless it has a stride.
    fn pooling(mut self) -> Self {
        self.sliding.stride.get_or_insert(self.sizes[..].into());
        self
    }
}

impl Array {
    /// With `axis` split in two: the `groups`, and the place within one.
    fn grouped(&self, axis: usize, groups: usize) -> Result<Array> {
        let mut shape = self.ty()?.with_axis(axis, groups).shape;
        shape[axis + 1] /= groups;
        self.reshaped(&shape)
    }

    /// With `axis` and the next merged.
    fn ungrouped(&self, axis: usize) -> Result<Array> {
        let mut shape = self.ty()?.shape;
        let groups = shape.remove(axis);
        shape[axis] *= groups;
        self.reshaped(&shape)
    }

    /// The convolution of neural networks, in which the kernel is not flipped, along as many
    /// spatial axes as the kernel has.
    ///
    /// | | This array and the result | `kernel` |
    /// |---|---|---|
    /// | By default | `[batch.., channels, spatial..]` | `[outputs, inputs, spatial..]` |
    /// | [`Conv::channels_last`] | `[batch.., spatial.., channels]` | `[spatial.., inputs, outputs]` |
    ///
    /// There may be any number of batch axes, or none. `inputs` counts the channels of one group.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let (signal, slope) = (Array::from(vec![1, 4, 9, 16]), Array::from(vec![-1, 1]));
    /// let steps = signal.reshape([1, 4]).conv(slope.reshape([1, 1, 2]), Conv::new());
    /// assert_eq!(steps.to_vec::<i32>()?, [3, 5, 7]);
    ///
    /// let (images, kernel) = (ones([2, 8, 8, 3], DType::F32), ones([3, 3, 3, 5], DType::F32));
    /// let options = Conv::new().stride(2).padding(Padding::Same).channels_last();
    /// assert_eq!(images.conv(kernel, options).shape(), [2, 4, 4, 5]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn conv(&self, kernel: impl Into<Array>, options: impl Into<Conv>) -> Array {
        attempt(|| {
            let (kernel, options) = (kernel.into(), options.into());
            let roles = options.roles(&self.ty()?, &kernel.ty()?)?;
            widened(vec![self.clone(), kernel], |x| options.apply(&roles, &x[0], &x[1]))
        })
    }

    /// The [`sum`](Self::sum) of each position of `window`, whose stride is 1 by default. Padding
    /// changes no result, here or in the other windowed reductions.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![1, 2, 3, 4]);
    /// assert_eq!(x.window_sum([2]).to_vec::<i32>()?, [3, 5, 7]);
    /// assert_eq!(x.window_min(Window::new([3]).padding(1)).to_vec::<i32>()?, [1, 1, 2, 3]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn window_sum(&self, window: impl Into<Window>) -> Array {
        attempt(|| window.into().reduce(self, ReduceOp::Sum, Array::sum))
    }

    /// The product of each position of `window`, as for [`window_sum`](Self::window_sum).
    #[track_caller]
    pub fn window_prod(&self, window: impl Into<Window>) -> Array {
        attempt(|| window.into().reduce(self, ReduceOp::Product, Array::prod))
    }

    /// The least element of each position of `window`, as for [`window_sum`](Self::window_sum).
    #[track_caller]
    pub fn window_min(&self, window: impl Into<Window>) -> Array {
        attempt(|| window.into().reduce(self, ReduceOp::Value(Extreme::Min), Array::min))
    }

    /// The greatest element of each position of `window`, as for [`window_sum`](Self::window_sum).
    #[track_caller]
    pub fn window_max(&self, window: impl Into<Window>) -> Array {
        attempt(|| window.into().reduce(self, ReduceOp::Value(Extreme::Max), Array::max))
    }

    /// [`window_max`](Self::window_max), with the window's size for its default stride.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from([[1, 5, 2, 0], [3, 4, 8, 6]]);
    /// assert_eq!(x.max_pool([2, 2]).to_vec::<i32>()?, [5, 8]);
    /// assert_eq!(x.avg_pool([2, 2]).to_vec::<f32>()?, [3.25, 4.0]);
    /// # anyhow::Ok(())
    /// ```
    #[track_caller]
    pub fn max_pool(&self, window: impl Into<Window>) -> Array {
        self.window_max(window.into().pooling())
    }

    /// The mean of each position of `window` as a float, with the window's size for its default
    /// stride. Padding counts as zeros, unless [`Window::exclude_padding`] is set.
    #[track_caller]
    pub fn avg_pool(&self, window: impl Into<Window>) -> Array {
        attempt(|| {
            let (window, ty) = (window.into().pooling(), self.ty()?);
            let (first, dtype) = (window.first_axis(&ty)?, inexact(ty.dtype));
            fused(self.clone(), |x: Array| {
                let x = x.converted(dtype.accumulator())?;
                if window.counts_padding {
                    return window.reduce(&x, ReduceOp::Sum, Array::mean)?.converted(dtype);
                }
                let mut shape = ty.shape[first..].to_vec();
                shape[window.sizes.len()..].fill(1);
                let counts = super::ones(shape, dtype.accumulator()).window_sum(&window);
                (x.window_sum(&window) / counts).converted(dtype)
            })
        })
    }
}
