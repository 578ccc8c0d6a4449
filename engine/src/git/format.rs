//! A repository's `extensions.*`, which git takes from the repository's own file alone.

use super::Layout;
use super::config_text::{Setting, is_true, last_value};
use crate::path::{file_name, join};

/// The parts of a repository's format that decide which files to read, and how.
pub(super) struct Format {
    /// The number of bytes in an object id.
    pub(super) id_len: usize,
    /// The path of this worktree's own configuration file, if the repository enables such files.
    pub(super) worktree_config: Option<Vec<u8>>,
    /// A file that changes whenever another branch is checked out.
    pub(super) branch_file: Vec<u8>,
}

impl Format {
    /// Reads the format from the settings in the repository's own configuration file.
    pub(super) fn of(settings: &[Setting], layout: &Layout) -> Self {
        let value = |wanted: &[u8]| last_value(settings, wanted);
        let has_worktree_config = value(b"extensions.worktreeconfig").is_some_and(is_true);
        Self {
            id_len: if value(b"extensions.objectformat").flatten() == Some(b"sha256") { 32 } else { 20 },
            worktree_config: has_worktree_config.then(|| join(&layout.git_dir, b"config.worktree")),
            branch_file: branch_file(value(b"extensions.refstorage").flatten().unwrap_or_default(), layout),
        }
    }
}

/// Returns the file that names the current branch. `storage` is the name of a reference format, or `FORMAT://PATH` for
/// references that are kept outside the git directory.
fn branch_file(storage: &[u8], layout: &Layout) -> Vec<u8> {
    let elsewhere = memchr::memmem::find(storage, b"://").map(|at| join(&layout.common_dir, &storage[at + 3..]));
    let dir = match elsewhere {
        None => layout.git_dir.clone(),
        Some(shared) if layout.git_dir == layout.common_dir => shared,
        Some(shared) => join(&join(&shared, b"worktrees"), file_name(&layout.git_dir)),
    };
    join(&dir, if storage.starts_with(b"reftable") { b"reftable/tables.list" } else { b"HEAD" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_branch_is_found_wherever_references_are_kept() {
        let case = |storage: &str, git_dir: &str, expected: &str| {
            let layout = Layout {
                top: Vec::new(),
                git_dir: git_dir.into(),
                common_dir: "/g".into(),
                git_dir_spelling: None,
                is_trusted: true,
            };
            assert_eq!(branch_file(storage.as_bytes(), &layout), expected.as_bytes(), "{storage}");
        };
        case("", "/g", "/g/HEAD");
        case("reftable", "/g/worktrees/w", "/g/worktrees/w/reftable/tables.list");
        case("files://refs", "/g", "/g/refs/HEAD");
        case("reftable:///r", "/g/worktrees/w", "/r/worktrees/w/reftable/tables.list");
    }
}
