//! Dense constants: one value for all elements, nested lists, a hexadecimal string, or a resource.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::{DType, Scalar, Tensor, Type, check_room};

use super::cursor::Cursor;
use super::{Attribute, error_at};

/// The most elements that a constant may list.
const MAX_LISTED: usize = 1 << 28;

pub enum Dense {
    Splat(Type, Scalar),
    Listed(Tensor),
}

impl Dense {
    pub fn ty(&self) -> Type {
        match self {
            Dense::Splat(ty, _) => ty.clone(),
            Dense::Listed(tensor) => tensor.ty(),
        }
    }

    fn new(ty: &Type, elements: Vec<Scalar>) -> Self {
        match elements[..] {
            [] => Dense::Splat(ty.clone(), Scalar::zero(ty.dtype)),
            [only] => Dense::Splat(ty.clone(), only),
            _ => Dense::Listed(Tensor::new(ty, elements)),
        }
    }
}

impl<'a> Cursor<'a> {
    /// A constant and its type. One of indices is a layout, which changes no result.
    pub(super) fn dense(&mut self) -> Result<Attribute<'a>> {
        let is_resource = self.eat("dense_resource<");
        self.eat("dense<");
        let start = self.offset;
        let length =
            self.rest().find('>').ok_or_else(|| error_at(start, "this constant never ends"));
        let literal = self.advance(length?).trim_end();
        self.expect(">")?;
        self.expect(":")?;
        if self.rest().split_once('>').is_some_and(|(ty, _)| ty.ends_with("index")) {
            return self.attribute();
        }
        let ty = self.ty()?;
        let constant = |elements| Attribute::Dense(Dense::new(&ty, elements));
        if literal.starts_with('[') {
            return lists(literal, &ty, start).map(constant);
        }
        let string = literal.strip_prefix("\"0x").and_then(|rest| rest.strip_suffix('"'));
        let elements = match string {
            _ if is_resource => self.resource(literal).and_then(|digits| hexadecimal(digits, &ty)),
            Some(digits) => hexadecimal(digits, &ty),
            None if literal.is_empty() && ty.size() == 0 => Ok(Vec::new()),
            None => scalar(literal, ty.dtype)
                .map(|value| vec![value])
                .with_context(|| not_a_value(literal, ty.dtype)),
        };
        elements.map(constant).map_err(|error| error_at(start, error))
    }

    /// The digits of an entry `name: "0x..."` at the end of the text, less those of its alignment.
    fn resource(&mut self, name: &str) -> Result<&'a str> {
        let entry = |piece: &'a str| {
            let (before, digits) = piece.rsplit_once(": \"0x")?;
            let name = before.rsplit(|c: char| c.is_whitespace() || c == '{').next()?;
            Some((name, digits.split('"').next()?.get(8..)?))
        };
        let all = self.resources.get_or_insert_with(|| {
            let section = self.text.rsplit_once("{-#").map_or("", |(_, section)| section);
            section.split(',').filter_map(entry).collect()
        });
        all.get(name).copied().context("the text leaves out this constant's data; print it in full")
    }
}

fn check_listed(ty: &Type) -> Result<()> {
    ensure!(ty.size() <= MAX_LISTED, "the constant {ty} is past the limit of 2^28 elements");
    check_room::<Scalar>(ty.size())
}

/// A number, where a hexadecimal float is its bits.
#[inline]
fn scalar(text: &str, dtype: DType) -> Option<Scalar> {
    let integer = || {
        // Signs are as good as random, so nothing branches on them.
        let is_negative = text.starts_with('-');
        let size = &text[usize::from(is_negative)..];
        let size =
            size.strip_prefix("0x").map_or_else(|| size.parse(), |x| u64::from_str_radix(x, 16));
        let value = i128::from(size.ok()?) * (1 - 2 * i128::from(is_negative));
        // MLIR's integer types take either reading of their bits.
        let fits = (-(1 << (dtype.bits() - 1))..1 << dtype.bits()).contains(&value);
        fits.then(|| Scalar::from_bits(dtype, value as u64))
    };
    match dtype {
        DType::Bool if matches!(text, "true" | "false") => Some((text == "true").into()),
        _ if !dtype.is_float() || text.starts_with("0x") => integer(),
        DType::F32 => text.parse::<f32>().ok().map(Scalar::from),
        _ => text.parse().ok().map(|value| Scalar::float(dtype, value)),
    }
}

