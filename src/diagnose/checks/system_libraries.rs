//! A library that is assumed to be the system's, though the system is not known to have it.

use super::Link;
use crate::diagnose::Simulation;
use crate::loader::dyld;
use crate::model::{Advice, Finding, Issue, Origin, Runtime};

pub fn check(sim: Simulation, link: &Link) -> Option<Finding> {
    let is_unknown = link.library.origin == Origin::Assumed
        && !link.edge.dependency.linkage.weak
        && sim.loader.runtime() == Runtime::MacOs
        && !dyld::is_known_system_library(&link.library.path, sim.graph.context.version);
    is_unknown.then(|| {
        link.warning(sim, Issue::UnknownSystemLibrary(sim.graph.context.version))
            .advising(Advice::ShipIfMissing)
    })
}
