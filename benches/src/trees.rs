//! Repositories to watch.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::Rig;

/// Files in each directory of an ordinary tree. Linux has 15 on average.
pub(crate) const NARROW: usize = 20;
pub(crate) const SMALL: usize = 2000;

/// The path of a tree's `index`th file.
pub(crate) fn path(index: usize, per_dir: usize) -> String {
    let dir = index / per_dir;
    format!("crate{}/part{}/mod{}/source_{:06}.rs", dir / 1600, dir / 40 % 40, dir % 40, index % per_dir)
}

pub(crate) fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
    let path = root.join(path);
    if fs::write(&path, &content).is_err() {
        path.parent().into_iter().try_for_each(fs::create_dir_all)?;
        fs::write(path, content)?;
    }
    Ok(())
}

fn make(rig: &Rig, root: &Path, files: usize, per_dir: usize) -> Result<()> {
    write(root, ".gitignore", "/target\n")?;
    write(root, ".watchmanconfig", r#"{"ignore_dirs": ["target"]}"#)?;
    // Few distinct contents, so that git has few objects to write.
    (0..files).try_for_each(|index| write(root, &path(index, per_dir), format!("{:4000}", index % 64)))?;
    rig.lab.sh_in(root, "mkdir -p target; git init -q; git add -A; git commit -qm start");
    Ok(())
}

/// A new tree in the lab, with files of 4 KB.
pub(crate) fn fresh(rig: &Rig, files: usize) -> Result<PathBuf> {
    let root = tempfile::tempdir_in(&rig.lab.root)?.keep();
    make(rig, &root, files, NARROW).map(|()| root)
}

/// A tree that is kept from run to run. Scenarios only rewrite its files.
pub(crate) fn kept(rig: &Rig, files: usize, per_dir: usize) -> Result<PathBuf> {
    let root = rig.arguments.output.join(format!("trees/{files}-{per_dir}"));
    if !root.join(".git/refs/heads/main").exists() {
        rig.doing(&format!("making {files} files"));
        make(rig, &root, files, per_dir)?;
        rustix::fs::syncfs(fs::File::open(&root)?)?;
    }
    Ok(root)
}
