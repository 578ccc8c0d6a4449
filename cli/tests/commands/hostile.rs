//! Callers in sandboxes, clients that misbehave, and pids that mean another process.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use rustix::process::{Signal, kill_process};
use treewake::Query;
use treewake_testkit::{DEADLINE, forbid_system_calls, limited, skip};

use crate::helpers::{Site, ops, pid_of};
use crate::support::{BINARY, Ran, command};

/// Runs `test` on a thread on which these system calls fail, as they do for all that it starts.
fn sandboxed(system_calls: &[i64], test: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            forbid_system_calls(system_calls);
            test();
        });
    });
}

#[test]
fn without_sockets_a_live_helper_is_unreachable_and_never_doubled() {
    let site = Site::new();
    let started = site.ask("start", &[]);
    for forbidden in [libc::SYS_socket, libc::SYS_connect] {
        sandboxed(&[forbidden], || {
            for (name, flags) in [
                ("status", &[][..]),
                ("ls", &[]),
                ("changes", &[]),
                ("start", &[]),
                ("start", &["--epoch", "1"]),
                ("stop", &[]),
            ] {
                site.run(name, flags).assert_error(4, "unreachable", &["sandbox"]);
            }
            site.ask("manifest", &[]);
        });
    }
    assert_eq!(site.ask("status", &["--epoch", "0"])["pid"], started["pid"]);
    site.ask("stop", &[]);
    sandboxed(&[libc::SYS_socket], || assert!(ops(&site.ask("changes", &[])).is_empty()));
}

#[test]
fn without_signals_a_helper_can_be_stopped_but_a_frozen_one_is_unreachable() {
    let site = Site::new();
    let signals = [libc::SYS_kill, libc::SYS_pidfd_send_signal];
    let frozen = pid_of(&site.ask("start", &[]));
    kill_process(frozen, Signal::STOP).unwrap();
    sandboxed(&signals, || {
        site.run("start", &["--phase-timeout", "300ms"]).assert_error(4, "unreachable", &["signalled"])
    });
    kill_process(frozen, Signal::CONT).unwrap();
    sandboxed(&signals, || assert_eq!(site.ask("stop", &[])["stopped"], true));
    assert_eq!(site.status()["health"], "stopped");
}

#[test]
fn another_pid_namespace_gets_the_truth() {
    let Some(mut prefix) = limited(&[]) else { return };
    prefix.splice(2..2, ["--pid", "--fork", "--mount-proc"].map(String::from));
    let site = Site::new();
    let inside = |name| Ran::of(&mut command(&site, &prefix, &[name, "--json"])).json();
    site.ask("start", &[]);
    assert_eq!(
        (&inside("status")["health"], &inside("status")["pid"], &inside("start")["result"]),
        (&"healthy".into(), &().into(), &"attached".into())
    );
    assert_eq!((&inside("stop")["stopped"], &site.status()["health"]), (&true.into(), &"stopped".into()));
}

#[test]
fn a_recycled_pid_is_not_the_helper_and_is_never_signalled() {
    let Some(mut prefix) = limited(&[]) else { return };
    prefix.splice(2..2, ["--pid", "--fork", "--mount-proc"].map(String::from));
    let site = Site::new();
    let script = format!(
        "t='{BINARY}'; mkfifo ../ready; $t start --foreground >../ready & helper=$!; read -r <../ready; kill -9 $helper; wait $helper || :
        echo $((helper - 1)) >/proc/sys/kernel/ns_last_pid; sleep 600 & test $! = $helper
        $t status --json | grep -o '\"health\":\"[a-z]*\"'; $t start --epoch 1 >/dev/null; $t stop --force >/dev/null; kill -USR1 $helper; wait $helper || echo $?"
    );
    let ran = Ran::of(site.command(&prefix[0]).args(&prefix[1..]).args(["bash", "-ec", &script]));
    assert_eq!(ran.out, format!("\"health\":\"dead\"\n{}\n", 128 + libc::SIGUSR1), "{}", ran.err);
}

#[test]
fn clients_can_neither_stall_the_helper_nor_grow_it() {
    let site = Site::new();
    let pid = pid_of(&site.ask("start", &[])).as_raw_pid();
    let socket = site.state_dir().join("socket");
    let worktree = site.worktree();
    let rss_after_flood = || {
        let mut held = Vec::new();
        for bytes in
            [&b"garbage\n"[..], b"\xff\0{", b"", &[b'x'; 100_000], b"{\"protocol\":1,\"body\":{}}\n"].repeat(80)
        {
            let mut client = UnixStream::connect(&socket).unwrap();
            let _ = client.write_all(bytes);
            if fastrand::bool() {
                held.push(client);
            }
        }
        std::thread::scope(|scope| {
            for _ in 0..200 {
                scope.spawn(|| worktree.changes(&Query::baseline()).unwrap());
            }
        });
        assert_eq!(site.ask("status", &[])["health"], "healthy");
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u64>().ok()).unwrap()
    };
    let first = rss_after_flood();
    assert!((0..5).all(|_| rss_after_flood() < first + 1024));
}

#[test]
fn another_users_connection_is_refused() {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can be another user");
    }
    let site = Site::new();
    site.ask("start", &[]);
    let socket = site.state_dir().join("socket");
    // The folder's mode is the first barrier. This takes it away, to test the second.
    site.sh("chmod go+x ../.. ../../state ../../state/*; chmod 777 ../../state/*/socket");
    let answer = std::thread::spawn(move || {
        rustix::thread::set_thread_uid(rustix::thread::Uid::from_raw(65_534)).unwrap();
        let mut client = UnixStream::connect(socket).unwrap();
        let mut answer = Vec::new();
        let _ = client.write_all(b"{\"stop\":\"a stranger\"}\n").and_then(|()| client.read_to_end(&mut answer));
        answer
    });
    assert_eq!((answer.join().unwrap(), &site.status()["health"]), (Vec::new(), &"healthy".into()));
}

#[test]
fn different_protocols_say_so() {
    let site = Site::new();
    site.ask("start", &[]);
    let socket = site.state_dir().join("socket");
    let mut later_client = UnixStream::connect(&socket).unwrap();
    let mut answer = String::new();
    later_client.set_read_timeout(Some(DEADLINE)).unwrap();
    later_client
        .write_all(b"{\"protocol\":2,\"novel\":true}\n")
        .and_then(|()| later_client.read_to_string(&mut answer))
        .unwrap();
    assert!(answer.starts_with("{\"protocol\":1,") && answer.contains("protocol_mismatch"), "{answer}");

    // The real helper keeps the life lock, and a later one seems to answer for it.
    std::fs::rename(&socket, site.top.join("real")).unwrap();
    let later_helper = UnixListener::bind(&socket).unwrap();
    let asking = command(&site, &[], &["changes"]).stderr(Stdio::piped()).spawn().unwrap();
    let (mut client, _) = later_helper.accept().unwrap();
    BufReader::new(&client).lines().next();
    client.write_all(b"{\"protocol\":2,\"novel\":true}\n").unwrap();
    let asked = asking.wait_with_output().unwrap();
    std::fs::rename(site.top.join("real"), &socket).unwrap();
    let said = String::from_utf8_lossy(&asked.stderr);
    assert!(
        asked.status.code() == Some(3) && said.contains("speaks protocol 2") && said.contains("treewake stop"),
        "{said}"
    );
}
