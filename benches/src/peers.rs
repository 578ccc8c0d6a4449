//! The watchers: how each is started, as its own manual advises, and how its output is read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Rig;
use crate::timing::is_installed;

/// treewake, or one of the peers that it is measured beside.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Treewake,
    Watchman,
    Inotifywait,
    Watchexec,
    Notify,
    Parcel,
    Chokidar,
    /// The rig's own watcher, which does the least work for the same answer. It is not among [`Kind::ALL`].
    Floor,
}

/// What one line of a watcher's output says.
#[derive(Default)]
pub(crate) struct Line {
    pub(crate) is_ready: bool,
    /// The paths that the line names, each absolute or relative to the root.
    pub(crate) paths: Vec<String>,
}

impl Kind {
    pub(crate) const ALL: [Self; 7] = [
        Self::Treewake,
        Self::Watchman,
        Self::Inotifywait,
        Self::Watchexec,
        Self::Notify,
        Self::Parcel,
        Self::Chokidar,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["treewake", "watchman", "inotifywait", "watchexec", "notify", "@parcel/watcher", "chokidar", "the floor"]
            [self as usize]
    }

    /// Returns the command line that starts this watcher in the root, or `None` if it is not installed. With
    /// `is_eager`, its settle time is turned off where that is possible.
    pub(crate) fn words(self, rig: &Rig, scratch: &Path, is_eager: bool) -> Option<Vec<OsString>> {
        let peer = |path: &str| rig.arguments.peers.as_ref().map(|dir| dir.join(path)).filter(|path| path.exists());
        let on_path = |program: &str| is_installed(program).then(|| program.into());
        let script = |module: &str, script| {
            peer(&format!("node_modules/{module}"))?;
            Some(vec![on_path("node")?, peer(script)?.into()])
        };
        let (mut words, flags, eager): (Vec<OsString>, &[&str], &[&str]) = match self {
            Self::Treewake => (vec![rig.program.into()], &["watch", "--json", "."], &["--settle", "0"]),
            Self::Watchman => {
                std::fs::write(scratch.join("config"), json!({"settle": if is_eager { 0 } else { 20 }}).to_string())
                    .ok()?;
                let file = |prefix: &str, name| OsString::from_iter([prefix.as_ref(), scratch.join(name).as_os_str()]);
                let files =
                    ["sockname", "logfile", "pidfile", "statefile"].map(|name| file(&format!("--{name}="), name));
                let program = ["env".into(), file("WATCHMAN_CONFIG_FILE=", "config"), on_path("watchman")?];
                ([&program[..], &files].concat(), &["--foreground", "--no-save-state"], &[])
            }
            Self::Inotifywait => {
                let script = "exec inotifywait -mr -e modify,attrib,create,delete,move --format 'path %w%f' @./.git @./target . 2>&1";
                (on_path("inotifywait").map(|_: OsString| ["sh", "-c", script].map(OsString::from).into())?, &[], &[])
            }
            // Without an origin, it would obey the ignore file of a repository that the tree happens to lie in.
            Self::Watchexec => (
                vec![peer("bin/watchexec")?.into()],
                &["--project-origin=.", "--only-emit-events", "--emit-events-to=json-stdio"],
                &["--debounce", "0ms"],
            ),
            Self::Notify => (vec![peer("bin/notify-peer")?.into()], &[], &[]),
            Self::Parcel => (script("@parcel/watcher", "parcel.mjs")?, &[], &[]),
            Self::Chokidar => (script("chokidar", "chokidar.mjs")?, &[], &[]),
            Self::Floor => (vec![std::env::current_exe().ok()?.into()], &[crate::scenarios::floor::WATCH_FLAG], &[]),
        };
        words.extend(flags.iter().map(OsString::from));
        if is_eager {
            words.extend(eager.iter().map(OsString::from));
        }
        Some(words)
    }

    /// Parses one line of this watcher's output.
    pub(crate) fn read(self, line: &str) -> Line {
        let record: Value =
            if line.starts_with('{') { serde_json::from_str(line).unwrap_or_default() } else { Value::Null };
        let texts = |list: &str, key: &str| {
            let items = record[list].as_array().into_iter().flatten();
            items.filter_map(|item| item.as_str().or(item[key].as_str())).map(String::from).collect()
        };
        let (is_ready, paths) = match self {
            Self::Treewake | Self::Floor => (record["type"] == "ready", texts("changes", "path")),
            Self::Watchman => (record["subscribe"].is_string(), texts("files", "name")),
            Self::Watchexec => (false, texts("tags", "absolute")),
            _ => (
                ["ready", "Watches established."].contains(&line),
                line.strip_prefix("path ").map(String::from).into_iter().collect(),
            ),
        };
        Line { is_ready, paths }
    }
}

/// A connection to a watchman server of our own.
pub(crate) struct Watchman(pub(crate) BufReader<UnixStream>);

impl Watchman {
    pub(crate) fn connect(scratch: &Path) -> Option<Self> {
        UnixStream::connect(scratch.join("sockname")).ok().map(BufReader::new).map(Self)
    }

    fn send(&mut self, request: &Value) -> Result<()> {
        Ok(self.0.get_mut().write_all(format!("{request}\n").as_bytes())?)
    }

    pub(crate) fn ask(&mut self, question: &Value) -> Result<Value> {
        let mut line = String::new();
        self.send(question).and_then(|()| Ok(self.0.read_line(&mut line)?))?;
        let answer: Value = serde_json::from_str(&line)?;
        ensure!(answer["error"].is_null(), "{answer}");
        Ok(answer)
    }

    /// Watches `root`, waits until it has been crawled, and returns its clock.
    pub(crate) fn watch(&mut self, root: &Path) -> Result<String> {
        self.ask(&json!(["watch", root]))?;
        let answer = self.ask(&json!(["query", root, {"expression": ["false"], "sync_timeout": 600_000}]))?;
        Ok(answer["clock"].as_str().unwrap_or_default().into())
    }

    pub(crate) fn subscribe(&mut self, root: &Path) -> Result<()> {
        let clock = self.watch(root)?;
        self.send(&json!(["subscribe", root, "rig", {"since": clock, "fields": ["name"]}]))
    }
}

/// Returns the version of each peer and tool, or "missing".
pub(crate) fn versions(peers: &Path) -> BTreeMap<&'static str, String> {
    let node = |module| format!("node -p \"require('./node_modules/{module}/package.json').version\"");
    let scripts = [
        ("watchman", "watchman --version".into()),
        ("inotifywait", "inotifywait --help".into()),
        ("watchexec", "bin/watchexec --version".into()),
        ("notify", "bin/notify-peer --version".into()),
        ("@parcel/watcher", node("@parcel/watcher")),
        ("chokidar", node("chokidar")),
        ("node", "node --version".into()),
        ("git", "git --version".into()),
        ("git with its daemon", "git/bin/git --version".into()),
        ("jj", "jj/bin/jj --version".into()),
        ("b3sum", "b3sum --version".into()),
        ("strace", "strace --version".into()),
    ];
    let version = |script: &String| {
        let output = Command::new("sh").args(["-c", script]).current_dir(peers).output().ok()?;
        let words = String::from_utf8(output.stdout).ok()?;
        words
            .split_whitespace()
            .map(|word| word.trim_start_matches('v'))
            .find(|word| word.starts_with(char::is_numeric))
            .map(String::from)
    };
    scripts.iter().map(|(name, script)| (*name, version(script).unwrap_or("missing".into()))).collect()
}
