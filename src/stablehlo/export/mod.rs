//! Writes a graph as a StableHLO module.
//!
//! A primitive that StableHLO lacks is first expanded into others. The match over primitives is
//! exhaustive, so a new one does not compile until it has an export.

mod collective;
mod expand;
mod indexing;
mod regions;
mod writer;

use std::f64::consts::LN_2;

use anyhow::{Result, bail, ensure};
use traxis_primitives::ops::{Assemble, BinaryOp, Dot, Elementwise, Movement, Order, UnaryOp};
use traxis_primitives::{Atom, AxisLevel, Builder, Graph, Primitive, Scalar, Source, Type, VarMap};
use traxis_transforms::{mask_lanes, on_replicas, select_branches, simplify};

use super::names;
use writer::{Value, Writer, array, indented, joined};

pub(super) fn module(graph: &Graph) -> Result<String> {
    let (graph, mut writer) = (simplify(graph)?, Writer::default());
    writer.replicas = collective::replicas(&graph);
    writer.function("public @main", &graph.input_types(), |writer, x| writer.graph(&graph, x))?;
    let attributes = match writer.replicas {
        1 => String::new(),
        n => format!("attributes {{mhlo.num_replicas = {n} : i32, {} = true}} ", names::REPLICATED),
    };
    Ok(format!("module @traxis {attributes}{{\n{}}}\n", indented(&writer.functions.concat())))
}

impl Writer {
    fn graph(&mut self, graph: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let mut values = VarMap::new(graph, None);
        values.define(graph.inputs(), inputs.iter().cloned());
        let read = |writer: &mut Self, values: &VarMap<Option<Value>>, atoms: &[Atom]| {
            let value = |atom: &Atom| match *atom {
                Atom::Var(var) => values[var].clone().expect("variables are defined before use"),
                Atom::Literal(scalar) => writer.scalar(scalar),
            };
            atoms.iter().map(value).collect::<Vec<_>>()
        };
        for equation in graph.equations() {
            let operands = read(self, &values, &equation.inputs);
            let types: Vec<_> = equation.outputs.iter().map(|&var| graph.type_of(var)).collect();
            let results = self.primitive(&equation.primitive, &operands, &types);
            values
                .define(&equation.outputs, results.map_err(|error| equation.source.blame(error))?);
        }
        Ok(read(self, &values, graph.outputs()))
    }

    /// Writes what `build` makes of `operands`.
    fn expanded(
        &mut self,
        operands: &[Value],
        build: impl FnOnce(&mut Builder, &[Atom]) -> Result<Vec<Atom>>,
    ) -> Result<Vec<Value>> {
        let types = operands.iter().map(|x| x.ty.clone());
        self.graph(&simplify(&Builder::new(Source::caller()).nested(types, build)?)?, operands)
    }

    fn primitive(
        &mut self,
        primitive: &Primitive,
        x: &[Value],
        types: &[Type],
    ) -> Result<Vec<Value>> {
        if let Some(axis) = primitive.named_axes().iter().find(|axis| axis.level == AxisLevel::Lane)
        {
            bail!("the axis {axis} belongs to a map outside this function; export the whole map");
        }
        let one = |value| Ok(vec![value]);
        match primitive {
            Primitive::Elementwise(op) => one(self.elementwise(*op, x, &types[0])?),
            Primitive::Movement(op) => one(self.movement(op, x, &types[0])?),
            Primitive::Iota { ty, axis } => one(self.iota(ty, *axis)),
            Primitive::Constant(tensor) => one(self.constant(tensor)),
            Primitive::Assemble(op) => one(self.assemble(op, x, &types[0])),
            Primitive::Dot(op) => one(self.dot(op, x, &types[0])),
            Primitive::Collective(op) => one(self.collective(op, x, &types[0])?),
            Primitive::Reduce(op) => {
                self.expanded(x, |builder, x| expand::reduce(builder, op, x[0]))
            }
            Primitive::Fold(op) => self.fold(op, x),
            Primitive::Cumulative(op) => one(self.cumulative(*op, &x[0])?),
            Primitive::Order(Order::Sort(sort)) => self.sort(sort, x, x.len()),
            Primitive::Order(Order::Argsort(sort, count)) => self.argsort(sort, *count, x),
            Primitive::Order(Order::TopK(top)) => self.top_k(*top, &x[0]),
            Primitive::Gather(op) => one(self.gather(op, x)?),
            Primitive::Scatter(op) => one(self.scatter(op, x)?),
            Primitive::Cond(op) if op.lanes.is_empty() => self.branch(op, x, types),
            Primitive::Cond(op) => self.expanded(x, |builder, x| select_branches(builder, op, x)),
            Primitive::While(op) if let Some(turns) = op.max_turns => {
                self.expanded(x, |builder, x| expand::bounded(builder, op, turns, x))
            }
            Primitive::While(op) if op.lanes.is_empty() => self.repeat(op, x, types),
            Primitive::While(op) => self.expanded(x, |builder, x| mask_lanes(builder, op, x)),
            Primitive::Scan(op) => {
                self.expanded(x, |builder, x| expand::scan(builder, op, x, types))
            }
            Primitive::Pmap(op) => {
                ensure!(
                    op.processes == 1,
                    "a pmap over a cluster holds only this process's part of its arrays; export \
                     one over `.devices(..)`"
                );
                self.expanded(x, |builder, x| on_replicas(builder, op, x))
            }
            Primitive::Custom(op) => self.graph(&op.body, x),
            // StableHLO has no way to print.
            Primitive::Print(_) => Ok(Vec::new()),
        }
    }

