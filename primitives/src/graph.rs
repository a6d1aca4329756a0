//! The graph: typed variables, each defined once by an input or an equation.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut};
use std::panic::Location;

use smallvec::SmallVec;

use crate::{Primitive, Scalar, Type};

/// A variable of one [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub(crate) u32);

/// An operand: a variable, or a scalar written in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A variable defined earlier in the graph.
    Var(Var),
    /// A constant of rank 0.
    Literal(Scalar),
}

/// A short list of operands.
pub type Atoms = SmallVec<[Atom; 2]>;

impl Atom {
    /// The variable, unless this is a literal.
    pub fn var(self) -> Option<Var> {
        match self {
            Atom::Var(var) => Some(var),
            Atom::Literal(_) => None,
        }
    }

    /// The constant, unless this is a variable.
    pub fn literal(self) -> Option<Scalar> {
        match self {
            Atom::Var(_) => None,
            Atom::Literal(scalar) => Some(scalar),
        }
    }
}

impl From<Var> for Atom {
    fn from(var: Var) -> Self {
        Atom::Var(var)
    }
}

impl From<Scalar> for Atom {
    fn from(scalar: Scalar) -> Self {
        Atom::Literal(scalar)
    }
}

/// The line of the user's program that an equation came from.
///
/// All sources compare equal, so that graphs compare and hash by structure alone.
#[derive(Clone, Copy, Debug)]
pub struct Source(&'static Location<'static>);

impl Source {
    /// The nearest caller that is not itself `#[track_caller]`.
    #[track_caller]
    pub const fn caller() -> Self {
        Self(Location::caller())
    }
}

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One application of a primitive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Equation {
    /// The operation, with its parameters.
    pub primitive: Primitive,
    /// The operands.
    pub inputs: Atoms,
    /// The variables that this equation defines.
    pub outputs: SmallVec<[Var; 2]>,
    /// Where the user wrote it.
    pub source: Source,
}

/// A function from arrays to arrays, as a list of equations in order of execution.
///
/// Graphs are made by a [`Builder`](crate::Builder), and print in the style of a jaxpr.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub(crate) types: Vec<Type>,
    pub(crate) inputs: Vec<Var>,
    pub(crate) captures: usize,
    pub(crate) equations: Vec<Equation>,
    pub(crate) outputs: Vec<Atom>,
    /// How many levels of graphs are nested in it.
    pub(crate) depth: usize,
    pub(crate) has_effects: bool,
}

impl Graph {
    /// The inputs: first the arrays that the closure captured, then its arguments.
    pub fn inputs(&self) -> &[Var] {
        &self.inputs
    }

    /// How many leading inputs are captured arrays.
    pub fn captures(&self) -> usize {
        self.captures
    }

    /// The equations, each after those that define its operands.
    pub fn equations(&self) -> &[Equation] {
        &self.equations
    }

    /// The results.
    pub fn outputs(&self) -> &[Atom] {
        &self.outputs
    }

    /// The type of a variable of this graph, or of a literal.
    pub fn type_of(&self, atom: impl Into<Atom>) -> Type {
        match atom.into() {
            Atom::Var(var) => self[var].clone(),
            Atom::Literal(scalar) => Type::scalar(scalar.dtype()),
        }
    }

    /// The type of each input.
    pub fn input_types(&self) -> Vec<Type> {
        self.inputs.iter().map(|&var| self.type_of(var)).collect()
    }

    /// The type of each result.
    pub fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|&atom| self.type_of(atom)).collect()
    }

    /// The equation that defines `x`, unless that is an input or a literal.
    pub fn definition(&self, x: Atom) -> Option<&Equation> {
        // Variables are numbered in order of definition, but an equation may define none.
        let (var, mut rest) = (x.var()?, &self.equations[..]);
        while !rest.is_empty() {
            let (earlier, later) = rest.split_at(rest.len() / 2);
            rest = match later.iter().position(|equation| !equation.outputs.is_empty()) {
                Some(at) if later[at].outputs.contains(&var) => return Some(&later[at]),
                Some(at) if later[at].outputs[0] < var => &later[at + 1..],
                _ => earlier,
            };
        }
        None
    }

    /// The first equation that passes `test`, searching inside nested graphs too.
    pub fn find(&self, test: &impl Fn(&Equation) -> bool) -> Option<&Equation> {
        self.equations.iter().find_map(|equation| match test(equation) {
            true => Some(equation),
            false => equation.primitive.graphs().into_iter().find_map(|graph| graph.find(test)),
        })
    }
}

impl Index<Var> for Graph {
    type Output = Type;

    fn index(&self, var: Var) -> &Type {
        &self.types[var.0 as usize]
    }
}

/// A table with an entry for each variable of one graph.
#[derive(Clone, Debug)]
pub struct VarMap<T>(Vec<T>);

impl<T: Clone> VarMap<T> {
    /// The table that holds `value` for every variable of `graph`.
    pub fn new(graph: &Graph, value: T) -> Self {
        Self(vec![value; graph.types.len()])
    }
}

impl<T: Clone> VarMap<Option<T>> {
    /// Gives each of `vars` its value.
    pub fn define(&mut self, vars: &[Var], values: impl IntoIterator<Item = T>) {
        for (&var, value) in vars.iter().zip(values) {
            self[var] = Some(value);
        }
    }

    /// The values of `atoms`, with `literal` giving those of constants.
    pub fn read<C: FromIterator<T>>(&self, atoms: &[Atom], literal: impl Fn(Scalar) -> T) -> C {
        let read = |atom: &Atom| match *atom {
            Atom::Var(var) => self[var].clone().expect("variables are defined before use"),
            Atom::Literal(scalar) => literal(scalar),
        };
        atoms.iter().map(read).collect()
    }
}

impl<T> Index<Var> for VarMap<T> {
    type Output = T;

    fn index(&self, var: Var) -> &T {
        &self.0[var.0 as usize]
    }
}

impl<T> IndexMut<Var> for VarMap<T> {
    fn index_mut(&mut self, var: Var) -> &mut T {
        &mut self.0[var.0 as usize]
    }
}
