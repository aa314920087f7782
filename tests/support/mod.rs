//! Makes the files that tests need. Nothing here shares code with `src/`, so a mistake there is not repeated here.
#![allow(dead_code)]

pub mod macho;
pub mod scenario;
