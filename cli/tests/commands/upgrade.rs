//! A helper of the first release, called by this one.
