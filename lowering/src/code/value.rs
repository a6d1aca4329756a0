//! Rust operators for values of vector code, so that generators read as the maths they emit.

use std::ops;

use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};
use traxis_primitives::{DType, Scalar};

use super::{Address, Builder, Memory, Op, Value};

/// A value with its builder. Its operators are the hardware's; see [`Op::Apply`].
#[derive(Clone, Copy)]
pub(crate) struct Val<'a> {
    pub code: &'a Builder,
    pub value: Value,
}

/// A value, or a Rust number that takes the type of the value it meets.
pub(crate) trait Operand<'a> {
    fn beside(self, other: Val<'a>) -> Val<'a>;
}

impl<'a> Operand<'a> for Val<'a> {
    fn beside(self, _: Val<'a>) -> Val<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Val<'a>) -> Val<'a> {
        other.code.constant(Scalar::float(other.dtype(), self))
    }
}

macro_rules! integer_operands {
    ($($integer:ty),*) => {$(
        impl<'a> Operand<'a> for $integer {
            fn beside(self, other: Val<'a>) -> Val<'a> {
                other.code.constant(Scalar::integer(other.dtype(), self as i128))
            }
        }
    )*};
}

integer_operands!(i32, u32, i64, u64, usize);

macro_rules! methods {
    ($($name:ident $op:expr;)*) => {$(
        pub fn $name(self, other: impl Operand<'a>) -> Self {
            self.code.apply($op, &[self, other.beside(self)])
        }
    )*};
}

impl<'a> Val<'a> {
    pub fn dtype(self) -> DType {
        self.value.dtype
    }

    pub fn lanes(self) -> usize {
        self.value.lanes
    }

    /// `number` in this value's type.
    pub fn like(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    pub fn as_constant(self) -> Option<Scalar> {
        match self.code.definition(self) {
            Some(Op::Constant(scalar)) => Some(scalar),
            _ => None,
        }
    }

    /// The value of a constant that is not negative.
    pub fn as_index(self) -> Option<usize> {
        self.as_constant()?.to_i128().try_into().ok()
    }

    /// The operands, if `op` computes this value.
    pub fn operands_of(self, op: BinaryOp) -> Option<[Self; 2]> {
        match self.code.definition(self)? {
            Op::Apply(own, x) if own == op.into() => {
                Some([0, 1].map(|at| Val { value: x[at], ..self }))
            }
            _ => None,
        }
    }

    /// The element of `memory`, which holds `dtype`, at this index.
    pub fn within(self, memory: Memory, dtype: DType) -> Address {
        Address { memory, index: self.value, offset: 0, dtype, is_streamed: false }
    }

    methods! {
        eq CompareOp::Eq;
        ne CompareOp::Ne;
        lt CompareOp::Lt;
        le CompareOp::Le;
        gt CompareOp::Gt;
        ge CompareOp::Ge;
        min BinaryOp::Min;
        max BinaryOp::Max;
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.code.apply(op, &[self])
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn floor(self) -> Self {
        self.unary(UnaryOp::Floor)
    }

    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    /// `self * factor + term`; see [`Op::MulAdd`].
    pub fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Self {
        self.code.mul_add([self, factor.beside(self), term.beside(self)])
    }

    /// `if_true` in the lanes where this holds, else `if_false`.
    pub fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        self.code.apply(Elementwise::Select, &[self, if_true, if_false.beside(if_true)])
    }

    /// `replacement` in the lanes where `condition` holds, else this.
    pub fn unless(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        condition.select(replacement.beside(self), self)
    }

    /// A conversion between number types.
    pub fn cast(self, dtype: DType) -> Self {
        self.code.apply(Elementwise::Convert(dtype), &[self])
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.code.apply(Elementwise::Bitcast(dtype), &[self])
    }

    /// The representation, as a signed integer.
    pub fn signed(self) -> Self {
        self.bitcast(self.dtype().signed())
    }

    /// The representation, as an unsigned integer.
    pub fn unsigned(self) -> Self {
        self.bitcast(self.dtype().unsigned())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Val<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.code.apply(BinaryOp::$op, &[self, other.beside(self)])
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    Rem rem Rem,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl ops::Neg for Val<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Val<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

/// A scratch array that holds values of one register type.
#[derive(Clone, Copy)]
pub(crate) struct Cells {
    memory: Memory,
    dtype: DType,
}

impl Cells {
    pub fn new(code: &Builder, dtype: DType, length: usize) -> Self {
        Self { memory: code.local(Self::held(dtype), length), dtype }
    }

    fn held(dtype: DType) -> DType {
        if dtype == DType::Bool { DType::U32 } else { dtype }
    }

    pub fn read<'a>(self, index: Val<'a>, lanes: usize) -> Val<'a> {
        index.code.load(index.within(self.memory, Self::held(self.dtype)), lanes).decode(self.dtype)
    }

    pub fn write(self, index: Val<'_>, value: Val<'_>) {
        index
            .code
            .store(index.within(self.memory, Self::held(self.dtype)), value.encode(self.dtype));
    }
}
