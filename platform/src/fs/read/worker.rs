//! Running the engine's jobs, on whichever thread.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use treewake_engine::Mode;
use treewake_engine::job::{Job, Listing, Reads};
use treewake_engine::limits::{LARGE_FILE, READ_BUFFER};
use treewake_engine::platform::{Fault, Kind, Reading};

use super::cold::{MOST_IN_FLIGHT, Window};
use super::file::OpenFile;
use crate::fs::root::{Progress, Root};
use crate::fs::stat::{fault, transient, with_c_path};
use crate::memory::Buffer;
use crate::os::files::{PASSAGE, disk_reads, for_each_entry, read_if_cached};

pub(crate) struct Worker {
    root: Arc<Root>,
    /// Files that it may hold open at once.
    descriptors: usize,
    buffer: Option<Buffer>,
    /// Made at the first file that is not in the page cache.
    window: Option<Window>,
    /// The filesystem cannot say whether a read would wait, so the last job stands as evidence for the next.
    must_guess: bool,
    /// How much had been read from disk before its last job, and whether that job added any.
    disk_reads: (u64, bool),
}

impl Worker {
    pub(crate) fn new(root: Arc<Root>, descriptors: usize) -> Self {
        Self { root, descriptors, buffer: None, window: None, must_guess: false, disk_reads: (0, false) }
    }

    pub(crate) fn run(&mut self, job: &mut Job) {
        match job {
            Job::List(listing) => {
                let result = self.list(listing);
                listing.finish(result);
                self.root.advance(Progress { dirs: 1, ..Progress::default() });
            }
            Job::Read(reads) => match self.buffer.take().map_or_else(|| Buffer::new(READ_BUFFER), Ok) {
                Ok(mut buffer) => {
                    self.read(reads, &mut buffer);
                    self.buffer = Some(buffer);
                }
                Err(errno) => reads.indexes().for_each(|index| reads.answer(index, Reading::Failed(transient(errno)))),
            },
        }
    }

    fn list(&self, listing: &mut Listing) -> Result<(), Fault> {
        let dir = self.root.open_inside(listing.path(), OFlags::RDONLY | OFlags::DIRECTORY).map_err(fault)?;
        let listed = for_each_entry(dir.as_fd(), |name, kind| {
            let kind = match kind {
                _ if name == c"." || name == c".." => Kind::Other,
                FileType::RegularFile | FileType::Symlink => Kind::File(Mode::File),
                FileType::Directory => Kind::Directory,
                FileType::Unknown => match self.root.stat_at(dir.as_fd(), name) {
                    Err(Errno::NOENT) => Kind::Other,
                    stat => stat?.kind,
                },
                _ => Kind::Other,
            };
            match kind {
                Kind::File(_) => listing.add_file(name.to_bytes()),
                Kind::Directory => listing.add_dir(name.to_bytes()),
                Kind::Other => {}
            }
            Ok(())
        });
        listed.map_err(fault)
    }

    fn read(&mut self, reads: &mut Reads, buffer: &mut [u8]) {
        let root = Arc::clone(&self.root);
        let mut progress = Progress { files: reads.indexes().len() as u64, ..Progress::default() };
        let mut dir: Option<Result<OwnedFd, Errno>> = None;
        for index in reads.indexes() {
            let request = reads.request(index);
            dir.take_if(|_| reads.request(index - 1).dir != request.dir);
            let dir = dir.get_or_insert_with(|| root.open_inside(request.dir, PASSAGE));
            let opened = dir.as_ref().map_err(|&errno| errno).and_then(|dir| {
                let open = |name: &_| Ok(OpenFile::at(&root, dir.as_fd(), name, request.prior, LARGE_FILE, buffer));
                with_c_path(request.name, c".", open)
            });
            let file = match opened.unwrap_or_else(|errno| Err(Reading::Failed(fault(errno)))) {
                Ok(file) => file,
                Err(answer) => {
                    reads.answer(index, answer);
                    continue;
                }
            };
            progress.bytes += file.stat.size;
            if let Some(prefetched) = self.read_if_warm(&file, buffer) {
                reads.answer(index, file.hash(&root, buffer, prefetched, |_| true));
                continue;
            }
            let window = self.window.get_or_insert_with(|| Window::new(self.descriptors.min(MOST_IN_FLIGHT)));
            window.add(index, file);
            if window.is_full() {
                window.flush(&root, buffer, |index, reading| reads.answer(index, reading));
            }
        }
        if let Some(window) = &mut self.window {
            window.flush(&root, buffer, |index, reading| reads.answer(index, reading));
        }
        if self.must_guess {
            let blocks = disk_reads();
            self.disk_reads = (blocks, blocks > self.disk_reads.0);
        }
        root.advance(progress);
    }

    /// How much of the file's start is now in `buffer`, or `None` if reading it would wait for the disk.
    fn read_if_warm(&mut self, file: &OpenFile, buffer: &mut [u8]) -> Option<usize> {
        if file.stat.size == 0 || self.descriptors < 2 {
            return Some(0);
        }
        if !self.must_guess {
            let expected = buffer.len().min(file.stat.size as usize);
            match read_if_cached(file.fd.as_fd(), buffer) {
                Ok(count) => return (count >= expected).then_some(count),
                Err(Errno::AGAIN) => return None,
                Err(_) => (self.must_guess, self.disk_reads) = (true, (disk_reads(), false)),
            }
        }
        (!self.disk_reads.1).then_some(0)
    }
}
