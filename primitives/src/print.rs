//! Prints graphs in the style of a jaxpr.

use std::fmt::{self, Display, Formatter, Write};

use crate::{Atom, Equation, Graph, Primitive, Var, VarMap};

/// Displays a list as Python writes a tuple: `()`, `(0,)`, `(0, 1)`.
pub struct Tuple<'a, T>(pub &'a [T]);

impl<T: Display> Display for Tuple<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
    }
}

/// Names variables `a`, `b`, ... in order of definition, across nested graphs.
struct Printer<'a> {
    out: &'a mut dyn Write,
    named: usize,
}

type Names = VarMap<String>;

impl Printer<'_> {
    fn graph(&mut self, graph: &Graph, indent: usize) -> fmt::Result {
        let mut names = Names::new(graph, String::new());
        let (captures, arguments) = graph.inputs.split_at(graph.captures);
        let captures = self.binders(graph, captures, &mut names);
        let arguments = self.binders(graph, arguments, &mut names);
        write!(self.out, "{{ lambda {captures}; {arguments}. let")?;
        for equation in &graph.equations {
            self.new_line(indent + 4)?;
            self.equation(graph, equation, &mut names, indent + 4)?;
        }
        self.new_line(indent + 2)?;
        write!(self.out, "in {} }}", Tuple(&operands(&graph.outputs, &names)))
    }

    fn equation(
        &mut self,
        graph: &Graph,
        equation: &Equation,
        names: &mut Names,
        indent: usize,
    ) -> fmt::Result {
        if !equation.outputs.is_empty() {
            let binders = self.binders(graph, &equation.outputs, names);
            write!(self.out, "{binders} = ")?;
        }
        self.primitive(&equation.primitive, indent)?;
        operands(&equation.inputs, names).iter().try_for_each(|name| write!(self.out, " {name}"))
    }

    fn primitive(&mut self, primitive: &Primitive, indent: usize) -> fmt::Result {
        let (parameters, mut graphs) = (primitive.parameters(), primitive.graphs());
        // Its body is only the identity.
        graphs.retain(|_| primitive.name() != "stop_gradient");
        self.out.write_str(primitive.name())?;
        if parameters.is_empty() && graphs.is_empty() {
            return Ok(());
        }
        write!(self.out, "[{parameters}")?;
        for graph in &graphs {
            self.new_line(indent + 2)?;
            self.graph(graph, indent + 2)?;
        }
        if !graphs.is_empty() {
            self.new_line(indent)?;
        }
        self.out.write_char(']')
    }

    fn binders(&mut self, graph: &Graph, vars: &[Var], names: &mut Names) -> String {
        let mut binder = |&var: &Var| {
            names[var] = letters(self.named);
            self.named += 1;
            format!("{}:{}", names[var], graph[var])
        };
        vars.iter().map(&mut binder).collect::<Vec<_>>().join(" ")
    }

    fn new_line(&mut self, indent: usize) -> fmt::Result {
        write!(self.out, "\n{:indent$}", "")
    }
}

fn operands(atoms: &[Atom], names: &Names) -> Vec<String> {
    let name = |atom: &Atom| match *atom {
        Atom::Var(var) => names[var].clone(),
        Atom::Literal(scalar) => format!("{scalar:?}[]"),
    };
    atoms.iter().map(name).collect()
}

/// `a` to `z`, then `ba`, `bb`, ...
fn letters(number: usize) -> String {
    let mut name = if number < 26 { String::new() } else { letters(number / 26) };
    name.push((b'a' + (number % 26) as u8) as char);
    name
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer { out: f, named: 0 }.graph(self, 0)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for Primitive {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer { out: f, named: 0 }.primitive(self, 0)
    }
}
