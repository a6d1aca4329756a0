//! The indices of vector code as sums, which show what lies next to what, and what is aligned.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use traxis_primitives::DType;
use traxis_primitives::ops::{BinaryOp, Elementwise};

use crate::code::{Code, Op, Statement, Value};

/// A longer sum is data and not an index.
const MAX_TERMS: usize = 12;
/// How many definitions deep to look for the factors of a value.
const DEPTH: usize = 4;

/// The ids of values, in order, each with its coefficient.
pub(super) type Terms = SmallVec<[(u32, i32); 4]>;

/// Its arithmetic wraps, as that of the code does.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub terms: Terms,
    pub constant: i32,
}

impl Sum {
    fn as_constant(&self) -> Option<i32> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// `self + factor * other`
    fn plus(mut self, factor: i32, other: &Sum) -> Sum {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(id, k) in &other.terms {
            let k = k.wrapping_mul(factor);
            match self.terms.binary_search_by_key(&id, |term| term.0) {
                Ok(place) => self.terms[place].1 = self.terms[place].1.wrapping_add(k),
                Err(place) => self.terms.insert(place, (id, k)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

#[derive(Default)]
pub(super) struct Sums {
    sums: FxHashMap<u32, Sum>,
    /// For a value that is no sum, others whose common powers of two divide it too.
    like: FxHashMap<u32, [Sum; 2]>,
}

impl Sums {
    pub fn of(code: &Code) -> Self {
        let mut sums = Self::default();
        sums.visit(&code.body);
        sums
    }

    pub fn get(&self, x: Value) -> Sum {
        let itself = || Sum { terms: smallvec![(x.id, 1)], constant: 0 };
        self.sums.get(&x.id).cloned().unwrap_or_else(itself)
    }

    /// Whether the terms are known to add up to a multiple of this power of two.
    pub fn is_multiple(&self, terms: &Terms, of: usize) -> bool {
        self.has_zeros(terms, of.ilog2(), DEPTH)
    }

    fn has_zeros(&self, terms: &Terms, zeros: u32, depth: usize) -> bool {
        terms.iter().all(|(id, k)| {
            let rest = zeros.saturating_sub(k.trailing_zeros());
            let divides = |sum: &Sum| {
                sum.constant.trailing_zeros() >= rest && self.has_zeros(&sum.terms, rest, depth - 1)
            };
            rest == 0 || depth > 0 && self.like.get(id).is_some_and(|like| like.iter().all(divides))
        })
    }

    fn visit(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Let(value, op)
                    if value.lanes == 1 && matches!(value.dtype, DType::I32 | DType::U32) =>
                {
                    let sum = self.define(*value, op).filter(|sum| sum.terms.len() <= MAX_TERMS);
                    self.sums.extend(sum.map(|sum| (value.id, sum)));
                }
                Statement::Loop(repeat) => {
                    self.visit(&repeat.body);
                    for x in &repeat.carried {
                        let step = self.get(x.next).plus(-1, &self.get(x.current));
                        if step.terms.is_empty() {
                            self.like.insert(x.current.id, [self.get(x.initial), step]);
                        }
                    }
                }
                Statement::If(_, body) => self.visit(body),
                _ => {}
            }
        }
    }

    fn define(&mut self, value: Value, op: &Op) -> Option<Sum> {
        let (op, x, y) = match op {
            Op::Constant(x) => return Some(Sum { constant: x.bits() as i32, ..Sum::default() }),
            Op::Apply(Elementwise::Bitcast(_), x) if x[0].dtype.is_integer() => {
                return Some(self.get(x[0]));
            }
            Op::Apply(Elementwise::Binary(op), x) => (op, self.get(x[0]), self.get(x[1])),
            _ => return None,
        };
        match op {
            BinaryOp::Add => Some(x.plus(1, &y)),
            BinaryOp::Sub => Some(x.plus(-1, &y)),
            BinaryOp::Mul => Some(Sum::default().plus(y.as_constant()?, &x)),
            BinaryOp::Min | BinaryOp::Max | BinaryOp::Rem => {
                self.like.insert(value.id, [x, y]);
                None
            }
            _ => None,
        }
    }
}
