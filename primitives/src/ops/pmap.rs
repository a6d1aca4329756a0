//! What is left of a `pmap` once the lanes within each device are batched.

use std::fmt;

use anyhow::{Result, ensure};

use super::{Movement, Span};
use crate::interpreter::{Lanes, PerLane};
use crate::{Graph, NamedAxis, Tensor, Tuple, Type, Types};

/// The name of a device, which graphs carry and never look into. Prints as `gpu:0`, or `gpu:0.1`
/// for a further logical device on the same adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId {
    /// The back end.
    pub backend: &'static str,
    /// Which of the back end's adapters.
    pub adapter: usize,
    /// Which logical device on that adapter.
    pub logical: usize,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.backend, self.adapter)?;
        if self.logical == 0 { Ok(()) } else { write!(f, ".{}", self.logical) }
    }
}

/// Runs one graph on each of a list of devices, over equal blocks of the operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pmap {
    /// The axis over the devices, which is free in the body.
    pub axis: NamedAxis,
    /// This process's devices, as a row-major grid whose first level is the axis. A `pmap` that is a
    /// later level of an enclosing one's grid has none.
    pub devices: Vec<DeviceId>,
    /// The extents of the grid's later levels, which `pmap`s nested in the body take in turn.
    pub nested: Vec<usize>,
    /// The number of processes that the axis spans. Operands and results are this process's part.
    pub processes: usize,
    /// For each operand, the axis cut into blocks, or `None` to give every device all of it.
    pub in_axes: Vec<Option<usize>>,
    /// For each result, the axis along which blocks are joined, or `None` if all are equal.
    pub out_axes: Vec<Option<usize>>,
    /// What each device computes.
    pub body: Graph,
}

impl Pmap {
    /// The same placement of another body with the same signature.
    pub fn with_body(&self, body: Graph) -> Self {
        Self {
            axis: self.axis.clone(),
            devices: self.devices.clone(),
            nested: self.nested.clone(),
            processes: self.processes,
            in_axes: self.in_axes.clone(),
            out_axes: self.out_axes.clone(),
            body,
        }
    }

    /// The number of blocks that this process cuts an operand into.
    pub fn blocks(&self) -> usize {
        self.axis.size / self.processes
    }

    /// The slice that takes the block of `device` from an operand of this shape, cut along `axis`.
    fn block(&self, shape: &[usize], axis: usize, device: usize) -> Movement {
        let len = shape[axis] / self.axis.size;
        Movement::slice_axis(shape, axis, Span::new(device * len, len))
    }

    pub(crate) fn parameters(&self) -> String {
        let text = |axes: &[Option<usize>]| {
            let name = |axis: &Option<usize>| axis.map_or("None".into(), |axis| axis.to_string());
            Tuple(&axes.iter().map(name).collect::<Vec<_>>()).to_string()
        };
        let (in_axes, out_axes) = (text(&self.in_axes), text(&self.out_axes));
        let mut devices = Tuple(&self.devices).to_string();
        if !self.nested.is_empty() {
            devices += &format!(" nested={}", Tuple(&self.nested));
        }
        if self.processes > 1 {
            devices += &format!(" processes={}", self.processes);
        }
        format!("axis={} devices={devices} in_axes={in_axes} out_axes={out_axes}", self.axis)
    }

    /// The types of whole arrays whose blocks have the given types.
    fn joined(&self, blocks: Vec<Type>, axes: &[Option<usize>]) -> Result<Types> {
        ensure!(blocks.len() == axes.len(), "pmap needs one axis for each operand and result");
        let join = |(mut ty, axis): (Type, &Option<usize>)| {
            if let Some(axis) = *axis {
                ensure!(axis < ty.rank(), "axis {axis} is out of range for {ty}");
                ty.shape[axis] *= self.blocks();
            }
            Ok(ty)
        };
        blocks.into_iter().zip(axes).map(join).collect()
    }

    pub(crate) fn output_types(&self, operands: &[Type]) -> Result<Types> {
        let grid = self.blocks() * self.nested.iter().product::<usize>();
        ensure!([0, grid].contains(&self.devices.len()), "pmap needs one device for each block");
        let expected = self.joined(self.body.input_types(), &self.in_axes)?;
        ensure!(*operands == *expected, "pmap takes {}, not {}", Tuple(&expected), Tuple(operands));
        self.joined(self.body.output_types(), &self.out_axes)
    }

    pub(crate) fn evaluate(
        &self,
        lanes: &Lanes,
        operands: &PerLane,
        types: &[Type],
    ) -> Result<PerLane> {
        ensure!(self.processes == 1, "the interpreter cannot span processes; use the CPU or a GPU");
        let count = self.axis.size;
        let blocks = |operands: &[Tensor], device| {
            let block = |(x, axis): (&Tensor, &Option<usize>)| match *axis {
                Some(axis) => self.block(&x.ty().shape, axis, device).evaluate(x),
                None => x.clone(),
            };
            operands.iter().zip(&self.in_axes).map(block).collect()
        };
        let inputs = operands.iter().flat_map(|x| (0..count).map(|device| blocks(x, device)));
        let results = lanes.nest(&self.axis).run(&self.body, inputs.collect())?;
        let join = |devices: &[Vec<Tensor>], output: usize| {
            let parts: Vec<Tensor> = devices.iter().map(|x| x[output].clone()).collect();
            let Some(axis) = self.out_axes[output] else { return parts[0].clone() };
            let stacked = Tensor::stack(&parts[0].ty().with_axis(axis, count), axis, &parts);
            stacked.reshape(&types[output].shape)
        };
        let join_all = |devices| (0..types.len()).map(|output| join(devices, output)).collect();
        Ok(results.chunks(count).map(join_all).collect())
    }
}
