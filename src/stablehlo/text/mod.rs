//! Reads MLIR text into operations, in one pass and with a bounded stack.
//!
//! The pretty syntax and the generic one give the same [`Operation`]s, except that some attributes
//! go by other names.

mod attribute;
mod cursor;
mod dense;
mod parser;
mod syntax;

use std::fmt;

use anyhow::Error;

pub(super) use dense::Dense;
pub(super) use parser::parse;
pub(super) use syntax::{Attribute, Name, Operation, Region};

/// How deep regions, calls and attributes may nest.
pub(super) const MAX_DEPTH: usize = 64;

/// An error at a byte of the text.
#[derive(Debug)]
struct Located {
    offset: usize,
    message: String,
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Located {}

/// The error `message` at the byte `offset`.
pub(super) fn error_at(offset: usize, message: impl fmt::Display) -> Error {
    Located { offset, message: format!("{message:#}") }.into()
}

impl Operation<'_> {
    /// `error` as one of this operation, unless it already has a place.
    pub fn blame(&self, error: Error) -> Error {
        match error.is::<Located>() {
            true => error,
            false => error_at(self.offset, format_args!("{}: {error:#}", self.name.escape_debug())),
        }
    }
}

/// The message of `error`, after its line and column in `text`.
pub(super) fn locate(error: Error, text: &str) -> String {
    let offset = error.downcast_ref().map_or(0, |located: &Located| located.offset);
    let before = &text[..text.floor_char_boundary(offset)];
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!("{}:{column}: {error:#}", before.matches('\n').count() + 1)
}
