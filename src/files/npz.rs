//! NumPy's format for several arrays: a zip archive of `.npy` files.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Filter, Named, npy};

pub(super) fn read(reader: impl Read + Seek, is_wanted: Filter<'_>) -> Result<Named> {
    let mut archive = ZipArchive::new(reader).context("it is truncated, or not a .npz archive")?;
    let names = archive.file_names().map(|name| name.strip_suffix(".npy").unwrap_or(name).into());
    let names: Vec<String> = names.collect();
    let member = |(index, name): (usize, String)| {
        let array = npy::read(archive.by_index(index)?);
        array.with_context(|| format!("in its array {name:?}")).map(|array| (name, array))
    };
    names.into_iter().enumerate().filter(|(_, name)| is_wanted(name)).map(member).collect()
}

pub(super) fn write(writer: impl Write + Seek, arrays: &Named) -> Result<()> {
    let mut archive = ZipWriter::new(writer);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options.large_file(true))?;
        npy::write(&mut archive, array).with_context(|| format!("in its array {name:?}"))?;
    }
    archive.finish()?;
    Ok(())
}
