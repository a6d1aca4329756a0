//! Keys, and the hash that turns a key and a counter into random bits.

use anyhow::{Result, ensure};
use traxis_primitives::{DType, Type};

use super::sample;
use crate::trace::attempt;
use crate::{Array, iota, stack};

/// The two words of a key. Words with a shape stand for that many keys.
#[derive(Clone)]
pub(super) struct Key(pub [Array; 2]);

fn word(value: u32) -> Array {
    Array::literal(value.into())
}

/// The row-major index of each element of an array of this shape.
pub(super) fn counters(shape: &[usize]) -> Result<Array> {
    let size = Type::new(DType::U32, shape).size();
    ensure!(
        DType::U32.holds(size as i128),
        "the shape {shape:?} has more than the {} elements that one key gives; split the key",
        u32::MAX
    );
    iota([size], 0, DType::U32).reshaped(shape)
}

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011), of a key and a block.
pub(crate) fn threefry([first, second]: [Array; 2], [x, y]: [Array; 2]) -> [Array; 2] {
    const ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let schedule = [&first, &second, &(&first ^ &second ^ word(0x1bd1_1bda))];
    let (mut x, mut y) = (x + &first, y + &second);
    for group in 1..=5 {
        for count in ROTATIONS[(group - 1) % 2] {
            x += &y;
            y = ((&y << count) | (&y >> (32 - count))) ^ &x;
        }
        x += schedule[group % 3];
        y += schedule[(group + 1) % 3] + group;
    }
    [x, y]
}

impl Key {
    pub fn of(key: &Array) -> Result<Self> {
        let ty = key.ty()?;
        ensure!(
            ty == Type::new(DType::U32, &[2][..]),
            "a key is u32[2], not {ty}; make one with `random::key`, or `vmap` over several"
        );
        Ok(Self([0, 1].map(|index| key.slice_axis(0, index))))
    }

    /// The keys as users hold them, with their words along a new last axis.
    fn stacked(self) -> Array {
        stack(self.0, -1)
    }

    /// The hash of the block whose low word is `counter`. It serves both as a new key and as
    /// random bits.
    pub fn hashed(&self, counter: &Array) -> Self {
        Self(threefry(self.0.clone(), [word(0), counter.clone()]))
    }

    pub fn split<const N: usize>(&self) -> [Self; N] {
        std::array::from_fn(|index| self.hashed(&word(index as u32)))
    }

    /// A hash for each element of an array of this shape.
    pub fn spread(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.hashed(&counters(shape)?))
    }

    /// This hash as random bits of an unsigned type.
    pub fn bits(&self, dtype: DType) -> Array {
        let [high, low] = &self.0;
        match dtype {
            DType::U64 => (high.astype(dtype) << 32) | low.astype(dtype),
            _ => (high ^ low).astype(dtype),
        }
    }
}

/// The low 32 bits of a single integer, which is the `role` in a call.
fn low_word(x: &Array, role: &str) -> Result<Array> {
    let ty = x.ty()?;
    ensure!(
        ty.dtype.is_integer() && ty.rank() == 0,
        "{role} must be a single integer, not {ty}; convert it with `astype`, or `vmap` over several"
    );
    // A Rust integer that does not fit would be an error.
    if x.is_wide() { x & Array::weak_integer(u32::MAX.into()) } else { x.clone() }
        .converted(DType::U32)
}

/// The key for a seed: a Rust integer, or an integer array with no axes.
///
/// As in JAX with its 32-bit default, only the low 32 bits of a Rust integer count. All the bits of
/// a 64-bit array do, such as `Array::scalar(seed_u64)`.
///
/// ```
/// # use traxis::random;
/// assert_eq!(random::key(42).to_vec::<u32>()?, [0, 42]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn key(seed: impl Into<Array>) -> Array {
    seed.into().composed(|seed| {
        let low = low_word(&seed, "a seed")?;
        let high = if seed.dtype().size() == 8 { (seed >> 32).astype(DType::U32) } else { word(0) };
        Ok(Key([high, low]).stacked())
    })
}

/// `count` new keys, as the rows of a `u32[count, 2]` array.
#[track_caller]
pub fn split(key: impl Into<Array>, count: usize) -> Array {
    sample(key, [], &[count], |key, []| Ok(key.spread(&[count])?.stacked()))
}

/// The rows of [`split`], as many as the pattern on the left asks for.
///
/// ```
/// # use traxis::random;
/// let [next, _for_now] = random::split_n(random::key(42));
/// assert_eq!(next.to_vec::<u32>()?, [1832780943, 270669613]);
/// # anyhow::Ok(())
/// ```
#[track_caller]
pub fn split_n<const N: usize>(key: impl Into<Array>) -> [Array; N] {
    attempt(|| {
        let keys = split(key, N);
        Ok(std::array::from_fn(|index| keys.slice_axis(0, index)))
    })
}

/// A new key for each value of the low 32 bits of `data`, such as a step or an `axis_index`.
#[track_caller]
pub fn fold_in(key: impl Into<Array>, data: impl Into<Array>) -> Array {
    key.into().composed_with(data, |key, data| {
        Ok(Key::of(&key)?.hashed(&low_word(&data, "the data of `fold_in`")?).stacked())
    })
}
