//! The one array type: a value on a device, a traced value, or a failure.

mod compare;
mod display;
mod host;
#[cfg(feature = "gpu")]
mod interop;

use std::sync::Arc;

use anyhow::{Result, bail};
use traxis_lowering::{Device, Value};
use traxis_primitives::{DType, Failure, Kind, Scalar, Type};

use crate::trace::{self, Tracer};

/// An immutable array of numbers. Clones share their elements.
///
/// Outside a transform, an operation runs at once. Inside one, it is recorded in a graph.
///
/// A bad operation does not panic. It gives a *failed* array, which later operations pass along,
/// and whose error comes out of [`wait`](Self::wait), of every read, and of `try_call`.
///
/// ```
/// use traxis::prelude::*;
///
/// let x = Array::from(vec![1.0f32, 2.0, 3.0]);
/// assert_eq!((&x * &x).sum(..).item::<f32>()?, 14.0);
///
/// let wrong = &x + Array::from(vec![1.0f32, 2.0]);
/// assert!(wrong.sum(..).item::<f32>().unwrap_err().to_string().contains("f32[2]"));
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct Array {
    pub(crate) repr: Repr,
    /// Whether it takes the type of what it meets. A weak scalar is held in 64 bits until then.
    pub(crate) weak: bool,
}

#[derive(Clone)]
pub(crate) enum Repr {
    /// `committed` says that the user chose its device, so other operands must come to it.
    Concrete {
        value: Value,
        committed: bool,
    },
    /// Behind a pointer, which keeps every array small.
    Traced(Arc<Tracer>),
    Failed(Failure),
}

/// All that tracing knows of an array.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Abstract {
    /// As it is held, which for a weak scalar is wider than users see.
    pub ty: Type,
    pub weak: bool,
}

/// The type that a weak value of `dtype` has if it meets nothing else.
pub(crate) fn default_dtype(dtype: DType) -> DType {
    match dtype.kind() {
        Kind::Bool => DType::Bool,
        Kind::Signed | Kind::Unsigned => DType::I32,
        Kind::Float => DType::F32,
    }
}

/// The narrowest type of index that counts `extent`.
pub(crate) fn index_dtype(extent: usize) -> DType {
    if DType::I32.holds(extent as i128) { DType::I32 } else { DType::I64 }
}

impl Array {
    pub(crate) fn concrete(value: Value, committed: bool) -> Self {
        Self { repr: Repr::Concrete { value, committed }, weak: false }
    }

    pub(crate) fn literal(scalar: Scalar) -> Self {
        Self::concrete(Value::Scalar(scalar), false)
    }

    pub(crate) fn failed(failure: Failure) -> Self {
        Self { repr: Repr::Failed(failure), weak: false }
    }

    pub(crate) fn with_weak(self, weak: bool) -> Self {
        Self { weak, ..self }
    }

    /// The element type as it is held, and the shape.
    pub(crate) fn held(&self) -> Result<(DType, &[usize]), Failure> {
        match &self.repr {
            Repr::Concrete { value: Value::Scalar(scalar), .. } => Ok((scalar.dtype(), &[])),
            Repr::Concrete { value: Value::Buffer(x), .. } => Ok((x.ty().dtype, &x.ty().shape)),
            Repr::Traced(tracer) => Ok((tracer.ty.dtype, &tracer.ty.shape)),
            Repr::Failed(failure) => Err(failure.clone()),
        }
    }

    pub(crate) fn to_abstract(&self) -> Result<Abstract, Failure> {
        self.held().map(|(dtype, shape)| Abstract { ty: Type::new(dtype, shape), weak: self.weak })
    }

    /// The type that users see.
    pub(crate) fn ty(&self) -> Result<Type, Failure> {
        let (dtype, shape) = self.held()?;
        Ok(Type::new(if self.weak { default_dtype(dtype) } else { dtype }, shape))
    }

    /// The [`ty`](Self::ty) of each.
    pub(crate) fn types(arrays: &[Array]) -> Result<Vec<Type>, Failure> {
        arrays.iter().map(Array::ty).collect()
    }

    /// Whether this is a weak scalar that still has its full precision.
    pub(crate) fn is_wide(&self) -> bool {
        self.weak && self.held().is_ok_and(|(dtype, _)| dtype.size() == 8)
    }

    /// The number, if the host knows it.
    pub(crate) fn as_literal(&self) -> Option<Scalar> {
        match &self.repr {
            Repr::Concrete { value: Value::Scalar(scalar), .. } => Some(*scalar),
            _ => None,
        }
    }

    /// The value, or why there is none.
    pub(crate) fn value(&self) -> Result<&Value> {
        match &self.repr {
            Repr::Concrete { value, .. } => Ok(value),
            Repr::Traced(tracer) => {
                tracer.depth()?;
                bail!(
                    "this {} is being traced and has no value yet; return it from the function, \
                     or choose by it with `select`",
                    self.ty()?
                )
            }
            Repr::Failed(failure) => Err(failure.clone().into()),
        }
    }

    /// The extent of each axis. Inside a map, this is the shape that one lane sees.
    ///
    /// # Panics
    /// If the array has failed. Within `try_call` or a trace, that becomes the call's error.
    pub fn shape(&self) -> &[usize] {
        self.held().unwrap_or_else(|failure| trace::raise(failure)).1
    }

    /// The type of the elements. It panics as [`shape`](Self::shape) does.
    pub fn dtype(&self) -> DType {
        self.ty().unwrap_or_else(|failure| trace::raise(failure)).dtype
    }

    /// The number of axes. It panics as [`shape`](Self::shape) does.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements. It panics as [`shape`](Self::shape) does.
    pub fn size(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether it came from Rust scalars alone, and so takes the type of the array it meets.
    pub fn is_weak(&self) -> bool {
        self.weak
    }

    /// Where it lives, or the first device of its [`sharding`](Self::sharding); `None` if it is
    /// traced or has failed.
    pub fn device(&self) -> Option<Device> {
        match self.value().ok()? {
            Value::Scalar(_) => Some(Device::default()),
            Value::Buffer(buffer) => Some(buffer.device()),
        }
    }

    /// This array committed to `device`: operations on it run there, and fetch their other
    /// operands. Operands committed to different devices are an error.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// let x = Array::from(vec![1, 2, 3]).to(&Device::reference());
    /// assert_eq!((x + Array::from(vec![1, 1, 1])).device(), Some(Device::reference()));
    /// ```
    #[track_caller]
    pub fn to(&self, device: &Device) -> Array {
        trace::attempt(|| {
            if let Repr::Traced(tracer) = &self.repr {
                tracer.depth()?;
                bail!("a traced array cannot move to {device}; move the arguments before the call");
            }
            let buffer = self.narrowed()?.value()?.to_buffer(*device)?.to(*device)?;
            Ok(Self::concrete(Value::Buffer(buffer), true))
        })
    }

    /// Waits until the elements are computed, and reports any error on the way there.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        trace::enter(|| match self.value()? {
            Value::Scalar(_) => Ok(()),
            Value::Buffer(buffer) => buffer.wait(),
        })
    }
}
