//! The functions of a module, and the operations that call something by name.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use traxis_primitives::ops::UnaryOp;
use traxis_primitives::{Atom, Type};

use super::Site;
use crate::random::threefry;
use crate::stablehlo::names;
use crate::stablehlo::text::{Attribute, MAX_DEPTH, Operation, Region};

/// The most operations that `@main` may have once its calls are inlined.
const MAX_OPERATIONS: usize = 1 << 21;

/// Functions and meshes by name. Inlining `@main` is known to stay within the limits.
pub(super) struct Functions<'a>(FxHashMap<&'a str, &'a Operation<'a>>);

/// What inlining a region takes.
#[derive(Clone, Copy, Default)]
struct Cost {
    operations: usize,
    depth: usize,
}

impl<'a> Functions<'a> {
    pub fn new(module: &'a Operation<'a>) -> Result<Self> {
        let mut functions = Self(FxHashMap::default());
        for op in module.regions.iter().flat_map(|region| &region.operations) {
            functions.add(op).map_err(|error| op.blame(error))?;
        }
        functions.cost(functions.get("main")?.1, 0, &mut FxHashMap::default())?;
        Ok(functions)
    }

    fn add(&mut self, op: &'a Operation<'a>) -> Result<()> {
        let is_function = op.name == "func.func" && op.regions.len() == 1;
        ensure!(is_function || op.name == "sdy.mesh", "expected a function here");
        let name = op.word("sym_name")?;
        ensure!(self.0.insert(name, op).is_none(), "@{name} is defined twice");
        Ok(())
    }

    /// The function and its body.
    pub fn get(&self, name: &str) -> Result<(&'a Operation<'a>, &'a Region<'a>)> {
        let function = self.0.get(name).filter(|op| op.name == "func.func");
        let function = function.with_context(|| format!("there is no function @{name}"))?;
        Ok((function, &function.regions[0]))
    }

    /// The size of each axis of a mesh, by its name.
    pub fn mesh(&self, name: &str) -> Result<&'a Attribute<'a>> {
        let mesh = self.0.get(name).and_then(|op| op.attribute("mesh"));
        let mesh = mesh.filter(|mesh| matches!(mesh, Attribute::Dictionary(_)));
        mesh.with_context(|| format!("there is no mesh @{name} with its devices in order"))
    }

    /// The cost of a region that lies `depth` deep, with each function measured once.
    fn cost(
        &self,
        region: &'a Region<'a>,
        depth: usize,
        known: &mut FxHashMap<&'a str, Cost>,
    ) -> Result<Cost> {
        let too_deep =
            || format!("calls and regions are recursive, or nest past the limit of {MAX_DEPTH}");
        ensure!(depth <= MAX_DEPTH, too_deep());
        let mut total = Cost::default();
        let mut add = |op: &'a Operation<'a>| {
            let mut parts = vec![Cost { operations: 1, depth: 0 }];
            for region in &op.regions {
                parts.push(self.cost(region, depth + 1, known)?);
            }
            if let Some(name) = callee(op) {
                let cost = match known.get(name) {
                    Some(&cost) => cost,
                    None => self.cost(self.get(name)?.1, depth + 1, known)?,
                };
                known.insert(name, cost);
                parts.push(cost);
            }
            for part in parts {
                total.operations += part.operations;
                total.depth = total.depth.max(part.depth + 1);
            }
            ensure!(depth + total.depth <= MAX_DEPTH, too_deep());
            ensure!(
                total.operations <= MAX_OPERATIONS,
                "inlined, the program is past the limit of 2^21 operations"
            );
            Ok(())
        };
        region.operations.iter().try_for_each(|op| add(op).map_err(|error| op.blame(error)))?;
        Ok(total)
    }
}

fn callee<'a>(op: &Operation<'a>) -> Option<&'a str> {
    match op.name {
        "func.call" => op.word("callee|0").ok(),
        "stablehlo.composite" => op.word("decomposition").ok(),
        "stablehlo.custom_call" => op.word("called_computations").ok(),
        _ => None,
    }
}

/// The declared types of a function's results.
pub(super) fn returns<'a>(function: &'a Operation<'_>) -> &'a [Type] {
    match function.attribute("function_type") {
        Some(Attribute::Returns(types)) => types,
        _ => &[],
    }
}

impl Site<'_> {
    /// Its decomposition, unless it names a function that is a primitive here.
    pub(super) fn composite(&mut self) -> Result<Vec<Atom>> {
        let name = self.op.word("name|0")?;
        if UnaryOp::ALL.iter().any(|&op| names::unary(op) == name) {
            return Ok(vec![self.elementwise(name)?]);
        }
        if name == "chlo.top_k" {
            return self.top_k();
        }
        self.importer.call(self.builder, self.op.word("decomposition")?, &self.operands)
    }

    pub(super) fn custom_call(&mut self) -> Result<Vec<Atom>> {
        match self.op.word("call_target_name|0")? {
            "Sharding" | "annotate_device_placement" => Ok(self.operands.clone()),
            "ApproxTopK" => self.approximate_top_k(),
            name if name.ends_with("_lgamma_ffi") => Ok(vec![self.elementwise("chlo.lgamma")?]),
            name if name.ends_with("_digamma_ffi") => Ok(vec![self.elementwise("chlo.digamma")?]),
            name if name.ends_with("_threefry2x32_ffi") => {
                self.traced_all(|[first, second, x, y]| threefry([first, second], [x, y]))
            }
            name => self.routine(name)?.with_context(|| {
                format!("@{name} is code outside the program, which is not supported")
            }),
        }
    }
}
