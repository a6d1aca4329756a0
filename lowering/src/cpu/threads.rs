//! Shares a range of tasks between the calling thread and rayon's workers.
//!
//! The caller never waits through rayon, where it would pick up unrelated jobs, and it never waits
//! for a worker to start. So launches are safe from inside rayon jobs, and with a busy pool.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

type Work<'a> = dyn Fn(Range<usize>) + Sync + 'a;

struct Job {
    /// Dangles once every task is done, after which no claim succeeds.
    work: *const Work<'static>,
    tasks: usize,
    threads: usize,
    claimed: AtomicUsize,
    done: AtomicUsize,
}

// SAFETY: `work` points to a `Sync` closure, and the rest is plain data and atomics.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// Claims runs of tasks until none is left. Runs shrink, so threads finish together.
    fn help(&self) {
        let end = |start: usize| start + (self.tasks - start).div_ceil(2 * self.threads);
        let claim = |start| (start < self.tasks).then(|| end(start));
        while let Ok(start) = self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim)
        {
            // SAFETY: `share` does not return until these tasks are counted as done.
            unsafe { (*self.work)(start..end(start)) };
            self.done.fetch_add(end(start) - start, Ordering::Release);
        }
    }
}

/// Calls `work`, which must not panic, on disjoint ranges that together cover `0..tasks`.
pub(crate) fn share(tasks: usize, work: &Work<'_>) {
    let threads = if tasks > 1 { rayon::current_num_threads().min(tasks) } else { 1 };
    if threads == 1 {
        return work(0..tasks);
    }
    // SAFETY: only the lifetime changes, and `Job::help` says why the pointer is valid when used.
    let work = unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) };
    let job = Arc::new(Job { work, tasks, threads, claimed: 0.into(), done: 0.into() });
    for _ in 1..threads {
        let job = job.clone();
        rayon::spawn(move || job.help());
    }
    job.help();
    while job.done.load(Ordering::Acquire) < tasks {
        std::thread::yield_now();
    }
}
