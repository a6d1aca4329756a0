//! How much resident memory a call takes. Linux only.

use std::fs;

use anyhow::{Context, Result};
use traxis::prelude::*;

/// The most bytes that this process has had since the mark was reset.
fn high_water_mark() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(field.context("the kernel reports no peak memory")?.trim().parse::<usize>()? << 10)
}

/// How far resident memory grows during `call`, from an empty pool, where that can be told.
pub fn peak(device: &Device, call: impl Fn() -> Result<()>) -> Result<Option<usize>> {
    if !cfg!(target_os = "linux") || device.is_gpu() {
        return Ok(None);
    }
    device.trim()?;
    fs::write("/proc/self/clear_refs", "5")?;
    let before = high_water_mark()?;
    call()?;
    Ok(Some(high_water_mark()?.saturating_sub(before)))
}
