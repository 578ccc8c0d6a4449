//! Random edits of a tree. The names and lines are few, so that edits often meet.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use fastrand::Rng;
use treewake_testkit::Lab;

use crate::copy::{Files, join};

const NAMES: [&[u8]; 16] = [
    b"a",
    b"a",
    b"a",
    b"b",
    b"b",
    b"a.txt",
    b"a.txt",
    b"x.log",
    b"c d",
    b"ends ",
    b"-dash",
    b"\"quote'",
    b"new\nline",
    b"back\\slash\t",
    b"\xff\xfe.txt",
    "é.log".as_bytes(),
];
const LINES: [&[u8]; 12] = [
    b"\n",
    b"fn main() {\n",
    b"}\n",
    b"    body \n",
    b"dos\r\n",
    b"\r\n",
    b"lone\rreturn\n",
    b"-- a/a\n",
    b"++ b/a\n",
    b"@@ -1 +1 @@\n",
    b"\\ No newline at end of file\n",
    b"latin \xe9 \x1b[0m\n",
];
const RULES: [&str; 8] = ["*.log", "!x.log", "b/", "/a", "c d", "*.txt", "!a.txt", "a/b"];
/// The directories that edits happen in, and that no edit removes: a submodule, one that is at times a nested
/// repository, and one that may be wide.
const AREAS: [&str; 7] = ["", "", "", "", "sub/", "nest/", "wide/"];
/// The one file that is not text.
pub(crate) const BLOB: &str = "blob.bin";

pub(crate) struct Editor<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) rng: Rng,
}

