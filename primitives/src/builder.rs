//! Builds graphs one equation at a time, applying the type rules as it goes.

use anyhow::{Result, ensure};

use crate::ops::{
    BinaryOp, CompareOp, Coordinate, Elementwise, Gather, Movement, ReduceOp, UnaryOp,
};
use crate::{
    Atom, Atoms, Axis, DType, Equation, Graph, Positions, Primitive, Scalar, Source, Type, Types,
    Var, VarMap,
};

/// How deep graphs may nest. Passes recurse on them, and must fit the stack of any thread.
const MAX_NESTING: usize = 64;

/// A graph under construction. Whatever it accepts is well typed.
pub struct Builder {
    graph: Graph,
    /// The source given to the equations added from now on.
    pub source: Source,
}

impl Builder {
    /// An empty graph, whose equations will be attributed to `source`.
    pub fn new(source: Source) -> Self {
        Self { graph: Graph::default(), source }
    }

    /// The graph so far, which has no outputs yet.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The type of an operand.
    pub fn type_of(&self, atom: Atom) -> Type {
        self.graph.type_of(atom)
    }

    fn variable(&mut self, ty: Type) -> Var {
        self.graph.types.push(ty);
        Var(self.graph.types.len() as u32 - 1)
    }

    /// Adds an input after those so far.
    pub fn input(&mut self, ty: Type) -> Atom {
        let var = self.variable(ty);
        self.graph.inputs.push(var);
        var.into()
    }

    /// Adds an input of each type.
    pub fn inputs(&mut self, types: impl IntoIterator<Item = Type>) -> Vec<Atom> {
        types.into_iter().map(|ty| self.input(ty)).collect()
    }

    /// Adds an equation and returns its results.
    pub fn apply(&mut self, primitive: impl Into<Primitive>, inputs: &[Atom]) -> Result<Atoms> {
        let primitive = primitive.into();
        let operands: Types = inputs.iter().map(|&atom| self.type_of(atom)).collect();
        let types = primitive.output_types(&operands)?;
        let depth = primitive.graphs().iter().map(|graph| graph.depth + 1).max().unwrap_or(0);
        ensure!(
            depth <= MAX_NESTING,
            "branches, loops and checkpoints nest past the limit of {MAX_NESTING}; \
             choose among many branches with `switch`"
        );
        self.graph.depth = self.graph.depth.max(depth);
        self.graph.has_effects |= primitive.has_effects();
        let outputs = types.into_iter().map(|ty| self.variable(ty)).collect();
        let equation = Equation { primitive, inputs: inputs.into(), outputs, source: self.source };
        let results = equation.outputs.iter().map(|&var| var.into()).collect();
        self.graph.equations.push(equation);
        Ok(results)
    }

    /// [`Self::apply`] for a primitive with one result.
    pub fn single(&mut self, primitive: impl Into<Primitive>, inputs: &[Atom]) -> Result<Atom> {
        Ok(self.apply(primitive, inputs)?[0])
    }

    /// Copies the equations of `graph` here, applied to `inputs`, and returns its results.
    pub fn inline(&mut self, graph: &Graph, inputs: &[Atom]) -> Result<Vec<Atom>> {
        self.rewrite(graph, inputs, |builder, equation, operands| {
            builder.apply(equation.primitive.clone(), operands)
        })
    }

    /// Like [`Self::inline`], with `rule` building what stands for each equation.
    pub fn rewrite(
        &mut self,
        graph: &Graph,
        inputs: &[Atom],
        mut rule: impl FnMut(&mut Self, &Equation, &[Atom]) -> Result<Atoms>,
    ) -> Result<Vec<Atom>> {
        self.translate(graph, inputs, Atom::Literal, |builder, equation, operands| {
            Ok(rule(builder, equation, operands)?.into_vec())
        })
    }

