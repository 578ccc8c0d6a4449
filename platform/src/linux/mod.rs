//! What only Linux has.

pub(crate) mod follow;
pub(crate) mod procfs;
