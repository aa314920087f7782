//! The loaders of ELF files, and what they have in common.

mod files;
pub mod glibc;
pub(super) mod libc;
pub(super) mod lookup;
pub mod musl;
mod symbols;
mod tokens;

pub use symbols::SymbolTable;

/// Linux opens no path of this length.
const PATH_MAX: usize = 4096;

const VARIABLE: &str = "LD_LIBRARY_PATH";

/// A Bazel program with 2,000 libraries, each in its own folder, has 2 million candidates.
const MAX_ATTEMPTS: usize = 4_000_000;
