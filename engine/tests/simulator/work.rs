//! Random edits, over few names so that they collide.

use fastrand::Rng;
use treewake_engine::Mode;

use crate::disk::{Disk, Node};

pub(crate) const ROOT: &str = "/w/repo";
const NAMES: [&str; 9] = ["a", "a", "b", "b", "a.o", "out", "target", "node_modules", "Cargo.toml"];
const PATTERNS: [&str; 10] = ["*.o", "out/", "/a", "b", "!a.o", "!b", "a/b", "*", "!*/", ".gitignore"];

fn relative_path(random: &mut Rng, depths: std::ops::Range<usize>) -> String {
    (0..random.usize(depths)).map(|_| format!("/{}", NAMES[random.usize(..NAMES.len())])).collect()
}

/// Returns a path below the root, which is mostly one that exists.
fn some_path(disk: &Disk, random: &mut Rng) -> String {
    let mut existing = disk.paths_below(ROOT);
    existing.retain(|path| !path.contains("/.git/") && !path.ends_with("/.git"));
    match random.choice(existing) {
        Some(path) if random.u8(..4) > 0 => path,
        _ => format!("{ROOT}{}", relative_path(random, 1..4)),
    }
}

/// Returns the text of a random ignore file.
fn patterns(random: &mut Rng) -> Vec<u8> {
    (0..random.usize(..4))
        .flat_map(|_| format!("{}\n", PATTERNS[random.usize(..PATTERNS.len())]).into_bytes())
        .collect()
}

/// Replaces a file by a rename, as git does.
fn replace(disk: &mut Disk, path: &str, bytes: &[u8]) {
    let lock = format!("{path}.lock");
    disk.write(&lock, Mode::File, bytes);
    disk.rename(&lock, path);
}

pub(crate) fn init_repository(disk: &mut Disk, top: &str) {
    disk.mkdir_all(&format!("{top}/.git/objects"));
    disk.mkdir_all(&format!("{top}/.git/refs"));
    disk.write(&format!("{top}/.git/HEAD"), Mode::File, b"ref: refs/heads/main\n");
}

/// Replaces a repository's index. Each entry is a path, and whether that is a submodule.
pub(crate) fn write_index(disk: &mut Disk, top: &str, mut entries: Vec<(String, bool)>) {
    entries.sort();
    let mut file = [*b"DIRC", 2u32.to_be_bytes(), (entries.len() as u32).to_be_bytes()].concat();
    for (path, is_submodule) in entries {
        let mode: u32 = if is_submodule { 0o160_000 } else { 0o100_644 };
        let mut entry = [&[0; 24][..], &mode.to_be_bytes(), &[0; 34], path.as_bytes(), b"\0"].concat();
        entry.resize(entry.len().next_multiple_of(8), 0);
        file.extend(entry);
    }
    file.extend([0; 20]);
    replace(disk, &format!("{top}/.git/index"), &file);
}

/// Makes one random edit to source, to rules or to a repository.
pub(crate) fn edit(disk: &mut Disk, random: &mut Rng) {
    let (path, other) = (some_path(disk, random), some_path(disk, random));
    let fresh = format!("{ROOT}{}", relative_path(random, 1..5));
    let dir = format!("{ROOT}{}", relative_path(random, 0..3));
    let top = if random.bool() { ROOT } else { &dir };
    // All contents have one size, so that only a timestamp or an event can tell them apart. An `L` makes a file count
    // as large.
    let content = [*random.choice(b"xyzL").unwrap_or(&0), random.u8(..3)];
    let mode = [Mode::File, Mode::File, Mode::Executable, Mode::Symlink][random.usize(..4)];
    let is_rule = |path: &str| path.ends_with("/.gitignore");
    match random.u8(..44) {
        0..3 if disk.folds_case && path.ends_with(['a', 'b', 'A', 'B']) => {
            let (rest, last) = path.split_at(path.len() - 1);
            disk.rename(&path, &format!("{rest}{}", char::from(last.as_bytes()[0] ^ 0x20)));
        }
        0..8 if !is_rule(&path) => disk.write(&path, mode, &content),
        0..16 => {
            disk.mkdir_all(fresh.rsplit_once('/').map_or(ROOT, |(dir, _)| dir));
            disk.write(&fresh, mode, &content);
        }
        16..18 => replace(disk, &path, &content),
        18..22 => disk.remove(&path),
        22..25 => disk.rename(&path, &fresh),
        25 => disk.rename(&path, &other),
        26 => disk.rename(&path, &format!("/w/away{}", random.u8(..2))),
        27 => disk.rename(&format!("/w/away{}", random.u8(..2)), &path),
        28 => disk.write(&format!("/w/away{}{}", random.u8(..2), relative_path(random, 1..3)), mode, &content),
        29 => disk.create(&fresh, Node::Fifo),
        30 => disk.set_denied(&path, random.bool()),
        31..34 => disk.write(&format!("{dir}/.gitignore"), Mode::File, &patterns(random)),
        34 => {
            disk.create(&format!("{top}/.git/info"), Node::Dir(Default::default()));
            replace(disk, &format!("{top}/.git/info/exclude"), &patterns(random));
        }
        35 => init_repository(disk, top),
        36 => disk.remove(&format!("{top}/.git{}", ["", "/HEAD", "/info", "/index"][random.usize(..4)])),
        37..41 => crate::git::edit(disk, random, top),
        _ => {
            let below = disk.paths_below(top).into_iter().filter(|path| !path.contains("/.git"));
            let mut entries: Vec<_> =
                below.map(|path| (path[top.len() + 1..].to_owned(), random.u8(..6) == 0)).collect();
            entries.push((relative_path(random, 1..4)[1..].to_owned(), false));
            entries.retain(|_| random.u8(..3) == 0);
            write_index(disk, top, entries);
        }
    }
}
