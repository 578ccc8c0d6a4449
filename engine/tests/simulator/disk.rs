//! A filesystem in memory, with reused inode numbers and coarse timestamps. Each edit says what a kernel would report.

use std::collections::BTreeMap;

use treewake_engine::Mode;
use treewake_engine::platform::{Fault, Fingerprint, Hint, Kind, Stat};

pub(crate) type Ino = usize;

/// Timestamps move in steps of this many nanoseconds, as before Linux 6.13.
const TICK: i64 = 4_000_000;

/// What an inode holds.
#[derive(Clone)]
pub(crate) enum Node {
    File(Mode, Vec<u8>),
    Dir(BTreeMap<String, Ino>),
    Fifo,
}

#[derive(Clone)]
struct Inode {
    node: Node,
    changed_at: i64,
    links: u32,
    denied: bool,
}

/// One thing that a kernel would report, to whoever watches.
pub(crate) enum Notice {
    /// Something happened to a name in this directory. The string is the absolute path that the name had.
    Child(Ino, String, Hint),
    /// This file was written to, or its permissions changed.
    Written(Ino),
    /// This directory's permissions changed.
    Chmod(Ino),
    Moved(Ino),
    Deleted(Ino),
}

/// The filesystem, and the notices that its edits have given and no kernel has taken yet.
#[derive(Default)]
pub(crate) struct Disk {
    inodes: Vec<Option<Inode>>,
    pub(crate) wall: i64,
    /// Whether a name is found in any case. It keeps the case that it was given.
    pub(crate) folds_case: bool,
    pub(crate) notices: Vec<Notice>,
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').expect("an absolute path")
}

impl Disk {
    pub(crate) fn new() -> Self {
        let mut disk = Self { wall: 1 << 60, ..Self::default() };
        disk.allocate(Node::Dir(BTreeMap::new()));
        disk
    }

    fn inode(&self, ino: Ino) -> &Inode {
        self.inodes[ino].as_ref().expect("a live inode")
    }

    /// Returns an inode to be edited, and updates its ctime.
    fn change(&mut self, ino: Ino) -> &mut Inode {
        let inode = self.inodes[ino].as_mut().expect("a live inode");
        inode.changed_at = self.wall / TICK * TICK;
        inode
    }

    fn allocate(&mut self, node: Node) -> Ino {
        let ino = self.inodes.iter().position(Option::is_none).unwrap_or(self.inodes.len());
        self.inodes.resize(self.inodes.len().max(ino + 1), None);
        self.inodes[ino] = Some(Inode { node, changed_at: self.wall / TICK * TICK, links: 1, denied: false });
        ino
    }

