//! Stops a command at one chosen system call, with strace. Only the main thread is traced, which does history's work.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use treewake_testkit::{DEADLINE, slow_syncs};

use crate::helpers::Site;
use crate::support::{Ran, command, signal};

/// The calls that change what is on the disk. A name after `?` does not exist on every architecture.
pub(crate) const CHANGES: &str = "write,pwrite64,ftruncate,fallocate,fsync,fdatasync,?rename,?renameat,renameat2,\
    ?unlink,unlinkat,?mkdir,mkdirat,symlinkat,fchmod";

/// One system call of a command.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) name: String,
    /// Its place among the calls of that name, from 1.
    nth: u32,
    /// The call as strace shows it, with the path of each descriptor.
    pub(crate) line: String,
}

/// Runs one command again and again, each time from the root and the state that it first found.
pub(crate) struct Tracer<'a> {
    site: &'a Site,
    arguments: &'a [&'a str],
}

impl<'a> Tracer<'a> {
    /// Saves the root and the state. Where strace cannot run, this reports a skipped test and returns `None`.
    pub(crate) fn new(site: &'a Site, arguments: &'a [&'a str]) -> Option<Self> {
        slow_syncs(Duration::from_millis(1))?;
        site.sh_in(&site.top, "mkdir -p -m 700 state; mkdir saved; cp -a state work/repo saved");
        Some(Self { site, arguments })
    }

    fn command(&self, options: &[String]) -> Command {
        // State is pinned to the root's inode, so the root itself stays.
        let restore = "rm -rf trace state work/repo/{*,.[!.]*}; cp -a saved/state .; cp -a saved/repo work";
        self.site.sh_in(&self.site.top, restore);
        let output = format!("--output={}", self.site.top.join("trace").display());
        command(self.site, &[&["strace".into(), "-yqq".into(), output], options].concat(), self.arguments)
    }

    fn trace(&self) -> String {
        std::fs::read_to_string(self.site.top.join("trace")).unwrap_or_default()
    }

    /// Runs the command undisturbed, and returns those of its calls in `names` that are about the store or the root.
    pub(crate) fn calls(&self, names: &str) -> Vec<Call> {
        let ran = Ran::of(&mut self.command(&[format!("--trace={names}")]));
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        let (mut counts, mut calls) = (HashMap::new(), Vec::new());
        let places = [self.site.store_dir(), self.site.root.clone()].map(|place| place.display().to_string());
        // The root is also the working directory, which strace shows for every path.
        let working_dir = format!("AT_FDCWD<{}>", places[1]);
        for line in self.trace().lines().map(|line| line.replace(&working_dir, "AT_FDCWD")) {
            let Some((name, _)) = line.split_once('(') else { continue };
            let nth = *counts.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1);
            if places.iter().any(|place| line.contains(place)) {
                calls.push(Call { name: name.into(), nth, line });
            }
        }
        calls
    }

    /// Cuts the command at each of its changes, once with a kill and once with an error, and calls `check` after each.
    pub(crate) fn cut_everywhere(&self, check: impl Fn(&Ran)) {
        let calls = self.calls(CHANGES);
        assert!(calls.iter().any(|call| call.name.contains("sync")) && calls.len() > 10, "{calls:#?}");
        let mut kills = 0;
        for (index, Call { name, nth, line }) in calls.iter().enumerate() {
            // A disk that is full stays so, and one that fails may do so only once.
            let error =
                if index % 2 == 0 { format!("error=ENOSPC:when={nth}+") } else { format!("error=EIO:when={nth}") };
            for fault in [format!("signal=KILL:when={nth}"), error] {
                eprintln!("{fault} at {line}");
                let ran = Ran::of(&mut self.command(&[format!("--trace={name}"), format!("--inject={name}:{fault}")]));
                assert!(matches!(ran.code, None | Some(0 | 1 | 4)), "{:?}: {}", ran.code, ran.err);
                kills += usize::from(ran.code.is_none());
                check(&ran);
            }
        }
        // Ids are random, so a run may write a page or two fewer than the one that was traced.
        assert!(kills * 10 >= calls.len() * 9, "only {kills} of {} kills happened", calls.len());
    }

    /// Runs the command, and kills it just before a call.
    pub(crate) fn kill(&self, Call { name, nth, .. }: &Call) {
        let options = [format!("--trace={name}"), format!("--inject={name}:signal=KILL:when={nth}")];
        assert_eq!(Ran::of(&mut self.command(&options)).code, None);
    }

    /// Runs the command, and calls `meanwhile` while it is stopped just after a call.
    pub(crate) fn interrupt(&self, Call { name, nth, line }: &Call, meanwhile: impl FnOnce()) -> Ran {
        eprintln!("stopped after {line}");
        let options = ["-D".into(), format!("--trace={name}"), format!("--inject={name}:signal=STOP:when={nth}")];
        let mut child = self.command(&options).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let began = Instant::now();
        while !self.trace().contains("stopped by SIGSTOP") {
            assert!(child.try_wait().unwrap().is_none() && began.elapsed() < DEADLINE, "it never stopped");
            std::thread::sleep(Duration::from_millis(2));
        }
        meanwhile();
        signal(&child, Signal::CONT);
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!err.contains("panicked"), "{err}");
        Ran { code: output.status.code(), out, err }
    }
}
