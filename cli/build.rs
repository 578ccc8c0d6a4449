//! Has the linker lay out a release binary as `hot-code.ld` and `layout.ld` say.

use std::env;

fn main() {
    let variable = |name| env::var(name).unwrap_or_default();
    // Rust's own linker and GNU's read the scripts. One that the user has chosen may not.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let is_own_choice = env::var_os("RUSTC_LINKER").is_some() || flags.contains("link");
    let applies = variable("TARGET").ends_with("-linux-gnu") && variable("PROFILE") == "release" && !is_own_choice;
    // A function goes where the first script that names it says.
    for script in ["hot-code.ld", "layout.ld"] {
        println!("cargo::rerun-if-changed={script}");
        if applies {
            println!("cargo::rustc-link-arg-bins=-T{}/{script}", variable("CARGO_MANIFEST_DIR"));
        }
    }
}
