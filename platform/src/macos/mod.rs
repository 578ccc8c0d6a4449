//! The macOS side of the platform. The crate's documentation lists what each module supplies.

pub(crate) mod files;
pub(crate) mod inspect;
mod kqueue;
pub(crate) mod process;
pub(crate) mod sockets;
pub(crate) mod unsupported;
pub(crate) mod wait;
pub(crate) mod waker;
pub(crate) mod watch;

pub(crate) use self::{unsupported as trace, unsupported as holders};
