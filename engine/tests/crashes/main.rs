//! The ledger, cut at every append, sync and rename, and damaged in every file. `TREEWAKE_SEED` replays a failure.

mod store;

use std::collections::BTreeMap;

use fastrand::Rng;
use treewake_engine::ledger::{History, Ledger, RecordKind, Result, Since, StoreError, Token};
use treewake_engine::tree::{DirId, Tree};
use treewake_engine::{Digest, Entry, Mode};
use treewake_testkit::for_seeds;

use crate::store::Memory;

type Source = BTreeMap<Vec<u8>, Entry>;

/// A writer, and all that it has promised so far.
#[derive(Clone, Default)]
struct Run {
    store: Memory,
    /// What the worktree holds.
    source: Source,
    tokens: Vec<(Token, Source)>,
    /// For each cursor, the index of the token that was acknowledged, and of the last that may have been.
    cursors: BTreeMap<&'static str, (usize, usize)>,
    sealed: Option<Digest>,
    quarantined: bool,
    time: i64,
}

/// Makes a tree hold `source`, and settles it.
fn reconcile(tree: &mut Tree<()>, known: &Source, source: &Source) {
    tree.commit();
    for path in known.keys().chain(source.keys()) {
        let file = tree.add_dir(DirId::ROOT, &path[..1]).and_then(|dir| tree.add_file(dir, &path[2..])).expect("room");
        tree.set_entry(file, source.get(path).copied());
    }
    tree.settle();
}

impl Run {
    fn edit(&mut self, random: &mut Rng) {
        for _ in 0..random.usize(1..4) {
            let (path, content) = (vec![random.u8(b'a'..b'c'), b'/', random.u8(b'p'..b't')], random.u8(..4));
            let entry = Entry::new(Mode::File, 1, Digest::of(&[content]));
            _ = if content == 0 { self.source.remove(&path) } else { self.source.insert(path, entry) };
        }
    }

    /// Opens the store as a helper does, and then takes random steps.
    fn work(&mut self, random: &mut Rng, steps: usize) -> Result<Ledger<Memory>> {
        let (mut tree, mut known) = (Tree::default(), Source::new());
        self.time += 1000;
        let mut ledger = if History(&self.store).exists()? {
            let ledger = Ledger::open(self.store.clone(), self.time, &mut |path, entry, _| {
                _ = entry.map_or(known.remove(path), |entry| known.insert(path.into(), entry));
            })?;
            reconcile(&mut tree, &Source::new(), &known);
            assert_eq!(tree.digest(), ledger.head().digest);
            ledger
        } else {
            assert!(self.tokens.is_empty(), "a baseline was lost");
            known = self.source.clone();
            reconcile(&mut tree, &Source::new(), &known);
            Ledger::create(self.store.clone(), &tree, &self.time.to_le_bytes())?
        };
        // A run that only recovers retains all that it finds.
        ledger.segment_bytes = if steps > 0 { 600 } else { u64::MAX };
        ledger.note(&RecordKind::Started(1), self.time)?;
        if self.tokens.is_empty() {
            self.tokens.push((ledger.head().token, known.clone()));
        }
        for step in 0..=steps {
            self.time += 1;
            reconcile(&mut tree, &std::mem::replace(&mut known, self.source.clone()), &self.source);
            ledger.record(&tree, self.time)?;
            self.tokens.push((ledger.head().token, self.source.clone()));
            self.quarantined |= ledger.is_quarantined();
            match random.u8(..12) {
                _ if step == steps => {}
                0..3 => {
                    let (name, index) = (["rare", "often", "often", "often"][random.usize(..4)], self.tokens.len() - 1);
                    self.cursors.entry(name).or_default().1 = index;
                    ledger.acknowledge(name, Some(ledger.head().token))?;
                    self.cursors.insert(name, (index, index));
                }
                3 if random.u8(..3) == 0 && !ledger.is_sealed() => {
                    ledger.seal(&tree, self.time)?;
                    self.sealed = Some(tree.digest());
                }
                4 => ledger.checkpoint(&tree)?,
                _ => self.edit(random),
            }
        }
        Ok(ledger)
    }

    /// Whether the answer from a token is exact. If it is not, it must be a reset.
    fn is_exact(&self, ledger: &Ledger<Memory>, token: Token, then: &Source) -> bool {
        let Some(changes) = History(&self.store).changes(token, &ledger.head()).expect("an answer") else {
            return false;
        };
        assert!(changes.is_sorted_by(|a, b| a.path < b.path));
        let mut source = then.clone();
        for change in changes {
            assert!(source.remove(&change.path) == change.old && change.old != change.new);
            source.extend(change.new.map(|new| (change.path, new)));
        }
        assert_eq!(source, self.source);
        true
    }

    fn assert_never_wrong(&self, ledger: &Ledger<Memory>) {
        self.tokens.iter().for_each(|(token, then)| _ = self.is_exact(ledger, *token, then));
        let mut manifest = Source::new();
        History(&self.store)
            .restore(&mut |path, entry, _| manifest.extend(entry.map(|entry| (path.into(), entry))))
            .expect("a manifest");
        assert_eq!(manifest, self.source);
        assert!(ledger.is_sealed() >= self.sealed.is_some() && ledger.is_quarantined() >= self.quarantined);
    }

