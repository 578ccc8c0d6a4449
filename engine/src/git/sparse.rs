//! The directories that a sparse index has in place of their files.
//!
//! Only one that is on the disk can bear on a verdict, so only such a one is listed. Having git expand the whole index
//! would cost what the index was made sparse to save, and writes objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Layout, ask, not_fetched};
use crate::error::Error;
use crate::inputs::{Care, Tracer, unless_denied};
use crate::path::join;
use crate::platform::Platform;

/// What `git ls-tree -r -z` prints of one tree.
#[derive(Clone)]
pub(super) struct Listing {
    id: Box<[u8]>,
    records: Arc<[u8]>,
}

impl Listing {
    /// Each file's path below the tree, its mode and its object id. Reads `MODE SP TYPE SP ID TAB PATH NUL`.
    pub(super) fn files(&self) -> impl Iterator<Item = (&[u8], u32, &str)> {
        self.records.split(|&byte| byte == 0).filter_map(|record| {
            let tab = memchr::memchr(b'\t', record)?;
            let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
            Some((&record[tab + 1..], u32::from_str_radix(fields.next()?, 8).ok()?, fields.nth(1)?))
        })
    }
}

/// By path, each with its listing if it was on the disk.
#[derive(Default)]
pub(super) struct SparseDirs(BTreeMap<Box<[u8]>, Option<Listing>>);

/// One that is not is watched for.
fn is_on_disk(tracer: &mut Tracer<'_, impl Platform>, layout: &Layout, dir: &[u8]) -> Result<bool, Error> {
    Ok(unless_denied(tracer.look(&join(&layout.top, dir), Care::WhileMissing))?.is_some())
}

impl SparseDirs {
    /// Takes in the directory whose tree has this id in hex, and returns its listing if that is needed.
    pub(super) fn add(
        &mut self,
        tracer: &mut Tracer<'_, impl Platform>,
        layout: &Layout,
        (dir, id): (&[u8], Box<[u8]>),
        previous: Option<&Self>,
    ) -> Result<Option<Listing>, Error> {
        let mut listing = None;
        if is_on_disk(tracer, layout, dir)? {
            listing = previous.and_then(|previous| previous.0.get(dir)?.clone()).filter(|known| known.id == id);
            if listing.is_none() {
                let (what, mut records) = (join(&layout.top, dir), Vec::new());
                let list: [&[u8]; _] = [b"ls-tree", b"-r", b"-z", &id];
                ask(tracer.platform, layout, &what, &list, &mut |piece| records.extend(piece)).map_err(not_fetched)?;
                listing = Some(Listing { id, records: records.into() });
            }
        }
        self.0.insert(dir.into(), listing.clone());
        Ok(listing)
    }

    /// Whether none has come to the disk since they were taken in.
    pub(super) fn suffice(&self, tracer: &mut Tracer<'_, impl Platform>, layout: &Layout) -> Result<bool, Error> {
        for (dir, _) in self.0.iter().filter(|(_, listing)| listing.is_none()) {
            if is_on_disk(tracer, layout, dir)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
