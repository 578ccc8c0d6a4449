//! The stop hook's guard.
