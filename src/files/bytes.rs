//! Arrays as the bytes of their elements in row-major order.

use std::borrow::Cow;

use anyhow::Result;
use traxis_primitives::{DType, Type, check_room, with_element};

use crate::Array;

/// The array of type `ty` whose elements are all of `bytes`.
pub(super) fn decode(ty: &Type, mut bytes: Cow<'_, [u8]>, is_big_endian: bool) -> Result<Array> {
    ty.check_limits()?;
    check_room::<u8>(bytes.len())?;
    reorder(&mut bytes, ty.dtype, is_big_endian);
    if ty.dtype == DType::Bool {
        bytes.to_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    let array = with_element!(ty.dtype, T => {
        let elements = bytes.chunks_exact(size_of::<T>());
        let elements = elements.map(bytemuck::checked::pod_read_unaligned::<T>);
        Array::from_shape_vec(&ty.shape, elements.collect())
    });
    array.held()?;
    Ok(array)
}

/// The type of `array`, and its elements with their least significant byte first.
pub(super) fn encode(array: &Array) -> Result<(Type, Vec<u8>)> {
    let ty = array.ty()?;
    check_room::<[u8; 2]>(ty.size() * ty.dtype.size())?;
    let mut bytes =
        with_element!(ty.dtype, T => bytemuck::cast_slice(&array.to_vec::<T>()?).to_vec().into());
    reorder(&mut bytes, ty.dtype, false);
    Ok((ty, bytes.into_owned()))
}

/// Goes between the host's byte order and a file's.
fn reorder(bytes: &mut Cow<'_, [u8]>, dtype: DType, is_big_endian: bool) {
    if is_big_endian != cfg!(target_endian = "big") {
        bytes.to_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
}
