//! Durable cursors: one small file each, holding a token.

use super::head::Token;
use super::{Result, Store, StoreError, envelope, names};

/// The most cursors of one root.
pub const MAX_CURSORS: usize = 64;
/// The longest name of a cursor, in bytes.
pub const MAX_CURSOR_NAME: usize = 100;

const KIND: &str = "cursor";
const PREFIX: &str = "cursor-";

/// In hex, so that any name is safe and case always matters.
pub(super) fn file_name(cursor: &str) -> String {
    cursor.bytes().fold(PREFIX.into(), |name, byte| format!("{name}{byte:02x}"))
}

pub(super) fn files(store: &impl Store) -> Result<Vec<String>> {
    Ok(names(store)?
        .into_iter()
        .filter(|name| name.starts_with(PREFIX) && !name.ends_with(envelope::UNFINISHED))
        .collect())
}

pub(super) fn read(store: &impl Store, file: &str) -> Result<Token> {
    let text = envelope::read(store, file, KIND)?;
    str::from_utf8(&text).ok().and_then(Token::parse).ok_or_else(|| StoreError::Damaged(file.into()))
}

pub(super) fn write(store: &impl Store, file: &str, token: Token) -> Result<()> {
    envelope::write(store, file, KIND, |out| write!(out, "{token}"))
}
