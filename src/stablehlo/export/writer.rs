//! Writes operations in MLIR's generic syntax, which does not change between versions.

use std::fmt::{Display, Write};

use anyhow::Result;
use traxis_primitives::{DType, Scalar, Tensor, Type};

use crate::stablehlo::names;

#[derive(Clone)]
pub(super) struct Value {
    name: String,
    pub ty: Type,
}

/// A module being written. It holds no text from the user: neither names nor messages.
#[derive(Default)]
pub(super) struct Writer {
    /// The block so far.
    text: String,
    values: usize,
    /// The functions that are finished.
    pub functions: Vec<String>,
    /// How many devices run the module.
    pub replicas: usize,
}

pub(super) fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(super) fn array(items: impl IntoIterator<Item = usize>) -> String {
    let items = joined(items);
    if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {items}>") }
}

fn tensor(ty: &Type) -> String {
    let extents: String = ty.shape.iter().map(|n| format!("{n}x")).collect();
    format!("tensor<{extents}{}>", names::element(ty.dtype))
}

fn types(values: &[Value]) -> String {
    joined(values.iter().map(|x| tensor(&x.ty)))
}

fn declared(values: &[Value]) -> String {
    joined(values.iter().map(|x| format!("{}: {}", x.name, tensor(&x.ty))))
}

pub(super) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

impl Writer {
    fn fresh(&mut self, ty: &Type) -> Value {
        self.values += 1;
        Value { name: format!("%{}", self.values - 1), ty: ty.clone() }
    }

    pub fn operation(
        &mut self,
        name: &str,
        operands: &[Value],
        attributes: &str,
        regions: &[String],
        results: &[Type],
    ) -> Vec<Value> {
        let results: Vec<_> = results.iter().map(|ty| self.fresh(ty)).collect();
        let names = |values: &[Value]| joined(values.iter().map(|x| &x.name));
        let around = |open, text: &str, close| {
            if text.is_empty() { String::new() } else { format!("{open}{text}{close}") }
        };
        let dialect = if name.contains('.') { "" } else { "stablehlo." };
        self.text += &format!(
            "{}\"{dialect}{name}\"({}){}{} : ({}) -> ({})\n",
            around("", &names(&results), " = "),
            names(operands),
            around(" <{", attributes, "}>"),
            around(" (", &regions.join(", "), ")"),
            types(operands),
            types(&results),
        );
        results
    }

    /// An operation with no regions and one result.
    pub fn single(&mut self, name: &str, operands: &[Value], attributes: &str, ty: &Type) -> Value {
        self.operation(name, operands, attributes, &[], std::slice::from_ref(ty)).remove(0)
    }

    /// The parameters, results and text of a block that ends with `terminator`.
    fn block(
        &mut self,
        parameters: &[Type],
        terminator: &str,
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<(Vec<Value>, Vec<Value>, String)> {
        let outer = std::mem::take(&mut self.text);
        let parameters: Vec<_> = parameters.iter().map(|ty| self.fresh(ty)).collect();
        let results = body(self, &parameters)?;
        self.operation(terminator, &results, "", &[], &[]);
        Ok((parameters, results, indented(&std::mem::replace(&mut self.text, outer))))
    }

    pub fn region(
        &mut self,
        parameters: &[Type],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<String> {
        let (parameters, _, text) = self.block(parameters, "return", body)?;
        Ok(format!("{{\n^bb0({}):\n{text}}}", declared(&parameters)))
    }

    /// Adds a function, whose `heading` is its visibility and its symbol.
    pub fn function(
        &mut self,
        heading: &str,
        parameters: &[Type],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<()> {
        let (parameters, results, text) = self.block(parameters, "func.return", body)?;
        let (parameters, results) = (declared(&parameters), types(&results));
        self.functions
            .push(format!("func.func {heading}({parameters}) -> ({results}) {{\n{text}}}\n"));
        Ok(())
    }

    fn dense(&mut self, literal: &str, ty: &Type) -> Value {
        self.single("constant", &[], &format!("value = dense<{literal}> : {}", tensor(ty)), ty)
    }

    pub fn scalar(&mut self, x: Scalar) -> Value {
        let literal = match x.dtype() {
            dtype if !dtype.is_float() => x.to_string(),
            _ if !x.to_f64().is_finite() => format!("0x{:X}", x.bits()),
            DType::F64 => format!("{:.16e}", x.to_f64()),
            _ => format!("{:.8e}", x.to_f64()),
        };
        self.dense(&literal, &Type::scalar(x.dtype()))
    }

    pub fn constant(&mut self, x: &Tensor) -> Value {
        let ty = x.ty();
        // Versions of MLIR differ on how bools lie in a string.
        if ty.dtype == DType::Bool {
            let flat = self
                .dense(&format!("[{}]", joined(x.elements())), &Type::new(ty.dtype, &[ty.size()]));
            return self.reshape(&flat, &ty.shape);
        }
        let mut digits = String::new();
        for byte in x
            .elements()
            .iter()
            .flat_map(|x| x.bits().to_le_bytes().into_iter().take(ty.dtype.size()))
        {
            write!(digits, "{byte:02X}").expect("a string takes any text");
        }
        self.dense(&format!("\"0x{digits}\""), &ty)
    }

    pub fn reshape(&mut self, x: &Value, shape: &[usize]) -> Value {
        self.single("reshape", std::slice::from_ref(x), "", &Type::new(x.ty.dtype, shape))
    }

    pub fn convert(&mut self, x: &Value, dtype: DType) -> Value {
        match x.ty.dtype == dtype {
            true => x.clone(),
            false => self.single("convert", std::slice::from_ref(x), "", &x.ty.with_dtype(dtype)),
        }
    }

    pub fn broadcast(&mut self, x: &Value, shape: &[usize], axes: &[usize]) -> Value {
        let attributes = format!("broadcast_dimensions = {}", array(axes.iter().copied()));
        self.single(
            "broadcast_in_dim",
            std::slice::from_ref(x),
            &attributes,
            &Type::new(x.ty.dtype, shape),
        )
    }

    pub fn iota(&mut self, ty: &Type, axis: usize) -> Value {
        self.single("iota", &[], &format!("iota_dimension = {axis} : i64"), ty)
    }
}
