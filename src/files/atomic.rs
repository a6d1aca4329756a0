//! Replaces a file all at once.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Has `fill` write a new file beside `path`, which takes its place once it is on the disk. A file
/// that was there keeps its permissions, and a link to it stays a link.
pub(super) fn write(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let old = fs::metadata(path).ok();
    ensure!(old.as_ref().is_none_or(|old| old.is_file()), "it is not a regular file");
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().context("it names no file")?;
    // It is removed if anything fails. By default only its owner could have read it.
    let new = tempfile::Builder::new()
        .prefix(".traxis-")
        .make_in(folder, |path| File::create_new(path))?;
    old.map_or(Ok(()), |old| new.as_file().set_permissions(old.permissions()))?;
    let mut writer = BufWriter::new(new.as_file());
    fill(&mut writer)?;
    writer.flush()?;
    new.as_file().sync_all()?;
    Ok(fs::rename(&new, &path)?)
}
