//! Graphs in Graphviz's DOT language.

use traxis_primitives::{Atom, Graph, Var, VarMap};

/// `graph` as text for Graphviz: a node for each input, equation and result, with each edge
/// labelled by its type. A nested graph is a cluster, joined to its equation by a dashed line.
pub fn to_dot(graph: &Graph) -> String {
    let mut drawing = Drawing { text: "digraph {\nnode [shape=box]\n".into(), nodes: 0 };
    drawing.graph(graph);
    drawing.text + "}"
}

struct Drawing {
    text: String,
    nodes: usize,
}

impl Drawing {
    fn node(&mut self, label: &str, shape: &str) -> usize {
        let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        self.nodes += 1;
        self.text += &format!("n{} [label=\"{label}\" shape={shape}]\n", self.nodes);
        self.nodes
    }

    fn edges(&mut self, graph: &Graph, nodes: &VarMap<usize>, operands: &[Atom], to: usize) {
        for &operand in operands {
            let from = match operand {
                Atom::Var(var) => nodes[var],
                Atom::Literal(scalar) => self.node(&scalar.to_string(), "plain"),
            };
            self.text += &format!("n{from} -> n{to} [label=\"{}\"]\n", graph.type_of(operand));
        }
    }

    /// Draws `graph`, and gives the node of its results.
    fn graph(&mut self, graph: &Graph) -> usize {
        let mut nodes = VarMap::new(graph, 0);
        for (index, &var) in graph.inputs().iter().enumerate() {
            nodes[var] = self.node(&format!("input {index}"), "ellipse");
        }
        for equation in graph.equations() {
            let printed = equation.primitive.to_string();
            let label = printed.split_once('\n').map(|(head, _)| format!("{head}]"));
            let node = self.node(&label.unwrap_or(printed), "box");
            self.edges(graph, &nodes, &equation.inputs, node);
            equation.outputs.iter().for_each(|&var: &Var| nodes[var] = node);
            for nested in equation.primitive.graphs() {
                self.text += &format!("subgraph cluster_{} {{\n", self.nodes);
                let results = self.graph(nested);
                self.text += &format!("}}\nn{results} -> n{node} [style=dashed]\n");
            }
        }
        let results = self.node("results", "ellipse");
        self.edges(graph, &nodes, graph.outputs(), results);
        results
    }
}