    fn elementwise(&mut self, op: Elementwise, x: &[Value], ty: &Type) -> Result<Value> {
        let dtype = x[0].ty.dtype;
        let is_unsigned = dtype.is_integer() && !dtype.is_signed();
        let fill = |x: &Value| {
            if x.ty.shape == ty.shape { x.clone() } else { self.broadcast(x, &ty.shape, &[]) }
        };
        let x: Vec<_> = x.iter().map(fill).collect();
        let mut attributes = String::new();
        let name = match op {
            Elementwise::Unary(UnaryOp::Abs) if is_unsigned => return Ok(x[0].clone()),
            Elementwise::Unary(UnaryOp::Sign) if is_unsigned => {
                let operands = [x[0].clone(), self.scalar(Scalar::one(dtype))];
                return self.elementwise(BinaryOp::Min.into(), &operands, ty);
            }
            Elementwise::Unary(op @ UnaryOp::Log2) => {
                attributes =
                    format!("name = {:?}, decomposition = {}", names::unary(op), self.log2(ty)?);
                "composite"
            }
            Elementwise::Unary(op) => names::unary(op),
            Elementwise::Binary(op) => names::binary(op, dtype),
            Elementwise::Compare(op) => {
                let direction = names::direction(op);
                attributes =
                    format!("comparison_direction = #stablehlo<comparison_direction {direction}>");
                "compare"
            }
            Elementwise::Select => "select",
            Elementwise::MulAdd => "fma",
            Elementwise::Convert(_) => "convert",
            Elementwise::Bitcast(_) => "bitcast_convert",
        };
        Ok(self.single(name, &x, &attributes, ty))
    }

    /// Adds a function for the logarithm to base 2, and gives its symbol.
    fn log2(&mut self, ty: &Type) -> Result<String> {
        let symbol = format!("@log2_{}", self.functions.len());
        self.function(&format!("private {symbol}"), std::slice::from_ref(ty), |writer, x| {
            writer.expanded(x, |builder, x| {
                let (wide, x) = (ty.dtype.accumulator(), x[0]);
                let x = builder.convert(x, wide)?;
                let natural = builder.unary(UnaryOp::Log, x)?;
                let binary =
                    builder.binary(BinaryOp::Div, natural, Scalar::float(wide, LN_2).into())?;
                Ok(vec![builder.convert(binary, ty.dtype)?])
            })
        })?;
        Ok(symbol)
    }

    fn movement(&mut self, op: &Movement, x: &[Value], ty: &Type) -> Result<Value> {
        let (name, attributes) = match op {
            Movement::Broadcast { shape, axes } => return Ok(self.broadcast(&x[0], shape, axes)),
            Movement::Reshape { shape } => return Ok(self.reshape(&x[0], shape)),
            Movement::Transpose { permutation } => {
                ("transpose", format!("permutation = {}", array(permutation.clone())))
            }
            Movement::Reverse { axes } => {
                ("reverse", format!("dimensions = {}", array(axes.clone())))
            }
            Movement::Slice { spans } => {
                let starts = array(spans.iter().map(|span| span.start));
                let limits = array(spans.iter().map(|span| span.end()));
                let steps = array(spans.iter().map(|span| span.step));
                (
                    "slice",
                    format!(
                        "start_indices = {starts}, limit_indices = {limits}, strides = {steps}"
                    ),
                )
            }
            &Movement::Windows { axis, stride, dilation, .. } => {
                let build = |builder: &mut Builder, x: &[Atom]| {
                    expand::windows(builder, x[0], axis, [stride, dilation], ty)
                };
                return Ok(self.expanded(x, build)?.remove(0));
            }
        };
        Ok(self.single(name, x, &attributes, ty))
    }

    fn assemble(&mut self, op: &Assemble, x: &[Value], ty: &Type) -> Value {
        match op {
            Assemble::Concatenate(axis) => {
                self.single("concatenate", x, &format!("dimension = {axis} : i64"), ty)
            }
            Assemble::Pad(padding) => {
                let low = array(padding.iter().map(|it| it.low));
                let high = array(padding.iter().map(|it| it.high));
                let interior = array(padding.iter().map(|it| it.interior));
                let attributes = format!(
                    "edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {interior}"
                );
                self.single("pad", x, &attributes, ty)
            }
        }
    }

    fn dot(&mut self, op: &Dot, x: &[Value], ty: &Type) -> Value {
        let numbers =
            [("batching", &op.batch), ("contracting", &op.contracting)].map(|(role, [x, y])| {
                format!(
                    "lhs_{role}_dimensions = [{}], rhs_{role}_dimensions = [{}]",
                    joined(x),
                    joined(y)
                )
            });
        let (numbers, precision) = (joined(numbers), joined(["#stablehlo<precision HIGHEST>"; 2]));
        let attributes = format!(
            "dot_dimension_numbers = #stablehlo.dot<{numbers}>, precision_config = [{precision}]"
        );
        let wide =
            self.single("dot_general", x, &attributes, &ty.with_dtype(ty.dtype.accumulator()));
        self.convert(&wide, ty.dtype)
    }
}
