//! The least watcher that answers an edit with the file's hash and the root's digest. It has no rules, follows no name that
//! comes or goes, and cannot be stopped in order.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Mode, OFlags, inotify};

use super::{BUFFER, hex};

/// The argument that makes the rig run [`watch`].
pub(crate) const WATCH_FLAG: &str = "--floor-watcher";

struct Dir {
    open: File,
    /// The path from the root, with a slash at its end unless it is empty.
    path: String,
    /// The bytes whose hash is the directory's digest, kept ready.
    listing: Vec<u8>,
    /// Where each file's hash is in the listing.
    files: HashMap<CString, usize>,
    /// The parent's watch, and where this directory's digest is in the parent's listing.
    parent: Option<(i32, usize)>,
}

/// The directories, by their watches.
type Dirs = BTreeMap<i32, Dir>;

/// Watches and reads the directory at `path` and all below it, and returns its digest.
fn scan(queue: &OwnedFd, dirs: &mut Dirs, path: String, parent: Option<(i32, usize)>) -> Result<blake3::Hash> {
    let place = format!("./{path}");
    let watch = inotify::add_watch(queue, &place, inotify::WatchFlags::MODIFY)?;
    let mut dir = Dir { open: File::open(&place)?, path, listing: Vec::new(), files: HashMap::new(), parent };
    let mut children: Vec<_> = fs::read_dir(&place)?.flatten().filter(|child| child.file_name() != ".git").collect();
    children.sort_by_key(fs::DirEntry::file_name);
    for child in children {
        let (name, is_dir) = (CString::new(child.file_name().into_vec())?, child.file_type()?.is_dir());
        dir.listing.extend([if is_dir { &b"40000 "[..] } else { b"100644 " }, name.as_bytes_with_nul()].concat());
        let offset = dir.listing.len();
        let hash = if is_dir {
            scan(queue, dirs, format!("{}{}/", dir.path, name.to_str()?), Some((watch, offset)))?
        } else {
            dir.files.insert(name, offset);
            blake3::hash(&fs::read(child.path())?)
        };
        dir.listing.extend(hash.as_bytes());
    }
    let digest = blake3::hash(&dir.listing);
    dirs.insert(watch, dir);
    Ok(digest)
}

/// Reads a small file, after the stat that keeps a FIFO or a device from being opened.
fn read<'b>(dir: &File, name: &CStr, buffer: &'b mut [u8]) -> Result<&'b [u8]> {
    rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let len = File::from(rustix::fs::openat(dir, name, OFlags::RDONLY, Mode::empty())?).read(buffer)?;
    Ok(&buffer[..len])
}

/// Puts `hash` into a listing, hashes that and each one above it again, and returns the root's digest.
fn update(dirs: &mut Dirs, place: (i32, usize), mut hash: blake3::Hash) -> Result<blake3::Hash> {
    let mut next = Some(place);
    while let Some((watch, offset)) = next {
        let dir = dirs.get_mut(&watch).context("a directory")?;
        dir.listing[offset..][..blake3::OUT_LEN].copy_from_slice(hash.as_bytes());
        (hash, next) = (blake3::hash(&dir.listing), dir.parent);
    }
    Ok(hash)
}

/// Prints the path, the hash and the root's digest for each write to a known file below the current directory.
pub(crate) fn watch() -> Result<()> {
    let (queue, mut dirs) = (inotify::init(inotify::CreateFlags::empty())?, Dirs::new());
    scan(&queue, &mut dirs, String::new(), None)?;
    println!(r#"{{"type":"ready"}}"#);
    let (mut events, mut buffer, mut line) = ([MaybeUninit::uninit(); 4096], vec![0; BUFFER], Vec::new());
    let mut events = inotify::Reader::new(&queue, &mut events);
    loop {
        let event = events.next()?;
        let Some((dir, name)) = dirs.get(&event.wd()).zip(event.file_name()) else { continue };
        let Some(&offset) = dir.files.get(name) else { continue };
        let hash = blake3::hash(read(&dir.open, name, &mut buffer)?);
        line.clear();
        write!(line, r#"{{"changes":[{{"path":"{}{}","hash":"{}"}}],"#, dir.path, name.to_str()?, hex(&hash).as_str())?;
        writeln!(line, r#""digest":"{}"}}"#, hex(&update(&mut dirs, (event.wd(), offset), hash)?).as_str())?;
        std::io::stdout().write_all(&line)?;
    }
}
