//! A fixed-capacity queue of small records, from one producer to one consumer, on the same thread or not.
//!
//! A record that does not fit is dropped and sets one *loss* flag. Neither side ever blocks or allocates. The ring also
//! says when a sleeping consumer needs a wake-up, so that a burst costs one. A consumer that sleeps must loop in this
//! order: [`Consumer::rearm`], then [`Consumer::pop`] until empty and [`Consumer::take_loss`], then sleep.

use crate::sync::{Arc, AtomicBool, AtomicU64, AtomicUsize, Ordering};

const WORD: usize = size_of::<u64>();

/// What the two ends share. A record is one word of tag and length, and then its bytes padded to whole words. Positions
/// count words and only grow.
struct Shared {
    words: Box<[AtomicU64]>,
    head: AtomicUsize,
    tail: AtomicUsize,
    lost: AtomicBool,
    woken: AtomicBool,
}

impl Shared {
    fn word(&self, position: usize) -> &AtomicU64 {
        &self.words[position & (self.words.len() - 1)]
    }
}

/// The writing end of a ring.
pub struct Producer(Arc<Shared>);

/// The reading end of a ring.
pub struct Consumer(Arc<Shared>);

/// Makes a ring of at least `bytes` bytes.
pub fn ring(bytes: usize) -> (Producer, Consumer) {
    let shared = Arc::new(Shared {
        words: (0..bytes.div_ceil(WORD).next_power_of_two()).map(|_| AtomicU64::new(0)).collect(),
        head: AtomicUsize::new(0),
        tail: AtomicUsize::new(0),
        lost: AtomicBool::new(false),
        woken: AtomicBool::new(false),
    });
    (Producer(Arc::clone(&shared)), Consumer(shared))
}

impl Producer {
    /// Appends a record. If it does not fit, flags the loss and returns false.
    pub fn push(&mut self, tag: u32, bytes: &[u8]) -> bool {
        let shared = &*self.0;
        let tail = shared.tail.load(Ordering::Relaxed);
        // Pairs with the release of `head` in `pop`: the words are read before they are overwritten.
        let used = tail.wrapping_sub(shared.head.load(Ordering::Acquire));
        let needed = 1 + bytes.len().div_ceil(WORD);
        if needed > shared.words.len() - used {
            self.flag_loss();
            return false;
        }
        shared.word(tail).store(u64::from(tag) << 32 | bytes.len() as u64, Ordering::Relaxed);
        for (index, chunk) in bytes.chunks(WORD).enumerate() {
            let mut word = [0; WORD];
            word[..chunk.len()].copy_from_slice(chunk);
            shared.word(tail.wrapping_add(1 + index)).store(u64::from_ne_bytes(word), Ordering::Relaxed);
        }
        // Pairs with the acquire of `tail` in `pop`: the words are written before they are read.
        shared.tail.store(tail.wrapping_add(needed), Ordering::Release);
        true
    }

    /// Records that something was lost, here or further upstream.
    pub fn flag_loss(&mut self) {
        // Pairs with the acquire in `take_loss`: the rescan sees what the lost records were about.
        self.0.lost.swap(true, Ordering::Release);
    }

    /// Returns whether the caller must wake the consumer. It is called after pushing or flagging.
    #[must_use]
    pub fn needs_wake(&mut self) -> bool {
        // Pairs with the acquire in `rearm`: a consumer that gets no wake-up sees the records by itself.
        !self.0.woken.swap(true, Ordering::Release)
    }
}

impl Consumer {
    /// Takes the oldest record. `buffer` must hold the longest that is ever pushed.
    pub fn pop<'b>(&mut self, buffer: &'b mut [u8]) -> Option<(u32, &'b [u8])> {
        let shared = &*self.0;
        let head = shared.head.load(Ordering::Relaxed);
        // Pairs with the release of `tail` in `push`.
        if head == shared.tail.load(Ordering::Acquire) {
            return None;
        }
        let header = shared.word(head).load(Ordering::Relaxed);
        let bytes = &mut buffer[..header as u32 as usize];
        for (index, chunk) in bytes.chunks_mut(WORD).enumerate() {
            let word = shared.word(head.wrapping_add(1 + index)).load(Ordering::Relaxed).to_ne_bytes();
            chunk.copy_from_slice(&word[..chunk.len()]);
        }
        // Pairs with the acquire of `head` in `push`.
        shared.head.store(head.wrapping_add(1 + bytes.len().div_ceil(WORD)), Ordering::Release);
        Some(((header >> 32) as u32, bytes))
    }

    /// Returns whether anything was lost since the last call.
    pub fn take_loss(&mut self) -> bool {
        // Pairs with the release in `flag_loss`.
        self.0.lost.swap(false, Ordering::Acquire)
    }

    /// Asks for a wake-up for whatever is pushed or lost from now on.
    pub fn rearm(&mut self) {
        // Pairs with the release in `needs_wake`.
        self.0.woken.swap(false, Ordering::Acquire);
    }

    /// Returns how many bytes are in use.
    pub fn used(&self) -> usize {
        self.0.tail.load(Ordering::Relaxed).wrapping_sub(self.0.head.load(Ordering::Relaxed)) * WORD
    }

    /// Returns how many bytes the ring holds.
    pub fn capacity(&self) -> usize {
        self.0.words.len() * WORD
    }
}
