//! Arrays from and to Rust scalars, `Vec`s and ndarrays.

use anyhow::{Result, ensure};
use half::{bf16, f16};
use ndarray::{ArrayD, ArrayView, ArrayViewD, Dimension};
use traxis_lowering::{Buffer, Device, Value};
use traxis_primitives::{DType, Element, Kind, Nested, Scalar, Type, check_room};

use super::{Array, default_dtype};
use crate::trace::{attempt, enter};

impl Array {
    /// A scalar of exactly type `T`. [`Array::from`] makes a weak one instead.
    ///
    /// ```
    /// # use traxis::prelude::*;
    /// assert_eq!(Array::scalar(0.5f64).dtype(), DType::F64);
    /// assert_eq!(Array::from(0.5f64).dtype(), DType::F32);
    /// ```
    pub fn scalar<T: Element>(value: T) -> Array {
        Self::literal(value.to_scalar())
    }

    /// The array of this shape with these elements in row-major order.
    #[track_caller]
    pub fn from_shape_vec<T: Element>(shape: impl AsRef<[usize]>, elements: Vec<T>) -> Array {
        attempt(|| {
            let (ty, count) = (Type::new(T::DTYPE, shape.as_ref()), elements.len());
            ty.check_limits()?;
            ensure!(ty.size() == count, "{ty} has {} elements, but {count} were given", ty.size());
            Ok(ArrayD::from_shape_vec(shape.as_ref(), elements)?.into())
        })
    }

    pub(crate) fn weak_integer(value: i128) -> Array {
        let dtype = if DType::I64.holds(value) { DType::I64 } else { DType::U64 };
        Self::literal(Scalar::integer(dtype, value)).with_weak(true)
    }

    /// The elements on the host. A weak value can be read as any type of its kind.
    fn read(&self, dtype: DType) -> Result<Buffer> {
        self.value()?;
        let adapts = self.weak && default_dtype(dtype) == self.ty()?.dtype;
        let adapted = match self.as_literal() {
            Some(_) if self.weak => {
                self.converted(if adapts { dtype } else { self.ty()?.dtype })?
            }
            None if adapts => crate::trace::untraced(|| self.converted(dtype))?,
            _ => self.clone(),
        };
        adapted.value()?.to_buffer(Device::cpu())?.to_host()
    }

    /// A copy of the elements in row-major order. `T` must be the array's element type.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.to_ndarray()?.into_raw_vec_and_offset().0)
    }

    /// A copy of the array, in standard layout. `T` must be its element type.
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        enter(|| {
            let buffer = self.read(T::DTYPE)?;
            let view = buffer.host_view::<T>()?;
            // A broadcast view can stand for more elements than memory holds.
            check_room::<T>(view.len())?;
            let mut elements = Vec::with_capacity(view.len());
            match view.as_slice() {
                Some(slice) => elements.extend_from_slice(slice),
                None => view.iter().for_each(|&x| elements.push(x)),
            }
            Ok(ArrayD::from_shape_vec(view.shape(), elements)?)
        })
    }

    /// The elements in place, without a copy. The array must be in host memory.
    #[track_caller]
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        enter(|| match self.value()? {
            Value::Buffer(buffer) => buffer.host_view(),
            Value::Scalar(_) => {
                anyhow::bail!("this scalar has no memory to view; read it with `item`")
            }
        })
    }

    /// The only element. `T` must be the array's element type.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        enter(|| {
            let ty = self.ty()?;
            ensure!(ty.size() == 1, "`item` needs exactly one element, not {ty}; use `to_vec`");
            Ok(self.to_vec()?[0])
        })
    }
}

impl From<&Array> for Array {
    fn from(array: &Array) -> Self {
        array.clone()
    }
}

/// On a host device the memory moves in without a copy, whatever its layout.
impl<T: Element, D: Dimension> From<ndarray::Array<T, D>> for Array {
    #[track_caller]
    fn from(array: ndarray::Array<T, D>) -> Self {
        let upload = || Buffer::from_ndarray(array.into_dyn(), Device::default());
        attempt(|| Ok(Self::concrete(Value::Buffer(upload()?), false)))
    }
}

impl<T: Element, D: Dimension> From<&ndarray::Array<T, D>> for Array {
    #[track_caller]
    fn from(array: &ndarray::Array<T, D>) -> Self {
        array.clone().into()
    }
}

impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Array {
    #[track_caller]
    fn from(view: ArrayView<'_, T, D>) -> Self {
        view.to_owned().into()
    }
}

impl<T: Element> From<Vec<T>> for Array {
    #[track_caller]
    fn from(elements: Vec<T>) -> Self {
        ndarray::Array1::from(elements).into()
    }
}

impl<T: Element> From<&[T]> for Array {
    #[track_caller]
    fn from(elements: &[T]) -> Self {
        elements.to_vec().into()
    }
}

/// Each depth of nesting is an axis.
///
/// ```
/// assert_eq!(traxis::Array::from([[1, 2, 3], [4, 5, 6]]).shape(), [2, 3]);
/// ```
impl<T: Nested, const N: usize> From<[T; N]> for Array {
    #[track_caller]
    fn from(rows: [T; N]) -> Self {
        Self::from_shape_vec(<[T; N]>::shape(), T::flatten(&rows).to_vec())
    }
}

impl<T: Element> FromIterator<T> for Array {
    #[track_caller]
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

fn weak(scalar: Scalar) -> Array {
    match scalar.dtype().kind() {
        Kind::Bool => Array::literal(scalar),
        Kind::Signed | Kind::Unsigned => Array::weak_integer(scalar.to_i128()),
        Kind::Float => Array::literal(scalar.convert(DType::F64)).with_weak(true),
    }
}

macro_rules! scalars {
    ($($rust:ty $(as $element:ty)?),*) => {$(
        /// A weak scalar: it keeps its precision until it meets an array, and takes that type.
        impl From<$rust> for Array {
            fn from(value: $rust) -> Self {
                weak((value $(as $element)?).into())
            }
        }

        impl crate::Argument for $rust {
            type Tree = Array;

            fn flatten(&self, flat: &mut crate::tree::Flat) {
                flat.leaf((*self).into());
            }
        }
    )*};
}

scalars!(
    bool,
    i8,
    i16,
    i32,
    i64,
    isize as i64,
    u8,
    u16,
    u32,
    u64,
    usize as u64,
    f16,
    bf16,
    f32,
    f64
);
