//! What stops dyld4 after it has found every library (R21, R29).

use super::visit::DyldState;
use super::{message, validate};
use crate::model::macho::Platform;
use crate::model::{Edge, Graph, Halt, HaltReason, Kind, NodeId, Origin, Purpose};

pub fn find(dyld: &DyldState) -> Vec<Halt> {
    let (graph, policy) = (&dyld.graph, dyld.policy);
    if policy.is_dyld2() {
        return Vec::new();
    }
    let mut faults = Vec::new();
    for (id, _, image) in graph.files() {
        let is_executable = graph.context.executable == Some(id);
        // Where headers are validated, these faults refuse the file.
        let Some(macho) = image
            .macho()
            .filter(|_| !policy.validates_headers(image.kind == Kind::Executable))
        else {
            continue;
        };
        if macho.has_second_uuid {
            faults.push((id, HaltReason::SecondUuid));
        }
        let has_entry = macho.main_commands + macho.thread_commands > 0;
        if is_executable && !has_entry && dyld.platform != Platform::DRIVERKIT {
            faults.push((id, HaltReason::NoEntryPoint));
        }
    }
    if let Some(main) = graph.context.executable
        && lacks_libsystem(graph, dyld.states[main].visible_images)
    {
        faults.push((main, HaltReason::NoSystemLibrary));
    }
    let halt = |(image, reason): (NodeId, HaltReason)| Halt {
        image,
        reason,
        loader_message: message::halt(graph, image, reason),
    };
    faults.into_iter().map(halt).collect()
}

/// Every system library brings libSystem along, and a library that failed to load might have.
fn lacks_libsystem(graph: &Graph, launched_images: usize) -> bool {
    let mut launch = graph
        .edges
        .iter()
        .take_while(|edge| edge.purpose != Purpose::Open);
    !launch.any(Edge::is_fatal)
        && graph.nodes[..launched_images].iter().all(|node| {
            node.origin == Origin::Disk
                && !node
                    .image
                    .as_deref()
                    .is_some_and(validate::is_part_of_libsystem)
        })
}
