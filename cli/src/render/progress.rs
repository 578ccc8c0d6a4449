//! The progress bar of a scan, or of other work on many files, that takes a while.
//!
//! It is drawn by hand, because a crate for it would bring the maths library, and a third of a megabyte, into every
//! helper.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use treewake::Progress;

use super::style::{DIM, GOOD, Palette};
use super::units::{bytes, counted};

/// The bar appears only once a scan has taken this long.
const SHOW_AFTER: Duration = Duration::from_millis(500);
const WIDTH: u64 = 30;
const CLEAR_LINE: &str = "\r\x1b[K";

/// A progress bar that is drawn on standard error, if that is a terminal, and leaves no trace. Clones share one bar.
#[derive(Clone)]
pub(crate) struct ScanBar {
    /// The word in front of the bar. A clone keeps the one that it was made with.
    pub(crate) verb: &'static str,
    is_drawn: Arc<AtomicBool>,
}

impl Default for ScanBar {
    fn default() -> Self {
        Self { verb: "scanning", is_drawn: Arc::default() }
    }
}

impl ScanBar {
    pub(crate) fn show(&self, Progress { files, expected_files, bytes: hashed, elapsed, .. }: Progress) {
        if elapsed < SHOW_AFTER
            || !io::stderr().is_terminal()
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb")
        {
            return;
        }
        let palette = Palette::for_stream(true);
        let mut bar = String::new();
        // Outside git, or past what it tracks, there is no telling how much is left.
        if files < expected_files {
            let done = files * WIDTH / expected_files;
            let filled = palette.paint(GOOD, "━".repeat(done as usize));
            let rest = palette.paint(DIM, "─".repeat((WIDTH - done) as usize));
            bar = format!("{filled}{rest} ");
        }
        let line = format!("{} {bar}{}, {}", self.verb, counted(files, "file"), bytes(hashed));
        self.is_drawn.store(true, Ordering::Relaxed);
        // Wrapping is off meanwhile, so that a narrow terminal has one line to clear.
        let _ = io::stderr().write_all(format!("{CLEAR_LINE}\x1b[?7l{line}\x1b[?7h").as_bytes());
    }

    /// Erases the bar, if it is drawn.
    pub(crate) fn clear(&self) {
        if self.is_drawn.swap(false, Ordering::Relaxed) {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}
