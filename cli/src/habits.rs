//! Tips for those who give a point or a path where ROOT goes, as they would in git.

use treewake::{Error, ErrorKind, Root, Worktree};

/// The tip for a command that takes points and globs.
pub(crate) const POINT_OR_PATH: &str = "write --since POINT for a point, and --glob PATH for a path";

/// Returns a function that adds `tip` to an error which says that the root is unknown, if that root lies inside the one that
/// would have been taken without an argument.
pub(crate) fn if_root_is_mistaken(worktree: &Worktree, tip: &str) -> impl FnOnce(Error) -> Error {
    move |error| {
        let root = worktree.root().path();
        let is_inside = |usual: Root| root.parent().is_some_and(|parent| parent.starts_with(usual.path()));
        if matches!(error.kind(), ErrorKind::NoState | ErrorKind::BadRoot) && Root::enclosing().is_ok_and(is_inside) {
            Error::new(error.kind(), format!("{error}. If that was not meant as ROOT, {tip}"))
        } else {
            error
        }
    }
}
