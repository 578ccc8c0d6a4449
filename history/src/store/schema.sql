-- Format 1 of the history store. docs/state-format.md describes it.

-- A file's content, a directory, or a piece of a wide directory.
CREATE TABLE objects (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  key BLOB UNIQUE,           -- 'f', 'd' or 'p', and a hash. It is null for a large content that is still being read.
  refs INTEGER NOT NULL,     -- How often points and stored directories name it.
  data INTEGER,              -- The number under which its chunks are stored, or null if its bytes are not kept.
  complete INTEGER NOT NULL, -- The generation in which all that a directory leads to was last known to be kept.
  lease INTEGER              -- The capture that will name it soon.
);
CREATE INDEX unreferenced ON objects (lease) WHERE refs = 0;

-- One zstd frame of an object's bytes. The id is the object's `data` times 2^24, plus the chunk's index.
CREATE TABLE chunks (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);

-- The captures under way that have committed some objects.
CREATE TABLE leases (id INTEGER PRIMARY KEY, bytes INTEGER NOT NULL);

-- One root under one baseline.
CREATE TABLE timelines (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  root BLOB NOT NULL,
  nonce TEXT NOT NULL,
  is_full INTEGER NOT NULL DEFAULT 0, -- Whether its last point was refused for want of room.
  undo_dirs BLOB,                     -- The directories that an unfinished undo works in, each followed by a NUL.
  UNIQUE (root, nonce)
);

CREATE TABLE points (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  timeline INTEGER NOT NULL,
  kind TEXT NOT NULL,
  time INTEGER NOT NULL,
  name TEXT,
  note TEXT,
  digest BLOB NOT NULL,
  token TEXT NOT NULL,
  is_at_token INTEGER NOT NULL,       -- Whether the ledger has the same digest at that token.
  git_head TEXT
);
CREATE INDEX points_in_order ON points (timeline);
CREATE INDEX points_by_kind ON points (timeline, kind);
CREATE INDEX automatic_points ON points (time) WHERE kind = 'auto';
CREATE UNIQUE INDEX named_points ON points (timeline, name) WHERE name IS NOT NULL;

-- The paths of which a point may not show what was there.
CREATE TABLE gaps (point INTEGER NOT NULL, path BLOB NOT NULL, kind TEXT NOT NULL, PRIMARY KEY (point, path)) WITHOUT ROWID;

-- The number of files in a point's source. A point may have no row, and a store may lack the table.
CREATE TABLE file_counts (point INTEGER PRIMARY KEY, files INTEGER NOT NULL);

-- It rises whenever damage is found, so that the next captures check every directory again.
CREATE TABLE generation (number INTEGER NOT NULL);
INSERT INTO generation VALUES (1);
