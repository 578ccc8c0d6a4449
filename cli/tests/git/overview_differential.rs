//! Random work in four worktrees, after each step of which the overview must be git's.

use fastrand::Rng;
use treewake_testkit::for_seeds;

use crate::follow::Follower;
use crate::oracle::View;
use crate::team::Team;

const STEPS: usize = 25;
const NAMES: [&str; 4] = ["a", "b", "c", "repo"];
/// The last of these is not source, though git sees it.
const FILES: [&str; 8] = ["long", "long", "src/other", "src/lib.rs", "new", "d/new", "out/f", "node_modules/m"];

/// In these, `F` is a file, `L` a line, `N` a new text and `W` another worktree's branch.
const EDITS: [&str; 14] = [
    "sed -i $Ls/.*/$N/ $F",
    "sed -i $Ls/.*/$N/ long",
    "sed -i $Ls/.*/$N/ long src/other",
    "mkdir -p $(dirname $F); echo $N >>$F",
    "mkdir -p $(dirname $F); echo same >$F",
    "printf '\\0$N' >$F",
    "rm $F",
    "chmod +x $F",
    "mv src/other src/moved$L",
    "cp $F ../kept; echo $N >$F; git add $F; cp ../kept $F",
    "echo new >>.gitignore",
    "echo d/ >\"$(git rev-parse --git-path info/exclude)\"",
    ": >\"$(git rev-parse --git-path info/exclude)\"",
    "git add -f $F",
];
const COMMITS: [&str; 8] = [
    "git add -A",
    "git add -A; git commit -m $N",
    "git add -A; git commit -m $N",
    "git commit -am $N",
    "git rm --cached $F",
    "git stash -u",
    "git reset --hard; git clean -fd",
    "git pack-refs --all",
];
/// The main worktree does none of these, so that it stays on `main`.
const BRANCH_MOVES: [&str; 8] = [
    "git rebase --autostash main",
    "git commit -am $N; git merge --no-commit main",
    "git merge --no-edit main",
    "git rebase --abort; git merge --abort",
    "git reset --hard $W",
    "git reset --soft HEAD^",
    "git checkout --detach",
    "git checkout -b branch$N",
];

/// Does one random piece of work on one of `files`, and returns a line that tells of it.
fn work(team: &Team, rng: &mut Rng, files: &[&str]) -> String {
    let name = NAMES[rng.usize(..4)];
    let templates: &[&str] = match rng.u8(..10) {
        0..5 => &EDITS,
        8.. if name != "repo" => &BRANCH_MOVES,
        _ => &COMMITS,
    };
    let line = templates[rng.usize(..templates.len())]
        .replace("$F", files[rng.usize(..files.len())])
        .replace("$L", ["1", "2", "30", "60"][rng.usize(..4)])
        .replace("$N", &format!("n{}", rng.u16(..)))
        .replace("$W", NAMES[rng.usize(..3)]);
    team.work(name, &format!("set +e; {line}; :"));
    format!("in {name}: {line}")
}

fn play(seed: u64, has_helpers: bool) {
    let mut rng = Rng::with_seed(seed * 2 + u64::from(has_helpers));
    let team = Team::new();
    if has_helpers {
        team.start_helpers();
    }
    let (mut story, mut overlaps) = (Vec::new(), 0);
    for step in 0..STEPS {
        for _ in 0..rng.usize(1..4) {
            story.push(work(&team, &mut rng, &FILES));
        }
        if has_helpers && rng.u8(..6) == 0 {
            let (name, command) = (NAMES[rng.usize(..4)], ["stop", "start"][rng.usize(..2)]);
            team.ask_in(name, command, &[]);
            story.push(format!("in {name}: treewake {command}"));
        }
        let view = View::of(&team.ask_in(NAMES[rng.usize(..4)], "overview", &[]));
        story.push("treewake overview".into());
        if let Some(difference) = team.expected().difference(&view) {
            panic!("{}\n\nat step {step}:\n{difference}", story.join("\n"));
        }
        overlaps += view.overlaps.len();
    }
    println!("seed {seed} compared {overlaps} overlaps");
}

#[test]
fn with_helpers() {
    for_seeds(1, |seed| play(seed, true));
}

#[test]
fn without_helpers() {
    for_seeds(1, |seed| play(seed, false));
}

/// Each of these puts files into a state that bears on what `git status` says of an edit.
const SETTINGS: [&str; 10] = [
    ":",
    "git config core.autocrlf input",
    "sed -i 's/$/\\r/' long src/*; git commit -qam crlf; echo '* text=auto' >.gitattributes",
    "chmod +x long; git commit -qam executable; git config core.fileMode false",
    "git update-index --split-index",
    "git update-index --index-version 4; echo i >new; git add -N new",
    "git rm --cached src/other src/lib.rs",
    "echo s >>long; echo o >out/f; git add -f long out/f",
    "git sparse-checkout set --sparse-index d; mkdir -p src",
    "git init -q d/e; git -C d/e commit -q --allow-empty -m nested",
];
/// None of these makes or removes a directory, or changes the index.
const PLAIN_EDITS: [&str; 9] = [
    "echo $N >>$F",
    "echo $N >>$F",
    "sed -i 1s/.*/$N/ $F",
    "git show :$F >../kept && cat ../kept >$F",
    "sed -i 's/\\r*$/\\r/' $F",
    "sed -i 's/\\r//' $F",
    "chmod +x $F",
    "echo $N >$F.tmp; rm $F.tmp; touch long",
    "rm $F",
];

#[test]
fn plain_edits_are_counted_as_git_status_counts_them() {
    let files = ["long", "src/other", "src/lib.rs", "src/new", "new", "d/new", "d/e/new", "out/f"];
    for_seeds(1, |seed| {
        let mut rng = Rng::with_seed(seed);
        for setting in SETTINGS {
            let (team, mut story) = (Team::new(), vec![setting.to_owned()]);
            team.work("a", &format!("mkdir -p d/e out; {setting}; mkdir -p d/e out"));
            team.ask_in("a", "start", &[]);
            for _ in 0..STEPS / 3 {
                let view = View::of(&team.ask("overview", &[]));
                if let Some(difference) = team.expected().difference(&view) {
                    panic!("{}\n\n{difference}", story.join("\n"));
                }
                for _ in 0..rng.usize(1..3) {
                    let line =
                        PLAIN_EDITS[rng.usize(..PLAIN_EDITS.len())].replace("$F", files[rng.usize(..files.len())]);
                    story.push(line.replace("$N", &format!("n{}", rng.u16(..))));
                    team.work("a", &format!("set +e; {}; :", story[story.len() - 1]));
                }
                story.push("treewake overview".into());
            }
        }
    });
}

#[test]
fn a_follower_beside_other_overviews() {
    for_seeds(1, |seed| {
        let (mut rng, team, mut story) = (Rng::with_seed(seed), Team::new(), Vec::new());
        for name in &NAMES[..2] {
            team.ask_in(name, "start", &[]);
        }
        let mut follower = Follower::start(&team);
        for _ in 0..STEPS {
            // A follower does not wake for a file that is not source.
            story.push(work(&team, &mut rng, &FILES[..FILES.len() - 1]));
            if rng.u8(..4) == 0 {
                team.ask_in("repo", "overview", &[]);
                story.push("treewake overview".into());
            }
            follower.converge(&story.join("\n"));
        }
    });
}
