//! Reaches files below a directory without following any symbolic link, so that nothing is read or written elsewhere.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;
use treewake_engine::limits::{LARGE_FILE, MAX_PATH};
use treewake_engine::{Digest, Entry, Mode};
use treewake_platform::{begin_reading, close_written, disk_reads, inherit_access};

use crate::error::{Error, Result};
use crate::store::Store;
use crate::tree::node::is_source_name;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// An open directory: a root, or the destination of an export.
pub struct Disk {
    path: PathBuf,
    top: OwnedFd,
    /// The directory of the last file that was read, since files are read in path order.
    last_read: Option<(Vec<u8>, OwnedFd)>,
    /// How much this thread had read from a disk at the last [`Self::read_ahead`].
    disk_reads: Option<u64>,
}

/// Splits a path into its directory, which is empty at the top, and its name.
pub(crate) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((b"", path), |slash| (&path[..slash], &path[slash + 1..]))
}

/// Returns true if an error in looking up a path means that nothing of the wanted kind is there.
pub(crate) fn is_absence(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

impl Disk {
    /// Opens a directory.
    pub fn open(path: &Path) -> Result<Self> {
        let top =
            fs::open(path, DIRECTORY, fs::Mode::empty()).map_err(|errno| Error::File(path.into(), errno.into()))?;
        Ok(Self { path: path.into(), top, last_read: None, disk_reads: None })
    }

    /// Returns the error for a failed call on a path below the top.
    pub(crate) fn error(&self, path: &[u8], error: impl Into<io::Error>) -> Error {
        Error::File(self.path.join(OsStr::from_bytes(path)), error.into())
    }

    /// Opens a directory below the top.
    pub(crate) fn open_dir(&self, path: &[u8]) -> Result<OwnedFd, Errno> {
        self.descend(path, false)
    }

    /// Opens a directory below the top, and makes it and its ancestors where they are missing.
    pub(crate) fn create_dir(&self, path: &[u8]) -> Result<OwnedFd, Errno> {
        self.descend(path, true)
    }

    fn descend(&self, path: &[u8], creates: bool) -> Result<OwnedFd, Errno> {
        let mut dir = fs::openat(&self.top, c".", DIRECTORY, fs::Mode::empty())?;
        if path.is_empty() {
            return Ok(dir);
        }
        for name in path.split(|&byte| byte == b'/') {
            check_name(name)?;
            let open = || fs::openat(&dir, name, DIRECTORY | OFlags::NOFOLLOW, fs::Mode::empty());
            dir = match open() {
                Err(Errno::NOENT) if creates => match fs::mkdirat(&dir, name, fs::Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => open()?,
                    Err(errno) => return Err(errno),
                },
                opened => opened?,
            };
        }
        Ok(dir)
    }

    /// Opens a regular file or a symbolic link for reading. Returns `None` if neither is there.
    pub(crate) fn open_file(&mut self, path: &[u8]) -> io::Result<Option<SourceFile>> {
        let (dir_path, name) = split(path);
        let dir = match self.last_read.take() {
            Some((last_path, dir)) if last_path == dir_path => dir,
            _ => match self.open_dir(dir_path) {
                Ok(dir) => dir,
                Err(errno) if is_absence(errno) => return Ok(None),
                Err(errno) => return Err(errno.into()),
            },
        };
        let opened = SourceFile::open(dir.as_fd(), name);
        self.last_read = Some((dir_path.into(), dir));
        opened
    }

    /// Lets the disk fetch the start of these files together, unless all since the last call came from the page cache.
    pub(crate) fn read_ahead<'p>(&mut self, paths: impl Iterator<Item = &'p [u8]>) {
        let now = disk_reads();
        if self.disk_reads.replace(now).is_some_and(|before| now > before) {
            for path in paths {
                if let Ok(Some(SourceFile { content: Content::File(file), size, .. })) = self.open_file(path) {
                    begin_reading(file.as_fd(), size.min(LARGE_FILE));
                }
            }
        }
    }

    /// Like [`Self::open_file`], but the file's directory is looked up again, in case that has been replaced.
    pub(crate) fn reopen_file(&mut self, path: &[u8]) -> io::Result<Option<SourceFile>> {
        self.last_read = None;
        self.open_file(path)
    }

    /// Returns true if a regular file or a symbolic link is at a path.
    pub fn has_file(&mut self, path: &[u8]) -> bool {
        let (dir, name) = split(path);
        let stat = self.open_dir(dir).and_then(|dir| fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW));
        stat.is_ok_and(|stat| mode_of(&stat).is_some())
    }
}

