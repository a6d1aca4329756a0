//! Arrays and trees in files.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use anyhow::Result;
use fastrand::Rng;
use traxis::files::*;
use traxis::prelude::*;

use crate::support::*;

cases!(
    arrays_and_trees_come_back,
    numpys_layouts_load,
    a_tree_ignores_arrays_of_any_type,
    damaged_files_are_refused,
    a_failed_save_changes_nothing,
    a_save_keeps_permissions_and_links,
    compressed_archives_load
);

#[derive(Tree)]
struct Model {
    layers: Vec<Array>,
    scale: Array,
}

fn arrays_and_trees_come_back() -> Result<()> {
    let (folder, mut rng) = (tempfile::tempdir()?, Rng::with_seed(1));
    let arrays = dtypes().flat_map(|dtype| {
        [&[][..], &[0, 3], &[2, 3]].map(|shape| sprinkled(&mut rng, dtype, shape, 0.5).t())
    });
    let mut model = Model { layers: arrays.collect(), scale: Array::from(0.5) };
    for name in ["model.safetensors", "model.npz"] {
        let path = folder.path().join(name);
        save_tree(&path, &model)?;
        let loaded = load_tree(&path, &model)?;
        loaded.layers.iter().zip(&model.layers).try_for_each(|(x, y)| check_same(x, y))?;
        assert_elements(loaded.scale, [0.5f32]);
        check_same(&load_named(&path)?["layers.2"], &model.layers[2])?;
        model.layers.retain(|x| x.dtype() != DType::BF16);
    }
    for x in &model.layers {
        save_array(folder.path().join("x.npy"), x)?;
        check_same(&load_array(folder.path().join("x.npy"))?, x)?;
    }
    model.scale = Array::from([1]);
    let error = load_tree(folder.path().join("model.npz"), &model).err().unwrap().to_string();
    assert!(error.contains("\"scale\" is f32[], not i32[1]"), "{error}");
    Ok(())
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data]
        .concat()
}

fn numpys_layouts_load() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npy");
    fs::write(&path, npy(">i2", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]))?;
    check_same(&load_array(&path)?, &Array::from(ndarray::array![[1i16, 2, 3], [4, 5, 256]]))
}

fn a_tree_ignores_arrays_of_any_type() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [archive, tensors] = ["x.npz", "x.safetensors"].map(|name| folder.path().join(name));
    let mut writer = zip::ZipWriter::new(fs::File::create(&archive)?);
    for (name, descr) in [("title.npy", "|S1"), ("x.npy", "|u1")] {
        writer.start_file(name, zip::write::SimpleFileOptions::default())?;
        writer.write_all(&npy(descr, "False", "()", &[7]))?;
    }
    writer.finish()?;
    let header = br#"{"title":{"dtype":"F8_E5M2","shape":[],"data_offsets":[0,1]},
        "x":{"dtype":"U8","shape":[],"data_offsets":[1,2]}}"#;
    fs::write(&tensors, [&(header.len() as u64).to_le_bytes()[..], header, &[9, 7]].concat())?;

    let like = |name| BTreeMap::from([(name, Array::scalar(0u8))]);
    for path in [archive, tensors] {
        assert_elements(&load_tree(&path, &like("x"))?["x"], [7u8]);
        assert!(load_named(&path).unwrap_err().to_string().contains("is not supported"));
        let error = load_tree(&path, &like("y")).unwrap_err().to_string();
        assert!(error.contains(r#"its 2 arrays start with ["title", "x"]"#), "{error}");
    }
    Ok(())
}

fn damaged_files_are_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npy");
    for (bytes, cause) in [
        (
            npy("<f4", "False", "(1000000000000,)", &[0; 8]),
            "takes 4000000000000 bytes, but 8 are left",
        ),
        (npy("<f4", "False", "(4294967296, 4294967296)", &[]), "past the limit"),
        (npy("<c8", "False", "()", &[0; 8]), "\"<c8\" is not supported"),
        (npy("<f4", "False", "(-1,)", &[]), "no valid 'shape'"),
        (npy("<f4", "False", "()", &[0; 5]), "more data"),
        (b"1.0, 2.0, 3.0".to_vec(), "not a .npy file"),
    ] {
        fs::write(&path, bytes)?;
        let error = load_array(&path).unwrap_err().to_string();
        assert!(error.contains("x.npy") && error.contains(cause), "{error}");
    }
    for path in ["x.npz", "x.safetensors"].map(|name| folder.path().join(name)) {
        save_tree(&path, &Array::from([1, 2, 3]))?;
        let whole = fs::read(&path)?;
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length])?;
            assert!(load_named(&path).is_err(), "{length} bytes of {path:?}");
        }
    }
    Ok(())
}

fn a_failed_save_changes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, x) = (folder.path().join("x.npz"), Array::from([1, 2]));
    save_tree(&path, &x)?;
    assert!(save_tree(&path, &(&x, Array::from([traxis::bf16::ONE]))).is_err());
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);
    check_same(&load_tree(&path, &x)?, &x)
}

fn a_save_keeps_permissions_and_links() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [plain, path] = ["plain", "x.npy"].map(|name| folder.path().join(name));
    let permissions = |path| fs::metadata(path).map(|file| file.permissions());
    fs::write(&plain, "")?;
    save_array(&path, &Array::from([1]))?;
    assert_eq!(permissions(&path)?, permissions(&plain)?);
    #[cfg(unix)]
    {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let link = folder.path().join("link.npy");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640))?;
        symlink(&path, &link)?;
        save_array(&link, &Array::from([2]))?;
        assert!(link.is_symlink() && permissions(&path)?.mode() & 0o777 == 0o640);
        assert_elements(load_array(&path)?, [2]);
    }
    Ok(())
}

/// The file is from `numpy.savez_compressed(path, ramp=numpy.arange(6000, dtype=">i4").reshape(2,
/// 3000).T % 7, half=numpy.float16(1.5), none=numpy.zeros((0, 2), bool))`.
fn compressed_archives_load() -> Result<()> {
    let whole = include_bytes!("data/compressed.npz");
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npz");
    fs::write(&path, whole)?;
    let arrays = load_named(&path)?;
    check_same(&arrays["ramp"], &(arange(6000).reshape([2, 3000]).t() % 7))?;
    assert_elements(&arrays["half"], [traxis::f16::from_f32(1.5)]);
    assert_eq!((arrays["none"].shape(), arrays["none"].dtype()), (&[0, 2][..], DType::Bool));
    // One bit changed anywhere is either noticed or harmless.
    for at in 0..whole.len() {
        let mut damaged = whole.to_vec();
        damaged[at] ^= 4;
        fs::write(&path, damaged)?;
        for (name, x) in load_named(&path).into_iter().flatten() {
            arrays.get(&name).map_or(Ok(()), |original| check_same(&x, original))?;
        }
    }
    Ok(())
}
