//! What a system must supply, on macOS. The crate's header lists it.

pub(crate) mod bell;
pub(crate) mod census;
pub(crate) mod files;
mod kqueue;
pub(crate) mod lacking;
pub(crate) mod process;
pub(crate) mod sockets;
pub(crate) mod wait;
pub(crate) mod watch;

pub(crate) use self::{lacking as follow, lacking as holders};
