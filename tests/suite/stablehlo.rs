//! Importing StableHLO: its spellings, what is recovered from them, and bad programs. The op table
//! covers export, and with it the generic syntax.

use anyhow::Result;
use fastrand::Rng;
use traxis::graph::to_dot;
use traxis::prelude::*;
use traxis::stablehlo::{Module, export};

use crate::imports::{BATCH_NORM, REPLICAS, TUPLES};
use crate::support::*;

cases!(
    the_pretty_syntax_is_read,
    constants_have_many_spellings,
    regions_may_be_any_scalar_function,
    primitives_are_recovered,
    imports_are_transformed,
    widened_indices_are_checked_against_bounds,
    bad_programs_are_located,
    limits_are_enforced,
    damaged_text_never_panics,
    text_stays_text_in_dot
);

/// A loop under `vmap` and then a convolution, a pad and a top-k, as JAX prints them.
const PRETTY: &str = r#"#loc1 = loc("x > (y")
module @jit_f attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<3xf32> {mhlo.sharding = "{devices=[1]<=[1]}"} loc(#loc1)) -> (tensor<3xf32> {jax.result_info = "result[0]"}, tensor<i32>) {
    %cst = stablehlo.constant dense<9.000000e+00> : tensor<3xf32> // a comment
    %c = stablehlo.constant dense<false> : tensor<i1>
    %0:2 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %cst) : tensor<3xf32>, tensor<3xf32>
    cond {
      %1 = stablehlo.compare  LT, %iterArg, %iterArg_0,  FLOAT : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xi1>
      %2 = stablehlo.reduce(%1 init: %c) applies stablehlo.or across dimensions = [0] : (tensor<3xi1>, tensor<i1>) -> tensor<i1>
      stablehlo.return %2 : tensor<i1>
    } do {
      %1 = stablehlo.add %iterArg, %iterArg : tensor<3xf32>
      %2 = stablehlo.compare LT, %iterArg, %iterArg_0 : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xi1>
      %3 = stablehlo.select %2, %1, %iterArg : tensor<3xi1>, tensor<3xf32>
      stablehlo.return %3, %iterArg_0 : tensor<3xf32>, tensor<3xf32>
    } loc(#loc1)
    %4 = stablehlo.broadcast_in_dim %0#0, dims = [2] : (tensor<3xf32>) -> tensor<1x1x3xf32>
    %5 = stablehlo.constant dense<[[[1.0]], [[-1.0]]]> : tensor<2x1x1xf32>
    %6 = stablehlo.convolution(%4, %5) dim_numbers = [b, f, 0]x[0, i, o]->[b, f, 0], window = {pad = [[1, 1]], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x1x3xf32>, tensor<2x1x1xf32>) -> tensor<1x1x4xf32>
    %7 = stablehlo.slice %6 [0:1, 0:1, 0:3:1] : (tensor<1x1x4xf32>) -> tensor<1x1x3xf32>
    %8 = stablehlo.reshape %7 : (tensor<1x1x3xf32>) -> tensor<3xf32>
    %9 = call @"arg max"(%0#0) : (tensor<3xf32>) -> tensor<i32>
    return %8, %9 : tensor<3xf32>, tensor<i32>
  }
  func.func private @"arg max"(%arg0: tensor<3xf32>) -> tensor<i32> {
    %values, %indices = chlo.top_k(%arg0, k = 1) : tensor<3xf32> -> (tensor<1xf32>, tensor<1xi32>)
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.pad %indices, %c, low = [1], high = [0], interior = [0] : (tensor<1xi32>, tensor<i32>) -> tensor<2xi32>
    %1 = stablehlo.reduce(%0 init: %c) across dimensions = [0] : (tensor<2xi32>, tensor<i32>) -> tensor<i32>
     reducer(%arg1: tensor<i32> loc("a"), %arg2: tensor<i32>)  {
      %2 = stablehlo.xor %arg1, %arg2 : tensor<i32>
      stablehlo.return %2 : tensor<i32>
    }
    return %1 : tensor<i32>
  }
}
"#;

const SCATTERS: &str = r#"func.func @main(%x: tensor<4xi32>, %start: tensor<i32>) -> (tensor<4xi32>, tensor<4xi32>, tensor<i32>) {
  %i = stablehlo.constant dense<[1, 9, 1, 3]> : tensor<4xui8>
  %0 = "stablehlo.scatter"(%x, %i, %x) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.subtract %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<4xi32>, tensor<4xui8>, tensor<4xi32>) -> tensor<4xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %1 = "stablehlo.select_and_scatter"(%x, %x, %zero) <{padding = dense<[[0, 1]]> : tensor<1x2xi64>, window_dimensions = array<i64: 2>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.compare GE, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<4xi32>, tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  %2 = stablehlo.reduce(%x init: %start) applies stablehlo.xor across dimensions = [0] : (tensor<4xi32>, tensor<i32>) -> tensor<i32>
  return %0, %1, %2 : tensor<4xi32>, tensor<4xi32>, tensor<i32>
}"#;

