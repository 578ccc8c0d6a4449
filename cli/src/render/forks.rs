//! Printing the reports of `forks`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};

use treewake::Printable;
use treewake_host::{Account, Comparison, HostRate, Share, Side};

use super::style::{BAD, DIM, GOOD, Palette, STRONG, WARNING};
use super::units::{counted, grouped, path};

const MAX_ROWS: usize = 8;
const BAR_WIDTH: u64 = 30;

/// Writes a bar chart of the biggest shares.
fn write_shares(out: &mut impl Write, palette: Palette, title: &str, shares: &[Share]) -> io::Result<()> {
    let Some(biggest) = shares.first() else { return Ok(()) };
    writeln!(out, "\n{}", palette.paint(DIM, title))?;
    for share in shares.iter().take(MAX_ROWS) {
        let bar = "█".repeat((share.processes * BAR_WIDTH).div_ceil(biggest.processes) as usize);
        let name = Printable(share.name.as_bytes()).to_string();
        let count = grouped(share.processes);
        writeln!(out, "  {name:15} {count:>9}  {}", palette.paint(WARNING, bar))?;
    }
    if let Some(rest @ [_, ..]) = shares.get(MAX_ROWS..) {
        let names = counted(rest.len(), "other");
        let count = grouped(rest.iter().map(|share| share.processes).sum());
        writeln!(out, "{}", palette.paint(DIM, format_args!("  {names:15} {:>9}", count)))?;
    }
    Ok(())
}

/// Writes each reason why a count is inexact.
fn write_why_inexact(out: &mut impl Write, palette: Palette, reasons: &[String]) -> io::Result<()> {
    for why in reasons {
        writeln!(out, "{} {why}", palette.paint(WARNING, "inexact:"))?;
    }
    Ok(())
}

/// Describes how a command ended.
fn ending(account: &Account) -> String {
    if account.timed_out { "ended by --for".into() } else { format!("exit {}", account.status) }
}

/// Returns whether the account is within its budget, and the words that say so. Returns `None` if it has no budget.
fn budget_verdict(account: &Account) -> Option<(bool, String)> {
    let budget = grouped(account.budget?);
    Some(if account.over_budget {
        (false, format!("over the budget of {budget} by {}", grouped(account.processes - account.budget?)))
    } else if account.exact {
        (true, format!("within the budget of {budget}"))
    } else {
        (false, format!("not known to be within the budget of {budget}"))
    })
}

pub(crate) fn write_account(out: &mut impl Write, palette: Palette, account: &Account) -> io::Result<()> {
    let Account { processes, threads, execs, wall_ms, cpu_ms, .. } = *account;
    let counts = format!("{}, {} in {} ms", counted(threads, "extra thread"), counted(execs, "exec"), grouped(wall_ms));
    writeln!(out, "{}, {counts}", palette.paint(STRONG, counted(processes, "process")))?;
    let mut details =
        vec![ending(account), format!("CPU {} ms user, {} ms system", grouped(cpu_ms.user), grouped(cpu_ms.system))];
    if account.still_running > 0 {
        details.push(format!("{} still running", grouped(account.still_running)));
    }
    if account.runs > 1 {
        details.push(format!("medians of {}", counted(account.runs, "run")));
    }
    writeln!(
        out,
        "{}",
        palette.paint(DIM, format_args!("{}; counted by {}", details.join("; "), account.method.as_str()))
    )?;
    write_why_inexact(out, palette, &account.why_inexact)?;
    if let Some((passed, verdict)) = budget_verdict(account) {
        writeln!(out, "{}", palette.paint(if passed { GOOD } else { BAD }, verdict))?;
    }
    write_shares(out, palette, "by command", &account.by_command)?;
    write_shares(out, palette, "by parent", &account.by_parent)
}

