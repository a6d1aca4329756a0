//! Rearranges a shader's loads and stores into the forms that GPUs run fastest.
//!
//! Stores move down past arithmetic and loads, which leaves one straight run of code whose loads a
//! compiler can issue together. Addresses that differ by a constant share their index. Accesses to
//! one aligned group of four elements become one access to a vector.

use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use super::sums::{Sums, Terms};
use crate::code::{Address, Code, Memory, Op, Statement, Value};

const LANES: usize = 4;

/// `inputs` is the number of buffers that are only read.
pub(super) fn rearrange(code: &mut Code, inputs: usize) {
    let mut pass = Pass { sums: Sums::of(code), inputs, values: code.values };
    code.body = pass.block(take(&mut code.body), FxHashMap::default());
    code.values = pass.values;
    remove_unused(&mut code.body, &mut FxHashSet::default());
}

struct Pass {
    sums: Sums,
    inputs: usize,
    values: usize,
}

/// An aligned group of elements: their memory, and the variable and constant parts of its number.
type Group = (Memory, Terms, i32);

/// For each sum of variables, an index that is in scope and the constant that it adds to them.
type Indices = FxHashMap<Terms, (Value, i32)>;

impl Pass {
    fn is_input(&self, address: &Address) -> bool {
        matches!(address.memory, Memory::Buffer(buffer) if buffer < self.inputs)
    }

    fn vector_like(&mut self, value: Value) -> Value {
        self.values += 1;
        Value { id: self.values as u32 - 1, lanes: LANES, ..value }
    }

    /// The group of the one element that is accessed, and its lane there, if those are known.
    fn group(&self, address: &Address, value: Value) -> Option<(Group, usize)> {
        let sum = self.sums.get(address.index);
        let constant = sum.constant.wrapping_add(address.offset as i32);
        let is_known = value.lanes == 1 && self.sums.is_multiple(&sum.terms, LANES);
        is_known.then_some(((address.memory, sum.terms, constant >> 2), constant as usize % LANES))
    }

    fn block(&mut self, statements: Vec<Statement>, mut indices: Indices) -> Vec<Statement> {
        let statements = self.merge_loads(self.sink_stores(statements));
        let mut statements = self.merge_stores(statements);
        for statement in &mut statements {
            match statement {
                Statement::Let(_, Op::Load(address)) | Statement::Store(address, _) => {
                    let sum = self.sums.get(address.index);
                    let known = *indices.entry(sum.terms).or_insert((address.index, sum.constant));
                    address.index = known.0;
                    address.offset += i64::from(sum.constant.wrapping_sub(known.1));
                }
                Statement::Loop(repeat) => {
                    repeat.body = self.block(take(&mut repeat.body), indices.clone())
                }
                Statement::If(_, body) => *body = self.block(take(body), indices.clone()),
                _ => {}
            }
        }
        statements
    }

    /// Stores keep their order, and pass nothing that could see them.
    fn sink_stores(&self, statements: Vec<Statement>) -> Vec<Statement> {
        let is_store = |statement: &Statement| matches!(statement, Statement::Store(..));
        let (mut ordered, mut stores) = (Vec::new(), Vec::new());
        for statement in statements {
            match statement {
                Statement::If(condition, body) if body.iter().all(is_store) => {
                    match stores.last_mut() {
                        Some(Statement::If(same, earlier)) if *same == condition => {
                            earlier.extend(body)
                        }
                        _ => stores.push(Statement::If(condition, body)),
                    }
                }
                Statement::Store(..) => stores.push(statement),
                Statement::Let(_, ref op) if !matches!(op, Op::Load(x) if !self.is_input(x)) => {
                    ordered.push(statement)
                }
                _ => ordered.extend(stores.drain(..).chain([statement])),
            }
        }
        ordered.extend(stores);
        ordered
    }