fn not_a_value(text: &str, dtype: DType) -> String {
    format!("{:?} is not a value of {dtype}", &text[..text.floor_char_boundary(24)])
}

/// The elements of nested lists, which start at the byte `start` of the text.
fn lists(literal: &str, ty: &Type, start: usize) -> Result<Vec<Scalar>> {
    check_listed(ty).map_err(|error| error_at(start, error))?;
    let mut elements = Vec::with_capacity(ty.size().min(literal.len() / 2));
    // How many items each open list has so far.
    let mut open: Vec<usize> = Vec::new();
    let (bytes, mut at) = (literal.as_bytes(), 0);
    let is_mark = |byte: &u8| matches!(byte, b'[' | b']' | b',') || byte.is_ascii_whitespace();
    while let Some(byte) = bytes.get(at) {
        let mut length = 1;
        let fits = match byte {
            b'[' => {
                let is_inside = open.last_mut().map(|count| *count += 1).is_some();
                open.push(0);
                (is_inside || at == 0) && open.len() <= ty.rank()
            }
            b']' => open.pop().is_some_and(|count| count == ty.shape[open.len()]),
            _ if is_mark(byte) => true,
            _ => {
                length = bytes[at..].iter().position(is_mark).unwrap_or(bytes.len() - at);
                let text = &literal[at..at + length];
                let invalid = || error_at(start + at, not_a_value(text, ty.dtype));
                elements.push(scalar(text, ty.dtype).ok_or_else(invalid)?);
                length += if bytes[at + length..].starts_with(b", ") { 2 } else { 0 };
                open.last_mut().map(|count| *count += 1).is_some() && open.len() == ty.rank()
            }
        };
        if !fits || at + length == bytes.len() && !open.is_empty() {
            return Err(error_at(start + at, format!("this constant is not of the shape of {ty}")));
        }
        at += length;
    }
    Ok(elements)
}

/// The elements, or the one that stands for all, whose little-endian bytes have these digits.
fn hexadecimal(digits: &str, ty: &Type) -> Result<Vec<Scalar>> {
    let (dtype, length) = (ty.dtype, digits.len() / 2);
    if length != dtype.size() {
        check_listed(ty)?;
    }
    // With no branch on a digit, both passes vectorise.
    let (pairs, rest) = digits.as_bytes().as_chunks();
    let is_valid = digits.bytes().fold(rest.is_empty(), |all, x| all & x.is_ascii_hexdigit());
    ensure!(is_valid, "this string is not of pairs of hexadecimal digits");
    let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    let bytes: Vec<u8> = pairs.iter().map(|&[high, low]| value(high) << 4 | value(low)).collect();
    let element = |bytes: &[u8]| {
        Scalar::from_bits(dtype, bytes.iter().rev().fold(0, |bits, &x| bits << 8 | u64::from(x)))
    };
    Ok(match length {
        // Some versions of MLIR pack eight bools into a byte.
        _ if dtype == DType::Bool && length != ty.size() && length == ty.size().div_ceil(8) => {
            (0..ty.size()).map(|at| element(&[bytes[at / 8] >> (at % 8)])).collect()
        }
        _ if length == dtype.size() || length == ty.size() * dtype.size() => {
            bytes.chunks_exact(dtype.size()).map(element).collect()
        }
        _ => bail!("{ty} takes {} bytes, but this constant has {length}", ty.size() * dtype.size()),
    })
}
