//! Giving memory back to the system: buffers in mappings of their own, and trimming the heap.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// A zeroed buffer in a mapping of its own. Pages that are never touched cost nothing, and a drop unmaps them all.
pub(crate) struct Buffer(NonNull<[u8]>);

// SAFETY: the buffer owns its mapping alone, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}

impl Buffer {
    /// Maps a buffer of `len` bytes.
    pub(crate) fn new(len: usize) -> Result<Self, Errno> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: with no address given, the kernel picks one that overlaps nothing.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), len, protection, MapFlags::PRIVATE) }?;
        Ok(Self(NonNull::slice_from_raw_parts(NonNull::new(start.cast()).ok_or(Errno::NOMEM)?, len)))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the kernel promises that many zeroed, readable bytes, and they stay mapped until the drop.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`; they are writable too, and `&mut self` makes this the only reference.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping that `new` made, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Gives the allocator's free pages back to the system. glibc would otherwise keep them after a scan.
///
/// Trimming locks and walks the whole heap, so this does nothing unless the process is treewake's own (see
/// [`claim_process`](crate::process::claim_process)).
pub fn trim() {
    #[cfg(target_env = "gnu")]
    if crate::process::is_own_process() {
        // SAFETY: the call takes no pointer, and may be made from any thread at any time.
        unsafe { libc::malloc_trim(0) };
    }
}

/// Makes the allocator give each large allocation a mapping of its own, for good.
///
/// glibc starts out so, but raises its threshold after the first large block is freed. Large vectors then end up in the
/// arenas of scan threads, from which [`trim`] cannot give everything back.
pub(crate) fn map_large_allocations() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer. It sets the threshold to its initial value, which turns the adjustment off.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
