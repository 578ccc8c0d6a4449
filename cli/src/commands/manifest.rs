//! `treewake manifest` lists the source with its hashes.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use treewake::{File, ManifestOptions, Mode, Root};

use crate::arguments::{PolicyArguments, RootArgument};
use crate::console::{Answer, Console, Outcome};
use crate::filter::FilterArgs;
use crate::render::style::DIM;
use crate::render::units::path;

#[derive(Args)]
#[command(after_help = "Example:\n  treewake manifest > sums && b3sum --check sums")]
pub(crate) struct Arguments {
    #[command(flatten)]
    root: RootArgument,
    /// Read every file, whatever is known of it
    #[arg(long)]
    cold: bool,
    /// Print only the digest of the whole source
    #[arg(long)]
    digest: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    policy: PolicyArguments,
}

pub(crate) fn run(arguments: &Arguments, console: &mut Console) -> Outcome {
    let worktree = arguments.root.open(console)?;
    let filter = arguments.filter.filter()?;
    let options = options(&arguments.policy, worktree.root(), console)?.cold(arguments.cold).filter(filter.clone());
    let scanned = worktree.scan(&options)?;
    if arguments.digest && !filter.is_empty() {
        console.warn("--glob does not change the digest, which is the whole source's; to narrow that, give --exclude");
    }
    console.bar.clear();
    if filter.is_empty()
        && scanned.is_empty()
        && let Ok(top) = Root::enclosing_at(worktree.root().path())
        && !worktree.root().path().starts_with(top.path())
    {
        console.warn(format_args!("nothing here is source; this repository's core.worktree is {}", path(top.path())));
    }
    if console.json {
        let manifest = scanned.into_manifest();
        if arguments.digest {
            console.print_json(&serde_json::json!({"digest": manifest.digest(), "problems": manifest.problems()}))?;
        } else {
            console.print_json(&manifest)?;
        }
        return Ok(Answer::Yes);
    }
    let problems = scanned.problems();
    let verdict = console.decide(problems.is_empty());
    if arguments.digest {
        writeln!(console.out, "{}", scanned.into_manifest().digest())?;
    } else {
        scanned.try_for_each_file(&mut |file| match file.entry.mode {
            Mode::Symlink => Ok(()),
            _ => print_sum(console, file),
        })?;
    }
    console.out.flush()?;
    console.warn_of(&problems);
    Ok(verdict)
}

/// Returns the options that say what is source for this command: the policy's flags, and its own output.
pub(super) fn options(
    policy: &PolicyArguments,
    root: &Root,
    console: &mut Console,
) -> treewake::Result<ManifestOptions> {
    let options = ManifestOptions::new().exclude_output(io::stdout()).exclude_output(io::stderr());
    Ok(match policy.policy(root, console)? {
        Some(policy) => options.policy(policy),
        None => options,
    })
}

/// Prints a line as `b3sum` does. A terminal has every control character escaped, which `b3sum` could not read.
fn print_sum(console: &mut Console, File { path: name, entry, .. }: File<'_>) -> io::Result<()> {
    if console.is_terminal {
        return writeln!(console.out, "{}  {}", console.palette.paint(DIM, entry.hash), path(name));
    }
    let bytes = name.as_os_str().as_bytes();
    // Nearly every line needs no escape, and formatting it would take several times as long as copying it.
    if bytes.is_ascii() && memchr::memchr3(b'\\', b'\n', b'\r', bytes).is_none() {
        // To `b3sum`, a bare `-` means standard input.
        let bytes = if bytes == b"-" { b"./-" } else { bytes };
        return [&entry.hash.hex_digits(), &b"  "[..], bytes, b"\n"]
            .iter()
            .try_for_each(|piece| console.out.write_all(piece));
    }
    let name = name.to_string_lossy();
    if name.contains(['\\', '\n']) || name.ends_with('\r') {
        let escaped = name.replace('\\', r"\\").replace('\n', r"\n");
        let (start, end) = escaped.strip_suffix('\r').map_or((&*escaped, ""), |start| (start, r"\r"));
        writeln!(console.out, r"\{}  {start}{end}", entry.hash)
    } else {
        writeln!(console.out, "{}  {name}", entry.hash)
    }
}
