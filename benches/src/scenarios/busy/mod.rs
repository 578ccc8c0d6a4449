//! The `busy` group: work that is heavy or slow, during which a helper must go on answering in bounded memory.
//!
//! Each scenario probes `status` while its work runs (see [`case`]). A wrong answer or a failed request always fails
//! the scenario. A missed target for time or memory fails it too, except under `--untimed`.

mod case;
mod git;
mod state;
mod tree;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use treewake_testkit::{Source, digest, replay};

pub(super) use self::git::{slow_git, sparse_checkout};
pub(super) use self::state::{slow_syncs, stale_cursors};
pub(super) use self::tree::{audit, many_patterns, removal, steady_writes};
use crate::Rig;
use crate::report::Unit;
use crate::trees::{self, NARROW};

/// Makes an empty repository in the lab, in which `*.o` is ignored.
fn repository(rig: &Rig) -> Result<PathBuf> {
    let root = tempfile::tempdir_in(&rig.lab.root)?.keep();
    rig.lab.sh_in(&root, "git init -q; echo '*.o' >.gitignore");
    Ok(root)
}

/// Writes `version` as the eight bytes of each file with an index in `files`, and makes those that are missing.
///
/// Files are overwritten and not truncated, because ext4 flushes a truncated file when it is closed.
fn write_files(root: &Path, files: impl IntoIterator<Item = usize>, version: usize) -> Result<()> {
    for index in files {
        let path = root.join(trees::path(index, NARROW));
        let open = || File::options().write(true).create(true).truncate(false).open(&path);
        let mut file = match open() {
            Ok(file) => file,
            Err(_) => fs::create_dir_all(path.with_file_name("")).and_then(|()| open())?,
        };
        file.write_all(&(version as u64).to_le_bytes())?;
    }
    Ok(())
}

/// Applies an answer of `changes` to `source`. It may be a reset, since this much work outruns the retained journal.
fn advance(source: &mut Source, answer: &Value) -> Result<()> {
    if answer["reset"] == true {
        source.clear();
    }
    replay(source, answer).map_err(|wrong| anyhow!("a false change: {wrong}"))?;
    ensure!(answer["digest"] == digest(source), "the digest is not that of the changes");
    Ok(())
}

/// Returns the token in an answer.
fn token_of(answer: &Value) -> String {
    answer["token"].as_str().unwrap_or_default().into()
}

/// Formats a count for a row's name.
fn shown(count: usize) -> String {
    Unit::Count.show(count as f64)
}
