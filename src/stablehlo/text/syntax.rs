//! Operations as the text gives them, and their attributes as numbers and words.

use anyhow::{Context, Result, bail, ensure};
use traxis_primitives::{MAX_ELEMENTS, MAX_RANK, Shape, Type};

use super::Dense;

/// A value: `%x#1` is `("x", 1)`.
pub type Name<'a> = (&'a str, usize);

pub type Attributes<'a> = Vec<(&'a str, Attribute<'a>)>;

pub enum Attribute<'a> {
    Integer(i64),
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
    pub parameters: Vec<(&'a str, Type)>,
    pub operations: Vec<Operation<'a>>,
}

#[derive(Default)]
pub struct Operation<'a> {
    /// Where its name starts.
    pub offset: usize,
    pub name: &'a str,
    /// Each name that it defines, and how many results that stands for.
    pub results: Vec<(&'a str, usize)>,
    /// Each with its offset.
    pub operands: Vec<(Name<'a>, usize)>,
    pub attributes: Attributes<'a>,
    pub regions: Vec<Region<'a>>,
    pub operand_types: Vec<Type>,
    pub result_types: Vec<Type>,
}

impl Attribute<'_> {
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
    /// The attribute, which may be a field of the operation's dimension numbers or window.
    pub fn attribute(&self, names: &str) -> Option<&Attribute<'a>> {
        let fields = self.attributes.iter().flat_map(|(name, value)| match value {
            Attribute::Dictionary(all) if name.ends_with("_numbers") || *name == "window" => {
                &all[..]
            }
            _ => &[],
        });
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

    pub fn word(&self, names: &str) -> Result<&'a str> {
        match self.attribute(names) {
            Some(Attribute::Word(word)) => Ok(word),
            _ => bail!("attribute `{names}` is missing"),
        }
    }
}
