//! Reading from `/proc` the limits on kernel watches, and the descriptors that count against them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

pub use super::watch::is_offered;
use crate::os::procfs;
use crate::watch::KernelApi;
use crate::watch::holders::{Holding, Limit};

/// Reads the limit on `resource`, which is `watches`, `instances`, `marks` or `groups`. Returns `None` if the kernel
/// has no such limit.
pub fn limit(kernel_api: KernelApi, resource: &str) -> Option<Limit> {
    let name = kernel_api.as_str();
    let read = |sysctl: String| {
        let max = fs::read_to_string(format!("/proc/sys/{}", sysctl.replace('.', "/"))).ok()?.trim().parse().ok()?;
        Some(Limit { max, sysctl })
    };
    [format!("fs.{name}.max_user_{resource}"), format!("user.max_{name}_{resource}")]
        .into_iter()
        .filter_map(read)
        .min_by_key(|limit| limit.max)
}

/// Returns the instances and groups that this user's processes hold, and the number of those processes that could not
/// be read. A process that ends meanwhile holds nothing.
pub fn holdings() -> io::Result<(Vec<Holding>, u64)> {
    let (mut holdings, mut unreadable) = (Vec::new(), 0);
    for pid in procfs::pids()?.into_iter().filter(|&pid| is_own_user(pid)) {
        let added = add_holdings(pid, &mut holdings);
        unreadable += u64::from(added.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied));
    }
    Ok((holdings, unreadable))
}

/// Returns whether a process counts against this user's budget, which goes by the effective user. Kernel threads, which
/// have no memory of their own, do not.
fn is_own_user(pid: u32) -> bool {
    let status = fs::read(format!("{}/status", procfs::live_thread_dir(pid))).unwrap_or_default();
    let numbers = |key| procfs::parse_numbers(&status, key);
    numbers("Uid:").get(1) == Some(&rustix::process::geteuid().as_raw().into()) && !numbers("VmSize:").is_empty()
}

/// Adds the instances and groups of one process, except those that are listed already under another descriptor.
fn add_holdings(pid: u32, holdings: &mut Vec<Holding>) -> io::Result<()> {
    let dir = procfs::live_thread_dir(pid);
    for entry in fs::read_dir(format!("{dir}/fd"))? {
        let entry = entry?;
        let kernel_api = match fs::read_link(entry.path()) {
            Ok(target) if target.as_os_str().as_bytes() == b"anon_inode:inotify" => KernelApi::Inotify,
            Ok(target) if target.as_os_str().as_bytes() == b"anon_inode:[fanotify]" => KernelApi::Fanotify,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => continue,
        };
        let Some(fd) = entry.file_name().to_str().and_then(|fd| fd.parse().ok()) else { continue };
        let holding = Holding { pid, kernel_api, watches: 0, fd };
        if !holdings.iter().any(|known| known.kernel_api == kernel_api && is_shared(known, &holding))
            && let Ok(lines) = count_lines(&format!("{dir}/fdinfo/{fd}"), kernel_api)
        {
            holdings.push(Holding { watches: lines, ..holding });
        }
    }
    Ok(())
}

/// Returns whether two descriptors refer to one open file. Where `kcmp` is forbidden a shared one counts twice, which
/// errs towards a tight budget.
fn is_shared(a: &Holding, b: &Holding) -> bool {
    const KCMP_FILE: libc::c_long = 0;
    let [pids, fds] = [[a.pid, b.pid], [a.fd, b.fd]].map(|numbers| numbers.map(libc::c_long::from));
    // SAFETY: with this type of comparison, the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, pids[0], pids[1], KCMP_FILE, fds[0], fds[1]) == 0 }
}

/// Counts the watches in an `fdinfo` file. Each is a line that starts with the API's name, and a fanotify group has one
/// more such line for its flags.
fn count_lines(path: &str, kernel_api: KernelApi) -> io::Result<u64> {
    let mut text = Vec::new();
    File::open(path)?.read_to_end(&mut text)?;
    let lines = memchr::memmem::find_iter(&text, &format!("\n{} ", kernel_api.as_str())).count() as u64;
    Ok(lines.saturating_sub((kernel_api == KernelApi::Fanotify).into()))
}
