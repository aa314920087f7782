//! Makes the files that tests need. Nothing here shares code with `src/`, so a mistake there is not repeated here.
#![allow(dead_code)]

pub mod macho;
pub mod packages;
pub mod scenario;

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
