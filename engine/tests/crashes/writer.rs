//! A simulated helper: it edits a tree, drives a ledger with slow jobs, and remembers all that the ledger has promised.

use std::collections::BTreeMap;

use fastrand::Rng;
use treewake_engine::ledger::{
    Additions, CursorUpdate, JobResult, Ledger, LedgerReader, RecordKind, RequestId, Result, Since, StoreJob, Token,
};
use treewake_engine::tree::{DirId, Tree};
use treewake_engine::{Digest, Entry, Mode};

use crate::store::Memory;

pub(crate) type Source = BTreeMap<Vec<u8>, Entry>;

/// A store, the worktree that it is about, and all that has been promised so far. It outlives crashes.
#[derive(Clone, Default)]
pub(crate) struct World {
    pub(crate) store: Memory,
    /// What the worktree holds.
    pub(crate) source: Source,
    /// Every token that was given out, with the source at that moment.
    pub(crate) tokens: Vec<(Token, Source)>,
    /// For each cursor, the index of the last token whose acknowledgement was confirmed, and of the last that was tried.
    pub(crate) cursors: BTreeMap<String, (usize, usize)>,
    pub(crate) sealed: Option<Digest>,
    pub(crate) quarantined: bool,
    pub(crate) time: i64,
}

/// A job is done at one random moment, and reports at another.
enum Job {
    Started(StoreJob<Memory>),
    Done(JobResult),
}

/// One life of a helper.
pub(crate) struct Writer<'a> {
    pub(crate) world: &'a mut World,
    pub(crate) ledger: Ledger<Memory>,
    pub(crate) random: Rng,
    tree: Tree<()>,
    /// The source that `tree` holds.
    known: Source,
    job: Option<Job>,
    /// The cursor and the token's index of each acknowledgement that has not been answered.
    acks: BTreeMap<RequestId, (String, usize)>,
    last_request: RequestId,
    /// The digest of a seal that is not yet durable.
    sealing: Option<Digest>,
    pub(crate) failed_acks: usize,
    /// How often the disk was waited for inside jobs, or before this life began.
    expected_waits: usize,
}

pub(crate) fn entry(content: u32) -> Entry {
    Entry::new(Mode::File, 1, Digest::of(&content.to_le_bytes()))
}

/// Changes a tree from `known` to `source`, and settles it. Each path is a directory of one byte, a slash and a name.
fn reconcile(tree: &mut Tree<()>, known: &Source, source: &Source) {
    tree.commit();
    for path in known.keys().chain(source.keys()) {
        let file = tree.add_dir(DirId::ROOT, &path[..1]).and_then(|dir| tree.add_file(dir, &path[2..])).expect("room");
        tree.set_entry(file, source.get(path).copied());
    }
    tree.settle();
}

impl World {
    pub(crate) fn edit(&mut self, random: &mut Rng) {
        for _ in 0..random.usize(1..4) {
            let path = vec![random.u8(b'a'..b'c'), b'/', random.u8(b'p'..b't')];
            match random.u32(..4) {
                0 => self.source.remove(&path),
                content => self.source.insert(path, entry(content)),
            };
        }
    }

    /// Opens the store as a helper does, and records what has changed.
    pub(crate) fn start(&mut self, random: &mut Rng, segment_bytes: u64) -> Result<Writer<'_>> {
        let (mut tree, mut known) = (Tree::default(), Source::new());
        self.time += 1000;
        let opened = Ledger::open(self.store.clone(), self.time, &mut |path, entry, _| {
            match entry {
                Some(entry) => known.insert(path.into(), entry),
                None => known.remove(path),
            };
        })?;
        if opened.is_none() {
            assert!(self.tokens.is_empty(), "a baseline was lost");
            known = self.source.clone();
        }
        reconcile(&mut tree, &Source::new(), &known);
        let mut ledger = match opened {
            Some(ledger) => ledger,
            None => Ledger::create(self.store.clone(), &tree, &self.time.to_le_bytes())?,
        };
        assert_eq!(tree.digest(), ledger.head().digest);
        ledger.segment_bytes = segment_bytes;
        ledger.slice = [1, 3, 1000][random.usize(..3)];
        ledger.note(RecordKind::Started(1), self.time);
        let (job, acks, sealing) = Default::default();
        let (random, expected_waits) = (random.fork(), self.store.waits());
        let mut writer = Writer {
            world: self,
            ledger,
            random,
            tree,
            known,
            job,
            acks,
            last_request: 0,
            sealing,
            failed_acks: 0,
            expected_waits,
        };
        writer.turn_until(Ledger::is_current)?;
        if writer.world.tokens.is_empty() {
            writer.world.tokens.push((writer.ledger.head().token, writer.known.clone()));
        }
        writer.record(Additions::Written)?;
        Ok(writer)
    }

    /// Opens the store and finishes every write. All segments that are found stay.
    pub(crate) fn recover(&mut self, random: &mut Rng) -> Result<Writer<'_>> {
        let mut writer = self.start(random, u64::MAX)?;
        writer.finish()?;
        Ok(writer)
    }

    /// Opens the store with tiny segments, takes random steps, and finishes every write.
    pub(crate) fn work(&mut self, random: &mut Rng, steps: usize) -> Result<Writer<'_>> {
        let mut writer = self.start(random, 600)?;
        for _ in 0..steps {
            writer.random_step()?;
        }
        writer.finish()?;
        Ok(writer)
    }
}