fn the_pretty_syntax_is_read() -> Result<()> {
    for text in [PRETTY.into(), format!("\u{feff}{}", PRETTY.replace('\n', "\r\n"))] {
        let module = Module::parse(&text)?;
        let results = module.try_call(vec![Array::from([3.0f32, 1.0, 10.0])])?;
        assert_elements(&results[0], [12.0f32, 4.0, -6.0]);
        assert_elements(&results[1], [1]);
        assert!(module.graph().to_string().contains("lanes=(3,)"), "{module:?}");
    }
    Ok(())
}

/// The module that returns what `operation` gives, which has the type `ty`.
fn returning(operation: &str, ty: &str) -> String {
    format!(
        "func.func @main() -> tensor<{ty}> {{\n  %0 = {operation} : tensor<{ty}>\n  return %0 : tensor<{ty}>\n}}"
    )
}

fn constants_have_many_spellings() -> Result<()> {
    let resources = "{-# dialect_resources: { builtin: { w: \"0x040000000100FEFF\" } } #-}";
    let read = |literal: &str, ty: &str| {
        let text = returning(&format!("stablehlo.constant {literal}"), ty) + resources;
        Module::parse(&text).unwrap().call(Vec::<Array>::new()).remove(0)
    };
    assert_elements(
        read("dense<[[1.5, -2.0E-1], [0xFF800000, 3.]]>", "2x2xf32"),
        [1.5, -0.2, -INF, 3.0],
    );
    assert_elements(read("dense<\"0x0100FEFF\">", "2xi16"), [1i16, -2]);
    assert_elements(read("dense<\"0x0100\">", "2xui16"), [1u16, 1]);
    assert_elements(read("dense_resource<w>", "2xi16"), [1i16, -2]);
    assert_elements(read("dense<\"0x05\">", "3xi1"), [true, false, true]);
    assert_elements(read("dense<\"0x000101\">", "3xi1"), [false, true, true]);
    assert_elements::<i32>(read("dense<>", "0x2xi32"), []);
    Ok(())
}

fn regions_may_be_any_scalar_function() -> Result<()> {
    let results = Module::parse(SCATTERS)?.try_call(vec![Array::from([1, 8, 8, 2]), 16.into()])?;
    assert_elements(&results[0], [1, -1, 8, 0]);
    assert_elements(&results[1], [0, 9, 8, 2]);
    assert_elements(&results[2], [19]);
    Ok(())
}

fn reimported(function: fn(&Array) -> Array, x: &Array) -> Result<Module> {
    Module::parse(&export(&|x: Array| function(&x), x)?)
}

fn products(x: &Array) -> Array {
    scan_reverse(|h, y| (&h * y, h), x.slice(s![0]), x).1
}

fn primitives_are_recovered() -> Result<()> {
    let x = small(&mut Rng::with_seed(1), DType::F32, &[4, 5]);
    let check = |function: fn(&Array) -> Array, wanted: &str| {
        let module = reimported(function, &x)?;
        assert!(module.graph().to_string().contains(wanted), "no {wanted} in {module:?}");
        check_same(&module.try_call(vec![&x])?[0], &function(&x))
    };
    check(|x| x.argmin(1), "= argmin[")?;
    check(|x| x.sort(0), "sort[axis=0 keys=1")?;
    check(|x| x.argsort(1), "= argsort[")?;
    check(|x| x.cumsum(1), "= cumsum[")?;
    check(products, "scan[length=4 reverse=true constants=0 in_axes=(0,) out_axes=(0,)")
}

fn imports_are_transformed() -> Result<()> {
    let batch = small(&mut Rng::with_seed(2), DType::F32, &[2, 4, 5]);
    let module = reimported(products, &batch.slice(s![0]))?;
    let imported = vmap(grad(|x: Array| module.call(vec![x])[0].sum(..))).try_call(&batch)?;
    traxis::testing::check_close(
        imported,
        vmap(grad(|x: Array| products(&x).sum(..))).call(&batch),
    )?;
    assert_error(module.try_call(vec![&batch]), &["input 0: expected f32[4,5], given f32[2,4,5]"]);
    Ok(())
}

/// As JAX's gathers do in 64-bit mode.
fn widened_indices_are_checked_against_bounds() -> Result<()> {
    if Device::default().supports(DType::I64) {
        let is_inside = jit(|x: Array| x.astype(DType::I64).le(9));
        assert_elements(is_inside.call(Array::from([-1, 2, 9, 12])), [true, true, true, false]);
    }
    Ok(())
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = Module::parse(text).unwrap_err().to_string();
    assert!(error.contains(cause), "no {cause:?} in: {error}");
}

