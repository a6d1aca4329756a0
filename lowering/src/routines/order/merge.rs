//! One pass of a stable merge sort on the CPU, with the comparator compiled into its loop.

use anyhow::Result;

use super::SortPass;
use super::items::{Row, select};
use crate::code::{Builder, Input, Val};
use crate::cpu::{MACHINE, Routine};
use crate::launch::Entry;

/// The items that a task produces, a power of two. Longer merges are cut among tasks.
const TASK: usize = 1 << 12;

pub(super) fn routine(pass: &SortPass, entry: &Entry) -> Result<Routine> {
    let code = Builder::new(MACHINE);
    let (spans, piece) = (pass.count.div_ceil(TASK), pass.merged.min(TASK));
    let [first, end] = [Input::FirstTask, Input::EndTask].map(|x| code.input(x, MACHINE.index));
    code.for_range((first, end, 1), Vec::new(), &|task, none| {
        let (row, start) = (Row { pass, entry, index: task / spans }, task % spans * TASK);
        code.for_range((start, (start + TASK).min(pass.count), piece), none, &|start, none| {
            merge(row, start, (start + piece).min(pass.count));
            none
        })
    });
    Routine::generated(&code.finish(), entry, pass.rows * spans)
}

/// Produces the items from `start` to `end`, which lie in one merge.
fn merge<'a>(row: Row<'a>, start: Val<'a>, end: Val<'a>) {
    let (code, runs) = (start.code, row.runs(start));
    let first = if row.pass.merged <= TASK { start } else { row.split(&runs, start) };
    code.for_range((start, end, 1), vec![first], &|position, state| {
        let (i, j) = (state[0], runs.middle + (position - state[0]));
        let (a, b) = (row.load(i), row.load(j));
        let takes_b = j.lt(runs.end) & (i.ge(runs.middle) | row.less(&b, &a));
        row.store(position, &select(takes_b, &b, &a), code.constant(true));
        vec![takes_b.select(i, i + 1)]
    });
}
