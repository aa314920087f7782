//! Lets Linux build the program for macOS.
//!
//! The crate that reads a Mac's access lists asks for `libacl` whenever it is built on Linux. macOS has those calls in
//! libSystem, so an empty library satisfies the linker.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(target_os = "linux") && env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos") {
        let dir = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
        fs::write(dir.join("libacl.a"), "!<arch>\n")?;
        println!("cargo::rustc-link-search=native={}", dir.display());
    }
    Ok(())
}