fn bad_programs_are_located() -> Result<()> {
    for (operation, ty, cause) in [
        ("stablehlo.frobnicate", "f32", "2:8: stablehlo.frobnicate: this operation is unknown"),
        ("stablehlo.negate %y", "f32", "2:25: %y is not defined"),
        ("stablehlo.iota dim = = 0", "2xf32", "2:29: expected an attribute"),
        (
            "stablehlo.constant dense<[1, 2]>",
            "3xi8",
            "2:38: this constant is not of the shape of i8[3]",
        ),
        ("stablehlo.constant dense<300>", "i8", "\"300\" is not a value of i8"),
        ("stablehlo.custom_call @lapack_sgeqrf_ffi()", "f32", "sgeqrf_ffi: factorisations other"),
        ("stablehlo.iota", "2x!quant.uniform<i8:f32, 1.0>", "quantised types are not supported"),
        ("stablehlo.fft", "f32", "FFTs are not supported"),
        ("stablehlo.iota", "complex<f32>", "complex numbers are not supported"),
        ("stablehlo.iota", "?xf32", "dynamic shapes are not supported"),
    ] {
        assert_refused(&returning(operation, ty), cause);
    }
    let mismatch =
        PRETTY.replace("%iterArg, %iterArg : tensor<3xf32>", "%iterArg, %c : tensor<3xf32>");
    assert_refused(&mismatch, "12:12: stablehlo.add: its operands are (f32[3], bool[])");
    let oblong = "func.func @main(%x: tensor<2x3xf32>) {
        %0 = stablehlo.cholesky %x, lower = true : tensor<2x3xf32>  return }";
    let error = Module::parse(oblong).unwrap_err().to_string();
    assert!(error.starts_with("2:14: stablehlo.cholesky: ") && !error.contains(".rs"), "{error}");
    Ok(())
}

fn limits_are_enforced() -> Result<()> {
    assert_refused(&"module {".repeat(100_000), "past the limit of 64");
    assert_refused(&format!("#a = {}", "[".repeat(100_000)), "past the limit of 64");
    assert_refused(&format!("func.func @main(%x: {}", "tuple<".repeat(100_000)), "limit of 64");
    assert_refused(&REPLICAS.replace("replicas = 4", "replicas = 9999999999"), "65536 devices");
    assert_refused(&returning("stablehlo.constant dense<[1]>", "1000000000xi8"), "limit of 2^28");
    let function = |name: &str, callee: &str| {
        format!(
            "func.func @{name}() {{ {} return }}",
            format!("call @{callee}() : () -> ()\n").repeat(2)
        )
    };
    assert_refused(&function("main", "main"), "recursive");
    let doubling: String =
        (0..40).map(|n| function(&format!("f{n}"), &format!("f{}", n + 1))).collect();
    assert_refused(
        &(function("main", "f0") + &doubling + "func.func @f40() { return }"),
        "2^21 operations",
    );
    Ok(())
}

/// Swaps tokens for others. `TRAXIS_TEST_PROGRAMS` sets how many programs are tried.
fn damaged_text_never_panics() -> Result<()> {
    let count = std::env::var("TRAXIS_TEST_PROGRAMS").map_or(Ok(500), |count| count.parse())?;
    let mixed = |x: &Array| products(x).sort(0).cumsum(1).at(x.argmax(0)).get().matmul(x.t());
    let generic = export(&|x: Array| mixed(&x), zeros([4, 5], DType::F32))?;
    let mut rng = Rng::with_seed(3);
    let texts = [
        PRETTY,
        SCATTERS,
        &generic,
        REPLICAS,
        TUPLES,
        BATCH_NORM,
        include_str!("data/bits.mlir"),
        include_str!("data/idioms.mlir"),
        include_str!("data/linalg_cuda.mlir"),
        include_str!("data/linalg_tpu.mlir"),
        include_str!("data/others.mlir"),
        include_str!("data/pmap.mlir"),
        include_str!("data/rounding.mlir"),
        include_str!("data/shard_map.mlir"),
    ];
    for text in texts.into_iter().cycle().take(count) {
        let pieces = text.as_bytes().chunk_by(|x, y| {
            x.is_ascii_digit() && y.is_ascii_digit()
                || x.is_ascii_alphabetic() && y.is_ascii_alphabetic()
        });
        let mut tokens: Vec<&[u8]> = pieces.collect();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..tokens.len());
            let number = (at..tokens.len()).find(|&at| tokens[at].iter().any(u8::is_ascii_digit));
            let odd = ["0", "1", "2", "7", "-1", "", "1, 0", "281474976710656", "é"];
            match number.filter(|_| rng.bool()) {
                Some(at) => tokens[at] = odd[rng.usize(..odd.len())].as_bytes(),
                None => tokens[at] = tokens[rng.usize(..tokens.len())],
            }
        }
        let text = String::from_utf8_lossy(&tokens.concat()).into_owned();
        assert!(std::panic::catch_unwind(|| drop(Module::parse(&text))).is_ok(), "{text}");
    }
    Ok(())
}

fn text_stays_text_in_dot() -> Result<()> {
    let function = |x: Array| (debug_print("\"] a -> b &lt; {}", &x), x).1;
    let dot = to_dot(&jit(function).trace(1)?);
    assert!(
        dot.contains(r#"[label="print[text=\"\\\"] a -> b &amp;lt; {}\"]" shape=box]"#),
        "{dot}"
    );
    Ok(())
}
