//! Tests of output for people, and of readers that stall, leave or have no room.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use treewake_testkit::{DEADLINE, Lab, digest};

use crate::support::{BINARY, Ran, Watch, command, signal};

/// Waits for a child to end, and returns its exit code and its standard error.
fn end_of(mut child: Child) -> (Option<i32>, String) {
    let process = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).expect("a pidfd");
    if poll(&mut [PollFd::new(&process, PollFlags::IN)], DEADLINE.try_into().ok().as_ref()) != Ok(1) {
        child.kill().expect("a kill");
    }
    let output = child.wait_with_output().expect("its end");
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn a_stalled_reader_gets_the_net_change_later() {
    let lab = Lab::repo();
    let mut watch = Watch::start(&lab, &["--settle", "0"]);
    watch.follow(&["for round in {1..30}; do for i in {1..400}; do echo $round >docs/f$i; done; done"]);
}

#[test]
fn a_stalled_reader_cannot_keep_it_from_stopping() {
    let lab = Lab::repo();
    let mut child =
        command(&lab, &[], &["watch", "--json"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut reader = child.stdout.take().unwrap();
    reader.read_exact(&mut [0]).unwrap();
    lab.sh("for i in {1..2000}; do : >docs/f$i; done");
    signal(&child, Signal::TERM);
    let (code, said) = end_of(child);
    assert!(code == Some(0) && said.contains("stalled"), "{code:?} {said}");
}

#[test]
fn a_closed_output_ends_a_command_quietly() {
    let lab = Lab::repo();
    for name in ["watch", "manifest"] {
        let (reader, writer) = std::io::pipe().unwrap();
        let reader = (name == "watch").then_some(reader);
        let child = command(&lab, &[], &[name]).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        // The watch has nothing more to write when its reader leaves.
        if let Some(reader) = reader {
            BufReader::new(reader).lines().next();
        }
        assert_eq!(end_of(child), (Some(0), String::new()));
    }
}

#[test]
fn a_no_stands_when_nobody_reads_it() {
    let lab = Lab::repo();
    lab.sh(&format!("'{BINARY}' prepare; '{BINARY}' seal; echo late >src/lib.rs; echo junk >../log"));
    let commands: [&[&str]; _] = [
        &["status"],
        &["verify", "--json"],
        &["changes", "--wait=1ms"],
        &["changes", "--since", "unknown", "--name-only"],
        &["await", "--check", "../log"],
    ];
    for arguments in commands {
        let (_, writer) = std::io::pipe().unwrap();
        let child = command(&lab, &[], arguments).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(end_of(child).0, Some(1), "{arguments:?}");
    }
}

#[test]
fn a_wait_ends_when_its_reader_leaves() {
    let lab = Lab::repo();
    lab.sh(&format!("'{BINARY}' prepare"));
    for (arguments, lines) in [(["changes", "--wait"], 0), (["await", "f"], 1)] {
        let mut child = command(&lab, &[], &arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().take(lines).count(), lines);
        assert_eq!(end_of(child), (Some(1), String::new()));
    }
}

#[test]
fn a_full_output_is_a_failure() {
    let lab = Lab::repo();
    for name in ["watch", "manifest"] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let (code, said) = end_of(command(&lab, &[], &[name]).stdout(full).stderr(Stdio::piped()).spawn().unwrap());
        assert!(code == Some(4) && said.contains("No space left"), "{code:?} {said}");
    }
}

#[test]
fn the_watchs_own_output_is_not_source() {
    let lab = Lab::repo();
    let mut observer = Watch::start(&lab, &[]);
    let log = File::create(lab.root.join("log")).unwrap();
    let child = command(&lab, &[], &["watch", "--json"]).stdout(log).spawn().unwrap();
    observer.until(|observer| observer.source.get(&b"log"[..]).is_some_and(|entry| entry.1 > 0));
    lab.sh("mv log rotated; echo x >new");
    signal(&child, Signal::TERM);
    assert_eq!(end_of(child).0, Some(0));
    let text = std::fs::read_to_string(lab.root.join("rotated")).unwrap();
    let mut source = lab.git_source(&lab.root);
    source.remove(&b"rotated"[..]);
    assert!(!text.contains("rotated") && text.lines().last().unwrap().contains(&digest(&source)), "{text}");
}

#[test]
fn people_get_one_safe_line_a_change() {
    let lab = Lab::repo();
    let mut child = command(&lab, &[], &["watch", "--settle", "1h"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("repo  6 files in 4 directories"));
    lab.sh("echo hi >$'\\e[2Jx'; echo more >>src/lib.rs; chmod +x src/main.rs; rm docs/a.md; echo x >a.o");
    signal(&child, Signal::TERM);
    let lines: Vec<_> = lines.collect();
    let changes = [
        "added     \\x1b[2Jx  3 B",
        "removed   docs/a.md",
        "modified  src/lib.rs  +5 B",
        "modified  src/main.rs  now executable",
    ];
    assert_eq!(lines[..4].iter().map(|line| &line[10..]).collect::<Vec<_>>(), changes);
    assert!(
        lines[4].starts_with("stopped  1 batch") && lines[4].ends_with("(ignored)") && end_of(child).0 == Some(0),
        "{}",
        lines[4]
    );
}

#[test]
fn only_a_terminal_gets_colour_and_a_progress_bar() {
    let lab = Lab::repo();
    let on_terminal =
        |line: &str| Ran::of(lab.command("script").env("TERM", "xterm").args(["-qec", line, "/dev/null"])).out;
    assert!(on_terminal(&format!("'{BINARY}' explain a.o")).contains("\x1b[33mexcluded"));
    assert!(!on_terminal(&format!("NO_COLOR=1 '{BINARY}' explain a.o")).contains('\x1b'));
    // The scan cannot end, so it lasts until the bar has been seen.
    lab.sh("truncate -s 1T huge");
    let line = format!("exec '{BINARY}' watch");
    let mut terminal = lab.command("script");
    let mut child = terminal
        .env("TERM", "xterm")
        .args(["-qefc", &line, "/dev/null"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut screen = BufReader::new(child.stdout.take().unwrap());
    assert!(screen.by_ref().split(b' ').any(|word| word.unwrap().ends_with(b"scanning")));
    std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"\x03").unwrap();
    assert!(screen.lines().any(|line| line.unwrap().contains("during the first scan")));
    assert_eq!(end_of(child).0, Some(0));
}
