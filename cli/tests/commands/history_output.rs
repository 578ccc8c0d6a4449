//! Tests of what `checkpoint`, `history`, `diff`, `undo` and `export` show to people, in a pipe and on a terminal.

use std::path::Path;
use std::process::{Command, Stdio};

use treewake_testkit::{Lab, Terminal, for_seeds};

use crate::support::{BINARY, Ran, command, run};
use crate::talk::has;

/// Returns a command that runs a bash script with `treewake` on its path, and none of the user's settings for pagers.
fn shell(lab: &Lab, script: &str) -> Command {
    let dir = Path::new(BINARY).parent().expect("the binary's directory").display();
    let mut shell = lab.command("bash");
    for name in ["TREEWAKE_PAGER", "PAGER", "LESS", "COLUMNS"] {
        shell.env_remove(name);
    }
    shell.env("TERM", "xterm").args(["-c", &format!("PATH='{dir}':$PATH\n{script}")]);
    shell
}

fn piped(lab: &Lab, script: &str) -> Ran {
    Ran::of(&mut shell(lab, script))
}

/// Returns all that a script shows on a terminal, and its exit status.
#[track_caller]
fn on_terminal(lab: &Lab, script: &str) -> (String, String) {
    let mut terminal = Terminal::run(shell(lab, &format!("{script}\necho \"<ended $?>\"")));
    (terminal.expect("<ended ").replace("\r\n", "\n"), terminal.expect(">"))
}

/// Returns a repository that has a checkpoint and then `edits`.
fn edited(edits: &str) -> Lab {
    let lab = Lab::repo();
    lab.sh(&format!("'{BINARY}' checkpoint --name start; {edits}"));
    lab
}

/// Asserts that `diff --stat` prints what git does for the changes since the last commit, on screens of these widths.
#[track_caller]
fn assert_stat_is_gits(lab: &Lab, widths: &[u16]) {
    lab.sh("git add -A");
    for width in widths {
        let [ours, gits] = ["treewake diff --stat", "git -c core.quotePath=false diff --cached --stat -M100%"]
            .map(|line| piped(lab, &format!("export COLUMNS={width}; {line}")).out);
        assert!(ours == gits && !ours.is_empty(), "in {width} columns:\n{ours}\n{gits}");
    }
}

#[test]
fn the_stat_is_gits_for_every_kind_of_change() {
    let lab = Lab::repo();
    lab.sh(&format!(
        "mkdir -p a/b/c in; for f in a/b/c/up a/b/down in/side top out a/b/far; do echo $f >$f; done; seq 300 >long
        printf 'a\\0' >binary; printf 'b\\0' >gone.bin; git add -A; git commit -qm more; '{BINARY}' checkpoint"
    ));
    let steps = [
        "chmod +x src/main.rs",
        "rm Cargo.toml",
        "echo more >>src/lib.rs; : >empty; ln -s nowhere link; echo é >é; echo q >'q\"uote'; echo t >$'t\\tab'",
        "mv docs/a.md docs/b.md; mv a/b/c/up a/up; mv a/b/down a/b/c; mv in over; mv top src; mv out $'new\\nline'",
        "mkdir -p z/b; mv a/b/far z/b; head -c 12345 /dev/zero >binary; rm gone.bin",
        "seq 200 1500 >long; d=some/rather/deeply/nested/directory/of/the/project; mkdir -p $d; seq 7 >$d/a_long_name.rs",
    ];
    for step in steps {
        lab.sh(step);
        assert_stat_is_gits(&lab, &[10, 40, 80, 200]);
    }
}

