//! Modules, functions, regions and operations.

use anyhow::Result;
use traxis_primitives::Type;

use super::cursor::Cursor;
use super::{Attribute, Name, Operation, Region, error_at};

/// The module that `text` holds. Functions with no module around them are given one.
pub fn parse(text: &str) -> Result<Operation<'_>> {
    let (mut cursor, mut operations) = (Cursor::new(text), Vec::new());
    while !cursor.rest().is_empty() && !cursor.sees("{-#") {
        if cursor.eat("#") {
            cursor.word("the name of an alias")?;
            cursor.expect("=")?;
            cursor.typed_attribute()?;
        } else {
            operations.push(cursor.operation()?);
        }
    }
    Ok(match &operations[..] {
        [only] if only.name == "builtin.module" => operations.remove(0),
        _ => Operation {
            name: "builtin.module",
            regions: vec![Region { parameters: Vec::new(), operations }],
            ..Operation::default()
        },
    })
}

/// What the operation `name` belongs to, if that is out of scope. These are refused before their
/// syntax is read.
fn refusal(name: &str) -> Option<&'static str> {
    Some(match name.split_once('.')?.1 {
        "fft" => "FFTs",
        "complex" => "complex numbers",
        "cholesky" | "triangular_solve" => "factorisations and their solvers",
        "uniform_quantize" | "uniform_dequantize" => "quantised types",
        "rng" | "rng_bit_generator" => "generators whose bits depend on the compiler",
        "tuple" | "get_tuple_element" => "tuples",
        "manual_computation" => "sharded programs",
        _ => return None,
    })
}

