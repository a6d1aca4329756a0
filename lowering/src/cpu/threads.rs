//! Shares a range of tasks between the calling thread and rayon's workers.
//!
//! The caller never waits through rayon, where it would pick up unrelated jobs, and it never waits
//! for a worker to start. So launches are safe from inside rayon jobs, and with a busy pool.
//!
//! Waking a thread takes as long as a small kernel, so a worker that has helped stays a moment for
//! the next job.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

/// How long a worker waits for another job before it goes back to rayon.
const LINGER: Duration = Duration::from_micros(100);
/// When it goes back in any case, since rayon may have called it in the middle of other work.
const STAY: Duration = Duration::from_millis(20);

/// The latest job, how many have been posted, and how many workers will see the next.
static BOARD: RwLock<Option<Arc<Job>>> = RwLock::new(None);
static POSTED: AtomicUsize = AtomicUsize::new(0);
static WATCHING: AtomicUsize = AtomicUsize::new(0);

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
    *BOARD.write().unwrap_or_else(PoisonError::into_inner) = Some(job.clone());
    POSTED.fetch_add(1, Ordering::Release);
    for own in WATCHING.fetch_max(threads - 1, Ordering::Relaxed) + 1..threads {
        rayon::spawn(move || watch(own));
    }
    job.help(0);
    wait(|| job.done.load(Ordering::Acquire) == tasks, Duration::MAX);
}

/// Helps with each job that is posted, until there is a pause or its time is up.
fn watch(own: usize) {
    let start = Instant::now();
    loop {
        let seen = POSTED.load(Ordering::Acquire);
        let job = BOARD.read().unwrap_or_else(PoisonError::into_inner).clone();
        job.iter().for_each(|job| job.help(own % job.parts.len()));
        if start.elapsed() > STAY || !wait(|| POSTED.load(Ordering::Relaxed) != seen, LINGER) {
            WATCHING.fetch_sub(1, Ordering::Relaxed);
            return;
        }
    }
}

/// Whether `is_over` holds within `limit`. Other threads get the core now and then.
fn wait(is_over: impl Fn() -> bool, limit: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if is_over() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
        std::thread::yield_now();
    }
}