    fn child<'a>(&self, children: &'a BTreeMap<String, Ino>, name: &str) -> Option<(&'a String, &'a Ino)> {
        if self.folds_case {
            children.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        } else {
            children.get_key_value(name)
        }
    }

    /// Returns a path with each name that exists spelt as the disk has it.
    fn canonical(&self, path: &str) -> String {
        path.split('/').skip(1).fold(String::new(), |dir, name| {
            match self.walk(&dir, false).map(|ino| &self.inode(ino).node) {
                Ok(Node::Dir(children)) => {
                    format!("{dir}/{}", self.child(children, name).map_or(name, |(known, _)| known))
                }
                _ => format!("{dir}/{name}"),
            }
        })
    }

    /// Follows a path to its inode. With `checked`, permissions apply.
    fn walk(&self, path: &str, checked: bool) -> Result<Ino, Fault> {
        path.split('/').skip(1).try_fold(0, |dir, name| match self.inode(dir) {
            Inode { node: Node::Dir(_), denied: true, .. } if checked => Err(Fault::Denied),
            Inode { node: Node::Dir(children), .. } => {
                self.child(children, name).map(|(_, &ino)| ino).ok_or(Fault::Absent)
            }
            _ => Err(Fault::Absent),
        })
    }

    pub(crate) fn find(&self, path: &str) -> Result<Ino, Fault> {
        self.walk(path, true)
    }

    pub(crate) fn read(&self, ino: Ino) -> Result<&Node, Fault> {
        let inode = self.inode(ino);
        if inode.denied { Err(Fault::Denied) } else { Ok(&inode.node) }
    }

    pub(crate) fn stat(&self, ino: Ino) -> Stat {
        let Inode { node, changed_at, links, denied } = self.inode(ino);
        let (kind, size) = match node {
            Node::File(mode, bytes) => (Kind::File(*mode), bytes.len() as u64),
            Node::Dir(_) => (Kind::Directory, 0),
            Node::Fifo => (Kind::Other, 0),
        };
        let mode = u32::from(*denied) + if let Kind::File(mode) = kind { 2 * mode as u32 } else { 8 };
        let (inode, changed_at) = (ino as u64, *changed_at);
        let fingerprint = Fingerprint::of(inode, mode, size, changed_at, changed_at);
        Stat { kind, size, fingerprint, changed_at, device: 1, inode, linked: *links > 1 }
    }

    fn is_dir(&self, ino: Ino) -> bool {
        matches!(self.inode(ino).node, Node::Dir(_))
    }

    /// Returns the directory that would hold `path`, if there is one.
    fn parent_of(&self, path: &str) -> Option<Ino> {
        self.walk(split(path).0, false).ok().filter(|&dir| self.is_dir(dir))
    }

    fn notify(&mut self, path: &str, ino: Ino, hint: Hint) {
        let kind = if self.is_dir(ino) { Hint::DIRECTORY } else { Hint::FILE };
        if let Some(dir) = self.parent_of(path) {
            self.notices.push(Notice::Child(dir, self.canonical(path), hint | kind));
        }
    }

    /// Adds a name to its directory or removes it.
    fn set_child(&mut self, path: &str, ino: Ino, present: bool) {
        let path = &self.canonical(path);
        self.notify(path, ino, if present { Hint::CREATED } else { Hint::REMOVED });
        if let Some(Node::Dir(children)) = self.parent_of(path).map(|dir| &mut self.change(dir).node) {
            let name = split(path).1;
            if present {
                children.insert(name.to_owned(), ino);
            } else {
                children.remove(name);
            }
        }
    }

    /// Makes a node where there is none, if its directory exists.
    pub(crate) fn create(&mut self, path: &str, node: Node) {
        if self.parent_of(path).is_some() && self.walk(path, false).is_err() {
            let ino = self.allocate(node);
            self.set_child(path, ino, true);
        }
    }

    pub(crate) fn mkdir_all(&mut self, path: &str) {
        for end in path.match_indices('/').map(|(at, _)| at).skip(1).chain([path.len()]) {
            self.create(&path[..end], Node::Dir(BTreeMap::new()));
        }
    }

    pub(crate) fn write(&mut self, path: &str, mode: Mode, bytes: &[u8]) {
        self.create(path, Node::File(mode, Vec::new()));
        if let Some(ino) = self.walk(path, false).ok().filter(|&ino| matches!(self.inode(ino).node, Node::File(..))) {
            self.change(ino).node = Node::File(mode, bytes.to_vec());
            self.notify(path, ino, Hint::empty());
            self.notices.push(Notice::Written(ino));
        }
    }

    /// Makes a hard link. Like a kernel, it reports nothing for the name that was there already.
    pub(crate) fn link(&mut self, from: &str, to: &str) {
        let ino = self.walk(from, false).expect("a file to link");
        self.change(ino).links += 1;
        self.set_child(to, ino, true);
    }

    pub(crate) fn set_denied(&mut self, path: &str, denied: bool) {
        if let Ok(ino) = self.walk(path, false) {
            self.change(ino).denied = denied;
            self.notify(path, ino, Hint::empty());
            self.notices.push(if self.is_dir(ino) { Notice::Chmod(ino) } else { Notice::Written(ino) });
        }
    }

    /// Returns every path below `dir`, parents first.
    pub(crate) fn paths_below(&self, dir: &str) -> Vec<String> {
        let Ok(Node::Dir(children)) = self.walk(dir, false).map(|ino| &self.inode(ino).node) else { return Vec::new() };
        let with_descendants = |path: String| [vec![path.clone()], self.paths_below(&path)].concat();
        children.keys().flat_map(|name| with_descendants(format!("{dir}/{name}"))).collect()
    }

    /// Makes everything readable again.
    pub(crate) fn allow_all(&mut self) {
        for path in self.paths_below("") {
            if self.walk(&path, false).is_ok_and(|ino| self.inode(ino).denied) {
                self.set_denied(&path, false);
            }
        }
    }

    pub(crate) fn remove(&mut self, path: &str) {
        for path in self.paths_below(path).iter().rev().map(String::as_str).chain([path]) {
            if let Ok(ino) = self.walk(path, false) {
                self.set_child(path, ino, false);
                self.drop_link(ino);
            }
        }
    }

    fn drop_link(&mut self, ino: Ino) {
        self.change(ino).links -= 1;
        if self.inode(ino).links == 0 {
            self.inodes[ino] = None;
            self.notices.push(Notice::Deleted(ino));
        }
    }

    /// Renames a path. A file replaces a file in one step, and anything else in the way is removed first.
    pub(crate) fn rename(&mut self, from: &str, to: &str) {
        let within = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        let Ok(ino) = self.walk(from, false) else { return };
        let (old, new) = (self.canonical(from), self.canonical(to));
        let is_respelling = old == new && split(&old).1 != split(to).1;
        if self.parent_of(to).is_none() || (!is_respelling && (within(&old, &new) || within(&new, &old))) {
            return;
        }
        match self.walk(to, false) {
            Ok(_) if is_respelling => {}
            Ok(old) if self.is_dir(old) || self.is_dir(ino) => self.remove(to),
            Ok(old) => self.drop_link(old),
            Err(_) => {}
        }
        let first_notice = self.notices.len();
        self.set_child(from, ino, false);
        self.set_child(to, ino, true);
        for notice in &mut self.notices[first_notice..] {
            if let Notice::Child(.., hint) = notice {
                *hint |= Hint::RENAMED;
            }
        }
        self.change(ino);
        self.notices.push(Notice::Moved(ino));
    }
}
