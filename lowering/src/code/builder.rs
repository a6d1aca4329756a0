//! Builds vector code. Each pure operation is folded if it can be, emitted once, and placed in the
//! outermost block where its operands exist, so callers need not hoist anything themselves.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use traxis_primitives::ops::{BinaryOp, Elementwise};
use traxis_primitives::{DType, Scalar};

use super::{Address, Carried, Code, Input, Loop, Memory, Op, Statement, Val, Value};

/// What the generators must know about the hardware.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    /// The type of addresses and loop counters.
    pub index: DType,
    /// Whether floats follow IEEE 754. If not, the compiler that follows may assume that NaN and
    /// infinities never occur, ignore the sign of zero and reassociate.
    pub ieee: bool,
    /// Whether a vector access must start on a multiple of its length, counted from the start of
    /// a buffer whose offset is an [`Input`].
    pub aligned_vectors: bool,
}

#[derive(Default)]
struct Block {
    statements: Vec<Statement>,
    known: FxHashMap<(Op, DType, usize), Value>,
}

#[derive(Default)]
struct Unfinished {
    /// The open blocks, outermost first.
    blocks: Vec<Block>,
    /// For each value, its block and its operation.
    values: Vec<(usize, Option<Op>)>,
    locals: Vec<(DType, usize)>,
}

pub(crate) struct Builder {
    pub machine: Machine,
    code: RefCell<Unfinished>,
}

impl Builder {
    pub fn new(machine: Machine) -> Self {
        let code = Unfinished { blocks: vec![Block::default()], ..Unfinished::default() };
        Self { machine, code: RefCell::new(code) }
    }

    pub fn finish(self) -> Code {
        let mut code = self.code.into_inner();
        let body = code.blocks.swap_remove(0).statements;
        Code { locals: code.locals, body, values: code.values.len() }
    }

    fn innermost(&self) -> usize {
        self.code.borrow().blocks.len() - 1
    }

