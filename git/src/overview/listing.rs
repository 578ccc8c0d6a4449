//! Which worktrees a repository has and where their heads are, which takes one git process.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use treewake::internal::shown;
use treewake::{Digest, Error, ErrorKind, Result, Root};

use super::parallel;
use super::stamps::{SharedSettings, replacements_stamp};
use crate::command::{Git, is_object_id, records, text, unknown_revision};
use crate::dirs::{self, read_small};

const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(200)];

/// A repository's worktrees at one moment.
pub(super) struct Listing {
    /// The git directory that all worktrees share.
    pub(super) common_dir: PathBuf,
    /// The name of the revision that the worktrees are compared with.
    pub(super) against: String,
    /// That revision's commit, unless it is a branch that has none yet.
    pub(super) against_id: Option<String>,
    pub(super) shared: SharedSettings,
    /// A digest of the grafts and the replace refs, if there are any.
    pub(super) replacements: Option<Digest>,
    pub(super) checkouts: Vec<Checkout>,
}

/// One worktree, as git lists it.
pub(super) struct Checkout {
    pub(super) root: Root,
    /// Its own git directory, or the reason why it cannot be read.
    pub(super) git_dir: Result<PathBuf>,
    pub(super) head: Option<String>,
    pub(super) branch: Option<String>,
    pub(super) rebasing: Option<String>,
    /// The commits that a merge in progress brings in.
    pub(super) merge_heads: Vec<String>,
}

/// One paragraph of `git worktree list --porcelain`.
#[derive(Default)]
pub(super) struct Listed {
    pub(super) path: PathBuf,
    pub(super) head: Option<String>,
    pub(super) branch: Option<String>,
    pub(super) is_bare: bool,
    /// Whether it is locked with the words that `git worktree add` uses in English until it has checked the files out.
    pub(super) is_initializing: bool,
    is_locked: bool,
}

impl Listing {
    /// Lists the repository that `root` is in. `against` is resolved there.
    pub(super) fn read(root: &Root, against: Option<&OsStr>) -> Result<Self> {
        let git = Git::at(root.path());
        let mut listed = parse(&list(&git)?);
        let Some(main) = listed.first_mut() else {
            return Err(Error::new(ErrorKind::GitFailed, "git lists no worktree; see `git worktree list`"));
        };
        let common_dir = dirs::git_dir(&main.path).unwrap_or_else(|| main.path.clone());
        // Git names the git directory in place of a main worktree that is kept apart from it, as a submodule's is.
        if !main.is_bare && dirs::git_dir(root.path()).as_ref() == Some(&common_dir) {
            main.path = root.path().into();
        }
        let is_bare = main.is_bare;
        listed.retain(|listed| !listed.is_bare);
        let checkouts = parallel::map(listed.into_iter(), |listed| Checkout::new(listed, &common_dir));
        let checkouts = checkouts.into_iter().collect::<Result<Vec<_>>>()?;
        let (against, against_id) = match (against, checkouts.first()) {
            (Some(given), _) => {
                (text(given.as_bytes()), Some(git.resolve(given)?.ok_or_else(|| unknown_revision(given))?))
            }
            (None, Some(main)) if !is_bare => match (&main.branch, &main.rebasing) {
                (Some(branch), _) => (branch.clone(), main.head.clone()),
                (None, Some(branch)) => (branch.clone(), git.resolve(format!("refs/heads/{branch}").as_ref())?),
                (None, None) => ("main-worktree/HEAD".into(), main.head.clone()),
            },
            (None, _) => ("HEAD".into(), git.resolve("main-worktree/HEAD".as_ref())?),
        };
        let replacements = replacements_stamp(&common_dir);
        Ok(Self {
            shared: SharedSettings::read(&common_dir, replacements),
            replacements,
            common_dir,
            against,
            against_id,
            checkouts,
        })
    }

    pub(super) fn objects(&self) -> PathBuf {
        self.common_dir.join("objects")
    }

    /// Returns whether git may give a commit other parents than its object names. A reftable may hold replace refs.
    pub(super) fn may_override_parents(&self) -> bool {
        self.replacements.is_some() || ["shallow", "reftable"].iter().any(|name| self.common_dir.join(name).exists())
    }

