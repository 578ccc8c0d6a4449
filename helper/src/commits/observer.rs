//! Telling a commit from the other things that happen to a file.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};
use treewake_engine::Digest;
use treewake_engine::platform::{Event, Fault, Hint, WatchFault, WatchId};
use treewake_platform::watch::CommitWatcher;
use treewake_platform::{DirectoryId, clock, hash_regular_file};

use crate::api::error::{Error, ErrorKind, Result, shown};
use crate::api::json::{Sequence, path_field};
use crate::api::options::Backend;
use crate::api::root::physical;

/// A link gives the same event as making a file to write it. One with content that is not written to for this long was a link.
const LINK_GRACE: Duration = Duration::from_millis(50);

/// What a [`CommitObserver`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitEvent {
    /// Every commit from here on will be reported.
    #[non_exhaustive]
    Armed {
        /// How many kernel watches are held.
        watches: usize,
        /// The files, as they were given.
        paths: Vec<PathBuf>,
    },
    /// A file was closed after writing, or renamed or linked into place. Commits in quick succession may merge.
    #[non_exhaustive]
    Committed {
        /// As it was given.
        path: PathBuf,
        /// How many bytes it had when it was read.
        size: u64,
        /// Their BLAKE3.
        hash: Digest,
    },
}

impl Serialize for CommitEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Armed { watches, paths } => {
                map.serialize_entry("type", "armed")?;
                map.serialize_entry("watches", watches)?;
                map.serialize_entry("paths", &Sequence(|| paths.iter().map(|path| path.to_string_lossy())))?;
            }
            Self::Committed { path, size, hash } => {
                map.serialize_entry("type", "committed")?;
                path_field(&mut map, path)?;
                map.serialize_entry("size", size)?;
                map.serialize_entry("hash", hash)?;
            }
        }
        map.end()
    }
}

/// One name in one watched directory.
struct Spot {
    dir: PathBuf,
    directory: DirectoryId,
    name: OsString,
    watch: WatchId,
}

struct Subject {
    given: PathBuf,
    own: Spot,
    /// Where it leads, if it is a symbolic link.
    target: Option<Spot>,
    /// It has just appeared, with this size. It is committed if it is left alone until then.
    linked: Option<(Duration, u64)>,
}

impl Subject {
    fn path(&self) -> PathBuf {
        self.own.dir.join(&self.own.name)
    }

    fn spots(&self) -> impl Iterator<Item = &Spot> {
        std::iter::once(&self.own).chain(&self.target)
    }
}

/// Waits for files to be committed. It holds exactly one watch for each distinct parent directory, a symbolic link's
/// target's included. It never recurses, and never polls.
pub struct CommitObserver {
    watcher: CommitWatcher,
    subjects: Vec<Subject>,
    /// Indexes of subjects, each once.
    committed: VecDeque<usize>,
    /// It is reported after the commits that came before it.
    failure: Option<Error>,
}

impl CommitObserver {
    /// Watches for these files, which need not exist. Their directories must.
    pub fn arm(files: impl IntoIterator<Item: AsRef<Path>>, backend: Backend) -> Result<Self> {
        let never_polls = || Error::new(ErrorKind::Usage, "waiting for a commit never polls; choose another --backend");
        let mut watcher =
            CommitWatcher::new((backend != Backend::Poll).then(|| backend.kernel_api()).ok_or_else(never_polls)??)
                .map_err(|error| Error::io("wait for events", &error))?;
        let mut subjects: Vec<Subject> = Vec::new();
        for given in files {
            let given = given.as_ref();
            let parts = given
                .parent()
                .zip(given.file_name())
                .filter(|_| !given.is_dir() && !given.as_os_str().as_bytes().ends_with(b"/"));
            let (dir, name) = parts.ok_or_else(|| {
                Error::new(ErrorKind::Usage, format!("'{}' is a directory; name a file, or use `watch`", shown(given)))
            })?;
            let own = spot(&mut watcher, &physical(dir, |_| true)?.join(name))?;
            if subjects.iter().all(|known| (known.own.watch, &known.own.name) != (own.watch, &own.name)) {
                let mut subject = Subject { given: given.into(), own, target: None, linked: None };
                follow_link(&mut watcher, &mut subject)?;
                subjects.push(subject);
            }
        }
        Ok(Self { watcher, subjects, committed: VecDeque::new(), failure: None })
    }

    /// What it watches.
    pub fn armed(&self) -> CommitEvent {
        CommitEvent::Armed {
            watches: self.watcher.watches(),
            paths: self.subjects.iter().map(|subject| subject.given.clone()).collect(),
        }
    }

    /// The next commit, or `None` if there is none in time. [`Duration::MAX`] is for ever.
    pub fn next_commit(&mut self, timeout: Duration) -> Result<Option<CommitEvent>> {
        let deadline = clock::elapsed().saturating_add(timeout);
        loop {
            while let Some(subject) = self.committed.pop_front().map(|index| &self.subjects[index]) {
                let read = hash_regular_file(&subject.path());
                let unreadable = |error| {
                    Error::new(
                        ErrorKind::Unreadable,
                        format!("cannot read {}: {error}; give this user read access", shown(&subject.given)),
                    )
                };
                // One that has gone again has nothing to report.
                if let Some((size, hash)) = read.map_err(unreadable)? {
                    return Ok(Some(CommitEvent::Committed { path: subject.given.clone(), size, hash }));
                }
            }
            self.failure.clone().map_or(Ok(()), Err)?;
            let graces = self.subjects.iter().filter_map(|subject| subject.linked).map(|(until, _)| until);
            self.receive(graces.fold(deadline, Duration::min))?;
            if self.committed.is_empty() && self.failure.is_none() && clock::elapsed() >= deadline {
                // A directory's removal is not reported while someone is in it, and an ancestor's move never is.
                return self.lost_spot().map_or(Ok(None), |spot| Err(lost(spot)));
            }
        }
    }

