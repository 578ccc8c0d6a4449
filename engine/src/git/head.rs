//! Finding the commit that a worktree has checked out. Git is asked only where references are not plain files.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use super::{Layout, Surroundings};
use crate::inputs::Tracer;
use crate::path::join;
use crate::platform::{Answer, Fault, GitJob, Place, Platform};
use crate::time::Now;

/// A reference's file, and git's answer, hold one line that is shorter than this.
const MAX_LINE: u64 = 4 << 10;
/// What `HEAD` holds in a repository that keeps its references elsewhere, as in a reftable.
const STUB_BRANCH: &[u8] = b"refs/heads/.invalid";

/// The files do not settle the question.
struct AskGit;

/// Returns the id, in hex, of the commit at `HEAD` of the worktree that holds the absolute path `root`.
///
/// There is none outside git, on a branch without commits, or if it cannot be found out. The platform should not watch,
/// and must have no other git under way.
pub fn head_commit(platform: &mut impl Platform, root: &[u8]) -> Option<String> {
    let surroundings = Surroundings::of(&mut Tracer::new(platform, Now::default()), root);
    let Ok(Surroundings::Worktree(layout)) = surroundings else { return None };
    from_files(platform, &layout).unwrap_or_else(|AskGit| from_git(platform, &layout))
}

fn from_files(platform: &mut impl Platform, layout: &Layout) -> Result<Option<String>, AskGit> {
    let head = read_line(platform, &join(&layout.git_dir, b"HEAD"))?.ok_or(AskGit)?;
    let Some(branch) = head.strip_prefix(b"ref:").map(<[u8]>::trim_ascii) else {
        return object_id(&head).map(Some).ok_or(AskGit);
    };
    if branch == STUB_BRANCH || !branch.starts_with(b"refs/heads/") {
        return Err(AskGit);
    }
    // Git packs a reference before it removes its file, so in this order one of the two has it.
    match read_line(platform, &join(&layout.common_dir, branch))? {
        Some(line) => object_id(&line).map(Some).ok_or(AskGit),
        None => match open(platform, &join(&layout.common_dir, b"packed-refs"))? {
            Some(file) => find_packed(BufReader::new(file), branch),
            None => Ok(None),
        },
    }
}

/// Looks a branch up among the `ID SP NAME` lines of `packed-refs`, and reads no further than it has to.
fn find_packed(mut file: impl BufRead, branch: &[u8]) -> Result<Option<String>, AskGit> {
    let (mut line, mut is_sorted) = (Vec::new(), false);
    loop {
        line.clear();
        if file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(|_| AskGit)? == 0 {
            return Ok(None);
        }
        let mut words = line.trim_ascii_end().split(|&byte| byte == b' ');
        match (words.next(), words.next()) {
            (Some(b"#"), _) => is_sorted = words.any(|word| word == b"sorted"),
            (Some(id), Some(name)) if name == branch => return object_id(id).map(Some).ok_or(AskGit),
            (_, Some(name)) if is_sorted && name > branch => return Ok(None),
            _ => {}
        }
    }
}

fn from_git(platform: &mut impl Platform, layout: &Layout) -> Option<String> {
    let command = layout.command(&layout.top, &[b"rev-parse", b"--quiet", b"--verify", b"HEAD"]).ok()?;
    let work = |_: &mut dyn Write, output: &mut dyn Read| -> Vec<Answer> {
        vec![Ok(Arc::new(line_of(output).ok().and_then(|line| object_id(&line))))]
    };
    platform.start_git(GitJob { command: Some(command), work: Box::new(work) });
    platform.wait_for_git();
    let mut finished = platform.finished_git().filter(|finished| finished.status.is_ok())?;
    finished.answers.0.pop()?.ok()?.downcast_ref::<Option<String>>()?.clone()
}

fn open<P: Platform>(platform: &mut P, path: &[u8]) -> Result<Option<P::Reader>, AskGit> {
    match platform.open(Place::Outside(path)) {
        Ok((_, file)) => Ok(Some(file)),
        Err(Fault::Absent) => Ok(None),
        Err(_) => Err(AskGit),
    }
}

fn read_line(platform: &mut impl Platform, path: &[u8]) -> Result<Option<Vec<u8>>, AskGit> {
    open(platform, path)?.map(line_of).transpose()
}

fn line_of(reader: impl Read) -> Result<Vec<u8>, AskGit> {
    let mut line = Vec::with_capacity(128);
    reader.take(MAX_LINE).read_to_end(&mut line).map_err(|_| AskGit)?;
    Ok(line)
}

/// Parses a SHA-1 or SHA-256 id.
fn object_id(text: &[u8]) -> Option<String> {
    let id = text.trim_ascii();
    let is_id = matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| String::from_utf8_lossy(id).to_ascii_lowercase())
}
