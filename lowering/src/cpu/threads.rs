//! Shares a range of tasks between the calling thread and rayon's workers.
//!
//! The caller never waits through rayon, where it would pick up unrelated jobs, and it never waits
//! for a worker to start. So launches are safe from inside rayon jobs, and with a busy pool.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

type Work<'a> = dyn Fn(Range<usize>) + Sync + 'a;

/// The tasks that one thread starts on, in a cache line of their own. A thread that always has the
/// same part of an array finds it in its own cache.
#[repr(align(64))]
struct Part {
    next: AtomicUsize,
    end: usize,
}

struct Job {
    /// Dangles once every task is done, after which no claim succeeds.
    work: *const Work<'static>,
    parts: Vec<Part>,
    done: AtomicUsize,
}

// SAFETY: `work` points to a `Sync` closure, and the rest is plain data and atomics.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// Claims runs of tasks from part `own` and then from the others, until none is left. Runs
    /// shrink, so threads finish together.
    fn help(&self, own: usize) {
        for Part { next, end: last } in self.parts[own..].iter().chain(&self.parts[..own]) {
            let end = |start: usize| start + (last - start).div_ceil(3);
            let claim = |start| (start < *last).then(|| end(start));
            while let Ok(start) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim) {
                // SAFETY: `share` does not return until these tasks are counted as done.
                unsafe { (*self.work)(start..end(start)) };
                self.done.fetch_add(end(start) - start, Ordering::Release);
            }
        }
    }
}

/// Calls `work`, which must not panic, on disjoint ranges that together cover `0..tasks`.
#[inline]
pub(crate) fn share(tasks: usize, work: &Work<'_>) {
    match if tasks > 1 { rayon::current_num_threads().min(tasks) } else { 1 } {
        1 => work(0..tasks),
        threads => share_among(threads, tasks, work),
    }
}

fn share_among(threads: usize, tasks: usize, work: &Work<'_>) {
    // SAFETY: only the lifetime changes, and `Job::help` says why the pointer is valid when used.
    let work = unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) };
    let part = |own: usize| Part {
        next: (tasks * own / threads).into(),
        end: tasks * (own + 1) / threads,
    };
    let job = Arc::new(Job { work, parts: (0..threads).map(part).collect(), done: 0.into() });
    for own in 1..threads {
        let job = job.clone();
        rayon::spawn(move || job.help(own));
    }
    job.help(0);
    while job.done.load(Ordering::Acquire) < tasks {
        std::thread::yield_now();
    }
}
