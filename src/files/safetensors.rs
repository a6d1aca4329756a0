//! The safetensors format.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use traxis_primitives::{DType, Type, check_room};

use super::{Filter, Named, bytes};

fn code(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}

pub(super) fn read(file: &[u8], is_wanted: Filter<'_>) -> Result<Named> {
    let file = SafeTensors::deserialize(file).context("it is truncated, or not safetensors")?;
    let mut tensors = file.tensors();
    tensors.sort_by_key(|(name, view)| (view.data().as_ptr(), name.clone()));
    let decode = |(name, view): (String, TensorView<'_>)| {
        let dtype = DType::ALL.into_iter().find(|&dtype| code(dtype) == view.dtype());
        let dtype = dtype.with_context(|| {
            format!("its array {name:?} has the type {:?}, which is not supported", view.dtype())
        })?;
        let array = bytes::decode(&Type::new(dtype, view.shape()), view.data().into(), false)?;
        Ok((name, array))
    };
    tensors.into_iter().filter(|(name, _)| is_wanted(name)).map(decode).collect()
}

pub(super) fn write(writer: &mut impl Write, arrays: &Named) -> Result<()> {
    ensure!(!arrays.contains_key("__metadata__"), "safetensors reserves the name \"__metadata__\"");
    let encoded = arrays.values().map(bytes::encode).collect::<Result<Vec<_>>>()?;
    check_room::<u8>(encoded.iter().map(|(_, data)| data.len()).sum())?;
    let views =
        encoded.iter().map(|(ty, data)| TensorView::new(code(ty.dtype), ty.shape.to_vec(), data));
    let views = views.collect::<Result<Vec<_>, _>>()?;
    Ok(writer.write_all(&safetensors::serialize(arrays.keys().zip(views), None)?)?)
}
