//! Prints arrays as NumPy does.

use std::fmt::{self, Formatter};

use anyhow::Result;
use ndarray::{ArrayViewD, Axis};
use traxis_lowering::Device;
use traxis_primitives::{DType, Element, Scalar, with_element};

use super::{Array, Repr};

/// Past this many elements, long axes show only their ends.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;

/// The part of an array that is shown.
enum Shown {
    Element(Scalar),
    Axis(Vec<Shown>),
    Gap,
}

impl Shown {
    fn new<T: Element>(view: ArrayViewD<'_, T>, abridge: bool) -> Self {
        let Some(&extent) = view.shape().first() else {
            return Shown::Element(view[[]].to_scalar());
        };
        let item = |index| Self::new(view.index_axis(Axis(0), index), abridge);
        Shown::Axis(match abridge && extent > 2 * EDGE {
            _ if view.is_empty() => Vec::new(),
            true => (0..EDGE)
                .map(item)
                .chain([Shown::Gap])
                .chain((extent - EDGE..extent).map(item))
                .collect(),
            false => (0..extent).map(item).collect(),
        })
    }

    fn elements(&self) -> Vec<Scalar> {
        match self {
            Shown::Element(scalar) => vec![*scalar],
            Shown::Axis(items) => items.iter().flat_map(Shown::elements).collect(),
            Shown::Gap => Vec::new(),
        }
    }

    /// The text of this part, which has `rank` axes and starts at column `indent`.
    fn text(&self, words: &mut impl Iterator<Item = String>, rank: usize, indent: usize) -> String {
        let items = match self {
            Shown::Element(_) => return words.next().expect("a word for each element"),
            Shown::Gap => return "...".into(),
            Shown::Axis(items) => items,
        };
        let (mut text, mut column) = (String::from("["), indent + 1);
        for (index, item) in items.iter().enumerate() {
            let item = item.text(words, rank - 1, indent + 1);
            if index > 0 && (rank > 1 || column + item.len() + indent + 2 > LINE_WIDTH) {
                text.truncate(text.trim_end().len());
                text += &("\n".repeat((rank - 1).max(1)) + &" ".repeat(indent + 1));
                column = indent + 1;
            } else if index > 0 {
                (text, column) = (text + " ", column + 1);
            }
            (text, column) = (text + &item, column + item.len());
        }
        text + "]"
    }
}

/// The text of each element, all of one width, with floats aligned on their points.
fn words(elements: &[Scalar], precision: usize) -> Vec<String> {
    let sizes = || elements.iter().map(|x| x.to_f64().abs()).filter(|x| x.is_finite() && *x != 0.0);
    let (least, most) = (sizes().fold(f64::MAX, f64::min), sizes().fold(0.0, f64::max));
    let is_scientific = most >= 1e8 || least < 1e-4 || most / least > 1e3;
    let split = |x: &Scalar| {
        if !x.dtype().is_float() || !x.to_f64().is_finite() {
            return None;
        }
        // The shortest digits that identify the value in its own type.
        let shortest: f64 = x.to_string().parse().expect("floats print as Rust reads them");
        let (short, rounded) = match is_scientific {
            true => (format!("{shortest:e}"), format!("{:.precision$e}", x.to_f64())),
            false => (format!("{shortest}"), format!("{:.precision$}", x.to_f64())),
        };
        let text = if short.len() <= rounded.len() { short } else { rounded };
        let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        Some((
            whole.to_string(),
            fraction.trim_end_matches('0').to_string(),
            exponent.parse::<i32>().ok()?,
        ))
    };
    let parts: Vec<_> = elements.iter().map(split).collect();
    let places = parts.iter().flatten().map(|(_, fraction, _)| fraction.len()).max().unwrap_or(0);
    let word = |(x, parts): (&Scalar, Option<(String, String, i32)>)| match parts {
        Some((whole, fraction, exponent)) if is_scientific => {
            format!("{whole}.{fraction:0<places$}e{exponent:+03}")
        }
        Some((whole, fraction, _)) => format!("{whole}.{fraction:places$}"),
        None => x.to_string().to_lowercase(),
    };
    let words: Vec<String> = elements.iter().zip(parts).map(word).collect();
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.into_iter().map(|word| format!("{word:>width$}")).collect()
}

impl Array {
    fn text(&self, precision: Option<usize>, indent: usize) -> Result<String> {
        let ty = self.ty()?;
        if let Repr::Traced(_) = self.repr {
            return Ok(format!("Traced<{ty}>"));
        }
        let host = self.value()?.to_buffer(Device::cpu())?.to_host()?;
        let dtype: DType = host.ty().dtype;
        let shown =
            with_element!(dtype, T => Shown::new(host.host_view::<T>()?, ty.size() > THRESHOLD));
        Ok(match (&shown, precision) {
            (Shown::Element(x), Some(precision)) if dtype.is_float() => {
                format!("{:.precision$}", x.to_f64())
            }
            (Shown::Element(x), _) => x.to_string().to_lowercase(),
            _ => {
                let words = words(&shown.elements(), precision.unwrap_or(PRECISION));
                shown.text(&mut words.into_iter(), ty.rank(), indent)
            }
        })
    }

    fn write(&self, f: &mut Formatter<'_>, label: String) -> fmt::Result {
        match self.text(f.precision(), label.len()) {
            Ok(text) => write!(f, "{label}{text}"),
            Err(error) => write!(f, "Failed<{error:#}>"),
        }
    }
}

/// As NumPy prints. A precision, as in `{:.3}`, limits the digits after the point.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, String::new())
    }
}

/// The type, then the elements.
impl fmt::Debug for Array {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ty = self.ty().ok().filter(|_| !matches!(self.repr, Repr::Traced(_)));
        self.write(f, ty.map_or(String::new(), |ty| format!("{ty} ")))
    }
}
