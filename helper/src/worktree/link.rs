//! Getting at the store's one writer: the helper if one lives, and otherwise becoming it for a moment.

use treewake_engine::Digest;
use treewake_engine::ledger::{self, History};
use treewake_platform::{Folder, Lock, SystemOptions};

use super::Worktree;
use crate::contact::{GLANCE, Limits, protocol_mismatch, reach_helper, stalled};
use crate::error::{ErrorKind, Result};
use crate::state::{Keeper, Pin, StateFolder};
use crate::wire::{Amendment, Ask, Reply, Standing, Thoroughness};

pub(super) struct Link<'a> {
    worktree: &'a Worktree,
    pub(super) folder: &'a StateFolder,
    pub(super) pin: Pin,
    /// Held while there is no helper.
    gate: Option<Lock>,
    keeper: Option<Keeper>,
}

/// Runs an operation, again from its start after each passing error.
pub(super) fn persist<T>(mut operation: impl FnMut() -> Result<T>) -> Result<T> {
    let mut tries = 0;
    loop {
        match operation() {
            Err(error) if tries < error.retries => std::thread::sleep(GLANCE),
            result => return result,
        }
        tries += 1;
    }
}

impl Worktree {
    /// The operation must be safe to begin again, as it is when the helper goes away under it.
    pub(super) fn with_link<T>(
        &self,
        needs_claim: bool,
        mut operation: impl FnMut(&mut Link<'_>) -> Result<T>,
    ) -> Result<T> {
        let folder = self.folder()?;
        let checked_pin = || folder.required_pin().and_then(|pin| pin.check(&self.identity, needs_claim).map(|()| pin));
        persist(|| {
            let mut link = Link { worktree: self, folder: &folder, pin: checked_pin()?, gate: None, keeper: None };
            if !folder.has_helper()? {
                let gate = folder.gate(|| {})?;
                link.pin = checked_pin()?;
                if !folder.has_helper()? {
                    link.gate = Some(gate);
                    link.history(|history| history.exists())?.then_some(()).ok_or_else(|| folder.no_state())?;
                }
            }
            operation(&mut link).or_else(|error| {
                // A helper that confirms the damage ends, so that it is not called healthy. The next try then mends the store.
                if error.kind() == ErrorKind::StateDamaged && link.has_helper() {
                    link.ask(Ask::Check)?;
                }
                Err(error)
            })
        })
    }

    /// A link that never takes the gate, for a caller that has another way if the helper is gone.
    pub(super) fn link_to_helper<'a>(&'a self, folder: &'a StateFolder, pin: Pin) -> Link<'a> {
        Link { worktree: self, folder, pin, gate: None, keeper: None }
    }
}

impl Link<'_> {
    pub(super) fn history<T>(&self, read: impl FnOnce(History<'_, Folder>) -> ledger::Result<T>) -> Result<T> {
        let store = self.folder.store(&self.pin);
        read(History(&store)).map_err(|error| self.folder.explain(&store, error))
    }

    pub(super) fn has_helper(&self) -> bool {
        self.gate.is_none()
    }

    /// `None` if the limits came first.
    pub(super) fn ask_within(&self, ask: Ask, limits: Limits) -> Result<Option<Reply>> {
        let helper = reach_helper(self.folder, None)?
            .ok_or_else(|| stalled(self.folder, &self.pin).passing(u32::from(u8::MAX)))?;
        helper.ask(self.folder, &self.pin, ask, limits, &*self.worktree.on_progress)
    }

    fn ask(&self, ask: Ask) -> Result<Reply> {
        self.ask_within(ask, Limits::USUAL)?.ok_or_else(|| stalled(self.folder, &self.pin))
    }

    /// Where the ledger stands once every write that has finished is in it.
    pub(super) fn sync(&mut self, thoroughness: Thoroughness) -> Result<Standing> {
        self.sync_and_seal(thoroughness, None)
    }

    pub(super) fn sync_and_seal(&mut self, thoroughness: Thoroughness, seal: Option<Digest>) -> Result<Standing> {
        let Some(gate) = &self.gate else {
            return match self.ask(seal.map_or(Ask::Sync(thoroughness), Ask::Seal))? {
                Reply::Standing(standing) => Ok(*standing),
                _ => Err(protocol_mismatch(self.folder, &self.pin.identity, None)),
            };
        };
        let keeper = match &mut self.keeper {
            Some(keeper) => keeper,
            none => none.insert(Keeper::open(self.folder, &self.pin, &SystemOptions::default())?),
        };
        self.worktree.reconcile(keeper, gate, thoroughness)?;
        seal.into_iter().try_for_each(|digest| keeper.seal_if(digest))?;
        keeper.standing()
    }

    pub(super) fn amend(&mut self, amendment: &Amendment) -> Result<()> {
        match &self.gate {
            Some(gate) => Keeper::amend_stored(self.folder, &self.pin, amendment).inspect(|()| gate.show_progress()),
            None => self.ask(Ask::Amend(amendment.clone())).map(drop),
        }
    }
}

impl Worktree {
    /// Brings a keeper up to date under the gate, and shows those who wait for that how it gets on.
    pub(super) fn reconcile(&self, keeper: &mut Keeper, gate: &Lock, thoroughness: Thoroughness) -> Result<()> {
        let mut work = 0;
        gate.show_progress();
        keeper.sync(gate, thoroughness, |progress| {
            if std::mem::replace(&mut work, progress.work()) != work {
                gate.show_progress();
            }
            (self.on_progress)(progress);
        })
    }
}
