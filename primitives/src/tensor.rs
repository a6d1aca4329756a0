//! The values of the reference interpreter: plain host arrays of scalars.

use std::hash::{Hash, Hasher};

use ndarray::{ArcArray, ArrayViewD, IxDyn};

use crate::{DType, Scalar, Shape, Type, unravel};

/// A host array whose element type is known only at run time. Built for clarity, not speed.
#[derive(Clone, Debug, Eq)]
pub struct Tensor {
    dtype: DType,
    elements: ArcArray<Scalar, IxDyn>,
}

impl Tensor {
    /// The tensor of type `ty` with these elements in row-major order.
    pub fn new(ty: &Type, elements: impl IntoIterator<Item = Scalar>) -> Self {
        let elements = ArcArray::from_shape_vec(&ty.shape[..], elements.into_iter().collect());
        Self { dtype: ty.dtype, elements: elements.expect("one element for each index") }
    }

    /// The tensor of type `ty` whose element at each index is `element(index)`.
    pub fn from_fn(ty: &Type, mut element: impl FnMut(Shape) -> Scalar) -> Self {
        Self::new(ty, (0..ty.size()).map(|flat| element(unravel(flat, &ty.shape))))
    }

    /// A copy of `view`, whose elements have type `dtype`.
    pub(crate) fn from_view(dtype: DType, view: ArrayViewD<'_, Scalar>) -> Self {
        Self { dtype, elements: view.as_standard_layout().into_owned().into_shared() }
    }

    /// Tensors of one type, stacked along a new axis at `position` of the result `ty`.
    pub fn stack(ty: &Type, position: usize, parts: &[Tensor]) -> Self {
        Self::from_fn(ty, |mut index| {
            let part = index.remove(position);
            parts[part].at(&index)
        })
    }

    /// The element type and shape.
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.elements.shape())
    }

    /// The elements as an ndarray.
    pub fn view(&self) -> ArrayViewD<'_, Scalar> {
        self.elements.view()
    }

    /// The elements in row-major order.
    pub fn elements(&self) -> &[Scalar] {
        self.elements.as_slice().expect("tensors are in standard layout")
    }

    /// The element at `index`.
    pub fn at(&self, index: &[usize]) -> Scalar {
        self.elements[index]
    }

    /// The slice at `index` along `axis`, without that axis.
    pub fn index_axis(&self, axis: usize, index: usize) -> Self {
        Self::from_view(self.dtype, self.elements.index_axis(ndarray::Axis(axis), index))
    }

    /// What the lane at these coordinates sees: the leading axes indexed, or shared if of extent 1.
    pub(crate) fn lane(&self, coordinates: &[usize]) -> Self {
        let index = |view: ArrayViewD<'_, Scalar>, at: &usize| at % view.shape()[0];
        let view = coordinates.iter().fold(self.view(), |view, at| {
            view.clone().index_axis_move(ndarray::Axis(0), index(view, at))
        });
        Self::from_view(self.dtype, view)
    }

    /// The same elements under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        let elements = self.elements.clone().into_shape_with_order(shape);
        Self { dtype: self.dtype, elements: elements.expect("the sizes agree") }
    }
}

impl From<Scalar> for Tensor {
    fn from(scalar: Scalar) -> Self {
        Self::new(&Type::scalar(scalar.dtype()), [scalar])
    }
}

// Every pass over a graph hashes and compares its constants, which may be a model's weights.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let (own, others) = (self.elements(), other.elements());
        self.ty() == other.ty() && (std::ptr::eq(own, others) || own == others)
    }
}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const SAMPLES: usize = 1024;
        let elements = self.elements();
        self.elements.shape().hash(state);
        elements.iter().step_by((elements.len() / SAMPLES) | 1).for_each(|x| x.hash(state));
    }
}
