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
    /// The names that a power cut would leave, which are those as of the last rename.
    durable_names: BTreeMap<String, usize>,
    /// The number of writing operations that succeed before one fails.
    left: Option<usize>,
    /// Whether the operations after that one succeed again.
    fails_once: bool,
    has_failed: bool,
    has_failed_journal_sync: bool,
    /// How often a caller has waited for the disk.
    waits: usize,
    /// A file that is removed just before it is next opened.
    removed_on_open: Option<String>,
}

impl Disk {
    /// Counts one writing operation, and fails it if its turn has come.
    fn spend(&mut self) -> io::Result<()> {
        if self.left != Some(0) {
            self.left = self.left.map(|left| left - 1);
            return Ok(());
        }
        self.has_failed = true;
        if self.fails_once {
            self.left = None;
        }
        Err(io::ErrorKind::StorageFull.into())
    }

    fn sync(&mut self, index: usize) -> io::Result<()> {
        let spent = self.spend();
        let is_journal = self.names.iter().any(|(name, &file)| file == index && name.starts_with("journal"));
        self.has_failed_journal_sync |= is_journal && spent.is_err();
        spent.map(|()| self.files[index].synced = self.files[index].bytes.len())
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Memory(Rc<RefCell<Disk>>);

impl Memory {
    /// Lets this many writing operations succeed, and fails all later ones. With `None`, none fails.
    pub(crate) fn cut_after(&self, operations: Option<usize>) {
        self.0.borrow_mut().left = operations;
    }

    /// Lets this many writing operations succeed, and fails only the next.
    pub(crate) fn fail_once_after(&self, operations: usize) {
        self.cut_after(Some(operations));
        self.0.borrow_mut().fails_once = true;
    }

    /// Removes a file just before it is next opened, as a writer may do after a reader has listed it.
    pub(crate) fn remove_on_open(&self, name: &str) {
        self.0.borrow_mut().removed_on_open = Some(name.into());
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.0.borrow().has_failed
    }

    pub(crate) fn has_failed_journal_sync(&self) -> bool {
        self.0.borrow().has_failed_journal_sync
    }

    pub(crate) fn waits(&self) -> usize {
        self.0.borrow().waits
    }

    pub(crate) fn copy(&self) -> Self {
        Self(Rc::new(self.0.as_ref().clone()))
    }

    /// Simulates a power cut: some of what was not synced is lost, or is there only as zeros.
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
    /// Writes only a part of a long buffer, so that a cut can fall inside a record.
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
        let disk = &mut *self.0.borrow_mut();
        if disk.removed_on_open.take_if(|removed| removed == name).is_some() {
            disk.names.remove(name);
        }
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

    fn duplicate(&self, file: &Writer) -> io::Result<Writer> {
        Ok(Writer(self.clone(), file.1))
    }

    fn sync(&self, file: &mut Writer) -> io::Result<()> {
        self.sync_all(&mut [file]).into_iter().collect()
    }

    fn sync_all(&self, files: &mut [&mut Writer]) -> Vec<io::Result<()>> {
        let disk = &mut *self.0.borrow_mut();
        disk.waits += 1;
        files.iter().map(|file| disk.sync(file.1)).collect()
    }

    fn rename_all(&self, renames: &[(&str, &str)]) -> io::Result<()> {
        let disk = &mut *self.0.borrow_mut();
        disk.waits += 1;
        for &(from, to) in renames {
            let file = disk.spend().and_then(|()| disk.find(from))?;
            disk.names.remove(from);
            disk.names.insert(to.into(), file);
        }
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
