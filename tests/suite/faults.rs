//! Devices that fail, and processes that end while a device works.

use anyhow::Result;
use traxis::prelude::*;

use crate::support::*;

cases!(a_lost_device_is_an_error_and_the_others_go_on, a_process_may_end_with_work_in_flight);

fn a_lost_device_is_an_error_and_the_others_go_on() -> Result<()> {
    let devices = Device::default().logical(3)?;
    let total = |count: usize| pmap(|x| psum(x, "i")).out_axes(None).devices(&devices[..count]);
    let x = Array::from([1, 2, 3, 4, 5, 6]);
    assert_elements(total(3).call(&x), [21]);
    let (resident, loss) = (x.to(&devices[2]), devices[2].simulate_loss());
    if !devices[2].is_gpu() {
        assert!(loss.unwrap_err().to_string().contains("only a GPU"));
        return Ok(());
    }
    for result in [resident.clone(), resident + 1, total(3).call(&x)] {
        let message = format!("{:#}", result.to_vec::<i32>().unwrap_err());
        assert!(message.contains("the GPU"), "{message}");
    }
    assert_elements(total(2).call(&x), [21]);
    Ok(())
}

/// The harness checks the exit status, which a driver that is unloaded under its work would spoil.
fn a_process_may_end_with_work_in_flight() -> Result<()> {
    let step = jit(|x: Array| (x.sin() + 1).tanh());
    let last = (0..200).try_fold(ones([1 << 14], DType::F32), |x, _| step.try_call(x))?;
    assert_eq!(last.shape(), [1 << 14]);
    Ok(())
}