    fn lost_spot(&self) -> Option<&Spot> {
        let is_there = |spot: &Spot| DirectoryId::of(&spot.dir).is_ok_and(|found| found.matches(spot.directory));
        self.subjects.iter().flat_map(Subject::spots).find(|spot| !is_there(spot))
    }

    fn receive(&mut self, deadline: Duration) -> Result<()> {
        let (mut hits, subjects) = (Vec::new(), &self.subjects);
        let received = self.watcher.receive(Some(deadline), |event| match event {
            Event::Watched(watch, b"", _) => {
                let spot = subjects.iter().flat_map(Subject::spots).find(|spot| spot.watch == watch);
                self.failure = self.failure.take().or(spot.map(lost));
            }
            Event::Watched(watch, name, hint) => {
                // A file that was linked into place from `O_TMPFILE` goes on being called by its inode's number.
                let is_by_inode = |subject: &Subject| {
                    name.starts_with(b"#")
                        && hint.contains(Hint::CLOSED)
                        && subject.path().metadata().is_ok_and(|file| name[1..] == *file.ino().to_string().as_bytes())
                };
                let is_hit = |subject: &Subject| {
                    subject
                        .spots()
                        .any(|spot| spot.watch == watch && (spot.name.as_bytes() == name || is_by_inode(subject)))
                };
                hits.extend((0..subjects.len()).filter(|&index| is_hit(&subjects[index])).map(|index| (index, hint)));
            }
            Event::Overflow | Event::Rewatch => {
                let message =
                    "the kernel lost events, so a commit may have been missed; look at the files, and wait again";
                self.failure.get_or_insert(Error::new(ErrorKind::Overflow, message));
            }
            Event::Path(..) | Event::Unplaced => {}
        });
        received.map_err(|error| Error::io("wait for events", &error))?;
        hits.into_iter().try_for_each(|(index, hint)| self.take_hint(index, hint))?;
        for index in 0..self.subjects.len() {
            let subject = &mut self.subjects[index];
            let Some((_, before)) = subject.linked.take_if(|(until, _)| *until <= clock::elapsed()) else { continue };
            match subject.path().metadata().map_or(0, |file| file.len()) {
                0 => {}
                size if size == before => self.commit(index),
                // One long write is under way, and will be reported when it ends.
                size => subject.linked = Some((clock::elapsed() + LINK_GRACE, size)),
            }
        }
        Ok(())
    }

    fn take_hint(&mut self, index: usize, hint: Hint) -> Result<()> {
        let subject = &mut self.subjects[index];
        subject.linked = None;
        let mut is_commit = hint.intersects(Hint::CLOSED | Hint::RENAMED);
        if hint.contains(Hint::CREATED) {
            let is_relinked = follow_link(&mut self.watcher, subject)?;
            if let Some(file) = subject.path().metadata().ok().filter(|_| !is_commit && !hint.contains(Hint::WRITTEN)) {
                is_commit = is_relinked || file.nlink() > 1;
                subject.linked = (!is_commit).then(|| (clock::elapsed() + LINK_GRACE, file.len()));
            }
        }
        if is_commit {
            self.commit(index);
        }
        Ok(())
    }

    fn commit(&mut self, index: usize) {
        self.committed.extend((!self.committed.contains(&index)).then_some(index));
    }
}

impl fmt::Debug for CommitObserver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CommitObserver").field(&self.armed()).finish()
    }
}

fn lost(spot: &Spot) -> Error {
    Error::new(
        ErrorKind::RootLost,
        format!("{} was removed, moved or replaced; wait again where the file is now", shown(&spot.dir)),
    )
}

/// Watches the directory of a physical path.
fn spot(watcher: &mut CommitWatcher, path: &Path) -> Result<Spot> {
    let (dir, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
    let bad = |fault| {
        let (kind, remedy) = if fault == Fault::Absent {
            (ErrorKind::BadRoot, "make it first")
        } else {
            (ErrorKind::Unreadable, "give this user read access")
        };
        Error::new(kind, format!("cannot watch the directory {}: {fault}; {remedy}", shown(dir)))
    };
    let watch = watcher.watch(dir.as_os_str().as_bytes(), name.as_bytes()).map_err(|refusal| match refusal {
        WatchFault::Path(fault) => bad(fault),
        WatchFault::Fatal(error) => Error::engine(error),
    })?;
    Ok(Spot {
        dir: dir.into(),
        directory: DirectoryId::of(dir).map_err(|_| bad(Fault::Absent))?,
        name: name.into(),
        watch,
    })
}

/// Watches where a symbolic link leads now, and no longer where it led. Returns whether that is somewhere new.
fn follow_link(watcher: &mut CommitWatcher, subject: &mut Subject) -> Result<bool> {
    let target = Some(physical(&subject.path(), |_| true)?).filter(|target| *target != subject.path());
    if target == subject.target.as_ref().map(|spot| spot.dir.join(&spot.name)) {
        return Ok(false);
    }
    let new = target.map(|target| spot(watcher, &target)).transpose()?;
    if let Some(old) = std::mem::replace(&mut subject.target, new) {
        watcher.unwatch(old.watch, old.dir.as_os_str().as_bytes(), old.name.as_bytes());
    }
    Ok(subject.target.is_some())
}
