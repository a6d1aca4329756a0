//! Turns parsed operations into a graph, with every function inlined.
//!
//! The types that the text declares are checked against those that the primitives' rules give, so
//! a wrong program is an error at its own line.

mod calls;
mod collective;
mod control;
mod dense;
mod devices;
mod elementwise;
mod indexing;
mod linalg;
mod normalize;
mod random;
mod reduce;
mod running;
mod shape;
mod special;
mod window;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use traxis_primitives::{Atom, Builder, Graph, Primitive, Source, Tuple, Type};
use traxis_transforms::simplify;

use super::text::{Name, Operation, Region, error_at};
use crate::array::Abstract;
use crate::tree::{Flat, Structure};
use crate::{Array, Tree, trace};
use calls::Functions;
use devices::Mesh;

/// The values in sight.
type Scope<'a> = FxHashMap<Name<'a>, Atom>;

/// The graph of the module's `@main`.
pub(super) fn import(module: &Operation<'_>, source: Source) -> Result<Graph> {
    let functions = &Functions::new(module)?;
    let mesh = Mesh::of_replicas(module).map_err(|error| module.blame(error))?;
    let (importer, (main, body)) = (Importer { functions, mesh }, functions.get("main")?);
    let types = body.parameters.iter().map(|(_, ty)| ty.clone());
    let graph = Builder::new(source).nested(types, |builder, x| importer.call(builder, "main", x));
    let graph = graph.and_then(|graph| importer.mesh.join_replicas(module, graph, source));
    graph.map_err(|error| main.blame(error))
}

struct Importer<'a> {
    functions: &'a Functions<'a>,
    mesh: Mesh,
}

fn check_types(what: &str, actual: &[Type], declared: &[Type]) -> Result<()> {
    let (found, stated) = (Tuple(actual), Tuple(declared));
    ensure!(actual == declared, "{what} are {found}, but are declared as {stated}");
    Ok(())
}

impl<'a> Importer<'a> {
    fn call(&self, builder: &mut Builder, name: &str, arguments: &[Atom]) -> Result<Vec<Atom>> {
        let (function, body) = self.functions.get(name)?;
        let results = self.inline(builder, body, arguments, Scope::default())?;
        let checked =
            check_types("its results", &builder.types_of(&results), calls::returns(function));
        checked.map(|()| results).map_err(|error| function.blame(error))
    }

    /// Builds what `region` returns for `arguments`.
    fn inline(
        &self,
        builder: &mut Builder,
        region: &'a Region<'a>,
        arguments: &[Atom],
        mut scope: Scope<'a>,
    ) -> Result<Vec<Atom>> {
        let (names, types): (Vec<_>, Vec<_>) = region.parameters.iter().cloned().unzip();
        check_types("the arguments", &builder.types_of(arguments), &types)?;
        scope.extend(names.into_iter().zip(arguments.iter().copied()));
        for op in &region.operations {
            let results = self.apply(builder, op, &scope).map_err(|error| op.blame(error))?;
            if op.name == "func.return" {
                return Ok(results);
            }
            scope.extend(op.results.iter().copied().zip(results));
        }
        bail!("its body does not end in a return")
    }

    fn apply(
        &self,
        builder: &mut Builder,
        op: &Operation<'_>,
        scope: &Scope<'_>,
    ) -> Result<Vec<Atom>> {
        let operand = |&(name, offset): &(Name<'_>, usize)| {
            let undefined = || error_at(offset, format!("{name} is not defined"));
            scope.get(&name).copied().ok_or_else(undefined)
        };
        let operands = op.operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        check_types("its operands", &builder.types_of(&operands), &op.operand_types)?;
        if op.name == "func.return" {
            return Ok(operands);
        }
        let results = Site { builder, importer: self, scope, op, operands }.translate()?;
        check_types("its results", &builder.types_of(&results), &op.result_types)?;
        Ok(results)
    }
}

