//! Index expressions: sums of terms with constant coefficients, so that strides can be read off.
//!
//! An index is always in normal form. Its terms are sorted and distinct, a quotient or remainder
//! remains only where ranges cannot resolve it, and `d * (x / d) + x % d` is `x` again.

use std::fmt;
use std::ops::{Add, Mul};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Axis, AxisSet, NodeId};

/// What an [`Index`] is a weighted sum of. Every term is non-negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Term {
    Axis(Axis),
    /// A computed number from 0 to `max`, which depends on `axes`.
    Value {
        node: NodeId,
        max: i64,
        axes: AxisSet,
    },
    Quotient(Arc<Index>, i64),
    Remainder(Arc<Index>, i64),
}

impl Term {
    fn max(&self) -> i64 {
        match self {
            Term::Axis(axis) => axis.size as i64 - 1,
            Term::Value { max, .. } => *max,
            Term::Quotient(x, divisor) => x.range().1 / divisor,
            Term::Remainder(_, divisor) => divisor - 1,
        }
    }

    pub fn axes(&self) -> AxisSet {
        match self {
            Term::Axis(axis) => AxisSet::of(&[*axis]),
            Term::Value { axes, .. } => *axes,
            Term::Quotient(x, _) | Term::Remainder(x, _) => x.axes(),
        }
    }

