//! The watches that are held, indexed by the engine's id and by the key that the kernel's events use.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;
use treewake_engine::platform::WatchId;

use super::KernelApi;

/// One inotify watch or fanotify mark.
pub(super) struct Watch {
    pub(super) kernel_api: KernelApi,
    /// The four bytes of an inotify descriptor, or a fanotify identity, which is longer.
    pub(super) key: Box<[u8]>,
    /// How many times the engine holds the watch. With no holder it is an orphan: a mark that could not be removed.
    holders: u32,
    /// Whether the kernel still has the watch.
    in_kernel: bool,
    /// Whether the watch has been used for a source directory.
    is_source: bool,
}

/// A set of counted watches. An entry lasts while the engine holds it or the kernel has it.
#[derive(Default)]
pub(super) struct Table {
    watches: Slab<Watch>,
    by_key: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The number of watches that the kernel has.
    len: usize,
}

impl Table {
    pub(super) fn get(&self, id: WatchId) -> &Watch {
        &self.watches[id.0 as usize]
    }

    /// Returns the watch that events name by `key`.
    pub(super) fn find(&self, key: &[u8]) -> Option<WatchId> {
        let found = self.by_key.find(self.hasher.hash_one(key), |&id| *self.watches[id as usize].key == *key);
        found.copied().map(WatchId)
    }

    /// Returns whether the engine still wants the watch.
    pub(super) fn is_held(&self, id: WatchId) -> bool {
        self.get(id).holders > 0
    }

    /// Records one more holder of a watch that the kernel has just confirmed.
    pub(super) fn hold(&mut self, kernel_api: KernelApi, key: &[u8], is_source: bool) -> WatchId {
        let id = self.find(key).unwrap_or_else(|| {
            let id =
                self.watches.insert(Watch { kernel_api, key: key.into(), holders: 0, in_kernel: false, is_source });
            let rehash = |&id: &u32| self.hasher.hash_one(&*self.watches[id as usize].key);
            self.by_key.insert_unique(self.hasher.hash_one(key), id as u32, rehash);
            WatchId(id as u32)
        });
        let watch = &mut self.watches[id.0 as usize];
        self.len += usize::from(!watch.in_kernel);
        watch.holders += 1;
        watch.in_kernel = true;
        watch.is_source |= is_source;
        id
    }

    /// Records one holder fewer. Returns true if the kernel's watch should now be removed.
    pub(super) fn release(&mut self, id: WatchId) -> bool {
        let watch = &mut self.watches[id.0 as usize];
        watch.holders -= 1;
        let is_unwanted = watch.holders == 0 && watch.in_kernel;
        self.forget_if_unused(id);
        is_unwanted
    }

    /// Records that the kernel no longer has this watch.
    pub(super) fn ended(&mut self, id: WatchId) {
        self.len -= usize::from(std::mem::take(&mut self.watches[id.0 as usize].in_kernel));
        self.forget_if_unused(id);
    }

    /// Records that the kernel no longer has any watch of this API.
    pub(super) fn all_ended(&mut self, kernel_api: KernelApi) {
        let of_api = self.watches.iter().filter(|(_, watch)| watch.kernel_api == kernel_api);
        let ids: Vec<_> = of_api.map(|(id, _)| WatchId(id as u32)).collect();
        for id in ids {
            self.ended(id);
        }
    }

    fn forget_if_unused(&mut self, id: WatchId) {
        let watch = self.get(id);
        if watch.holders == 0 && !watch.in_kernel {
            if let Ok(entry) = self.by_key.find_entry(self.hasher.hash_one(&*watch.key), |&other| other == id.0) {
                entry.remove();
            }
            self.watches.remove(id.0 as usize);
        }
    }

    fn in_kernel(&self) -> impl Iterator<Item = &Watch> {
        self.watches.iter().map(|(_, watch)| watch).filter(|watch| watch.in_kernel)
    }

    /// Returns the number of watches that the kernel has.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Returns the number of watches of one API that the kernel has.
    pub(super) fn count(&self, kernel_api: KernelApi) -> usize {
        self.in_kernel().filter(|watch| watch.kernel_api == kernel_api).count()
    }

    pub(super) fn is_in_kernel(&self, key: &[u8]) -> bool {
        self.find(key).is_some_and(|id| self.get(id).in_kernel)
    }

    /// Returns the number of marks that the kernel has and nobody wants.
    pub(super) fn orphans(&self) -> usize {
        self.in_kernel().filter(|watch| watch.holders == 0).count()
    }

    /// Returns whether any source directory is watched through this API.
    pub(super) fn covers_source_with(&self, kernel_api: KernelApi) -> bool {
        self.in_kernel().any(|watch| watch.is_source && watch.kernel_api == kernel_api)
    }
}
