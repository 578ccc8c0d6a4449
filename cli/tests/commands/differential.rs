//! Random trees, ignore files and index states, against real git. `TREEWAKE_SEED` replays a failure.

use fastrand::Rng;
use treewake_testkit::{Lab, for_seeds};

use crate::support::{Watch, assert_same, backends, manifest};

const NAMES: [&str; 14] = ["a", "a", "b", "b", "ab", "a.o", "B.O", "a b", "a ", "#c", "!d", "[e]", "é", ".h"];
const PIECES: [&str; 22] = [
    "a",
    "a",
    "b",
    "ab",
    "*",
    "*",
    "?",
    "*.o",
    "*.O",
    "a*",
    "*b",
    "**",
    "[a-c]",
    "[!a]*",
    "[[:upper:]]*",
    "a\\ ",
    "a b",
    "\\#c",
    "\\!d",
    "\\[e]",
    "é",
    ".*",
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Returns a random path, quoted for the shell.
fn path(random: &mut Rng, depths: std::ops::Range<usize>) -> String {
    format!("'.{}'", (0..random.usize(depths)).map(|_| format!("/{}", pick(random, &NAMES))).collect::<String>())
}

/// Returns the text of a random ignore file, quoted for the shell.
fn ignore_text(random: &mut Rng) -> String {
    let ending = pick(random, &["\n", "\n", "\r\n"]);
    let mut line = || {
        let pieces: Vec<_> = (0..[1, 1, 1, 2, 3][random.usize(..5)]).map(|_| pick(random, &PIECES)).collect();
        let [start, end] = [&["", "", "", "", "!", "!", "/", "!/", "#"][..], &["", "", "", "/", "  ", "/ "]]
            .map(|choices| pick(random, choices));
        format!("{start}{}{end}", pieces.join("/"))
    };
    let lines = [line(), line(), line(), String::new(), line()];
    let text = lines[random.usize(..5)..].join(ending);
    format!("'{}{text}{}'", pick(random, &["", "", "\u{feff}"]), pick(random, &["", ending]))
}

/// Returns one random edit as a line of shell, which fails if what it names is missing or of another kind. Git cannot have
/// an index that is both split and sparse, so each seed tries only one of the two.
fn edit(random: &mut Rng, seed: u64) -> String {
    let (file, other, dir, number) = (path(random, 1..4), path(random, 1..3), path(random, 0..3), random.u8(..));
    match random.u8(..32) {
        0..12 => format!("mkdir -p \"$(dirname {file})\" && ! test -L {file} && echo {number} >{file}"),
        12..16 => format!("mkdir -p {dir} && printf %s {} >{dir}/.gitignore", ignore_text(random)),
        16 => format!("printf %s {} >.git/info/exclude", ignore_text(random)),
        17 => format!("mkdir -p ~/.config/git && printf %s {} >~/.config/git/ignore", ignore_text(random)),
        18 => format!(
            "printf %s {} >../list && git config core.excludesFile {}",
            ignore_text(random),
            pick(random, &["../list", "~/none"])
        ),
        19 => format!("git config core.ignoreCase {}", random.bool()),
        20..22 => format!("rm -rf {other} {dir}/.gitignore"),
        22..24 => format!("mv -T {other} {file}"),
        24 => format!("test -f {file} && chmod {}x {file}", pick(random, &["u+", "u-"])),
        25 => format!("ln -sT {} {file}", pick(random, &["nowhere", "/nonexistent/é"])),
        26..29 => format!("git --literal-pathspecs add {} {other}", pick(random, &["-f", "-f", "-fN", "-A"])),
        29 => format!("git --literal-pathspecs rm -rqf --cached {other}"),
        _ if seed % 2 == 1 => format!(
            "git add -A --sparse; git commit -qm all; git sparse-checkout {} >/dev/null",
            pick(random, &["set --sparse-index a", "set --sparse-index b/a", "set --no-sparse-index b", "disable"])
        ),
        _ => format!(
            "git update-index {}",
            pick(random, &["--index-version=4", "--index-version=2", "--split-index", "--no-split-index"])
        ),
    }
}

/// Returns a script of `count` random edits that goes on when one fails.
fn edits(random: &mut Rng, seed: u64, count: usize) -> String {
    (0..count).map(|_| format!("{{ {}; }} 2>/dev/null || :\n", edit(random, seed))).collect()
}

fn repository(random: &mut Rng) -> Lab {
    let lab = Lab::empty();
    lab.sh(&format!("git init -q --object-format={}; mkdir -p .git/info", pick(random, &["sha1", "sha256"])));
    lab
}

#[test]
fn a_scan_agrees_with_git() {
    for_seeds(25, |seed| {
        let mut random = Rng::with_seed(seed);
        let lab = repository(&mut random);
        for _ in 0..4 {
            lab.sh(&edits(&mut random, seed, 30));
            let expected = lab.git_source(&lab.root);
            assert_same(&manifest(&lab, &[]), &expected);
            // A root below the top gets the same rules, unless git ignores it and tracks nothing there.
            let below =
                expected.iter().filter_map(|(path, entry)| Some((path.strip_prefix(b"a/")?.to_vec(), entry.clone())));
            let below: treewake_testkit::Source = below.collect();
            if !below.is_empty() {
                assert_same(&manifest(&lab, &["a"]), &below);
            }
        }
    });
}

#[test]
fn both_backends_follow_the_same_work() {
    let backends = backends(&Lab::empty());
    for_seeds(10, |seed| {
        let mut random = Rng::with_seed(seed);
        let lab = repository(&mut random);
        let settle = pick(&mut random, &["0", "5ms"]);
        let mut watches: Vec<_> =
            backends.iter().map(|backend| Watch::start(&lab, &["--backend", backend, "--settle", settle])).collect();
        for _ in 0..20 {
            let count = random.usize(1..15);
            lab.sh(&edits(&mut random, seed, count));
            let expected = lab.git_source(&lab.root);
            for watch in &mut watches {
                watch.reach(&expected);
            }
        }
        for watch in &mut watches {
            watch.stop();
            assert_same(&watch.source, &lab.git_source(&lab.root));
        }
    });
}
