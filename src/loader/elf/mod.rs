//! The loaders of ELF files, and what they have in common.

mod files;
pub mod glibc;
pub(super) mod libc;
pub(super) mod lookup;
pub mod musl;
mod symbols;
mod tokens;

pub use symbols::SymbolTable;
pub(super) use tokens::FOREIGN_ORIGINS;

/// Linux opens no path of this length.
const PATH_MAX: usize = 4096;

pub(super) const VARIABLE: &str = "LD_LIBRARY_PATH";

/// Those of a long run path that meet nothing count for an eighth.
const MAX_ATTEMPTS: usize = 4_000_000;
