//! The `--glob` flag, which narrows a command's answer.

use std::ffi::OsString;

use clap::Args;
use treewake::{Filter, Result};

#[derive(Args)]
pub(crate) struct FilterArgs {
    /// Keep only the paths that this gitignore-style glob matches; '!' leaves out, and the last match wins
    #[arg(long, value_name = "GLOB")]
    glob: Vec<OsString>,
}

impl FilterArgs {
    /// Returns the filter that the flags describe, which passes everything if none was given.
    pub(crate) fn filter(&self) -> Result<Filter> {
        Filter::new(&self.glob)
    }
}
