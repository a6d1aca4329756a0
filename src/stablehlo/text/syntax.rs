//! Operations as the text gives them, and their attributes as numbers and words.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::{MAX_ELEMENTS, MAX_RANK, Shape, Type};

use super::Dense;

/// An array: a value such as `%x#1`, or one leaf of it if that is a tuple.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name<'a> {
    pub word: &'a str,
    pub result: usize,
    pub leaf: usize,
}

impl<'a> Name<'a> {
    pub fn new(word: &'a str) -> Self {
        Self { word, result: 0, leaf: 0 }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.word)?;
        if self.result == 0 { Ok(()) } else { write!(f, "#{}", self.result) }
    }
}

/// The type of a value. Past the parser, a tuple is just its leaves.
#[derive(Clone)]
pub enum Declared {
    Tensor(Type),
    Tuple(Vec<Declared>),
}

impl Declared {
    pub fn leaves(all: &[Declared]) -> Vec<Type> {
        let mut leaves = Vec::new();
        for declared in all {
            match declared {
                Declared::Tensor(ty) => leaves.push(ty.clone()),
                Declared::Tuple(parts) => leaves.extend(Self::leaves(parts)),
            }
        }
        leaves
    }

    fn count(&self) -> usize {
        if let Declared::Tuple(parts) = self { parts.iter().map(Self::count).sum() } else { 1 }
    }

    /// The leaves of the value `name`, which has this type.
    pub fn names<'a>(&self, name: Name<'a>) -> impl Iterator<Item = Name<'a>> + use<'a> {
        (0..self.count()).map(move |leaf| Name { leaf, ..name })
    }
}

pub type Attributes<'a> = Vec<(&'a str, Attribute<'a>)>;

