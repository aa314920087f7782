//! glibc's loader.

mod bind;
mod candidate;
mod checks;
mod glibc;
mod hwcaps;
mod message;
mod policy;
mod search;
mod tokens;
mod walk;

use std::sync::{Arc, OnceLock};

pub use bind::Table;
pub(super) use bind::coverage;
pub(super) use policy::is_system;
pub use policy::{LAST_TO_CHECK_P_ALIGN, is_on_every_machine, is_part_of_glibc, release_of};
pub(super) use walk::load;

use crate::format::elf::{LdCache, LdSo};
use crate::model::{FileId, Graph, Name, NodeId};
use crate::target::Memo;

/// Linux opens no path of this length.
const PATH_MAX: usize = 4096;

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

pub(super) fn expand_rpath(graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name> {
    tokens::expand(entry, Some(&graph.nodes[owner].folder), &graph.elf_setting)
}

pub(super) fn failure_message(graph: &Graph, edge: usize) -> String {
    graph
        .elf_setting
        .failures
        .get(&edge)
        .cloned()
        .unwrap_or_default()
}
