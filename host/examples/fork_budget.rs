//! Holds a command to a budget of processes, as a test would.

use std::process::Command;

use treewake_host::Forks;

fn main() -> Result<(), treewake_host::Error> {
    let mut script = Command::new("sh");
    script.args(["-c", "ls / | sort | head -1"]);

    let account = Forks::new().budget(4).run(script)?;
    assert!(account.passed(), "{account:#?}");

    println!("{} processes, by {}", account.processes, account.method.as_str());
    Ok(())
}