impl Editor<'_> {
    /// Makes the tree: a repository with a submodule, some files, and `width` more in one directory.
    pub(crate) fn plant(&mut self, width: usize) {
        self.lab.sh("mkdir ../outside wide; echo theirs >../outside/a; git init -q --template= . ; git init -q --template= ../library
            cd ../library; echo library >a.txt; git add -A; git commit -qm start; cd ../repo
            GIT_TEMPLATE_DIR= git submodule add -q ../library sub; echo '*.log' >.gitignore; git add -A; git commit -qm start");
        for index in 0..width {
            self.write(format!("wide/{index}").as_bytes(), format!("{}\n", index % 500).as_bytes());
        }
        for _ in 0..15 {
            let (path, text) = (self.new_path(), self.text());
            self.write(&path, &text);
        }
    }

    /// Gives the blob a new content, which cannot be compressed.
    pub(crate) fn write_blob(&mut self, size: usize) {
        let mut bytes = vec![0; size];
        self.rng.fill(&mut bytes[1..]);
        self.write(BLOB.as_bytes(), &bytes);
    }

    /// Makes one edit, most often to one of `files`, which may be out of date.
    pub(crate) fn edit(&mut self, files: &Files) {
        let (old, new) = (self.old_path(files), self.new_path());
        let full = join(&self.lab.root, &old);
        let is_real = full.parent().is_some_and(|dir| dir.canonicalize().is_ok_and(|real| real == dir));
        let metadata = full.symlink_metadata().ok().filter(|_| is_real);
        let is_file = metadata.as_ref().is_some_and(fs::Metadata::is_file);
        let kind = self.rng.u8(..24);
        eprintln!("edit {kind}: {} or {}", old.escape_ascii(), new.escape_ascii());
        match kind {
            0..6 if is_file => {
                let text = self.changed(&fs::read(&full).expect("a file"));
                fs::write(&full, text).expect("an edit");
            }
            6..8 if is_file => {
                let mode = self.pick(&[0o644, 0o755, 0o700, 0o600]);
                fs::set_permissions(&full, PermissionsExt::from_mode(mode)).expect("a mode");
            }
            8..10 => {
                let path = if self.rng.bool() { self.at_or_above(&old) } else { new };
                // No link leads to itself, because git can apply no patch that turns such a link into a directory.
                let target = self.pick(&[&b"../a"[..], b"../outside", b"no where\xff", b".", b"two\nlines"]);
                self.clear(&path);
                symlink(OsStr::from_bytes(target), join(&self.lab.root, &path)).expect("a link");
            }
            10..12 => {
                let path = self.at_or_above(&old);
                self.clear(&path);
            }
            12..15 if metadata.is_some() => {
                // By way of a place outside, a file can move below its own name, or take its directory's.
                let (from, aside) = (self.at_or_above(&old), self.lab.top.join("aside"));
                let to = self.pick(&[&new, &new, &[&from[..], b"/a"].concat(), &old]).clone();
                fs::rename(join(&self.lab.root, &from), &aside).expect("a move");
                self.clear(&to);
                fs::rename(aside, join(&self.lab.root, &to)).expect("a move");
            }
            15 => {
                let (path, text) = ([&old[..], b"/", self.pick(&NAMES)].concat(), self.text());
                self.write(&path, &text);
            }
            16 => {
                let (path, text) = (self.at_or_above(&old), self.text());
                self.write(&path, &text);
            }
            17..19 => {
                let path = format!("{}.gitignore", self.pick(&["", "", "a/", "sub/"]));
                let rules: String = (0..self.rng.u8(..3)).map(|_| format!("{}\n", self.pick(&RULES))).collect();
                if rules.is_empty() {
                    self.clear(path.as_bytes())
                } else {
                    self.write(path.as_bytes(), rules.as_bytes())
                }
            }
            19 => _ = self.lab.sh("if [ -d nest/.git ]; then rm -rf nest/.git; else git init -q --template= nest; fi"),
            20 if is_file && !old.starts_with(b"sub/") && !old.starts_with(b"nest/") => {
                let flags = self.pick(&[&["--add", "--replace"][..], &["--force-remove"]]);
                let mut git = self.lab.command("git");
                git.arg("update-index").args(flags).arg("--").arg(OsStr::from_bytes(&old));
                assert!(git.status().expect("git").success());
            }
            _ => {
                let text = self.text();
                self.write(&new, &text);
            }
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn new_path(&mut self) -> Vec<u8> {
        let names: Vec<_> = (0..self.pick(&[1, 1, 2, 2, 3])).map(|_| self.pick(&NAMES)).collect();
        [self.pick(&AREAS).as_bytes(), &names.join(&b'/')].concat()
    }

    /// Picks one of the files that edits may change. The wide directory gets no more than its share.
    fn old_path(&mut self, files: &Files) -> Vec<u8> {
        let is_wide = self.rng.u8(..7) == 0;
        let is_special = |name: &[u8]| name.starts_with(b".git") || name == BLOB.as_bytes();
        let is_free =
            |path: &&Vec<u8>| path.starts_with(b"wide/") == is_wide && !path.split(|&b| b == b'/').any(is_special);
        let free: Vec<_> = files.0.keys().filter(is_free).collect();
        if free.is_empty() { self.new_path() } else { self.pick(&free).clone() }
    }

    /// Picks a path, or a directory above it that is no area.
    fn at_or_above(&mut self, path: &[u8]) -> Vec<u8> {
        let is_area = |end: usize| AREAS.iter().any(|area| area.as_bytes() == &path[..=end]);
        let ends: Vec<_> =
            (0..=path.len()).filter(|&end| end == path.len() || path[end] == b'/' && !is_area(end)).collect();
        path[..self.pick(&ends)].to_vec()
    }

    fn text(&mut self) -> Vec<u8> {
        let count = self.pick(&[0, 1, 1, 3, 40]);
        let mut text: Vec<u8> = (0..count).flat_map(|_| self.line()).collect();
        if self.rng.u8(..4) == 0 {
            text.pop();
        }
        text
    }

    fn line(&mut self) -> Vec<u8> {
        if self.rng.bool() { self.pick(&LINES).into() } else { format!("line {}\n", self.rng.u8(..)).into() }
    }

    /// Inserts and deletes lines in a few places.
    fn changed(&mut self, text: &[u8]) -> Vec<u8> {
        let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect();
        for _ in 0..self.rng.u8(1..4) {
            let start = self.rng.usize(..=lines.len());
            let end = lines.len().min(start + self.rng.usize(..3));
            let inserted: Vec<_> = (0..self.rng.u8(..3)).map(|_| self.line()).collect();
            lines.splice(start..end, inserted);
        }
        let mut text = lines.concat();
        if self.rng.u8(..6) == 0 {
            text.pop();
        }
        text
    }

    /// Leaves nothing at a path, and real directories above it.
    fn clear(&self, path: &[u8]) {
        for end in (0..path.len()).filter(|&end| path[end] == b'/') {
            let dir = join(&self.lab.root, &path[..end]);
            if !dir.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                let _ = fs::remove_file(&dir);
                fs::create_dir(dir).expect("a directory");
            }
        }
        let path = join(&self.lab.root, path);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }

    fn write(&self, path: &[u8], bytes: &[u8]) {
        self.clear(path);
        fs::write(join(&self.lab.root, path), bytes).expect("a file");
    }
}
