//! Tokens and types.

use anyhow::{Error, Result};
use rustc_hash::FxHashMap;
use traxis_primitives::{DType, Shape, Type};

use super::syntax::Declared;
use super::{MAX_DEPTH, error_at};
use crate::stablehlo::names;

/// A position in the text, which is always at the start of a token or at the end.
pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub offset: usize,
    depth: usize,
    /// The data at the end of the text, by name, once a constant has asked for some.
    pub resources: Option<FxHashMap<&'a str, &'a str>>,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '.')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, offset: 0, depth: 0, resources: None };
        cursor.advance(0);
        cursor
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    /// Takes `length` bytes, and passes over the spaces and comments after them.
    pub fn advance(&mut self, length: usize) -> &'a str {
        let (taken, mut rest) = self.rest().split_at(length);
        while let Some(comment) = rest.trim_start().strip_prefix("//") {
            rest = comment.split_once('\n').map_or("", |(_, rest)| rest);
        }
        self.offset = self.text.len() - rest.trim_start().len();
        taken
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest().find(|c| !test(c)).unwrap_or(self.rest().len()))
    }

    pub fn sees(&self, token: &str) -> bool {
        self.rest().starts_with(token)
    }

    /// Takes `token` if it is next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.sees(token).then(|| self.advance(token.len())).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn expected(&self, what: &str) -> Error {
        let next: String =
            self.rest().chars().take_while(|c| !c.is_whitespace()).take(24).collect();
        let found =
            if next.is_empty() { "the end of the text".into() } else { format!("{next:?}") };
        error_at(self.offset, format!("expected {what}, but found {found}"))
    }

    /// An identifier, or the contents of a string with its escapes left as they are.
    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        let Some(string) = self.rest().strip_prefix('"') else {
            let word = self.take_while(is_in_word);
            return if word.is_empty() { Err(self.expected(what)) } else { Ok(word) };
        };
        let mut is_escaped = false;
        let end = string.bytes().position(|byte| {
            let ends = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            ends
        });
        let end = end.ok_or_else(|| error_at(self.offset, "this string never ends"))?;
        self.advance(end + 2);
        Ok(&string[..end])
    }

    /// The name of a value, less its `%`.
    pub fn value_name(&mut self) -> Result<&'a str> {
        self.expect("%")?;
        let name = self.take_while(|c| is_in_word(c) || c == '-');
        if name.is_empty() { Err(self.expected("the name of a value")) } else { Ok(name) }
    }

    pub fn count(&mut self) -> Result<usize> {
        let (offset, digits) = (self.offset, self.take_while(|c| c.is_ascii_digit()));
        match digits {
            "" => Err(self.expected("a number")),
            _ => digits.parse().map_err(|_| error_at(offset, "this number is too large")),
        }
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Runs `parse` one level deeper.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(error_at(self.offset, format!("nesting is past the limit of {MAX_DEPTH}")));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Passes over the bracket that is next, its partner and all between.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let (start, mut open) = (self.offset, 0usize);
        loop {
            match self.rest().chars().next() {
                None => return Err(error_at(start, "this bracket is never closed")),
                Some('"') => drop(self.word("a string")?),
                Some('-') if self.eat("->") => {}
                Some(c) => {
                    open += usize::from("([{<".contains(c));
                    open = open.saturating_sub(")]}>".contains(c).into());
                    self.advance(c.len_utf8());
                }
            }
            if open == 0 {
                return Ok(());
            }
        }
    }

    pub fn skip_location(&mut self) -> Result<()> {
        if self.sees("loc(") {
            self.expect("loc")?;
            self.skip_brackets()?;
        }
        Ok(())
    }

    pub fn ty(&mut self) -> Result<Type> {
        let start = self.offset;
        self.refuse_type()?;
        if !self.eat("tensor<") {
            return Err(self.expected("a tensor type"));
        }
        let mut shape = Shape::new();
        while self.rest().starts_with(|c: char| c.is_ascii_digit()) {
            shape.push(self.count()?);
            self.expect("x")?;
        }
        self.refuse_type()?;
        let (offset, name) = (self.offset, self.word("an element type")?);
        let name = name.strip_prefix('s').filter(|rest| rest.starts_with('i')).unwrap_or(name);
        let dtype = DType::ALL.into_iter().find(|&dtype| names::element(dtype) == name);
        let unknown = || error_at(offset, format!("the element type {name:?} is not supported"));
        let ty = Type { dtype: dtype.ok_or_else(unknown)?, shape };
        ty.check_limits().map_err(|error| error_at(start, error))?;
        self.expect(">")?;
        Ok(ty)
    }

    fn refuse_type(&self) -> Result<()> {
        const REFUSED: [(&str, &str); 5] = [
            ("?", "dynamic shapes"),
            ("*", "dynamic shapes"),
            ("complex<", "complex numbers"),
            ("!quant", "quantised types"),
            ("!stablehlo.token", "tokens, and the effects that they order,"),
        ];
        match REFUSED.iter().find(|(start, _)| self.sees(start)) {
            Some((_, what)) => Err(error_at(self.offset, format!("{what} are not supported"))),
            None => Ok(()),
        }
    }

    fn declared(&mut self) -> Result<Declared> {
        match self.eat("tuple<") {
            true => self.nested(|this| this.list(">", Self::declared)).map(Declared::Tuple),
            false => self.ty().map(Declared::Tensor),
        }
    }

    /// The types in parentheses, where each may have attributes, or else one type.
    pub fn some_types(&mut self) -> Result<Vec<Declared>> {
        if self.eat("(") {
            self.list(")", Self::annotated_type)
        } else {
            Ok(vec![self.declared()?])
        }
    }

    /// The same, or else types with only commas between.
    pub fn types(&mut self) -> Result<Vec<Declared>> {
        let (is_bare, mut types) = (!self.sees("("), self.some_types()?);
        while is_bare && self.eat(",") {
            types.push(self.declared()?);
        }
        Ok(types)
    }

    /// A type, less the attributes and location after it.
    pub fn annotated_type(&mut self) -> Result<Declared> {
        let ty = self.declared()?;
        if self.sees("{") {
            self.skip_brackets()?;
        }
        self.skip_location().map(|()| ty)
    }
}
