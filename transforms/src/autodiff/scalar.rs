//! The derivatives of the scalar functions.

use std::cell::RefCell;
use std::f64::consts::{FRAC_2_SQRT_PI, LOG2_E, PI};
use std::ops;

use anyhow::Result;
use traxis_primitives::ops::{BinaryOp, CompareOp, Elementwise, UnaryOp};
use traxis_primitives::{Atom, Builder, DType, Scalar};

use super::forward::Dual;
use super::{Tangent, add};

/// The tangent of `y`, which is `op` of `x`.
pub(super) fn tangent(
    builder: &mut Builder,
    op: Elementwise,
    x: &[Dual],
    y: Atom,
) -> Result<Tangent> {
    let (ty, cell) = (builder.type_of(y), RefCell::new(&mut *builder));
    let apply = |op: Elementwise, operands: &[Atom]| {
        cell.borrow_mut().single(op, operands).expect("rules keep to the types of their operands")
    };
    let lift = |atom| Expr { apply: &apply, atom, dtype: ty.dtype };
    let (primal, y) = (|operand: usize| lift(x[operand].primal), lift(y));
    let (dx, last) = (x[0].tangent.map(lift), x[x.len() - 1].tangent.map(lift));
    let terms = match op {
        Elementwise::Unary(op) => [dx.and_then(|t| unary(op, t, primal(0), y)), None],
        Elementwise::Binary(op) => {
            let (a, b) = (primal(0), primal(1));
            [dx.map(|t| by_left(op, t, a, b, y)), last.and_then(|t| by_right(op, t, a, b, y))]
        }
        Elementwise::Select => {
            let or_zero = |x: Dual| x.tangent.map_or(y.like(0.0), lift);
            [Some(primal(0).select(or_zero(x[1]), or_zero(x[2]))), None]
        }
        Elementwise::MulAdd => {
            let terms = [dx.map(|t| t * primal(1)), x[1].tangent.map(|t| lift(t) * primal(0))];
            [terms.into_iter().flatten().reduce(|one, other| one + other), last]
        }
        Elementwise::Convert(_) => [dx.map(|t| t.with(op, &[])), None],
        Elementwise::Compare(_) | Elementwise::Bitcast(_) => [None; 2],
    };
    let [one, other] = terms.map(|term| term.map(|term| term.atom));
    // The tangent of a scalar operand stands for all of the result.
    add(builder, one, other)?.map(|sum| builder.stretch(sum, &ty.shape)).transpose()
}

/// `t` times the derivative at `x`, where the function's value is `y`.
fn unary<'a>(op: UnaryOp, t: Expr<'a>, x: Expr<'a>, y: Expr<'a>) -> Option<Expr<'a>> {
    use UnaryOp::*;
    // `1 - x * x`, without its cancellation near 1.
    let complement = |x: Expr<'a>| (1.0 - x) * (x + 1.0);
    Some(match op {
        Sign | Floor | Ceil | Round | RoundAway | Not | PopulationCount | LeadingZeros => {
            return None;
        }
        Neg => -t,
        Abs => x.is(CompareOp::Ge, 0.0).select(t, -t),
        Sqrt => t * (0.5 / y),
        Rsqrt => t * (y / x * -0.5),
        Cbrt => t * (1.0 / (y * y * 3.0)),
        Exp => t * y,
        Expm1 => t * x.map(Exp),
        Log => t / x,
        Log2 => t * (LOG2_E / x),
        Log1p => t / (x + 1.0),
        Logistic => t * (y * (1.0 - y)),
        Sin => t * x.map(Cos),
        Cos => t * -x.map(Sin),
        Tan => t * (y * y + 1.0),
        Asin => t * complement(x).map(Rsqrt),
        Acos => t * -complement(x).map(Rsqrt),
        Atan => t / (x * x + 1.0),
        Sinh => t * x.map(Cosh),
        Cosh => t * x.map(Sinh),
        Tanh => t * complement(y),
        Asinh => t * (x * x + 1.0).map(Rsqrt),
        Acosh => t * ((x - 1.0) * (x + 1.0)).map(Rsqrt),
        Atanh => t / complement(x),
        Erf => t * ((-x * x).map(Exp) * FRAC_2_SQRT_PI),
        Erfc => t * ((-x * x).map(Exp) * -FRAC_2_SQRT_PI),
        ErfInv => t * ((y * y).map(Exp) / FRAC_2_SQRT_PI),
        Lgamma => t * x.map(Digamma),
        Digamma => t * trigamma(x),
    })
}