/// One operation being translated.
struct Site<'a> {
    builder: &'a mut Builder,
    importer: &'a Importer<'a>,
    scope: &'a Scope<'a>,
    op: &'a Operation<'a>,
    operands: Vec<Atom>,
}

impl<'a> Site<'a> {
    fn translate(&mut self) -> Result<Vec<Atom>> {
        match self.op.name {
            "func.call" => {
                self.importer.call(self.builder, self.op.word("callee|0")?, &self.operands)
            }
            "stablehlo.composite" => self.composite(),
            "stablehlo.custom_call" => self.custom_call(),
            "stablehlo.optimization_barrier"
            | "stablehlo.tuple"
            | "sdy.sharding_constraint"
            | "sdy.reshard" => Ok(self.operands.clone()),
            "stablehlo.get_tuple_element" => {
                let leaves = self.operands.iter().skip(self.op.size("first_leaf")?);
                Ok(leaves.take(self.op.result_types.len()).copied().collect())
            }
            "sdy.manual_computation" => self.manual_computation(),
            "stablehlo.all_reduce"
            | "stablehlo.all_gather"
            | "stablehlo.all_to_all"
            | "stablehlo.reduce_scatter"
            | "stablehlo.collective_broadcast" => self.collective(),
            "stablehlo.batch_norm_inference"
            | "stablehlo.batch_norm_training"
            | "stablehlo.batch_norm_grad" => self.batch_norm(),
            "stablehlo.rng_bit_generator" => self.random_bits(),
            "chlo.scan" => self.scan(),
            "stablehlo.while" => self.repeat(),
            "stablehlo.case" | "stablehlo.if" => self.branch(),
            "stablehlo.reduce" => self.reduce(),
            "stablehlo.reduce_window" => self.reduce_window(),
            "stablehlo.scatter" => self.scatter(),
            "stablehlo.sort" => self.sort(),
            "chlo.top_k" => self.top_k(),
            _ => self.single().map(|result| vec![result]),
        }
    }

    fn single(&mut self) -> Result<Atom> {
        match self.op.name {
            "stablehlo.constant" | "chlo.constant" => self.constant(),
            "stablehlo.iota" => self.iota(),
            "stablehlo.broadcast_in_dim" => self.broadcast(),
            "stablehlo.reshape" => self.reshape(),
            "stablehlo.transpose" => self.transpose(),
            "stablehlo.reverse" => self.reverse(),
            "stablehlo.slice" => self.slice(),
            "stablehlo.concatenate" => self.concatenate(),
            "stablehlo.pad" => self.pad(),
            "stablehlo.get_dimension_size" => self.dimension_size(),
            "stablehlo.dynamic_slice" => self.dynamic_slice(),
            "stablehlo.dynamic_update_slice" => self.dynamic_update_slice(),
            "stablehlo.gather" => self.gather(),
            "stablehlo.dot" | "stablehlo.dot_general" => self.dot(),
            "stablehlo.convolution" => self.convolution(),
            "stablehlo.select_and_scatter" => self.select_and_scatter(),
            "stablehlo.map" => self.map(),
            "chlo.ragged_dot" => self.ragged_dot(),
            "stablehlo.cholesky" => self.cholesky(),
            "stablehlo.triangular_solve" => self.triangular_solve(),
            "stablehlo.replica_id" | "stablehlo.partition_id" => self.device_number(),
            "stablehlo.collective_permute" => self.collective_permute(),
            name => self.elementwise(name),
        }
    }

    /// The operands, of which there must be `N`.
    fn take<const N: usize>(&self) -> Result<[Atom; N]> {
        let count = self.operands.len();
        self.operands[..]
            .try_into()
            .ok()
            .with_context(|| format!("it takes {N} operands, not {count}"))
    }

    /// Builds `function` of the operands, written in the array language.
    fn traced_all<const N: usize, O: Tree>(
        &mut self,
        function: impl Fn([Array; N]) -> O,
    ) -> Result<Vec<Atom>> {
        let operands = self.take()?;
        traced(self.builder, operands, function)
    }