    /// Memory is padded to whole vectors, so two loads from a group are enough to load all of it.
    fn merge_loads(&mut self, statements: Vec<Statement>) -> Vec<Statement> {
        // Workgroup memory may change at any statement that is not a `let`.
        let mut stretch = 0;
        let place = |statement: &Statement| {
            stretch += usize::from(!matches!(statement, Statement::Let(..)));
            let Statement::Let(value, Op::Load(address)) = statement else { return None };
            let (group, lane) = self.group(address, *value)?;
            match address.memory {
                Memory::Local(_) => Some(((group, stretch), lane)),
                Memory::Buffer(_) => self.is_input(address).then_some(((group, 0), lane)),
            }
        };
        let places: Vec<_> = statements.iter().map(place).collect();
        let mut lanes = FxHashMap::<_, u8>::default();
        places.iter().flatten().for_each(|(key, lane)| *lanes.entry(key).or_default() |= 1 << lane);

        let (mut merged, mut vectors) = (Vec::new(), FxHashMap::default());
        for (statement, place) in statements.into_iter().zip(&places) {
            let place = place.as_ref().filter(|(key, _)| lanes[key].count_ones() > 1);
            let (&Statement::Let(value, Op::Load(address)), Some((key, lane))) =
                (&statement, place)
            else {
                merged.push(statement);
                continue;
            };
            let vector = *vectors.entry(key).or_insert_with(|| {
                let (vector, offset) = (self.vector_like(value), address.offset - *lane as i64);
                merged.push(Statement::Let(vector, Op::Load(Address { offset, ..address })));
                vector
            });
            merged.push(Statement::Let(value, Op::Lane(vector, *lane)));
        }
        merged
    }

    fn merge_stores(&mut self, statements: Vec<Statement>) -> Vec<Statement> {
        let (mut merged, mut run) = (Vec::new(), Vec::new());
        for statement in statements {
            if let Statement::Store(address, value) = statement {
                run.push((address, value));
            } else {
                merged.extend(self.merge_run(&take(&mut run)).into_iter().chain([statement]));
            }
        }
        merged.extend(self.merge_run(&run));
        merged
    }

    /// Merging changes the order of stores, so all to one memory must be known to differ.
    fn merge_run(&mut self, run: &[(Address, Value)]) -> Vec<Statement> {
        let places: Vec<_> = run.iter().map(|(address, x)| self.group(address, *x)).collect();
        let mut groups = FxHashMap::<&Group, [Option<Value>; LANES]>::default();
        let (mut variables, mut may_meet) = (FxHashMap::default(), FxHashSet::default());
        for ((address, value), place) in run.iter().zip(&places) {
            let is_apart = place.as_ref().is_some_and(|(group, lane)| {
                *variables.entry(address.memory).or_insert(&group.1) == &group.1
                    && groups.entry(group).or_default()[*lane].replace(*value).is_none()
            });
            may_meet.extend((!is_apart).then_some(address.memory));
        }
        let mut merged = Vec::new();
        for (&(address, value), place) in run.iter().zip(&places) {
            let place = place.as_ref().filter(|_| !may_meet.contains(&address.memory));
            let whole = place.and_then(|(group, lane)| {
                Some((groups[group].into_iter().collect::<Option<Vec<Value>>>()?, *lane))
            });
            match whole {
                None => merged.push(Statement::Store(address, value)),
                Some((lanes, 0)) => {
                    let vector = self.vector_like(value);
                    merged.push(Statement::Let(vector, Op::Pack(lanes)));
                    merged.push(Statement::Store(address, vector));
                }
                Some(_) => {}
            }
        }
        merged
    }
}

/// Removes the values that nothing needs, given those that later statements use.
fn remove_unused(statements: &mut Vec<Statement>, used: &mut FxHashSet<Value>) {
    statements.reverse();
    statements.retain_mut(|statement| {
        match statement {
            Statement::Let(value, _) if !used.contains(value) => return false,
            Statement::Let(_, op) => match op {
                Op::Constant(_) | Op::Input(_) => {}
                Op::Splat(x) | Op::Lane(x, _) | Op::Any(x) | Op::Shuffle(x, _) => used.extend([*x]),
                Op::Load(address) => used.extend([address.index]),
                Op::Pack(operands) => used.extend(&operands[..]),
                Op::Apply(_, operands) => used.extend(&operands[..]),
                Op::MulAdd(operands) => used.extend(&operands[..]),
            },
            Statement::Store(address, value) => used.extend([address.index, *value]),
            Statement::Loop(repeat) => {
                used.extend(repeat.carried.iter().flat_map(|x| [x.initial, x.next]));
                used.extend([repeat.enter, repeat.again]);
                remove_unused(&mut repeat.body, used);
            }
            Statement::If(condition, body) => {
                used.insert(*condition);
                remove_unused(body, used);
            }
            Statement::Increment(address) | Statement::Prefetch(address) => {
                used.extend([address.index])
            }
            Statement::Barrier => {}
        }
        true
    });
    statements.reverse();
}
