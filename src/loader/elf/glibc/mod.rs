//! The rules that are specific to glibc's loader, `ld.so`. See `docs/linux-rules.md`.

mod alignment;
mod bind;
mod dlopen_limits;
mod hwcaps;
mod installation;
mod ldconfig;
mod message;
mod paths;
mod policy;
mod search;
mod versions;
mod walk;

use std::sync::{Arc, OnceLock};

pub use dlopen_limits::{TUNABLES, tunables_for_executable_stack};
pub(super) use installation::is_installed;
pub use installation::system_library;
pub use ldconfig::configured_dirs;
pub(super) use message::logged_message;
pub use message::unmappable;
pub(super) use policy::{LIBC, accepts_os_abi, is_loader_name, is_part_of_glibc, release_of};
pub(super) use search::rejection;
pub(super) use walk::load;

use crate::format::elf::{LdCache, LdSo};
use crate::model::FileId;
use crate::vfs::Memo;

/// What has been read about glibc, shared by all loads on one machine.
#[derive(Default)]
pub struct GlibcMemos {
    loaders: Memo<FileId, Arc<LdSo>>,
    /// Each `ld.so.cache`, by its file and by whether it was read as big-endian.
    caches: Memo<(FileId, bool), Option<Arc<LdCache>>>,
    cpu: OnceLock<hwcaps::X86Cpu>,
}
