//! Finding the root when none is given.