/// `t` times the derivative of `y = op(a, b)` by `a`.
fn by_left<'a>(op: BinaryOp, t: Expr<'a>, a: Expr<'a>, b: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    match op {
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Rem | BinaryOp::NextAfter => t,
        BinaryOp::Mul => t * b,
        BinaryOp::Div => t / b,
        BinaryOp::Min | BinaryOp::Max => share(t, a, b, y),
        // At `b == 0` the power below may be infinite, though the derivative is 0.
        BinaryOp::Pow => {
            t * (b * a.with(
                BinaryOp::Pow,
                &[(b.is(CompareOp::Eq, 0.0) & a.is(CompareOp::Eq, 0.0))
                    .select(b.like(1.0), b - 1.0)],
            ))
        }
        BinaryOp::Atan2 => t * (b / (a * a + b * b)),
        BinaryOp::And
        | BinaryOp::Or
        | BinaryOp::Xor
        | BinaryOp::ShiftLeft
        | BinaryOp::ShiftRight => unreachable!("only floats have tangents"),
    }
}

/// The same by `b`.
fn by_right<'a>(
    op: BinaryOp,
    t: Expr<'a>,
    a: Expr<'a>,
    b: Expr<'a>,
    y: Expr<'a>,
) -> Option<Expr<'a>> {
    Some(match op {
        BinaryOp::Sub => -t,
        BinaryOp::Div => t * -(y / b),
        BinaryOp::Rem => t * ((y - a) / b).map(UnaryOp::Round),
        BinaryOp::Pow => {
            t * (a.is(CompareOp::Eq, 0.0).select(a.like(1.0), a).map(UnaryOp::Log) * y)
        }
        BinaryOp::Atan2 => t * -(a / (a * a + b * b)),
        BinaryOp::NextAfter => return None,
        _ => by_left(op, t, b, a, y),
    })
}

/// The part of `t` that `own` gets of an extreme `y`: all, none, or half in a tie.
fn share<'a>(t: Expr<'a>, own: Expr<'a>, other: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let weight = other.is(CompareOp::Eq, y).select(y.like(0.5), y.like(1.0));
    own.is(CompareOp::Eq, y).select(t * weight, y.like(0.0))
}

/// The derivative of digamma, from elementary functions so that it has derivatives of its own:
/// reflected to positive arguments, shifted up by its recurrence, then its asymptotic series.
fn trigamma(x: Expr<'_>) -> Expr<'_> {
    const SHIFT: i32 = 12;
    const BERNOULLI: [f64; 6] =
        [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0];
    let reflects = x.is(CompareOp::Lt, 0.0);
    let z = reflects.select(1.0 - x, x);
    let r = 1.0 / (z + f64::from(SHIFT));
    let series = BERNOULLI.iter().rfold(z.like(0.0), |sum, &b| (sum + b) * (r * r));
    let value = (0..SHIFT)
        .rev()
        .map(|k| z + f64::from(k))
        .fold(r * (series + r * 0.5 + 1.0), |sum, z| sum + 1.0 / (z * z));
    // The branch that is not taken must stay finite, or its derivative would be NaN.
    let cosecant =
        PI / (reflects.select(x - x.map(UnaryOp::Round), x.like(0.5)) * PI).map(UnaryOp::Sin);
    reflects.select(cosecant * cosecant - value, value)
}

/// An operand with Rust's operators, so that rules read as formulas.
#[derive(Clone, Copy)]
struct Expr<'a> {
    apply: &'a dyn Fn(Elementwise, &[Atom]) -> Atom,
    atom: Atom,
    /// The type that Rust numbers take.
    dtype: DType,
}

trait Operand<'a> {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.like(self)
    }
}

impl<'a> Expr<'a> {
    fn like(self, number: f64) -> Self {
        Self { atom: Scalar::float(self.dtype, number).into(), ..self }
    }

    fn with(self, op: impl Into<Elementwise>, others: &[Self]) -> Self {
        let operands: Vec<Atom> = [self].iter().chain(others).map(|x| x.atom).collect();
        Self { atom: (self.apply)(op.into(), &operands), ..self }
    }

    fn map(self, op: UnaryOp) -> Self {
        self.with(op, &[])
    }

    fn is(self, op: CompareOp, other: impl Operand<'a>) -> Self {
        self.with(op, &[other.beside(self)])
    }

    fn select(self, if_true: Self, if_false: Self) -> Self {
        self.with(Elementwise::Select, &[if_true, if_false])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with(BinaryOp::$op, &[other.beside(self)])
            }
        }

        impl<'a> ops::$trait<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                other.like(self).with(BinaryOp::$op, &[other])
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    BitAnd bitand And,
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(UnaryOp::Neg)
    }
}
