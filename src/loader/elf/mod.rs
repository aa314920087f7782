//! The ELF loaders of glibc and musl.
//!
//! The two work in the same way, and the files of this directory implement what they share. Start
//! with `walk.rs`. The subdirectories `glibc` and `musl` have the rules in which they differ.

mod files;
pub mod glibc;
mod interface;
pub(super) mod libc;
pub(super) mod lookup;
pub mod musl;
mod search;
mod startup;
mod symbols;
mod tokens;
mod walk;

pub(super) use interface::ElfLoader;
pub use symbols::SymbolTable;
pub(super) use tokens::FOREIGN_ORIGINS;

/// Linux cannot open a path of this length or more.
const PATH_MAX: usize = 4096;

pub const LD_LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
