//! A library that is assumed to be the system's, though the system is not known to have it.

use super::Link;
use crate::diagnose::Simulation;
use crate::model::{Advice, Finding, Issue, Origin};

pub fn check(sim: Simulation, link: &Link) -> Option<Finding> {
    let is_unknown = link.library.origin == Origin::Assumed
        && !link.edge.dependency.linkage.weak
        && !sim.loader.system_has(sim.graph, &link.library.path)?;
    is_unknown.then(|| {
        link.warning(sim, Issue::UnknownSystemLibrary(sim.graph.context.version))
            .advising(Advice::ShipIfMissing)
    })
}
