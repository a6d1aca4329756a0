//! Type promotion and broadcasting: how operands that differ come to agree.
//!
//! The rules are JAX's with 32-bit defaults. A weak value takes the type of what it meets, if that
//! is of its kind or a higher one (bool, then integer, then float).

use std::iter::repeat_n;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use traxis_primitives::ops::{Elementwise, Movement};
use traxis_primitives::{DType, Graph, Kind, Primitive, Scalar, Shape, Tuple, Var};

use super::apply;
use crate::array::{Array, default_dtype};
use crate::trace::Arrays;
use crate::tree::Flat;

fn rank(dtype: DType) -> u8 {
    match dtype.kind() {
        Kind::Bool => 0,
        Kind::Signed | Kind::Unsigned => 1,
        Kind::Float => 2,
    }
}

/// The least type that holds both, for types that are not weak.
fn join(a: DType, b: DType) -> Result<DType> {
    let wider = if a.size() >= b.size() { a } else { b };
    Ok(match (a.kind(), b.kind()) {
        _ if a == b => a,
        _ if rank(a) != rank(b) => std::cmp::max_by_key(a, b, |&dtype| rank(dtype)),
        (Kind::Float, _) if a.size() == b.size() => DType::F32,
        (one, other) if one == other => wider,
        _ => match if a.is_signed() { (a, b) } else { (b, a) } {
            (signed, unsigned) if signed.size() > unsigned.size() => signed,
            (_, DType::U8) => DType::I16,
            (_, DType::U16) => DType::I32,
            _ => bail!("{a} and {b} have no common type; convert one with `astype`"),
        },
    })
}

/// The type that `operands` promote to, and whether it is weak.
pub(crate) fn common_dtype(operands: &[Array]) -> Result<(DType, bool)> {
    let types = operands.iter().map(|x| x.held().map(|(dtype, _)| (dtype, x.weak)));
    promoted(&types.collect::<Result<SmallVec<[_; 4]>, _>>()?)
}

/// [`common_dtype`] for values of these types, each weak or not.
pub(crate) fn promoted(types: &[(DType, bool)]) -> Result<(DType, bool)> {
    let (mut strong, mut weak) = (DType::Bool, DType::Bool);
    for &(dtype, is_weak) in types {
        if is_weak {
            weak = join(weak, default_dtype(dtype))?
        } else {
            strong = join(strong, dtype)?
        }
    }
    Ok(if rank(weak) > rank(strong) { (weak, true) } else { (strong, false) })
}

/// The float type in which maths on `dtype` is done.
pub(crate) fn inexact(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => dtype,
        DType::I64 | DType::U64 => DType::F64,
        _ => DType::F32,
    }
}

/// The element type of operands that need neither promotion nor broadcasting, as most do.
fn agreed_dtype(operands: &[Array]) -> Option<DType> {
    let (dtype, shape) = operands.first()?.held().ok()?;
    let agrees =
        |x: &Array| !x.weak && x.held().is_ok_and(|x| x.0 == dtype && x.1.iter().eq(shape));
    operands.iter().all(agrees).then_some(dtype)
}

/// `operands` in one type: the common one, after `adjust`. Weak scalars alone keep their 64 bits.
pub(super) fn promote(operands: &[Array], adjust: fn(DType) -> DType) -> Result<Arrays> {
    if agreed_dtype(operands).is_some_and(|dtype| adjust(dtype) == dtype) {
        return Ok(operands.into());
    }
    // Checked first, so that an error shows the types as the user wrote them.
    common_shape(operands)?;
    let (dtype, weak) = common_dtype(operands)?;
    let dtype = match adjust(dtype) {
        DType::F32 if operands.iter().all(Array::is_wide) => DType::F64,
        DType::I32 if operands.iter().all(Array::is_wide) => {
            let is_huge = |x: &Array| x.held().is_ok_and(|(dtype, _)| dtype == DType::U64);
            if operands.iter().any(is_huge) { DType::U64 } else { DType::I64 }
        }
        dtype => dtype,
    };
    operands.iter().map(|x| Ok(x.converted(dtype)?.with_weak(weak))).collect()
}

/// The shape that NumPy's rules give `operands`.
pub(crate) fn common_shape(operands: &[Array]) -> Result<Shape> {
    let mut common = Shape::new();
    for x in operands {
        let Some(wider) = broadcast_shapes([&common, x.held()?.1]) else {
            let types = Array::types(operands)?;
            bail!(
                "the shapes of {} do not broadcast: from the last axis backwards, extents must \
                 be equal or 1; reshape an operand, or map over it with `vmap`",
                Tuple(&types)
            );
        };
        common = wider;
    }
    Ok(common)
}

