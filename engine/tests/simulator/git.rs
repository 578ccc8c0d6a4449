//! The simulated `git` program.

use treewake_engine::platform::{Git, GitEnvironment, GitFault};

use crate::machine::Machine;

/// How the simulated git behaves.
#[derive(Default)]
#[allow(dead_code)]
pub(crate) struct GitScript;

/// Makes a random edit that only git can interpret, in the repository at `top`.
#[allow(dead_code)]
pub(crate) fn edit(_disk: &mut crate::disk::Disk, _random: &mut fastrand::Rng, _top: &str) {}

#[derive(Default)]
pub(crate) struct FakeGit {
    environment: GitEnvironment,
}

impl FakeGit {
    /// Whether a git process would end a real platform's wait.
    pub(crate) fn is_awake(&self) -> bool {
        false
    }
}

impl Git for Machine {
    fn git_environment(&self) -> &GitEnvironment {
        &self.git.environment
    }

    fn git(&mut self, _: &[&[u8]], _: &mut dyn FnMut(&[u8])) -> Result<(), GitFault> {
        Err(GitFault::Missing)
    }
}
