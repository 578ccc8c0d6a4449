//! Carrying events from FSEvents' callback, on its dispatch queue, through a ring to the engine's thread.

use std::io;
use std::sync::Arc;

use treewake_engine::limits::{EVENT_BUFFER, MAX_PATH};
use treewake_engine::platform::{Event, Hint};
use treewake_engine::ring::{Consumer, ring};
use treewake_shims::{Meaning, Stream, translate};

use crate::ipc::wake::Waker;

/// The ring's size in bytes, which is about 3,000 events. FSEvents has no queue that would hold them while the engine
/// is busy.
const RING_BYTES: usize = 256 << 10;

/// A running stream, and the reading end of the ring that it fills.
pub(super) struct EventStream {
    _stream: Stream,
    consumer: Consumer,
    /// The waker that is readable when the ring has events.
    pub(super) waker: Arc<Waker>,
}

impl EventStream {
    /// Starts a stream for `root`, which must be spelled as on the disk. Nothing is reported from the `excluded`
    /// directories at its top.
    pub(super) fn start(root: &[u8], excluded: &[Vec<u8>]) -> io::Result<Self> {
        let (mut producer, mut consumer) = ring(RING_BYTES);
        let waker = Arc::new(Waker::new()?);
        consumer.rearm();
        let (top, callback_waker) = (root.to_vec(), Arc::clone(&waker));
        let on_event = move |path: &[u8], flags| {
            match translate(&top, path, flags) {
                Meaning::Changed(path, claim) if path.len() <= MAX_PATH => _ = producer.push(claim.bits().into(), path),
                Meaning::Changed(..) | Meaning::Rescan => producer.flag_loss(),
                Meaning::Nothing => return,
            }
            if producer.needs_wake() {
                callback_waker.wake();
            }
        };
        let excluded: Vec<_> = excluded.iter().map(|name| [root, b"/", name].concat()).collect();
        Ok(Self { _stream: Stream::start(root, &excluded, on_event)?, consumer, waker })
    }

    /// Passes a bounded number of events to `sink`. Returns whether more may be queued.
    pub(super) fn drain(&mut self, sink: &mut impl FnMut(Event<'_>)) -> bool {
        self.waker.clear();
        self.consumer.rearm();
        if self.consumer.take_loss() {
            sink(Event::Overflow);
        }
        let (mut path, mut taken) = ([0; MAX_PATH], 0);
        while taken < EVENT_BUFFER {
            let Some((claim, path)) = self.consumer.pop(&mut path) else { return false };
            // Each event counts for as many bytes as an inotify event would take.
            taken += 16 + path.len();
            sink(Event::Path(path, Hint::from_bits_truncate(claim as u8)));
        }
        true
    }
}
