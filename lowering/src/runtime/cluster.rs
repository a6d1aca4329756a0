//! Moves bytes between processes by MPI's collectives, and notices when the processes part ways.
//!
//! Before any data moves, all processes gather a header that says which [`Stage`] each is at. That
//! is always the same call, so it cannot mismatch, and all see the same headers: either all go on,
//! or all report the same error.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mpi::datatype::{Partition, PartitionMut};
use mpi::environment::Universe;
use mpi::request::{Request, Scope, scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi::{Count, Threading};
use rustc_hash::FxBuildHasher;
use traxis_primitives::ops::Pmap;
use traxis_primitives::{Source, Tuple, Type};
use traxis_transforms::PerDevice;

use super::team::Team;

/// The bytes of a header: a hash, then as much of a description as fits.
const HEADER: usize = 128;
const HASH: usize = size_of::<u64>();

/// Present while the process is in a cluster. Its lock makes MPI calls one at a time.
static LINK: Mutex<Option<Link>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<Link>> {
    LINK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does `work` with the link, unless it is gone or broken.
fn linked<T>(work: impl FnOnce(&mut Link) -> Result<T>) -> Result<T> {
    let mut link = lock();
    let link =
        link.as_mut().context("this process has left its cluster; keep the `Cluster` alive")?;
    link.fault.clone().map_or_else(|| work(link), |fault| Err(anyhow!(fault)))
}

struct Link {
    rank: usize,
    size: usize,
    timeout: Duration,
    /// Why the processes are out of step, after which they exchange nothing more.
    fault: Option<String>,
}

impl Link {
    /// A collective cannot be cancelled, so a process that is tired of waiting ends the job.
    fn wait<'a, D: ?Sized, S: Scope<'a>>(&self, mut request: Request<'a, D, S>, stage: &Stage) {
        let start = Instant::now();
        while let Err(unfinished) = request.test() {
            request = unfinished;
            if start.elapsed() > self.timeout {
                eprintln!(
                    "traxis: process {} waited {:?} for the others at {}; if they only need longer, \
                     call `Cluster::set_timeout`",
                    self.rank, self.timeout, stage.text
                );
                SimpleCommunicator::world().abort(1);
            }
            std::thread::yield_now();
        }
    }

    fn all_gather(&self, stage: &Stage, outgoing: &[u8], incoming: &mut [u8]) {
        let world = SimpleCommunicator::world();
        scope(|scope| self.wait(world.immediate_all_gather_into(scope, outgoing, incoming), stage));
    }

    /// Checks that every process is at `stage`.
    fn agree(&mut self, stage: &Stage) -> Result<()> {
        let bytes = stage.hash.to_le_bytes().into_iter().chain(stage.text.bytes());
        let own: Vec<u8> = bytes.chain(std::iter::repeat(b' ')).take(HEADER).collect();
        let mut all = vec![0; HEADER * self.size];
        self.all_gather(stage, &own, &mut all);
        let headers: Vec<&[u8]> = all.chunks(HEADER).collect();
        let Some(other) = headers.iter().position(|header| *header != headers[0]) else {
            return Ok(());
        };
        let [one, another] = [0, other]
            .map(|process| String::from_utf8_lossy(&headers[process][HASH..]).trim().to_string());
        let remark = if one == another { ", in another program or on another grid" } else { "" };
        bail!(
            self.fault
                .insert(format!(
                    "the processes disagree: process 0 is at {one}, but process {other} is at \
             {another}{remark}; all must make the same calls, with the same shapes"
                ))
                .clone()
        )
    }
}

/// This process's membership of a job that `mpirun` started. A `pmap` spans all the job's processes
/// once it is given this with `across`.
///
/// Dropping it waits for the other processes, and gives an error to any that is still making
/// calls. Dropping it during a panic ends the whole job.
pub struct Cluster {
    rank: usize,
    size: usize,
    _universe: Universe,
    /// MPI must end on the thread that started it.
    _thread: PhantomData<*const ()>,
}

impl Cluster {
    /// Starts MPI, which a process can do once. Without `mpirun`, the cluster is this process alone.
    #[track_caller]
    pub fn join() -> Result<Cluster> {
        let source = Source::caller();
        Ok(Self::start().map_err(|error| source.blame(error))?)
    }

    fn start() -> Result<Cluster> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .context("MPI has been started already; a process can join one cluster, once")?;
        ensure!(threading >= Threading::Serialized, "this MPI library does not support threads");
        let world = universe.world();
        let (rank, size) = (world.rank() as usize, world.size() as usize);
        *lock() = Some(Link { rank, size, timeout: Duration::from_secs(300), fault: None });
        Ok(Cluster { rank, size, _universe: universe, _thread: PhantomData })
    }

    /// The number of this process, from 0. Its lanes follow those of all lower ranks.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Sets how long a call waits for a process that is alive but does not come, before it ends the
    /// job with a message. The default is five minutes.
    pub fn set_timeout(&self, timeout: Duration) {
        lock().iter_mut().for_each(|link| link.timeout = timeout);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            SimpleCommunicator::world().abort(101);
        }
        if let Some(mut link) = lock().take().filter(|link| link.fault.is_none()) {
            // The others may have work of their own to finish.
            link.timeout = Duration::MAX;
            // Those that are not leaving get the same error, and have a caller to give it to.
            let _ = link.agree(&Stage { hash: 0, text: "its exit".into() });
        }
    }
}

