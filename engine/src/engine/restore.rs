//! Starting from a stored manifest, so that the first scan reads only the files whose stat has changed.

use super::Engine;
use crate::entry::Entry;
use crate::error::Error;
use crate::ledger::Restore;
use crate::path::{file_name, parent};
use crate::platform::Platform;
use crate::tree::{CachedStat, DirId};

impl<P: Platform> Engine<P> {
    /// Takes the manifest that `read` hands over, before the first step. The first scan then has the changes since.
    pub fn restore<T>(&mut self, read: impl FnOnce(Restore<'_>) -> T) -> Result<T, Error> {
        let mut last_dir = (Vec::new(), DirId::ROOT);
        let mut outcome = Ok(());
        let result = read(&mut |path, entry, cached_stat| {
            if outcome.is_ok() {
                outcome = self.restore_one(&mut last_dir, path, entry, cached_stat);
            }
        });
        self.tree.settle();
        self.tree.commit();
        outcome.map(|()| result)
    }

    /// Restores one entry, or a removal. The first argument remembers the last directory, since neighbours come
    /// together.
    fn restore_one(
        &mut self,
        (dir_path, dir): &mut (Vec<u8>, DirId),
        path: &[u8],
        entry: Option<Entry>,
        cached_stat: Option<CachedStat>,
    ) -> Result<(), Error> {
        let parent_path = parent(path).unwrap_or_default();
        if parent_path != dir_path {
            let mut names = parent_path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
            *dir = names.try_fold(DirId::ROOT, |dir, name| self.tree.add_dir(dir, name))?;
            parent_path.clone_into(dir_path);
        }
        let id = self.tree.add_file(*dir, file_name(path))?;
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
