//! ELF files that gcc builds, with dyldoc's answers checked against glibc's loader.

mod edit;
mod emulated;
mod faults;
mod musl;
mod search;
mod trees;
