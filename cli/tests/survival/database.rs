//! Reads and writes a test's own store directly, as docs/state-format.md describes it.

use rusqlite::{Connection, params};
use treewake::Digest;

use crate::helpers::Site;

/// What a name in a forged directory stands for.
pub(crate) enum Forged<'a> {
    File(&'a str),
    Link(&'a str),
    Directory(Vec<(&'a str, Forged<'a>)>),
}

pub(crate) fn key(kind: u8, hash: Digest) -> Vec<u8> {
    [&[kind], &hash.as_bytes()[..]].concat()
}

fn put(db: &Connection, key: &[u8], bytes: &[u8]) {
    if db.execute("INSERT OR IGNORE INTO objects (key, refs, complete) VALUES (?, 1, 1)", [key]).unwrap() == 1 {
        let (id, frame) = (db.last_insert_rowid(), zstd::bulk::compress(bytes, 1).unwrap());
        db.execute("UPDATE objects SET data = id WHERE id = ?", [id]).unwrap();
        db.execute("INSERT INTO chunks VALUES (?, ?)", params![id << 24, frame]).unwrap();
    }
}

/// Stores a directory with whatever names it is given, under the digest that fits them.
fn put_directory(db: &Connection, children: &[(&str, Forged<'_>)]) -> Digest {
    let (mut node, mut listing) = (vec![0], Vec::new());
    for (name, child) in children {
        let file = |tag: u8, content: &str| {
            let hash = Digest::of(content.as_bytes());
            put(db, &key(b'f', hash), content.as_bytes());
            ([&[tag], &(content.len() as u64).to_le_bytes()[..]].concat(), hash)
        };
        let (mode, (fields, hash)) = match child {
            Forged::File(content) => ("100644", file(0, content)),
            Forged::Link(target) => ("120000", file(2, target)),
            Forged::Directory(children) => ("40000", (vec![3], put_directory(db, children))),
        };
        node.extend([&(name.len() as u16).to_le_bytes()[..], name.as_bytes(), &fields, hash.as_bytes()].concat());
        listing.extend([format!("{mode} {name}\0").as_bytes(), hash.as_bytes()].concat());
    }
    let digest = Digest::of(&listing);
    put(db, &key(b'd', digest), &node);
    digest
}

impl Site {
    /// Opens the store. When that is closed, its log is moved into the database.
    pub(crate) fn database(&self) -> Connection {
        Connection::open(self.store_dir().join("store.sqlite")).unwrap()
    }

    pub(crate) fn number(&self, sql: &str) -> i64 {
        self.database().query_row(sql, [], |row| row.get(0)).unwrap()
    }

    /// Makes a named point stand for a forged tree.
    pub(crate) fn forge(&self, name: &str, children: &[(&str, Forged<'_>)]) {
        let db = self.database();
        let digest = put_directory(&db, children);
        let sql = "UPDATE points SET digest = ?, is_at_token = 0 WHERE name = ?";
        assert_eq!(db.execute(sql, params![digest.as_bytes(), name]).unwrap(), 1);
    }
}