#[test]
fn the_stat_is_scaled_as_gits_is() {
    for_seeds(3, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let names: Vec<_> = (0..12).map(|index| format!("{index}{}", "n".repeat(random.usize(..60)))).collect();
        let mut fill = |word: &str| -> String {
            let mut count = || random.u32(..2000) >> random.u32(..12);
            names.iter().map(|name| format!("seq -f '{word} {name} %g' {} >src/{name}\n", count() + 1)).collect()
        };
        let lab = Lab::repo();
        lab.sh(&format!("{}git add -A; git commit -qm more; '{BINARY}' checkpoint\n{}", fill("old"), fill("new")));
        assert_stat_is_gits(&lab, &[30, 61, 80, 133]);
    });
}

#[test]
fn the_stat_fits_the_terminal() {
    let lab = edited("seq 500 >src/lib.rs");
    let (shown, _) = on_terminal(&lab, "stty cols 50 rows 20; NO_COLOR=1 treewake diff --stat --no-pager");
    assert_eq!(shown.lines().next().map(str::len), Some(49), "{shown}");
}

#[test]
fn a_pipe_gets_exact_bytes_and_a_terminal_gets_text() {
    let lab = edited(r"printf '\033[2J\ta\\b\377\r\n' >src/lib.rs");
    let patch = lab.sh(&format!("PAGER=false '{BINARY}' diff"));
    assert!(patch.ends_with(b"@@ -1 +1 @@\n-lib\n+\x1b[2J\ta\\b\xff\r\n"), "{}", patch.escape_ascii());
    let escaped = "+\\x1b[2J\ta\\b\\xff\\r";
    let (coloured, _) = on_terminal(&lab, "treewake diff --no-pager");
    let ending = format!("\x1b[36m@@ -1 +1 @@\x1b[0m\n\x1b[31m-lib\x1b[0m\n\x1b[32m{escaped}\x1b[0m\n");
    assert!(coloured.starts_with("\x1b[1mdiff --git") && coloured.ends_with(&ending), "{coloured:?}");
    let (plain, _) = on_terminal(&lab, "NO_COLOR=1 treewake diff --no-pager");
    assert!(plain.ends_with(&format!("{escaped}\n")) && !plain.contains('\x1b'), "{plain:?}");
}

#[test]
fn the_pager_is_chosen_as_git_chooses_it() {
    let lab = edited("echo more >>src/lib.rs; mkdir ../bin");
    lab.sh("printf '#!/bin/sh\\nsed \"s/^/less $LESS$*:/\"' >../bin/less; chmod +x ../bin/less");
    let cases = [
        ("treewake diff", "less FRX:diff"),
        ("treewake diff --stat", "less FRX: src/lib.rs"),
        ("treewake history", "less FRX:"),
        ("LESS=S PAGER='less  -i' treewake diff", "less S-i:diff"),
        ("PAGER=less TREEWAKE_PAGER='cat | tr a-z A-Z' treewake diff", "DIFF"),
        ("PAGER=less TREEWAKE_PAGER= treewake diff", "diff"),
        ("PAGER=cat treewake diff", "diff"),
        ("PAGER='no-such-pager -R' treewake diff", "diff"),
        ("treewake diff --no-pager", "diff"),
        ("treewake diff --json", "{"),
        ("treewake history --json", "{"),
    ];
    for (line, start) in cases {
        let (shown, status) = on_terminal(&lab, &format!("PATH=$PWD/../bin:$PATH; NO_COLOR=1 {line}"));
        assert!(shown.starts_with(start) && status == "0", "{line}: {status} {shown:?}");
    }
    // Neither an empty answer nor an error starts one.
    let script = "export PAGER='echo paged'; treewake diff --until start; treewake diff --since typo";
    let (shown, status) = on_terminal(&lab, script);
    assert!(shown.contains("typo") && !shown.contains("paged") && status == "3", "{status} {shown}");
}

