//! A store in memory that can be cut at any operation, and that forgets what was not synced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Cursor, Write};
use std::rc::Rc;

use fastrand::Rng;
use treewake_engine::ledger::Store;

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced: usize,
}

#[derive(Clone, Default)]
struct Disk {
    files: Vec<File>,
    names: BTreeMap<String, usize>,
    /// The names as of the last rename.
    durable_names: BTreeMap<String, usize>,
    /// Writing operations that succeed before all fail.
    left: Option<usize>,
}

impl Disk {
    fn spend(&mut self) -> io::Result<()> {
        self.left = self.left.map(|left| left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)).transpose()?;
        Ok(())
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Memory(Rc<RefCell<Disk>>);

impl Memory {
    pub(crate) fn cut_after(&self, operations: Option<usize>) {
        self.0.borrow_mut().left = operations;
    }

    pub(crate) fn copy(&self) -> Self {
        Self(Rc::new(self.0.as_ref().clone()))
    }

    /// Some of what was not synced is lost, or is there only as zeros.
    pub(crate) fn cut_power(&self, random: &mut Rng) {
        let disk = &mut *self.0.borrow_mut();
        if random.bool() {
            disk.names = disk.durable_names.clone();
        }
        for File { bytes, synced } in &mut disk.files {
            let (len, kept) = (bytes.len(), random.usize(*synced..=bytes.len()));
            bytes.truncate(kept);
            bytes.resize(if random.bool() { len } else { kept }, 0);
        }
    }

    pub(crate) fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let disk = self.0.borrow();
        disk.names.iter().map(|(name, &file)| (name.clone(), disk.files[file].bytes.clone())).collect()
    }

    pub(crate) fn tamper(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let disk = &mut *self.0.borrow_mut();
        let file = &mut disk.files[disk.names[name]];
        edit(&mut file.bytes);
        file.synced = file.bytes.len();
    }
}

pub(crate) struct Writer(Memory, usize);

impl Write for Writer {
    /// It takes only a part, so that a cut can fall inside a record.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (disk, taken) = (&mut *self.0.0.borrow_mut(), bytes.len().min(300));
        disk.spend()?;
        disk.files[self.1].bytes.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store for Memory {
    type Reader = Cursor<Vec<u8>>;
    type Writer = Writer;

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Self::Reader> {
        let disk = self.0.borrow();
        Ok(Cursor::new(disk.files[disk.find(name)?].bytes.clone()))
    }

    fn append(&self, name: &str, len: u64) -> io::Result<Writer> {
        let disk = &mut *self.0.borrow_mut();
        disk.spend()?;
        let index = *disk.names.entry(name.into()).or_insert(disk.files.len());
        disk.files.resize(disk.files.len().max(index + 1), File::default());
        let file = &mut disk.files[index];
        file.bytes.resize(len as usize, 0);
        file.synced = file.synced.min(file.bytes.len());
        Ok(Writer(self.clone(), index))
    }

    fn sync(&self, file: &mut Writer) -> io::Result<()> {
        let disk = &mut *self.0.borrow_mut();
        disk.spend()?;
        disk.files[file.1].synced = disk.files[file.1].bytes.len();
        Ok(())
    }

    fn sync_later(&self, _: &mut Writer) {}

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let disk = &mut *self.0.borrow_mut();
        let file = disk.spend().and_then(|()| disk.find(from))?;
        disk.names.remove(from);
        disk.names.insert(to.into(), file);
        disk.spend()?;
        disk.durable_names = disk.names.clone();
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let disk = &mut *self.0.borrow_mut();
        disk.spend()?;
        disk.names.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }
}
