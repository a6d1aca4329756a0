//! How errors get the user's line, and how they travel: in values where there is one to carry
//! them, and otherwise by unwinding to the nearest `try_call` or trace.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use anyhow::Result;
use traxis_primitives::{Failure, Source};

use super::STACK;
use crate::Tree;
use crate::tree::{Flat, Parts, Structure};

thread_local! {
    /// The user's line that entered the library, or `None` while the user's own code runs.
    static SOURCE: Cell<Option<Source>> = const { Cell::new(None) };
    /// Whether something up the stack turns a raised failure into an `Err`.
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a closure when dropped, unwinding or not.
pub(super) struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> OnDrop<F> {
    pub fn new(action: F) -> Self {
        Self(Some(action))
    }
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|action| action());
    }
}

/// The user's line that the library is working for.
#[track_caller]
pub(crate) fn source() -> Source {
    SOURCE.get().unwrap_or(Source::caller())
}

/// Does `work` for the user's line that called in, and blames any error on that line.
#[track_caller]
pub(crate) fn enter<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    at(source(), work)
}

/// Does `work` for the user's line `source`, whichever line is being served now.
pub(crate) fn at<T>(source: Source, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = SOURCE.replace(Some(source));
    let _restore = OnDrop::new(|| SOURCE.set(outer));
    work().map_err(|error| source.blame(error).into())
}

/// Runs the user's own code, whose operations have lines of their own.
pub(crate) fn leave<T>(work: impl FnOnce() -> T) -> T {
    let outer = SOURCE.take();
    let _restore = OnDrop::new(|| SOURCE.set(outer));
    work()
}

/// Like [`enter`], with an error turned into failed arrays.
#[track_caller]
pub(crate) fn attempt<T: Tree>(work: impl FnOnce() -> Result<T>) -> T {
    attempt_like(&Structure::default(), work)
}

/// [`attempt`] for a result that starts with a tree of this structure.
#[track_caller]
pub(crate) fn attempt_like<T: Tree>(structure: &Structure, work: impl FnOnce() -> Result<T>) -> T {
    let source = source();
    enter(work).unwrap_or_else(|error| failed(note(source.blame(error)), |_| structure.clone()))
}

/// The tree of failed arrays, whose `structure` is asked for only if its type does not tell. If
/// that leaves it in doubt or with no array, the failure is raised.
pub(crate) fn failed<T: Tree>(
    failure: Failure,
    structure: impl FnOnce(&Failure) -> Structure,
) -> T {
    let build = |structure: &Structure| T::unflatten(&mut Parts::failed(&failure, structure));
    let tree = build(&Structure::default()).or_else(|| build(&structure(&failure)));
    tree.filter(|tree| !Flat::of(tree).leaves.is_empty()).unwrap_or_else(|| raise(failure))
}

/// Makes `failure` fail the innermost open trace.
pub(crate) fn note(failure: Failure) -> Failure {
    STACK.with_borrow_mut(|stack| {
        if let Some(frame) = stack.last_mut() {
            frame.failure.get_or_insert_with(|| failure.clone());
        }
    });
    failure
}

/// Reports a failure that has no value to carry it.
pub(crate) fn raise(failure: Failure) -> ! {
    if CATCHING.get() && cfg!(panic = "unwind") {
        // This skips the panic hook, so nothing is printed.
        panic::resume_unwind(Box::new(failure));
    }
    panic!("{failure}")
}

/// Turns a raised failure into an `Err`. The user's own panics pass through.
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.unwrap_or_else(|payload| match payload.downcast::<Failure>() {
        Ok(failure) => Err((*failure).into()),
        Err(other) => panic::resume_unwind(other),
    })
}
