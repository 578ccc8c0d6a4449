//! The four stages between a kernel buffer and a new digest.

use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;

use criterion::{BenchmarkId, Criterion, Throughput};
use treewake_engine::platform::{Files, Hint, Place};
use treewake_engine::tree::{DirId, Tree};
use treewake_engine::{Digest, Engine, Entry, Mode, Settings, Step};
use treewake_platform::parsers::{fanotify, inotify};
use treewake_platform::{System, SystemOptions, clock};
use treewake_testkit::Lab;

const EVENTS: usize = 100;

/// Times parsing a buffer of events from each kernel API.
fn parse(criterion: &mut Criterion) {
    let name = b"0123456789abcdef.rcgu.o\0\0\0\0\0\0\0\0\0";
    let from_inotify = [&[1, libc::IN_CREATE, 0, name.len() as u32].map(u32::to_ne_bytes).concat()[..], name].concat();
    let identity = [0, 0, 8, 1, 7, 7].map(u32::to_ne_bytes).concat();
    let info = [&[libc::FAN_EVENT_INFO_TYPE_DFID_NAME, 0][..], &60u16.to_ne_bytes(), &identity, name].concat();
    let header =
        [&84u32.to_ne_bytes()[..], &[libc::FANOTIFY_METADATA_VERSION, 0], &24u16.to_ne_bytes(), &[0; 16]].concat();
    let (from_inotify, from_fanotify) = (from_inotify.repeat(EVENTS), [header, info].concat().repeat(EVENTS));
    let mut group = criterion.benchmark_group("parse");
    group.throughput(Throughput::Elements(EVENTS as u64));
    group.bench_function("inotify", |bencher| {
        bencher.iter(|| assert_eq!(inotify::parse(black_box(&from_inotify)).flatten().map(black_box).count(), EVENTS));
    });
    group.bench_function("fanotify", |bencher| {
        bencher
            .iter(|| assert_eq!(fanotify::parse(black_box(&from_fanotify)).flatten().map(black_box).count(), EVENTS));
    });
}

fn system(lab: &Lab) -> System {
    System::open(lab.root.as_os_str().as_bytes(), &SystemOptions::default()).expect("the root")
}

/// Times the verdict on one event, under a hundred patterns and five thousand tracked paths.
fn classify(criterion: &mut Criterion) {
    let lab = Lab::repo();
    lab.sh("for i in {1..33}; do printf '*.x%s\\n/top%s\\nname%s-*.[ch]\\n' $i $i $i; done >>.gitignore
        touch src/deep/file{1..5000}.rs; git add -A");
    let mut engine = Engine::new(system(&lab), lab.root.as_os_str().as_bytes(), Settings::default());
    while engine.step(clock::now()).expect("a scan") != Step::Settled {}
    let mut group = criterion.benchmark_group("classify");
    let cases = [
        ("built in", "src/deep/x.rs~", true),
        ("ignored by the weakest line", "src/deep/x.o", true),
        ("tracked", "src/deep/file2500.rs", false),
        ("new source", "src/deep/new.rs", false),
    ];
    for (name, path, is_excluded) in cases {
        assert_eq!(engine.category_of(path.as_bytes(), Hint::FILE).is_some(), is_excluded);
        group.bench_function(name, |bencher| {
            bencher.iter(|| engine.category_of(black_box(path.as_bytes()), Hint::FILE));
        });
    }
}

/// Times hashing one file from the page cache, system calls included.
fn hash(criterion: &mut Criterion) {
    let lab = Lab::empty();
    let (mut system, mut group) = (system(&lab), criterion.benchmark_group("hash"));
    for size in [1 << 10, 16 << 10, 1 << 20] {
        std::fs::write(lab.root.join("file"), vec![7; size]).expect("a file");
        let stat = system.stat(Place::Inside(b"file")).expect("its stat");
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| bencher.iter(|| system.hash(b"file", &stat)));
    }
}

/// Times the way from one file's new hash to the root's new digest.
fn tree_update(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tree update");
    for (width, depth) in [(20_usize, 3), (20, 4), (2000, 1), (200_000, 1)] {
        let (mut tree, mut file) = (Tree::<()>::default(), None);
        let entry =
            |version: usize| Some(Entry::new(Mode::File, version as u64, Digest::from_bytes([version as u8; 32])));
        for index in 0..width.pow(depth) {
            let name = |level| format!("entry-{:06}", index / width.pow(level) % width).into_bytes();
            let dir = (1..depth).rev().try_fold(DirId::ROOT, |dir, level| tree.add_dir(dir, &name(level)));
            let id = dir.and_then(|dir| tree.add_file(dir, &name(0))).expect("room");
            tree.set_entry(*file.insert(id), entry(0));
        }
        let (file, mut version) = (file.expect("a file"), 0);
        tree.settle();
        group.bench_function(format!("{} files, {width} a directory", tree.entries()), |bencher| {
            bencher.iter(|| {
                version += 1;
                tree.commit();
                tree.set_entry(file, entry(version));
                tree.settle();
                tree.digest()
            });
        });
    }
}

pub(crate) fn run() {
    let mut criterion = Criterion::default().configure_from_args();
    for benchmark in [parse, classify, hash, tree_update] {
        benchmark(&mut criterion);
    }
    criterion.final_summary();
}
