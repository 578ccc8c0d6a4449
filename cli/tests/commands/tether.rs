//! Tests of `tether`, and of the process group handling that it shares with `watch -- CMD`.

use rustix::process::{Pid, Signal, kill_process};
use treewake_testkit::{Lab, limited};

use crate::helpers::await_end;
use crate::support::{Ran, command, run};
use crate::talk::{Talk, eventually, is_alive, pid, shell, status_line};

/// Starts a tether on a command that has a child. Returns the tether, and that child's pid.
fn tethered(lab: &Lab, prefix: &[String], flags: &[&str]) -> (Talk, Pid) {
    let arguments = [&["tether", "--json"], flags, &["--", "sh", "-c", "sleep 600 & echo $!; wait"]].concat();
    let talk = Talk::start(&mut command(lab, prefix, &arguments));
    let grandchild = talk.pid_line();
    (talk, grandchild)
}

#[test]
fn each_harm_to_a_directory_ends_that_group_alone() {
    let lab = Lab::empty();
    lab.sh("mkdir other");
    let (mut bystander, other) = tethered(&lab, &[], &["--dir", "other"]);
    let harms = [
        "chmod o+w a/b/c",
        "rmdir a/b/c",
        "mv a/b/c a/b/old; mkdir a/b/c",
        "mkdir a/b/new; mv -T a/b/new a/b/c",
        "mv a/b a/elsewhere",
        "ln -sfn other link",
        "rm hop",
    ];
    for prefix in [Some(Vec::new()), limited(&[("fanotify_groups", 0)])].into_iter().flatten() {
        for harm in harms {
            lab.sh("rm -rf a link hop; mkdir -p a/b/c; ln -s a/b hop; ln -s hop link");
            let (mut talk, grandchild) = tethered(&lab, &prefix, &["--dir", "other", "--dir", "link/c"]);
            lab.sh("chmod 750 a/b/c; touch a/b/c/f a/b/g; rm a/b/c/f a/b/g");
            lab.sh(harm);
            assert_eq!((talk.end(), is_alive(grandchild)), (Some(4), false), "{harm}");
            assert!(talk.line().contains("dir_lost"));
        }
    }
    assert!(bystander.child.try_wait().is_ok_and(|status| status.is_none()) && is_alive(other));
    kill_process(bystander.pid(), Signal::TERM).expect("a signal");
    assert_eq!((bystander.end(), is_alive(other)), (Some(143), false));
}

#[test]
fn the_owners_end_kills_a_group_that_ignores_term() {
    let lab = Lab::empty();
    let owner = Talk::start(&mut lab.command("cat"));
    let owner_pid = owner.pid().to_string();
    let arguments = [
        "tether",
        "--owner-pid",
        &owner_pid,
        "--grace",
        "100ms",
        "--",
        "sh",
        "-c",
        "trap '' TERM; sleep 600 & echo $!; wait",
    ];
    let mut talk = Talk::start(&mut command(&lab, &[], &arguments));
    let grandchild = talk.pid_line();
    drop(owner);
    assert_eq!((talk.end(), is_alive(grandchild)), (Some(4), false));
    run(&lab, &["tether", "--json", "--owner-pid", &owner_pid, "--", "touch", "ran"]).assert_error(
        3,
        "owner_gone",
        &[&owner_pid],
    );
}

#[test]
fn a_bad_start_runs_nothing() {
    let lab = Lab::empty();
    lab.sh("mkdir -m777 open; touch file");
    for (dir, why) in
        [("open", "world-writable"), ("missing", "No such"), ("file", "Not a directory"), ("", "cannot be opened")]
    {
        let ran = run(&lab, &["tether", "--json", &format!("--dir={dir}"), "--", "touch", "ran"]);
        if dir.is_empty() { assert_eq!(ran.code, Some(2)) } else { ran.assert_error(3, "unsafe_dir", &[dir, why]) }
    }
    run(&lab, &["tether", "--json", "--", "./file"]).assert_error(4, "start_failed", &["chmod"]);
    if let Some(prefix) = limited(&[("fanotify_groups", 0), ("inotify_watches", 0)]) {
        let ran = Ran::of(&mut command(&lab, &prefix, &["tether", "--json", "--dir", ".", "--", "touch", "ran"]));
        ran.assert_error(4, "watch_budget", &["treewake budget"]);
    }
    assert!(!lab.root.join("ran").exists());
}

#[test]
fn signals_are_forwarded_and_the_status_is_passed_on() {
    let lab = Lab::empty();
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        let script = format!("trap 'exit 9' {name}; echo; read");
        let defaults = ["env".into(), "--default-signal".into()];
        let mut talk = Talk::start(&mut command(&lab, &defaults, &["tether", "--", "bash", "-c", &script]));
        talk.line();
        kill_process(talk.pid(), signal).expect("a signal");
        assert_eq!(talk.end(), Some(9), "{name}");
    }
    let ran = run(&lab, &["tether", "--", "sh", "-c", "sleep 600 & echo $!; exit 5"]);
    assert_eq!((ran.code, is_alive(pid(&ran.out))), (Some(5), false));

    let talk = Talk::start(&mut command(&lab, &[], &["tether", "--", "sh", "-c", "echo $$; exec sleep 600"]));
    let child = talk.pid_line();
    drop(talk);
    await_end(child);
}