pub(crate) fn write_host(
    out: &mut impl Write,
    palette: Palette,
    rate: &HostRate,
    limit: Option<f64>,
) -> io::Result<()> {
    let HostRate { tasks_per_second, kernel_percent, idle_percent, load1, .. } = *rate;
    writeln!(out, "{}, threads included", palette.paint(STRONG, format_args!("{tasks_per_second} tasks a second")))?;
    writeln!(
        out,
        "{}",
        palette.paint(DIM, format_args!("CPU {kernel_percent}% kernel, {idle_percent}% idle; load {load1}"))
    )?;
    write_why_inexact(out, palette, &rate.why_inexact)?;
    if let Some(limit) = limit {
        let (style, side) = if tasks_per_second <= limit { (GOOD, "within") } else { (BAD, "over") };
        writeln!(out, "{}", palette.paint(style, format_args!("{side} the limit of {limit}")))?;
    }
    match rate.by_command.as_ref().zip(rate.by_parent.as_ref()) {
        Some((by_command, by_parent)) => {
            write_shares(out, palette, "new processes by command", by_command)?;
            write_shares(out, palette, "by parent", by_parent)
        }
        None => writeln!(out, "{}", palette.paint(DIM, "run it as root to see who starts them")),
    }
}

/// Formats `text` as Markdown's inline code, with a fence that nothing in `text` can end.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|sign| sign != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if fence.len() > 1 || text.trim().is_empty() { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

/// Returns a row of the comparison: the label, both figures, and the change in percent.
fn numbers(label: String, before: u64, after: u64) -> [String; 4] {
    let change = match before {
        _ if before == after => String::new(),
        0 => "new".into(),
        _ => format!("{:+.1}%", (after as f64 / before as f64 - 1.0) * 100.0),
    };
    [label, grouped(before), grouped(after), change]
}

/// Writes a comparison as Markdown that is also aligned for a terminal.
pub(crate) fn write_comparison(
    out: &mut impl Write,
    comparison: &Comparison,
    scripts: [&OsString; 2],
) -> io::Result<()> {
    let Comparison { before, after, .. } = comparison;
    let figure = |label: &str, of: fn(&Side) -> u64| numbers(label.into(), of(before), of(after));
    let mut by_name = BTreeMap::<_, [u64; 2]>::new();
    for (index, side) in [before, after].into_iter().enumerate() {
        for share in &side.account.by_command {
            by_name.entry(&share.name).or_default()[index] += share.processes;
        }
    }
    let mut by_name: Vec<_> = by_name.into_iter().filter(|(_, [before, after])| before != after).collect();
    by_name.sort_by_key(|(_, [before, after])| std::cmp::Reverse(before.abs_diff(*after)));
    let mut rows = vec![
        ["", "before", "after", "change"].map(String::from),
        figure("**processes**", |side| side.account.processes),
    ];
    rows.extend(by_name.into_iter().take(MAX_ROWS).map(|(name, [before, after])| {
        numbers(format!("… {}", code(&Printable(name.as_bytes()).to_string()).replace('|', r"\|")), before, after)
    }));
    rows.extend([
        figure("extra threads", |side| side.account.threads),
        figure("execs", |side| side.account.execs),
        figure("wall ms", |side| side.account.wall_ms),
        figure("CPU ms", |side| side.account.cpu_ms.user + side.account.cpu_ms.system),
        figure("host's tasks a second", |side| (side.tasks_per_second + 0.5) as u64),
    ]);
    let [a, b, c, d] = [0, 1, 2, 3].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for (label, script) in ["before", "after"].into_iter().zip(scripts) {
        writeln!(out, "- {label}: {}", code(&path(script.as_ref()).to_string()))?;
    }
    writeln!(out)?;
    for (index, [label, before, after, change]) in rows.iter().enumerate() {
        writeln!(out, "| {label:a$} | {before:>b$} | {after:>c$} | {change:>d$} |")?;
        if index == 0 {
            writeln!(out, "|-{0:-<a$}-|-{0:-<b$}:|-{0:-<c$}:|-{0:-<d$}:|", "")?;
        }
    }
    let output =
        comparison.differs_at_line.map_or("is identical".into(), |line| format!("**differs** from line {line}"));
    let status = match [before, after].map(|side| ending(&side.account)) {
        [both, _] if comparison.identical_status => format!("is identical ({both})"),
        [before, after] => format!("**differs** ({before}, then {after})"),
    };
    writeln!(out, "\nOutput {output}, and status {status}.")?;
    if let Some((_, verdict)) = budget_verdict(&after.account) {
        writeln!(out, "After is {verdict}.")?;
    }
    let runs =
        if after.account.runs > 1 { format!(", as medians of {} runs", after.account.runs) } else { String::new() };
    writeln!(out, "Counted by {}{runs}.", after.account.method.as_str())?;
    for why in before.account.why_inexact.iter().chain(&after.account.why_inexact) {
        writeln!(out, "**Inexact:** {}", code(why))?;
    }
    Ok(())
}
