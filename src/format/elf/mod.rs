//! ELF, read as the loader reads it: through the program headers. Also glibc's `ld.so.cache`, and `ld.so` itself.

mod contents;
mod edit;
mod grow;
mod hash;
mod headers;
mod image;
mod layout;
mod ld_cache;
mod ld_so;
mod moved_symbols;
mod occupants;
mod properties;
mod relocations;
mod room;
mod section_table;
mod symbols;
mod trailer;
mod versions;

pub use contents::{code_and_data, constants, is_cut_short, section_end};
pub(super) use edit::edit;
pub use headers::announced_arch;
pub(super) use image::read;
pub use ld_cache::LdCache;
pub use ld_so::LdSo;
pub use symbols::{Import, Symbols};
pub use trailer::is_plain;
