//! Printing values from inside a running program.

use traxis_primitives::ops::Print;

use crate::trace::{self, enter};
use crate::tree::Flat;
use crate::{Argument, Array};

/// Prints a line to standard output each time the program gets here, with the leaves of `values`
/// in place of each `{}`. `println!` would run only while tracing, and show no values.
///
/// Under a map every lane prints, in order; one that skips a branch or has left a loop does not.
///
/// # Panics
/// Outside a trace, if the text and the values do not match. Inside one, that fails the call.
///
/// ```
/// # use traxis::prelude::*;
/// vmap(|x: Array| debug_print("lane {} has {}", (axis_index("i"), x))).call(Array::from([5, 6]));
/// ```
#[track_caller]
pub fn debug_print(text: &str, values: impl Argument) {
    let (source, print) = (
        trace::source(),
        Print { lanes: Default::default(), pieces: text.split("{}").map(String::from).collect() },
    );
    let printed = enter(|| {
        trace::bind(
            print.into(),
            &[&[Array::from(true)], &Flat::of(&values).narrowed()?.leaves[..]].concat(),
        )
    });
    if let Err(error) = printed {
        trace::raise(source.blame(error));
    }
}
