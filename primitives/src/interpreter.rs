//! The reference interpreter, which defines what every graph means.
//!
//! It runs the lanes of enclosing maps side by side, one equation at a time, so that collectives
//! have a direct meaning that owes nothing to the batching rules.

use anyhow::{Result, bail, ensure};

use crate::{
    Graph, NamedAxis, Primitive, Scalar, Shape, Tensor, Type, VarMap, check_room, unravel,
};

/// Runs a graph that has no free axis names.
pub fn interpret(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(interpret_lanes(graph, &[], vec![inputs.to_vec()])?.remove(0))
}

/// Runs `graph` once for each lane of the maps `axes`. Inputs and results are listed by lane, in
/// row-major order of `axes`.
pub fn interpret_lanes(
    graph: &Graph,
    axes: &[NamedAxis],
    inputs: Vec<Vec<Tensor>>,
) -> Result<Vec<Vec<Tensor>>> {
    let sizes: Shape = axes.iter().map(|axis| axis.size).collect();
    ensure!(inputs.len() == sizes.iter().product(), "expected one list of inputs for each lane");
    let coordinates = (0..inputs.len()).map(|lane| unravel(lane, &sizes)).collect();
    Lanes { axes: axes.to_vec(), coordinates }.run(graph, inputs)
}

/// A list of values for each running lane.
pub(crate) type PerLane = Vec<Vec<Tensor>>;

/// The lanes that are running, by their coordinates along the enclosing maps.
pub(crate) struct Lanes {
    axes: Vec<NamedAxis>,
    /// In increasing order.
    coordinates: Vec<Shape>,
}

impl Lanes {
    pub(crate) fn count(&self) -> usize {
        self.coordinates.len()
    }

    fn depth_of(&self, axis: &NamedAxis) -> Result<usize> {
        match self.axes.iter().rposition(|bound| bound == axis) {
            Some(depth) => Ok(depth),
            None => bail!("no map binds the axis {axis}"),
        }
    }

    /// The row-major index of `lane` along `axes`.
    pub(crate) fn index(&self, lane: usize, axes: &[NamedAxis]) -> Result<usize> {
        axes.iter().try_fold(0, |index, axis| {
            Ok(index * axis.size + self.coordinates[lane][self.depth_of(axis)?])
        })
    }

    /// The lanes that differ from `lane` only along `axes`, in row-major order of `axes`.
    pub(crate) fn peers(&self, lane: usize, axes: &[NamedAxis]) -> Result<Vec<usize>> {
        let sizes: Shape = axes.iter().map(|axis| axis.size).collect();
        let peer = |flat| {
            let mut coordinates = self.coordinates[lane].clone();
            for (axis, coordinate) in axes.iter().zip(unravel(flat, &sizes)) {
                coordinates[self.depth_of(axis)?] = coordinate;
            }
            match self.coordinates.binary_search(&coordinates) {
                Ok(peer) => Ok(peer),
                Err(_) => bail!("a collective runs in only some lanes of its axis"),
            }
        };
        (0..sizes.iter().product()).map(peer).collect()
    }

    /// Results for each lane, computed once for each group of peers along `axes`.
    pub(crate) fn share_all(
        &self,
        axes: &[NamedAxis],
        combine: impl Fn(&[usize]) -> Vec<Tensor>,
    ) -> Result<PerLane> {
        let mut results = vec![None; self.count()];
        for lane in 0..self.count() {
            if results[lane].is_none() {
                let peers = self.peers(lane, axes)?;
                let shared = combine(&peers);
                peers.into_iter().for_each(|peer| results[peer] = Some(shared.clone()));
            }
        }
        Ok(results.into_iter().flatten().collect())
    }

    /// [`Self::share_all`] for one operand and one result.
    pub(crate) fn share(
        &self,
        axes: &[NamedAxis],
        operands: &PerLane,
        combine: impl Fn(&[Tensor]) -> Tensor,
    ) -> Result<PerLane> {
        self.share_all(axes, |peers| {
            vec![combine(&peers.iter().map(|&peer| operands[peer][0].clone()).collect::<Vec<_>>())]
        })
    }

    /// Only the lanes at `positions`, which are in increasing order.
    pub(crate) fn subset(&self, positions: &[usize]) -> Lanes {
        Lanes {
            axes: self.axes.clone(),
            coordinates: positions.iter().map(|&lane| self.coordinates[lane].clone()).collect(),
        }
    }

