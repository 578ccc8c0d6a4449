//! Finding the candidates, and gathering the evidence on each. A process may end at any point in this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use treewake_engine::Printable;
use treewake_platform::process::inspect::{self, ProcessInfo};

use super::Idle;
use super::mapped::Mapped;
use super::session::Session;
use super::verdict::{Evidence, judge};
use crate::error::{Error, Result, shown};

/// The time between the two looks.
const WINDOW: Duration = Duration::from_millis(500);

/// Every process but this one, as of one look.
struct Table {
    processes: BTreeMap<u32, ProcessInfo>,
    /// Pairs of a parent and a child.
    children: BTreeSet<(u32, u32)>,
    taken_at: Instant,
}

impl Table {
    fn take() -> Result<Self> {
        let (pids, taken_at) = (inspect::pids().map_err(|error| Error::io("list processes", &error))?, Instant::now());
        let seen = pids.into_iter().filter(|&pid| pid != std::process::id()).filter_map(|pid| inspect::look(pid).ok());
        let processes: BTreeMap<_, _> = seen.filter(|seen| !seen.is_exiting).map(|seen| (seen.pid, seen)).collect();
        Ok(Self { children: processes.values().map(|seen| (seen.parent, seen.pid)).collect(), processes, taken_at })
    }

    /// The same process as in another look.
    fn find(&self, other: &ProcessInfo) -> Option<&ProcessInfo> {
        self.processes.get(&other.pid).filter(|seen| seen.started == other.started)
    }

    /// A process, and then its descendants. Pids that were reused during the look could make a circle.
    fn tree(&self, top: u32) -> Vec<&ProcessInfo> {
        let (mut tree, mut next) = (Vec::from_iter(self.processes.get(&top)), 0);
        while let Some(parent) = tree.get(next).map(|parent| parent.pid) {
            let children = self.children.range((parent, 0)..=(parent, u32::MAX)).filter(|(_, child)| *child != top);
            tree.extend(children.map(|(_, child)| &self.processes[child]));
            next += 1;
        }
        tree
    }
}

struct Candidate<'a> {
    process: &'a ProcessInfo,
    terminal: u64,
    command: String,
    cwd: Option<PathBuf>,
}

fn command_line(pid: u32) -> io::Result<String> {
    inspect::command_line(pid).map(|line| String::from_utf8_lossy(&line).into())
}

fn candidate<'a>(filters: &Idle, process: &'a ProcessInfo) -> Option<Candidate<'a>> {
    let terminal = process.terminal.filter(|_| inspect::user(process.pid) == Some(inspect::own_user()))?;
    let command = command_line(process.pid).unwrap_or_else(|_| String::from_utf8_lossy(&process.name).into());
    // On macOS a terminal's session is led by `login`, which is root's.
    let leads = process.session == process.pid
        || (process.session == process.parent && inspect::user(process.parent) != Some(inspect::own_user()));
    let matches = filters.matching.as_ref().map_or(leads, |regex| regex.is_match(&command));
    let cwd = matches.then(|| inspect::cwd(process.pid).ok())?;
    // One whose directory cannot be read may well be under it.
    let is_under = filters.under.as_ref().zip(cwd.as_ref()).is_none_or(|(under, cwd)| cwd.starts_with(under));
    is_under.then_some(Candidate { process, terminal, command, cwd })
}

