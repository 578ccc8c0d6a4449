//! The stress rig's command.

use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    let outcome = treewake_bench::run();
    #[cfg(not(target_os = "linux"))]
    let outcome = Err("it reads Linux's /proc, so run it there");
    outcome.map_err(|error| eprintln!("rig: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
