//! A service's life: threads share functions, and some of their requests are bad.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use traxis::prelude::*;

struct Service {
    winner: Boxed<Array, Array>,
    spread: Boxed<Array, Array>,
    slope: Boxed<(Array, Array), Array, Array>,
    ranked: Boxed<Array, Array>,
    /// Panics while it is traced for a vector.
    fussy: Boxed<Array, Array>,
}

impl Service {
    fn new() -> Result<Self> {
        let devices = Device::default().logical(2)?;
        let loss = |w: Array, x: Array| x.matmul(w).square().sum(0) * 0.5;
        let totals = |x: Array| scan(|sum: Array, y| (&sum + y, sum), 0.0, x.ravel().sort(0)).1;
        let fussy = |x: Array| if x.ndim() == 0 { resume_unwind(Box::new(())) } else { x.max(0) };
        Ok(Self {
            winner: jit(vmap(|x: Array| pargmax(x, "i")).out_axes(None)).boxed(),
            spread: jit(pmap(|x: Array| psum(x, "i")).out_axes(None).devices(devices)).boxed(),
            slope: jit(grad(loss)).boxed(),
            ranked: jit(totals).boxed(),
            fussy: jit(vmap(fussy)).boxed(),
        })
    }

    /// Makes one request, and checks it against plain loops. Small whole numbers keep it exact.
    fn request(&self, rng: &mut Rng) -> Result<()> {
        // The largest is enough for a kernel to use the thread pool.
        let (rows, columns) = ([2, 6, 40, 40, 1500][rng.usize(..5)], [3, 48][rng.usize(..2)]);
        let host = ndarray::Array2::from_shape_simple_fn((rows, columns), || rng.i8(-3..4).into());
        let (x, each_column) = (Array::from(&host), host.columns().into_iter());
        let greatest = |line: ndarray::ArrayView1<'_, f32>| line.fold(f32::MIN, |x, &y| x.max(y));
        let (actual, expected): (Array, Vec<f32>) = match rng.u8(..9) {
            0 => {
                let first = |line: ndarray::ArrayView1<'_, f32>| {
                    let best = greatest(line);
                    line.iter().take_while(|&&x| x < best).count() as f32
                };
                (self.winner.call(x).astype(DType::F32), each_column.map(first).collect())
            }
            1 => (self.spread.call(x), each_column.map(|line| line.sum()).collect()),
            2 => {
                let w = ndarray::Array1::from_shape_simple_fn(columns, || rng.i8(-1..2).into());
                (self.slope.call((Array::from(&w), x)), host.t().dot(&host.dot(&w)).to_vec())
            }
            3 => {
                let mut row = host.row(0).to_vec();
                row.sort_by(f32::total_cmp);
                let totals = (0..columns).map(|end| row[..end].iter().sum()).collect();
                (self.ranked.call(x.slice(s![0])), totals)
            }
            4 => (self.fussy.call(x), host.rows().into_iter().map(greatest).collect()),
            5 => ((&x * 2 - &x).t().max(1), each_column.map(greatest).collect()),
            6 => return refused(self.slope.try_call((zeros([5], DType::F32), x)), "f32[5]"),
            7 => return refused(self.spread.try_call(x.slice(s![1.., ..])), "do not divide"),
            _ => {
                let outcome = catch_unwind(AssertUnwindSafe(|| self.fussy.call(x.ravel())));
                ensure!(outcome.is_err_and(|payload| payload.is::<()>()), "its panic was lost");
                return Ok(());
            }
        };
        let actual = actual.to_vec::<f32>()?;
        ensure!(actual == expected, "for {rows} x {columns}: {actual:?}, not {expected:?}");
        Ok(())
    }
}

fn refused(result: Result<Array>, cause: &str) -> Result<()> {
    let message = result.err().context("a bad request succeeded")?.to_string();
    ensure!(message.contains(cause), "no {cause:?} in: {message}");
    Ok(())
}

/// Each thread makes requests while `goes_on` holds of its count so far. Gives the count of all.
pub fn run(threads: usize, goes_on: impl Fn(usize) -> bool + Sync) -> Result<usize> {
    let (service, goes_on) = (&Service::new()?, &goes_on);
    let client = |seed: usize| {
        let (mut rng, mut count) = (Rng::with_seed(seed as u64), 0);
        while goes_on(count) {
            service.request(&mut rng).with_context(|| format!("request {count} of seed {seed}"))?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    std::thread::scope(|scope| {
        let clients = Vec::from_iter((0..threads).map(|seed| scope.spawn(move || client(seed))));
        clients.into_iter().map(|client| client.join().expect("panics are caught")).sum()
    })
}
