//! Reading the state of other processes. Nothing here can signal or alter one.

use std::time::Duration;

use arrayvec::ArrayVec;

pub use crate::os::inspect::{
    boot_id, command_line, cwd, is_working, last_input, pids, process_info, terminal_path, uptime, user,
};

/// A process's short name, which the kernel cuts at 15 bytes.
pub type Name = ArrayVec<u8, 16>;

/// Returns as much of `bytes` as a name holds, up to any NUL.
pub fn name_of(bytes: &[u8]) -> Name {
    bytes.iter().copied().take_while(|&byte| byte != 0).take(Name::new().capacity()).collect()
}

/// A snapshot of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessInfo {
    /// The process's pid.
    pub pid: u32,
    /// The pid of its parent.
    pub parent: u32,
    /// The pid of its session's leader.
    pub session: u32,
    /// The process's short name.
    pub name: Name,
    /// The device number of its controlling terminal.
    pub terminal: Option<u64>,
    /// When the process started, by the clock of [`uptime`].
    pub started: Duration,
    /// The user and the system CPU time of the process, with that of the children that it has waited for.
    pub cpu: [Duration; 2],
    /// The process's resident memory.
    pub resident_bytes: u64,

    /// Whether job control has stopped the process. A tracer's stop does not count.
    pub is_stopped: bool,
    /// Whether only the process's name and its place in the tree could be read.
    pub is_opaque: bool,
    /// Whether the whole process has begun to exit, or has exited and is not yet reaped.
    pub is_exiting: bool,
}

/// Returns the real user id of this process.
pub fn own_user() -> u32 {
    rustix::process::getuid().as_raw()
}
