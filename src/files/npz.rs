//! NumPy's format for several arrays: a zip archive of `.npy` files.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Named, npy};

pub(super) fn read(reader: impl Read + Seek) -> Result<Named> {
    let mut archive = ZipArchive::new(reader).context("it is truncated, or not a .npz archive")?;
    let indices = 0..archive.len();
    let member = |index| {
        let file = archive.by_index(index)?;
        let name = file.name().strip_suffix(".npy").unwrap_or(file.name()).to_string();
        let array = npy::read(file).with_context(|| format!("in its array {name:?}"))?;
        Ok((name, array))
    };
    indices.map(member).collect()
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