    /// Runs `each` on the lanes of an equation that has `shape` of them within every one of these.
    pub(crate) fn divided(
        &self,
        shape: &[usize],
        operands: &PerLane,
        types: &[Type],
        each: impl FnOnce(&Lanes, PerLane) -> Result<PerLane>,
    ) -> Result<PerLane> {
        if shape.is_empty() {
            return each(self, operands.clone());
        }
        let count = shape.iter().product();
        let own =
            |all: &[Tensor], lane| all.iter().map(|x| x.lane(&unravel(lane, shape))).collect();
        let inputs =
            operands.iter().flat_map(|all| (0..count).map(|lane| own(all, lane))).collect();
        let results = each(&self.nest(&NamedAxis::new("", count)), inputs)?;
        let join = |outer: usize| {
            let parts = |output: usize| {
                results[outer * count..][..count]
                    .iter()
                    .flat_map(move |x| x[output].elements().iter().copied())
            };
            types.iter().enumerate().map(|(output, ty)| Tensor::new(ty, parts(output))).collect()
        };
        Ok((0..self.count()).map(join).collect())
    }

    /// These lanes, each divided into the members of `axis`.
    pub(crate) fn nest(&self, axis: &NamedAxis) -> Lanes {
        let divide = |outer: &Shape| {
            let outer = outer.clone();
            (0..axis.size).map(move |member| outer.iter().copied().chain([member]).collect())
        };
        Lanes {
            axes: self.axes.iter().chain([axis]).cloned().collect(),
            coordinates: self.coordinates.iter().flat_map(divide).collect(),
        }
    }

    pub(crate) fn run(&self, graph: &Graph, inputs: PerLane) -> Result<PerLane> {
        if self.count() == 0 {
            return Ok(Vec::new());
        }
        let mut last_use = VarMap::new(graph, 0);
        let uses = graph.equations.iter().map(|equation| &equation.inputs[..]);
        for (step, atoms) in uses.chain([&graph.outputs[..]]).enumerate() {
            atoms.iter().filter_map(|atom| atom.var()).for_each(|var| last_use[var] = step);
        }

        let mut lanes = vec![VarMap::new(graph, None); self.count()];
        for (values, inputs) in lanes.iter_mut().zip(inputs) {
            values.define(&graph.inputs, inputs);
        }
        for (step, equation) in graph.equations.iter().enumerate() {
            let operands = lanes.iter().map(|lane| lane.read(&equation.inputs, Tensor::from));
            let types: Vec<Type> = equation.outputs.iter().map(|&var| graph.type_of(var)).collect();
            // A rule may copy its operands, and its results once more.
            let read = equation.inputs.iter().map(|&x| graph.type_of(x).size());
            let size = read.chain(types.iter().map(Type::size)).fold(0, usize::saturating_add);
            check_room::<[Scalar; 2]>(size.saturating_mul(self.count()))?;
            let results = self.apply(&equation.primitive, operands.collect(), &types)?;
            for (values, results) in lanes.iter_mut().zip(results) {
                values.define(&equation.outputs, results);
                let used = equation.inputs.iter().filter_map(|atom| atom.var());
                used.filter(|&var| last_use[var] == step).for_each(|var| values[var] = None);
            }
        }
        Ok(lanes.iter().map(|values| values.read(&graph.outputs, Tensor::from)).collect())
    }

    fn apply(&self, primitive: &Primitive, operands: PerLane, types: &[Type]) -> Result<PerLane> {
        let each = |f: &dyn Fn(&[Tensor]) -> Tensor| operands.iter().map(|x| vec![f(x)]).collect();
        Ok(match primitive {
            Primitive::Elementwise(op) => each(&|x| op.evaluate(x, &types[0])),
            Primitive::Movement(op) => each(&|x| op.evaluate(&x[0])),
            Primitive::Iota { ty, axis } => each(&|_| {
                Tensor::from_fn(ty, |index| Scalar::integer(ty.dtype, index[*axis] as i128))
            }),
            Primitive::Reduce(op) => op.evaluate(self, &operands, &types[0])?,
            Primitive::Dot(op) => op.evaluate(self, &operands, &types[0])?,
            Primitive::Order(op) => operands.iter().map(|x| op.evaluate(x, types)).collect(),
            Primitive::Collective(op) => op.evaluate(self, &operands, &types[0])?,
            Primitive::Constant(tensor) => each(&|_| tensor.clone()),
            Primitive::Assemble(op) => each(&|x| op.evaluate(x, &types[0])),
            Primitive::Gather(op) => each(&|x| op.evaluate(x, &types[0])),
            Primitive::Scatter(op) => each(&|x| op.evaluate(x, &types[0])),
            Primitive::Fold(op) => op.evaluate(self, &operands, types)?,
            Primitive::Cumulative(op) => each(&|x| op.evaluate(&x[0])),
            Primitive::Cond(op) => op.evaluate(self, &operands, types)?,
            Primitive::While(op) => op.evaluate(self, &operands, types)?,
            Primitive::Scan(op) => op.evaluate(self, &operands, types)?,
            Primitive::Print(op) => op.evaluate(self, &operands)?,
            Primitive::Custom(op) => self.run(&op.body, operands)?,
            Primitive::Pmap(op) => op.evaluate(self, &operands, types)?,
        })
    }
}
