//! Host memory: small blocks from the allocator, large ones from a pool of mappings, and vectors
//! that users hand over.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use traxis_primitives::Element;

use super::{Guard, Pool, size_class};

const POOLED: usize = 1 << 16;
const LINE: usize = 64;
const HUGE_PAGE: usize = 1 << 21;
/// Mappings start at staggered offsets within this, so that arrays walked side by side do not
/// compete for the same cache sets.
const STAGGER: usize = 4096;

static POOL: Pool<Mapping> = Pool::new();

struct Mapping {
    map: MmapMut,
    start: usize,
}

impl Mapping {
    fn new(bytes: usize) -> std::io::Result<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 1 };
        let map = MmapMut::map_anon(bytes + STAGGER + alignment)?;
        #[cfg(target_os = "linux")]
        if alignment == HUGE_PAGE {
            // Only advice: a kernel without huge pages refuses it, and the memory works as well.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        let stagger = MADE.fetch_add(9 * 64, Ordering::Relaxed) % STAGGER;
        Ok(Self { start: map.as_ptr().align_offset(alignment) + stagger, map })
    }
}

enum Owner {
    /// Where the allocation starts, which is before the bytes if those had to be aligned.
    Allocator(NonNull<u8>, Layout),
    Pool(Option<Mapping>),
    /// A user's vector, or a guarded mapping.
    Other {
        _holder: Box<dyn Send + Sync>,
    },
}

/// Bytes that are written only while they have one owner, and only read once they are shared.
pub(crate) struct HostMemory {
    start: NonNull<u8>,
    bytes: usize,
    owner: Owner,
}

// SAFETY: it owns its bytes, which nothing writes once they are shared.
unsafe impl Send for HostMemory {}
// SAFETY: as above.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// Memory with no defined contents, aligned for any element.
    pub fn allocate(bytes: usize) -> Result<Self> {
        let out_of_memory = || format!("cannot allocate {bytes} bytes of host memory");
        if let Some(side) = Guard::current() {
            return Self::guarded(bytes, side).with_context(out_of_memory);
        }
        if bytes < POOLED {
            // Allocators are several times slower when asked to align to a cache line.
            let slack = if bytes < 256 { 0 } else { LINE };
            let layout = Layout::from_size_align(bytes.max(1) + slack, 8)?;
            // SAFETY: the size is not zero.
            let block =
                NonNull::new(unsafe { alloc::alloc(layout) }).with_context(out_of_memory)?;
            // SAFETY: the offset is within the slack.
            let start = unsafe { block.add(block.align_offset(LINE).min(slack)) };
            return Ok(Self { start, bytes, owner: Owner::Allocator(block, layout) });
        }
        let class = size_class(bytes);
        let retry = |_| {
            Self::trim();
            Mapping::new(class)
        };
        let mapping = POOL.take(class).map_or_else(|| Mapping::new(class).or_else(retry), Ok);
        let mut mapping = mapping.with_context(out_of_memory)?;
        let start = NonNull::from(&mut mapping.map[mapping.start..]).cast();
        Ok(Self { start, bytes, owner: Owner::Pool(Some(mapping)) })
    }

    /// The size of an array is a multiple of its elements', so its start is aligned for them. One
    /// that may be streamed needs more, and may end short of its guard.
    fn guarded(bytes: usize, side: Guard) -> std::io::Result<Self> {
        let alignment = if bytes < crate::cpu::STREAMED / 32 { 1 } else { LINE };
        let (mut map, start) = side.map(bytes, alignment)?;
        let start = NonNull::from(&mut map[start..][..bytes]).cast();
        Ok(Self { start, bytes, owner: Owner::Other { _holder: Box::new(map) } })
    }

    /// Memory that starts as zeros and that `fill` then writes.
    pub fn filled(bytes: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let memory = Self::allocate(bytes)?;
        // SAFETY: the memory is new and this long, and is initialised before the slice is made.
        fill(unsafe {
            memory.start.write_bytes(0, bytes);
            std::slice::from_raw_parts_mut(memory.start.as_ptr(), bytes)
        })?;
        Ok(memory)
    }

    pub fn adopt<T: Element>(mut vector: Vec<T>) -> Result<Self> {
        if Guard::current().is_some() {
            let bytes = bytemuck::cast_slice(&vector);
            return Self::filled(bytes.len(), |copy| {
                copy.copy_from_slice(bytes);
                Ok(())
            });
        }
        let start =
            NonNull::new(vector.as_mut_ptr().cast()).expect("a vector's pointer is not null");
        let bytes = size_of_val(&vector[..]);
        Ok(Self { start, bytes, owner: Owner::Other { _holder: Box::new(vector) } })
    }

    /// Frees the mappings kept for reuse.
    pub fn trim() {
        POOL.clear();
    }

    pub fn is_small(&self) -> bool {
        self.bytes < POOLED
    }

    pub fn pointer(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The contents, as elements of their own type or as unsigned integers of the same size.
    pub fn elements<T: Element>(&self) -> &[T] {
        // SAFETY: a buffer is handed out only once its memory is written in full.
        let bytes = unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.bytes) };
        bytemuck::checked::cast_slice(bytes)
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        match &mut self.owner {
            // SAFETY: it was allocated with this layout, and this is its only owner.
            Owner::Allocator(block, layout) => unsafe { alloc::dealloc(block.as_ptr(), *layout) },
            Owner::Pool(mapping) => {
                mapping.take().into_iter().for_each(|x| POOL.put(size_class(self.bytes), x))
            }
            Owner::Other { .. } => {}
        }
    }
}
