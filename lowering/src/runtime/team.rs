//! The devices that run one plan together, and the step that hands them a `pmap`.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use traxis_primitives::Tuple;
use traxis_primitives::ops::Pmap;
use traxis_transforms::PerDevice;

use super::execute::{Compiled, Frame};
use super::{Buffer, Device, Sharding, Value, Values};
use crate::plan::{Plan, Step};

/// This process's part of a grid of devices. Each process has as many, and they follow in order.
pub(crate) struct Team {
    pub devices: Vec<Device>,
    /// The position in the grid of the first.
    pub first: usize,
    /// Present if other processes take part.
    #[cfg(feature = "mpi")]
    pub(super) peers: Option<super::cluster::Peers>,
}

impl Team {
    pub fn alone(devices: Vec<Device>) -> Self {
        Self {
            devices,
            first: 0,
            #[cfg(feature = "mpi")]
            peers: None,
        }
    }

    /// Starts the work queued on every device.
    pub fn submit(&self) -> Result<()> {
        self.devices.iter().try_for_each(|device| device.submit(false))
    }
}

/// Who runs a `pmap`, and how its operands and results lie on them.
pub(crate) struct Spread {
    pub team: Arc<Team>,
    pub inputs: Vec<Sharding>,
    outputs: Vec<Arc<Sharding>>,
}

impl Spread {
    pub fn new(pmap: &Pmap, program: &PerDevice) -> Result<Self> {
        ensure!(!pmap.devices.is_empty(), "a nested pmap runs only as part of the one around it");
        let devices =
            pmap.devices.iter().map(|&id| Device::open(id)).collect::<Result<Vec<_>>>()?;
        let grid = [&[pmap.blocks()], &pmap.nested[..]].concat();
        let sharding = |axes: &Vec<_>| Sharding {
            devices: devices.clone(),
            grid: grid.clone(),
            axes: axes.clone(),
        };
        let inputs = program.inputs.iter().map(sharding).collect();
        let outputs = program.outputs.iter().map(sharding).map(Arc::new).collect();
        let team = Team::alone(devices);
        #[cfg(feature = "mpi")]
        let team = team.across(pmap, program)?;
        Ok(Self { team: Arc::new(team), inputs, outputs })
    }

    /// Gives each device its blocks of the step's operands, runs `body` with its `code`, and leaves
    /// the results where they were computed.
    pub(super) fn run(
        &self,
        (plan, step): (&Plan, &Step),
        (body, code): (&Plan, &Compiled),
        frame: &mut Frame,
    ) -> Result<()> {
        #[cfg(feature = "mpi")]
        self.team.peers.iter().try_for_each(|peers| peers.start())?;
        let devices = &self.team.devices;
        let mut inputs = vec![Values::new(); devices.len()];
        for ((&operand, sharding), slot) in step.inputs.iter().zip(&self.inputs).zip(&body.inputs) {
            let (ty, layout) = &body.slots[slot.0];
            let is_strided = layout.as_ref().is_some_and(|x| !x.is_contiguous(&ty.shape));
            if is_strided {
                frame.fetch(operand)?;
            }
            for (position, (&device, inputs)) in devices.iter().zip(&mut inputs).enumerate() {
                inputs.push(match frame.get(operand) {
                    Value::Buffer(x) => {
                        let block = x.block(sharding, position)?;
                        let send = if is_strided { Buffer::to } else { Buffer::dense_on };
                        Value::Buffer(send(&block, device)?)
                    }
                    scalar => scalar,
                });
            }
        }
        let results = code.run(body, inputs.into_iter().enumerate())?;
        for (index, (slot, sharding)) in step.outputs.iter().zip(&self.outputs).enumerate() {
            let block = |(results, &device): (&Values, &Device)| {
                results[index].to_buffer(device)?.dense_on(device)
            };
            let blocks = results.iter().zip(devices).map(block).collect::<Result<_>>()?;
            frame.set(*slot, Buffer::of_blocks(&plan.slots[slot.0].0, sharding.clone(), blocks));
        }
        self.team.submit()
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Tuple(&self.team.devices.iter().map(Device::id).collect::<Vec<_>>()))
    }
}
