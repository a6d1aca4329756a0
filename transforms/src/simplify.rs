//! Constant folding, algebraic identities and common subexpressions, in one forward pass, followed
//! by the removal of dead code.
//!
//! No rewrite changes a result for any input, NaN, infinities and signed zeros included. So
//! `x * 1` is `x`, but `x * 0` and the float `x + 0` stay. Calls with custom rules are inlined, so
//! this comes after every other transform.

use anyhow::Result;
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use traxis_primitives::ops::{
    Assemble, BinaryOp, CustomRule, Elementwise, Movement, Reduce, ReduceOp, UnaryOp,
};
use traxis_primitives::{
    Atom, Atoms, Builder, Equation, Graph, Primitive, Scalar, Shape, Source, Type, Types,
};

use crate::dead_code::prune;

/// A graph with the same inputs and results as `graph`, and no more work.
pub fn simplify(graph: &Graph) -> Result<Graph> {
    let mut builder = Builder::new(Source::caller());
    let mut known = Known::default();
    let inputs = builder.inputs(graph.input_types());
    let outputs = builder.rewrite(graph, &inputs, |builder, equation, operands| {
        let primitive = equation.primitive.map_graphs(simplify)?;
        Simplifier { builder, known: &mut known }.apply(primitive, operands)
    })?;
    let wanted = vec![true; outputs.len()];
    prune(&builder.finish(outputs).with_captures(graph.captures()), &wanted)
}

/// The results of each equation that the new graph holds so far.
type Known = FxHashMap<(Primitive, Atoms), Atoms>;

struct Simplifier<'a> {
    builder: &'a mut Builder,
    known: &'a mut Known,
}

