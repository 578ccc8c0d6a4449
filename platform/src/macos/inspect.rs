//! Reading the state of processes, through libproc and sysctl.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::process::inspect::{ProcessInfo, name_of};

const CONTROLLING_TERMINAL: u32 = 0x40;
const IN_EXIT: u32 = 4;

#[repr(C)]
struct Timebase {
    numerator: u32,
    denominator: u32,
}

unsafe extern "C" {
    safe fn mach_timebase_info(timebase: &mut Timebase) -> c_int;
    fn devname_r(device: libc::dev_t, kind: libc::mode_t, name: *mut c_char, len: c_int) -> *mut c_char;
}

fn last_error() -> io::Error {
    let error = io::Error::last_os_error();
    if error.raw_os_error() == Some(libc::ESRCH) { io::ErrorKind::NotFound.into() } else { error }
}

/// A structure that `proc_pidinfo` fills for one flavour of query.
///
/// # Safety
/// The type must be integers alone, and the one that the flavour is documented to fill.
unsafe trait Info: Sized {
    const FLAVOUR: c_int;

    fn of(pid: u32) -> io::Result<Self> {
        let (mut info, size) = (MaybeUninit::<Self>::zeroed(), size_of::<Self>() as c_int);
        // SAFETY: `info` is writable and `size` its size, and the kernel promises to write no more.
        if unsafe { libc::proc_pidinfo(pid as c_int, Self::FLAVOUR, 0, info.as_mut_ptr().cast(), size) } != size {
            return Err(last_error());
        }
        // SAFETY: any bytes are valid for it, as the trait requires.
        Ok(unsafe { info.assume_init() })
    }
}

// SAFETY: `sys/proc_info.h` declares this type, of integers alone, for this flavour.
unsafe impl Info for libc::proc_bsdinfo {
    const FLAVOUR: c_int = libc::PROC_PIDTBSDINFO;
}

// SAFETY: `sys/proc_info.h` declares this type, of integers alone, for this flavour.
unsafe impl Info for libc::proc_bsdshortinfo {
    const FLAVOUR: c_int = libc::PROC_PIDT_SHORTBSDINFO;
}

// SAFETY: `sys/proc_info.h` declares this type, of integers alone, for this flavour.
unsafe impl Info for libc::proc_taskinfo {
    const FLAVOUR: c_int = libc::PROC_PIDTASKINFO;
}

// SAFETY: `sys/proc_info.h` declares this type, of integers alone, for this flavour.
unsafe impl Info for libc::proc_vnodepathinfo {
    const FLAVOUR: c_int = libc::PROC_PIDVNODEPATHINFO;
}

/// Returns a process's resource usage, if this process may read it.
pub(super) fn usage(pid: u32) -> Option<libc::rusage_info_v2> {
    // SAFETY: it is plain integers, for which zeros are valid.
    let mut usage: libc::rusage_info_v2 = unsafe { std::mem::zeroed() };
    // SAFETY: `usage` is writable, and of the type that this flavour fills.
    let result = unsafe { libc::proc_pid_rusage(pid as c_int, libc::RUSAGE_INFO_V2, (&raw mut usage).cast()) };
    (result == 0).then_some(usage)
}

fn until_nul(text: &[c_char]) -> Vec<u8> {
    text.iter().map(|&sign| sign as u8).take_while(|&byte| byte != 0).collect()
}

/// Returns the pid of every process, in order.
pub fn pids() -> io::Result<Vec<u32>> {
    /// This is one more than the highest pid.
    const MAX_PIDS: usize = 100_000;
    let mut pids = vec![0_u32; MAX_PIDS];
    // SAFETY: the list is writable and its size is given in bytes, and the kernel promises to write no more.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int) };
    pids.truncate(usize::try_from(count).ok().filter(|&count| count > 0).ok_or_else(last_error)?);
    pids.retain(|&pid| pid != 0);
    pids.sort_unstable();
    Ok(pids)
}

/// Returns a snapshot of a process. A process that has ended gives [`io::ErrorKind::NotFound`].
pub fn process_info(pid: u32) -> io::Result<ProcessInfo> {
    full_process_info(pid).or_else(|_| {
        // This is all that another user's process shows, or a setuid one.
        let info = libc::proc_bsdshortinfo::of(pid)?;
        Ok(ProcessInfo {
            pid,
            parent: info.pbsi_ppid,
            name: name_of(&until_nul(&info.pbsi_comm)),
            is_stopped: info.pbsi_status == libc::SSTOP,
            is_opaque: true,
            is_exiting: info.pbsi_status == libc::SZOMB,
            ..ProcessInfo::default()
        })
    })
}

