//! The store: one SQLite database that all of a user's roots share.
//!
//! Any number of processes use it at once, and any may be killed. Every transaction is short and leaves the reference
//! counts right. Files are read and compressed between transactions, never inside one.

mod collect;
mod content_filter;
mod counts;
#[cfg(fuzzing)]
mod fuzzing;
mod lease;
mod objects;
mod points;
mod receipt;
mod room;
mod thin;
mod wait;

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, Transaction, TransactionBehavior};

pub(crate) use self::content_filter::ContentFilter;
pub(crate) use self::lease::Lease;
pub(crate) use self::objects::{CHUNK_SIZE, Key, Object};
pub use self::points::{Gap, GapKind, NewPoint, Point, PointKind, Timeline, Usage};
use self::wait::Wait;
use crate::error::{Error, Result};

/// The format that this release writes, and the newest that it reads.
pub const FORMAT: u32 = 1;
/// Marks the database as treewake's. These are the bytes `twak`.
const APPLICATION_ID: u32 = 0x7477_616b;
const DATABASE: &str = "store.sqlite";
const PAGE_SIZE: u64 = 4096;
/// Whoever opens the store first reads the whole write-ahead log, so it is emptied once it is larger than this.
const MAX_IDLE_LOG: u64 = 1 << 20;
/// The page cache has between these many bytes.
const MIN_CACHE: u64 = 512 << 10;
const MAX_CACHE: u64 = 64 << 20;
/// About what an object takes in the index of keys, with a share of the pages that pass through the cache meanwhile.
const CACHE_PER_OBJECT: u64 = 80;
/// How long a process waits while nobody commits. Even the largest transaction takes only seconds, so only a frozen
/// holder outlasts this.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// How long one attempt at the write lock lasts, after which the caller is asked whether to go on.
const LOCK_ATTEMPT: Duration = Duration::from_millis(50);

/// The limits that a process applies when it adds a point.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most bytes that the store may take.
    pub store: u64,
    /// The size of the largest file whose content is kept.
    pub file: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { store: 5 << 30, file: 32 << 20 }
    }
}

/// An open store.
pub struct Store {
    db: Connection,
    dir: PathBuf,
    decompressor: RefCell<Option<zstd::bulk::Decompressor<'static>>>,
    has_written: Cell<bool>,
    cache_bytes: Cell<u64>,
    /// How many milliseconds a statement waits for a lock. The connection's busy handler reads this.
    lock_timeout: Arc<AtomicU64>,
}

impl Store {
    /// Opens the store in a folder, and makes it if there is none.
    pub fn create(dir: &Path) -> Result<Self> {
        if !dir.join(DATABASE).exists() {
            initialize(dir)?;
        }
        Self::connect(dir, LOCK_TIMEOUT)
    }

