//! An error tied to the line of the user's program that caused it.

use std::fmt;
use std::sync::Arc;

use crate::Source;

/// An error with the user's file and line. It is cheap to clone, so values can carry it.
#[derive(Clone, Debug)]
pub struct Failure {
    message: Arc<str>,
    source: Source,
}

impl Failure {
    /// What went wrong, without the line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Source {
    /// `error` as a failure at this line, unless it already has a line of its own.
    pub fn blame(self, error: impl Into<anyhow::Error>) -> Failure {
        let error = error.into();
        let known = error.downcast_ref::<Failure>().cloned();
        known.unwrap_or_else(|| Failure { message: format!("{error:#}").into(), source: self })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (at {})", self.message, self.source)
    }
}

impl std::error::Error for Failure {}
