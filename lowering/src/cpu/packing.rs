//! Recognises the registers that need not be put together lane by lane.

use smallvec::SmallVec;
use traxis_primitives::Scalar;

use crate::code::{Op, Value};

pub(super) enum Packing {
    Constants(Vec<Scalar>),
    /// The lanes of one vector, from a multiple of their number.
    Run(Value, usize),
    /// A lane of a vector of 32-bit numbers for each. Every four take the same places in their
    /// vectors' groups of four.
    Shuffle(SmallVec<[(Value, usize); 8]>),
    Other,
}

impl Packing {
    /// What these scalars, which fill one register, come from.
    pub fn of<'a>(lanes: &[Value], definition: impl Fn(Value) -> Option<&'a Op>) -> Self {
        let constant = |&x: &Value| match definition(x)? {
            &Op::Constant(scalar) => Some(scalar),
            _ => None,
        };
        let source = |&x: &Value| match definition(x)? {
            &Op::Lane(vector, lane) => Some((vector, lane)),
            _ => None,
        };
        let Some(sources) = lanes.iter().map(source).collect::<Option<SmallVec<[_; 8]>>>() else {
            let constants = lanes.iter().map(constant).collect::<Option<_>>();
            return constants.map_or(Self::Other, Self::Constants);
        };
        let (vector, first) = sources[0];
        let is_run = (first..).zip(&sources).all(|(lane, &x)| x == (vector, lane));
        let is_alike = |at: usize| sources[at].1 % 4 == sources[at % 4].1 % 4;
        if is_run && first % lanes.len() == 0 {
            Self::Run(vector, first)
        } else if vector.dtype.size() <= 4 && (0..lanes.len()).all(is_alike) {
            Self::Shuffle(sources)
        } else {
            Self::Other
        }
    }
}

/// Four 32-bit words out of the eight of two registers, as one instruction can take them.
pub(super) type Words = [u8; 4];

pub(super) const LOW_WORDS: Words = [0, 4, 1, 5];
pub(super) const HIGH_WORDS: Words = [2, 6, 3, 7];

/// The register with word `places[n]` of `registers[n]` as its word `n`. Each `shuffle` interleaves
/// two registers, or takes two words of the first and then two of the second.
pub(super) fn gather<R: Copy + PartialEq>(
    [a, b, c, d]: [R; 4],
    places: [usize; 4],
    mut shuffle: impl FnMut([R; 2], Words) -> R,
) -> R {
    let [i, j, k, l] = places.map(|place| (place % 4) as u8);
    let interleaved = [LOW_WORDS, HIGH_WORDS][usize::from(i / 2)];
    if a == b && c == d {
        shuffle([a, c], [i, j, 4 + k, 4 + l])
    } else if a == c && b == d && [i, 4 + j, k, 4 + l] == interleaved {
        shuffle([a, b], interleaved)
    } else if [j, k, l] == [i; 3] {
        // A column. It shares its first step with its neighbour.
        let (halves, pair) = ([[a, b], [c, d]].map(|x| shuffle(x, interleaved)), i % 2 * 2);
        shuffle(halves, [pair, pair + 1, pair + 4, pair + 5])
    } else {
        let halves = [shuffle([a, b], [i, i, 4 + j, 4 + j]), shuffle([c, d], [k, k, 4 + l, 4 + l])];
        shuffle(halves, [0, 2, 4, 6])
    }
}
