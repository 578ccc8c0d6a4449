//! One manifest of the large tree, beside `b3sum`.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use treewake_testkit::{Source, digest};

use crate::Rig;
use crate::process::{is_installed, time_of};
use crate::report::{Row, median};

/// One process a core. It fails on the tree's links to directories, which costs it no time.
const B3SUM: &str = "git ls-files -z | xargs -0 -P $(nproc) -n 2000 b3sum --num-threads 1 2>/dev/null || :";

/// The two take turns, so that a noisy neighbour slows both.
fn race(rig: &Rig, measure: &str, rounds: usize, prepare: impl Fn(&Source) -> Result<()>) -> Result<Vec<Row>> {
    let source = rig.lab.git_source(&rig.tree);
    let answer = rig.lab.command(&rig.treewake).args(["manifest", "--cold", "--digest"]).arg(&rig.tree).output()?;
    ensure!(answer.stdout.trim_ascii() == digest(&source).as_bytes(), "the digest is not that of git's list");
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        prepare(&source)?;
        ours.push(time_of(rig.lab.command(&rig.treewake).args(["manifest", "--cold"]).arg(&rig.tree))?);
        if is_installed("b3sum") {
            prepare(&source)?;
            theirs.push(time_of(rig.lab.command("sh").args(["-c", B3SUM]).current_dir(&rig.tree))?);
        }
    }
    Ok(vec![Row::timed(measure, median(ours).context("no run")?, &[("parallel b3sum", median(theirs))])])
}

pub(crate) fn manifest(rig: &Rig) -> Result<Vec<Row>> {
    race(rig, "`manifest --cold`, large tree, in the page cache", 11, |_| Ok(()))
}

pub(crate) fn cold_manifest(rig: &Rig) -> Result<Vec<Row>> {
    race(rig, "the same, contents evicted", 3, |source| {
        rustix::fs::syncfs(File::open(&rig.tree)?)?;
        for (path, _) in source.iter().filter(|(_, entry)| entry.0 != "120000") {
            fadvise(File::open(rig.tree.join(OsStr::from_bytes(path)))?, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    })
}
