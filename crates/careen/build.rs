//! Sets `cfg(all_commands)`. The feature alone does not tell: it is a default, also where its crates are left out.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(all_commands)");
    let is_for_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux");
    if is_for_linux && cfg!(feature = "all-commands") {
        println!("cargo::rustc-cfg=all_commands");
    }
}