#[test]
fn leaving_the_pager_early_is_quiet_and_keeps_the_answer() {
    let lab = edited("seq 100000 >long");
    assert_eq!(on_terminal(&lab, "PAGER=true treewake diff"), (String::new(), "0".into()));
    assert_eq!(on_terminal(&lab, "PAGER=true treewake diff --exit-code"), (String::new(), "1".into()));
    if has("less") {
        let mut terminal = Terminal::run(shell(&lab, "stty cols 80 rows 20; treewake diff; echo \"<ended $?>\""));
        terminal.expect("\x1b[32m+9");
        terminal.expect(":");
        terminal.send("q");
        terminal.expect("<ended 0>");
    }
}

#[test]
fn an_interrupt_waits_for_the_pager() {
    let lab = edited("echo more >>src/lib.rs");
    let pager = "trap \"\" INT; cat >/dev/null; echo reading; read key </dev/tty; echo \"<left $key>\"";
    let script = format!("trap : INT; PAGER='{pager}' treewake diff; echo \"<ended $?>\"");
    let mut terminal = Terminal::run(shell(&lab, &script));
    terminal.expect("reading");
    terminal.send("\x03");
    terminal.expect("^C");
    terminal.send("q\n");
    assert!(!terminal.expect("<left q>").contains("<ended"));
    terminal.expect("<ended 130>");
}

#[test]
fn a_closed_output_is_quiet_and_keeps_the_answer() {
    let lab = edited("seq 100000 >long");
    let cases: [(&[&str], _); _] = [
        (&["diff"], 0),
        (&["diff", "--exit-code"], 1),
        (&["diff", "--stat", "--exit-code"], 1),
        (&["history"], 0),
        (&["history", "--json"], 0),
        (&["checkpoint"], 0),
        (&["export", "--at", "last", "--to", "../out"], 0),
        (&["undo", "--since", "start"], 0),
    ];
    for (arguments, code) in cases {
        let (_, writer) = std::io::pipe().unwrap();
        let ran = Ran::of(command(&lab, &[], arguments).stdout(writer).stderr(Stdio::piped()));
        assert_eq!((ran.code, &ran.err[..]), (Some(code), ""), "{arguments:?}");
    }
    assert!(!lab.root.join("long").exists() && lab.top.join("work/out/long").exists());
}

#[test]
fn a_long_checkpoint_shows_its_progress() {
    let lab = Lab::repo();
    // The checkpoint cannot end, so it lasts until the bar has been seen.
    lab.sh("truncate -s 1T huge");
    Terminal::run(shell(&lab, "exec treewake checkpoint")).expect("saving ");
}

#[test]
fn the_history_reads_as_a_log() {
    let lab = edited("echo 1 >new; echo 2 >other; echo more >>src/lib.rs; rm docs/a.md");
    let id = run(&lab, &["checkpoint", "--note", "two\nlines \x1b[2J", "--json"]).json()["point"].clone();
    run(&lab, &["checkpoint", "--name", "again", "--note", "-- the same"]);
    let log = run(&lab, &["history"]).out;
    let lines: Vec<_> = log.lines().filter_map(|line| line.split_once(" ago  ")).collect();
    let expected = [
        "checkpoint  no change     again  -- the same",
        "checkpoint  +2 ~1 -1      two\\nlines \\x1b[2J",
        "checkpoint  +6            start",
    ];
    assert_eq!(lines.iter().map(|line| line.1).collect::<Vec<_>>(), expected, "{log}");
    assert_eq!(lines[1].0.split(' ').next(), id.as_str());
    let none = run(&lab, &["history", "--glob", "*.py"]);
    assert!(none.code == Some(0) && none.out.is_empty() && none.err.contains("--all"), "{}", none.err);
}

