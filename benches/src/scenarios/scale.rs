//! The scenario that shows how costs grow with the tree.

use std::path::Path;
use std::thread::sleep;

use anyhow::{Context, Result};

use super::latency::{EAGER, time_parts};
use crate::Rig;
use crate::helper::Helper;
use crate::peers::Kind;
use crate::probe::Sample;
use crate::report::{Row, Unit};
use crate::timing::{SETTLING, percentile};
use crate::trees::{self, NARROW};
use crate::watcher::{Setup, Watcher};

/// Adds rows for each watcher's time until it is ready, and its RSS then. Returns treewake's time and sample.
pub(super) fn start_each(rig: &Rig, root: &Path, what: &str, starts: usize) -> Result<(f64, Sample)> {
    let start = |&kind| {
        let mut times = Vec::new();
        let mut sample = Sample::default();
        for _ in 0..if matches!(kind, Kind::Treewake | Kind::Watchman) { starts } else { 1 } {
            match Watcher::start(rig, kind, root, Setup::default())? {
                Ok(watcher) => {
                    times.push(watcher.ready_seconds);
                    sleep(SETTLING);
                    sample = watcher.sample();
                }
                Err(why) => return Ok(Err(why)),
            }
        }
        Ok(Ok((percentile(&times, 50), sample)))
    };
    let results = rig.watchers().iter().map(start).collect::<Result<Vec<_>>>()?;
    rig.add(Row::of_watchers(format!("time until ready, {what}"), Unit::Seconds, &results, |(ready, _)| *ready));
    rig.add(Row::of_watchers(format!("RSS, {what}"), Unit::Bytes, &results, |(_, sample)| sample.rss));
    results[0].clone().map_err(anyhow::Error::msg)
}

pub(super) fn sizes(rig: &Rig) -> Result<()> {
    let [small, medium, large, wide] = [8000, 80_000, 800_000, 200_000].map(|files| rig.scaled(files));
    let shapes = [(small, NARROW), (medium, NARROW), (large, NARROW), (wide, wide)];
    let names = shapes.map(|(files, per_dir)| {
        format!("{} files{}", Unit::Count.show(files as f64), if files == per_dir { " in one directory" } else { "" })
    });
    let mut roots = Vec::new();
    let mut starts = Vec::new();
    for ((files, per_dir), name) in shapes.into_iter().zip(&names) {
        let root = trees::kept(rig, files, per_dir)?;
        // Reading it for the oracle also brings it into the page cache.
        let truth = rig.lab.git_source(&root);
        Watcher::treewake(rig, &root, Setup::default())?.check_stream(&truth, &truth)?;
        starts.push(start_each(rig, &root, name, 3)?);
        roots.push(root);
    }
    rig.add(Row::new(format!("RSS for each of {}", names[2]), Unit::Bytes, starts[2].1.rss / large as f64));
    rig.add(
        Row::new(format!("time until ready, {}", names[2]), Unit::Seconds, starts[2].0).beside(&names[1], starts[1].0),
    );
    rig.add(Row::new(format!("RSS, {}", names[2]), Unit::Bytes, starts[2].1.rss).beside(&names[1], starts[1].1.rss));

    let compare = |what: &str, samples: [Vec<f64>; 4]| {
        for (name, of_size) in names.iter().zip(&samples).skip(1) {
            rig.add(
                Row::new(format!("{what}, {name}"), Unit::Seconds, percentile(of_size, 50))
                    .beside(&names[0], percentile(&samples[0], 50)),
            );
        }
    };
    let mut watchers = roots.iter().map(|root| Watcher::treewake(rig, root, EAGER)).collect::<Result<Vec<_>>>()?;
    let mut edits = [const { Vec::new() }; 4];
    let mut queries = [const { Vec::new() }; 4];
    let mut random = rig.random();
    for _ in 0..300 {
        for ((watcher, samples), (files, per_dir)) in watchers.iter_mut().zip(&mut edits).zip(shapes) {
            // The write is left out, since in a large tree it may have to wait for the disk.
            let [_, reporting] =
                time_parts(watcher, &trees::path(random.usize(..files), per_dir))?.context("an edit was missed")?;
            samples.push(reporting);
        }
    }
    drop(watchers);
    compare("one edit, after the write", edits);
    let helpers = roots.iter().map(|root| Helper::start(rig, root, &[])).collect::<Result<Vec<_>>>()?;
    for _ in 0..100 {
        for (helper, samples) in helpers.iter().zip(&mut queries) {
            samples.push(helper.time_query()?);
        }
    }
    compare("one query", queries);
    Ok(())
}
