//! The `git` program.

/// Where git looks for a user's configuration.
#[derive(Clone, Debug, Default)]
pub struct GitEnvironment {
    /// What `~` stands for.
    pub home: Option<Vec<u8>>,
    /// The ignore file that applies when `core.excludesFile` is not set.
    pub default_excludes: Option<Vec<u8>>,
    /// The system's configuration file.
    pub system_config: Option<Vec<u8>>,
    /// The user's configuration files, weakest first.
    pub user_configs: Vec<Vec<u8>>,
}

/// Why git gave no answer.
#[derive(Clone, Debug)]
pub enum GitFault {
    /// It is not installed.
    Missing,
    /// It could not be started, with the system's error number.
    NotStarted(i32),
    /// It failed, saying this.
    Failed(String),
}

/// Asking git. This happens at the start and when git's own files change, never for an event in the source.
pub trait Git {
    /// Where git looks for a user's configuration.
    fn git_environment(&self) -> &GitEnvironment;

    /// Runs git to its end, within a deadline, and hands its output to `sink` piece by piece.
    fn git(&mut self, arguments: &[&[u8]], sink: &mut dyn FnMut(&[u8])) -> Result<(), GitFault>;
}
