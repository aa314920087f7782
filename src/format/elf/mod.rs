//! Reads and edits ELF files, and reads glibc's `ld.so.cache` and the settings built into `ld.so`.
//!
//! Like the loader, the readers rely on the program headers and need no section headers. `edit` is
//! the entry point for editing, and `grow` explains how a file makes space for longer names.

mod align;
mod contents;
mod edit;
mod editor;
mod grow;
mod hash;
mod headers;
mod image;
mod ld_cache;
mod ld_so;
mod moved_symbols;
mod names;
mod phdr_space;
mod properties;
mod regions;
mod relocations;
mod section_table;
mod symbols;
mod table_reader;
mod table_segment;
mod versions;

pub use contents::{
    code_and_data, has_sections_and_no_trailing_data, is_truncated, read_only_data, section_end,
};
pub(super) use edit::edit;
pub use headers::declared_arch;
pub(super) use image::read;
pub use ld_cache::LdCache;
pub use ld_so::LdSo;
pub use symbols::{ElfImport, ElfSymbols};