    fn traced<const N: usize>(&mut self, function: impl Fn([Array; N]) -> Array) -> Result<Atom> {
        Ok(self.traced_all(function)?[0])
    }

    /// The declared type of the first result.
    fn result(&self) -> Result<&'a Type> {
        self.op.result_types.first().context("it needs a result")
    }

    /// The graph of each region, and the outer values that all of them take before their own
    /// parameters. Outer constants are written into the graphs.
    fn graphs(&self) -> Result<(Vec<Graph>, Vec<Atom>)> {
        let (mut outer, mut unvisited) = (IndexMap::new(), Vec::from_iter(&self.op.regions));
        while let Some(region) = unvisited.pop() {
            for op in &region.operations {
                outer.extend(
                    op.operands.iter().filter_map(|(name, _)| self.scope.get_key_value(name)),
                );
                unvisited.extend(&op.regions);
            }
        }
        let outer = outer.into_iter().map(|(&name, &atom)| (name, atom));
        let (variables, literals): (Vec<_>, Vec<_>) = outer.partition(|(_, x)| x.var().is_some());
        let (names, captures): (Vec<_>, Vec<_>) = variables.into_iter().unzip();
        let graph = |region: &'a Region<'a>| {
            let own = region.parameters.iter().map(|(_, ty)| ty.clone());
            let types = self.builder.types_of(&captures).into_iter().chain(own);
            self.builder.nested(types, |builder, inputs| {
                let captured = names.iter().copied().zip(inputs.iter().copied());
                let scope = literals.iter().copied().chain(captured).collect();
                self.importer.inline(builder, region, &inputs[names.len()..], scope)
            })
        };
        Ok((self.op.regions.iter().map(graph).collect::<Result<_>>()?, captures))
    }

    /// The `N` regions as elementwise functions of scalars, which apply to whole arrays as well.
    fn scalar_functions<const N: usize>(&self) -> Result<[Graph; N]> {
        let (graphs, captures) = self.graphs()?;
        ensure!(
            captures.is_empty(),
            "its regions may use constants from outside, but no other values"
        );
        let graphs = graphs.iter().map(simplify).collect::<Result<Vec<_>>>()?;
        for graph in &graphs {
            let other = graph.find(&|it| !matches!(it.primitive, Primitive::Elementwise(_)));
            if let Some(other) = other {
                bail!(
                    "its regions may use only elementwise operations, not {}",
                    other.primitive.name()
                );
            }
            ensure!(
                graph.input_types().iter().all(|ty| ty.rank() == 0),
                "its regions must take scalars"
            );
        }
        graphs.try_into().ok().with_context(|| format!("it needs {N} regions"))
    }
}

/// Applies a function of scalars at each index of `shape`. An operand has that shape, or none.
fn apply_at_each(
    builder: &mut Builder,
    function: &Graph,
    operands: &[Atom],
    shape: &[usize],
) -> Result<Vec<Atom>> {
    let scalars: Vec<_> =
        operands.iter().map(|&x| Type::scalar(builder.type_of(x).dtype)).collect();
    check_types("its region's arguments", &scalars, &function.input_types())?;
    builder.inline(function, operands)?.into_iter().map(|x| builder.stretch(x, shape)).collect()
}

/// Builds the leaves of `function` of `operands`, which is written in the array language.
fn traced<const N: usize, O: Tree>(
    builder: &mut Builder,
    operands: [Atom; N],
    function: impl Fn([Array; N]) -> O,
) -> Result<Vec<Atom>> {
    let leaves = operands.map(|x| Abstract { ty: builder.type_of(x), weak: false });
    let body = |flat: Flat| {
        Flat::of(&function(std::array::from_fn(|at| flat.leaves[at].clone()))).narrowed()
    };
    let graph = trace::at(builder.source, || {
        trace::trace(&Structure::default(), &leaves, Vec::new(), &body)?.closed()
    });
    // The place of an error is in the text, and not the line of Rust that reads it.
    let graph = graph.map_err(|error| anyhow!("{}", builder.source.blame(error).message()))?;
    builder.inline(&graph, &operands)
}
