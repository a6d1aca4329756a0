//! The time and bytes of each kernel.

use anyhow::Result;
use fastrand::Rng;
use traxis::prelude::*;

use crate::support::*;

cases!(kernels_are_timed_in_every_turn);

fn kernels_are_timed_in_every_turn() -> Result<()> {
    let x = small(&mut Rng::with_seed(1), DType::F32, &[20, 100]);
    let rows = jit(|x: Array| x.slice(s![..5, ..]).max(1)).profile(&x);
    if Device::default() == Device::reference() {
        assert!(rows.unwrap_err().to_string().contains("no kernels to time"));
        return Ok(());
    }
    let [kernel] = &rows?.kernels[..] else { panic!("one kernel reduces the rows") };
    assert_eq!((kernel.launches, kernel.bytes), (1, 4 * (500 + 5)), "{kernel:?}");
    assert!(kernel.label.contains("f32[5] = kernel") && !kernel.time.is_zero(), "{kernel:?}");

    let looped = jit(|x: Array| scan(|x: Array, _| ((x * -2).sort(1), ()), x, arange(7)).0);
    let profile = looped.profile(&x)?;
    let sort = profile.kernels.iter().find(|kernel| kernel.label.contains("sort"));
    assert!(sort.is_some_and(|it| it.launches == 7 && it.label.starts_with("  ")), "{profile}");

    let spread = pmap(|x: Array| psum(x, "i")).devices(Device::default().logical(2)?);
    let profile = spread.profile(&x)?;
    assert!(profile.kernels.iter().any(|kernel| kernel.label.contains("exchange")), "{profile}");
    Ok(())
}
