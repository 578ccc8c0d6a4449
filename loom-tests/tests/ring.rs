//! Models of the engine's ring, compiled from its own source against loom's atomics.

#[path = "../../engine/src/ring.rs"]
#[allow(unreachable_pub, reason = "it is public in the engine")]
mod ring;

mod sync {
    pub(crate) use loom::sync::Arc;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
}

use loom::thread;

use crate::ring::{Consumer, ring};
use crate::sync::{Arc, AtomicUsize, Ordering};

/// The size of a ring that holds two records of up to eight bytes.
const TWO_RECORDS: usize = 32;

fn record(number: u32) -> [u8; 5] {
    [number as u8; 5]
}

fn pop_all(consumer: &mut Consumer, seen: &mut Vec<u32>) {
    let mut buffer = [0; 8];
    while let Some((tag, bytes)) = consumer.pop(&mut buffer) {
        assert_eq!(bytes, record(tag), "a torn or stale record");
        seen.push(tag);
    }
}

/// Checks a model that pushes `count` records. The consumer looks `looks` times meanwhile, and once at the end.
fn nothing_is_lost_or_doubled(count: u32, looks: usize) {
    loom::model(move || {
        let (mut producer, mut consumer) = ring(TWO_RECORDS);
        let producing = thread::spawn(move || (1..=count).filter(|&tag| producer.push(tag, &record(tag))).collect());
        let (mut seen, mut lost) = (Vec::new(), false);
        for _ in 0..looks {
            pop_all(&mut consumer, &mut seen);
            lost |= consumer.take_loss();
        }
        let accepted: Vec<u32> = producing.join().expect("the producer");
        pop_all(&mut consumer, &mut seen);
        assert_eq!(seen, accepted);
        assert_eq!(lost | consumer.take_loss(), accepted.len() < count as usize);
        assert_eq!((consumer.used(), consumer.capacity()), (0, TWO_RECORDS));
    });
}

#[test]
fn records_that_fit_arrive_once_and_in_order() {
    nothing_is_lost_or_doubled(2, 2);
}

#[test]
fn records_past_the_end_wrap_or_set_the_flag() {
    nothing_is_lost_or_doubled(4, 1);
}

#[test]
fn a_rescan_sees_what_the_lost_events_were_about() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(TWO_RECORDS);
        let disk = Arc::new(AtomicUsize::new(0));
        let written = Arc::clone(&disk);
        let producing = thread::spawn(move || {
            for version in 1..=2 {
                written.store(version, Ordering::Relaxed);
                producer.flag_loss();
            }
        });
        let mut rescan = || consumer.take_loss().then(|| disk.load(Ordering::Relaxed));
        let early = rescan();
        producing.join().expect("the producer");
        assert_eq!(rescan().or(early), Some(2));
    });
}

#[test]
fn a_consumer_that_sleeps_is_always_woken() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(TWO_RECORDS);
        // This stands for an earlier wake-up that the consumer is only now acting on.
        assert!(producer.needs_wake());
        let producing = thread::spawn(move || {
            (1..=3).fold(false, |woke, tag| {
                producer.push(tag, &record(tag));
                woke | producer.needs_wake()
            })
        });
        let mut seen = Vec::new();
        consumer.rearm();
        pop_all(&mut consumer, &mut seen);
        consumer.take_loss();
        if !producing.join().expect("the producer") {
            assert!(consumer.pop(&mut [0; 8]).is_none() && !consumer.take_loss(), "work was left without a wake-up");
        }
    });
}
