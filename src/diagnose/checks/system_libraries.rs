//! Warns about a macOS system library that dyldoc had to assume exists, and that is not on its list
//! of known system libraries for the target's version.

use super::ResolvedLink;
use crate::diagnose::Simulation;
use crate::loader::dyld;
use crate::model::{Advice, Finding, Issue, Origin, Runtime};

pub fn check(sim: Simulation, link: &ResolvedLink) -> Option<Finding> {
    let is_unknown = link.library.origin == Origin::Assumed
        && !link.edge.dependency.linkage.weak
        && sim.loader.runtime() == Runtime::MacOs
        && !dyld::is_known_system_library(&link.library.path, sim.graph.context.version);
    is_unknown.then(|| {
        link.warning(sim, Issue::UnknownSystemLibrary(sim.graph.context.version))
            .with_advice(Advice::ShipIfMissing)
    })
}
