//! Arrays and trees in files: NumPy's `.npy` and `.npz`, and safetensors.
//!
//! A save is atomic: the file has either its old contents or all of the new ones. A load allocates
//! only for data that the file really holds. Every error names the file.

mod atomic;
mod bytes;
mod npy;
mod npz;
mod safetensors;

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use indexmap::IndexMap;

use crate::tree::{Flat, Outline};
use crate::{Argument, Array, Tree};

/// Arrays by name, in the order of their file.
pub type Named = IndexMap<String, Array>;

/// Reads a `.npy` file, in C or Fortran order and either byte order.
pub fn load_array(path: impl AsRef<Path>) -> Result<Array> {
    about("read", path.as_ref(), |path| npy::read(BufReader::new(File::open(path)?)))
}

/// Writes a `.npy` file. NumPy has no bf16, so convert such an array first.
pub fn save_array(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    about("write", path.as_ref(), |path| atomic::write(path, |file| npy::write(file, array)))
}

/// Reads every array of a `.npz` or `.safetensors` file.
pub fn load_named(path: impl AsRef<Path>) -> Result<Named> {
    about("read", path.as_ref(), |path| read_named(path, &mut |_| true))
}

/// Writes the leaves of `tree` to a `.npz` or `.safetensors` file.
///
/// A leaf is named by its path, with a dot between steps, as in `layers.0.weights`. A tree that
/// is one array is named `arr_0`. Static values are not saved.
pub fn save_tree(path: impl AsRef<Path>, tree: &(impl Argument + ?Sized)) -> Result<()> {
    about("write", path.as_ref(), |path| {
        let (format, leaves) = (Format::of(path)?, named_leaves(tree)?);
        atomic::write(path, |file| match format {
            Format::Npz => npz::write(file, &leaves),
            Format::Safetensors => safetensors::write(file, &leaves),
        })
    })
}

/// Reads a tree with the structure and static values of `like`, whose leaves give the names,
/// shapes and element types that the file must have. Other arrays in the file are ignored.
pub fn load_tree<T: Tree>(path: impl AsRef<Path>, like: &T) -> Result<T> {
    about("read", path.as_ref(), |path| {
        let (wanted, mut names) = (named_leaves(like)?, Vec::new());
        let found = read_named(path, &mut |name| {
            names.push(name.to_string());
            wanted.contains_key(name)
        })?;
        let leaf = |(name, like): (String, Array)| {
            let Some(array) = found.get(&name) else {
                let some = &names[..names.len().min(20)];
                bail!("it has no array {name:?}; its {} arrays start with {some:?}", names.len())
            };
            let (actual, expected) = (array.ty()?, like.ty()?);
            ensure!(actual == expected, "its array {name:?} is {actual}, not {expected}");
            Ok(array.clone())
        };
        let leaves = wanted.into_iter().map(leaf).collect::<Result<_>>()?;
        Ok(Flat::new(Flat::of(like).structure, leaves).into_tree())
    })
}

/// The formats that hold several arrays.
#[derive(Clone, Copy)]
enum Format {
    Npz,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npz") => Ok(Format::Npz),
            Some("safetensors") => Ok(Format::Safetensors),
            _ => bail!("a file of named arrays must end in .npz or .safetensors"),
        }
    }
}

/// Is shown the name of each array of a file, and says whether to read it.
type Filter<'a> = &'a mut dyn FnMut(&str) -> bool;

fn read_named(path: &Path, is_wanted: Filter<'_>) -> Result<Named> {
    match Format::of(path)? {
        Format::Npz => npz::read(BufReader::new(File::open(path)?), is_wanted),
        Format::Safetensors => safetensors::read(&std::fs::read(path)?, is_wanted),
    }
}

/// Does `work` on `path`, and names the file in any error.
pub(crate) fn about<T>(
    verb: &str,
    path: &Path,
    work: impl FnOnce(&Path) -> Result<T>,
) -> Result<T> {
    work(path).map_err(|error| anyhow!("cannot {verb} {}: {error:#}", path.display()))
}

fn named_leaves(tree: &(impl Argument + ?Sized)) -> Result<Named> {
    fn names(outline: &Outline, steps: &[&str]) -> Vec<String> {
        let below = outline.children.iter();
        let below = below.flat_map(|(name, _, child)| names(child, &[steps, &[name]].concat()));
        let own = || if steps.is_empty() { "arr_0".into() } else { steps.join(".") };
        below.chain(outline.is_leaf.then(own)).collect()
    }
    let mut named = Named::new();
    for (name, leaf) in names(&Outline::of(tree), &[]).into_iter().zip(Flat::of(tree).leaves) {
        ensure!(!named.contains_key(&name), "two leaves of the tree are both named {name:?}");
        named.insert(name, leaf);
    }
    Ok(named)
}
