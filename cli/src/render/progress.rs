//! The bar of a scan that takes a while. It is drawn here because a crate for it would bring the maths library, and a
//! third of a megabyte, into every helper.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use treewake::Progress;

use super::style::{DIM, GOOD, Palette};
use super::units::{bytes, counted};

/// A scan that ends sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const WIDTH: u64 = 30;
const CLEAR_LINE: &str = "\r\x1b[K";

/// It draws on standard error, if that is a terminal, and leaves no trace. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct ScanBar {
    is_drawn: Arc<AtomicBool>,
}

impl ScanBar {
    pub(crate) fn show(&self, Progress { files, expected_files, bytes: hashed, elapsed, .. }: Progress) {
        if elapsed < PATIENCE
            || !io::stderr().is_terminal()
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb")
        {
            return;
        }
        let (palette, stretch) = (Palette::for_stream(true), |sign: &str, len: u64| sign.repeat(len as usize));
        // Outside git, or past what it tracks, there is no telling how much is left.
        let done = (files < expected_files).then(|| files * WIDTH / expected_files);
        let bar = done.map(|done| {
            format!("{}{} ", palette.paint(GOOD, stretch("━", done)), palette.paint(DIM, stretch("─", WIDTH - done)))
        });
        let line = format!("scanning {}{}, {}", bar.unwrap_or_default(), counted(files, "file"), bytes(hashed));
        self.is_drawn.store(true, Ordering::Relaxed);
        // Wrapping is off meanwhile, so that a narrow terminal has one line to clear.
        let _ = io::stderr().write_all(format!("{CLEAR_LINE}\x1b[?7l{line}\x1b[?7h").as_bytes());
    }

    pub(crate) fn clear(&self) {
        if self.is_drawn.swap(false, Ordering::Relaxed) {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}