    /// The dividend and divisor of a quotient or remainder.
    pub fn division(&self) -> Option<(&Index, i64)> {
        match self {
            Term::Axis(_) | Term::Value { .. } => None,
            Term::Quotient(x, divisor) | Term::Remainder(x, divisor) => Some((x, *divisor)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Index {
    terms: SmallVec<[(Term, i64); 2]>,
    pub constant: i64,
}

/// One index for each axis of an array.
pub(crate) type Indices = Vec<Index>;

impl Index {
    pub fn constant(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }

    fn term(term: Term) -> Self {
        match Term::max(&term) {
            0 => Self::default(),
            _ => Self { terms: smallvec![(term, 1)], constant: 0 },
        }
    }

    /// The number that `node` computes from `axes`, which lies within `0..=max`.
    pub fn value(node: NodeId, max: usize, axes: AxisSet) -> Self {
        Self::term(Term::Value { node, max: max as i64, axes })
    }

    /// The nodes whose values it uses.
    pub fn operands(&self) -> impl Iterator<Item = NodeId> {
        let terms = self.subexpressions().into_iter().flat_map(Index::terms);
        terms.filter_map(
            |(term, _)| if let Term::Value { node, .. } = term { Some(*node) } else { None },
        )
    }

    /// The position of the element at `indices` in memory laid out with `strides`.
    pub fn dot(indices: &[Index], strides: impl IntoIterator<Item = i64>) -> Self {
        indices.iter().zip(strides).fold(Self::default(), |sum, (x, k)| sum + x.clone() * k)
    }

    /// The row-major position of `indices` within `shape`.
    pub fn ravel(indices: &[Index], shape: &[usize]) -> Self {
        let strides = traxis_primitives::row_major_strides(shape);
        Self::dot(indices, strides.iter().map(|&stride| stride as i64))
    }

    /// The row-major position of the point `axes` within the space they span.
    pub fn position(axes: &[Axis]) -> Self {
        axes.iter().fold(Self::default(), |major, &axis| major * axis.size as i64 + axis.into())
    }

    /// The inverse of [`Self::ravel`].
    pub fn unravel(mut self, shape: &[usize]) -> Indices {
        let mut indices = vec![Self::default(); shape.len()];
        let Some(first) = shape.iter().position(|&size| size != 1) else { return indices };
        for axis in (first + 1..shape.len()).rev() {
            (self, indices[axis]) = self.div_rem(shape[axis] as i64);
        }
        indices[first] = self;
        indices
    }

    pub fn terms(&self) -> &[(Term, i64)] {
        &self.terms
    }

    /// The axis that this index is, if it is nothing more.
    pub fn as_axis(&self) -> Option<Axis> {
        match self.terms[..] {
            [(Term::Axis(axis), 1)] if self.constant == 0 => Some(axis),
            _ => None,
        }
    }

    pub fn axes(&self) -> AxisSet {
        self.terms.iter().map(|(term, _)| term.axes()).collect()
    }

    /// How far the index moves with each step of `axis`, or `None` if that varies.
    pub fn stride(&self, axis: Axis) -> Option<i64> {
        let mut moving = self.terms.iter().filter(|(term, _)| term.axes().contains(axis));
        match (moving.next(), moving.next()) {
            (None, _) => Some(0),
            (Some((Term::Axis(_), coefficient)), None) => Some(*coefficient),
            _ => None,
        }
    }

    /// The least and greatest values.
    pub fn range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (term, k)| {
            let reach = k * Term::max(term);
            (low + reach.min(0), high + reach.max(0))
        })
    }

    /// This index and every one nested in it.
    pub fn subexpressions(&self) -> Vec<&Index> {
        let nested = self.terms.iter().filter_map(|(term, _)| term.division());
        nested.flat_map(|(x, _)| x.subexpressions()).chain([self]).collect()
    }

    /// The floored quotient and the remainder.
    pub fn div_rem(&self, divisor: i64) -> (Index, Index) {
        let (mut whole, mut rest) = (Self::default(), Self::constant(self.constant));
        for (term, k) in self.terms.iter().cloned() {
            match k % divisor {
                0 => whole.terms.push((term, k / divisor)),
                _ => rest.terms.push((term, k)),
            }
        }
        whole.constant = rest.range().0.div_euclid(divisor);
        rest.constant -= whole.constant * divisor;
        if rest.range().1 < divisor {
            return (whole, rest);
        }
        let rest = Arc::new(rest);
        let quotient = Self::term(Term::Quotient(rest.clone(), divisor));
        (whole + quotient, Self::term(Term::Remainder(rest, divisor)))
    }

    /// This index with each term that is not a division replaced.
    pub fn substitute(&self, replace: &mut impl FnMut(&Term) -> Index) -> Index {
        self.terms.iter().fold(Self::constant(self.constant), |sum, (term, k)| {
            let value = match term {
                Term::Quotient(x, divisor) => x.substitute(replace).div_rem(*divisor).0,
                Term::Remainder(x, divisor) => x.substitute(replace).div_rem(*divisor).1,
                Term::Axis(_) | Term::Value { .. } => replace(term),
            };
            sum + value * *k
        })
    }

    /// Joins one quotient with its remainder, if there is such a pair.
    fn recombine(mut self) -> Self {
        let pair = self.terms.iter().find_map(|(term, k)| {
            let Term::Remainder(x, divisor) = term else { return None };
            let quotient = (Term::Quotient(x.clone(), *divisor), k * divisor);
            self.terms.contains(&quotient).then(|| (term.clone(), quotient.0, (**x).clone() * *k))
        });
        let Some((remainder, quotient, whole)) = pair else { return self };
        self.terms.retain(|(term, _)| *term != remainder && *term != quotient);
        self + whole
    }
}

impl From<Axis> for Index {
    fn from(axis: Axis) -> Self {
        Self::term(Term::Axis(axis))
    }
}

impl Add for Index {
    type Output = Index;

    fn add(mut self, other: Index) -> Index {
        self.constant += other.constant;
        for (term, k) in other.terms {
            match self.terms.binary_search_by(|(known, _)| known.cmp(&term)) {
                Ok(place) => self.terms[place].1 += k,
                Err(place) => self.terms.insert(place, (term, k)),
            }
        }
        self.terms.retain(|(_, k)| *k != 0);
        self.recombine()
    }
}

impl Mul<i64> for Index {
    type Output = Index;

    fn mul(mut self, factor: i64) -> Index {
        self.constant *= factor;
        self.terms.iter_mut().for_each(|(_, k)| *k *= factor);
        self.terms.retain(|(_, k)| *k != 0);
        self
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms = self.terms.to_vec();
        terms.sort_by_key(|(_, k)| -k.abs());
        let product = |(term, k): &(Term, i64)| {
            let term = match term {
                Term::Axis(axis) => axis.to_string(),
                Term::Value { node, .. } => node.to_string(),
                Term::Quotient(x, divisor) => format!("(({x}) / {divisor})"),
                Term::Remainder(x, divisor) => format!("(({x}) % {divisor})"),
            };
            if *k == 1 { term } else { format!("{k}*{term}") }
        };
        let mut parts: Vec<String> = terms.iter().map(product).collect();
        if self.constant != 0 || parts.is_empty() {
            parts.push(self.constant.to_string());
        }
        f.write_str(&parts.join(" + "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(index: &Index, point: &[i64]) -> i64 {
        let term = |term: &Term| match term {
            Term::Axis(axis) => point[axis.id as usize],
            Term::Value { .. } => unreachable!("the test makes none"),
            Term::Quotient(x, divisor) => value(x, point) / divisor,
            Term::Remainder(x, divisor) => value(x, point) % divisor,
        };
        index.terms.iter().map(|(t, k)| k * term(t)).sum::<i64>() + index.constant
    }

    #[test]
    fn normal_form_keeps_values_and_ranges() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let axes = [0, 1, 2].map(|id| Axis { id, size: rng.usize(1..9) });
            let point = axes.map(|axis| rng.i64(0..axis.size as i64));
            let mut pool: Vec<(Index, i64)> = (0..3).map(|i| (axes[i].into(), point[i])).collect();
            for _ in 0..8 {
                let [(x, a), (y, b)] = [0; 2].map(|_| pool[rng.usize(..pool.len())].clone());
                let (k, c, divisor) = (rng.i64(-6..7), rng.i64(-9..10), rng.i64(1..7));
                let (sum, exact) = (x * k + y + Index::constant(c), a * k + b + c);
                let (quotient, remainder) = sum.div_rem(divisor);
                pool.push((quotient, exact.div_euclid(divisor)));
                pool.push((remainder, exact.rem_euclid(divisor)));
            }
            for (index, exact) in pool {
                assert_eq!(value(&index, &point), exact, "{index} at {point:?}");
                assert!((index.range().0..=index.range().1).contains(&exact), "{index}");
            }
        }
    }

    #[test]
    fn reshaping_there_and_back_leaves_a_plain_stride() {
        let flat = Index::from(Axis { id: 0, size: 120 });
        assert_eq!(Index::ravel(&flat.clone().unravel(&[2, 3, 4, 5]), &[2, 3, 4, 5]), flat);
    }
}
