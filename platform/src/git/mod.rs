//! Running git, so that it only reads, whatever this process inherited.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use treewake_engine::Printable;
use treewake_engine::platform::{Git, GitEnvironment, GitFault};

use crate::clock;
use crate::ipc::wake::Waker;
use crate::system::System;

/// Git is given up on after this long without output.
const MAX_SILENCE: Duration = Duration::from_secs(20);
const MAX_STDERR: usize = 1024;

/// The variables that say where git finds its user's and its system's configuration.
const LOCATION_VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

/// Those of git's locating variables that are set, by name. The default is this process's.
#[derive(Clone, Debug)]
pub struct GitVariables(pub BTreeMap<String, OsString>);

impl Default for GitVariables {
    fn default() -> Self {
        Self(LOCATION_VARIABLES.into_iter().filter_map(|name| Some((name.into(), env::var_os(name)?))).collect())
    }
}

/// Runs git for one root.
pub(crate) struct GitRunner {
    variables: GitVariables,
    environment: GitEnvironment,
}

impl GitRunner {
    pub(crate) fn new(variables: &GitVariables, _waker: &Arc<Waker>) -> Self {
        Self { variables: variables.clone(), environment: environment(variables) }
    }
}

/// Where git would look.
fn environment(GitVariables(variables): &GitVariables) -> GitEnvironment {
    let path = |name| variables.get(name).cloned().map(OsStringExt::into_vec).filter(|value| value.starts_with(b"/"));
    let within = |dir: &Option<Vec<u8>>, rest: &str| dir.as_ref().map(|dir| [dir, rest.as_bytes()].concat());
    let home = path("HOME");
    let config_home = path("XDG_CONFIG_HOME").or_else(|| within(&home, "/.config"));
    let user_configs = match variables.get("GIT_CONFIG_GLOBAL") {
        Some(_) => [path("GIT_CONFIG_GLOBAL"), None],
        None => [within(&config_home, "/git/config"), within(&home, "/.gitconfig")],
    };
    let is_false =
        |value: &OsString| ["", "0", "false", "no", "off"].iter().any(|word| value.eq_ignore_ascii_case(word));
    let no_system = variables.get("GIT_CONFIG_NOSYSTEM").is_some_and(|value| !is_false(value));
    let system_config = (!no_system).then(|| path("GIT_CONFIG_SYSTEM").unwrap_or_else(|| b"/etc/gitconfig".into()));
    // Everyone's null device is written to all the time, and would wake a watch on it.
    let is_file = |path: &Vec<u8>| path != b"/dev/null";
    GitEnvironment {
        default_excludes: within(&config_home, "/git/ignore"),
        system_config: system_config.filter(is_file),
        user_configs: user_configs.into_iter().flatten().filter(is_file).collect(),
        home,
    }
}

fn run(
    GitVariables(variables): &GitVariables,
    arguments: &[&[u8]],
    sink: &mut dyn FnMut(&[u8]),
) -> Result<(), GitFault> {
    let mut command = Command::new("git");
    command.args(arguments.iter().map(|argument| OsStr::from_bytes(argument)));
    // Under a hook these name another repository or index. Only those that configure git are kept.
    for (name, _) in env::vars_os() {
        let bytes = name.as_bytes();
        if bytes.starts_with(b"GIT_") && !bytes.starts_with(b"GIT_CONFIG_") && bytes != b"GIT_EXEC_PATH" {
            command.env_remove(name);
        }
    }
    for name in LOCATION_VARIABLES {
        command.env_remove(name).envs(variables.get_key_value(name));
    }
    // No lock, and no fetch for a partial clone.
    command.envs([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")]);
    // In a group of its own, so that a Ctrl-C meant for us does not make it fail.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied => GitFault::Missing,
        _ => GitFault::NotStarted(error.raw_os_error().unwrap_or_default()),
    })?;
    let stderr = collect(&mut child, sink);
    if stderr.is_err() {
        let _ = child.kill();
    }
    let status = child.wait();
    let stderr = stderr?;
    // Where SIGCHLD is ignored there is no status to be had.
    if status.map_or(stderr.is_empty(), |status| status.success()) {
        return Ok(());
    }
    let last_line = stderr.trim_ascii().rsplit(|&byte| byte == b'\n').next().filter(|line| !line.is_empty());
    Err(GitFault::Failed(Printable(last_line.unwrap_or(b"it failed without a message")).to_string()))
}

/// Reads both of git's outputs to their ends, and returns the start of its standard error.
fn collect(child: &mut Child, sink: &mut dyn FnMut(&[u8])) -> Result<Vec<u8>, GitFault> {
    let failed = |errno: Errno| GitFault::NotStarted(errno.raw_os_error());
    let outputs = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut open: Vec<_> = outputs.into_iter().flatten().zip([false, true]).collect();
    let (mut buffer, mut stderr) = (vec![0; 16 << 10], Vec::new());
    while !open.is_empty() {
        let mut fds: Vec<_> = open.iter().map(|(fd, _)| PollFd::new(fd, PollFlags::IN)).collect();
        let timeout = clock::timeout(Some(clock::elapsed() + MAX_SILENCE));
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref())).map_err(failed)?;
        let Some(ready) = fds.iter().position(|fd| !fd.revents().is_empty()) else {
            return Err(GitFault::Failed(format!("it gave no answer in {} seconds", MAX_SILENCE.as_secs())));
        };
        let (fd, is_stderr) = &open[ready];
        match rustix::io::retry_on_intr(|| rustix::io::read(fd, &mut buffer[..])).map_err(failed)? {
            0 => drop(open.remove(ready)),
            count if *is_stderr => stderr.extend(buffer[..count].iter().take(MAX_STDERR - stderr.len())),
            count => sink(&buffer[..count]),
        }
    }
    Ok(stderr)
}

impl Git for System {
    fn git_environment(&self) -> &GitEnvironment {
        &self.git.environment
    }

    fn git(&mut self, arguments: &[&[u8]], sink: &mut dyn FnMut(&[u8])) -> Result<(), GitFault> {
        run(&self.git.variables, arguments, sink)
    }
}