    /// Takes in a change at `path` in the common directory, if that only moves the branch of a linked worktree, as a commit
    /// does. Returns that worktree. The revision that is compared with must be the default one.
    pub(super) fn move_branch(&mut self, path: &Path) -> Option<&Checkout> {
        let branch = path.strip_prefix("refs/heads").ok()?.to_str()?;
        // Git must say what `HEAD` is in a bare repository, and that may be this branch.
        let is_against_other = self.checkouts.first()?.branch.as_ref() == Some(&self.against) && self.against != branch;
        let mut holders = self.checkouts.iter_mut().filter(|checkout| checkout.branch.as_deref() == Some(branch));
        let (Some(checkout), None, true) = (holders.next(), holders.next(), is_against_other) else { return None };
        let head = read_small(&self.common_dir.join(path)).map(|id| text(&id)).filter(|id| is_object_id(id))?;
        checkout.head = Some(head);
        Some(checkout)
    }

    /// Returns the worktree that has this git directory.
    pub(super) fn checkout_with(&self, git_dir: &Path) -> Option<&Checkout> {
        self.checkouts.iter().find(|checkout| checkout.git_dir.as_ref().is_ok_and(|own| own == git_dir))
    }
}

impl Checkout {
    fn new(Listed { path, head, branch, is_initializing, is_locked, .. }: Listed, common_dir: &Path) -> Result<Self> {
        let root = Root::new(&path)?;
        let unreadable = |why: &str| Err(Error::new(ErrorKind::BadRoot, format!("{} {why}", shown(&path))));
        let git_dir = match dirs::git_dir(root.path()) {
            _ if is_initializing => unreadable("is still being created"),
            Some(git_dir) if is_locked && !git_dir.join("index").exists() => unreadable("is not checked out yet"),
            Some(git_dir) if dirs::common_dir(&git_dir) == common_dir => Ok(git_dir),
            _ if !path.exists() => unreadable("does not exist; if it is gone for good, run `git worktree prune`"),
            _ => unreadable("does not lead back to this repository; run `git worktree repair`"),
        };
        let read = |name: &str| Some(text(&read_small(&git_dir.as_ref().ok()?.join(name))?));
        let rebased = || read("rebase-merge/head-name").or_else(|| read("rebase-apply/head-name"));
        let rebasing = if branch.is_none() { rebased().as_deref().and_then(branch_name) } else { None };
        let merged = read("MERGE_HEAD").unwrap_or_default();
        let merge_heads = merged.lines().filter(|id| is_object_id(id)).map(String::from).collect();
        Ok(Self { root, git_dir, head, branch, rebasing, merge_heads })
    }

    /// Returns whether both can be read, and have the same git directory, branch and heads.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        matches!((&self.git_dir, &other.git_dir), (Ok(ours), Ok(theirs)) if ours == theirs)
            && (&self.branch, &self.head, &self.merge_heads) == (&other.branch, &other.head, &other.merge_heads)
    }

    /// Returns the parents that a commit made now would have.
    pub(super) fn parents(&self) -> Vec<String> {
        self.head.iter().chain(&self.merge_heads).cloned().collect()
    }
}

/// Runs `git worktree list`. That fails for a moment while another git is writing a new worktree's files.
fn list(git: &Git) -> Result<Vec<u8>> {
    let run = || git.read(&["worktree", "list", "--porcelain", "-z"]);
    for pause in RETRY_PAUSES {
        match run() {
            Err(error) if error.kind() == ErrorKind::GitFailed => std::thread::sleep(pause),
            result => return result,
        }
    }
    run()
}

fn branch_name(reference: &str) -> Option<String> {
    reference.strip_prefix("refs/heads/").map(String::from)
}

pub(super) fn parse(output: &[u8]) -> Vec<Listed> {
    let mut all: Vec<Listed> = Vec::new();
    for record in records(output) {
        let mut parts = record.splitn(2, |&byte| byte == b' ');
        match (parts.next().unwrap_or_default(), parts.next().unwrap_or_default(), all.last_mut()) {
            (b"worktree", path, _) => all.push(Listed { path: OsStr::from_bytes(path).into(), ..Listed::default() }),
            // A branch with no commit is listed with an id of zeros.
            (b"HEAD", id, Some(listed)) if id.iter().any(|&digit| digit != b'0') => listed.head = Some(text(id)),
            (b"branch", name, Some(listed)) => {
                listed.branch = Some(branch_name(&text(name)).unwrap_or_else(|| text(name)))
            }
            (b"bare", _, Some(listed)) => listed.is_bare = true,
            (b"locked", reason, Some(listed)) => {
                (listed.is_locked, listed.is_initializing) = (true, reason == b"initializing")
            }
            _ => {}
        }
    }
    all
}
