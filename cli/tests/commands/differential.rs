//! Random trees, ignore files and index states, against real git. `TREEWAKE_SEED` replays a failure.

use fastrand::Rng;
use treewake_testkit::{Lab, for_seeds};

use crate::support::{Watch, assert_same, backends, manifest};

const NAMES: [&str; 14] = ["a", "a", "b", "b", "ab", "a.o", "B.O", "a b", "a ", "#c", "!d", "[e]", "é", ".h"];
const PIECES: [&str; 24] = [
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
    "[B-a]*",
    "[B]*",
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

/// Returns one random edit as a line of shell, which fails if what it names is missing or of another kind. Git cannot
/// have an index that is both split and sparse, so each seed tries only one of the two.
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

/// Globs that test the corners of bracket expressions, escapes and stars, separated by spaces.
const AWKWARD_GLOBS: &str = r"[B-a] [A-z] [Z-y] [a-Z] [A-Z] [a-z] [D] [d] [!D] [!d] [^B-a] [_-d] [D-D] [z-a] \D \d D [\D] [\A-\D]
    [[:upper:]] [[:lower:]] [![:upper:]] [[:alpha:][:digit:]] [[:xdigit:]] [[:punct:]] [[:space:]] [[:blank:]] [[:print:]]
    [[:graph:]] [[:cntrl:]] [[:alnum:]] [[:word:]] [d[:word:]] [[:upper:]-z] [a-[:digit:]] [[:] [[::]] [[:d] [[:upper:]
    []] [!]] []-a] [-] [--A] [a-] [a-d-z] [\]] [\\] [[-\]] [d [ [! [] d\ ? ?? *[D] *D *\D D* [D]* d[/]d d?d d*d
    d/** **/D d/**/d d/**\/d **\/d **/**/d d/*** d/**d */d **/*/d/ /* d/[!a] [[:alpha:]]/D";

/// Returns a random glob that is dense in brackets. It never has `**` after a letter, where gits disagree among
/// themselves.
fn random_glob(random: &mut Rng) -> String {
    let members = ["a", "d", "z", "A", "D", "Z", "_", "-", "-", "]", "[", "!", "\\", "[:upper:]", "[:lower:]", ":"];
    let mut glob = String::new();
    for _ in 0..random.usize(1..3) {
        if random.u8(..3) == 0 {
            glob += pick(random, &["d", "D", "?", "*d", "d/", "/**/", "\\D"]);
        } else {
            glob += &format!("[{}]", (0..random.usize(1..5)).map(|_| pick(random, &members)).collect::<String>());
        }
    }
    glob
}

#[test]
fn awkward_globs_agree_with_git_with_and_without_ignore_case() {
    let names = "a d z A D Z _ - ] [ : \\ ^ 5 \t \x0b \x0c é dd dD Dd ad] d\\".split(' ').chain([" "]);
    for_seeds(1, |seed| {
        let mut random = Rng::with_seed(seed);
        let lab = repository(&mut random);
        let globs = AWKWARD_GLOBS.split_ascii_whitespace().map(String::from);
        for (number, glob) in globs.chain((0..120).map(|_| random_glob(&mut random))).enumerate() {
            let [flat, deep] = ["flat", "deep"].map(|kind| lab.root.join(format!("{number}-{kind}")));
            let files = names.clone().map(|name| flat.join(name));
            for file in files.chain(["d/D", "d/a/d", "d/d/d", "D/d"].map(|path| deep.join(path))) {
                std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, "")).unwrap();
            }
            for dir in [flat, deep] {
                std::fs::write(dir.join(".gitignore"), &glob).unwrap();
            }
        }
        for ignore_case in [false, true] {
            lab.sh(&format!("git config core.ignoreCase {ignore_case}"));
            assert_same(&manifest(&lab, &[]), &lab.git_source(&lab.root));
        }
    });
}

#[test]
fn an_ignore_file_of_many_patterns_agrees_with_git() {
    let lab = Lab::repo();
    lab.sh("for i in {1..300}; do mkdir -p gen$i/in; touch gen$i/{in/a.tmp,keep$i.tmp,b$i.log}; done
        seq 1 2 40000 | sed 's|.*|**/gen&/**/*.tmp\\n*b&0.log|' >>.gitignore; seq 1 3 300 | sed 's|.*|!keep&.*|' >>.gitignore");
    let mut watch = Watch::start(&lab, &[]);
    watch.follow(&["echo '**/in' >>.gitignore", "echo '# why' >>.gitignore; touch gen2/new; git add -f gen1"]);
}
