//! Making points, and checking them against plain readings of the disk.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use treewake_testkit::{Lab, Source, digest, entries};

use crate::helpers::{Site, text};
use crate::support::{Ran, assert_same};

/// Returns every file and link below a directory, whether it is source or not.
pub(crate) fn files_in(top: &Path) -> Source {
    let (mut pending, mut paths) = (vec![top.to_owned()], Vec::new());
    while let Some(dir) = pending.pop() {
        for entry in dir.read_dir().into_iter().flatten().map(Result::unwrap) {
            if entry.file_type().unwrap().is_dir() { pending.push(entry.path()) } else { paths.push(entry.path()) }
        }
    }
    entries(top, paths.iter().map(|path| path.strip_prefix(top).unwrap().as_os_str().as_bytes()))
}

/// Returns bytes that do not compress.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Returns the paths in a list of an answer, each followed by its kind if it has one.
pub(crate) fn listed(answer: &Value, key: &str) -> Vec<String> {
    let describe = |item: &Value| match item["kind"].as_str() {
        Some(kind) => format!("{} {kind}", text(item, "path")),
        None => text(item, "path").to_owned(),
    };
    answer[key].as_array().unwrap_or_else(|| panic!("no {key} in {answer}")).iter().map(describe).collect()
}

impl Site {
    /// Returns a site whose root is no repository, and holds what a script makes.
    pub(crate) fn with(script: &str) -> Self {
        let site = Self(Lab::empty());
        site.sh(script);
        site
    }

    pub(crate) fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.root.join(path), bytes).unwrap();
    }

    pub(crate) fn store_dir(&self) -> PathBuf {
        self.top.join("state/history")
    }

    /// Makes a named checkpoint, which must be of exactly what the root holds, and returns that.
    #[track_caller]
    pub(crate) fn checkpoint(&self, name: &str) -> Source {
        let (made, source) = (self.ask("checkpoint", &["--name", name]), files_in(&self.root));
        assert_eq!((text(&made, "digest"), listed(&made, "skipped")), (&digest(&source)[..], vec![]));
        source
    }

    /// Lists all of the root's points, newest first.
    #[track_caller]
    pub(crate) fn points(&self) -> Vec<Value> {
        let ran = self.run("history", &["--all"]);
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        ran.out.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Exports a point of a root, and returns the outcome and what was written.
    pub(crate) fn export_of(&self, root: &Path, point: &str) -> (Ran, Source) {
        let to = tempfile::tempdir_in(&self.top).unwrap();
        let ran = self.run("export", &[root.to_str().unwrap(), "--at", point, "--to", to.path().to_str().unwrap()]);
        (ran, files_in(to.path()))
    }

    /// Exports a point, which must be whole, and returns what was written.
    #[track_caller]
    pub(crate) fn export(&self, point: &str) -> Source {
        let (ran, written) = self.export_of(&self.root, point);
        assert_eq!(ran.code, Some(0), "{point}: {}{}", ran.out, ran.err);
        assert_eq!(ran.json()["digest"], digest(&written));
        written
    }

    #[track_caller]
    pub(crate) fn assert_exports(&self, point: &str, expected: &Source) {
        assert_same(&self.export(point), expected);
    }

    /// Checks that every listed point exports with its digest, and returns the points.
    #[track_caller]
    pub(crate) fn whole_points(&self) -> Vec<Value> {
        let points = self.points();
        for point in &points {
            assert_eq!(point["digest"], digest(&self.export(text(point, "point"))));
        }
        points
    }
}
