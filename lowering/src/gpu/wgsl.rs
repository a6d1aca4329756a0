//! Prints vector code as WGSL, one `let` to an operation. No text of the user's reaches it.
//!
//! Binding 0 is a uniform array of words: zero, each buffer's offset, then two for each scalar.
//! The buffers follow, with a binding for each page. Memory that is accessed by vector is declared
//! as an array of vectors, unless that could make a store to one element write its neighbours.

use rustc_hash::{FxHashMap, FxHashSet};
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};
use traxis_primitives::{DType, Kind, Scalar};

use super::{Profile, Shader};
use crate::code::{
    Address, Code, Input, Loop, Memory, Op, Statement, Value, register_dtype, storage_dtype,
};
use crate::launch::Entry;

/// The number of words in a launch's uniform array.
pub(super) fn parameter_words(buffers: usize, scalars: usize) -> usize {
    (1 + buffers + 2 * scalars).next_multiple_of(4)
}

pub(super) fn print(shader: &Shader, entry: &Entry, profile: &Profile, pages: &[usize]) -> String {
    let code = &shader.code;
    let mut printer = Printer {
        text: String::new(),
        depth: 0,
        names: (0..code.values).map(|id| format!("v{id}")).collect(),
        constants: FxHashMap::default(),
        survey: Survey::default(),
        pages: (0..entry.buffers.len()).map(|buffer| *pages.get(buffer).unwrap_or(&1)).collect(),
        profile,
        orders_buffers: shader.orders_buffers,
    };
    printer.survey.visit(&code.body);
    printer.declarations(code, entry);
    printer.line(format!("@compute @workgroup_size({})", shader.invocations));
    printer.line("fn main(");
    printer.line("  @builtin(workgroup_id) group: vec3<u32>,");
    printer.line("  @builtin(num_workgroups) groups: vec3<u32>,");
    if printer.survey.shuffles && profile.subgroup > 1 {
        // Nothing ties a subgroup's lanes to `local_invocation_index`, so these number the threads.
        printer.line("  @builtin(subgroup_id) subgroup: u32,");
        printer.line("  @builtin(subgroup_size) subgroup_size: u32,");
        printer.line("  @builtin(subgroup_invocation_id) lane: u32,");
        printer.line(") {");
        printer.line("  let thread = subgroup * subgroup_size + lane;");
    } else {
        printer.line("  @builtin(local_invocation_index) thread: u32,");
        printer.line(") {");
    }
    printer.block(&code.body, |_| {});
    printer.text
}

/// What the declarations depend on.
#[derive(Default)]
struct Survey {
    vectors: FxHashSet<Memory>,
    scalar_stores: FxHashSet<Memory>,
    atomics: FxHashSet<Memory>,
    has_f64: bool,
    shuffles: bool,
}

impl Survey {
    fn visit(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Let(value, Op::Load(address)) | Statement::Store(address, value) => {
                    self.vectors.extend((value.lanes > 1).then_some(address.memory));
                    let is_scalar = value.lanes == 1 && matches!(statement, Statement::Store(..));
                    self.scalar_stores.extend(is_scalar.then_some(address.memory));
                }
                Statement::Let(_, op) => self.shuffles |= matches!(op, Op::Shuffle(..)),
                Statement::Loop(Loop { body, .. }) | Statement::If(_, body) => self.visit(body),
                Statement::Increment(address) => self.atomics.extend([address.memory]),
                Statement::Barrier | Statement::Prefetch(_) => {}
            }
            self.has_f64 |=
                matches!(statement, Statement::Let(value, _) if value.dtype == DType::F64);
        }
    }
}

struct Printer<'a> {
    text: String,
    depth: usize,
    /// How each value is written: by name, or in place if it is a constant.
    names: Vec<String>,
    constants: FxHashMap<u32, Scalar>,
    survey: Survey,
    /// Of each buffer.
    pages: Vec<usize>,
    profile: &'a Profile,
    orders_buffers: bool,
}

fn type_name(dtype: DType, lanes: usize) -> String {
    if lanes == 1 { dtype.to_string() } else { format!("vec{lanes}<{dtype}>") }
}

fn memory_name(memory: Memory) -> String {
    match memory {
        Memory::Buffer(index) => format!("buffer{index}"),
        Memory::Local(index) => format!("shared{index}"),
    }
}

fn parameter(word: usize) -> String {
    format!("parameters[{}][{}]", word / 4, word % 4)
}

