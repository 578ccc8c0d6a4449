//! Paths and their order. A directory sorts as `NAME/`, which makes a walk of the tree come out in path order.

use std::cmp::Ordering;
use std::iter;

use arrayvec::ArrayVec;

use super::{CachedStat, DirId, FileId, Tree};
use crate::entry::Entry;
use crate::limits::MAX_PATH;
use crate::path::PathBuffer;

/// Compares two siblings, each a name and whether it is a directory.
#[inline]
pub(super) fn compare((a, a_is_dir): (&[u8], bool), (b, b_is_dir): (&[u8], bool)) -> Ordering {
    let common = a.len().min(b.len());
    let next = |name: &[u8], is_dir: bool| name.get(common).copied().or(is_dir.then_some(b'/'));
    a[..common].cmp(&b[..common]).then_with(|| next(a, a_is_dir).cmp(&next(b, b_is_dir)))
}

/// A file or a subdirectory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Child {
    File(FileId),
    Dir(DirId),
}

/// How far a pass over one directory's children has come.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    files: usize,
    dirs: usize,
}

/// How far a walk of the tree has come. The tree must not change between the calls that share one.
pub struct Walk {
    /// The path of the directory at the top of the stack.
    path: PathBuffer,
    stack: Vec<(DirId, Position)>,
}

impl Default for Walk {
    fn default() -> Self {
        Self { path: PathBuffer::new(b""), stack: vec![(DirId::ROOT, Position::default())] }
    }
}

/// The path of a file in the tree, spelled out only on request.
pub struct FilePath<'a, S> {
    tree: &'a Tree<S>,
    file: FileId,
}

impl<S> FilePath<'_, S> {
    /// Writes the path at the start of `buffer`, which must hold [`MAX_PATH`] bytes.
    pub fn write<'b>(&self, buffer: &'b mut [u8]) -> &'b [u8] {
        let (dir, name) = (self.tree.file(self.file).parent(), self.tree.file_name(self.file));
        let path = &mut buffer[..self.tree.child_path_len(dir, name)];
        self.tree.fill_path(dir, name, path);
        path
    }

    /// Calls `call` with the path. Unlike [`Self::write`], this touches no more memory than the path takes.
    pub fn with<T>(&self, call: impl FnOnce(&[u8]) -> T) -> T {
        let (dir, name) = (self.tree.file(self.file).parent(), self.tree.file_name(self.file));
        let mut path = ArrayVec::<u8, MAX_PATH>::new();
        path.extend(iter::repeat_n(0, self.tree.child_path_len(dir, name)));
        self.tree.fill_path(dir, name, &mut path);
        call(&path)
    }
}

impl<S> Tree<S> {
    /// Returns the length of the relative path of a name in a directory.
    pub(super) fn child_path_len(&self, dir: DirId, name: &[u8]) -> usize {
        usize::from(self.dir(dir).path_len) + usize::from(dir != DirId::ROOT) + name.len()
    }

    /// Fills `path`, which has the right length, from its end.
    fn fill_path<'a>(&'a self, mut dir: DirId, mut name: &'a [u8], path: &mut [u8]) {
        let mut end = path.len();
        loop {
            path[end - name.len()..end].copy_from_slice(name);
            if dir == DirId::ROOT {
                return;
            }
            end -= name.len() + 1;
            path[end] = b'/';
            (dir, name) = (self.dir(dir).parent, self.dir_name(dir));
        }
    }

    /// Sets `path` to the path of a directory.
    pub(crate) fn write_dir_path(&self, id: DirId, path: &mut PathBuffer) {
        let dir = self.dir(id);
        self.fill_path(dir.parent, self.dir_name(id), path.reset(dir.path_len.into()));
    }

    pub(super) fn path(&self, file: FileId) -> FilePath<'_, S> {
        FilePath { tree: self, file }
    }

    /// Compares the paths of two files without spelling them out.
    pub(super) fn compare_paths(&self, a: FileId, b: FileId) -> Ordering {
        let start = |file| (self.file(file).parent(), (self.file_name(file), false));
        let (mut a, mut b) = (start(a), start(b));
        while a.0 != b.0 {
            let deeper = if self.dir(a.0).depth >= self.dir(b.0).depth { &mut a } else { &mut b };
            *deeper = (self.dir(deeper.0).parent, (self.dir_name(deeper.0), true));
        }
        compare(a.1, b.1)
    }

    fn key(&self, child: Child) -> (&[u8], bool) {
        match child {
            Child::File(file) => (self.file_name(file), false),
            Child::Dir(dir) => (self.dir_name(dir), true),
        }
    }

    pub(super) fn compare_children(&self, a: Child, b: Child) -> Ordering {
        compare(self.key(a), self.key(b))
    }

    /// Returns the position just before a child.
    pub(super) fn position_of(&self, dir: DirId, child: Child) -> Position {
        let (dir, is_before) = (self.dir(dir), |other| self.compare_children(other, child).is_lt());
        Position {
            files: dir.files.partition_point(|&file| is_before(Child::File(file))),
            dirs: dir.dirs.partition_point(|&dir| is_before(Child::Dir(dir))),
        }
    }

    /// Returns the child at a position, in path order, and moves the position past it.
    #[inline]
    pub(super) fn next_child(&self, dir: DirId, position: &mut Position) -> Option<Child> {
        let dir = self.dir(dir);
        let child = match (dir.files.get(position.files), dir.dirs.get(position.dirs)) {
            (Some(&file), Some(&dir)) if compare((self.file_name(file), false), (self.dir_name(dir), true)).is_gt() => {
                Child::Dir(dir)
            }
            (Some(&file), _) => Child::File(file),
            (None, dir) => Child::Dir(*dir?),
        };
        match child {
            Child::File(_) => position.files += 1,
            Child::Dir(_) => position.dirs += 1,
        }
        Some(child)
    }

    /// Visits every entry in path order, with its cached stat if that can be trusted, until `visit` fails.
    pub fn walk<E>(&self, visit: impl FnMut(&[u8], Entry, Option<CachedStat>) -> Result<(), E>) -> Result<(), E> {
        self.walk_some(&mut Walk::default(), usize::MAX, visit).map(drop)
    }

    /// Takes a [`Self::walk`] at most `max_nodes` files and directories further, and returns whether it has ended.
    pub fn walk_some<E>(
        &self,
        walk: &mut Walk,
        max_nodes: usize,
        mut visit: impl FnMut(&[u8], Entry, Option<CachedStat>) -> Result<(), E>,
    ) -> Result<bool, E> {
        let Walk { path, stack } = walk;
        for _ in 0..max_nodes {
            let Some((dir, position)) = stack.last_mut() else { break };
            match self.next_child(*dir, position) {
                Some(Child::Dir(child)) => {
                    path.push(self.dir_name(child));
                    stack.push((child, Position::default()));
                }
                Some(Child::File(id)) => {
                    let file = self.file(id);
                    if let Some(entry) = file.entry() {
                        path.with_child(self.file_name(id), |path| visit(path, entry, file.cached_stat()))?;
                    }
                }
                None => {
                    stack.pop();
                    path.pop();
                }
            }
        }
        Ok(stack.is_empty())
    }
}
