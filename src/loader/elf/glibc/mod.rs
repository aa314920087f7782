//! glibc's loader. `docs/elf.md` has its rules.

mod answers;
mod bind;
mod candidate;
mod checks;
mod hwcaps;
mod installation;
mod late_loading;
mod ldconfig;
mod logged;
mod message;
mod policy;
mod search;
#[cfg(feature = "cli")]
mod suppliers;
mod walk;

use std::sync::{Arc, OnceLock};

use crate::format::elf::{LdCache, LdSo};
use crate::model::FileId;
use crate::target::Memo;

pub struct Glibc;

/// What loads on one machine have in common.
#[derive(Default)]
pub struct Shared {
    loaders: Memo<FileId, Arc<LdSo>>,
    /// By file and byte order.
    caches: Memo<(FileId, bool), Option<Arc<LdCache>>>,
    /// For a client followed by its dependencies, the imports that those do not supply.
    leftovers: Memo<Vec<FileId>, Arc<[usize]>>,
    cpu: OnceLock<hwcaps::X86>,
}
