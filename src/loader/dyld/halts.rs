//! Finds the errors with which dyld halts after it has found every library (rules R21 and R29 in
//! `docs/dyld-rules.md`). dyld2, the loader before macOS 12, has none of them.

use super::state::DyldState;
use super::{message, validate};
use crate::model::macho::Platform;
use crate::model::*;

pub fn find(dyld: &DyldState) -> Vec<FatalError> {
    let (graph, policy) = (&dyld.graph, dyld.policy);
    if policy.is_dyld2() {
        return Vec::new();
    }
    let mut halts = Vec::new();
    for (id, _, image) in graph.files() {
        let Some(macho) = image.macho() else { continue };
        // A dyld that validates headers has already rejected a file with these problems.
        if policy.validates_headers(image.kind) {
            continue;
        }
        if macho.has_second_uuid {
            halts.push(halt(graph, id, FatalErrorKind::SecondUuid));
        }
        let is_executable = graph.context.executable == Some(id);
        let has_entry = macho.main_commands + macho.thread_commands > 0;
        // A DriverKit driver is not meant to have an entry point.
        if is_executable && !has_entry && dyld.platform != Platform::DRIVERKIT {
            halts.push(halt(graph, id, FatalErrorKind::NoEntryPoint));
        }
    }
    if let Some(main) = graph.context.executable
        && is_libsystem_missing(dyld, dyld.states[main].visible_images)
    {
        halts.push(halt(graph, main, FatalErrorKind::NoSystemLibrary));
    }
    halts
}

fn halt(graph: &Graph, image: NodeId, reason: FatalErrorKind) -> FatalError {
    FatalError {
        image,
        reason,
        loader_message: message::halt(graph, image, reason),
    }
}

/// Whether the launch certainly does not load libSystem. Every system library links it, and a
/// library that failed to load might have.
fn is_libsystem_missing(dyld: &DyldState, launched_images: usize) -> bool {
    !dyld.launch_edges().any(Edge::is_fatal)
        && dyld.graph.nodes[..launched_images].iter().all(|node| {
            let image = node.image.as_deref();
            node.origin == Origin::Disk && !image.is_some_and(validate::is_part_of_libsystem)
        })
}
