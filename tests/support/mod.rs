//! What the tests share. Nothing here shares code with `src/`, so a mistake there is not repeated
//! here.
// Each program that includes this module uses only a part of it.
#![allow(dead_code, unused_imports)]

pub mod app;
pub mod commands;
pub mod elf;
mod json;
pub mod mac;
pub mod macho;
pub mod macho_reader;
pub mod packages;
mod random;
mod run;
mod sandbox;
pub mod scenario;
mod snapshot;
mod tools;

pub use json::{items, strings, text};
pub use random::Random;
pub use run::{Run, assert_says};
#[cfg(target_os = "linux")]
pub use sandbox::with_fault;
pub use sandbox::{Sandbox, edit, wrapped};
pub use snapshot::{Snapshot, snapshot};
pub use tools::{apple_tool, corpus_wheel, dyldoc_path, installed, project, skip, tool, tools_dir};

/// The name of every finding and cause, read from the table that defines them.
pub fn codes() -> Vec<&'static str> {
    let (_, table) = include_str!("../../src/model/code.rs")
        .split_once("\ncodes! {\n")
        .unwrap();
    table
        .lines()
        .take_while(|line| *line != "}")
        .filter_map(|line| line.split('"').nth(1))
        .collect()
}