pub enum Attribute<'a> {
    Integer(i64),
    Float(f64),
    /// An identifier, a symbol, a string or a case of an enum.
    Word(&'a str),
    List(Vec<Attribute<'a>>),
    Dictionary(Attributes<'a>),
    Dense(Dense),
    /// The types of a function's results.
    Returns(Vec<Type>),
    /// Anything that no operation reads.
    Other,
}

/// One block of operations.
#[derive(Default)]
pub struct Region<'a> {
    pub parameters: Vec<(Name<'a>, Type)>,
    pub operations: Vec<Operation<'a>>,
}

#[derive(Default)]
pub struct Operation<'a> {
    /// Where its name starts.
    pub offset: usize,
    pub name: &'a str,
    pub results: Vec<Name<'a>>,
    /// Each with its offset.
    pub operands: Vec<(Name<'a>, usize)>,
    pub attributes: Attributes<'a>,
    pub regions: Vec<Region<'a>>,
    pub operand_types: Vec<Type>,
    pub result_types: Vec<Type>,
}

impl<'a> Attribute<'a> {
    /// The items of a list. Anything else has none.
    pub fn items(&self) -> &[Attribute<'a>] {
        if let Attribute::List(items) = self { items } else { &[] }
    }

    fn entries(&self) -> &[(&'a str, Attribute<'a>)] {
        if let Attribute::Dictionary(entries) = self { entries } else { &[] }
    }

    /// The names in a dictionary, in order.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.entries().iter().map(|(name, _)| *name)
    }

    pub fn field(&self, wanted: &str) -> Option<&Attribute<'a>> {
        self.entries().iter().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    /// Appends the integers that it holds, in row-major order.
    fn flatten(&self, into: &mut Vec<i64>) -> Option<()> {
        match self {
            Attribute::Integer(value) => into.push(*value),
            Attribute::Word(word @ ("true" | "false")) => into.push((*word == "true").into()),
            Attribute::List(items) => items.iter().try_for_each(|item| item.flatten(into))?,
            Attribute::Dense(Dense::Splat(ty, value)) if ty.size() <= 2 * MAX_RANK => {
                into.extend(vec![value.to_i128() as i64; ty.size()]);
            }
            Attribute::Dense(Dense::Listed(tensor)) => {
                into.extend(tensor.elements().iter().map(|x| x.to_i128() as i64));
            }
            _ => return None,
        }
        Some(())
    }

    /// The integers that it holds, all small enough that sums of them cannot overflow.
    pub fn integers(&self) -> Result<Vec<i64>> {
        let mut all = Vec::new();
        self.flatten(&mut all).context("expected integers")?;
        ensure!(all.iter().all(|n| n.unsigned_abs() <= MAX_ELEMENTS), "past the limit of 2^48");
        Ok(all)
    }

    /// Its integers, which must not be negative.
    pub fn sizes(&self) -> Result<Shape> {
        let size = |n: i64| usize::try_from(n).ok().with_context(|| format!("{n} is negative"));
        self.integers()?.into_iter().map(size).collect()
    }
}

/// Attributes are asked for by all of their spellings, as in `"dims|permutation"`.
impl<'a> Operation<'a> {
    /// The attribute, which may be a field of its dimension numbers, window or configuration.
    pub fn attribute(&self, names: &str) -> Option<&Attribute<'a>> {
        const OPENED: [&str; 4] = ["_numbers", "window", "composite_attributes", "backend_config"];
        let is_opened = |name: &str| OPENED.iter().any(|end| name.ends_with(end));
        let opened = self.attributes.iter().filter(|(name, _)| is_opened(name));
        let fields = opened.flat_map(|(_, value)| value.entries());
        let mut all = self.attributes.iter().chain(fields);
        all.find(|(name, _)| names.split('|').any(|wanted| wanted == *name)).map(|(_, value)| value)
    }

    /// What `read` makes of the attribute; an empty list if it is absent.
    fn list<T: Default>(&self, names: &str, read: fn(&Attribute<'a>) -> Result<T>) -> Result<T> {
        let list = self.attribute(names).map_or_else(|| Ok(T::default()), read);
        list.with_context(|| format!("attribute `{names}`"))
    }

    pub fn integers(&self, names: &str) -> Result<Vec<i64>> {
        self.list(names, Attribute::integers)
    }

    pub fn sizes(&self, names: &str) -> Result<Shape> {
        self.list(names, Attribute::sizes)
    }

    /// A number for each of `count` axes, which is `default` if the attribute is absent.
    pub fn per_axis(&self, names: &str, count: usize, default: usize) -> Result<Shape> {
        let sizes = self.sizes(names)?;
        ensure!([0, count].contains(&sizes.len()), "`{names}` needs {count} values, not {sizes:?}");
        Ok(if sizes.is_empty() { Shape::from_elem(default, count) } else { sizes })
    }

    /// One number, which is `default` if the attribute is absent.
    pub fn size_or(&self, names: &str, default: usize) -> Result<usize> {
        Ok(self.per_axis(names, 1, default)?[0])
    }

    pub fn size(&self, names: &str) -> Result<usize> {
        ensure!(self.attribute(names).is_some(), "attribute `{names}` is missing");
        self.size_or(names, 0)
    }

    /// A bool, which is false if the attribute is absent.
    pub fn flag(&self, names: &str) -> Result<bool> {
        Ok(self.size_or(names, 0)? != 0)
    }

    pub fn float(&self, names: &str) -> Result<f64> {
        match self.attribute(names) {
            Some(Attribute::Float(value)) => Ok(*value),
            _ => bail!("attribute `{names}` must be a decimal number"),
        }
    }

    /// A word, or a list of just one.
    pub fn word(&self, names: &str) -> Result<&'a str> {
        match self.attribute(names) {
            Some(Attribute::Word(word)) => Ok(word),
            Some(Attribute::List(all)) if let [Attribute::Word(word)] = all[..] => Ok(word),
            _ => bail!("attribute `{names}` is missing"),
        }
    }
}
