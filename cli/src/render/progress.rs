//! The bar of a scan that takes a while.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use treewake::Progress;

use super::style::Palette;
use super::units::{bytes, counted};

/// A scan that ends sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);

/// It draws on standard error, if that is a terminal, and leaves no trace. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct ScanBar(Arc<Mutex<Option<ProgressBar>>>);

impl ScanBar {
    pub(crate) fn show(&self, progress: Progress) {
        let Ok(mut bar) = self.0.lock() else { return };
        if progress.elapsed < PATIENCE || (bar.is_none() && !io::stderr().is_terminal()) {
            return;
        }
        let bar = bar.get_or_insert_with(ProgressBar::no_length);
        // Outside git, or past what it tracks, there is no telling how much is left.
        let template = match (progress.files < progress.expected_files, Palette::for_stream(true).has_colours()) {
            (true, true) => "scanning {bar:30.green/dim} {wide_msg}",
            (true, false) => "scanning {bar:30} {wide_msg}",
            (false, _) => "scanning {spinner} {wide_msg}",
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style.progress_chars("━╸ "));
        }
        bar.update(|state| {
            state.set_len(progress.expected_files);
            state.set_pos(progress.files);
        });
        bar.set_message(format!("{}, {}", counted(progress.files, "file"), bytes(progress.bytes)));
    }

    pub(crate) fn clear(&self) {
        if let Some(bar) = self.0.lock().ok().and_then(|mut bar| bar.take()) {
            bar.finish_and_clear();
        }
    }
}
