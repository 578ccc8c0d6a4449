//! Ending a root's helper: by request if it listens, and by force if it shows no sign of life.

use std::io;

use treewake_platform::clock;
use treewake_platform::ipc::channel::{LineRead, Lines, Socket};
use treewake_platform::process::inspect;

use super::Worktree;
use super::connection::{EXIT_TIMEOUT, Helper, RETRY_INTERVAL, STALL_TIMEOUT, connect_to_helper, unreachable};
use crate::api::error::{Error, ErrorKind, Result};
use crate::state::{Ending, Metadata, Run, StateFolder};
use crate::wire::{MAX_REPLY_LEN, StopRequest};

const REASON: &str = "it was stopped on request";

impl Worktree {
    /// Ends this root's helper, even a frozen one, and returns when it is gone. State stays. Returns whether there was a
    /// helper.
    pub fn stop(&self) -> Result<bool> {
        let folder = self.folder()?;
        let frozen = Helper::frozen_while_starting(&folder)?;
        if let Some(helper) = &frozen {
            self.check_ownership(&folder)?;
            helper.kill(&folder)?;
        }
        let stopped = folder.with_gate(|_| {
            let has_state = self.check_ownership(&folder)?.is_some();
            let helper = connect_to_helper(&folder, None)?;
            if let Some(helper) = &helper {
                helper.stop(&folder, REASON)?;
            }
            // A helper that died earlier left no ending, or a failure. From here on none runs on purpose.
            let was_dead = folder.run().is_none_or(|run| matches!(run.ending, None | Some(Ending::Failed(_))));
            if has_state && was_dead {
                folder.write_ending(Ending::Stopped(REASON.into()))?;
            }
            if was_dead || helper.is_some() {
                folder.sync_run();
            }
            Ok(helper.is_some())
        })?;
        Ok(frozen.is_some() || stopped == Some(true))
    }

    /// Checks the identity that `stop` and `forget` need, and returns the stored metadata. Force also gets past an
    /// identity that cannot be read.
    pub(super) fn check_ownership(&self, folder: &StateFolder) -> Result<Option<Metadata>> {
        match folder.metadata() {
            Ok(Some(metadata)) => {
                folder.check_identity(&metadata, &self.identity, !self.is_forced)?;
                Ok(Some(metadata))
            }
            Err(error)
                if self.is_forced && matches!(error.kind(), ErrorKind::StateDamaged | ErrorKind::StateTooNew) =>
            {
                Ok(None)
            }
            other => other,
        }
    }
}

impl Helper {
    /// Returns a helper that was frozen before it took the life lock. It holds the gate, so nothing else can go on.
    pub(super) fn frozen_while_starting(folder: &StateFolder) -> Result<Option<Self>> {
        if folder.is_starting()?
            && let Some(process) = folder.starting_process()
            && is_frozen(process.pid())
        {
            return Ok(Some(Self { socket: None, process: Some(process) }));
        }
        Ok(None)
    }

    /// Asks the helper to end, and returns when it is gone. It is killed if it neither ends nor shows progress. The caller
    /// must hold the gate.
    pub(crate) fn stop(&self, folder: &StateFolder, reason: &str) -> Result<()> {
        let request = serde_json::to_string(&StopRequest { stop: reason.into() }).unwrap_or_default() + "\n";
        let asked_on = self.socket.as_ref().filter(|socket| socket.send(request.as_bytes()).is_ok());
        if let Some(process) = &self.process {
            // A sandbox may forbid signals. Whether the helper goes is all that counts.
            if asked_on.is_none() {
                let _ = process.terminate();
            }
            let _ = process.thaw();
        }
        if asked_on.is_none_or(await_close) && self.await_exit(folder)? {
            return Ok(());
        }
        // A program that embeds the helper goes on after it, and must not be killed for that.
        if !folder.has_helper()? {
            return Ok(());
        }
        // Recorded first, so that `status` never takes the kill for a crash.
        let run = folder.read_run()?;
        let _ = folder.write_run(&Run { ending: Some(Ending::Stopped(reason.into())), ..run.clone() });
        self.kill(folder).inspect_err(|_| drop(folder.write_run(&run)))
    }

    /// Kills the helper, and returns when it is gone.
    pub(super) fn kill(&self, folder: &StateFolder) -> Result<()> {
        let Some(process) = &self.process else {
            return Err(unreachable(folder, "it does not answer, and its process cannot be seen"));
        };
        if let Err(error) = process.kill()
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(unreachable(folder, format_args!("it does not answer, and cannot be signalled ({error})")));
        }
        if self.await_exit(folder)? {
            return Ok(());
        }
        let message = format!(
            "the helper with pid {} does not end, even when killed; see to the disk that it waits for",
            process.pid()
        );
        Err(Error::new(ErrorKind::HelperStalled, message))
    }

    /// Waits for the helper's end, and returns whether that came within [`STALL_TIMEOUT`].
    fn await_exit(&self, folder: &StateFolder) -> Result<bool> {
        let mut deadline = clock::elapsed() + STALL_TIMEOUT;
        if let Some(process) = &self.process {
            if !process.ends_by(deadline) {
                return Ok(false);
            }
            // A git that the helper was just starting shares its life lock until the exec.
            deadline = clock::elapsed() + EXIT_TIMEOUT;
        }
        while folder.has_helper()? {
            if clock::elapsed() >= deadline {
                return Ok(self.process.is_some());
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        Ok(true)
    }
}

/// Waits for as long as a helper sends lines, which it does while it finishes its writes. Returns false if it falls silent
/// without closing the connection.
fn await_close(socket: &Socket) -> bool {
    let mut lines = Lines::new(socket);
    loop {
        match lines.next(Some(clock::elapsed() + STALL_TIMEOUT), MAX_REPLY_LEN) {
            Ok(LineRead::Line(_)) => {}
            Ok(LineRead::Nothing) => return false,
            Ok(LineRead::End) | Err(_) => return true,
        }
    }
}

/// Returns whether a process has been stopped by a signal, and so cannot answer however long it is waited for.
pub(super) fn is_frozen(pid: u32) -> bool {
    inspect::process_info(pid).is_ok_and(|process| process.is_stopped)
}
