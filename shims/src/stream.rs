//! One FSEvents stream, on a dispatch queue of its own.

use std::ffi::{CStr, c_char, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use dispatch2::{DispatchQueue, DispatchRetained};
use objc2_core_foundation::{CFArray, CFRetained, CFString};
use objc2_core_services::{
    ConstFSEventStreamRef, FSEventStreamContext, FSEventStreamCreate, FSEventStreamInvalidate, FSEventStreamRef,
    FSEventStreamRelease, FSEventStreamSetDispatchQueue, FSEventStreamSetExclusionPaths, FSEventStreamStart,
    FSEventStreamStop, kFSEventStreamCreateFlagFileEvents, kFSEventStreamCreateFlagNoDefer,
    kFSEventStreamCreateFlagWatchRoot, kFSEventStreamEventIdSinceNow,
};

use crate::translate::Flags;

/// How long FSEvents may gather events, in seconds. The engine does its own settling.
const LATENCY: f64 = 0.001;

/// The caller's function, which is given each event's path and flags.
type Handler = Mutex<Box<dyn FnMut(&[u8], u32) + Send>>;

/// A running stream, which reports events until it is dropped. Its handler lives for as long as FSEvents holds on to
/// it.
pub struct Stream {
    raw: FSEventStreamRef,
    _queue: DispatchRetained<DispatchQueue>,
    is_started: bool,
}

// SAFETY: a stream that is scheduled on a dispatch queue is tied to no thread, and only the drop uses it.
unsafe impl Send for Stream {}

/// Converts paths into an array of Core Foundation strings.
fn array_of<'a>(paths: impl Iterator<Item = &'a [u8]>) -> CFRetained<CFArray<CFString>> {
    // The lossy conversion loses nothing, since APFS accepts only names that are UTF-8.
    CFArray::from_retained_objects(
        &paths.map(|path| CFString::from_str(&String::from_utf8_lossy(path))).collect::<Vec<_>>(),
    )
}

impl Stream {
    /// Watches everything below the absolute path `root`, except for at most eight `excluded` paths. `on_event` is
    /// given each event's path and flags.
    pub fn start(
        root: &[u8],
        excluded: &[Vec<u8>],
        on_event: impl FnMut(&[u8], u32) + Send + 'static,
    ) -> io::Result<Self> {
        let handler: Arc<Handler> = Arc::new(Mutex::new(Box::new(on_event)));
        let info = Arc::as_ptr(&handler).cast_mut().cast();
        let mut context = FSEventStreamContext {
            version: 0,
            info,
            retain: Some(retain),
            release: Some(release),
            copyDescription: None,
        };
        let flags =
            kFSEventStreamCreateFlagFileEvents | kFSEventStreamCreateFlagNoDefer | kFSEventStreamCreateFlagWatchRoot;
        let (roots, since) = (array_of([root].into_iter()), kFSEventStreamEventIdSinceNow);
        // SAFETY: the array holds strings. The context is copied, and its `info` is retained before the call returns.
        let raw = unsafe {
            FSEventStreamCreate(None, Some(deliver), &raw mut context, roots.as_opaque(), since, LATENCY, flags)
        };
        if raw.is_null() {
            return Err(io::Error::other("no stream could be made"));
        }
        let queue = DispatchQueue::new("treewake-fsevents", None);
        // SAFETY: the stream is live, and not yet scheduled.
        unsafe { FSEventStreamSetDispatchQueue(raw, Some(&queue)) };
        let mut stream = Self { raw, _queue: queue, is_started: false };
        if !excluded.is_empty() {
            // SAFETY: the stream is live, and the array holds strings. A refusal only lets more events through.
            unsafe { FSEventStreamSetExclusionPaths(raw, array_of(excluded.iter().map(Vec::as_slice)).as_opaque()) };
        }
        // SAFETY: the stream is live and scheduled.
        stream.is_started = unsafe { FSEventStreamStart(raw) };
        if stream.is_started { Ok(stream) } else { Err(io::Error::other("the stream could not be started")) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_started {
            // SAFETY: the stream is live and started.
            unsafe { FSEventStreamStop(self.raw) };
        }
        // SAFETY: the stream is live and scheduled, and no longer started.
        unsafe { FSEventStreamInvalidate(self.raw) };
        // SAFETY: this is our one reference, and it is not used again.
        unsafe { FSEventStreamRelease(self.raw) };
    }
}

/// Takes a reference to the handler for FSEvents.
unsafe extern "C-unwind" fn retain(info: *const c_void) -> *const c_void {
    // SAFETY: `info` is the pointer of an `Arc` that the caller of FSEvents, or FSEvents itself, still holds.
    unsafe { Arc::increment_strong_count(info.cast::<Handler>()) };
    info
}

/// Drops a reference that [`retain`] took.
unsafe extern "C-unwind" fn release(info: *const c_void) {
    // SAFETY: FSEvents promises one release for each retain, after the last callback.
    let _ = catch_unwind(|| unsafe { Arc::decrement_strong_count(info.cast::<Handler>()) });
}

/// Passes a batch of events from FSEvents to the handler.
unsafe extern "C-unwind" fn deliver(
    _: ConstFSEventStreamRef,
    info: *mut c_void,
    count: usize,
    paths: NonNull<c_void>,
    flags: NonNull<u32>,
    _: NonNull<u64>,
) {
    // SAFETY: FSEvents holds a reference to the handler while it calls back.
    let mut on_event = unsafe { &*info.cast::<Handler>() }.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: without `UseCFTypes`, FSEvents promises `count` pointers to C strings, for the length of the call.
    let paths = unsafe { NonNull::slice_from_raw_parts(paths.cast::<*const c_char>(), count).as_ref() };
    // SAFETY: it promises as many flags.
    let flags = unsafe { NonNull::slice_from_raw_parts(flags, count).as_ref() };
    // SAFETY: each path is one of those C strings.
    let events = paths.iter().map(|&path| unsafe { CStr::from_ptr(path) }.to_bytes()).zip(flags);
    // A panic must not unwind into Apple's frames. The events that it cut short are reported as dropped.
    let delivered = catch_unwind(AssertUnwindSafe(|| {
        for (path, &flags) in events {
            on_event(path, flags);
        }
    }));
    if delivered.is_err() {
        let _ = catch_unwind(AssertUnwindSafe(|| on_event(b"", Flags::USER_DROPPED.bits())));
    }
}