/// Returns the pids of the children of a process's main thread.
fn children(parent: Pid) -> Vec<Pid> {
    let list = std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).expect("its children");
    list.split_whitespace().map(pid).collect()
}

/// Waits until a tether has exactly one child besides its command and `former`, and returns that watchdog.
fn watchdog(tether: &Talk, leader: Pid, former: Option<Pid>) -> Pid {
    let mut others = Vec::new();
    eventually("the tether has one watchdog", || {
        others = children(tether.pid());
        others.retain(|&child| child != leader && Some(child) != former);
        others.len() == 1 && status_line(others[0], "Name") == "sh"
    });
    others[0]
}

#[test]
fn killing_it_gives_the_group_sigterm_and_then_sigkill() {
    let lab = Lab::empty();
    let (_bystander, other) = tethered(&lab, &[], &[]);
    let script = "(trap 'echo terminated' TERM; echo $BASHPID; while :; do read -t 600 <>../fifo; done) & wait";
    lab.sh("mkfifo ../fifo");
    let talk = Talk::start(&mut command(&lab, &[], &["tether", "--grace", "2s", "--", "bash", "-c", script]));
    let grandchild = talk.pid_line();
    let members = children(talk.pid());
    kill_process(talk.pid(), Signal::KILL).expect("a kill");
    assert_eq!(talk.line(), "terminated");
    for member in members.into_iter().chain([grandchild]) {
        await_end(member);
    }
    assert!(is_alive(other));
}

#[test]
fn the_watchdog_outlasts_forwarded_signals_and_is_replaced_if_it_is_killed() {
    let lab = Lab::empty();
    let script =
        "trap '' INT TERM HUP; sleep 600 & trap 'echo got' INT TERM HUP; echo $$; echo $!; while :; do wait; done";
    let defaults = ["env".into(), "--default-signal".into()];
    let talk = Talk::start(&mut command(&lab, &defaults, &["tether", "--grace", "0", "--", "bash", "-c", script]));
    let leader = talk.pid_line();
    let grandchild = talk.pid_line();
    let first = watchdog(&talk, leader, None);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        kill_process(talk.pid(), signal).expect("a signal");
        assert_eq!(talk.line(), "got");
    }
    assert!(is_alive(first));
    kill_process(first, Signal::KILL).expect("a kill");
    watchdog(&talk, leader, Some(first));
    kill_process(talk.pid(), Signal::KILL).expect("a kill");
    await_end(grandchild);
}

#[test]
fn it_starts_one_process_besides_the_command_and_leaves_none() {
    let lab = Lab::empty();
    let tether = command(&lab, &[], &["tether", "--", "true"]);
    let account = treewake_host::Forks::new().run(tether).expect("a count");
    assert_eq!((account.status, account.processes, account.still_running), (0, 3, 0), "{account:#?}");
}

#[test]
fn work_in_its_directory_does_not_wake_it() {
    let lab = Lab::empty();
    let (mut talk, _) = tethered(&lab, &[], &["--dir", "."]);
    // Other tests' mounts wake the tether too, so try until a round has none.
    eventually("a thousand writes woke nothing", || {
        let before = status_line(talk.pid(), "voluntary_ctxt_switches");
        lab.sh("for i in {1..1000}; do echo >f$i; done; rm f*");
        before == status_line(talk.pid(), "voluntary_ctxt_switches")
    });
    kill_process(talk.pid(), Signal::TERM).expect("a signal");
    assert_eq!(talk.end(), Some(143));
}

#[test]
fn the_command_reads_the_terminal_and_follows_job_control() {
    let lab = Lab::empty();
    let mut terminal = shell(&lab);
    for input in ["", "</dev/null"] {
        let script = "exec </dev/tty; read a; echo one $a; read b; echo two $b; exit 6";
        terminal.send(&format!("treewake tether -- sh -c '{script}' {input}\nfirst\n"));
        terminal.expect("one first");
        terminal.send("\x1a");
        terminal.expect("Stopped");
        terminal.send("bg\n");
        terminal.expect("Stopped");
        terminal.send("fg; echo status $?\nsecond\n");
        terminal.expect("two second");
        terminal.expect("status 6");
    }
    terminal
        .send("sh -c 'treewake tether -- sh -c \"stty echo; kill -9 \\$\\$\"; read c; echo three $c; stty'\nthird\n");
    terminal.expect("three third");
    terminal.expect("-echo");
}

#[test]
fn ctrl_c_ends_the_calling_script_and_a_pager_keeps_the_terminal() {
    let lab = Lab::empty();
    let mut terminal = shell(&lab);
    for wrapper in ["tether", "forks --output /dev/null"] {
        terminal.send(&format!("bash -c 'treewake {wrapper} -- sh -c \"echo up; exec sleep 600\"; echo went on'\n"));
        terminal.expect("up");
        terminal.send("\x03");
        assert!(!terminal.expect("prompt> ").contains("went on"), "{wrapper}");
    }
    terminal.send("treewake tether -- yes | sh -c 'read a; read b </dev/tty; echo paged $a $b'\nq\n");
    terminal.expect("paged y q");
    terminal.send("treewake watch -- stty raw; echo status $?\n");
    terminal.expect("waiting for changes");
    terminal.send("\x03");
    terminal.expect("status 0");
}
