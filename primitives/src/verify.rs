//! Checks the invariants of a graph:
//!
//! - every variable is defined once, as an input or by an equation;
//! - every operand and result is defined before its use;
//! - every equation's results have the types that its type rule gives;
//! - the same holds of every nested graph.
//!
//! Builds with debug assertions verify each graph that a pass finishes.

use anyhow::{Context, Result, ensure};

use crate::{Atom, Graph, Types, Var, VarMap};

impl Graph {
    /// Checks that the graph is well formed and well typed.
    pub fn verify(&self) -> Result<()> {
        self.verify_outermost()?;
        self.equations.iter().flat_map(|it| it.primitive.graphs()).try_for_each(Graph::verify)
    }

    /// The same but for nested graphs, which were finished before it.
    pub(crate) fn verify_outermost(&self) -> Result<()> {
        let mut defined = VarMap::new(self, false);
        self.define(&mut defined, &self.inputs)?;
        for (index, equation) in self.equations.iter().enumerate() {
            let mut check = || {
                self.check_defined(&defined, &equation.inputs)?;
                self.define(&mut defined, &equation.outputs)?;
                let operands: Types = equation.inputs.iter().map(|&x| self.type_of(x)).collect();
                let expected = equation.primitive.output_types(&operands)?;
                let actual: Types = equation.outputs.iter().map(|&x| self.type_of(x)).collect();
                ensure!(actual == expected, "its results are {actual:?}, not {expected:?}");
                Ok(())
            };
            check().with_context(|| format!("equation {index} ({})", equation.primitive.name()))?;
        }
        self.check_defined(&defined, &self.outputs)
    }

    fn define(&self, defined: &mut VarMap<bool>, vars: &[Var]) -> Result<()> {
        for &var in vars {
            ensure!(!std::mem::replace(&mut defined[var], true), "{var:?} is defined twice");
        }
        Ok(())
    }

    fn check_defined(&self, defined: &VarMap<bool>, atoms: &[Atom]) -> Result<()> {
        for var in atoms.iter().filter_map(|atom| atom.var()) {
            let known = (var.0 as usize) < self.types.len() && defined[var];
            ensure!(known, "{var:?} is used before it is defined");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::UnaryOp;
    use crate::{Builder, DType, Graph, Source, Type};

    fn problem(damage: impl FnOnce(&mut Graph)) -> String {
        let mut builder = Builder::new(Source::caller());
        let x = builder.input(Type::new(DType::F32, &[3]));
        let y = builder.unary(UnaryOp::Neg, x).unwrap();
        let z = builder.unary(UnaryOp::Abs, y).unwrap();
        let mut graph = builder.finish([z]);
        damage(&mut graph);
        format!("{:#}", graph.verify().unwrap_err())
    }

    #[test]
    fn each_broken_invariant_is_reported() {
        assert!(problem(|graph| graph.equations.swap(0, 1)).contains("before it is defined"));
        assert!(problem(|graph| graph.inputs.push(graph.inputs[0])).contains("defined twice"));
        assert!(problem(|graph| graph.types[2].shape[0] = 4).contains("[f32[4]], not [f32[3]]"));
    }
}
