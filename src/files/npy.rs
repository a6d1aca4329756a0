//! NumPy's format for one array: a magic string, a header that is a Python dictionary, and data.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::{DType, Kind, Shape, Tuple, Type};

use super::bytes;
use crate::Array;

const MAGIC: &[u8] = b"\x93NUMPY";

/// The longest header that is read. Only structured types, which are refused, need more.
const MAX_HEADER: usize = 1 << 16;

/// The name of `dtype` less its byte order, if NumPy has that type.
fn code(dtype: DType) -> Option<String> {
    let kind = match dtype.kind() {
        Kind::Bool => 'b',
        Kind::Signed => 'i',
        Kind::Unsigned => 'u',
        Kind::Float => 'f',
    };
    (dtype != DType::BF16).then(|| format!("{kind}{}", dtype.size()))
}

/// The next `count` bytes. Memory grows as they arrive, so a false count costs nothing.
fn take(reader: &mut impl Read, count: usize, what: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let found = reader.take(count as u64).read_to_end(&mut bytes)?;
    ensure!(found == count, "it is truncated: {what} takes {count} bytes, but {found} are left");
    Ok(bytes)
}

pub(super) fn read(mut reader: impl Read) -> Result<Array> {
    let start = take(&mut reader, MAGIC.len() + 2, "the signature")?;
    ensure!(!start.starts_with(b"PK"), "it is a .npz archive, not the .npy file of one array");
    let width = match start.strip_prefix(MAGIC) {
        Some([1, 0]) => 2,
        Some([2 | 3, 0]) => 4,
        Some([major, minor]) => bail!("version {major}.{minor} of .npy is not supported"),
        _ => bail!("it is not a .npy file; write one with `numpy.save`"),
    };
    let length = take(&mut reader, width, "the header's length")?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    ensure!(length <= MAX_HEADER, "a header of {length} bytes is past the limit of {MAX_HEADER}");
    let Header { mut ty, is_big_endian, is_fortran } =
        Header::parse(&take(&mut reader, length, "the header")?)?;
    ty.check_limits()?;
    let data = take(&mut reader, ty.size() * ty.dtype.size(), &ty.to_string())?;
    // Reading to the end is also what makes an archive verify its checksum.
    ensure!(reader.read(&mut [0])? == 0, "it has more data than its header's {ty}");
    if is_fortran {
        ty.shape.reverse();
    }
    let array = bytes::decode(&ty, data.into(), is_big_endian)?;
    Ok(if is_fortran { array.t() } else { array })
}

struct Header {
    ty: Type,
    is_big_endian: bool,
    is_fortran: bool,
}

impl Header {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let text: String = String::from_utf8_lossy(bytes).split_whitespace().collect();
        let text = text.replace('"', "'");
        let field = |name: &str, open: &str, close: &[char]| {
            let value = text.split_once(&format!("'{name}':{open}"))?.1;
            Some(value.split_once(close)?.0)
        };
        let damaged = |name: &str| format!("its header has no valid '{name}'");
        ensure!(!text.contains("'descr':["), "structured types are not supported; save each field");
        let name = field("descr", "'", &['\'']).with_context(|| damaged("descr"))?;
        let wanted = Some(name.trim_start_matches(['<', '>', '|', '=']).to_string());
        let dtype = DType::ALL.into_iter().find(|&dtype| code(dtype) == wanted);
        let dtype = dtype.with_context(|| {
            format!(
                "its type {name:?} is not supported; use bool, integers, or floats of 16 to 64 bits"
            )
        })?;
        let extents = field("shape", "(", &[')']).map(|list| list.split_terminator(','));
        // Python 2 wrote an L after long integers.
        let shape: Option<Shape> =
            extents.and_then(|all| all.map(|n| n.trim_end_matches('L').parse().ok()).collect());
        let is_fortran = match field("fortran_order", "", &[',', '}']) {
            Some("True") => true,
            Some("False") => false,
            _ => bail!(damaged("fortran_order")),
        };
        let ty = Type { dtype, shape: shape.with_context(|| damaged("shape"))? };
        Ok(Self { ty, is_big_endian: name.starts_with('>'), is_fortran })
    }
}

pub(super) fn write(writer: &mut impl Write, array: &Array) -> Result<()> {
    let (ty, data) = bytes::encode(array)?;
    let code = code(ty.dtype).with_context(|| {
        format!("NumPy has no type for {ty}; convert it with `astype`, or use safetensors")
    })?;
    let (order, shape) = (if ty.dtype.size() == 1 { '|' } else { '<' }, Tuple(&ty.shape));
    let header =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': {shape}, }}");
    // The data starts at a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    writer.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(writer, "{header:width$}", width = length - 1)?;
    Ok(writer.write_all(&data)?)
}
