//! The `traxis` command, as a user calls it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use traxis::prelude::*;
use traxis::{files, stablehlo};

#[test]
fn programs_are_run_shown_and_timed() -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("command");
    fs::create_dir_all(&folder)?;
    let x = Array::from([1.0f32, 7.0, 2.0]);
    files::save_array(folder.join("x.npy"), &x)?;
    fs::write(folder.join("f.mlir"), stablehlo::export(&|x: Array| x.argmax(0), &x)?)?;
    fs::write(folder.join("f.mlirbc"), b"ML\xefR\x0d")?;
    // Its input would take 4 TiB.
    let vast = stablehlo::export(&|x: Array| x.max(0), zeros([77, 77], DType::F32))?;
    fs::write(folder.join("vast.mlir"), vast.replace("77x", "1048576x"))?;
    for (arguments, succeeds, wanted) in [
        ("devices", true, "reference:0\n  types: bool i8"),
        ("run f.mlir x.npy --device reference --out results", true, ""),
        ("run f.mlir x.npy", true, "1"),
        ("show f.mlir --stage graph", true, "= reduce["),
        ("show f.mlir --stage simplified", true, "= argmax["),
        ("show f.mlir --stage dot", true, "digraph {"),
        ("show f.mlir --stage plan", true, "inputs "),
        ("show vast.mlir --stage plan --device cpu", true, "v0[1048576*"),
        ("show f.mlir --stage wgsl", true, "@compute"),
        ("bench f.mlir x.npy --json", true, "{\"first_call\":"),
        ("bench f.mlir x.npy --device cpu --kernels", true, "GB/s  launches  kernel\n"),
        ("bench f.mlir x.npy --device cpu --kernels --json", true, "\"bytes\":16,"),
        ("bench f.mlir x.npy --device reference --kernels", false, "no kernels to time"),
        ("run f.mlir", false, "input 0: expected f32[3], given nothing\n"),
        ("run f.mlir y.npy", false, "cannot read y.npy"),
        ("run f.mlirbc", false, "binary MLIR"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_traxis"));
        let output = command.args(arguments.split(' ')).current_dir(&folder).output()?;
        let text = String::from_utf8(if succeeds { output.stdout } else { output.stderr })?;
        assert!(
            output.status.success() == succeeds && text.contains(wanted),
            "{arguments}: {text}"
        );
    }
    assert_eq!(files::load_array(folder.join("results/output0.npy"))?.item::<i32>()?, 1);
    Ok(fs::remove_dir_all(folder)?)
}