    /// Runs `graph` over values of any kind, with `rule` giving the results of each equation.
    /// What `rule` builds is attributed to that equation's source.
    pub fn translate<T: Clone>(
        &mut self,
        graph: &Graph,
        inputs: &[T],
        literal: impl Fn(Scalar) -> T,
        mut rule: impl FnMut(&mut Self, &Equation, &[T]) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let source = self.source;
        let mut values = VarMap::new(graph, None);
        values.define(&graph.inputs, inputs.iter().cloned());
        for equation in &graph.equations {
            self.source = equation.source;
            let operands: Vec<T> = values.read(&equation.inputs, &literal);
            values.define(&equation.outputs, rule(self, equation, &operands)?);
        }
        self.source = source;
        Ok(values.read(&graph.outputs, &literal))
    }

    /// The graph that `body` builds from inputs of these types, attributed as this one's equations
    /// now are.
    pub fn nested(
        &self,
        types: impl IntoIterator<Item = Type>,
        body: impl FnOnce(&mut Builder, &[Atom]) -> Result<Vec<Atom>>,
    ) -> Result<Graph> {
        let mut builder = Builder::new(self.source);
        let inputs = builder.inputs(types);
        let outputs = body(&mut builder, &inputs)?;
        Ok(builder.finish(outputs))
    }

    /// The types of several operands.
    pub fn types_of(&self, atoms: &[Atom]) -> Vec<Type> {
        atoms.iter().map(|&atom| self.type_of(atom)).collect()
    }

    /// The finished graph.
    pub fn finish(self, outputs: impl IntoIterator<Item = Atom>) -> Graph {
        let graph = Graph { outputs: outputs.into_iter().collect(), ..self.graph };
        if cfg!(debug_assertions) {
            graph.verify_outermost().expect("every pass builds a valid graph");
        }
        graph
    }
}

impl Graph {
    /// This graph with `rule` building what stands for each equation.
    pub fn rewritten(
        &self,
        rule: impl FnMut(&mut Builder, &Equation, &[Atom]) -> Result<Atoms>,
    ) -> Result<Graph> {
        let rewrite = |builder: &mut Builder, inputs: &[Atom]| builder.rewrite(self, inputs, rule);
        Ok(Builder::new(Source::caller())
            .nested(self.input_types(), rewrite)?
            .with_captures(self.captures))
    }

    /// This graph with its last `count` inputs moved to the front.
    pub fn rotate_inputs(mut self, count: usize) -> Graph {
        self.inputs.rotate_right(count);
        self
    }

    /// This graph with its first `count` inputs marked as captured arrays.
    pub fn with_captures(self, count: usize) -> Graph {
        Graph { captures: count, ..self }
    }
}

/// Shorthands for rewrite rules. Those that would change nothing add no equation.
impl Builder {
    /// `op(x)`
    pub fn unary(&mut self, op: UnaryOp, x: Atom) -> Result<Atom> {
        self.single(op, &[x])
    }

    /// `op(x, y)`
    pub fn binary(&mut self, op: BinaryOp, x: Atom, y: Atom) -> Result<Atom> {
        self.single(op, &[x, y])
    }

    /// `op(x, constant)`, with the constant in the type of `x`.
    pub fn with_constant(&mut self, op: BinaryOp, x: Atom, constant: usize) -> Result<Atom> {
        let constant = Scalar::integer(self.type_of(x).dtype, constant as i128);
        self.binary(op, x, constant.into())
    }

    /// `x op y`
    pub fn compare(&mut self, op: CompareOp, x: Atom, y: Atom) -> Result<Atom> {
        self.single(op, &[x, y])
    }

    /// `x` where `condition` holds, else `y`.
    pub fn select(&mut self, condition: Atom, x: Atom, y: Atom) -> Result<Atom> {
        self.single(Elementwise::Select, &[condition, x, y])
    }

    /// `x` as `dtype`.
    pub fn convert(&mut self, x: Atom, dtype: DType) -> Result<Atom> {
        match self.type_of(x).dtype == dtype {
            true => Ok(x),
            false => self.single(Elementwise::Convert(dtype), &[x]),
        }
    }

