//! Many threads share functions and one device.

use anyhow::Result;
use rayon::prelude::*;
use traxis::prelude::*;

use crate::support::*;

cases!(threads_and_rayon_jobs_get_their_own_results);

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