    fn fresh(&self, dtype: DType, lanes: usize, block: usize, op: Option<Op>) -> Val<'_> {
        let values = &mut self.code.borrow_mut().values;
        values.push((block, op));
        Val { code: self, value: Value { id: values.len() as u32 - 1, dtype, lanes } }
    }

    fn define(&self, op: Op, dtype: DType, lanes: usize, block: usize) -> Val<'_> {
        let result = self.fresh(dtype, lanes, block, Some(op.clone()));
        self.code.borrow_mut().blocks[block].statements.push(Statement::Let(result.value, op));
        result
    }

    fn pure(&self, op: Op, dtype: DType, lanes: usize, operands: &[Value]) -> Val<'_> {
        let key = (op, dtype, lanes);
        let code = self.code.borrow();
        let block = operands.iter().map(|x| code.values[x.id as usize].0).max().unwrap_or(0);
        if let Some(&value) = code.blocks[block].known.get(&key) {
            return Val { code: self, value };
        }
        drop(code);
        let result = self.define(key.0.clone(), dtype, lanes, block);
        self.code.borrow_mut().blocks[block].known.insert(key, result.value);
        result
    }

    fn push(&self, statement: Statement) {
        let block = self.innermost();
        self.code.borrow_mut().blocks[block].statements.push(statement);
    }

    fn block<T>(&self, build: impl FnOnce() -> T) -> (Vec<Statement>, T) {
        self.code.borrow_mut().blocks.push(Block::default());
        let result = build();
        (self.code.borrow_mut().blocks.pop().expect("opened above").statements, result)
    }

    /// The operation that defines `x`, unless a loop does.
    pub fn definition(&self, x: Val<'_>) -> Option<Op> {
        self.code.borrow().values[x.value.id as usize].1.clone()
    }

    pub fn constant(&self, scalar: impl Into<Scalar>) -> Val<'_> {
        self.constants(scalar.into(), 1)
    }

    /// A constant of any type, as a register holds it.
    pub fn scalar(&self, scalar: Scalar) -> Val<'_> {
        self.constant(scalar.convert(super::register_dtype(scalar.dtype())))
    }

    fn constants(&self, scalar: Scalar, lanes: usize) -> Val<'_> {
        self.pure(Op::Constant(scalar), scalar.dtype(), lanes, &[])
    }

    /// A constant of the index type.
    pub fn index(&self, index: usize) -> Val<'_> {
        self.constant(Scalar::integer(self.machine.index, index as i128))
    }

    pub fn input(&self, input: Input, dtype: DType) -> Val<'_> {
        self.pure(Op::Input(input), dtype, 1, &[])
    }

    /// The scalar argument at `index`, which has type `dtype`.
    pub fn argument(&self, index: usize, dtype: DType) -> Val<'_> {
        let bits = super::register_dtype(super::storage_dtype(dtype));
        self.input(Input::Argument(index), bits).decode(dtype)
    }

    /// `x`, which has one lane or `lanes`, with `lanes`.
    pub fn splat<'a>(&'a self, x: Val<'a>, lanes: usize) -> Val<'a> {
        match x.as_constant() {
            _ if x.lanes() == lanes => x,
            Some(scalar) => self.constants(scalar, lanes),
            None => {
                assert_eq!(x.lanes(), 1, "only a scalar is spread");
                self.pure(Op::Splat(x.value), x.dtype(), lanes, &[x.value])
            }
        }
    }

    /// `x` as the next value of a loop's `variable`. One that all lanes share may come from an inner
    /// loop that each lane ran for itself, and then the lanes of `x` are equal.
    pub fn next_of<'a>(&'a self, variable: Val<'a>, x: Val<'a>) -> Val<'a> {
        if variable.lanes() == 1 { self.lane(x, 0) } else { self.splat(x, variable.lanes()) }
    }

    pub fn pack<'a>(&'a self, lanes: impl IntoIterator<Item = Val<'a>>) -> Val<'a> {
        let lanes: Vec<Value> = lanes.into_iter().map(|x| x.value).collect();
        match lanes[..] {
            [value, ..] if lanes.iter().all(|&other| other == value) => {
                self.splat(Val { code: self, value }, lanes.len() * value.lanes)
            }
            _ => self.pure(Op::Pack(lanes.clone()), lanes[0].dtype, lanes.len(), &lanes),
        }
    }

    /// Lane `lane` of `x`, or `x` itself if it has only one.
    pub fn lane<'a>(&'a self, x: Val<'a>, lane: usize) -> Val<'a> {
        match self.definition(x) {
            _ if x.lanes() == 1 => x,
            Some(Op::Constant(scalar)) => self.constant(scalar),
            Some(Op::Splat(value)) => Val { code: self, value },
            Some(Op::Pack(values)) => Val { code: self, value: values[lane] },
            _ => self.pure(Op::Lane(x.value, lane), x.dtype(), 1, &[x.value]),
        }
    }

    /// A hardware operation; see [`Op::Apply`]. Operands of one lane are spread to match the rest.
    pub fn apply<'a>(&'a self, op: impl Into<Elementwise>, operands: &[Val<'a>]) -> Val<'a> {
        let op = op.into();
        let lanes = operands.iter().map(|x| x.lanes()).max().unwrap_or(1);
        if let Some(simpler) = self.fold(op, operands) {
            return self.splat(simpler, lanes);
        }
        if lanes > 1 && operands.iter().all(|&x| self.is_known(x)) {
            let of = |lane| operands.iter().map(|&x| self.lane(x, lane)).collect::<Vec<_>>();
            return self.pack((0..lanes).map(|lane| self.apply(op, &of(lane))));
        }
        let dtype = op.output_dtype(operands[operands.len() - 1].dtype());
        let values: SmallVec<_> = operands.iter().map(|&x| self.splat(x, lanes).value).collect();
        self.pure(Op::Apply(op, values.clone()), dtype, lanes, &values)
    }

    /// `x * y + z`; see [`Op::MulAdd`].
    pub fn mul_add<'a>(&'a self, operands: [Val<'a>; 3]) -> Val<'a> {
        let [x, y, z] = operands;
        if self.is_known(x) && self.is_known(y) {
            return x * y + z;
        }
        self.fused_mul_add(operands)
    }

    /// The same, with no product rounded beforehand.
    pub fn fused_mul_add<'a>(&'a self, operands: [Val<'a>; 3]) -> Val<'a> {
        let [x, y, z] = operands;
        let lanes = x.lanes().max(y.lanes()).max(z.lanes());
        let values = operands.map(|x| self.splat(x, lanes).value);
        self.pure(Op::MulAdd(values), x.dtype(), lanes, &values)
    }

    /// Whether any lane of `x` holds.
    pub fn any<'a>(&'a self, x: Val<'a>) -> Val<'a> {
        match self.definition(x) {
            _ if x.lanes() == 1 => x,
            Some(Op::Constant(_) | Op::Splat(_)) => self.lane(x, 0),
            _ => self.pure(Op::Any(x.value), DType::Bool, 1, &[x.value]),
        }
    }

    /// Whether every lane of `x` is a constant.
    fn is_known(&self, x: Val<'_>) -> bool {
        match self.definition(x) {
            Some(Op::Pack(lanes)) => lanes.iter().all(|&value| self.is_known(Val { value, ..x })),
            definition => matches!(definition, Some(Op::Constant(_))),
        }
    }

    fn fold<'a>(&'a self, op: Elementwise, operands: &[Val<'a>]) -> Option<Val<'a>> {
        let constants: SmallVec<[_; 3]> = operands.iter().map(|x| x.as_constant()).collect();
        if let Some(all) = constants.iter().copied().collect::<Option<SmallVec<[_; 3]>>>() {
            return Some(self.constant(op.apply(&all)));
        }
        let (x, dtype) = (operands[0], operands[0].dtype());
        let whole =
            |index: usize| constants[index].filter(|_| !dtype.is_float()).map(Scalar::to_i128);
        match op {
            Elementwise::Convert(to) | Elementwise::Bitcast(to) if to == dtype => Some(x),
            Elementwise::Select => whole(0).map(|condition| operands[2 - condition as usize]),
            Elementwise::Binary(op) => match (op, whole(0), whole(1)) {
                (BinaryOp::Add | BinaryOp::Or | BinaryOp::Xor, Some(0), _) => Some(operands[1]),
                (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Or | BinaryOp::Xor, _, Some(0))
                | (BinaryOp::ShiftLeft | BinaryOp::ShiftRight, _, Some(0))
                | (BinaryOp::Mul | BinaryOp::Div, _, Some(1)) => Some(x),
                (BinaryOp::Mul | BinaryOp::And, _, Some(0)) => Some(operands[1]),
                (BinaryOp::Rem, _, Some(1)) => Some(x.like(0)),
                (BinaryOp::And, _, Some(1)) if dtype == DType::Bool => Some(x),
                (BinaryOp::And, Some(1), _) if dtype == DType::Bool => Some(operands[1]),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn local(&self, dtype: DType, length: usize) -> Memory {
        let locals = &mut self.code.borrow_mut().locals;
        locals.push((dtype, length));
        Memory::Local(locals.len() - 1)
    }

    /// Reads an input buffer, which nothing writes, so the load may move and be shared.
    pub fn load_input(&self, address: Address, lanes: usize) -> Val<'_> {
        self.pure(Op::Load(address), super::register_dtype(address.dtype), lanes, &[address.index])
    }

    /// The same number, but nothing that is computed from it moves above this place.
    pub fn pinned<'a>(&'a self, x: Val<'a>) -> Val<'a> {
        let operands = [x.value, x.like(0).value].into_iter().collect();
        self.define(Op::Apply(BinaryOp::Add.into(), operands), x.dtype(), 1, self.innermost())
    }

    /// Reads memory that the kernel also writes.
    pub fn load(&self, address: Address, lanes: usize) -> Val<'_> {
        self.define(
            Op::Load(address),
            super::register_dtype(address.dtype),
            lanes,
            self.innermost(),
        )
    }

    pub fn store(&self, address: Address, x: Val<'_>) {
        self.push(Statement::Store(address, x.value));
    }

    pub fn prefetch(&self, address: Address) {
        self.push(Statement::Prefetch(address));
    }

    pub fn shuffle<'a>(&'a self, x: Val<'a>, mask: usize) -> Val<'a> {
        self.define(Op::Shuffle(x.value, mask), x.dtype(), x.lanes(), self.innermost())
    }

    pub fn increment(&self, address: Address) {
        self.push(Statement::Increment(address));
    }

    pub fn barrier(&self) {
        self.push(Statement::Barrier);
    }

    /// Runs `body` if `condition` holds. It guards stores only: pure operations move out of it.
    pub fn when(&self, condition: Val<'_>, body: impl FnOnce()) {
        match condition.as_constant() {
            Some(constant) if constant.bits() == 0 => {}
            Some(_) => body(),
            None => self.push(Statement::If(condition.value, self.block(body).0)),
        }
    }

    /// A loop from `initial`, entered if `enter` holds. `turn` gives the next state, and whether
    /// to go round again.
    pub fn repeat<'a>(
        &'a self,
        enter: Val<'a>,
        initial: &[Val<'a>],
        turn: impl FnOnce(Vec<Val<'a>>) -> (Vec<Val<'a>>, Val<'a>),
    ) -> Vec<Val<'a>> {
        let variables =
            |block| initial.iter().map(move |x| self.fresh(x.dtype(), x.lanes(), block, None));
        let outer = self.innermost();
        let current: Vec<Val<'a>> = variables(outer + 1).collect();
        let (body, (next, again)) = self.block(|| {
            let (next, again) = turn(current.clone());
            let next = next.into_iter().zip(initial).map(|(x, &like)| self.next_of(like, x));
            (next.collect::<Vec<_>>(), again)
        });
        let results: Vec<Val<'a>> = variables(outer).collect();
        let carried = |index: usize| Carried {
            initial: initial[index].value,
            current: current[index].value,
            next: next[index].value,
            result: results[index].value,
        };
        let carried = (0..initial.len()).map(carried).collect();
        self.push(Statement::Loop(Loop { enter: enter.value, carried, body, again: again.value }));
        results
    }

    /// Runs `body` for `start`, `start + step`, ... below `end`.
    pub fn for_each<'a>(&'a self, range: (Val<'a>, Val<'a>, usize), body: &dyn Fn(Val<'a>)) {
        self.for_range(range, vec![], &|counter, state| {
            body(counter);
            state
        });
    }

    /// Threads `state` through `body` for `start`, `start + step`, ... below `end`.
    pub fn for_range<'a>(
        &'a self,
        (start, end, step): (Val<'a>, Val<'a>, usize),
        state: Vec<Val<'a>>,
        body: &dyn Fn(Val<'a>, Vec<Val<'a>>) -> Vec<Val<'a>>,
    ) -> Vec<Val<'a>> {
        match start.as_index().zip(end.as_index()) {
            Some((first, last)) if first >= last => return state,
            Some((first, last)) if first + step >= last => return body(start, state),
            _ => {}
        }
        let initial = [&state[..], &[start]].concat();
        let mut results = self.repeat(start.lt(end), &initial, |mut current| {
            let counter = current.pop().expect("the counter is last");
            let (mut next, advanced) = (body(counter, current), counter + step);
            next.push(advanced);
            (next, advanced.lt(end))
        });
        results.pop();
        results
    }
}
