//! Commands for people to paste.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;

use treewake_engine::Printable;

use crate::api::identity::Identity;
use crate::api::root::Root;

/// One word, quoted for a shell and safe on a terminal.
pub(crate) fn quoted(word: &OsStr) -> impl Display {
    let bytes = word.as_bytes();
    fmt::from_fn(move |f| {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-=:,+@%".contains(byte);
        match word.to_str().filter(|text| Printable(bytes).to_string() == text.replace('\\', r"\\")) {
            Some(text) if !text.is_empty() && bytes.iter().all(is_plain) => f.write_str(text),
            Some(text) => write!(f, "'{}'", text.replace('\'', r"'\''")),
            None => {
                f.write_str("$'")?;
                bytes.iter().try_for_each(|byte| {
                    if is_plain(byte) { write!(f, "{}", char::from(*byte)) } else { write!(f, r"\{byte:03o}") }
                })?;
                f.write_str("'")
            }
        }
    })
}

/// A `treewake` command. It prints quoted for a shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine(Vec<OsString>);

impl CommandLine {
    /// A command on a root, under an identity.
    pub fn new(command: &str, root: &Root, identity: &Identity) -> Self {
        let ids = identity.id.iter().flat_map(|(key, value)| ["--id".into(), format!("{key}={value}").into()]);
        let epoch = identity.epoch.filter(|&epoch| epoch > 0).map(|epoch| ["--epoch".into(), epoch.to_string().into()]);
        Self(
            ["treewake".into(), command.into(), root.path().into()]
                .into_iter()
                .chain(ids)
                .chain(epoch.into_iter().flatten())
                .collect(),
        )
    }

    /// With one more argument.
    #[must_use]
    pub fn with(mut self, flag: impl Into<OsString>) -> Self {
        self.0.push(flag.into());
        self
    }

    /// The program's name, and then its arguments.
    pub fn words(&self) -> &[OsString] {
        &self.0
    }
}

impl Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|word| quoted(word).to_string()).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_word_back() {
        for word in [&b"plain/a=b"[..], b"", b"it's $(x) `y` \\ *", "é ~".as_bytes(), b"new\nline1", b"\xff'\x1b[2J"] {
            let text = quoted(OsStr::from_bytes(word)).to_string();
            let output =
                std::process::Command::new("bash").args(["-c", &format!("printf %s {text}")]).output().unwrap();
            assert!(output.stdout == word && !text.contains(char::is_control), "{text}");
        }
    }
}
