//! The loaders of ELF files, and what they have in common.

pub mod glibc;
mod symbols;
mod tokens;

pub use symbols::SymbolTable;

/// Linux opens no path of this length.
const PATH_MAX: usize = 4096;
