//! The least work that can give an answer by content. These are no peers, but show how near treewake is to a limit.

mod index;
mod watcher;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Mode, OFlags, RawDir, inotify};
use rustix::time::{ClockId, clock_gettime};
use treewake_testkit::Source;

pub(super) use self::index::time_indexing;
pub(crate) use self::watcher::{WATCH_FLAG, watch};

const BUFFER: usize = 64 << 10;

/// The names of a tree's regular files, by directory. They are known beforehand, so nothing is listed or judged.
pub(super) struct Names(Vec<(PathBuf, Vec<PathBuf>)>);

impl Names {
    pub(super) fn of(root: &Path, source: &Source) -> Self {
        let mut dirs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, _) in source.iter().filter(|(_, entry)| entry.0 != "120000") {
            let path = root.join(OsStr::from_bytes(path));
            dirs.entry(path.with_file_name("")).or_default().extend(path.file_name().map(PathBuf::from));
        }
        Self(dirs.into_iter().collect())
    }

    /// Returns the seconds that all cores take to stat each file.
    pub(super) fn time_stats(&self) -> Result<f64> {
        self.time_on_all_cores(|_, dir, names| stat_each(dir, names))
    }

    /// Returns the seconds that all cores take to watch each directory, and to stat it and each file.
    pub(super) fn time_watched_stats(&self) -> Result<f64> {
        let queue = inotify::init(inotify::CreateFlags::CLOEXEC)?;
        self.time_on_all_cores(|path, dir, names| {
            inotify::add_watch(&queue, path, inotify::WatchFlags::MODIFY)?;
            rustix::fs::fstat(dir)?;
            stat_each(dir, names)
        })
    }

    /// Returns the seconds that all cores take to list each directory, to read and hash each file, to hash each
    /// directory's listing, and to write each file's line into memory.
    pub(super) fn time_manifest(&self) -> Result<f64> {
        self.time_on_all_cores(|path, dir, names| {
            let (mut listing, mut lines) = (Vec::new(), Vec::new());
            list(dir)?;
            read_each(dir, names, true, |name, hash| {
                let (path, name) = (path.as_os_str().as_bytes(), name.as_os_str().as_bytes());
                [b"100644 ", name, b"\0", hash.as_bytes()].iter().for_each(|piece| listing.extend_from_slice(piece));
                [hex(&hash).as_bytes(), b"  ", path, name, b"\n"]
                    .iter()
                    .for_each(|piece| lines.extend_from_slice(piece));
            })?;
            black_box((blake3::hash(&listing), lines));
            Ok(())
        })
    }

    /// Times all cores as they call `work` with each directory's path, descriptor and files.
    fn time_on_all_cores(&self, work: impl Fn(&Path, &File, &[PathBuf]) -> Result<()> + Sync) -> Result<f64> {
        let (cores, began, next) = (std::thread::available_parallelism()?.get(), Instant::now(), AtomicUsize::new(0));
        let share = || {
            while let Some((path, names)) = self.0.get(next.fetch_add(1, Ordering::Relaxed)) {
                work(path, &File::open(path)?, names)?;
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..cores).map(|_| scope.spawn(share)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().ok().context("a thread")?)
        })?;
        Ok(began.elapsed().as_secs_f64())
    }

    /// Returns the CPU time that one thread takes to open, stat and read each file, and with `hashes` to hash it too.
    pub(super) fn cpu_for_reads(&self, hashes: bool) -> Result<f64> {
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
        let began = cpu_time()?;
        self.0
            .iter()
            .try_for_each(|(dir, names)| read_each(&File::open(dir)?, names, hashes, |_, hash| _ = black_box(hash)))?;
        Ok((cpu_time()? - began).as_secs_f64())
    }
}

/// Returns a hash in hex. BLAKE3's own conversion is slow enough to raise a floor.
fn hex(hash: &blake3::Hash) -> const_hex::Buffer<32> {
    let mut digits = const_hex::Buffer::new();
    digits.format(hash.as_bytes());
    digits
}

fn list(dir: &File) -> Result<()> {
    let mut buffer = [MaybeUninit::uninit(); BUFFER];
    let mut entries = RawDir::new(dir, &mut buffer);
    while entries.next().transpose()?.is_some() {}
    Ok(())
}

fn stat_each(dir: &File, names: &[PathBuf]) -> Result<()> {
    Ok(names.iter().try_for_each(|name| rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).map(drop))?)
}

/// Reads each file. With `hashes`, it also calls `visit` with the file's name and hash.
fn read_each(dir: &File, names: &[PathBuf], hashes: bool, mut visit: impl FnMut(&Path, blake3::Hash)) -> Result<()> {
    let (mut buffer, mut hasher) = ([MaybeUninit::uninit(); BUFFER], blake3::Hasher::new());
    for name in names {
        let file = rustix::fs::openat(dir, name, OFlags::RDONLY, Mode::empty())?;
        let mut left = rustix::fs::fstat(&file)?.st_size as usize;
        while left > 0 {
            let (bytes, _) = rustix::io::read(&file, &mut buffer)?;
            hasher.update(if hashes { bytes } else { &[] });
            left = left.saturating_sub(bytes.len().max(1));
        }
        if hashes {
            visit(name, hasher.finalize());
        }
        hasher.reset();
    }
    Ok(())
}
