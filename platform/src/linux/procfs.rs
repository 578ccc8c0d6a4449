//! Reading the state of processes and of the host from `/proc`.
//!
//! Much of `/proc/PID` describes only the main thread. A process lives on if that thread exits before the others, and
//! then shows as a zombie with no memory, command line, directory or descriptors. So those are read from a live thread.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};

use crate::process::inspect::{ProcessInfo, name_of};
use crate::process::trace::HostCounters;

/// The flag in `/proc/PID/stat` of a thread that has begun to exit.
const PF_EXITING: u64 = 4;
/// The first major number of pseudo-terminals.
const PTS_MAJOR: u32 = 136;

/// Returns whether `/proc` belongs to this pid namespace. The pids in another namespace's `/proc` mean other processes.
pub(crate) fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string())
}

/// Returns the pid of every process, in order.
pub fn pids() -> io::Result<Vec<u32>> {
    let entries = fs::read_dir("/proc")?;
    let mut pids: Vec<u32> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    pids.sort_unstable();
    if is_ours() { Ok(pids) } else { Err(io::Error::other("/proc is not mounted for this pid namespace")) }
}

/// Reads a file in the folder of a process or thread. One that has ended gives [`io::ErrorKind::NotFound`].
fn read(dir: &str, file: &str) -> io::Result<Vec<u8>> {
    fs::read(format!("{dir}/{file}")).map_err(|error| match error.raw_os_error() {
        Some(libc::ESRCH) => io::ErrorKind::NotFound.into(),
        _ => error,
    })
}

/// The content of a `stat` file. The flags and the memory in `info` are those of the one thread that the file is about.
struct Stat {
    info: ProcessInfo,
    /// Whether the thread runs, or waits for a CPU or a disk.
    is_working: bool,
    /// The number of threads in the process, including a main thread that has exited.
    threads: u64,
}

impl Stat {
    /// Reads the `stat` file in the folder of a process or thread.
    fn read(dir: &str) -> io::Result<Self> {
        parse_thread_stat(&read(dir, "stat")?).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Returns the folder and the state of a thread that lives on, if this is a main thread that has exited.
    fn surviving_thread(&self) -> Option<(String, Self)> {
        if !self.info.is_exiting || self.threads < 2 {
            return None;
        }
        threads(self.info.pid).find(|(_, thread)| !thread.info.is_exiting)
    }
}

/// Returns the folder and the state of each thread of a process.
fn threads(pid: u32) -> impl Iterator<Item = (String, Stat)> {
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().filter_map(|entry| {
        let dir = entry.ok()?.path().into_os_string().into_string().ok()?;
        let stat = Stat::read(&dir).ok()?;
        Some((dir, stat))
    })
}

/// Returns the folder that shows a process's command line, directories and descriptors. That is `/proc/PID`, or the
/// folder of another thread once the main thread has exited.
pub(crate) fn live_thread_dir(pid: u32) -> String {
    let dir = format!("/proc/{pid}");
    match Stat::read(&dir).ok().and_then(|main| main.surviving_thread()) {
        Some((survivor, _)) => survivor,
        None => dir,
    }
}

/// Returns a snapshot of a process. A process that has ended gives [`io::ErrorKind::NotFound`].
pub fn process_info(pid: u32) -> io::Result<ProcessInfo> {
    let main = Stat::read(&format!("/proc/{pid}"))?;
    let Some((_, Stat { info: survivor, .. })) = main.surviving_thread() else { return Ok(main.info) };
    // The CPU time and the start time in the process's own file are those of the whole process.
    Ok(ProcessInfo {
        resident_bytes: survivor.resident_bytes,
        is_stopped: survivor.is_stopped,
        is_exiting: false,
        ..main.info
    })
}

/// Returns whether any thread of a process runs, or waits for a CPU or a disk.
pub fn is_working(pid: u32) -> bool {
    threads(pid).any(|(_, thread)| thread.is_working)
}

/// Parses `/proc/PID/stat`.
pub fn parse_stat(text: &[u8]) -> Option<ProcessInfo> {
    parse_thread_stat(text).map(|stat| stat.info)
}

fn parse_thread_stat(text: &[u8]) -> Option<Stat> {
    // The name may hold anything, so it runs from the first parenthesis to the last.
    let (open, close) = (memchr::memchr(b'(', text)?, memchr::memrchr(b')', text)?);
    let fields: Vec<_> = str::from_utf8(&text[close + 1..]).ok()?.split_ascii_whitespace().take(22).collect();
    // Fields go by their numbers in proc_pid_stat(5). A process that is being reaped shows -1 in some.
    let field = |number: usize| fields.get(number - 3)?.parse::<i128>().ok().map(|value| value.max(0) as u64);
    let time = |ticks: u64| Duration::from_millis(ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second());
    let info = ProcessInfo {
        pid: str::from_utf8(&text[..open]).ok()?.trim().parse().ok()?,
        parent: field(4)? as u32,
        session: field(6)? as u32,
        name: name_of(text.get(open + 1..close)?),
        terminal: fields.get(4)?.parse::<i32>().ok().filter(|&device| device != 0).map(|device| (device as u32).into()),
        started: time(field(22)?),
        cpu: [time(field(14)?.saturating_add(field(16)?)), time(field(15)?.saturating_add(field(17)?))],
        resident_bytes: field(24)?.saturating_mul(rustix::param::page_size() as u64),
        is_stopped: *fields.first()? == "T",
        is_opaque: false,
        is_exiting: field(9)? & PF_EXITING != 0,
    };
    Some(Stat { info, is_working: matches!(*fields.first()?, "R" | "D"), threads: field(20)? })
}

/// Returns the numbers on one line of `/proc/PID/status`, such as `Uid`.
pub(crate) fn status_numbers(pid: u32, key: &str) -> Vec<u64> {
    parse_numbers(&read(&format!("/proc/{pid}"), "status").unwrap_or_default(), &format!("{key}:"))
}

/// Returns the numbers that follow `key` at the start of a line.
pub fn parse_numbers(text: &[u8], key: &str) -> Vec<u64> {
    let rest = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key.as_bytes()));
    String::from_utf8_lossy(rest.unwrap_or_default()).split_whitespace().map_while(|word| word.parse().ok()).collect()
}

