//! `pmap` across processes. Each case starts this program again under `mpirun`, on this host alone.

use std::env;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use libtest_mimic::{Arguments, Failed, Trial};
use traxis::prelude::*;
use traxis::{Cluster, random};

/// Names the case that a process of the job runs.
const CASE: &str = "TRAXIS_TEST_CASE";

/// Each fault of process 1, and what the job must say as it fails.
const FAULTS: [(&str, &str); 7] = [
    ("shape", "process 1 is at a pmap of blocks (f32[2,3]"),
    ("program", "in another program"),
    ("turns", "is at an exchange of f32[2]"),
    ("error", "process 1 is at its exit"),
    ("panic", "process 1 gives up"),
    ("exit", "process 1 gives up"),
    ("stall", "waited 2s for the others"),
];

fn collectives(x: Array) -> Vec<Array> {
    let (both, lanes) = (("j", "i"), axis_size(("i", "j")));
    let row = arange(lanes) * 100 + axis_index(both);
    // The loop's length differs between the devices of each process.
    let turn = |(turn, y): (Array, Array)| (turn + 1, psum(y, "i"));
    let holds = |(turn, _): (Array, Array)| turn.lt(axis_index("j"));
    vec![
        psum(&x, both),
        psum(&x * arange(4099).reshape([4099, 1]), "i").sum(0),
        pprod(x.clip(-1, 1), "i"),
        pmin(&x, "j") + pmax(&x, "i"),
        pargmax(&x, ("j", 0, "i")),
        pargmin(&x, "i"),
        all_gather(&x, both, 0),
        ppermute(&x, ("i", "j"), (3..lanes).map(|to| (to - 3, to))),
        all_to_all(&row, both, 0, 0),
        psum_scatter(&row, both, 0),
        while_loop(holds, turn, (Array::scalar(0), x.clone())).1,
    ]
}

/// Every collective on several grids gives each process its part of what `vmap` gives.
fn sweep(cluster: &Cluster) -> Result<()> {
    let own = |x: &Array| x.slice_axis(0, 2 * cluster.rank()..2 * cluster.rank() + 2);
    let x = random::normal(random::key(0), [2 * cluster.size(), 2, 3], DType::F32) * 2;
    let x = x.astype(DType::I32);
    let expected = vmap(vmap(collectives).axis_name("j")).axis_name("i").try_call(&x)?;
    for grid in [[1, 1], [2, 1], [2, 2]] {
        let map = pmap(pmap(collectives).axis_name("j")).axis_name("i").across(cluster);
        let devices = Device::default().logical(grid[0] * grid[1])?;
        let results = map.grid(devices, grid).try_call(own(&x))?;
        for (index, (actual, expected)) in results.iter().zip(&expected).enumerate() {
            let is_same = actual.to_ndarray::<i32>()? == own(expected).to_ndarray::<i32>()?;
            ensure!(is_same, "result {index} on {grid:?} is {actual}, not {}", own(expected));
        }
    }
    let before = Device::default().traffic();
    let winner = pmap(|x: Array| pargmax(x, "i")).devices([Device::default()]).across(cluster);
    winner.try_call(zeros([1000, 5], DType::F32))?;
    assert_eq!((Device::default().traffic() - before).exchanged_bytes, (cluster.size() - 1) * 40);

    let square = pmap(|x: Array| psum(&x, "i") * x).across(cluster);
    let slopes = grad(|x: Array| square.call(x).sum(..)).try_call(Array::from([1.0f32]))?;
    assert_eq!(slopes.to_vec::<f32>()?, [2.0 * cluster.size() as f32]);
    Ok(())
}

fn fail(cluster: &Cluster, fault: &str) -> Result<()> {
    let fault = if cluster.rank() == 1 { fault } else { "" };
    match fault {
        "error" => bail!("process 1 gives up"),
        "panic" => panic!("process 1 gives up"),
        "exit" => {
            eprintln!("process 1 gives up");
            std::process::exit(0)
        }
        "stall" => std::thread::sleep(Duration::from_secs(60)),
        _ => {}
    }
    let repeat = |x: Array, turns: Array| {
        let turn = |(turn, x): (Array, Array)| {
            (turn + 1, if fault == "program" { pmax(x, "i") } else { psum(x, "i") })
        };
        while_loop(|(turn, _): (Array, Array)| turn.lt(&turns), turn, (Array::scalar(0), x)).1
    };
    let x = ones([2, if fault == "shape" { 3 } else { 2 }], DType::F32);
    let turns = Array::scalar(if fault == "turns" { 3 } else { 2 });
    let map = pmap(repeat).in_axes((0, None)).devices([Device::default()]).across(cluster);
    map.try_call((x, turns))?.wait()
}

/// Runs `case` as a job, which must fail with `message` if there is one.
fn job(case: &str, processes: usize, message: Option<&str>) -> Result<(), Failed> {
    let output = Command::new("mpirun")
        .args(["-n", &processes.to_string()])
        .arg(env::current_exe()?)
        .env(CASE, case)
        // Open MPI reads these: any user, any number of cores, and shared memory alone.
        .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")])
        .envs([("OMPI_MCA_rmaps_base_oversubscribe", "1"), ("OMPI_MCA_btl", "self,vader")])
        .envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_oob_tcp_if_include", "lo")])
        .env("MPIEXEC_TIMEOUT", "120")
        .output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    match (message, output.status.success()) {
        (None, true) => Ok(()),
        (Some(message), false) if text.contains(message) => Ok(()),
        _ => Err(format!("{}\n{text}", output.status).into()),
    }
}

fn main() -> Result<ExitCode> {
    if let Ok(case) = env::var(CASE) {
        let cluster = Cluster::join()?;
        if case == "stall" {
            cluster.set_timeout(Duration::from_secs(2));
        }
        let result = if case == "sweep" { sweep(&cluster) } else { fail(&cluster, &case) };
        return result.map(|()| ExitCode::SUCCESS);
    }
    let sweeps = [2, 4].map(|processes| {
        Trial::test(format!("sweep_on_{processes}"), move || job("sweep", processes, None))
    });
    let faults = FAULTS.map(|(fault, message)| {
        Trial::test(format!("fault_{fault}"), move || job(fault, 2, Some(message)))
    });
    let trials = sweeps.into_iter().chain(faults).collect();
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}