    /// Opens the store in a folder. Returns `None` if there is none.
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        Self::open_within(dir, LOCK_TIMEOUT)
    }

    /// Like [`Self::open`], but each read waits for other processes no longer than `timeout`.
    pub fn open_within(dir: &Path, timeout: Duration) -> Result<Option<Self>> {
        match dir.join(DATABASE).try_exists() {
            Ok(true) => Self::connect(dir, timeout).map(Some),
            Err(error) if error.kind() != std::io::ErrorKind::NotADirectory => Err(Error::StoreIo(error)),
            _ => Ok(None),
        }
    }

    /// Returns the path of the database in a store's folder.
    pub fn database_path(dir: &Path) -> PathBuf {
        dir.join(DATABASE)
    }

    fn connect(dir: &Path, timeout: Duration) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut db = Connection::open_with_flags(dir.join(DATABASE), flags)?;
        let lock_timeout = Arc::new(AtomicU64::new(timeout.as_millis() as u64));
        db.busy_handler(Some(busy_handler(Arc::clone(&lock_timeout))))?;
        db.set_prepared_statement_cache_capacity(32);
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let store = Self {
            db,
            dir: dir.into(),
            decompressor: RefCell::new(None),
            has_written: false.into(),
            cache_bytes: 0.into(),
            lock_timeout,
        };
        if let Err(Error::Damaged(_)) = store.check_format() {
            // With this setting SQLite reads what is left of a file that was cut short. Nothing is written to such a file.
            store.db.execute_batch("PRAGMA writable_schema = ON; PRAGMA query_only = ON")?;
        }
        store.check_format()?;
        store.db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")?;
        store.fit_cache(0).map(|()| store)
    }

    /// Sizes the page cache for a capture that has added this many objects. Keys are random, so without room for their
    /// index each further one would read a page and write another.
    pub(crate) fn fit_cache(&self, objects: u64) -> Result<()> {
        let bytes = (objects * CACHE_PER_OBJECT).clamp(MIN_CACHE, MAX_CACHE);
        if self.cache_bytes.replace(bytes) != bytes {
            self.db.execute_batch(&format!("PRAGMA cache_size = -{}", bytes >> 10))?;
        }
        Ok(())
    }

    fn check_format(&self) -> Result<()> {
        match (self.number("PRAGMA application_id")?, self.number("PRAGMA user_version")?) {
            (id, format) if id == APPLICATION_ID.into() && format > FORMAT.into() => Err(Error::TooNew(format as u32)),
            (id, format) if id == APPLICATION_ID.into() && format == FORMAT.into() => self.generation().map(drop),
            _ => Err(Error::Damaged("it is not a history store".into())),
        }
    }

    /// Sets how long a statement waits for a lock.
    fn wait_for_locks(&self, timeout: Duration) {
        self.lock_timeout.store(timeout.as_millis() as u64, Ordering::Relaxed);
    }

    /// Runs `work` in a transaction that holds the write lock, and commits it unless `work` fails.
    pub(crate) fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.write_while(&mut || Ok(()), work)
    }

    /// Like [`Self::write`]. While it waits for the lock it calls `keep_waiting`, whose error ends the wait.
    pub(crate) fn write_while<T>(
        &self,
        keep_waiting: &mut dyn FnMut() -> Result<()>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.number("PRAGMA query_only")? != 0 {
            return Err(Error::Damaged("it is shorter than its header says".into()));
        }
        let mut wait = Wait::new(self);
        self.wait_for_locks(LOCK_ATTEMPT);
        let transaction = loop {
            match Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate).map_err(Error::from) {
                Err(Error::Busy) if wait.pause() => {}
                begun => break begun,
            }
            if let Err(error) = keep_waiting() {
                break Err(error);
            }
        };
        self.wait_for_locks(LOCK_TIMEOUT);
        let transaction = transaction?;
        self.has_written.set(true);
        let result = work()?;
        transaction.commit()?;
        Ok(result)
    }

    /// Runs many lookups under one lock. `work` must be short and must not write, since the log cannot be emptied meanwhile.
    pub(crate) fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Deferred)?;
        work()
    }

    /// Runs `work` with every commit synced before it returns. That makes all earlier commits durable too.
    pub(crate) fn durably<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.db.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        let result = work();
        self.db.execute_batch("PRAGMA synchronous = NORMAL")?;
        result
    }

    /// Moves the write-ahead log into the database and empties it. Returns false if another process was in the way.
    fn empty_log(&self, timeout: Duration) -> Result<bool> {
        self.wait_for_locks(timeout);
        let is_busy = self.number("PRAGMA wal_checkpoint(TRUNCATE)");
        self.wait_for_locks(LOCK_TIMEOUT);
        Ok(is_busy? == 0)
    }

    fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(parameters)?)
    }

    fn query_row<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(parameters, read).optional()?)
    }

    fn query_all<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
    }

    /// Runs a query that gives one number. No row, and a null, count as zero.
    fn number(&self, sql: &str) -> Result<i64> {
        Ok(self.query_row(sql, [], |row| row.get::<_, Option<i64>>(0))?.flatten().unwrap_or(0))
    }

    /// Returns the bytes that the store's content takes, which leaves out the free pages in its file.
    pub(crate) fn used_bytes(&self) -> Result<u64> {
        Ok((self.number("PRAGMA page_count")? - self.number("PRAGMA freelist_count")?).max(0) as u64 * PAGE_SIZE)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let log = self.dir.join(format!("{DATABASE}-wal"));
        let is_large = || {
            log.metadata().is_ok_and(|log| log.len() > MAX_IDLE_LOG)
                || self.pending_growth().is_ok_and(|growth| growth > room::MAX_IDLE_GROWTH)
        };
        // If others are busy, one of them empties the log when it is done.
        if self.has_written.get() && is_large() {
            let _ = self.empty_log(LOCK_ATTEMPT);
        }
    }
}

/// Returns the handler that waits for a lock. SQLite's own back-off reaches 100 ms, which starves an early waiter.
fn busy_handler(timeout_ms: Arc<AtomicU64>) -> impl FnMut(i32) -> bool + Send + 'static {
    let mut since = Instant::now();
    move |attempts| {
        if attempts == 0 {
            since = Instant::now();
        }
        std::thread::sleep(Duration::from_micros(250 << attempts.clamp(0, 5)));
        since.elapsed() < Duration::from_millis(timeout_ms.load(Ordering::Relaxed))
    }
}

/// Builds an empty store under a temporary name and renames it, so that nobody opens one that is half made.
fn initialize(dir: &Path) -> Result<()> {
    let (path, temporary) = (dir.join(DATABASE), dir.join(format!("{DATABASE}.tmp")));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::StoreIo)?;
    let folder = File::open(dir).map_err(Error::StoreIo)?;
    folder.lock().map_err(Error::StoreIo)?;
    if path.exists() {
        return Ok(());
    }
    // The log of a database that someone has deleted must not be applied to the new one.
    for suffix in ["-wal", "-shm", ".tmp", ".tmp-wal", ".tmp-shm", ".tmp-journal"] {
        let _ = fs::remove_file(dir.join(format!("{DATABASE}{suffix}")));
    }
    receipt::remove_all(dir).map_err(Error::StoreIo)?;
    File::options().write(true).create_new(true).mode(0o600).open(&temporary).map_err(Error::StoreIo)?;
    let db = Connection::open(&temporary)?;
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA synchronous = OFF;
         BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {} COMMIT;
         PRAGMA journal_mode = WAL",
        include_str!("schema.sql")
    ))?;
    db.close().map_err(|(_, error)| error)?;
    let install = || {
        File::open(&temporary)?.sync_all()?;
        fs::rename(&temporary, &path)?;
        folder.sync_all()?;
        // A parent that cannot be read was not made here, so it needs no sync.
        dir.parent().and_then(|parent| File::open(parent).ok()).map_or(Ok(()), |parent| parent.sync_all())
    };
    install().map_err(Error::StoreIo)
}
