//! Keeps freed memory for reuse, since fresh memory costs page faults or a clearing pass.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Past either bound, what has waited longest is freed.
const MAX_BYTES: usize = 1 << 30;
const MAX_BLOCKS: usize = 1024;

/// `bytes` rounded up by at most an eighth, so that similar sizes share blocks.
pub(crate) fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(256);
    bytes.next_multiple_of(1 << (bytes.ilog2() - 3))
}

struct Idle<T> {
    blocks: VecDeque<(usize, T)>,
    bytes: usize,
}

pub(crate) struct Pool<T>(Mutex<Idle<T>>);

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Idle { blocks: VecDeque::new(), bytes: 0 }))
    }

    fn lock(&self) -> MutexGuard<'_, Idle<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The block of this size that was freed last, which is the likeliest to be in cache.
    pub fn take(&self, bytes: usize) -> Option<T> {
        let mut idle = self.lock();
        let place = idle.blocks.iter().rposition(|(size, _)| *size == bytes)?;
        idle.bytes -= bytes;
        idle.blocks.remove(place).map(|(_, block)| block)
    }

    pub fn put(&self, bytes: usize, block: T) {
        self.put_within(0, bytes, block);
    }

    /// [`Self::put`], keeping up to `room` bytes if that is more than usual.
    pub fn put_within(&self, room: usize, bytes: usize, block: T) {
        let mut idle = self.lock();
        idle.bytes += bytes;
        idle.blocks.push_back((bytes, block));
        while idle.bytes > MAX_BYTES.max(room) || idle.blocks.len() > MAX_BLOCKS {
            idle.bytes -= idle.blocks.pop_front().map_or(0, |(size, _)| size);
        }
    }

    pub fn clear(&self) {
        *self.lock() = Idle { blocks: VecDeque::new(), bytes: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_blocks_go_when_the_pool_is_full() {
        let (pool, size) = (Pool::new(), MAX_BYTES / 2);
        ["old", "middle", "new"].into_iter().for_each(|block| pool.put(size, block));
        assert_eq!([0; 3].map(|_| pool.take(size)), [Some("new"), Some("middle"), None]);
    }
}
