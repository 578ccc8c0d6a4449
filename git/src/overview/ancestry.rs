//! How a worktree's commits stand to the revision that it is compared with.

use std::path::Path;

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use serde::{Deserialize, Serialize};
use treewake::{Digest, Error, ErrorKind, Result};

use super::listing::{Checkout, Listing};
use super::snapshot::key;
use super::stamps::stamp;
use crate::command::{Git, is_object_id, text};
use crate::dirs::read_small;

/// A commit of more bytes than this is left to git.
const MAX_COMMIT: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Ancestry {
    /// A digest of the commits that this was worked out from.
    pub(super) inputs: Digest,
    /// The merge base, unless the histories are unrelated.
    pub(super) base: Option<String>,
    pub(super) ahead: u64,
    pub(super) behind: u64,
}

impl Ancestry {
    /// Returns a digest of all that the ancestry of a worktree with these heads depends on.
    pub(super) fn inputs(listing: &Listing, heads: &[String]) -> Digest {
        key(&(heads, &listing.against_id, stamp(&listing.common_dir.join("shallow")), listing.replacements))
    }

    /// Returns `earlier` if it has the present `inputs`, and otherwise works the ancestry out again.
    pub(super) fn update(
        earlier: Option<Self>,
        git: &Git,
        listing: &Listing,
        checkout: &Checkout,
        inputs: Digest,
    ) -> Result<Self> {
        let earlier = match earlier {
            Some(earlier) if earlier.inputs == inputs => return Ok(earlier),
            outdated => outdated,
        };
        let count = |commit: &str| Ok(git.line(&["rev-list", "--count", commit])?.parse().unwrap_or_default());
        let (against, head) = match (&listing.against_id, &checkout.head) {
            (Some(against), Some(head)) => (against, head),
            (against, head) => {
                let [behind, ahead] = [against, head].map(|commit| commit.as_deref().map_or(Ok(0), count));
                return Ok(Self { inputs, base: None, ahead: ahead?, behind: behind? });
            }
        };
        if against == head {
            return Ok(Self { inputs, base: Some(head.clone()), ahead: 0, behind: 0 });
        }
        let counts = earlier.and_then(|earlier| earlier.counts_after_commit(listing, head));
        let (behind, ahead) = counts.map_or_else(|| count_both_sides(git, against, head), Ok)?;
        let base = match (behind, ahead) {
            (0, _) => Some(against.clone()),
            (_, 0) if checkout.merge_heads.is_empty() => Some(head.clone()),
            // Given several heads, git finds the base that their merge will have. So a merge in progress adds nothing.
            _ => git.line_if_any(&[vec!["merge-base".into(), against.clone()], checkout.parents()].concat())?,
        };
        if base.is_none() && listing.common_dir.join("shallow").exists() {
            let message = "the clone is too shallow to hold a merge base; fetch more with `git fetch --deepen 100`";
            return Err(Error::new(ErrorKind::GitFailed, message));
        }
        Ok(Self { inputs, base, ahead, behind })
    }

    /// Returns how far `head` is behind and ahead, if its only parent is the head that `self` was worked out for, and
    /// nothing else has changed. That is the usual way for a head to move, and it needs no walk through the history.
    fn counts_after_commit(&self, listing: &Listing, head: &str) -> Option<(u64, u64)> {
        // A head that is only behind may have been fast-forwarded to a commit that the other side has. Any other
        // head is the other side's own or is missing from its history, so its child is missing from that too.
        if (self.ahead == 0 && self.behind > 0) || listing.may_override_parents() {
            return None;
        }
        let parent = only_parent(&read_loose_object(&listing.objects(), head)?)?;
        (self.inputs == Self::inputs(listing, &[parent])).then_some((self.behind, self.ahead.saturating_add(1)))
    }
}

/// Asks git how many commits only `left` has, and how many only `right`.
fn count_both_sides(git: &Git, left: &str, right: &str) -> Result<(u64, u64)> {
    let counts = git.line(&["rev-list", "--left-right", "--count", &format!("{left}...{right}")])?;
    let counts = counts.split_once('\t').and_then(|(left, right)| left.parse().ok().zip(right.parse().ok()));
    counts.ok_or_else(|| Error::new(ErrorKind::GitFailed, "`git rev-list` printed no counts; see `git fsck`"))
}

/// Returns an object with its header, unless it is packed, large or damaged.
fn read_loose_object(objects: &Path, id: &str) -> Option<Vec<u8>> {
    let (dir, name) = id.split_at_checked(2)?;
    decompress_to_vec_zlib_with_limit(&read_small(&objects.join(dir).join(name))?, MAX_COMMIT).ok()
}

/// Returns the parent of a commit that has exactly one. The object's first line is `commit SIZE NUL tree ID`, and the
/// parents follow.
pub(super) fn only_parent(object: &[u8]) -> Option<String> {
    let mut lines = object.strip_prefix(b"commit ")?.split(|&byte| byte == b'\n').skip(1);
    let parent = text(lines.next()?.strip_prefix(b"parent ")?);
    (is_object_id(&parent) && lines.next()?.starts_with(b"author ")).then_some(parent)
}
