//! Output for people, and for Prometheus.

pub(crate) mod changes;
pub(crate) mod forks;
pub(crate) mod progress;
pub(crate) mod prometheus;
pub(crate) mod style;
pub(crate) mod units;