/// Refuses a name that source cannot have. Paths come from the ledger too, and nothing that is stored is trusted.
pub(crate) fn check_name(name: &[u8]) -> Result<(), Errno> {
    if is_source_name(name) { Ok(()) } else { Err(Errno::INVAL) }
}

/// Returns the mode that source of this kind has, or `None` for a kind that cannot be source.
pub(crate) fn mode_of(stat: &Stat) -> Option<Mode> {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile if stat.st_mode & 0o100 != 0 => Some(Mode::Executable),
        FileType::RegularFile => Some(Mode::File),
        FileType::Symlink => Some(Mode::Symlink),
        _ => None,
    }
}

/// A regular file, or the text of a symbolic link, open for reading.
pub(crate) struct SourceFile {
    pub(crate) stat: Stat,
    pub(crate) mode: Mode,
    pub(crate) size: u64,
    pub(crate) content: Content,
}

/// What a [`SourceFile`] is read from.
pub(crate) enum Content {
    File(File),
    Link(Cursor<Vec<u8>>),
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Link(text) => text.read(buffer),
        }
    }
}

impl SourceFile {
    /// Opens a name in a directory. Returns `None` if it is absent, or of another kind, which is then left unopened.
    pub(crate) fn open(dir: BorrowedFd<'_>, name: &[u8]) -> io::Result<Option<Self>> {
        match Self::try_open(dir, name) {
            // `readlink` gives this if a file has just taken the link's place.
            Err(errno) if is_absence(errno) || errno == Errno::INVAL => Ok(None),
            opened => Ok(opened?),
        }
    }

    fn try_open(dir: BorrowedFd<'_>, name: &[u8]) -> Result<Option<Self>, Errno> {
        check_name(name)?;
        let stat = fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
        match mode_of(&stat) {
            None => Ok(None),
            Some(Mode::Symlink) => {
                let text = fs::readlinkat(dir, name, Vec::new())?.into_bytes();
                Ok(Some(Self {
                    stat,
                    mode: Mode::Symlink,
                    size: text.len() as u64,
                    content: Content::Link(Cursor::new(text)),
                }))
            }
            Some(_) => {
                // If a FIFO or a terminal has just taken the file's place, opening it must neither block nor adopt it.
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                let file = File::from(fs::openat(dir, name, flags, fs::Mode::empty())?);
                let stat = fs::fstat(&file)?;
                Ok(mode_of(&stat).map(|mode| Self {
                    stat,
                    mode,
                    size: stat.st_size as u64,
                    content: Content::File(file),
                }))
            }
        }
    }

    /// Hashes as many bytes as the file had when it was opened, so that a file which keeps growing still has an end.
    pub(crate) fn read_entry(&mut self) -> io::Result<Entry> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(self.content.by_ref().take(self.size))?;
        Ok(Entry::new(self.mode, hasher.count(), Digest::from_bytes(hasher.finalize().into())))
    }
}

impl Store {
    /// Makes a new file or link in a directory, with stored content. With `inherited` it gets those permissions,
    /// and that file's owner and extended attributes.
    ///
    /// Returns false, with nothing made, if the content is missing or damaged. The inner error is the disk's.
    pub(crate) fn create_file(
        &self,
        dir: BorrowedFd<'_>,
        name: &[u8],
        entry: &Entry,
        inherited: Option<(u32, &File)>,
    ) -> Result<io::Result<bool>> {
        if entry.mode == Mode::Symlink {
            let mut text = Vec::new();
            if entry.size > MAX_PATH as u64 || !matches!(self.read_content(entry, &mut text)?, Ok(true)) {
                return Ok(Ok(false));
            }
            return Ok(fs::symlinkat(text, dir, name).map(|()| true).map_err(io::Error::from));
        }
        // A file that replaces a private one is private from its first byte.
        let initial = match (inherited, entry.mode) {
            (Some(_), _) => 0o600,
            (None, Mode::Executable) => 0o777,
            (None, _) => 0o666,
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = match fs::openat(dir, name, flags, fs::Mode::from_raw_mode(initial)) {
            Ok(file) => File::from(file),
            Err(errno) => return Ok(Err(errno.into())),
        };
        let mut written = self.read_content(entry, &mut file);
        if let Ok(Ok(true)) = written {
            let inheriting = inherited.map_or(Ok(()), |(permissions, old)| inherit_access(&file, old, permissions));
            written = Ok(inheriting.and_then(|()| close_written(file)).map(|()| true));
        }
        if !matches!(written, Ok(Ok(true))) {
            let _ = fs::unlinkat(dir, name, AtFlags::empty());
        }
        written
    }
}
