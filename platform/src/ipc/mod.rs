//! Communication between processes and threads: sockets, pipes, waiting for descriptors, and waking a wait.

pub mod channel;
pub mod output;
mod poll_handle;
pub mod wait;
pub(crate) mod wake;