#[test]
fn an_undo_says_what_it_did_and_its_last_line_reverses_it() {
    let lab = edited("echo 1 >$'new\\e[2J'; echo more >>src/lib.rs; rm docs/a.md; git commit -qam more");
    let edited = lab.git_source(&lab.root);
    let planned = run(&lab, &["undo", "--since", "start", "--dry-run"]).out;
    let start =
        "would recreate  docs/a.md\nwould remove    new\\x1b[2J\nwould restore   src/lib.rs\nwould undo 3 changes";
    assert!(planned.starts_with(start) && !planned.contains("reverse"), "{planned}");

    let digest = planned.split_once("--expect ").and_then(|(_, rest)| rest.split(' ').next()).unwrap();
    let done = run(&lab, &["undo", "--since", "start", "--expect", digest]);
    let start = "recreated  docs/a.md\nremoved    new\\x1b[2J\nrestored   src/lib.rs\nundid 3 changes";
    assert!(done.out.starts_with(start) && done.err.contains("HEAD has moved"), "{}{}", done.out, done.err);
    assert!(run(&lab, &["undo", "--since", "start"]).out.starts_with("nothing to undo"));

    let (_, reverse) = done.out.split_once("to reverse this: ").unwrap();
    assert_eq!(piped(&lab, reverse).code, Some(0));
    assert_eq!(lab.git_source(&lab.root), edited);
}

#[test]
fn a_terminal_is_shown_the_start_of_a_large_undo() {
    let lab = edited("touch docs/{100..199}");
    let (shown, _) = on_terminal(&lab, "NO_COLOR=1 treewake undo --since start");
    assert!(shown.contains("docs/139\n… and 60 more\nundid 100 changes"), "{shown}");
}

#[test]
fn what_is_not_kept_is_named_by_every_command() {
    let lab = Lab::repo();
    lab.sh("seq 9000 >big");
    let limited = |line: &str| piped(&lab, &format!("TREEWAKE_HISTORY_MAX_FILE=1000 treewake {line}"));
    let ran = limited("checkpoint --name start");
    let warning = "big is not kept: it is too large; raise TREEWAKE_HISTORY_MAX_FILE";
    assert!(ran.code == Some(0) && ran.err.contains(warning), "{}", ran.err);

    lab.sh("echo small >big; echo more >>src/lib.rs");
    let cases = [
        ("diff", "+more\n", "big is missing"),
        ("diff --stat", " big        | ? missing\n", "big is missing"),
        ("export --at start --to ../out", "exported only 6 files", "big is missing"),
        ("undo --since start", "left       big  it is or was too large", ""),
    ];
    for (line, out, err) in cases {
        let ran = limited(line);
        assert!(
            ran.code == Some(1) && ran.out.contains(out) && ran.err.contains(err),
            "{line}\n{}{}",
            ran.out,
            ran.err
        );
    }
}

#[test]
fn a_point_or_a_path_in_the_place_of_the_root_gets_a_tip() {
    let lab = edited("mkdir ../other");
    let cases = [
        ("diff start", "--since POINT"),
        ("diff src/lib.rs", "--glob PATH"),
        ("undo --since start src", "--glob PATH"),
        ("history src", "--glob PATH"),
        ("checkpoint green", "--name NAME"),
    ];
    for (line, tip) in cases {
        let ran = piped(&lab, &format!("treewake {line}"));
        assert!(matches!(ran.code, Some(3 | 4)) && ran.err.contains(tip), "{line}: {:?} {}", ran.code, ran.err);
    }
    assert!(!run(&lab, &["diff", "../other"]).err.contains("--glob"));
}

#[test]
fn forget_takes_one_part_at_a_time() {
    let lab = edited("echo more >>src/lib.rs");
    let id = run(&lab, &["checkpoint", "--json"]).json()["point"].as_str().unwrap().to_owned();
    for flags in [&["--history", "--point", "last"][..], &["--history", "--cursor", "c"], &["--gone", "--history"]] {
        assert_eq!(run(&lab, &[&["forget"], flags].concat()).code, Some(2), "{flags:?}");
    }
    assert_eq!(run(&lab, &["forget", "--point", "last"]).out, format!("forgot the point {id}\n"));
    assert!(run(&lab, &["forget", "--history"]).out.starts_with("forgot 1 point of /"));
}