/// Returns a process's real user id.
pub fn user(pid: u32) -> Option<u32> {
    status_numbers(pid, "Uid").first().map(|&user| user as u32)
}

/// Returns a process's arguments, with spaces between them.
pub fn command_line(pid: u32) -> io::Result<Vec<u8>> {
    let line: Vec<_> =
        read(&live_thread_dir(pid), "cmdline")?.into_iter().map(|byte| if byte == 0 { b' ' } else { byte }).collect();
    Ok(line.trim_ascii_end().into())
}

/// Returns a process's current directory, or the path that it had before it was deleted.
pub fn cwd(pid: u32) -> io::Result<PathBuf> {
    let link = format!("{}/cwd", live_thread_dir(pid));
    let path = fs::read_link(&link)?;
    let is_deleted = fs::metadata(link).is_ok_and(|dir| dir.nlink() == 0);
    match path.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
        Some(former) if is_deleted => Ok(OsStr::from_bytes(former).into()),
        _ => Ok(path),
    }
}

/// Returns a path that leads to the terminal of the process whose live thread has the folder `dir`.
///
/// The process's own streams are tried first, since a container has its own `/dev/pts`.
fn terminal_of(dir: &str, device: u64) -> Option<PathBuf> {
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let by_number = major.checked_sub(PTS_MAJOR).map_or(format!("/dev/tty{minor}"), |_| format!("/dev/pts/{minor}"));
    let streams = (0..3).map(|fd| format!("{dir}/fd/{fd}"));
    let mut paths = streams.chain([format!("{dir}/root{by_number}"), by_number]).map(PathBuf::from);
    paths.find(|path| path.metadata().is_ok_and(|found| found.rdev() == device))
}

/// Returns the name of a process's terminal.
pub fn terminal_path(pid: u32, device: u64) -> Option<PathBuf> {
    let dir = live_thread_dir(pid);
    let path = terminal_of(&dir, device)?;
    let inside_root = path.strip_prefix(format!("{dir}/root")).map(|rest| Path::new("/").join(rest));
    Some(inside_root.or_else(|_| fs::read_link(&path)).unwrap_or(path))
}

/// Returns when a process's terminal was last read from.
pub fn last_input(pid: u32, device: u64) -> Option<SystemTime> {
    terminal_of(&live_thread_dir(pid), device)?.metadata().ok()?.accessed().ok()
}

/// Returns the id that tells this boot from every other.
pub fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
}

/// Returns the time since boot, sleep included.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Reads the kernel's counters for the whole host.
pub fn host_counters() -> io::Result<HostCounters> {
    parse_host(&fs::read("/proc/stat")?, &fs::read("/proc/loadavg")?).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// Parses `/proc/stat` and `/proc/loadavg`.
pub fn parse_host(stat: &[u8], load: &[u8]) -> Option<HostCounters> {
    let &[user, nice, system, idle, disk, irq, soft_irq, stolen] = parse_numbers(stat, "cpu ").first_chunk()?;
    let sum = |ticks: &[u64]| ticks.iter().copied().fold(0, u64::saturating_add);
    Some(HostCounters {
        tasks: *parse_numbers(stat, "processes ").first()?,
        kernel_ticks: sum(&[system, irq, soft_irq]),
        idle_ticks: sum(&[idle, disk]),
        all_ticks: sum(&[user, nice, system, idle, disk, irq, soft_irq, stolen]),
        load: str::from_utf8(load).ok()?.split_whitespace().next()?.parse().ok()?,
    })
}

/// Parses a list of CPUs such as `0-3,8`.
pub fn parse_cpus(text: &str) -> Option<Vec<u16>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    let ranges = text.trim().split(',').map(range).collect::<Option<Vec<_>>>()?;
    Some(ranges.into_iter().flatten().take(u16::MAX.into()).collect())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn this_process_and_this_host_are_read() {
        let own = process_info(std::process::id()).unwrap();
        assert_eq!((own.parent, own.is_exiting), (std::os::unix::process::parent_id(), false));
        assert!(own.resident_bytes > 0 && own.started <= uptime());
        assert_eq!(cwd(own.pid).unwrap(), std::env::current_dir().unwrap());
        assert_eq!(process_info(u32::MAX).unwrap_err().kind(), io::ErrorKind::NotFound);
        assert!(host_counters().is_ok_and(|host| host.tasks > 0 && host.all_ticks >= host.idle_ticks));
        assert_eq!(parse_cpus("0-2,8\n"), Some(vec![0, 1, 2, 8]));
    }

    proptest! {
        #[test]
        fn any_name_leaves_the_fields_in_place(name in vec(prop_oneof![Just(b')'), Just(b' '), 1..=255u8], 0..16)) {
            let fields = b") S 7 8 9 34817 -1 4 0 0 0 0 100 0 0 0 20 0 1 0 500 0 0 0\n";
            let seen = parse_stat(&[b"42 (", &name[..], fields].concat()).unwrap();
            prop_assert_eq!((seen.pid, seen.parent, seen.session, seen.terminal), (42, 7, 9, Some(34817)));
            prop_assert!(seen.name[..] == name && seen.is_exiting && seen.started == 5 * seen.cpu[0]);
        }
    }
}
