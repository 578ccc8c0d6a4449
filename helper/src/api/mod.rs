//! The public types that calls take and return, and their JSON forms.

pub(crate) mod digest_prefix;
pub(crate) mod error;
pub(crate) mod explain;
pub(crate) mod figures;
pub(crate) mod filter;
pub(crate) mod identity;
pub(crate) mod json;
pub(crate) mod manifest;
pub(crate) mod options;
pub(crate) mod output;
pub(crate) mod policy;
pub(crate) mod records;
pub(crate) mod root;
pub(crate) mod scanned;
pub(crate) mod shell;
pub(crate) mod touched;
