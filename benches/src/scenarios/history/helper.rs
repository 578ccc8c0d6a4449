//! What history costs a helper on a small tree: memory, wake-ups and latency.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use treewake_testkit::digest;

use crate::Rig;
use crate::helper::Helper;
use crate::probe::{Sample, growth, sampling};
use crate::report::{Row, Unit};
use crate::timing::{SETTLING, await_state, percentile, timed_output};
use crate::trees::{self, NARROW, SMALL};

/// What was measured of one helper.
struct Figures {
    latencies: Vec<f64>,
    idle: Vec<Sample>,
}

/// Reads one figure from [`Figures`].
type Figure = fn(&Figures) -> f64;

/// Gives the same edits in turn to a helper with history, to one without, and to one of `--earlier` if that is given.
pub(in crate::scenarios) fn cost_to_helper(rig: &Rig) -> Result<()> {
    let files = rig.scaled(SMALL);
    let earlier = rig.arguments.earlier.as_deref().map(|program| rig.apart(program));
    let setups = [(rig, &["--history"][..]), (rig, &[])].into_iter().chain(earlier.iter().map(|rig| (rig, &[][..])));
    let start = |(rig, flags)| Ok((Helper::start(rig, &trees::fresh(rig, files)?, flags)?, Vec::new()));
    let mut helpers = setups.map(start).collect::<Result<Vec<_>>>()?;
    await_automatic_point(&helpers[0].0)?;
    trees::flush(&rig.lab.top)?;

    // At full scale this lasts for over ten seconds, so that automatic points are made meanwhile.
    let mut random = rig.random();
    for _ in 0..rig.scaled(400) {
        let path = trees::path(random.usize(..files), NARROW);
        let mut turns = Vec::from_iter(&mut helpers);
        random.shuffle(&mut turns);
        for (helper, latencies) in turns {
            latencies.push(time_edit(helper, &path, random.u64(..))?);
        }
    }
    await_automatic_point(&helpers[0].0)?;

    // A helper writes its state down a while after the last change, and is idle only from then on.
    let (pause, idle_seconds) = if rig.arguments.untimed { (SETTLING, 0) } else { (12 * SETTLING, rig.scaled(10)) };
    sleep(pause);
    let pids: Vec<_> = helpers.iter().map(|(helper, _)| helper.pid).collect();
    let ((), idle) = sampling(&pids, Duration::MAX, || sleep(Duration::from_secs(idle_seconds as u64)));
    let figures: Vec<_> =
        helpers.into_iter().zip(idle).map(|((_, latencies), idle)| Figures { latencies, idle }).collect();

    let wake_ups = format!("wake-ups in {idle_seconds} s of idleness");
    let measures: [(&str, Unit, Figure); 5] = [
        ("RSS", Unit::Bytes, |of| of.idle[0].rss),
        ("descriptors", Unit::Count, |of| of.idle[0].descriptors),
        (&wake_ups, Unit::Count, |of| growth(&of.idle, |sample| sample.wake_ups)),
        ("write to `changes --wait`, median", Unit::Seconds, |of| percentile(&of.latencies, 50)),
        ("write to `changes --wait`, 99th percentile", Unit::Seconds, |of| percentile(&of.latencies, 99)),
    ];
    let files = Unit::Count.show(files as f64);
    for (pair, (ours, theirs)) in figures.windows(2).zip([("with", "without"), ("without", "the earlier binary")]) {
        for (measure, unit, figure) in measures {
            let measure = format!("a helper of {files} files {ours} history: {measure}");
            rig.add(Row::new(measure, unit, figure(&pair[0])).beside(theirs, figure(&pair[1])));
        }
    }
    Ok(())
}

/// Waits until a helper has by itself made a point of the tree as it is now.
fn await_automatic_point(helper: &Helper) -> Result<()> {
    let now = digest(&helper.rig.lab.git_source(&helper.root));
    await_state("the helper made an automatic point", || {
        let points = timed_output(&mut helper.command("history", &["--all"]));
        points.map(|(_, points)| String::from_utf8_lossy(&points).contains(&now).then_some(())).transpose()
    })?
}

/// Returns the seconds from the start of a write until a `changes --wait`, which was waiting already, has printed it.
fn time_edit(helper: &mut Helper, path: &str, content: u64) -> Result<f64> {
    let file = File::options().write(true).open(helper.root.join(path))?;
    let mut command = helper.command("changes", &["--since", &helper.token, "--wait=60s"]);
    let mut waiter = command.stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(waiter.stdout.take().context("its output")?);
    sleep(Duration::from_millis(15));
    let mut line = String::new();
    let began = Instant::now();
    let read = file.write_all_at(&content.to_le_bytes(), 0).and_then(|()| output.read_line(&mut line));
    let seconds = began.elapsed().as_secs_f64();
    ensure!(waiter.wait()?.success() && read? > 0, "an edit was missed");
    let answer: Value = serde_json::from_str(&line)?;
    ensure!(answer["changes"][0]["path"] == path && answer["changes"][1].is_null(), "a false change: {answer}");
    helper.token = answer["token"].as_str().unwrap_or_default().into();
    Ok(seconds)
}
