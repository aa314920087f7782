//! ELF files that gcc builds, with dyldoc's answers checked against glibc's loader.

mod edit;
mod faults;
mod search;
mod trees;