impl Simplifier<'_> {
    fn apply(&mut self, primitive: Primitive, operands: &[Atom]) -> Result<Atoms> {
        if let Primitive::Custom(custom) = &primitive
            && custom.rule != CustomRule::Recompute
        {
            return self.inline(&custom.body, operands);
        }
        if let (Primitive::Cond(cond), Some(&Atom::Literal(index))) = (&primitive, operands.first())
        {
            return self.inline(&cond.branches[index.to_i128() as usize], &operands[1..]);
        }
        if primitive.has_effects() {
            return self.builder.apply(primitive, operands);
        }
        let types: Types = operands.iter().map(|&x| self.builder.type_of(x)).collect();
        let simpler = match (&primitive, &primitive.output_types(&types)?[..]) {
            (_, [ty]) if ty.size() == 0 => {
                Some(self.fill(Scalar::zero(ty.dtype).into(), &ty.shape)?)
            }
            (Primitive::Elementwise(op), [ty]) => Some(self.elementwise(*op, operands, ty)?),
            (Primitive::Movement(op), [ty]) => self.movement(op, operands[0], ty)?,
            (Primitive::Reduce(op), [ty]) => self.reduce(op, operands[0], ty)?,
            (Primitive::Assemble(op), [ty]) => self.assemble(op, operands, ty)?,
            (Primitive::Scatter(_), _) if types[1].size() == 0 => Some(operands[0]),
            _ => None,
        };
        match simpler {
            Some(atom) => Ok(smallvec![atom]),
            None => self.intern(primitive, operands),
        }
    }

    fn inline(&mut self, graph: &Graph, operands: &[Atom]) -> Result<Atoms> {
        let known = &mut *self.known;
        let rule = |builder: &mut Builder, equation: &Equation, operands: &[Atom]| {
            Simplifier { builder, known }.apply(equation.primitive.clone(), operands)
        };
        Ok(self.builder.rewrite(graph, operands, rule)?.into())
    }

    /// Leaves out empty blocks.
    fn assemble(&mut self, op: &Assemble, operands: &[Atom], ty: &Type) -> Result<Option<Atom>> {
        let blocks: Atoms =
            operands.iter().copied().filter(|&x| self.builder.type_of(x).size() > 0).collect();
        Ok(Some(match (op, &blocks[..]) {
            (_, &[only]) => self.fill(only, &ty.shape)?,
            (Assemble::Pad(_), &[x, _]) if self.builder.type_of(x) == *ty => x,
            // A transposition is free until something is stored, so it comes last.
            (Assemble::Pad(edges), &[x, value])
                if let Some((
                    Primitive::Movement(transpose @ Movement::Transpose { permutation }),
                    x,
                )) = self.definition(x) =>
            {
                let (transpose, mut own) = (transpose.clone(), edges.clone());
                permutation.iter().zip(edges).for_each(|(&axis, &edge)| own[axis] = edge);
                let padded = self.intern(Assemble::Pad(own), &[x, value])?;
                self.intern(transpose, &padded)?[0]
            }
            _ => self.intern(op.clone(), &blocks)?[0],
        }))
    }

    /// Adds an equation, unless an equal one exists.
    fn intern(&mut self, primitive: impl Into<Primitive>, operands: &[Atom]) -> Result<Atoms> {
        let key = (primitive.into(), Atoms::from_slice(operands));
        if let Some(results) = self.known.get(&key) {
            return Ok(results.clone());
        }
        let results = self.builder.apply(key.0.clone(), operands)?;
        self.known.insert(key, results.clone());
        Ok(results)
    }

    /// The primitive that computes `x`, and its first operand.
    fn definition(&self, x: Atom) -> Option<(&Primitive, Atom)> {
        let equation = self.builder.graph().definition(x)?;
        Some((&equation.primitive, *equation.inputs.first()?))
    }

    /// The scalar that every element of `x` is, if the graph says so.
    fn uniform(&self, x: Atom) -> Option<Atom> {
        let scalar = match self.definition(x) {
            Some((Primitive::Movement(Movement::Broadcast { .. }), operand)) => operand,
            _ => x,
        };
        (self.builder.type_of(scalar).rank() == 0).then_some(scalar)
    }

    /// `x`, stretched to `shape` if it is a scalar.
    fn fill(&mut self, x: Atom, shape: &Shape) -> Result<Atom> {
        if self.builder.type_of(x).shape == *shape {
            return Ok(x);
        }
        Ok(self.intern(Movement::Broadcast { shape: shape.clone(), axes: smallvec![] }, &[x])?[0])
    }

    fn elementwise(&mut self, op: Elementwise, operands: &[Atom], ty: &Type) -> Result<Atom> {
        let operands: Atoms = operands.iter().map(|&x| self.uniform(x).unwrap_or(x)).collect();
        let literals: Option<Vec<Scalar>> = operands.iter().map(|x| x.literal()).collect();
        let folded = literals.map(|literals| op.apply(&literals).into());
        let result = match folded.or_else(|| self.identity(op, &operands)) {
            Some(result) => result,
            None => self.intern(op, &operands)?[0],
        };
        self.fill(result, &ty.shape)
    }

    /// The existing value that `op` would reproduce.
    fn identity(&self, op: Elementwise, operands: &[Atom]) -> Option<Atom> {
        let dtype = self.builder.type_of(operands[0]).dtype;
        match (op, operands) {
            (Elementwise::Convert(to) | Elementwise::Bitcast(to), &[x]) if to == dtype => Some(x),
            (Elementwise::Select, &[Atom::Literal(condition), x, y]) => {
                Some(if condition.bits() != 0 { x } else { y })
            }
            (Elementwise::Select, &[_, x, y]) if x == y => Some(x),
            (Elementwise::Unary(UnaryOp::Neg | UnaryOp::Not), &[x]) => {
                self.definition(x).filter(|(inner, _)| **inner == op.into()).map(|(_, x)| x)
            }
            (Elementwise::Binary(op), &[x, y]) => {
                use BinaryOp::*;
                let neutral = op.neutral(dtype)?;
                let commutes = matches!(op, Add | Mul | Min | Max | And | Or | Xor);
                let left = (commutes && x == neutral.into()).then_some(y);
                (y == neutral.into()).then_some(x).or(left)
            }
            _ => None,
        }
    }

    fn movement(&mut self, op: &Movement, x: Atom, ty: &Type) -> Result<Option<Atom>> {
        if op.is_identity(&self.builder.type_of(x).shape) {
            return Ok(Some(x));
        }
        if let Some(scalar) = self.uniform(x) {
            return self.fill(scalar, &ty.shape).map(Some);
        }
        let Some((Primitive::Movement(inner), operand)) = self.definition(x) else {
            return Ok(None);
        };
        let through =
            |first: &[usize], second: &[usize]| first.iter().map(|&a| second[a]).collect();
        let both = match (inner, op) {
            (Movement::Reshape { .. }, Movement::Reshape { .. }) => op.clone(),
            (Movement::Transpose { permutation: inner }, Movement::Transpose { permutation }) => {
                Movement::Transpose { permutation: through(permutation, inner) }
            }
            (Movement::Broadcast { axes: inner, .. }, Movement::Broadcast { shape, axes }) => {
                Movement::Broadcast { shape: shape.clone(), axes: through(inner, axes) }
            }
            _ => return Ok(None),
        };
        Ok(Some(self.apply(both.into(), &[operand])?[0]))
    }

    /// A positional reduction over no elements, or over one.
    fn reduce(&mut self, reduce: &Reduce, x: Atom, ty: &Type) -> Result<Option<Atom>> {
        let shape = self.builder.type_of(x).shape;
        let count: Option<usize> = reduce.axes.iter().map(|a| Some(shape[a.position()?])).product();
        let constant = match (count, reduce.op) {
            (Some(0), ReduceOp::Sum) | (Some(1), ReduceOp::Index(..)) => Scalar::zero(ty.dtype),
            (Some(0), _) => Scalar::one(ty.dtype),
            (Some(1), op) => {
                let only =
                    self.apply(Movement::Reshape { shape: ty.shape.clone() }.into(), &[x])?[0];
                // A sum starts from +0, so the sum of one -0 is not that element.
                let sum = [only, Scalar::zero(ty.dtype).into()];
                return Ok(Some(if op == ReduceOp::Sum {
                    self.elementwise(BinaryOp::Add.into(), &sum, ty)?
                } else {
                    only
                }));
            }
            _ => return Ok(None),
        };
        self.fill(constant.into(), &ty.shape).map(Some)
    }
}