    /// The index along `axis` of each element of `shape`.
    pub fn iota(&mut self, dtype: DType, shape: &[usize], axis: usize) -> Result<Atom> {
        self.single(Primitive::Iota { ty: Type::new(dtype, shape), axis }, &[])
    }

    /// `x` reduced over positional axes.
    pub fn reduce(&mut self, op: ReduceOp, x: Atom, axes: &[usize]) -> Result<Atom> {
        let axes = axes.iter().map(|&position| Axis::Position(position)).collect();
        self.single(crate::ops::Reduce { op, axes }, &[x])
    }

    /// `movement` applied to `x`.
    pub fn movement(&mut self, movement: Movement, x: Atom) -> Result<Atom> {
        match movement.is_identity(&self.type_of(x).shape) {
            true => Ok(x),
            false => self.single(movement, &[x]),
        }
    }

    /// `x` stretched to `shape`, with its axes at the positions `axes`.
    pub fn broadcast(&mut self, x: Atom, shape: &[usize], axes: &[usize]) -> Result<Atom> {
        self.movement(Movement::Broadcast { shape: shape.into(), axes: axes.into() }, x)
    }

    /// `x` repeated `size` times along a new axis at `position`.
    pub fn insert_axis(&mut self, x: Atom, position: usize, size: usize) -> Result<Atom> {
        let shape = self.type_of(x).with_axis(position, size).shape;
        let axes: Positions = (0..shape.len()).filter(|&axis| axis != position).collect();
        self.broadcast(x, &shape, &axes)
    }

    /// The elements of `x`, in row-major order, under another shape.
    pub fn reshape(&mut self, x: Atom, shape: &[usize]) -> Result<Atom> {
        self.movement(Movement::Reshape { shape: shape.into() }, x)
    }

    /// The indices `span` of one axis of `x`.
    pub fn slice_axis(&mut self, x: Atom, axis: usize, span: crate::ops::Span) -> Result<Atom> {
        self.movement(Movement::slice_axis(&self.type_of(x).shape, axis, span), x)
    }

    /// `x` with `axis` replaced by axes of these extents, which have the same product.
    pub fn split_axis(&mut self, x: Atom, axis: usize, extents: &[usize]) -> Result<Atom> {
        let shape = self.type_of(x).shape;
        self.reshape(x, &[&shape[..axis], extents, &shape[axis + 1..]].concat())
    }

    /// The array of this shape with `value` everywhere.
    pub fn full(&mut self, shape: &[usize], value: impl Into<Atom>) -> Result<Atom> {
        self.broadcast(value.into(), shape, &[])
    }

    /// `x` stretched to `shape`, of which it has the leading axes or extent 1 on them.
    pub fn stretch(&mut self, x: Atom, shape: &[usize]) -> Result<Atom> {
        self.broadcast(x, shape, &(0..self.type_of(x).rank()).collect::<Positions>())
    }

    /// The slice of `x` at the scalar `index` along `axis`, without that axis.
    pub fn index_axis(&mut self, x: Atom, axis: usize, index: Atom) -> Result<Atom> {
        let space = self.type_of(x).without_axis(axis).shape;
        self.single(
            Gather { coordinates: Coordinate::slice(space.len(), axis), space },
            &[x, index],
        )
    }

    /// The elements of each row of `x` along `axis` at that row's `indices`, which have the rank
    /// of `x`, and extent 1 on any other axis whose rows share them.
    pub fn take_along(&mut self, x: Atom, indices: Atom, axis: usize) -> Result<Atom> {
        let mut space = self.type_of(x).shape;
        space[axis] = self.type_of(indices).shape[axis];
        let mut coordinates: Vec<_> = (0..space.len()).map(Coordinate::Along).collect();
        coordinates[axis] = Coordinate::Index;
        self.single(Gather { coordinates, space }, &[x, indices])
    }

    /// `x` with axis `from` moved to position `to`.
    pub fn move_axis(&mut self, x: Atom, from: usize, to: usize) -> Result<Atom> {
        self.movement(Movement::move_axis(self.type_of(x).rank(), from, to), x)
    }
}