impl<'a> Cursor<'a> {
    fn operation(&mut self) -> Result<Operation<'a>> {
        let results = if self.sees("%") { self.list("=", Self::result)? } else { Vec::new() };
        let (offset, is_generic) = (self.offset, self.sees("\""));
        let name = match self.word("an operation")? {
            "module" => "builtin.module",
            "call" => "func.call",
            "return" | "stablehlo.return" => "func.return",
            name => name,
        };
        if let Some(what) = refusal(name) {
            return Err(error_at(offset, format!("{name}: {what} are not supported")));
        }
        let mut op = Operation { offset, name, results, ..Operation::default() };
        match name {
            _ if is_generic => self.generic(&mut op)?,
            "builtin.module" | "func.func" => self.definition(&mut op)?,
            "stablehlo.reduce" => self.reduce(&mut op)?,
            "stablehlo.while" => self.repeat(&mut op)?,
            "sdy.mesh" => drop(self.take_while(|c| c != '\n')),
            "func.return" if !self.sees("%") => {}
            _ => self.pretty(&mut op)?,
        }
        self.skip_location().map(|()| op)
    }

    fn result(&mut self) -> Result<(&'a str, usize)> {
        Ok((self.value_name()?, if self.eat(":") { self.count()? } else { 1 }))
    }

    fn operand(&mut self) -> Result<(Name<'a>, usize)> {
        let (offset, name) = (self.offset, self.value_name()?);
        Ok(((name, if self.eat("#") { self.count()? } else { 0 }), offset))
    }

    fn parameters(&mut self) -> Result<Vec<(&'a str, Type)>> {
        self.expect("(")?;
        self.list(")", |this| {
            let name = this.value_name()?;
            this.expect(":")?;
            Ok((name, this.annotated_type()?))
        })
    }

    /// A block, with these parameters unless it lists its own.
    fn region(&mut self, mut parameters: Vec<(&'a str, Type)>) -> Result<Region<'a>> {
        self.expect("{")?;
        if self.eat("^") {
            self.word("the name of a block")?;
            if self.sees("(") {
                parameters = self.parameters()?;
            }
            self.expect(":")?;
        }
        let mut operations = Vec::new();
        while !self.eat("}") {
            operations.push(self.nested(Self::operation)?);
        }
        Ok(Region { parameters, operations })
    }

    /// The attributes in braces after `keyword`, if they are there.
    fn attributes(&mut self, keyword: &str, op: &mut Operation<'a>) -> Result<()> {
        if self.sees(if keyword.is_empty() { "{" } else { keyword }) {
            self.expect(keyword)?;
            self.expect("{")?;
            op.attributes.extend(self.dictionary("}")?);
        }
        Ok(())
    }

    /// The types of the operands and results, in full or in one of the short forms.
    fn signature(&mut self, op: &mut Operation<'a>) -> Result<()> {
        self.expect(":")?;
        let types = self.types()?;
        (op.operand_types, op.result_types) = match (op.name, &types[..]) {
            _ if self.eat("->") => (types, self.types()?),
            ("stablehlo.select", [condition, x]) => {
                (vec![condition.clone(), x.clone(), x.clone()], vec![x.clone()])
            }
            (_, [only]) => (vec![only.clone(); op.operands.len()], types),
            _ => (types.clone(), types),
        };
        Ok(())
    }

    fn generic(&mut self, op: &mut Operation<'a>) -> Result<()> {
        self.expect("(")?;
        op.operands = self.list(")", Self::operand)?;
        if self.sees("<") {
            self.attributes("<", op)?;
            self.expect(">")?;
        }
        if self.eat("(") {
            op.regions = self.list(")", |this| this.region(Vec::new()))?;
        }
        self.attributes("", op)?;
        self.signature(op)
    }

    /// A module or a function.
    fn definition(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let _has_visibility = self.eat("public") || self.eat("private");
        if self.sees("@") {
            op.attributes.push(("sym_name", self.attribute()?));
        }
        let mut parameters = Vec::new();
        if op.name == "func.func" {
            parameters = self.parameters()?;
            let results = if self.eat("->") { self.types()? } else { Vec::new() };
            op.attributes.push(("function_type", Attribute::Returns(results)));
        }
        self.attributes("attributes", op)?;
        op.regions.push(self.region(parameters)?);
        Ok(())
    }

    /// The pretty form of most operations: operands and attributes in any order, then types.
    /// Attributes with no name are called `0`, `1` and `2`, in order.
    fn pretty(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let mut positions = ["0", "1", "2"].into_iter();
        while !self.sees(":") {
            match self.rest().chars().next() {
                Some(',' | '(' | ')') => drop(self.advance(1)),
                Some('%') => op.operands.push(self.operand()?),
                Some('{') => self.attributes("", op)?,
                Some('[') if op.name == "stablehlo.slice" => self.spans(op)?,
                Some(c) if c.is_ascii_alphanumeric() || "@\"<[".contains(c) => {
                    match (self.attribute()?, self.eat("=")) {
                        (Attribute::Word(name), true) => {
                            op.attributes.push((name, self.attribute()?))
                        }
                        (Attribute::Dense(value), false) => {
                            op.result_types.push(value.ty());
                            op.attributes.push(("value", Attribute::Dense(value)));
                            return Ok(());
                        }
                        (value, false) if let Some(name) = positions.next() => {
                            op.attributes.push((name, value));
                        }
                        _ => break,
                    }
                }
                _ => break,
            }
        }
        if !self.sees(":") {
            return Err(self.expected(&format!("`:` and the types of {}", op.name)));
        }
        self.signature(op)
    }

    /// `[start:limit:stride, ...]`
    fn spans(&mut self, op: &mut Operation<'a>) -> Result<()> {
        self.expect("[")?;
        let spans = self.list("]", |this| {
            let start = this.count()?;
            this.expect(":")?;
            Ok([start, this.count()?, if this.eat(":") { this.count()? } else { 1 }])
        })?;
        for (part, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            let values = spans.iter().map(|span| Attribute::Integer(span[part] as i64));
            op.attributes.push((name, Attribute::List(values.collect())));
        }
        Ok(())
    }

    fn reduce(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let mut initial = Vec::new();
        while self.eat("(") {
            op.operands.push(self.operand()?);
            self.expect("init:")?;
            initial.push(self.operand()?);
            self.expect(")")?;
            self.eat(",");
        }
        op.operands.extend(initial);
        let applied = self.eat("applies").then(|| self.word("an operation")).transpose()?;
        ["across", "dimensions", "="].into_iter().try_for_each(|token| self.expect(token))?;
        op.attributes.push(("dimensions", self.attribute()?));
        self.attributes("", op)?;
        self.signature(op)?;
        if let (Some(name), Some(result)) = (applied, op.result_types.first()) {
            op.regions.push(applying(name, Type::scalar(result.dtype), op.offset));
            return Ok(());
        }
        self.expect("reducer")?;
        let (mut left, mut right) = (Vec::new(), Vec::new());
        while self.sees("(") {
            let mut pair = self.parameters()?;
            right.extend(pair.pop());
            left.extend(pair);
        }
        op.regions.push(self.region([left, right].concat())?);
        Ok(())
    }

    fn repeat(&mut self, op: &mut Operation<'a>) -> Result<()> {
        self.expect("(")?;
        let names = self.list(")", |this| {
            let name = this.value_name()?;
            this.expect("=")?;
            op.operands.push(this.operand()?);
            Ok(name)
        })?;
        if !names.is_empty() {
            self.signature(op)?;
        }
        self.attributes("attributes", op)?;
        let parameters: Vec<_> = names.into_iter().zip(op.operand_types.clone()).collect();
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            op.regions.push(self.region(parameters.clone())?);
        }
        Ok(())
    }
}

/// The region that applies the operation `name` to two values of type `ty`.
fn applying(name: &str, ty: Type, offset: usize) -> Region<'_> {
    // No value in the text can have these names.
    let [x, y, result] = ["<x>", "<y>", "<result>"];
    let operation = |name, operands: &[&'static str]| Operation {
        offset,
        name,
        results: vec![(result, 1)],
        operands: operands.iter().map(|&name| ((name, 0), offset)).collect(),
        operand_types: vec![ty.clone(); operands.len()],
        result_types: vec![ty.clone()],
        ..Operation::default()
    };
    let operations = vec![operation(name, &[x, y]), operation("func.return", &[result])];
    Region { parameters: vec![(x, ty.clone()), (y, ty)], operations }
}
