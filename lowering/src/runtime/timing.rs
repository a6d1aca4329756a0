//! Times each kernel of a plan, by waiting for its devices before and after every step.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Values;
use super::execute::Compiled;
use super::team::Team;
use crate::kernel::Slot;
use crate::launch::Body;
use crate::plan::{Action, Plan, Step};

/// The runs whose median is taken. The number is fixed, so that the processes of a cluster agree.
const RUNS: usize = 9;

/// What one kernel of a plan costs in a call. An exchange between devices counts as a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// Its first line in the printed [`Plan`], indented as it is there.
    pub label: String,
    /// How often a call launches it: once for each turn of a loop around it.
    pub launches: usize,
    /// The time of all those launches.
    pub time: Duration,
    /// The bytes that they read and write on each device. Within a launch, each element counts once.
    pub bytes: usize,
}

impl KernelTime {
    /// The bytes that it moves in a second.
    pub fn bandwidth(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64().max(f64::MIN_POSITIVE)
    }
}

/// The time and bandwidth of each kernel of a call. Print it to read it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// In the order of the plan.
    pub kernels: Vec<KernelTime>,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: Duration = self.kernels.iter().map(|kernel| kernel.time).sum();
        writeln!(f, "        ms  share     GB/s  launches  kernel")?;
        for kernel @ KernelTime { label, launches, time, .. } in &self.kernels {
            let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
            let (ms, rate) = (time.as_secs_f64() * 1e3, kernel.bandwidth() / 1e9);
            writeln!(f, "{ms:10.4} {share:5.1}% {rate:8.2} {launches:9}  {label}")?;
        }
        write!(f, "{:10.4} in all", total.as_secs_f64() * 1e3)
    }
}

/// For each step of a plan, its launches and their time since they were last read.
pub(super) struct Clocks(Mutex<Vec<(usize, Duration)>>);

impl Clocks {
    /// When the next step starts: once `team` has finished all earlier work.
    pub fn start(&self, team: &Team) -> Result<Instant> {
        team.devices.iter().try_for_each(|device| device.submit(true)).map(|()| Instant::now())
    }

    pub fn stop(&self, team: &Team, step: usize, start: Instant) -> Result<()> {
        let time = self.start(team)? - start;
        let (launches, total) = &mut self.0.lock().unwrap_or_else(PoisonError::into_inner)[step];
        (*launches, *total) = (*launches + 1, *total + time);
        Ok(())
    }
}

impl Compiled {
    /// Runs `plan` on one device's `operands` several times, after a run that warms it up.
    pub(super) fn profile(mut self, plan: &Plan, operands: &Values) -> Result<Profile> {
        let mut runs = Vec::new();
        for _ in 0..=RUNS {
            self.reset_clocks();
            self.run(plan, [(0, operands.clone())])?;
            runs.push(self.readings(plan, 0));
        }
        let median = |at: usize| {
            let mut times: Vec<_> = runs[1..].iter().map(|run| run[at].time).collect();
            KernelTime { time: *times.select_nth_unstable(RUNS / 2).1, ..runs[0][at].clone() }
        };
        Ok(Profile { kernels: (0..runs[0].len()).map(median).collect() })
    }

    fn reset_clocks(&mut self) {
        self.clocks = Some(Clocks(Mutex::new(vec![Default::default(); self.nested.len()])));
        self.nested.iter_mut().flatten().for_each(Self::reset_clocks);
    }

    fn readings(&self, plan: &Plan, depth: usize) -> Vec<KernelTime> {
        let clocks = self.clocks.as_ref().expect("the clocks were reset");
        let clocks = clocks.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all = Vec::new();
        for ((step, &(launches, time)), nested) in plan.steps.iter().zip(&*clocks).zip(&self.nested)
        {
            if let Some(bytes) = bytes_moved(plan, step) {
                let text = plan.describe(step);
                let label = "  ".repeat(depth) + text.lines().next().unwrap_or_default();
                all.push(KernelTime { label, launches, time, bytes: bytes * launches });
            }
            for (plan, code) in step.action.plans().iter().zip(nested) {
                all.extend(code.readings(plan, depth + 1));
            }
        }
        all
    }
}

/// What one launch of `step` reads and writes, if it is a step worth listing.
fn bytes_moved(plan: &Plan, step: &Step) -> Option<usize> {
    let slots = step.inputs.iter().filter_map(|x| x.slot()).chain(step.outputs.iter().copied());
    let bytes = |slot: Slot| {
        let (ty, passing) = &plan.slots[slot.0];
        // A broadcast or a window has more elements than its memory does.
        let (below, above) = passing.as_ref()?.reach(&ty.shape);
        let reached = match &step.action {
            Action::Launch { body: Body::Kernel(kernel), .. } => kernel.accesses(slot),
            _ => usize::MAX,
        };
        Some(ty.size().min(below + 1 + above).min(reached) * ty.dtype.size())
    };
    match step.action {
        Action::Launch { .. } | Action::Exchange(_) => Some(slots.filter_map(bytes).sum()),
        // Whether it copies is known only as it runs.
        Action::Overwrite => Some(0),
        _ => None,
    }
}