/// Returns a full snapshot, which only a process of this user gives.
fn full_process_info(pid: u32) -> io::Result<ProcessInfo> {
    let info = libc::proc_bsdinfo::of(pid)?;
    let usage = usage(pid);
    let mut base = Timebase { numerator: 1, denominator: 1 };
    mach_timebase_info(&mut base);
    let time = |ticks: u64| {
        Duration::from_nanos(ticks.saturating_mul(base.numerator.into()) / u64::from(base.denominator.max(1)))
    };
    let cpu = |usage: libc::rusage_info_v2| {
        [usage.ri_user_time + usage.ri_child_user_time, usage.ri_system_time + usage.ri_child_system_time].map(time)
    };
    // SAFETY: the call takes only a number.
    let session = unsafe { libc::getsid(pid as c_int) };
    Ok(ProcessInfo {
        pid,
        parent: info.pbi_ppid,
        session: session.max(0) as u32,
        name: name_of(&until_nul(&info.pbi_comm)),
        terminal: (info.pbi_flags & CONTROLLING_TERMINAL != 0 && info.e_tdev != u32::MAX).then_some(info.e_tdev.into()),
        started: Duration::from_secs(info.pbi_start_tvsec) + Duration::from_micros(info.pbi_start_tvusec),
        cpu: usage.map(cpu).unwrap_or_default(),
        resident_bytes: usage.map_or(0, |usage| usage.ri_resident_size),

        is_stopped: info.pbi_status == libc::SSTOP,
        is_opaque: usage.is_none(),
        is_exiting: info.pbi_flags & IN_EXIT != 0 || info.pbi_status == libc::SZOMB,
    })
}

/// Returns whether any thread of a process runs or waits for a CPU.
pub fn is_working(pid: u32) -> bool {
    libc::proc_taskinfo::of(pid).is_ok_and(|task| task.pti_numrunning > 0)
}

/// Returns a process's real user id.
pub fn user(pid: u32) -> Option<u32> {
    libc::proc_bsdinfo::of(pid).ok().map(|info| info.pbi_ruid)
}

/// Returns a process's arguments, with spaces between them.
pub fn command_line(pid: u32) -> io::Result<Vec<u8>> {
    /// This is the most that `exec` takes.
    const MAX_ARGUMENT_BYTES: usize = 1 << 20;
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid as c_int];
    let mut text = vec![0_u8; MAX_ARGUMENT_BYTES];
    let mut len = text.len();
    // SAFETY: the name has three parts, `text` is writable and `len` its size, and nothing is set.
    if unsafe { libc::sysctl(name.as_mut_ptr(), 3, text.as_mut_ptr().cast(), &raw mut len, std::ptr::null_mut(), 0) }
        != 0
    {
        return Err(process_info(pid).err().unwrap_or(io::ErrorKind::PermissionDenied.into()));
    }
    // The text has the argument count, the program's path, padding, and then the arguments and the environment.
    let (count, rest) = text[..len.min(MAX_ARGUMENT_BYTES)].split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
    let words = rest.split(|&byte| byte == 0).skip(1).skip_while(|padding| padding.is_empty());
    Ok(words.take(u32::from_ne_bytes(*count) as usize).collect::<Vec<_>>().join(&b' '))
}

/// Returns a process's current directory.
pub fn cwd(pid: u32) -> io::Result<PathBuf> {
    let path = until_nul(libc::proc_vnodepathinfo::of(pid)?.pvi_cdir.vip_path.as_flattened());
    if path.is_empty() { Err(io::ErrorKind::InvalidData.into()) } else { Ok(OsStr::from_bytes(&path).into()) }
}

/// Returns the name of a process's terminal.
pub fn terminal_path(_: u32, device: u64) -> Option<PathBuf> {
    let mut name = [0; 256];
    // SAFETY: `name` is writable and its size is given.
    let found = unsafe { devname_r(device as libc::dev_t, libc::S_IFCHR, name.as_mut_ptr(), name.len() as c_int) };
    (!found.is_null()).then(|| Path::new("/dev").join(OsStr::from_bytes(&until_nul(&name))))
}

/// Returns when a process's terminal was last read from.
pub fn last_input(pid: u32, device: u64) -> Option<SystemTime> {
    terminal_path(pid, device)?.metadata().ok()?.accessed().ok()
}

/// Returns the id that tells this boot from every other.
pub fn boot_id() -> Option<String> {
    let name = c"kern.bootsessionuuid";
    let mut id = [0_u8; 64];
    let mut len = id.len();
    // SAFETY: the name ends in a NUL, `id` is writable and `len` its size, and nothing is set.
    let result =
        unsafe { libc::sysctlbyname(name.as_ptr(), id.as_mut_ptr().cast(), &raw mut len, std::ptr::null_mut(), 0) };
    if result != 0 {
        return None;
    }
    Some(CStr::from_bytes_until_nul(&id).ok()?.to_string_lossy().into())
}

/// Reads the clock that processes' start times are given in, which on macOS is the time of day.
pub fn uptime() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
