//! Devices, their memory, and running plans on them.

mod buffer;
#[cfg(feature = "mpi")]
mod cluster;
mod control;
mod device;
mod exchange;
mod execute;
mod guard;
mod host;
#[cfg(feature = "gpu")]
mod interop;
mod pool;
mod program;
mod shards;
#[cfg(feature = "cpu-jit")]
mod shared_host;
#[cfg(feature = "cpu-jit")]
mod tape;
mod team;
mod timing;
mod transfer;

use anyhow::Result;
use smallvec::SmallVec;
use traxis_primitives::{Scalar, Tensor, Type};

pub use buffer::Buffer;
#[cfg(feature = "mpi")]
pub use cluster::Cluster;
pub use device::{Device, Traffic, pmap_devices};
pub use guard::Guard;
pub(crate) use pool::{Pool, size_class};
pub use program::Program;
pub use shards::Sharding;
pub(crate) use team::Spread;
pub use timing::{KernelTime, Profile};

/// An operand or result of a program.
#[derive(Clone)]
pub enum Value {
    /// A number that the host knows. Kernels take it as an argument, on any device.
    Scalar(Scalar),
    /// An array in a device's memory.
    Buffer(Buffer),
}

/// A short list of values.
pub type Values = SmallVec<[Value; 4]>;

impl Value {
    /// The element type and shape.
    pub fn ty(&self) -> Type {
        match self {
            Value::Scalar(scalar) => Type::scalar(scalar.dtype()),
            Value::Buffer(buffer) => buffer.ty().clone(),
        }
    }

    /// The value as an array. A scalar is put on `device`; an array stays where it is.
    pub fn to_buffer(&self, device: Device) -> Result<Buffer> {
        match self {
            Value::Scalar(scalar) => Buffer::from_tensor(&(*scalar).into(), device),
            Value::Buffer(buffer) => Ok(buffer.clone()),
        }
    }

    fn into_buffer(self, device: Device) -> Result<Buffer> {
        if let Value::Buffer(buffer) = self { Ok(buffer) } else { self.to_buffer(device) }
    }

    /// The first element.
    pub fn to_scalar(&self) -> Result<Scalar> {
        match self {
            Value::Scalar(scalar) => Ok(*scalar),
            Value::Buffer(buffer) => buffer.to_host()?.first(),
        }
    }

    /// The elements, as a value of the reference interpreter.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self {
            Value::Scalar(scalar) => Ok((*scalar).into()),
            Value::Buffer(buffer) => buffer.to_tensor(),
        }
    }
}

/// A scalar as kernels take it: an integer extended to 64 bits, or the bits of anything else.
pub(crate) fn scalar_word(scalar: Scalar) -> u64 {
    if scalar.dtype().is_signed() { scalar.to_i128() as u64 } else { scalar.bits() }
}
