//! Rust arrays of any depth, as rows of elements.

use crate::{Element, Shape};

/// An [`Element`], or a Rust array of them to any depth, such as `[[f32; 3]; 2]`.
pub trait Nested: Sized {
    /// The type of the innermost items.
    type Element: Element;

    /// The length at each depth.
    fn shape() -> Shape;

    /// The elements of `items`, in row-major order.
    fn flatten(items: &[Self]) -> &[Self::Element];
}

impl<T: Element> Nested for T {
    type Element = T;

    fn shape() -> Shape {
        Shape::new()
    }

    fn flatten(items: &[T]) -> &[T] {
        items
    }
}

impl<T: Nested, const N: usize> Nested for [T; N] {
    type Element = T::Element;

    fn shape() -> Shape {
        std::iter::once(N).chain(T::shape()).collect()
    }

    fn flatten(items: &[Self]) -> &[T::Element] {
        T::flatten(items.as_flattened())
    }
}