impl Printer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(["  ".repeat(self.depth).as_str(), line.as_ref(), "\n"]);
    }

    fn name(&self, value: Value) -> &str {
        &self.names[value.id as usize]
    }

    fn is_paged(&self, memory: Memory) -> bool {
        matches!(memory, Memory::Buffer(index) if self.pages[index] > 1)
    }

    /// The lanes of the elements that `memory` is declared with.
    fn lanes_of(&self, memory: Memory) -> usize {
        let is_safe = !self.survey.scalar_stores.contains(&memory)
            || self.profile.stores_lanes && !self.is_paged(memory);
        if is_safe && self.survey.vectors.contains(&memory) { 4 } else { 1 }
    }

    fn declarations(&mut self, code: &Code, entry: &Entry) {
        if self.survey.has_f64 {
            self.line("enable wgpu_f64;");
        }
        let vectors = parameter_words(entry.buffers.len(), entry.scalars.len()) / 4;
        self.line(format!(
            "@group(0) @binding(0) var<uniform> parameters: array<vec4<u32>, {vectors}>;"
        ));
        let mut slots = 1..;
        for (index, binding) in entry.buffers.iter().enumerate() {
            let (memory, is_input) = (Memory::Buffer(index), index < entry.inputs);
            let (name, access) =
                (memory_name(memory), if is_input { "read" } else { "read_write" });
            let (dtype, lanes) =
                (register_dtype(storage_dtype(binding.dtype)), self.lanes_of(memory));
            let element = type_name(dtype, lanes);
            for (page, slot) in (0..self.pages[index]).zip(&mut slots) {
                let name =
                    if self.is_paged(memory) { format!("{name}_{page}") } else { name.clone() };
                self.line(format!(
                    "@group(0) @binding({slot}) var<storage, {access}> {name}: array<{element}>;"
                ));
            }
            if self.is_paged(memory) {
                let page = (self.pages[index], self.profile.page() / (lanes * dtype.size()));
                let header = format!("load_{name}(i: i32) -> {element}");
                self.accessor(&header, &name, page, |cell| format!("return {cell};"));
                if !is_input {
                    let header = format!("store_{name}(i: i32, x: {element})");
                    self.accessor(&header, &name, page, |cell| format!("{cell} = x;"));
                }
            }
        }
        for (index, &(dtype, length)) in code.locals.iter().enumerate() {
            let (name, lanes) =
                (memory_name(Memory::Local(index)), self.lanes_of(Memory::Local(index)));
            let element = match self.survey.atomics.contains(&Memory::Local(index)) {
                true => format!("atomic<{dtype}>"),
                false => type_name(dtype, lanes),
            };
            let length = length.next_multiple_of(4) / lanes;
            self.line(format!("var<workgroup> {name}: array<{element}, {length}>;"));
        }
        self.line("");
    }

    /// A function that does `action` to element `i` of a buffer with so many pages of this length.
    fn accessor(
        &mut self,
        header: &str,
        name: &str,
        (pages, length): (usize, usize),
        action: impl Fn(String) -> String,
    ) {
        self.line(format!("fn {header} {{"));
        self.line(format!("  switch i >> {} {{", length.ilog2()));
        for page in 0..pages {
            let case = if page + 1 < pages { format!("case {page}") } else { "default".into() };
            let action = action(format!("{name}_{page}[i & {}]", length - 1));
            self.line(format!("    {case}: {{ {action} }}"));
        }
        self.line("  }\n}");
    }

    /// The statements, then whatever `ending` prints, then the closing brace.
    fn block(&mut self, statements: &[Statement], ending: impl FnOnce(&mut Self)) {
        self.depth += 1;
        statements.iter().for_each(|statement| self.statement(statement));
        ending(self);
        self.depth -= 1;
        self.line("}");
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(value, op @ Op::Constant(scalar)) => {
                self.names[value.id as usize] = self.expression(*value, op);
                self.constants.insert(value.id, *scalar);
            }
            Statement::Let(value, op) => {
                self.line(format!("let {} = {};", self.name(*value), self.expression(*value, op)))
            }
            Statement::Store(address, value) => self.store(*address, *value),
            Statement::Loop(repeat) => self.repeat(repeat),
            Statement::If(condition, body) => {
                self.line(format!("if {} {{", self.name(*condition)));
                self.block(body, |_| {});
            }
            Statement::Prefetch(_) => {}
            Statement::Increment(address) => self.line(format!(
                "atomicAdd(&{}[{}], 1);",
                memory_name(address.memory),
                self.place(*address).0
            )),
            Statement::Barrier if self.orders_buffers => {
                self.line("storageBarrier();");
                self.line("workgroupBarrier();");
            }
            Statement::Barrier => self.line("workgroupBarrier();"),
        }
    }

    /// The variables take the names of the results, and each turn starts by reading them.
    fn repeat(&mut self, repeat: &Loop) {
        for carried in &repeat.carried {
            self.line(format!(
                "var {} = {};",
                self.name(carried.result),
                self.name(carried.initial)
            ));
        }
        self.line(format!("if {} {{", self.name(repeat.enter)));
        self.depth += 1;
        self.line("loop {");
        for carried in &repeat.carried {
            self.line(format!(
                "  let {} = {};",
                self.name(carried.current),
                self.name(carried.result)
            ));
        }
        self.block(&repeat.body, |this| {
            for carried in &repeat.carried {
                this.line(format!("{} = {};", this.name(carried.result), this.name(carried.next)));
            }
            this.line(format!("if !{} {{ break; }}", this.name(repeat.again)));
        });
        self.depth -= 1;
        self.line("}");
    }

    /// The index of the declared element that holds `address`, and the lane there. Constants are
    /// added last, where they can become part of the instruction.
    fn place(&self, Address { memory, index, offset, .. }: Address) -> (String, String) {
        let plus = |x: &str, k: i64| if k == 0 { x.to_string() } else { format!("({x} + {k})") };
        if self.lanes_of(memory) == 1 {
            return (plus(self.name(index), offset), String::new());
        }
        let index = plus(self.name(index), offset & 3);
        (plus(&format!("({index} >> 2)"), offset >> 2), format!("[{index} & 3]"))
    }

    fn load(&self, address: Address, (dtype, lanes): (DType, usize)) -> String {
        if lanes > self.lanes_of(address.memory) {
            let lane = |k| self.load(Address { offset: address.offset + k, ..address }, (dtype, 1));
            let all: Vec<String> = (0..lanes as i64).map(lane).collect();
            return format!("{}({})", type_name(dtype, lanes), all.join(", "));
        }
        let (name, (index, lane)) = (memory_name(address.memory), self.place(address));
        let lane = if lanes == 1 { &lane } else { "" };
        match self.is_paged(address.memory) {
            true => format!("load_{name}({index}){lane}"),
            _ if self.survey.atomics.contains(&address.memory) => {
                format!("atomicLoad(&{name}[{index}])")
            }
            false => format!("{name}[{index}]{lane}"),
        }
    }

    fn store(&mut self, address: Address, value: Value) {
        let (name, parts) =
            (memory_name(address.memory), value.lanes.div_ceil(self.lanes_of(address.memory)));
        for part in 0..parts {
            let (index, lane) =
                self.place(Address { offset: address.offset + part as i64, ..address });
            let lane = if value.lanes == 1 { &lane } else { "" };
            let x = if parts > 1 {
                format!("{}[{part}]", self.name(value))
            } else {
                self.name(value).into()
            };
            self.line(match self.is_paged(address.memory) {
                true => format!("store_{name}({index}, {x});"),
                _ if self.survey.atomics.contains(&address.memory) => {
                    format!("atomicStore(&{name}[{index}], {x});")
                }
                false => format!("{name}[{index}]{lane} = {x};"),
            });
        }
    }

    fn expression(&self, result: Value, op: &Op) -> String {
        let ty = type_name(result.dtype, result.lanes);
        match op {
            Op::Constant(scalar) if result.lanes == 1 => literal(*scalar),
            Op::Constant(scalar) => format!("{ty}({})", literal(*scalar)),
            Op::Input(Input::Thread) => "thread".into(),
            Op::Input(Input::Group) => "group.y * groups.x + group.x".into(),
            Op::Input(Input::OpaqueZero) => parameter(0),
            Op::Input(Input::Offset(buffer)) => format!("i32({})", parameter(1 + buffer)),
            Op::Input(Input::Argument(index)) => {
                let [low, high] =
                    [0, 1].map(|half| parameter(1 + self.pages.len() + 2 * index + half));
                let bits = if result.dtype.size() == 8 {
                    format!("u64({low}) | (u64({high}) << 32)")
                } else {
                    low
                };
                format!("bitcast<{ty}>({bits})")
            }
            Op::Input(Input::FirstTask | Input::EndTask) => unreachable!("only CPU code has tasks"),
            Op::Splat(x) => format!("{ty}({})", self.name(*x)),
            Op::Pack(lanes) => format!(
                "{ty}({})",
                lanes.iter().map(|&x| self.name(x)).collect::<Vec<_>>().join(", ")
            ),
            Op::Lane(x, lane) => format!("{}[{lane}]", self.name(*x)),
            Op::Apply(op, operands) => self.application(*op, operands, result),
            Op::MulAdd([x, y, z]) => {
                format!("fma({}, {}, {})", self.name(*x), self.name(*y), self.name(*z))
            }
            Op::Any(x) => format!("any({})", self.name(*x)),
            Op::Load(address) => self.load(*address, (result.dtype, result.lanes)),
            Op::Shuffle(x, mask) => format!("subgroupShuffleXor({}, {mask}u)", self.name(*x)),
        }
    }

    fn application(&self, op: Elementwise, operands: &[Value], result: Value) -> String {
        let (from, ty) = (operands[0].dtype, type_name(result.dtype, result.lanes));
        let (x, y) = (self.name(operands[0]), self.name(operands[operands.len() - 1]));
        // naga cannot narrow a 64-bit literal, so a constant count is written as u32.
        let count = || {
            let constant = self.constants.get(&operands[1].id).map(|count| format!("{count}u"));
            format!("{}({})", type_name(DType::U32, result.lanes), constant.as_deref().unwrap_or(y))
        };
        match op {
            Elementwise::Unary(op) => match op {
                UnaryOp::Neg => format!("-{x}"),
                UnaryOp::Not if from == DType::Bool => format!("!{x}"),
                UnaryOp::Not => format!("~{x}"),
                UnaryOp::Rsqrt => format!("inverseSqrt({x})"),
                _ => format!("{}({x})", op.name()),
            },
            Elementwise::Binary(op) => match op {
                BinaryOp::Add => format!("{x} + {y}"),
                BinaryOp::Sub => format!("{x} - {y}"),
                BinaryOp::Mul => format!("{x} * {y}"),
                BinaryOp::Div => format!("{x} / {y}"),
                BinaryOp::Rem => format!("{x} % {y}"),
                BinaryOp::And => format!("{x} & {y}"),
                BinaryOp::Or => format!("{x} | {y}"),
                BinaryOp::Xor if from == DType::Bool => format!("{x} != {y}"),
                BinaryOp::Xor => format!("{x} ^ {y}"),
                BinaryOp::ShiftLeft => format!("{x} << {}", count()),
                BinaryOp::ShiftRight => format!("{x} >> {}", count()),
                _ => format!("{}({x}, {y})", op.name()),
            },
            Elementwise::Compare(op) => match op {
                CompareOp::Eq => format!("{x} == {y}"),
                CompareOp::Ne => format!("{x} != {y}"),
                CompareOp::Lt => format!("{x} < {y}"),
                CompareOp::Le => format!("{x} <= {y}"),
                CompareOp::Gt => format!("{x} > {y}"),
                CompareOp::Ge => format!("{x} >= {y}"),
            },
            Elementwise::Select => format!("select({y}, {}, {x})", self.name(operands[1])),
            Elementwise::Convert(to) if from.is_integer() && to.is_integer() => {
                // The operand's own signedness decides how it is extended.
                let resized = if from.is_signed() { to.signed() } else { to.unsigned() };
                format!("bitcast<{ty}>({}({x}))", type_name(resized, result.lanes))
            }
            Elementwise::MulAdd => unreachable!("it is `Op::MulAdd`"),
            Elementwise::Convert(_) => format!("{ty}({x})"),
            Elementwise::Bitcast(_) => format!("bitcast<{ty}>({x})"),
        }
    }
}

fn literal(scalar: Scalar) -> String {
    let (dtype, bits) = (scalar.dtype(), scalar.bits());
    let wide = if dtype.size() == 8 { "l" } else { "" };
    let is_normal = if dtype == DType::F32 {
        (scalar.to_f64() as f32).is_normal()
    } else {
        scalar.to_f64().is_normal()
    };
    let text = match dtype.kind() {
        Kind::Bool => scalar.to_string(),
        Kind::Unsigned => format!("{scalar}{wide}u"),
        Kind::Signed if scalar == Scalar::lowest(dtype) => {
            format!("bitcast<{dtype}>({bits}{wide}u)")
        }
        Kind::Signed => format!("{scalar}{wide}i"),
        Kind::Float if is_normal => format!("{scalar}{wide}f"),
        // WGSL has no literal for NaN or infinity, and its compilers turn `x * 0.0` into 0.
        Kind::Float => {
            format!("bitcast<{dtype}>({bits:#x}{wide}u ^ {}({}))", dtype.unsigned(), parameter(0))
        }
    };
    if text.starts_with('-') { format!("({text})") } else { text }
}
