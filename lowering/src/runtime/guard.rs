//! For tests: host buffers that lie against a page with no access, so that a stray access faults.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering};

use memmap2::MmapMut;

/// A multiple of every system's page size.
const PAGE: usize = 1 << 16;

/// The end of a buffer that touches its guard page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The page ends where the buffer starts.
    Before = 1,
    /// The page starts where the buffer ends.
    After,
}

static SIDE: AtomicU8 = AtomicU8::new(0);

impl Guard {
    /// Guards the host buffers that this process makes from now on, or with `None` stops doing so.
    pub fn set(side: Option<Guard>) {
        SIDE.store(side.map_or(0, |side| side as u8), Ordering::Relaxed);
    }

    pub(super) fn current() -> Option<Guard> {
        [None, Some(Guard::Before), Some(Guard::After)][usize::from(SIDE.load(Ordering::Relaxed))]
    }

    /// A mapping, and where in it a buffer of this size starts, at a multiple of `alignment`.
    pub(super) fn map(self, bytes: usize, alignment: usize) -> io::Result<(MmapMut, usize)> {
        let (padded, inner) = (bytes.next_multiple_of(alignment), bytes.next_multiple_of(PAGE));
        let mut map = MmapMut::map_anon(inner + 2 * PAGE)?;
        #[cfg(unix)]
        for offset in [0, PAGE + inner] {
            let page = map.as_mut_ptr().wrapping_add(offset).cast();
            // SAFETY: the page is within this new mapping, and no buffer will include it.
            if unsafe { libc::mprotect(page, PAGE, libc::PROT_NONE) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok((map, PAGE + if self == Guard::After { inner - padded } else { 0 }))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn the_next_byte_cannot_be_read() -> io::Result<()> {
        let (_reader, writer) = io::pipe()?;
        for (side, inside, outside) in [(Guard::Before, 0, -1), (Guard::After, 11, 12)] {
            let (map, start) = side.map(12, 1)?;
            let is_readable = |offset: isize| {
                let byte = map.as_ptr().wrapping_add(start).wrapping_offset(offset);
                // SAFETY: the system call checks the address, and fails if it has no access.
                unsafe { libc::write(writer.as_raw_fd(), byte.cast(), 1) == 1 }
            };
            assert_eq!([inside, outside].map(is_readable), [true, false], "{side:?}");
        }
        Ok(())
    }
}
