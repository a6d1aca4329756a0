//! Many threads share functions and one device.

use anyhow::Result;
use rayon::prelude::*;
use traxis::prelude::*;

use crate::support::*;

cases!(threads_and_rayon_jobs_get_their_own_results, bits_do_not_depend_on_the_number_of_threads);

fn bits_do_not_depend_on_the_number_of_threads() -> Result<()> {
    let rng = &mut fastrand::Rng::with_seed(1);
    let size = if Device::default() == Device::cpu() { 613 } else { 20 };
    let x = smooth(rng, &[size, size]).astype(DType::F32);
    let with = |threads: usize| {
        // The unused argument makes each a program of its own, compiled in its pool.
        let program = jit(|x: Array, _: Array| {
            let rows = iota([size], 0, DType::I32) % 3;
            let scattered = x.slice_axis(0, ..3).at(rows).add(&x);
            [x.matmul(&x), x.slice_axis(0, ..5).matmul(x.t()), x.sum(..), x.sum(0), scattered]
        });
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
        pool.install(|| program.try_call((&x, Array::from(vec![0; threads]))))
    };
    let alone = with(1)?;
    for threads in [2, 7, 24] {
        with(threads)?.iter().zip(&alone).try_for_each(|(x, y)| check_same(x, y))?;
    }
    Ok(())
}

fn threads_and_rayon_jobs_get_their_own_results() -> Result<()> {
    let winner = jit(vmap(|x: Array, k: Array| pargmax(&x, "i") + psum(x, "i") * k)
        .in_axes((0, None))
        .out_axes(None));
    let spread = pmap(|x| pargmin(x, "i")).out_axes(None).devices(Device::default().logical(2)?);
    let job = |id: usize| {
        // Large enough, now and then, for the kernel itself to use the thread pool.
        let (rows, place) =
            (if id.is_multiple_of(4) { 3000 } else { 200 + 2 * (id % 3) }, id % 200);
        let x = Array::from(ndarray::Array2::from_shape_fn((rows, 48), |(row, _)| {
            i32::from(row == place)
        }));
        assert_elements(winner.call((&x, id)), [(place + id) as i32; 48]);
        assert_elements(spread.call(-&x), [place as i32; 48]);
        assert!(winner.try_call((&x, Array::from([1, 2]))).is_err());
    };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || (0..12).for_each(|round| job(thread * 12 + round)));
        }
        (100..164).into_par_iter().for_each(job);
    });
    Ok(())
}