    fn assert_nothing_lost(&self, ledger: &Ledger<Memory>) {
        let history = History(&self.store);
        let starts =
            self.cursors.iter().map(|(name, &(acknowledged, tried))| (Since::Cursor(name), acknowledged..=tried));
        for (since, span) in starts.chain([(Since::Baseline, 0..=0)]) {
            let token = history.resolve(since).expect("a start").expect("a known start");
            let (_, then) =
                self.tokens[span].iter().find(|(given, _)| *given == token).expect("a start that was acknowledged");
            assert!(self.is_exact(ledger, token, then), "{since:?} was reset");
        }
        assert!(self.sealed.is_none_or(|digest| history.seal().expect("a seal").digest == digest));
    }
}

#[test]
fn a_cut_anywhere_loses_nothing_that_was_promised() {
    for_seeds(4, |seed| {
        for cut in 0.. {
            let (mut run, mut random) = (Run::default(), Rng::with_seed(seed));
            run.edit(&mut random);
            run.store.cut_after(Some(cut));
            if run.work(&mut random, 40).is_ok() {
                return assert!(cut > 100);
            }
            let (mut random, loses_power) = (Rng::with_seed(cut as u64), cut % 2 == seed as usize % 2);
            // Recovery is cut too.
            for next_cut in [Some(random.usize(..12)), None] {
                if loses_power {
                    run.store.cut_power(&mut random);
                }
                run.store.cut_after(next_cut);
                run.edit(&mut random);
                let last = run.tokens.last().cloned();
                let Ok(ledger) = run.work(&mut random, 0).map_err(|error| assert!(next_cut.is_some(), "{error:?}"))
                else {
                    continue;
                };
                run.assert_never_wrong(&ledger);
                run.assert_nothing_lost(&ledger);
                assert!(
                    loses_power || last.is_none_or(|(token, then)| run.is_exact(&ledger, token, &then)),
                    "a kill lost a token"
                );
            }
        }
    });
}

#[test]
fn damage_anywhere_gives_a_reset_or_the_truth_and_is_kept() {
    for_seeds(6, |seed| {
        let (mut sound, mut random) = (Run::default(), Rng::with_seed(seed));
        sound.work(&mut random, 40).unwrap();
        for (name, bytes) in sound.store.contents().into_iter().flat_map(|file| std::iter::repeat_n(file, 20)) {
            let mut run = Run { store: sound.store.copy(), ..sound.clone() };
            let (at, is_flip) = (random.usize(..bytes.len()), random.bool());
            run.store
                .tamper(&name, |bytes| if is_flip { bytes[at] ^= 1 << random.u8(..8) } else { bytes.truncate(at) });
            let tampered = run.store.contents();
            run.edit(&mut random);
            let mut ledger = match run.work(&mut random, 0) {
                Err(StoreError::TooNew(..)) => continue,
                opened => opened.unwrap(),
            };
            if History(&run.store).audit(&ledger.head()).is_err_and(|error| matches!(error, StoreError::TooNew(..))) {
                continue;
            }
            run.assert_never_wrong(&ledger);
            // A segment that was cut short is only a torn one.
            let is_kept = run.store.contents().values().any(|bytes| *bytes == tampered[&name]);
            assert!(is_kept || (name.starts_with("journal") && !is_flip), "{name} was overwritten");
            ledger.acknowledge("often", Some(ledger.head().token)).unwrap();
            assert_eq!(History(&run.store).resolve(Since::Cursor("often")).unwrap(), Some(ledger.head().token));
        }
    });
}

#[test]
fn a_later_format_is_refused_with_nothing_changed() {
    let mut run = Run::default();
    run.work(&mut Rng::with_seed(0), 20).unwrap();
    for name in run.store.contents().into_keys().filter(|name| name == "checkpoint" || name.starts_with("journal")) {
        let mut later = Run { store: run.store.copy(), ..run.clone() };
        later.store.tamper(&name, |bytes| *bytes.iter_mut().find(|byte| **byte == b'1').unwrap() = b'2');
        let before = later.store.contents();
        assert!(
            matches!(later.work(&mut Rng::with_seed(0), 0), Err(StoreError::TooNew(_, 2)))
                && later.store.contents() == before
        );
    }
}

#[test]
fn disk_use_is_bounded_and_cursors_never_expire() {
    let (mut run, mut random) = (Run::default(), Rng::with_seed(1));
    let mut ledger = run.work(&mut random, 5).unwrap();
    let (early, then) = run.tokens.last().cloned().unwrap();
    ledger.acknowledge("asleep", Some(early)).unwrap();
    let mut ledger = run.work(&mut random, 3000).unwrap();
    assert!(run.store.contents().values().map(Vec::len).sum::<usize>() < 8000);
    assert!(run.is_exact(&ledger, early, &then));
    run.assert_nothing_lost(&ledger);
    let expired = run.tokens[1500].0;
    assert!(matches!(ledger.acknowledge("asleep", Some(expired)), Err(StoreError::TokenExpired)));
    ledger.forget_cursor("asleep").unwrap();
    assert!(!run.store.contents().contains_key(&format!("at-{early}")));
}