/// The shape that NumPy's rules give two shapes, if they broadcast.
pub(crate) fn broadcast_shapes([one, other]: [&[usize]; 2]) -> Option<Shape> {
    let (long, short) = if one.len() >= other.len() { (one, other) } else { (other, one) };
    let mut common = Shape::from_slice(long);
    for (extent, &n) in common.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = n;
        } else if n != 1 && n != *extent {
            return None;
        }
    }
    Some(common)
}

/// Two lists of extents, with 1s before the shorter to make them equally long.
pub(super) fn aligned(lists: [&[usize]; 2]) -> Vec<(usize, usize)> {
    let rank = lists[0].len().max(lists[1].len());
    let [one, other] = lists.map(|list| repeat_n(1, rank - list.len()).chain(list.iter().copied()));
    one.zip(other).collect()
}

/// `op` on operands of the right types, broadcast to one shape. It is weak if its values are.
pub(super) fn broadcasting(op: impl Into<Elementwise>, operands: &[Array]) -> Result<Array> {
    if agreed_dtype(operands).is_some() {
        return apply(op.into(), operands);
    }
    let (op, shape) = (op.into(), common_shape(operands)?);
    let stretch =
        |x: &Array| if x.held()?.1.is_empty() { Ok(x.clone()) } else { x.stretched(&shape) };
    let result = apply(op, &operands.iter().map(stretch).collect::<Result<Arrays>>()?)?;
    let is_weak = operands[operands.len() - 1].weak && result.held()?.0 != DType::Bool;
    Ok(result.with_weak(is_weak))
}

fn check_fits(value: Scalar, dtype: DType) -> Result<()> {
    let overflows =
        value.dtype().is_integer() && dtype.is_integer() && !dtype.holds(value.to_i128());
    ensure!(
        !overflows,
        "{value} does not fit {dtype}; convert to a wider type with `astype` first"
    );
    Ok(())
}

impl Array {
    /// This array as `dtype`, and not weak. A Rust integer that does not fit is an error.
    pub(crate) fn converted(&self, dtype: DType) -> Result<Array> {
        if self.held()?.0 == dtype {
            return Ok(self.clone().with_weak(false));
        }
        self.as_literal().filter(|_| self.weak).map_or(Ok(()), |value| check_fits(value, dtype))?;
        apply(Elementwise::Convert(dtype), std::slice::from_ref(self))
    }

    /// This array held in the type that users see, which all but scalar arithmetic needs.
    pub(crate) fn narrowed(&self) -> Result<Array> {
        let dtype = self.held()?.0;
        Ok(self
            .converted(if self.weak { default_dtype(dtype) } else { dtype })?
            .with_weak(self.weak))
    }

    /// This array of integers in a type with room for arithmetic on indices.
    pub(crate) fn at_least_32_bits(&self) -> Result<Array> {
        if self.held()?.0.size() < 4 { self.converted(DType::I32) } else { Ok(self.clone()) }
    }

    /// `movement` applied to this array.
    pub(crate) fn moved(&self, movement: Movement) -> Result<Array> {
        if movement.is_identity(self.held()?.1) {
            return Ok(self.clone());
        }
        Ok(apply(movement, &[self.narrowed()?])?.with_weak(self.weak))
    }

    /// This array broadcast to `shape`, with the last axes aligned.
    pub(crate) fn stretched(&self, shape: &[usize]) -> Result<Array> {
        let axes = (shape.len().saturating_sub(self.held()?.1.len())..shape.len()).collect();
        self.moved(Movement::Broadcast { shape: shape.into(), axes })
    }
}

impl Flat {
    /// This tree with every leaf [`Array::narrowed`].
    pub(crate) fn narrowed(self) -> Result<Flat> {
        self.try_map(Array::narrowed)
    }
}

/// The integer types that a traced function gives its weak arguments. Checking each call's values
/// against them makes an overflow the same error as it is without tracing.
pub(crate) struct WeakUses(Vec<(usize, DType)>);

impl WeakUses {
    pub fn new(graph: &Graph, arguments: &[Array]) -> Self {
        let inputs = graph.inputs()[graph.captures()..].iter().zip(arguments).enumerate();
        let wide = inputs.filter(|(_, (_, x))| x.is_wide()).map(|(index, (&var, _))| (var, index));
        let wide: FxHashMap<Var, usize> = wide.collect();
        let uses = graph.equations().iter().filter_map(|equation| match equation.primitive {
            Primitive::Elementwise(Elementwise::Convert(dtype)) if dtype.is_integer() => {
                Some((*wide.get(&equation.inputs[0].var()?)?, dtype))
            }
            _ => None,
        });
        Self(uses.collect())
    }

    pub fn check(&self, arguments: &[Array]) -> Result<()> {
        self.0.iter().try_for_each(|&(index, dtype)| {
            arguments[index].as_literal().map_or(Ok(()), |x| check_fits(x, dtype))
        })
    }
}
