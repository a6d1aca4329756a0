//! Asks before taking much memory, since a failed allocation in a collection ends the process.

use anyhow::{Result, ensure};

/// An error unless the allocator now has room for `count` values of type `T`.
pub fn check_room<T>(count: usize) -> Result<()> {
    const SMALL: usize = 1 << 20;
    let bytes = count.saturating_mul(size_of::<T>());
    if bytes > SMALL {
        let mut probe = Vec::<T>::new();
        let fits = probe.try_reserve_exact(count).is_ok();
        // An allocation that nothing uses may be assumed to succeed.
        std::hint::black_box(&probe);
        ensure!(fits, "cannot allocate {bytes} bytes of host memory");
    }
    Ok(())
}
