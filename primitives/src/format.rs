//! Writes arrays as NumPy does.

use ndarray::{ArrayViewD, Axis};

use crate::Scalar;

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
    fn new<T: Copy>(view: ArrayViewD<'_, T>, to_scalar: fn(T) -> Scalar, abridge: bool) -> Self {
        let Some(&extent) = view.shape().first() else {
            return Shown::Element(to_scalar(view[[]]));
        };
        let item = |index| Self::new(view.index_axis(Axis(0), index), to_scalar, abridge);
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

/// The text of an array that starts at column `indent`, with at most `precision` digits after
/// each point.
pub fn format_array<T: Copy>(
    view: ArrayViewD<'_, T>,
    to_scalar: fn(T) -> Scalar,
    precision: Option<usize>,
    indent: usize,
) -> String {
    let (rank, abridge) = (view.ndim(), view.len() > THRESHOLD);
    match (Shown::new(view, to_scalar, abridge), precision) {
        (Shown::Element(x), Some(precision)) if x.dtype().is_float() => {
            format!("{:.precision$}", x.to_f64())
        }
        (Shown::Element(x), _) => x.to_string().to_lowercase(),
        (shown, _) => shown.text(
            &mut words(&shown.elements(), precision.unwrap_or(PRECISION)).into_iter(),
            rank,
            indent,
        ),
    }
}
