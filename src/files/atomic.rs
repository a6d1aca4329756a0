//! Replaces a file all at once.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};

/// Has `fill` write a new file beside `path`, which takes its place once it is on the disk. A file
/// that was there keeps its permissions, and a link to it stays a link.
pub(super) fn write(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<()> {
    static SAVES: AtomicUsize = AtomicUsize::new(0);
    let old = fs::metadata(path).ok();
    ensure!(old.as_ref().is_none_or(|old| old.is_file()), "it is not a regular file");
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let (temporary, file) = loop {
        let number = SAVES.fetch_add(1, Ordering::Relaxed);
        let temporary = path.with_file_name(format!(".traxis-{}-{number}", std::process::id()));
        match File::create_new(&temporary) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            file => break (temporary, file?),
        }
    };
    let replace = || {
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        let mut writer = BufWriter::new(file);
        fill(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        anyhow::Ok(fs::rename(&temporary, &path)?)
    };
    // The first error is the one worth reporting.
    replace().inspect_err(|_| drop(fs::remove_file(&temporary)))
}
