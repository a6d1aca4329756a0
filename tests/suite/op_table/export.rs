//! Every operation goes out as StableHLO and comes back with the same results.
//!
//! With `TRAXIS_TEST_EXPORTS` set to a folder, the programs are also left there with their inputs
//! and results, for `tests/xla.py`.

use std::path::PathBuf;

use traxis::{files, stablehlo};

use super::*;

fn round_trip(
    name: &str,
    function: impl Fn(&[Array]) -> Vec<Array>,
    inputs: &[Array],
) -> Result<()> {
    let text = stablehlo::export(&|x: Vec<Array>| function(&x), inputs)?;
    let (actual, expected) =
        (stablehlo::Module::parse(&text)?.try_call(inputs)?, on_reference(&function, inputs)?);
    anyhow::ensure!(actual.len() == expected.len(), "{} results", actual.len());
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        check_close(actual.clone(), expected.clone()).with_context(|| format!("result {index}"))?;
    }
    if let Some(folder) = std::env::var_os("TRAXIS_TEST_EXPORTS").map(PathBuf::from) {
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join(format!("{name}.mlir")), text)?;
        files::save_tree(folder.join(format!("{name}.npz")), &(inputs, expected))?;
    }
    Ok(())
}

/// The text is the same for every device, so only the reference takes it through every type.
fn types_of(types: Types) -> impl Iterator<Item = DType> {
    let wanted = move |dtype| Device::default() == Device::reference() || dtype == usual(types);
    let is_kept = std::env::var_os("TRAXIS_TEST_EXPORTS").is_some();
    let has_file = move |dtype| !is_kept || [usual(types), DType::U8, DType::Bool].contains(&dtype);
    dtypes().filter(move |&dtype| types(dtype) && wanted(dtype) && has_file(dtype))
}

pub fn exports_import_with_the_same_results() -> Result<()> {
    for dtype in types_of(ANY) {
        let ops = || scalar::OPS.iter().filter(|op| (op.types)(dtype));
        let all = |x: &[Array]| ops().map(|op| (op.function)(&x[0], &x[1])).collect();
        round_trip(&format!("scalar_{dtype}"), all, &pairs(dtype))
            .with_context(|| format!("scalar functions on {dtype}"))?;
    }
    let mut rng = Rng::with_seed(5);
    for (index, op) in array_ops().enumerate() {
        for dtype in types_of(op.types) {
            round_trip(
                &format!("array_{index}_{dtype}"),
                |x| vec![mapped(op, x)],
                &examples(op, dtype, &mut rng),
            )
            .with_context(|| format!("{} on {dtype}", op.name))?;
        }
    }
    let devices = Device::default().logical(2)?;
    let exchange =
        |x: Array| ppermute(&x, "i", [(0, 3), (3, 1), (1, 0)]) + all_to_all(x, "i", 0, 0);
    let moved =
        |x: &[Array]| vec![pmap(exchange).axis_name("i").devices(devices.clone()).call(&x[0])];
    round_trip("exchanges", moved, &[small(&mut rng, DType::I32, &[4, 4])]).context("exchanges")?;
    let grid = Device::default().logical(4)?;
    let cell = |x: Array| {
        let shifted = ppermute(&x, "j", [(0, 1), (1, 2), (3, 0)]) + all_to_all(&x, "i", 0, 0);
        shifted + psum(&x, "i") * pargmax(&x, ["j", "i"]) + axis_index("j")
    };
    // The `pmap` on two devices runs twice over among the four replicas.
    let nested = |x: &[Array]| {
        let inner = pmap(cell).axis_name("j");
        let cells = pmap(inner).axis_name("i").grid(&grid, [2, 2]).call(&x[0]);
        [vec![cells], moved(&[x[0].sum(2)])].concat()
    };
    round_trip("grid", nested, &[small(&mut rng, DType::I32, &[4, 4, 4])]).context("a grid")?;
    let winner = |x: &[Array]| {
        vec![pmap(|x: Array| pargmax(x, "i")).axis_name("i").devices(devices.clone()).call(&x[0])]
    };
    round_trip("pargmax", winner, &[sprinkled(&mut rng, DType::F32, &[6, 40], 0.1)])
        .context("pmap of pargmax")
}
