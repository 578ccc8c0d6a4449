//! A helper that is busy, or waits for its disk, goes on answering.
