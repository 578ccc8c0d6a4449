//! Starting and querying a helper.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use treewake_testkit::{Source, digest, replay};

use crate::Rig;
use crate::probe::Sample;
use crate::timing::time_of;

/// A running helper, which is stopped on drop.
pub(crate) struct Helper<'a> {
    rig: &'a Rig<'a>,
    pub(crate) root: PathBuf,
    pub(crate) pid: u32,
    pub(crate) token: String,
}

impl<'a> Helper<'a> {
    pub(crate) fn start(rig: &'a Rig, root: &Path, flags: &[&str]) -> Result<Self> {
        let mut helper = Self { rig, root: root.into(), pid: 0, token: String::new() };
        helper.token = helper.restart(flags)?["token"].as_str().unwrap_or_default().into();
        Ok(helper)
    }

    /// Runs `start`, and returns its answer. The rig is the helper's owner, so the helper ends with it, however it
    /// ends.
    pub(crate) fn restart(&mut self, flags: &[&str]) -> Result<Value> {
        let started = self.ask("start", &[flags, &["--owner-pid", &std::process::id().to_string()]].concat())?;
        self.pid = started["pid"].as_u64().unwrap_or_default() as u32;
        Ok(started)
    }

    pub(crate) fn command(&self, name: &str, flags: &[&str]) -> Command {
        let mut command = self.rig.treewake();
        command.args([name, "--json"]).arg(&self.root).args(flags);
        command
    }

    /// Runs a command on the helper's root, which must succeed, and returns its JSON.
    pub(crate) fn ask(&self, name: &str, flags: &[&str]) -> Result<Value> {
        let output = self.command(name, flags).output()?;
        ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Returns how many seconds one `changes --since` takes.
    pub(crate) fn time_query(&self) -> Result<f64> {
        time_of(&mut self.command("changes", &["--since", &self.token]))
    }

    /// Gives the helper a seal and as many cursors as it can have, and returns its RSS.
    pub(crate) fn rss_when_full(&self) -> Result<f64> {
        self.ask("seal", &[])?;
        for cursor in 0..64 {
            self.ask("ack", &["--cursor", &cursor.to_string(), "--through", &self.token])?;
        }
        Ok(Sample::of(self.ask("status", &[])?["pid"].as_u64().unwrap_or_default() as u32).rss)
    }

    /// Checks that the changes since the token lead from `source` to what is there now, and moves both on.
    pub(crate) fn check_changes(&mut self, source: &mut Source) -> Result<()> {
        let answer = self.ask("changes", &["--since", &self.token])?;
        replay(source, &answer).map_err(|wrong| anyhow::anyhow!("a false change: {wrong}"))?;
        ensure!(
            *source == self.rig.lab.git_source(&self.root) && answer["digest"] == digest(source),
            "a missed change"
        );
        self.token = answer["token"].as_str().unwrap_or_default().into();
        Ok(())
    }
}

impl Drop for Helper<'_> {
    fn drop(&mut self) {
        let _ = self.ask("stop", &[]);
    }
}