impl Writer<'_> {
    /// Writes a slice, or moves the job on, or starts one.
    fn turn(&mut self) -> Result<()> {
        if self.random.bool() {
            return self.ledger.advance(&self.tree).map(drop);
        }
        self.job = match self.job.take() {
            None => self.ledger.take_job()?.map(Job::Started),
            Some(Job::Started(job)) => {
                let before = self.world.store.waits();
                let result = job.run();
                self.expected_waits += self.world.store.waits() - before;
                Some(Job::Done(result))
            }
            Some(Job::Done(result)) => {
                self.complete(result)?;
                None
            }
        };
        Ok(())
    }

    fn complete(&mut self, result: JobResult) -> Result<()> {
        for (id, answer) in self.ledger.complete(result)? {
            let (cursor, index) = self.acks.remove(&id).expect("one answer to each request");
            match answer {
                Ok(()) => self.world.cursors.entry(cursor).or_default().0 = index,
                Err(_) => self.failed_acks += 1,
            }
        }
        if !self.ledger.is_sealing() {
            self.world.sealed = self.world.sealed.or(self.sealing.take());
        }
        Ok(())
    }

    fn turn_until(&mut self, is_done: impl Fn(&Ledger<Memory>) -> bool) -> Result<()> {
        for _ in 0..1_000_000 {
            if is_done(&self.ledger) {
                return Ok(());
            }
            self.turn()?;
        }
        panic!("the ledger never came to rest");
    }

    pub(crate) fn waits_outside_jobs(&self) -> usize {
        self.world.store.waits() - self.expected_waits
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        self.turn_until(Ledger::is_idle)?;
        assert!(self.acks.is_empty(), "a request got no answer");
        Ok(())
    }

    /// Records the world's source, and gives out the token. Jobs may still be running afterwards.
    pub(crate) fn record(&mut self, additions: Additions) -> Result<()> {
        self.turn_until(|ledger| !ledger.needs_tree())?;
        self.world.time += 1;
        let source = self.world.source.clone();
        reconcile(&mut self.tree, &std::mem::replace(&mut self.known, source.clone()), &source);
        self.ledger.record(&self.tree, self.world.time, additions);
        self.turn_until(Ledger::is_current)?;
        self.world.tokens.push((self.ledger.head().token, source));
        self.world.quarantined |= self.ledger.is_quarantined();
        Ok(())
    }

    /// Asks to move a cursor to the token with this index.
    pub(crate) fn acknowledge(&mut self, cursor: &str, index: usize) {
        self.world.cursors.entry(cursor.into()).or_default().1 = index;
        self.last_request += 1;
        self.acks.insert(self.last_request, (cursor.into(), index));
        let token = self.world.tokens[index].0;
        self.ledger.update_cursor(self.last_request, CursorUpdate::Acknowledge(cursor.into(), Some(token)));
    }

    /// Finishes all other work, and then makes one request and returns its answer.
    pub(crate) fn update_cursor(&mut self, update: CursorUpdate) -> Result<()> {
        self.finish()?;
        self.ledger.update_cursor(0, update);
        let result = self.ledger.take_job()?.expect("a job").run();
        self.ledger.complete(result)?.pop().expect("an answer").1
    }

    pub(crate) fn seal(&mut self) {
        if !self.ledger.is_sealed() && !self.ledger.is_sealing() {
            self.sealing = Some(self.tree.digest());
            self.ledger.seal(self.world.time);
        }
    }

    pub(crate) fn random_step(&mut self) -> Result<()> {
        match self.random.u8(..13) {
            0..3 => {
                let cursor = ["rare", "seldom", "often", "often", "often", "often"][self.random.usize(..6)];
                self.acknowledge(cursor, self.world.tokens.len() - 1);
            }
            3 if self.random.u8(..3) == 0 => self.seal(),
            4 => self.ledger.checkpoint(),
            5 => self.ledger.sync(),
            _ => {
                self.world.edit(&mut self.random);
                self.record(Additions::Written)?;
            }
        }
        (0..self.random.usize(..6)).try_for_each(|_| self.turn())
    }

    /// Returns true if the answer from a token is exact, and false if it is a reset. Any other answer fails the test.
    pub(crate) fn is_exact(&self, token: Token, then: &Source) -> bool {
        let Some(changes) = LedgerReader(&self.world.store).changes(token, &self.ledger.head()).expect("an answer")
        else {
            return false;
        };
        assert!(changes.is_sorted_by(|a, b| a.path < b.path));
        let mut source = then.clone();
        for change in changes {
            assert!(source.remove(&change.path) == change.old && change.old != change.new);
            if let Some(new) = change.new {
                source.insert(change.path, new);
            }
        }
        assert_eq!(source, self.known);
        true
    }

    pub(crate) fn assert_never_wrong(&self) {
        for (token, then) in &self.world.tokens {
            self.is_exact(*token, then);
        }
        let mut manifest = Source::new();
        LedgerReader(&self.world.store)
            .restore(&mut |path, entry, _| manifest.extend(entry.map(|entry| (path.into(), entry))))
            .expect("a manifest");
        assert_eq!(manifest, self.known);
        assert!(self.ledger.is_sealed() >= self.world.sealed.is_some());
        assert!(self.ledger.is_quarantined() >= self.world.quarantined);
    }

    pub(crate) fn assert_nothing_lost(&self) {
        let reader = LedgerReader(&self.world.store);
        let cursors = self.world.cursors.iter();
        let starts = cursors.map(|(name, &(confirmed, tried))| (Since::Cursor(name), confirmed..=tried));
        for (since, span) in starts.chain([(Since::Baseline, 0..=0)]) {
            let token = reader.resolve(since).expect("a start").expect("a known start");
            let given = self.world.tokens[span].iter().find(|(given, _)| *given == token);
            let (_, then) = given.expect("a start that was acknowledged");
            assert!(self.is_exact(token, then), "{since:?} was reset");
        }
        assert!(self.world.sealed.is_none_or(|digest| reader.seal().expect("a seal").digest == digest));
    }
}
