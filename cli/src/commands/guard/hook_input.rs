//! The JSON that an agent pipes to its hook.
//!
//! It quotes a conversation, so it can hold lone surrogates, bytes that are not UTF-8, and values of any depth or size. Only
//! the wanted fields are decoded, and each by itself, so that nothing else in it can hide one.

use std::ffi::{CString, OsString};
use std::fmt;
use std::io::IsTerminal;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserializer;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use treewake_platform::ipc::channel::read_until;

/// How long piped input is waited for.
const TIMEOUT: Duration = Duration::from_millis(200);

/// The fields of a hook's input that `guard` goes by.
#[derive(Default)]
pub(super) struct HookInput {
    /// Whether this hook has sent the agent back once already.
    pub(super) stop_hook_active: bool,
    /// The directory that the agent works in.
    pub(super) cwd: Option<PathBuf>,
}

impl HookInput {
    /// Reads standard input, unless it is a terminal. What is not a JSON object has no fields.
    pub(super) fn read() -> Self {
        let stdin = std::io::stdin();
        if stdin.is_terminal() {
            return Self::default();
        }
        let is_whole = |bytes: &[u8]| {
            bytes.trim_ascii_end().ends_with(b"}") && serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
        };
        let json = read_until(&stdin, TIMEOUT, is_whole);
        // Unlike a `String`, a `CString` is decoded without a check for UTF-8.
        let cwd = field::<CString>(&json, "cwd").filter(|cwd| !cwd.is_empty());
        Self {
            stop_hook_active: field(&json, "stop_hook_active") == Some(true),
            cwd: cwd.map(|cwd| OsString::from_vec(cwd.into_bytes()).into()),
        }
    }
}

/// Returns one field of a JSON object, if it is there and is a `T`.
fn field<T: DeserializeOwned>(json: &[u8], name: &str) -> Option<T> {
    serde_json::Deserializer::from_slice(json).deserialize_map(Field { name, value: PhantomData }).ok()?
}

/// A visitor that decodes one field of an object, and skips the others.
struct Field<'a, T> {
    name: &'a str,
    value: PhantomData<T>,
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Field<'_, T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Option<T>, A::Error> {
        let mut value = None;
        while let Some(key) = map.next_key::<CString>()? {
            if key.as_bytes() == self.name.as_bytes() {
                value = Some(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(value)
    }
}
