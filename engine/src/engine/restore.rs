//! Starting from a stored manifest, so that the first scan reads only the files whose stat has changed.

use super::Engine;
use super::sweep::Reach;
use crate::budget::Budget;
use crate::entry::Entry;
use crate::error::Error;
use crate::ledger::Restore;
use crate::path::{below, parent};
use crate::platform::Platform;
use crate::time::Now;
use crate::tree::{CachedStat, DirId};

/// Git's answers are looked for once for this many rows.
const ROWS_PER_LOOK: usize = 1024;

impl<P: Platform> Engine<P> {
    /// Takes the manifest that `read` hands over, before the first step. The first scan then has the changes since.
    ///
    /// Meanwhile git is asked for the root's configuration and a large index is parsed, both on other threads.
    pub fn restore<T>(&mut self, now: Now, read: impl FnOnce(Restore<'_>) -> T) -> Result<T, Error> {
        let mut last_dir = (Vec::new(), DirId::ROOT);
        self.now = now;
        let (mut outcome, mut rows) = (self.advance_root_rules(), 0_usize);
        let result = read(&mut |path, entry, cached_stat| {
            rows += 1;
            if outcome.is_ok() && rows.is_multiple_of(ROWS_PER_LOOK) {
                outcome = self.advance_root_rules();
            }
            if outcome.is_ok()
                && let Err(error) = self.restore_one(&mut last_dir, path, entry, cached_stat)
            {
                outcome = Err(error);
            }
        });
        self.tree.settle();
        self.tree.commit();
        self.tree.shrink_lists();
        outcome.map(|()| result)
    }

    /// Takes the first visit of the root as far as it goes without a listing, which is the first scan's work.
    fn advance_root_rules(&mut self) -> Result<(), Error> {
        if self.tree.state(DirId::ROOT).watch_mode().is_none() {
            self.tree.state_mut(DirId::ROOT).queue_visit(Reach::Deep);
            return self.start_visit(DirId::ROOT).map(drop);
        }
        self.collect_git_answers();
        if self.tree.state_mut(DirId::ROOT).take_stale_rules() { self.reload_rules(DirId::ROOT) } else { Ok(()) }
    }

    /// Moves from the directory `dir` at `path` to the one at `wanted`, by way of the deepest that holds both.
    #[inline(never)]
    fn change_dir(&mut self, path: &mut Vec<u8>, dir: &mut DirId, wanted: &[u8]) -> Result<(), Error> {
        let holds_wanted = |path: &[u8]| {
            path.is_empty() || wanted.strip_prefix(path).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
        };
        while !holds_wanted(path) {
            self.tree.make_first_digest(*dir, &mut Budget::unlimited());
            path.truncate(parent(path).map_or(0, <[u8]>::len));
            *dir = self.tree.dir(*dir).parent();
        }
        for name in wanted[path.len()..].split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            *dir = self.tree.add_dir(*dir, name)?;
        }
        wanted.clone_into(path);
        Ok(())
    }

    /// Restores one entry, or a removal. The first argument remembers the last directory, since neighbours come
    /// together. It is inlined, and [`Self::change_dir`] is not, so that no row's entry is copied for a call.
    #[inline(always)]
    fn restore_one(
        &mut self,
        (dir_path, dir): &mut (Vec<u8>, DirId),
        path: &[u8],
        entry: Option<Entry>,
        cached_stat: Option<CachedStat>,
    ) -> Result<(), Error> {
        let parent_path = parent(path).unwrap_or_default();
        if parent_path != dir_path {
            self.change_dir(dir_path, dir, parent_path)?;
        }
        let name = if parent_path.is_empty() { path } else { below(path, parent_path.len()) };
        let id = self.tree.add_file(*dir, name)?;
        self.tree.set_entry(id, entry);
        let file = self.tree.file_mut(id);
        file.fingerprint = cached_stat.map(|cached_stat| cached_stat.fingerprint);
        match (entry, cached_stat) {
            (None, _) => self.remove_file(id),
            (_, Some(cached_stat)) => self.links.restore(file, cached_stat.inode, cached_stat.linked),
            (_, None) => {}
        }
        Ok(())
    }
}
