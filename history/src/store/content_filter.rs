//! Spares a capture of many new contents its lookups. Each goes to a random page of the index of keys, so it gets slower as
//! the store grows.

use std::collections::HashSet;

use treewake_engine::Digest;

use super::{Key, Store};
use crate::error::Result;

/// The keys are not loaded before this many lookups have found nothing.
const MIN_MISSES: u64 = 1024;
/// The most keys that are loaded for each of those lookups. Their number is taken to be the highest id of an object.
const KEYS_PER_MISS: u64 = 2;

/// The start of each stored content's hash.
struct Loaded {
    prefixes: HashSet<u32>,
    /// SQLite's `data_version` when they were read. It moves when another connection commits.
    version: i64,
}

/// Looks up contents for one capture, which must tell it of each one that it adds.
#[derive(Default)]
pub(crate) struct ContentFilter {
    loaded: Option<Loaded>,
    /// How many lookups have found nothing since the keys were last dropped.
    misses: u64,
}

fn prefix(hash: &[u8]) -> u32 {
    hash.first_chunk().copied().map_or(0, u32::from_ne_bytes)
}

impl ContentFilter {
    /// Drops the keys if another process has written since they were loaded, and loads them once that would take less time
    /// than the misses have. Call this first in each [`Store::read`] that has lookups.
    pub(crate) fn refresh(&mut self, store: &Store) -> Result<()> {
        if self.misses < MIN_MISSES {
            return Ok(());
        }
        let version = store.number("PRAGMA data_version")?;
        match &self.loaded {
            Some(loaded) if loaded.version != version => *self = Self::default(),
            None if KEYS_PER_MISS * self.misses >= store.last_object_id()?.cast_unsigned() => {
                let sql = "SELECT substr(key, 2) FROM objects WHERE key > x'66' AND key < x'67'";
                let prefixes = store.query_all(sql, [], |row| Ok(prefix(row.get_ref(0)?.as_blob()?)))?;
                self.loaded = Some(Loaded { prefixes: HashSet::from_iter(prefixes), version });
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns true if a content is stored.
    pub(crate) fn is_stored(&mut self, store: &Store, hash: Digest) -> Result<bool> {
        let may_be_stored =
            self.loaded.as_ref().is_none_or(|loaded| loaded.prefixes.contains(&prefix(hash.as_bytes())));
        let is_stored = may_be_stored && store.is_complete(Key::File(hash))?;
        self.misses += u64::from(!is_stored);
        Ok(is_stored)
    }

    /// Notes a content that this capture has written.
    pub(crate) fn add(&mut self, hash: Digest) {
        if let Some(loaded) = &mut self.loaded {
            loaded.prefixes.insert(prefix(hash.as_bytes()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(store: &Store, text: &str) -> Digest {
        let hash = Digest::of(text.as_bytes());
        assert!(store.write(|| store.add_new_content(store.last_object_id()? + 1, hash, None)).unwrap());
        hash
    }

    #[test]
    fn it_finds_what_was_there_and_what_it_or_another_process_adds() {
        let dir = tempfile::tempdir().unwrap();
        let [own, other] = [(); 2].map(|()| Store::create(dir.path()).unwrap());
        let look_up = |filter: &mut ContentFilter, hash| {
            own.read(|| filter.refresh(&own).and_then(|()| filter.is_stored(&own, hash))).unwrap()
        };
        let (mut filter, earlier) = (ContentFilter::default(), add(&other, "earlier"));
        for number in 0..=MIN_MISSES {
            assert!(!look_up(&mut filter, Digest::of(&number.to_ne_bytes())));
        }
        let added = add(&own, "own");
        filter.add(added);
        assert!(look_up(&mut filter, earlier) && look_up(&mut filter, added));
        assert!(filter.loaded.is_some(), "its own commits do not drop the keys");
        assert!(look_up(&mut filter, add(&other, "later")));
    }
}
