//! Programs in and out, as StableHLO text.
//!
//! A [`Module`] is a program from JAX or elsewhere, to be called and transformed like any other
//! function. [`export()`] writes a traced function for XLA.
//!
//! ```text
//! text -text::parse-> operations -import-> Graph -recover-> Graph
//! Graph -simplify-> Graph -export-> text
//! ```

mod export;
mod import;
mod names;
mod text;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use traxis_lowering::Program;
use traxis_primitives::ops::BinaryOp;
use traxis_primitives::{Atom, Builder, Failure, Graph, Type};
use traxis_transforms::recover;

use crate::array::default_dtype;
use crate::function::Wrapper;
use crate::tree::Flat;
use crate::{Argument, Array, Function, files, trace};

/// `index` limited to the range from 0 to `last`.
fn clamped(builder: &mut Builder, index: Atom, last: usize) -> Result<Atom> {
    let index = builder.with_constant(BinaryOp::Max, index, 0)?;
    builder.with_constant(BinaryOp::Min, index, last)
}

/// The `@main` of a StableHLO module, as a [`Function`] from a `Vec` of arrays to another.
///
/// It is compiled on its first call, so it needs no `jit`. Clones share the compiled code.
///
/// ```
/// use traxis::{prelude::*, stablehlo::Module};
///
/// let square = Module::parse(
///     "func.func @main(%x: tensor<f32>) -> tensor<f32> {
///        %0 = stablehlo.multiply %x, %x : tensor<f32>
///        return %0 : tensor<f32>
///      }",
/// )?;
/// let squares = vmap(&square).call(vec![Array::from([2.0f32, 3.0])]);
/// assert_eq!(squares[0].to_vec::<f32>()?, [4.0, 9.0]);
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct Module {
    written: Arc<Graph>,
    program: Arc<Program>,
}

impl Module {
    /// Reads a module from text. An error starts with its line and column.
    #[track_caller]
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_text(text, "")
    }

    /// Reads a module from a file. An error starts with the file's name, the line and the column.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let text = files::about("read", path.as_ref(), |path| {
            let bytes = std::fs::read(path)?;
            ensure!(
                !bytes.windows(4).take(1 << 16).any(|start| start == b"ML\xefR"),
                "it is binary MLIR; export text instead, with `jax.jit(f).lower(x).as_text()` or \
                 the `mlir_module()` of an `Exported`"
            );
            String::from_utf8(bytes).context("it is not text in UTF-8")
        })?;
        Self::from_text(&text, &format!("{}:", path.as_ref().display()))
    }

    #[track_caller]
    fn from_text(text: &str, file: &str) -> Result<Self> {
        let (text, source) = (text.trim_start_matches('\u{feff}'), trace::source());
        let written = text::parse(text).and_then(|module| import::import(&module, source));
        let written = written.map_err(|error| anyhow!("{file}{}", text::locate(error, text)))?;
        Ok(Self { program: Arc::new(Program::new(recover(&written)?)), written: written.into() })
    }

    /// The graph that a call runs: simplified, with loops, sorts and arg-reductions recovered.
    pub fn graph(&self) -> &Graph {
        self.program.graph()
    }

    /// The graph as the text spells it, with its functions inlined.
    pub fn written_graph(&self) -> &Graph {
        &self.written
    }

    /// The arguments in the types of `@main`'s parameters, which Rust scalars adapt to.
    fn adapted(&self, arguments: &[Array]) -> Result<Vec<Array>> {
        let expected = self.graph().input_types();
        let adapt = |(index, x): (usize, &Array)| match expected.get(index) {
            Some(ty) if x.weak && x.ty()?.dtype == default_dtype(ty.dtype) => x.converted(ty.dtype),
            _ => x.narrowed(),
        };
        let arguments = arguments.iter().enumerate().map(adapt).collect::<Result<Vec<_>>>()?;
        let given = Array::types(&arguments)?;
        if given != expected {
            let show = |ty: Option<&Type>| ty.map_or("nothing".into(), Type::to_string);
            let row = |index: usize| {
                let (expected, given) = (show(expected.get(index)), show(given.get(index)));
                format!("\n  input {index}: expected {expected}, given {given}")
            };
            let rows: String = (0..given.len().max(expected.len())).map(row).collect();
            bail!("the inputs do not match the parameters of @main:{rows}");
        }
        Ok(arguments)
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.graph().fmt(f)
    }
}

impl Function<Wrapper> for Module {
    type Input = Vec<Array>;
    type First = Vec<Array>;
    type Output = Vec<Array>;

    fn apply(&self, arguments: Flat) -> Result<Flat> {
        let results = trace::call_program(&self.program, self.adapted(&arguments.leaves)?.into())?;
        Ok(Flat::of(&results.into_vec()))
    }

    fn failed_result(&self, _: Flat, failure: &Failure) -> Option<Flat> {
        Some(Flat::of(&vec![Array::failed(failure.clone()); self.graph().outputs().len()]))
    }
}

/// The StableHLO text of `function` for arguments of these types.
///
/// `@main` takes the leaves of the arguments and returns those of the result. Arrays that the
/// function captures become constants.
///
/// ```
/// use traxis::{prelude::*, stablehlo};
///
/// let text = stablehlo::export(&|x: Array| x.tanh(), zeros([3], DType::F32))?;
/// assert!(text.contains("func.func public @main(%0: tensor<3xf32>) -> (tensor<3xf32>)"));
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn export<F: Function<M>, M>(
    function: &F,
    arguments: impl Argument<Tree = F::Input>,
) -> Result<String> {
    trace::enter(|| {
        let arguments = Flat::of(&arguments).narrowed()?;
        let body = |arguments| function.apply(arguments)?.narrowed();
        let traced = trace::trace_like(&arguments, &body)?;
        export::module(&traced.closed()?)
    })
}
