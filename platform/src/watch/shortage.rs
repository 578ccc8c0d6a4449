//! Why a directory got no watch. These types hold the facts, and each caller words a remedy for its own users.

use std::{fmt, io};

use treewake_engine::platform::Fault;

use super::KernelApi;
use super::holders::Limit;

/// The error of an attempt to place a watch.
#[derive(Clone, Debug)]
pub enum WatchError {
    /// The path could not be opened or read.
    Path(Fault),
    /// The path is fine, but no watch could be had for it.
    Refused(Shortage),
}

/// The reason that no watch could be had. Its `Display` form states the cause with its numbers, and gives no advice.
#[derive(Clone, Debug)]
pub enum Shortage {
    /// Every kernel API that was tried refused.
    Kernel(Vec<Refusal>),
    /// The caller's own cap on watches, which is this many, has been reached.
    Cap(usize),
    /// Each watch takes a descriptor on macOS, and this process has none to spare.
    Descriptors,
    /// The directory is on this kind of filesystem, which can change without an event.
    Remote(&'static str),
    /// The directory holds a file that is a mount point and that this user may not read.
    UnreadableMount,
    /// The directory is on another volume than the root, and an FSEvents stream covers only one.
    OtherVolume,
}

/// One kernel API's refusal to place a watch.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The API that refused.
    pub kernel_api: KernelApi,
    /// Why it refused.
    pub cause: RefusalCause,
    /// How many watches this API held for the caller at the time.
    pub held: usize,
}

/// Why a kernel API refused a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalCause {
    /// The user's inotify instances or fanotify groups are used up.
    NoQueue,
    /// The user's inotify watches or fanotify marks are used up.
    NoWatch,
    /// The kernel, a sandbox or the filesystem does not offer the API. FSEvents gives no errno.
    Unsupported(Option<i32>),
}

impl Shortage {
    /// Returns whether a limit was reached, so that releasing other watches would help.
    pub fn is_budget(&self) -> bool {
        match self {
            Self::Kernel(refusals) => refusals.iter().any(|refusal| refusal.exhausted_resource().is_some()),
            Self::Cap(_) | Self::Descriptors => true,
            Self::Remote(_) | Self::UnreadableMount | Self::OtherVolume => false,
        }
    }

    /// Returns the error of the last system call that refused, if one did.
    pub fn io_error(&self) -> Option<io::Error> {
        let errno = match self {
            Self::Kernel(refusals) => match refusals.last()?.cause {
                RefusalCause::NoQueue => libc::EMFILE,
                RefusalCause::NoWatch => libc::ENOSPC,
                RefusalCause::Unsupported(errno) => errno?,
            },
            Self::Descriptors => libc::EMFILE,
            Self::Cap(_) | Self::Remote(_) | Self::UnreadableMount | Self::OtherVolume => return None,
        };
        Some(io::Error::from_raw_os_error(errno))
    }
}

impl Refusal {
    /// Reads the kernel's limit that was reached, if this refusal is for a limit and its value can be read.
    pub fn limit(&self) -> Option<Limit> {
        super::holders::limit(self.kernel_api, self.exhausted_resource()?)
    }

    /// Returns the word that the sysctls use for what is used up.
    fn exhausted_resource(&self) -> Option<&'static str> {
        match (self.cause, self.kernel_api) {
            (RefusalCause::Unsupported(_), _) => None,
            (RefusalCause::NoQueue, KernelApi::Fanotify) => Some("groups"),
            (RefusalCause::NoQueue, _) => Some("instances"),
            (RefusalCause::NoWatch, KernelApi::Fanotify) => Some("marks"),
            (RefusalCause::NoWatch, _) => Some("watches"),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.kernel_api.as_str();
        let Some(resource) = self.exhausted_resource() else {
            write!(f, "{name} is not available here")?;
            if let RefusalCause::Unsupported(Some(errno)) = self.cause {
                write!(f, ": {}", io::Error::from_raw_os_error(errno))?;
            }
            return Ok(());
        };
        write!(f, "this user's {name} {resource} are used up (")?;
        match self.limit() {
            Some(limit) => write!(f, "{} is {}", limit.sysctl, limit.max)?,
            None => f.write_str("the limit is unknown")?,
        }
        if self.cause == RefusalCause::NoWatch {
            write!(f, ", {} of them held here", self.held)?;
        }
        f.write_str(")")
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(refusals) => {
                let causes: Vec<_> = refusals.iter().map(Refusal::to_string).collect();
                f.write_str(&causes.join(", and "))
            }
            Self::Cap(max) => write!(f, "the cap of {max} watches is reached"),
            Self::Descriptors => f.write_str("each watch takes a descriptor, and this process has none to spare"),
            Self::Remote(kind) => write!(f, "{kind} filesystems can change without an event"),
            Self::UnreadableMount => f.write_str("a file that is a mount cannot be watched"),
            Self::OtherVolume => f.write_str("another volume is mounted in the tree"),
        }
    }
}