/// A point in a program that all processes must reach together.
pub(super) struct Stage {
    hash: u64,
    text: String,
}

/// Counts of bytes as MPI takes them, and where each run starts.
fn partition(bytes: &[usize]) -> Result<(Vec<Count>, Vec<Count>)> {
    let total: usize = bytes.iter().sum();
    ensure!(
        Count::try_from(total).is_ok(),
        "MPI moves less than 2 GiB at once, not {total} bytes; apply the collective to parts"
    );
    let counts: Vec<Count> = bytes.iter().map(|&count| count as Count).collect();
    let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
    Ok((counts.clone(), starts.collect()))
}

impl Stage {
    /// Fills `incoming` with the `outgoing` of each process in turn.
    pub fn all_gather(&self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        partition(&[incoming.len()])?;
        linked(|link| link.agree(self).map(|()| link.all_gather(self, outgoing, incoming)))
    }

    /// Sends each process in turn its run of `outgoing`, and receives a run from each.
    pub fn all_to_all(
        &self,
        outgoing: &[u8],
        sent: &[usize],
        incoming: &mut [u8],
        received: &[usize],
    ) -> Result<()> {
        let ((sent, from), (received, to)) = (partition(sent)?, partition(received)?);
        let outgoing = Partition::new(outgoing, sent, from);
        let mut incoming = PartitionMut::new(incoming, received, to);
        linked(|link| {
            link.agree(self)?;
            let world = SimpleCommunicator::world();
            scope(|scope| {
                let swap =
                    world.immediate_all_to_all_varcount_into(scope, &outgoing, &mut incoming);
                link.wait(swap, self);
            });
            Ok(())
        })
    }
}

/// The processes that run one `pmap`.
pub(super) struct Peers {
    pub processes: usize,
    call: Stage,
}

impl Peers {
    /// Checks that every process is starting this `pmap`.
    pub fn start(&self) -> Result<()> {
        linked(|link| link.agree(&self.call))
    }

    /// The stage of an exchange of pieces of type `piece`, which `detail` tells from others.
    pub fn exchange_stage(&self, piece: &Type, detail: impl Hash) -> Stage {
        let hash = FxBuildHasher.hash_one((self.call.hash, piece, detail));
        Stage { hash, text: format!("an exchange of {piece}") }
    }
}

impl Team {
    /// These devices as this process's part of those that run `pmap`.
    pub(super) fn across(self, pmap: &Pmap, program: &PerDevice) -> Result<Team> {
        if pmap.processes == 1 {
            return Ok(self);
        }
        let call = Stage {
            hash: FxBuildHasher.hash_one((program, pmap.axis.size, &pmap.nested)),
            text: format!("a pmap of blocks {}", Tuple(&program.body.input_types())),
        };
        let first = linked(|link| Ok(link.rank))? * self.devices.len();
        Ok(Team { first, peers: Some(Peers { processes: pmap.processes, call }), ..self })
    }
}
