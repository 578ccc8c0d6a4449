//! A git that is slow, fails or is asked about many directories.
