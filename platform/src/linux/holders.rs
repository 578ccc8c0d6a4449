//! The limits on kernel watches, and the descriptors that use them up, from `/proc`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

pub use super::watch::is_offered;
use crate::os::procfs;
use crate::watch::KernelApi;
use crate::watch::holders::{Holding, Limit};

/// The limit on `things`, which is `watches`, `instances`, `marks` or `groups`. `None` if the kernel has no such limit.
pub fn limit(kernel_api: KernelApi, things: &str) -> Option<Limit> {
    let name = kernel_api.as_str();
    let read = |sysctl: String| {
        let most = fs::read_to_string(format!("/proc/sys/{}", sysctl.replace('.', "/"))).ok()?.trim().parse().ok()?;
        Some(Limit { most, sysctl })
    };
    [format!("fs.{name}.max_user_{things}"), format!("user.max_{name}_{things}")]
        .into_iter()
        .filter_map(read)
        .min_by_key(|limit| limit.most)
}

/// What this user's processes hold, and how many of them could not be read. One that ends meanwhile holds nothing.
pub fn holdings() -> io::Result<(Vec<Holding>, u64)> {
    let (mut holdings, mut unreadable) = (Vec::new(), 0);
    for pid in procfs::pids()?.into_iter().filter(|&pid| is_own_user(pid)) {
        let added = add_holdings(pid, &mut holdings);
        unreadable += u64::from(added.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied));
    }
    Ok((holdings, unreadable))
}

/// Budgets are the effective user's. Kernel threads, which have no memory of their own, use none.
fn is_own_user(pid: u32) -> bool {
    let status = fs::read(format!("{}/status", procfs::live_thread_dir(pid))).unwrap_or_default();
    let numbers = |key| procfs::parse_numbers(&status, key);
    numbers("Uid:").get(1) == Some(&rustix::process::geteuid().as_raw().into()) && !numbers("VmSize:").is_empty()
}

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

/// Where `kcmp` is forbidden, a shared descriptor counts twice, which errs towards a tight budget.
fn is_shared(a: &Holding, b: &Holding) -> bool {
    const KCMP_FILE: libc::c_long = 0;
    let [pids, fds] = [[a.pid, b.pid], [a.fd, b.fd]].map(|numbers| numbers.map(libc::c_long::from));
    // SAFETY: with this type of comparison, the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, pids[0], pids[1], KCMP_FILE, fds[0], fds[1]) == 0 }
}

/// Each watch is a line that starts with its facility's name. A group has one more, for its flags.
fn count_lines(path: &str, kernel_api: KernelApi) -> io::Result<u64> {
    let mut text = Vec::new();
    File::open(path)?.read_to_end(&mut text)?;
    let lines = memchr::memmem::find_iter(&text, &format!("\n{} ", kernel_api.as_str())).count() as u64;
    Ok(lines.saturating_sub((kernel_api == KernelApi::Fanotify).into()))
}
