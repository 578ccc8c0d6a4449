//! The recipes, as they are written.

use std::path::PathBuf;

use rustix::process::{Signal, kill_process};

use crate::helpers::Site;
use crate::talk::{Talk, has, with_treewake};

fn recipe(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../recipes", name].iter().collect()
}

#[test]
fn the_polling_loop_and_its_replacement_report_the_same_wakes() {
    if !has("jq") {
        return;
    }
    let site = Site::new();
    site.sh("mkdir ../logs; cd ../logs; touch agent{1..12}.log");
    let loops = ["status-poll.sh", "status-wait.sh"].map(|name| {
        let talk =
            Talk::start(with_treewake(&site, "treewake").args(["tether", "--"]).arg(recipe(name)).arg("../logs"));
        assert_eq!(talk.line(), "ready");
        talk
    });
    for agent in [3, 12, 3, 7] {
        site.sh(&format!(
            "cd ../logs; echo notes >notes; (cat agent{agent}.log; echo step) >../new; mv ../new agent{agent}.log"
        ));
        assert_eq!(loops.each_ref().map(Talk::line), [(); 2].map(|()| format!("wake agent{agent}.log")));
    }
    for talk in loops {
        kill_process(talk.pid(), Signal::TERM).expect("a signal");
        assert_eq!(talk.rest(), [""; 0]);
    }
}
