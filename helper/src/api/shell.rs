//! Commands for people to paste, quoted for a shell.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;

use treewake_engine::Printable;

use crate::api::identity::Identity;
use crate::api::root::Root;

/// Returns one word, quoted for a shell and safe on a terminal.
pub(crate) fn quoted(word: &OsStr) -> impl Display {
    let bytes = word.as_bytes();
    fmt::from_fn(move |f| {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-=:,+@%".contains(byte);
        let is_printable = |text: &str| Printable(bytes).to_string() == text.replace('\\', r"\\");
        match word.to_str() {
            Some(text) if !text.is_empty() && bytes.iter().all(is_plain) => f.write_str(text),
            Some(text) if is_printable(text) => write!(f, "'{}'", text.replace('\'', r"'\''")),
            _ => {
                f.write_str("$'")?;
                for byte in bytes {
                    if is_plain(byte) {
                        write!(f, "{}", char::from(*byte))?;
                    } else {
                        write!(f, r"\{byte:03o}")?;
                    }
                }
                f.write_str("'")
            }
        }
    })
}

/// A `treewake` command. It prints quoted for a shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine(Vec<OsString>);

impl CommandLine {
    /// Returns the subcommand `command`, with the root and the identity as its arguments.
    pub fn new(command: &str, root: &Root, identity: &Identity) -> Self {
        let mut words = vec!["treewake".into(), command.into(), root.path().into()];
        for (key, value) in &identity.id {
            words.extend(["--id".into(), format!("{key}={value}").into()]);
        }
        if let Some(epoch @ 1..) = identity.epoch {
            words.extend(["--epoch".into(), epoch.to_string().into()]);
        }
        Self(words)
    }

    /// Adds an argument.
    #[must_use]
    pub fn with(mut self, flag: impl Into<OsString>) -> Self {
        self.0.push(flag.into());
        self
    }

    /// Returns the program's name, and then its arguments.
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
