//! glibc's loader. `docs/linux-rules.md` has its rules.

mod bind;
mod candidate;
mod checks;
mod hwcaps;
mod installation;
mod interface;
mod late_loading;
mod ldconfig;
mod logged;
mod message;
mod policy;
mod search;
mod walk;

pub use installation::system_library;
pub use late_loading::{TUNABLES, allowing_executable_stack};
pub use ldconfig::configured_dirs;
pub use message::unmappable;

use std::sync::{Arc, OnceLock};

use crate::format::elf::{LdCache, LdSo};
use crate::model::FileId;
use crate::vfs::Memo;

pub(super) use installation::{is_installed, is_meant_to_start_on};
pub(super) use policy::{LIBC, accepts_os_abi, is_loader_name, is_part_of_glibc};

pub struct Glibc;

/// What loads on one machine have in common.
#[derive(Default)]
pub struct Shared {
    loaders: Memo<FileId, Arc<LdSo>>,
    /// By file and byte order.
    caches: Memo<(FileId, bool), Option<Arc<LdCache>>>,
    cpu: OnceLock<hwcaps::X86>,
}
