//! Apple's dyld, from macOS 10.11 on. `docs/dyld.md` lists the rules that the R-numbers here refer to.

mod bind;
mod candidates;
mod environment;
mod message;
mod policy;
mod probe;
mod system;
mod system_libraries;
pub mod validate;
mod visit;

pub(super) use bind::coverage;
pub use candidates::framework_tail;
pub use message::failure_message;
pub use policy::{Policy, accepts_platform, best_slice, is_system};
pub use system::Shared;
pub use system_libraries::is_known_system_library;
pub(super) use visit::load;

use crate::model::{Graph, Name, NodeId};

/// An rpath with its token expanded; a relative one stays so.
pub(super) fn expand_rpath(graph: &Graph, owner: NodeId, entry: &Name) -> Option<Name> {
    if let Some(rest) = entry.after("@loader_path") {
        return Some(Name::concat(&[&graph.nodes[owner].folder, rest]));
    }
    match entry.after("@executable_path") {
        Some(rest) => Some(candidates::from_executable(
            &graph.nodes[graph.context.executable?].folder,
            rest,
        )),
        None => Some(entry.clone()),
    }
}