impl Candidate<'_> {
    /// How long it has been idle, or why that is unknown.
    fn idle_time(&self, template: Option<&OsStr>) -> Result<Duration, String> {
        let since = |time: SystemTime| time.elapsed().unwrap_or_default();
        let Some(template) = template else {
            return inspect::last_input(self.process.pid, self.terminal)
                .map(since)
                .ok_or("its terminal cannot be read".into());
        };
        let file = fill(template, self.process.pid, self.cwd.as_deref()).ok_or(NO_CWD)?;
        let modified = std::fs::metadata(&file).and_then(|file| file.modified());
        modified.map(since).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("{} is missing", shown(&file)),
            _ => format!("{} cannot be read: {error}", shown(&file)),
        })
    }

    /// `None` if it has ended.
    fn judge(self, filters: &Idle, [first, second]: [&Table; 2], idle: Result<Duration, String>) -> Option<Session> {
        let (pid, tree) = (self.process.pid, second.tree(second.find(self.process)?.pid));
        let name = |seen: &ProcessInfo| format!("{} (pid {})", Printable(&seen.name), seen.pid);
        let cpu = |seen: &ProcessInfo| seen.cpu[0] + seen.cpu[1];
        let used = |seen: &&ProcessInfo| cpu(seen).saturating_sub(first.find(seen).map_or(Duration::ZERO, cpu));
        let keeps_working =
            |seen: &&&ProcessInfo| seen.is_working && first.find(seen).is_some_and(|seen| seen.is_working);
        let mut evidence = Evidence {
            window: second.taken_at - first.taken_at,
            cpu: tree.iter().map(used).sum(),
            working: tree.iter().find(keeps_working).map(|seen| name(seen)),
            matching: None,
            unknown: idle.clone().err().or(self.cwd.is_none().then(|| NO_CWD.into())),
        };
        evidence.unknown = evidence
            .unknown
            .or(tree.iter().find(|seen| seen.is_opaque).map(|seen| format!("{} cannot be read", name(seen))));
        for (busy, seen) in filters.busy.iter().flat_map(|busy| tree.iter().map(move |seen| (busy, seen))) {
            match command_line(seen.pid) {
                Ok(line) if busy.is_match(&line) => evidence.matching = Some(name(seen)),
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    evidence.unknown.get_or_insert(format!("the command line of {} cannot be read", name(seen)));
                }
                _ => {}
            }
        }
        let (verdict, reason) = judge(&evidence);
        Some(Session {
            pid,
            tty: inspect::terminal_path(pid, self.terminal),
            cwd: self.cwd,
            command: self.command,
            age: inspect::uptime().saturating_sub(self.process.started),
            idle: idle.ok(),
            rss_bytes: tree.iter().map(|seen| seen.resident_bytes).sum(),
            verdict,
            reason,
            started: self.process.started,
        })
    }
}

const NO_CWD: &str = "its current directory cannot be read";

/// In one pass, so that braces in a directory's name stay as they are. `None` if it needs a directory that is unknown.
fn fill(template: &OsStr, pid: u32, cwd: Option<&Path>) -> Option<PathBuf> {
    let (mut rest, mut path, pid) = (template.as_bytes(), Vec::new(), pid.to_string());
    while let [first, after @ ..] = rest {
        let (piece, after) = match rest.split_first_chunk() {
            Some((b"{pid}", after)) => (pid.as_bytes(), after),
            Some((b"{cwd}", after)) => (cwd?.as_os_str().as_bytes(), after),
            _ => (std::slice::from_ref(first), after),
        };
        path.extend(piece);
        rest = after;
    }
    Some(OsString::from_vec(path).into())
}

pub(super) fn sessions(filters: &Idle) -> Result<Vec<Session>> {
    let mapped = filters.mapped.as_deref().map(Mapped::read).transpose()?.unwrap_or_default();
    let first = Table::take()?;
    let candidates: Vec<_> = first.processes.values().filter_map(|process| candidate(filters, process)).collect();
    let below = |top: &Candidate<'_>| {
        let (terminal, tree) = (top.terminal, first.tree(top.process.pid));
        tree.into_iter().skip(1).map(move |seen| (terminal, seen.pid))
    };
    let below: BTreeSet<_> = candidates.iter().flat_map(below).collect();
    let unaccounted = candidates.into_iter().filter(|candidate| {
        let pid = candidate.process.pid;
        !below.contains(&(candidate.terminal, pid)) && !mapped.has(pid, candidate.cwd.as_deref())
    });
    let timed = unaccounted.map(|candidate| (candidate.idle_time(filters.activity.as_deref()), candidate));
    let forgotten: Vec<_> = timed.filter(|(idle, _)| !idle.as_ref().is_ok_and(|&idle| idle < filters.older)).collect();
    if forgotten.is_empty() {
        return Ok(Vec::new());
    }
    std::thread::sleep(WINDOW.saturating_sub(first.taken_at.elapsed()));
    let second = Table::take()?;
    let judged =
        forgotten.into_iter().filter_map(|(idle, candidate)| candidate.judge(filters, [&first, &second], idle));
    let mut sessions: Vec<_> = judged.collect();
    sessions.sort_by_key(|session| Reverse(session.idle));
    Ok(sessions)
}
