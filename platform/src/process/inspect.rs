//! Looking at other processes. Nothing here can signal or alter one.

use std::time::Duration;

use arrayvec::ArrayVec;

pub use crate::os::inspect::{boot_id, command_line, cwd, last_input, look, pids, terminal_path, uptime, user};

/// A process's short name, which the kernel cuts at 15 bytes.
pub type Name = ArrayVec<u8, 16>;

/// As much of `bytes` as a name holds, up to any NUL.
pub fn name_of(bytes: &[u8]) -> Name {
    bytes.iter().copied().take_while(|&byte| byte != 0).take(Name::new().capacity()).collect()
}

/// One process, as of one look.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessInfo {
    /// Its pid.
    pub pid: u32,
    /// Its parent's.
    pub parent: u32,
    /// Its session's leader's.
    pub session: u32,
    /// Its name.
    pub name: Name,
    /// The device number of its controlling terminal.
    pub terminal: Option<u64>,
    /// When it started, as [`uptime`] counts.
    pub started: Duration,
    /// The CPU time that it and the children that it waited for have used: outside the kernel, and inside.
    pub cpu: [Duration; 2],
    /// Its resident memory.
    pub resident_bytes: u64,
    /// Whether it runs, or waits for a CPU or a disk.
    pub is_working: bool,
    /// Only its place in the tree and its name could be read.
    pub is_opaque: bool,
    /// Whether it has begun to exit, or has exited and is not yet reaped.
    pub is_exiting: bool,
}

/// The user that started this process.
pub fn own_user() -> u32 {
    rustix::process::getuid().as_raw()
}
