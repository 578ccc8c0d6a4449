//! Sharing a value with signal handlers, which can take no lock, without having to leak it.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// An optional value that signal handlers read and that ordinary code replaces.
///
/// A reader counts itself and then loads the pointer, and a writer swaps the pointer and then loads the count. All of
/// that is sequentially consistent, so either the reader sees the new value or the writer sees the reader.
pub(super) struct Slot<T: Send + Sync> {
    /// Null, or a pointer from `Box::into_raw`.
    value: AtomicPtr<T>,
    readers: AtomicUsize,
    _owns: PhantomData<T>,
}

impl<T: Send + Sync> Slot<T> {
    pub(super) const fn empty() -> Self {
        Self { value: AtomicPtr::new(std::ptr::null_mut()), readers: AtomicUsize::new(0), _owns: PhantomData }
    }

    /// Calls `read` with the current value. This is safe in a signal handler.
    pub(super) fn read<R>(&self, read: impl FnOnce(Option<&T>) -> R) -> R {
        self.readers.fetch_add(1, SeqCst);
        // SAFETY: the pointer is null or from a box, and `replace` does not free that while this reader is counted.
        let result = read(unsafe { self.value.load(SeqCst).as_ref() });
        self.readers.fetch_sub(1, SeqCst);
        result
    }

    /// Stores `value`, and drops the old one as soon as no handler is reading it.
    pub(super) fn replace(&self, value: Option<T>) {
        let new = value.map_or(std::ptr::null_mut(), |value| Box::into_raw(Box::new(value)));
        let old = self.value.swap(new, SeqCst);
        if old.is_null() {
            return;
        }
        // A handler that interrupts this thread ends before the thread goes on, so this waits only for other threads.
        while self.readers.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
        // SAFETY: the swap made this call the box's only owner, and every reader that could have seen it has finished.
        drop(unsafe { Box::from_raw(old) });
    }
}
