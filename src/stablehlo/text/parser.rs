//! Modules, functions, regions and operations.

use anyhow::Result;
use traxis_primitives::Type;

use super::cursor::Cursor;
use super::syntax::Declared;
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
        "uniform_quantize" | "uniform_dequantize" => "quantised types",
        "rng" => "generators with hidden state",
        _ => return None,
    })
}

type Parameters<'a> = Vec<(Name<'a>, Type)>;

/// The arrays that these values hold.
fn leaves<'a>(values: impl IntoIterator<Item = (&'a str, Declared)>) -> Parameters<'a> {
    let of = |(word, ty): (_, Declared)| ty.names(Name::new(word)).zip(Declared::leaves(&[ty]));
    values.into_iter().flat_map(of).collect()
}

/// The forms of operations each give the types of their results.
impl<'a> Cursor<'a> {
    fn operation(&mut self) -> Result<Operation<'a>> {
        let defined = if self.sees("%") { self.list("=", Self::result)? } else { Vec::new() };
        let (offset, is_generic) = (self.offset, self.sees("\""));
        let name = match self.word("an operation")? {
            "module" => "builtin.module",
            "call" => "func.call",
            "return" | "stablehlo.return" | "sdy.return" => "func.return",
            name => name,
        };
        if let Some(what) = refusal(name) {
            return Err(error_at(offset, format!("{name}: {what} are not supported")));
        }
        let mut op = Operation { offset, name, ..Operation::default() };
        let results = match name {
            _ if is_generic => self.generic(&mut op)?,
            "builtin.module" | "func.func" => self.definition(&mut op).map(|()| Vec::new())?,
            "sdy.mesh" => self.mesh_definition(&mut op).map(|()| Vec::new())?,
            "stablehlo.reduce" => self.reduce(&mut op)?,
            "stablehlo.while" => self.repeat(&mut op)?,
            "chlo.scan" => self.scan(&mut op)?,
            "sdy.manual_computation" => self.manual_computation(&mut op)?,
            "func.return" if !self.sees("%") => Vec::new(),
            _ => self.pretty(&mut op)?,
        };
        let values = defined
            .into_iter()
            .flat_map(|(word, count)| (0..count).map(move |result| Name { word, result, leaf: 0 }));
        op.results = results.iter().zip(values).flat_map(|(ty, name)| ty.names(name)).collect();
        op.result_types = Declared::leaves(&results);
        self.skip_location().map(|()| op)
    }

    fn result(&mut self) -> Result<(&'a str, usize)> {
        Ok((self.value_name()?, if self.eat(":") { self.count()? } else { 1 }))
    }

    fn operand(&mut self) -> Result<(Name<'a>, usize)> {
        let (offset, word) = (self.offset, self.value_name()?);
        let result = if self.eat("#") { self.count()? } else { 0 };
        Ok((Name { word, result, leaf: 0 }, offset))
    }

    fn operands(&mut self) -> Result<Vec<(Name<'a>, usize)>> {
        self.expect("(")?;
        self.list(")", Self::operand)
    }

    fn parameters(&mut self) -> Result<Parameters<'a>> {
        self.expect("(")?;
        let all = self.list(")", |this| {
            let word = this.value_name()?;
            this.expect(":")?;
            Ok((word, this.annotated_type()?))
        })?;
        Ok(leaves(all))
    }

    /// A block, with these parameters unless it lists its own.
    fn region(&mut self, mut parameters: Parameters<'a>) -> Result<Region<'a>> {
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
    fn signature(&mut self, op: &mut Operation<'a>) -> Result<Vec<Declared>> {
        self.expect(":")?;
        let types = self.types()?;
        let (operands, results) = match (op.name, &types[..]) {
            _ if self.eat("->") => (types, self.types()?),
            ("stablehlo.select", [condition, x]) => {
                (vec![condition.clone(), x.clone(), x.clone()], vec![x.clone()])
            }
            ("stablehlo.tuple", [Declared::Tuple(parts)]) => (parts.clone(), types),
            (_, [only]) => (vec![only.clone(); op.operands.len()], types),
            _ => (types.clone(), types),
        };
        if let ("stablehlo.get_tuple_element", [Declared::Tuple(parts)]) = (op.name, &operands[..])
        {
            let index = op.size("index|0").map_err(|error| op.blame(error))?;
            let earlier = Declared::leaves(&parts[..index.min(parts.len())]);
            op.attributes.push(("first_leaf", Attribute::Integer(earlier.len() as i64)));
        }
        // If the counts differ, so will the types, and the importer says so.
        if operands.len() == op.operands.len() {
            let of = |(&(name, at), ty): (&(Name<'a>, usize), &Declared)| {
                ty.names(name).map(move |name| (name, at))
            };
            op.operands = op.operands.iter().zip(&operands).flat_map(of).collect();
        }
        op.operand_types = Declared::leaves(&operands);
        Ok(results)
    }

    fn generic(&mut self, op: &mut Operation<'a>) -> Result<Vec<Declared>> {
        op.operands = self.operands()?;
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
            op.attributes.push(("function_type", Attribute::Returns(Declared::leaves(&results))));
        }
        self.attributes("attributes", op)?;
        op.regions.push(self.region(parameters)?);
        Ok(())
    }

    fn mesh_definition(&mut self, op: &mut Operation<'a>) -> Result<()> {
        self.expect("@")?;
        op.attributes.push(("sym_name", Attribute::Word(self.word("a name")?)));
        self.expect("=")?;
        op.attributes.push(("mesh", self.mesh()?));
        self.attributes("", op)
    }

    /// Attributes `name=value`, with only spaces between.
    fn settings(&mut self, names: &[&'static str], op: &mut Operation<'a>) -> Result<()> {
        names.iter().try_for_each(|&name| {
            self.expect(name)?;
            self.expect("=")?;
            op.attributes.push((name, self.attribute()?));
            Ok(())
        })
    }

    fn manual_computation(&mut self, op: &mut Operation<'a>) -> Result<Vec<Declared>> {
        op.operands = self.operands()?;
        self.settings(&["in_shardings", "out_shardings", "manual_axes"], op)?;
        let parameters = self.parameters()?;
        op.regions.push(self.region(parameters)?);
        self.attributes("", op)?;
        self.signature(op)
    }

    fn scan(&mut self, op: &mut Operation<'a>) -> Result<Vec<Declared>> {
        let inputs = self.operands()?;
        self.expect("inits")?;
        let parts = [inputs, self.operands()?];
        let sizes = parts.iter().map(|part| Attribute::Integer(part.len() as i64)).collect();
        op.attributes.push(("operandSegmentSizes", Attribute::List(sizes)));
        op.operands = parts.concat();
        self.settings(&["dimension"], op)?;
        self.attributes("attributes", op)?;
        op.regions.push(self.region(Vec::new())?);
        self.signature(op)
    }

    /// The pretty form of most operations: operands and attributes in any order, then types.
    /// Attributes with no name are called `0`, `1` and `2`, in order.
    fn pretty(&mut self, op: &mut Operation<'a>) -> Result<Vec<Declared>> {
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
                            let ty = Declared::Tensor(value.ty());
                            op.attributes.push(("value", Attribute::Dense(value)));
                            return Ok(vec![ty]);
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

    fn reduce(&mut self, op: &mut Operation<'a>) -> Result<Vec<Declared>> {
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
        self.expect("across")?;
        self.settings(&["dimensions"], op)?;
        self.attributes("", op)?;
        let results = self.signature(op)?;
        if let (Some(name), Some(Declared::Tensor(result))) = (applied, results.first()) {
            op.regions.push(applying(name, Type::scalar(result.dtype), op.offset));
            return Ok(results);
        }
        self.expect("reducer")?;
        let (mut left, mut right) = (Vec::new(), Vec::new());
        while self.sees("(") {
            let mut pair = self.parameters()?;
            right.extend(pair.pop());
            left.extend(pair);
        }
        op.regions.push(self.region([left, right].concat())?);
        Ok(results)
    }

    fn repeat(&mut self, op: &mut Operation<'a>) -> Result<Vec<Declared>> {
        self.expect("(")?;
        let names = self.list(")", |this| {
            let name = this.value_name()?;
            this.expect("=")?;
            op.operands.push(this.operand()?);
            Ok(name)
        })?;
        let state = if names.is_empty() { Vec::new() } else { self.signature(op)? };
        self.attributes("attributes", op)?;
        let parameters = leaves(names.into_iter().zip(state.clone()));
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            op.regions.push(self.region(parameters.clone())?);
        }
        Ok(state)
    }
}

/// The region that applies the operation `name` to two values of type `ty`.
fn applying(name: &str, ty: Type, offset: usize) -> Region<'_> {
    // No value in the text can have these names.
    let [x, y, result] = ["<x>", "<y>", "<result>"].map(Name::new);
    let operation = |name, operands: &[Name<'static>]| Operation {
        offset,
        name,
        results: vec![result],
        operands: operands.iter().map(|&name| (name, offset)).collect(),
        operand_types: vec![ty.clone(); operands.len()],
        result_types: vec![ty.clone()],
        ..Operation::default()
    };
    let operations = vec![operation(name, &[x, y]), operation("func.return", &[result])];
    Region { parameters: vec![(x, ty.clone()), (y, ty)], operations }
}
